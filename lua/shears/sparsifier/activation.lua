-- `ActivationSparsifier`: masks on layer inputs, computed from aggregated activations.
local arguments = require "shears.base.arguments"
local autograd = require "shears.tensor.autograd"
local class = require "shears.base.class"
local configs = require "shears.sparsifier.configs"
local copy_data = require "shears.base.copy_data"
local errors = require "shears.base.errors"
local hooks = require "shears.sparsifier.activation_hooks"
local maps = require "shears.base.maps"
local masks = require "shears.mask.masks"
local scope_guard = require "shears.base.scope_guard"
local try = require "shears.base.try"

---Masks the first input of layers by `mask_fn(reduce_fn(total), options)`. Each layer call updates the total
---to `aggregate_fn(total, input)`.
---@class shears.ActivationSparsifier: shears.Object
---@field model shears.Module the model that contains the layers
---@field defaults table<string, any> the options of each layer that does not override them
---@field data_groups table<string, table<string, any>> by layer: options, `layer`, `hook`, `hook_state`, `data`
---@field state table<string, {mask: shears.PerFeature?}> by layer
---@field order string[] Internal: the layer names in registration order
local ActivationSparsifier = class.Object:extend "ActivationSparsifier"

---These options can also be passed by position, in this order.
---@class shears.ActivationOptions
---@field aggregate_fn (fun(total: shears.Tensor, input: shears.Tensor): shears.Tensor)? adds an input to the total
---@field reduce_fn (fun(total: shears.Tensor): shears.Tensor)? reduces the batch dimension
---@field mask_fn (fun(reduced: shears.Tensor, options: table): shears.Tensor)? returns a mask of 0 and 1
---@field features (integer|integer[])[]? only these positions are masked, each with its own mask
---@field feature_dim integer? the dimension of those positions
---@field [string] any options for `mask_fn`

local FUNCTION_OPTIONS = { "aggregate_fn", "reduce_fn", "mask_fn" }
local HOOKS = { aggregate = hooks.Aggregate, sparsify = hooks.Sparsify }

---@param error_prefix string
---@param module_key string the name of the module argument
---@return fun(...: any): shears.Module, table<string, any>
local function create_parser(error_prefix, module_key)
  local parse = configs.create_open_parser(error_prefix, {
    { module_key, "module" },
    { "aggregate_fn", "function?" },
    { "reduce_fn", "function?" },
    { "mask_fn", "function?" },
    { "features", "array?" },
    { "feature_dim", "position?" },
  })
  return function(...)
    local args, sparse_config = parse(...)
    args.sparse_config = sparse_config
    return args[module_key], copy_data(configs.copy_without(args, module_key))
  end
end

local parse_init, parse_register =
  create_parser("ActivationSparsifier", "model"), create_parser("register_layer", "layer")

---@overload fun(self: any, model: shears.Module, options: shears.ActivationOptions?)
function ActivationSparsifier:init(...)
  self.model, self.defaults = parse_init(...)
  self.data_groups, self.state, self.order = {}, {}, {}
end

---@param error_prefix string
---@param group table<string, any>
local function check_group(error_prefix, group)
  for _, key in ipairs(FUNCTION_OPTIONS) do
    arguments.check(("%s: %s"):format(error_prefix, key), group[key], "function")
  end
  arguments.check(error_prefix .. ": sparse_config", group.sparse_config, "table")
  for _, feature in ipairs(arguments.check(error_prefix .. ": features", group.features, "array?") or {}) do
    arguments.check(error_prefix .. ": feature_dim, required by features", group.feature_dim, "position")
    hooks.map_features(feature, function(position)
      arguments.check(error_prefix .. ": features", position, "position")
    end)
  end
end

---Per sparsifier, a cache of layer names from the last traversal of its model.
---@type table<shears.ActivationSparsifier, table<shears.Module, string>>
local name_cache = setmetatable({}, { __mode = "k" })

---@param self shears.ActivationSparsifier
---@param error_prefix string
---@param layer shears.Module
---@return string
local function get_layer_name(self, error_prefix, layer)
  local model, cached_name = self.model, (name_cache[self] or {})[layer]
  if cached_name and select(2, try(model.get_submodule, model, cached_name)) == layer then
    return cached_name
  end
  local names = {}
  for name, module in model:named_modules() do
    names[module] = name
  end
  name_cache[self] = names
  return names[layer]
    or errors.fail("%s: this %s is not a layer of the model", error_prefix, layer.class_name)
end

---Resolves a registered layer, or its name, to the name.
---@param self shears.ActivationSparsifier
---@param error_prefix string
---@param layer any
---@return string
local function resolve_layer(self, error_prefix, layer)
  local name = arguments.check(error_prefix, layer, "string|module")
  name = type(name) == "string" and name or get_layer_name(self, error_prefix, name)
  if not self.data_groups[name] then
    errors.raise_unknown(error_prefix, "registered layer", name, self.order)
  end
  return name
end

---@param self shears.ActivationSparsifier
---@param name string
---@param hook_state "aggregate"|"sparsify"|"none"
local function set_hook(self, name, hook_state)
  local group, Hook = self.data_groups[name], HOOKS[hook_state]
  if group.hook then
    group.hook:remove()
  end
  group.hook = Hook and group.layer:register_forward_pre_hook(Hook(name, group, self.state[name]))
  group.hook_state = hook_state
end

---Starts aggregating the first input of a layer of the model. Its options override the constructor's.
---@overload fun(self: any, layer: shears.Module, options: shears.ActivationOptions?)
function ActivationSparsifier:register_layer(...)
  local layer, overrides = parse_register(...)
  local name, group = get_layer_name(self, "register_layer", layer), configs.merge(self.defaults, overrides)
  group.layer, group.sparse_config =
    layer, configs.merge(self.defaults.sparse_config, overrides.sparse_config)
  check_group("register_layer: " .. hooks.format_name(name), group)
  if self.data_groups[name] then
    errors.warn("register_layer: %s is already registered; resetting it", hooks.format_name(name))
    self:unregister_layer(name)
  end
  self.order[#self.order + 1], self.data_groups[name], self.state[name] = name, group, {}
  set_hook(self, name, "aggregate")
end

local parse_unregister = arguments.create_parser("unregister_layer", { { "name", "string|module" } })

---Removes a layer's hook and state.
---@param ... any the name, or the layer
function ActivationSparsifier:unregister_layer(...)
  local name, remaining = resolve_layer(self, "unregister_layer", parse_unregister(...).name), {}
  set_hook(self, name, "none")
  for _, other in ipairs(self.order) do
    if other ~= name then
      remaining[#remaining + 1] = other
    end
  end
  self.order, self.data_groups[name], self.state[name] = remaining, nil, nil
end

---@param self shears.ActivationSparsifier
---@param name string
---@return shears.PerFeature
local function require_mask(self, name)
  return self.state[name].mask
    or errors.fail("%s: has no mask before its first input; run the model first", hooks.format_name(name))
end

local parse_get_mask =
  arguments.create_parser("get_mask", { { "name", "string|module?" }, { "layer", "module?" } })

---Returns a float32 copy of a layer's mask, or an array with one for each of its `features`.
---@param ... any name, layer: either of them
---@return shears.PerFeature
function ActivationSparsifier:get_mask(...)
  local args = parse_get_mask(...)
  return copy_data(require_mask(self, resolve_layer(self, "get_mask", args.name or args.layer)))
end

---Checks a mask, dense or sparse, and copies it as float32.
---@param name string
---@param group table<string, any>
---@param mask any
---@return shears.PerFeature
local function normalize_mask(name, group, mask)
  local label = hooks.format_name(name)
  if (arguments.is_plain_table(mask) and #mask or nil) ~= (group.features and #group.features) then
    local expected = group.features and "an array with a tensor for each feature" or "a tensor"
    errors.raise_expected(label .. ": the mask", expected, mask)
  end
  return hooks.map_features(mask, function(part)
    return masks.check_binary(arguments.check(label .. ": the mask", part, "tensor"), label):ne(0):float()
  end)
end

---Replaces a layer's mask.
---@param layer string|shears.Module
---@param mask shears.PerFeature
function ActivationSparsifier:set_mask(layer, mask)
  local name = resolve_layer(self, "set_mask", layer)
  self.state[name].mask = normalize_mask(name, self.data_groups[name], mask)
end

---Sets a mask to `mask_fn(reduce_fn(data), sparse_config)`, feature by feature.
---@param name string
---@param data shears.PerFeature
---@param config table<string, any>
function ActivationSparsifier:update_mask(name, data, config)
  name = resolve_layer(self, "update_mask", name)
  check_group("update_mask: config", configs.check_string_keys("update_mask: config", config))
  local mask = hooks.map_features(data, function(part)
    local result = config.mask_fn(config.reduce_fn(part), config.sparse_config)
    return arguments.check(hooks.format_name(name) .. ": the result of mask_fn", result, "tensor")
  end)
  self:set_mask(name, mask)
end

---Updates the mask of each layer that received input since the last step, and clears the aggregated data. If
---one update fails, nothing changes.
function ActivationSparsifier:step()
  local _ <close> = autograd.no_grad()
  local undo <close> = scope_guard.new()
  for _, name in ipairs(self.order) do
    local group, mask = self.data_groups[name], require_mask(self, name)
    undo:add(function()
      self.state[name].mask = mask
    end)
    if group.data then
      self:update_mask(name, copy_data(group.data), group)
    end
  end
  undo:cancel()
  for _, group in pairs(self.data_groups) do
    group.data = nil
  end
end

local parse_squash = arguments.create_parser("squash_mask", { { "attach_sparsify_hook", "boolean", true } })

---Stops aggregation and, unless `attach_sparsify_hook` is false, applies the masks from now on.
---@param ... any attach_sparsify_hook
function ActivationSparsifier:squash_mask(...)
  local should_attach = parse_squash(...).attach_sparsify_hook
  if should_attach then
    for _, name in ipairs(self.order) do
      require_mask(self, name)
    end
  end
  for _, name in ipairs(self.order) do
    set_hook(self, name, should_attach and "sparsify" or "none")
  end
end

---Returns a copy of the masks (as sparse tensors), the layers' options and aggregates, and the defaults.
---@return {state: table<string, table>, data_groups: table<string, table>, defaults: table<string, any>}
function ActivationSparsifier:state_dict()
  local dict = { state = copy_data(self.state), data_groups = {}, defaults = copy_data(self.defaults) }
  for name, state in pairs(dict.state) do
    dict.data_groups[name] = copy_data(configs.copy_without(self.data_groups[name], "layer", "hook"))
    state.mask = state.mask
      and hooks.map_features(state.mask, function(part)
        return part:to_sparse()
      end)
  end
  return dict
end

---Replaces the registered layers with those of `state_dict`, looked up by name, and restores their hooks.
---@param state_dict table
function ActivationSparsifier:load_state_dict(state_dict)
  arguments.check("load_state_dict", state_dict, "table")
  local states = copy_data(configs.check_string_keys("load_state_dict: state", state_dict.state))
  local groups = copy_data(configs.check_string_keys("load_state_dict: data_groups", state_dict.data_groups))
  local defaults = copy_data(configs.check_string_keys("load_state_dict: defaults", state_dict.defaults))
  arguments.check("load_state_dict: defaults: sparse_config", defaults.sparse_config, "table")
  local order, new_state = maps.sorted_keys(groups), {}
  for _, name in ipairs(order) do
    local error_prefix, group = "load_state_dict: " .. hooks.format_name(name), groups[name]
    check_group(error_prefix, configs.check_string_keys(error_prefix, group))
    arguments.check(error_prefix .. ": hook_state", group.hook_state, { "aggregate", "sparsify", "none" })
    new_state[name] = arguments.check(error_prefix .. " in state", states[name], "table")
    if new_state[name].mask ~= nil or group.hook_state == "sparsify" then
      new_state[name].mask = normalize_mask(name, group, new_state[name].mask)
    end
    group.layer, group.hook = self.model:get_submodule(name), nil
  end

  for _, name in ipairs(self.order) do
    set_hook(self, name, "none")
  end
  self.order, self.state, self.data_groups, self.defaults = order, new_state, groups, defaults
  for _, name in ipairs(order) do
    set_hook(self, name, groups[name].hook_state)
  end
end

---@return string
function ActivationSparsifier:__tostring()
  local entries = {}
  for i, name in ipairs(self.order) do
    local group = self.data_groups[name]
    local printed_fields =
      { hook_state = group.hook_state, features = group.features, feature_dim = group.feature_dim }
    entries[i] = {
      heading = ("%s: %s"):format(hooks.format_name(name), group.layer.class_name),
      config = configs.merge(group.sparse_config, printed_fields),
    }
  end
  return configs.format(self.class_name, entries)
end

return ActivationSparsifier
