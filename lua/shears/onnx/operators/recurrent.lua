-- LSTM, GRU and RNN.
local arguments = require "shears.base.arguments"
local errors = require "shears.base.errors"
local gate_order = require "shears.onnx.gate_order"
local ops = require("shears.core").ops
local stack = require("shears.tensor").functions.stack

---The activations that ONNX allows in a cell: the function, and its default alpha and beta.
local ACTIVATIONS = {
  sigmoid = { ops.sigmoid },
  tanh = { ops.tanh },
  relu = { ops.relu },
  softplus = { ops.softplus },
  leakyrelu = { ops.leaky_relu, 0.01 },
  elu = { ops.elu, 1 },
  softsign = {
    function(x)
      return x / (x:abs() + 1)
    end,
  },
  hardsigmoid = {
    function(x, alpha, beta)
      return (x * alpha + beta):clamp(0, 1)
    end,
    0.2,
    0.5,
  },
}

local DEFAULT_ACTIVATIONS =
  { LSTM = { "sigmoid", "tanh", "tanh" }, GRU = { "sigmoid", "tanh" }, RNN = { "tanh" } }

---Sets `a.functions` to the activations of each direction, and `a.is_fused` if the fused kernels support
---them.
---@param a table
---@return string? reason
local function parse_activations(a)
  local defaults, names = DEFAULT_ACTIVATIONS[a.kind], a.activations
  local alphas, betas = { table.unpack(a.activation_alpha or {}) }, { table.unpack(a.activation_beta or {}) }
  a.functions, a.is_fused = {}, a.clip == nil
  if a.kind == "RNN" and names and tostring(names[1]):lower() == "relu" then
    defaults, a.nonlinearity = { "relu" }, "relu"
  end
  for direction = 1, a.directions do
    a.functions[direction] = {}
    for index, default in ipairs(defaults) do
      local name = not names and default or tostring(names[(direction - 1) * #defaults + index]):lower()
      local spec = ACTIVATIONS[name]
      if not spec then
        return ("the activation %s is not supported"):format(name)
      end
      local alpha, beta = spec[2] and table.remove(alphas, 1), spec[3] and table.remove(betas, 1)
      a.functions[direction][index] = { name = name, alpha = alpha or spec[2], beta = beta or spec[3] }
      a.is_fused = a.is_fused and name == default
    end
  end
end

---One step of each cell type. `x` is the input projection, and `activate(index, value)` applies an
---activation.
---@type table<string, fun(a: table, args: table, activate: function, x: shears.Tensor, h: any, c: any): any, any>
local STEPS = {}

function STEPS.RNN(_, args, activate, x, h)
  return activate(1, x + ops.linear(h, args.weight_hh, args.bias_hh)), nil
end

function STEPS.GRU(a, args, activate, x, h)
  local from_input, from_state = x:chunk(3, 2), ops.linear(h, args.weight_hh, args.bias_hh):chunk(3, 2)
  local reset, update = activate(1, from_input[1] + from_state[1]), activate(1, from_input[2] + from_state[2])
  local recurrent = a.linear_before_reset ~= 0 and reset * from_state[3]
    or ops.linear(reset * h, args.weight_hh, args.bias_hh):chunk(3, 2)[3]
  return (1 - update) * activate(2, from_input[3] + recurrent) + update * h, nil
end

function STEPS.LSTM(_, args, activate, x, h, c)
  local sums = (x + ops.linear(h, args.weight_hh, args.bias_hh)):chunk(4, 2)
  local function compute_gate(sum, peephole, cell)
    return activate(1, args.peepholes and sum + args.peepholes[peephole] * cell or sum)
  end
  c = compute_gate(sums[2], 3, c) * c + compute_gate(sums[1], 1, c) * activate(2, sums[3])
  return compute_gate(sums[4], 2, c) * activate(3, c, true), c
end

---Runs one direction step by step, for what the fused kernels lack: peepholes, clipping and other
---activations.
---@param a table
---@param args table the arguments of the fused operator
---@param functions table[]
---@return shears.Tensor, shears.Tensor, shears.Tensor?
local function run_unfused(a, args, functions)
  local function activate(index, value, is_unclipped)
    local activation = functions[index]
    value = a.clip and not is_unclipped and value:clamp(-a.clip, a.clip) or value
    return ACTIVATIONS[activation.name][1](value, activation.alpha, activation.beta)
  end
  local inputs = ops.linear(args.input, args.weight_ih, args.bias_ih)
  if inputs:numel() == 0 then
    errors.raise_expected("input 1", "at least one step and one sample", args.input)
  end
  local zeros = ops.full({ inputs.shape[2], args.weight_hh.shape[2] }, 0.0)
  local h, c, outputs = args.hidden or zeros, args.cell or zeros, {}
  for count = 1, #inputs do
    local step = args.reverse and #inputs + 1 - count or count
    local new_h, new_c = STEPS[a.kind](a, args, activate, inputs[step], h, c)
    local is_active = args.lengths and args.lengths:ge(step):unsqueeze(2)
    outputs[step] = is_active and ops.where(is_active, new_h, 0) or new_h
    h = is_active and ops.where(is_active, new_h, h) or new_h
    c = is_active and new_c and ops.where(is_active, new_c, c) or new_c
  end
  return stack(outputs), h, c
end

---@param a table
---@param x shears.Tensor [steps, batch, features]
---@param weights table[] the weights of each direction, in PyTorch's gate order
---@param extra table lengths, hidden, cell and peepholes
---@return shears.Tensor, shears.Tensor, shears.Tensor?
local function run_directions(a, x, weights, extra)
  local outputs, hiddens, cells = {}, {}, {}
  for direction, args in ipairs(weights) do
    args.input, args.lengths, args.reverse = x, extra.lengths, direction == 2 or a.direction == "reverse"
    args.hidden, args.cell = extra.hidden and extra.hidden[direction], extra.cell and extra.cell[direction]
    if a.is_fused and not extra.peepholes then
      args.nonlinearity = a.nonlinearity
      args.linear_before_reset = a.linear_before_reset and a.linear_before_reset ~= 0
      outputs[direction], hiddens[direction], cells[direction] = ops[a.kind:lower()](args)
    else
      args.peepholes = extra.peepholes and extra.peepholes[direction]:unflatten(1, { 3, -1 })
      outputs[direction], hiddens[direction], cells[direction] = run_unfused(a, args, a.functions[direction])
    end
  end
  return stack(outputs, 2), stack(hiddens), cells[1] and stack(cells)
end

---@param a table
---@param x shears.Tensor
---@param layer shears.Module
---@param extra table
---@return shears.Tensor, shears.Tensor, shears.Tensor?
local function run_layer(a, x, layer, extra)
  local state = extra.hidden
  if a.kind == "LSTM" and (extra.hidden or extra.cell) then
    local zeros = not (extra.hidden and extra.cell) and ops.full((extra.hidden or extra.cell).shape, 0.0)
    state = { extra.hidden or zeros, extra.cell or zeros }
  end
  local y, last = layer(x, state, extra.lengths)
  y = y:unflatten(3, { a.directions, -1 }):transpose(2, 3)
  if a.kind == "LSTM" then
    return y, last[1], last[2]
  end
  return y, last, nil
end

---@param a table
---@param ... any X, W, R, B, sequence_lens, initial_h, initial_c, P
---@return shears.Tensor, shears.Tensor, shears.Tensor?
local function run(a, ...)
  local x, weight, recurrent_weight, bias, lengths, hidden, cell, peepholes = ...
  local function to_layout(tensor)
    return tensor and a.layout ~= 0 and tensor:transpose(1, 2) or tensor
  end
  local extra =
    { lengths = lengths, hidden = to_layout(hidden), cell = to_layout(cell), peepholes = peepholes }
  local y
  if not arguments.is_module(weight) then
    y, hidden, cell =
      run_directions(a, to_layout(x), gate_order.from_onnx(a, weight, recurrent_weight, bias), extra)
  elseif a.is_fused and not peepholes then
    y, hidden, cell = run_layer(a, to_layout(x), weight, extra)
  else
    y, hidden, cell = run_directions(a, to_layout(x), gate_order.from_layer(weight), extra)
  end
  if lengths then -- ONNX Runtime returns a zero state for an empty sequence
    local is_nonempty = lengths:gt(0):unsqueeze(2)
    hidden, cell = hidden * is_nonempty, cell and cell * is_nonempty
  end
  return a.layout ~= 0 and y:movedim(3, 1) or y, to_layout(hidden), to_layout(cell)
end

---@param kind string
---@param extra_attribute shears.Parameter?
---@return shears.onnx.Definition
local function define_rnn(kind, extra_attribute)
  return {
    inputs = { 3, kind == "LSTM" and 8 or 6 },
    ranks = { { 3, 3 }, { 3, 3 }, { 3, 3 }, { 2, 2 }, { 1, 1 }, { 3, 3 }, { 3, 3 }, { 2, 2 } },
    outputs = kind == "LSTM" and 3 or 2,
    attributes = {
      { "activation_alpha", "array?", field = "floats" },
      { "activation_beta", "array?", field = "floats" },
      { "activations", "array?", field = "strings" },
      { "clip", "positive?" },
      { "direction", { "forward", "reverse", "bidirectional" }, "forward" },
      { "hidden_size", "size?" },
      { "layout", "count", 0 },
      extra_attribute,
    },
    prepare = function(a)
      a.kind, a.directions = kind, a.direction == "bidirectional" and 2 or 1
      return (a.input_forget or 0) ~= 0 and "input_forget is not supported" or parse_activations(a)
    end,
    run = run,
  }
end

return {
  LSTM = define_rnn("LSTM", { "input_forget", "count", 0 }),
  GRU = define_rnn("GRU", { "linear_before_reset", "count", 0 }),
  RNN = define_rnn "RNN",
}
