-- The state of one target during an update: its scores, its units and its planned mask.
local adjust_scores = require "shears.pruner.adjust_scores"
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local errors = require "shears.base.errors"
local masks = require "shears.mask.masks"
local patterns = require "shears.pruner.patterns"
local try = require "shears.base.try"

local ops = core.ops

---A ranking with one entry per unit. Without units, each weight is a unit.
---@class shears.UnitRanking: shears.Ranking
---@field sizes shears.Tensor? the number of weights per unit
---@field nonzero_mask shears.Tensor? packed: the units of `mask` that have a nonzero weight; `mask` if nil

---All its tensors have one shape: the weight's, or that of some rows of its matrix.
---@class shears.TargetScores: shears.Scores
---@field name string
---@field growth shears.Tensor? the scores for regrowth
---@field units shears.Tensor?
---@field spared shears.Tensor?
---@field private index shears.Tensor? the flat 0-based unit index of each weight
---@field private unit_count integer?
---@field private seed integer? differs between slices, so that their ties do not empty the same columns
---@field old_mask shears.Tensor? the target's current packed mask
---@field mask shears.Tensor? the planned packed mask
local TargetScores = {}
TargetScores.__index = TargetScores

local MAX_ORDERED_TIES = 16 -- as in src/module/selection.h
local TENSOR_FIELDS = { "scores", "growth", "units", "spared" }

---@param target shears.Target
---@param value shears.Tensor?
---@param description string
---@param dtype string
---@return shears.Tensor?
local function broadcast(target, value, description, dtype)
  if not value then
    return nil
  end
  local ok, expanded = try(value.expand, value, target:shape())
  if not ok or value.dtype ~= dtype then
    local expected = "the pattern's %s as %s, in a shape that broadcasts to [%s]"
    local shape = table.concat(target:shape(), ", ")
    errors.raise_expected(target.name, expected:format(description, dtype, shape), value)
  end
  return expanded
end

---@param target shears.Target
---@param pattern shears.Pattern
---@private
function TargetScores:apply_pattern(target, pattern)
  self.scores, self.absolute = self.absolute and self.scores:abs() or self.scores, false
  masks.drop_lowest({ masks.create_ranking(self.name, self.scores, self.mask) }, 0) -- rejects NaN
  local error_prefix = target.name .. ": the pattern's result"
  local result = pattern(target, self.scores)
  result = arguments.parse_options(error_prefix, result, { { "units", "tensor?" }, { "spared", "tensor?" } })
  self.units = broadcast(target, result.units, "units", "int64")
  self.spared = broadcast(target, result.spared, "spared weights", "bool")
  if self.units and self.spared then
    errors.fail("%s: expected units or spared, got both", error_prefix)
  end
end

---Scores a target, and applies the pattern.
---@param target shears.Target
---@param score shears.Score
---@param pattern shears.Pattern
---@param growth shears.Score?
---@return shears.TargetScores
function TargetScores.compute(target, score, pattern, growth)
  local old_mask, raw_scores, absolute = target:get_packed_mask(), score(target)
  local result = adjust_scores(target, raw_scores, absolute, score) --[[@as shears.TargetScores]]
  setmetatable(result, TargetScores)
  result.name, result.old_mask, result.mask = target.name, old_mask, not target.regrows and old_mask or nil
  if pattern ~= patterns.unstructured and raw_scores:numel() > 0 then
    result:apply_pattern(target, pattern)
  end
  if growth then
    if growth ~= score then -- `score` may consume its state, so it is called once
      raw_scores, absolute = growth(target)
    end
    masks.check_shape(raw_scores, target:shape(), target.name, "the criterion's scores")
    result.growth = (absolute == true and raw_scores:abs() or raw_scores):detach():float()
  end
  return result
end

---Returns the tensors and the bool mask as [outputs, inputs] matrices, for `slice_rows`.
---@param target shears.Target
---@return table<string, shears.Tensor>
function TargetScores:to_matrices(target)
  local matrices = { mask = target:matrix(target.mask) }
  matrices.nonzero_mask = self.nonzero_mask and target:matrix(masks.unpack(self.nonzero_mask, target:shape()))
  for _, key in ipairs(TENSOR_FIELDS) do
    matrices[key] = self[key] and target:matrix(self[key])
  end
  return matrices
end

---@param matrices table<string, shears.Tensor>
---@param first integer
---@param count integer
---@return shears.TargetScores
function TargetScores:slice_rows(matrices, first, count)
  local old_mask = masks.pack(matrices.mask:narrow(1, first, count))
  local slice =
    setmetatable({ name = self.name, absolute = self.absolute, old_mask = old_mask }, TargetScores)
  slice.seed = matrices.mask:numel() > MAX_ORDERED_TIES and first or nil
  slice.mask, slice.is_uninformative = self.mask and old_mask, self.is_uninformative
  slice.nonzero_mask = self.nonzero_mask and masks.pack(matrices.nonzero_mask:narrow(1, first, count))
  for _, key in ipairs(TENSOR_FIELDS) do
    slice[key] = matrices[key] and matrices[key]:narrow(1, first, count)
  end
  return slice
end

---@param values shears.Tensor
---@return shears.Tensor
---@private
function TargetScores:sum_by_unit(values)
  if not self.index then
    local units = assert(self.units):reshape(-1)
    self.index = units - units:min()
    self.unit_count = self.index:max():item() + 1
  end
  return ops.full(self.unit_count, 0, "float32"):scatter_add(1, self.index, values:float():reshape(-1))
end

---Converts a packed weight mask to a unit mask. A unit is kept if any of its weights is.
---@param mask shears.Tensor?
---@return shears.Tensor?
function TargetScores:to_unit_mask(mask)
  return self.units and masks.pack(self:sum_by_unit(masks.unpack(mask, self.scores.shape))) or mask
end

---Converts a packed unit mask to a weight mask.
---@param mask shears.Tensor
---@return shears.Tensor
function TargetScores:to_weight_mask(mask)
  return self.units and masks.pack(masks.unpack(mask, { self.unit_count }):index_select(1, self.index))
    or mask
end

---Ranks the units that have a weight in the packed mask `mask`. A unit's score is the mean over its weights,
---with masked ones counted as 0.
---@param scores shears.Tensor
---@param mask shears.Tensor?
---@param absolute boolean?
---@return shears.UnitRanking
function TargetScores:create_ranking(scores, mask, absolute)
  local ranking
  if self.units then
    local sizes = self:sum_by_unit(masks.unpack(nil, scores.shape))
    local sums = self:sum_by_unit(mask and ops.apply_mask(scores, mask) or scores)
    ranking = masks.create_ranking(self.name, sums / sizes, self:to_unit_mask(mask)) --[[@as shears.UnitRanking]]
    ranking.sizes = sizes:long()
  end
  ranking = ranking or masks.create_ranking(self.name, scores, mask, absolute) --[[@as shears.UnitRanking]]
  ranking.seed = self.seed
  return ranking
end

---Ranks the units that are kept and not spared.
---@return shears.UnitRanking
function TargetScores:rank_kept()
  local mask = self.spared and masks.pack(self.spared:logical_not(), self.mask) or self.mask
  local ranking = self:create_ranking(self.scores, mask, self.absolute)
  if self.nonzero_mask then
    ranking.nonzero_mask =
      self:to_unit_mask(masks.pack(masks.unpack(self.nonzero_mask, self.scores.shape), mask))
  end
  return ranking
end

return TargetScores
