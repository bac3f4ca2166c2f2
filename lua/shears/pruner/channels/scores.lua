-- Aggregates a criterion's weight scores into channel scores.
local adjust_scores = require "shears.pruner.adjust_scores"
local errors = require "shears.base.errors"

---One weight's rows or columns.
---@alias shears.WeightAxis {usage: shears.shrink.SlotUsage, dim: integer, reads: table<integer, boolean>?}

---@class shears.ChannelScorer
---@field graph shears.shrink.DependencyGraph
---@field targets table<shears.Slot, shears.Target>
---@field criterion shears.CriterionTable
---@field scores table<shears.Target, shears.Scores> cache, so that the criterion runs once per target
---@field readers table<integer, shears.WeightAxis[]>? by root
local Scorer = {}
Scorer.__index = Scorer

---@param axis shears.WeightAxis
---@param values shears.Tensor of the weight's shape
---@return number[] sums for each position of the axis
local function sum_by_position(axis, values)
  local usage, dim = axis.usage, axis.dim
  if dim == 2 and usage.groups then
    values, dim = values:unflatten(1, { usage.groups, -1 }):transpose(2, 3):flatten(1, 2), 1
  end
  return values:float():movedim(dim, 1):reshape(#usage.axes[axis.dim], -1):sum(2):tolist()
end

---@param target shears.Target
---@return shears.Scores
---@private
function Scorer:score_weights(target)
  if not self.scores[target] then
    local scores, absolute = self.criterion.score(target)
    local result = adjust_scores(target, scores, absolute, self.criterion.score)
    scores = result.absolute and result.scores:abs() or result.scores
    result.scores = target.regrows and scores or scores:masked_fill(~target.mask, 0)
    self.scores[target] = result
  end
  return self.scores[target]
end

---Maps each channel to the target input axes that read it. `reads` has all channels of an axis.
---@param graph shears.shrink.DependencyGraph
---@param targets table<shears.Slot, shears.Target>
---@return table<integer, shears.WeightAxis[]> by root
local function find_readers(graph, targets)
  local readers = {}
  for _, usage in ipairs(graph.usages) do
    local axis = { usage = usage, dim = targets[usage.slot] and usage.input_dim, reads = {} }
    for _, unit in ipairs(usage.axes[axis.dim] or {}) do
      local root = graph.units:find_root(unit)
      if not axis.reads[root] then
        axis.reads[root], readers[root] = true, readers[root] or {}
        table.insert(readers[root], axis)
      end
    end
  end
  return readers
end

---Returns the target input axes that read all channels of `set`.
---@param set shears.ChannelSet
---@return shears.WeightAxis[]
---@private
function Scorer:find_reading_axes(set)
  self.readers = self.readers or find_readers(self.graph, self.targets)
  local axes = {}
  for _, axis in ipairs(self.readers[set.partitions[1][1]] or {}) do
    local reads_all = true
    for _, partition in ipairs(set.partitions) do
      for _, channel in ipairs(partition) do
        reads_all = reads_all and axis.reads[channel]
      end
    end
    if reads_all then
      axes[#axes + 1] = axis
    end
  end
  return axes
end

---A channel's score is the mean score of the weights that produce it. A criterion with `refit` scores output
---errors, so the weights that read the channel are used instead. A channel for which those weights are all zero
---ranks lowest. Sets `set.is_uninformative`.
---@param set shears.ChannelSet
---@return table<integer, number> by root
function Scorer:score_channels(set)
  local axes, sums, counts = self.criterion.refit and self:find_reading_axes(set) or {}, {}, {}
  if not axes[1] then
    for index, usage in ipairs(set.producers) do
      axes[index] = { usage = usage, dim = usage.output_dim }
    end
  end
  local is_nonzero = {}
  set.is_uninformative = true
  for _, axis in ipairs(axes) do
    local target, units = self.targets[axis.usage.slot], axis.usage.axes[axis.dim]
    local result = self:score_weights(target)
    local scores = result.scores
    local nonzero_counts = result.nonzero_mask and sum_by_position(axis, target.weight:ne(0)) or {}
    set.is_uninformative = set.is_uninformative and result.is_uninformative
    for position, sum in ipairs(sum_by_position(axis, scores)) do
      if sum ~= sum then
        errors.fail("%s: the scores of channel %d contain NaN", target.name, position)
      end
      local root = self.graph.units:find_root(units[position])
      sums[root], counts[root] = (sums[root] or 0) + sum, (counts[root] or 0) + scores:numel() // #units
      is_nonzero[root] = is_nonzero[root] or nonzero_counts[position] ~= 0
    end
  end
  for root, sum in pairs(sums) do
    sums[root] = is_nonzero[root] and sum / counts[root] or -math.huge
  end
  return sums
end

---Finds the channels of `set` whose producing weights are all masked.
---@param set shears.ChannelSet
---@return table<integer, boolean> by root
function Scorer:find_masked_channels(set)
  local is_masked = {}
  for _, usage in ipairs(set.producers) do
    local axis = { usage = usage, dim = usage.output_dim }
    for position, kept_count in ipairs(sum_by_position(axis, self.targets[usage.slot].mask)) do
      local root = self.graph.units:find_root(usage.axes[axis.dim][position])
      is_masked[root] = is_masked[root] ~= false and kept_count == 0
    end
  end
  return is_masked
end

---@param graph shears.shrink.DependencyGraph
---@param targets table<shears.Slot, shears.Target>
---@param criterion shears.CriterionTable
---@return shears.ChannelScorer
return function(graph, targets, criterion)
  return setmetatable({ graph = graph, targets = targets, criterion = criterion, scores = {} }, Scorer)
end
