-- sh.shrink preserves parameter identity, masks, tied weights, parametrizations, optimizer state and export.
local helpers = require "shrink_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local nn = sh.nn
local zero_channels, remove_positions, shrink, get_shape =
  helpers.zero_channels, helpers.remove_positions, helpers.shrink_and_check, helpers.get_shape

local tests = {}

local function create_mlp()
  return nn.Sequential { nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2) }
end

local function train(model, optimizer, x, steps, pruner)
  for _ = 1, steps do
    optimizer:zero_grad()
    model(x):square():mean():backward()
    optimizer:step()
    if pruner then
      pruner:step()
    end
  end
end

function tests.test_training_after_shrink_matches_unshrunk_model()
  local model, x = create_mlp(), sh.randn(8, 3)
  local optimizer = sh.optim.Adam(model:parameters(), { lr = 0.01 })
  train(model, optimizer, x, 3)
  zero_channels(model[1], { 2 })
  local reference = sh.deepcopy { model = model, optimizer = optimizer }
  local parameters, reader = model:parameters(), model[3].weight
  local moment, grad =
    remove_positions(optimizer.state[reader].exp_avg, 2, { 2 }), remove_positions(reader.grad, 2, { 2 })

  sh.shrink(model, { example = x, optimizer = optimizer })
  for index, parameter in ipairs(model:parameters()) do
    lu.assertTrue(rawequal(parameter, parameters[index]) and parameter.requires_grad)
  end
  support.assert_same(optimizer.state[reader].exp_avg, moment)
  support.assert_same(reader.grad, grad)
  train(model, optimizer, x, 5)
  train(reference.model, reference.optimizer, x, 5)
  support.assert_close(model(x), reference.model(x))
end

function tests.test_shrunk_model_saves_loads_compiles_and_exports()
  local directory <close> = temp_directory.create()
  local model, x = create_mlp(), sh.randn(2, 3)
  zero_channels(model[1], { 2, 3 })
  shrink(model, { 2, 3 })
  for _, name in ipairs { "small.shears", "small.onnx" } do
    sh.save(model, directory:path(name), name:find "onnx" and { example = x } or nil)
    local loaded = sh.load(directory:path(name))
    lu.assertEquals(get_shape(loaded:parameters()[1]), { 2, 3 })
    support.assert_close(loaded(x), model(x))
  end
  support.assert_close(sh.compile(model, { example = x, max_batch = 2 })(x), model(x))
  local new_model = nn.Sequential { nn.Linear(3, 2), nn.ReLU(), nn.Linear(2, 2) }
  new_model:load_state_dict(model:state_dict { plain = true })
  support.assert_close(new_model(x), model(x))
end

function tests.test_shrink_slices_masks_and_originals()
  local model = create_mlp()
  local original = model[3].weight
  local values = remove_positions(original, 2, { 2 })
  sh.prune.set_mask(model[3], "weight", sh.tensor { { 1, 1, 0, 1 }, { 0, 1, 1, 1 } })
  zero_channels(model[1], { 2 })
  shrink(model, { 2, 3 })
  support.assert_same(model:state_dict()["2.weight_mask"], { { 1, 0, 1 }, { 0, 1, 1 } })
  support.assert_same(original, values)
end

function tests.test_shrink_preserves_tied_weights()
  local children = { a = nn.Linear(3, 4), b = nn.Linear(3, 4), c = nn.Linear(4, 2), d = nn.Linear(4, 2) }
  local model = helpers.create_model(children, function(self, x)
    return self.c(self.a(x)), self.d(self.b(x))
  end)
  model.b.weight = model.a.weight
  helpers.mask_positions(model.c, "weight", 2, { 1, 2 })
  helpers.mask_positions(model.d, "weight", 2, { 2, 3 })
  shrink(model, { 2, 3 })
  lu.assertTrue(rawequal(model.a.weight, model.b.weight))
  lu.assertEquals({ model.a.out_features, model.b.out_features, #model.b.bias }, { 3, 3, 3 })
end

function tests.test_shrink_supports_weight_norm_and_elementwise_link()
  local model = create_mlp()
  sh.weight_norm(model[3], "weight")
  sh.parametrize.register_parametrization(model[1], "weight", sh.tanh)
  zero_channels(model[1], { 2 })
  shrink(model, { 2, 3 })
  local state = model:state_dict()
  lu.assertEquals({ get_shape(state["2.weight_v"]), get_shape(state["2.weight_g"]) }, { { 2, 3 }, { 2, 1 } })
end

function tests.test_shrink_slices_tensor_subclass_leaves()
  local Sum = sh.Tensor:extend "Sum"
  function Sum:init(a, b)
    self.a, self.b = a, b
  end
  function Sum:tensor_flatten()
    return { "a", "b" }
  end
  function Sum.tensor_unflatten(inner)
    return Sum(inner.a, inner.b)
  end
  function Sum:dense()
    return self.a + self.b
  end
  local model = create_mlp()
  model[3].weight = nn.Parameter(Sum(sh.randn(2, 4), sh.randn(2, 4)))
  zero_channels(model[1], { 2 })
  shrink(model, { 2, 3 })
  lu.assertEquals({ get_shape(model[3].weight.a), get_shape(model[3].weight.b) }, { { 2, 3 }, { 2, 3 } })
end

function tests.test_shrink_keeps_channels_of_unsliceable_parametrization()
  local model = create_mlp()
  sh.parametrize.register_parametrization(model[3], "weight", function(w)
    return w:softmax(2)
  end)
  zero_channels(model[1], { 2 })
  lu.assertStrContains(shrink(model, { 2, 3 }).kept[1].reason, "parametrization of 2.weight")
  lu.assertEquals(get_shape(model[1].weight), { 4, 3 })
end

function tests.test_shrink_supports_quantized_models()
  for _, backend in ipairs { "qnnpack", "fbgemm" } do
    for _, is_converted in ipairs { false, true } do
      local model = nn.Sequential { nn.Conv1d(2, 6, 1), nn.BatchNorm1d(6), nn.ReLU(), nn.Conv1d(6, 2, 1) }
      local x = sh.randn(8, 2, 3)
      sh.quant.prepare_qat(model, sh.quant.qconfig(backend), { example = x })
      sh.Pruner(model, { pattern = "channel", sparsity = 0.5, example = x }):step()
      model(x)
      local report = shrink(is_converted and sh.quant.convert(model) or model, { 4, 2, 3 })
      lu.assertEquals(model[1].out_channels, 3, tostring(report))
      lu.assertEquals(get_shape(model:train()(x)), { 8, 2, 3 })
    end
  end
end

function tests.test_failed_shrink_leaves_model_unchanged()
  local model = helpers.create_model({ a = nn.Linear(3, 4), out = nn.Linear(4, 2) }, function(self, x)
    x = self.a(x)
    return self.out(x.shape[2] == 4 and x or error { "not a message" })
  end)
  local x, optimizer = sh.randn(2, 3), sh.optim.SGD(model:parameters(), { lr = 0.1, momentum = 0.9 })
  zero_channels(model.a, { 2 })
  train(model, optimizer, x, 1)
  local state, text, rng = sh.deepcopy(model:state_dict()), tostring(model), sh.get_rng_state()
  lu.assertFalse(pcall(sh.shrink, model, { example = x, optimizer = optimizer }))
  support.assert_fails("expected an optimizer", sh.shrink, model, { example = x, optimizer = 3 })
  support.assert_fails('did you mean "example"', sh.shrink, model, { exampel = x })
  support.assert_fails("linear", sh.shrink, model, { example = sh.zeros(2, 5) })
  support.assert_fails("shrink: model", sh.shrink, {})
  for name, value in pairs(model:state_dict()) do
    support.assert_same(value, state[name])
  end
  lu.assertEquals({ tostring(model), model.a.training, rng:equal(sh.get_rng_state()) }, { text, true, true })
  lu.assertEquals(get_shape(model.out.weight.grad), { 2, 4 })
  train(model, optimizer, x, 1)
end

function tests.test_pruner_continues_after_shrink()
  local model, x = nn.Sequential { nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 2) }, sh.randn(8, 3)
  local optimizer = sh.optim.Adam(model:parameters())
  local ramp = sh.schedule.linear { to = 0.75, finish = 3 }
  local pruner = sh.Pruner(model, { pattern = "channel", criterion = "movement", sparsity = ramp })
  local widths = {}
  for step = 1, 6 do
    train(model, optimizer, x, 1, pruner)
    sh.shrink(model, { optimizer = optimizer, pruner = pruner })
    widths[step] = model[1].out_features
  end
  lu.assertEquals(widths, { 16, 12, 8, 4, 4, 4 })
end

return tests
