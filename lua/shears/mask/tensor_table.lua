-- The base of reports with one row per tensor.
local class = require "shears.base.class"

---An array of rows, also indexed by their `name`.
---@class shears.TensorTable: shears.Object
local TensorTable = class.Object:extend("NamedRows")

---@param key any
---@return any
function TensorTable:__index(key)
  for i = 1, #self do
    if self[i].name == key then
      return self[i]
    end
  end
  return getmetatable(self)[key]
end

return TensorTable
