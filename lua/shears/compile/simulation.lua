-- Makes an eager model round as its plan would at a precision, with straight-through gradients. It intercepts the
-- operators, and so covers a weight that Lua code uses directly as well as a layer's.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local precisions = require "shears.compile.precision"
local quantization = require "shears.compile.quantization"
local scope_guard = require "shears.base.scope_guard"
local slots = require "shears.module.slots"
local tracer = require "shears.tensor.tracer"
local window_geometry = require "shears.compile.window_geometry"

local ops = core.ops

---@type {locals: {simulation: shears.compile.Simulation?}}
local job = core.job

---@class shears.compile.Simulation
---@field slots shears.Slot[] those in int8
---@field is_traced boolean? a trace records the rounding
---@field is_int8 table<shears.Tensor, boolean> a cache, with weak keys
local Simulation = {}
Simulation.__index = Simulation

---Whether `value` is a view of an int8 weight. A slot's weight has a new storage whenever it is recomputed.
---@param value any
---@return boolean
function Simulation:is_int8_weight(value)
  if not core.is_tensor(value) or value.dtype ~= "float32" or value:numel() == 0 then
    return false
  end
  if self.is_int8[value] == nil then
    local _ <close> = tracer.pause()
    local storage, is_found = core.get_layout(value), false
    for _, slot in ipairs(self.slots) do
      local weight = not is_found and slot:read()
      is_found = is_found or (core.is_tensor(weight) and core.get_layout(weight) == storage)
    end
    self.is_int8[value] = is_found
  end
  return self.is_int8[value]
end

---Rounds each slice over the last `depth` dimensions with its own scale.
---@param values shears.Tensor
---@param depth integer
---@return shears.Tensor
local function round_slices(values, depth)
  if values:numel() == 0 then
    return values
  end
  local detached = values:detach()
  local levels, scales = quantization.round_rows(detached:flatten(-depth))
  local rounded = (levels * scales):reshape(values.shape)
  return values.requires_grad and rounded + (values - detached) or rounded
end

---Returns a function that applies a linear layer. The weight is rounded once for all calls.
---@param weight shears.Tensor
---@param bias shears.Tensor?
---@return fun(input: shears.Tensor): shears.Tensor
function Simulation:create_linear(weight, bias)
  local is_int8 = self:is_int8_weight(weight)
  weight = is_int8 and round_slices(weight, 1) or weight
  return function(input)
    return ops.linear(is_int8 and round_slices(input, 1) or input, weight, bias)
  end
end

---By an operator's `lowering` or name. Each returns the results, or nothing if the call has no int8 weight.
---@type table<string, fun(simulation: shears.compile.Simulation, args: table, name: string): shears.Tensor?, ...>
local RULES = {}

function RULES.linear(simulation, args)
  return simulation:is_int8_weight(args.weight)
      and simulation:create_linear(args.weight, args.bias)(args.input)
    or nil
end

function RULES.matmul(simulation, args)
  local left, right = args.input, args.other
  local is_right_weight = right:dim() <= 2 and simulation:is_int8_weight(right)
  if is_right_weight or (left:dim() == 2 and right:dim() > 1 and simulation:is_int8_weight(left)) then
    right = right:dim() == 1 and round_slices(right, 1)
      or round_slices(right:transpose(-2, -1), 1):transpose(-2, -1)
    return ops.matmul(round_slices(left, 1), right)
  end
end

---A plan has a row of weights, and so a scale, for each output channel and each phase of the strides.
---@param args table of a transposed convolution
---@return shears.Tensor
local function round_transposed_weight(args)
  local weight = args.weight
  local axes =
    window_geometry.compute_axes(weight:dim() - 2, args, { table.unpack(weight.shape, 3) }, weight.shape)
  local phases, phase_count, rounded = ops.full({}, 0, "int64"), 1, nil
  for _, axis in ipairs(axes) do
    local positions = ops.arange(0, axis.taps, 1, "int64") * axis.dilation
    phases, phase_count =
      phases:unsqueeze(-1) * axis.stride + positions % axis.stride, phase_count * axis.stride
  end
  local by_output = weight:unflatten(1, { args.groups or 1, -1 }):transpose(2, 3)
  for phase = 0, phase_count - 1 do
    rounded = round_slices(by_output * phases:eq(phase), weight:dim() - 1) + (rounded or 0)
  end
  return rounded:transpose(2, 3):flatten(1, 2)
end

---Convolves as a linear layer does, with a scale for the input patch of each output pixel.
---@param input shears.Tensor [batch, channels, ...]
---@param args table of a convolution
---@param axes shears.compile.Axis[]
---@return shears.Tensor
local function convolve_patches(input, args, axes)
  local patches, weight = input, args.weight
  for index, axis in ipairs(axes) do
    local dim, first = 2 + index, window_geometry.drop_padding_taps(axis)
    local positions = ops.arange(0, axis.outputs, 1, "int64"):unsqueeze(2) * axis.stride
      + (ops.arange(0, axis.taps, 1, "int64") * axis.dilation - axis.before)
    positions = ops.where(positions:lt(0), axis.inputs, positions):clamp(0, axis.inputs):flatten()
    patches = ops.pad(patches:movedim(dim, -1), { 0, 1 }):index_select(-1, positions)
    patches = patches:unflatten(-1, { axis.outputs, axis.taps }):movedim(-2, dim)
    weight = weight:narrow(dim, first, axis.taps)
  end
  patches = patches:movedim(2, 2 + #axes):flatten(2 + #axes)
  return ops.linear(round_slices(patches, 1), round_slices(weight:flatten(2), 1), args.bias):movedim(-1, 2)
end

function RULES.conv(simulation, args, name)
  local weight, groups, is_transposed = args.weight, args.groups or 1, name:find "transpose"
  local rank = weight:dim() - 2
  local channels_per_group = is_transposed and weight.shape[1] // groups or weight.shape[2]
  if precisions.is_depthwise(groups, channels_per_group) or not simulation:is_int8_weight(weight) then
    return nil
  end
  local input = args.input
  args.weight = is_transposed and round_transposed_weight(args) or round_slices(weight, rank + 1)
  args.input = round_slices(input, rank + 1)
  local output = ops[name](args)
  local pixels = arrays.product(output.shape, output:dim() - rank + 1)
  if is_transposed or output:numel() == 0 or not window_geometry.prefers_im2col(pixels, groups) then
    return output
  end
  args.weight = weight
  local axes = window_geometry.compute_axes(rank, args, { table.unpack(weight.shape, 3) }, output.shape)
  return convolve_patches(input:dim() > rank + 1 and input or input:unsqueeze(1), args, axes):reshape(
    output.shape
  )
end

---Returns a function from the input's projection and the states to the next states.
---@type table<string, fun(simulation: shears.compile.Simulation, args: table): function>
local CELLS = {}

function CELLS.rnn(simulation, args)
  local project = simulation:create_linear(args.weight_hh, args.bias_hh)
  return function(projection, hidden)
    return ops[args.nonlinearity or "tanh"](projection + project(hidden))
  end
end

function CELLS.lstm(simulation, args)
  local project = simulation:create_linear(args.weight_hh, args.bias_hh)
  local project_output = args.weight_hr and simulation:create_linear(args.weight_hr)
  return function(projection, hidden, cell)
    local gates = (projection + project(hidden)):chunk(4, 2)
    cell = gates[2]:sigmoid() * cell + gates[1]:sigmoid() * gates[3]:tanh()
    hidden = gates[4]:sigmoid() * cell:tanh()
    return project_output and project_output(hidden) or hidden, cell
  end
end

function CELLS.gru(simulation, args)
  local project = simulation:create_linear(args.weight_hh, args.bias_hh)
  return function(projection, hidden)
    local inputs, states = projection:chunk(3, 2), project(hidden):chunk(3, 2)
    local reset, update = (inputs[1] + states[1]):sigmoid(), (inputs[2] + states[2]):sigmoid()
    local retained = args.linear_before_reset == false and project(reset * hidden):chunk(3, 2)[3]
      or reset * states[3]
    local candidate = (inputs[3] + retained):tanh()
    return candidate + update * (hidden - candidate)
  end
end

for name, create_cell in pairs(CELLS) do
  RULES[name] = function(simulation, args)
    local is_int8 = simulation:is_int8_weight(args.weight_ih) or simulation:is_int8_weight(args.weight_hh)
    if not (is_int8 or simulation:is_int8_weight(args.weight_hr)) or args.input:numel() == 0 then
      return nil
    end
    local step_count, batch_size = table.unpack(args.input.shape)
    local projections = simulation:create_linear(args.weight_ih, args.bias_ih)(args.input)
    local run_cell, outputs = create_cell(simulation, args), {}
    local states = { args.hidden or ops.full({ batch_size, args.weight_hh.shape[2] }, 0.0) }
    if name == "lstm" then
      states[2] = args.cell or ops.full({ batch_size, args.weight_hh.shape[1] // 4 }, 0.0)
    end
    for count = 1, step_count do
      local step = args.reverse and step_count + 1 - count or count
      local next_states = { run_cell(projections[step], table.unpack(states)) }
      local is_running = args.lengths and args.lengths:ge(step):unsqueeze(2)
      outputs[step] = (is_running and ops.where(is_running, next_states[1], 0) or next_states[1]):unsqueeze(1)
      for index, state in ipairs(next_states) do
        states[index] = is_running and ops.where(is_running, state, states[index]) or state
      end
    end
    return ops.cat(outputs, 1), table.unpack(states)
  end
end

---@param simulation shears.compile.Simulation?
---@return shears.ScopeGuard
local function activate(simulation)
  local guard = scope_guard.new()
  guard:set(job.locals, "simulation", simulation)
  return guard
end

core.set_hook("intercept", function(name, args)
  local simulation, rule = job.locals.simulation, RULES[core.operators[name].lowering] or RULES[name]
  if simulation and rule and (simulation.is_traced or not tracer.get_recorder()) then
    local _ <close> = activate(nil)
    return rule(simulation, args, name)
  end
end)

---Simulates `precision` in `model` until the returned value is closed. A weight that the model has quantized
---itself is left alone.
---@param model shears.Module
---@param precision shears.Precision
---@param error_prefix string
---@param is_traced boolean? a trace records the rounding; by default it records the model as it is
---@return shears.ScopeGuard
return function(model, precision, error_prefix, is_traced)
  local entries = slots.list(model)
  local precision_by_name = precisions.resolve(precision, arrays.pluck(entries, "name"), error_prefix)
  local simulation = setmetatable({ slots = {}, is_int8 = setmetatable({}, { __mode = "k" }) }, Simulation)
  simulation.is_traced = is_traced
  for _, entry in ipairs(entries) do
    local parts = entry.slot:get_parts()
    local is_quantized = parts.quantizer or not parts.originals[1]:is_floating_point()
    if precision_by_name[entry.name] == "int8" and not (parts.is_buffer or is_quantized) then
      table.insert(simulation.slots, entry.slot)
    end
  end
  local guard = activate(simulation)
  guard:add(core.stop_intercepting)
  core.start_intercepting()
  return guard
end
