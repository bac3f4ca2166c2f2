-- The built-in criteria, which score the importance of each weight. The lowest scores are pruned.
local argument_checks = require "shears.pruner.argument_checks"
local batch_norm = require "shears.pruner.batch_norm"
local core = require "shears.core"
local errors = require "shears.base.errors"
local obs = require "shears.pruner.obs"
local slots = require "shears.module.slots"
local synflow = require "shears.pruner.synflow"

local T = require("shears.tensor").functions

---Returns signed scores in the weight's shape. A second result of true ranks by magnitude, without a copy.
---@alias shears.Score fun(target: shears.Target): shears.Tensor, boolean?

---Receives the planned bool mask. Returns new values in the weight's shape, and optionally another mask.
---@alias shears.Refit fun(target: shears.Target, mask: shears.Tensor, pattern: any): shears.Tensor, shears.Tensor?

---A criterion with callbacks besides `score`. To extend one, copy its fields and wrap its `score`.
---@class shears.CriterionTable
---@field score shears.Score returns the scores
---@field observe? fun(target: shears.Target) called at every step, before any update
---@field prepare? fun(targets: shears.Target[]) called at each update, before `score`, with gradients on
---@field refit shears.Refit? returns new values for the kept weights
---@field inputs (boolean|"pairs")? measure the layers' inputs, for `target.input_norm`

---Scores the importance of each weight. The lowest scores are pruned.
---@alias shears.Criterion shears.Score|shears.CriterionTable

---@type table<string, shears.Criterion>
local criteria = {}

---Returns zeros if a backward pass has reached the model but not `target`.
---@param target shears.Target
---@return shears.Tensor
local function get_gradient(target)
  if target.grad then
    return target.grad
  end
  for _, entry in ipairs(target.model and slots.list(target.model) or {}) do
    if entry.slot:get_gradient() then
      return T.zeros(target:shape())
    end
  end
  return errors.fail("%s: the criterion needs a gradient: create the Pruner, then run backward", target.name)
end

---Returns the accumulated scores `target.state[key]`, or nil.
---@param target shears.Target
---@param key string
---@return shears.Tensor?
local function get_accumulated(target, key)
  local sum = target.state[key]
  if sum and sum.shape ~= target:shape() then
    local message =
      '%s: "%s" scores have shape %s, but the weight has %s; pass the option pruner to sh.shrink'
    errors.fail(message, target.name, key, sum.shape, target:shape())
  end
  return sum
end

---Adds `term` to the accumulated scores `target.state[key]`, unless the sum would not be finite.
---@param target shears.Target
---@param key string
---@param term shears.Tensor
local function accumulate(target, key, term)
  local previous = get_accumulated(target, key)
  local sum = previous and previous + term or term
  target.state[key] = core.is_finite(sum) and sum or previous or T.zeros(target:shape())
end

---Broadcasts per-output `scores` to the weight's shape.
---@param target shears.Target
---@param scores shears.Tensor
---@return shears.Tensor
local function expand_outputs(target, scores)
  return target:unmatrix(scores:reshape(-1, 1):expand(target:matrix_shape()))
end

---The weight's magnitude.
function criteria.magnitude(target)
  return target.weight, true
end

---A uniform random number.
function criteria.random(target)
  return T.rand(target:shape())
end

---The magnitude of the last backward's gradient.
function criteria.gradient(target)
  return get_gradient(target), true
end

---A weight's square, over the sum of the squares that are no smaller (Lee et al., 2021).
function criteria.lamp(target)
  local squares, order = target.weight:flatten():square():sort(1)
  local suffix_sums = squares:flip(1):cumsum(1):flip(1)
  local scores = T.where(squares:eq(0), 0, squares / suffix_sums)
  return scores:scatter(1, order, scores):reshape(target:shape())
end

---The first-order change of the loss on the last batch (Lee et al., 2019).
function criteria.snip(target)
  return target.weight * get_gradient(target), true
end

---The squares of the first-order changes of the loss, summed since the last update (Molchanov et al., 2019).
---@type shears.CriterionTable
criteria.taylor = {
  observe = function(target)
    if target.grad then
      accumulate(target, "taylor", (target.weight * target.grad):square())
    end
  end,
  score = function(target)
    local sum = get_accumulated(target, "taylor") or (target.weight * get_gradient(target)):square()
    target.state.taylor = nil
    return sum
  end,
}

---A weight's movement away from zero in training, summed over the run (Sanh et al., 2020).
---@type shears.CriterionTable
criteria.movement = {
  observe = function(target)
    if target.grad then
      accumulate(target, "movement", -(target.weight * target.grad))
    end
  end,
  score = function(target)
    return get_accumulated(target, "movement") or -(target.weight * get_gradient(target))
  end,
}

---A weight's synaptic flow, with absolute weights and an input of ones (Tanaka et al., 2020).
---@type shears.CriterionTable
criteria.synflow = {
  prepare = synflow.compute_flow,
  score = function(target)
    local flow = target.state.flow or errors.fail('%s: "synflow": call prepare before score', target.name)
    target.state.flow = nil
    return target.weight * flow, true
  end,
}

---Magnitude times the norm of the weight's input (Sun et al., 2024).
---@type shears.CriterionTable
criteria.wanda = {
  inputs = true,
  score = function(target)
    return target.weight * target.input_norm, true
  end,
}

---The layer's output error that remains after the other weights compensate for removing this one.
---@type shears.CriterionTable
criteria.obs = { inputs = "pairs", prepare = obs.prepare, score = obs.score, refit = obs.refit }

---The scale of the weight's output in the following BatchNorm (Liu et al., 2017).
---@type shears.CriterionTable
criteria.bn_scale = {
  prepare = batch_norm.find_scales,
  score = function(target)
    return expand_outputs(target, batch_norm.take_scale(target)), true
  end,
}

---The sum of a filter's distances to the nonzero filters, minimal at their median (He et al., 2019).
function criteria.fpgm(target)
  local filters = target:matrix(target.weight)
  local is_nonzero = filters:ne(0):any(2):float()
  local centered = filters - filters:mean(1) -- avoids cancellation in the dot products
  local products = centered:matmul(centered:t())
  local squares = products:diagonal()
  local distances = (squares:reshape(-1, 1) + squares - products * 2):clamp({ min = 0 }):sqrt()
  return expand_outputs(target, distances:matmul(is_nonzero))
end

argument_checks.wrap_all(criteria, argument_checks.check_target)

return criteria
