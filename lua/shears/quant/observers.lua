-- The observer classes. Their names and numerical results match PyTorch's.
local Observer = require "shears.quant.observer"
local creation = require "shears.tensor.creation"
local ops = require("shears.core").ops

---Creates a subclass of `base` with `setting` as an additional first parameter.
---@param base any
---@param name string
---@param setting string?
---@return any
local function define_class(base, name, setting)
  local class = base:extend(name)
  class.is_layer = true
  class.settings = setting and { setting, table.unpack(base.settings) }
  return class
end

---`MinMaxObserver`: Tracks the minimum and maximum of all inputs. It takes `dtype`, `qscheme`,
---`reduce_range`, `quant_min`, `quant_max` and `eps`.
local MinMax = define_class(Observer, "MinMaxObserver")

---`MovingAverageMinMaxObserver`: Averages the ranges of its inputs. It takes `averaging_constant` (0.01),
---then the arguments of `MinMaxObserver`.
local MovingAverage = define_class(MinMax, "MovingAverageMinMaxObserver", "averaging_constant")

---`PerChannelMinMaxObserver`: A range per channel. It takes `ch_axis` (1), then those of `MinMaxObserver`.
local PerChannel = define_class(Observer, "PerChannelMinMaxObserver", "ch_axis")

---`MovingAveragePerChannelMinMaxObserver`: An averaged range per channel. It takes `averaging_constant`
---(0.01), `ch_axis` (1), then the arguments of `MinMaxObserver`.
local MovingPerChannel =
  define_class(PerChannel, "MovingAveragePerChannelMinMaxObserver", "averaging_constant")

---`HistogramObserver`: Clips outliers to minimize the squared error. It takes `bins` (2048), then the
---arguments of `MinMaxObserver`.
local Histogram = define_class(Observer, "HistogramObserver", "bins")

PerChannel.is_per_channel = true

---The average of each channel is initialized with its first observed range.
---@param values shears.Tensor
---@param low shears.Tensor
---@param high shears.Tensor
function MovingAverage:observe(values, low, high)
  Observer.check_observe_args(values, low, high)
  local is_first, is_empty = self.min_val:gt(self.max_val), low:gt(high)
  for average, latest in pairs { [self.min_val] = low, [self.max_val] = high } do
    local updated = average + (latest - average) * self.averaging_constant
    average:copy_(ops.where(is_first, latest, ops.where(is_empty, average, updated)))
  end
end

MovingPerChannel.observe = MovingAverage.observe

local UPSAMPLE_RATE <const> = 16
local LEVEL_COUNT <const> = 256

---@param ... any
function Histogram:init(...)
  Observer.init(self, ...)
  self:register_buffer("histogram", creation.zeros(self.bins))
end

function Histogram:reset_min_max_vals()
  Observer.reset_min_max_vals(self)
  self.histogram:zero_()
end

---Redistributes `counts` from bins over `old_low` to `old_high` to equally many over `low` to `high`.
---@param counts shears.Tensor
---@param old_low number
---@param old_high number
---@param low number
---@param high number
---@return shears.Tensor
local function rebin_histogram(counts, old_low, old_high, low, high)
  local bins = counts:numel()
  local sub_bin_count = bins * UPSAMPLE_RATE
  local centers = (ops.arange(0, sub_bin_count) + 0.5) * ((old_high - old_low) / sub_bin_count) + old_low
  local weights = (counts / UPSAMPLE_RATE):unsqueeze(2):expand(bins, UPSAMPLE_RATE):flatten()
  return ops.histc(centers:clamp(low, high), bins, low, high, weights)
end

---@param values shears.Tensor
---@param low shears.Tensor
---@param high shears.Tensor
function Histogram:observe(values, low, high)
  Observer.check_observe_args(values, low, high)
  if low:item() > high:item() then
    return
  end
  local old_low, old_high, counts = self.min_val:item(), self.max_val:item(), self.histogram
  local new_low, new_high = math.min(old_low, low:item()), math.max(old_high, high:item())
  if old_low <= old_high and (new_low < old_low or new_high > old_high) then
    counts = rebin_histogram(counts, old_low, old_high, new_low, new_high)
  end
  self.histogram:copy_(counts + ops.histc(values, self.bins, new_low, new_high))
  Observer.observe(self, values, low, high)
end

---Narrows the range while that reduces the squared quantization error.
---@return shears.Tensor low
---@return shears.Tensor high
function Histogram:range()
  local first, last = table.unpack(ops.least_error_bins(self.histogram, LEVEL_COUNT):tolist())
  local width = (self.max_val - self.min_val) / self.bins
  return self.min_val + width * first, self.min_val + width * (last + 1)
end

return {
  MinMaxObserver = MinMax,
  MovingAverageMinMaxObserver = MovingAverage,
  PerChannelMinMaxObserver = PerChannel,
  MovingAveragePerChannelMinMaxObserver = MovingPerChannel,
  HistogramObserver = Histogram,
}
