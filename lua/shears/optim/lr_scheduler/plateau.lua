-- The scheduler that reduces the learning rate when a metric stops improving.
local LRScheduler = require "shears.optim.lr_scheduler.scheduler"
local checks = require "shears.optim.checks"
local core = require "shears.core"
local define_scheduler = require "shears.optim.lr_scheduler.define"
local errors = require "shears.base.errors"

local PARAMETERS = {
  { "mode", { "min", "max" }, "min" },
  { "factor", "number", 0.1 },
  { "patience", "count", 10 },
  { "threshold", "nonnegative", 1e-4 },
  { "threshold_mode", { "rel", "abs" }, "rel" },
  { "cooldown", "count", 0 },
  { "min_lr", "number|array", 0 },
  { "eps", "nonnegative", 1e-8 },
}

---Multiplies the learning rate by `factor` when a metric has not improved for more than `patience` epochs.
---@class shears.ReduceLROnPlateau: shears.LRScheduler
local ReduceLROnPlateau = define_scheduler("ReduceLROnPlateau", PARAMETERS, function(self, args)
  checks.check_below_one("ReduceLROnPlateau: factor", args.factor)
  checks.check_each("ReduceLROnPlateau: min_lr", args.min_lr, "nonnegative")
  self.best = args.mode == "min" and math.huge or -math.huge
  self.num_bad_epochs, self.cooldown_counter = 0, 0
end)

---@param metric number
---@return boolean
function ReduceLROnPlateau:_is_better(metric)
  local sign = self.mode == "min" and -1 or 1
  local margin = sign * self.threshold
  local bound = self.threshold_mode == "rel" and self.best * (1 + margin) or self.best + margin
  return sign * metric > sign * bound
end

---@param lr number
---@param index integer
---@return number
function ReduceLROnPlateau:_compute_lr(lr, index)
  local reduced_lr = math.max(lr * self.factor, self:_get_group_value("min_lr", index))
  return self.num_bad_epochs > self.patience and lr - reduced_lr > self.eps and reduced_lr or lr
end

---Records the metric of an epoch, and reduces the learning rates if it has reached a plateau.
---@param metric number|shears.Tensor
function ReduceLROnPlateau:step(metric)
  if core.is_tensor(metric) then
    metric = (metric --[[@as shears.Tensor]]):item()
  end
  if type(metric) ~= "number" then
    errors.raise_expected("ReduceLROnPlateau: metric", "a number", metric)
  end
  ---@cast metric number
  if self:_is_better(metric) then
    self.best, self.num_bad_epochs = metric, 0
  else
    self.num_bad_epochs = self.num_bad_epochs + 1
  end
  if self.cooldown_counter > 0 then
    self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
  end
  LRScheduler.step(self)
  if self.num_bad_epochs > self.patience then
    self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
  end
end

return ReduceLROnPlateau
