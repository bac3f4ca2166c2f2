-- JSON text for programs that read the commands' results.
local container_metadata = require "shears.base.container_metadata"

local json = {}

local ESCAPES = { ['"'] = '\\"', ["\\"] = "\\\\", ["\n"] = "\\n", ["\t"] = "\\t" }

---Text that is not valid UTF-8 is interpreted as Latin-1.
---@param text string
---@return string
local function encode_string(text)
  local escape_pattern = utf8.len(text) and '["\\\0-\31\127]' or '["\\\0-\31\127-\255]'
  local body = text:gsub(escape_pattern, function(byte)
    return ESCAPES[byte] or ("\\u%04x"):format(byte:byte())
  end)
  -- The block from U+2000 has the bidirectional controls, which would reorder the text on a terminal.
  body = body:gsub("\xE2[\x80\x81].", function(character)
    return ("\\u%04x"):format(utf8.codepoint(character))
  end)
  return '"' .. body .. '"'
end

---@param number number
---@return string
local function encode_number(number)
  if math.type(number) == "integer" then
    return tostring(number)
  elseif number ~= number or math.abs(number) == math.huge then
    return "null"
  end
  local text = ("%.15g"):format(number)
  text = tonumber(text) == number and text or ("%.17g"):format(number)
  return (text:gsub("[^%d+e-]+", ".")) -- replaces the locale's decimal separator
end

---Encodes acyclic plain data on one line. Keys are sorted, an empty table is an array, and NaN and the
---infinities become null.
---@param value any
---@return string
function json.encode(value)
  if type(value) == "string" then
    return encode_string(value)
  elseif type(value) == "number" then
    return encode_number(value)
  elseif type(value) ~= "table" then
    return value == nil and "null" or tostring(value)
  end
  local parts, keys = {}, container_metadata.get_keys(value)
  local is_array = #keys == #value
  for i, key in ipairs(keys) do
    parts[i] = (is_array and "" or encode_string(tostring(key)) .. ": ") .. json.encode(value[key])
  end
  return (is_array and "[%s]" or "{%s}"):format(table.concat(parts, ", "))
end

return json
