-- Reads and writes a module's fields: slots, children, plain values, and slot parts such as `weight_mask`.
local Module = require "shears.module.base_class"
local Slot = require "shears.module.slot"
local arguments = require "shears.base.arguments"
local chain = require "shears.module.chain"
local chain_view = require "shears.module.chain_view"
local core = require "shears.core"
local declaration = require "shears.module.declaration"
local errors = require "shears.base.errors"
local members = require "shears.module.members"
local paths = require "shears.module.paths"
local state_keys = require "shears.module.state_keys"
local subclass = require "shears.tensor.subclass"
local tracer = require "shears.tensor.tracer"

local fields = {}
local is_module = arguments.is_module

---@param module shears.Module
---@param key any
---@return string
function fields.get_label(module, key)
  return paths.join(paths.get_path(module), tostring(key))
end

---Implements `module[key]` for a slot: the weight, or the instance of an unmodified tensor subclass.
---@param module shears.Module
---@param key string
---@param slot shears.Slot
---@return any
local function read_slot(module, key, slot)
  local recorder, parts = tracer.get_recorder(), slot:get_parts()
  if recorder then
    local value = slot:read()
    value = recorder.record_slot_read and recorder:record_slot_read(module, key, value) or value
    local last_link = not parts.quantizer and parts.links[#parts.links]
    return last_link and last_link.expose_in_trace and last_link:expose_in_trace(value) or value
  end
  local link = #parts.links == 1 and parts.links[1]
  if link and link.takes_subclass and not (parts.mask or parts.quantizer) then
    local instance = link:forward(table.unpack(parts.originals))
    slot:register_weight(instance)
    return instance
  end
  return slot:read()
end

---Resolves a name such as `weight_orig`, `weight_g` or `weight_mask`.
---@param module shears.Module
---@param name string
---@return shears.Slot? slot
---@return (integer|"mask"|"quantizer")? part the index of an original, or another part
local function find_part(module, name)
  local key, suffix = name:match "^(.+)(_fake_quant)$"
  if not key then
    key, suffix = name:match "^(.+)(_%l+)$"
  end
  local slot = key and members.get_slot(module, key)
  if not slot then
    return nil
  elseif suffix == "_mask" and slot:get_mask() then
    return slot, "mask"
  elseif suffix == "_fake_quant" and slot:get_quantizer() then
    return slot, "quantizer"
  elseif suffix == "_orig" and slot:get_mask() and not slot:has_links() then
    return slot, 1
  end
  for index, original_suffix in ipairs(state_keys.get_suffixes(slot) or {}) do
    if original_suffix == suffix then
      return slot, index
    end
  end
  return nil
end

---@param module shears.Module
---@param name string
---@return any
local function read_part(module, name)
  local slot, part = find_part(module, name)
  if not slot then
    return nil
  elseif part == "mask" then
    local mask = assert(state_keys.unpack_mask(slot))
    core.mark_read_only(mask) -- a write to this copy would be lost
    return mask
  end
  return part == "quantizer" and slot:get_quantizer() or slot:get_originals()[part]
end

---The name of the member at `index`, which counts from the end if it is negative. A ParameterList indexes its slots.
---@param module shears.Module
---@param index number
---@return string?
local function get_member_name(module, index)
  local kind = core.get_record(module).class.indexed_kind or "children"
  local count = kind == "children" and members.count_indexed_children(module) or members.count(module, kind)
  if math.type(index) ~= "integer" or index == 0 then
    index = arguments.check(paths.describe(module), index, "position")
  end
  local _, name = members.get_at(module, kind, index < 0 and count + 1 + index or index --[[@as integer]])
  return index <= count and name or nil
end

-- Completes `module[key]`. The core has already resolved children, plain fields, attributes of the class, and
-- slots that have no links and are not being traced.
core.set_hook("index_module", function(module, key)
  if type(key) == "number" then
    local name = get_member_name(module, key)
    return name and module[name]
  end
  local slot = members.get(module, key)
  if slot then
    return read_slot(module, key, slot)
  elseif key == "parametrizations" then
    return chain_view.get_chains(module)
  end
  return type(key) == "string" and read_part(module, key) or nil
end)

---@param slot shears.Slot
---@param part any
---@param error_prefix string
---@param value any
local function set_part(slot, part, error_prefix, value)
  if part == "quantizer" then
    slot:set_quantizer(arguments.check(error_prefix, value, "module?"))
  elseif part == "mask" then
    chain.check_shape(error_prefix, arguments.check(error_prefix, value, "tensor"), slot:shape())
    slot:set_mask(core.ops.pack_mask(value))
  else
    chain.set_original(slot, part, error_prefix, value)
  end
end

---Rejects a name that is invalid in a state dict, or that would shadow an attribute of Module.
---@param module shears.Module
---@param name any
function fields.check_name(module, name)
  if type(name) ~= "string" or name == "" or name:find(".", 1, true) then
    errors.raise_expected(paths.describe(module), "a member name without dots", name)
  elseif Module[name] ~= nil or name == "training" or name == "parametrizations" then
    errors.fail('%s: "%s" is reserved by Module, so it cannot name a member', paths.describe(module), name)
  end
end

---@param module shears.Module
---@param key string
---@param value any a parameter, or a weight that was read from one
function fields.set_parameter(module, key, value)
  local old_slot, tied_slot = members.get_slot(module, key), declaration.find_tied_slot(value)
  fields.check_name(module, key)
  if old_slot and tied_slot then
    chain.check_shape(fields.get_label(module, key), value, old_slot:shape())
  elseif old_slot and (old_slot:get_mask() or chain_view.is_parametrized(old_slot)) then
    errors.fail(
      "%s: cannot replace a parameter under a %s: assign a plain tensor to set its value, or call %s first",
      fields.get_label(module, key),
      old_slot:has_links() and "chain" or "mask",
      old_slot:has_links() and "remove_parametrizations" or "prune.remove"
    )
  end
  local slot = tied_slot or declaration.create_parameter_slot(value)
  if old_slot and old_slot:get_quantizer() and not tied_slot then
    slot:set_quantizer(old_slot:get_quantizer())
  end
  members.set(module, key, slot)
end

---@param module shears.Module
---@param key any
---@param value any
local function set_plain_field(module, key, value)
  if key == "training" then
    arguments.check(fields.get_label(module, key), value, "boolean")
  elseif key == nil then
    errors.raise_expected(paths.describe(module), "a field name", key)
  elseif key == "class" or key == "parametrizations" then
    errors.fail("%s: cannot be assigned", fields.get_label(module, key))
  elseif arguments.is_plain_table(value) and is_module(value[1]) and paths.get_path(value[1]) == "" then
    local message = "%s: modules in a plain table are not trained or pruned; use sh.nn.ModuleList"
    errors.warn(message, fields.get_label(module, key))
  end
  core.get_record(module).fields[key] = value
  core.touch_module(module)
end

---@param module shears.Module
---@param key any
---@param value any
function fields.set(module, key, value)
  if type(key) == "number" then
    local name = get_member_name(module, key)
    if not name then
      errors.fail("%s: child index %s is out of range for %d children", paths.describe(module), key, #module)
    elseif members.get_slot(module, name) then
      return fields.set(module, name, value)
    end
    arguments.check(fields.get_label(module, name), value, "module")
    return members.set(module, name --[[@as string]], value)
  end
  local member = members.get(module, key)
  local is_tensor = core.is_tensor(value) or subclass.is_instance(value)
  local part_slot, part = nil, nil
  if not member and type(key) == "string" then
    part_slot, part = find_part(module, key)
  end
  local is_buffer = members.is_slot(member) and member:get_parts().is_buffer
  local nil_buffer = not member and (core.get_record(module).nil_buffers or {})[key]

  if part_slot then
    set_part(part_slot, part, fields.get_label(module, key), value)
  elseif member and value == nil then
    members.set(module, key, nil)
  elseif is_module(value) and not members.is_slot(member) then
    fields.check_name(module, key)
    members.set(module, key, value)
  elseif is_module(member) then
    errors.raise_expected(fields.get_label(module, key), "a module or nil", value)
  elseif
    is_tensor
    and (declaration.is_parameter(value) or declaration.find_tied_slot(value))
    and not (is_buffer and Slot.find_owner(value))
  then
    fields.set_parameter(module, key, value)
  elseif member then
    value = is_tensor and value or arguments.check(fields.get_label(module, key), value, "tensor?")
    chain.assign(member, value)
  elseif nil_buffer and is_tensor then
    members.set(module, key, declaration.create_buffer_slot(key, value, nil_buffer.persistent))
  else
    set_plain_field(module, key, value)
  end
end

return fields
