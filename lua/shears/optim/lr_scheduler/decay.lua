-- Schedulers that scale the learning rate. As in PyTorch, all but LambdaLR scale the current value, so they
-- can be chained on one optimizer.
local arguments = require "shears.base.arguments"
local checks = require "shears.optim.checks"
local define_scheduler = require "shears.optim.lr_scheduler.define"

local GAMMA, LAST_EPOCH = { "gamma", "nonnegative", 0.1 }, { "last_epoch", "integer", -1 }
local TOTAL_ITERS = { "total_iters", "count", 5 }
local LAMBDA = { { "lr_lambda", "function|array" }, LAST_EPOCH }

---Sets the learning rate to its base value times `lr_lambda(epoch)`.
---@class shears.LambdaLR: shears.LRScheduler
local LambdaLR = define_scheduler("LambdaLR", LAMBDA, function(_, args)
  checks.check_each("LambdaLR: lr_lambda", args.lr_lambda, "function")
end)

---@param index integer
---@return number
function LambdaLR:_compute_lr(_, index)
  local factor = self:_get_group_value("lr_lambda", index)(self.last_epoch)
  arguments.check(self.class_name .. ": the learning rate factor", factor, "nonnegative")
  return self.base_lrs[index] * factor
end

---Multiplies the learning rate by `gamma` every `step_size` epochs.
---@class shears.StepLR: shears.LRScheduler
local StepLR = define_scheduler("StepLR", { { "step_size", "size" }, GAMMA, LAST_EPOCH })

---@param lr number
---@return number
function StepLR:_compute_lr(lr)
  return self.last_epoch > 0 and self.last_epoch % self.step_size == 0 and lr * self.gamma or lr
end

local MULTI_STEP = { { "milestones", "array" }, GAMMA, LAST_EPOCH }

---Multiplies the learning rate by `gamma` at each milestone.
---@class shears.MultiStepLR: shears.LRScheduler
local MultiStepLR = define_scheduler("MultiStepLR", MULTI_STEP, function(_, args)
  checks.check_each("MultiStepLR: milestones", args.milestones, "count")
end)

---@param lr number
---@return number
function MultiStepLR:_compute_lr(lr)
  for _, milestone in ipairs(self.milestones) do
    lr = milestone == self.last_epoch and lr * self.gamma or lr
  end
  return lr
end

---Multiplies the learning rate by `gamma` every epoch.
---@class shears.ExponentialLR: shears.LRScheduler
local ExponentialLR = define_scheduler("ExponentialLR", { { "gamma", "nonnegative" }, LAST_EPOCH })

---@param lr number
---@param is_initial boolean?
---@return number
function ExponentialLR:_compute_lr(lr, _, is_initial)
  return is_initial and lr or lr * self.gamma
end

local LINEAR =
  { { "start_factor", "fraction", 1 / 3 }, { "end_factor", "fraction", 1 }, TOTAL_ITERS, LAST_EPOCH }

---Scales the learning rate by a factor that changes linearly from `start_factor` to `end_factor` over
---`total_iters` epochs.
---@class shears.LinearLR: shears.LRScheduler
local LinearLR = define_scheduler("LinearLR", LINEAR, function(_, args)
  arguments.check("LinearLR: start_factor", args.start_factor, "positive")
end)

---@param epoch integer
---@return number
function LinearLR:_compute_factor(epoch)
  local progress = epoch / self.total_iters
  return self.start_factor * (1 - progress) + self.end_factor * progress
end

---@param lr number
---@param is_initial boolean?
---@return number
function LinearLR:_compute_lr(lr, _, is_initial)
  if self.last_epoch == 0 then
    return lr * self.start_factor
  elseif is_initial or self.last_epoch > self.total_iters then
    return lr
  end
  return lr * self:_compute_factor(self.last_epoch) / self:_compute_factor(self.last_epoch - 1)
end

local CONSTANT = { { "factor", "fraction", 1 / 3 }, TOTAL_ITERS, LAST_EPOCH }

---Scales the learning rate by `factor` for the first `total_iters` epochs.
---@class shears.ConstantLR: shears.LRScheduler
local ConstantLR = define_scheduler("ConstantLR", CONSTANT, function(_, args)
  arguments.check("ConstantLR: factor", args.factor, "positive")
end)

---@param lr number
---@return number
function ConstantLR:_compute_lr(lr)
  if self.last_epoch == 0 then
    return lr * self.factor
  end
  return self.last_epoch == self.total_iters and lr / self.factor or lr
end

return {
  LambdaLR = LambdaLR,
  StepLR = StepLR,
  MultiStepLR = MultiStepLR,
  ExponentialLR = ExponentialLR,
  LinearLR = LinearLR,
  ConstantLR = ConstantLR,
}
