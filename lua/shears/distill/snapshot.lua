-- A copy of the values and masks of a model's slots, as plain data.
local slots = require "shears.module.slots"

local snapshot = {}

---@alias shears.distill.Snapshot {mask: shears.Tensor?, originals: shears.Tensor[]}[] in the order of the slots

---@param model shears.Module
---@return shears.distill.Snapshot
function snapshot.save(model)
  local saved = {}
  for index, entry in ipairs(slots.list(model)) do
    saved[index] = { mask = entry.slot:get_mask(), originals = {} } -- a mask is replaced, never modified
    for position, original in ipairs(entry.slot:get_originals()) do
      saved[index].originals[position] = original:detach():clone()
    end
  end
  return saved
end

---@param model shears.Module
---@param saved shears.distill.Snapshot of the same model
function snapshot.restore(model, saved)
  for index, entry in ipairs(slots.list(model)) do
    entry.slot:set_parts { mask = saved[index].mask or false }
    for position, original in ipairs(entry.slot:get_originals()) do
      original:detach():copy_(saved[index].originals[position])
    end
  end
end

return snapshot
