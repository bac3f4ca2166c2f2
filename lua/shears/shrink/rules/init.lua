-- Dispatches an operator call to its channel rule: by name, or else by its `channels` category.
local data_movement = require "shears.shrink.rules.data_movement"
local linear_conv = require "shears.shrink.rules.linear_conv"
local pointwise = require "shears.shrink.rules.pointwise"
local recurrent = require "shears.shrink.rules.recurrent"
local reductions = require "shears.shrink.rules.reductions"

---Computes the TensorInfo of the results, and couples or pins the channels of the arguments.
---@alias shears.shrink.Rule fun(ctx: shears.shrink.RuleContext)

---@type table<string, shears.shrink.Rule>
local BY_CATEGORY = {
  elementwise = pointwise.elementwise,
  normalized = pointwise.normalized,
  rearranged = data_movement.rearranged,
  along_dim = reductions.along_dim,
  spatial = reductions.spatial,
  weighted = linear_conv.weighted,
}

---@type table<string, shears.shrink.Rule>
local BY_NAME = {
  full = data_movement.full,
  layer_norm = reductions.layer_norm,
  quantize_linear = pointwise.quantized,
  dequantize_linear = pointwise.quantized,
  fake_quantize_per_channel_affine = pointwise.quantized,
  rnn = recurrent,
  gru = recurrent,
  lstm = recurrent,
}

---@type shears.shrink.Rule
return function(ctx)
  local operator = ctx.operator
  if ctx.is_discarded and operator.channels ~= "rearranged" then
    return reductions.opaque(ctx) -- pins nothing, since the results are discarded
  end
  return (BY_NAME[operator.name] or BY_CATEGORY[operator.channels] or reductions.opaque)(ctx)
end
