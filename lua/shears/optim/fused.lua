-- The base class of optimizers that use the fused step kernel. A subclass supplies the kernel's coefficients.
local Optimizer = require "shears.optim.optimizer"
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local tensor = require "shears.tensor"

---The fields of the kernel's `optimizer_rule`, and the parameter's state after the step.
---@class shears.FusedUpdate
---@field moments string[] the state keys of the moment tensors
---@field step integer?
---@field [string] any

---@class shears.FusedOptimizer: shears.Optimizer
---@field _options table[] the name, kind and default of each option of a group
---@field _create_update fun(self: any, group: shears.ParamGroup, state: table): shears.FusedUpdate
local Fused = Optimizer:extend "FusedOptimizer"

---@param args table `params`, and the default of each option
function Fused:init(args)
  local params = args.params
  args.params = nil
  Optimizer.init(self, params, args)
end

---@param group shears.ParamGroup
function Fused:_check_group(group)
  for _, option in ipairs(self._options) do
    arguments.check(self.class_name .. ": " .. option[1], group[option[1]], option[2])
  end
end

local NO_STATE = {}

---`self.state` is modified only after the kernel has succeeded.
---@param parameters shears.Tensor[]
---@param groups shears.ParamGroup[]
---@return shears.Tensor[]? rejected
function Fused:_update_all(parameters, groups)
  local updates = {}
  for index, parameter in ipairs(parameters) do
    local state = self.state[parameter] or NO_STATE
    local update = self:_create_update(groups[index], state)
    update[1], update.sign = parameter, groups[index].maximize and -1 or 1
    for i, key in ipairs(update.moments) do
      update[i + 1] = state[key] or tensor.functions.zeros(parameter.shape)
    end
    updates[index] = update
  end
  local _ <close> = core.reserve_memory(#updates):open()
  local rejected = core.apply_updates(updates)
  if rejected then
    return rejected
  end

  for index, update in ipairs(updates) do
    local state = self.state[parameters[index]] or {}
    self.state[parameters[index]], state.step = state, update.step
    for i, key in ipairs(update.moments) do
      state[key] = update[i + 1]
    end
  end
  return nil
end

return Fused
