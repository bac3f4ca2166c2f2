-- Schedulers of `sparsity_level`: `BaseScheduler`, `CubicSL` and `LambdaSL`.
local Scheduler = require "shears.sparsifier.scheduler"
local arguments = require "shears.base.arguments"
local errors = require "shears.base.errors"

---Varies the `sparsity_level` of a sparsifier's tensors. A subclass defines `get_sl`.
---@class shears.BaseScheduler: shears.SparsityScheduler
---@field names string[] Internal: the tensors that the sparsifier had at the start
---@field base_sl number[] each tensor's level at the start
local BaseScheduler = Scheduler:extend "BaseScheduler"

---Creates a constructor's parser for `sparsifier`, the listed parameters, `last_epoch` and `verbose`.
---@param error_prefix string
---@param ... shears.Parameter
---@return fun(...: any): table<string, any>
local function create_parser(error_prefix, ...)
  local parameters = { { "sparsifier", "any?" }, ... }
  parameters[#parameters + 1] = { "last_epoch", "integer", -1 }
  parameters[#parameters + 1] = { "verbose", "boolean", false }
  return arguments.create_parser(error_prefix, parameters)
end

local parse_base = create_parser "BaseScheduler"

---Sets the initial levels, so a subclass calls it last.
---@param ... any sparsifier, last_epoch, verbose
function BaseScheduler:init(...)
  local args = parse_base(...)
  local sparsifier = args.sparsifier
  self:_check_sparsifier(sparsifier)
  self.names, self.base_sl = {}, {}
  for i, name in ipairs(sparsifier._order) do
    local error_prefix = ("%s: the sparsity_level of %s"):format(self.class_name, name)
    self.names[i], self.base_sl[i] =
      name, arguments.check(error_prefix, sparsifier:_lookup_config(name).sparsity_level, "number")
  end
  self:_start(sparsifier, "sparsity_level", args)
end

---@param sparsifier any
function BaseScheduler:_check_sparsifier(sparsifier)
  Scheduler._check_sparsifier(self, sparsifier)
  if not sparsifier._order[1] then
    errors.fail("%s: the sparsifier has nothing to schedule: call prepare or add_data first", self.class_name)
  end
end

---Returns the level of each tensor at `self.last_epoch`. A subclass defines it.
---@return number[]
function BaseScheduler:get_sl()
  return errors.fail("%s has no get_sl: extend the class, and define it", self.class_name) --[[@as any]]
end

---@return table<string, number>
function BaseScheduler:_compute_values()
  local error_prefix, values = self.class_name .. ": the result of get_sl", {}
  local levels = arguments.check(error_prefix, self:get_sl(), "array")
  if #levels ~= #self.names then
    errors.fail("%s: expected %d levels, one per tensor, got %d", error_prefix, #self.names, #levels)
  end
  for i, name in ipairs(self.names) do
    values[name] = arguments.check(("%s: the level of %s"):format(self.class_name, name), levels[i], "number")
  end
  return values
end

---Returns the most recently set levels, one per tensor.
---@return number[]
function BaseScheduler:get_last_sl()
  local levels = {}
  for i, name in ipairs(self.names) do
    levels[i] = self.last_values[name]
  end
  return levels
end

---Expands `args[key]`, one value or an array of one per tensor, to an array of one per tensor.
---@param self shears.BaseScheduler
---@param args table<string, any>
---@param key string
---@param kind string
---@return any[]
local function expand_argument(self, args, key, kind)
  self:_check_sparsifier(args.sparsifier)
  local error_prefix, value, count = self.class_name .. ": " .. key, args[key], #args.sparsifier._order
  local is_list, values = arguments.is_plain_table(value), {}
  if is_list and #value ~= count then
    errors.fail("%s: expected one value, or one for each of %d tensors, got %d", error_prefix, count, #value)
  end
  for i = 1, count do
    local element = value
    if is_list then
      element = value[i]
    end
    values[i] = arguments.check(error_prefix, element, kind)
  end
  return values
end

---A cubic ramp from `init_sl` at epoch `init_t` to each tensor's level, `delta_t * total_t` epochs later.
---@class shears.CubicSL: shears.BaseScheduler
local CubicSL = BaseScheduler:extend "CubicSL"

local parse_cubic = create_parser(
  "CubicSL",
  { "init_sl", "number|table", 0.0 },
  { "init_t", "number|table", 0 },
  { "delta_t", "number|table", 10 },
  { "total_t", "number|table", 100 },
  { "initially_zero", "boolean|table", false }
)

---@param ... any sparsifier, init_sl, init_t, delta_t, total_t, initially_zero, last_epoch, verbose
function CubicSL:init(...)
  local args = parse_cubic(...)
  self.init_sl = expand_argument(self, args, "init_sl", "fraction")
  self.init_t = expand_argument(self, args, "init_t", "nonnegative")
  self.delta_t = expand_argument(self, args, "delta_t", "positive")
  self.total_t = expand_argument(self, args, "total_t", "positive")
  self.initially_zero = expand_argument(self, args, "initially_zero", "boolean")
  BaseScheduler.init(self, args.sparsifier, args.last_epoch, args.verbose)
end

---@return number[]
function CubicSL:get_sl()
  local levels = {}
  for i, final in ipairs(self.base_sl) do
    local initial = self.init_sl[i]
    local progress = (self.last_epoch - self.init_t[i]) / (self.delta_t[i] * self.total_t[i])
    local level = final + (initial - final) * (1 - progress) ^ 3
    level = math.max(math.min(initial, final), math.min(math.max(initial, final), level))
    levels[i] = progress < 0 and self.initially_zero[i] and 0.0 or level
  end
  return levels
end

---Sets each tensor's level to its initial level times a function of the epoch, which counts from 0.
---@class shears.LambdaSL: shears.BaseScheduler
local LambdaSL = BaseScheduler:extend "LambdaSL"

local parse_lambda = create_parser("LambdaSL", { "sl_lambda", "function|array" })

---@param ... any sparsifier, sl_lambda, last_epoch, verbose
function LambdaSL:init(...)
  local args = parse_lambda(...)
  self.sl_lambdas = expand_argument(self, args, "sl_lambda", "function")
  BaseScheduler.init(self, args.sparsifier, args.last_epoch, args.verbose)
end

---@return number[]
function LambdaSL:get_sl()
  local levels = {}
  for i, base in ipairs(self.base_sl) do
    local factor = self.sl_lambdas[i](self.last_epoch)
    levels[i] = base * arguments.check(self.class_name .. ": the result of sl_lambda", factor, "number")
  end
  return levels
end

return { BaseScheduler = BaseScheduler, CubicSL = CubicSL, LambdaSL = LambdaSL }
