-- The names under which a slot's originals, mask, links and quantizer appear in parameters and state dicts.
local core = require "shears.core"
local errors = require "shears.base.errors"

local state_keys = {}

---@class shears.Named
---@field name string
---@field value any

---@param key string
---@param count integer
---@return string[]
function state_keys.get_chain_keys(key, count)
  local names = {}
  for i = 1, count do
    names[i] = ("parametrizations.%s.original%s"):format(key, count > 1 and i - 1 or "")
  end
  return names
end

---Returns the key suffixes of the originals, if the slot has a single link that defines them.
---@param slot shears.Slot
---@return string[]?
function state_keys.get_suffixes(slot)
  local links = slot:get_links()
  return #links == 1 and links[1].original_suffixes or nil
end

---The names of the originals, in their order.
---@param key string
---@param slot shears.Slot
---@return string[]
function state_keys.get_original_keys(key, slot)
  if not slot:has_links() then
    return { slot:get_mask() and key .. "_orig" or key }
  end
  local suffixes = state_keys.get_suffixes(slot)
  if not suffixes or (slot:get_mask() and not slot:get_links()[1].is_hidden) then
    return state_keys.get_chain_keys(key, #slot:get_originals())
  end
  local names = {}
  for i, suffix in ipairs(suffixes) do
    names[i] = key .. suffix
  end
  return names
end

---The links and the quantizer of a slot. A single link that defines its own key suffixes is omitted.
---@param key string
---@param slot shears.Slot
---@return shears.Named[]
function state_keys.list_modules(key, slot)
  local entries = {}
  if not state_keys.get_suffixes(slot) then
    for index, link in ipairs(slot:get_links()) do
      entries[index] = { name = ("parametrizations.%s.%d"):format(key, index - 1), value = link }
    end
  end
  entries[#entries + 1] = slot:get_quantizer()
    and { name = key .. "_fake_quant", value = slot:get_quantizer() }
  return entries
end

---Returns the mask in its state dict format: float32, in the weight's shape.
---@param slot shears.Slot
---@return shears.Tensor?
function state_keys.unpack_mask(slot)
  local bits = slot:get_mask()
  return bits and core.ops.unpack_mask(bits, slot:shape()):float()
end

---@type table<shears.Tensor, shears.Tensor>
local writable_masks = setmetatable({}, { __mode = "k" })

---Returns the mask as a state dict entry. It is read-only, since a write to this copy would not reach the slot.
---@param slot shears.Slot
---@return shears.Tensor
function state_keys.create_mask_entry(slot)
  local mask = assert(state_keys.unpack_mask(slot))
  local entry = mask:detach()
  core.mark_read_only(entry)
  writable_masks[entry] = mask
  return entry
end

---Returns a writable view of a mask entry, for a caller that also zeroes the original, which does reach the slot.
---@param entry shears.Tensor
---@return shears.Tensor
function state_keys.get_writable_mask(entry)
  return writable_masks[entry] or entry
end

---@param mask shears.Tensor
---@return boolean
function state_keys.is_binary(mask)
  return mask.dtype == "bool" or not mask:ne(0):logical_and(mask:ne(1)):any():item()
end

---@param mask shears.Tensor
---@param name string for the error message
---@return shears.Tensor
function state_keys.check_binary(mask, name)
  if not state_keys.is_binary(mask) then
    errors.fail("%s: expected a mask of only 0 and 1, got other values; a mask cannot scale weights", name)
  end
  return mask
end

return state_keys
