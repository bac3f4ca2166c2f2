-- The modules with which `convert` replaces fake quantizers.
local Module = require "shears.module"
local creation = require "shears.tensor.creation"
local ops = require("shears.core").ops
local tracer = require "shears.tensor.tracer"

---Fixed scales and zero points.
---@class shears.quant.Grid: shears.Module
---@field scale shears.Tensor
---@field zero_point shears.Tensor int8 or uint8, like the levels
---@field axis integer? the channel dimension, if the scales are per channel
---@field quant_min integer
---@field quant_max integer
local Grid = Module:extend "quant.Grid"

---@param observer shears.quant.Observer
---@param scale shears.Tensor
---@param zero_point shears.Tensor
function Grid:init(observer, scale, zero_point)
  self:register_buffer("scale", scale:detach():clone())
  self:register_buffer("zero_point", zero_point:to(observer:get_storage_dtype()):clone())
  self.axis, self.quant_min, self.quant_max = observer.ch_axis, observer.quant_min, observer.quant_max
end

---@param values shears.Tensor
---@return shears.Tensor
function Grid:quantize(values)
  return ops.quantize_linear(values, self.scale, self.zero_point, self.axis, self.quant_min, self.quant_max)
end

---@param levels shears.Tensor
---@return shears.Tensor
function Grid:dequantize(levels)
  return ops.dequantize_linear(levels, self.scale, self.zero_point, self.axis)
end

---@return string
function Grid:extra_repr()
  local levels = ("%s, %d to %d"):format(self.zero_point.dtype, self.quant_min, self.quant_max)
  if self.axis then
    return ("%s, axis=%d"):format(levels, self.axis)
  end
  return ("%s, scale=%g, zero_point=%d"):format(levels, self.scale:item(), self.zero_point:item())
end

---The parametrization of an int8 weight. The slot's original stores the quantized values.
---@class shears.quant.Dequantize: shears.quant.Grid
local Dequantize = Grid:extend "Dequantize"
Dequantize.pure = true
Dequantize.forward, Dequantize.right_inverse = Grid.dequantize, Grid.quantize

---A trace does not record the operators of a chain, so this lossless round trip adds them on each read.
---@param weight shears.Tensor
---@return shears.Tensor
function Dequantize:expose_in_trace(weight)
  return self:dequantize(self:quantize(weight))
end

---Quantizes and dequantizes an activation. If uncalibrated, it returns its input until a scale is loaded.
---@class shears.quant.QuantizeDequantize: shears.quant.Grid
---@field calibrated shears.Tensor
local QuantizeDequantize = Grid:extend "QuantizeDequantize"

---@param quantizer shears.quant.FakeQuantize
function QuantizeDequantize:init(quantizer)
  Grid.init(self, quantizer.activation_post_process, quantizer.scale, quantizer.zero_point)
  self:register_buffer("calibrated", creation.tensor({ quantizer:has_scale() and 1 or 0 }, "uint8"))
  self.training = quantizer.training
end

---@return boolean
function QuantizeDequantize:is_calibrated()
  local _ <close> = tracer.pause()
  return self.calibrated:item() ~= 0
end

---@param input shears.Tensor
---@return shears.Tensor
function QuantizeDequantize:forward(input)
  return self:is_calibrated() and self:dequantize(self:quantize(input)) or input
end

return { Grid = Grid, Dequantize = Dequantize, QuantizeDequantize = QuantizeDequantize }
