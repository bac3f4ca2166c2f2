-- Describes an error by its message and the user's own frames. With SHEARS_TRACEBACK=full in the
-- environment, the library's frames are shown too.

local MAX_PRINTED_FRAMES = 12
local MAX_SEARCHED_FRAMES = 1000 -- each level costs a walk down the stack, which after an overflow is very deep

---@param error_value any
---@return string
local function get_message(error_value)
  local metatable = debug.getmetatable(error_value)
  if
    type(error_value) == "string"
    or type(error_value) == "number"
    or (metatable and metatable.__tostring)
  then
    local converted, text = pcall(tostring, error_value)
    if converted then
      return text
    end
  end
  return ("the recipe raised an error that is a %s value"):format(type(error_value))
end

---@param frame debuginfo
---@return string
local function describe_function(frame)
  if frame.what == "main" then
    return "the main chunk"
  elseif frame.name and frame.name ~= "?" then
    return ("function '%s'"):format(frame.name)
  end
  return ("the function at line %d"):format(frame.linedefined)
end

--- Call it from the handler of `xpcall`, before the stack unwinds.
---@param error_value any
---@return string described the message, then the frames unless they add nothing
---@return string message
---@return string frames
return function(error_value)
  local message = get_message(error_value)
  if os.getenv and os.getenv "SHEARS_TRACEBACK" == "full" then
    return debug.traceback(message, 2), message, debug.traceback(nil, 2)
  end
  local lines = { message }
  local innermost
  for level = 2, MAX_SEARCHED_FRAMES do
    local frame = debug.getinfo(level, "Sln")
    if not frame then
      break
    elseif #lines > MAX_PRINTED_FRAMES then
      lines[#lines + 1] = "..."
      break
    elseif frame.what ~= "C" and not frame.source:find "^@%[shears%]/" then
      local location = ("%s:%d:"):format(frame.short_src, frame.currentline)
      innermost = innermost or location
      lines[#lines + 1] = ("%s in %s"):format(location, describe_function(frame))
    end
  end
  local has_location = #lines == 2 and message:sub(1, #innermost) == innermost
  return has_location and message or table.concat(lines, "\n  "), message, table.concat(lines, "\n", 2)
end
