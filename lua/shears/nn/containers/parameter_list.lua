-- ParameterList: parameters by index.
local Module = require "shears.module"
local arguments = require "shears.base.arguments"
local common = require "shears.nn.containers.common"
local members = require "shears.module.members"

---Parameters by index.
local ParameterList = Module:extend "ParameterList"

---Internal: integer keys index the slots, not the children.
ParameterList.indexed_kind = "slots"

---@param ... any tensors, or one array of them
function ParameterList:init(...)
  self:extend(common.parse_items(self.class_name, "tensor", ...))
end

---Appends a tensor.
---@param value shears.Tensor a plain tensor is converted to a parameter
---@return any self
function ParameterList:append(value)
  arguments.check(self.class_name .. ": append", value, "tensor")
  self:register_parameter(common.get_next_name(self), common.to_parameter(value))
  return self
end

---On the class, creates a subclass. On an instance, appends an array of tensors.
---@param values any
---@return any
function ParameterList:extend(values)
  if type(self) == "table" then
    return Module.extend(self, values)
  end
  for _, value in ipairs(common.parse_items(self.class_name .. ": extend", "tensor", values)) do
    self:append(value)
  end
  return self
end

---@return integer
function ParameterList:__len()
  return members.count(self, "slots")
end

return { ParameterList = ParameterList }
