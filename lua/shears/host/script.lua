-- Finds and compiles a recipe, for the command and for hosts.
local core = require "shears.core"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"

local script = {}

---@return string[]
function script.list_bundled()
  return maps.sorted_keys(core.get_bundled_recipes())
end

--- Reads a file, less a byte order mark and a `#!` line.
---@param path string
---@param open function as `io.open`
---@return string? source
---@return string? message
function script.read(path, open)
  local file <close>, message = open(path, "rb")
  if not file then
    return nil, message
  end
  local source, reason = file:read "a"
  if not source then
    return nil, ("%s: %s"):format(path, reason)
  elseif source:find "^\xFF\xFE" or source:find "^\xFE\xFF" then
    error(path .. ": expected UTF-8 text, got UTF-16; save the recipe as UTF-8", 0)
  end
  return (source:gsub("^\xEF\xBB\xBF", ""):gsub("^#[^\r\n]*", ""))
end

--- A file takes precedence over a bundled recipe of the same name.
---@param name string
---@param open function as `io.open`
---@return string? source
---@return string path or else the error message
---@return boolean? is_file
function script.find(name, open)
  local source, message = script.read(name, open)
  if source then
    return source, name, true
  end
  source = core.get_bundled_recipes()[name]
  if source then
    return source, ("recipes/%s.lua"):format(name), false
  end
  local nearest = script.read(name .. ".lua", open) and name .. ".lua"
    or errors.find_nearest(name, script.list_bundled())
  return nil, message .. (nearest and ("; did you mean '%s'?"):format(nearest) or "")
end

--- Lets `require` find the modules in the directory of the file at `path`.
---@param path string
function script.search_beside(path)
  local directory = path:match "^.*/" or "./"
  local templates = ("%s?.lua;%s?/init.lua;"):format(directory, directory)
  if package.path:sub(1, #templates) ~= templates then
    package.path = templates .. package.path
  end
end

local PYTHON_CONSTANTS = { True = "true", False = "false", None = "nil" }

--- As unset globals these would be nil, and `{bias = False}` would silently select the default.
---@param globals table
function script.reject_python_constants(globals)
  setmetatable(globals, {
    __index = function(_, name)
      if PYTHON_CONSTANTS[name] then
        error(("%s is Python: in Lua, write %s"):format(name, PYTHON_CONSTANTS[name]), 2)
      end
    end,
  })
end

--- Lua makes no tail call while a to-be-closed variable is in scope. With one, a recipe that ends in
--- `return sh.compile(...)` keeps its frame, and so errors can name that line.
local KEEP_FRAME = "local _frame_of_recipe <close> = nil;"

---@param source string
---@param path string
---@param globals table
---@param is_file boolean? whether the script may look for its path in `debug.getinfo`
---@return function
function script.compile(source, path, globals, is_file)
  local chunks = require "shears.serialize.function_source.chunks"
  local load_text = is_file and chunks.load_file_text or chunks.load
  local chunk, message = load_text(KEEP_FRAME .. source, "@" .. path, "t", globals)
  if chunk then
    return chunk
  elseif source:find "^\27Lua" then
    message = path .. ": expected Lua source text, got bytecode"
  elseif source:find "\0" then
    message = path
      .. ": expected a recipe, which is Lua text, got a binary file; 'shears inspect' reads models and plans"
  end
  error(message, 0)
end

return script
