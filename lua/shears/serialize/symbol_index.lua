-- The names under which checkpoints refer to the library's classes and functions. They are part of the format.
--
--   nn.Linear, nn.Linear.forward   the path from `sh`, which is itself "shears"
--   method:clamp, op:add           a method of tensors; an operator
--   class:Pass                     a class that `sh` does not show
--   lua:math.floor                 Lua's own, as far as the restricted environment has it
--
-- All of those are found by reflection. Others are registered in base/symbol_table.lua.
local class = require "shears.base.class"
local code_guard = require "shears.serialize.code_guard"
local core = require "shears.core"
local function_source = require "shears.serialize.function_source"
local maps = require "shears.base.maps"
local restricted_globals = require "shears.serialize.restricted_globals"
local symbol_table = require "shears.base.symbol_table"
local tensor = require "shears.tensor"

local symbol_index = {}

---@class shears.SymbolIndex
---@field values table<string, any> by name, aliases too
---@field names table<any, string>
---@field excluded table<any, string> the description of each value that loaded code cannot access

---@type shears.SymbolIndex?
local index

--- Whether a value that is found in the library is part of it: a function, a class, or a table of those.
--- Scripts may have added their own.
---@param value any
---@param nested boolean?
---@return boolean
local function is_library_value(value, nested)
  if type(value) == "function" then
    return function_source.get_origin(value) ~= "script"
  elseif type(value) ~= "table" or class.is_class(value) then
    return class.library_classes[value] ~= nil
  elseif not nested and not class.is_instance(value, class.Object) then
    for _, member in next, value do
      if is_library_value(member, true) then
        return true
      end
    end
  end
  return false
end

local CLASS_REFERENCES = { class = true, super = true, __index = true }

--- Names the members of a table, then theirs, so that the shortest name of each comes first.
---@param symbols shears.SymbolIndex
---@param root table
---@param prefix string
local function name_members(symbols, root, prefix)
  local queue = { { root, prefix } }
  for _, entry in ipairs(queue) do
    for _, key in ipairs(maps.sorted_keys(entry[1])) do
      local value, name = rawget(entry[1], key), entry[2] .. key
      local is_reference = CLASS_REFERENCES[key] and type(value) == "table"
      if not is_reference and is_library_value(value) and not symbols.excluded[value] then
        symbols.values[name] = value
        if not symbols.names[value] and type(value) == "table" then
          queue[#queue + 1] = { value, name .. "." }
        end
        symbols.names[value] = symbols.names[value] or name
      end
    end
  end
end

---@param symbols shears.SymbolIndex
local function name_standard_library(symbols)
  local allowed = restricted_globals.new()
  for _, key in ipairs(maps.sorted_keys(allowed)) do
    local value = rawget(_G, key)
    if type(value) == "table" or type(value) == "function" and is_library_value(value) then
      symbols.names[value] = key ~= "_G" and "lua:" .. key or nil
    end
    for member in pairs(key ~= "_G" and type(value) == "table" and allowed[key] or {}) do
      local item = rawget(value, member)
      if type(item) == "function" and is_library_value(item) then
        symbols.names[item] = symbols.names[item] or ("lua:%s.%s"):format(key, member)
      end
    end
  end
  for key in pairs(restricted_globals.EXCLUDED) do
    local value = rawget(_G, key)
    symbols.excluded[value or false] = key
    for member, item in pairs(type(value) == "table" and value or {}) do
      symbols.excluded[type(item) == "function" and is_library_value(item) and item] = ("%s.%s"):format(
        key,
        member
      )
    end
  end
  symbols.excluded[string.dump] = "string.dump"
  symbols.excluded[false] = nil
end

--- A public class also has such a name, so that making a class public breaks no file.
---@param symbols shears.SymbolIndex
local function name_private_classes(symbols)
  local classes = {}
  for library_class, module in pairs(class.library_classes) do
    local name = library_class.class_name
    if symbols.names[library_class] then
      symbols.values["class:" .. name] = library_class
    elseif not module:find("/cli/", 1, true) then
      classes[name] = classes[name] == nil and library_class -- `false` for a duplicate name: neither can be saved
    end
  end
  name_members(symbols, classes, "class:")
end

---@return shears.SymbolIndex
local function build_index()
  code_guard.load_library() -- any module may define a class or register a name
  local sh = require "shears"
  local symbols = { values = {}, names = { [sh] = "shears" }, excluded = {} }
  name_standard_library(symbols)
  name_members(symbols, sh, "")
  name_members(symbols, tensor.methods, "method:")
  for name, value in pairs(symbol_table.registered) do
    symbols.values[name], symbols.names[value] = value, symbols.names[value] or name
  end
  local operators = maps.merge({}, core.ops)
  name_members(symbols, operators, "op:")
  name_private_classes(symbols)
  for name, module in pairs(package.loaded) do
    if code_guard.is_private_module(name) and type(module) == "table" and not symbols.names[module] then
      symbols.excluded[module] = name
    end
  end
  return symbols
end

---@return shears.SymbolIndex
function symbol_index.get_index()
  index = index or build_index()
  return index
end

--- The name of a table or a function, if it has one.
---@param value table|function
---@return string? name
---@return string? excluded instead, the description of a value of Lua or shears that loaded code cannot access
function symbol_index.get_name(value)
  local original = restricted_globals.original_names[value]
  if original then
    return original:match "^shears%.(.*)" or original == "shears" and original or "lua:" .. original
  end
  local symbols = symbol_index.get_index()
  return symbols.names[value], symbols.excluded[value]
end

--- The value of `name` for code with these globals.
---@param name string
---@param globals table from `restricted_globals.new`, unmodified
---@return any
function symbol_index.resolve(name, globals)
  local library, member = name:match "^lua:([%w_]+)%.?(.*)$"
  if library then
    local value = globals[library]
    return member == "" and value or type(value) == "table" and value[member] or nil
  end
  local view, value = globals.require "shears", symbol_index.get_index().values[name]
  local first, rest = name:match "^([^.]*)%.?(.*)$"
  local public = rawget(require "shears", first)
  if value and public and view[first] ~= public then -- the environment has a proxy
    return rest == "" and view[first] or view[first][rest]
  end
  return name == "shears" and view or value
end

return symbol_index
