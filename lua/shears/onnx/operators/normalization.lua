-- Normalizations, and dropout.
local F = require "shears.nn.functional"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local common = require "shears.onnx.operators.common"
local ops = require("shears.core").ops

---@type table<string, shears.onnx.Definition>
local M = {}

local EPSILON, AXIS = { "epsilon", "nonnegative", 1e-5 }, { "axis", "integer", -1 }
local STASH_TYPE = { "stash_type", "integer?" } -- statistics are never less precise than float32
local HAS_CHANNELS = { { 2, common.MAX_RANK } }

---Calls a layer such as BatchNorm2d on a tensor of any rank whose dimension 2 is the channels.
---@param layer shears.Module
---@param x shears.Tensor
---@return shears.Tensor
local function call_layer(layer, x)
  local rank = tonumber(layer.class_name:match "(%d)d$" or 1) + 2
  if x:dim() == rank or (x:dim() == 2 and rank == 3) then
    return layer(x)
  end
  local shape = { x.shape[1], x.shape[2], -1, table.unpack(common.fill_array(rank - 3, 1)) }
  return layer(x:reshape(shape)):reshape(x.shape)
end

M.BatchNormalization = {
  inputs = { 5, 5 },
  ranks = HAS_CHANNELS,
  attributes = {
    EPSILON,
    { "momentum", "number", 0.9 },
    { "spatial", "count", 1 },
    { "training_mode", "count", 0 },
  },
  prepare = function(a)
    return a.spatial == 0 and "spatial = 0 is not supported"
      or a.training_mode ~= 0 and "training_mode is not supported; export the model in eval mode"
      or nil
  end,
  run = function(a, x, scale, bias, mean, variance)
    if arguments.is_module(scale) then
      return call_layer(scale, x)
    end
    local shift = common.align(mean, 2, x:dim())
    local factor = common.align(scale * (variance + a.epsilon):rsqrt(), 2, x:dim())
    return (x - shift) * factor + common.align(bias, 2, x:dim())
  end,
}

M.InstanceNormalization = {
  inputs = { 3, 3 },
  ranks = HAS_CHANNELS,
  attributes = { EPSILON },
  run = function(a, x, scale, bias)
    return arguments.is_module(scale) and call_layer(scale, x)
      or F.group_norm(x, x.shape[2], scale, bias, a.epsilon)
  end,
}

M.GroupNormalization = {
  inputs = { 3, 3 },
  ranks = HAS_CHANNELS,
  attributes = { EPSILON, { "num_groups", "size" }, STASH_TYPE },
  prepare = function(_, node)
    return node.opset < 21 and "opsets before 21 are not supported" or nil
  end,
  run = function(a, x, scale, bias)
    return arguments.is_module(scale) and scale(x) or F.group_norm(x, a.num_groups, scale, bias, a.epsilon)
  end,
}

---Returns the dimensions from `axis` on, and whether `scale` is a layer that normalizes exactly those.
---@param a table
---@param x shears.Tensor
---@param scale any
---@return integer[], boolean
local function get_normalized_dims(a, x, scale)
  local dims = arrays.range(common.to_dim(a.axis, x:dim()), x:dim())
  local is_match = arguments.is_module(scale)
    and table.concat(scale.normalized_shape, ",") == table.concat(x.shape, ",", dims[1])
  return dims, is_match
end

M.LayerNormalization = {
  inputs = { 2, 3 },
  outputs = 3,
  attributes = { EPSILON, AXIS, STASH_TYPE },
  prepare = function(a, node)
    a.gives_statistics = node.last_used > 1
  end,
  run = function(a, x, scale, bias)
    local dims, is_match = get_normalized_dims(a, x, scale)
    local y = is_match and scale(x)
    if not y then
      if arguments.is_module(scale) then
        scale, bias = scale.weight, scale.bias
      end
      y = ops.layer_norm(x, { table.unpack(x.shape, dims[1]) }, { eps = a.epsilon }) * scale
      y = bias and y + bias or y
    end
    if a.gives_statistics then
      local mean = x:mean(dims, true)
      return y, mean, ((x - mean):square():mean(dims, true) + a.epsilon):rsqrt()
    end
    return y
  end,
}

M.RMSNormalization = {
  inputs = { 2, 2 },
  attributes = { EPSILON, AXIS, STASH_TYPE },
  run = function(a, x, scale)
    local dims, is_match = get_normalized_dims(a, x, scale)
    local weight = not is_match and (arguments.is_module(scale) and scale.weight or scale)
    return is_match and scale(x) or x * (x:square():mean(dims, true) + a.epsilon):rsqrt() * weight
  end,
}

M.SimplifiedLayerNormalization = M.RMSNormalization -- its name in ONNX Runtime

M.LpNormalization = {
  inputs = { 1, 1 },
  attributes = { AXIS, { "p", "size", 2 } },
  run = function(a, x)
    local norm = x:norm(a.p, common.to_dim(a.axis, x:dim()), true)
    return x / ops.where(norm:eq(0), 1, norm)
  end,
}

M.MeanVarianceNormalization = {
  inputs = { 1, 1 },
  attributes = { { "axes", "integers", { 0, 2, 3 } }, { "epsilon", "nonnegative", 1e-9 } },
  run = function(a, x)
    local dims = a.axes[1] and common.to_dims(a.axes, x:dim()) or arrays.range(1, x:dim())
    local centered = x - x:mean(dims, true)
    return centered / (centered:square():mean(dims, true):sqrt() + a.epsilon)
  end,
}

M.LRN = {
  inputs = { 1, 1 },
  attributes = {
    { "alpha", "number", 1e-4 },
    { "beta", "number", 0.75 },
    { "bias", "number", 1 },
    { "size", "size" },
  },
  run = function(a, x)
    local squares = ops.pad(x:square():transpose(2, -1), { (a.size - 1) // 2, a.size // 2 })
    return x / (squares:unfold(-1, a.size, 1):mean(-1):transpose(2, -1) * a.alpha + a.bias) ^ a.beta
  end,
}

M.Dropout = {
  inputs = { 1, 3 },
  outputs = 2,
  random = true,
  attributes = { { "ratio", "fraction", 0.5 }, { "seed", "number?" } },
  prepare = function(a, node)
    a.gives_mask = node.last_used > 1
  end,
  run = function(a, x, ratio, is_training)
    ratio = common.to_scalar(is_training, "bools") and (common.to_scalar(ratio, "numbers") or a.ratio) or 0
    if ratio == 0 then
      return x, a.gives_mask and ops.full(x.shape, true, "bool") or nil
    end
    local mask = ops.uniform(x:detach()):ge(ratio)
    return x * mask / (1 - ratio), mask
  end,
}

return M
