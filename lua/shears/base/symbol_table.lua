-- Checkpoint names of the library's private functions and tables. serialize/symbol_index.lua finds all other names.
local symbol_table = {}

---@type table<string, any> by name
symbol_table.registered = {}

---Registers the checkpoint name of a private function or table that a saved object can refer to.
---@generic T
---@param name string
---@param value T
---@return T
function symbol_table.register(name, value)
  assert(symbol_table.registered[name] == nil, name)
  symbol_table.registered[name] = value
  return value
end

return symbol_table
