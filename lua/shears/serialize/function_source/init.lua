-- Recovers the source text of a Lua function, and compiles it again.
local arrays = require "shears.base.arrays"
local chunks = require "shears.serialize.function_source.chunks"
local code_guard = require "shears.serialize.code_guard"
local find_function_ranges = require "shears.serialize.function_source.function_ranges"
local fingerprint = require "shears.serialize.function_source.fingerprint"
local instrument = require "shears.serialize.function_source.instrument"
local lexer = require "shears.serialize.function_source.lexer"

local function_source = {}

local debug, load = debug, chunks.load_unrecorded

--- Everything needed to recompile a function.
---@class shears.Code
---@field text string "function(...) ... end"
---@field chunk string the chunk name, for messages
---@field line integer on which the text starts
---@field upvalues string[] their names, in order
---@field constants string[] the names of the `<const>` locals that are folded into it
---@field constant_values any[] theirs; those that are nil come last

local LIBRARY = "@[shears]/"
local MAX_LINE = 1000000
local NAME_BATCH_SIZE = 150 -- a function has at most 200 locals

--- "library" for a function of shears that is written in Lua, "C" for any in C, and otherwise "script".
---@param fn function
---@return "library"|"C"|"script"
function function_source.get_origin(fn)
  local info = debug.getinfo(fn, "S")
  return info.what == "C" and "C" or info.source:sub(1, #LIBRARY) == LIBRARY and "library" or "script"
end

--- The upvalues of a function, other than the guard.
---@param fn function
---@return string[] names
---@return integer[] indices
function function_source.list_upvalues(fn)
  local names, indices = {}, {}
  for index = 1, debug.getinfo(fn, "u").nups do
    local name = debug.getupvalue(fn, index)
    if name ~= instrument.GUARD then
      names[#names + 1], indices[#indices + 1] = name, index
    end
  end
  return names, indices
end

--- Returns a new closure of a dumped function, which has no upvalues yet but the guard.
---@param bytecode string
---@return function
function function_source.load_dump(bytecode)
  local fn = assert(load(bytecode, "=copy", "b"))
  for index = 1, debug.getinfo(fn, "u").nups do
    if debug.getupvalue(fn, index) == instrument.GUARD then
      debug.setupvalue(fn, index, code_guard)
    end
  end
  return fn
end

--- Compiles a chunk whose stores pass through the guard, which is its argument.
---@param text string
---@param name string
---@param first_line integer
---@return function?
---@return string? message
local function load_guarded(text, name, first_line)
  local padding = ("\n"):rep(first_line - 1)
  local is_valid, message = load(padding .. text, name, "t")
  local rewritten = is_valid and instrument.rewrite(text, code_guard.enter ~= nil)
  if not rewritten then
    return nil, message or ("names that start with %s are reserved"):format(instrument.GUARD)
  end
  return load(padding .. rewritten, name, "t", {})
end

--- Compiles a chunk from a checkpoint, which returns a function.
---@param text string
---@param name string
---@param first_line integer
---@param environment any
---@return (fun(): function)? factory
---@return string? message
function function_source.load_factory(text, name, first_line, environment)
  code_guard.protect_library()
  local chunk, message = load_guarded(text, name, first_line)
  if not chunk then
    return nil, message
  end
  chunk = chunks.embed(chunk, { text = text, first_line = first_line, is_guarded = true }, environment)
  return function()
    return chunk(code_guard)
  end
end

---@param value any
---@return string
local function format_literal(value)
  return (("%q"):format(value):gsub("\\\n", "\\n"))
end

--- A chunk that returns a new closure of the function, whose upvalues are nil.
---@param code shears.Code
---@return string
local function format_factory(code)
  local parts = {}
  for index, name in ipairs(code.constants) do
    parts[index] = ("local %s <const> = %s;"):format(name, format_literal(code.constant_values[index]))
  end
  parts[#parts + 1] = #code.upvalues > 0 and "local " .. table.concat(code.upvalues, ", ") .. ";" or nil
  return table.concat(parts) .. "return " .. code.text
end

--- Whether the text is one function and nothing more. What follows a function in an expression is an operator
--- or a comma, and no statement starts with either.
---@param text string
---@return boolean
local function is_single_function(text)
  local body = text:match "^function(%(.*)"
  return body ~= nil and load("local function f" .. body, "=f", "t") ~= nil
end

--- Compiles code, which may come from a file, and runs none of it.
---@param code shears.Code
---@return (fun(): function)? factory returns a new closure each time, whose upvalues are nil
---@return string? message
function function_source.compile(code)
  for _, names in ipairs { code.upvalues, code.constants } do
    for _, name in ipairs(names) do
      if not lexer.is_name(name) then
        return nil, "a function's variable has an invalid name"
      end
    end
  end
  for _, value in ipairs(code.constant_values) do
    if type(value) == "table" then
      return nil, "a function's constant is not a plain value"
    end
  end
  if
    not code.chunk:find "^[@=]"
    or code.chunk:sub(1, #LIBRARY) == LIBRARY
    or code.line < 1
    or code.line > MAX_LINE
  then
    return nil, "a function has an invalid chunk name or line"
  elseif not is_single_function(code.text) then
    return nil, "a function's text is not one function"
  end
  local factory, message = function_source.load_factory(format_factory(code), code.chunk, code.line, {})
  if not factory then
    return nil, message
  elseif
    table.concat((function_source.list_upvalues(factory())), " ") ~= table.concat(code.upvalues, " ")
  then
    return nil, "a function's upvalues are not those of its text"
  end
  return factory
end

--- The names that are free in a function: those that become upvalues if they are declared before it.
---@param text string
---@return string[]? names nil if the text does not compile
local function find_free_names(text)
  local names, seen, free = {}, { _ENV = true }, {}
  for _, token in ipairs(lexer.tokenize(text, 1)) do
    if token.kind == "name" and not seen[token.text] then
      names[#names + 1], seen[token.text] = token.text, true
    end
  end
  for first = 1, #names, NAME_BATCH_SIZE do
    local batch = table.concat(names, ", ", first, math.min(first + NAME_BATCH_SIZE - 1, #names))
    local factory = is_single_function(text)
      and load(("local %s; return %s"):format(batch, text), "=f", "t", {})
    if not factory then
      return nil
    end
    for _, name in ipairs((function_source.list_upvalues(factory()))) do
      free[#free + 1] = name ~= "_ENV" and name or nil
    end
  end
  return free
end

--- Sorts the free names of `code.text` that are not upvalues into constants and globals.
---@param code shears.Code
---@param visible shears.Constant?
---@return string[] globals
local function resolve_names(code, visible)
  local globals, nils, is_upvalue = {}, {}, arrays.to_set(code.upvalues)
  code.constants, code.constant_values = {}, {}
  for _, name in ipairs(find_free_names(code.text) or {}) do
    local constant = visible
    while constant and constant.name ~= name do
      constant = constant.outer
    end
    if constant and constant.value ~= nil and not is_upvalue[name] then
      table.insert(code.constants, name)
      table.insert(code.constant_values, constant.value)
    elseif not is_upvalue[name] then
      table.insert(constant and nils or globals, name)
    end
  end
  arrays.extend(code.constants, nils)
  return globals
end

--- A whole chunk is a function of any number of arguments.
---@param fn function
---@param chunk shears.Chunk
---@param code shears.Code
---@return string[]? globals nil unless `fn` is this chunk
local function match_chunk(fn, chunk, code)
  local compiled = load(chunk.text, "=f", "t")
  if not compiled or fingerprint(compiled) ~= fingerprint(fn) then
    return nil
  end
  code.text, code.line = "function(...) " .. lexer.normalize(chunk.text) .. "\nend", 1
  code.upvalues = function_source.list_upvalues(assert(load("return " .. code.text, "=f", "t", {}))())
  return resolve_names(code, nil)
end

---@param fn function
---@param range shears.FunctionRange
---@param code shears.Code
---@param is_guarded boolean?
---@return string[]? globals nil unless `fn` was compiled from this range
local function match_range(fn, range, code, is_guarded)
  code.text, code.line = range.text, math.min(range.first_line, MAX_LINE)
  for _, visible in ipairs { range.constants or false, range.block_constants } do
    local globals = resolve_names(code, visible or nil)
    local text = is_single_function(code.text) and format_factory(code)
    local factory = text and (is_guarded and load_guarded(text, "=f", 1) or load(text, "=f", "t", {}))
    local closure = factory and factory()
    if
      closure
      and fingerprint(closure) == fingerprint(fn)
      and table.concat((function_source.list_upvalues(closure)), " ") == table.concat(code.upvalues, " ")
    then
      return globals
    end
  end
end

--- Finds the text of a script's function. A text matches only if it compiles to the same instructions.
---@param fn function
---@param cache table holds the function ranges of the chunks that have been searched
---@return shears.Code?
---@return string[]? globals the names of those that it reads or writes
function function_source.find(fn, cache)
  local info = debug.getinfo(fn, "S")
  local name = chunks.get_name(fn):gsub("^@.*[/\\]", "@") -- a directory would reveal the user's name
  local code = { chunk = name, upvalues = (function_source.list_upvalues(fn)) }
  local globals = chunks.search(fn, function(chunk)
    if info.what == "main" then
      return match_chunk(fn, chunk, code)
    end
    local by_line = cache[chunk.text] or {}
    cache[chunk.text], by_line[chunk.first_line] =
      by_line, by_line[chunk.first_line] or find_function_ranges(chunk)
    for _, range in ipairs(by_line[chunk.first_line][info.lastlinedefined] or {}) do
      local matched_globals = match_range(fn, range, code, chunk.is_guarded)
      if matched_globals then
        return matched_globals
      end
    end
  end)
  return globals and code, globals
end

--- Each `a.b` in a function's text, and the module in each `require "b"`, as pairs of names. A `require` of
--- something computed has "?".
---@param text string
---@return string[][]
function function_source.list_member_accesses(text)
  local tokens, members = lexer.tokenize(text, 1), {}
  for position = 1, #tokens - 2 do
    local first, second, third = table.unpack(tokens, position, position + 2)
    if first.text == "require" then
      local argument = second.kind == "(" and third or second
      members[#members + 1] = { "require", argument.text:match "^[\"'](.*).$" or "?" }
    elseif first.kind == "name" and second.kind == "." then
      members[#members + 1] = { first.text, third.text }
    end
  end
  return members
end

return function_source
