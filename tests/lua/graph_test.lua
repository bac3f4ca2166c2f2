local lu = require "luaunit"
local round_trip = require "round_trip"
local sh = require "shears"
local support = dofile "tests/lua/support.lua"

local nn, F = sh.nn, sh.nn.functional
local tests = {}

local function create_model(init, forward)
  local Net = nn.Module:extend "Net"
  Net.init, Net.forward = init, forward
  return Net()
end

local function create_small_net()
  return create_model(function(self)
    self.scale = nn.Parameter(sh.tensor { 2, 3 })
    self.fc = nn.Linear(6, 2)
  end, function(self, x)
    return self.fc(x:view(x.shape[1], -1)):clamp { min = -0.1 } * self.scale
  end)
end

local function list_node_kinds(module)
  local list = {}
  for index, node in ipairs(module.forward.nodes) do
    list[index] = node.name or node.kind
  end
  return table.concat(list, " ")
end

function tests.test_trace_records_layers_as_leaves_unless_inlined()
  local model, x = create_small_net(), sh.randn(4, 2, 3)
  local traced, inlined = sh.trace(model, { example = x }), sh.trace(model, { example = x, inline = true })
  lu.assertEquals(list_node_kinds(traced), "view module clamp slot mul")
  lu.assertEquals(list_node_kinds(inlined), "view slot slot linear clamp slot mul")
  support.assert_same(traced(x), model(x))
  support.assert_same(inlined(x), model(x))
  local node = traced.forward.nodes[2]
  lu.assertEquals(
    { node.module.path, node.results[1].shape, node.results[1].dtype },
    { "fc", { 4, 2 }, "float32" }
  )
  lu.assertStrMatches(node.where, ".*graph_test%.lua:%d+: ")
  lu.assertStrContains(tostring(traced), "%1 = view(%input1, {%input1.shape[1], -1})")
  lu.assertStrContains(tostring(traced), "%2 = self.fc(%1)")
end

function tests.test_graph_reads_current_slots_and_backpropagates()
  local model, x = create_small_net(), sh.randn(4, 2, 3)
  local traced = sh.trace(model, { example = x, inline = true })
  for _, name in ipairs { "scale", "fc.weight", "fc.bias" } do
    lu.assertIs(traced:get_parameter(name), model:get_parameter(name))
  end
  model.fc.weight = sh.ones(2, 6)
  sh.parametrize.register_parametrization(model, "scale", function(scale)
    return scale * 2
  end)
  support.assert_same(traced(x), model(x))
  local expected = sh.autograd.grad(model(x):sum(), model:parameters())
  traced(x):sum():backward()
  for index, parameter in ipairs(model:parameters()) do
    support.assert_same(parameter.grad, expected[index])
  end
end

function tests.test_trace_makes_size_arguments_symbolic()
  local function model(x)
    local batch, steps = x.shape[1], x.shape[2]
    local rows = x:reshape(batch * steps, 3) * (1 / batch)
    return rows, sh.zeros(2 * batch + 1), x:narrow(2, steps, 1)
  end
  local traced = sh.trace(model, { example = sh.randn(1, 4, 3) })
  local x = sh.randn(7, 5, 3)
  local expected, actual = { model(x) }, { traced(x) }
  for index = 1, 3 do
    support.assert_close(actual[index], expected[index])
  end
  support.assert_fails("expected size 3 in dimension 3 of input1, got 4", traced, sh.randn(1, 4, 4))
  support.assert_fails("a tensor of 3 dimensions", traced, sh.randn(1, 4))
end

function tests.test_trace_guards_size_that_bounds_loop()
  local traced = sh.trace(function(x)
    local sum = x[{ {}, 1 }]
    for step = 2, x.shape[2] do
      sum = sum + x[{ {}, step }]
    end
    return sum
  end, { example = sh.ones(1, 3) })
  support.assert_same(traced(sh.ones(2, 3)), { 3, 3 })
  support.assert_fails("at size 4 the model runs different operators at", traced, sh.ones(1, 5))
end

function tests.test_trace_batch_dims_couples_different_dimensions()
  local function model(x, h)
    return (x + h[1]):view(x.shape[1], 2)
  end
  local traced = sh.trace(
    model,
    { example = { sh.ones(1, 2), sh.ones(1, 1, 2) }, batch_dims = { input1 = 1, input2 = 2 } }
  )
  support.assert_same(traced(sh.ones(3, 2), sh.ones(1, 3, 2)), sh.full({ 3, 2 }, 2))
  support.assert_fails("expected size 3 in dimension 2 of input2", traced, sh.ones(3, 2), sh.ones(1, 2, 2))
end

function tests.test_trace_makes_mode_arguments_symbolic()
  local model = create_model(function(self)
    self.norm = nn.BatchNorm1d(100)
  end, function(self, x)
    return F.dropout(x, 0.5, self.training), self.norm(x)
  end)
  local traced = sh.trace(model, { example = sh.ones(1, 100) })
  local x = sh.ones(2, 100)
  lu.assertTrue(traced(x):eq(0):any():item())
  support.assert_close(model.norm.running_mean, sh.full({ 100 }, 0.1))
  support.assert_same(traced:eval()(x), x)
  lu.assertFalse(model.norm.training)
end

function tests.test_trace_guards_mode_that_selects_branch()
  local model = create_model(nil, function(self, x)
    return self.training and x + 1 or x
  end)
  local traced = sh.trace(model, { example = sh.ones(2) })
  support.assert_same(traced(sh.ones(2)), { 2, 2 })
  support.assert_fails("expected train mode, as traced", traced:eval(), sh.ones(2))
end

function tests.test_trace_restores_state_and_graph_replays_writes()
  local model = create_model(function(self)
    self:register_buffer("total", sh.zeros(2))
    self:register_buffer("calls", sh.zeros(1))
  end, function(self, x)
    sh.no_grad(function()
      self.total:add_(x)
    end)
    self.calls = self.calls + 1
    local local_sum = sh.tensor { 10, 20 }
    return local_sum:add_(x:mul_(2)), sh.rand(1)
  end)
  local x, state = sh.ones(2), sh.get_rng_state()
  local traced = sh.trace(model, { example = x })
  lu.assertTrue(sh.get_rng_state():equal(state))
  lu.assertTrue(model.training)
  support.assert_same(sh.cat { x, model.total, model.calls }, { 1, 1, 0, 0, 0 })
  for _ = 1, 2 do
    support.assert_same(traced(sh.ones(2, { requires_grad = true }) * 1), { 12, 22 })
  end
  support.assert_same(sh.cat { model.total, model.calls }, { 2, 2, 2 })
  lu.assertFalse(model.total.requires_grad)
end

function tests.test_trace_preserves_custom_function_gradient()
  local Through = sh.autograd.Function:extend "Through"
  function Through.forward(_, x)
    return x:round()
  end
  function Through.backward(_, grad)
    return grad * 5
  end
  local traced = sh.trace(Through.apply, { example = sh.ones(2) })
  lu.assertStrContains(tostring(traced), "Through.apply(%input1)")
  local x = sh.tensor({ 0.2, 1.7 }, { requires_grad = true })
  traced(x):sum():backward()
  support.assert_same(x.grad, { 5, 5 })
  lu.assertEquals(list_node_kinds(sh.trace(Through.apply, { example = x, inline = true })), "round detach")
end

function tests.test_trace_warns_of_value_read_with_line()
  local traced
  local warnings = round_trip.capture_warnings(function()
    traced = sh.trace(function(x)
      local count = sh.arange(3):sum():item()
      return x:sum():item() > 0 and x * count or -x
    end, { example = sh.ones(2) })
  end)
  lu.assertEquals(list_node_kinds(traced), "sum read mul")
  lu.assertStrMatches(
    warnings,
    "trace: [^\n]*graph_test%.lua:%d+: Lua reads a value that depends on the input[^\n]*"
  )
end

function tests.test_trace_supports_nested_arguments_and_external_modules()
  local layer = nn.Linear(2, 2)
  local function model(x, state, factor)
    return { sum = layer(x) + state[1] * factor, rest = { state[2] } }, nil, "done"
  end
  local traced = sh.trace(model, { example = { sh.ones(2), { sh.ones(2), sh.ones(1) }, 3 } })
  lu.assertEquals(#traced:parameters(), 2)
  local x, h, c = sh.randn(2), sh.randn(2), sh.randn(1)
  local result, nil_result, text = traced(x, { h, c }, 3)
  support.assert_same(result.sum, layer(x) + h * 3)
  lu.assertIs(result.rest[1], c)
  lu.assertEquals({ nil_result, text }, { nil, "done" })
  support.assert_fails("argument 3: expected 3, as in the example, got 4", traced, x, { h, c }, 4)
  support.assert_fails("argument 2[2]: expected a tensor, got nil", traced, x, { h }, 3)
end

function tests.test_capture_excludes_model_hooks()
  local model, x = create_small_net(), sh.randn(4, 2, 3)
  model:register_forward_hook(function(_, _, y)
    return y + 1
  end)
  local before = model(x)
  model.forward = require("shears.graph").capture("test", model, { example = x })
  support.assert_same(model(x), before)
end

function tests.test_graph_survives_copy_and_save()
  local model, x = create_small_net(), sh.randn(4, 2, 3)
  local traced = sh.trace(model, { example = x[{ { 1, 1 } }] })
  for _, copy_model in pairs(round_trip.copy_functions) do
    local copy = copy_model(traced)
    support.assert_same(copy(x), model(x))
    copy.scale = sh.zeros(2)
    support.assert_same(copy(x), sh.zeros(4, 2))
    support.assert_same(traced(x), model(x))
  end
end

function tests.test_graph_frees_values_after_last_use()
  local weak_values = setmetatable({}, { __mode = "v" })
  local first, last, is_alive = nn.Identity(), nn.Identity(), nil
  local traced = sh.trace(function(x)
    return last(first(x + 1) + 1 + 1)
  end, { example = sh.ones(2) })
  first:register_forward_hook(function(_, _, y)
    weak_values[1] = y
  end)
  last:register_forward_hook(function()
    collectgarbage()
    is_alive = weak_values[1] ~= nil
  end)
  traced(sh.ones(2))
  lu.assertFalse(is_alive)
end

function tests.test_graph_errors_name_source_line()
  local traced = sh.trace(function(x, y)
    return x + y
  end, { example = { sh.ones(2), sh.ones(2) } })
  support.assert_fails("(in the graph, from tests/lua/graph_test.lua:", traced, sh.ones(2), sh.ones(3))
  support.assert_fails("trace: example: expected a tensor", sh.trace, create_small_net())
  support.assert_fails('did you mean "example"', sh.trace, create_small_net(), { exmaple = sh.ones(1) })
end

return tests
