-- Recurrent layers: closed-form results, lengths, dropout and errors. tests/parity compares them with PyTorch.
local lu = require "luaunit"
local sh = require "shears"

local support = dofile "tests/lua/support.lua"
local assert_close, assert_same, assert_fails =
  support.assert_close, support.assert_same, support.assert_fails
local nn, utils = sh.nn, sh.nn.utils.rnn

local tests = {}

local function fill_weights(module, value)
  for _, name in ipairs(module:flat_weight_names()) do
    module[name] = sh.full(module[name].shape, value)
  end
  return module
end

function tests.test_rnn_relu_with_unit_weights_accumulates_input()
  local x = sh.tensor { { 1 }, { 2 }, { -5 }, { 4 } }
  local rnn = fill_weights(nn.RNN(1, 1, { nonlinearity = "relu", bias = false, bidirectional = true }), 1.0)
  local y, h = rnn(x)
  assert_same(y, { { 1, 3 }, { 3, 2 }, { 0, 0 }, { 4, 4 } })
  assert_same(h, { { 4 }, { 3 } })
  rnn = fill_weights(nn.RNN(1, 1, { nonlinearity = "relu", bias = false, reverse = true }), 1.0)
  assert_same(rnn(x), { { 3 }, { 2 }, { 0 }, { 4 } })
end

function tests.test_cell_zero_weights_halve_state()
  local h, c = fill_weights(nn.LSTMCell(1, 1), 0.0)(sh.ones(1), { sh.ones(1), sh.tensor { 2 } })
  assert_close(c, { 1 })
  assert_close(h, { 0.5 * (math.exp(2) - 1) / (math.exp(2) + 1) })
  assert_close(fill_weights(nn.GRUCell(1, 1), 0.0)(sh.ones(1), sh.tensor { 3 }), { 1.5 })
end

function tests.test_cell_steps_match_layer()
  local lstm, cell, x = nn.LSTM(3, 21), nn.LSTMCell(3, 21), sh.randn(4, 2, 3)
  for _, name in ipairs(cell:flat_weight_names()) do
    cell[name] = lstm[name .. "_l0"]
  end
  local y, state = lstm(x), {}
  for step = 1, 4 do
    state = { cell(x[step], state) }
    assert_close(state[1], y[step])
  end
end

function tests.test_rnn_padding_affects_neither_outputs_nor_gradients()
  for _, class_name in ipairs { "RNN", "GRU", "LSTM" } do
    local rnn, short = nn[class_name](2, 5, { num_layers = 2, bidirectional = true }), sh.randn(2, 2)
    local unpadded_output = rnn(short)
    unpadded_output:sum():backward()
    local expected = rnn.weight_ih_l0.grad
    rnn:zero_grad()

    local padded = utils.pad_sequence(
      { sh.randn(0, 2), short, sh.randn(4, 2) },
      { padding_value = math.huge }
    )
    local y = rnn(padded:requires_grad_(), { lengths = { 0, 2, 4 } })
    y:select(2, 2):sum():backward()
    assert_close(y:select(2, 2), sh.cat { unpadded_output, sh.zeros(2, 10) })
    assert_same(y:select(2, 1), sh.zeros(4, 10))
    assert_close(rnn.weight_ih_l0.grad, expected)
    assert_same(padded.grad:narrow(1, 3, 2), sh.zeros(2, 3, 2))
  end
end

function tests.test_rnn_empty_sequence_returns_initial_state()
  local gru, h = nn.GRU(2, 3), sh.randn(1, 2, 3)
  assert_same(select(2, gru(sh.randn(4, 2, 2), h, { lengths = { 0, 0 } })), h)
  assert_same(select(2, gru(sh.randn(0, 2, 2), h)), h)
  lu.assertEquals(tostring(gru(sh.randn(4, 0, 2)).shape), tostring(sh.zeros(4, 0, 3).shape))
end

function tests.test_rnn_output_supports_inplace_modification()
  local rnn, x = nn.RNN(2, 3), sh.randn(4, 2, 2)
  rnn(x):mul(2):sum():backward()
  local expected = rnn.weight_hh_l0.grad
  rnn:zero_grad()
  rnn(x):mul_(2):sum():backward()
  assert_same(rnn.weight_hh_l0.grad, expected)
end

function tests.test_rnn_dropout_applies_between_layers_in_training()
  local rnn = fill_weights(nn.RNN(1, 1, 2, "relu", false, { dropout = 0.75 }), 1.0)
  local x = sh.ones(1, 4000, 1)
  sh.manual_seed(1)
  local y, h = rnn(x)
  assert_same(y:unique(), { 0, 4 })
  assert_close(y:mean(), 1, 0.1)
  assert_same(h[1], x[1])
  assert_same(rnn:eval()(x), x)
end

function tests.test_rnn_reports_prunable_names_layout_and_sizes()
  local lstm = nn.LSTM(3, 4, { proj_size = 2 })
  lu.assertEquals(lstm:prunable_names(), { "weight_ih_l0", "weight_hh_l0", "weight_hr_l0" })
  lu.assertEquals(lstm:weight_layout "weight_hh_l0", { gates = 4 })
  lu.assertNil(lstm:weight_layout "weight_hr_l0")
  lu.assertEquals(nn.GRUCell(3, 4):weight_layout "weight_ih", { gates = 3 })

  local gru, smaller, x = nn.GRU(3, 4), nn.GRU(2, 3), sh.randn(5, 1, 2)
  gru(sh.randn(5, 1, 3))
  for _, name in ipairs(gru:flat_weight_names()) do
    gru[name].data = smaller[name]:detach()
  end
  assert_same(gru(x), (smaller(x)))
  gru:refresh_sizes()
  lu.assertEquals(tostring(gru), "GRU(2, 3)")
end

function tests.test_rnn_tostring_shows_non_default_settings()
  lu.assertEquals(tostring(nn.LSTM(3, 4, 2, { proj_size = 2 })), "LSTM(3, 4, num_layers=2, proj_size=2)")
  lu.assertEquals(tostring(nn.RNNCell(3, 4, false, "relu")), "RNNCell(3, 4, bias=false, nonlinearity=relu)")
end

function tests.test_rnn_init_rejects_invalid_settings()
  assert_fails("LSTM: hidden_size: expected an integer of 1 or more, got 0", nn.LSTM, 3, 0)
  assert_fails("proj_size: expected less than the hidden_size of 4, got 4", nn.LSTM, 3, 4, { proj_size = 4 })
  assert_fails('unknown option "proj_size"', nn.GRU, 3, 4, { proj_size = 2 })
  assert_fails('expected one of "tanh", "relu"', nn.RNN, 3, 4, 1, "gelu")
  assert_fails(
    "cannot be combined with bidirectional",
    nn.GRU,
    3,
    4,
    { bidirectional = true, reverse = true }
  )
end

function tests.test_rnn_forward_rejects_invalid_arguments()
  local lstm, x, h = nn.LSTM(3, 4), sh.zeros(5, 2, 3), sh.zeros(1, 2, 4)
  assert_fails("LSTM: expected an input whose last size is 3", lstm, sh.zeros(5, 2, 4))
  assert_fails("LSTM: input: expected rank 2 or 3", lstm, sh.zeros(3))
  assert_fails("LSTM: input: expected a float type, got int64", lstm, x:long())
  assert_fails("LSTM: input: expected a tensor", lstm, { x, x })
  assert_fails("LSTM: hx: expected an array of two tensors, {h, c}", lstm, x, h)
  assert_fails("LSTM: hx[2]: expected a float tensor of shape [1, 2, 4]", lstm, x, { h, h[1] })
  assert_fails("GRU: hx: expected a float tensor of shape [1, 2, 4]", nn.GRU(3, 4), x, { h, h })
  assert_fails("LSTM: lengths: expected 2 integers, one for each sequence", lstm, x, { lengths = { 5 } })
  assert_fails("lengths: expected 0 to 5 steps, got 6 for sequence 2", lstm, x, { lengths = { 5, 6 } })
  assert_fails(
    "lengths cannot be combined with a PackedSequence",
    lstm,
    utils.pack_padded_sequence(x, { 5, 2 }),
    { lengths = { 5, 2 } }
  )
  assert_fails("GRUCell: hx: expected a float tensor of shape [2, 4]", nn.GRUCell(3, 4), x[1], h)
  lstm.weight_hh_l0 = nn.Parameter(sh.zeros(15, 4))
  assert_fails("LSTM: weight_hh_l0: expected a float matrix with 4 * hidden_size rows", lstm, x)
end

function tests.test_packing_rejects_invalid_arguments()
  local x, pack = sh.zeros(5, 2, 3), utils.pack_padded_sequence
  assert_fails("expected descending order, or {enforce_sorted = false}", pack, x, { 2, 5 })
  assert_fails("expected 1 to 5 steps, got 0 for sequence 2", pack, x, { 2, 0 })
  assert_fails(
    "total_length: expected at least 4, got 3",
    utils.pad_packed_sequence,
    pack(x, { 4, 1 }),
    false,
    0,
    3
  )
  assert_fails("expected a PackedSequence", utils.pad_packed_sequence, x)
  assert_fails("sequences[2]: expected the shape [steps, 3]", utils.pad_sequence, { x[1], sh.zeros(2, 4) })
  local sizes = sh.tensor({ 3, 2 }, "int64")
  assert_fails("must not increase, got 3 after 2", utils.PackedSequence, x, sizes:flip(1))
  assert_fails("a row count equal to the sum of batch_sizes", utils.PackedSequence, x[1], sizes)
  assert_fails("a permutation of 0 to 2", utils.PackedSequence, x, sizes, sh.tensor({ 0, 1, 1 }, "int64"))
end

return tests
