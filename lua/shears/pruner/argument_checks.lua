-- Argument validation for the built-in criteria, patterns and scopes, which are public.
local Schedule = require "shears.pruner.schedule"
local Target = require "shears.mask.target"
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local errors = require "shears.base.errors"
local masks = require "shears.mask.masks"

local argument_checks = {}

---@param error_prefix string
---@param target any
function argument_checks.check_target(error_prefix, target)
  if not class.is_instance(target, Target) then
    errors.raise_expected(error_prefix .. ": target", "one of a Pruner's targets", target)
  end
end

---@param error_prefix string
---@param targets any
function argument_checks.check_targets(error_prefix, targets)
  for i = 1, math.max(#arguments.check(error_prefix .. ": targets", targets, "array"), 1) do
    argument_checks.check_target(error_prefix, targets[i])
  end
end

---@param error_prefix string
---@param target any
---@param scores any
function argument_checks.check_pattern(error_prefix, target, scores)
  argument_checks.check_target(error_prefix, target)
  masks.check_shape(scores, target:shape(), error_prefix, "scores")
end

---@param error_prefix string
---@param targets any
---@param sparsity any
function argument_checks.check_scope(error_prefix, targets, sparsity)
  argument_checks.check_targets(error_prefix, targets)
  Schedule.check_sparsity(error_prefix .. ": sparsity", sparsity)
end

---@param error_prefix string
---@param body function
---@param check fun(error_prefix: string, ...: any)
---@return function
local function wrap(error_prefix, body, check)
  return function(...)
    check(error_prefix, ...)
    return body(...)
  end
end

---Wraps each function in `builtins`, including those of criterion tables, so that it calls `check` first.
---@param builtins table<string, any>
---@param check fun(error_prefix: string, ...: any)
function argument_checks.wrap_all(builtins, check)
  for name, builtin in pairs(builtins) do
    if type(builtin) == "function" then
      builtins[name] = wrap(name, builtin, check)
    else
      for key, member in pairs(builtin) do
        if type(member) == "function" then
          builtin[key] = wrap(name, member, key == "prepare" and argument_checks.check_targets or check)
        end
      end
    end
  end
end

return argument_checks
