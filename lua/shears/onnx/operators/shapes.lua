-- Shapes, constants, and the operators that rearrange elements.
local arrays = require "shears.base.arrays"
local common = require "shears.onnx.operators.common"
local composite_helpers = require "shears.tensor.composite_helpers"
local core = require "shears.core"
local fail = require("shears.base.errors").fail
local tensors = require "shears.onnx.tensors"
local tracer = require "shears.tensor.tracer"

local ops, to_dim, to_list = core.ops, common.to_dim, common.to_list

---@type table<string, shears.onnx.Definition>
local M = {}

local AXES = { "axes", "integers?" }

---Adds `size` to a negative `index`, and clamps the result to [`lowest`, `highest`].
---@param index integer
---@param size integer
---@param lowest integer
---@param highest integer
---@return integer
local function clamp_index(index, size, lowest, highest)
  return math.max(lowest, math.min(highest, index < 0 and index + size or index))
end

M.Constant = {
  inputs = { 0, 0 },
  attributes = {
    { "value", "tensor?" },
    { "value_float", "any?", field = "f" },
    { "value_floats", "array?", field = "floats" },
    { "value_int", "integer?" },
    { "value_ints", "integers?" },
  },
  prepare = function(a)
    return not next(a) and "the value attribute is missing" or nil
  end,
  run = function(a)
    local floats = a.value_float or a.value_floats
    return a.value
      or floats and core.from_list(floats, "float32")
      or common.to_int64(a.value_int or a.value_ints)
  end,
}

M.ConstantOfShape = {
  inputs = { 1, 1 },
  attributes = { { "value", "tensor?" } },
  run = function(a, shape)
    local dtype = a.value and a.value.dtype or "float32"
    return ops.full(to_list(shape), a.value and core.item(a.value) or 0, dtype)
  end,
}

M.Shape = {
  inputs = { 1, 1 },
  attributes = { { "start", "integer", 0 }, { "end", "integer", math.maxinteger } },
  run = function(a, x)
    local rank = x:dim()
    local start, stop = clamp_index(a.start, rank, 0, rank), clamp_index(a["end"], rank, 0, rank)
    local sizes = { table.unpack(x.shape, start + 1, stop) }
    if not (sizes[1] and tracer.get_recorder()) then
      return common.to_int64(sizes)
    end
    return ops.cat(arrays.map(sizes, function(size) -- a trace generalizes scalar arguments, not tensors
      return ops.full({ 1 }, size, "int64")
    end))
  end,
}

M.Size = {
  inputs = { 1, 1 },
  run = function(_, x)
    return ops.full({}, x:numel(), "int64")
  end,
}

M.Range = {
  inputs = { 3, 3 },
  attributes = { { "stash_type", "integer?" } }, -- the range is computed in float64
  run = function(_, start, limit, delta)
    local first, last = common.to_scalar(start, "numbers"), common.to_scalar(limit, "numbers")
    local step = common.to_scalar(delta, "numbers")
    return ops.arange(first, (last - first) * step < 0 and first or last, step, start.dtype)
  end,
}

M.EyeLike = {
  inputs = { 1, 1 },
  attributes = { { "dtype", "integer?" }, { "k", "integer", 0 } },
  prepare = function(a)
    a.result_type = a.dtype and tensors.get_dtype(a.dtype)
  end,
  run = function(a, x)
    return ops.full(x.shape, 1, a.result_type or x.dtype):triu(a.k):tril(a.k)
  end,
}

M.Trilu = {
  inputs = { 1, 2 },
  attributes = { { "upper", "count", 1 } },
  run = function(a, x, k)
    return (a.upper ~= 0 and ops.triu or ops.tril)(x, common.to_scalar(k) or 0)
  end,
}

M.Reshape = {
  inputs = { 2, 2 },
  attributes = { { "allowzero", "count", 0 } },
  run = function(a, x, shape)
    local sizes = to_list(shape)
    for dim, size in ipairs(sizes) do
      sizes[dim] = size == 0 and a.allowzero == 0 and x:size(dim) or size
    end
    return x:reshape(sizes)
  end,
}

M.Flatten = {
  inputs = { 1, 1 },
  attributes = { { "axis", "integer", 1 } },
  run = function(a, x)
    local rank = x:dim()
    local leading = a.axis == rank and rank or to_dim(a.axis, rank) - 1
    if leading == 1 and rank > 1 then
      return x:flatten(2)
    end
    return x:reshape(arrays.product(x.shape, 1, leading), arrays.product(x.shape, leading + 1, rank))
  end,
}

M.Squeeze = {
  inputs = { 1, 2 },
  attributes = { AXES },
  run = function(a, x, axes)
    local dims = common.to_dims(to_list(axes) or a.axes or {}, x:dim())
    for _, dim in ipairs(dims) do
      if x.shape[dim] ~= 1 then
        fail("Squeeze: expected size 1 on axis %d, got shape %s", dim - 1, x.shape)
      end
    end
    return x:squeeze(dims[1] and dims)
  end,
}

M.Unsqueeze = {
  inputs = { 1, 2 },
  attributes = { AXES },
  run = function(a, x, axes)
    axes = to_list(axes) or a.axes or {}
    local dims = common.to_dims(axes, x:dim() + #axes)
    table.sort(dims)
    for _, dim in ipairs(dims) do
      x = x:unsqueeze(dim)
    end
    return x
  end,
}

M.Transpose = {
  inputs = { 1, 1 },
  attributes = { { "perm", "integers?" } },
  run = function(a, x)
    return a.perm and x:permute(common.to_dims(a.perm, x:dim())) or x.T
  end,
}

M.Expand = {
  inputs = { 2, 2 },
  run = function(_, x, shape)
    return x:expand(composite_helpers.broadcast_shape("Expand", x, { shape = to_list(shape) } --[[@as any]]))
  end,
}

M.Tile = {
  inputs = { 2, 2 },
  run = function(_, x, repeats)
    return x:tile(to_list(repeats))
  end,
}

M.Concat = {
  inputs = { 1, common.VARIADIC },
  attributes = { { "axis", "integer" } },
  run = function(a, x, ...)
    return ... and ops.cat({ x, ... }, to_dim(a.axis, x:dim())) or x
  end,
}

M.Split = {
  inputs = { 1, 2 },
  outputs = common.VARIADIC,
  attributes = { { "axis", "integer", 0 }, { "split", "integers?" }, { "num_outputs", "size?" } },
  prepare = function(a, node)
    a.parts = node.output_count
  end,
  run = function(a, x, split)
    local dim = to_dim(a.axis, x:dim())
    local sizes, total = to_list(split) or a.split, x.shape[dim]
    if not sizes then
      local size = (total + a.parts - 1) // a.parts
      sizes = common.fill_array(a.parts, size)
      sizes[a.parts] = total - size * (a.parts - 1)
    elseif #sizes ~= a.parts then
      fail("Split: expected a size for each of its %d outputs, got %d", a.parts, #sizes)
    end
    return table.unpack(x:split(sizes, dim))
  end,
}

local INT32_MAX = (1 << 31) - 1

---@param x shears.Tensor
---@param dim integer
---@param start integer
---@param stop integer
---@param step integer
---@return shears.Tensor
local function slice(x, dim, start, stop, step)
  local size = x.shape[dim]
  if start == 0 and stop >= INT32_MAX and step == 1 then
    return x
  elseif step < 0 then
    start, stop = clamp_index(start, size, 0, size - 1), clamp_index(stop, size, -1, size - 1)
    return x:index_select(dim, ops.arange(start, size > 0 and math.min(start, stop) or start, step, "int64"))
  end
  start, stop = clamp_index(start, size, 0, size), clamp_index(stop, size, 0, size)
  return start < stop and x:slice(dim, start + 1, stop, step) or x:narrow(dim, 1, 0)
end

M.Slice = {
  inputs = { 1, 5 },
  attributes = { { "starts", "integers?" }, { "ends", "integers?" }, AXES },
  run = function(a, x, starts, ends, axes, steps)
    starts, ends, steps =
      to_list(starts) or a.starts or {}, to_list(ends) or a.ends or {}, to_list(steps) or {}
    local dims = common.to_dims(to_list(axes) or a.axes or arrays.range(0, #starts - 1), x:dim())
    if #dims ~= #starts or #dims ~= #ends then
      fail("Slice: expected as many starts and ends as axes, got %d, %d and %d", #starts, #ends, #dims)
    end
    for index, dim in ipairs(dims) do
      x = slice(x, dim, starts[index], ends[index], steps[index] or 1)
    end
    return x
  end,
}

---For each pad mode except "constant", maps positions outside 0 to `size` - 1 to source indices.
---@type table<string, fun(positions: shears.Tensor, size: integer): shears.Tensor>
local PAD_MODES = {
  edge = function(positions, size)
    return positions:clamp(0, size - 1)
  end,
  wrap = function(positions, size)
    return positions % size
  end,
  reflect = function(positions, size)
    return size - 1 - (positions % math.max(2 * size - 2, 1) - (size - 1)):abs()
  end,
}

---@param x shears.Tensor
---@param dim integer
---@param before integer
---@param after integer
---@param mode string
---@param value number
---@return shears.Tensor
local function pad(x, dim, before, after, mode, value)
  if mode == "constant" and math.min(before, after) < -x.shape[dim] then -- the crop extends into the padding
    local padded = pad(x, dim, math.max(before, 0), math.max(after, 0), mode, value)
    return pad(padded, dim, math.min(before, 0), math.min(after, 0), "edge", value)
  elseif before < 0 or after < 0 then
    x = x:narrow(dim, math.max(-before, 0) + 1, x.shape[dim] + math.min(before, 0) + math.min(after, 0))
    before, after = math.max(before, 0), math.max(after, 0)
  end
  if before + after == 0 then
    return x
  elseif PAD_MODES[mode] then
    local size = x.shape[dim]
    return x:index_select(dim, PAD_MODES[mode](ops.arange(-before, size + after, 1, "int64"), size))
  end
  local parts = { x }
  for side, amount in ipairs { before, after } do
    if amount > 0 then
      local shape = x.shape
      shape[dim] = amount
      table.insert(parts, side == 1 and 1 or #parts + 1, ops.full(shape, value, x.dtype))
    end
  end
  return ops.cat(parts, dim)
end

M.Pad = {
  inputs = { 1, 4 },
  attributes = {
    { "mode", { "constant", "reflect", "edge", "wrap" }, "constant" },
    { "pads", "integers?" },
    { "value", "number", 0 },
  },
  run = function(a, x, pads, value, axes)
    local dims = common.to_dims(to_list(axes) or arrays.range(0, x:dim() - 1), x:dim())
    pads, value = to_list(pads) or a.pads or {}, value and value:numel() > 0 and value:item() or a.value
    if #pads ~= 2 * #dims then
      fail("Pad: expected %d amounts, got %d", 2 * #dims, #pads)
    end
    for index, dim in ipairs(dims) do
      x = pad(x, dim, pads[index], pads[#dims + index], a.mode, value)
    end
    return x
  end,
}

local BLOCKS = { { "blocksize", "size" }, { "mode", { "DCR", "CRD" }, "DCR" } }

M.DepthToSpace = {
  inputs = { 1, 1 },
  ranks = { { 4, 4 } },
  attributes = BLOCKS,
  run = function(a, x)
    local block = a.blocksize
    local blocks = a.mode == "DCR" and x:unflatten(2, { block, block, -1 }):permute(1, 4, 5, 2, 6, 3)
      or x:unflatten(2, { -1, block, block }):permute(1, 2, 5, 3, 6, 4)
    return blocks:flatten(5, 6):flatten(3, 4)
  end,
}

M.SpaceToDepth = {
  inputs = { 1, 1 },
  ranks = { { 4, 4 } },
  attributes = BLOCKS,
  run = function(a, x)
    local blocks = x:unflatten(4, { -1, a.blocksize }):unflatten(3, { -1, a.blocksize })
    return blocks:permute(a.mode == "DCR" and { 1, 4, 6, 2, 3, 5 } or { 1, 2, 4, 6, 3, 5 }):flatten(2, 4)
  end,
}

return M
