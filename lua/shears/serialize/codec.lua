-- Encodes an object graph as JSON, and decodes it. docs/formats.md describes the text.
local core = require "shears.core"
local errors = require "shears.base.errors"
local json = require "shears.base.json"
local maps = require "shears.base.maps"
local node_types = require "shears.serialize.node_types"

local codec = {}

local MAX_INLINE_LENGTH = 1 << 16

---@class shears.FieldType
---@field allowed table<string, boolean>
---@field is_array boolean
---@field is_optional boolean
---@field shares_strings boolean whether its string may share an array with other fields. Only plain data
--- may: sharing a string that is compiled or unpacked would let a small file cause unbounded work.

--- The fields of each kind, in the order of their names.
---@type table<string, {name: string, type: shears.FieldType}[]>
local layouts = {}
for kind_name, kind in pairs(node_types) do
  layouts[kind_name] = {}
  for index, name in ipairs(maps.sorted_keys(kind.fields)) do
    local text = kind.fields[name]
    local allowed = maps.word_set((text:gsub("%A", " ")))
    local field_type = {
      allowed = allowed,
      is_array = text:find "%[" ~= nil,
      is_optional = text:find "?$" ~= nil,
      shares_strings = allowed.value and kind_name ~= "code",
    }
    layouts[kind_name][index] = { name = name, type = field_type }
  end
end

---@param number number
---@return string
local function encode_float(number)
  if number ~= number or math.abs(number) == math.huge then
    return ('{"bits":%d}'):format((string.unpack("<i8", string.pack("<d", number))))
  end
  local text = json.encode(number)
  return text:find "[.e]" and text or text .. ".0"
end

--- The text of a graph. Strings that are long or are not text are added to its arrays.
---@param graph shears.ObjectGraph
---@return string
function codec.encode(graph)
  local numbers, string_names, string_count = {}, {}, 0
  for number, node in ipairs(graph.nodes) do
    numbers[node] = number
  end

  local function encode_string(text, may_share)
    if #text <= MAX_INLINE_LENGTH and utf8.len(text) and not text:find("\0", 1, true) then
      return json.encode(text)
    end
    local name = may_share and string_names[text]
    if not name then
      string_count = string_count + 1
      name = "shears.string." .. string_count
      graph.arrays[name] = core.string_to_tensor(text)
      string_names[text] = may_share and name or string_names[text]
    end
    return ('{"bytes":"%s"}'):format(name)
  end

  local function encode(value, may_share)
    if type(value) == "string" then
      return encode_string(value, may_share)
    elseif type(value) ~= "table" then
      return math.type(value) == "float" and encode_float(value) or tostring(value)
    elseif value.kind then
      return ('{"node":%d}'):format(numbers[value])
    end
    local items = {}
    for index, item in ipairs(value) do
      items[index] = encode(item, may_share)
    end
    return "[" .. table.concat(items, ",") .. "]"
  end

  local lines = {}
  for number, node in ipairs(graph.nodes) do
    local parts = { ('{"kind":"%s"'):format(node.kind) }
    for _, field in ipairs(layouts[node.kind]) do
      local value = node[field.name]
      -- An empty shape is that of a scalar.
      local is_empty = field.type.is_array and value and #value == 0 and not field.type.allowed.integer
      if value ~= nil and not is_empty then
        parts[#parts + 1] = ('"%s":%s'):format(field.name, encode(value, field.type.shares_strings))
      end
    end
    lines[number] = table.concat(parts, ",") .. "}"
  end
  local root = graph.root == nil and "null" or encode(graph.root)
  return ('{"root":%s,"nodes":[%s]}'):format(root, table.concat(lines, ","))
end

---@param graph shears.ObjectGraph
---@param strings table<string, string> those that have been read from arrays
---@param stored any
---@param may_share boolean?
---@return any
local function decode_value(graph, strings, stored, may_share)
  if type(stored) ~= "table" then
    return stored
  elseif math.type(stored.bits) == "integer" then
    return (string.unpack("<d", string.pack("<i8", stored.bits)))
  elseif graph.arrays[stored.bytes] then
    if strings[stored.bytes] and not may_share then
      errors.fail("the array '%s' is used twice", stored.bytes)
    end
    strings[stored.bytes] = strings[stored.bytes] or core.tensor_to_string(graph.arrays[stored.bytes])
    return strings[stored.bytes]
  end
  return graph.nodes[stored.node] or errors.fail "a value refers to a missing node"
end

---@param value any
---@param allowed table<string, boolean>
---@return boolean
local function is_allowed(value, allowed)
  local name = type(value) == "table" and value.kind or math.type(value) or type(value)
  return allowed[name] or allowed.value and name ~= "code" and name ~= "cell"
end

---@param stored any
---@param field_type shears.FieldType
---@param decode fun(stored: any, may_share: boolean): any
---@return boolean is_valid
---@return any value
local function decode_field(stored, field_type, decode)
  if stored == nil then
    return field_type.is_optional
  elseif not field_type.is_array then
    local value = decode(stored, field_type.shares_strings)
    return is_allowed(value, field_type.allowed), value
  elseif type(stored) ~= "table" then
    return false
  end
  local values = {}
  for index in ipairs(stored) do
    values[index] = decode(stored[index], field_type.shares_strings)
    if not is_allowed(values[index], field_type.allowed) then
      return false
    end
  end
  return true, values
end

--- The graph of a text. Each field is checked against its type.
---@param text string
---@param arrays table<string, shears.Tensor>
---@return shears.ObjectGraph
function codec.decode(text, arrays)
  local stored, message = core.parse_json(text)
  if not stored or type(stored.nodes) ~= "table" then
    errors.fail("its graph is unreadable: %s", message or "it has no nodes")
  end
  local graph, strings = { nodes = {}, arrays = arrays }, {}
  for number, entry in ipairs(stored.nodes) do
    if type(entry) ~= "table" or not node_types[entry.kind] then
      errors.fail("node %d has an unknown kind; it may need a newer shears", number)
    end
    for name in pairs(entry) do
      if name ~= "kind" and not node_types[entry.kind].fields[name] then
        local template = "node %d, a %s, has the unknown field '%s'; it may need a newer shears"
        errors.fail(template, number, entry.kind, name)
      end
    end
    graph.nodes[number] = { kind = entry.kind }
  end

  local function decode(value, may_share)
    return decode_value(graph, strings, value, may_share)
  end
  for number, node in ipairs(graph.nodes) do
    for _, field in ipairs(layouts[node.kind]) do
      local is_valid, value = decode_field(stored.nodes[number][field.name], field.type, decode)
      if not is_valid then
        errors.fail("node %d, a %s, has an invalid '%s'", number, node.kind, field.name)
      end
      node[field.name] = value
    end
  end
  graph.root = decode(stored.root, true)
  if not is_allowed(graph.root, { value = true }) then
    errors.fail "its root is not a value"
  end
  return graph
end

return codec
