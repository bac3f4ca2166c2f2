-- Keeps a checkpoint's code from writing to the library's tables. Lua cannot make a table read-only, so
-- function_source/instrument.lua routes that code's stores through this module.
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"

local debug = debug

---@class shears.CodeGuard
---@field enter (fun(): any)? called at the start of each function that is loaded after it is set; the result is
--- closed at the end
local code_guard = {}

local MAX_NEWINDEX_DEPTH = 2000 -- Lua's own limit

---@type table<any, boolean>?
local protected

---@param name string
---@return boolean
function code_guard.is_private_module(name)
  return name:find "^shears%." ~= nil
end

--- Loads every module but those of the command.
function code_guard.load_library()
  for _, name in ipairs(maps.sorted_keys(package.preload)) do
    if code_guard.is_private_module(name) and not name:find "^shears%.cli" then
      require(name)
    end
  end
end

--- Calls `add` on what a table or a function of the library refers to. Weak tables hold the scripts' objects.
---@param object table|function
---@param add fun(value: any)
local function visit_references(object, add)
  if type(object) == "function" then
    for index = 1, debug.getinfo(object, "u").nups do
      add((select(2, debug.getupvalue(object, index))))
    end
    return
  end
  local meta = debug.getmetatable(object)
  add(meta)
  if not (meta and rawget(meta, "__mode")) then
    for key, value in next, object do
      add(key)
      add(value)
    end
  end
end

--- Finds the tables that are reachable from the library's modules and from Lua's own, once. Call it before any
--- loaded code runs, when the library holds none of that code's data.
---@return table<any, boolean>
function code_guard.protect_library()
  if protected then
    return protected
  end
  code_guard.load_library()
  local visited, queue = { [_G] = true, [package.loaded] = true, [core.job] = true }, {}
  local function add(value)
    local is_library = type(value) == "function" and debug.getinfo(value, "S").source:find "^@%[shears%]/"
      or type(value) == "table" and (class.library_classes[value] or not class.is_class(value))
    if is_library and not visited[value] then
      queue[#queue + 1], visited[value] = value, true
    end
  end
  for _, name in ipairs { "coroutine", "debug", "io", "math", "os", "package", "string", "table", "utf8" } do
    visited[rawget(_G, name) or _G] = true
  end
  for name, module in pairs(package.loaded) do
    if name == "shears" or code_guard.is_private_module(name) and not name:find "^shears%.host$" then
      add(module)
    end
  end
  for _, object in ipairs(queue) do
    visit_references(object, add)
  end
  protected = setmetatable(visited, { __mode = "k" })
  return protected
end

--- Raises if a store into `target` could reach a table of the library.
---@param target any
function code_guard.check_writable(target)
  local tables = protected or code_guard.protect_library()
  for _ = 1, MAX_NEWINDEX_DEPTH do
    if type(target) ~= "table" then
      return
    elseif tables[target] then
      errors.fail(
        "a function that was loaded from a checkpoint cannot change %s, which belongs to the library",
        class.is_class(target) and tostring(target) or "this table"
      )
    end
    local meta = debug.getmetatable(target)
    target = meta and rawget(meta, "__newindex")
  end
end

local TARGET = {}

--- The check runs at the store itself, since the right-hand side may change the target's metatable.
local Writer = {
  __newindex = function(writer, key, value)
    code_guard.check_writable(writer[TARGET])
    writer[TARGET][key] = value
  end,
}

--- Returns the object to store into in place of `target`.
---@param target any
---@return any
function code_guard.wrap(target)
  return type(target) == "table" and setmetatable({ [TARGET] = target }, Writer) or target
end

return code_guard
