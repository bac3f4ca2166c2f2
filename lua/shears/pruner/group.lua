-- A group of targets with the same options: timing, sparsity, criterion, pattern and scope.
local InputStatisticsHook = require "shears.mask.input_statistics_hook"
local Schedule = require "shears.pruner.schedule"
local apply_changes = require "shears.mask.apply_changes"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local channels = require "shears.pruner.channels"
local class = require "shears.base.class"
local errors = require "shears.base.errors"
local masks = require "shears.mask.masks"
local resolve_options = require "shears.pruner.resolve_options"
local update = require "shears.pruner.update"

---Internal. Built-in criteria, patterns and scopes are stored by name, so that a group is plain data.
---@class shears.PrunerGroup: shears.Object, shears.Timing
---@field targets shears.Target[]
---@field sparsity any a sparsity, a schedule or a function
---@field criterion string|shears.Criterion
---@field pattern string|shears.Pattern
---@field scope string|shears.Scope
---@field regrow boolean masked weights are ranked too
---@field swap {fraction: any, criterion: string|shears.Criterion}?
---@field multiple integer? the pattern "channel" rounds widths to multiples of this
---@field state shears.StatePairs?
---@field approximate boolean?
---@field start integer
---@field every integer
---@field has_answered boolean? whether the schedule has returned a sparsity; nil before its first call
---@field has_decreased boolean? whether a decrease of the sparsity has been reported
---@field early_call shears.EarlyCall? the last call of a schedule by the user's sparsity function, if it was early
---@field reached {sparsity: shears.Sparsity, kept: integer, widths: table<string, integer>?}? after the last update
---@overload fun(targets: shears.Target[], options: table, error_prefix: string): shears.PrunerGroup
local Group = class.Object:extend("PrunerGroup")

---@param value any
---@return boolean
local function is_schedule(value)
  return class.is_instance(value, Schedule --[[@as table]])
end

---@param value any
---@return boolean
local function is_fixed(value)
  return type(value) == "number" or arguments.is_plain_table(value)
end

---Sets the sparsity and its timing. The options and the schedule supply defaults for each other.
---@param options table
---@param error_prefix string
---@private
function Group:set_sparsity(options, error_prefix)
  ---@type any, table
  local sparsity, schedule = options.sparsity, {}
  if sparsity == nil then
    sparsity = resolve_options.get_nm_sparsity(self.pattern)
  end
  if is_fixed(sparsity) then
    sparsity = Schedule.check_sparsity(error_prefix .. ": sparsity", sparsity)
    resolve_options.check_reachable(self, sparsity, error_prefix)
  elseif is_schedule(sparsity) then
    sparsity = sparsity:with_timing(options, error_prefix)
    resolve_options.check_reachable(self, sparsity.to, error_prefix)
    schedule = sparsity
  else
    arguments.check(error_prefix .. ": sparsity", sparsity, "fraction|function")
  end
  self.sparsity = sparsity
  self.start, self.every = options.start or schedule.start or 0, options.every or schedule.every or 1
  self.finish = options.finish or schedule.finish
  if self.finish and self.finish < self.start then
    errors.fail("%s: finish (%d) is before start (%d)", error_prefix, self.finish, self.start)
  elseif schedule.finish and self.finish < schedule.finish then
    local message = "%s: finish (%d) is before the schedule's finish (%d)"
    errors.fail(message, error_prefix, self.finish, schedule.finish)
  elseif schedule.curve == "cyclical" and options.regrow ~= true then
    errors.fail("%s: a cyclical schedule unmasks weights, which requires regrow = true", error_prefix)
  elseif schedule.from and schedule:is_decreasing() and options.regrow ~= true then
    errors.fail("%s: sparsity decreases from %g, which requires regrow = true", error_prefix, schedule.from)
  end
end

local SWAP_OPTIONS = { { "fraction", "fraction|function" }, { "criterion", "any", "gradient" } }

---@param regrow any
---@param error_prefix string
---@private
function Group:set_regrow(regrow, error_prefix)
  self.regrow = regrow == true
  if type(regrow) == "table" then
    error_prefix = error_prefix .. ": regrow"
    local swap = arguments.parse_options(error_prefix, regrow, SWAP_OPTIONS)
    swap.criterion = resolve_options.check_criterion(swap.criterion, error_prefix)
    if is_schedule(swap.fraction) then
      arguments.check(error_prefix .. ": fraction", swap.fraction.to, "fraction")
      swap.fraction = swap.fraction:with_timing(self, error_prefix)
    end
    self.swap = swap
  end
end

---Rejects targets whose parametrizations would make an update fail.
---@private
function Group:check_chains()
  local refit = resolve_options.get_criterion(self.criterion).refit
  for _, target in ipairs(self.targets) do
    local slot = target:get_slot()
    if slot and self.swap and not apply_changes.can_zero(slot) then
      errors.fail(apply_changes.CANNOT_ZERO, target.name)
    elseif refit and not target:can_assign() then
      errors.fail(apply_changes.CANNOT_ASSIGN, target.name)
    end
  end
end

---@param targets shears.Target[]
---@param options table
---@param error_prefix string
function Group:init(targets, options, error_prefix)
  self.targets = targets
  self.criterion = resolve_options.check_criterion(options.criterion, error_prefix)
  self.pattern = resolve_options.check_pattern(options.pattern, error_prefix)
  self.scope = resolve_options.check_scope(options.scope, error_prefix)
  self.multiple = self.pattern == "channel" and options.multiple or nil
  self.state, self.approximate = options.state, options.approximate
  self:set_sparsity(options, error_prefix)
  self:set_regrow(options.regrow, error_prefix)
  local conflict = resolve_options.find_conflict(self)
  if conflict then
    errors.fail("%s: %s", error_prefix, conflict)
  end
  self:check_chains()
  for _, target in ipairs(targets) do
    target:check_writable()
    target.regrows, target.example = self.regrow, options.example
    for _, criterion in ipairs(self:get_criteria()) do
      local inputs = resolve_options.get_criterion(criterion).inputs
      local is_gram = inputs == "pairs" or (target.meter and target.meter.pairs)
      target.meter = inputs and InputStatisticsHook(target, is_gram) or target.meter
    end
  end
end

---Returns the pruning criterion, and the growth criterion if it differs.
---@return (string|shears.Criterion)[]
---@private
function Group:get_criteria()
  local growth = self.swap and self.swap.criterion
  return { self.criterion, growth ~= self.criterion and growth or nil }
end

---Enables the gradient capture and input hooks that the criteria, pattern and scope may need.
function Group:attach()
  local needs_gradient = type(self.pattern) ~= "string" or type(self.scope) ~= "string"
  for _, criterion in ipairs(self:get_criteria()) do
    needs_gradient = needs_gradient or resolve_options.needs_gradient(criterion)
  end
  for _, target in ipairs(self.targets) do
    local slot = target:get_slot()
    if slot and needs_gradient then
      slot:watch_gradient()
    end
  end
  self:attach_input_hooks()
end

function Group:attach_input_hooks()
  for _, target in ipairs(self.targets) do
    if target.meter then
      target.meter:attach(target)
    end
  end
end

---Removes the input hooks.
function Group:detach()
  for _, target in ipairs(self.targets) do
    if target.meter then
      target.meter:detach()
    end
  end
end

---Whether the masks are final from `step` on.
---@param step integer
---@return boolean
function Group:is_finished(step)
  local is_constant = is_fixed(self.sparsity) or (is_schedule(self.sparsity) and not self.sparsity.from)
  if is_constant and not self.regrow and not self.swap and type(self.scope) == "string" then
    return step > self:get_last_step()
  end
  return self.finish ~= nil and step > self.finish
end

---Returns the step at which the final sparsity is reached, or `start` if that is unknown.
---@return integer
function Group:get_last_step()
  if is_schedule(self.sparsity) and not self.sparsity.from then
    local start = math.max(self.sparsity.start, self.start)
    return math.min(start + (self.start - start) % self.every, self.finish or math.maxinteger)
  end
  return not is_fixed(self.sparsity) and self.finish or self.start
end

---Whether the user's sparsity function has been called and has only returned nil.
---@return boolean
function Group:has_only_nil_sparsity()
  return self.has_answered == false and not self.reached and not is_schedule(self.sparsity)
end

---Calls the criteria's `observe` callbacks.
---@private
function Group:observe()
  for _, criterion in ipairs(self:get_criteria()) do
    local observe = resolve_options.get_criterion(criterion).observe
    if observe then
      for _, target in ipairs(self.targets) do
        observe(target)
      end
    end
  end
end

---@return integer kept_count
---@return integer total
function Group:count_weights()
  local kept_count, total = 0, 0
  for _, target in ipairs(self.targets) do
    local size = arrays.product(target:shape())
    kept_count, total = kept_count + masks.count_kept(target:get_packed_mask(), size), total + size
  end
  return kept_count, total
end

---Warns once if `sparsity` is below that of the last update, and so has no effect.
---@param sparsity shears.Sparsity
---@param step integer
---@private
function Group:warn_if_decreasing(sparsity, step)
  local previous = not (self.regrow or self.has_decreased) and self.reached and self.reached.sparsity
  if not previous then
    return
  end
  local function get_gate(value, gate)
    return type(value) == "table" and (value[gate] or value[1]) or value
  end
  for gate = 1, type(sparsity) == "table" and #sparsity or 1 do
    if get_gate(sparsity, gate) < get_gate(previous, gate) - 1e-9 then
      self.has_decreased = true
      local message = "Pruner: the sparsity of %s decreases from %s to %s at step %d, "
        .. "which unmasks nothing without regrow = true"
      local from, to = Schedule.format_sparsity(previous), Schedule.format_sparsity(sparsity)
      return errors.warn(message, self:format_names(), from, to, step)
    end
  end
end

---@param step integer
---@return shears.Sparsity?
---@private
function Group:get_sparsity(step)
  if is_fixed(self.sparsity) then
    return self.sparsity
  end
  local sparsity, early_call = autograd.enable_grad(Schedule.watch_calls, self.sparsity, step)
  if not is_schedule(self.sparsity) and (early_call or sparsity ~= nil) then
    self.early_call = early_call
  end
  local error_prefix = ("Pruner: the sparsity at step %d"):format(step)
  self.has_answered = self.has_answered or sparsity ~= nil
  if sparsity ~= nil then
    sparsity = Schedule.check_sparsity(error_prefix, sparsity)
    resolve_options.check_reachable(self, sparsity, error_prefix)
    self:warn_if_decreasing(sparsity, step)
  end
  return sparsity
end

---Returns the fraction to swap at `step`, or nil. A fraction schedule has its own timing within the group's.
---@param step integer
---@return number?
---@private
function Group:get_swap_fraction(step)
  local fraction = self.swap and self.swap.fraction
  local is_running = step >= self.start and step <= (self.finish or step)
  if not (fraction and is_running and Schedule.is_due(is_schedule(fraction) and fraction or self, step)) then
    return nil
  elseif type(fraction) ~= "number" then
    local error_prefix = ("Pruner: the fraction at step %d"):format(step)
    fraction = arguments.check(error_prefix, autograd.enable_grad(fraction, step), "fraction?")
  end
  local kept_count, total = self:count_weights()
  return fraction ~= 0 and kept_count < total and fraction or nil
end

---Whether the masks are known to have `sparsity`, without computing scores.
---@param sparsity shears.Sparsity
---@return boolean
---@private
function Group:has_reached(sparsity)
  local kept_count, total = self:count_weights()
  local reached = self.reached or { sparsity = 0, kept = total }
  return reached.kept == kept_count
    and Schedule.format_sparsity(reached.sparsity) == Schedule.format_sparsity(sparsity)
end

---A planned update, ready to commit.
---@class shears.GroupUpdate
---@field group shears.PrunerGroup
---@field sparsity shears.Sparsity
---@field changes shears.MaskChange[]
---@field channels shears.ChannelChange[]? for the pattern "channel", which also masks non-target tensors
---@field widths table<string, integer>?

---@param sparsity shears.Sparsity
---@param fraction number?
---@return shears.GroupUpdate
function Group:plan(sparsity, fraction)
  if self.pattern == "channel" then
    local changes, widths = channels.plan(self, sparsity --[[@as number]])
    return { group = self, sparsity = sparsity, changes = {}, channels = changes, widths = widths }
  end
  return { group = self, sparsity = sparsity, changes = update.plan(self, sparsity, fraction) }
end

---Runs the criteria's `observe`, and returns the update that is due at `step`, or nil.
---@param step integer
---@return shears.GroupUpdate?
function Group:plan_step(step)
  if not self:is_finished(step) then
    self:observe()
  end
  local fraction = self:get_swap_fraction(step)
  local sparsity = (fraction or Schedule.is_due(self, step)) and self:get_sparsity(step)
  if not sparsity then
    return nil
  end
  local may_change = fraction or (self.regrow and sparsity ~= 0) or type(self.scope) ~= "string"
  return (may_change or not self:has_reached(sparsity)) and self:plan(sparsity, fraction) or nil
end

---Returns the update to the final sparsity, or nil if the masks have reached it.
---@param step integer the next step
---@return shears.GroupUpdate?
function Group:plan_finish(step)
  local sparsity = self:get_sparsity(self.finish or math.max(step, self:get_last_step()))
  return sparsity and not self:has_reached(sparsity) and self:plan(sparsity) or nil
end

---@param plan shears.GroupUpdate
---@param undo shears.ScopeGuard
function Group:commit(plan, undo)
  update.commit(plan.changes, undo)
  channels.commit(plan.channels or {}, undo)
  local kept_count = self:count_weights()
  undo:set(self, "reached", { sparsity = plan.sparsity, kept = kept_count, widths = plan.widths })
  for _, target in ipairs(self.targets) do
    if target.meter then
      target.meter:restart(undo)
    end
  end
end

---Formats the target names, for example "fc1.weight, fc2.weight".
---@return string
function Group:format_names()
  local names = arrays.pluck(self.targets, "name")
  return #names <= 3 and table.concat(names, ", ") or ("%s and %d more"):format(names[1], #names - 1)
end

---@param value any
---@return string
local function format_option(value)
  if type(value) == "number" or (is_fixed(value) and value[1]) then
    return Schedule.format_sparsity(value)
  end
  return (type(value) == "string" or is_schedule(value)) and tostring(value) or "(a function)"
end

---@return string
function Group:__tostring()
  local schedule = is_schedule(self.sparsity) and self.sparsity or { start = 0, every = 1 }
  local options = {}
  for _, key in ipairs { "sparsity", "start", "finish", "every", "criterion", "pattern", "multiple", "scope" } do
    if self[key] ~= schedule[key] then
      options[#options + 1] = key .. " " .. format_option(self[key])
    end
  end
  if self.regrow then
    options[#options + 1] = "regrow"
  elseif self.swap then
    local fraction, criterion = format_option(self.swap.fraction), format_option(self.swap.criterion)
    options[#options + 1] = ("regrow %s by %s"):format(fraction, criterion)
  end
  local kept_count, total = self:count_weights()
  local masked_percent = 100 * (total - kept_count) / math.max(total, 1)
  return ("%s: %.1f%% masked; %s"):format(self:format_names(), masked_percent, table.concat(options, ", "))
end

return Group
