-- Strided views of a plan's buffers. No function mutates its arguments or emits an instruction.
local arrays = require "shears.base.arrays"
local core = require "shears.core"

local view = {}

---@class shears.compile.Buffer
---@field size integer in elements
---@field values shears.Tensor? a constant's dense float32 values; other buffers are in the frame
---@field name string? a constant's name in the model
---@field matrices table<string, shears.compile.Matrix>? the matrices of a constant's views, by `view.get_key`
---@field scales shears.Tensor? like `values`: the scale of each, if the model has quantized the constant
---@field quantization shears.compile.Quantization? if its floats are the levels of this
---@field rounding shears.compile.Quantization? if each value is that of a level of this
---@field bytes shears.compile.Quantization? its `rounding`, if it stores a byte for each value instead of a float
---@field frame_offset integer? in floats, once memory is planned
---@field is_mutated boolean? partly overwritten after it was computed
---@field is_bound boolean? bound to a tensor storage
---@field is_shared boolean? has other readers, so a write must copy it first

---@class shears.compile.View
---@field buffer shears.compile.Buffer
---@field offset integer
---@field shape integer[]
---@field strides integer[]

---@param list integer[]
---@param first integer?
---@param last integer?
---@return integer[]
function view.slice(list, first, last)
  return table.move(list, first or 1, last or #list, 1, {})
end

---@param buffer shears.compile.Buffer
---@param shape integer[]
---@param offset integer?
---@return shears.compile.View
function view.dense(buffer, shape, offset)
  local strides, stride = view.slice(shape), 1
  for dim = #shape, 1, -1 do
    strides[dim], stride = stride, stride * shape[dim]
  end
  return { buffer = buffer, offset = offset or 0, shape = view.slice(shape), strides = strides }
end

---Creates a view of a new buffer in the frame.
---@param shape integer[]
---@return shears.compile.View
function view.allocate(shape)
  return view.dense({ size = arrays.product(shape) }, shape)
end

---Like `allocate`, with the shape of `input` but a last dimension of `length`.
---@param input shears.compile.View
---@param length integer
---@return shears.compile.View
function view.allocate_like(input, length)
  local shape = view.slice(input.shape)
  shape[#shape] = length
  return view.allocate(shape)
end

---Creates a constant with the current values of `tensor`.
---@param tensor shears.Tensor
---@param scales shears.Tensor? dense float32, of the same shape
---@return shears.compile.View
function view.constant(tensor, scales)
  local values = tensor:to("float32"):clone():contiguous()
  return view.dense({ size = arrays.product(tensor.shape), values = values, scales = scales }, tensor.shape)
end

---@param operand shears.compile.View|number
---@return shears.compile.View
function view.from_operand(operand)
  if type(operand) == "number" then
    return view.constant(core.ops.full({}, operand + 0.0, "float32"))
  end
  return operand
end

---@param source shears.compile.View
---@return shears.compile.View
function view.copy(source)
  local shape, strides = view.slice(source.shape), view.slice(source.strides)
  return { buffer = source.buffer, offset = source.offset, shape = shape, strides = strides }
end

---Two views of one buffer have equal keys if they have the same shape and elements.
---@param source shears.compile.View
---@return string
function view.get_key(source)
  local parts = { tostring(source.offset) }
  for dim, size in ipairs(source.shape) do
    parts[dim + 1] = size .. ":" .. (size > 1 and source.strides[dim] or 0)
  end
  return table.concat(parts, " ")
end

---Copies the elements of a constant view.
---@param source shears.compile.View
---@return shears.Tensor
function view.get_values(source)
  return core.copy_strided(source.buffer.values, source.offset, source.shape, source.strides)
end

---Copies the quantization scales of a constant view, if it has them.
---@param source shears.compile.View
---@return shears.Tensor?
function view.get_scales(source)
  local scales = source.buffer.scales
  return scales and core.copy_strided(scales, source.offset, source.shape, source.strides)
end

---Returns the value of a number, or of a constant view that repeats one element.
---@param operand shears.compile.View|number
---@return number?
function view.get_uniform_value(operand)
  if type(operand) == "number" then
    return operand
  elseif not operand.buffer.values then
    return nil
  end
  for dim, size in ipairs(operand.shape) do
    if size > 1 and operand.strides[dim] ~= 0 then
      return nil
    end
  end
  return core.copy_strided(operand.buffer.values, operand.offset, {}, {}):item()
end

---Returns the value of a number or of a one-element constant.
---@param operand shears.compile.View|number
---@return number?
function view.get_scalar(operand)
  return (type(operand) == "number" or arrays.product(operand.shape) == 1) and view.get_uniform_value(operand)
    or nil
end

---Whether the dimensions from `first` on, by default all, are contiguous in row-major order.
---@param source shears.compile.View
---@param first integer?
---@return boolean
function view.is_dense(source, first)
  local stride = 1
  for dim = #source.shape, first or 1, -1 do
    if source.shape[dim] > 1 and source.strides[dim] ~= stride then
      return false
    end
    stride = stride * source.shape[dim]
  end
  return true
end

---@param source shears.compile.View
---@return boolean
function view.is_whole(source)
  return view.is_dense(source) and arrays.product(source.shape) == source.buffer.size
end

---@param source shears.compile.View
---@param shape integer[]
---@return shears.compile.View
function view.expand(source, shape)
  local strides = {}
  for dim = 1, #shape do
    local source_dim = dim - #shape + #source.shape
    strides[dim] = source_dim >= 1 and source.shape[source_dim] > 1 and source.strides[source_dim] or 0
  end
  return { buffer = source.buffer, offset = source.offset, shape = view.slice(shape), strides = strides }
end

---Whether `operand` is `source`, a view of the same buffer, or a broadcast of it.
---@param operand shears.compile.View
---@param source shears.compile.View
---@return boolean
function view.is_broadcast_of(operand, source)
  local added_rank = #operand.shape - #source.shape
  if added_rank < 0 or operand.offset ~= source.offset then
    return false
  end
  for dim, size in ipairs(operand.shape) do
    local source_size = source.shape[dim - added_rank] or 1
    local stride = source_size > 1 and source.strides[dim - added_rank] or 0
    if (source_size > 1 and source_size ~= size) or (size > 1 and operand.strides[dim] ~= stride) then
      return false
    end
  end
  return true
end

---Returns `source` as if its buffer were the elements of `base`.
---@param source shears.compile.View
---@param base shears.compile.View dense
---@return shears.compile.View
function view.rebase(source, base)
  local result = view.copy(source)
  result.buffer, result.offset = base.buffer, base.offset + source.offset
  return result
end

---Inserts a broadcast dimension of `size`, by default 1.
---@param source shears.compile.View
---@param dim integer
---@param size integer?
---@return shears.compile.View
function view.insert(source, dim, size)
  local result = view.copy(source)
  table.insert(result.shape, dim, size or 1)
  table.insert(result.strides, dim, 0)
  return result
end

---@param source shears.compile.View
---@param dim integer
---@param start integer from 1
---@param length integer
---@return shears.compile.View
function view.narrow(source, dim, start, length)
  local result = view.copy(source)
  result.offset = source.offset + (start - 1) * source.strides[dim]
  result.shape[dim] = length
  return result
end

---Selects one position along `dim`, and removes that dimension.
---@param source shears.compile.View
---@param dim integer
---@param position integer
---@return shears.compile.View
function view.select(source, dim, position)
  local result = view.narrow(source, dim, position, 1)
  table.remove(result.shape, dim)
  table.remove(result.strides, dim)
  return result
end

---Moves the dimensions `dims` to the end, in that order.
---@param source shears.compile.View
---@param dims integer[]
---@return shears.compile.View
function view.move_last(source, dims)
  local is_moved, order = arrays.to_set(dims), {}
  for dim = 1, #source.shape do
    if not is_moved[dim] then
      order[#order + 1] = dim
    end
  end
  arrays.extend(order, dims)
  local result = view.copy(source)
  for index, dim in ipairs(order) do
    result.shape[index], result.strides[index] = source.shape[dim] or 1, source.strides[dim] or 0
  end
  return result
end

---Merges the dimensions from `first` on, which must be dense.
---@param source shears.compile.View
---@param first integer
---@return shears.compile.View
function view.flatten(source, first)
  local shape, strides = view.slice(source.shape, 1, first - 1), view.slice(source.strides, 1, first - 1)
  shape[first], strides[first] = arrays.product(source.shape, first), 1
  return { buffer = source.buffer, offset = source.offset, shape = shape, strides = strides }
end

---Merges the first `rank` dimensions, which all `views` share, wherever every view keeps its iteration order.
---Later dimensions are unchanged, and at least one dimension remains.
---@param views shears.compile.View[]
---@param rank integer
---@return shears.compile.View[]
function view.coalesce(views, rank)
  local results = {}
  for index, source in ipairs(views) do
    results[index] = { buffer = source.buffer, offset = source.offset, shape = {}, strides = {} }
  end
  for dim = 1, math.max(#views[1].shape, 1) do
    local size, last = views[1].shape[dim] or 1, #results[1].shape
    local can_merge = last > 0 and dim <= rank
    for index, source in ipairs(views) do
      can_merge = can_merge and results[index].strides[last] == size * source.strides[dim]
    end
    local is_needed = size > 1 or dim > rank or (last == 0 and dim == #views[1].shape)
    if is_needed then
      for index, result in ipairs(results) do
        local target_dim = can_merge and last or last + 1
        result.shape[target_dim] = (result.shape[target_dim] or 1) * (views[index].shape[dim] or 1)
        result.strides[target_dim] = views[index].strides[dim] or 1
      end
    end
  end
  return results
end

return view
