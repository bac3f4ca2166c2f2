-- The speed-error frontier of one pattern: the order in which to prune layer groups, from their measured time
-- savings and error penalties. A position along that order is a sparsity configuration.
local Pruner = require "shears.pruner"
local deepcopy = require("shears.serialize").deepcopy
local find_layer_groups = require "shears.search.layer_groups"
local int8_layers = require "shears.search.int8_layers"
local maps = require "shears.base.maps"
local one_shot = require "shears.distill.one_shot"
local progress = require "shears.base.progress"
local resolve_options = require "shears.pruner.resolve_options"
local target_selection = require "shears.mask.target_selection"

---@alias shears.search.Point {sparsity: number, saving: number, penalty: number} the saving is a fraction of the time
---@alias shears.search.Segment {groups: shears.search.LayerGroup[], from: shears.search.Point, to: shears.search.Point}

---@class shears.search.Frontier
---@field pattern string
---@field bench shears.distill.LatencyBenchmark
---@field selection shears.distill.Selection
---@field groups shears.search.LayerGroup[]
---@field segments shears.search.Segment[]
---@field max_speedup number the speed-up at the end
local Frontier = {}
Frontier.__index = Frontier

local LEVELS = { 0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98 }
local MIN_SAVING = 0.003
local MAX_REFITTED_INPUTS = 1024
local BISECTIONS = 8

---Errors of separate layers add roughly as squares. One near 1 means a useless layer, and is weighted more.
---@param relative_error number
---@return number
local function compute_penalty(relative_error)
  return math.min(relative_error, 1e3) ^ 2 / math.max(1 - relative_error, 0.1)
end

---Without data, the norm of the pruned weights approximates that of the outputs' change.
---@param targets shears.Target[]
---@return number
local function sum_squared_weights(targets)
  local sum = 0
  for _, target in ipairs(targets) do
    sum = sum + target.weight:square():sum():item()
  end
  return sum
end

---Prunes one layer group of a copy to increasing sparsities, each in one shot. Savings and penalties are
---relative to the unpruned model at the same precision.
---@param group shears.search.LayerGroup
---@param sample shears.distill.TestSet?
---@return shears.search.Point[]
---@private
function Frontier:profile(group, sample)
  local bench, limit = self.bench, resolve_options.get_nm_sparsity(self.pattern)
  local teacher, options = bench.teacher, self:build_pruner_options { [group] = 0 }
  local model, levels = deepcopy(teacher.model), limit and { limit } or LEVELS
  local targets = target_selection.select_targets(model, options.groups[1], "prune")
  local can_refit = sample and one_shot.can_refit(targets, teacher.stats, MAX_REFITTED_INPUTS)
  options.criterion = can_refit and "obs" or nil
  options.groups[1].sparsity = function(step)
    return levels[step + 1]
  end
  local baseline_plan = teacher.options.precision and bench:compile_for_timing(model)
  local baseline_loss = baseline_plan and sample and teacher:measure(model, sample).loss or 0
  local pruner, dense_sum, points, plans = Pruner(model, options), sum_squared_weights(targets), {}, {}
  for i, level in ipairs(levels) do
    if sample and can_refit then
      teacher:calibrate(model, sample.logs)
    end
    pruner:step()
    local pruned = self.pattern == "channel" and bench:shrink(deepcopy(model)) or model
    local squared_error = sample and math.max(teacher:measure(pruned, sample).loss - baseline_loss, 0)
      or math.max(1 - sum_squared_weights(targets) / dense_sum, 0)
    points[i] =
      { sparsity = level, penalty = compute_penalty(dense_sum > 0 and math.sqrt(squared_error) or 0) }
    plans[i] = bench:compile_for_timing(pruned)
  end
  plans[#levels + 1] = baseline_plan
  local speedups = bench:measure_speedups(plans)
  for i, point in ipairs(points) do
    point.saving = 1 - (speedups[#levels + 1] or 1) / speedups[i]
  end
  return points
end

---Greedily selects the segment with the lowest penalty per unit of time saved.
---@param groups shears.search.LayerGroup[]
---@param profiles shears.search.Point[][]
---@return shears.search.Segment[]
local function order_segments(groups, profiles)
  local segments, current = {}, {}
  repeat
    local best, min_price = nil, math.huge
    for i, group in ipairs(groups) do
      local from = current[group] or { sparsity = 0, saving = 0, penalty = 0 }
      for _, to in ipairs(profiles[i]) do
        local saving = to.saving - from.saving
        local price = math.max(to.penalty - from.penalty, 1e-9) / saving
        if to.sparsity > from.sparsity and saving > MIN_SAVING and price < min_price then
          best, min_price = { groups = { group }, from = from, to = to }, price
        end
      end
    end
    if best then
      segments[#segments + 1], current[best.groups[1]] = best, best.to
    end
  until not best
  return segments
end

---@param bench shears.distill.LatencyBenchmark
---@param pattern string
---@param selection shears.distill.Selection
---@return shears.search.Frontier
function Frontier.measure(bench, pattern, selection)
  local self, teacher =
    setmetatable({ bench = bench, pattern = pattern, selection = selection }, Frontier), bench.teacher
  self.groups = find_layer_groups(bench, pattern, selection)
  local task <close> = progress.start(("measuring the layers (%s)"):format(pattern), #self.groups)
  local sample, profiles = teacher.logs and teacher:label(teacher:sample_logs(teacher.training)), {}
  for i, group in ipairs(self.groups) do
    profiles[i] = self:profile(group, sample)
    task:update(i)
  end
  self.segments = order_segments(self.groups, profiles)
  self.max_speedup = self.segments[1] and self:measure_speedup(#self.segments) or 1
  return self
end

---The alternative in which all groups have the same sparsity. One-shot error may not predict error after training.
---@return shears.search.Frontier
function Frontier:create_uniform()
  local uniform = setmetatable(maps.merge({}, self), Frontier)
  local from, to = { sparsity = 0, penalty = 0 }, { sparsity = LEVELS[#LEVELS], penalty = 0 }
  uniform.segments = { { groups = self.groups, from = from, to = to } }
  uniform.max_speedup = uniform:measure_speedup(1)
  return uniform
end

---@param sparsities table<shears.search.LayerGroup, number>
---@return table options for a Pruner
---@private
function Frontier:build_pruner_options(sparsities)
  local pruner_groups = {}
  for _, group in ipairs(self.groups) do
    if sparsities[group] then
      local options = {
        include = maps.sorted_keys(group.names),
        sparsity = sparsities[group],
        pattern = self.pattern,
      }
      pruner_groups[#pruner_groups + 1], options.multiple = options, group.multiple
    end
  end
  return {
    groups = pruner_groups,
    exclude = self.selection.exclude,
    example = self.bench.teacher.signature:get_example(),
    approximate = self.bench.channel_options.approximate,
    state = self.bench.channel_options.state,
  }
end

---@param position number above 0, and at most the number of segments
---@return shears.search.SparsityConfig
function Frontier:get_config(position)
  local sparsities, penalty = {}, 0
  for i = 1, math.ceil(position) do
    local segment, fraction = self.segments[i], math.min(position - i + 1, 1)
    for _, group in ipairs(segment.groups) do
      sparsities[group] = segment.from.sparsity + fraction * (segment.to.sparsity - segment.from.sparsity)
    end
    penalty = penalty + fraction * (segment.to.penalty - segment.from.penalty)
  end
  return { pattern = self.pattern, options = self:build_pruner_options(sparsities), penalty = penalty }
end

---@param position number
---@return number
function Frontier:measure_speedup(position)
  local bench, model = self.bench, deepcopy(self.bench.teacher.model)
  Pruner(model, self:get_config(position).options):finish()
  model = self.pattern == "channel" and bench:shrink(model) or model
  if int8_layers.is_refinable(bench) then
    bench.teacher:set_precision(model, int8_layers.refine(bench, model))
  end
  return bench:measure_speedups({ bench:compile_for_timing(model) })[1]
end

---The least sparse configuration that was measured at `speedup`, or else the sparsest.
---@param speedup number
---@return shears.search.SparsityConfig
function Frontier:find_config(speedup)
  local low, high = 0, #self.segments
  for _ = 1, BISECTIONS do
    local middle = (low + high) / 2
    if self:measure_speedup(middle) >= speedup then
      high = middle
    else
      low = middle
    end
  end
  return self:get_config(high)
end

return Frontier
