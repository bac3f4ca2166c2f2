-- The parts of a model that each get a sparsity of their own.
local DependencyGraph = require "shears.shrink.dependency_graph"
local find_sets = require "shears.pruner.channels.sets"
local maps = require "shears.base.maps"
local target_selection = require "shears.mask.target_selection"

---@class shears.search.LayerGroup
---@field names table<string, boolean> of its targets
---@field multiple integer? of the widths that the pattern "channel" leaves

local MAX_GROUPS = 8 -- each is measured at every level, so more groups are merged with their neighbors
local MIN_ROUNDED_WIDTH, MULTIPLE = 64, 8

---The targets whose outputs are the same channels, as through a residual sum, form one group. Targets
---without removable channels are omitted.
---@param bench shears.distill.LatencyBenchmark
---@param targets shears.Target[]
---@return shears.search.LayerGroup[]
local function group_coupled_targets(bench, targets)
  local graph =
    DependencyGraph(bench.teacher.model, bench.teacher.signature:get_example(), bench.channel_options)
  local target_by_slot, groups = {}, {}
  for _, target in ipairs(targets) do
    target_by_slot[target:get_slot()] = target
  end
  for i, set in ipairs((find_sets(graph, target_by_slot))) do
    local first = target_by_slot[set.producers[1].slot]
    groups[i] =
      { names = {}, multiple = first:matrix_shape() // first.gates >= MIN_ROUNDED_WIDTH and MULTIPLE or nil }
    for _, producer in ipairs(set.producers) do
      groups[i].names[target_by_slot[producer.slot].name] = true
    end
  end
  return groups
end

---@param groups shears.search.LayerGroup[]
---@return shears.search.LayerGroup[]
local function merge_adjacent(groups)
  local merged = {}
  for i, group in ipairs(groups) do
    local index = #groups > MAX_GROUPS and (i - 1) * MAX_GROUPS // #groups + 1 or i
    local target_group = merged[index] or group
    maps.merge(target_group.names, group.names)
    merged[index], target_group.multiple = target_group, target_group.multiple and group.multiple
  end
  return merged
end

---The output layers are omitted, unless they have most of the multiply-adds.
---@param bench shears.distill.LatencyBenchmark
---@param pattern string
---@param selection shears.distill.Selection
---@return shears.search.LayerGroup[]
return function(bench, pattern, selection)
  local teacher = bench.teacher
  local stats, targets, groups, output_work = teacher.stats, {}, {}, 0
  for name in pairs(stats.output_layers) do
    output_work = output_work + stats.layer_multiply_adds[name]
  end
  local skips_outputs = pattern ~= "channel" and output_work <= stats.multiply_adds / 2
  for _, target in ipairs(target_selection.select_targets(teacher.model, selection, "prune")) do
    if
      stats.layer_multiply_adds[target.name] and not (skips_outputs and stats.output_layers[target.name])
    then
      targets[#targets + 1], groups[#groups + 1] = target, { names = { [target.name] = true } }
    end
  end
  return merge_adjacent(pattern == "channel" and group_coupled_targets(bench, targets) or groups)
end
