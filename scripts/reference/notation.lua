-- Formats signatures for the reference pages and the LuaLS definitions.
local notation = {}

---@param value any
---@return string
local function format_literal(value)
  if type(value) == "string" then
    return '"' .. value .. '"'
  elseif type(value) == "table" then
    local entries = {}
    for i, entry in ipairs(value) do
      entries[i] = format_literal(entry)
    end
    return "{" .. table.concat(entries, ", ") .. "}"
  elseif type(value) == "number" then
    return (("%.8g"):format(value):gsub("e%-0", "e-"):gsub("inf", "math.huge"))
  end
  return tostring(value)
end

---Formats `params` as in "(input, dim?, keepdim = false)".
---@param params reference.Item[]
---@return string
function notation.format_arguments(params)
  local parts = {}
  for _, param in ipairs(params) do
    local default = param.default ~= nil and " = " .. format_literal(param.default)
    if not param.by_name then
      parts[#parts + 1] = param.name .. (default or param.optional and "?" or "")
    end
  end
  return "(" .. table.concat(parts, ", ") .. ")"
end

return notation
