-- Schedulers that vary the learning rate between two bounds.
local LRScheduler = require "shears.optim.lr_scheduler.scheduler"
local arguments = require "shears.base.arguments"
local checks = require "shears.optim.checks"
local define_scheduler = require "shears.optim.lr_scheduler.define"
local errors = require "shears.base.errors"

local ETA_MIN = { "eta_min", "nonnegative", 0 }
local LAST_EPOCH = { "last_epoch", "integer", -1 }

---Decreases from 1 to 0 as `progress` increases from 0 to 1.
---@param progress number
---@return number
local function anneal_cosine(progress)
  return (1 + math.cos(math.pi * progress)) / 2
end

---Cosine decay from the base learning rate to `eta_min` over `T_max` epochs. The cosine continues after that.
---@class shears.CosineAnnealingLR: shears.LRScheduler
local CosineAnnealingLR = define_scheduler("CosineAnnealingLR", { { "T_max", "size" }, ETA_MIN, LAST_EPOCH })

---@param lr number
---@param index integer
---@param is_initial boolean?
---@return number
function CosineAnnealingLR:_compute_lr(lr, index, is_initial)
  if is_initial then
    return lr
  end
  local previous = anneal_cosine((self.last_epoch - 1) / self.T_max)
  local current = anneal_cosine(self.last_epoch / self.T_max)
  if previous == 0 then
    return lr + (self.base_lrs[index] - self.eta_min) * current
  end
  return self.eta_min + (lr - self.eta_min) * current / previous
end

local WARM_RESTARTS = { { "T_0", "size" }, { "T_mult", "size", 1 }, ETA_MIN, LAST_EPOCH }

---Cosine decay with restarts. The first period is `T_0` epochs, and each is `T_mult` times the previous one.
---@class shears.CosineAnnealingWarmRestarts: shears.LRScheduler
local WarmRestarts = define_scheduler("CosineAnnealingWarmRestarts", WARM_RESTARTS, function(self)
  self.fraction = 0
end)

---@param index integer
---@return number
function WarmRestarts:_compute_lr(_, index)
  local time, period = self.last_epoch + self.fraction, self.T_0 + 0.0
  while self.T_mult > 1 and time >= period do
    time, period = time - period, period * self.T_mult
  end
  return self.eta_min + (self.base_lrs[index] - self.eta_min) * anneal_cosine(time % period / period)
end

---@param epoch number? the new epoch, which may be fractional; the next one by default
function WarmRestarts:step(epoch)
  if epoch == nil then
    return LRScheduler.step(self)
  end
  arguments.check("step: epoch", epoch, "nonnegative")
  self.fraction = epoch % 1
  self:_set_epoch(math.floor(epoch))
end

local ONE_CYCLE = {
  { "max_lr", "number|array" },
  { "total_steps", "size?" },
  { "epochs", "size?" },
  { "steps_per_epoch", "size?" },
  { "pct_start", "fraction", 0.3 },
  { "anneal_strategy", { "cos", "linear" }, "cos" },
  { "cycle_momentum", "boolean", true },
  { "base_momentum", "number|array", 0.85 },
  { "max_momentum", "number|array", 0.95 },
  { "div_factor", "positive", 25 },
  { "final_div_factor", "positive", 1e4 },
  { "three_phase", "boolean", false },
  LAST_EPOCH,
}

---The 1cycle policy: the learning rate increases to `max_lr`, then anneals to far below its initial value.
---Momentum varies inversely.
---@class shears.OneCycleLR: shears.LRScheduler
local OneCycleLR = define_scheduler("OneCycleLR", ONE_CYCLE, function(self, args)
  self:_check_optimizer(args.optimizer)
  for _, key in ipairs { "max_lr", "base_momentum", "max_momentum" } do
    checks.check_each("OneCycleLR: " .. key, args[key], "nonnegative")
  end
  local product = args.epochs and args.steps_per_epoch and args.epochs * args.steps_per_epoch
  if not (args.total_steps or product) then
    errors.fail("OneCycleLR: expected total_steps, or both epochs and steps_per_epoch")
  elseif args.total_steps and (args.epochs or args.steps_per_epoch) and product ~= args.total_steps then
    errors.fail("OneCycleLR: total_steps is %d, which is not epochs * steps_per_epoch", args.total_steps)
  end
  args.total_steps = args.total_steps or product
  args.epochs, args.steps_per_epoch = nil, nil
  local defaults = args.optimizer.defaults
  if args.cycle_momentum and not defaults.momentum and not defaults.betas then
    errors.fail("OneCycleLR: the optimizer has neither momentum nor betas; pass cycle_momentum = false")
  end
  self.optimizer, self.max_lr, self.base_lrs = args.optimizer, args.max_lr, {}
  for index in ipairs(args.optimizer.param_groups) do
    self.base_lrs[index] = self:_get_group_value("max_lr", index) / args.div_factor
  end
end)

---Returns the current value of the schedule `first`, `peak`, `first` again if `three_phase`, then `last`.
---@param first number
---@param peak number
---@param last number
---@return number
function OneCycleLR:_interpolate(first, peak, last)
  local warmup_end = self.pct_start * self.total_steps - 1
  local steps, values = { 0, warmup_end, self.total_steps - 1 }, { first, peak, last }
  if self.three_phase then
    table.insert(steps, 3, 2 * warmup_end)
    table.insert(values, 3, first)
  end
  local phase = 1
  while phase < #steps - 1 and self.last_epoch > steps[phase + 1] do
    phase = phase + 1
  end
  local length = steps[phase + 1] - steps[phase]
  local progress = length > 0 and math.min((self.last_epoch - steps[phase]) / length, 1) or 1
  local weight = self.anneal_strategy == "cos" and anneal_cosine(progress) or 1 - progress
  return values[phase] * weight + values[phase + 1] * (1 - weight)
end

---@param index integer
---@return number
function OneCycleLR:_compute_lr(_, index)
  if self.last_epoch > self.total_steps then
    errors.fail("OneCycleLR: stepped %d times, but total_steps is %d", self.last_epoch, self.total_steps)
  end
  local peak = self:_get_group_value("max_lr", index)
  local first = peak / self.div_factor
  return self:_interpolate(first, peak, first / self.final_div_factor)
end

---@param epoch integer
---@param is_initial boolean?
function OneCycleLR:_set_epoch(epoch, is_initial)
  if not self.cycle_momentum then
    return LRScheduler._set_epoch(self, epoch, is_initial)
  end
  local groups, lows, highs = self.optimizer.param_groups, {}, {}
  for index in ipairs(groups) do
    lows[index] = self:_get_group_value("base_momentum", index)
    highs[index] = self:_get_group_value("max_momentum", index)
  end
  LRScheduler._set_epoch(self, epoch, is_initial)
  for index, group in ipairs(groups) do
    local momentum = self:_interpolate(highs[index], lows[index], highs[index])
    if group.betas then
      group.betas = { momentum, group.betas[2] }
    else
      group.momentum = momentum
    end
  end
end

return {
  CosineAnnealingLR = CosineAnnealingLR,
  CosineAnnealingWarmRestarts = WarmRestarts,
  OneCycleLR = OneCycleLR,
}
