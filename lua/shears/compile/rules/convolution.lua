-- Lowers convolutions. The runtime has only a 2-D convolution; other cases are converted to it or to a matrix
-- product.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local data_movement = require "shears.compile.data_movement"
local layers = require "shears.compile.layers"
local view = require "shears.compile.view"
local window_geometry = require "shears.compile.window_geometry"

---@type table<string, shears.compile.Rule>
local rules = {}

---@class shears.compile.Convolution: shears.compile.Layer
---@field axes shears.compile.Axis[] for the dimensions of `input` after the batch and the channels
---@field groups integer

---Returns a view of the input whose first `count` spatial axes index outputs, with their taps as new last
---dimensions.
---@param program shears.compile.Program
---@param conv shears.compile.Convolution
---@param count integer
---@return shears.compile.View
local function unfold(program, conv, count)
  local before, after = {}, {}
  for index = 1, count do
    local axis = conv.axes[index]
    local extent = (axis.outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1
    before[2 + index], after[2 + index] = axis.before, extent - axis.before - axis.inputs
  end
  local result = view.copy(data_movement.pad(program, conv.input, before, after, 0))
  for index = 1, count do
    local axis, stride = conv.axes[index], result.strides[2 + index]
    result.shape[2 + index], result.strides[2 + index] = axis.outputs, stride * axis.stride
    table.insert(result.shape, axis.taps)
    table.insert(result.strides, stride * axis.dilation)
  end
  return result
end

---@param conv shears.compile.Convolution
local function drop_padding_taps(conv)
  for index, axis in ipairs(conv.axes) do
    local first = window_geometry.drop_padding_taps(axis)
    conv.weight = view.narrow(conv.weight, 2 + index, first, axis.taps)
  end
end

---Copies the input patch of each output, and multiplies the patches by the weights.
---@param program shears.compile.Program
---@param conv shears.compile.Convolution
---@param pixels integer
---@return shears.compile.View
local function emit_im2col(program, conv, pixels)
  drop_padding_taps(conv)
  local rank, batch, rows = #conv.axes, conv.input.shape[1], conv.weight.shape[1]
  local patches =
    view.move_last(unfold(program, conv, rank), { 2, table.unpack(arrays.range(3 + rank, 2 + 2 * rank)) })
  if conv.weight.buffer.values and conv.groups == 1 then
    conv.input = program:reshape(patches, { batch, pixels, arrays.product(patches.shape) // (batch * pixels) })
    local output =
      layers.emit(program, { opcode = "linear", output = view.allocate { batch, pixels, rows } }, conv)
    return view.move_last(output, { 2 })
  end
  local depth = arrays.product(conv.weight.shape) // rows
  local columns = view.move_last(program:reshape(patches, { batch, pixels, conv.groups, depth }), { 2 })
  local product =
    program:matmul(program:reshape(conv.weight, { conv.groups, rows // conv.groups, depth }), columns)
  product = program:reshape(product, { batch, rows, pixels })
  return conv.bias and program:binary("add", product, view.insert(conv.bias, 2)) or product
end

---@param program shears.compile.Program
---@param conv shears.compile.Convolution
---@return shears.compile.View
local function emit_convolution(program, conv)
  local axes, batch, rows = conv.axes, conv.input.shape[1], conv.weight.shape[1]
  local y, x = axes[#axes - 1] or window_geometry.create_identity_axis(1), axes[#axes]
  local slices = #axes == 3 and axes[1].outputs or 1
  -- The taps of a third axis become channels.
  local images = #axes == 3 and view.move_last(unfold(program, conv, 1), { 2, 6, 4, 5 }) or conv.input
  local channels = arrays.product(images.shape) // (batch * slices * y.inputs * x.inputs)
  conv.input = program:reshape(images, { batch * slices, channels, y.inputs, x.inputs })
  local output = view.allocate { batch * slices, rows, y.outputs, x.outputs }
  local instruction =
    { opcode = "convolution", output = output, window = { y = y, x = x }, groups = conv.groups }
  output = layers.emit(program, instruction, conv)
  return view.move_last(program:reshape(output, { batch, slices, rows, y.outputs * x.outputs }), { 2, 4 })
end

---@param program shears.compile.Program
---@param conv shears.compile.Convolution
---@return shears.compile.View
local function emit_regular(program, conv)
  local pixels, is_supported = 1, conv.weight.buffer.values ~= nil
  for _, axis in ipairs(conv.axes) do
    pixels, is_supported = pixels * axis.outputs, is_supported and axis.before >= 0
  end
  if is_supported and not window_geometry.prefers_im2col(pixels, conv.groups) then
    return emit_convolution(program, conv)
  end
  return emit_im2col(program, conv, pixels)
end

---Selects `indices` along the last dimension, where the index after the last element selects zero.
---@param program shears.compile.Program
---@param source shears.compile.View
---@param indices shears.Tensor
---@return shears.compile.View a constant, if `source` is one
local function select_taps(program, source, indices)
  local rank = #source.shape
  if source.buffer.values then
    local function select_from(values)
      return values and core.ops.pad(values, { 0, 1 }):index_select(rank, indices)
    end
    return view.constant(select_from(view.get_values(source)), select_from(view.get_scales(source)))
  end
  local padded = data_movement.pad(program, source, {}, { [rank] = 1 }, 0)
  return data_movement.index_select(program, padded, rank, view.constant(indices))
end

---Converts the weight and the bias of a transposed convolution to those of a regular one that has an output
---channel for each phase of the strides. Updates the taps and the dilation of each axis.
---@param program shears.compile.Program
---@param conv shears.compile.Convolution
local function split_phases(program, conv)
  local weight, rank, kernel, phase_count = conv.weight, #conv.axes, {}, 1
  local inputs, outputs, tap_count =
    weight.shape[1] // conv.groups, weight.shape[2], arrays.product(weight.shape, 3)
  local indices, is_tap = core.ops.full({}, 0, "int64"), core.ops.full({}, true, "bool") -- [phases..., taps...]
  for index, axis in ipairs(conv.axes) do
    local spacing = axis.stride > 1 and axis.dilation or 1
    local taps, shape = (axis.taps - 1) * spacing // axis.stride + 1, {}
    for dim = 1, 2 * rank do
      shape[dim] = dim == index and axis.stride or dim == rank + index and taps or 1
    end
    local positions =
      core.ops.arange(0, taps * axis.stride, 1, "int64"):reshape(taps, -1):flip(1):t():reshape(shape)
    indices = indices * axis.taps + positions // spacing
    is_tap = is_tap & (positions % spacing):eq(0) & positions:lt(axis.taps * spacing)
    axis.taps, axis.dilation = taps, axis.dilation // spacing
    kernel[index], phase_count = taps, phase_count * axis.stride
  end
  local grouped = program:reshape(weight, { conv.groups, inputs, outputs, tap_count })
  local selected = select_taps(program, grouped, core.ops.where(is_tap, indices, tap_count):flatten())
  selected = program:reshape(selected, { conv.groups, inputs, outputs * phase_count, arrays.product(kernel) })
  selected = view.move_last(selected, { 2, 4 })
  selected = selected.buffer.values and view.constant(view.get_values(selected), view.get_scales(selected))
    or selected
  selected.buffer.name = weight.buffer.name
  conv.weight =
    program:reshape(selected, { conv.groups * outputs * phase_count, inputs, table.unpack(kernel) })
  local channels = core.ops.arange(0, conv.weight.shape[1], 1, "int64") // phase_count
  conv.bias = conv.bias and select_taps(program, conv.bias, channels)
end

---Emits a transposed convolution as a sub-pixel convolution (Shi et al., "Is the deconvolution layer the same as a
---convolutional layer?", 2016): each phase of the strides is a regular convolution, and a copy interleaves them.
---@param program shears.compile.Program
---@param conv shears.compile.Convolution
---@return shears.compile.View
local function emit_transposed(program, conv)
  local rank, batch, channels = #conv.axes, conv.input.shape[1], conv.weight.shape[2] * conv.groups
  split_phases(program, conv)
  local strides, offsets, sizes, crops, interleaved_shape = {}, {}, {}, {}, { batch, channels }
  for index, axis in ipairs(conv.axes) do
    strides[index], offsets[index], sizes[index] = axis.stride, axis.before % axis.stride, axis.outputs
    local before = (axis.taps - 1) * axis.dilation - axis.before // axis.stride
    local crop = math.max(math.min(before, 0), 1 - axis.inputs)
    axis.outputs = (offsets[index] + axis.outputs - 1) // axis.stride + 1
    axis.inputs, axis.stride, axis.before, crops[2 + index] = axis.inputs + crop, 1, before - crop, crop
    arrays.extend(interleaved_shape, { axis.outputs, strides[index] })
  end
  conv.input = data_movement.pad(program, conv.input, crops, {}, 0)
  local phases = emit_regular(program, conv)
  if arrays.product(strides) == 1 then
    return phases
  end
  local interleaved, output_dims, shape = view.allocate(interleaved_shape), {}, { batch, channels }
  for index, axis in ipairs(conv.axes) do
    output_dims[index], shape[2 + index] = 1 + 2 * index, axis.outputs * strides[index]
  end
  local targets = view.move_last(interleaved, output_dims)
  program:copy(targets, program:reshape(phases, targets.shape))
  local result = view.dense(interleaved.buffer, shape)
  for index = 1, rank do
    result = view.narrow(result, 2 + index, offsets[index] + 1, sizes[index])
  end
  return result
end

function rules.conv(program, args, call)
  local rank, shape = #args.weight.shape - 2, call.result.shape
  ---@type shears.compile.Convolution
  local conv = {
    input = #shape == rank + 1 and view.insert(args.input, 1) or args.input,
    weight = args.weight,
    bias = args.bias,
    groups = args.groups,
    axes = window_geometry.compute_axes(rank, args, view.slice(args.weight.shape, 3), shape),
  }
  return (call.operator.name:find "transpose" and emit_transposed or emit_regular)(program, conv)
end

return rules
