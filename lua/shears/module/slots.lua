-- The interface to a module's slots for the higher layers.
require "shears.module"
local arguments = require "shears.base.arguments"
local declaration = require "shears.module.declaration"
local errors = require "shears.base.errors"
local fields = require "shears.module.fields"
local members = require "shears.module.members"
local paths = require "shears.module.paths"
local replaced_parameters = require "shears.module.replaced_parameters"
local tree = require "shears.module.tree"

local slots = {
  Parameter = declaration.Parameter,
  get_label = fields.get_label,
  list = tree.list_slots,
  get_replaced_name = replaced_parameters.get_name,
  get_replacements = replaced_parameters.get_replacements,
}

---Returns the slot named `key`, or raises an error.
---@param module shears.Module
---@param key string
---@param error_prefix string
---@return shears.Slot
function slots.find(module, key, error_prefix)
  arguments.check(error_prefix .. ": module", module, "module")
  local slot = members.get_slot(module, key)
  if not slot then
    for _, entry in ipairs(tree.list_slots(module)) do
      if entry.name == key and entry.module ~= module then
        local message = '%s: "%s" is in a submodule: pass that layer, model:get_submodule("%s"), and "%s"'
        errors.fail(message, error_prefix, key, key:sub(1, -#entry.key - 2), entry.key)
      end
    end
    local keys = members.list(module, "slots")
    errors.raise_unknown(error_prefix .. ": " .. paths.describe(module), "tensor", key, keys)
  end
  return slot --[[@as shears.Slot]]
end

return slots
