-- Training, calibration, state dicts and conversion of prepared models.
local lu = require "luaunit"
local models = require "quant_models"
local round_trip = require "round_trip"
local sh = require "shears"
local support = require "support"

local nn, quant = sh.nn, sh.quant
local assert_close, assert_fails, assert_same =
  support.assert_close, support.assert_fails, support.assert_same

local function copy_state(model)
  local copy = {}
  for name, tensor in pairs(model:state_dict()) do
    copy[name] = tensor:clone()
  end
  return copy
end

local function assert_state(model, expected)
  for name, tensor in pairs(model:state_dict()) do
    lu.assertTrue(tensor:equal(expected[name]), name)
  end
end

local function assert_positive_zeros(weight, mask)
  local masked = weight:masked_select(mask:eq(0))
  assert_same(1 / masked, sh.full({ mask:numel() // 2 }, math.huge))
end

local tests = {}

function tests.test_convert_pruned_weights_dequantize_to_exact_zeros()
  local schemes =
    { "per_tensor_symmetric", "per_channel_symmetric", "per_tensor_affine", "per_channel_affine" }
  for index, qscheme in ipairs(schemes) do
    local model, x = models.create_conv_net(), sh.randn(5, 2, 6, 6)
    local conv, is_pruned_first = model[1], index % 2 == 0
    sh.prune.l1_unstructured(conv, "weight", is_pruned_first and 0.5 or 0.0)
    models.prepare(model, x, { weight = { qscheme = qscheme } })
    sh.prune.l1_unstructured(conv, "weight", { to = 0.5 })
    local mask = conv.weight_mask
    models.train(model, x, 3)
    assert_positive_zeros(conv.weight, mask)
    quant.convert(model)
    assert_same(conv.weight_mask, mask)
    assert_positive_zeros(conv.weight, mask)
    local chain = conv.parametrizations.weight
    assert_positive_zeros(
      sh.dequantize_linear(chain.original, chain[1].scale, chain[1].zero_point, chain[1].axis),
      mask
    )
  end
end

function tests.test_convert_preserves_outputs_and_folds_links()
  local model, x = models.Clamped(), sh.randn(9, 4)
  sh.weight_norm(model.fc1)
  models.prepare(model, x, nil, "x86")
  sh.parametrize.register_parametrization(model.fc2, "weight", sh.tanh)
  models.train(model, x, 3)
  local expected, weight = model:eval()(x), model.fc1.weight
  lu.assertIs(quant.convert(model), model)
  assert_same(model(x), expected)
  assert_same(model.fc1.weight, weight)
  lu.assertEquals(model:state_dict()["fc1.parametrizations.weight.original"].dtype, "int8")
  assert_fails("converted already", quant.convert, model)
end

function tests.test_convert_folds_batch_norm()
  local layers = {
    { nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), sh.randn(5, 2, 6, 6) },
    { nn.ConvTranspose1d(2, 4, 3, { bias = false }), nn.BatchNorm1d(4), sh.randn(5, 2, 6) },
    { nn.Linear(2, 4), nn.BatchNorm1d(4, { affine = false }), sh.randn(5, 2) },
  }
  for _, case in ipairs(layers) do
    local model, x = nn.Sequential { case[1], case[2], nn.ReLU() }, case[3]
    models.train(models.prepare(model, x, { activation = false }, "x86"), x, 3)
    local expected = model:eval()(x)
    assert_close(quant.convert(model)(x), expected)
    lu.assertEquals(model[2].class_name, "Identity")
  end
end

function tests.test_convert_supports_recurrent_and_tied_weights()
  local members = { embedding = nn.Embedding(5, 4), gru = nn.GRU(4, 4), head = nn.Linear(4, 5) }
  members.head.weight = members.embedding.weight
  local model = models.create_module(members, function(self, tokens)
    return self.head((self.gru(self.embedding(tokens))))
  end)
  local tokens = sh.randint(0, 5, { 6, 2 })
  models.train(models.prepare(model, tokens), tokens, 2)
  local expected = model:eval()(tokens)
  assert_close(quant.convert(model)(tokens), expected)
  lu.assertEquals(model.gru.parametrizations.weight_hh_l0.original.dtype, "int8")
  lu.assertIs(model.head.weight, model.embedding.weight)
end

function tests.test_convert_nan_weight_raises_and_changes_nothing()
  local model, x = models.Clamped(), sh.randn(9, 4)
  models.prepare(model, x)(x)
  model.fc2.weight = sh.full({ 3, 6 }, 0 / 0)
  assert_fails("fc2.weight contains a NaN", quant.convert, model)
  lu.assertNotNil(model.fc1.weight_fake_quant)
  lu.assertTrue(model.training)
end

function tests.test_weight_reads_and_evaluation_leave_ranges_unchanged()
  local model, x = models.create_conv_net(), sh.randn(5, 2, 6, 6)
  models.train(models.prepare(model, x, nil, "x86"), x, 2)
  local before = copy_state(model)
  sh.sparsity(model)
  models.create_conv_net():load_state_dict(model:state_dict { plain = true })
  sh.trace(model, { example = x, inline = true })
  model:eval()(x * 9)
  assert_state(model, before)
  quant.freeze_bn_stats(model):apply(quant.disable_observer)
  before = copy_state(model)
  model:train()(x * 9)
  assert_state(model, before)
  quant.update_bn_stats(model)(x)
  lu.assertFalse(model[2].running_mean:equal(before["1.running_mean"]))
end

function tests.test_state_dict_loads_into_new_model()
  local x = sh.randn(5, 2, 6, 6)
  local function create_prepared()
    return models.prepare(models.create_conv_net(), x, nil, "x86")
  end
  local model, new_model = create_prepared(), create_prepared()
  sh.prune.l1_unstructured(model[6], "weight", 0.5)
  models.train(model, x, 3)
  new_model:load_state_dict(model:state_dict())
  assert_same(new_model(x), model(x))

  new_model = create_prepared()
  lu.assertStrContains(round_trip.capture_warnings(quant.convert, new_model), "observed no data")
  new_model:load_state_dict(quant.convert(model):state_dict())
  assert_same(new_model(x), model(x))
end

function tests.test_convert_uncalibrated_model_keeps_float_activations()
  local model, x = models.Clamped(), sh.randn(9, 4)
  local expected = model(x)
  local warning = round_trip.capture_warnings(quant.convert, models.prepare(model, x))
  lu.assertStrContains(warning, "activation_quantizers.fc1_input and 2 more observed no data")
  assert_close(model(x), expected, 0.02)
end

function tests.test_scale_assigned_by_user_is_used()
  local model, x = nn.Linear(1, 1, false), sh.tensor { { 1.3 } }
  model.weight = sh.tensor { { 0.8 } }
  quant.disable_observer(models.prepare(model, x))
  model.weight_fake_quant.scale = sh.tensor { 0.25 }
  model.activation_quantizers.linear_input.scale = sh.tensor { 0.5 }
  model.activation_quantizers.linear_output.scale = sh.tensor { 0.125 }
  assert_same(model(x), { { 1.5 * 0.75 } })
  assert_same(quant.convert(model)(x), { { 1.5 * 0.75 } })
end

function tests.test_calibrate_observes_float_model_without_training()
  local model, x = models.create_conv_net(), sh.randn(40, 2, 6, 6)
  local expected = model:eval()(x)
  local qconfig = quant.qconfig("qnnpack", { activation = { observer = "min_max" } })
  quant.prepare_qat(model:train(), qconfig, { example = x })
  quant.calibrate(model, x * 100)
  quant.calibrate(model, { x, sh.zeros(40) }, { batch_size = 16 })
  local observer = model.activation_quantizers["5_output"].activation_post_process
  assert_close(
    { observer.min_val:item(), observer.max_val:item() },
    { expected:amin():item(), expected:amax():item() }
  )
  lu.assertTrue(model.training)
  assert_same(model[2].num_batches_tracked, 0)

  local before = copy_state(model)
  assert_fails("conv2d", quant.calibrate, model, sh.randn(4, 3, 6, 6))
  assert_state(model, before)
  assert_close(quant.convert(model)(x), expected, 0.05)
end

function tests.test_prepare_only_observes()
  local model, x = models.Clamped():eval(), sh.randn(200, 4)
  local expected = model(x)
  quant.prepare(model, quant.qconfig "x86", { example = x })
  assert_same(model(x), expected)
  model(x)
  assert_same(model.activation_quantizers.fc1_input.activation_post_process.histogram:sum(), 1600)
  assert_close(quant.convert(model)(x), expected, 0.1)
end

function tests.test_converted_trace_has_quantize_dequantize_before_each_linear()
  local model = nn.Sequential { nn.Linear(4, 6), nn.ReLU(), nn.Dropout(), nn.Linear(6, 3) }
  local x = sh.randn(9, 4)
  models.train(models.prepare(model, x), x, 2)
  local traced = sh.trace(quant.convert(model:eval()), { example = x, inline = true })
  assert_same(traced(x), model(x))
  local graph, linear_count = traced.forward, 0
  local producers = graph:find_producers()
  for _, node in ipairs(graph.nodes) do
    if node.name == "linear" then
      for _, value in ipairs { node.arguments.input, node.arguments.weight } do
        local dequantize = producers[value]
        lu.assertEquals(dequantize.name, "dequantize_linear")
        lu.assertEquals(producers[dequantize.arguments.input].name, "quantize_linear")
      end
      linear_count = linear_count + 1
    end
  end
  lu.assertEquals(linear_count, 2)
end

function tests.test_prepared_and_converted_models_compile()
  local model, x = models.Clamped(), sh.randn(9, 4)
  models.train(models.prepare(model, x, nil, "x86"), x, 2)
  local expected = model:eval()(x)
  assert_close(sh.compile(model, { example = x, max_batch = 9 })(x), expected)
  local plan = sh.compile(quant.convert(model), { example = x, max_batch = 9 })
  assert_close(plan(x), expected)
  lu.assertStrContains(plan:explain(), "linear fc1.weight")
end

return models.seed_tests(tests)
