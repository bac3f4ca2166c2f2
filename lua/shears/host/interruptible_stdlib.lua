-- Replaces the parts of Lua's library in which a script could exceed its time limit: loops in C, and code
-- that runs with the hook off. The whole state gets them, since a script can make shears call them too.
local errors = require "shears.base.errors"

local CHUNK_SIZE = 4096 -- elements or bytes that Lua's own functions process in negligible time
local MAX_CLOSE_DEPTH = 8

---@param value any
---@return boolean
local function is_short(value)
  return type(value) ~= "table" or (rawlen(value) <= CHUNK_SIZE and getmetatable(value) == nil)
end

local function replace_table_functions()
  local concat, insert, move, remove, sort = table.concat, table.insert, table.move, table.remove, table.sort
  local to_integer, min = math.tointeger, math.min
  local replacements = {}

  local function move_in_chunks(source, first, last, to, target)
    local count = last - first + 1
    local backwards = to > first and to <= last and (target == nil or target == source)
    for done = 0, count - 1, CHUNK_SIZE do
      local size = min(CHUNK_SIZE, count - done)
      local offset = backwards and count - done - size or done
      move(source, first + offset, first + offset + size - 1, to + offset, target)
    end
    return target or source
  end

  function replacements.move(source, first, last, to, target)
    local source_first, source_last, target_first = to_integer(first), to_integer(last), to_integer(to)
    local count = source_first
      and source_last
      and target_first
      and source_last >= source_first
      and source_last - source_first + 1
    -- A count that overflows is an error of Lua's own.
    if not count or count <= CHUNK_SIZE or target_first > math.maxinteger - count + 1 then
      return move(source, first, last, to, target)
    end
    return move_in_chunks(source, source_first, source_last, target_first, target)
  end

  function replacements.insert(list, ...)
    if select("#", ...) ~= 2 or is_short(list) then
      return insert(list, ...)
    end
    local requested, value = ...
    local position, size = to_integer(requested), #list
    if not position or position < 1 or position - 1 > size then
      return errors.fail "bad argument #2 to 'insert' (position out of bounds)"
    end
    move_in_chunks(list, position, size, position + 1)
    list[position] = value
  end

  function replacements.remove(list, requested)
    if requested == nil or is_short(list) then
      return remove(list, requested)
    end
    local position, size = to_integer(requested), #list
    if not position or (position ~= size and (position < 1 or position - 1 > size)) then
      return errors.fail "bad argument #2 to 'remove' (position out of bounds)"
    end
    local value = list[position]
    move_in_chunks(list, position + 1, size, position)
    list[math.max(position, size)] = nil
    return value
  end

  local function ascending(a, b)
    return a < b
  end

  function replacements.sort(list, order)
    return sort(list, order == nil and ascending or order)
  end

  function replacements.concat(list, separator, first, last)
    if last == nil and first == nil and is_short(list) or type(list) ~= "table" then
      return concat(list, separator)
    end
    local pieces = {}
    last = last or #list
    for start = first or 1, last, CHUNK_SIZE do
      local rest = last - start
      pieces[#pieces + 1] =
        concat(list, separator, start, (rest < 0 or rest >= CHUNK_SIZE) and start + CHUNK_SIZE - 1 or last)
    end
    return concat(pieces, separator)
  end

  for name, replacement in pairs(replacements) do
    rawset(table, name, replacement)
  end
end

---@param is_ok boolean
---@param ... any
---@return any ...
local function rethrow(is_ok, ...)
  if is_ok then
    return ...
  end
  error(..., 0)
end

--- An error from the hook leaves the hook off until a `pcall` catches it. So a message handler must not run,
--- and a coroutine must catch its error before its variables are closed.
---@param is_stopping fun(): boolean
local function replace_error_handling(is_stopping)
  local original_xpcall, close = xpcall, coroutine.close
  _G.xpcall = function(body, handler, ...)
    if type(handler) ~= "function" then
      errors.raise_expected("xpcall", "a function as the handler", handler)
    end
    return original_xpcall(body, function(error_value)
      if is_stopping() then
        return error_value
      end
      return handler(error_value)
    end, ...)
  end

  for _, name in ipairs { "create", "wrap" } do
    local create = coroutine[name]
    rawset(coroutine, name, function(body)
      if type(body) ~= "function" then
        errors.raise_expected("coroutine." .. name, "a function", body)
      end
      return create(function(...)
        return rethrow(pcall(body, ...))
      end)
    end)
  end

  -- Lua 5.4.4 does not count nested closes against the C stack.
  local job = require("shears.core").job
  rawset(coroutine, "close", function(thread)
    local depth = job.locals.closing or 0
    if depth >= MAX_CLOSE_DEPTH then
      errors.fail "coroutine.close: too many nested calls"
    end
    job.locals.closing = depth + 1
    local results = table.pack(pcall(close, thread))
    job.locals.closing = depth
    return rethrow(table.unpack(results, 1, results.n))
  end)
end

--- The parser runs no hook, but a function that feeds it does.
local function replace_load()
  local original_load = load
  _G.load = function(chunk, name, ...)
    if
      type(chunk) ~= "string" and type(chunk) ~= "function"
      or (type(chunk) == "string" and #chunk <= CHUNK_SIZE)
    then
      return original_load(chunk, name, ...)
    end
    local is_text = type(chunk) == "string"
    local text, position = is_text and chunk or "", 1
    return original_load(function()
      if position > #text and not is_text then
        text, position = chunk() or "", 1
      end
      position = position + CHUNK_SIZE
      return text:sub(position - CHUNK_SIZE, position - 1)
    end, name or is_text and chunk or nil, ...)
  end
end

---@param natives table<string, function>
return function(natives)
  local methods = {}
  for name, original in pairs(string) do
    methods[name] = natives[name] or original
    rawset(string, name, methods[name])
  end
  methods.dump = nil
  getmetatable("").__index = methods
  _G.setmetatable = natives.setmetatable
  rawset(debug, "setmetatable", natives.setmetatable_unprotected)
  replace_table_functions()
  replace_error_handling(natives.is_stopping)
  replace_load()
end
