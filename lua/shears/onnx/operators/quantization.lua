-- Linear quantization to 8 bits, and back.
local broadcast = require("shears.onnx.quantized_weights").broadcast
local errors = require "shears.base.errors"
local ops = require("shears.core").ops
local tensors = require "shears.onnx.tensors"

---@type table<string, shears.onnx.Definition>
local M = {}

local RANGES = tensors.RANGES
local AXIS, BLOCK_SIZE, OUTPUT_DTYPE =
  { "axis", "integer", 1 }, { "block_size", "count", 0 }, { "output_dtype", "count", 0 }

M.QuantizeLinear = {
  inputs = { 2, 3 },
  keeps_constants = true,
  -- `saturate` applies only to 8-bit floats, and every `precision` suffices for 8-bit integer results.
  attributes = { AXIS, BLOCK_SIZE, OUTPUT_DTYPE, { "saturate", "count?" }, { "precision", "count?" } },
  prepare = function(a)
    a.result_type = a.output_dtype ~= 0 and tensors.get_dtype(a.output_dtype) or "uint8"
    return not RANGES[a.result_type] and "output_dtype: expected int8 or uint8" or nil
  end,
  run = function(a, x, scale, zero_point)
    local dtype = zero_point and zero_point.dtype or a.result_type
    if not RANGES[dtype] then
      errors.raise_expected("the zero point", "int8 or uint8", zero_point)
    end
    local scaled = x / broadcast(a, scale, x)
    local rounded = scaled:round()
    -- In training, the integers remain floats, for the straight-through estimator.
    if scaled.requires_grad then
      rounded = rounded:detach() + (scaled - scaled:detach())
    end
    local shifted = zero_point and rounded + broadcast(a, zero_point, x) or rounded
    local quantized = shifted:clamp(table.unpack(RANGES[dtype]))
    return scaled.requires_grad and quantized or quantized:to(dtype)
  end,
}

M.DequantizeLinear = {
  inputs = { 2, 3 },
  keeps_constants = true,
  attributes = { AXIS, BLOCK_SIZE, OUTPUT_DTYPE },
  run = function(a, x, scale, zero_point)
    return (zero_point and x:float() - broadcast(a, zero_point, x) or x:float()) * broadcast(a, scale, x)
  end,
}

M["com.microsoft.QuantizeLinear"], M["com.microsoft.DequantizeLinear"] = M.QuantizeLinear, M.DequantizeLinear

M.DynamicQuantizeLinear = {
  inputs = { 1, 1 },
  outputs = 3,
  -- `per_row` is set by the batching rule, and gives each index of dimension 1 its own range.
  run = function(a, x)
    local values = x:detach():reshape { a.per_row and x.shape[1] or 1, -1 }
    local low, high = values:amin(2):clamp { max = 0 }, values:amax(2):clamp { min = 0 }
    local scale = ops.where(high:eq(low), 1.0, (high - low) / 255)
    local zero_point = (-low / scale):clamp(0, 255):round():to "uint8"
    if not a.per_row then
      scale, zero_point = scale:squeeze(1), zero_point:squeeze(1)
    end
    return M.QuantizeLinear.run({ axis = 0, block_size = 0 }, x, scale, zero_point), scale, zero_point
  end,
}

return M
