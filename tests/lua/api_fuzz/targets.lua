-- Finds by reflection every callable in `shears.core`, under `sh`, and on the objects that calls return.
--
-- A target has `value` (the function), `callee` (its source), `name`, and `seed_calls`, each an array of
-- argument sources. If `is_public`, it must not raise a raw Lua error; otherwise it must only not crash. The
-- first argument is usually one of its `receivers`, if any, and always if `requires_receiver`.
local class = require "shears.base.class"
local core = require "shears.core"
local sorted_keys = require("shears.base.maps").sorted_keys
local sh = require "shears"

local targets = { list = {}, by_value = {} }

local lines_by_source = setmetatable({}, {
  __index = function(cache, source)
    cache[source] = {}
    for line in io.lines((source:gsub("^@%[shears%]", targets.root .. "/lua/shears"))) do
      table.insert(cache[source], line)
    end
    return cache[source]
  end,
})

local function is_marked_private(value)
  local info = debug.getinfo(class.guarded_methods[value] or value, "S")
  local lines, line =
    info.source:find "^@%[shears%]" and lines_by_source[info.source] or {}, info.linedefined - 1
  while (lines[line] or ""):find "^%s*%-%-" do
    if lines[line]:find "@private" or lines[line]:find "@package" or lines[line]:find "^%-%-%- ?Internal" then
      return true
    end
    line = line - 1
  end
  return false
end

local function add_target(key, value, name, callee, is_public)
  if not targets.by_value[key] then
    is_public = is_public and not (type(value) == "function" and is_marked_private(value))
    targets.by_value[key] =
      { value = value, name = name, callee = callee, is_public = is_public, seed_calls = {} }
    table.insert(targets.list, targets.by_value[key])
  end
  return targets.by_value[key]
end

local function format_field(source, key)
  return (key:find "^[%a_][%w_]*$" and load("return _." .. key) and "%s.%s" or "%s[%q]"):format(source, key)
end

--- Adds the functions and classes of a namespace, and of the namespaces in it.
function targets.add_namespace(namespace, source, is_public, seen)
  seen = seen or {}
  seen[namespace] = true
  for _, key in ipairs(sorted_keys(namespace)) do
    local value, path = namespace[key], format_field(source, key)
    local meta = type(value) == "table" and getmetatable(value)
    if not key:find "^_" and not core.takes_self(value) and key ~= "super" and key ~= "class" then
      if type(value) == "function" or meta and meta.__call then
        add_target(value, value, path, path, is_public)
      end
      if type(value) == "table" and not seen[value] then
        targets.add_namespace(value, path, is_public, seen)
      end
    end
  end
end

--- Returns the class of `object`, or else its metatable; nil for plain data.
function targets.get_class(object)
  local meta = (type(object) == "table" or type(object) == "userdata") and debug.getmetatable(object) or nil
  return getmetatable(object) == "shears.Module" and core.get_record(object).class or meta
end

local function list_method_tables(object)
  local tables, object_class =
    { core.is_tensor(object) and require("shears.tensor").methods or nil }, targets.get_class(object)
  local index = rawget(object_class, "__index")
  if type(index) == "table" and index ~= object_class then
    table.insert(tables, index)
  end
  while object_class do
    tables[#tables + 1], object_class = object_class, rawget(object_class, "super")
  end
  return tables
end

local function add_receiver(target, source)
  target.receivers = target.receivers or {}
  table.insert(target.receivers, source)
end

--- Adds the methods and metamethods of an object. `__call` is a target for each class of module.
function targets.add_object(object, source, is_public)
  local object_class, seen = targets.get_class(object), {}
  local class_name = rawget(object_class, "__name") or source
  for _, methods in ipairs(list_method_tables(object)) do
    for _, key in ipairs(sorted_keys(methods)) do
      local value = methods[key]
      if type(value) == "function" and not key:find "^__" and not seen[key] then
        local is_public_method = is_public and key ~= "init" and key ~= "allocate" and not key:find "^_"
        add_receiver(
          add_target(value, value, class_name .. ":" .. key, format_field(source, key), is_public_method),
          source
        )
      end
      seen[key] = true
    end
  end
  local meta = debug.getmetatable(object)
  for _, key in ipairs(sorted_keys(meta)) do
    if key:find "^__" and type(meta[key]) == "function" then
      local callee, name = ("get_metamethod(%s, %q)"):format(source, key), class_name .. ":" .. key
      -- Lua compares only values of one type.
      local target = add_target(
        key == "__call" and name or meta[key],
        meta[key],
        name,
        callee,
        is_public and key ~= "__eq"
      )
      target.requires_receiver = true -- Lua always passes the object to its metamethod
      add_receiver(target, source)
    end
  end
end

function targets.add_all(root)
  targets.root = root
  targets.add_namespace(sh, "sh", true)
  for _, load_dataset in pairs(sh.datasets) do -- by default these read the system's files
    targets.by_value[load_dataset].receivers, targets.by_value[load_dataset].requires_receiver =
      { '"a.csv"' }, true
  end
  targets.add_namespace(core.ops, "core.ops", true)
  for _, type_name in ipairs(sorted_keys(debug.getregistry())) do
    local meta = type_name:find "^shears%." and debug.getregistry()[type_name] or {}
    for _, key in ipairs(sorted_keys(meta)) do
      if type(meta[key]) == "function" then
        local callee = ("debug.getregistry()[%q].%s"):format(type_name, key)
        add_target(callee, meta[key], callee, callee, false) -- `self` may be any value
      end
    end
  end
  targets.add_namespace(core, "core", false, { [core.job] = true, [core.operators] = true })
end

return targets
