-- Early exits from a recipe or a command. The library never prints or exits, so it raises them as error
-- values, which the caller of the recipe handles.
local early_exit = { SUCCESS = 0, FAILURE = 1, USAGE_ERROR = 2 }

---@class shears.EarlyExit
---@field status integer the exit status
---@field text string
local EarlyExit = {}

---@return string
function EarlyExit:__tostring()
  return self.text
end

---Exits successfully, with `text` for standard output.
---@param text string
function early_exit.succeed(text)
  error(setmetatable({ status = early_exit.SUCCESS, text = text }, EarlyExit))
end

---Exits with an error message and no traceback.
---@param text string
function early_exit.fail(text)
  error(setmetatable({ status = early_exit.FAILURE, text = text }, EarlyExit))
end

---Exits because the command line is invalid.
---@param text string
function early_exit.fail_usage(text)
  error(setmetatable({ status = early_exit.USAGE_ERROR, text = text }, EarlyExit))
end

---@param value any
---@return boolean
function early_exit.is_early_exit(value)
  return getmetatable(value) == EarlyExit
end

return early_exit
