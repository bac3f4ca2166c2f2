-- Functions that enable or disable all quantizers of a model, and calibration.
local FakeQuantize = require "shears.quant.fake_quantize"
local Module = require "shears.module"
local Observer = require "shears.quant.observer"
local arguments = require "shears.base.arguments"
local autograd = require "shears.tensor.autograd"
local batches = require "shears.train.batches"
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local mode_guards = require "shears.module.mode_guards"
local progress = require "shears.base.progress"
local scope_guard = require "shears.base.scope_guard"

local switches = {}

---@param caller string
---@param model any
---@return any[]
local function find_quantizers(caller, model)
  local quantizers = {}
  for _, module in ipairs(arguments.check(caller .. ": model", model, "module"):modules()) do
    if module:is_a(FakeQuantize) then
      quantizers[#quantizers + 1] = module
    end
  end
  return quantizers
end

---Returns a function that calls `method` on every quantizer of a model, and returns the model.
---@param method string
---@return fun(model: shears.Module): shears.Module
local function define_switch(method)
  return function(model)
    for _, quantizer in ipairs(find_quantizers(method, model)) do
      quantizer[method](quantizer)
    end
    return model
  end
end

---Resumes updating the ranges. Returns `model`.
---@type fun(model: shears.Module): shears.Module
switches.enable_observer = define_switch "enable_observer"

---Freezes the scales and the zero points. Returns `model`.
---@type fun(model: shears.Module): shears.Module
switches.disable_observer = define_switch "disable_observer"

---Enables fake quantization. Returns `model`.
---@type fun(model: shears.Module): shears.Module
switches.enable_fake_quant = define_switch "enable_fake_quant"

---Disables fake quantization. The observers then run in eval mode too. Returns `model`.
---@type fun(model: shears.Module): shears.Module
switches.disable_fake_quant = define_switch "disable_fake_quant"

---The `train` method of a frozen BatchNorm.
local StayInEval = class.Object:extend "quant.StayInEval"

---@param norm shears.Module
---@return shears.Module
function StayInEval.__call(_, norm)
  return Module.train(norm, false)
end

---Keeps each fused BatchNorm in eval mode, so that it uses its running statistics without updating them.
---@param model shears.Module
---@return shears.Module model
function switches.freeze_bn_stats(model)
  for _, quantizer in ipairs(find_quantizers("freeze_bn_stats", model)) do
    if quantizer.fusion then
      quantizer.fusion.norm.train = StayInEval()
      quantizer.fusion.norm:eval()
    end
  end
  return model
end

---Undoes `freeze_bn_stats`.
---@param model shears.Module
---@return shears.Module model
function switches.update_bn_stats(model)
  for _, quantizer in ipairs(find_quantizers("update_bn_stats", model)) do
    if quantizer.fusion then
      quantizer.fusion.norm.train = nil
      quantizer.fusion.norm:train(quantizer.training)
    end
  end
  return model
end

local parse_calibrate = arguments.create_parser(
  "calibrate",
  { { "model", "module" }, { "data", "any" }, { "batch_size", "size?" } }
)

---Recomputes all ranges by running the float model in eval mode; no other state changes. `data` is an input
---tensor or any `data` of `sh.train`, and `batch_size` is 256 by default.
---@overload fun(model: shears.Module, data: shears.Loader|shears.Tensor[]|shears.Tensor, batch_size: integer?)
---@return shears.Module model
function switches.calibrate(...)
  local args = parse_calibrate(...)
  local model, quantizers = args.model, find_quantizers("calibrate", args.model)
  if not quantizers[1] then
    errors.fail("calibrate: the %s has no observers: call prepare or prepare_qat first", model.class_name)
  end
  args.data = core.is_tensor(args.data) and { args.data } or args.data
  local loader = batches.create_loader("calibrate", args, 256, false)

  local _ <close> = autograd.no_grad()
  local _ <close> = evaluation.pause()
  local _ <close> = mode_guards.enter_eval_mode(model)
  local flag_guard <close> = scope_guard.new()
  local range_guard <close> = scope_guard.new()
  for _, quantizer in ipairs(quantizers) do
    for _, buffer in ipairs(quantizer:buffers()) do
      local is_flag = rawequal(buffer, quantizer.observer_enabled)
        or rawequal(buffer, quantizer.fake_quant_enabled)
      local guard, copy = is_flag and flag_guard or range_guard, buffer:clone()
      guard:add(function()
        Observer.write_buffer(buffer, copy)
      end)
    end
    quantizer:reset_range()
    quantizer:enable_observer()
    quantizer:disable_fake_quant()
  end

  local bar <close> = progress.start("calibrating", batches.get_count(loader))
  for batch in batches.iterate(loader) do
    model(table.unpack(batch.inputs))
    bar:update(bar.done + 1)
  end
  if bar.done == 0 then
    errors.fail "calibrate: the data has no batches"
  end
  range_guard:cancel()
  return model
end

return switches
