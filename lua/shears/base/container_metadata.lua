-- Metadata of Python containers that a Lua table cannot represent: the key order, the keys whose value is
-- None, and the container type. It is stored in a weak map, so that the tables stay plain, and is used to
-- list a table in file order and to write it back unchanged.
local container_metadata = {}

---@class shears.ContainerMetadata
---@field kind "dict"|"list"|"tuple"|"object"|"name"
---@field class string? the Python class of an object or of a special dict, or the global that a "name" refers to
---@field length integer of a list or tuple
---@field keys any[]? of a dict or object
---@field none_keys table<any, boolean>? the keys whose value is None
---@field attributes table? of a dict, such as a state dict's `_metadata`

---@type table<table, shears.ContainerMetadata>
local metadata_by_table = setmetatable({}, { __mode = "k" })

---@param kind "dict"|"list"|"tuple"|"object"|"name"
---@param class string?
---@return table
function container_metadata.new(kind, class)
  local container = {}
  metadata_by_table[container] = { kind = kind, class = class, length = 0 }
  return container
end

---@param value any
---@return shears.ContainerMetadata?
function container_metadata.get(value)
  return metadata_by_table[value]
end

---@param value any
---@return string?
function container_metadata.get_kind(value)
  return metadata_by_table[value] and metadata_by_table[value].kind
end

---Whether `value` stands for a Python object, class or function.
---@param value any
---@return boolean
function container_metadata.is_opaque(value)
  local kind = container_metadata.get_kind(value)
  return kind == "object" or kind == "name"
end

---@param container table
---@param metadata shears.ContainerMetadata
function container_metadata.attach(container, metadata)
  metadata_by_table[container] = metadata
end

---Stores `value`, and records `key` if the value is None.
---@param container table
---@param key any
---@param value any
local function store_value(container, key, value)
  container[key] = value
  if value == nil then
    local metadata = metadata_by_table[container]
    metadata.none_keys = metadata.none_keys or {}
    metadata.none_keys[key] = true
  end
end

---Sets a key of a table from `container_metadata.new`. A nil `value` represents None.
---@param dict table
---@param key any
---@param value any
function container_metadata.set(dict, key, value)
  local metadata = metadata_by_table[dict]
  if dict[key] == nil and not (metadata.none_keys and metadata.none_keys[key]) then
    metadata.keys = metadata.keys or {}
    metadata.keys[#metadata.keys + 1] = key
  end
  store_value(dict, key, value)
end

---@param list table
---@param value any
function container_metadata.append(list, value)
  local metadata = metadata_by_table[list]
  metadata.length = metadata.length + 1
  store_value(list, metadata.length, value)
end

---Sorts numbers before strings. Digit sequences compare by value, so that "2.bias" precedes "10.bias".
---@param keys any[]
local function sort_naturally(keys)
  local sort_keys = {}
  for _, key in ipairs(keys) do
    local padded_key = tostring(key):gsub("%d+", function(digits)
      return string.char(math.min(#digits, 9) + ("0"):byte()) .. digits
    end)
    sort_keys[key] = type(key) == "number" and key or padded_key
  end
  table.sort(keys, function(a, b)
    if type(sort_keys[a]) ~= type(sort_keys[b]) then
      return type(sort_keys[a]) == "number"
    end
    return sort_keys[a] < sort_keys[b]
  end)
end

---The keys of any table, including those of None values: in file order first, then the others sorted.
---@param value table
---@return any[]
function container_metadata.get_keys(value)
  local metadata = metadata_by_table[value] or {}
  local none_keys, keys, is_listed, other_keys = metadata.none_keys or {}, {}, {}, {}
  for _, key in ipairs(metadata.keys or {}) do
    if not is_listed[key] and (value[key] ~= nil or none_keys[key]) then
      keys[#keys + 1], is_listed[key] = key, true
    end
  end
  for _, source in ipairs { value, none_keys } do
    for key in next, source do
      if not is_listed[key] then
        other_keys[#other_keys + 1], is_listed[key] = key, true
      end
    end
  end
  sort_naturally(other_keys)
  return table.move(other_keys, 1, #other_keys, #keys + 1, keys)
end

return container_metadata
