-- The base class of weight and data sparsifiers: named masks, their configurations, and `step`.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local class = require "shears.base.class"
local configs = require "shears.sparsifier.configs"
local copy_data = require "shears.base.copy_data"
local core = require "shears.core"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local masks = require "shears.mask.masks"
local scope_guard = require "shears.base.scope_guard"

---The storage of one mask: a layer's slot or a data item.
---@class shears.MaskOwner: shears.Object
---@field name string
---@field is_squashed boolean?
---@field get_shape fun(self: shears.MaskOwner): integer[]
---@field get_packed_mask fun(self: shears.MaskOwner): shears.Tensor?
---@field set_packed_mask fun(self: shears.MaskOwner, mask: shears.Tensor?)

---@param owner shears.MaskOwner
---@return shears.Tensor
local function copy_mask(owner)
  return masks.unpack(owner:get_packed_mask(), owner:get_shape()):float()
end

---@param owner shears.MaskOwner
---@param mask any
local function replace_mask(owner, mask)
  if owner.is_squashed then
    errors.fail("%s: cannot set the mask: it has been squashed", owner.name)
  end
  owner:set_packed_mask(masks.check_and_pack(mask, owner:get_shape(), owner.name))
end

---An entry of `state`: a subclass's data for one tensor. Its `mask` field proxies the active mask.
local MaskState = class.Object:extend "MaskState"

---@param key any
---@return any
function MaskState:__index(key)
  if key ~= "mask" then
    return nil
  end
  local mask = copy_mask(self._holder)
  core.mark_read_only(mask) -- a write to this copy would be lost
  return mask
end

---@param key any
---@param value any
function MaskState:__newindex(key, value)
  if key == "mask" then
    replace_mask(self._holder, value)
  else
    rawset(self, key, value)
  end
end

---The base class of weight and data sparsifiers.
---@class shears.Sparsifier: shears.Object
---@field defaults table<string, any> the options of each tensor that does not override them
---@field state table<string, table> by name: the `mask`, and any subclass data
---@field enable_mask_update boolean while it is false, `step` does nothing
---@field _lookup_config fun(self: any, name: string): table<string, any> abstract
---@field _call_update_mask fun(self: any, name: string) abstract: calls `update_mask` with the class's arguments
---@field _order string[] the names in insertion order
---@field _holders table<string, shears.MaskOwner>
---@field _awaits_step boolean? a scheduler has set values that no step has used
---@field _option_specs shears.Parameter[] the options of the class
---@field _base_option_specs shears.Parameter[] the options of its base class
---@field _unprinted_keys string[] the config keys that `__tostring` omits
---@field [string] any
local Sparsifier = class.Object:extend "Sparsifier"
Sparsifier._option_specs, Sparsifier._unprinted_keys = {}, {}

---@param defaults table<string, any>
function Sparsifier:init(defaults)
  self:_check_config(self.class_name, defaults, true)
  self.defaults, self.enable_mask_update = copy_data(defaults), true
  self._order, self._holders, self.state = {}, {}, {}
end

---Checks the options that are present. Built-in classes reject unknown options; subclasses may have any.
---@param error_prefix string
---@param config table<string, any>
---@param is_user_input boolean? enables the warning for a `sparsity_level` outside [0, 1]
function Sparsifier:_check_config(error_prefix, config, is_user_input)
  local known_keys, extra = {}, configs.copy_without(configs.check_string_keys(error_prefix, config))
  for _, specs in ipairs { self._option_specs, self._base_option_specs } do
    for _, parameter in ipairs(specs) do
      local key = parameter[1]
      if config[key] ~= nil then
        arguments.check(("%s: %s"):format(error_prefix, key), config[key], parameter[2])
      end
      known_keys[#known_keys + 1], extra[key] = key, nil
    end
  end
  if not rawget(self.class, "_option_specs") then
    return
  elseif next(extra) then
    errors.raise_unknown(error_prefix, "option", maps.sorted_keys(extra)[1], known_keys)
  end
  local level = is_user_input and config.sparsity_level
  if level and (level < 0 or level > 1) then
    errors.warn("%s: sparsity_level %s is clamped to %d", error_prefix, level, level < 0 and 0 or 1)
  end
end

---Registers `owner` under its name, replacing any existing entry.
---@param owner shears.MaskOwner
---@param state table? the subclass's saved data
function Sparsifier:_add_owner(owner, state)
  local name, entry = owner.name, copy_data(configs.copy_without(state or {}, "mask"))
  if not self._holders[name] then
    self._order[#self._order + 1] = name
  end
  entry._holder = owner
  self._holders[name], self.state[name] = owner, setmetatable(entry, MaskState)
end

---@param error_prefix string
---@param name any
---@return any owner
function Sparsifier:_find_owner(error_prefix, name)
  return self._holders[name] or errors.raise_unknown(error_prefix, "name", name, self._order)
end

---While `update_mask` runs, the results of `get_mask` since the last `set_mask`.
---@type table<shears.Sparsifier, table<shears.MaskOwner, {mask: shears.Tensor, version: integer}>>
local editable_masks = setmetatable({}, { __mode = "k" })

local parse_get_mask = arguments.create_parser("get_mask", { { "name", "string" } })

---Returns a float32 copy of a mask: 1 where a value is kept. Inside `update_mask`, editing it edits the mask.
---@overload fun(self: shears.Sparsifier, name: string): shears.Tensor
---@return shears.Tensor
function Sparsifier:get_mask(...)
  local owner, copies = self:_find_owner("get_mask", parse_get_mask(...).name), editable_masks[self] or {}
  if not copies[owner] then
    local mask = copy_mask(owner)
    copies[owner] = { mask = mask, version = core.get_version(mask) }
  end
  return copies[owner].mask
end

local parse_set_mask = arguments.create_parser("set_mask", { { "name", "string" }, { "mask", "tensor" } })

---Replaces a mask by one that keeps the values where `mask` is 1.
---@overload fun(self: shears.Sparsifier, name: string, mask: shears.Tensor)
function Sparsifier:set_mask(...)
  local args = parse_set_mask(...)
  local owner = self:_find_owner("set_mask", args.name)
  replace_mask(owner, args.mask)
  if editable_masks[self] then
    editable_masks[self][owner] = nil
  end
end

---Computes one mask, and passes it to `set_mask` or edits the result of `get_mask`. A subclass defines it.
---@param ... any
function Sparsifier:update_mask(...) -- luacheck: no unused args
  errors.fail("%s has no update_mask: extend the class, and define it", self.class_name)
end

---Updates every mask that has not been squashed, unless `enable_mask_update` is false. If one update fails,
---no mask changes.
function Sparsifier:step()
  self._awaits_step = nil
  if not self.enable_mask_update then
    return
  end
  local _ <close> = autograd.no_grad()
  local undo <close> = scope_guard.new()
  local names = {}
  for _, name in ipairs(self._order) do
    local owner = self._holders[name]
    if not owner.is_squashed then
      local mask = owner:get_packed_mask()
      undo:add(function()
        owner:set_packed_mask(mask)
      end)
      names[#names + 1] = name
    end
  end
  for _, name in ipairs(names) do
    local guard <close> = scope_guard.new()
    guard:set(editable_masks, self, {})
    self:_call_update_mask(name)
    for owner, copy in pairs(editable_masks[self]) do
      if core.get_version(copy.mask) ~= copy.version then
        replace_mask(owner, copy.mask)
      end
    end
  end
  undo:cancel()
end

---Returns a copy of `state`, with the masks as float32 tensors.
---@return table<string, table>
function Sparsifier:_copy_state()
  local state = {}
  for _, name in ipairs(self._order) do
    state[name] = copy_data(configs.copy_without(self.state[name] or {}, "_holder"))
    state[name].mask = copy_mask(self._holders[name])
  end
  return state
end

---@return string
function Sparsifier:__tostring()
  local entries = {}
  for i, name in ipairs(self._order) do
    local owner = self._holders[name]
    local shape = owner:get_shape()
    local size = arrays.product(shape)
    local status = owner.is_squashed and "squashed"
      or ("%d of %d masked"):format(size - masks.count_kept(owner:get_packed_mask(), size), size)
    entries[i] = {
      heading = ("%s: [%s], %s"):format(name, table.concat(shape, ", "), status),
      config = configs.copy_without(self:_lookup_config(name), table.unpack(self._unprinted_keys)),
    }
  end
  return configs.format(self.class_name, entries)
end

return Sparsifier
