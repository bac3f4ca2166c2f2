-- Copies of the plain data in state dicts and option tables.
local core = require "shears.core"

---Recursively copies tensors and plain tables. Other values are shared.
---@generic T
---@param value T
---@param copies table<table, table>? the tables copied so far
---@return T
local function copy_data(value, copies)
  if core.is_tensor(value) then
    return (value --[[@as shears.Tensor]]):detach():clone()
  elseif type(value) ~= "table" or getmetatable(value) then
    return value
  end
  copies = copies or {}
  if not copies[value] then
    copies[value] = {}
    for key, item in pairs(value) do
      copies[value][key] = copy_data(item, copies)
    end
  end
  return copies[value]
end

return copy_data
