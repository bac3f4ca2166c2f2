-- The fake quantizer that is a slot's last stage.
--
-- `convert` folds a fused BatchNorm into the weight, so the folded weight is the one to round. `forward`
-- folds, rounds and unfolds the weight, and the layer and the BatchNorm run unchanged.
local FakeQuantize = require "shears.quant.fake_quantize"
local call_stack = require "shears.module.call_stack"
local ops = require("shears.core").ops

---@class shears.quant.Fusion
---@field norm shears.Module
---@field dim integer the weight's output dimension

---@class shears.quant.WeightFakeQuantize: shears.quant.FakeQuantize
---@field fusion shears.quant.Fusion? a table, so that the BatchNorm is not registered as a child
---@overload fun(...: any): shears.quant.WeightFakeQuantize
local WeightFakeQuantize = FakeQuantize:extend "WeightFakeQuantize"

---@return boolean
function WeightFakeQuantize:is_pure()
  return not (self.fusion or self:should_observe())
end

---Returns the factor by which the BatchNorm multiplies each channel in eval mode.
---@return shears.Tensor
function WeightFakeQuantize:compute_norm_factors()
  local norm = assert(self.fusion).norm
  return (norm.weight or 1) / (norm.running_var + norm.eps):sqrt()
end

---@param weight shears.Tensor
---@return shears.Tensor folded
---@return shears.Tensor? factors which broadcast to the weight
function WeightFakeQuantize:fold(weight)
  if not self.fusion then
    return weight
  end
  local factors = self:compute_norm_factors()
  for _ = self.fusion.dim + 1, weight:dim() do
    factors = factors:unsqueeze(-1)
  end
  return weight * factors, factors
end

---Returns the stored scale and zero point or, if there are none, those for the range of `folded`.
---@param folded shears.Tensor
---@return shears.Tensor scale
---@return shears.Tensor zero_point
function WeightFakeQuantize:get_qparams(folded)
  local observer = self.activation_post_process
  if self:is_uncalibrated(folded) or not self:has_scale() then
    return observer:compute_qparams(ops.finite_range(folded, observer.ch_axis))
  end
  return self.scale, self.zero_point
end

---For the compiler: the scales of the result of `forward`.
---@param weight shears.Tensor
---@return shears.Tensor? scales which broadcast to the weight; nil if it is not rounded
function WeightFakeQuantize:compute_scales(weight)
  if not self:is_quantizing() then
    return nil
  end
  local folded, factors = self:fold(weight)
  local scales, axis = self:get_qparams(folded), self.activation_post_process.ch_axis
  local shape = {}
  for dim = 1, weight:dim() do
    shape[dim] = (dim == axis or dim - weight:dim() - 1 == axis) and -1 or 1
  end
  return scales:reshape(shape) / (factors or 1)
end

---Only reads within a forward call are observed, so that printing a weight does not affect training.
---@param weight shears.Tensor
---@return shears.Tensor
function WeightFakeQuantize:forward(weight)
  local folded, factors = self:fold(weight)
  if call_stack.get_depth() > 1 and self:should_observe(folded) then
    self:observe(folded)
  end
  if not self:is_quantizing() then
    return weight
  end
  local rounded = self:fake_quantize(folded, self:get_qparams(folded))
  if not factors then
    return rounded
  end
  local is_zero = factors:eq(0)
  local unfolded = rounded / ops.where(is_zero, 1, factors) + 0 -- turns the -0 of a masked entry into +0
  return ops.where(is_zero, weight, unfolded)
end

return WeightFakeQuantize
