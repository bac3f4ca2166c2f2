-- Creates state dicts, and loads them with any of the supported key layouts.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local chain = require "shears.module.chain"
local copy_on_write = require "shears.module.copy_on_write"
local core = require "shears.core"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local maps = require "shears.base.maps"
local members = require "shears.module.members"
local state_keys = require "shears.module.state_keys"
local subclass = require "shears.tensor.subclass"
local tree = require "shears.module.tree"
local weight_norm_link = require "shears.module.weight_norm_link"

local state_dict = {}

local MAX_PRINTED_KEYS <const> = 20
local MASK_HINT <const> = "\n  the model's masks would hide loaded weights: "
  .. "call sh.prune.remove first, or use sh.rewind to keep the masks"
local PARAMETRIZATION_HINT <const> =
  "\n  register the parametrizations, such as sh.parametrizations.weight_norm, before loading"

---@param user_prefix string the user's `prefix` option
---@param path string
---@return string
local function join_prefix(user_prefix, path)
  return path == "" and user_prefix or user_prefix .. path .. "."
end

---@param root shears.Module
---@param options {plain: boolean, prefix: string}
---@return table<string, shears.Tensor> dict
---@return string[] names in the order of declaration
function state_dict.collect(root, options)
  local _ <close> = autograd.no_grad()
  local dict, names, omitted_modules = {}, {}, {}
  local function add_entry(name, tensor)
    dict[name], names[#names + 1] = tensor, name
  end
  local function omit_subtree(module)
    arrays.to_set(arrays.pluck(tree.list_modules(module), "value"), omitted_modules)
  end
  local function visit_slot(path, module, key, slot)
    local prefix = join_prefix(options.prefix, path)
    if options.plain and slot:get_quantizer() then
      omit_subtree(slot:get_quantizer())
    end
    if slot:get_parts().is_transient or omitted_modules[module] then
      return true
    elseif options.plain then
      local weight = evaluation.read_slot(slot)
      add_entry(prefix .. key, core.is_read_only(weight) and weight:clone() or weight)
      return true
    end
    for i, name in ipairs(state_keys.get_original_keys(key, slot)) do
      add_entry(prefix .. name, copy_on_write.create_view(slot:get_originals()[i]))
    end
    if slot:get_mask() then
      add_entry(prefix .. key .. "_mask", state_keys.create_mask_entry(slot))
    end
    return false
  end
  local function visit_module(_, module)
    if options.plain and module ~= root and module.has_no_index then
      omit_subtree(module)
    end
  end
  tree.walk(root, { repeats = true, slot = visit_slot, module = visit_module })
  return dict, names
end

---The entries of a state dict for one slot: `value` or `originals`, or neither if there is only a mask.
---@class shears.SlotLoad
---@field slot shears.Slot
---@field value any the unmasked weight
---@field originals shears.Tensor[]?
---@field implied_link shears.Module? a link that the keys imply, and the slot does not have yet
---@field mask shears.Tensor?

---@class shears.DictReader
---@field dict table<string, any>
---@field used_keys table<string, boolean>
---@field missing_keys string[]
---@field keeps_masks boolean?
---@field has_hidden_values boolean? a mask of the model would hide a loaded value
---@field mismatches string[]
local Reader = {}
Reader.__index = Reader

---Returns the entries for `names`, or nil if one is missing or belongs to another member of `module`.
---@param module shears.Module
---@param prefix string
---@param names string[]
---@param key string
---@return any[]?
function Reader:get_entries(module, prefix, names, key)
  local values = {}
  for i, name in ipairs(names) do
    values[i] = self.dict[prefix .. name]
    if values[i] == nil or (name ~= key and members.get(module, name)) then
      return nil
    end
  end
  return values
end

---Marks the entries for `names` as used. Returns true if all have the expected shapes.
---@param prefix string
---@param names string[]
---@param shapes integer[][]
---@return boolean
function Reader:check_entries(prefix, names, shapes)
  local mismatch_count = #self.mismatches
  for i, name in ipairs(names) do
    local value = self.dict[prefix .. name]
    self.used_keys[prefix .. name] = true
    local is_tensor = core.is_tensor(value) or subclass.is_instance(value)
    if not (is_tensor and arrays.equal(value.shape, shapes[i])) then
      local detail = (" (expected shape [%s], got %s)"):format(
        table.concat(shapes[i], ", "),
        errors.describe(value)
      )
      table.insert(self.mismatches, prefix .. name .. detail)
    end
  end
  return #self.mismatches == mismatch_count
end

---Returns the alternative key lists of a slot's originals, or those of a weight norm that loading can add.
---The keys `original0` and `original1` add none, since any link with two originals has them.
---@param key string
---@param slot shears.Slot
---@return string[][]
local function list_key_layouts(key, slot)
  local weight_norm_keys, links = { key .. "_g", key .. "_v" }, slot:get_links()
  if #links == 0 then
    return { weight_norm_keys }
  elseif #links == 1 and links[1].is_weight_norm then
    return { weight_norm_keys, state_keys.get_chain_keys(key, 2) }
  end
  return { state_keys.get_original_keys(key, slot), state_keys.get_chain_keys(key, #slot:get_originals()) }
end

---@param load shears.SlotLoad
---@param module shears.Module
---@param prefix string
---@param key string
---@return boolean is_found
function Reader:find_originals(load, module, prefix, key)
  local slot = load.slot
  for _, names in ipairs(list_key_layouts(key, slot)) do
    local values = self:get_entries(module, prefix, names, key)
    if values then
      local shapes
      if slot:has_links() then
        shapes = arrays.pluck(slot:get_originals(), "shape")
      else
        load.implied_link, shapes = weight_norm_link.infer_link(values[1], slot:shape())
      end
      load.originals = self:check_entries(prefix, names, shapes) and values or nil
      return true
    end
  end
  return false
end

---Whether the mask of `slot` would hide a nonzero element of `value`.
---@param value any a tensor or a subclass
---@param slot shears.Slot
---@return boolean
local function is_changed_by_mask(value, slot)
  local mask = slot:get_mask()
  return mask ~= nil and value:ne(0):gt(core.ops.unpack_mask(mask, slot:shape())):any():item()
end

---@param module shears.Module
---@param prefix string
---@param key string
---@param slot shears.Slot
---@return shears.SlotLoad
function Reader:read(module, prefix, key, slot)
  local load = { slot = slot }
  local function read_entry(name)
    local values = self:get_entries(module, prefix, { name }, key)
    return values and self:check_entries(prefix, { name }, { slot:shape() }) and values[1], values ~= nil
  end
  local is_found
  local mask = read_entry(key .. "_mask")
  load.mask = mask and state_keys.check_binary(mask, "load_state_dict: " .. prefix .. key .. "_mask")
  load.value, is_found = read_entry(key)
  if load.value and not mask and not self.keeps_masks and is_changed_by_mask(load.value, slot) then
    table.insert(self.missing_keys, prefix .. key .. "_mask")
    self.has_hidden_values = true
  end
  if not is_found then
    load.value, is_found = read_entry(key .. "_orig")
  end
  if not is_found and not self:find_originals(load, module, prefix, key) then
    for _, name in ipairs(state_keys.get_original_keys(key, slot)) do
      self.used_keys[prefix .. name] = true
      if self.dict[prefix .. name] == nil then
        table.insert(self.missing_keys, prefix .. name)
      end
    end
  end
  return load
end

---@param title string
---@param names string[]
---@return string
local function format_keys(title, names)
  local text = table.concat(names, ", ", 1, math.min(#names, MAX_PRINTED_KEYS))
  local suffix = #names > MAX_PRINTED_KEYS and (", and %d more"):format(#names - MAX_PRINTED_KEYS) or ""
  return names[1] and ("\n  %s: %s%s"):format(title, text, suffix) or ""
end

---Adding an implied link runs it once, which allocates a few tensors of the weight's size.
local TRIAL_BYTES_PER_WEIGHT <const> = 32

---@param loads shears.SlotLoad[]
local function commit_loads(loads)
  local links = {}
  for _, load in ipairs(loads) do
    if load.value then
      arrays.extend(links, load.slot:get_links())
    end
  end
  local guard <close> = chain.snapshot_inverse_state(links)
  local bytes = 0
  for _, load in ipairs(loads) do
    load.originals = load.value and chain.compute_originals(load.slot, load.value) or load.originals
    load.mask = load.mask and core.ops.pack_mask(load.mask)
    if load.originals then
      chain.prepare_write(load.slot)
    end
    if load.implied_link then
      bytes = bytes + load.slot:get_originals()[1]:numel() * TRIAL_BYTES_PER_WEIGHT
    end
  end
  local _ <close> = core.reserve_memory(#loads, bytes):open()
  guard:cancel()
  for _, load in ipairs(loads) do
    if load.implied_link then
      chain.append(load.slot, load.implied_link)
    end
    if load.originals then
      chain.write_originals(load.slot, load.originals)
    end
    if load.mask then
      load.slot:set_mask(load.mask)
    end
  end
end

---@class shears.Module
---@field source_names table<string, string>? Internal: by key, a tensor's other name in the imported file

---Returns a copy of `dict` that has the model's keys in place of the names in `source_names`.
---@param dict table<string, any>
---@param source_names table<string, string>
---@param prefix string
---@return table<string, any>
local function rename_source_keys(dict, source_names, prefix)
  local renamed = maps.merge({}, dict)
  for key, name in pairs(source_names) do
    if dict[prefix .. key] == nil then
      renamed[prefix .. key], renamed[prefix .. name] = dict[prefix .. name], nil
    end
  end
  return renamed
end

---@param root shears.Module
---@param dict table<string, any>
---@param options {strict: boolean, prefix: string, keeps_masks: boolean?} `keeps_masks` lets masks hide loaded values
---@return {missing_keys: string[], unexpected_keys: string[]}
function state_dict.load(root, dict, options)
  if not arguments.is_plain_table(dict) then
    errors.raise_expected("load_state_dict", "a table from names to tensors", dict)
  end
  dict = root.source_names and rename_source_keys(dict, root.source_names, options.prefix) or dict
  local reader = setmetatable({ dict = dict, used_keys = {}, missing_keys = {}, mismatches = {} }, Reader)
  reader.keeps_masks = options.keeps_masks
  local loads, index_by_slot = {}, {}
  local function visit_slot(path, module, key, slot)
    if slot:get_parts().is_transient then
      return true
    end
    local load = reader:read(module, join_prefix(options.prefix, path), key, slot)
    if load.value or load.originals or (load.mask and not index_by_slot[slot]) then
      index_by_slot[slot] = index_by_slot[slot] or #loads + 1 -- for tied weights, the last key is used
      loads[index_by_slot[slot]] = load
    end
    return load.value ~= nil
  end
  tree.walk(root, { repeats = true, slot = visit_slot })

  local unexpected_keys = {}
  for _, name in ipairs(maps.sorted_keys(dict)) do
    if name:sub(1, #options.prefix) == options.prefix and not reader.used_keys[name] then
      unexpected_keys[#unexpected_keys + 1] = name
    end
  end
  if reader.mismatches[1] or (options.strict and (reader.missing_keys[1] or unexpected_keys[1])) then
    errors.fail(
      "load_state_dict: the keys do not match the %s, which is unchanged:%s%s%s%s%s",
      root.class_name,
      format_keys("missing", reader.missing_keys),
      format_keys("unexpected", unexpected_keys),
      format_keys("wrong shape", reader.mismatches),
      table.concat(unexpected_keys):find "parametrizations%." and PARAMETRIZATION_HINT or "",
      reader.has_hidden_values and MASK_HINT or ""
    )
  end
  local result = { missing_keys = reader.missing_keys, unexpected_keys = unexpected_keys }
  commit_loads(loads)
  return result
end

return state_dict
