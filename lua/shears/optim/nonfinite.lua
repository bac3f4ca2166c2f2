-- The message for a step that an optimizer has rejected, because it would store a NaN or an infinity.
local core = require "shears.core"
local parameter_owners = require "shears.module.parameter_owners"

local nonfinite = {}

---@param optimizer shears.Optimizer
---@param parameter shears.Tensor
---@return string?
local function format_position(optimizer, parameter)
  for group_index, group in ipairs(optimizer.param_groups) do
    for index, candidate in ipairs(group.params) do
      if rawequal(candidate, parameter) then
        local shape = table.concat(parameter.shape, ", ")
        return ("param_groups[%d].params[%d] of shape [%s]"):format(group_index, index, shape)
      end
    end
  end
  return nil
end

---Names one of the `rejected` parameters, preferably one whose gradient has a confirmed origin.
---@param optimizer shears.Optimizer
---@param rejected shears.Tensor[]
---@return string
function nonfinite.describe_rejection(optimizer, rejected)
  local parameter = rejected[1]
  for _, candidate in ipairs(rejected) do
    if select(2, core.get_gradient_origin(candidate)) then
      parameter = candidate
      break
    end
  end
  local name = parameter_owners.find_name(parameter) or format_position(optimizer, parameter)
  if core.is_finite(parameter.grad) then
    return ("the update of %s is not finite, although its gradient is; check lr and eps"):format(name)
  end
  local operator = core.get_gradient_origin(parameter)
  local origin = operator and " after the backward pass of " .. operator or ""
  return ("the gradient of %s is not finite%s"):format(name, origin)
end

return nonfinite
