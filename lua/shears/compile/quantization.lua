-- The parameters of linear quantization, and the rounding of weights to int8.
local core = require "shears.core"

local quantization = {}

---A value is `(level - zero_point) * scale`, with an integer level from `min` to `max`.
---@class shears.compile.Quantization
---@field scale number
---@field zero_point number
---@field min number
---@field max number
---@field divides boolean? rounds `x / scale`, as ONNX does, instead of `x * (1 / scale)`

local MAX_LEVEL = 127
local MIN_SCALE = 2 ^ -126 -- the least normal float32
local LEVEL_TOLERANCE = 1e-4 -- for the rounding errors of dequantization

---A layer's input is quantized at run time, with a scale for each row or image.
---@type shears.compile.Quantization
quantization.DYNAMIC = { scale = 0, zero_point = 0, min = -MAX_LEVEL, max = MAX_LEVEL }

---@param value number
---@return boolean
function quantization.is_level(value)
  return value % 1 == 0 and math.abs(value) < 256
end

---Whether the runtime accepts `params` as a static quantization.
---@param params shears.compile.Quantization
---@return boolean
function quantization.is_supported(params)
  local is_level, zero_point, min, max = quantization.is_level, params.zero_point, params.min, params.max
  local has_levels = is_level(zero_point) and is_level(min) and is_level(max) and max - min < 256
  return has_levels
    and min <= zero_point
    and zero_point <= max
    and params.scale > 1e-30
    and params.scale < 1e30
end

---Rounds each row symmetrically, so that its greatest magnitude has the level 127.
---@param rows shears.Tensor [..., columns]
---@return shears.Tensor levels
---@return shears.Tensor scales [..., 1]
function quantization.round_rows(rows)
  local scales = (rows:abs():amax(-1, true) / MAX_LEVEL):clamp(MIN_SCALE)
  return (rows * (1 / scales)):round(), scales
end

---Converts weights that a model has quantized to int8 levels, if that is exact with one scale for each row.
---@param rows shears.Tensor [rows, columns]
---@param element_scales shears.Tensor of the same shape: the model's scale of each weight
---@return shears.Tensor? levels
---@return shears.Tensor? scales [rows, 1]
function quantization.recover_levels(rows, element_scales)
  local scales = element_scales:abs():amax(2, true):clamp(MIN_SCALE)
  -- The levels from -127 to 128 fit after a change of sign.
  scales = core.ops.where((rows:amax(2, true) / scales):gt(MAX_LEVEL + 0.5), -scales, scales)
  local quotients = rows / scales
  local levels = quotients:round():clamp(-MAX_LEVEL - 1, MAX_LEVEL)
  if core.is_finite(scales) and (quotients - levels):abs():amax():item() <= LEVEL_TOLERANCE then
    return levels, scales
  end
  return nil, nil
end

return quantization
