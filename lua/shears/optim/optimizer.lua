-- The base class of optimizers: parameter groups, per-parameter state, and the logic common to all steps.
local Object = require("shears.base.class").Object
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local checks = require "shears.optim.checks"
local copy_data = require "shears.base.copy_data"
local copy_on_write = require "shears.module.copy_on_write"
local core = require "shears.core"
local errors = require "shears.base.errors"
local link_parameters = require "shears.optim.link_parameters"
local maps = require "shears.base.maps"
local nonfinite = require "shears.optim.nonfinite"
local parameter_owners = require "shears.module.parameter_owners"
local slots = require "shears.module.slots"
local state_dicts = require "shears.optim.state_dict"

---Parameters that share their options, which may be changed between steps.
---@class shears.ParamGroup
---@field params shears.Tensor[] leaf tensors
---@field name string? a label that the optimizer ignores
---@field [string] any the optimizer's options, where they differ from its defaults

---The base class of optimizers. A subclass defines `update`; masked entries are restored after each call.
---@class shears.Optimizer: shears.Object
---@field defaults table<string, any> the default options of a group
---@field param_groups shears.ParamGroup[] the parameters, with their options
---@field state table<shears.Tensor, table> each parameter's moments
---@field update? fun(self: any, parameter: shears.Tensor, group: shears.ParamGroup, state: table) a subclass's step
local Optimizer = Object:extend "Optimizer"

---The state keys whose tensors must have the parameter's shape.
Optimizer._moment_names = {}

local GROUP_KEYS = { params = true, name = true, initial_lr = true }

---@param optimizer shears.Optimizer
---@param group any
---@param group_by_param table<shears.Tensor, shears.ParamGroup> by parameter; updated by this call
local function add_group(optimizer, group, group_by_param)
  local caller = optimizer.class_name
  arguments.check(caller .. ": group", group, "table")
  local params = checks.check_each(caller .. ": params", group.params, "tensor")
  parameter_owners.record_elements(group.params)
  local new_group = copy_data(optimizer.defaults)
  for key, value in pairs(group) do
    if new_group[key] == nil and not GROUP_KEYS[key] then
      errors.raise_unknown(caller, "option", key, maps.sorted_keys(optimizer.defaults))
    end
    new_group[key] = key == "params" and params or copy_data(value)
  end
  for index, parameter in ipairs(params) do
    if not parameter.is_leaf then
      errors.fail("%s: params[%d]: expected a leaf tensor, got a non-leaf tensor", caller, index)
    elseif group_by_param[parameter] then
      errors.fail("%s: params[%d]: the parameter appears more than once", caller, index)
    end
    group_by_param[parameter] = new_group
  end
  optimizer:_check_group(new_group)
  table.insert(optimizer.param_groups, new_group)
end

---@param params shears.Tensor[]|shears.ParamGroup[] leaf tensors, or groups of them
---@param defaults table<string, any>? the options of a group, with their default values
function Optimizer:init(params, defaults)
  checks.reject_model(self.class_name .. ": params", params)
  if #arguments.check(self.class_name .. ": params", params, "array") == 0 then
    errors.fail("%s: params: expected at least one parameter", self.class_name)
  end
  arguments.check(self.class_name .. ": defaults", defaults or {}, "table")
  self.defaults, self.param_groups, self.state = copy_data(defaults or {}), {}, {}
  local group_by_param = {}
  for _, group in ipairs(type(params[1]) == "table" and params or { { params = params } }) do
    add_group(self, group, group_by_param)
  end
end

---Raises if a group's options are invalid. It is called for each new group and before each step.
---@param group shears.ParamGroup
function Optimizer:_check_group(group)
  if self.defaults.lr ~= nil then
    arguments.check(self.class_name .. ": lr", group.lr, "nonnegative")
  end
end

---Adds a parameter group, which may override the default options.
---@param param_group shears.ParamGroup
function Optimizer:add_param_group(param_group)
  add_group(self, param_group, link_parameters.index_groups(self))
end

local parse_zero_grad = arguments.create_parser("zero_grad", { { "set_to_none", "boolean", true } })

---Sets the gradients to nil or, if `set_to_none` is false, fills them with zeros.
---@param ... any set_to_none
function Optimizer:zero_grad(...)
  local set_to_none = parse_zero_grad(...).set_to_none
  for _, group in ipairs(self.param_groups) do
    for _, parameter in ipairs(group.params) do
      if set_to_none then
        parameter.grad = nil
      elseif parameter.grad then
        parameter.grad:zero_()
      end
    end
  end
end

---Returns the parameters with a NaN or an infinity in the gradient of an unmasked entry, or nil.
---@param parameters shears.Tensor[]
---@return shears.Tensor[]?
local function find_nonfinite(parameters)
  local rejected = {}
  for _, parameter in ipairs(parameters) do
    if not core.is_finite(parameter.grad) then
      local is_pruned = core.get_pruned_flags(parameter)
      if not (is_pruned and core.is_finite(parameter.grad:masked_fill(is_pruned, 0))) then
        rejected[#rejected + 1] = parameter
      end
    end
  end
  return rejected[1] and rejected or nil
end

---Calls the subclass's `update`, then restores the masked entries and zeroes their state.
---@param parameters shears.Tensor[] those that have a gradient
---@param groups shears.ParamGroup[] the group of each
---@return shears.Tensor[]? rejected as for `try_step`
function Optimizer:_update_all(parameters, groups)
  if not self.update then
    errors.fail("%s: an optimizer must define update(parameter, group, state)", self.class_name)
  end
  local _ <close> = autograd.no_grad()
  local rejected = find_nonfinite(parameters)
  if rejected then
    return rejected
  end
  for index, parameter in ipairs(parameters) do
    local state, is_pruned = self.state[parameter] or {}, core.get_pruned_flags(parameter)
    local previous = is_pruned and parameter:clone()
    self.state[parameter] = state
    self:update(parameter, groups[index], state)
    if is_pruned then
      parameter:copy_(core.ops.where(is_pruned, previous, parameter))
      for _, value in pairs(state) do
        if checks.has_same_shape(value, parameter) then
          value:masked_fill_(is_pruned, 0)
        end
      end
    end
  end
  return nil
end

---Like `step`, but returns the parameters whose updates are not finite instead of raising an error.
---@return shears.Tensor[]? rejected nil after a step; otherwise nothing has changed
function Optimizer:try_step()
  local parameters, groups = {}, {}
  for _, group in ipairs(self.param_groups) do
    self:_check_group(group)
    for _, parameter in ipairs(group.params) do
      local replaced_name = slots.get_replaced_name(parameter)
      if replaced_name then
        local message = "%s: the parameter '%s' has been replaced; call optimizer:refresh(model)"
        errors.fail(message, self.class_name, replaced_name)
      elseif core.has_gradient(parameter) then
        copy_on_write.preserve(parameter)
        parameters[#parameters + 1], groups[#groups + 1] = parameter, group
      end
    end
  end
  return self:_update_all(parameters, groups)
end

---Updates each parameter that has a gradient. If an update is not finite, it raises an error and changes nothing.
---@param closure (fun(): any)? called first, to compute the gradients
---@return any loss the result of `closure`
function Optimizer:step(closure)
  local loss
  if closure ~= nil then
    arguments.check("step: closure", closure, "function")
    loss = closure()
  end
  local rejected = self:try_step()
  if rejected then
    errors.fail("%s: %s", self.class_name, nonfinite.describe_rejection(self, rejected))
  end
  return loss
end

---Returns the replacements of `parameter`, or nil if it was not replaced or they are in another model.
---@param parameter shears.Tensor
---@param in_model table<shears.Tensor, boolean>
---@return shears.Tensor[]?
local function find_replacements(parameter, in_model)
  local replacements = slots.get_replaced_name(parameter) and slots.get_replacements(parameter)
  return replacements and (not replacements[1] or in_model[replacements[1]]) and replacements or nil
end

---Substitutes the new parameters for those that weight norm or a similar parametrization has replaced in
---`model`, in the same groups and with empty state. A link's parameters are added to the group of the tensor
---that it computes, unless they are frozen. No other parameters are added.
---@param model shears.Module
function Optimizer:refresh(model)
  local in_model = arrays.to_set(arguments.check("refresh: model", model, "module"):parameters())
  local group_by_param = link_parameters.index_groups(self)
  for _, group in ipairs(self.param_groups) do
    local params = {}
    for _, parameter in ipairs(group.params) do
      local replacements = find_replacements(parameter, in_model)
      if replacements then
        self.state[parameter] = nil
        for _, replacement in ipairs(replacements) do
          if not group_by_param[replacement] then
            params[#params + 1], group_by_param[replacement] = replacement, group
          end
        end
      else
        params[#params + 1] = parameter
      end
    end
    group.params = params
  end
  for _, entry in ipairs(link_parameters.find_missing(self, model)) do
    table.insert(entry.group.params, entry.parameter)
  end
end

---Returns a copy of the options and the state, with the parameters numbered from 1.
---@return {state: table<integer, table>, param_groups: table[]}
function Optimizer:state_dict()
  return state_dicts.create(self)
end

---Loads a copy of the options and the state. The parameters may have any numbering.
---@param state_dict table from an optimizer of the same class, with groups of the same sizes
function Optimizer:load_state_dict(state_dict)
  local groups, state = state_dicts.parse(self, state_dict)
  for _, group in ipairs(groups) do
    self:_check_group(group)
  end
  self.param_groups, self.state = groups, state
end

return Optimizer
