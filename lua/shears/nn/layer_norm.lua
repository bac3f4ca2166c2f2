-- LayerNorm, RMSNorm and GroupNorm: each sample is normalized by its own statistics, in both modes.
local F = require "shears.nn.functional"
local composite_helpers = require "shears.tensor.composite_helpers"
local fail = require("shears.base.errors").fail
local initializers = require "shears.nn.initializers"
local layer = require "shears.nn.layer"

local SHAPE, EPS = { "normalized_shape", "integers" }, { "eps", "nonnegative", 1e-5 }
local ELEMENTWISE_AFFINE = { "elementwise_affine", "boolean", true }

---@param self any
local function reset_parameters(self)
  layer.reset_tensor(self, "weight", initializers.ones_)
  layer.reset_tensor(self, "bias", initializers.zeros_)
end

---Creates a layer class that normalizes over the trailing dimensions.
---@param name string
---@param parameters shears.Parameter[]
---@return any
local function define_norm(name, parameters)
  local class = layer.define(name, parameters, function(self, args)
    local shape = { table.unpack(composite_helpers.to_array(args.normalized_shape)) }
    if #shape == 0 or math.min(table.unpack(shape)) < 0 then
      local actual = composite_helpers.format_shape(shape)
      fail("%s: normalized_shape: expected sizes of 0 or more, got %s", name, actual)
    end
    layer.add_parameter(self, "weight", args.elementwise_affine and shape)
    if args.bias ~= nil then
      layer.add_parameter(self, "bias", args.elementwise_affine and args.bias and shape)
    end
    args.normalized_shape, args.bias = shape, nil
  end)
  class.reset_parameters = reset_parameters

  function class:refresh_sizes()
    if self.elementwise_affine then
      self.normalized_shape = { table.unpack(layer.get_shape(self, "weight")) }
    end
  end

  function class:extra_repr()
    return layer.format_fields(self, { "=normalized_shape", "eps", "elementwise_affine" })
  end

  return class
end

---Normalizes over the trailing dimensions, then scales and shifts each element.
local LayerNorm = define_norm("LayerNorm", { SHAPE, EPS, ELEMENTWISE_AFFINE, { "bias", "boolean", true } })

---@param input shears.Tensor
---@return shears.Tensor
function LayerNorm:forward(input)
  local weight = self.weight
  return F.layer_norm(input, weight and weight.shape or self.normalized_shape, weight, self.bias, self.eps)
end

---Divides by the root mean square over the trailing dimensions, then scales each element.
local RMSNorm = define_norm("RMSNorm", { SHAPE, { "eps", "nonnegative?" }, ELEMENTWISE_AFFINE })

---@param input shears.Tensor
---@return shears.Tensor
function RMSNorm:forward(input)
  local weight = self.weight
  return F.rms_norm(input, weight and weight.shape or self.normalized_shape, weight, self.eps)
end

local GROUP_NORM =
  { { "num_groups", "size" }, { "num_channels", "count" }, EPS, { "affine", "boolean", true } }

---Normalizes each group of channels of each sample, then scales and shifts each channel.
local GroupNorm = layer.define("GroupNorm", GROUP_NORM, function(self, args)
  local channel_count, group_count = args.num_channels, args.num_groups
  if channel_count % group_count ~= 0 then
    fail("GroupNorm: num_groups: expected a divisor of the %d channels, got %d", channel_count, group_count)
  end
  layer.add_parameter(self, "weight", args.affine and { channel_count })
  layer.add_parameter(self, "bias", args.affine and { channel_count })
end)
GroupNorm.reset_parameters = reset_parameters

---@param input shears.Tensor [batch, channels, ...]
---@return shears.Tensor
function GroupNorm:forward(input)
  return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)
end

function GroupNorm:refresh_sizes()
  if self.affine then
    self.num_channels = layer.get_shape(self, "weight")[1]
  end
end

---@return string
function GroupNorm:extra_repr()
  return layer.format_fields(self, { "=num_groups", "=num_channels", "eps", "affine" })
end

return { LayerNorm = LayerNorm, RMSNorm = RMSNorm, GroupNorm = GroupNorm }
