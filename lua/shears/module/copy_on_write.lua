-- A state dict shares the model's storage, as in PyTorch, so creating one allocates no tensor data. So that
-- `sh.rewind` can still restore it, its values are copied just before the library first overwrites them.
local core = require "shears.core"

local copy_on_write = {}

---@class shears.Snapshot
---@field version integer of the entry's storage when the state dict was created
---@field copy shears.Tensor?

local WEAK_KEYS, WEAK_VALUES = { __mode = "k" }, { __mode = "v" }

---Keyed weakly by the state dict's entry, so that a copy is freed with the entry.
---@type table<shears.Tensor, shears.Snapshot>
local snapshots = setmetatable({}, WEAK_KEYS)

---The entries that have no copy yet, by original. They are weak values, since a weak key is cleared only
---after its finalizer has run.
---@type table<shears.Tensor, table<shears.Snapshot, shears.Tensor>>
local pending_by_original = setmetatable({}, WEAK_KEYS)

---Call this before writing to an original.
---@param original shears.Tensor
function copy_on_write.preserve(original)
  local pending_views, copy = pending_by_original[original], nil
  if not pending_views then
    return
  end
  for snapshot, view in pairs(pending_views) do
    if core.get_version(view) == snapshot.version then
      copy = copy or view:clone()
      snapshot.copy = copy
    end
  end
  pending_by_original[original] = nil
end

---Creates the state dict's entry for `original`.
---@param original shears.Tensor
---@return shears.Tensor
function copy_on_write.create_view(original)
  local view = original:detach()
  snapshots[view] = { version = core.get_version(view) }
  pending_by_original[original] = pending_by_original[original] or setmetatable({}, WEAK_VALUES)
  pending_by_original[original][snapshots[view]] = view
  if view.ndim <= 1 and not core.is_parameter(original) then
    copy_on_write.preserve(original) -- running statistics are small, and any forward call may write to them
  end
  return view
end

---Returns the value of `view` when its state dict was created; nil if it was overwritten without a copy, or
---if `view` is not an entry of a state dict.
---@param view shears.Tensor
---@return shears.Tensor?
function copy_on_write.get_saved_value(view)
  local snapshot = snapshots[view]
  return snapshot and (snapshot.copy or core.get_version(view) == snapshot.version and view) or nil
end

return copy_on_write
