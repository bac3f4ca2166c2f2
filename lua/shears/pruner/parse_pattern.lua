-- Parses pattern names with two integers, such as "2:4" and "16x1".

---Returns the two integers, or nil unless `pattern` has the form integer, `separator`, integer.
---@param pattern any
---@param separator ":"|"x"
---@return integer?
---@return integer?
return function(pattern, separator)
  if type(pattern) ~= "string" or #pattern > 18 then
    return nil
  end
  local first, second = pattern:match("^(%d+)" .. separator .. "(%d+)$")
  return first and math.tointeger(tonumber(first)), second and math.tointeger(tonumber(second))
end
