-- `FakeQuantize`: simulates int8 quantization in float32.
local Module = require "shears.module"
local Observer = require "shears.quant.observer"
local arguments = require "shears.base.arguments"
local classes = require "shears.base.class"
local creation = require "shears.tensor.creation"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local maps = require "shears.base.maps"
local observers = require "shears.quant.observers"
local ops = require("shears.core").ops
local tracer = require "shears.tensor.tracer"

---Observes a tensor and rounds it to its quantization levels, with a straight-through gradient within the
---range. `observer` is a class, or "min_max", "moving_average" (the default) or "histogram", and receives all
---other settings.
---@class shears.quant.FakeQuantize: shears.Module
---@field scale shears.Tensor the step between two levels, for the tensor or for each channel
---@field zero_point shears.Tensor the level that represents 0
---@field fake_quant_enabled shears.Tensor 1 if the input is rounded
---@field observer_enabled shears.Tensor 1 if the range is updated
---@field activation_post_process shears.quant.Observer the observer
---@overload fun(observer: any, quant_min: integer?, quant_max: integer?, settings: table?): any
local FakeQuantize = Module:extend "FakeQuantize"
FakeQuantize.is_layer = true

---The per-tensor and the per-channel class of each observer name.
local OBSERVERS = {
  min_max = { observers.MinMaxObserver, observers.PerChannelMinMaxObserver },
  moving_average = { observers.MovingAverageMinMaxObserver, observers.MovingAveragePerChannelMinMaxObserver },
  histogram = { observers.HistogramObserver, observers.HistogramObserver },
}
local OBSERVER_NAMES = maps.sorted_keys(OBSERVERS)

---@param observer any a name or a class
---@param qscheme any
---@return any
local function resolve_observer_class(observer, qscheme)
  if type(observer) == "string" then
    local pair = OBSERVERS[observer]
      or errors.raise_unknown("FakeQuantize", "observer", observer, OBSERVER_NAMES)
    return pair[tostring(qscheme):find "^per_channel" and 2 or 1]
  elseif not classes.is_class(observer) then
    errors.raise_expected("FakeQuantize: observer", "the name or the class of an observer", observer)
  elseif not observer.compute_qparams then
    errors.fail("FakeQuantize: observer: %s does not extend one of the observers", observer.class_name)
  end
  return observer
end

---Internal: the named arguments in a qconfig's `activation` or `weight`. Calling it creates a quantizer.
local Settings = classes.Object:extend "QuantizerSettings"

---Internal: for qconfigs.
FakeQuantize.Settings = Settings

---@return shears.Module
function Settings:__call()
  return FakeQuantize(self)
end

local POSITIONAL = { "observer", "quant_min", "quant_max" }

---@param ... any observer, quant_min, quant_max, and the observer's other settings by name
function FakeQuantize:init(...)
  local args, settings = table.pack(...), {}
  if arguments.is_plain_table(args[args.n]) or classes.is_instance(args[args.n], Settings) then
    maps.merge(settings, args[args.n])
    args.n = args.n - 1
  end
  for index = 1, args.n do
    local name = POSITIONAL[index] or errors.fail "FakeQuantize: expected at most 3 positional arguments"
    if settings[name] ~= nil and args[index] ~= nil then
      errors.fail("FakeQuantize: %s was given twice, by position and by name", name)
    end
    settings[name] = settings[name] or args[index]
  end
  local class = resolve_observer_class(settings.observer or "moving_average", settings.qscheme)
  settings.observer = nil
  self:register_buffer("fake_quant_enabled", creation.tensor({ 1 }, "uint8"))
  self:register_buffer("observer_enabled", creation.tensor({ 1 }, "uint8"))
  self:register_buffer("scale", creation.tensor { 1 })
  self:register_buffer("zero_point", creation.tensor({ 0 }, "int32"))
  self.activation_post_process = class(settings)
end

---@param caller string
---@param enabled boolean?
---@return integer
local function parse_flag(caller, enabled)
  return arguments.check(caller, enabled, "boolean?") == false and 0 or 1
end

---Enables or disables fake quantization.
---@param enabled boolean? true by default
function FakeQuantize:enable_fake_quant(enabled)
  self.fake_quant_enabled:fill_(parse_flag("enable_fake_quant", enabled))
end

---Disables fake quantization: `forward` returns its input unchanged.
function FakeQuantize:disable_fake_quant()
  self:enable_fake_quant(false)
end

---Enables or disables updates of the range.
---@param enabled boolean? true by default
function FakeQuantize:enable_observer(enabled)
  self.observer_enabled:fill_(parse_flag("enable_observer", enabled))
end

---Freezes the scale and the zero point.
function FakeQuantize:disable_observer()
  self:enable_observer(false)
end

---Returns the scale and the zero point for the observer's range.
---@return shears.Tensor scale
---@return shears.Tensor zero_point
function FakeQuantize:calculate_qparams()
  return self.activation_post_process:calculate_qparams()
end

---Internal: recomputes `scale` and `zero_point` from the observer.
function FakeQuantize:update_qparams()
  local scale, zero_point = self:calculate_qparams()
  Observer.write_buffer(self.scale, scale)
  Observer.write_buffer(self.zero_point, zero_point)
end

---Internal: clears the observed range.
---@param channel_count integer? the new channel count of a per-channel observer
function FakeQuantize:reset_range(channel_count)
  self.activation_post_process:reset_min_max_vals(channel_count)
  self:update_qparams()
end

---Internal.
---@return boolean
function FakeQuantize:is_quantizing()
  local _ <close> = tracer.pause()
  return self.fake_quant_enabled:item() ~= 0
end

---Internal: whether the observer has no range yet, or none with the channel count of `input`. False if the
---observer is disabled, since the user then sets the scale.
---@param input shears.Tensor?
---@return boolean
function FakeQuantize:is_uncalibrated(input)
  local _ <close> = tracer.pause()
  return self.observer_enabled:item() ~= 0 and not self.activation_post_process:has_range(input)
end

---Internal: whether a scale was observed, or was assigned by the user.
---@return boolean
function FakeQuantize:has_scale()
  return self.activation_post_process:has_range() or self.scale:ne(1):any():item() --[[@as boolean]]
end

---Internal: whether a call would update the range. Evaluation does not, so test data cannot affect the model.
---@param input shears.Tensor?
---@return boolean
function FakeQuantize:should_observe(input)
  if evaluation.is_active() or self.observer_enabled:item() == 0 then
    return false
  end
  return self.training or not self:is_quantizing() or self:is_uncalibrated(input)
end

---Internal: updates the range and the quantization parameters.
---@param input shears.Tensor
function FakeQuantize:observe(input)
  self.activation_post_process(input)
  self:update_qparams()
end

---Internal: rounds `input` to the levels defined by `scale` and `zero_point`.
---@param input shears.Tensor
---@param scale shears.Tensor
---@param zero_point shears.Tensor
---@return shears.Tensor
function FakeQuantize:fake_quantize(input, scale, zero_point)
  local observer = self.activation_post_process
  local low, high = observer.quant_min, observer.quant_max
  if observer.ch_axis then
    return ops.fake_quantize_per_channel_affine(input, scale, zero_point, observer.ch_axis, low, high)
  end
  return ops.fake_quantize_per_tensor_affine(input, scale, zero_point, low, high)
end

---@param input shears.Tensor
---@param is_repeat boolean? Internal: `input` is this quantizer's output after data movement or dropout
---@return shears.Tensor
function FakeQuantize:forward(input, is_repeat)
  input = arguments.check("FakeQuantize: input", input, "tensor")
  if not is_repeat and self:should_observe(input) then
    self:observe(input)
  end
  if (is_repeat and self.training) or not self:is_quantizing() or self:is_uncalibrated(input) then
    return input
  end
  return self:fake_quantize(input, self.scale, self.zero_point)
end

---@return string
function FakeQuantize:extra_repr()
  local observer = self.activation_post_process
  local text = ("%s, %d to %d"):format(observer.qscheme, observer.quant_min, observer.quant_max)
  if not observer.ch_axis then
    text = ("%s, scale=%g, zero_point=%d"):format(text, self.scale:item(), self.zero_point:item())
  end
  return text
    .. (self.observer_enabled:item() == 0 and ", observer off" or "")
    .. (self:is_quantizing() and "" or ", rounding off")
end

return FakeQuantize
