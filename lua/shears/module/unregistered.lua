-- Finds trainable modules and parameters that a model holds only in plain tables, so that it does not list them.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local maps = require "shears.base.maps"
local paths = require "shears.module.paths"

local unregistered = {}

local MAX_DEPTH = 3 -- of nested tables

unregistered.MESSAGE = "the field %s is a plain table, so the modules and parameters in it are neither trained "
  .. "nor pruned; use sh.nn.ModuleList or sh.nn.ParameterList, or freeze them"

---@param value any
---@param depth integer
---@param is_selected fun(parameter: shears.Tensor): boolean
---@param visited table<table, boolean>
---@return boolean
local function has_parameter(value, depth, is_selected, visited)
  if core.is_tensor(value) then
    return core.is_parameter(value) and is_selected(value)
  end
  local is_module = arguments.is_module(value)
  if not (is_module or (depth < MAX_DEPTH and arguments.is_plain_table(value))) or visited[value] then
    return false
  end
  visited[value] = true
  for _, item in pairs(is_module and value:parameters() or value) do
    if has_parameter(item, depth + 1, is_selected, visited) then
      return true
    end
  end
  return false
end

---Returns the dotted name of the first plain field that holds a trainable parameter which is not the model's.
---@param model shears.Module
---@param is_selected (fun(parameter: shears.Tensor): boolean)? a further condition on the parameter
---@return string?
function unregistered.find_field(model, is_selected)
  local is_registered, visited = nil, arrays.to_set(model:modules())
  local function is_missing(parameter)
    is_registered = is_registered or arrays.to_set(model:parameters())
    return parameter.requires_grad
      and not is_registered[parameter]
      and (not is_selected or is_selected(parameter))
  end
  for path, module in model:named_modules() do
    local fields, table_fields = core.get_record(module).fields, {}
    for key, value in pairs(fields) do
      if type(value) == "table" then
        table_fields[tostring(key)] = value
      end
    end
    for _, key in ipairs(next(table_fields) and maps.sorted_keys(table_fields) or {}) do
      if has_parameter(table_fields[key], 0, is_missing, visited) then
        return paths.join(path, key)
      end
    end
  end
  return nil
end

return unregistered
