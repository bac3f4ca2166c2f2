-- Converts node attributes to and from Lua values.
local core = require "shears.core"
local fail = require("shears.base.errors").fail
local tensors = require "shears.onnx.tensors"

local attributes = {}

---The AttributeProto field for each AttributeType code.
local FIELDS = { "f", "i", "s", "t", "g", "floats", "ints", "strings" }
local DEFAULTS = { f = 0.0, i = 0, s = "" }

local TYPES = {}
for code, field in ipairs(FIELDS) do
  TYPES[field] = code
end

---@param list table[] AttributeProtos
---@param source shears.onnx.Source
---@return table<string, any> values a graph remains a GraphProto
---@return table<string, string> fields the AttributeProto field of each
function attributes.read(list, source)
  local values, fields = {}, {}
  for _, proto in ipairs(list) do
    local name, field = proto.name or "", FIELDS[proto.type]
    local value = proto[field] or DEFAULTS[field] --[[@as any]]
    if value == nil then
      fail("attribute %q has no value or the unsupported type %d", name, proto.type or 0)
    end
    values[name], fields[name] = field == "t" and tensors.read(value, source) or value, field
  end
  return values, fields
end

---@param value any
---@return string
local function infer_field(value)
  if core.is_tensor(value) then
    return "t"
  elseif type(value) == "table" then
    return ({ f = "floats", s = "strings" })[infer_field(value[1] or 0)] or "ints"
  end
  return type(value) == "string" and "s" or math.type(value) == "float" and "f" or "i"
end

---@param name string
---@param value any
---@param field string? inferred from `value` by default
---@return table proto
function attributes.write(name, value, field)
  field = field or infer_field(value)
  if type(value) == "boolean" then
    value = value and 1 or 0
  end
  return { name = name, type = TYPES[field], [field] = field == "t" and tensors.write(value) or value }
end

return attributes
