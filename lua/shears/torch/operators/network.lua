-- The operators of layers: linear maps, convolutions, pooling, normalization and resizing.
local F = require "shears.nn.functional"
local NONE = require("shears.torch.values").NONE
local core = require "shears.core"
local define = require("shears.torch.operators.registry").define
local is_list = require("shears.torch.values").is_list

local ops = core.ops

define("linear", "input weight bias", ops)
define("conv1d conv2d conv3d", "input weight bias stride=1 padding=0 dilation=1 groups=1", F)
define(
  "conv_transpose1d conv_transpose2d conv_transpose3d",
  "input weight bias stride=1 padding=0 output_padding=0 groups=1 dilation=1",
  ops
)
define("_convolution_mode", "input weight bias stride padding dilation groups", function(input, weight, ...)
  return F[("conv%dd"):format(weight:dim() - 2)](input, weight, ...)
end)
define(
  "convolution _convolution",
  "input weight bias stride padding dilation transposed output_padding groups benchmark deterministic cudnn tf32",
  function(input, weight, bias, stride, padding, dilation, is_transposed, output_padding, groups)
    local suffix = ("%dd"):format(weight:dim() - 2)
    if is_transposed then
      return ops["conv_transpose" .. suffix](
        input,
        weight,
        bias,
        stride,
        padding,
        output_padding,
        groups,
        dilation
      )
    end
    return ops["conv" .. suffix](input, weight, bias, stride, padding, dilation, groups)
  end
)

define("embedding", "weight indices padding_idx=-1 scale_grad_by_freq sparse", function(weight, indices)
  return ops.embedding(indices, weight)
end)

define(
  "dropout feature_dropout alpha_dropout feature_alpha_dropout",
  "input p train",
  function(input, p, train)
    return train and p > 0 and ops.dropout(input, p, true) or input
  end,
  { is_view = true }
)

for rank = 1, 3 do
  local max_pool, avg_pool = ("max_pool%dd"):format(rank), ("avg_pool%dd"):format(rank)
  local function get_stride(stride, kernel_size)
    return is_list(stride) and not stride[1] and kernel_size or stride or kernel_size
  end
  local signature = "self kernel_size stride padding=0 dilation=1 ceil_mode=false"
  define(max_pool, signature, function(input, kernel_size, stride, ...)
    return (ops[max_pool](input, kernel_size, get_stride(stride, kernel_size), ...))
  end)
  define(
    max_pool .. "_with_indices",
    signature,
    function(input, kernel_size, stride, padding, dilation, ceil_mode)
      return {
        ops[max_pool](
          input,
          kernel_size,
          get_stride(stride, kernel_size),
          padding,
          dilation,
          ceil_mode,
          true
        ),
      }
    end
  )
  signature = "self kernel_size stride padding=0 ceil_mode=false count_include_pad=true divisor_override"
  define(avg_pool, signature, function(input, kernel_size, stride, ...)
    return ops[avg_pool](input, kernel_size, get_stride(stride, kernel_size), ...)
  end)
  define(("adaptive_# _adaptive_#"):gsub("#", avg_pool), "self output_size", F["adaptive_" .. avg_pool])
  define("adaptive_" .. max_pool, "self output_size", function(input, size)
    return { F["adaptive_" .. max_pool](input, size, true) }
  end)
end

define(
  "batch_norm",
  "input weight bias running_mean running_var training momentum eps cudnn_enabled",
  function(input, weight, bias, mean, variance, training, momentum, eps)
    if training then -- a model that was traced in training mode does not update its statistics here
      mean, variance = nil, nil
    end
    return ops.batch_norm(input, mean, variance, weight, bias, training, momentum, eps)
  end
)
define(
  "_native_batch_norm_legit_no_training",
  "input weight bias running_mean running_var momentum eps",
  function(input, weight, bias, mean, variance, momentum, eps)
    return { ops.batch_norm(input, mean, variance, weight, bias, false, momentum, eps), NONE, NONE }
  end
)
define(
  "instance_norm",
  "input weight bias running_mean running_var use_input_stats momentum eps cudnn_enabled",
  function(input, weight, bias, mean, variance, uses_input, momentum, eps)
    if uses_input then
      mean, variance = nil, nil
    end
    return F.instance_norm(input, mean, variance, weight, bias, uses_input, momentum, eps)
  end
)

local function apply_layer_norm(input, shape, weight, bias, eps)
  return ops.layer_norm(input, shape, weight, bias, eps)
end

define("layer_norm", "input normalized_shape weight bias eps=1e-5 cudnn_enable", apply_layer_norm)
define("native_layer_norm", "input normalized_shape weight bias eps", function(...)
  return { apply_layer_norm(...), NONE, NONE }
end)
define(
  "group_norm",
  "input num_groups weight bias eps=1e-5 cudnn_enabled",
  function(input, count, weight, bias, eps)
    return F.group_norm(input, count, weight, bias, eps)
  end
)
define("native_group_norm", "input weight bias N C HxW group eps", function(input, weight, bias, ...)
  local count, eps = select(4, ...)
  return { F.group_norm(input, count, weight, bias, eps), NONE, NONE }
end)
define("rms_norm", "input normalized_shape weight eps", F)

---Defines an `upsample_` operator. Its scale factors are one list or, after a size, separate arguments.
---@param name string
---@param mode string
local function define_upsample(name, mode)
  local has_corners = not mode:find "^nearest"
  local signature = "input output_size "
    .. (has_corners and "align_corners" or "")
    .. " scale_factors second third"
  define(name, signature, function(input, size, ...)
    local factors = { select(has_corners and 2 or 1, ...) }
    factors = is_list(factors[1]) and factors[1] or factors
    local options = { mode = mode }
    if has_corners then
      options.align_corners = ...
    end
    options[factors[1] and "scale_factor" or "size"] = factors[1] and factors or size
    return F.interpolate(input, options)
  end)
end

for rank, mode in ipairs { "linear", "bilinear", "trilinear" } do
  define_upsample(("upsample_%s%dd"):format(mode, rank), mode)
  define_upsample(("upsample_nearest%dd"):format(rank), "nearest")
  define_upsample(("_upsample_nearest_exact%dd"):format(rank), "nearest-exact")
end
define_upsample("upsample_bicubic2d", "bicubic")

define(
  "__interpolate",
  "input size scale_factor mode align_corners recompute_scale_factor antialias",
  function(input, size, scale_factor, mode, align_corners, recomputes, antialiases)
    if antialiases then
      error("antialias is not supported", 0)
    end
    return F.interpolate(input, size, scale_factor, mode or "nearest", align_corners, recomputes)
  end
)
