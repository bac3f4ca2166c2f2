-- Records one call of a model, without side effects, in the caller's gradient mode.
local autograd = require "shears.tensor.autograd"
local evaluation = require "shears.module.evaluation"
local record = require "shears.graph.recorder"

---@param model any a module or a function
---@param args any[] the arguments of the call
---@param options shears.RecordOptions
---@param select_mode shears.ModeSelector? selects the mode of each module; by default it is unchanged
---@return shears.Recorder
return function(model, args, options, select_mode)
  local is_grad_enabled = autograd.is_grad_enabled()
  local scope <close> = evaluation.enter()
  local _ <close> = autograd.set_grad_enabled(is_grad_enabled)
  return record(model, args, options, function(module)
    scope:add(module, select_mode or evaluation.select_same_mode)
  end)
end
