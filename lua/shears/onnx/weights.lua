-- Moves the constants of an imported graph into the module: weights into layers, other float tensors into
-- slots.
local core = require "shears.core"
local declaration = require "shears.module.declaration"
local is_fourier_basis = require "shears.onnx.fourier_basis"
local layers = require "shears.onnx.layers"
local maps = require "shears.base.maps"
local members = require "shears.module.members"
local naming = require "shears.import.naming"
local operator = require "shears.onnx.operator"
local paths = require "shears.module.paths"
local quantized_weights = require "shears.onnx.quantized_weights"
local slots = require "shears.module.slots"
local symbols = require "shears.graph.symbols"

local MAX_COMPARISONS = 16 -- among tensors with equal name, shape and sum
local MIN_MASK_MAGNITUDE = 1e4 -- of the masked entries of an additive mask

---@class shears.onnx.Operator
---@field layer shears.graph.Submodule? holds its weights
---@field layer_class string? the name of that layer's class, as imported
---@field input_names table<integer, string>? by position: the initializers that are also inputs of the file
---@field weight_type string? the dtype of the layer's weights in the file
---@field quantized table? in checkpoints of release 0.1: the DequantizeLinear node of its first weight

---@alias shears.onnx.SlotReference {module: shears.graph.Submodule, key: string}

---@class shears.onnx.Extractor
---@field root shears.Module
---@field namespace shears.onnx.Namespace
---@field builder shears.onnx.Builder
---@field buckets table<string, any[]> the layers' slots, by name, shape and sum
---@field layers table<string, shears.graph.Submodule> by class, options and slots
---@field slots table<shears.Tensor, shears.onnx.SlotReference>
---@field owners table<string, shears.onnx.SlotReference[]> the slots of rank 2 or more, by name and size
---@field is_source_name table<string, boolean> the values of the root's `source_names`
---@field rank integer the spatial rank of the last convolution
local Extractor = {}
Extractor.__index = Extractor

---Returns the slots that may hold the constant `values`, or its transpose.
---@param name string?
---@param values shears.Tensor
---@return shears.onnx.SlotReference[]
function Extractor:get_owners(name, values)
  if not name or values:dim() < 2 then
    return {}
  end
  local hash = ("%s %d"):format(name, values:numel())
  self.owners[hash] = self.owners[hash] or {}
  return self.owners[hash]
end

---Finds the slot that already holds the constant `values`, or its transpose.
---@param name string?
---@param values shears.Tensor float32
---@return shears.onnx.SlotReference?
---@return boolean? is_transposed
function Extractor:find_owner(name, values)
  local owners = self:get_owners(name, values)
  for index = math.max(#owners - MAX_COMPARISONS, 0) + 1, #owners do
    local stored = members.get(owners[index].module:find(self.root), owners[index].key):read_unquantized()
    if stored.dtype ~= values.dtype then
      return nil
    elseif stored:equal(values) then
      return owners[index], false
    elseif stored:dim() == 2 and stored:t():equal(values) then
      return owners[index], true
    end
  end
end

---Ties slot `key` of `layer` to an earlier slot with the same `group` and equal values, if there is one.
---@param layer shears.Module
---@param key string
---@param group string
---@return string identity of the resulting slot
function Extractor:tie_slot(layer, key, group)
  local values = members.get(layer, key):read_unquantized()
  local hash = ("%s %s %s %a"):format(group, key, values.shape, values:sum():item())
  local bucket = self.buckets[hash] or {}
  self.buckets[hash] = bucket
  for index = math.max(#bucket - MAX_COMPARISONS, 0) + 1, #bucket do
    if bucket[index]:read_unquantized():equal(values) then
      members.set(layer, key, bucket[index])
      return hash .. " " .. index
    end
  end
  bucket[#bucket + 1] = members.get_slot(layer, key)
  return hash .. " " .. #bucket
end

---Adds `layer` to the module. Nodes with equal weights share a layer or, if their options differ, its slots.
---A bias is shared only together with the weight. A layer without parameters shares nothing, since that would
---couple the channels of unrelated normalizations.
---@param layer shears.Module
---@param names string[] of the constants that it holds
---@param callee shears.onnx.Operator
---@return shears.graph.Submodule
function Extractor:add_layer(layer, names, callee)
  local identities, group = {}, layer:parameters()[1] and (names[1] or "") or ("%p"):format(callee)
  for index, key in ipairs((members.list(layer, "slots"))) do
    identities[index] = self:tie_slot(layer, key, identities[1] or group)
  end
  local layer_key = ("%s(%s) %s"):format(layer.class_name, layer:extra_repr(), table.concat(identities, " "))
  if not self.layers[layer_key] then
    local parent, key, path =
      self.namespace:reserve(naming.get_layer_path(names, callee.name, callee.op_type))
    parent[key] = layer
    self.layers[layer_key] = symbols.Submodule(paths.join(path, key))
  end
  return self.layers[layer_key]
end

---Records the name of `input` for export, if it is an initializer that is also an input of the file.
---@param callee shears.onnx.Operator
---@param position integer
---@param input any
function Extractor:keep_input_name(callee, position, input)
  if self.builder.overridable[input] then
    callee.input_names = callee.input_names or {}
    callee.input_names[position] = self.builder.overridable[input]
  end
end

---Records the file's name of a tensor that a layer holds unchanged under another key, as the two `Linear` layers
---of a GRUCell hold `weight_ih` and `weight_hh`. A state dict that is saved then fits the original program.
---@param layer shears.graph.Submodule
---@param values table<string, shears.Tensor> by slot name
---@param input any
function Extractor:keep_source_name(layer, values, input)
  local name = self.builder.initializers[input] and self.builder.names[input] or ""
  local leaf = name:find "^[%w_.]+$" and name:reverse():match("^[^.]*"):reverse() or ""
  for _, key in ipairs { "weight", "bias" } do
    local path = paths.join(layer.path, key)
    if
      leaf:find(key)
      and name ~= path
      and not self.is_source_name[name]
      and values[key]
      and values[key]:equal(input)
    then
      self.root.source_names = self.root.source_names or {}
      self.root.source_names[path], self.is_source_name[name] = name, true
    end
  end
end

---Makes the slots of the new layer round to the levels of the inputs that were dequantized.
---@param extraction shears.onnx.Extraction
---@param inputs table
function Extractor:attach_grids(extraction, inputs)
  for _, position in ipairs(extraction.inputs) do
    local grid, arranged = self.builder.grids[inputs[position]], {}
    if grid then
      for _, field in ipairs { "scale", "offset" } do
        local values = {}
        for _, other in ipairs(extraction.inputs) do
          values[other] = inputs[other] and core.ops.full({}, 0.0):expand(inputs[other].shape)
        end
        values[position] = grid[field]
        arranged[field] = extraction.arrange(values)
      end
      for key in pairs(arranged.scale) do
        local slot_grid = quantized_weights.map_grid(grid, function(field)
          return arranged[field][key]
        end)
        quantized_weights.attach(members.get(extraction.layer, key), slot_grid)
      end
    end
  end
end

---Whether `values` are the unnamed ones and zeros that exporters write for a normalization without parameters.
---@param op_type string
---@param values table<string, shears.Tensor>
---@param name string? of the weight
---@return boolean
local function is_identity_affine(op_type, values, name)
  return op_type:find "Normalization$" ~= nil
    and not naming.is_parameter(name or "")
    and values.weight:eq(1):all():item()
    and not (values.bias and values.bias:ne(0):any():item())
end

---@param node shears.graph.Node
---@param inputs table its arguments, possibly with a bias appended
---@return boolean
function Extractor:extract(node, inputs)
  local callee, attributes = node.callee, maps.merge({}, node.callee.attributes)
  local extraction = layers.rules[callee.op_type].extract(attributes, inputs, self.rank)
  if not extraction then
    return false
  end
  local layer, values, names = extraction.layer, extraction.arrange(inputs), {}
  local weight = inputs[extraction.inputs[1]]
  local name = self.builder.names[weight]
  local owner, is_transposed = self:find_owner(name, (values.weight or weight):float())
  if is_transposed then
    return false -- a layer cannot share a transposed slot, so the node reads the slot itself
  end
  for _, key in ipairs(symbols.list_keys(values)) do
    layer[key] = values[key]:float():detach()
  end
  if is_identity_affine(callee.op_type, values, name) then
    for _, key in ipairs { "weight", values.bias and "bias" } do
      members.set(layer, key, declaration.create_buffer_slot(key, layer[key]:detach(), true))
    end
  end
  self:attach_grids(extraction, inputs)
  local is_scaled = attributes.alpha ~= callee.attributes.alpha or attributes.beta ~= callee.attributes.beta
  for _, position in ipairs(extraction.inputs) do
    names[#names + 1] = self.builder.names[inputs[position]]
    self:keep_input_name(callee, position, not is_scaled and inputs[position])
    node.arguments[position] = nil
  end
  callee.attributes, callee.weight_type = attributes, weight.dtype
  callee.layer, callee.layer_class = self:add_layer(layer, names, callee), layer.class_name
  for _, position in ipairs(extraction.inputs) do
    self:keep_source_name(callee.layer, values, inputs[position])
  end
  if values.weight and not owner then
    table.insert(self:get_owners(name, values.weight), { module = callee.layer, key = "weight" })
  end
  node.arguments[extraction.inputs[1]] = callee.layer
  while node.arguments[node.arguments.n] == nil do
    node.arguments.n = node.arguments.n - 1
  end
  self.rank = layer.kernel_size and #layer.kernel_size or layer.in_features and 1 or self.rank
  return true
end

---Extracts the layer of `node`, fusing a following Add of a constant as its bias.
---@param node shears.graph.Node
---@param user shears.graph.Node|false|nil the only consumer of its result
---@return shears.graph.Node? add the fused Add node
function Extractor:extract_with_bias(node, user)
  local inputs, addend = { table.unpack(node.arguments, 1, node.arguments.n) }, nil
  if user and operator.get_op_type(user) == "Add" then
    addend = user.arguments[rawequal(user.arguments[1], node.results[1]) and 2 or 1]
  end
  local bias = layers.to_bias(node.callee.op_type, node.callee.attributes, inputs, addend)
  if bias then
    local grid = self.builder.grids[addend]
    self.builder.overridable[bias] = self.builder.overridable[addend] -- a flattened bias keeps its name
    inputs[3], self.builder.names[bias] = bias, self.builder.names[addend]
    self.builder.grids[bias] = grid
      and quantized_weights.map_grid(grid, function(field)
        return grid[field]:flatten()
      end)
  end
  if self:extract(node, inputs) and bias and user then
    node.results = user.results
    return user
  end
end

---Whether `values` has one value besides 0, which is 1 or large and negative, as a mask does.
---@param values shears.Tensor
---@return boolean
local function is_mask(values)
  local low, high = values:min():item(), values:max():item()
  return values:dim() > 1
    and ((low == 0 and high == 1) or (high == 0 and low <= -MIN_MASK_MAGNITUDE))
    and (values:eq(low) | values:eq(high)):all():item()
end

---Whether `values` are a mask, or a Fourier basis in either orientation. Training must not change those.
---@param values shears.Tensor
---@return boolean
local function is_fixed(values)
  local matrix = values:dim() > 1 and values:flatten(2)
  return is_mask(values) or matrix and (is_fourier_basis(matrix) or is_fourier_basis(matrix:t()))
end

---@param constant shears.Tensor
---@return shears.onnx.SlotReference
function Extractor:create_slot(constant)
  local name, grid, values =
    self.builder.names[constant], self.builder.grids[constant], constant:float():clone()
  local parent, key, path = self.namespace:reserve(naming.get_slot_path(name))
  if name and naming.is_parameter(name) and not is_fixed(values) then
    parent:register_parameter(key, slots.Parameter(values))
  else
    parent:register_buffer(key, constant.dtype == "float64" and constant:clone() or values)
  end
  if grid then
    quantized_weights.attach(members.get(parent, key), grid)
  end
  self.slots[constant] = { module = symbols.Submodule(path), key = key }
  table.insert(self:get_owners(name, values), self.slots[constant])
  return self.slots[constant]
end

---Appends the nodes that read `constant` from its slot, which is created on first use.
---@param nodes shears.graph.Node[]
---@param constant shears.Tensor
---@return shears.graph.Value
function Extractor:read_constant(nodes, constant)
  local slot, is_transposed = self.slots[constant], false ---@type shears.onnx.SlotReference?, boolean?
  if not slot then
    slot, is_transposed = self:find_owner(self.builder.names[constant], constant:float())
    slot = slot or self:create_slot(constant)
  end
  -- The value keeps the file's type, for export.
  local value = symbols.Value(paths.join(slot.module.path, slot.key), nil, constant.dtype)
  table.insert(
    nodes,
    { kind = "slot", module = slot.module, key = slot.key, arguments = { n = 0 }, results = { value } }
  )
  if not is_transposed then
    return value
  end
  local callee, result =
    operator.Operator({ op_type = "Transpose" }, {}, {}), symbols.Value(value.name .. "_t")
  table.insert(nodes, { kind = "call", callee = callee, arguments = { value, n = 1 }, results = { result } })
  return result
end

---@param graph shears.Graph
function Extractor:extract_layers(graph)
  local users, is_fused, nodes = graph:find_single_users(), {}, {}
  for _, node in ipairs(graph.nodes) do
    for _, branch in ipairs(operator.get_branches(node)) do
      self:extract_layers(branch)
    end
    if layers.rules[operator.get_op_type(node)] then
      local label = ("%s '%s'"):format(node.callee, node.callee.name or node.results[1].name)
      local add = self.builder:protect(label, self.extract_with_bias, self, node, users[node.results[1]])
      if add then
        is_fused[add] = true
      end
    end
    if not is_fused[node] then
      nodes[#nodes + 1] = node
    end
  end
  graph.nodes = nodes
end

---@param graph shears.Graph
function Extractor:extract_constants(graph)
  local nodes = {}
  for _, node in ipairs(graph.nodes) do
    for _, branch in ipairs(operator.get_branches(node)) do
      self:extract_constants(branch)
    end
    local can_move = not (node.callee:get_definition() or {}).keeps_constants
    for position = 1, node.arguments.n do
      local input = node.arguments[position]
      self:keep_input_name(node.callee, position, input)
      if can_move and core.is_tensor(input) and input:is_floating_point() and input:numel() > 1 then
        node.arguments[position] = self:read_constant(nodes, input)
      end
    end
    nodes[#nodes + 1] = node
  end
  graph.nodes = nodes
end

---@param root shears.Module
---@param graph shears.Graph
---@param builder shears.onnx.Builder
return function(root, graph, builder)
  local self = setmetatable({ root = root, builder = builder, rank = 1, is_source_name = {} }, Extractor)
  self.namespace = naming.create_namespace(root)
  self.buckets, self.layers, self.slots, self.owners = {}, {}, {}, {}
  self:extract_layers(graph)
  self:extract_constants(graph)
end
