-- `BaseSparsifier`: masks on the slots of a model, selected by name.
local Sparsifier = require "shears.sparsifier.sparsifier"
local apply_changes = require "shears.mask.apply_changes"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local class = require "shears.base.class"
local configs = require "shears.sparsifier.configs"
local copy_data = require "shears.base.copy_data"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local masks = require "shears.mask.masks"
local members = require "shears.module.members"
local mode_guards = require "shears.module.mode_guards"
local paths = require "shears.module.paths"
local scope_guard = require "shears.base.scope_guard"
local slots = require "shears.module.slots"
local try = require "shears.base.try"

---One tensor of a layer. The slot stores the mask until it is squashed.
---@class shears.LayerTensor: shears.MaskOwner
---@field module shears.Module
---@field key string
---@field place integer the index of its entry in `groups`, unless the user has reordered them
---@field last {bits: shears.Tensor?, shape: integer[]} the mask that was squashed
---@overload fun(name: string, module: shears.Module, key: string): shears.LayerTensor
local LayerTensor = class.Object:extend "LayerTensor"

---@param name string
---@param module shears.Module
---@param key string
function LayerTensor:init(name, module, key)
  self.name, self.module, self.key = name, module, key
end

---Not cached, since tying replaces the slot.
---@return shears.Slot
function LayerTensor:get_slot()
  return slots.find(self.module, self.key, self.name)
end

---@return integer[]
function LayerTensor:get_shape()
  return self.is_squashed and self.last.shape or self:get_slot():shape()
end

---@return shears.Tensor?
function LayerTensor:get_packed_mask()
  if self.is_squashed then
    return self.last.bits
  end
  return self:get_slot():get_mask()
end

---@param mask shears.Tensor?
function LayerTensor:set_packed_mask(mask)
  self:get_slot():set_mask(mask or masks.create_full(self:get_shape()))
end

---Masks a model's weights, selected by name. A subclass defines `update_mask(module, tensor_name, config)`.
---@class shears.BaseSparsifier: shears.Sparsifier
---@field model shears.Module? the prepared model
---@field groups table[] the options of each tensor, with `tensor_fqn`, `module`, `module_fqn` and `tensor_name`
---@field _holders table<string, shears.LayerTensor>
local BaseSparsifier = Sparsifier:extend "BaseSparsifier"

BaseSparsifier._base_option_specs = {
  { "tensor_fqn", "string" },
  { "mask", "tensor" },
  { "module", "module" },
  { "module_fqn", "string" },
  { "tensor_name", "string" },
}

local LOCATION_KEYS = { "module", "module_fqn", "tensor_name" }
BaseSparsifier._unprinted_keys = { "tensor_fqn", table.unpack(LOCATION_KEYS) }

local parse_init = configs.create_open_parser("BaseSparsifier", { { "defaults", "table?" } })

---@param ... any the options of every tensor that does not override them
function BaseSparsifier:init(...)
  local args, defaults = parse_init(...)
  Sparsifier.init(self, configs.merge(args.defaults or {}, defaults))
  self.groups = {}
end

---@param name string
---@return table<string, any>
function BaseSparsifier:_lookup_config(name)
  local cached = self.groups[self._holders[name].place]
  if cached and cached.tensor_fqn == name then
    return cached
  end
  for _, group in ipairs(self.groups) do
    if group.tensor_fqn == name then
      return group
    end
  end
  return errors.fail("%s: its entry was removed from the sparsifier's groups", name) --[[@as any]]
end

---@param name string
function BaseSparsifier:_call_update_mask(name)
  local group = self:_lookup_config(name)
  local _ <close> = self._holders[name]:get_slot():has_links() and mode_guards.enter_eval_mode(group.module)
  self:update_mask(group.module, group.tensor_name, group)
end

---Returns a config for the weight of every Linear layer, without duplicates of tied weights.
---@param model shears.Module
---@return table[]
local function create_default_config(model)
  local Linear, config, seen = require("shears.nn").Linear, {}, {}
  for name, module in model:named_modules() do
    local slot = module.class == Linear and members.get_slot(module, "weight")
    if slot and not seen[slot] then
      config[#config + 1], seen[slot] = { tensor_fqn = paths.join(name, "weight") }, true
    end
  end
  if not config[1] then
    errors.warn("prepare: the %s has no Linear layer; name its tensors by tensor_fqn", model.class_name)
  end
  return config
end

---Resolves the qualified tensor name `name`, or returns nil if the model has no such tensor.
---@param model shears.Module
---@param name string
---@return {tensor_fqn: string, module_fqn: string, tensor_name: string, module: shears.Module}?
local function locate_tensor(model, name)
  local path, key = name:match "^(.-)%.?([^.]*)$"
  local ok, module = try(model.get_submodule, model, path)
  if ok and members.get_slot(module, key) then
    return { tensor_fqn = name, module_fqn = path, tensor_name = key, module = module }
  end
  return nil
end

---A validated tensor that is not yet added to the sparsifier.
---@class shears.PlannedGroup
---@field group table<string, any>
---@field owner shears.LayerTensor
---@field mask shears.Tensor?
---@field state table?

---@param error_prefix string
---@param model shears.Module
---@param group table<string, any> completed in place
---@param used_names table<string, any> the names in use; this tensor's is added
---@return shears.PlannedGroup
local function plan_group(error_prefix, model, group, used_names)
  local name = arguments.check(error_prefix .. ": tensor_fqn", group.tensor_fqn, "string"):gsub("^%.", "")
  local location = locate_tensor(model, name)
  if not location then
    errors.raise_unknown(error_prefix, "tensor_fqn", name, arrays.pluck(slots.list(model), "name"))
  elseif used_names[name] then
    errors.fail("%s: %s is configured twice", error_prefix, name)
  end
  ---@cast location -?
  for _, key in ipairs(LOCATION_KEYS) do
    if group[key] ~= nil and group[key] ~= location[key] then
      errors.fail("%s: %s: %s does not match tensor_fqn", error_prefix, name, key)
    end
    group[key] = location[key]
  end
  local owner = LayerTensor(name, location.module, location.tensor_name)
  local mask = group.mask ~= nil and masks.check_and_pack(group.mask, owner:get_shape(), name)
    or owner:get_packed_mask()
  group.tensor_fqn, group.mask, used_names[name] = name, nil, true
  return { group = group, owner = owner, mask = mask }
end

---@param self shears.BaseSparsifier
---@param plans shears.PlannedGroup[]
---@param should_reset boolean
---@param model shears.Module
local function commit_groups(self, plans, should_reset, model)
  local undo <close> = scope_guard.new()
  for _, plan in ipairs(plans) do
    apply_changes.set_mask(
      plan.owner:get_slot(),
      plan.mask or masks.create_full(plan.owner:get_shape()),
      undo
    )
  end
  undo:cancel()
  self.model = model
  if should_reset then
    self.groups, self._order, self._holders, self.state = {}, {}, {}, {}
  end
  for _, plan in ipairs(plans) do
    self.groups[#self.groups + 1] = plan.group
    plan.owner.place = #self.groups
    self:_add_owner(plan.owner, plan.state)
  end
end

---@param self shears.BaseSparsifier
---@return boolean
local function has_masks(self)
  return self._order[1] ~= nil and not self._holders[self._order[1]].is_squashed
end

local parse_prepare = arguments.create_parser("prepare", { { "model", "module" }, { "config", "array?" } })

---Adds a mask to each tensor that `config` names, by default the weight of each Linear layer. An existing
---mask is kept. Later calls add more tensors of the same model.
---@overload fun(self: shears.BaseSparsifier, model: shears.Module, config: table[]?)
function BaseSparsifier:prepare(...)
  local args, is_appending = parse_prepare(...), has_masks(self)
  if is_appending and args.model ~= self.model then
    errors.fail "prepare: the sparsifier has masks on another model; call squash_mask first"
  end
  local plans, used_names = {}, is_appending and configs.copy_without(self._holders) or {}
  for i, config in ipairs(args.config or create_default_config(args.model)) do
    local error_prefix = ("prepare: config[%d]"):format(i)
    if not arguments.is_plain_table(config) then
      errors.raise_expected(error_prefix, 'a table such as {tensor_fqn = "fc.weight"}', config)
    end
    self:_check_config(error_prefix, config, true)
    plans[i] = plan_group(error_prefix, args.model, configs.merge(self.defaults, config), used_names)
    if plans[i].group.parametrization then
      errors.fail("%s: parametrization is an option for data; on a layer, use sh.parametrize", error_prefix)
    end
  end
  commit_groups(self, plans, not is_appending, args.model)
end

---Updates every mask, unless `enable_mask_update` is false. If one update fails, no mask changes.
function BaseSparsifier:step()
  if not self.model then
    errors.fail "step: call prepare first"
  elseif self.enable_mask_update and self._order[1] and not has_masks(self) then
    errors.fail "step: the masks have been squashed: call prepare again"
  end
  Sparsifier.step(self)
end

local parse_squash = arguments.create_parser("squash_mask", {
  { "params_to_keep", "array?" },
  { "params_to_keep_per_layer", "table?" },
})

---Collects the `sparse_params` of each module.
---@param groups table[]
---@param args table<string, any>
---@return table<shears.Module, table<string, any>>
local function collect_sparse_params(groups, args)
  local sparse_params, per_layer, is_layer = {}, args.params_to_keep_per_layer or {}, {}
  for _, group in ipairs(groups) do
    local layer_keys =
      arguments.check("squash_mask: " .. group.module_fqn, per_layer[group.module_fqn], "array?")
    for _, keys in ipairs { args.params_to_keep or {}, layer_keys } do
      for _, key in ipairs(keys) do
        if group[key] == nil then
          errors.raise_unknown("squash_mask: " .. group.tensor_fqn, "option", key, maps.sorted_keys(group))
        end
        sparse_params[group.module] = sparse_params[group.module] or {}
        sparse_params[group.module][key] = copy_data(group[key])
      end
    end
    is_layer[group.module_fqn] = true
  end
  for name in pairs(per_layer) do
    if not is_layer[name] then
      errors.raise_unknown("squash_mask: params_to_keep_per_layer", "layer", name, maps.sorted_keys(is_layer))
    end
  end
  return sparse_params
end

---Writes the zeros into the weights, and removes the masks. The named options are stored in each layer's
---field `sparse_params`.
---@param ... any params_to_keep, params_to_keep_per_layer (by module name)
function BaseSparsifier:squash_mask(...)
  local sparse_params = collect_sparse_params(self.groups, parse_squash(...))
  local owners = {}
  if has_masks(self) then
    for i, name in ipairs(self._order) do
      owners[i] = self._holders[name]
      if owners[i]:get_slot():has_links() then
        errors.fail("%s: cannot squash a parametrized tensor; call remove_parametrizations first", name)
      end
    end
  end
  local undo <close> = scope_guard.new()
  for _, owner in ipairs(owners) do
    owner.last = { bits = owner:get_packed_mask(), shape = { table.unpack(owner:get_shape()) } }
  end
  for _, owner in ipairs(owners) do
    if owner:get_slot():get_mask() then -- a tied tensor's mask may already be removed
      apply_changes.remove_mask(owner:get_slot(), undo)
    end
  end
  undo:cancel()
  for _, owner in ipairs(owners) do
    owner.is_squashed = true
  end
  for module, params in pairs(sparse_params) do
    module.sparse_params = params
  end
end

---Returns a copy of the masks, the subclass's per-tensor state, and the options.
---@return {state: table<string, table>, groups: table[]}
function BaseSparsifier:state_dict()
  local groups = {}
  for i, group in ipairs(self.groups) do
    groups[i] = copy_data(configs.copy_without(group, table.unpack(LOCATION_KEYS)))
  end
  return { state = self:_copy_state(), groups = groups }
end

local parse_load =
  arguments.create_parser("load_state_dict", { { "state_dict", "table" }, { "strict", "boolean", true } })

---Replaces the groups, and sets their masks on the prepared model. Unless `strict`, tensors that the model
---lacks are skipped.
---@param ... any state_dict, strict
function BaseSparsifier:load_state_dict(...)
  local args = parse_load(...)
  local model = self.model or errors.fail "load_state_dict: call prepare first, to set the model"
  ---@cast model -?
  local states = configs.check_string_keys("load_state_dict: state", args.state_dict.state)
  local plans, used_names = {}, {}
  for i, group in ipairs(arguments.check("load_state_dict: groups", args.state_dict.groups, "array")) do
    local error_prefix = ("load_state_dict: groups[%d]"):format(i)
    self:_check_config(error_prefix, group)
    local name = arguments.check(error_prefix .. ": tensor_fqn", group.tensor_fqn, "string")
    if args.strict or locate_tensor(model, name) then
      local state = arguments.check("load_state_dict: the state of " .. name, states[name], "table")
      local plan = plan_group(error_prefix, model, configs.merge(group, { mask = state.mask }), used_names)
      plans[#plans + 1], plan.state = plan, state
    end
  end
  commit_groups(self, plans, true, model)
end

return BaseSparsifier
