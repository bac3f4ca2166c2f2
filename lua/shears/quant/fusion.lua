-- Finds the BatchNorms that can be folded into the preceding layer without changing the model's output.
local core = require "shears.core"
local members = require "shears.module.members"
local nn = require "shears.nn"

---By layer class: the BatchNorm class that it fuses with, and the rank of its batched output.
local FUSION_RULES = { [nn.Linear] = { norm = nn.BatchNorm1d, rank = 2 } }
for rank = 1, 3 do
  local rule = { norm = nn[("BatchNorm%dd"):format(rank)], rank = rank + 2 }
  FUSION_RULES[nn[("Conv%dd"):format(rank)]] = rule
  FUSION_RULES[nn[("ConvTranspose%dd"):format(rank)]] = rule
end

---Returns the sole consumer of the result of `node`, if it is a BatchNorm that can be fused with it.
---@param flow shears.quant.Dataflow
---@param node shears.graph.Node
---@return shears.graph.Node?
local function find_fusable_norm(flow, node)
  local layer = node.kind == "module" and flow:find_module(node)
  local rule = layer and FUSION_RULES[layer.class]
  local consumer = rule and flow.sole_consumers[node.results[1]]
  local norm = consumer and consumer.kind == "module" and flow:find_module(consumer)
  -- A hook could read or replace the tensor between the two modules.
  local is_fusable = layer
    and rule
    and norm
    and norm.class == rule.norm
    and #node.results[1].shape == rule.rank
    and norm.track_running_stats
    and not (layer.transposed and layer.groups > 1)
    and not (core.get_record(layer).hooks or core.get_record(norm).pre_hooks or core.get_record(norm).hooks)
    and members.get(layer, "weight"):count_parents() == 1
  return is_fusable and consumer or nil
end

---Maps each layer to its BatchNorm, if every graph uses the two only as a pair.
---@param flows shears.quant.Dataflow[]
---@return table<shears.Module, shears.Module>
return function(flows)
  local partners = {} -- in both directions; false for a module that has another use
  local function record_pair(module, partner)
    partners[module] = (partners[module] == nil or partners[module] == partner) and partner
  end
  for _, flow in ipairs(flows) do
    local is_paired = {}
    for _, node in ipairs(flow.graph.nodes) do
      local module, consumer = flow:find_module(node), find_fusable_norm(flow, node)
      if consumer then
        is_paired[consumer] = true
        record_pair(module, flow:find_module(consumer))
        record_pair(flow:find_module(consumer), module)
      elseif module and not is_paired[node] then
        record_pair(module, false)
      end
    end
  end
  local norms = {}
  for module, partner in pairs(partners) do
    if FUSION_RULES[module.class] and partner and partners[partner] == module then
      norms[module] = partner
    end
  end
  return norms
end
