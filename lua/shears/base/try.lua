-- `pcall` for an operation that has a fallback. Out-of-memory errors and interrupts are rethrown.

---@param ok boolean
---@param ... any
---@return boolean ok
---@return any ...
local function rethrow_fatal(ok, ...)
  local message = not ok and ...
  if
    type(message) == "string"
    and (message:find "out of memory" or message:find "not enough memory" or message:find "interrupted$")
  then
    error(message, 0)
  end
  return ok, ...
end

---@param body any
---@param ... any
---@return boolean ok
---@return any ... the results, or the error
return function(body, ...)
  return rethrow_fatal(pcall(body, ...))
end
