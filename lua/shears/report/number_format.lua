-- Formats numbers and names for reports and summaries.
local number_format = {}

number_format.sanitize = require "shears.base.sanitize"

---As in "12,345". nil gives an empty string.
---@param count integer?
---@return string
function number_format.format_count(count)
  return count and tostring(count):reverse():gsub("%d%d%d", "%0,"):reverse():gsub("^,", "") or ""
end

---@param fraction number
---@return string
function number_format.format_percent(fraction)
  return ("%.1f%%"):format(100 * fraction)
end

---@param seconds number
---@return string
function number_format.format_duration(seconds)
  return seconds < 1e-3 and ("%.2f us"):format(seconds * 1e6) or ("%.2f ms"):format(seconds * 1e3)
end

return number_format
