-- The base class of observers: settings, range, and the computation of the scale and zero point.
local Module = require "shears.module"
local arguments = require "shears.base.arguments"
local creation = require "shears.tensor.creation"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local ops = require("shears.core").ops
local tracer = require "shears.tensor.tracer"

local FLOAT_EPSILON <const> = 2 ^ -23
local MAX_SCALE <const> = 1e36 -- 255 times this is still a finite float32

local DTYPES = {
  quint8 = { storage = "uint8", min = 0, max = 255 },
  qint8 = { storage = "int8", min = -128, max = 127 },
}
DTYPES.uint8, DTYPES.int8 = DTYPES.quint8, DTYPES.qint8

---Records the range of its inputs, and returns them unchanged. NaN and infinities are ignored.
---@class shears.quant.Observer: shears.Module
---@field dtype string "quint8" (the default) or "qint8"
---@field qscheme string "per_tensor_affine" (the default), "per_tensor_symmetric", or the same with "per_channel"
---@field quant_min integer the lowest level: the minimum of `dtype` by default, halved under `reduce_range`
---@field quant_max integer the highest level
---@field ch_axis integer? the channel dimension of a per-channel observer; 1 by default
---@field min_val shears.Tensor the lower end of the range
---@field max_val shears.Tensor the upper end of the range
---@field settings string[] Internal: the constructor's parameter names, in PyTorch's order
---@field is_per_channel boolean? Internal
local Observer = Module:extend "Observer"
Observer.is_layer = true
Observer.settings = { "dtype", "qscheme", "reduce_range", "quant_min", "quant_max", "eps" }

---@param class any
---@return shears.Parameter[]
local function get_parameters(class)
  local granularity = class.is_per_channel and "per_channel" or "per_tensor"
  local specs = {
    averaging_constant = { "fraction", 0.01 },
    bins = { "size", 2048 },
    ch_axis = { "position", 1 },
    dtype = { maps.sorted_keys(DTYPES), "quint8" },
    qscheme = { { granularity .. "_affine", granularity .. "_symmetric" }, granularity .. "_affine" },
    reduce_range = { "boolean", false },
    quant_min = { "integer?" },
    quant_max = { "integer?" },
    eps = { "positive", FLOAT_EPSILON },
  }
  local parameters = {}
  for index, name in ipairs(class.settings) do
    parameters[index] = { name, table.unpack(specs[name]) }
  end
  return parameters
end

---Sets `quant_min` and `quant_max` in `args` and, for a symmetric scheme, `middle`, its fixed zero point.
---@param caller string
---@param args table<string, any>
local function resolve_levels(caller, args)
  local dtype, is_custom = DTYPES[args.dtype], args.quant_min or args.quant_max
  local low, high = args.quant_min or dtype.min, args.quant_max or dtype.max
  if args.reduce_range and low >= dtype.min and high <= dtype.max then
    low, high = low // 2, high // 2
  end
  if low < dtype.min or high > dtype.max or low > 0 or high < 0 or low == high then
    local message = "%s: expected distinct quant_min <= 0 <= quant_max from %d to %d for %s, got %d and %d"
    errors.fail(message, caller, dtype.min, dtype.max, args.dtype, low, high)
  end
  args.quant_min, args.quant_max = low, high
  if args.qscheme:find "symmetric" then
    local is_full_range = not (is_custom or args.reduce_range)
    args.middle = dtype.min < 0 and 0 or is_full_range and 128 or (low + high) // 2
  end
end

---@param ... any the class's settings
function Observer:init(...)
  local args = arguments.create_parser(self.class_name, get_parameters(self.class))(...)
  resolve_levels(self.class_name, args)
  self:register_buffer("eps", creation.tensor { args.eps })
  args.eps = nil
  maps.merge(self, args)
  local shape = self.is_per_channel and { 0 } or {}
  self:register_buffer("min_val", ops.full(shape, math.huge))
  self:register_buffer("max_val", ops.full(shape, -math.huge))
end

---Internal: copies `value` into `buffer`, which is reallocated if their shapes differ.
---@param buffer shears.Tensor
---@param value shears.Tensor
function Observer.write_buffer(buffer, value)
  if buffer.shape == value.shape then
    buffer:copy_(value)
  else
    buffer.data = value:to(buffer.dtype):clone()
  end
end

---Clears the observed range.
---@param channel_count integer? the new channel count of a per-channel observer
function Observer:reset_min_max_vals(channel_count)
  local shape = self.is_per_channel and channel_count and { channel_count } or self.min_val.shape
  Observer.write_buffer(self.min_val, ops.full(shape, math.huge))
  Observer.write_buffer(self.max_val, ops.full(shape, -math.huge))
end

---Internal: whether a range has been observed and, if `input` is passed, has the channel count of `input`.
---@param input shears.Tensor?
---@return boolean
function Observer:has_range(input)
  local low = self.min_val
  if input and self.ch_axis and input:size(self.ch_axis) ~= low:numel() then
    return false
  end
  return low:numel() > 0 and low:amin():item() < math.huge
end

---Internal: "int8" or "uint8".
---@return string
function Observer:get_storage_dtype()
  return DTYPES[self.dtype].storage
end

---@param input shears.Tensor
---@return shears.Tensor input
function Observer:forward(input)
  local _ <close> = tracer.pause()
  local values = arguments.check(self.class_name .. ": input", input, "tensor"):detach()
  if values:numel() > 0 then
    local low, high = ops.finite_range(values, self.ch_axis)
    if low.shape ~= self.min_val.shape then
      self:reset_min_max_vals(low:numel())
    end
    self:observe(values, low, high)
  end
  return input
end

---Internal: checks the arguments of `observe`.
---@param values any
---@param low any
---@param high any
function Observer.check_observe_args(values, low, high)
  arguments.check("observe: values", values, "tensor")
  arguments.check("observe: low", low, "tensor")
  arguments.check("observe: high", high, "tensor")
end

---Updates the statistics with `values`, whose range is `low` to `high`. Subclasses override it.
---@param values shears.Tensor
---@param low shears.Tensor
---@param high shears.Tensor
function Observer:observe(values, low, high)
  Observer.check_observe_args(values, low, high)
  self.min_val:copy_(self.min_val:minimum(low))
  self.max_val:copy_(self.max_val:maximum(high))
end

---Returns the range to quantize. Subclasses override it.
---@return shears.Tensor low
---@return shears.Tensor high
function Observer:range()
  return self.min_val, self.max_val
end

---Internal: returns the scales and zero points for the range `low` to `high`, extended to include 0.
---@param low shears.Tensor
---@param high shears.Tensor
---@return shears.Tensor scale
---@return shears.Tensor zero_point int32
function Observer:compute_qparams(low, high)
  low, high = low:flatten():clamp { max = 0 }, high:flatten():clamp { min = 0 }
  local step_count, middle = self.quant_max - self.quant_min, self.middle
  local scale = middle and high:maximum(-low) / (step_count / 2) or (high - low) / step_count
  scale = scale:maximum(self.eps):clamp { max = MAX_SCALE }
  local zero_point = middle and ops.full(scale.shape, middle) or self.quant_min - (low / scale):round()
  return scale, zero_point:clamp(self.quant_min, self.quant_max):to "int32"
end

---Returns the scales and zero points for the observed range, or 1 and 0 if there is none.
---@return shears.Tensor scale
---@return shears.Tensor zero_point int32
function Observer:calculate_qparams()
  if not self:has_range() then
    local shape = { math.max(self.min_val:numel(), 1) }
    return creation.ones(shape), creation.zeros(shape, { dtype = "int32" })
  end
  return self:compute_qparams(self:range())
end

---@return string
function Observer:extra_repr()
  if not self:has_range() then
    return "no range yet"
  end
  return ("min_val=%g, max_val=%g"):format(self.min_val:amin():item(), self.max_val:amax():item())
end

return Observer
