-- The state of the pickle virtual machine: file offset, stack and memo. It creates the values, all plain
-- tables, and counts them against the limits.
local container_metadata = require "shears.base.container_metadata"
local core = require "shears.core"
local errors = require "shears.base.errors"

local BUFFER_SIZE = 1 << 16

-- Approximate memory costs. They count as decompressed size, since one archive can contain many pickles.
local STEP_BYTES, CONTAINER_BYTES = 16, 256

---Handlers by the name of a pickle global. A global without a handler becomes an opaque table.
---@class shears.PickleHandlers
---@field functions table<string, fun(vm: shears.Unpickler, ...: any): any> nil results in an opaque object
---@field setters table<string, fun(vm: shears.Unpickler, state: any): any> by class; returns a new object
---@field persistent fun(vm: shears.Unpickler, id: any): any resolves a persistent id

---@class shears.Unpickler
---@field file userdata
---@field path string
---@field handlers shears.PickleHandlers
---@field offset integer of the next byte in the file
---@field buffer string the read buffer
---@field buffer_offset integer
---@field stack any[] None is nil
---@field top integer
---@field marks integer[] the heights of the stack at the open marks
---@field memo table<integer, any>
---@field is_memoized table<integer, boolean>
---@field memo_size integer
---@field memo_index table<table, integer> the memo index of each object
---@field step_count integer
---@field container_count integer
local Unpickler = {
  MAX_STEPS = 10000000, -- instructions executed plus items copied
  MAX_CONTAINERS = 1000000, -- six per tensor
  MAX_NAME_LENGTH = 1024,
}
Unpickler.__index = Unpickler

---@param file userdata
---@param path string
---@param offset integer
---@param handlers shears.PickleHandlers
---@return shears.Unpickler
function Unpickler.new(file, path, offset, handlers)
  local self = setmetatable({ file = file, path = path, offset = offset, handlers = handlers }, Unpickler)
  self.buffer, self.buffer_offset = "", offset
  self.stack, self.top, self.marks = {}, 0, {}
  self.memo, self.is_memoized, self.memo_size, self.memo_index = {}, {}, 0, {}
  self.step_count, self.container_count = 0, 0
  return self
end

---@param format string
---@param ... any
function Unpickler:fail(format, ...)
  errors.fail("%s: the pickle is damaged before byte %d: %s", self.path, self.offset, format:format(...))
end

---Returns `value` if `condition` is true, and raises an error otherwise.
---@param condition any
---@param expected string
---@param value any
---@return any
function Unpickler:expect(condition, expected, value)
  if not condition then
    self:fail("expected %s, got %s", expected, errors.describe(value))
  end
  return value
end

---@param value any
---@return table items
---@return integer length
function Unpickler:check_sequence(value)
  local kind = container_metadata.get_kind(value)
  self:expect(kind == "tuple" or kind == "list", "a tuple or a list", value)
  return value, container_metadata.get(value).length
end

function Unpickler:count_step()
  self.step_count = self.step_count + 1
  if self.step_count > Unpickler.MAX_STEPS then
    errors.fail("%s: the pickle exceeds the limit of %d instructions", self.path, Unpickler.MAX_STEPS)
  end
end

---@param size integer
---@return string
function Unpickler:read_bytes(size)
  local start = self.offset - self.buffer_offset
  if size < 0 or size > #self.buffer - start then
    local remaining = core.get_file_size(self.file) - self.offset
    if size < 0 or size > remaining then
      errors.fail("%s: the file is truncated: expected %d more bytes, got %d", self.path, size, remaining)
    end
    self.buffer = core.read_bytes(self.file, self.offset, math.max(size, BUFFER_SIZE))
    self.buffer_offset, start = self.offset, 0
  end
  self.offset = self.offset + size
  return self.buffer:sub(start + 1, start + size)
end

---@param format string for `string.unpack`
---@return any
function Unpickler:read_number(format)
  return (string.unpack(format, self:read_bytes(string.packsize(format))))
end

---@return string
function Unpickler:read_line()
  local characters = {}
  repeat
    if #characters > Unpickler.MAX_NAME_LENGTH then
      errors.fail("%s: the pickle exceeds the limit of %d name bytes", self.path, Unpickler.MAX_NAME_LENGTH)
    end
    self:count_step()
    characters[#characters + 1] = self:read_bytes(1)
  until characters[#characters] == "\n"
  return table.concat(characters, "", 1, #characters - 1)
end

---Charges the memory used to the file's decompression limit, and pops the result.
---@return any value
function Unpickler:finish()
  core.consume_decompression_limit(
    self.file,
    STEP_BYTES * self.step_count + CONTAINER_BYTES * self.container_count
  )
  return self:pop()
end

---@param value any
function Unpickler:push(value)
  self.top = self.top + 1
  self.stack[self.top] = value
end

---@return any
function Unpickler:peek()
  if self.top <= (self.marks[#self.marks] or 0) then
    self:fail "expected a value on the stack"
  end
  return self.stack[self.top]
end

---@return any
function Unpickler:pop()
  local value = self:peek()
  self.stack[self.top], self.top = nil, self.top - 1
  return value
end

---Pops `count` values or, by default, all values above the last mark.
---@param count integer?
---@return any[] values
---@return integer count
function Unpickler:pop_many(count)
  count = count or self.top - (table.remove(self.marks) or self:fail "expected a mark on the stack")
  local values = {}
  for i = count, 1, -1 do
    values[i] = self:pop()
  end
  return values, count
end

---@param index integer
function Unpickler:memoize(index)
  local value = self:peek()
  self.memo_size = self.memo_size + (self.is_memoized[index] and 0 or 1)
  self.memo[index], self.is_memoized[index] = value, true
  if container_metadata.get_kind(value) == "object" then
    self.memo_index[value] = index
  end
end

---@param index integer
function Unpickler:push_memoized(index)
  if not self.is_memoized[index] then
    self:fail("memo index %d is undefined", index)
  end
  self:push(self.memo[index])
end

---Replaces the object on top of the stack, and its memo entry, with `value`.
---@param value any
function Unpickler:replace(value)
  local index = self.memo_index[self:pop()]
  if index then
    self.memo[index] = value
  end
  self:push(value)
end

---@param kind "dict"|"list"|"tuple"|"object"|"name"
---@param class string?
---@return table
function Unpickler:create_container(kind, class)
  self.container_count = self.container_count + 1
  if self.container_count > Unpickler.MAX_CONTAINERS then
    errors.fail("%s: the pickle exceeds the limit of %d containers", self.path, Unpickler.MAX_CONTAINERS)
  end
  return container_metadata.new(kind, class)
end

---@param list any
---@param values any[]
---@param count integer
---@return table list
function Unpickler:extend(list, values, count)
  for i = 1, count do
    self:count_step()
    container_metadata.append(list, values[i])
  end
  return list
end

---The keys None and NaN, which are invalid in Lua, become "None" and "nan".
---@param dict any
---@param key any
---@param value any
function Unpickler:put(dict, key, value)
  self:count_step()
  container_metadata.set(dict, key == nil and "None" or key ~= key and "nan" or key, value)
end

---@param dict table
---@param source table
---@return table dict
function Unpickler:update(dict, source)
  for _, key in ipairs(container_metadata.get(source).keys or {}) do
    self:put(dict, key, source[key])
  end
  return dict
end

return Unpickler
