-- Lowers recurrent layers. One product projects the inputs of all time steps; each step is then a product
-- with the state and one instruction for the cell.
local data_movement = require "shears.compile.data_movement"
local layers = require "shears.compile.layers"
local view = require "shears.compile.view"

---@type table<string, shears.compile.Rule>
local rules = {}

---Maps the input projection and the previous states to the next states.
---@alias shears.compile.Cell fun(projection: shears.compile.View, ...: shears.compile.View): shears.compile.View[]

---@param program shears.compile.Program
---@param args table
---@param projection shears.compile.View [steps, batch, gates * units]
---@param states shears.compile.View[] the hidden state first
---@param cell shears.compile.Cell
---@return shears.compile.View[] results the outputs of all steps, then the last states
local function unroll(program, args, projection, states, cell)
  local steps, outputs = projection.shape[1], {}
  program:check_capacity(2 * steps)
  for count = 1, steps do
    local step = args.reverse and steps + 1 - count or count
    local next_states = cell(view.select(projection, 1, step), table.unpack(states))
    local output = next_states[1]
    if args.lengths then
      local is_running = view.insert(program:binary("ge", args.lengths, step), 2)
      output = program:select(is_running, output, 0)
      for index, state in ipairs(states) do
        next_states[index] = program:select(is_running, next_states[index], state)
      end
    end
    outputs[step], states = view.insert(output, 1), next_states
  end
  return { data_movement.concat(program, outputs, 1), table.unpack(states) }
end

---@param program shears.compile.Program
---@param state shears.compile.View?
---@param args table
---@param width integer
---@return shears.compile.View
local function get_initial_state(program, state, args, width)
  return program:make_dense(state or view.expand(view.from_operand(0), { args.input.shape[2], width }), 2)
end

---Multiplies the input by `weight_ih`, and adds both biases.
---@param program shears.compile.Program
---@param args table
---@return shears.compile.View
local function project_input(program, args)
  local bias = args.bias_ih and args.bias_hh and program:binary("add", args.bias_ih, args.bias_hh)
  return layers.linear(program, args.input, args.weight_ih, bias or args.bias_ih or args.bias_hh)
end

function rules.rnn(program, args)
  local states = { get_initial_state(program, args.hidden, args, args.weight_hh.shape[2]) }
  return unroll(program, args, project_input(program, args), states, function(projection, hidden)
    local gates = program:binary("add", layers.linear(program, hidden, args.weight_hh), projection)
    return { program:unary(args.nonlinearity, gates) }
  end)
end

function rules.lstm(program, args)
  local units = args.weight_hh.shape[1] // 4
  local states = {
    get_initial_state(program, args.hidden, args, args.weight_hh.shape[2]),
    get_initial_state(program, args.cell, args, units),
  }
  return unroll(program, args, project_input(program, args), states, function(projection, hidden, cell)
    local gates = program:binary("add", layers.linear(program, hidden, args.weight_hh), projection)
    local output = program:emit {
      opcode = "lstm",
      output = view.allocate_like(cell, 2 * units),
      gates = gates,
      cell = cell,
    }
    hidden = view.narrow(output, 2, 1, units)
    hidden = args.weight_hr and layers.linear(program, hidden, args.weight_hr) or hidden
    return { hidden, view.narrow(output, 2, units + 1, units) }
  end)
end

---The GRU variant that applies the reset gate before the recurrent product, which is ONNX's default.
---@param program shears.compile.Program
---@param args table
---@param units integer
---@return shears.compile.Cell
local function create_reset_first_cell(program, args, units)
  local function add_product(projection, state, first, count)
    local product = layers.linear(program, state, view.narrow(args.weight_hh, 1, first, count))
    return program:binary("add", product, view.narrow(projection, 2, first, count))
  end
  return function(projection, hidden)
    local gates = program:unary("sigmoid", add_product(projection, hidden, 1, 2 * units))
    local reset = program:binary("mul", view.narrow(gates, 2, 1, units), hidden)
    local candidate = program:unary("tanh", add_product(projection, reset, 2 * units + 1, units))
    local retained =
      program:binary("mul", view.narrow(gates, 2, units + 1, units), program:binary("sub", hidden, candidate))
    return { program:binary("add", candidate, retained) }
  end
end

function rules.gru(program, args)
  local units = args.weight_hh.shape[2]
  local states = { get_initial_state(program, args.hidden, args, units) }
  if not args.linear_before_reset then
    local cell = create_reset_first_cell(program, args, units)
    return unroll(program, args, project_input(program, args), states, cell)
  end
  local projections = layers.linear(program, args.input, args.weight_ih, args.bias_ih)
  return unroll(program, args, projections, states, function(projection, hidden)
    local instruction = { opcode = "gru", output = view.allocate(hidden.shape), hidden = hidden }
    instruction.input_projection = projection
    instruction.hidden_projection = layers.linear(program, hidden, args.weight_hh, args.bias_hh)
    return { program:emit(instruction) }
  end)
end

return rules
