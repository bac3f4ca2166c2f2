-- The text of the chunks that a script has loaded. Lua keeps only their names, and a file may have changed, or
-- been a pipe, by the time that one of its functions is saved.
local errors = require "shears.base.errors"

local chunks = {}

local debug, dump, io, load, loadfile = debug, string.dump, io, load, loadfile

--- Lua's `load` as it was before `install`, for the library's trial compilations.
chunks.load_unrecorded = load

--- The text that a function was compiled from.
---@class shears.Chunk
---@field text string
---@field first_line integer
---@field is_guarded boolean? it was compiled through instrument.lua

--- The versions of each script file that defines functions, the newest last. Each list is also a set of its texts.
---@type table<string, {[integer]: shears.Chunk, [string]: boolean}>
local by_file = {}

---@type table<function, shears.Chunk>
local by_main_function = setmetatable({}, { __mode = "k" })

local DUMP_HEADER_SIZE = 16 + string.packsize "jn" -- the bytes before the main function's chunk name
local EMBEDDED_FIELDS = "zs4i4B" -- the name in messages, the chunk name, `first_line` and `is_guarded`

---@param size integer
---@return string
local function encode_size(size)
  local bytes = string.char(size & 0x7F | 0x80)
  while size > 0x7F do
    size = size >> 7
    bytes = string.char(size & 0x7F) .. bytes
  end
  return bytes
end

---@param info debuginfo
---@return string name one that starts with "@" or "="
---@return shears.Chunk? embedded
local function parse_source(info)
  if not (info.source:find "^=" and info.source:find("\0", 1, true)) then
    return info.source:find "^[@=]" and info.source or "=" .. info.short_src
  end
  local _, name, first_line, is_guarded, start = string.unpack(EMBEDDED_FIELDS, info.source)
  return name, { text = info.source:sub(start), first_line = first_line, is_guarded = is_guarded == 1 }
end

---@param fn function
---@return string
function chunks.get_name(fn)
  return (parse_source(debug.getinfo(fn, "S")))
end

--- Reloads a main function with `chunk` appended to its name, after a zero byte that hides it from messages. Lua
--- does not report when a chunk's last function is collected, but it frees the name exactly then.
---@param fn function
---@param chunk shears.Chunk
---@param ... any the environment
---@return function
function chunks.embed(fn, chunk, ...)
  local info, bytecode = debug.getinfo(fn, "S"), dump(fn)
  local flag = chunk.is_guarded and 1 or 0
  local source = EMBEDDED_FIELDS:pack("=" .. info.short_src, parse_source(info), chunk.first_line, flag)
    .. chunk.text
  local rest = bytecode:sub(DUMP_HEADER_SIZE + #encode_size(#info.source + 1) + #info.source + 1)
  local patched = bytecode:sub(1, DUMP_HEADER_SIZE) .. encode_size(#source + 1) .. source .. rest
  local reloaded, message = load(patched, "=embedded", "b", ...)
  return reloaded or error(message, 0)
end

--- The text of a file as Lua compiles it: less a byte order mark and a `#` line.
---@param path string? standard input if nil
---@return string?
local function read_script(path)
  local opened <close> = path and io and io.open(path, "rb")
  local file = opened or not path and io.stdin
  local text = file and file:read "a" or nil
  return text and (text:gsub("^\xEF\xBB\xBF", ""):gsub("^#[^\n]*", ""))
end

--- Where nothing was recorded, as in a stock interpreter, a chunk's name still leads to the file, the string
--- itself, or an argument of `lua -e`.
---@param name string
---@return shears.Chunk[]
local function guess_chunks(name)
  local list = {}
  local function add_guess(text)
    list[#list + 1] = type(text) == "string" and { text = text, first_line = 1 } or nil
  end
  if name == "=(command line)" and type(rawget(_G, "arg")) == "table" then
    for _, argument in pairs(arg) do
      add_guess(type(argument) == "string" and argument:gsub("^%-e", ""))
    end
  elseif name:find "^@" then
    add_guess(read_script(name:sub(2)))
  elseif not name:find "^=" then
    add_guess(name)
  end
  return list
end

--- Calls `match` on the candidate source texts of `fn`, the most likely first, until it returns a value.
---@generic T
---@param fn function
---@param match fun(chunk: shears.Chunk): T?
---@return T?
function chunks.search(fn, match)
  local function match_each(list)
    for index = list and #list or 0, 1, -1 do
      local result = match(list[index])
      if result then
        return result
      end
    end
  end

  local info = debug.getinfo(fn, "S")
  local _, embedded = parse_source(info)
  return match_each { embedded or by_main_function[fn] }
    or match_each(by_file[info.source])
    or match_each(guess_chunks(info.source))
end

--- Compiles like Lua's `load`, and also returns the text.
---@param chunk string|function
---@param ... any the name, the mode and the environment
---@return function?
---@return string text or else the error message
function chunks.compile(chunk, ...)
  local pieces, reader = { chunk }, chunk
  if type(chunk) == "function" then
    pieces = {}
    reader = function()
      local piece = chunk()
      pieces[#pieces + 1] = piece
      return piece
    end
  elseif type(chunk) ~= "string" then
    errors.raise_expected("load", "a string or a function", chunk)
  end
  local fn, message = load(reader, ...)
  return fn, message or table.concat(pieces)
end

---@param is_file boolean
---@param source string|function
---@param name string?
---@param ... any the mode and the environment
---@return function?
---@return string?
local function load_recorded(is_file, source, name, ...)
  local fn, text = chunks.compile(source, name, ...)
  if not fn then
    return nil, text
  end
  name = debug.getinfo(fn, "S").source
  local chunk = { text = text, first_line = 1 }
  if name == text or text:sub(1, 1) == "\27" then
    return fn
  elseif text:find("function", 1, true) then
    if not is_file then
      return chunks.embed(fn, chunk, select(2, ...))
    end
    local versions = by_file[name] or {}
    if not versions[text] then
      by_file[name], versions[#versions + 1], versions[text] = versions, chunk, true
    end
  end
  by_main_function[fn] = chunk
  return fn
end

--- Lua's `load`, which keeps the text for as long as any of its functions exists.
---@param ... any
---@return function?
---@return string?
function chunks.load(...)
  return load_recorded(false, ...)
end

--- Like `chunks.load`, but keeps the text for good and leaves the chunk name as it is, since scripts find their
--- directory through `debug.getinfo`.
---@param ... any
---@return function?
---@return string?
function chunks.load_file_text(...)
  return load_recorded(true, ...)
end

---@param path string?
---@param ... any the mode and the environment
---@return function?
---@return string?
local function load_file(path, ...)
  local text = read_script(path)
  if not text then
    return loadfile(path, ...)
  end
  return chunks.load_file_text(text:gsub("^\n\27", "\27"), path and "@" .. path or "=stdin", ...)
end

---@param path string?
---@return any ...
local function do_file(path)
  local fn, message = load_file(path)
  if not fn then
    error(message, 0)
  end
  return fn()
end

---@param name string
---@return function|string?
---@return string?
local function search_lua_file(name)
  local path, search_log = package.searchpath(name, package.path)
  if not path then
    return search_log
  end
  local fn, message = load_file(path)
  if not fn then
    error(("error loading module '%s' from file '%s':\n\t%s"):format(name, path, message), 0)
  end
  return fn, path
end

--- Makes `load`, `loadfile`, `dofile` and `require` record what they compile. The engine does this to its own
--- Lua state; the library never does it to a host's.
function chunks.install()
  for name, replacement in pairs { load = chunks.load, loadfile = load_file, dofile = do_file } do
    _G[name] = replacement
  end
  rawset(package.searchers, 2, search_lua_file)
end

return chunks
