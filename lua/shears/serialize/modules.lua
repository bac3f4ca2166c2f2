-- The nodes of modules and of their slots. A derived weight is never read: a slot is its parts.
local Module = require "shears.module"
local Slot = require "shears.module.slot"
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"
local members = require "shears.module.members"

---@type table<string, shears.NodeType>
local types = {}

---@param flattener shears.Flattener
---@param node shears.ObjectNode
---@param objects any[]?
---@param get_step fun(index: integer): shears.PathStep?
---@return any[]
local function visit_list(flattener, node, objects, get_step)
  local values = {}
  for index, object in ipairs(objects or {}) do
    values[index] = flattener:visit(object, node, get_step(index))
  end
  return values
end

local MEMBER_KINDS = { "slots", "children" }
local HOOK_LISTS = { "pre_hooks", "hooks" }

types.module = {
  fields = {
    class = "class|name",
    names = "string[]?",
    members = "slot|module[]?",
    keys = "value[]?",
    values = "value[]?",
    awaited = "table?",
    pre_hooks = "table[]?",
    hooks = "table[]?",
  },

  read = function(flattener, node, module)
    local record = core.get_record(module)
    node.class, node.names, node.members = flattener:visit(record.class, node, "class"), {}, {}
    for _, kind in ipairs(MEMBER_KINDS) do
      for _, name in ipairs((members.list(module, kind))) do
        table.insert(node.names, name)
        table.insert(node.members, flattener:visit(members.get(module, name), node, name))
      end
    end
    local unsaved = record.class.unsaved_fields or {}
    flattener:visit_entries(node, record.fields, function(key)
      return unsaved[key]
    end)
    node.awaited = flattener:visit(record.nil_buffers, node, { label = "buffers" })
    for _, list in ipairs(HOOK_LISTS) do
      node[list] = visit_list(flattener, node, record[list], function(index)
        return { label = "hook " .. index }
      end)
    end
  end,

  create = function(builder, node)
    local module_class = builder:get(node.class)
    if
      not class.is_class(module_class) or not class.Object.is_a(module_class, Module --[[@as table]])
    then
      errors.raise_expected("a module's class", "one that extends Module", module_class)
    end
    return Module.allocate(module_class)
  end,

  -- Before the slots have originals: adding a slot would clear its parameters' replaced state.
  attach = function(builder, node, module)
    local saved_members = builder:get_all(node.members)
    if #saved_members ~= #(node.names or {}) then
      errors.fail "a module's names do not match its members"
    end
    for _, kind in ipairs(MEMBER_KINDS) do -- a module that is restored in place already has members
      local names = members.list(module, kind)
      for index = #names, 1, -1 do
        members.set(module, names[index], nil)
      end
    end
    for index, member in ipairs(saved_members) do
      members.set(module, node.names[index], member)
    end
  end,

  fill = function(builder, node, module)
    local record = core.get_record(module)
    record.fields, record.nil_buffers = builder:set_entries(node, {}), builder:get(node.awaited)
    for _, list in ipairs(HOOK_LISTS) do
      local handles = builder:get_all(node[list])
      record[list] = handles[1] and handles
    end
    core.touch_module(module)
  end,
}

local FLAGS = { "watches_gradient", "is_buffer", "is_transient" }

types.slot = {
  fields = {
    originals = "tensor[]",
    links = "module[]?",
    mask = "tensor?",
    quantizer = "module?",
    shape = "integer[]?",
    watches_gradient = "boolean?",
    is_buffer = "boolean?",
    is_transient = "boolean?",
  },

  read = function(flattener, node, slot)
    local parts = slot:get_parts()
    local is_plain = not (parts.links[1] or parts.mask or parts.quantizer)
    node.originals = visit_list(flattener, node, parts.originals, function(index)
      return not is_plain and "original" .. (#parts.originals > 1 and index - 1 or "") or nil
    end)
    node.links = visit_list(flattener, node, parts.links, function(index)
      return "link" .. index
    end)
    node.mask = flattener:visit(parts.mask, node, "mask")
    node.quantizer = flattener:visit(parts.quantizer, node, "quantizer")
    node.shape = parts.shape
    for _, flag in ipairs(FLAGS) do
      node[flag] = parts[flag] or nil
    end
  end,

  create = Slot.new,

  fill = function(builder, node, slot)
    local parts = {
      originals = builder:get_all(node.originals),
      links = builder:get_all(node.links),
      mask = builder:get(node.mask) or false,
      quantizer = builder:get(node.quantizer) or false,
      shape = node.shape or false,
    }
    for _, flag in ipairs(FLAGS) do
      parts[flag] = node[flag] or false
    end
    if parts.mask then
      core.mark_read_only(parts.mask) -- the file may also expose this tensor to a script
    end
    slot:set_parts(parts)
  end,
}

return types
