-- Warnings about components of a training run that would silently have no effect.
local Pruner = require "shears.pruner"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"
local link_parameters = require "shears.optim.link_parameters"
local parametrization_adapters = require "shears.module.parametrization_adapters"
local stale_targets = require "shears.pruner.stale_targets"

local warnings = {}

---Warns if the Pruner's targets belong to another model, such as the original of a copy, or were replaced.
---@param run shears.TrainRun
function warnings.check_targets(run)
  local targets = class.is_instance(run.pruner, Pruner) and run.pruner:targets()
  if not (targets and targets[1].module) then
    return
  end
  local in_model = arrays.to_set(run.model:modules())
  for _, target in ipairs(targets) do
    if in_model[target.module] then
      return stale_targets.warn(targets)
    end
  end
  errors.warn "train: none of the pruner's targets is in the model; was it created for another model?"
end

---Warns, after the run, if a pruning schedule is unfinished or has never returned a sparsity.
---@param run shears.TrainRun
function warnings.check_schedules(run)
  if class.is_instance(run.pruner, Pruner) then
    for _, group in ipairs(run.pruner.groups) do
      if group:has_only_nil_sparsity() then
        errors.warn(
          "train: the schedule of %s never returned a number, so nothing was pruned",
          group:format_names()
        )
      end
    end
  end
  local pending = run.pruner and run.pruner.pending and run.pruner:pending()
  if pending then
    errors.warn("train: %s", pending)
  end
end

---Returns the parameters in the upvalues of a function link, including those of modules in upvalues.
---@param link shears.Module
---@return table<shears.Tensor, string> names of the variables
local function find_captured_parameters(link)
  local captured, body = {}, class.is_instance(link, parametrization_adapters.Function) and link.body
  if type(body) ~= "function" then
    return captured
  end
  for index = 1, debug.getinfo(body, "u").nups do
    local name, value = debug.getupvalue(body, index)
    local tensors = arguments.is_module(value) and value:parameters() or { value }
    for _, tensor in ipairs(tensors) do
      if core.is_tensor(tensor) and core.is_parameter(tensor) then
        captured[tensor] = name
      end
    end
  end
  return captured
end

---Warns once for each parameter of a link that the optimizer does not train. Call it after a backward pass.
---@param run shears.TrainRun
function warnings.check_links(run)
  local names, groups = {}, link_parameters.index_groups(run.optimizer)
  for name, parameter in run.model:named_parameters() do
    names[parameter] = name
  end
  local function warn_once(parameter, message, name)
    if not run.warned[parameter] then
      run.warned[parameter] = true
      errors.warn(message, name)
    end
  end
  for _, entry in ipairs(link_parameters.find_missing(run.optimizer, run.model)) do
    local message =
      "train: the optimizer lacks %s, a parameter of a link; call optimizer:refresh(model), or freeze it"
    warn_once(entry.parameter, message, names[entry.parameter])
  end
  for _, module in ipairs(run.model:modules()) do
    for parameter, name in pairs(find_captured_parameters(module)) do
      if core.has_gradient(parameter) and not (groups[parameter] or names[parameter]) then
        local message = "train: the upvalue '%s' of a link is not trained; make it a field of a module link"
        warn_once(parameter, message, name)
      end
    end
  end
end

return warnings
