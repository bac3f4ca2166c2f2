-- Placement of quantizers by prepare_qat.
local lu = require "luaunit"
local models = require "quant_models"
local sh = require "shears"
local support = require "support"

local nn, F, quant = sh.nn, sh.nn.functional, sh.quant
local assert_close, assert_fails, assert_same =
  support.assert_close, support.assert_fails, support.assert_same

-- Prepares `model` and checks the names of its quantizers. Its output must equal the float output with fake
-- quantization disabled, and be close to it otherwise.
local function check_prepared(model, x, activations, weights, options, backend)
  local expected = model:eval()(x)
  lu.assertIs(models.prepare(model, x, options, backend), model)
  lu.assertEquals({ models.list_quantizers(model) }, { activations, weights })
  assert_same(quant.disable_fake_quant(model)(x), expected)
  local rounded = quant.enable_fake_quant(model)(x)
  lu.assertFalse(rounded:equal(expected))
  assert_close(rounded, expected, 0.06)
  return model
end

local function create_two_linears(forward)
  return models.create_module({ a = nn.Linear(4, 4), b = nn.Linear(4, 4) }, forward)
end

local tests = {}

function tests.test_prepare_fuses_functional_clamp_with_layer()
  local model = models.Clamped()
  check_prepared(model, sh.randn(9, 4), "fc1_input fc1_output fc2_output", "fc1.weight fc2.weight")
  assert_same(model.activation_quantizers.fc1_output.activation_post_process.min_val, 0)
  lu.assertEquals(tostring(model(sh.randn(2, 4)).shape), tostring(sh.zeros(2, 3).shape))
end

function tests.test_prepare_fuses_conv_batch_norm_relu_and_preserves_sequential_length()
  local model = check_prepared(
    models.create_conv_net(),
    sh.randn(5, 2, 6, 6),
    "0_input 0_output 5_output",
    "0.weight 5.weight"
  )
  assert_same(model.activation_quantizers["0_output"].activation_post_process.min_val, 0)
  lu.assertEquals({ #model, model[-1].class_name, model[7] }, { 6, "Linear" })
end

function tests.test_prepare_quantizes_joins_of_quantized_values()
  local model = create_two_linears(function(self, x)
    return sh.cat({ (self.a(x) + x):relu(), self.b(x):tanh() }, 2)
  end)
  check_prepared(
    model,
    sh.randn(9, 4),
    "a_input a_output add_output b_output cat_input cat_output",
    "a.weight b.weight"
  )
end

function tests.test_prepare_skips_additive_mask()
  local mask = sh.tensor { 0, -math.huge, 0, -1e9 }
  local model = create_two_linears(function(self, x)
    return (self.a(x) + mask + self.b(x)):softmax(2)
  end)
  local x = sh.randn(9, 4)
  check_prepared(model, x, "a_input a_output b_output", "a.weight b.weight")
  assert_same(model(x):select(2, 2), sh.zeros(9))
end

function tests.test_prepare_inplace_writes_update_views()
  local model = create_two_linears(function(self, x)
    local y = self.a(x):add_(x)
    local first = y:narrow(2, 1, 2)
    y:mul_(-0.5)
    first:add_(1)
    return self.b(y)
  end)
  check_prepared(model, sh.randn(9, 4), "a_input a_output add_output b_input b_output", "a.weight b.weight")
end

function tests.test_prepare_quantizes_parameters_of_functional_calls()
  local members = { w = nn.Parameter(sh.randn(4, 5) / 4), v = nn.Parameter(sh.randn(3, 5) / 4) }
  members.u, members.bias = nn.Parameter(sh.randn(2, 3) / 4), nn.Parameter(sh.randn(5))
  local model = models.create_module(members, function(self, x)
    return F.linear((x:matmul(self.w) + self.bias):relu():matmul(self.v:t()), self.u)
  end)
  check_prepared(
    model,
    sh.randn(9, 4),
    "matmul_input matmul_output matmul_output_2 linear_output",
    "u v w",
    nil,
    "x86"
  )
  lu.assertEquals(
    { #model.w_fake_quant.scale, #model.v_fake_quant.scale, #model.u_fake_quant.scale },
    { 5, 3, 2 }
  )
end

function tests.test_prepare_accepts_single_layer()
  check_prepared(nn.Linear(4, 2), sh.randn(9, 4), "linear_input linear_output", "weight")
  check_prepared(nn.GRU(4, 3), sh.randn(5, 2, 4), "gru_input gru_output", "weight_ih_l0 weight_hh_l0")
end

function tests.test_prepare_quantizes_recurrent_and_attention_layers()
  local members = { lstm = nn.LSTM(4, 4), attention = nn.MultiheadAttention(4, 2) }
  local model = models.create_module(members, function(self, x)
    local y = self.lstm(x)
    return (self.attention(y, y, y))
  end)
  local weights = "attention.in_proj_weight attention.out_proj.weight lstm.weight_ih_l0 lstm.weight_hh_l0"
  local activations = "lstm_input lstm_output attention_linear_output attention_matmul_input attention_matmul_output "
    .. "attention_matmul_input_2 attention_matmul_output_2 attention_out_proj_output"
  check_prepared(model, sh.randn(5, 2, 4), activations, weights, nil, "x86")
  models.train(model:train(), sh.randn(7, 3, 4), 2)
  lu.assertIs(model.lstm:eval():flat_weights()[1], model.lstm.weight_ih_l0)
end

function tests.test_prepare_mode_dependent_forward_runs_in_both_modes()
  local model = create_two_linears(function(self, x)
    local y = self.a(x)
    return self.b(self.training and y + sh.randn_like(y) or y)
  end)
  local x = sh.randn(9, 4)
  check_prepared(model, x, "a_input a_output b_input b_output", "a.weight b.weight")
  assert_same(model(x), model(x))
  lu.assertFalse(model:train()(x):equal(model(x)))
end

function tests.test_prepare_applies_overrides_by_class_name_and_function()
  local model = nn.Sequential { { "body", models.Clamped() }, { "head", nn.Linear(3, 2) } }
  local overrides = {
    [nn.Linear] = { weight = { quant_min = -64, quant_max = 63 } },
    ["body.*"] = { activation = { observer = quant.HistogramObserver } },
    ["body.fc2"] = { weight = { observer = quant.PerChannelMinMaxObserver } },
    head = false,
  }
  local activations = "body_fc1_input body_fc1_output body_fc2_output"
  check_prepared(
    model,
    sh.randn(9, 4),
    activations,
    "body.fc1.weight body.fc2.weight",
    { overrides = overrides }
  )
  local observer = model.body.fc2.weight_fake_quant.activation_post_process
  lu.assertEquals({ observer.qscheme, observer.quant_max }, { "per_channel_symmetric", 63 })
  lu.assertIs(
    model.activation_quantizers.body_fc1_input.activation_post_process.class,
    quant.HistogramObserver
  )

  model = create_two_linears(function(self, x)
    return self.a(x) + self.b(x)
  end)
  check_prepared(
    model,
    sh.randn(9, 4),
    "a_input a_output b_output",
    "a.weight b.weight",
    { overrides = { [sh.add] = false } }
  )
  check_prepared(models.Clamped(), sh.randn(9, 4), "", "fc1.weight fc2.weight", { activation = false })
end

function tests.test_prepare_applies_patterns_by_class_and_function()
  local Scale = nn.Module:extend "Scale"
  function Scale:init()
    self.gain = nn.Parameter(sh.rand(4))
  end
  function Scale:forward(x)
    return x:sum():item() < math.huge and x * self.gain or x
  end
  local function swish(x)
    return x * x:sigmoid()
  end
  local model = models.create_module({ scale = Scale() }, function(self, x)
    return F.softsign(F.gelu(swish(self.scale(x))))
  end)
  local patterns = { [Scale] = { weights = { "gain" } }, [swish] = { kind = "activation" }, [F.gelu] = {} }
  patterns[F.softsign] = {}
  local activations = "scale_input scale_output gelu_output call_output"
  check_prepared(model, sh.randn(9, 4), activations, "scale.gain", { patterns = patterns })
  lu.assertNotNil(patterns[swish] and patterns[F.softsign], "the original functions are restored")
end

function tests.test_fusion_skips_batch_norm_when_output_would_change()
  local forwards = {
    function(self, x)
      local y = self.conv(x)
      return self.norm(y) + y
    end,
    function(self, x)
      return self.norm(self.conv(self.conv(x)))
    end,
    function(self, x)
      return self.norm(self.norm(self.conv(x)))
    end,
  }
  for _, forward in ipairs(forwards) do
    local model, x =
      models.create_module({ conv = nn.Conv1d(2, 2, 1), norm = nn.BatchNorm1d(2) }, forward),
      sh.randn(4, 2, 3)
    models.train(models.prepare(model, x), x, 2)
    local expected = model:eval()(x)
    assert_same(quant.convert(model)(x), expected)
    lu.assertEquals(model.norm.class_name, "BatchNorm1d")
  end
end

function tests.test_prepare_failure_leaves_model_unchanged()
  local model, x = models.create_conv_net(), sh.randn(5, 2, 6, 6)
  local text, random_state = tostring(model), sh.get_rng_state()
  assert_fails("expected the option example", quant.prepare_qat, model, quant.qconfig "x86")
  assert_fails("a result of sh.quant.qconfig", quant.prepare_qat, model, 3, { example = x })
  assert_fails("conv2d", models.prepare, model, sh.zeros(5, 3, 6, 6))
  assert_fails('unknown layer "head"', models.prepare, model, x, { overrides = { head = false } })
  assert_fails(
    "kernel",
    models.prepare,
    model,
    x,
    { patterns = { [nn.Linear] = { weights = { "kernel" } } } }
  )
  assert_fails("not prepared", quant.convert, model)
  lu.assertEquals(tostring(model), text)
  lu.assertIs(model.forward, nn.Sequential.forward)
  models.prepare(model, x)
  assert_same(model[2].running_var, sh.tensor { 0.3, 0.2, 1, 0.5 })
  assert_same(sh.get_rng_state(), random_state)
  assert_fails("prepared or converted already", models.prepare, model, x)

  local branching = create_two_linears(function(self, input)
    return input:sum():item() > 0 and self.a(input) or self.b(input)
  end)
  assert_fails("depends on the input", models.prepare, branching, sh.ones(2, 4))
end

return models.seed_tests(tests)
