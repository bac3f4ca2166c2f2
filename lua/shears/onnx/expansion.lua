-- Replaces a fused or quantized node by standard nodes, so that its weights become ordinary layers.
local attributes = require "shears.onnx.attributes"
local common = require "shears.onnx.operators.common"
local core = require "shears.core"
local maps = require "shears.base.maps"
local symbols = require "shears.graph.symbols"

---An input or a result of a node while the graph is built: a constant if it is a tensor.
---@alias shears.onnx.Term shears.graph.Value|shears.Tensor

---Appends the replacement of one node. Export writes it in the file's opset, so it must be valid there.
---@class shears.onnx.Expansion
---@field builder shears.onnx.Builder
---@field graph shears.Graph
---@field proto table the NodeProto that is replaced
---@field opset integer
local Expansion = {}
Expansion.__index = Expansion

local AXES_INPUT_OPSET = 13 -- Split, Unsqueeze and ReduceSum take their list as an input from this opset on

---@param builder shears.onnx.Builder
---@param graph shears.Graph
---@param proto table
---@return shears.onnx.Expansion
function Expansion.new(builder, graph, proto)
  return setmetatable({ builder = builder, graph = graph, proto = proto, opset = builder.opset }, Expansion)
end

---Appends a node, or folds it if its inputs are constants.
---@param full_name string of the operator
---@param inputs table<integer, shears.onnx.Term?> nil for an omitted input
---@param values table<string, any>? the attributes; the Lua subtype of a number selects float or int
---@param output_count integer? 1 by default
---@return any ... a `shears.onnx.Term` for each output
function Expansion:add(full_name, inputs, values, output_count)
  local domain, op_type = full_name:match "^(.*)%.(.*)$"
  local node = { op_type = op_type or full_name, domain = domain, name = self.proto.name }
  node.input, node.output, node.attribute = {}, {}, {}
  local scope, used = {}, {}
  for position = 1, math.max(0, table.unpack(symbols.list_keys(inputs))) do
    node.input[position] = inputs[position] and tostring(position) or ""
    scope[node.input[position]] = inputs[position]
  end
  for index = 1, output_count or 1 do
    node.output[index] = ("%s_%s_%d"):format(self.proto.output[1], node.op_type, index)
    used[node.output[index]] = true
  end
  for index, key in ipairs(maps.sorted_keys(values or {})) do
    node.attribute[index] = attributes.write(key, (values or {})[key])
  end
  self.builder:add_operator(self.graph, node, used, scope)
  local results = {}
  for index, name in ipairs(node.output) do
    results[index] = scope[name]
  end
  return table.unpack(results)
end

---Appends a Split, an Unsqueeze or a ReduceSum, whose `list` is the attribute `key` or the second input, by opset.
---@param op_type string
---@param x shears.onnx.Term
---@param key string
---@param list integer[]
---@param values table<string, any> the other attributes
---@return any ...
function Expansion:add_with_list(op_type, x, key, list, values)
  local inputs = { x }
  if self.opset >= AXES_INPUT_OPSET then
    inputs[2] = common.to_int64(list)
  else
    values[key] = list
  end
  return self:add(op_type, inputs, values, op_type == "Split" and #list or 1)
end

---Appends the sum of `x` and `addend`, or returns `x` if `addend` is omitted.
---@param x shears.onnx.Term
---@param addend shears.onnx.Term?
---@return shears.onnx.Term
function Expansion:add_sum(x, addend)
  return addend and self:add("Add", { x, addend }) or x
end

---Appends the product of `x` and `factor` in the dtype of the constant `like`, unless `factor` is 1.
---@param x shears.onnx.Term
---@param factor number
---@param like any
---@return shears.onnx.Term
function Expansion:add_scaled(x, factor, like)
  local dtype = core.is_tensor(like) and like.dtype or "float32"
  return factor == 1 and x or self:add("Mul", { x, core.ops.full({}, factor, dtype) })
end

---Returns the entries of `a` with the given names.
---@param a table
---@param names string separated by spaces
---@return table
function Expansion.select_attributes(a, names)
  local values = {}
  for name in names:gmatch "%S+" do
    values[name] = a[name]
  end
  return values
end

return Expansion
