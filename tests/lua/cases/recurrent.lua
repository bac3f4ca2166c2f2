-- Recurrent layers: 3 steps of 2 or 3 sequences, with 2 features and 3 units.
local sh = require "shears"

return function(make)
  local floats = make.floats
  local lengths = sh.tensor({ 2, 0, 3 }, "int64")

  local function make_case(gate_count, steps, batch, options, width)
    local rows = 3 * gate_count
    local weight_hh = floats(rows, width or 3) * 0.4
    return { floats(steps, batch, 2), floats(rows, 2) * 0.5, weight_hh, options }
  end

  local function make_full_case(gate_count, options, width)
    options.bias_ih, options.bias_hh = floats(3 * gate_count) * 0.3, floats(3 * gate_count) * 0.3
    options.hidden, options.lengths = floats(3, width or 3), lengths
    return make_case(gate_count, 3, 3, options, width)
  end

  return {
    rnn = {
      make_case(1, 3, 2),
      make_case(1, 1, 2, { nonlinearity = "relu" }),
      make_full_case(1, { reverse = true }),
    },
    gru = {
      make_case(3, 1, 2),
      make_full_case(3, { reverse = true }),
      make_full_case(3, { linear_before_reset = false }),
      make_case(3, 0, 2, { hidden = floats(2, 3) }),
    },
    lstm = {
      make_case(4, 1, 2),
      make_case(4, 3, 0),
      make_full_case(4, { cell = floats(3, 3) }),
      make_full_case(4, { reverse = true, weight_hr = floats(2, 3) }, 2),
    },
  }
end
