-- Argument checks shared by optimizers, schedulers and the training loop.
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"

local checks = {}

---Validates one value of `kind`, or an array of them, and returns a new array.
---@param error_prefix string
---@param values any
---@param kind shears.Kind
---@return any[]
function checks.check_each(error_prefix, values, kind)
  if not arguments.is_plain_table(values) then
    return { arguments.check(error_prefix, values, kind) }
  end
  local checked = {}
  for index, value in ipairs(arguments.check(error_prefix, values, "array")) do
    checked[index] = arguments.check(error_prefix, value, kind)
  end
  return checked
end

---Raises if `params` is a model or an iterator instead of an array. Returns `params, ...`.
---@param error_prefix string
---@param params any
---@param ... any
---@return any ...
function checks.reject_model(error_prefix, params, ...)
  if arguments.is_module(params) or type(params) == "function" then
    errors.raise_expected(error_prefix, "an array of parameters, as from model:parameters()", params)
  end
  return params, ...
end

---@param error_prefix string
---@param value any
function checks.reject_class(error_prefix, value)
  if class.is_class(value) then
    errors.fail("%s: expected a %s, got its class; call it first", error_prefix, value.class_name)
  end
end

---@param error_prefix string
---@param value any
function checks.check_below_one(error_prefix, value)
  if not (type(value) == "number" and value >= 0 and value < 1) then
    errors.raise_expected(error_prefix, "a number from 0 up to, but excluding, 1", value)
  end
end

---Accepts a number of 0 or more, including infinity.
---@param error_prefix string
---@param value any
function checks.check_bound(error_prefix, value)
  if value ~= math.huge then
    arguments.check(error_prefix, value, "nonnegative")
  end
end

---@param error_prefix string
---@param value any
---@param expected_class table
---@param description string of `expected_class`
function checks.check_instance(error_prefix, value, expected_class, description)
  if not class.is_instance(value, expected_class) then
    errors.raise_expected(error_prefix, description, value)
  end
end

---@param value number
---@return boolean
function checks.is_finite(value)
  return math.abs(value) < math.huge
end

---@param value any
---@param tensor shears.Tensor
---@return boolean
function checks.has_same_shape(value, tensor)
  return core.is_tensor(value) and value.shape == tensor.shape
end

return checks
