-- The forward pre-hooks of an ActivationSparsifier. They are objects, so that a hooked model is serializable.
local arguments = require "shears.base.arguments"
local autograd = require "shears.tensor.autograd"
local batch_transaction = require "shears.module.batch_transaction"
local class = require "shears.base.class"
local configs = require "shears.sparsifier.configs"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local tracer = require "shears.tensor.tracer"
local try = require "shears.base.try"

local T = require("shears.tensor").functions

local hooks = {}

---Data and masks are one tensor or, for a layer with `features`, an array with one per feature.
---@alias shears.PerFeature shears.Tensor|shears.Tensor[]

---Calls `convert(part, position)` on each part, and returns the results in the same form.
---@param value any
---@param convert fun(part: any, position: integer?): any
---@return any
function hooks.map_features(value, convert)
  if not arguments.is_plain_table(value) then
    return convert(value, nil)
  end
  local results = {}
  for i, part in ipairs(value) do
    results[i] = convert(part, i)
  end
  return results
end

---@param name string
---@param inputs any[]
---@return shears.Tensor
local function get_first_input(name, inputs)
  return arguments.check(hooks.format_name(name) .. ": the input", inputs[1], "tensor")
end

---Formats a layer name for messages. The root module has the name "".
---@param name string
---@return string
function hooks.format_name(name)
  return name == "" and "the model" or name
end

---Returns the 0-based indices of `feature` along `dim` of `input`.
---@param name string
---@param input shears.Tensor
---@param dim integer
---@param feature any a position, or an array of them
---@return shears.Tensor indices
local function get_feature_indices(name, input, dim, feature)
  local label = hooks.format_name(name)
  if math.abs(dim) > input.ndim then
    errors.fail("%s: feature_dim is %d, but the input has %d dimensions", label, dim, input.ndim)
  end
  local size, indices = input:size(dim), {}
  for i, position in ipairs(type(feature) == "table" and feature or { feature }) do
    if math.abs(position) > size then
      errors.fail("%s: feature %d is out of range for dimension %d of size %d", label, position, dim, size)
    end
    indices[i] = position < 0 and size + position or position - 1
  end
  return T.tensor(indices, "int64")
end

---Adds each input to `group.data`, unless the result is not finite.
---@class shears.AggregateHook: shears.Object
---@field name string
---@field group table<string, any>
---@field state {mask: shears.PerFeature?}
---@overload fun(name: string, group: table, state: table): shears.AggregateHook
local AggregateHook = class.Object:extend "AggregateHook"
AggregateHook.is_weak_hook = true
hooks.Aggregate = AggregateHook

---@param name string
---@param group table<string, any>
---@param state table
function AggregateHook:init(name, group, state)
  self.name, self.group, self.state = name, group, state
end

---@param inputs any[]
function AggregateHook:__call(_, inputs)
  if evaluation.is_active() or not (self.group.hook and self.group.hook.hook == self) then
    return -- the second case is a hook that resuming from a checkpoint has replaced
  end
  local _ <close> = autograd.no_grad()
  local group, input = self.group, get_first_input(self.name, inputs):detach()
  local parts = group.features and {} or input:clone()
  for i, feature in ipairs(group.features or {}) do
    parts[i] =
      input:index_select(group.feature_dim, get_feature_indices(self.name, input, group.feature_dim, feature))
  end
  local is_finite = true
  local data = hooks.map_features(parts, function(part, i)
    local total = group.data and (i and group.data[i] or group.data):clone() or T.zeros_like(part)
    local error_prefix = hooks.format_name(self.name) .. ": the result of aggregate_fn"
    total = arguments.check(error_prefix, group.aggregate_fn(total, part), "tensor")
    is_finite = is_finite and total:isfinite():all():item()
    return total
  end)
  if is_finite then
    batch_transaction.set(group, "data", data)
  end
  self.state.mask = self.state.mask
    or hooks.map_features(parts, function(part)
      return T.ones(part.shape)
    end)
end

---Masks each input. It references no user function, so the model can be saved without code.
---@class shears.SparsifyHook: shears.Object
---@field name string
---@field state {mask: shears.PerFeature}
---@field features (integer|integer[])[]?
---@field feature_dim integer
---@overload fun(name: string, group: table, state: table): shears.SparsifyHook
local SparsifyHook = class.Object:extend "SparsifyHook"
hooks.Sparsify = SparsifyHook

---@param name string
---@param group table<string, any>
---@param state table
function SparsifyHook:init(name, group, state)
  self.name, self.state, self.features, self.feature_dim = name, state, group.features, group.feature_dim
end

---Returns `mask == 0` with as many dimensions as `shape`, or nil if `mask` has no zeros.
---@param name string
---@param mask shears.Tensor
---@param shape integer[]
---@return shears.Tensor?
local function find_dropped(name, mask, shape)
  local dropped = mask:eq(0)
  if dropped:count_nonzero():item() == 0 then
    return nil
  elseif not try(dropped.expand, dropped, shape) then
    local message =
      "%s: a mask of shape [%s] does not broadcast to input shape [%s]; reduce_fn must reduce the batch"
    errors.fail(message, hooks.format_name(name), table.concat(mask.shape, ", "), table.concat(shape, ", "))
  end
  while dropped.ndim < #shape do
    dropped = dropped:unsqueeze(1)
  end
  return dropped
end

---Merges the features' masks into the smallest bool tensor that broadcasts to `input`; true means dropped.
---@param input shears.Tensor
---@return shears.Tensor?
---@private
function SparsifyHook:merge_masks(input)
  local _ <close> = tracer.pause()
  if not self.features then
    return find_dropped(self.name, self.state.mask, input.shape)
  end
  local merged
  for i, feature in ipairs(self.features) do
    local indices = get_feature_indices(self.name, input, self.feature_dim, feature)
    local dim, shape = self.feature_dim % (input.ndim + 1), { table.unpack(input.shape) }
    shape[dim] = indices:numel()
    local dropped = find_dropped(self.name, self.state.mask[i], shape)
    if dropped then
      local feature_shape, full_shape = { table.unpack(dropped.shape) }, { table.unpack(dropped.shape) }
      feature_shape[dim], full_shape[dim] = shape[dim], input.shape[dim]
      local scattered =
        T.zeros(full_shape):index_copy(dim, indices, dropped:float():expand(feature_shape)):bool()
      merged = merged and merged:logical_or(scattered) or scattered
    end
  end
  return merged
end

---@param inputs any[]
---@return any[]?
function SparsifyHook:__call(_, inputs)
  local input = get_first_input(self.name, inputs)
  local dropped = self:merge_masks(input)
  if not dropped then
    return nil
  end
  local masked_inputs = configs.copy_without(inputs)
  masked_inputs[1] = input:masked_fill(dropped, 0)
  return masked_inputs
end

return hooks
