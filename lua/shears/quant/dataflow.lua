-- The producer and the consumer of each value of a graph, before quantizers are inserted.
local members = require "shears.module.members"

---@class shears.quant.Dataflow
---@field model shears.Module
---@field graph shears.Graph
---@field producers table<shears.graph.Value, shears.graph.Node>
---@field sole_consumers table<shears.graph.Value, shears.graph.Node|false> false if shared or returned
local Dataflow = {}
Dataflow.__index = Dataflow

---@param model shears.Module
---@param graph shears.Graph
---@return shears.quant.Dataflow
function Dataflow.new(model, graph)
  local flow = { model = model, graph = graph }
  flow.producers, flow.sole_consumers = graph:find_producers(), graph:find_single_users()
  return setmetatable(flow, Dataflow)
end

---Returns the module that `node` calls or reads, or nil if it is outside the model.
---@param node shears.graph.Node?
---@return shears.Module?
function Dataflow:find_module(node)
  return node and node.module and not node.module.base and node.module:find(self.model) or nil
end

---If `value` is a parameter, or a slice or transpose of one, returns the node that reads the parameter and
---the dimension of the parameter that corresponds to `dim`.
---@param value any
---@param dim integer
---@return shears.graph.Node?, integer?
function Dataflow:find_parameter(value, dim)
  local node = self.producers[value]
  if not node then
    return nil
  end
  local rank = #value.shape
  local function normalize_dim(index)
    return index < 0 and math.max(rank + 1 + index, 1) or index
  end
  dim = normalize_dim(dim)
  if node.name == "transpose" then
    local first, second = normalize_dim(node.arguments.dim0), normalize_dim(node.arguments.dim1)
    local source_dim = dim == first and second or dim == second and first or dim
    return self:find_parameter(node.arguments.input, source_dim)
  elseif node.name == "narrow" or node.name == "slice" or node.name == "contiguous" then
    return self:find_parameter(node.arguments.input, dim)
  end
  local module = node.kind == "slot" and self:find_module(node)
  if module and not assert(members.get_slot(module, node.key)):get_parts().is_buffer then
    return node, dim
  end
  return nil
end

return Dataflow
