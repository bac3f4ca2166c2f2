-- Removes processes, the environment, native modules and ungranted files from the whole Lua state, so that no
-- table, class or function of shears exposes them. Scripts then get globals of their own, which also lack the
-- debug library, bytecode and the private modules. The bindings check the paths that shears itself opens.
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local script = require "shears.host.script"

local MAX_OPEN_FILES = 32 -- the host needs descriptors too

---@param natives table<string, function>
---@param output shears.Output
---@return table
local function create_restricted_io(natives, output)
  local open, file_type = io.open, io.type
  local open_files = setmetatable({}, { __mode = "k" })

  local function count_open()
    local count = 0
    for file in pairs(open_files) do
      open_files[file] = file_type(file) == "file" or nil
      count = count + (open_files[file] and 1 or 0)
    end
    return count
  end

  local restricted = { type = file_type, write = output.write }

  function restricted.open(path, mode)
    mode = mode or "r"
    local is_granted, message = pcall(natives.check_path, path, mode ~= "r" and mode ~= "rb")
    if not is_granted then
      return nil, message
    elseif count_open() >= MAX_OPEN_FILES then
      natives.collect()
      if count_open() >= MAX_OPEN_FILES then
        return nil, ("%s: the sandbox allows %d open files"):format(path, MAX_OPEN_FILES)
      end
    end
    local file, reason, code = open(path, mode)
    if not file then
      return nil, reason, code
    end
    open_files[file] = true
    return file
  end

  function restricted.lines(path, ...)
    local file, message = restricted.open(path)
    if not file then
      error(message, 0)
    end
    return file:lines(...), nil, nil, file
  end

  return restricted
end

---@param natives table<string, function>
---@return function
local function create_restricted_collector(natives)
  local collect = collectgarbage
  return function(option)
    if option == "count" then
      return collect "count"
    elseif option ~= nil and option ~= "collect" and option ~= "step" then
      errors.raise_expected("collectgarbage", '"collect", "step" or "count" in the sandbox', option)
    end
    natives.collect()
    return option == "step" or 0
  end
end

--- Runs the Lua module of this name from the granted directories.
---@param name string
---@param directories string[]
---@param open function
---@param globals table
---@return any
local function load_granted(name, directories, open, globals)
  for _, directory in ipairs(directories) do
    for _, suffix in ipairs { ".lua", "/init.lua" } do
      local path = directory .. name:gsub("%.", "/") .. suffix
      local source = script.read(path, open)
      if source then
        return script.compile(source, path, globals)(name, path) or true
      end
    end
  end
  errors.fail("require: module '%s' is not in the sandbox, nor a Lua file in a granted directory", name)
end

---@param natives table<string, function>
---@param output shears.Output
---@return table globals
return function(natives, output)
  local added = {
    io = create_restricted_io(natives, output),
    os = { clock = os.clock, date = os.date, difftime = os.difftime, time = os.time },
    collectgarbage = create_restricted_collector(natives),
  }
  _G.dofile, _G.loadfile = nil, nil
  for name, value in pairs(added) do
    _G[name], package.loaded[name] = value, type(value) == "table" and value or nil
  end
  for name, value in pairs { loadlib = false, searchpath = false, searchers = { package.searchers[1] } } do
    rawset(package, name, value or nil)
  end
  for name in ("debug getlocal getregistry getuservalue sethook setlocal setuservalue"):gmatch "%S+" do
    rawset(debug, name, nil)
  end

  -- Required last, since it captures the current `io` and `load`.
  local restricted_globals = require "shears.serialize.restricted_globals"
  local loaded, open, globals = { io = added.io, os = added.os }, added.io.open, nil
  globals = restricted_globals.create_with_modules(function(name)
    if type(name) ~= "string" then
      errors.raise_expected("require", "the name of a module", name)
    elseif name == "shears" then
      return (require "shears")
    end
    loaded[name] = loaded[name] or load_granted(name, natives.get_granted_directories(), open, globals)
    return loaded[name]
  end)
  return maps.merge(globals, added)
end
