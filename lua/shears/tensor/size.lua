-- The metatable of shapes, which adds printing, `==`, and negative indices to an array.
local arrays = require "shears.base.arrays"
local errors = require "shears.base.errors"

local Size = { __name = "Size" }

---@param index any
---@return integer?
function Size:__index(index)
  if index == 0 then
    errors.fail "shape: positions count from 1, or from -1 at the end; got 0"
  elseif math.type(index) == "integer" and index < 0 then
    return rawget(self, #self + 1 + index)
  end
  return nil
end

Size.__eq = arrays.equal

---@return string
function Size:__tostring()
  return "[" .. table.concat(self, ", ") .. "]"
end

return require("shears.base.symbol_table").register("Size", Size)
