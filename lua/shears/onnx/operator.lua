-- The registry of ONNX operators, and the Operator class that represents one imported node.
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local limits = require "shears.onnx.limits"
local maps = require "shears.base.maps"
local tracer = require "shears.tensor.tracer"

local operator = {}

local TOLERANCE = 2 ^ -10
local MIN_ROUNDING_ERROR = 2 ^ -20 -- no input below 32 has a larger one
local ERROR_GAIN = 2 ^ 14 -- makes the rounding error of an input large enough for float32 to represent

---Information about a node other than its attributes.
---@class shears.onnx.NodeInfo
---@field opset integer
---@field input_count integer
---@field output_count integer
---@field last_used integer the position of the last output that is used

---A parameter as in base/arguments.lua. `field` is the required AttributeProto field, if the kind does not
---imply it.
---@alias shears.onnx.Attribute {[1]: string, [2]: shears.Kind, [3]: any, field: string?}

---Takes the attributes and the inputs. Returns the results by position, or nil to keep the node.
---@alias shears.onnx.Expander fun(e: shears.onnx.Expansion, a: table, ...: any): table<integer, any>?

---@class shears.onnx.Definition
---@field inputs {[1]: integer, [2]: integer} the minimum and maximum input count
---@field outputs integer? the maximum output count; 1 by default
---@field attributes shears.onnx.Attribute[]?
---@field ranks table<integer, {[1]: integer, [2]: integer}>? by input: the minimum and maximum rank
---@field prepare (fun(a: table, node: shears.onnx.NodeInfo): string?)? extends `a`, or returns an error
---@field run? any a function that takes the attributes and the inputs, where weights may be a layer
---@field expand shears.onnx.Expander? replaces the node while it is imported; then `run` may be absent
---@field subgraphs string[]? the attributes that are graphs
---@field run_with (fun(a: table, args: table, runner: shears.onnx.GraphRunner): any[]?)? runs a loop on batches
---@field is_sequential boolean? it takes or returns a sequence
---@field is_elementwise boolean? for an operator outside of operators/elementwise.lua
---@field random boolean?
---@field keeps_constants boolean? its constant inputs are not moved to slots

---@type table<string, shears.onnx.Definition>
local DEFINITIONS = maps.union {
  (require "shears.onnx.operators.attention"),
  (require "shears.onnx.operators.control"),
  (require "shears.onnx.operators.conv_pool"),
  (require "shears.onnx.operators.elementwise"),
  (require "shears.onnx.operators.fused"),
  (require "shears.onnx.operators.indexing"),
  (require "shears.onnx.operators.integer"),
  (require "shears.onnx.operators.matmul"),
  (require "shears.onnx.operators.normalization"),
  (require "shears.onnx.operators.quantization"),
  (require "shears.onnx.operators.random"),
  (require "shears.onnx.operators.recurrent"),
  (require "shears.onnx.operators.reductions"),
  (require "shears.onnx.operators.resize"),
  (require "shears.onnx.operators.shapes"),
}

---@type table<string, function>
local registered = {}

---@param domain string?
---@param op_type string
---@return string
function operator.get_full_name(domain, op_type)
  return (domain == nil or domain == "" or domain == "ai.onnx") and op_type or domain .. "." .. op_type
end

---@param full_name string
---@param compute function?
function operator.register(full_name, compute)
  registered[full_name] = compute
end

---@param full_name string
---@return boolean
function operator.is_known(full_name)
  return (registered[full_name] or DEFINITIONS[full_name]) ~= nil
end

---@param full_name string
---@return boolean
function operator.is_registered(full_name)
  return registered[full_name] ~= nil
end

---The callee of an imported node.
---@class shears.onnx.Operator: shears.Object
---@field op_type string
---@field domain string?
---@field name string? of the node
---@field attributes table<string, any> with the defaults
---@field fields table<string, string> the AttributeProto field of each attribute in the file
---@field compute function? the registered definition
---@overload fun(proto: table, attributes: table, fields: table): shears.onnx.Operator
local Operator = class.Object:extend "onnx.Operator"
operator.Operator = Operator

---@param proto table a NodeProto
---@param attributes table<string, any>
---@param fields table<string, string>
function Operator:init(proto, attributes, fields)
  local full_name = operator.get_full_name(proto.domain, proto.op_type)
  self.op_type, self.name, self.domain =
    proto.op_type, proto.name, full_name ~= proto.op_type and proto.domain or nil
  self.attributes, self.fields, self.compute = attributes, fields, registered[full_name]
end

---Returns the built-in definition, or nil for a registered operator.
---@return shears.onnx.Definition?
function Operator:get_definition()
  return not self.compute and DEFINITIONS[self.domain and tostring(self) or self.op_type] or nil
end

---@param attribute shears.onnx.Attribute
function Operator:check_field(attribute)
  local name, kind = attribute[1], attribute[2]
  local field = self.fields[name]
  local expected = attribute.field or (kind == "integers" or kind == "integers?") and "ints"
  if field and expected and field ~= expected then
    errors.fail("attributes: %s: expected the field %q of the attribute, got %q", name, expected, field)
  elseif field and type(self.attributes[name]) == "table" and self.op_type ~= "Constant" then
    limits.check_list("the entries of an attribute", #self.attributes[name])
  end
end

---Checks the node against the definition, and fills in the defaults.
---@param inputs table with their count in `n`; nil for an omitted input
---@param info shears.onnx.NodeInfo
function Operator:check(inputs, info)
  local definition = self:get_definition()
  if not definition then
    return
  end
  local min_count, max_count = table.unpack(definition.inputs)
  for position = 1, math.max(min_count, inputs.n) do
    local is_present = inputs[position] ~= nil
    if is_present and position > max_count then
      errors.fail("input %d is not supported", position)
    elseif not is_present and (position <= min_count or max_count == math.maxinteger) then
      errors.fail("input %d is missing", position)
    end
  end
  if info.last_used > (definition.outputs or 1) then
    errors.fail("output %d is not supported", info.last_used)
  end
  for _, attribute in ipairs(definition.attributes or {}) do
    self:check_field(attribute)
  end
  self.attributes = arguments.parse_options("attributes", self.attributes, definition.attributes or {})
  local reason = definition.prepare and definition.prepare(self.attributes, info)
  if reason then
    errors.fail("%s", reason)
  end
end

---Raises if a layer among `inputs`, which computes in float32, amplifies the rounding of a float64 input.
---@param inputs table with their count in `n`
---@param position integer of the float64 input
function Operator:check_rounding(inputs, position)
  local layer = arguments.is_module(inputs[3 - position]) and inputs[3 - position]
  if not layer or inputs[position]:numel() == 0 then
    return
  end
  local _ <close> = tracer.pause()
  local input = inputs[position]:detach()
  local rounding_error = input - input:float()
  if rounding_error:abs():max():item() > MIN_ROUNDING_ERROR then
    local _ <close> = evaluation.enter(layer)
    local run = assert(self:get_definition()).run
    local result = run(self.attributes, table.unpack(inputs, 1, inputs.n))
    inputs[position] = input + rounding_error * ERROR_GAIN
    local change = run(self.attributes, table.unpack(inputs, 1, inputs.n)) - result
    local deviation, magnitude = change:abs():max():item() / ERROR_GAIN, result:abs():max():item()
    if deviation > TOLERANCE * math.max(magnitude, 1) then
      local message = "layers compute in float32, where this result of magnitude %g is off by %g for a float64 input "
        .. "of magnitude %g; subtract the offset before the model"
      errors.fail(message, magnitude, deviation, input:abs():max():item())
    end
  end
end

---@param ... any the inputs
---@return any ...
function Operator:__call(...)
  if self.compute then
    return self.compute(self.attributes, ...)
  end
  local definition = assert(self:get_definition())
  if definition.ranks then
    for position = 1, select("#", ...) do
      local range, input = definition.ranks[position], select(position, ...)
      if range and core.is_tensor(input) and (input:dim() < range[1] or input:dim() > range[2]) then
        local count = range[1] == range[2] and range[1] or ("%d to %d"):format(range[1], range[2])
        errors.raise_expected("input " .. position, count .. " dimensions", input)
      end
    end
  end
  for position = 1, math.min(select("#", ...), 2) do
    local input = select(position, ...)
    if core.is_tensor(input) and core.get_dtype(input) == "float64" then
      self:check_rounding(table.pack(...), position)
    end
  end
  return definition.run(self.attributes, ...)
end

---@return string
function Operator:__tostring()
  return operator.get_full_name(self.domain, self.op_type)
end

---Returns the op_type of `node` if it is a built-in ONNX operator.
---@param node shears.graph.Node?
---@return string?
function operator.get_op_type(node)
  local callee = node and node.callee
  return getmetatable(callee) == Operator and not callee.compute and callee.op_type or nil
end

---Returns the subgraphs of an If, Loop or Scan node, or an empty array for any other node.
---@param node shears.graph.Node
---@return shears.Graph[]
function operator.get_branches(node)
  local graphs = {}
  for index, key in ipairs(operator.get_op_type(node) and node.callee:get_definition().subgraphs or {}) do
    graphs[index] = node.callee.attributes[key]
  end
  return graphs
end

return operator
