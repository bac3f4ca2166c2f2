-- A program is dynamically typed, and its file is nested data of any shape. So a value of the wrong type surfaces as a
-- runtime error of Lua, whose text would describe shears' source instead of the file.
local run = require "shears.graph.run"

local failures = {}

local RUNTIME_ERRORS = { "^%[shears%]/[%w_/]+%.lua:%d+:", "^bad argument #", "^attempt to " }

---Returns `message` without its location, or `replacement` if Lua itself raised it.
---@param message string
---@param replacement string
---@return string
function failures.describe(message, replacement)
  for _, pattern in ipairs(RUNTIME_ERRORS) do
    if message:find(pattern) then
      return replacement
    end
  end
  return run.strip_location(message)
end

return failures
