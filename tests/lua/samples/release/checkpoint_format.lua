-- Reads and writes checkpoints by docs/formats.md alone, so that the checks do not depend on the library's serializer.
local common = require "samples.release.common"

local format = {}

local ESCAPES = { b = "\b", f = "\f", n = "\n", r = "\r", t = "\t" }

-- Decodes the JSON value at `position`, and returns it and the position after it. `\u` escapes are not decoded.
local function decode_json(text, position)
  local first, start = text:match("^[%s,:]*(.)()", position)
  if first == '"' then
    local stop = text:find('["\\]', start)
    while text:sub(stop, stop) == "\\" do
      stop = text:find('["\\]', stop + 2)
    end
    return text:sub(start, stop - 1):gsub("\\(.)", function(character)
      return ESCAPES[character] or character
    end),
      stop + 1
  elseif first ~= "{" and first ~= "[" then
    local literal, stop = text:match("^([^%s,%]}]+)()", start - 1)
    return tonumber(literal) or literal == "true", stop
  end
  local container = {}
  while not text:find("^%s*[%]}]", start) do
    local key = #container + 1
    if first == "{" then
      key, start = decode_json(text, start)
    end
    container[key], start = decode_json(text, start)
  end
  return container, text:match("^%s*.()", start)
end

-- The set of names that the checkpoint at `path` stores under `root_key` of its root table:
--
--   symbol nn.Linear                   a class or function of the library
--   node slot.mask                     a field of a kind of node
--   field class:Graph.nodes[].kind     a key, by its path from the nearest instance of a class
--   value class:Graph.nodes[].kind=call    a string at such a path that is an identifier, as in an enumeration
function format.collect_names(path, root_key)
  local bytes = common.read_file(path)
  local graph = decode_json(decode_json(bytes, 9).__metadata__["shears.graph"], 1)
  local names, is_visited, is_ancestor = {}, {}, {}

  local function visit(value, field_path)
    if type(value) == "string" and value:find "^%a[%w_]*$" then
      names[("value %s=%s"):format(field_path, value)] = true
    end
    local node = type(value) == "table" and graph.nodes[value.node]
    if not node or is_visited[node] or is_ancestor[node] then
      return
    elseif node.kind == "name" then
      names["symbol " .. node.name] = true
      return
    end
    -- A plain table is visited once for each path to it, and any other node once.
    local class = node.class or node.metatable
    local class_name = class and graph.nodes[class.node].name
    field_path = class_name or node.kind == "table" and field_path or node.kind
    is_ancestor[node], is_visited[node] = true, class_name or node.kind ~= "table"
    for _, item in ipairs(node.items or {}) do
      visit(item, field_path .. "[]")
    end
    for keys_field, values_field in pairs { keys = "values", names = "members" } do
      for index, key in ipairs(node[keys_field] or {}) do
        local is_identifier = type(key) == "string" and key:find "^[%a_][%w_]*$"
        local key_path = field_path .. (is_identifier and "." .. key or "[]")
        names["field " .. key_path] = true
        visit(type(key) == "table" and key, key_path)
        visit(node[values_field][index], key_path)
      end
    end
    for field, content in pairs(node) do
      names[("node %s.%s"):format(node.kind, field)] = true
      if type(content) == "table" and field ~= "items" and field ~= "keys" and field ~= "values" then
        for _, item in ipairs(content.node and { content } or content) do
          visit(type(item) == "table" and item, node.kind .. "." .. field)
        end
      end
    end
    is_ancestor[node] = nil
  end

  local root = graph.nodes[graph.root.node]
  for index, key in ipairs(root.keys) do
    visit(key == root_key and root.values[index], "root")
  end
  return names
end

local function compute_crc32(bytes)
  local crc = 0xFFFFFFFF
  for index = 1, #bytes do
    crc = crc ~ bytes:byte(index)
    for _ = 1, 8 do
      crc = crc >> 1 ~ 0xEDB88320 * (crc & 1)
    end
  end
  return crc ~ 0xFFFFFFFF
end

-- Writes a checkpoint whose root is the library's class or function named `symbol`.
function format.write_symbol(path, symbol)
  local graph = ('{"root":{"node":1},"nodes":[{"kind":"name","name":"%s"}]}'):format(symbol)
  local header = '{"__metadata__":{"shears.checksum":"%08x","shears.version":"1","shears.graph":%q}}'
  local checksum = compute_crc32(string.pack("<s8", header:format(0, graph)))
  common.write_file(path, string.pack("<s8", header:format(checksum, graph)))
end

return format
