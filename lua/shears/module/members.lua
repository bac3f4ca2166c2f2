-- The slots and children of a module. The core stores them, by name and in declaration order.
local core = require "shears.core"
local paths = require "shears.module.paths"
local replaced_parameters = require "shears.module.replaced_parameters"

---@alias shears.MemberKind "slots"|"children"

local members = {}

---@param value any
---@return boolean
function members.is_slot(value)
  return getmetatable(value) == "shears.Slot"
end

---Returns the slot or the child named `key`, or nil.
---@type fun(module: shears.Module, key: any): any
members.get = core.get_module_member

---Returns two new arrays: the names and the members of one kind.
---@type fun(module: shears.Module, kind: shears.MemberKind): string[], any[]
members.list = core.list_module_members

---@type fun(module: shears.Module, kind: shears.MemberKind): integer
members.count = core.count_module_members

---Returns the member at `index` and its name, or nothing if `index` is out of range.
---@type fun(module: shears.Module, kind: shears.MemberKind, index: integer): any, string?
members.get_at = core.get_module_member_at

---@param module shears.Module
---@param key string
---@return shears.Slot?
function members.get_slot(module, key)
  local member = members.get(module, key)
  return members.is_slot(member) and member or nil
end

---Counts the children that have an index. A last child whose class sets `has_no_index` has none.
---@param module shears.Module
---@return integer
function members.count_indexed_children(module)
  local count = members.count(module, "children")
  if count > 0 and core.get_record((members.get_at(module, "children", count))).class.has_no_index then
    return count - 1
  end
  return count
end

---Sets `name` to a slot, a child or nil, without validating it. A replacement of the same kind keeps its index.
---@param module shears.Module
---@param name string
---@param member any
function members.set(module, name, member)
  local old_member = members.get(module, name)
  if old_member == member then
    return
  end
  core.set_module_member(module, name, member)
  local originals = members.is_slot(member) and member:get_originals() or {}
  if members.is_slot(old_member) and old_member:count_parents() == 0 then
    replaced_parameters.mark(old_member:get_originals(), old_member:get_label(), originals)
  end
  replaced_parameters.unmark(originals)
  if old_member then
    paths.clear_parent(old_member, module)
  end
  if member then
    core.get_record(module).fields[name] = nil
    paths.set_parent(member, module, name)
  end
end

return members
