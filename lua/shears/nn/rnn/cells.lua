-- RNNCell, GRUCell and LSTMCell: one step of one recurrent layer.
local arguments = require "shears.base.arguments"
local ops = require("shears.core").ops
local rnn_base = require "shears.nn.rnn.base"

local settings = rnn_base.SETTINGS

---@param self shears.Recurrent
---@param args table<string, any>
local function setup(self, args)
  rnn_base.add_unit(self, "", args.input_size, args)
end

---@param name string
---@param operator "rnn"|"gru"|"lstm"
---@param last_setting shears.Parameter?
---@return any
local function define_cell(name, operator, last_setting)
  local parameters = { settings.input_size, settings.hidden_size, settings.bias, last_setting }
  local class = rnn_base.define(name, operator, parameters, setup)
  local parse = arguments.create_parser(name, { { "input", "tensor" }, { "hx", "tensor|array?" } })

  ---Internal.
  ---@return string[]
  function class:list_suffixes()
    return { "" }
  end

  ---@param ... any input, of [batch, features] or [features]; and the state, which is `{h, c}` for an LSTM
  ---@return shears.Tensor ... h, and for an LSTM c
  function class:forward(...)
    local args, unit = parse(...), rnn_base.read_units(self)[1]
    local input = args.input
    local shape = rnn_base.check_input(self, input, unit, 2)
    if #shape == 2 then
      unit.hidden, unit.cell = table.unpack(rnn_base.check_states(self, args.hx, unit, { shape[1] }))
      return select(2, rnn_base.run_unit(self, unit, ops.unsqueeze(input, 1)))
    end
    local states = rnn_base.check_states(self, args.hx, unit, {})
    unit.hidden, unit.cell = table.unpack(rnn_base.map_tensors(states, "unsqueeze", 1))
    states = { select(2, rnn_base.run_unit(self, unit, input:unsqueeze(1):unsqueeze(1))) }
    return table.unpack(rnn_base.map_tensors(states, "squeeze", 1))
  end

  return class
end

return {
  ---One step of a simple recurrent layer.
  RNNCell = define_cell("RNNCell", "rnn", settings.nonlinearity),
  ---One step of a GRU.
  GRUCell = define_cell("GRUCell", "gru", settings.linear_before_reset),
  ---One step of an LSTM.
  LSTMCell = define_cell("LSTMCell", "lstm"),
}
