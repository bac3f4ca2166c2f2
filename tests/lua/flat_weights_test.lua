-- An RNN uses its current effective weights after any change to them.
local lu = require "luaunit"
local rnn_base = require "shears.nn.rnn.base"
local sh = require "shears"

local temp_directory = dofile "tests/lua/temp_directory.lua"
local support = dofile "tests/lua/support.lua"
local nn, parametrize = sh.nn, sh.parametrize

local tests = {}

local function get_parameter_names(module)
  local names = {}
  for name in module:named_parameters() do
    table.insert(names, name)
  end
  return names
end

local function count_flat_parameters(rnn)
  local count = 0
  for _, weight in ipairs(rnn:flat_weights()) do
    for _, parameter in ipairs(rnn:parameters()) do
      count = count + (rawequal(weight, parameter) and 1 or 0)
    end
  end
  return count
end

function tests.test_pruned_weight_keeps_index()
  local lstm = nn.LSTM(3, 4)
  sh.prune.l1_unstructured(lstm, "weight_ih_l0", 0.5)
  lu.assertEquals(
    get_parameter_names(lstm),
    { "weight_ih_l0_orig", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0" }
  )
  lu.assertEquals(lstm:flat_weight_names(), { "weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0" })
  lu.assertEquals(count_flat_parameters(lstm), 3)
  lu.assertEquals(lstm:flat_weights()[1]:eq(0):sum():item(), 24)
  sh.prune.remove(lstm, "weight_ih_l0")
  lu.assertEquals(count_flat_parameters(lstm), 4)
end

function tests.test_normalized_weight_keeps_index()
  local lstm = sh.weight_norm(nn.LSTM(3, 4), "weight_ih_l0")
  lu.assertEquals(
    get_parameter_names(lstm),
    { "weight_ih_l0_g", "weight_ih_l0_v", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0" }
  )
  lu.assertEquals(count_flat_parameters(lstm), 3)
  sh.remove_weight_norm(lstm, "weight_ih_l0")
  lu.assertEquals(count_flat_parameters(lstm), 4)
end

local Doubled = nn.Module:extend "Doubled"

function Doubled:forward(weight)
  self.call_count = (self.call_count or 0) + 1
  return weight * 2
end

function Doubled.right_inverse(_, weight)
  return weight / 2
end

local function check_weight_changes(kind, options)
  local x = sh.randn(7, 2, 3)
  local rnn, key = nn[kind](3, 5, options), "weight_hh_l0"
  local previous = rnn(x)

  -- The reference layer is created for each check, so it has no cached weights.
  local function check_output(step_name, expects_change)
    local reference, weights = nn[kind](3, 5, options), rnn:flat_weights()
    for i, name in ipairs(rnn:flat_weight_names()) do
      reference[name] = weights[i]:detach()
    end
    local link = rnn.parametrizations and rnn.parametrizations[key][1] or { call_count = 0 }
    local call_count, y = link.call_count, rnn(x)
    lu.assertEquals(link.call_count - call_count, rnn.parametrizations and 1 or 0, step_name)
    support.assert_same(y, (reference(x)))
    lu.assertEquals(not y:equal(previous), expects_change, step_name)
    previous = y
  end

  parametrize.register_parametrization(rnn, key, Doubled())
  check_output("register", false)
  local saved_state = sh.deepcopy(rnn:state_dict())
  rnn(x):sum():backward()
  sh.optim.SGD(rnn:parameters(), { lr = 0.1 }):step()
  check_output("step", true)
  rnn[key] = sh.randn(rnn[key].shape)
  check_output("assign", true)
  rnn:load_state_dict(saved_state)
  check_output("load", true)
  sh.prune.l1_unstructured(rnn, key, 0.5)
  check_output("prune", true)
  rnn = sh.deepcopy(rnn)
  check_output("copy", false)
  local directory <close> = temp_directory.create()
  sh.save(rnn, directory:path "rnn.shears")
  rnn = sh.load(directory:path "rnn.shears")
  check_output("save and load", false)
  parametrize.remove_parametrizations(rnn, key, false)
  check_output("remove the chain", true)
  sh.prune.remove(rnn, key)
  check_output("remove the mask", false)
  rnn[key]:detach():narrow(1, 1, 1):fill_(1)
  check_output("write through a view", true)
  rnn[key].data = rnn[key]:detach():t():contiguous():t()
  check_output("other strides", false)
  rnn[key] = nn[kind](3, 5, options)[key]
  check_output("tie", true)
end

function tests.test_output_follows_weight_changes()
  check_weight_changes("RNN", {})
  check_weight_changes("GRU", { bidirectional = true })
  check_weight_changes("LSTM", { num_layers = 2, proj_size = 2 })
end

function tests.test_weights_support_subclasses_and_float16()
  local Pair = sh.Tensor:extend "Pair"
  function Pair:init(a, b)
    self.a, self.b = a, b
  end
  function Pair.tensor_flatten()
    return { "a", "b" }
  end
  function Pair.tensor_unflatten(inner)
    return Pair(inner.a, inner.b)
  end
  function Pair:dense()
    return self.a + self.b
  end
  local gru, x = nn.GRU(2, 3), sh.randn(4, 1, 2)
  local half = gru.weight_hh_l0:detach():to "float16"
  gru.weight_hh_l0 = half:float()
  local expected = gru(x)
  gru.weight_hh_l0 = nn.Parameter(half, false)
  support.assert_same(gru(x), expected)
  for _, key in ipairs { "weight_ih_l0", "weight_hh_l0" } do
    gru[key] = nn.Parameter(Pair(gru[key]:detach() / 2, gru[key]:detach() / 2))
  end
  support.assert_same(gru(x), expected)
  gru(x):sum():backward()
  lu.assertNotNil(gru.weight_hh_l0.b.grad)
end

function tests.test_inlined_trace_reads_slots_not_packed_weights()
  local lstm = nn.LSTM(3, 4, { num_layers = 2, bidirectional = true, proj_size = 2 })
  local traced = sh.trace(lstm, { example = sh.randn(5, 2, 3), inline = true })
  sh.prune.l1_unstructured(lstm, "weight_hh_l1", 0.5)
  local x = sh.randn(7, 3, 3)
  support.assert_same(traced(x), (lstm(x)))
end

function tests.test_chain_runs_once_for_all_cell_steps()
  local Loop = nn.Module:extend "Loop"
  function Loop:forward(x)
    local h
    for step = 1, #x do
      h = self.cell(x[step], h)
    end
    return h
  end
  local loop, link = Loop(), Doubled()
  loop.cell = parametrize.register_parametrization(nn.GRUCell(2, 3), "weight_hh", link)
  link.call_count = 0
  loop(sh.randn(9, 1, 2))
  lu.assertEquals(link.call_count, 1)
end

function tests.test_weights_are_repacked_only_after_change()
  local cell = nn.RNNCell(4, 4)
  local function get_panels()
    return rnn_base.read_units(cell)[1].panels
  end
  local first = get_panels()
  cell:eval()
  cell.weight_hh = nn.Parameter(cell.weight_hh) -- another slot, with the same elements
  lu.assertIs(get_panels(), first)
  cell.weight_hh:detach():add_(1)
  local second = get_panels()
  lu.assertNotIs(second, first)
  cell.weight_hh = nn.Parameter(cell.weight_hh:t())
  lu.assertNotIs(get_panels(), second)
end

function tests.test_cell_reads_plain_field_that_replaces_slot()
  local cell, input, state = nn.GRUCell(2, 3), sh.randn(1, 2), sh.randn(1, 3)
  local reference = sh.deepcopy(cell)
  cell(input, state)
  for _, key in ipairs { "weight_hh", "bias_ih" } do
    local value = sh.randn(cell[key].shape)
    cell[key] = nil
    cell[key], reference[key] = value, value
    support.assert_same(cell(input, state), reference(input, state))
  end
  cell.weight_ih = nil
  support.assert_fails("GRUCell: weight_ih: expected a tensor, got nil", cell, input, state)
end

function tests.test_cell_reads_slot_that_link_replaces_during_call()
  local cell, input = nn.RNNCell(2, 3), sh.randn(1, 2)
  local reference, bias = sh.deepcopy(cell), sh.randn(3)
  reference.bias_hh = bias
  parametrize.register_parametrization(cell, "weight_ih", function(weight)
    cell.bias_hh = nn.Parameter(bias)
    collectgarbage() -- frees the slot that the flat weights had resolved
    collectgarbage()
    return weight
  end)
  support.assert_same(cell(input), reference(input))
end

function tests.test_cache_is_freed_with_layer()
  local function get_used_bytes()
    for _ = 1, 3 do
      collectgarbage()
    end
    return (sh.memory())
  end
  local before = get_used_bytes()
  do
    local lstm = nn.LSTM(3, 40)
    parametrize.register_parametrization(lstm, "weight_hh_l0", function(weight)
      return weight / lstm.hidden_size
    end)
    lstm(sh.randn(2, 1, 3))
  end
  lu.assertTrue(get_used_bytes() <= before)
end

return tests
