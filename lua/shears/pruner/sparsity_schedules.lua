-- `sh.schedule`: sparsity as a function of the step.
local Schedule = require "shears.pruner.schedule"
local arguments = require "shears.base.arguments"
local errors = require "shears.base.errors"

local sparsity_schedules = {}

---A ramp, along which `p` is `(step - start) / (finish - start)`.
---@class shears.RampOptions: shears.Timing
---@field to shears.Sparsity the last value
---@field from number? the first value; 0 by default

---@class shears.CyclicalOptions: shears.RampOptions
---@field cycles integer? the number of ramps; 3 by default
---@field hold number? the fraction of each cycle spent at `to`; 0.2 by default
---@field restart number? later cycles begin at this fraction of `to`; 0.5 by default

local TO, START = { "to", "any" }, { "start", "count?" }
local CONSTANT = { TO, START, { "finish", "count?" }, { "every", "size?" } }
local RAMP = { { "from", "fraction", 0 }, table.unpack(CONSTANT) }
local CYCLICAL =
  { { "cycles", "size", 3 }, { "hold", "fraction", 0.2 }, { "restart", "fraction", 0.5 }, table.unpack(RAMP) }

---@param curve string
---@param options any
---@param parameters shears.Parameter[]
---@return shears.Schedule
local function create_schedule(curve, options, parameters)
  options = type(options) == "number" and { to = options } or options
  return Schedule(curve, arguments.parse_options(curve, options, parameters))
end

---`to` at every update.
---@param options {to: shears.Sparsity, start: integer?, finish: integer?, every: integer?}
---@return shears.Schedule
function sparsity_schedules.constant(options)
  return create_schedule("constant", options, CONSTANT)
end

---`to`, in a single update at `start`.
---@param options {to: shears.Sparsity, start: integer?}
---@return shears.Schedule
function sparsity_schedules.one_shot(options)
  return create_schedule("one_shot", options, { TO, START })
end

---`from + (to - from) * p`.
---@param options shears.RampOptions
---@return shears.Schedule
function sparsity_schedules.linear(options)
  return create_schedule("linear", options, RAMP)
end

---Zhu and Gupta's schedule, steep at first and flat at the end: `to + (from - to) * (1 - p) ^ 3`.
---@param options shears.RampOptions
---@return shears.Schedule
function sparsity_schedules.cubic(options)
  return create_schedule("cubic", options, RAMP)
end

---Each update removes the same fraction of the remaining weights: `1 - (1 - from) ^ (1 - p) * (1 - to) ^ p`.
---@param options shears.RampOptions
---@return shears.Schedule
function sparsity_schedules.geometric(options)
  return create_schedule("geometric", options, RAMP)
end

---`to + (from - to) * (1 + cos(pi * p)) / 2`.
---@param options shears.RampOptions
---@return shears.Schedule
function sparsity_schedules.cosine(options)
  return create_schedule("cosine", options, RAMP)
end

---Several cubic ramps to `to`, between which weights regrow. It requires a Pruner with `regrow = true`.
---@param options shears.CyclicalOptions
---@return shears.Schedule
function sparsity_schedules.cyclical(options)
  local result = create_schedule("cyclical", options, CYCLICAL)
  if result.hold == 1 then
    errors.raise_expected("cyclical: hold", "a fraction below 1", result.hold)
  end
  return result
end

return sparsity_schedules
