-- What `sh.deepcopy` and a checkpoint both keep.
local lu = require "luaunit"
local round_trip = require "round_trip"
local sh = require "shears"
local support = require "support"

local assert_same = support.assert_same

local tests = {}

-- Adds a test for each route.
local function define_tests(name, test)
  for route, copy_value in pairs(round_trip.copy_functions) do
    tests[("test_%s_%s"):format(name, route)] = function()
      sh.manual_seed(1)
      test(copy_value)
    end
  end
end

local function create_linear_1_to_4()
  local layer = sh.nn.Linear(4, 1, { bias = false })
  layer.weight = sh.tensor { { 1, 2, 3, 4 } }
  return layer
end

define_tests("plain_values", function(copy_value)
  local values =
    { 0, -0.0, 1.0, 0.1, 5e-324, 1e308, math.mininteger, math.maxinteger, math.huge, -math.huge, 0 / 0 }
  for index, restored in ipairs(copy_value(values)) do
    lu.assertEquals(math.type(restored), math.type(values[index]))
    local format = math.type(restored) == "float" and "d" or "j"
    lu.assertEquals(format:pack(restored), format:pack(values[index]))
  end
  for _, value in ipairs { true, false, 3, "", 'é"\\\n\1', "\0", "\xFF", "\xED\xA0\x80", ("x"):rep(70000) } do
    lu.assertEquals(copy_value(value), value)
    lu.assertEquals(copy_value { [value] = value }, { [value] = value })
  end
  lu.assertNil(copy_value(nil))
  local odd = { 1, nil, 3, [0] = 0, [-1] = false, [1.5] = 2, kind = "name", node = 1 }
  lu.assertEquals(copy_value(odd), odd)
end)

define_tests("cycles_and_object_keys", function(copy_value)
  local key, tensor = {}, sh.ones(1)
  local value = { key = key, tensor = tensor, [key] = tensor, [tensor] = key, [{ 7 }] = "lone" }
  value.self, value[value] = value, setmetatable(key, key)
  local restored = copy_value(value)
  lu.assertTrue(
    restored ~= value
      and restored.self == restored
      and restored[restored] == restored.key
      and restored.key ~= key
  )
  lu.assertTrue(
    restored[restored.key] == restored.tensor
      and restored[restored.tensor] == restored.key
      and restored.tensor ~= tensor
  )
end)

define_tests("long_list", function(copy_value)
  local list
  for index = 1, 5000 do
    list = { rest = list, tensor = index == 1 and sh.ones(1) or nil }
  end
  local restored = copy_value(list)
  for _ = 2, 5000 do
    restored = restored.rest
  end
  assert_same(restored.tensor, { 1 })
end)

define_tests("every_dtype_and_shape", function(copy_value)
  for dtype in ("float32 float64 float16 bfloat16 int64 int32 int8 uint8 bool"):gmatch "%S+" do
    local t = sh.tensor({ { 1, 0, 1 }, { 0, 0, 1 } }):to(dtype)
    for _, view in ipairs { t, t:t(), t[1][1], t:narrow(2, 2, 0), t:select(2, 3), t[2]:expand(2, 3) } do
      local restored = copy_value(view)
      lu.assertEquals(
        { restored.dtype, tostring(restored.shape), restored:tolist() },
        { dtype, tostring(view.shape), view:tolist() }
      )
    end
  end
  lu.assertEquals(copy_value(sh.ones(2, 3).shape)[-1], 3)
end)

define_tests("views_still_share_storage", function(copy_value)
  local base = sh.arange(0, 12):float():reshape(3, 4)
  local restored =
    copy_value { row = base[2], column = base:select(2, 3), corner = base[2][3], alone = base:clone() }
  restored.corner:fill_(-1)
  assert_same(restored.row, { 4, 5, -1, 7 })
  assert_same(restored.column, { 2, -1, 10 })
  assert_same(restored.alone, base)
  lu.assertEquals(base[2][3]:item(), 6)
end)

define_tests("leaves_stay_leaves_and_results_are_detached", function(copy_value)
  local leaf, parameter = sh.ones(2):requires_grad_(), sh.nn.Parameter(sh.ones(2))
  local result = leaf * 3 * parameter
  result:sum():backward()
  local restored = copy_value { leaf, result, parameter, sh.nn.Parameter(sh.ones(1), false) }
  lu.assertEquals(
    { restored[1].requires_grad, restored[2].requires_grad, restored[3].requires_grad },
    { true, false, true }
  )
  lu.assertTrue(restored[2].is_leaf and restored[3].grad == nil and not restored[4].requires_grad)
  assert_same(restored[1].grad, { 3, 3 })
  local holder = sh.nn.Module()
  holder.weight = restored[4]
  lu.assertEquals(#holder:parameters(), 1)
end)

define_tests("pruning_continues_in_copy", function(copy_value)
  local layer = create_linear_1_to_4()
  sh.prune.l1_unstructured(layer, "weight", { count = 2 })
  local restored = copy_value(layer)
  sh.prune.l1_unstructured(restored, "weight", { count = 1 })
  assert_same(restored.weight, { { 0, 0, 0, 4 } })
  assert_same(layer.weight, { { 0, 0, 3, 4 } })
  assert_same(restored.weight_orig, { { 1, 2, 3, 4 } })
  assert_same(copy_value(layer.weight):add_(1), { { 1, 1, 4, 5 } })
end)

function tests.test_pruned_state_dict_prunes_fresh_layer()
  local layer = create_linear_1_to_4()
  sh.prune.l1_unstructured(layer, "weight", { count = 2 })
  local fresh = sh.nn.Linear(4, 1, { bias = false })
  fresh:load_state_dict(round_trip.save_and_load(layer:state_dict()))
  lu.assertTrue(sh.prune.is_pruned(fresh))
  assert_same(fresh.weight, { { 0, 0, 3, 4 } })
end

local MODELS = {
  function()
    local conv = sh.nn.Conv2d(2, 3, 2)
    sh.prune.l1_unstructured(conv, "weight", 0.5)
    return conv, sh.randn(2, 2, 3, 3)
  end,
  function()
    return sh.weight_norm(sh.nn.Linear(3, 2)), sh.randn(2, 3)
  end,
  function()
    local lstm = sh.nn.LSTM(3, 2)
    sh.parametrize.register_parametrization(lstm, "weight_hh_l0", function(w)
      return w:tanh()
    end)
    sh.prune.l1_unstructured(lstm, "weight_hh_l0", 0.5)
    return lstm, sh.randn(4, 1, 3)
  end,
}

define_tests("model_trains_after_any_stage", function(copy_value)
  for _, make in ipairs(MODELS) do
    local model, x = make()
    local restored_values = { copy_value(model) }
    local y = model(x)
    restored_values[2] = copy_value(model)
    y:sum():backward()
    restored_values[3] = copy_value(model)
    sh.optim.SGD(model:parameters(), 0.1):step()
    for _, restored in ipairs(restored_values) do
      local output = restored(x)
      assert_same(output, y)
      output:sum():backward()
      sh.optim.SGD(restored:parameters(), 0.1):step()
      assert_same(restored(x), (model(x)))
      lu.assertEquals(tostring(restored), tostring(model))
    end
  end
end)

define_tests("ties_hooks_buffers_and_modes", function(copy_value)
  local model = sh.nn.Sequential { create_linear_1_to_4(), create_linear_1_to_4(), sh.nn.BatchNorm1d(1) }
  model[2].weight = model[1].weight
  model[3]:eval():register_buffer("scratch", sh.ones(1), { persistent = false })
  local handle = model[1]:register_forward_hook(function(_, _, y)
    return -y
  end)
  local restored = copy_value { model = model, handle = handle }
  sh.prune.l1_unstructured(restored.model[1], "weight", { count = 2 })
  assert_same(restored.model[2].weight, { { 0, 0, 3, 4 } })
  lu.assertEquals(
    { #restored.model:parameters(), restored.model.training, restored.model[3].training },
    { 3, true, false }
  )
  lu.assertNil(restored.model:state_dict()["2.scratch"])
  assert_same(restored.model[1](sh.ones(4)), { -7 })
  restored.handle:remove()
  assert_same(restored.model[1](sh.ones(4)), { 7 })
  assert_same(model[1](sh.ones(4)), { -10 })
end)

define_tests("link_referencing_its_model", function(copy_value)
  local layer = create_linear_1_to_4()
  layer.scale = 2
  sh.parametrize.register_parametrization(layer, "weight", function(w)
    return w * layer.scale
  end)
  local restored = copy_value(layer)
  layer.scale, restored.scale = 10, -1
  assert_same(restored.weight, { { -1, -2, -3, -4 } })
  assert_same(layer.weight, { { 10, 20, 30, 40 } })
end)

define_tests("orthogonal_stays_orthogonal", function(copy_value)
  local layer = sh.parametrizations.orthogonal(sh.nn.Linear(5, 3))
  layer(sh.randn(2, 5)):sum():backward()
  sh.optim.AdamW(layer:parameters(), 0.1):step()
  local weight = copy_value(layer).weight
  assert_same(weight, layer.weight)
  support.assert_close(weight:matmul(weight:t()), sh.eye(3))
end)

define_tests("tensor_subclasses", function(copy_value)
  local Pair = sh.Tensor:extend "Pair"
  function Pair:init(a, b)
    self.a, self.b = a, b
  end
  function Pair:tensor_flatten()
    return { "a", "b" }
  end
  function Pair.tensor_unflatten(inner)
    return Pair(inner.a, inner.b)
  end
  function Pair:dense()
    return self.a + self.b
  end
  local layer = sh.nn.Linear(1, 1, { bias = false })
  layer.weight = sh.nn.Parameter(Pair(Pair(sh.full({ 1, 1 }, 1), sh.full({ 1, 1 }, 2)), sh.full({ 1, 1 }, 4)))
  local restored = copy_value { layer, Pair(sh.ones(1), sh.ones(1)) }
  assert_same(restored[1](sh.ones(1)), { 7 })
  assert_same(restored[1].weight.a.b, { { 2 } })
  assert_same(restored[2] * 2, { 4 })
end)

define_tests("optimizer_follows_model", function(copy_value)
  local layer = create_linear_1_to_4()
  local run = { layer = layer, optimizer = sh.optim.SGD(layer:parameters(), 0.1, 0.5) }
  run.scheduler = sh.optim.lr_scheduler.LambdaLR(run.optimizer, function(epoch)
    return 2 ^ epoch
  end)
  local function step(r)
    r.optimizer:zero_grad()
    r.layer(sh.ones(4)):backward()
    r.optimizer:step()
    r.scheduler:step()
  end
  step(run)
  local restored = copy_value(run)
  step(restored)
  support.assert_close(restored.layer.weight, { { 0.6, 1.6, 2.6, 3.6 } }) -- less 0.1 * 1, then 0.2 * 1.5
  support.assert_close(layer.weight, { { 0.9, 1.9, 2.9, 3.9 } })
end)

define_tests("replaced_parameter_is_detected", function(copy_value)
  local layer = create_linear_1_to_4()
  local optimizer = sh.optim.SGD(layer:parameters())
  local restored = copy_value { sh.weight_norm(layer), optimizer }
  lu.assertErrorMsgContains("'weight' has been replaced", restored[2].step, restored[2])
  restored[2]:refresh(restored[1])
  lu.assertEquals(restored[2].param_groups[1].params, restored[1]:parameters())
end)

define_tests("pruner_continues", function(copy_value)
  local layer = create_linear_1_to_4()
  local pruner =
    sh.Pruner(layer, { sparsity = sh.schedule.cubic { to = 0.75, start = 0, finish = 2, every = 2 } })
  pruner:step()
  local restored = copy_value { layer, pruner }
  restored[2]:step()
  restored[2]:step()
  assert_same(restored[1].weight, { { 0, 0, 0, 4 } })
  assert_same(layer.weight, { { 1, 2, 3, 4 } })
end)

define_tests("loaders_generators_and_plans", function(copy_value)
  local loader =
    sh.data.Loader(sh.arange(0, 8), { batch_size = 4, shuffle = true, generator = sh.Generator(5) })
  local pass = loader:batches()
  pass()
  local plan = sh.compile(create_linear_1_to_4(), { example = sh.ones(1, 4) })
  local state = sh.get_rng_state()
  local restored = copy_value { loader = loader, pass = pass, plan = plan }
  assert_same(sh.get_rng_state(), state)
  assert_same(restored.pass(), pass())
  assert_same(restored.loader:batches()(), loader:batches()())
  assert_same(restored.plan(sh.ones(1, 4)), { { 10 } })
end)

define_tests("graph_module_keeps_slots_and_custom_gradients", function(copy_value)
  local Loud = sh.autograd.Function:extend "Loud"
  function Loud.forward(_, x)
    return x + 1
  end
  function Loud.backward(_, grad)
    return grad * 5
  end
  local model = sh.nn.Module()
  model.layer = create_linear_1_to_4()
  function model:forward(x)
    return Loud.apply(self.layer(x)):clamp { max = math.huge }:reshape(x.shape[1]) * sh.tensor { 2 }
  end
  local restored = copy_value { model = model, traced = sh.trace(model, { example = sh.ones(2, 4) }) }
  sh.prune.l1_unstructured(restored.model.layer, "weight", { count = 2 })
  local y = restored.traced(sh.ones(2, 4))
  assert_same(y, { 16, 16 })
  y:sum():backward()
  assert_same(restored.model.layer.weight_orig.grad, { { 0, 0, 20, 20 } })
  assert_same(model(sh.ones(2, 4)), { 22, 22 })
end)

define_tests("unsaved_fields_are_omitted", function(copy_value)
  local Cached = sh.nn.Module:extend "Cached"
  Cached.unsaved_fields = { cache = true }
  local module = Cached()
  module.cache, module.kept = coroutine.create(print), 1
  local restored = copy_value(module)
  lu.assertEquals({ restored.kept, restored.cache }, { 1 })
end)

define_tests("unserializable_value_reports_path", function(copy_value)
  local file <close> = io.tmpfile()
  local model = sh.nn.Sequential { sh.nn.Linear(1, 1) }
  model[1].log = { file }
  lu.assertErrorMsgContains('value.model["0"].log[1]: it is an open file', copy_value, { model = model })
  lu.assertErrorMsgContains("value<a key>: it is a coroutine", copy_value, { [coroutine.create(print)] = 1 })
  lu.assertErrorMsgContains("value.next: it is an iterator", copy_value, { next = coroutine.wrap(print) })
  lu.assertErrorMsgContains(
    "value[true]: it is a foreign userdata",
    copy_value,
    { [true] = debug.upvalueid(define_tests, 1) }
  )
  lu.assertErrorMsgContains("value<upvalue 'file'>: it is an open file", copy_value, function()
    return file
  end)
end)

return tests
