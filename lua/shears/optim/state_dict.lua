-- An optimizer's state dict, in PyTorch's layout: parameters are replaced by integer ids.
local arguments = require "shears.base.arguments"
local checks = require "shears.optim.checks"
local copy_data = require "shears.base.copy_data"
local core = require "shears.core"
local errors = require "shears.base.errors"

local state_dict = {}

---@param group table
---@param params any[]
---@return shears.ParamGroup
local function copy_group(group, params)
  local result = {}
  for key, value in pairs(group) do
    result[key] = key == "params" and params or copy_data(value)
  end
  return result
end

---@param optimizer shears.Optimizer
---@return table
function state_dict.create(optimizer)
  local dict, count = { state = {}, param_groups = {} }, 0
  for index, group in ipairs(optimizer.param_groups) do
    local ids = {}
    for i, parameter in ipairs(group.params) do
      count = count + 1
      ids[i], dict.state[count] = count, copy_data(optimizer.state[parameter])
    end
    dict.param_groups[index] = copy_group(group, ids)
  end
  return dict
end

---@param optimizer shears.Optimizer
---@param saved any
---@param parameter shears.Tensor
---@param id any
---@return table
local function parse_state(optimizer, saved, parameter, id)
  local path = ("state[%s]"):format(id)
  arguments.check("load_state_dict: " .. path, saved, "table")
  local state = copy_data(saved)
  -- PyTorch counts steps in a tensor.
  if core.is_tensor(state.step) then
    state.step = state.step:item()
  end
  if state.step ~= nil then
    state.step = arguments.check("load_state_dict: " .. path .. ".step", state.step, "count")
  end
  for _, key in ipairs(optimizer._moment_names) do
    local moment = state[key]
    if moment ~= nil then
      if not checks.has_same_shape(moment, parameter) then
        local message = "load_state_dict: %s.%s: expected a tensor of shape %s, got %s"
        errors.fail(message, path, key, parameter.shape, errors.describe(moment))
      end
      state[key] = moment:to "float32"
    end
  end
  return state
end

---Validates `dict` against `optimizer`, which is not modified, and returns the new groups and state.
---@param optimizer shears.Optimizer
---@param dict any
---@return shears.ParamGroup[] groups
---@return table<shears.Tensor, table> state
function state_dict.parse(optimizer, dict)
  arguments.check("load_state_dict: state_dict", dict, "table")
  arguments.check("load_state_dict: state", dict.state, "table")
  arguments.check("load_state_dict: param_groups", dict.param_groups, "table")
  if #dict.param_groups ~= #optimizer.param_groups then
    errors.fail("load_state_dict: expected %d groups, got %d", #optimizer.param_groups, #dict.param_groups)
  end
  local groups, state = {}, {}
  for index, group in ipairs(optimizer.param_groups) do
    local saved = dict.param_groups[index]
    arguments.check("load_state_dict: param_groups", saved, "table")
    arguments.check("load_state_dict: params", saved.params, "table")
    if #saved.params ~= #group.params then
      local message = "load_state_dict: expected %d parameters in group %d, got %d"
      errors.fail(message, #group.params, index, #saved.params)
    end
    groups[index] = copy_group(saved, group.params)
    for i, parameter in ipairs(group.params) do
      local id = saved.params[i]
      if dict.state[id] ~= nil then
        state[parameter] = parse_state(optimizer, dict.state[id], parameter, id)
      end
    end
  end
  return groups, state
end

return state_dict
