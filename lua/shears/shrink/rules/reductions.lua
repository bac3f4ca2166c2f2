-- Rules of operators that combine elements along some dimensions, and preserve the others.
local RuleContext = require "shears.shrink.rule_context"
local list = require("shears.tensor.composite_helpers").to_array

local reductions = {}

local MIXED_REASON = "%s mixes them with each other"
local IS_STATISTIC = { amax = true, amin = true, mean = true, norm = true, sum = true }
local KEEPS_CONSTANTS = { amax = true, amin = true, mean = true }
local KEEPS_ZEROS = { sum = true, cumsum = true, prod = true, cumprod = true }

---@type shears.shrink.Rule
function reductions.opaque(ctx)
  for _, info in ipairs(ctx.operands) do
    ctx:pin_all(info, "they pass through %s, which shrinking does not understand")
  end
end

---Whether the call gathers a tensor's values at its own argmax or argmin, as `max` along a dimension does.
---@param ctx shears.shrink.RuleContext
---@return boolean
function reductions.is_extremum(ctx)
  local extremum = ctx.operator.name == "gather" and ctx.operands[2].extremum
  local input = ctx.args.input
  return extremum
      and extremum.source == input
      and extremum.dim == RuleContext.normalize_dim(input, ctx.args.dim)
    or false
end

---@type shears.shrink.Rule
function reductions.along_dim(ctx)
  local input, result, name = ctx.args.input, ctx.results[1], ctx.operator.name
  if reductions.is_extremum(ctx) then
    name = "amax"
  elseif ctx.operands[2] then
    return reductions.opaque(ctx)
  end
  local dims, is_reduced = ctx.args.dim and list(ctx.args.dim) or {}, {}
  for _, dim in ipairs(dims) do
    is_reduced[RuleContext.normalize_dim(input, dim)] = true
  end
  local result_dim = 0
  for dim = 1, #input.shape do
    local axis = input.axes[dim]
    if is_reduced[dim] or not dims[1] then
      if dims[1] and (name == "argmax" or name == "argmin") then
        result.extremum = { source = input, dim = dim } -- a use other than `is_extremum` pins the axis
      elseif IS_STATISTIC[name] then
        ctx:add_statistic(axis, MIXED_REASON)
      else
        ctx:pin(axis, MIXED_REASON)
      end
      result_dim = result_dim + (#result.shape == #input.shape and 1 or 0)
    else
      result_dim = result_dim + 1
      result.axes[result_dim] = KEEPS_CONSTANTS[name] and axis
        or KEEPS_ZEROS[name] and ctx:filter_constants(axis, 0)
        or RuleContext.with_constants(axis)
    end
  end
end

---@param amounts integer|integer[]|nil
---@return boolean
function reductions.has_nonzero(amounts)
  for _, amount in ipairs(list(amounts or {})) do
    if amount ~= 0 then
      return true
    end
  end
  return false
end
---Returns the only constant that a pooling or padding preserves, or nil if it preserves all constants.
---@param ctx shears.shrink.RuleContext
---@return number?
local function get_border_value(ctx)
  local args = ctx.args
  if ctx.operator.name == "pad" then
    return (args.mode or "constant") == "constant" and reductions.has_nonzero(args.pad) and (args.value or 0)
      or nil
  end
  local counts_padding = reductions.has_nonzero(args.padding) and args.count_include_pad ~= false
  return ctx.operator.name:find "^avg" and (counts_padding or args.divisor_override) and 0 or nil
end

---@type shears.shrink.Rule
function reductions.spatial(ctx)
  local input, border = ctx.args.input, get_border_value(ctx)
  local rank, amounts = #input.shape, ctx.args.pad and list(ctx.args.pad)
  for dim = 1, rank do
    local axis, from_end = input.axes[dim], rank - dim + 1
    if amounts and reductions.has_nonzero { amounts[2 * from_end - 1], amounts[2 * from_end] } then
      ctx:pin(axis, "%s pads the dimension that they lie along")
    elseif not amounts and from_end <= tonumber(ctx.operator.name:match "(%d)d$") then
      ctx:pin(axis, MIXED_REASON)
    else
      local reason = "they are constant, but not at the padded borders of %s"
      ctx.results[1].axes[dim] = border and ctx:filter_constants(axis, border, reason) or axis
      if ctx.results[2] then
        ctx.results[2].axes[dim] = RuleContext.with_constants(axis)
      end
    end
  end
end

---Returns the output channels of a normalized dimension. Those whose scale is zero are constant.
---@param ctx shears.shrink.RuleContext
---@param dim integer of the input
---@param parameter_dim integer the corresponding dimension of the weight and the bias
---@return shears.shrink.Axis?
local function normalize_axis(ctx, dim, parameter_dim)
  local weight, bias, axes, constants = ctx.args.weight, ctx.args.bias, {}, {}
  for index, info in ipairs(ctx.operands) do
    axes[index] = info.axes[index == 1 and dim or parameter_dim] or false
    ctx:add_statistic(axes[index] or nil, "%s normalizes across them, so each counts for the others")
    if index > 1 and info.usage then
      info.usage.is_maskable = true
    end
  end
  local axis = ctx.deps.approximate and ctx:couple(axes) or nil
  if axis and weight then
    for position = 1, #axis do
      if weight.axes[parameter_dim].constants[position] == 0 then
        constants[position] = not bias and 0 or bias.axes[parameter_dim].constants[position]
      end
    end
  end
  return RuleContext.with_constants(axis, constants)
end

---@type shears.shrink.Rule
function reductions.layer_norm(ctx)
  local input, result = ctx.args.input, ctx.results[1]
  local leading_count = #input.shape - #list(ctx.args.normalized_shape)
  for dim = 1, #input.shape do
    local axis, zeros = input.axes[dim], {}
    if dim > leading_count then
      result.axes[dim] = normalize_axis(ctx, dim, dim - leading_count)
    elseif axis then
      for position = 1, #axis do
        zeros[position] = axis.constants[position] and 0
      end
      result.axes[dim] = RuleContext.with_constants(axis, ctx.args.bias and {} or zeros)
      if dim == 2 and axis.reshape_choice then
        table.insert(ctx.deps.normalized_groups, axis)
      end
    end
  end
end

return reductions
