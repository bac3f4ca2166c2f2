-- The globals of code that is not trusted, such as the functions of a loaded checkpoint. Nothing here gives access to
-- files, processes, the debug library, bytecode or the private parts of shears.
local arguments = require "shears.base.arguments"
local chunks = require "shears.serialize.function_source.chunks"
local class = require "shears.base.class"
local code_guard = require "shears.serialize.code_guard"
local errors = require "shears.base.errors"
local function_source = require "shears.serialize.function_source"
local maps = require "shears.base.maps"

local restricted_globals = {}

local FUNCTIONS =
  [[assert error ipairs next pairs pcall print rawequal rawget rawlen rawset select setmetatable
  tonumber tostring type warn xpcall]]

--- The members of the standard libraries, as Lua 5.4 has them, less `string.dump`.
local LIBRARIES = {
  coroutine = "close create isyieldable resume running status wrap yield",
  math = [[abs acos asin atan ceil cos cosh deg exp floor fmod frexp huge ldexp log log10 max maxinteger min
    mininteger modf pi pow rad random randomseed sin sinh sqrt tan tanh tointeger type ult]],
  string = "byte char find format gmatch gsub len lower match pack packsize rep reverse sub unpack upper",
  table = "concat insert move pack remove sort unpack",
  utf8 = "char charpattern codepoint codes len offset",
}

--- The globals that are missing.
---@type table<string, boolean>
restricted_globals.EXCLUDED = {
  io = true,
  os = true,
  debug = true,
  package = true,
  dofile = true,
  loadfile = true,
  collectgarbage = true,
}

--- The functions of `sh`, and the tables of them, that only raise. Any that reads or writes files, or that
--- changes the library, belongs here.
---@type table<string, boolean>
restricted_globals.REJECTED =
  { Search = true, load = true, save = true, recipe = true, datasets = true, onnx = true }

--- Replaces `print` for the functions of checkpoints that are loaded after it is set.
---@type fun(...: any)?
restricted_globals.print = nil

--- The name of the value that each proxy replaces: "_G", "math", "shears", "shears.save" and so on.
---@type table<any, string>
restricted_globals.original_names = setmetatable({}, { __mode = "k" })

---@generic T
---@param name string
---@param value T
---@return T
local function register_proxy(name, value)
  restricted_globals.original_names[value] = name
  return value
end

---@param library table
---@param members string
---@return table
local function select_members(library, members)
  local selected = {}
  for name in members:gmatch "%S+" do
    selected[name] = rawget(library, name)
  end
  return selected
end

--- The metatables of strings and of a host's userdata are shared with trusted code.
---@param value any
---@return any
local function get_metatable(value)
  local meta = getmetatable(value)
  if type(value) == "table" or type(meta) ~= "table" then
    return meta
  end
  return nil
end

---@param name string
---@param original function|table
---@return function|table
local function create_rejecting_proxy(name, original)
  if type(original) == "function" then
    return register_proxy("shears." .. name, function()
      errors.fail("%s: a function that was loaded from a checkpoint cannot call sh.%s", name, name)
    end)
  end
  local members = {}
  for key, member in pairs(original) do
    members[key] = create_rejecting_proxy(name .. "." .. key, member)
  end
  return register_proxy("shears." .. name, members)
end

---@return table
local function create_restricted_shears()
  local sh, view = require "shears", {}
  maps.merge(view, sh)
  for name in pairs(restricted_globals.REJECTED) do
    view[name] = create_rejecting_proxy(name, sh[name])
  end
  view.train = register_proxy("shears.train", function(options)
    local plain_options = arguments.is_plain_table(options) and options
    if plain_options and plain_options.checkpoint ~= nil then
      errors.fail "train: a function that was loaded from a checkpoint cannot write files"
    end
    return sh.train(options)
  end)
  return register_proxy("shears", view)
end

--- Whether the restricted `require` gives this module.
---@param name string
---@return boolean
function restricted_globals.can_require(name)
  return name == "shears" or LIBRARIES[name] ~= nil
end

--- Whether the restricted copy of a standard library has this member.
---@param library string
---@param member string
---@return boolean
function restricted_globals.has_member(library, member)
  return maps.word_set(LIBRARIES[library] or "")[member] == true
end

--- A new table of globals, with its own copies of the standard libraries.
---@param find_module fun(name: any): any implements `require` for any other name
---@param load_text function? replaces `chunks.load`
---@return table
function restricted_globals.create_with_modules(find_module, load_text)
  local globals, libraries = register_proxy("_G", select_members(_G, FUNCTIONS)), {}
  for name, members in pairs(LIBRARIES) do
    globals[name] = register_proxy(name, select_members(_G[name] or {}, members))
    libraries[name] = globals[name]
  end
  globals._G, globals._VERSION = globals, _VERSION
  globals.getmetatable = register_proxy("getmetatable", get_metatable)
  globals.load = register_proxy("load", function(chunk, name, _, ...)
    if type(name) == "string" and name:find "^@%[shears%]" then
      return nil, "load: chunk names that start with @[shears] are the library's"
    end
    return (load_text or chunks.load)(chunk, name, "t", select("#", ...) == 0 and globals or ...)
  end)
  globals.require = register_proxy("require", function(name)
    return libraries[name] or find_module(name)
  end)
  return globals
end

--- A checkpoint's `load`, whose result is guarded like the function that calls it.
---@param chunk string|function
---@param name string?
---@param mode string
---@param environment any
---@return function?
---@return string?
local function load_guarded(chunk, name, mode, environment)
  local fn, text = chunks.compile(chunk, name, mode)
  if not fn then
    return nil, text
  end
  text = "return function(...) " .. text .. "\nend"
  local factory, message = function_source.load_factory(text, chunks.get_name(fn), 1, environment)
  return factory and factory(), message
end

--- Replaces the functions of `globals` through which code could bypass code_guard.lua.
---@param globals table
local function guard_functions(globals)
  local function replace(name, replacement)
    local library, key = name:match "^(%a+)%.(%a+)$"
    local owner = library and globals[library] or globals
    key = key or name
    local original = owner[key]
    owner[key] = original
      and register_proxy(name, function(...)
        return replacement(original, ...)
      end)
  end
  for name in ("rawset setmetatable table.insert table.remove table.sort table.move"):gmatch "%S+" do
    replace(name, function(original, ...)
      code_guard.check_writable(name == "table.move" and select(5, ...) or ...)
      return original(...)
    end)
  end
  -- The metatable of a class has a function that stores into any table.
  replace("getmetatable", function(original, value)
    if not class.is_class(value) then
      return original(value)
    end
    return nil
  end)
  -- A message of several parts is never a control message, such as "@off".
  replace("warn", function(original, ...)
    return original("", ...)
  end)
  if restricted_globals.print then
    globals.print = register_proxy("print", restricted_globals.print)
  end
  if code_guard.enter then -- the library could otherwise resume a coroutine outside any guarded call
    replace("coroutine.wrap", function(original, body)
      local resume = original(body)
      return function(...)
        local _ <close> = code_guard.enter()
        return resume(...)
      end
    end)
  end
end

--- The globals of a checkpoint's functions.
---@return table
function restricted_globals.new()
  local shears = create_restricted_shears()
  local globals = restricted_globals.create_with_modules(function(name)
    return name == "shears" and shears
      or errors.raise_expected("require", '"shears" or a standard library without files', name)
  end, load_guarded)
  guard_functions(globals)
  return globals
end

return restricted_globals
