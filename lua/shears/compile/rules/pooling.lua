-- Lowers max and average pooling, sliding or adaptive.
local arrays = require "shears.base.arrays"
local creation = require "shears.tensor.creation"
local data_movement = require "shears.compile.data_movement"
local view = require "shears.compile.view"
local window_geometry = require "shears.compile.window_geometry"

---@type table<string, shears.compile.Rule>
local rules = {}

---Lists the 0-based inputs that `output` reads along `axis`. An axis without taps is adaptive.
---@param axis shears.compile.Axis
---@param output integer from 0
---@return integer[]
local function list_window_inputs(axis, output)
  if not axis.taps then
    return arrays.range(output * axis.inputs // axis.outputs, ((output + 1) * axis.inputs - 1) // axis.outputs)
  end
  local inputs = {}
  for tap = 0, axis.taps - 1 do
    local input = output * axis.stride + tap * axis.dilation - axis.before
    if input >= 0 and input < axis.inputs then
      inputs[#inputs + 1] = input
    end
  end
  return inputs
end

---For each output, lists the positions in the plane that it reads, padded with -1 to a common length.
---@param axes shears.compile.Axis[]
---@return shears.Tensor
local function list_positions(axes)
  local positions = creation.tensor { { 0 } }
  for _, axis in ipairs(axes) do
    local windows, max_length = {}, 1
    for output = 1, axis.outputs do
      windows[output] = list_window_inputs(axis, output - 1)
      max_length = math.max(max_length, #windows[output])
    end
    for _, inputs in ipairs(windows) do
      for index = #inputs + 1, max_length do
        inputs[index] = -math.huge
      end
    end
    local axis_positions = creation.tensor(windows):reshape(1, axis.outputs, 1, max_length)
    positions = (positions:unsqueeze(2):unsqueeze(4) * axis.inputs + axis_positions):flatten(3):flatten(1, 2)
  end
  return positions:clamp(-1)
end

---Pools by gathering the elements of each window, which supports any window and yields the indices of the
---maxima.
---@param program shears.compile.Program
---@param planes shears.compile.View [planes, elements]
---@param axes shears.compile.Axis[]
---@param is_max boolean
---@return shears.compile.View[] values and, for a maximum, positions
local function pool_by_gather(program, planes, axes, is_max)
  local positions = list_positions(axes)
  local is_inside, shape = positions:ge(0), { planes.shape[1], table.unpack(positions.shape) }
  local values =
    program:reshape(data_movement.index_select(program, planes, 2, view.constant(positions:clamp(0))), shape)
  values = program:select(view.constant(is_inside), values, is_max and -math.huge or 0)
  if not is_max then
    local counts = view.constant(is_inside:sum(2, true))
    return { program:binary("div", program:reduce("sum", values, { 3 }), counts) }
  end
  local argmax = program:reduce("argmax", values, { 3 })
  local maxima = program:reduce("max", values, { 3 })
  return { maxima, data_movement.gather(program, view.expand(view.constant(positions), shape), 3, argmax) }
end

---@param program shears.compile.Program
---@param input shears.compile.View
---@param kind string
---@param y shears.compile.Axis
---@param x shears.compile.Axis
---@param divisor number?
---@return shears.compile.View
local function emit_pool(program, input, kind, y, x, divisor)
  local planes = arrays.product(input.shape) // (y.inputs * x.inputs)
  return program:emit {
    opcode = "pool",
    kind = kind,
    output = view.allocate { planes, y.outputs, x.outputs },
    input = program:reshape(program:make_dense(input), { planes, y.inputs, x.inputs }),
    window = { y = y, x = x },
    bottom_padding = y.after,
    right_padding = x.after,
    divisor = divisor,
  }
end

function rules.pool(program, args, call)
  local rank = math.tointeger(call.operator.name:match "%d") --[[@as integer]]
  local is_max = call.operator.name:find "max" ~= nil
  args.stride = args.stride and #args.stride > 0 and args.stride or args.kernel_size
  local axes = window_geometry.compute_axes(rank, args, args.kernel_size, call.result.shape)
  local inputs, is_regular, is_global = 1, not args.return_indices, not args.kernel_size
  for _, axis in ipairs(axes) do
    if not axis.taps and axis.inputs % axis.outputs == 0 then
      axis.taps, axis.stride = axis.inputs // axis.outputs, axis.inputs // axis.outputs
    end
    inputs = inputs * axis.inputs
    is_regular, is_global = is_regular and axis.taps ~= nil, is_global and axis.outputs == 1
  end
  local planes = program:reshape(args.input, { arrays.product(args.input.shape) // inputs, inputs })
  if not is_regular then
    return pool_by_gather(program, planes, axes, is_max)
  elseif is_global then
    return is_max and program:reduce("max", planes, { 2 })
      or program:binary("div", program:reduce("sum", planes, { 2 }), inputs)
  end
  local kind = is_max and "max_pool" or args.count_include_pad and "padded_avg_pool" or "avg_pool"
  local y, x = axes[rank - 1] or window_geometry.create_identity_axis(1), axes[rank]
  local divisor = call.tensors.divisor_override
  local result = emit_pool(program, planes, kind, y, x, divisor)
  local plane_axis = window_geometry.create_identity_axis(y.outputs * x.outputs)
  return rank == 3 and emit_pool(program, result, kind, axes[1], plane_axis, divisor and 1) or result
end

return rules
