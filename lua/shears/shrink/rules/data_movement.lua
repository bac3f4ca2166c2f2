-- Rules of operators that move, select or repeat elements. Each channel keeps its unit and its constant.
local RuleContext = require "shears.shrink.rule_context"
local list = require("shears.tensor.composite_helpers").to_array
local maps = require "shears.base.maps"
local reductions = require "shears.shrink.rules.reductions"

local data_movement = {}

---@type table<string, fun(ctx: shears.shrink.RuleContext, input: shears.shrink.TensorInfo, result: table)>
local RULES = {}

---Consecutive input and result dimensions, none of size 1, that span the same elements.
---@alias shears.shrink.DimGroup {from: integer[], to: integer[], size: integer}

---@param from integer[] a shape
---@param to integer[] a shape with the same nonzero element count
---@return shears.shrink.DimGroup[]
local function match_dim_groups(from, to)
  local groups, source, target, size, target_size = {}, 0, 0, 1, 1
  while source < #from or target_size < size do
    if size <= target_size then
      source = source + 1
      if from[source] > 1 then
        if size == target_size then
          groups[#groups + 1] = { from = {}, to = {}, size = 1 }
        end
        local group = groups[#groups]
        group.from[#group.from + 1], group.size, size = source, group.size * from[source], size * from[source]
      end
    else
      target = target + 1
      target_size = target_size * to[target]
      if to[target] > 1 then
        table.insert(groups[#groups].to, target)
      end
    end
  end
  return groups
end

---The row-major stride of `dim` among `dims`.
---@param shape integer[]
---@param dims integer[]
---@param dim integer
---@return integer
local function compute_stride(shape, dims, dim)
  local stride = 1
  for _, other in ipairs(dims) do
    stride = stride * (other > dim and shape[other] or 1)
  end
  return stride
end

---Selects the result dimension that shrinks when a reshape splits the channels: one that matches them
---exactly, else the one passed as -1, else the first (the heads in [heads, width]). A dimension that is
---indexed later (the 3 in [3, heads, width]) is skipped. The -1 in a file's shape is not preferred.
---@param ctx shears.shrink.RuleContext
---@param group shears.shrink.DimGroup
---@param source integer the input's channel dimension
---@return integer
local function select_target_dim(ctx, group, source)
  local input, shape, callee = ctx.args.input, ctx.results[1].shape, ctx.origin and ctx.origin.callee
  local sizes = list(ctx.args.sizes or type(callee) ~= "table" and ctx.args.shape or {})
  local offset = ctx.args.sizes and RuleContext.normalize_dim(input, ctx.args.dim) - 1 or 0
  local excluded_dims = ctx.deps.excluded_dims[ctx.node] or {}
  local stride = compute_stride(input.shape, group.from, source)
  local inferred_dim, first
  for _, dim in ipairs(group.to) do
    if shape[dim] == input.shape[source] and compute_stride(shape, group.to, dim) == stride then
      return dim
    elseif not excluded_dims[dim] then
      inferred_dim, first = sizes[dim - offset] == -1 and dim or inferred_dim, first or dim
    end
  end
  return inferred_dim or first or group.to[1]
end

---Selects the one input dimension of `group` whose channels are tracked, and pins the others.
---@param ctx shears.shrink.RuleContext
---@param group shears.shrink.DimGroup
---@return integer?
local function select_source_dim(ctx, group)
  local axes, source_dim = ctx.args.input.axes, nil
  for _, dim in ipairs(group.from) do
    for _, unit in ipairs(axes[dim] or {}) do
      source_dim = source_dim or (ctx.units:is_removable(unit) and dim) or nil
    end
  end
  for _, dim in ipairs(group.from) do
    source_dim = source_dim or (axes[dim] and dim)
    if dim ~= source_dim then
      ctx:pin(axes[dim], "%s merges them with another dimension of channels")
    end
  end
  return source_dim
end

---@param ctx shears.shrink.RuleContext
---@param group shears.shrink.DimGroup
---@param source integer
---@param target integer
---@return shears.shrink.Axis
local function reshape_axis(ctx, group, source, target)
  local input, shape = ctx.args.input, ctx.results[1].shape
  local from, axis = input.axes[source], { constants = {} }
  axis.reshape_choice = from.reshape_choice
  if group.to[2] then
    local is_rewritable = ctx.deps.model.default_ports ~= nil
      or ctx.origin ~= nil and ctx.origin.kind ~= "module"
    axis.reshape_choice =
      { node = ctx.node, dim = target, is_rewritable = is_rewritable, span = #from // shape[target] }
  end
  local from_stride = compute_stride(input.shape, group.from, source)
  local to_stride = compute_stride(shape, group.to, target)
  local element = 0
  while element < group.size do
    local old_index, new_index = element // from_stride % #from + 1, element // to_stride % shape[target] + 1
    if not axis[new_index] then
      axis[new_index], axis.constants[new_index] = from[old_index], from.constants[old_index]
    elseif not ctx.is_discarded then
      ctx.units:join(axis[new_index], from[old_index])
      if axis.constants[new_index] ~= from.constants[old_index] then
        axis.constants[new_index] = nil
      end
    end
    element = element + math.min(from_stride - element % from_stride, to_stride - element % to_stride)
  end
  return axis
end

function RULES.reshape(ctx, input, result)
  if input.tensor:numel() == 0 then
    return reductions.opaque(ctx)
  end
  for _, group in ipairs(match_dim_groups(input.shape, result.shape)) do
    local source = select_source_dim(ctx, group)
    if source then
      local target = select_target_dim(ctx, group, source)
      result.axes[target] = #group.from + #group.to == 2 and input.axes[source]
        or reshape_axis(ctx, group, source, target)
    end
  end
end

for _, name in ipairs { "view", "flatten", "unflatten", "squeeze", "unsqueeze" } do
  RULES[name] = RULES.reshape
end

function RULES.permute(ctx, input, result)
  for index, dim in ipairs(list(ctx.args.dims)) do
    result.axes[index] = input.axes[RuleContext.normalize_dim(input, dim)]
  end
end

function RULES.transpose(ctx, input, result)
  local dim0 = RuleContext.normalize_dim(input, ctx.args.dim0)
  local dim1 = RuleContext.normalize_dim(input, ctx.args.dim1)
  maps.merge(result.axes, input.axes)
  result.axes[dim0], result.axes[dim1] = input.axes[dim1], input.axes[dim0]
end

---Creates an axis for a uniform tensor, such as an initial state, so that it shrinks with coupled axes.
---@param ctx shears.shrink.RuleContext
---@param size integer
---@param value number?
---@return shears.shrink.Axis?
local function create_uniform_axis(ctx, size, value)
  if not value or size <= 1 then
    return nil
  end
  local axis = ctx.units:create_axis(size)
  for position = 1, size do
    axis.constants[position] = value
  end
  return axis
end

---The copies of a broadcast dimension are equal, so any of them can go: they are the query heads that share a key.
function RULES.expand(ctx, input, result)
  for dim, size in ipairs(result.shape) do
    local input_dim = dim - #result.shape + #input.shape
    result.axes[dim] = input.axes[input_dim] or create_uniform_axis(ctx, size, input.uniform)
    if not result.axes[dim] and size > 1 and (input_dim < 1 or input.shape[input_dim] == 1) then
      result.axes[dim] = ctx.units:create_axis(size)
    end
  end
end

---@type shears.shrink.Rule
function data_movement.full(ctx)
  local result = ctx.results[1]
  result.uniform = tonumber(ctx.args.fill_value)
  for dim, size in ipairs(result.shape) do
    result.axes[dim] = create_uniform_axis(ctx, size, result.uniform)
  end
end

---Returns the dimension of a `narrow` or `slice`, and the 1-based start of its range.
---@param ctx shears.shrink.RuleContext
---@return integer dim
---@return integer first
function data_movement.get_range_start(ctx)
  local args = ctx.args
  local dim, first = RuleContext.normalize_dim(args.input, args.dim), args.start or args.first or 1
  return dim, math.max(first < 0 and args.input.shape[dim] + 1 + first or first, 1)
end

local INDEXED_REASON = "%s picks among them by position"

---Records that `axis` is indexed, so that the reshape that created it chooses another dimension.
---@param ctx shears.shrink.RuleContext
---@param axis shears.shrink.Axis?
local function record_selection(ctx, axis)
  if axis and axis.reshape_choice and not ctx.is_discarded then
    ctx.deps:exclude_reshape_dim(axis.reshape_choice.node, axis.reshape_choice.dim)
  end
end

function RULES.narrow(ctx, input, result)
  local axis_dim, first = data_movement.get_range_start(ctx)
  maps.merge(result.axes, input.axes)
  result.axes[axis_dim] = nil
  local input_axis, part = input.axes[axis_dim], { constants = {} }
  if input_axis and (ctx.args.step or 1) ~= 1 then
    ctx:pin(input_axis, INDEXED_REASON)
  elseif input_axis then
    for position = 1, result.shape[axis_dim] do
      local source = first + position - 1
      part[position], part.constants[position] = input_axis[source], input_axis.constants[source]
    end
    if #part > 1 then
      result.axes[axis_dim] = part
    elseif #part == 1 then
      ctx:pin(part, INDEXED_REASON)
      record_selection(ctx, input_axis)
    end
  end
end
RULES.slice = RULES.narrow

function RULES.select(ctx, input, result)
  local axis_dim = RuleContext.normalize_dim(input, ctx.args.dim)
  for dim = 1, #input.shape do
    if dim == axis_dim then
      ctx:pin(input.axes[dim], INDEXED_REASON)
      record_selection(ctx, input.axes[dim])
    else
      result.axes[dim > axis_dim and dim + math.min(#result.shape - #input.shape, 0) or dim] = input.axes[dim]
    end
  end
  for index = 2, #ctx.operands do
    ctx:pin_all(ctx.operands[index], "%s takes them as indices")
  end
end
RULES.index_select = RULES.select

function RULES.unfold(ctx, input, result)
  local axis_dim = RuleContext.normalize_dim(input, ctx.args.dimension)
  ctx:pin(input.axes[axis_dim], INDEXED_REASON)
  maps.merge(result.axes, input.axes)
  result.axes[axis_dim] = nil
end

---@param ctx shears.shrink.RuleContext
---@param parts shears.shrink.TensorInfo[]
---@param dim integer
---@return shears.shrink.Axis?
local function concat_axes(ctx, parts, dim)
  local axis, has_channels = { constants = {} }, false
  for _, part in ipairs(parts) do
    has_channels = has_channels or part.axes[dim] ~= nil
  end
  if not has_channels then
    return nil
  end
  for _, part in ipairs(parts) do
    local part_axis = part.axes[dim]
    if not part_axis then
      part_axis = ctx.units:create_axis(part.shape[dim])
      ctx:pin(part_axis, "%s puts a tensor that cannot be cut in their place")
    end
    for position, unit in ipairs(part_axis) do
      axis[#axis + 1] = unit
      axis.constants[#axis] = part_axis.constants[position]
    end
  end
  return axis
end

---@param ctx shears.shrink.RuleContext
---@param parts shears.shrink.TensorInfo[]
---@param dim integer
---@return shears.shrink.Axis?
local function couple_axes(ctx, parts, dim)
  local axes, constants = {}, {}
  for index, part in ipairs(parts) do
    axes[index] = part.axes[dim] or false
  end
  local first = ctx:couple(axes)
  for position in ipairs(first or {}) do
    constants[position] = axes[1].constants[position]
    for _, axis in ipairs(axes) do
      if axis.constants[position] ~= constants[position] then
        constants[position] = nil
      end
    end
  end
  return RuleContext.with_constants(first, constants)
end

function RULES.cat(ctx, _, result)
  local axis_dim, parts = RuleContext.normalize_dim(result, ctx.args.dim or 1), {}
  for _, part in ipairs(ctx.operands) do
    if #part.shape == #result.shape then
      parts[#parts + 1] = part
    end
  end
  for dim = 1, #result.shape do
    result.axes[dim] = (dim == axis_dim and concat_axes or couple_axes)(ctx, parts, dim)
  end
end

---@type shears.shrink.Rule
function data_movement.rearranged(ctx)
  local rule, input, result = RULES[ctx.operator.name], ctx.args.input, ctx.results[1]
  if not rule then
    return reductions.opaque(ctx)
  elseif input then
    result.uniform, result.usage = input.uniform, input.usage
  end
  rule(ctx, input, result)
end

return data_movement
