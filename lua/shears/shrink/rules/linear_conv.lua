-- Rules of operators whose weight maps input channels to output channels.
local RuleContext = require "shears.shrink.rule_context"
local core = require "shears.core"
local reductions = require "shears.shrink.rules.reductions"

local linear_conv = {}

---@class shears.shrink.Product
---@field input shears.shrink.Axis?
---@field rows shears.shrink.Axis?
---@field weight shears.shrink.TensorInfo
---@field values shears.Tensor the weight as [groups, rows, columns, kernel positions]
---@field bias shears.shrink.TensorInfo?
---@field unfoldable_reason string? why a constant input adds different amounts at different output positions
---@field dim integer? the result's dimension of `rows`
---@field is_tied boolean? each row is coupled to its input channel, so there is no reader

---Marks `rows` as the output channels of `weight`.
---@param ctx shears.shrink.RuleContext
---@param weight shears.shrink.TensorInfo
---@param rows shears.shrink.Axis?
function linear_conv.mark_outputs(ctx, weight, rows)
  local usage = weight.usage
  if not (usage and rows) then
    return
  end
  for dim, axis in pairs(usage.axes) do
    if rows[1] >= axis[1] and rows[1] <= axis[#axis] then
      usage.output_dim, usage.is_maskable = usage.output_dim or dim, true
      for _, unit in ipairs(rows) do
        ctx.units.is_output[ctx.units:find_root(unit)] = true
      end
    end
  end
end

---@param bias shears.shrink.TensorInfo?
---@param rows integer
---@return string?
local function check_bias_foldable(bias, rows)
  if not bias then
    return "it has no bias"
  elseif not bias.is_slot or bias.tensor:numel() ~= rows then
    return "its bias is computed"
  end
  local slot = bias.usage.slot
  return (slot:has_links() or slot:get_quantizer()) and "its bias is parametrized" or nil
end

---Multiplies each group's matrix by its part of `values`.
---@param matrix shears.Tensor [groups, rows, columns]
---@param values number[] one per column, concatenated over the groups
---@return shears.Tensor
function linear_conv.multiply_vector(matrix, values)
  return matrix:matmul(core.from_list(values, "float32"):reshape(#matrix, -1, 1)):flatten()
end

---Cached, since the results are as large as the weight and an unrolled loop uses them in every iteration.
---@param deps shears.shrink.DependencyGraph
---@param values shears.Tensor
---@return shears.Tensor connectivity
---@return shears.Tensor gains
local function summarize_weight(deps, values)
  local storage, _, offset, strides = core.get_layout(values)
  local layout = ("%d %s %s"):format(offset, values.shape, table.concat(strides, " "))
  deps.weight_cache[storage] = deps.weight_cache[storage] or {}
  local entry = deps.weight_cache[storage][layout]
  if not entry then
    local floats = values:float()
    entry = { connectivity = floats:ne(0):any(4):float(), gains = floats:sum(4), storage_owner = values }
    deps.weight_cache[storage][layout] = entry
  end
  return entry.connectivity, entry.gains
end

---Records that a weight reads `product.input`, and returns the constants among its outputs.
---@param ctx shears.shrink.RuleContext
---@param product shears.shrink.Product
---@return table<integer, number>
function linear_conv.add_reader(ctx, product)
  local input, bias, usage = product.input, product.bias, product.weight.usage
  local unfoldable_reason = product.unfoldable_reason
  local connectivity, gains = summarize_weight(ctx.deps, product.values)
  for _, info in ipairs { product.weight, bias } do
    if info.usage then
      info.usage.is_maskable = true
    end
  end
  if input and not product.is_tied then
    local reader = { axis = input, rows = product.rows, connectivity = connectivity, gains = gains }
    reader.name, reader.result = usage and usage.name or ctx:get_label(), ctx.results[1]
    reader.unfoldable_reason = unfoldable_reason or check_bias_foldable(bias, #gains * gains.shape[2])
    if bias and not reader.unfoldable_reason then
      reader.bias = bias.usage
    end
    reader.result.biasless_producer = not (bias or unfoldable_reason) and product.dim == 2 and reader or nil
    table.insert(ctx.deps.readers, reader)
    if usage and usage.output_dim then
      usage.input_dim = 3 - usage.output_dim
    elseif usage and not product.rows then -- a single output channel
      usage.input_dim = usage.axes[2] and 2 or 1
    end
  end

  local input_constants, is_varying, constants = {}, {}, {}
  for column = 1, #connectivity * connectivity.shape[3] do
    local constant = input and input.constants[column]
    if constant and constant ~= 0 and unfoldable_reason then
      local reason = ("they are constant, but not after %s: %s"):format(ctx:get_label(), unfoldable_reason)
      table.insert(ctx.deps.constant_losses, { unit = assert(input)[column], reason = reason })
      constant = nil
    end
    input_constants[column], is_varying[column] = constant or 0, constant and 0 or 1
  end
  local offsets = bias and bias.tensor:flatten() or 0
  local sums = (linear_conv.multiply_vector(gains, input_constants) + offsets):tolist()
  for row, count in ipairs(linear_conv.multiply_vector(connectivity, is_varying):tolist()) do
    if count == 0 and math.abs(sums[row]) < math.huge then
      constants[row] = sums[row]
    end
  end
  return constants
end

---Whether all the tensors are nonempty and independent of the model's input.
---@param ... shears.shrink.TensorInfo?
---@return boolean
function linear_conv.are_fixed(...)
  for _, info in pairs { ... } do
    if not info.is_fixed or info.tensor:numel() == 0 then
      return false
    end
  end
  return true
end

---Applies `weight` along dimension `dim` of `input`.
---@param ctx shears.shrink.RuleContext
---@param input shears.shrink.TensorInfo
---@param dim integer
---@param weight shears.shrink.TensorInfo
---@param row_dim integer the weight's dimension of outputs
local function apply_matrix(ctx, input, dim, weight, row_dim)
  local result, rows, bias = ctx.results[1], weight.axes[row_dim], ctx.args.bias
  local matrix = row_dim == 1 and weight.tensor or weight.tensor:t()
  ctx:couple { input.axes[dim] or false, weight.axes[3 - row_dim] or false }
  if bias and bias.tensor:numel() > 1 then
    ctx:couple { rows or false, bias.axes[1] or false }
  end
  linear_conv.mark_outputs(ctx, weight, rows)
  for other = 1, #input.shape do
    result.axes[other] = RuleContext.with_constants(input.axes[other])
  end
  local product = { input = input.axes[dim], rows = rows, weight = weight, bias = bias }
  product.values, product.dim = matrix:unsqueeze(1):unsqueeze(-1), dim
  result.axes[dim] = RuleContext.with_constants(rows, linear_conv.add_reader(ctx, product))
end

---@type table<string, shears.shrink.Rule>
local RULES = {}

function RULES.linear(ctx)
  local input, weight, bias = ctx.args.input, ctx.args.weight, ctx.args.bias
  if not linear_conv.are_fixed(weight, bias) or #weight.shape ~= 2 or (bias and #bias.shape > 1) then
    return reductions.opaque(ctx)
  end
  apply_matrix(ctx, input, #input.shape, weight, 1)
end

---A product of two computed tensors, as in attention. Only the contracted dimension is pinned.
---@param ctx shears.shrink.RuleContext
---@param left shears.shrink.TensorInfo
---@param right shears.shrink.TensorInfo
local function apply_batched_matmul(ctx, left, right)
  local result = ctx.results[1]
  local rank, reason = #result.shape, "%s sums over them"
  ctx:pin(left.axes[#left.shape], reason)
  ctx:pin(right.axes[#right.shape - 1], reason)
  -- The widths of queries, keys and values: in a reshape to [heads, -1], the heads go instead.
  for _, axis in pairs { left.axes[#left.shape], right.axes[#right.shape - 1], right.axes[#right.shape] } do
    local choice = axis.reshape_choice
    if choice and choice.is_rewritable then
      ctx.deps:exclude_reshape_dim(choice.node, choice.dim)
    end
  end
  result.axes[rank - 1] = ctx:filter_constants(left.axes[#left.shape - 1], 0)
  result.axes[rank] = ctx:filter_constants(right.axes[#right.shape], 0)
  for dim = 1, rank - 2 do
    local axes, zeros = {}, {}
    for _, info in ipairs { left, right } do
      local operand_dim = dim - rank + #info.shape
      if operand_dim >= 1 and info.shape[operand_dim] == result.shape[dim] then
        axes[#axes + 1] = info.axes[operand_dim] or false
      end
    end
    local first = ctx:couple(axes)
    for position in ipairs(first or {}) do
      if axes[1].constants[position] == 0 or axes[#axes].constants[position] == 0 then
        zeros[position] = 0
      end
    end
    result.axes[dim] = RuleContext.with_constants(first, zeros)
  end
end

function RULES.matmul(ctx)
  local left, right = ctx.args.input, ctx.args.other
  if #right.shape == 2 and linear_conv.are_fixed(right) and not left.is_fixed then
    apply_matrix(ctx, left, #left.shape, right, 2)
  elseif #left.shape == 2 and linear_conv.are_fixed(left) and not right.is_fixed then
    apply_matrix(ctx, right, math.max(#right.shape - 1, 1), left, 1)
  elseif #left.shape >= 2 and #right.shape >= 2 then
    apply_batched_matmul(ctx, left, right)
  else
    reductions.opaque(ctx)
  end
end

function RULES.embedding(ctx)
  local weight, result = ctx.args.weight, ctx.results[1]
  ctx:pin_all(ctx.args.input, "%s takes them as indices")
  ctx:pin(weight.axes[1], "%s picks among them by position")
  linear_conv.mark_outputs(ctx, weight, weight.axes[2])
  result.axes[#result.shape] = weight.axes[2]
end

---@param axis integer[]
---@param count integer
---@return integer[][]
local function split_blocks(axis, count)
  local blocks, size = {}, #axis // count
  for block = 1, count do
    blocks[block] = table.move(axis, (block - 1) * size + 1, block * size, 1, {})
  end
  return blocks
end

---Returns the channels of dimension 2 of a convolution weight, concatenated over the groups.
---@param ctx shears.shrink.RuleContext
---@param weight shears.shrink.TensorInfo
---@param groups integer
---@return shears.shrink.Axis?
local function get_column_axis(ctx, weight, groups)
  local rows, weight_axis, usage = weight.axes[1], weight.axes[2], weight.usage
  if groups == 1 or not rows then
    return weight_axis
  end
  local columns = { constants = {} }
  if not weight_axis then -- depthwise: only whole groups are removed
    for group, block in ipairs(split_blocks(rows, groups)) do
      columns[group] = block[1]
      for _, unit in ipairs(block) do
        ctx.units:join(block[1], unit)
      end
    end
    return columns
  elseif usage and weight.is_slot and (usage.groups or groups) == groups then
    usage.axes[2] = usage.groups and usage.axes[2] or ctx.units:create_axis(groups * #weight_axis)
    columns, usage.groups = usage.axes[2], groups
    ctx:pin(weight_axis, "%s shares its weight with a layer of other groups")
  else
    for position = 1, groups * #weight_axis do
      columns[position] = weight_axis[(position - 1) % #weight_axis + 1]
    end
  end
  ctx:add_balance(split_blocks(rows, groups))
  ctx:add_balance(split_blocks(columns, groups))
  return columns
end

---@param ctx shears.shrink.RuleContext
---@return string?
local function check_borders_foldable(ctx)
  if ctx.operator.name:find "transpose" then
    return "the positions of a transposed convolution's output see different parts of its kernel"
  end
  return reductions.has_nonzero(ctx.args.padding) and "its padded borders see less of the constant" or nil
end

---@type shears.shrink.Rule
local function apply_convolution(ctx)
  local input, weight, bias = ctx.args.input, ctx.args.weight, ctx.args.bias
  local groups = ctx.args.groups or 1
  if not linear_conv.are_fixed(weight, bias) then
    return reductions.opaque(ctx)
  end
  local channel_dim = #input.shape - #weight.shape + 2
  for dim = 3, #weight.shape do
    ctx:pin(weight.axes[dim], "%s has them as positions of its kernel")
    ctx:pin(input.axes[dim - 2 + channel_dim], "%s slides along them")
  end
  local values = weight.tensor:reshape(groups, weight.shape[1] // groups, weight.shape[2], -1)
  local rows, columns = weight.axes[1], get_column_axis(ctx, weight, groups)
  if ctx.operator.name:find "transpose" then
    rows, columns, values = columns, rows, values:transpose(2, 3)
  end
  ctx:couple { input.axes[channel_dim] or false, columns or false }
  if bias then
    ctx:couple { rows or false, bias.axes[1] or false }
  end
  local is_depthwise = groups > 1 and weight.shape[2] == 1
  if not is_depthwise then
    linear_conv.mark_outputs(ctx, weight, rows)
  elseif weight.usage then
    weight.usage.is_depthwise = true
  end
  local product = { rows = rows, weight = weight, values = values, bias = bias, is_tied = is_depthwise }
  product.input, product.dim = input.axes[channel_dim], channel_dim
  product.unfoldable_reason = check_borders_foldable(ctx)
  ctx.results[1].axes[1] = RuleContext.with_constants(input.axes[1])
  ctx.results[1].axes[channel_dim] = RuleContext.with_constants(rows, linear_conv.add_reader(ctx, product))
end

---@type shears.shrink.Rule
function linear_conv.weighted(ctx)
  local name = ctx.operator.name
  return (RULES[name] or name:find "^conv" and apply_convolution or reductions.opaque)(ctx)
end

return linear_conv
