-- A schedule: a curve between two values, sampled on a grid of steps. It is a callable object of plain data.
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"
local scope_guard = require "shears.base.scope_guard"

---When masks are updated: at `start`, then at each interval of `every` steps, and finally at `finish`.
---@class shears.Timing
---@field start integer? the first update; 0 by default
---@field finish integer? the last update; a ramp requires it, here or in the Pruner's options
---@field every integer? steps between updates; 1 by default

---One sparsity, or one for each gate of a recurrent layer.
---@alias shears.Sparsity number|number[]

---Each returns the value at `progress`, the elapsed fraction of the ramp.
---@type table<string, fun(from: number, to: number, progress: number, schedule: shears.Schedule): number>
local curves = {}

function curves.linear(from, to, progress)
  return from + (to - from) * progress
end

function curves.cubic(from, to, progress)
  return to + (from - to) * (1 - progress) ^ 3
end

function curves.geometric(from, to, progress)
  return 1 - (1 - from) ^ (1 - progress) * (1 - to) ^ progress
end

function curves.cosine(from, to, progress)
  return to + (from - to) * (1 + math.cos(math.pi * progress)) / 2
end

function curves.cyclical(from, to, progress, schedule)
  -- The epsilon prevents the first step of a cycle from rounding into the previous cycle.
  local cycle = math.floor(progress * schedule.cycles + 1e-12)
  local ramp = math.max(progress * schedule.cycles - cycle, 0) / (1 - schedule.hold)
  return curves.cubic(cycle == 0 and from or schedule.restart * to, to, math.min(ramp, 1), schedule)
end

---Plain data, callable with a step. It returns the value of the latest update, or nil before the first.
---@class shears.Schedule: shears.Object, shears.Timing
---@field curve string Internal
---@field from number? Internal: nil unless it is a ramp
---@field to shears.Sparsity Internal
---@field cycles integer Internal
---@field hold number Internal
---@field restart number Internal
---@overload fun(curve: string, options: table): shears.Schedule
local Schedule = class.Object:extend("Schedule")

local FIELDS = { "from", "to", "start", "finish", "every", "cycles", "hold", "restart" }

---Internal: returns the sparsity, or a copy if it is an array.
---@param error_prefix string
---@param sparsity any
---@return shears.Sparsity
function Schedule.check_sparsity(error_prefix, sparsity)
  if not (arguments.is_array(sparsity) and #sparsity > 0) then
    return arguments.check(error_prefix, sparsity, "fraction")
  end
  local copy = {}
  for gate, value in ipairs(sparsity) do
    copy[gate] = arguments.check(("%s[%d]"):format(error_prefix, gate), value, "fraction")
  end
  return copy
end

---Internal.
---@param value shears.Sparsity
---@return string
function Schedule.format_sparsity(value)
  if type(value) == "number" then
    return ("%.10g"):format(value)
  end
  return "{" .. table.concat(value, ", ") .. "}"
end

---Internal.
---@param curve string
---@param options table
function Schedule:init(curve, options)
  for _, key in ipairs(FIELDS) do
    self[key] = options[key]
  end
  self.curve, self.to = curve, Schedule.check_sparsity(curve .. ": to", options.to)
  if self.finish and self.finish < (self.start or 0) then
    errors.fail("%s: finish (%d) is before start (%d)", curve, self.finish, self.start)
  end
end

---Internal: returns a copy whose unset timing fields come from `timing`, or else from the defaults.
---@param timing shears.Timing
---@param error_prefix string
---@return shears.Schedule
function Schedule:with_timing(timing, error_prefix)
  local start = self.start or timing.start or 0
  local finish = self.curve == "one_shot" and start or self.finish or timing.finish
  if self.from and not finish then
    errors.fail("%s: %s needs a finish, in its own options or the Pruner's", error_prefix, self.curve)
  end
  local options = { start = start, finish = finish, every = self.every or timing.every or 1 }
  return Schedule(self.curve, setmetatable(options, { __index = self }))
end

---Internal: whether a ramp ends below where it starts, for all gates.
---@return boolean
function Schedule:is_decreasing()
  local to = self.to
  return self.from > (type(to) == "table" and math.max(table.unpack(to)) or to)
end

---Internal: whether `step` is an update step of `timing`, which must have `start` and `every`.
---@param timing shears.Timing
---@param step integer
---@return boolean
function Schedule.is_due(timing, step)
  if timing.finish and step >= timing.finish then
    return step == timing.finish
  end
  return step >= timing.start and (step - timing.start) % timing.every == 0
end

---@param to number
---@param elapsed number steps since the start
---@return number
---@private
function Schedule:compute_value(to, elapsed)
  local start, from = self.start or 0, self.from
  if not from or start + elapsed >= self.finish then
    return to
  end
  elapsed = elapsed - elapsed % (self.every or 1)
  return elapsed == 0 and from or curves[self.curve](from, to, elapsed / (self.finish - start), self)
end

---A call of a schedule with a step before the one that gives its final value.
---@alias shears.EarlyCall {step: number, finish: integer}

---@type {locals: {schedule_watcher: {early_call: shears.EarlyCall?}?}}
local job = core.job

---Internal: calls `get_sparsity`, and also returns its last call of a schedule, if that is an early one.
---@param get_sparsity function
---@param step integer
---@return any sparsity
---@return shears.EarlyCall?
function Schedule.watch_calls(get_sparsity, step)
  local watcher, outer = {}, job.locals.schedule_watcher
  local _ <close> = scope_guard.new(function()
    job.locals.schedule_watcher = outer
  end)
  job.locals.schedule_watcher = watcher
  local sparsity = get_sparsity(step)
  return sparsity, watcher.early_call
end

---Returns the value of the latest update at or before `step`, or nil before the first.
---@param step integer
---@return shears.Sparsity?
function Schedule:__call(step)
  local elapsed = arguments.check(self.curve .. ": step", step, "number") - (self.start or 0)
  local to, watcher = self.to, job.locals.schedule_watcher
  if watcher then
    local finish = self.from and self.finish or self.start or 0
    watcher.early_call = step < finish and { step = step, finish = finish } or nil
  end
  if self.from and not self.finish then
    errors.fail("%s needs a finish, in its own options or the Pruner's", self.curve)
  elseif elapsed < 0 then
    return nil
  end
  if type(to) == "number" then
    return self:compute_value(to, elapsed)
  end
  local values = {}
  for gate, final in ipairs(to) do
    values[gate] = self:compute_value(final, elapsed)
  end
  return values
end

---@return string
function Schedule:__tostring()
  local fields = {}
  for _, key in ipairs(FIELDS) do
    if self[key] then
      fields[#fields + 1] = key .. " = " .. Schedule.format_sparsity(self[key])
    end
  end
  return ("%s{%s}"):format(self.curve, table.concat(fields, ", "))
end

return Schedule
