-- BatchNorm and InstanceNorm: each channel is normalized, by the input's statistics or by running ones.
local F = require "shears.nn.functional"
local arguments = require "shears.base.arguments"
local composite_helpers = require "shears.tensor.composite_helpers"
local core = require "shears.core"
local creation = require "shears.tensor.creation"
local errors = require "shears.base.errors"
local initializers = require "shears.nn.initializers"
local layer = require "shears.nn.layer"
local maps = require "shears.base.maps"

local methods = {}

---Sets the running mean to 0, the running variance to 1 and `num_batches_tracked` to 0.
function methods:reset_running_stats()
  layer.reset_tensor(self, "running_mean", initializers.zeros_)
  layer.reset_tensor(self, "running_var", initializers.ones_)
  layer.reset_tensor(self, "num_batches_tracked", initializers.zeros_)
end

function methods:reset_parameters()
  self:reset_running_stats()
  layer.reset_tensor(self, "weight", initializers.ones_)
  layer.reset_tensor(self, "bias", initializers.zeros_)
end

function methods:refresh_sizes()
  local per_channel = self.running_mean or self.weight
  self.num_features = per_channel and #per_channel or self.num_features
end

---@return string
function methods:extra_repr()
  return layer.format_fields(self, { "=num_features", "eps", "momentum", "affine", "track_running_stats" })
end

---@param name string
---@param default boolean of `affine` and `track_running_stats`
---@return any
local function define_norm(name, default)
  local parameters = {
    { "num_features", "count" },
    { "eps", "nonnegative", 1e-5 },
    { "momentum", "number|boolean", 0.1 },
    { "affine", "boolean", default },
    { "track_running_stats", "boolean", default },
  }
  local class = layer.define(name, parameters, function(self, args)
    if args.momentum == true then
      errors.raise_expected(name .. ": momentum", "a number, or false for a cumulative average", true)
    end
    local shape, tracks_stats = { args.num_features }, args.track_running_stats or nil
    layer.add_parameter(self, "weight", args.affine and shape)
    layer.add_parameter(self, "bias", args.affine and shape)
    self:register_buffer("running_mean", tracks_stats and creation.zeros(shape))
    self:register_buffer("running_var", tracks_stats and creation.ones(shape))
    self:register_buffer("num_batches_tracked", tracks_stats and creation.zeros({}, { dtype = "int64" }))
  end)
  return maps.merge(class, methods)
end

---@param norm any
---@param input any
---@param min_rank integer
---@param max_rank integer
local function check_input(norm, input, min_rank, max_rank)
  arguments.check(norm.class_name .. ": input", input, "tensor")
  composite_helpers.check_rank(norm.class_name, "input", input, min_rank, max_rank)
end

---Calls `normalize`, which updates the running statistics in place. Statistics under a link or a mask are
---read-only, so it receives copies, which are then assigned through the links' right inverses.
---@param normalize function
---@param norm any
---@param input shears.Tensor
---@param statistics {running_mean: shears.Tensor?, running_var: shears.Tensor?}
---@param momentum number?
---@return shears.Tensor
local function apply_norm(normalize, norm, input, statistics, momentum)
  local copied_keys = {}
  for _, key in ipairs { "running_mean", "running_var" } do
    if norm.training and statistics[key] and core.is_read_only(statistics[key]) then
      copied_keys[#copied_keys + 1], statistics[key] = key, statistics[key]:detach():clone()
    end
  end
  local mean, variance = statistics.running_mean, statistics.running_var
  local uses_input = norm.training or not mean
  local output = normalize(input, mean, variance, norm.weight, norm.bias, uses_input, momentum or 0, norm.eps)
  for _, key in ipairs(copied_keys) do
    norm[key] = statistics[key]
  end
  return output
end

---@param norm any
---@param input shears.Tensor
---@return shears.Tensor
local function batch_norm(norm, input)
  local mean, variance, momentum = norm.running_mean, norm.running_var, norm.momentum
  local batch_count = norm.training and norm.track_running_stats and norm.num_batches_tracked
  if norm.training and not norm.track_running_stats then
    mean, variance = nil, nil
  elseif batch_count and not momentum then
    momentum = 1 / (batch_count:item() + 1)
  end
  local version = batch_count and mean and not core.is_read_only(mean) and core.get_version(mean)
  local output =
    apply_norm(F.batch_norm, norm, input, { running_mean = mean, running_var = variance }, momentum)
  -- The operator leaves the statistics unwritten if they would not be finite.
  if batch_count and (not version or input:numel() == 0 or core.get_version(mean) ~= version) then
    batch_count:add_(1)
  end
  return output
end

local M = {}

---`BatchNorm1d`, `BatchNorm2d`, `BatchNorm3d`: Normalizes each channel by the batch statistics in training,
---and by the running statistics in evaluation. With `momentum = false`, those are cumulative averages.

---`InstanceNorm1d`, `InstanceNorm2d`, `InstanceNorm3d`: Normalizes each channel of each sample by its own
---statistics.

for rank = 1, 3 do
  local BatchNorm = define_norm(("BatchNorm%dd"):format(rank), true)
  local InstanceNorm = define_norm(("InstanceNorm%dd"):format(rank), false)

  function BatchNorm:forward(input)
    check_input(self, input, rank == 1 and 2 or rank + 2, rank + 2)
    return batch_norm(self, input)
  end

  function InstanceNorm:forward(input)
    check_input(self, input, rank + 1, rank + 2)
    local is_batched = input:dim() == rank + 2
    local statistics = self.track_running_stats
        and { running_mean = self.running_mean, running_var = self.running_var }
      or {}
    local output =
      apply_norm(F.instance_norm, self, is_batched and input or input:unsqueeze(1), statistics, self.momentum)
    return is_batched and output or output:squeeze(1)
  end

  M[BatchNorm.class_name], M[InstanceNorm.class_name] = BatchNorm, InstanceNorm
end

return M
