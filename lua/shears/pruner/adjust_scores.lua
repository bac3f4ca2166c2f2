-- Validates a criterion's scores, and replaces those that carry no information by magnitudes.
local criteria = require "shears.pruner.criteria"
local masks = require "shears.mask.masks"

local T = require("shears.tensor").functions

-- Scales magnitudes to below any meaningful score. A power of two preserves their order exactly.
local TIE_BREAK_SCALE = 2 ^ -100

---@class shears.Scores
---@field scores shears.Tensor float32, in the weight's shape
---@field absolute boolean? whether to rank by magnitude
---@field nonzero_mask shears.Tensor? packed: the nonzero weights; nil if the zeros rank lowest by `scores` alone
---@field is_uninformative boolean? the criterion's scores were all equal, so `scores` has only magnitudes

---@param target shears.Target
---@param scores shears.Tensor the first result of `score`
---@param absolute boolean? its second result
---@param score shears.Score
---@return shears.Scores
return function(target, scores, absolute, score)
  scores = masks.check_shape(scores, target:shape(), target.name, "the criterion's scores"):detach():float()
  local result, size = { scores = scores, absolute = absolute == true }, scores:numel()
  if score == criteria.magnitude or size == 0 then
    return result
  end
  local weight, mask = target.weight, not target.regrows and target:get_packed_mask() or nil
  local nonzero_mask = masks.pack(weight, mask)
  local nonzero_count = masks.count_kept(nonzero_mask, size)
  local scored_count = masks.count_kept(masks.pack(scores, nonzero_mask), size)
  result.nonzero_mask = nonzero_count < masks.count_kept(mask, size) and nonzero_mask or nil
  result.is_uninformative = nonzero_count > 0
    and (scored_count == 0 or (size > 1 and scores:min():item() == scores:max():item()))
  if result.is_uninformative or scored_count < nonzero_count then
    local magnitudes = weight:float():abs() * TIE_BREAK_SCALE
    result.scores = result.is_uninformative and magnitudes or T.where(scores:eq(0), magnitudes, scores)
  end
  return result
end
