-- Saves the values of buffers, and restores those that have changed.
local core = require "shears.core"

local buffer_copies = {}

---@alias shears.BufferCopies table<shears.Tensor, {version: integer, copy: shears.Tensor}>

---Saves the current value of `buffer`, unless `copies` has it already.
---@param copies shears.BufferCopies
---@param buffer shears.Tensor
function buffer_copies.save(copies, buffer)
  local version = core.get_version(buffer)
  if not copies[buffer] or copies[buffer].version ~= version then
    copies[buffer] = { version = version, copy = buffer:detach():clone() }
  end
end

---Call it with gradients off.
---@param copies shears.BufferCopies
function buffer_copies.restore(copies)
  for buffer, entry in pairs(copies) do
    if buffer.shape ~= entry.copy.shape or buffer.dtype ~= entry.copy.dtype then
      buffer.data = entry.copy
    elseif core.get_version(buffer) ~= entry.version and not buffer:equal(entry.copy) then
      buffer:copy_(entry.copy)
    end
  end
end

return buffer_copies
