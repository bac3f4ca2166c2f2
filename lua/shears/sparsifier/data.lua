-- `BaseDataSparsifier`: masks for tensors and embedding tables, without a model.
local DataItem = require "shears.sparsifier.data_item"
local Sparsifier = require "shears.sparsifier.sparsifier"
local apply_changes = require "shears.mask.apply_changes"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local configs = require "shears.sparsifier.configs"
local copy_data = require "shears.base.copy_data"
local core = require "shears.core"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local masks = require "shears.mask.masks"
local scope_guard = require "shears.base.scope_guard"

---Masks tensors and embedding tables without a model. A subclass defines `update_mask(name, data, config)`.
---@class shears.BaseDataSparsifier: shears.Sparsifier
---@field data_groups table<string, table<string, any>> the options of each item
---@field _holders table<string, shears.DataItem>
local BaseDataSparsifier = Sparsifier:extend "BaseDataSparsifier"
BaseDataSparsifier._base_option_specs = { { "mask", "tensor" }, { "parametrization", "function" } }

---The key of an item's values in `_container`. After squashing, the key is the item's name.
local ORIGINAL_KEY <const> = "parametrizations.%s.original"
local ORIGINAL_PATTERN <const> = "^parametrizations%..*%.original$"

local parse_init = configs.create_open_parser("BaseDataSparsifier", { { "data_list", "array?" } })

---@param ... any an array of `{name, data}` or `{name, data, options}`, then the default options
function BaseDataSparsifier:init(...)
  local args, defaults = parse_init(...)
  Sparsifier.init(self, defaults)
  self.data_groups = {}
  for i, entry in ipairs(args.data_list or {}) do
    local error_prefix = ("%s: data_list[%d]"):format(self.class_name, i)
    if not arguments.is_plain_table(entry) or type(entry[1]) ~= "string" then
      errors.raise_expected(error_prefix, "{name, data}", entry)
    end
    local options = configs.check_string_keys(error_prefix, entry[3] or configs.copy_without(entry, 1, 2))
    self:add_data(entry[1], entry[2], options)
  end
end

---@param name string
---@return table<string, any>
function BaseDataSparsifier:_lookup_config(name)
  return self.data_groups[name] or errors.fail("%s: its entry was removed from data_groups", name)
end

---@param name string
function BaseDataSparsifier:_call_update_mask(name)
  self:update_mask(name, self._holders[name]:get_original(true), self:_lookup_config(name))
end

---Internal: raises an error that names `add_data`.
function BaseDataSparsifier:prepare()
  errors.fail("%s has no prepare, since it needs no model: use add_data", self.class_name)
end

local parse_add = configs.create_open_parser(
  "add_data",
  { { "name", "string" }, { "data", "any?" }, { "reuse_mask", "boolean", true } }
)

---Adds a tensor, a parameter, an Embedding or an EmbeddingBag, and shares its storage. `options` override the
---defaults. An existing item of that name is replaced: the new item inherits its options, and its mask unless
---the option `reuse_mask` is false.
---@return shears.Tensor sparsified
---@overload fun(self: any, name: string, data: shears.Tensor|shears.Module, options: table?): shears.Tensor
function BaseDataSparsifier:add_data(...)
  local args, overrides = parse_add(...)
  local name = args.name
  if name == "" or name:find(ORIGINAL_PATTERN) then
    errors.raise_expected(
      "add_data",
      "a name that is neither empty nor like " .. ORIGINAL_KEY:format "NAME",
      name
    )
  end
  self:_check_config("add_data: " .. name, overrides, true)
  local item, old_item = DataItem(name, args.data), self._holders[name]
  local is_replacing = old_item ~= nil and not old_item.is_squashed
  local config =
    configs.copy_without(configs.merge(self.data_groups[name] or self.defaults, overrides), "mask")
  local mask = overrides.mask or self.defaults.mask
  if is_replacing and args.reuse_mask and not overrides.mask then
    if not arrays.equal(item:get_shape(), old_item:get_shape()) then
      local message = "%s: expected data of shape [%s], got [%s]; pass reuse_mask = false to change it"
      errors.fail(message, name, table.concat(old_item.mask_shape, ", "), table.concat(item.mask_shape, ", "))
    end
    item:set_packed_mask(old_item:get_packed_mask())
  elseif mask then
    item:set_packed_mask(masks.check_and_pack(mask, item:get_shape(), name))
  end
  local masked_data = item:apply_mask(config.parametrization)

  if is_replacing then
    errors.warn('add_data: replacing the existing data named "%s"; did you mean another name?', name)
  end
  self:_add_owner(item)
  self.data_groups[name] = config
  return masked_data
end

local parse_get =
  arguments.create_parser("get_data", { { "name", "string" }, { "return_original", "boolean", true } })

---Returns the caller's tensor or, if `return_original` is false, its masked values.
---@param ... any name, return_original
---@return shears.Tensor
function BaseDataSparsifier:get_data(...)
  local args = parse_get(...)
  local item = self:_find_owner("get_data", args.name)
  if item.is_squashed and args.return_original then
    errors.fail("%s: the mask is already squashed; pass return_original = false", item.name)
  elseif item.is_squashed or args.return_original then
    return item:get_original()
  end
  return item:apply_mask(self:_lookup_config(item.name).parametrization)
end

local SQUASH_OPTIONS = { { "names", "string|array?" }, { "leave_parametrized", "boolean", true } }

---@param self shears.BaseDataSparsifier
---@param names any one, an array, or nil for all
---@return shears.DataItem[]
local function select_items(self, names)
  local items = {}
  for _, name in ipairs(type(names) == "string" and { names } or names or self._order) do
    local item = self:_find_owner("squash_mask", name)
    if item.is_squashed and names then
      errors.fail("%s: the mask is already squashed", name)
    elseif not item.is_squashed then
      items[#items + 1] = item
    end
  end
  return items
end

---Writes the sparsified values into the caller's storage, unless `leave_parametrized` is false, and stops
---masking the items in `names` (default: all). If one item fails, none changes.
---@param options {names: (string|string[])?, leave_parametrized: boolean?}?
function BaseDataSparsifier:squash_mask(options)
  local args = arguments.parse_options("squash_mask", options, SQUASH_OPTIONS)
  local items, is_written = select_items(self, args.names), {}
  -- Items are written sequentially, so that two items with shared storage both apply their zeros.
  local undo <close> = scope_guard.new()
  for _, item in ipairs(items) do
    if args.leave_parametrized and not is_written[item] then
      local tensors, values = item:plan_squash(self:_lookup_config(item.name).parametrization)
      for i, tensor in ipairs(tensors) do
        apply_changes.overwrite(tensor, values[i], undo)
      end
    end
    is_written[item] = true
  end
  undo:cancel()
  for _, item in ipairs(items) do
    item.is_squashed = true
  end
end

---Returns a copy of the masks (as sparse tensors in `state`), the options and the values.
---@return {state: table<string, table>, data_groups: table<string, table>, _container: table<string, shears.Tensor>}
function BaseDataSparsifier:state_dict()
  local dict = { state = self:_copy_state(), data_groups = {}, _container = {} }
  for _, name in ipairs(self._order) do
    local item = self._holders[name]
    dict.state[name].mask = dict.state[name].mask:to_sparse()
    dict.data_groups[name] = copy_data(self:_lookup_config(name))
    dict._container[item.is_squashed and name or ORIGINAL_KEY:format(name)] =
      item:get_original():detach():clone()
  end
  return dict
end

---@param self shears.BaseDataSparsifier
---@param dict table
---@param name string
---@return shears.DataItem
local function read_item(self, dict, name)
  local error_prefix = "load_state_dict: " .. name
  self:_check_config(error_prefix .. " in data_groups", dict.data_groups[name])
  local mask = arguments.check(error_prefix .. " in state", dict.state[name], "table").mask
  local original = dict._container[ORIGINAL_KEY:format(name)]
  local data = original or dict._container[name]
  if not core.is_tensor(data) then
    errors.raise_expected(
      ("load_state_dict: %s in _container"):format(ORIGINAL_KEY:format(name)),
      "a tensor",
      data
    )
  end
  local item = DataItem(name, data:detach():clone())
  item.is_squashed = not original or nil
  item:set_packed_mask(mask ~= nil and masks.check_and_pack(mask, item:get_shape(), name) or nil)
  return item
end

local parse_load =
  arguments.create_parser("load_state_dict", { { "state_dict", "table" }, { "strict", "boolean", true } })

---Loads copies of the items in `state_dict`, replacing items of the same name. `strict` removes all others.
---@param ... any state_dict, strict
function BaseDataSparsifier:load_state_dict(...)
  local args = parse_load(...)
  local dict, items = args.state_dict, {}
  for _, part in ipairs { "state", "data_groups", "_container" } do
    configs.check_string_keys("load_state_dict: " .. part, dict[part])
  end
  for _, part in ipairs { dict.state, dict.data_groups } do
    for _, name in ipairs(maps.sorted_keys(part)) do
      items[name] = items[name] or read_item(self, dict, name)
    end
  end

  local order = self._order
  if args.strict then
    self._order, self._holders, self.state, self.data_groups = {}, {}, {}, {}
  end
  for _, names in ipairs { order, maps.sorted_keys(items) } do -- existing names keep their order
    for _, name in ipairs(names) do
      if items[name] then
        self:_add_owner(items[name], dict.state[name])
        self.data_groups[name], items[name] =
          copy_data(configs.copy_without(dict.data_groups[name], "mask")), nil
      end
    end
  end
end

return BaseDataSparsifier
