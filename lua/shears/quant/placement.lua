-- Inserts activation quantizers into a graph, and plans the quantizers of the weights that it uses.
--
-- A quantized step gets a quantizer on each input, whose output only quantized steps consume, and one on its
-- result, or on the result of the BatchNorm, bias and activation that are fused with it.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local paths = require "shears.module.paths"
local patterns = require "shears.quant.patterns"
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"

---@class shears.quant.Step
---@field node shears.graph.Node
---@field key any its key in patterns and overrides
---@field pattern shears.quant.Pattern?
---@field path string of the called module, or else of the enclosing one
---@field label string
---@field id string unique within a graph, and equal across traces of the model
---@field is_inplace boolean

---@class shears.quant.Placement
---@field scheme shears.quant.Scheme
---@field flow shears.quant.Dataflow
---@field steps table<shears.graph.Node, shears.quant.Step>
---@field nodes shears.graph.Node[] the rewritten node list
---@field pending table<shears.graph.Value, string> the path of the quantizer to insert after a result
---@field swishes table<shears.graph.Value, shears.graph.Node[]> by input: the gate and the product of a Swish
---@field fused table<shears.graph.Node, boolean>
---@field outputs table<shears.graph.Value, shears.graph.Value> the replacement of a result for all consumers
---@field quantized table<shears.graph.Value, shears.graph.Value> the replacement of a value for quantized steps
---@field levels table<shears.graph.Value, string> the path of the quantizer whose levels a value has
---@field bounded table<shears.graph.Value, boolean> computed from quantized values only, so of bounded range
local Placement = {}
Placement.__index = Placement

---@param flow shears.quant.Dataflow
---@param scheme shears.quant.Scheme
---@return table<shears.graph.Node, shears.quant.Step>
local function create_steps(flow, scheme)
  local steps, counts = {}, {}
  for _, node in ipairs(flow.graph.nodes) do
    local owner, operator = node.module or node.scope, node.name and run.get_operator(node.name)
    local step = { node = node, path = owner and not owner.base and owner.path or "" }
    local layer = node.kind == "module" and flow:find_module(node)
    step.key = layer and layer.class or operator and operator.name or node.callee
    step.pattern = step.key and patterns.find(scheme.patterns, step.key)
    step.is_inplace = operator ~= nil and operator.name ~= node.name
    step.label = layer and step.path or paths.join(step.path, operator and operator.name or node.kind)
    local site = step.label .. " " .. (node.where or "")
    counts[site] = (counts[site] or 0) + 1
    step.id, steps[node] = site .. counts[site], step
  end
  return steps
end

---Returns the float32 values at `positions` of `list`, or in the whole list if `positions` is nil.
---@param list table
---@param positions integer[]?
---@return shears.graph.Value[]
local function find_float_values(list, positions)
  local values, floats = positions and {} or symbols.collect_values(list), {}
  for _, position in ipairs(positions or {}) do
    symbols.collect_values(list[position], values)
  end
  for _, value in ipairs(values) do
    if value.dtype == "float32" then
      floats[#floats + 1] = value
    end
  end
  return floats
end

---Finds each `x * sigmoid(x)` and `x * hardsigmoid(x)`, which a plan computes as one activation.
---@param flow shears.quant.Dataflow
---@return table<shears.graph.Value, shears.graph.Node[]> by x: the gate and the product
local function find_swishes(flow)
  local swishes = {}
  for _, gate in ipairs(flow.graph.nodes) do
    if gate.name == "sigmoid" or gate.name == "hardsigmoid" then
      local input, product = gate.arguments.input, flow.sole_consumers[find_float_values(gate.results)[1]]
      if
        product
        and product.name == "mul"
        and (product.arguments.input == input or product.arguments.other == input)
      then
        swishes[input] = { gate, product }
      end
    end
  end
  return swishes
end

---@param node shears.graph.Node
---@return table
local function order_arguments(node)
  return node.name and run.order_arguments(node.name, node.arguments) or node.arguments
end

---@param tree any
---@param replacements table<shears.graph.Value, shears.graph.Value>
local function substitute(tree, replacements)
  local parts = symbols.get_children(tree) or {}
  for key, part in pairs(parts) do
    if symbols.is_value(part) then
      parts[key] = replacements[part] or part
    else
      substitute(part, replacements)
    end
  end
end

---Appends a call of the quantizer at `path`, with the scope and source location of `origin`.
---@param origin shears.graph.Node
---@param path string
---@param value shears.graph.Value
---@param is_repeat boolean?
---@return shears.graph.Value
function Placement:emit_call(origin, path, value, is_repeat)
  local result = self.flow.graph:new_value(value)
  table.insert(self.nodes, {
    kind = "module",
    module = symbols.Submodule(path),
    arguments = { value, is_repeat or nil, n = is_repeat and 2 or 1 },
    results = { result },
    scope = origin.scope,
    where = origin.where,
  })
  return result
end

---Plans the quantizers of the weights of a layer, and of the layers within it.
---@param step shears.quant.Step
---@param layer shears.Module
function Placement:plan_layer(step, layer)
  for path, module in layer:named_modules(step.path) do
    for _, key in ipairs(self.scheme:get_weight_keys(module)) do
      self.scheme:plan_weight(module, key, self.scheme:resolve_settings(path).weight)
    end
  end
end

---Plans the quantizers of the parameters that a function takes as weights.
---@param step shears.quant.Step
---@return table<shears.graph.Value, boolean> weights
function Placement:plan_operands(step)
  local weights, node, operands = {}, step.node, assert(step.pattern).operands
  for _, name in ipairs(symbols.list_keys(operands or node.arguments)) do
    local value = node.arguments[name]
    local reader, dim = self.flow:find_parameter(value, operands and operands[name] or 1)
    if reader and (operands or #value.shape > 1) then
      local settings = self.scheme:resolve_settings(reader.module.path, step.key).weight
      self.scheme:plan_weight(assert(self.flow:find_module(reader)), reader.key, settings, dim)
      weights[value] = true
    end
  end
  return weights
end

---Whether the target of an in-place step is a quantizer's output with no other consumer. The step is then
---equivalent to one that returns a new tensor.
---@param step shears.quant.Step
---@return boolean
function Placement:has_exclusive_target(step)
  local target = order_arguments(step.node)[1]
  return self.pending[target] ~= nil and self.flow.sole_consumers[target] == step.node
end

---Marks the steps that are fused with `step`, which produces `value`, and returns the result of the last one.
---@param step shears.quant.Step
---@param value shears.graph.Value
---@return shears.graph.Value
function Placement:fuse(step, value)
  local layer = self.flow:find_module(step.node)
  local function fuse_consumer(is_fusable)
    local consumer = self.steps[self.flow.sole_consumers[value]]
    local result = consumer and is_fusable(consumer) and find_float_values(consumer.node.results)[1]
    if result then
      value, self.fused[consumer.node] = result, true
    end
  end
  fuse_consumer(function(consumer)
    local is_norm = layer and self.scheme:is_fused_pair(layer, self.flow:find_module(consumer.node))
    return is_norm or consumer.key == "add" and self.flow:find_parameter(consumer.node.arguments.other, 1)
  end)
  if self.swishes[value] then
    arrays.to_set(self.swishes[value], self.fused)
    return find_float_values(self.swishes[value][2].results)[1]
  end
  fuse_consumer(function(consumer)
    return consumer.pattern and consumer.pattern.kind == "activation"
  end)
  return value
end

---@param step shears.quant.Step
---@param inputs shears.graph.Value[]
---@param settings table<string, any>
function Placement:quantize(step, inputs, settings)
  local node, replacements = step.node, {}
  for index, value in ipairs(inputs) do
    if not self.quantized[value] then
      local source_path = self.levels[value]
      local path = source_path
        or self.scheme:plan_activation(step.id .. " in " .. index, step.label .. "_input", settings)
      self.quantized[value] = self:emit_call(node, path, self.outputs[value] or value, source_path ~= nil)
      self.bounded[value] = true
    end
    replacements[value] = self.quantized[value]
  end
  substitute(node.arguments, replacements)
  for index, result in ipairs(find_float_values(node.results, assert(step.pattern).outputs)) do
    local path = self.scheme:plan_activation(step.id .. " out " .. index, step.label .. "_output", settings)
    self.pending[self:fuse(step, result)] = path
  end
end

---Whether all `inputs` are bounded and `step` has no constant tensor argument, which could be a -inf mask.
---@param step shears.quant.Step
---@param inputs shears.graph.Value[]
---@return boolean
function Placement:has_bounded_inputs(step, inputs)
  local is_bounded = #inputs > 0
  for _, value in ipairs(inputs) do
    is_bounded = is_bounded and self.bounded[value] == true
  end
  symbols.map_leaves(step.node.arguments, function(leaf)
    is_bounded = is_bounded and not core.is_tensor(leaf)
  end)
  return is_bounded
end

---@param step shears.quant.Step
---@param pattern shears.quant.Pattern
function Placement:visit(step, pattern)
  local node, weights, inputs = step.node, {}, {}
  local layer = self.flow:find_module(node)
  if layer then
    self:plan_layer(step, layer)
  elseif pattern.operands or pattern.kind == "quantized" then
    weights = self:plan_operands(step)
  end
  for _, value in ipairs(find_float_values(order_arguments(node), pattern.inputs)) do
    local is_parameter = pattern.kind == "quantized" and self.flow:find_parameter(value, 1)
    if not (weights[value] or is_parameter) then
      inputs[#inputs + 1] = value
    end
  end

  local is_join = pattern.kind == "join"
  local is_bounded = self:has_bounded_inputs(step, is_join and inputs or { inputs[1] })
  local is_quantized = next(weights) ~= nil
    or (pattern.kind == "quantized" and not pattern.operands)
    or (is_join and is_bounded and #inputs > 1)
  local settings = is_quantized
    and self.scheme:resolve_settings(step.path, not layer and step.key or nil).activation
  if settings then
    self:quantize(step, inputs, settings)
  elseif not is_quantized then
    for _, result in ipairs(find_float_values(node.results)) do
      self.bounded[result] = is_bounded
      if pattern.keeps_levels then
        self.levels[result] = self.levels[inputs[1]]
      end
    end
  end
end

---Plans the quantizer of a tensor that Lua code reads directly, if its module lists it as a weight.
---@param step shears.quant.Step
function Placement:visit_read(step)
  local module = self.flow:find_module(step.node)
  if module and arrays.contains(self.scheme:get_weight_keys(module), step.node.key) then
    self.scheme:plan_weight(module, step.node.key, self.scheme:resolve_settings(step.path).weight)
  end
end

---@param flow shears.quant.Dataflow
---@param scheme shears.quant.Scheme
return function(flow, scheme)
  local self = setmetatable({ scheme = scheme, flow = flow, steps = create_steps(flow, scheme) }, Placement)
  self.nodes, self.pending, self.fused, self.outputs = {}, {}, {}, {}
  self.quantized, self.levels, self.bounded, self.swishes = {}, {}, {}, find_swishes(flow)
  local graph, reads = flow.graph, {}
  for _, node in ipairs(graph.nodes) do
    local step = self.steps[node]
    if node.kind == "slot" then
      reads[#reads + 1] = step
    elseif not self.fused[node] and step.is_inplace and not self:has_exclusive_target(step) then
      self.quantized, self.levels, self.bounded = {}, {}, {} -- any value might be a view of the target
    elseif not self.fused[node] and step.pattern then
      self:visit(step, step.pattern)
    end
    table.insert(self.nodes, node)
    for _, result in ipairs(symbols.collect_values(node.results)) do
      local path = self.pending[result]
      if path then
        self.outputs[result] = self:emit_call(node, path, result)
        self.quantized[result], self.levels[result], self.bounded[result] = self.outputs[result], path, true
      end
    end
  end
  for _, step in ipairs(reads) do
    self:visit_read(step)
  end
  for _, node in ipairs(graph.nodes) do
    substitute(node.arguments, self.outputs)
  end
  substitute(graph.results, self.outputs)
  graph.nodes = self.nodes
end
