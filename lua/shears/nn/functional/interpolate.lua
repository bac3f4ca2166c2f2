-- `interpolate`. Every mode except "area" resamples one dimension at a time, and computes each output as a
-- weighted sum of a few inputs (taps).
local composite_helpers = require "shears.tensor.composite_helpers"
local creation = require "shears.tensor.creation"
local fail = require("shears.base.errors").fail
local ops = require("shears.core").ops
local window = require "shears.nn.functional.window"

local M = { public = {} }

M.MODES = { "nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear", "area" }

---The spatial rank that each mode requires. Only these modes accept `align_corners`.
local RANKS = { linear = 1, bilinear = 2, bicubic = 2, trilinear = 3 }

---One resized dimension. `step` is the distance between two outputs, in input elements.
---@alias shears.nn.ResizeAxis {in_size: integer, out_size: integer, step: number, is_small_image: boolean?}

---Keys's cubic kernel with a = -0.75, at a distance from 0 to 1, and from 1 to 2.
---@param distance shears.Tensor
---@return shears.Tensor near
---@return shears.Tensor far the weight at `distance` + 1
local function compute_cubic_weights(distance)
  local near = (distance * 1.25 - 2.25) * distance * distance + 1
  return near, distance * (distance - 1):square() * -0.75
end

---@param value number
---@return number
local function to_float32(value)
  return (string.unpack("f", string.pack("f", value)))
end

---Returns the input index of each output. PyTorch has a separate kernel for small images, which rounds ties
---differently, and ignores the scale factor if the size is unchanged or doubled.
---@param mode string
---@param axis shears.nn.ResizeAxis
---@return shears.Tensor
local function compute_nearest_indices(mode, axis)
  local step, indices = to_float32(axis.step), {}
  local ratio = axis.out_size / axis.in_size
  if mode == "nearest" and axis.is_small_image and (ratio == 1 or ratio == 2) then
    step = 1 / ratio
  end
  for output = 0, axis.out_size - 1 do
    local position = (mode == "nearest" and output or output + 0.5) * step
    if mode ~= "nearest" and not axis.is_small_image then
      position = to_float32(position - 0.5) + 0.5
    end
    indices[output + 1] = math.floor(to_float32(position))
  end
  return require("shears.tensor").functions.tensor(indices)
end

---Returns the index of each output's first tap, and the weights of its taps. Positions are computed in
---float32, as in PyTorch, so that ties select the same input.
---@param mode string
---@param align_corners boolean?
---@param axis shears.nn.ResizeAxis
---@return shears.Tensor first
---@return shears.Tensor[]? weights nil for nearest-neighbor modes
local function compute_taps(mode, align_corners, axis)
  if not RANKS[mode] then
    return compute_nearest_indices(mode, axis)
  end
  local indices = creation.arange(axis.out_size, { dtype = "float32" })
  local position = (indices + 0.5) * axis.step - 0.5
  if align_corners then
    position = indices * ((axis.in_size - 1) / math.max(axis.out_size - 1, 1))
  end
  local below = position:floor()
  local distance = position - below
  if mode ~= "bicubic" then
    return below, { 1 - distance, distance }
  end
  local near_below, far_below = compute_cubic_weights(distance)
  local near_above, far_above = compute_cubic_weights(1 - distance)
  return below - 1, { far_below, near_below, near_above, far_above }
end

---@param input shears.Tensor
---@param dim integer
---@param first shears.Tensor
---@param weights shears.Tensor[]?
---@return shears.Tensor
local function resample(input, dim, first, weights)
  local function gather_tap(offset)
    return input:index_select(dim, (first + offset):clamp(0, input.shape[dim] - 1):long())
  end
  if not weights then
    return gather_tap(0)
  end
  local sum
  for i, weight in ipairs(weights) do
    for _ = dim + 1, input:dim() do
      weight = weight:unsqueeze(-1)
    end
    local term = gather_tap(i - 1) * weight
    sum = sum and sum + term or term
  end
  return sum
end

---@param input shears.Tensor
---@param size? integer|integer[]
---@param scale_factor? number|number[]
---@param recompute boolean derives the step from the sizes, even if `scale_factor` is set
---@return shears.nn.ResizeAxis[]
local function compute_axes(input, size, scale_factor, recompute)
  if (size == nil) == (scale_factor == nil) then
    fail("interpolate: expected either size or scale_factor, got %s", size and "both" or "neither")
  end
  local rank, axes = input:dim() - 2, {}
  local sizes = size and window.expand_to_rank("interpolate: size", size, rank, "size")
  local factors = scale_factor
    and window.expand_to_rank("interpolate: scale_factor", scale_factor, rank, "positive")
  for i = 1, rank do
    local in_size = input.shape[i + 2]
    local out_size = sizes and sizes[i] or math.floor(in_size * assert(factors)[i])
    if in_size < 1 or out_size < 1 or out_size > 1 << 24 then
      local message = "interpolate: cannot resize dimension %d from %d to %s: expected sizes from 1 to 2^24"
      fail(message, i + 2, in_size, out_size)
    end
    local step = factors and not recompute and 1 / factors[i] or in_size / out_size
    axes[i] = { in_size = in_size, out_size = out_size, step = step }
  end
  for _, axis in ipairs(axes) do
    axis.is_small_image = rank == 2 and axes[1].out_size + axes[2].out_size <= 128
  end
  return axes
end

local PARAMETERS = {
  composite_helpers.INPUT,
  { "size", "integers?" },
  { "scale_factor", "number|array?" },
  { "mode", M.MODES, "nearest" },
  { "align_corners", "boolean?" },
  { "recompute_scale_factor", "boolean", false },
}

---Resizes the dimensions after the batch and the channels, to `size` or by `scale_factor`.
---@type fun(input: shears.Tensor, size?: integer|integer[]|table, ...: any): shears.Tensor
M.public.interpolate = composite_helpers.define(
  "interpolate",
  PARAMETERS,
  function(input, size, scale_factor, mode, align_corners, recompute)
    local rank = input:dim() - 2
    if rank < 1 or rank > 3 or rank ~= (RANKS[mode] or rank) then
      local message = 'interpolate: input: expected %s dimensions for mode "%s", got shape %s'
      fail(message, RANKS[mode] and RANKS[mode] + 2 or "3 to 5", mode, input.shape)
    elseif align_corners ~= nil and not RANKS[mode] then
      fail('interpolate: align_corners: expected nil in mode "%s"', mode)
    end
    local output, sizes = input, {}
    for i, axis in ipairs(compute_axes(input, size, scale_factor, recompute)) do
      sizes[i] = axis.out_size
      local is_identity = axis.in_size == axis.out_size and (axis.step == 1 or mode:find "linear")
      if mode ~= "area" and not is_identity then
        output = resample(output, i + 2, compute_taps(mode, align_corners, axis))
      end
    end
    if mode == "area" then
      return ops[("adaptive_avg_pool%dd"):format(rank)](input, sizes)
    end
    return rawequal(output, input) and input:clone() or output
  end
)

return M
