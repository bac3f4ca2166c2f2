-- Writes Lua values as a pickle of protocol 2, in the subset that `torch.load(weights_only=True)` accepts.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local container_metadata = require "shears.base.container_metadata"
local errors = require "shears.base.errors"
local tensors = require "shears.files.tensors"

local KEY_TYPES = { string = true, number = true, boolean = true }

---@class shears.PickleWriter
---@field path string
---@field parts string[]
---@field memo table<any, integer> the memo index of each table and global written
---@field memo_size integer
---@field key_path any[] the keys that lead to the value being written
---@field has_objects boolean? an opaque table was written
---@field write_other fun(writer: shears.PickleWriter, value: any) writes values that are not plain data
local Writer = {}
Writer.__index = Writer

---@param bytes string
function Writer:emit(bytes)
  self.parts[#self.parts + 1] = bytes
end

---Emits LONG_BINPUT for the last value, and records its memo index under `key`.
---@param key any
function Writer:memoize(key)
  self.memo[key], self.memo_size = self.memo_size, self.memo_size + 1
  self:emit(string.pack("<c1I4", "r", self.memo[key]))
end

---Emits LONG_BINGET if `key` is in the memo, and returns whether it is.
---@param key any
---@return boolean
function Writer:write_reference(key)
  if self.memo[key] then
    self:emit(string.pack("<c1I4", "j", self.memo[key]))
  end
  return self.memo[key] ~= nil
end

---@param name string as in "collections.OrderedDict"
function Writer:write_global(name)
  if not self:write_reference(name) then
    self:emit(("c%s\n%s\n"):format(name:match "^(.*)%.(.*)$"))
    self:memoize(name)
  end
end

---@param values any[]
---@param length integer?
function Writer:write_tuple(values, length)
  self:emit "("
  for i = 1, length or #values do
    self:write_item(i, values[i])
  end
  self:emit "t"
end

---@param expected string
---@param value any
function Writer:fail(expected, value)
  local keys = arrays.map(self.key_path, tostring)
  errors.raise_expected(
    keys[1] and self.path .. ": " .. table.concat(keys, ".") or self.path,
    expected,
    value
  )
end

---@param key any
---@param value any
function Writer:write_item(key, value)
  self.key_path[#self.key_path + 1] = key
  self:write_value(value)
  self.key_path[#self.key_path] = nil
end

---A string that is not UTF-8 becomes Python's bytes.
---@param text string
function Writer:write_string(text)
  if utf8.len(text) then
    return self:emit(string.pack("<c1s4", "X", text))
  end
  self:write_global "_codecs.encode"
  local encoded = text:gsub("[\x80-\xFF]", function(byte)
    return utf8.char(byte:byte())
  end)
  self:write_tuple { encoded, "latin1" }
  self:emit "R"
end

---@param value table
---@param keys any[]
---@param metadata shears.ContainerMetadata?
function Writer:write_dict(value, keys, metadata)
  local class = metadata and metadata.kind == "dict" and metadata.class
  if class then
    self:write_global(class)
  end
  self:emit(class and ")R" or "}")
  self:memoize(value)
  for _, key in ipairs(keys) do
    if not KEY_TYPES[type(key)] and container_metadata.get_kind(key) ~= "tuple" then
      self:fail("strings, numbers or booleans as keys", key)
    end
    self:write_item(key, key)
    self:write_item(key, value[key])
    self:emit "s"
  end
  if class == "collections.OrderedDict" and metadata and metadata.attributes then
    self:write_item("__dict__", metadata.attributes)
    self:emit "b"
  end
end

---A loaded list or tuple keeps its Python type while its keys are 1 to n. Other arrays become lists, and all
---remaining tables, including empty ones, become dicts.
---@param value table
function Writer:write_table(value)
  tensors.check_depth(self.path, #self.key_path + 1)
  local keys, metadata = container_metadata.get_keys(value), container_metadata.get(value)
  local kind = metadata and metadata.kind or keys[1] and "list"
  if container_metadata.is_opaque(value) and not self.has_objects then
    self.has_objects = true
    local message =
      "%s: %s (%s) and any other Python objects are written as dicts; the option template preserves them"
    errors.warn(
      message,
      self.path,
      table.concat(arrays.map(self.key_path, tostring), "."),
      assert(metadata).class
    )
  end
  for i, key in ipairs(keys) do
    kind = key == i and kind or "dict"
  end
  if kind == "tuple" then
    self:write_tuple(value, #keys)
    self:memoize(value)
  elseif kind == "list" then
    self:emit "]"
    self:memoize(value)
    for i = 1, #keys do
      self:write_item(i, value[i])
      self:emit "a"
    end
  else
    return self:write_dict(value, keys, metadata)
  end
end

---@param value any
function Writer:write_value(value)
  if value == nil then
    self:emit "N"
  elseif type(value) == "boolean" then
    self:emit(value and "\x88" or "\x89")
  elseif math.type(value) == "integer" then
    local is_short = value >= -(1 << 31) and value < 1 << 31
    self:emit(is_short and string.pack("<c1i4", "J", value) or string.pack("<c2i8", "\x8A\8", value))
  elseif math.type(value) == "float" then
    self:emit(string.pack(">c1d", "G", value))
  elseif type(value) == "string" then
    self:write_string(value)
  elseif not self:write_reference(value) then
    local write = arguments.is_plain_table(value) and self.write_table or self.write_other
    return write(self, value) -- a tail call, so that error locations can still find the caller's frame
  end
end

---@param value any
---@param path string for messages
---@param write_other fun(writer: shears.PickleWriter, value: any)
---@return string
return function(value, path, write_other)
  local writer = { path = path, parts = { "\x80\2" }, memo = {}, memo_size = 0, key_path = {} }
  writer.write_other = write_other
  setmetatable(writer, Writer):write_value(value)
  return table.concat(writer.parts) .. "."
end
