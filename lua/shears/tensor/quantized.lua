-- A tensor subclass of 8-bit integers that represent floats.
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local errors = require "shears.base.errors"
local subclass = require "shears.tensor.subclass"

local tensor = require("shears.tensor").functions.tensor

---Its value is (integers - zero_point) * scale. Gradients reach the scale.
---@class shears.QuantizedTensor: shears.TensorSubclass
---@field integers shears.Tensor int8 or uint8
---@field scale shears.Tensor float32: one number, or one per position along `axis`
---@field zero_point shears.Tensor int64, of the scale's shape
---@field axis integer?
local QuantizedTensor = subclass.Tensor:extend "QuantizedTensor"

local RANGES = { int8 = { -128, 127 }, uint8 = { 0, 255 } }

---@param name string
---@param value any
---@param dtype string
---@param input shears.Tensor
---@param axis integer?
---@return shears.Tensor
local function check_factor(name, value, dtype, input, axis)
  local error_prefix = "QuantizedTensor: " .. name
  if axis and not input.shape[axis] then
    errors.raise_expected("QuantizedTensor: axis", "a dimension of " .. errors.describe(input), axis)
  end
  value = arguments.check(error_prefix, value, "tensor|number|array")
  value = core.is_tensor(value) and value or tensor(value, dtype)
  if axis and value.ndim == 0 then
    value = value:expand(input:size(axis)):clone()
  elseif value.ndim ~= (axis and 1 or 0) or (axis and #value ~= input:size(axis)) then
    local expected = axis and ("%d numbers"):format(input:size(axis)) or "one number, or an axis"
    errors.raise_expected(error_prefix, expected, value)
  end
  return value.dtype == dtype and value or value:to(dtype)
end

---Reshapes a scale or zero point so that it broadcasts along `axis`.
---@param factor shears.Tensor
---@param rank integer
---@param axis integer?
---@return shears.Tensor
local function align_to_axis(factor, rank, axis)
  local shape = {}
  if axis then
    for dim = 1, rank do
      shape[dim] = (dim == axis or dim == rank + 1 + axis) and #factor or 1
    end
  end
  return factor:reshape(shape)
end

---@param integers shears.Tensor
---@param scale shears.Tensor|number|number[]
---@param zero_point (shears.Tensor|integer|integer[])?
---@param axis integer?
function QuantizedTensor:init(integers, scale, zero_point, axis)
  if not RANGES[arguments.check("QuantizedTensor: integers", integers, "tensor").dtype] then
    errors.raise_expected("QuantizedTensor: integers", "int8 or uint8", integers)
  end
  self.integers, self.axis = integers, arguments.check("QuantizedTensor: axis", axis, "position?")
  self.scale = check_factor("scale", scale, "float32", integers, self.axis)
  self.zero_point = check_factor("zero_point", zero_point or 0, "int64", integers, self.axis)
  self.shape, self.dtype, self.ndim = integers.shape, "float32", integers.ndim
end

local parse_quantize = arguments.create_parser("QuantizedTensor.quantize", {
  { "input", "tensor" },
  { "scale", "tensor|number|array?" },
  { "zero_point", "tensor|integer|array", 0 },
  { "axis", "position?" },
  { "dtype", { "int8", "uint8" }, "int8" },
})

---Computes the scale that maps the largest magnitude to 127.
---@param input shears.Tensor
---@param axis integer?
---@return shears.Tensor
local function compute_scale(input, axis)
  local magnitudes = input:abs()
  local max_abs = axis and magnitudes:movedim(axis, 1):reshape(input:size(axis), -1):amax(2)
    or magnitudes:amax()
  return (max_abs / 127):clamp { min = 2 ^ -23 }
end

---Rounds a float tensor, half to even. Without a scale, int8 covers the input's range symmetrically.
---@param ... any input, scale, zero_point, axis, dtype
---@return shears.QuantizedTensor
function QuantizedTensor.quantize(...)
  local args = parse_quantize(...)
  local input, axis = args.input:detach(), args.axis
  if not args.scale and (args.dtype ~= "int8" or args.zero_point ~= 0) then
    errors.fail "QuantizedTensor.quantize: expected a scale, since the range is not symmetric"
  elseif not input:isfinite():all():item() then
    errors.fail "QuantizedTensor.quantize: expected finite values"
  end
  local scale =
    check_factor("scale", args.scale or compute_scale(input, axis), "float32", input, axis):detach()
  local zero_point = check_factor("zero_point", args.zero_point, "int64", input, axis)
  if not scale:gt(0):all():item() then
    errors.fail "QuantizedTensor.quantize: expected a scale above 0"
  end
  local levels = (input * align_to_axis(scale, input.ndim, axis):reciprocal()):round()
    + align_to_axis(zero_point, input.ndim, axis)
  local integers = levels:clamp(table.unpack(RANGES[args.dtype])):to(args.dtype)
  return QuantizedTensor(integers, scale, zero_point, axis)
end

---The three inner tensors, and the axis.
---@return string[], integer?
function QuantizedTensor:tensor_flatten()
  return { "integers", "scale", "zero_point" }, self.axis
end

---The inverse of `tensor_flatten`.
---@param inner table<string, shears.Tensor>
---@param axis integer?
---@return shears.QuantizedTensor
function QuantizedTensor.tensor_unflatten(inner, axis)
  arguments.check("tensor_unflatten: inner", inner, "table")
  return QuantizedTensor(inner.integers, inner.scale, inner.zero_point, axis)
end

---The float32 values that the integers represent.
---@return shears.Tensor
function QuantizedTensor:dense()
  local levels = self.integers:float() - align_to_axis(self.zero_point, self.ndim, self.axis):float()
  return levels * align_to_axis(self.scale, self.ndim, self.axis)
end

---Another name for `dense`.
QuantizedTensor.dequantize = QuantizedTensor.dense

---The integers.
---@return shears.Tensor
function QuantizedTensor:int_repr()
  return self.integers
end

return QuantizedTensor
