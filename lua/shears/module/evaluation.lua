-- The scope in which the library runs a model without side effects. Inside it, modules are in evaluation mode,
-- no gradient is recorded, and observers, pruners and sparsifiers ignore their inputs. Closing it restores the
-- random state, and the modes, plain fields and buffers of its modules.
local Module = require "shears.module.base_class"
local autograd = require "shears.tensor.autograd"
local buffer_copies = require "shears.module.buffer_copies"
local core = require "shears.core"
local coroutine_scopes = require "shears.base.coroutine_scopes"
local maps = require "shears.base.maps"
local scope_guard = require "shears.base.scope_guard"
local tracer = require "shears.tensor.tracer"
local tree = require "shears.module.tree"

local evaluation = {}

---@type {locals: {evaluation: ("evaluating"|"calibrating"|false)?}}
local job = core.job

---The state that running a model can change.
---@class shears.EvaluationState
---@field purpose "evaluating"|"calibrating"|false
---@field random_state shears.Tensor
---@field math_random_state string
---@field fields table<shears.Module, table> copies of the plain fields, which include `training`
---@field buffers shears.BufferCopies

---Maps the training mode of a module to its mode inside the scope.
---@alias shears.ModeSelector fun(training: boolean, module: shears.Module): boolean

---A value for a `<close>` variable.
---@class shears.EvaluationScope: shears.CoroutineScope
---@field package modules shears.Module[] parents before their children
---@field package saved shears.EvaluationState the state outside the scope
---@field package suspended shears.EvaluationState? the state inside the scope, while that is inactive
---@field package calls_train boolean? whether a mode was set through `train`, which a class may override
---@field package grad_guard any
---@field package reserve any memory for restoring the state
local Scope = {}
Scope.__index = Scope

---@return shears.EvaluationState
local function create_state()
  local purpose = job.locals.evaluation or false
  local state = { purpose = purpose, fields = {}, buffers = {} }
  state.random_state, state.math_random_state = core.get_rng_state(), core.get_math_random_state()
  return state
end

---@param module shears.Module
---@param saved_fields table
local function restore_fields(module, saved_fields)
  local fields, is_changed = core.get_record(module).fields, false
  for key in pairs(fields) do
    if saved_fields[key] == nil then
      fields[key], is_changed = nil, true
    end
  end
  for key, value in pairs(saved_fields) do
    if not rawequal(fields[key], value) then
      fields[key], is_changed = value, true
    end
  end
  if is_changed then
    core.touch_module(module) -- invalidates the cached result of a link
  end
end

---@param self shears.EvaluationScope
---@param saved shears.EvaluationState
local function restore_state(self, saved)
  local _ <close> = tracer.pause()
  local _ <close> = autograd.no_grad()
  job.locals.evaluation = saved.purpose
  core.set_rng_state(saved.random_state)
  core.set_math_random_state(saved.math_random_state)
  for _, module in ipairs(self.modules) do
    local training = saved.fields[module].training
    if self.calls_train and module.training ~= training and module.train ~= Module.train then
      module:train(training) -- an override may do more than set the mode, such as merging weights
    end
    restore_fields(module, saved.fields[module])
  end
  buffer_copies.restore(saved.buffers)
end

---Adds `root` and its descendants to the scope, and puts them in evaluation mode or in the selected mode. A
---module that is already in the scope keeps its mode.
---@param root shears.Module
---@param select_mode shears.ModeSelector?
function Scope:add(root, select_mode)
  local _ <close> = coroutine_scopes.lock()
  local _ <close> = tracer.pause()
  local saved, is_new = self.saved, not self.saved.fields[root]
  for _, module in ipairs(tree.list_modules_and_links(root)) do
    if not saved.fields[module] then
      saved.fields[module] = maps.merge({}, core.get_record(module).fields)
      self.modules[#self.modules + 1] = module
      if select_mode and select_mode(module.training, module) ~= module.training then
        module.training = not module.training
      end
    end
  end
  for _, entry in ipairs(tree.list_tensors(root, true)) do
    if not saved.buffers[entry.value] then
      buffer_copies.save(saved.buffers, entry.value)
    end
  end
  if is_new and not select_mode then
    self.calls_train = true
    root:eval()
  end
end

function Scope:swap()
  local _ <close> = tracer.pause()
  local current = create_state()
  for _, module in ipairs(self.modules) do
    current.fields[module] = maps.merge({}, core.get_record(module).fields)
  end
  for buffer, copy in pairs(self.saved.buffers) do
    current.buffers[buffer] = copy -- reused if the buffer is unchanged
    buffer_copies.save(current.buffers, buffer)
  end
  -- In this order, closing the scope restores the outer state even if `restore_state` fails.
  local inner = self.suspended
  if inner then
    self.saved, self.suspended = current, nil
    restore_state(self, inner)
  else
    restore_state(self, self.saved)
    self.suspended = current
  end
end

function Scope:__close()
  local _ <close> = self.grad_guard
  local _ <close> = self.reserve:open()
  local _ <close> = coroutine_scopes.lock()
  coroutine_scopes.remove(self)
  if not self.suspended then
    restore_state(self, self.saved)
  end
end

---@param purpose "evaluating"|"calibrating"
---@param models any[] only the modules among them are added
---@param select_mode shears.ModeSelector?
---@return shears.EvaluationScope
local function enter(purpose, models, select_mode)
  local scope = setmetatable({ modules = {}, saved = create_state(), reserve = core.reserve_memory() }, Scope)
  local on_failure <close> = scope_guard.new(function()
    local _ <close> = scope
  end)
  scope.grad_guard = autograd.no_grad()
  coroutine_scopes.add(scope)
  job.locals.evaluation = purpose
  for _, model in ipairs(models) do
    if core.get_module_class(model) then
      scope:add(model, select_mode)
    end
  end
  on_failure:cancel()
  return scope
end

---Enters the scope until the result is closed. It belongs to the running coroutine or job.
---@param model any added to the scope if it is a module
---@param select_mode shears.ModeSelector? by default every module is in evaluation mode
---@return shears.EvaluationScope
function evaluation.enter(model, select_mode)
  return enter("evaluating", { model }, select_mode)
end

---The same as `enter`, except that a Pruner's criteria collect their input statistics.
---@param model any
---@return shears.EvaluationScope
function evaluation.enter_calibration(model)
  return enter("calibrating", { model })
end

local Pause = {}
Pause.__index = Pause

function Pause:swap()
  self.purpose, job.locals.evaluation = job.locals.evaluation, self.purpose
end

function Pause:__close()
  coroutine_scopes.remove(self)
  self:swap()
end

---Lets statistics be collected until the result is closed. It is for training and calibration, which a callback
---inside a scope may start on a copy of the model.
---@return table?
function evaluation.pause()
  if not evaluation.is_active() then
    return nil
  end
  local pause = setmetatable({ purpose = false }, Pause)
  coroutine_scopes.add(pause)
  pause:swap()
  return pause
end

---@type shears.ModeSelector
function evaluation.select_eval_mode()
  return false
end

---@type shears.ModeSelector
function evaluation.select_same_mode(training)
  return training
end

---Whether the running code is in a scope, where observers and sparsifiers must ignore their inputs.
---@return boolean
function evaluation.is_active()
  return job.locals.evaluation and true or false
end

---Whether a Pruner's criteria must ignore their inputs.
---@return boolean
function evaluation.are_statistics_suspended()
  return job.locals.evaluation == "evaluating"
end

---Reads `slot` with its links and its quantizer in the scope, so that they draw no sample and update no state.
---@param slot shears.Slot
---@param stage ("unmasked"|"unquantized")? by default the effective weight
---@return shears.Tensor detached
function evaluation.read_slot(slot, stage)
  local modules = slot:get_links()
  modules[#modules + 1] = not stage and slot:get_quantizer() or nil
  local _ <close> = modules[1] and enter("evaluating", modules) or autograd.no_grad()
  return slot[stage and "read_" .. stage or "read"](slot):detach()
end

return evaluation
