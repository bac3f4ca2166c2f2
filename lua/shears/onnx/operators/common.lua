-- Helpers shared by the definitions of ONNX operators.
local core = require "shears.core"
local errors = require "shears.base.errors"
local limits = require "shears.onnx.limits"
local tracer = require "shears.tensor.tracer"

local common = {}

common.VARIADIC = math.maxinteger
common.MAX_RANK = 8
common.BLOCKED_OPSET = 21 -- the first in which DequantizeLinear has a scale per block
common.CONV_ATTRIBUTES = "auto_pad dilations group kernel_shape pads strides"

---Converts an ONNX axis, which may be negative, to a positive 1-based dimension.
---@param axis integer
---@param rank integer
---@return integer
function common.to_dim(axis, rank)
  if axis < -rank or axis >= rank then
    errors.fail("axis %d is out of range for %d dimensions", axis, rank)
  end
  return axis % rank + 1
end

---@param axes integer[]
---@param rank integer
---@return integer[]
function common.to_dims(axes, rank)
  local dims = {}
  for index, axis in ipairs(axes) do
    dims[index] = common.to_dim(axis, rank)
  end
  return dims
end

---@param count integer
---@param value any
---@return any[]
function common.fill_array(count, value)
  local list = {}
  for index = 1, count do
    list[index] = value
  end
  return list
end

---Returns the elements of an argument tensor, such as a shape or axes, or nil for an omitted input.
---@param tensor shears.Tensor?
---@param kind "integers"|"numbers"|"bools"|nil integers by default
---@return any
function common.to_list(tensor, kind)
  if not tensor then
    return nil
  end
  kind = kind or "integers"
  local dtype = core.get_dtype(tensor)
  local actual = dtype == "bool" and "bools" or dtype:find("float", 1, true) and "numbers" or "integers"
  if actual ~= kind and not (actual == "integers" and kind == "numbers") then
    errors.raise_expected("argument tensor", kind, tensor)
  end
  limits.check_list("the elements of an argument tensor", core.count_elements(tensor))
  return (core.get_rank(tensor) == 1 and tensor or tensor:flatten()):tolist()
end

---Like `to_list`, for a tensor of one element.
---@param tensor shears.Tensor?
---@param kind "integers"|"numbers"|"bools"|nil
---@return any
function common.to_scalar(tensor, kind)
  if tensor and tensor:numel() ~= 1 then
    errors.raise_expected("argument tensor", "one element", tensor)
  end
  return tensor and common.to_list(tensor, kind)[1]
end

---Checks that the window attributes in `a` have entries for `rank` spatial dimensions.
---@param a table
---@param rank integer
function common.check_window_rank(a, rank)
  for _, name in ipairs { "kernel_shape", "strides", "dilations", "output_padding", "pads" } do
    local count = name == "pads" and 2 * rank or rank
    if a[name] and #a[name] ~= count then
      errors.fail("%s: expected %d entries, for %d spatial dimensions, got %d", name, count, rank, #a[name])
    end
  end
end

---Splits the total padding of each dimension for `auto_pad`. Returns all begin pads, then all end pads.
---@param a table
---@param totals integer[]
---@return integer[]
function common.split_padding(a, totals)
  local pads = {}
  for axis, total in ipairs(totals) do
    pads[axis] = a.auto_pad == "SAME_UPPER" and total // 2 or total - total // 2
    pads[#totals + axis] = total - pads[axis]
  end
  return pads
end

---@param list integer|integer[]
---@return shears.Tensor
function common.to_int64(list)
  return core.from_list(list, "int64")
end

---Whether the elements can be read without specializing a trace to its example input.
---@param tensor shears.Tensor
---@return boolean
function common.is_readable(tensor)
  local recorder = tracer.get_recorder()
  return not (recorder and recorder:depends_on_input(tensor))
end

---Adds `size` to the negative indices.
---@param indices shears.Tensor
---@param size integer|shears.Tensor
---@return shears.Tensor
function common.wrap_indices(indices, size)
  return core.ops.where(indices:lt(0), indices + size, indices)
end

---Returns the dtype in which shears computes values of `dtype`.
---@param dtype string
---@return string
function common.get_compute_dtype(dtype)
  return dtype:find "float16" and "float32" or dtype
end

---Casts `x` to the compute dtype of `dtype`.
---@param x shears.Tensor
---@param dtype string
---@return shears.Tensor
function common.cast(x, dtype)
  dtype = common.get_compute_dtype(dtype)
  return x.dtype == dtype and x or x:to(dtype)
end

---@param x shears.Tensor
---@return shears.Tensor
function common.to_floating(x)
  return x:is_floating_point() and x or x:float()
end

---Reshapes `vector` to broadcast along `dim` of a tensor with `rank` dimensions.
---@param vector shears.Tensor
---@param dim integer
---@param rank integer
---@return shears.Tensor
function common.align(vector, dim, rank)
  return vector:reshape { -1, table.unpack(common.fill_array(rank - dim, 1)) }
end

return common
