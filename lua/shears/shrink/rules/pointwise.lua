-- Rules of per-channel operators, which couple the channels of their arguments and propagate constants.
local RuleContext = require "shears.shrink.rule_context"
local core = require "shears.core"
local run = require "shears.graph.run"

local pointwise = {}

local AFFINE_OPERATORS = { add = true, sub = true, mul = true }

---Maps an operand to its dimension that corresponds to one dimension of the result.
---@alias shears.shrink.DimMap fun(info: shears.shrink.TensorInfo): integer? nil if it is broadcast

---@param info shears.shrink.TensorInfo
---@param dim integer?
---@param position integer
---@return number?
local function get_constant(info, dim, position)
  return info.uniform or (info.axes[dim] and info.axes[dim].constants[position])
end

---Runs the operator on vectors of per-channel constants, and keeps the results whose operands are all known.
---@param ctx shears.shrink.RuleContext
---@param size integer
---@param get_dim shears.shrink.DimMap
---@return table<integer, number>
local function evaluate_constants(ctx, size, get_dim)
  local vectors, is_unknown, unknown_count = {}, {}, 0
  for _, info in ipairs(ctx.operands) do
    local values, dim = {}, get_dim(info)
    for position = 1, size do
      local constant = get_constant(info, dim, position)
      unknown_count = unknown_count + ((constant or is_unknown[position]) and 0 or 1)
      values[position], is_unknown[position] = constant or 1, is_unknown[position] or not constant
    end
    if unknown_count == size then
      return {}
    end
    local is_scalar = info.tensor:numel() == 1 and not ctx.args.axis
    vectors[info] = is_scalar and info.tensor:reshape(1)
      or core.from_list(values, "float64"):to(info.tensor.dtype)
  end
  local args, constants = {}, {}
  for name, argument in pairs(ctx.args) do
    args[name] = name == "axis" and 1 or vectors[argument] or argument
  end
  local results = run.operator(ctx.operator.name, args)
  for position, value in ipairs(results:float():expand(size):tolist()) do
    if not is_unknown[position] and math.abs(value) < math.huge then
      constants[position] = value
    end
  end
  return constants
end

---@param ctx shears.shrink.RuleContext
---@param size integer
---@param get_dim shears.shrink.DimMap
---@return table<integer, number>
local function propagate_constants(ctx, size, get_dim)
  local name, input = ctx.operator.name, ctx.args.input
  if name == "dropout" then
    return input.axes[get_dim(input)].constants
  end
  local constants = evaluate_constants(ctx, size, get_dim)
  for _, info in ipairs(ctx.operands) do
    if name == "mul" or (name == "div" and info == input) then
      local dim = get_dim(info)
      for position = 1, size do
        constants[position] = get_constant(info, dim, position) == 0 and 0 or constants[position]
      end
    end
  end
  return constants
end

---@param ctx shears.shrink.RuleContext
---@param map_dim fun(info: shears.shrink.TensorInfo, dim: integer): integer? a `DimMap` for each result dimension
local function propagate_channels(ctx, map_dim)
  local result, is_uniform = ctx.results[1], not ctx.operator.random
  for dim, size in ipairs(result.shape) do
    local function get_dim(info)
      local operand_dim = map_dim(info, dim)
      return operand_dim and operand_dim >= 1 and info.shape[operand_dim] == size and operand_dim or nil
    end
    local axes = {}
    for _, info in ipairs(ctx.operands) do
      if get_dim(info) then
        axes[#axes + 1] = info.axes[get_dim(info)] or false
      end
    end
    local axis = ctx:couple(axes)
    result.axes[dim] = axis and RuleContext.with_constants(axis, propagate_constants(ctx, size, get_dim))
  end
  for _, info in ipairs(ctx.operands) do
    is_uniform = is_uniform and info.uniform ~= nil
    result.usage = result.is_fixed and (result.usage or info.usage) or nil
    if info.usage and AFFINE_OPERATORS[ctx.operator.name] and not result.is_fixed then
      info.usage.is_maskable = true
    end
  end
  if is_uniform and result.is_fixed and result.tensor:numel() > 0 and ctx.node.name == ctx.operator.name then
    result.uniform = result.tensor:float():amax():item()
  end
end

---@type shears.shrink.Rule
function pointwise.elementwise(ctx)
  local rank = #ctx.results[1].shape
  propagate_channels(ctx, function(info, dim)
    return dim - rank + #info.shape
  end)
end

---Elementwise, with a scale and a zero point for all, or for each position along `axis`.
---@type shears.shrink.Rule
function pointwise.quantized(ctx)
  local input = ctx.args.input
  local axis = ctx.args.axis and RuleContext.normalize_dim(input, ctx.args.axis)
  propagate_channels(ctx, function(info, dim)
    return info == input and dim or dim == axis and 1 or nil
  end)
end

---Computes the constant output of a BatchNorm for one channel, if there is one.
---@param ctx shears.shrink.RuleContext
---@param position integer
---@return number? constant
---@return boolean? depends_on_mode
local function normalize_constant(ctx, position)
  local args, input = ctx.args, get_constant(ctx.args.input, 2, position)
  local function get_entry(name)
    return args[name] and get_constant(args[name], 1, position)
  end
  local scale, shift = not args.weight and 1 or get_entry "weight", not args.bias and 0 or get_entry "bias"
  if scale == 0 or (input and (args.training or not args.running_mean)) then
    return shift
  end
  local mean, variance = get_entry "running_mean", get_entry "running_var"
  if not (input and scale and shift and mean and variance) then
    return nil
  end
  -- In training, subtracting the batch mean cancels a constant input.
  local offset = (input - mean) / math.sqrt(variance + (args.eps or 1e-5)) * scale
  if ctx:get_module().training and math.abs(offset) > 1e-6 then
    return nil, true
  end
  return math.abs(offset) < math.huge and shift + offset or nil
end

---@type shears.shrink.Rule
function pointwise.normalized(ctx)
  local input, axes, constants = ctx.args.input, {}, {}
  for index, info in ipairs(ctx.operands) do
    axes[index] = info.axes[info == input and 2 or 1] or false
    if info.usage and (info == ctx.args.weight or info == ctx.args.bias) then
      info.usage.is_maskable = true
    end
  end
  for dim = 1, #input.shape do
    if dim ~= 2 then
      ctx:pin(input.axes[dim], "%s normalizes across them in training")
    end
  end
  local mean = ctx.args.running_mean
  if input.biasless_producer and mean and mean.is_slot and not mean.usage.slot:has_links() then
    input.biasless_producer.running_mean = mean.usage
  end
  local axis = ctx:couple(axes)
  for position, unit in ipairs(axis or {}) do
    local depends_on_mode
    constants[position], depends_on_mode = normalize_constant(ctx, position)
    if depends_on_mode then
      local reason =
        "%s gives another constant in training than in evaluation: call model:eval() to fold that"
      table.insert(ctx.deps.constant_losses, { unit = unit, reason = reason:format(ctx:get_label()) })
    end
  end
  ctx.results[1].axes[2] = RuleContext.with_constants(axis, constants)
end

return pointwise
