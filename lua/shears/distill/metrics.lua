-- The error metrics of an output. Each compares two tensors of shape [positions, values], and ignores the
-- entries at which `expected` is masked.
local T = require("shears.tensor").functions

local metrics = {}

---The value of a masked entry. Models mask logits with -1e8, -1e9, the lowest float or -inf.
metrics.MASKED = -1e30
local MASK_THRESHOLD = -0.99e8
local MIN_PROBABILITY = 1e-30
local NORMALIZATION_TOLERANCE = 1e-3

---@class shears.distill.Metric
---@field compute_sum fun(actual: shears.Tensor, expected: shears.Tensor): shears.Tensor over the positions
---@field compute_baseline fun(expected: shears.Tensor): number the sum at which a model is useless
---@field is_relative boolean? the error is sqrt(sum / baseline), instead of the mean over the positions
---@field loss string? the differentiable metric that training minimizes instead

---@param expected shears.Tensor
---@return shears.Tensor bool
function metrics.find_masked(expected)
  return expected:le(MASK_THRESHOLD)
end

---@param expected shears.Tensor
---@return integer count of the positions that are not masked entirely
function metrics.count_positions(expected)
  return #expected - metrics.find_masked(expected):all(2):sum():item()
end

---@param sums shears.Tensor
---@return boolean
local function are_all_one(sums)
  return (sums - 1):abs():lt(NORMALIZATION_TOLERANCE):all():item()
end

---Whether `values` are probabilities along `dim`.
---@param values shears.Tensor
---@param dim integer
---@return boolean
function metrics.are_probabilities(values, dim)
  local is_masked = metrics.find_masked(values)
  local kept = values:masked_fill(is_masked, 0)
  return kept:ge(0):all():item() and are_all_one(kept:sum(dim):masked_fill(is_masked:all(dim), 1))
end

---Whether `values` have an L2 norm of 1 along the last dimension.
---@param values shears.Tensor
---@return boolean
function metrics.are_unit_vectors(values)
  return are_all_one(values:square():sum(-1))
end

---@param probabilities shears.Tensor
---@return shears.Tensor
function metrics.to_logits(probabilities)
  return probabilities:clamp({ min = MIN_PROBABILITY }):log()
end

---@param values shears.Tensor logits, or probabilities if `expected` holds those
---@param expected shears.Tensor
---@return shears.Tensor
local function compute_log_probabilities(values, expected)
  local logits = metrics.are_probabilities(expected, 2) and metrics.to_logits(values) or values
  return logits:masked_fill(metrics.find_masked(expected), metrics.MASKED):log_softmax(2)
end

---@type table<string, shears.distill.Metric>
metrics.BY_NAME = {}

metrics.BY_NAME.l2 = {
  is_relative = true,
  compute_sum = function(actual, expected)
    return (actual - expected):masked_fill(metrics.find_masked(expected), 0):square():sum()
  end,
  compute_baseline = function(expected)
    return expected:masked_fill(metrics.find_masked(expected), 0):square():sum():item()
  end,
}

metrics.BY_NAME.kl = {
  compute_sum = function(actual, expected)
    local log_p, log_q =
      compute_log_probabilities(expected, expected), compute_log_probabilities(actual, expected)
    return (log_p:exp() * (log_p - log_q)):sum()
  end,
  compute_baseline = function(expected) -- the divergence of a uniform distribution
    return metrics.BY_NAME.kl.compute_sum(T.ones_like(expected), expected):item()
  end,
}

metrics.BY_NAME.top1 = {
  loss = "kl",
  compute_sum = function(actual, expected)
    local is_masked = metrics.find_masked(expected)
    local actual_indices = actual:masked_fill(is_masked, metrics.MASKED):argmax(2)
    return actual_indices:ne(expected:masked_fill(is_masked, metrics.MASKED):argmax(2)):sum()
  end,
  compute_baseline = metrics.count_positions,
}

metrics.BY_NAME.cosine = {
  -- For unit vectors, 1 - cosine is half of the squared distance, which has no cancellation near 0.
  compute_sum = function(actual, expected)
    local is_masked = metrics.find_masked(expected)
    local function normalize(values)
      values = values:masked_fill(is_masked, 0)
      return values * values:square():sum(2, true):clamp({ min = 1e-24 }):rsqrt()
    end
    return (normalize(actual) - normalize(expected)):square():sum() / 2
  end,
  compute_baseline = function(expected)
    return metrics.count_positions(expected) / 2
  end,
}

---Divides a sum of errors. NaN gives infinity, and a sum of at most 0 gives 0.
---@param sum number
---@param divisor number
---@return number
function metrics.divide(sum, divisor)
  return sum ~= sum and math.huge or sum <= 0 and 0.0 or sum / divisor
end

return metrics
