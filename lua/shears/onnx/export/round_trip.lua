-- Exports an imported graph node for node, with the current weights.
local ImportedGraph = require "shears.onnx.imported_graph"
local Writer = require "shears.onnx.export.writer"
local arrays = require "shears.base.arrays"
local attributes = require "shears.onnx.attributes"
local copy_data = require "shears.base.copy_data"
local core = require "shears.core"
local integer_products = require "shears.onnx.integer_products"
local layers = require "shears.onnx.layers"
local maps = require "shears.base.maps"
local members = require "shears.module.members"
local operator = require "shears.onnx.operator"
local packed_weights = require "shears.onnx.packed_weights"
local quantized_weights = require "shears.onnx.quantized_weights"
local run = require "shears.graph.run"
local slots = require "shears.module.slots"
local symbols = require "shears.graph.symbols"
local tensors = require "shears.onnx.tensors"

local round_trip = {}

---Whether importing the exported node gives a layer with the class and the settings of `layer`. May raise an
---error if `layer` lacks a weight that the node needs.
---@param callee shears.onnx.Operator
---@param layer shears.Module
---@return boolean
local function is_described(callee, layer)
  local rule, values, inputs = layers.rules[callee.op_type], maps.merge({}, callee.attributes), {}
  if layer.class_name ~= callee.layer_class or layer.forward ~= layer.class.forward then
    return false
  end
  for position, entry in pairs(rule.restore(values, layer)) do
    inputs[position] = entry[2]
  end
  local imported = rule.extract(values, inputs, math.tointeger(layer.class_name:match "(%d)d$") or 1).layer
  imported.training, imported.momentum = layer.training, layer.momentum -- neither affects inference
  for key, expected in pairs(core.get_record(imported).fields) do
    local actual = layer[key]
    if type(expected) == "table" and type(actual) == "table" then
      expected, actual = table.concat(expected, ","), table.concat(actual, ",")
    end
    if actual ~= expected then
      return false
    end
  end
  return layer.class == imported.class and layer:extra_repr() == imported:extra_repr()
end

---@param graph shears.Graph
---@param root shears.Module
---@return boolean
local function is_unmodified(graph, root)
  for _, node in ipairs(graph.nodes) do
    if node.kind ~= "slot" and getmetatable(node.callee) ~= operator.Operator then
      return false
    end
    local layer = node.callee and node.callee.layer and node.callee.layer:find(root)
    if layer and select(2, run.try_call(is_described, node.callee, layer)) ~= true then
      return false
    end
    for _, branch in ipairs(operator.get_branches(node)) do
      if not is_unmodified(branch, root) then
        return false
      end
    end
  end
  return true
end

---Whether `model` is an imported graph without hooks, added quantizers, or layers with other settings.
---@param model any
---@return boolean
function round_trip.is_applicable(model)
  if getmetatable(model) ~= "shears.Module" or getmetatable(model.forward) ~= ImportedGraph then
    return false
  end
  for _, module in ipairs(model:modules()) do
    if core.get_record(module).hooks or core.get_record(module).pre_hooks then
      return false
    end
  end
  for _, entry in ipairs(slots.list(model)) do
    local quantizer = entry.slot:get_quantizer()
    if quantizer and not quantizer:is_a(quantized_weights.WeightRounding) then
      return false
    end
  end
  return is_unmodified(model.forward --[[@as shears.Graph]], model)
end

---@class shears.onnx.RoundTrip
---@field writer shears.onnx.Writer
---@field root shears.Module
---@field names table<any, string> of values and constants
---@field input_names table<string, string> the file's name of each initializer that is also an input
local RoundTrip = {}
RoundTrip.__index = RoundTrip

---@param value shears.graph.Value|shears.Tensor|nil
---@return string
function RoundTrip:get_name(value)
  if value == nil or (symbols.is_value(value) and value.name == "") then
    return ""
  end
  self.names[value] = self.names[value]
    or core.is_tensor(value) and self.writer:add_constant(value --[[@as shears.Tensor]])
    or self.writer:reserve_name(value.name)
  return self.names[value]
end

---@param callee shears.onnx.Operator
---@param inputs string[]
---@param outputs string[]
---@param values table<string, any> the attribute values
function RoundTrip:append(callee, inputs, outputs, values)
  local proto = { op_type = callee.op_type, domain = callee.domain, name = callee.name, attribute = {} }
  proto.input, proto.output = inputs, outputs
  for _, key in ipairs(maps.sorted_keys(callee.fields)) do
    if values[key] ~= nil then
      table.insert(proto.attribute, attributes.write(key, values[key], callee.fields[key]))
    end
  end
  table.insert(self.writer.nodes, proto)
end

---Writes the weight of `slot` once, however many nodes use it.
---@param slot shears.Slot
---@param name string
---@param weight shears.Tensor as the node takes it
---@param grid shears.onnx.Grid? in the same layout
---@param dtype string
---@return string name
function RoundTrip:write_weight(slot, name, weight, grid, dtype)
  local quantized = grid and quantized_weights.encode(weight, grid)
  if not quantized then
    return self.writer:add_shared(slot, weight:to(dtype), name)
  end
  quantized.scale = quantized.scale:to(dtype)
  return self.writer:add_quantized(slot, quantized, name)
end

---Returns the grid of input `position` of a node whose weights are in `layer`.
---@param callee shears.onnx.Operator
---@param layer shears.Module
---@param slot shears.Slot one that the input is made from
---@param position integer
---@return shears.onnx.Grid
local function restore_grid(callee, layer, slot, position)
  return quantized_weights.map_grid(quantized_weights.get_grid(slot), function(field)
    local function get_member(_, key)
      local member = members.get_slot(layer, key)
      return member and quantized_weights.get_grid(member)[field] or layer[key]
    end
    local grid_layer = setmetatable({}, { __index = get_member })
    return layers.rules[callee.op_type].restore(maps.merge({}, callee.attributes), grid_layer)[position][2]
  end)
end

---Writes the weights of the node's layer, and stores their names in `inputs`.
---@param callee shears.onnx.Operator
---@param values table<string, any> the attribute values, which are updated
---@param inputs string[]
function RoundTrip:write_layer(callee, values, inputs)
  local layer = callee.layer:find(self.root)
  local weights = layers.rules[callee.op_type].restore(values, layer)
  for index, position in ipairs(symbols.list_keys(weights)) do
    local name, weight, key = table.unpack(weights[position], 1, 3)
    if weight then
      local slot, grid = members.get(layer, key or name), nil
      if slot:get_quantizer() then
        grid = restore_grid(callee, layer, slot, position)
      elseif callee.quantized and index == 1 then -- fails if the scale does not match a shrunk layer
        local ok, stored_grid = run.try_call(quantized_weights.create_grid, callee.quantized, weight)
        grid = ok and stored_grid or nil
      end
      inputs[position] =
        self:write_weight(slot, callee.layer.path .. "." .. name, weight, grid, callee.weight_type)
    end
  end
end

---Returns the declaration of a subgraph's port without its sizes, which channel removal may have changed.
---@param name string
---@param declared table? the ValueInfoProto in the file
---@return table ValueInfoProto
local function declare_port(name, declared)
  local port_type = declared and copy_data(declared.type)
  local shape = port_type and port_type.tensor_type and port_type.tensor_type.shape
  local dims = shape and shape.dim or {}
  for index, dim in ipairs(dims) do
    dims[index] = dim.dim_value == 1 and dim or {}
  end
  return { name = name, type = port_type }
end

---@param subgraph shears.onnx.Subgraph
---@param key string
---@return table GraphProto
function RoundTrip:write_subgraph(subgraph, key)
  local writer, outer, inputs, outputs = self.writer, self.writer.nodes, {}, {}
  local declarations = subgraph.declarations or { input = {}, output = {} }
  writer.nodes = {}
  for index, declared in ipairs(declarations.input) do
    inputs[index] = declare_port(self:get_name(subgraph.arguments[index]), declared)
  end
  self:write_nodes(subgraph)
  local is_local = {}
  for _, node in ipairs(writer.nodes) do
    arrays.to_set(node.output, is_local)
  end
  for index, result in ipairs(subgraph.results) do
    local name = self:get_name(result)
    outputs[index] =
      declare_port(is_local[name] and name or writer:add("Identity", { name }), declarations.output[index])
    is_local[name] = nil
  end
  local proto = { name = writer:reserve_name(key), node = writer.nodes, initializer = {} }
  proto.input, proto.output, writer.nodes = inputs, outputs, outer
  return proto
end

---Writes a MatMul as MatMulNBits, if its weight came from one.
---@param node shears.graph.Node
---@return boolean is_written
function RoundTrip:write_packed(node)
  local callee, writer = node.callee, self.writer
  if operator.get_op_type(node) ~= "MatMul" or not callee.layer or callee.attributes.weight_is_first then
    return false
  end
  local layer, path = callee.layer:find(self.root), callee.layer.path
  local inputs, values =
    packed_weights.write(writer, members.get(layer, "weight"), path .. ".weight", callee.weight_type)
  if inputs then
    local bias = layer.bias
      and writer:add_shared(members.get(layer, "bias"), layer.bias:to(callee.weight_type), path .. ".bias")
    table.insert(inputs, 1, self:get_name(node.arguments[1]))
    local product = writer:add("MatMulNBits", inputs, values)
    writer.nodes[#writer.nodes].domain = "com.microsoft"
    if bias then
      writer:add("Add", { product, bias })
    end
    writer.nodes[#writer.nodes].output = { self:get_name(node.results[1]) }
  end
  return inputs ~= nil
end

---@param node shears.graph.Node
function RoundTrip:write_call(node)
  local callee, inputs, outputs, values = node.callee, {}, {}, maps.merge({}, node.callee.attributes)
  local subgraphs = (callee:get_definition() or {}).subgraphs
  for position = 1, subgraphs and (values.input_count or 1) or node.arguments.n do
    local input = node.arguments[position]
    inputs[position] = getmetatable(input) == symbols.Submodule and "" or self:get_name(input)
  end
  if subgraphs then
    -- The captured values follow the module among the node's inputs, and are the last arguments of a subgraph.
    for _, key in ipairs(subgraphs) do
      local formals, actuals = values[key].arguments, node.arguments
      for offset = 0, actuals.n - #inputs - 2 do
        self.names[formals[formals.n - offset]] = self:get_name(actuals[actuals.n - offset])
      end
      values[key] = self:write_subgraph(values[key], key)
    end
  end
  if callee.layer then
    self:write_layer(callee, values, inputs)
  end
  for position, name in pairs(callee.input_names or {}) do
    self.input_names[inputs[position] or ""] = name
  end
  for index, value in ipairs(node.results) do
    outputs[index] = self:get_name(value)
  end
  local bias = operator.get_op_type(node) == "MatMul" and inputs[3] and table.remove(inputs) or nil
  local product = bias and { self.writer:reserve_name(outputs[1] .. "_product") }
  self:append(callee, inputs, product or outputs, values)
  if bias and product then
    self:append(operator.Operator({ op_type = "Add" }, {}, {}), { product[1], bias }, outputs, {})
  end
end

---@param graph shears.Graph
function RoundTrip:write_nodes(graph)
  for _, node in ipairs(graph.nodes) do
    if node.kind == "slot" then
      local value, slot = node.results[1], members.get(node.module:find(self.root), node.key)
      local grid = quantized_weights.get_grid(slot)
      self.names[value] = self:write_weight(slot, value.name, slot:read(), grid, value.dtype)
    elseif not self:write_packed(node) then
      self:write_call(node)
    end
  end
end

---Gives the initializers that were also inputs their names back, and appends them to `inputs`. One that is now
---stored twice, or whose name another value has taken, is no longer an input.
---@param inputs shears.onnx.Port[]
function RoundTrip:declare_overridable(inputs)
  local writer, counts, renamed = self.writer, {}, {}
  for _, name in pairs(self.input_names) do
    counts[name] = (counts[name] or 0) + 1
  end
  for _, initializer in ipairs(writer.initializers) do
    local name = self.input_names[initializer.name]
    if counts[name] == 1 and (name == initializer.name or not writer.suffixes[name]) then
      renamed[initializer.name], initializer.name = name, name
      table.insert(
        inputs,
        { name = name, dtype = tensors.DTYPES[initializer.data_type], shape = initializer.dims }
      )
    end
  end
  Writer.rename_values(writer.nodes, renamed)
end

---@param model shears.Module
---@param inputs shears.onnx.Port[]
---@param outputs shears.onnx.Port[]
---@return shears.onnx.Writer
function round_trip.write(model, inputs, outputs)
  local graph = model.forward --[[@as shears.onnx.ImportedGraph]]
  local writer = Writer.new(graph.interface.opset)
  local self = setmetatable({ writer = writer, root = model, names = {}, input_names = {} }, RoundTrip)
  for index, port in ipairs(inputs) do
    self.names[graph.arguments[index]], writer.suffixes[port.name] = port.name, 1
  end
  for index, port in ipairs(outputs) do
    local result = graph.results[index]
    if symbols.is_value(result) and not self.names[result] then
      self.names[result] = port.name
    end
    writer.suffixes[port.name] = 1
  end
  self:write_nodes(graph)
  local names = {}
  for index = 1, #outputs do
    names[index] = self:get_name(graph.results[index])
  end
  writer:bind_outputs(names, outputs)
  integer_products.split_scales(writer, arrays.pluck(outputs, "name"))
  self:declare_overridable(inputs)
  return writer
end

return round_trip
