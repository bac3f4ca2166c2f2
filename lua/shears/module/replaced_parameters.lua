-- Maps each replaced parameter to its replacements, so that a stale optimizer can raise an error.
local arrays = require "shears.base.arrays"

local replaced_parameters = {}

---@type table<shears.Tensor, {name: string, replacements: shears.Tensor[]}>
local records = setmetatable({}, { __mode = "k" })

---@param parameters shears.Tensor[]
---@param name string
---@param replacements shears.Tensor[] a parameter that is in both arrays is not marked
function replaced_parameters.mark(parameters, name, replacements)
  for _, parameter in ipairs(parameters) do
    records[parameter] = { name = name, replacements = replacements }
  end
  replaced_parameters.unmark(replacements)
end

---@param parameters shears.Tensor[]
function replaced_parameters.unmark(parameters)
  for _, parameter in ipairs(parameters) do
    records[parameter] = nil
  end
end

---Returns the former name of `parameter`, or nil if it was not replaced.
---@param parameter shears.Tensor
---@return string?
function replaced_parameters.get_name(parameter)
  return records[parameter] and records[parameter].name
end

---Returns the current replacements of `parameter`, following repeated replacements.
---@param parameter shears.Tensor
---@return shears.Tensor[]
function replaced_parameters.get_replacements(parameter)
  local results, queue, visited = {}, { parameter }, {}
  for _, candidate in ipairs(queue) do
    if not visited[candidate] and records[candidate] then
      arrays.extend(queue, records[candidate].replacements)
    elseif not visited[candidate] then
      results[#results + 1] = candidate
    end
    visited[candidate] = true
  end
  return results
end

return replaced_parameters
