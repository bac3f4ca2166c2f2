-- Recomputes the running statistics of BatchNorm layers, since pruning shifts their inputs' distribution.
local autograd = require "shears.tensor.autograd"
local mode_guards = require "shears.module.mode_guards"
local paths = require "shears.module.paths"
local scope_guard = require "shears.base.scope_guard"

local T = require("shears.tensor").functions

---@param module shears.Module
---@return boolean
local function has_statistics(module)
  local class = module.class
  while class and not class.class_name:find "^BatchNorm" do
    class = class.super
  end
  return class ~= nil and module.track_running_stats and module.running_mean ~= nil
end

---Each batch takes rows from the whole log, since adjacent rows would underestimate the variance.
---@param teacher shears.distill.Teacher
---@param model shears.Module
---@param log shears.distill.CalibrationData
local function run_log(teacher, model, log)
  local signature, batch_size = teacher.signature, teacher:get_batch_size()
  if signature.is_recurrent then
    teacher:visit_batches(log:split_episodes(math.max(#log.rows // batch_size, 1)), function(batch, state)
      if #select(2, next(batch)) > 1 then -- one row has no variance
        signature:run_rows(model, batch, state)
      end
    end)
    return
  end
  local count = math.ceil(#log.rows / batch_size)
  for first = 0, count - 1 do
    signature:run_rows(model, log:fetch(log.rows:take(T.arange(first, #log.rows, count))))
  end
end

---@param teacher shears.distill.Teacher
---@param model shears.Module
---@param is_frozen table<string, boolean> by the name of a parameter; its layer is left unchanged
---@return integer count of the layers
return function(teacher, model, is_frozen)
  local _ <close> = autograd.no_grad()
  local _ <close> = mode_guards.enter_eval_mode(model)
  local restore <close> = scope_guard.new()
  local rollback <close> = scope_guard.new()
  local count = 0
  for path, module in model:named_modules() do
    if has_statistics(module) and not is_frozen[paths.join(path, "weight")] then
      for _, buffer in ipairs(module:buffers()) do
        local copy = buffer:clone()
        rollback:add(function()
          buffer:copy_(copy)
        end)
      end
      count = count + 1
      module.training = true
      restore:set(module, "momentum", false)
      module.num_batches_tracked:zero_() -- the first batch then replaces the statistics
    end
  end
  if count > 0 then
    for _, log in ipairs(teacher.training) do
      run_log(teacher, model, log)
    end
  end
  rollback:cancel()
  return count
end
