-- The base class of learning-rate schedulers.
local Object = require("shears.base.class").Object
local Optimizer = require "shears.optim.optimizer"
local arguments = require "shears.base.arguments"
local checks = require "shears.optim.checks"
local copy_data = require "shears.base.copy_data"
local errors = require "shears.base.errors"
local scope_guard = require "shears.base.scope_guard"

---The base class of schedulers. A subclass defines `get_lr`, and calls `LRScheduler.init(self, optimizer)` at
---the end of its `init`.
---@class shears.LRScheduler: shears.Object
---@field optimizer shears.Optimizer the scheduled optimizer
---@field last_epoch integer the number of steps taken
---@field base_lrs number[] each group's learning rate before scheduling
---@field last_lrs number[] Internal
---@field [string] any the arguments of a subclass
local LRScheduler = Object:extend "LRScheduler"

---Sets the initial learning rates, so a subclass must call it last.
---@param optimizer shears.Optimizer
---@param last_epoch integer? the epoch to resume from, for an optimizer that was scheduled before
function LRScheduler:init(optimizer, last_epoch)
  self:_check_optimizer(optimizer)
  last_epoch = last_epoch or -1
  if last_epoch ~= -1 then
    last_epoch = arguments.check(self.class_name .. ": last_epoch", last_epoch, "count")
  end
  for index, group in ipairs(optimizer.param_groups) do
    if last_epoch >= 0 and not group.initial_lr then
      errors.fail("%s: last_epoch requires initial_lr, which group %d lacks", self.class_name, index)
    end
  end
  self.optimizer, self.last_epoch, self.base_lrs = optimizer, last_epoch, self.base_lrs or {}
  self:_set_epoch(last_epoch + 1, true)
end

---@param optimizer any
function LRScheduler:_check_optimizer(optimizer)
  checks.check_instance(self.class_name .. ": optimizer", optimizer, Optimizer, "an optimizer")
end

---Returns the value of field `key` for group `index`. The field is one value, or an array by group.
---@param key string
---@param index integer
---@return any
function LRScheduler:_get_group_value(key, index)
  local value, group_count = self[key], #self.optimizer.param_groups
  if type(value) ~= "table" or getmetatable(value) then
    return value
  elseif #value ~= group_count then
    local message = "%s: %s: expected one value, or one for each of %d groups, got %d"
    errors.fail(message, self.class_name, key, group_count, #value)
  end
  return value[index]
end

---Returns the learning rate of each group at `self.last_epoch`. A subclass defines it.
---@param is_initial boolean? true when the scheduler starts or restarts
---@return number[]
function LRScheduler:get_lr(is_initial)
  -- Built-in classes define `_compute_lr(lr, index, is_initial)`, where `lr` is the group's current value.
  if not self._compute_lr then
    errors.fail("%s: a scheduler must define get_lr", self.class_name)
  end
  local rates = {}
  for index, group in ipairs(self.optimizer.param_groups) do
    rates[index] = self:_compute_lr(group.lr, index, is_initial)
  end
  return rates
end

---@param epoch integer
---@param is_initial boolean?
function LRScheduler:_set_epoch(epoch, is_initial)
  local groups = self.optimizer.param_groups
  for index = #self.base_lrs + 1, #groups do
    arguments.check(self.class_name .. ": the optimizer's lr", groups[index].lr, "nonnegative")
    self.base_lrs[index] = groups[index].initial_lr or groups[index].lr
  end

  local rollback <close> = scope_guard.new()
  rollback:set(self, "last_epoch", epoch)
  local rates = self:get_lr(is_initial)
  arguments.check(self.class_name .. ": the result of get_lr", rates, "table")
  for index = 1, #groups do
    arguments.check(self.class_name .. ": the new learning rate", rates[index], "nonnegative")
  end
  rollback:cancel()
  self.last_lrs = {}
  for index, group in ipairs(groups) do
    group.lr, group.initial_lr, self.last_lrs[index] = rates[index], self.base_lrs[index], rates[index]
  end
end

---Advances the learning rates by one epoch. Call it after `optimizer:step()`.
function LRScheduler:step()
  self:_set_epoch(self.last_epoch + 1)
end

---Resets to the base learning rates and epoch 0.
function LRScheduler:_restart()
  for index, rate in ipairs(self.base_lrs) do
    self.optimizer.param_groups[index].lr = rate
  end
  self:_set_epoch(0, true)
end

---Returns the most recently set learning rate of each group.
---@return number[]
function LRScheduler:get_last_lr()
  return copy_data(self.last_lrs)
end

local UNSAVED_FIELDS = { optimizer = true, lr_lambda = true, schedulers = true }

---Returns a copy of the scheduler's fields, without the optimizer and without functions.
---@return table
function LRScheduler:state_dict()
  local dict = {}
  for key, value in pairs(self) do
    if not UNSAVED_FIELDS[key] and type(value) ~= "function" then
      dict[key] = copy_data(value)
    end
  end
  return dict
end

---Raises unless `dict` is a valid state dict for this scheduler.
---@param dict any
function LRScheduler:_check_state_dict(dict)
  arguments.check("load_state_dict: state_dict", dict, "table")
  local missing_keys = {}
  for key in pairs(self:state_dict()) do
    if dict[key] == nil then
      missing_keys[#missing_keys + 1] = tostring(key)
    end
  end
  if #missing_keys > 0 then
    table.sort(missing_keys)
    errors.fail("load_state_dict: the %s state lacks %s", self.class_name, table.concat(missing_keys, ", "))
  end
  for key, value in pairs(self) do
    if type(value) == "number" and not UNSAVED_FIELDS[key] then
      local kind = key == "last_epoch" and "count" or "number|array"
      arguments.check("load_state_dict: " .. key, dict[key], kind)
    end
  end
  for _, key in ipairs { "base_lrs", "last_lrs" } do
    local error_prefix = "load_state_dict: " .. key
    checks.check_each(error_prefix, arguments.check(error_prefix, dict[key], "array?") or {}, "nonnegative")
  end
end

---Restores the scheduler's state. The current learning rates are in the optimizer's state dict, not this one.
---@param state_dict table
function LRScheduler:load_state_dict(state_dict)
  self:_check_state_dict(state_dict)
  for key, value in pairs(state_dict) do
    if not UNSAVED_FIELDS[key] then
      self[key] = copy_data(value)
    end
  end
end

return LRScheduler
