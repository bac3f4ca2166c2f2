-- The quantization operators, the observers and FakeQuantize, against arithmetic.
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local quant = sh.quant
local assert_close, assert_fails, assert_same =
  support.assert_close, support.assert_fails, support.assert_same

local tests = {}

function tests.test_qnnpack_activation_and_weight_have_expected_qparams()
  local x, qconfig = sh.tensor { -1, 0, 0.5, 2 }, quant.qconfig "qnnpack"
  local activation = quant.FakeQuantize(qconfig.activation)
  assert_close(activation(x), { -1, 0, 0.494118, 2 }, 1e-6)
  assert_close(activation.scale, { 3 / 255 }, 1e-9)
  assert_same(activation.zero_point, { 85 })
  local weight = quant.FakeQuantize(qconfig.weight)
  weight(x)
  assert_close(weight.scale, { 2 / 127.5 }, 1e-9)
  assert_same(weight.zero_point, { 0 })
end

function tests.test_fake_quantize_rounds_half_to_even_and_zeroes_gradient_outside_range()
  local x = sh.tensor { -9, -1.25, -0.25, 0.25, 0.75, 1.25, 1.3, math.huge }
  x.requires_grad = true
  local y = sh.fake_quantize_per_tensor_affine(x, 0.5, 2, 0, 4)
  assert_same(y, { -1, -1, 0, 0, 1, 1, 1, 1 })
  y:sum():backward()
  assert_same(x.grad, { 0, 1, 1, 1, 1, 1, 0, 0 })
  assert_same(sh.fake_quantize_per_tensor_affine(sh.tensor { 0 / 0 }, 1, 0, 0, 4), { 0 / 0 })
end

function tests.test_quantize_then_dequantize_equals_fake_quantize()
  sh.manual_seed(1)
  local x, scale, zero_point =
    sh.randn(5, 3, 7), sh.tensor { 0.01, 0.02, 0.3 }, sh.tensor({ -5, 0, 9 }, "int8")
  local levels = sh.quantize_linear(x, scale, zero_point, 2)
  lu.assertEquals(levels.dtype, "int8")
  assert_same(
    sh.dequantize_linear(levels, scale, zero_point, 2),
    sh.fake_quantize_per_channel_affine(x, scale, zero_point, 2, -128, 127)
  )
  assert_same(
    sh.quantize_linear(sh.tensor { -9, 1, 999, 0 / 0 }, 0.5, sh.tensor(10, "uint8")),
    { 0, 12, 255, 10 }
  )
end

function tests.test_operators_reject_invalid_qparams()
  local x, fake_quantize = sh.ones(2, 3), sh.fake_quantize_per_tensor_affine
  assert_fails("scale: expected a finite number above 0, got 0", fake_quantize, x, 0, 0, 0, 255)
  assert_fails("zero_point: expected a level from 0 to 255, got -1", fake_quantize, x, 1, -1, 0, 255)
  assert_fails("quant_min <= quant_max", fake_quantize, x, 1, 0, 5, 4)
  assert_fails("scale: expected the shape [3]", sh.dequantize_linear, x:long(), sh.ones(2), sh.zeros(2), 2)
  assert_fails("zero_point: expected int8 or uint8", sh.quantize_linear, x, 1, sh.zeros(1))
end

function tests.test_observers_ignore_nan_and_infinity()
  local nonfinite = sh.tensor { { 0 / 0, -1, math.huge, 3 }, { 0 / 0, 0 / 0, -math.huge, 0 / 0 } }
  for _, name in ipairs { "MinMax", "MovingAverageMinMax", "Histogram" } do
    local observer = quant[name .. "Observer"]()
    for _, x in ipairs { nonfinite[2], nonfinite, nonfinite[2], sh.zeros(0) } do
      lu.assertIs(observer(x), x)
    end
    assert_same({ observer.min_val:item(), observer.max_val:item() }, { -1, 3 })
  end
  local observer = quant.MovingAveragePerChannelMinMaxObserver()
  observer(nonfinite)
  observer(sh.tensor { { -1, 103 }, { 5, 6 } })
  assert_close(observer.max_val, { 4, 6 })
end

function tests.test_fake_quantize_constant_input_has_valid_scale()
  for _, observer in ipairs { "min_max", "moving_average", "histogram" } do
    assert_same(quant.FakeQuantize(observer)(sh.zeros(3)), { 0, 0, 0 })
    assert_close(quant.FakeQuantize(observer)(sh.ones(3) * 7), { 7, 7, 7 })
  end
end

function tests.test_fake_quantize_range_updates_depend_on_mode_and_flags()
  local quantizer = quant.FakeQuantize "min_max"
  local function observe_max(value)
    quantizer(sh.tensor { value })
    return quantizer.activation_post_process.max_val:item()
  end
  quantizer:eval()
  lu.assertEquals({ observe_max(1), observe_max(2) }, { 1, 1 })
  quantizer:train()
  lu.assertEquals(observe_max(3), 3)
  quantizer:disable_observer()
  lu.assertEquals(observe_max(4), 3)
  quantizer:enable_observer()
  quantizer:eval():disable_fake_quant()
  lu.assertEquals(observe_max(5), 5)
  assert_same(quantizer(sh.tensor { 0.123 }), sh.tensor { 0.123 })
end

function tests.test_invalid_settings_raise_at_construction()
  assert_fails('did you mean "histogram"', quant.FakeQuantize, "histogramm")
  assert_fails("does not extend one of the observers", quant.FakeQuantize, sh.nn.ReLU)
  assert_fails("from -128 to 127 for qint8", quant.MinMaxObserver, { dtype = "qint8", quant_max = 255 })
  assert_fails('expected one of "fbgemm", "qnnpack", "x86"', quant.qconfig, "arm")
  assert_fails('did you mean "quant_max"', quant.qconfig, "x86", { weight = { quantmax = 7 } })
  assert_fails("per-tensor", quant.qconfig, "x86", { activation = { qscheme = "per_channel_affine" } })
  assert_fails('did you mean "weight"', quant.qconfig, "x86", { overrides = { fc = { weights = false } } })
  assert_fails("a layer's class or a function", quant.qconfig, "x86", { patterns = { relu = {} } })
  assert_fails("as a key", quant.qconfig, "x86", { overrides = { [sh.nn.ReLU()] = false } })
end

return tests
