-- ModuleDict and ParameterDict: containers indexed by name, in insertion order.
local Module = require "shears.module"
local arguments = require "shears.base.arguments"
local common = require "shears.nn.containers.common"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local members = require "shears.module.members"

---Validates the argument of `update`, and returns it as an array of pairs `{name, value}`.
---@param container any
---@param entries any an array of pairs, or a table by name, which is sorted by name
---@param kind string of the values
---@return table[]
local function parse_entries(container, entries, kind)
  local list = {}
  if arguments.is_array(arguments.check(container.class_name, entries, "table")) then
    list = common.parse_items(container.class_name, "array", entries)
  else
    for name, value in pairs(entries) do
      common.check_entry(container, name, value, kind)
    end
    for i, name in ipairs(maps.sorted_keys(entries)) do
      list[i] = { name, entries[name] }
    end
  end
  for _, pair in ipairs(list) do
    common.check_entry(container, pair[1], pair[2], kind)
  end
  return list
end

---The methods of both classes.
local methods = {}

---@param entries table? as for `update`
function methods:init(entries)
  self:update(entries or {})
end

---Returns an iterator over the names and the entries, in order.
---@return fun(): string?, any
function methods:items()
  local names, index = self:keys(), 0
  return function()
    index = index + 1
    return names[index], names[index] and self[names[index]]
  end
end

---Removes an entry, and returns it.
---@param name string
---@return shears.Module|shears.Tensor removed
function methods:pop(name)
  if not members.get(self, name) then
    errors.raise_unknown(self.class_name .. ": pop", "name", name, self:keys())
  end
  local value = self[name]
  self[name] = nil
  return value
end

---Removes all entries.
function methods:clear()
  for _, name in ipairs(self:keys()) do
    self[name] = nil
  end
end

---Modules by name, in insertion order.
local ModuleDict = Module:extend "ModuleDict"
maps.merge(ModuleDict, methods)

---Adds or replaces entries, from an array of pairs `{name, module}` or from a table by name, sorted by name.
---@param entries table
function ModuleDict:update(entries)
  for _, pair in ipairs(parse_entries(self, entries, "module")) do
    self:add_module(pair[1], pair[2])
  end
end

---Returns the names, in order.
---@type fun(self: any): string[]
ModuleDict.keys = common.list_child_names

---Returns the modules, in order.
---@type fun(self: any): shears.Module[]
ModuleDict.values = common.list_children

---Parameters by name, in insertion order.
local ParameterDict = Module:extend "ParameterDict"
maps.merge(ParameterDict, methods)

---Adds or replaces entries, from an array of pairs `{name, tensor}` or from a table by name, sorted by name.
---A plain tensor is converted to a parameter.
---@param entries table
function ParameterDict:update(entries)
  local list, parameters = parse_entries(self, entries, "tensor"), {}
  for i, pair in ipairs(list) do
    parameters[i] = common.to_parameter(pair[2])
  end
  for i, pair in ipairs(list) do
    self:register_parameter(pair[1], parameters[i])
  end
end

---Returns the names, in order.
---@return string[]
function ParameterDict:keys()
  return (members.list(self, "slots"))
end

---Returns the tensors, in order.
---@return shears.Tensor[]
function ParameterDict:values()
  local values = {}
  for i, name in ipairs(self:keys()) do
    values[i] = self[name]
  end
  return values
end

---@return integer
function ParameterDict:__len()
  return members.count(self, "slots")
end

return { ModuleDict = ModuleDict, ParameterDict = ParameterDict }
