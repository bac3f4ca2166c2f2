-- Sequential and ModuleList: modules by index.
local Module = require "shears.module"
local arguments = require "shears.base.arguments"
local common = require "shears.nn.containers.common"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"

---@param caller string
---@param position any
---@param count integer
---@return integer
local function check_position(caller, position, count)
  position = arguments.check(caller, position, "position")
  if position < -count or position > count then
    errors.fail("%s: position %d is out of range: expected 1 to %d", caller, position, count)
  end
  return position < 0 and count + 1 + position or position
end

---Applies `edit` to the array of children, and renumbers those that have numeric names.
---@param list any
---@param edit fun(entries: {name: string?, child: shears.Module}[])
local function edit_children(list, edit)
  local entries, names = {}, common.list_child_names(list)
  for i, name in ipairs(names) do
    entries[i] = { name = not name:find "^%d+$" and name or nil, child = list[name] }
  end
  for i = #names, 1, -1 do -- in reverse, to avoid shifting the remaining entries
    list[names[i]] = nil
  end
  edit(entries)
  for _, entry in ipairs(entries) do
    list:add_module(entry.name or common.get_next_name(list), entry.child)
  end
end

---The methods of both classes.
local methods = {}

---Appends a module.
---@param child shears.Module
---@return any self
function methods:append(child)
  self:add_module(common.get_next_name(self), arguments.check(self.class_name .. ": append", child, "module"))
  return self
end

---On a class, creates a subclass. On an instance, appends an array of modules, or those of another container.
---@param children any
---@return any
function methods:extend(children)
  if type(self) == "table" then
    return Module.extend(self, children)
  end
  local caller = self.class_name .. ": extend"
  arguments.check(caller, children, "table|module")
  local is_array = type(children) == "table"
  children = is_array and common.parse_items(caller, "module", children) or common.list_children(children)
  for _, child in ipairs(children) do
    self:append(child)
  end
  return self
end

---Inserts a module at `position`, and renumbers the later ones.
---@param position integer the new index of `child`
---@param child shears.Module
---@return any self
function methods:insert(position, child)
  local caller = self.class_name .. ": insert"
  position = check_position(caller, position, #self + 1)
  arguments.check(caller, child, "module")
  edit_children(self, function(entries)
    table.insert(entries, position, { child = child })
  end)
  return self
end

---Removes a module, and returns it. The later ones are renumbered.
---@param position integer? the last by default
---@return shears.Module removed
function methods:pop(position)
  position = check_position(self.class_name .. ": pop", position or -1, #self)
  local child = self[position]
  edit_children(self, function(entries)
    table.remove(entries, position)
  end)
  return child
end

---Modules that run in sequence.
local Sequential = Module:extend "Sequential"

---Modules by index, for use in a custom `forward`.
local ModuleList = Module:extend "ModuleList"

maps.merge(Sequential, methods)
maps.merge(ModuleList, methods)

---@param ... any modules, or one array of them; an entry may be a pair `{name, module}`
function Sequential:init(...)
  for _, entry in ipairs(common.parse_items(self.class_name, "module|array", ...)) do
    if type(entry) ~= "table" then
      self:append(entry)
    else
      common.check_entry(self, entry[1], entry[2])
      if self[entry[1]] then
        errors.fail('%s: the name "%s" was given twice', self.class_name, entry[1])
      end
      self:add_module(entry[1], entry[2])
    end
  end
end

---Passes all arguments to the first child, and the first result of each child to the next.
---@param ... any
---@return any ... all the results of the last child
function Sequential:forward(...)
  local count = #self
  if count == 0 then
    return ...
  elseif count == 1 then
    return self[1](...)
  end
  local value = self[1](...)
  for i = 2, count - 1 do
    value = self[i](value)
  end
  return self[count](value)
end

---@param ... any modules, or one array of them
function ModuleList:init(...)
  self:extend(common.parse_items(self.class_name, "module", ...))
end

return { Sequential = Sequential, ModuleList = ModuleList }
