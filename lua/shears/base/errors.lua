-- Errors and warnings whose source location is in the user's script, not in the library.
local core = require "shears.core"
local sanitize = require "shears.base.sanitize"

local errors = {}

---Returns the suffix of an error message, which names the running module. module/call_stack.lua replaces it.
---@return string
function errors.get_context()
  return ""
end

core.set_hook("get_error_context", function()
  return errors.get_context()
end)

---Raises a formatted message.
---@param format string
---@param ... any
---@return any never
function errors.fail(format, ...)
  error(core.get_caller_location() .. format:format(...) .. errors.get_context(), 0)
end

---Issues a formatted warning through Lua's `warn`.
---@param format string
---@param ... any
function errors.warn(format, ...)
  local message, issued = format:format(...):gsub("[^\n]+", sanitize), core.job.locals.issued_warnings
  if not (issued and issued[message]) then
    warn(issued and message or core.get_caller_location() .. message)
  end
  if issued then
    issued[message] = true
  end
end

local WarningScope = {}

function WarningScope:__close()
  core.job.locals.issued_warnings = self.outer
end

---For a command: makes `warn` issue each message once, without a location, until the returned guard is closed.
---@return table
function errors.enter_command_warnings()
  local scope = setmetatable({ outer = core.job.locals.issued_warnings }, WarningScope)
  core.job.locals.issued_warnings = scope.outer or {}
  return scope
end

---A short description of a value, for the "got ..." part of a message.
---@type fun(value: any): string
errors.describe = core.describe_value

---Raises "error_prefix: expected ..., got ...".
---@param error_prefix string
---@param expected string
---@param value any
function errors.raise_expected(error_prefix, expected, value)
  errors.fail("%s: expected %s, got %s", error_prefix, expected, core.describe_value(value))
end

---The number of insertions, deletions, substitutions and adjacent transpositions that turn `a` into `b`.
---@param a string
---@param b string
---@return integer
local function compute_edit_distance(a, b)
  local rows = {}
  for i = 0, #a do
    local row = { [0] = i }
    rows[i] = row
    for j = 1, #b do
      if i == 0 then
        row[j] = j
      else
        local substitution = a:byte(i) == b:byte(j) and 0 or 1
        row[j] = math.min(rows[i - 1][j] + 1, row[j - 1] + 1, rows[i - 1][j - 1] + substitution)
        if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
          row[j] = math.min(row[j], rows[i - 2][j - 2] + 1)
        end
      end
    end
  end
  return rows[#a][#b]
end

---Returns the known name that is most similar to `name`, or nil if none is close.
---@param name any
---@param known_names string[]
---@return string?
function errors.find_nearest(name, known_names)
  if type(name) ~= "string" or #name > 100 then
    return nil
  end
  local max_distance = math.max(1, #name // 3)
  local best, best_distance = nil, max_distance + 1
  for _, candidate in ipairs(known_names) do
    local distance = compute_edit_distance(name:lower(), candidate:lower())
    local is_substring = candidate:find(name, 1, true) or name:find(candidate, 1, true)
    if is_substring and #name >= 3 and #candidate >= 3 then
      distance = math.min(distance, max_distance)
    end
    if distance < best_distance then
      best, best_distance = candidate, distance
    end
  end
  return best
end

---Raises an error about an unknown name. The message suggests the nearest known name, or lists all of them.
---@param error_prefix string
---@param category string as in "option"
---@param name any
---@param known_names string[]
function errors.raise_unknown(error_prefix, category, name, known_names)
  local nearest = errors.find_nearest(name, known_names)
  local hint = ""
  if nearest then
    hint = ('; did you mean "%s"?'):format(nearest)
  elseif #known_names > 0 and #known_names <= 20 then
    hint = "; expected one of " .. table.concat(known_names, ", ")
  end
  errors.fail("%s: unknown %s %s%s", error_prefix, category, core.describe_value(name), hint)
end

core.set_hook("unknown_option", function(error_prefix, name, known_names)
  errors.raise_unknown(error_prefix, "option", name, known_names)
end)

return errors
