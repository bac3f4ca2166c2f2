-- Separable resizing: along each dimension, an output is a weighted sum of a few inputs, its taps.
local arrays = require "shears.base.arrays"
local common = require "shears.onnx.operators.common"
local core = require "shears.core"
local errors = require "shears.base.errors"
local limits = require "shears.onnx.limits"
local maps = require "shears.base.maps"

local fail = errors.fail

---Runtimes compute sizes and positions in float32, where 5 * 1.4 is 7.
---@param value number
---@return number
local function to_float32(value)
  return (string.unpack("f", string.pack("f", value)))
end

---@class shears.onnx.ResizeAxis
---@field inputs integer
---@field outputs integer
---@field scale number
---@field start number of the region of interest, from 0 to 1
---@field stop number

---The input coordinate of output index `x`, by coordinate_transformation_mode.
---@type table<string, fun(x: integer, r: shears.onnx.ResizeAxis): number>
local POSITIONS = {
  half_pixel = function(x, r)
    return (x + 0.5) / r.scale - 0.5
  end,
  half_pixel_symmetric = function(x, r)
    return r.inputs / 2 * (1 - r.outputs / (r.scale * r.inputs)) + (x + 0.5) / r.scale - 0.5
  end,
  pytorch_half_pixel = function(x, r)
    return r.outputs > 1 and (x + 0.5) / r.scale - 0.5 or 0
  end,
  align_corners = function(x, r)
    return r.outputs > 1 and x * (r.inputs - 1) / (r.outputs - 1) or 0
  end,
  asymmetric = function(x, r)
    return x / r.scale
  end,
  tf_half_pixel_for_nn = function(x, r)
    return (x + 0.5) / r.scale
  end,
  tf_crop_and_resize = function(x, r)
    return (r.start + (r.stop - r.start) * (r.outputs > 1 and x / (r.outputs - 1) or 0.5)) * (r.inputs - 1)
  end,
}

---@type table<string, fun(position: number): integer>
local ROUNDINGS = {
  floor = math.floor,
  ceil = math.ceil,
  round_prefer_floor = function(position)
    return math.ceil(position - 0.5)
  end,
  round_prefer_ceil = function(position)
    return math.floor(position + 0.5)
  end,
}

---@param a table
---@param distance number
---@return number
local function evaluate_kernel(a, distance)
  local c = a.cubic_coeff_a
  if a.mode == "linear" then
    return math.max(0, 1 - distance)
  elseif distance <= 1 then
    return ((c + 2) * distance - (c + 3)) * distance * distance + 1
  end
  return distance < 2 and c * (distance - 1) * (distance - 2) ^ 2 or 0
end

---Returns the index of the first tap for the input coordinate `position`, and the weights of all taps.
---@param a table
---@param position number
---@param r shears.onnx.ResizeAxis
---@return integer, number[]
local function compute_taps(a, position, r)
  if a.mode == "nearest" then
    local rounding = a.rounds_by_scale and (r.scale < 1 and "ceil" or "floor") or a.nearest_mode
    return ROUNDINGS[rounding](to_float32(position)), { 1 }
  end
  local kernel_scale = a.antialias ~= 0 and math.min(r.scale, 1) or 1
  local radius = math.ceil((a.mode == "linear" and 1 or 2) / kernel_scale)
  local first, weights, total = math.floor(position) - radius + 1, {}, 0
  for tap = 1, 2 * radius do
    local index = first + tap - 1
    local is_excluded = a.exclude_outside ~= 0 and (index < 0 or index >= r.inputs)
    weights[tap] = is_excluded and 0 or evaluate_kernel(a, math.abs(index - position) * kernel_scale)
    total = total + weights[tap]
  end
  for tap, weight in ipairs(weights) do
    weights[tap] = total ~= 0 and weight / total or 0
  end
  return first, weights
end

---@param a table
---@param x shears.Tensor
---@param dim integer
---@param r shears.onnx.ResizeAxis
---@return shears.Tensor
local function resample(a, x, dim, r)
  local is_region_valid = math.abs(r.start) + math.abs(r.stop) <= limits.MAX_RESIZE -- false for NaN
  if math.max(r.inputs, r.outputs) > limits.MAX_RESIZE then
    fail("Resize: the limit on a size is %d, got %d and %d", limits.MAX_RESIZE, r.inputs, r.outputs)
  elseif not is_region_valid then
    fail("Resize: expected a region of interest from about 0 to 1, got %s to %s", r.start, r.stop)
  end
  local firsts, weights, is_outside = {}, {}, {}
  for output = 1, r.outputs do
    local position = POSITIONS[a.coordinate_transformation_mode](output - 1, r)
    local first, tap_weights = compute_taps(a, position, r)
    arrays.extend(weights, tap_weights)
    firsts[output], is_outside[output] = first, position < 0 or position > r.inputs - 1
  end
  local columns = core.from_list(weights, "float32"):reshape(r.outputs, -1):t()
  local first, sum = common.to_int64(firsts), nil
  for tap = 1, #columns do
    local term = x:index_select(dim, (first + (tap - 1)):clamp(0, r.inputs - 1))
    term = #columns > 1 and term * common.align(columns[tap], dim, x:dim()) or term
    sum = sum and sum + term or term
  end
  if a.coordinate_transformation_mode == "tf_crop_and_resize" then
    local mask = common.align(core.from_list(is_outside, "bool"), dim, x:dim())
    return core.ops.where(mask, a.extrapolation_value, sum)
  end
  return sum --[[@as shears.Tensor]]
end

---@param a table
---@param x shears.Tensor
---@param region number[]
---@param scales number[]
---@param sizes integer[]
---@return shears.Tensor
local function resize(a, x, region, scales, sizes)
  local dims = common.to_dims(a.axes or arrays.range(0, x:dim() - 1), x:dim())
  if #(sizes[1] and sizes or scales) ~= #dims then
    fail("Resize: expected %d scales or sizes, got %d and %d", #dims, #scales, #sizes)
  end
  for index, size in ipairs(sizes) do
    scales[index] = size / x.shape[dims[index]]
  end
  local policy = sizes[1] and ({ not_larger = math.min, not_smaller = math.max })[a.keep_aspect_ratio_policy]
  local y, crops = x, a.coordinate_transformation_mode == "tf_crop_and_resize"
  for index, dim in ipairs(dims) do
    local r = { inputs = x.shape[dim], scale = policy and policy(table.unpack(scales)) or scales[index] }
    r.start, r.stop = crops and region[index] or 0, crops and region[#dims + index] or 1
    r.outputs = policy and (r.scale * r.inputs + 0.5) // 1
      or sizes[index]
      or to_float32(r.inputs * r.scale) // 1
    if not (math.tointeger(r.outputs) and r.outputs >= 1 and r.inputs >= 1) then
      fail("Resize: cannot resize axis %d from %d to %s", dim - 1, r.inputs, r.outputs)
    elseif r.scale ~= 1 or r.start ~= 0 or r.stop ~= 1 then
      r.outputs = math.tointeger(r.outputs)
      y = resample(a, y, dim, r)
    end
  end
  return rawequal(y, x) and x:reshape(x.shape) or common.cast(y, x.dtype) -- `sh.shrink` needs a traced call
end

---@type shears.onnx.Definition
local Resize = {
  inputs = { 1, 4 },
  keeps_constants = true,
  attributes = {
    { "antialias", "count", 0 },
    { "axes", "integers?" },
    { "coordinate_transformation_mode", maps.sorted_keys(POSITIONS), "half_pixel" },
    { "cubic_coeff_a", "number", -0.75 },
    { "exclude_outside", "count", 0 },
    { "extrapolation_value", "number", 0 },
    { "keep_aspect_ratio_policy", { "stretch", "not_larger", "not_smaller" }, "stretch" },
    { "mode", { "nearest", "linear", "cubic" }, "nearest" },
    { "nearest_mode", maps.sorted_keys(ROUNDINGS), "round_prefer_floor" },
    { "scales", "array?", field = "floats" },
  },
  prepare = function(a, node)
    if node.opset < 11 then
      a.coordinate_transformation_mode, a.rounds_by_scale = "asymmetric", true
    end
  end,
  run = function(a, x, region, scales, sizes)
    if a.rounds_by_scale then -- before opset 11, the second input is the scales
      return resize(a, x, {}, common.to_list(region, "numbers") or a.scales or {}, {})
    end
    region, scales = common.to_list(region, "numbers") or {}, common.to_list(scales, "numbers") or {}
    return resize(a, x, region, scales, common.to_list(sizes) or {})
  end,
}

return { Resize = Resize, Upsample = Resize }
