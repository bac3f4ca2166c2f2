-- The geometry of a sliding window over the trailing dimensions, for convolution and pooling.
local window_geometry = {}

---Tap t of output i, both from 0, reads input i * stride + t * dilation - before.
---@class shears.compile.Axis
---@field inputs integer
---@field outputs integer
---@field taps integer
---@field stride integer
---@field dilation integer
---@field before integer
---@field after integer

---@type shears.compile.Axis
local UNIT_AXIS = { inputs = 1, outputs = 1, taps = 1, stride = 1, dilation = 1, before = 0, after = 0 }

local MAX_IM2COL_PIXELS = 8 -- this many pixels do not fill a vector

---@param list integer[]? one value for all axes, or one for each
---@param axis integer
---@return integer?
local function get_axis_value(list, axis)
  return list and math.tointeger(list[axis] or list[1])
end

---@param rank integer of the window
---@param args table the operator's `input`, and any of `stride`, `dilation` and `padding`
---@param taps integer[]
---@param result_shape integer[]
---@return shears.compile.Axis[]
function window_geometry.compute_axes(rank, args, taps, result_shape)
  local axes, padding = {}, args.padding or {}
  for axis = 1, rank do
    local dim = #result_shape - rank + axis
    axes[axis] = {
      inputs = args.input.shape[dim],
      outputs = result_shape[dim],
      taps = get_axis_value(taps, axis),
      stride = get_axis_value(args.stride, axis) or 1,
      dilation = get_axis_value(args.dilation, axis) or 1,
      before = get_axis_value(padding, axis) or 0,
      after = get_axis_value(padding, #padding == 2 * rank and rank + axis or axis) or 0,
    }
  end
  return axes
end

---@param size integer
---@return shears.compile.Axis
function window_geometry.create_identity_axis(size)
  return setmetatable({ inputs = size, outputs = size }, { __index = UNIT_AXIS })
end

---Whether a convolution is faster as a linear layer that is applied to the input patch of each output pixel.
---@param pixels integer of the output
---@param groups integer
---@return boolean
function window_geometry.prefers_im2col(pixels, groups)
  return pixels <= MAX_IM2COL_PIXELS and groups == 1
end

---If `axis` has a single output, drops its taps that read only padding.
---@param axis shears.compile.Axis
---@return integer first the position of the first remaining tap among the original ones, from 1
function window_geometry.drop_padding_taps(axis)
  local taps, first = math.min(axis.taps - axis.before, axis.inputs), axis.before + 1
  if axis.outputs == 1 and axis.dilation == 1 and taps > 0 and first > 0 then
    axis.taps, axis.before = taps, 0
    return first
  end
  return 1
end

return window_geometry
