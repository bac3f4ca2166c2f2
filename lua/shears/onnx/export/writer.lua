-- Collects the nodes and initializers of an ONNX graph, under unique names.
local arrays = require "shears.base.arrays"
local attributes = require "shears.onnx.attributes"
local common = require "shears.onnx.operators.common"
local core = require "shears.core"
local maps = require "shears.base.maps"
local quantized_weights = require "shears.onnx.quantized_weights"
local tensors = require "shears.onnx.tensors"

local MAX_COMPARISONS = 16 -- among the initializers of one owner
local PER_AXIS_OPSET = 13

---@class shears.onnx.Writer
---@field opset integer
---@field nodes table[] of the graph or subgraph that is being written
---@field initializers table[]
---@field suffixes table<string, integer> for each name in use, the last suffix appended to it
---@field generated table<string, boolean> the output names that `add` generated, which may be renamed
---@field shared table<any, {name: string, values: shears.Tensor}[]> initializers, by the owner of their values
local Writer = {}
Writer.__index = Writer

---@param opset integer
---@return shears.onnx.Writer
function Writer.new(opset)
  local self = { opset = opset, nodes = {}, initializers = {}, suffixes = {}, generated = {}, shared = {} }
  return setmetatable(self, Writer)
end

---Reserves and returns `preferred`, with a numeric suffix if it is in use.
---@param preferred string
---@return string
function Writer:reserve_name(preferred)
  local name = preferred
  while self.suffixes[name] do
    self.suffixes[preferred] = self.suffixes[preferred] + 1
    name = ("%s_%d"):format(preferred, self.suffixes[preferred])
  end
  self.suffixes[name] = 1
  return name
end

---@param tensor shears.Tensor
---@param preferred string?
---@return string name
function Writer:add_constant(tensor, preferred)
  local name = self:reserve_name(preferred or "constant")
  table.insert(self.initializers, tensors.write(tensor, name))
  return name
end

---Like `add_constant`, but reuses an earlier initializer of `owner` that equals `tensor` or its transpose.
---@param owner any a slot or a storage
---@param tensor shears.Tensor
---@param preferred string?
---@return string name
function Writer:add_shared(owner, tensor, preferred)
  local entries = self.shared[owner] or {}
  self.shared[owner] = entries
  for index = math.max(#entries - MAX_COMPARISONS, 0) + 1, #entries do
    local name, values = entries[index].name, entries[index].values
    if values.dtype == tensor.dtype and values:equal(tensor) then
      return name
    elseif values.dtype == tensor.dtype and values:dim() == 2 and values:t():equal(tensor) then
      return (self:add("Transpose", { name }))
    end
  end
  entries[#entries + 1] = { name = self:add_constant(tensor, preferred), values = tensor }
  return entries[#entries].name
end

---Appends a DequantizeLinear node, and the initializers of `weight` that `owner` does not have yet.
---@param owner any
---@param weight shears.onnx.QuantizedWeight
---@param label string
---@return string name
function Writer:add_quantized(owner, weight, label)
  if weight.block_size and self.opset < common.BLOCKED_OPSET then
    local a, levels = { axis = weight.dim - 1, block_size = weight.block_size }, weight.values
    local values = levels:float()
      - (weight.zero_point and quantized_weights.broadcast(a, weight.zero_point, levels) or 0)
    values = values * quantized_weights.broadcast(a, weight.scale, levels)
    return self:add_shared(owner, values:to(weight.scale.dtype):reshape(weight.shape or values.shape), label)
  end
  local name = self:add("DequantizeLinear", {
    self:add_shared(owner, weight.values, label),
    self:add_shared(owner, weight.scale, label .. "_scale"),
    weight.zero_point and self:add_shared(owner, weight.zero_point, label .. "_zero_point"),
  }, { axis = weight.dim and weight.dim - 1, block_size = weight.block_size })
  if weight.shape then
    name = self:add("Reshape", { name, self:add_constant(core.from_list(weight.shape, "int64")) })
  end
  return name
end

---Appends a node.
---@param op_type string
---@param inputs string[]
---@param values table<string, any>? the attributes; the Lua subtype of a number selects float or int
---@param count integer? the number of outputs
---@return string ...
function Writer:add(op_type, inputs, values, count)
  values = values or {}
  local node = { op_type = op_type, input = inputs, output = {}, attribute = {} }
  for index, key in ipairs(maps.sorted_keys(values)) do
    node.attribute[index] = attributes.write(key, values[key])
  end
  for index = 1, count or 1 do
    node.output[index] = self:reserve_name(op_type:lower())
    self.generated[node.output[index]] = true
  end
  node.name = node.output[1]
  table.insert(self.nodes, node)
  return table.unpack(node.output)
end

---Renames the results `names` to the names of `outputs`, which are already reserved.
---@param names string[]
---@param outputs shears.onnx.Port[]
function Writer:bind_outputs(names, outputs)
  local renamed, is_bound = {}, {}
  for index, name in ipairs(names) do
    local output_name = outputs[index].name
    if self.generated[name] and not renamed[name] then
      renamed[name] = output_name
    elseif name ~= output_name and not is_bound[output_name] then -- a file may list an output twice
      table.insert(
        self.nodes,
        { op_type = "Identity", input = { name }, output = { output_name }, attribute = {} }
      )
    end
    is_bound[output_name] = true
  end
  Writer.rename_values(self.nodes, renamed)
end

---@param nodes table[]
---@param renamed table<string, string>
function Writer.rename_values(nodes, renamed)
  for _, node in ipairs(nodes) do
    for _, list in ipairs { node.input, node.output } do
      for index, name in ipairs(list) do
        list[index] = renamed[name] or name
      end
    end
    for _, attribute in ipairs(node.attribute) do
      Writer.rename_values(attribute.g and attribute.g.node or {}, renamed)
    end
  end
end

---Removes the nodes and initializers that `results` do not depend on. The graph must have no subgraphs.
---@param results string[]
function Writer:drop_unused(results)
  local is_used, nodes, initializers = arrays.to_set(results), {}, {}
  for position = #self.nodes, 1, -1 do
    local node = self.nodes[position]
    for _, name in ipairs(node.output) do
      is_used[node] = is_used[node] or is_used[name]
    end
    if is_used[node] then
      arrays.to_set(node.input, is_used)
    end
  end
  for _, node in ipairs(self.nodes) do
    nodes[#nodes + 1] = is_used[node] and node or nil
  end
  for _, initializer in ipairs(self.initializers) do
    initializers[#initializers + 1] = is_used[initializer.name] and initializer or nil
  end
  self.nodes, self.initializers = nodes, initializers
end

---Makes the nodes valid in one file: gives them unique names, which inlined and expanded nodes lack, and moves
---quantization per axis to ONNX Runtime's domain in the opsets that lack it.
---@return table<string, boolean> domains those of the nodes
function Writer:finish_nodes()
  local node_names, domains = Writer.new(self.opset), {}
  local function visit(nodes)
    for _, node in ipairs(nodes) do
      node.name = (node.name or "") ~= "" and node_names:reserve_name(node.name) or nil
      for _, attribute in ipairs(node.attribute) do
        visit(attribute.g and attribute.g.node or {})
        if
          node.op_type == "DequantizeLinear"
          and attribute.name == "axis"
          and self.opset < PER_AXIS_OPSET
        then
          node.domain = "com.microsoft"
        end
      end
      domains[node.domain or ""] = true
    end
  end
  visit(self.nodes)
  return domains
end

---@param port shears.onnx.Port
---@return table ValueInfoProto
function Writer.to_value_info(port)
  local dims = {}
  for index, size in ipairs(port.shape or {}) do
    dims[index] = type(size) ~= "string" and { dim_value = size }
      or { dim_param = size ~= "?" and size or nil }
  end
  local declared = { elem_type = tensors.CODES[port.dtype], shape = port.shape and { dim = dims } }
  return { name = port.name, doc_string = port.doc_string, type = port.dtype and { tensor_type = declared } }
end

return Writer
