-- Resolves the options `criterion`, `pattern` and `scope` to functions, and detects invalid combinations.
local arguments = require "shears.base.arguments"
local autograd = require "shears.tensor.autograd"
local criteria = require "shears.pruner.criteria"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local parse_pattern = require "shears.pruner.parse_pattern"
local patterns = require "shears.pruner.patterns"
local scopes = require "shears.pruner.scopes"

local resolve_options = {}

local PATTERN_NAMES = { "unstructured", "rows", "columns", "kernels", "channel" }
local WITHOUT_GRADIENT =
  { magnitude = true, random = true, lamp = true, obs = true, synflow = true, wanda = true }
local PER_OUTPUT = { bn_scale = true, fpgm = true }
local CRITERION_FIELDS = {
  { "score", "function" },
  { "observe", "function?" },
  { "prepare", "function?" },
  { "refit", "function?" },
  { "inputs", "boolean|string?" },
}

---Returns the key of `value` in `builtins`, or else `value`. A Pruner stores names, so that it is plain data.
---@param value any
---@param builtins table<string, any>
---@return any
local function find_name(value, builtins)
  for name, builtin in pairs(builtins) do
    if builtin == value then
      return name
    end
  end
  return value
end

---@param value any
---@param error_prefix string
---@return string|shears.Criterion
function resolve_options.check_criterion(value, error_prefix)
  value = find_name(value, criteria)
  if arguments.is_plain_table(value) then
    value = arguments.parse_options(error_prefix .. ": criterion", value, CRITERION_FIELDS)
    if type(value.inputs) == "string" and value.inputs ~= "pairs" then
      errors.raise_expected(error_prefix .. ": criterion: inputs", 'true or "pairs"', value.inputs)
    end
    return value
  elseif type(value) == "string" and not criteria[value] then
    errors.raise_unknown(error_prefix, "criterion", value, maps.sorted_keys(criteria))
  end
  return arguments.check(error_prefix .. ": criterion", value, "string|function")
end

---@param value any
---@param error_prefix string
---@return string|shears.Pattern
function resolve_options.check_pattern(value, error_prefix)
  for _, name in ipairs(PATTERN_NAMES) do
    if value == name or (value ~= nil and value == patterns[name]) then
      return name
    end
  end
  local n, m = parse_pattern(value, ":")
  local height, width = parse_pattern(value, "x")
  if n and (n == 0 or n > m) then
    errors.raise_expected(error_prefix .. ": pattern", '"N:M" with N from 1 to M', value)
  elseif height == 0 or width == 0 then
    errors.raise_expected(error_prefix .. ": pattern", "blocks of at least one output and one input", value)
  elseif type(value) == "string" and not n and not height then
    errors.raise_unknown(error_prefix, "pattern", value, { "2:4", "16x1", table.unpack(PATTERN_NAMES) })
  end
  return arguments.check(error_prefix .. ": pattern", value, "string|function")
end

---@param value any
---@param error_prefix string
---@return string|shears.Scope
function resolve_options.check_scope(value, error_prefix)
  if type(value) == "string" and not scopes[value] then
    errors.raise_unknown(error_prefix, "scope", value, maps.sorted_keys(scopes))
  end
  return arguments.check(error_prefix .. ": scope", find_name(value, scopes), "string|function")
end

---@param value string|shears.Criterion
---@return shears.CriterionTable
function resolve_options.get_criterion(value)
  local criterion = criteria[value] or value
  return arguments.is_plain_table(criterion) and criterion or { score = criterion } --[[@as any]]
end

---Resolves a criterion, and calls its `prepare` callback on a copy of `targets`.
---@param value string|shears.Criterion
---@param targets shears.Target[]
---@return shears.CriterionTable
function resolve_options.prepare_criterion(value, targets)
  local criterion = resolve_options.get_criterion(value)
  if criterion.prepare then
    autograd.enable_grad(criterion.prepare, table.move(targets, 1, #targets, 1, {}))
  end
  return criterion
end

---@param value any a checked pattern
---@return shears.Pattern
function resolve_options.get_pattern(value)
  local pattern, first, second = patterns.n_of_m, parse_pattern(value, ":")
  if not first then
    pattern, first, second = patterns.blocks, parse_pattern(value, "x")
  end
  if not (first and second) then
    return patterns[value] or value
  end
  return function(target, scores)
    return pattern(target, scores, first, second)
  end
end

---Whether a criterion may read `target.grad`.
---@param criterion string|shears.Criterion
---@return boolean
function resolve_options.needs_gradient(criterion)
  return not (WITHOUT_GRADIENT[criterion] or PER_OUTPUT[criterion])
end

---Returns the sparsity of an N:M pattern, or nil for any other pattern.
---@param pattern any
---@return number?
function resolve_options.get_nm_sparsity(pattern)
  local n, m = parse_pattern(pattern, ":")
  return n and (m - n) / m
end

---Rejects a sparsity that the group's pattern or scope cannot reach.
---@param group shears.PrunerGroup
---@param sparsity any a number, or an array of them
---@param error_prefix string
function resolve_options.check_reachable(group, sparsity, error_prefix)
  local is_per_gate, limit = type(sparsity) == "table", resolve_options.get_nm_sparsity(group.pattern)
  local max_sparsity = is_per_gate and math.max(table.unpack(sparsity)) or sparsity
  if limit and max_sparsity > limit + 1e-9 then
    local message = '%s: the pattern "%s" removes at most %.4g of the weights, but the sparsity is %.4g'
    errors.fail(message, error_prefix, group.pattern, limit, max_sparsity)
  elseif is_per_gate and group.pattern == "channel" then
    errors.fail('%s: the pattern "channel" prunes all gates together, so it takes one sparsity', error_prefix)
  elseif is_per_gate and type(group.scope) == "string" then
    if group.scope ~= "layer" and group.scope ~= "gate" then
      errors.fail('%s: with a sparsity per gate, the scope cannot be "%s"', error_prefix, group.scope)
    end
    scopes.gate(group.targets, sparsity) -- rejects targets with a different gate count
  end
end

---Returns an error message if the group's built-in options are incompatible.
---@param group shears.PrunerGroup
---@return string?
function resolve_options.find_conflict(group)
  local criterion, pattern, scope = group.criterion, group.pattern, group.scope
  local is_n_of_m = resolve_options.get_nm_sparsity(pattern) ~= nil
  local spans_rows = pattern == "columns" or (parse_pattern(pattern, "x") or 1) > 1
  if pattern == "channel" and scope ~= "layer" and scope ~= "global" then
    return 'the pattern "channel" spans several tensors, so the scope must be "layer" or "global"'
  elseif pattern == "channel" and group.swap then
    return 'a channel regrown from 0 gets no gradient; use regrow = true with the pattern "channel"'
  elseif pattern == "channel" and not group.targets[1].model then
    return 'the pattern "channel" needs a model to trace, got a table of tensors'
  elseif is_n_of_m and scope == "erk" then
    return ('the pattern "%s" has a fixed sparsity, but the scope "erk" varies it'):format(pattern)
  elseif is_n_of_m and group.swap then
    return ('regrow.fraction would break the pattern "%s"; use regrow = true'):format(pattern)
  elseif scope == "row" and (spans_rows or pattern == "rows") then
    return ('the scope "row" ranks within one output, so it cannot use the pattern "%s"'):format(pattern)
  elseif PER_OUTPUT[criterion] and (is_n_of_m or pattern == "columns" or scope == "row") then
    return ('the criterion "%s" scores whole outputs, so it cannot rank inputs'):format(criterion)
  end
  return nil
end

return resolve_options
