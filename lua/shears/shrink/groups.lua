-- Partitions a model's channels into groups: the outputs of one weight and of all weights coupled to it.
local UnionFind = require "shears.shrink.union_find"

---@class shears.shrink.Group
---@field name string of the first producer
---@field producers shears.shrink.SlotUsage[] the weights that compute the channels
---@field channels integer[] the root units, in output order

---@param deps shears.shrink.DependencyGraph
---@return shears.shrink.Group[] groups in execution order
return function(deps)
  local units, components = deps.units, UnionFind()
  components:create_axis(#units.parents)
  local function join_axis(axis, representative)
    for _, unit in ipairs(axis) do
      local root = units:find_root(unit)
      if units.is_output[root] then
        representative = representative or root
        components:join(representative, root)
      end
    end
    return representative
  end
  local representatives = {}
  for _, usage in ipairs(deps.usages) do
    representatives[usage] = usage.output_dim and join_axis(usage.axes[usage.output_dim])
  end
  for _, balance in ipairs(deps.balances) do
    local representative
    for _, block in ipairs(balance.blocks) do
      representative = join_axis(block, representative)
    end
  end

  local groups, by_component, is_listed = {}, {}, {}
  for _, usage in ipairs(deps.usages) do
    local component = representatives[usage] and components:find_root(representatives[usage])
    if component then
      local group = by_component[component]
      if not group then
        group = { name = usage.name, producers = {}, channels = {} }
        groups[#groups + 1], by_component[component] = group, group
      end
      table.insert(group.producers, usage)
      for _, unit in ipairs(usage.axes[usage.output_dim]) do
        local root = units:find_root(unit)
        if not is_listed[root] then
          group.channels[#group.channels + 1], is_listed[root] = root, true
        end
      end
    end
  end
  return groups
end
