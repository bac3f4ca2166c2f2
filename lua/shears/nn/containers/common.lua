-- Helpers of the containers. Generated entry names count from 0, as in PyTorch's state dicts.
local arguments = require "shears.base.arguments"
local declaration = require "shears.module.declaration"
local errors = require "shears.base.errors"
local fields = require "shears.module.fields"
local members = require "shears.module.members"

local common = {}

---Validates and returns the items of a call such as `Sequential(a, b)` or `Sequential{a, b}`.
---@param error_prefix string
---@param kind string
---@param ... any
---@return any[]
function common.parse_items(error_prefix, kind, ...)
  local items, count = { ... }, select("#", ...)
  if count == 1 and arguments.is_plain_table(items[1]) then
    items, count = items[1], 0
    for key in pairs(items) do
      if math.type(key) ~= "integer" or key < 1 then
        local message = "%s: expected an array, since named entries have no order; got the key %s"
        errors.fail(message, error_prefix, errors.describe(key))
      end
      count = math.max(count, key)
    end
  end
  for i = 1, count do
    arguments.check(("%s: entry %d"):format(error_prefix, i), items[i], kind)
  end
  return items
end

---@param container any
---@param name any
---@param child any
---@param kind string? "module" by default
function common.check_entry(container, name, child, kind)
  fields.check_name(container, name)
  if container.class[name] ~= nil then
    errors.fail('%s: "%s" is a method, so it cannot name an entry', container.class_name, name)
  end
  arguments.check(("%s: %s"):format(container.class_name, name), child, kind or "module")
end

---Returns the names of the children, in order. A module that is registered twice appears under both names.
---@param self any
---@return string[]
function common.list_child_names(self)
  return (members.list(self, "children"))
end

---Returns the children, in order.
---@param self any
---@return shears.Module[]
function common.list_children(self)
  local children = {}
  for i = 1, #self do
    children[i] = self[i]
  end
  return children
end

---Returns `tensor` if it is a parameter or was read from a parameter's slot, otherwise a new parameter.
---@param tensor shears.Tensor
---@return shears.Tensor
function common.to_parameter(tensor)
  local is_registrable = declaration.is_parameter(tensor) or declaration.find_tied_slot(tensor)
  return is_registrable and tensor or declaration.Parameter(tensor)
end

---Returns the first unused numeric name, starting at the container's length.
---@param container any
---@return string
function common.get_next_name(container)
  local index = #container
  while container[tostring(index)] do
    index = index + 1
  end
  return tostring(index)
end

return common
