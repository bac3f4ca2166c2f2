-- Composite normalizations. `group_norm` and `instance_norm` apply `layer_norm` to a view.
local composite_helpers = require "shears.tensor.composite_helpers"
local fail = require("shears.base.errors").fail
local ops = require("shears.core").ops

local define, INPUT = composite_helpers.define, composite_helpers.INPUT
local format_shape = composite_helpers.format_shape
local WEIGHT, BIAS, EPS = { "weight", "tensor?" }, { "bias", "tensor?" }, { "eps", "nonnegative", 1e-5 }
local FLOAT32_EPSILON <const> = 2 ^ -23

local M = {}

---@param name string
---@param input shears.Tensor
---@param values table<string, shears.Tensor?> each has an entry per channel
local function check_channels(name, input, values)
  if input:dim() < 2 then
    fail("%s: input: expected shape [batch, channels, ...], got %s", name, input.shape)
  end
  for _, key in ipairs { "weight", "bias", "running_mean", "running_var" } do
    local value = values[key]
    if value and (value:dim() ~= 1 or value.shape[1] ~= input.shape[2]) then
      local message = "%s: %s: expected shape [%d], one for each channel of an input of shape %s, got %s"
      fail(message, name, key, input.shape[2], input.shape, value.shape)
    end
  end
end

---@param input shears.Tensor [batch, channels, ...]
---@param weight shears.Tensor?
---@param bias shears.Tensor?
---@return shears.Tensor
local function scale_channels(input, weight, bias)
  local shape = {}
  for dim = 2, input:dim() do
    shape[dim - 1] = dim == 2 and input.shape[2] or 1
  end
  local scaled = weight and input * weight:reshape(shape) or input
  return bias and scaled + bias:reshape(shape) or scaled
end

---Normalizes each group of channels of each sample, then scales and shifts each channel.
---@type fun(input: shears.Tensor, num_groups: integer, weight?: shears.Tensor, bias?: shears.Tensor, eps?: number): any
M.group_norm = define(
  "group_norm",
  { INPUT, { "num_groups", "size" }, WEIGHT, BIAS, EPS },
  function(input, num_groups, weight, bias, eps)
    check_channels("group_norm", input, { weight = weight, bias = bias })
    local channel_count = input.shape[2]
    if channel_count % num_groups ~= 0 then
      fail("group_norm: num_groups: expected a divisor of the %d channels, got %d", channel_count, num_groups)
    end
    local groups = input:unflatten(2, { num_groups, channel_count // num_groups })
    local normalized = ops.layer_norm(groups, { table.unpack(groups.shape, 3) }, nil, nil, eps)
    return scale_channels(normalized:flatten(2, 3), weight, bias)
  end
)

---Updates each running statistic with its mean over the samples.
---@param input shears.Tensor
---@param running_mean shears.Tensor?
---@param running_var shears.Tensor?
---@param momentum number
local function update_running_stats(input, running_mean, running_var, momentum)
  local instances = input:detach():flatten(3)
  if running_mean then
    running_mean:lerp_(instances:mean(3):mean(1), momentum)
  end
  if running_var then
    running_var:lerp_(instances:var(3):mean(1), momentum)
  end
end

local INSTANCE_NORM = {
  INPUT,
  { "running_mean", "tensor?" },
  { "running_var", "tensor?" },
  WEIGHT,
  BIAS,
  { "use_input_stats", "boolean", true },
  { "momentum", "number", 0.1 },
  EPS,
}

---Normalizes each channel of each sample by its own statistics, or else by the running ones.
---@type fun(input: shears.Tensor, ...: any): shears.Tensor
M.instance_norm = define(
  "instance_norm",
  INSTANCE_NORM,
  function(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)
    local values = { weight = weight, bias = bias, running_mean = running_mean, running_var = running_var }
    check_channels("instance_norm", input, values)
    if not use_input_stats then
      if not (running_mean and running_var) then
        fail "instance_norm: expected running_mean and running_var, since use_input_stats is false"
      end
      return ops.batch_norm(input, running_mean, running_var, weight, bias, false, momentum, eps)
    end
    if input:dim() == 2 or input:flatten(3).shape[3] < 2 then
      fail("instance_norm: input: expected more than one value for each channel, got shape %s", input.shape)
    end
    local normalized = ops.layer_norm(input, { table.unpack(input.shape, 3) }, nil, nil, eps)
    if (running_mean or running_var) and input:numel() > 0 then
      update_running_stats(input, running_mean, running_var, momentum)
    end
    return scale_channels(normalized, weight, bias)
  end
)

---Divides by the root mean square over the trailing dimensions.
---@type fun(input: shears.Tensor, normalized_shape: integer|integer[], weight?: shears.Tensor, eps?: number): any
M.rms_norm = define(
  "rms_norm",
  { INPUT, { "normalized_shape", "integers" }, WEIGHT, { "eps", "nonnegative", FLOAT32_EPSILON } },
  function(input, normalized_shape, weight, eps)
    local sizes, dims = composite_helpers.to_array(normalized_shape), {}
    for i, size in ipairs(sizes) do
      dims[i] = i - #sizes - 1
      if input.shape[dims[i]] ~= size then
        fail("rms_norm: input: expected a shape that ends in %s, got %s", format_shape(sizes), input.shape)
      end
    end
    if #sizes == 0 then
      fail "rms_norm: normalized_shape: expected at least one size, got none"
    elseif weight and format_shape(weight.shape) ~= format_shape(sizes) then
      fail("rms_norm: weight: expected shape %s, got %s", format_shape(sizes), weight.shape)
    end
    local normalized = input * (input:square():mean(dims, true) + eps):rsqrt()
    return weight and normalized * weight or normalized
  end
)

---@param input shears.Tensor
---@param p number
---@param dim integer|integer[]
---@param eps number
---@return shears.Tensor
local function normalize(input, p, dim, eps)
  return input / input:norm(p, dim, true):clamp(eps)
end

---Scales to a `p`-norm of 1 along `dim`. A norm below `eps` counts as `eps`.
---@type fun(input: shears.Tensor, p?: number, dim?: integer|integer[], eps?: number): shears.Tensor
M.normalize = define(
  "normalize",
  { INPUT, { "p", "number", 2 }, { "dim", "integers", 2 }, { "eps", "nonnegative", 1e-12 } },
  function(input, p, dim, eps)
    return normalize(input, p, composite_helpers.check_dims("normalize", input, dim), eps)
  end
)

---The cosine of the angle between two tensors along `dim`.
---@type fun(x1: shears.Tensor, x2: shears.Tensor, dim?: integer, eps?: number): shears.Tensor
M.cosine_similarity = define(
  "cosine_similarity",
  { { "x1", "tensor" }, { "x2", "tensor" }, { "dim", "position", 2 }, { "eps", "nonnegative", 1e-8 } },
  function(x1, x2, dim, eps)
    local shape = composite_helpers.broadcast_shape("cosine_similarity", x1, x2)
    dim = composite_helpers.normalize_dim("cosine_similarity", dim, math.max(#shape, 1))
    if format_shape(x1.shape) ~= format_shape(x2.shape) then
      x1, x2 = x1:expand(shape), x2:expand(shape)
    end
    return (normalize(x1, 2, dim, eps) * normalize(x2, 2, dim, eps)):sum(dim)
  end
)

return M
