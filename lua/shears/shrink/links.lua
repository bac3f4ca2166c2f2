-- Finds the slices of a parametrization's own tensors that belong to the removed channels of its weight.
local DependencyGraph = require "shears.shrink.dependency_graph"
local Module = require "shears.module"
local arguments = require "shears.base.arguments"
local run = require "shears.graph.run"

---The positions to keep in one tensor of a chain.
---@class shears.shrink.LinkSlice
---@field usage shears.shrink.SlotUsage
---@field indices table<integer, shears.Tensor> by dimension
---@field original_index integer? if it is an original, and no slot of a link

---Returns a module whose forward computes the links of `slot`, from aliases of its originals.
---@param slot shears.Slot
---@return shears.Module
local function create_chain_module(slot)
  local chain, links, originals = Module(), slot:get_links(), slot:get_originals()
  for index, original in ipairs(originals) do
    chain:register_buffer("original" .. index, original:detach())
  end
  for index, link in ipairs(links) do
    if arguments.is_module(link) then
      chain["link" .. index] = link
    end
  end
  function chain.forward()
    local values = {}
    for index = 1, #originals do
      values[index] = chain["original" .. index]
    end
    for _, link in ipairs(links) do
      values = { (link(table.unpack(values))) }
    end
    return values[1]
  end
  return chain
end

---Applies the channel rules to the chain. They only propose the slices: the caller compares the resulting weights.
---@param slot shears.Slot
---@param indices table<integer, shears.Tensor> the weight's kept positions, by dimension
---@return shears.shrink.LinkSlice[]
return function(slot, indices)
  local chain, slices, is_removed = create_chain_module(slot), {}, {}
  local is_traced, deps = run.try_call(DependencyGraph --[[@as function]], chain, {})
  if not is_traced then
    return slices
  end
  local weight = deps:get_info(deps.traces[1], deps.traces[1].graph.results[1])
  for dim, kept in pairs(indices) do
    local axis = weight.axes[dim] or {}
    for _, unit in ipairs(axis) do
      is_removed[deps.units:find_root(unit)] = true
    end
    for _, position in ipairs(kept:tolist()) do
      if axis[position + 1] then
        is_removed[deps.units:find_root(axis[position + 1])] = nil
      end
    end
  end
  for _, usage in ipairs(deps.usages) do
    local slice = { usage = usage, indices = deps.units:find_kept_indices(usage.axes, is_removed) }
    slice.original_index = usage.module == chain and tonumber(usage.name:match "%d+$") or nil
    if next(slice.indices) then
      slices[#slices + 1] = slice
    end
  end
  return slices
end
