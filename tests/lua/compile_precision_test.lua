-- The option `precision`, its eager simulation, and the passes that it depends on.
local lu = require "luaunit"
local plans = require "shears.compile.plan"
local sh = require "shears"
local simulate_precision = require "shears.compile.simulation"
local support = require "support"

local nn, F = sh.nn, sh.nn.functional

-- Returns the dtype of each layer's matrix, and the opcode of each other step.
local function list_steps(plan)
  local names = {}
  for index, step in ipairs(plans.describe(plan).steps) do
    names[index] = step.matrix and step.matrix.dtype or step.opcode
  end
  return table.concat(names, " ")
end

local function create_mlp()
  sh.manual_seed(1)
  return nn.Sequential {
    nn.Linear(20, 32),
    nn.ReLU(),
    nn.Sequential { nn.Linear(32, 16), nn.Tanh(), nn.Linear(16, 3) },
  }
end

local function compute_relative_error(actual, expected)
  return (actual - expected):norm():item() / expected:norm():item()
end

local tests = {}

-- The weights become (127, -51) / 127 and (25, 127) * 10 / 127; the rows (127, 38) / 127 and (-13, 127) * 100 / 127.
function tests.test_int8_scales_weights_by_output_and_inputs_by_row()
  local layer = nn.Linear(2, 2)
  layer.weight, layer.bias = sh.tensor { { 1, -0.4 }, { 2, 10 } }, sh.tensor { 0.5, 0 }
  local x = sh.tensor { { 1, 0.3 }, { -10, 100 } }
  local sums = sh.tensor {
    { 127 * 127 - 51 * 38, 10 * (25 * 127 + 127 * 38) },
    { -100 * 127 * (13 + 51), 1000 * (127 * 127 - 25 * 13) },
  }
  local expected = sums / 127 ^ 2 + layer.bias
  support.assert_close(sh.compile(layer, { example = x, precision = "int8" })(x), expected, 1e-3)
  local _ <close> = simulate_precision(layer, "int8", "test")
  support.assert_close(layer(x), expected, 1e-3)
end

function tests.test_longest_key_selects_precision()
  local model, x = create_mlp(), sh.randn(1, 20)
  for expected, precision in pairs {
    ["float32 float32 float32"] = "float32",
    ["int8 int8 int8"] = "int8",
    ["float32 int8 int8"] = { ["2"] = "int8" },
    ["int8 int8 float32"] = { [""] = "int8", ["2.2"] = "float32" },
    ["float32 int8 float32"] = { ["2"] = "float32", ["2.0.weight"] = "int8" },
  } do
    lu.assertEquals(list_steps(sh.compile(model, { example = x, precision = precision })), expected)
  end
end

function tests.test_invalid_precision_is_rejected()
  local model, x = create_mlp(), sh.randn(1, 20)
  support.assert_fails("int4", sh.compile, model, { example = x, precision = "int4" })
  support.assert_fails('precision["0"]', sh.compile, model, { example = x, precision = { ["0"] = 8 } })
  support.assert_fails("a key", sh.compile, model, { example = x, precision = { "int8" } })
  support.assert_fails(
    '"fc" is not the name of a layer',
    sh.compile,
    model,
    { example = x, precision = { fc = "int8" } }
  )
  support.assert_fails("int4", sh.distill, model, { data = sh.randn(64, 20), precision = "int4" })
end

function tests.test_precision_is_not_guessed_from_values()
  local layer = nn.Linear(32, 32)
  layer.weight = sh.randint(-127, 128, { 32, 32 }):float() / 64
  lu.assertEquals(list_steps(sh.compile(layer, { example = sh.zeros(1, 32) })), "float32")
end

function tests.test_quantized_model_keeps_its_static_scales()
  local model, x = create_mlp(), sh.randn(64, 20)
  sh.quant.prepare_qat(model, "x86", { example = x })(x)
  sh.quant.disable_observer(model)
  for _, convert in ipairs { nn.Module.eval, sh.quant.convert } do
    local expected = convert(model):eval()(x)
    for _, precision in ipairs { {}, "int8", "float32" } do
      local plan = sh.compile(model, { example = x, precision = precision })
      lu.assertEquals(select(2, list_steps(plan):gsub("int8", "")), precision == "float32" and 0 or 3)
      lu.assertTrue(compute_relative_error(plan(x), expected) < 0.003)
    end
  end
end

function tests.test_normalizer_is_not_folded_into_int8_layer()
  local model = nn.Sequential { nn.BatchNorm1d(20), nn.Linear(20, 8) }:eval()
  local deviations = sh.linspace(-3, 3, 20):exp()
  model[1].running_var:copy_(deviations:square())
  local x = sh.randn(50, 20) * deviations
  lu.assertTrue(
    compute_relative_error(sh.compile(model, { example = x, precision = "int8" })(x), model(x)) < 0.02
  )
end

function tests.test_depthwise_layers_and_constants_stay_float32()
  local convolutions, basis =
    nn.Sequential { nn.Conv2d(4, 4, 3, { groups = 4 }), nn.Conv2d(4, 2, 1) }, sh.randn(6, 6)
  local function model(x)
    return convolutions(x):matmul(basis)
  end
  lu.assertEquals(
    list_steps(sh.compile(model, { example = sh.zeros(1, 4, 8, 8), precision = "int8" })),
    "float32 int8 float32"
  )
end

function tests.test_simulation_matches_plan_for_each_layer_type()
  sh.manual_seed(2)
  local cases = {
    { nn.LSTM(6, 8, { batch_first = true, bidirectional = true, proj_size = 5 }), { 3, 4, 6 } },
    { nn.GRU(6, 8, { batch_first = true, num_layers = 2 }), { 3, 4, 6 } },
    { nn.RNN(6, 8, { batch_first = true, nonlinearity = "relu" }), { 3, 4, 6 } },
    { nn.LSTM(6, 8, { batch_first = true }), { 3, 2, 6 } },
    { nn.Sequential { nn.Conv2d(4, 6, 3, { groups = 2, padding = 1 }), nn.BatchNorm2d(6) }, { 3, 4, 5, 5 } },
    { nn.ConvTranspose1d(4, 6, 3, { groups = 2 }), { 3, 4, 12 } },
    { nn.ConvTranspose2d(4, 6, { 3, 4 }, { stride = { 2, 3 }, dilation = { 1, 2 } }), { 3, 4, 5, 5 } },
    { nn.Conv1d(4, 6, 3, { stride = 2, padding = 1 }), { 3, 4, 7 } },
    { nn.Conv1d(4, 6, 5, { padding = 2 }), { 3, 4, 1 } },
    { nn.TransformerEncoderLayer(8, 2, 16, { batch_first = true }), { 3, 5, 8 } },
  }
  for _, case in ipairs(cases) do
    local model, x = case[1]:eval(), sh.randn(case[2])
    sh.Pruner(model, { sparsity = 0.3 }):finish()
    local float_output = model(x)
    local actual = sh.compile(function(input)
      return (model(input))
    end, { example = x, precision = "int8" })(x)
    local _ <close> = simulate_precision(model, "int8", "test")
    local rounding_error = compute_relative_error(actual, float_output)
    lu.assertTrue(rounding_error > 1e-4 and rounding_error < 0.03, model.class_name)
    lu.assertTrue(compute_relative_error(actual, model(x)) < rounding_error / 10, model.class_name)
  end
end

-- One weight per row is so large that the others have a few levels, which training must adapt to.
function tests.test_distill_measures_and_reduces_rounding_error()
  sh.manual_seed(3)
  local model, data = nn.Sequential { nn.Linear(20, 32), nn.Tanh(), nn.Linear(32, 3) }, sh.randn(600, 20)
  local weight = model[1].weight:detach():clone()
  weight:narrow(2, 1, 1):fill_(10)
  model[1].weight = weight
  data:narrow(2, 1, 1):zero_()
  local expected = model(data):detach()
  local function measure_plan()
    local plan = sh.compile(model, { example = data, precision = "int8" })
    return (plan(data) - expected):norm():item() / (expected - expected:mean(1)):norm():item()
  end
  local initial_error = measure_plan()
  local untrained = sh.distill(model, { data = data, precision = "int8", steps = 0, quiet = true })
  lu.assertAlmostEquals(untrained.error, initial_error, 0.2 * initial_error)
  local trained =
    sh.distill(model, { data = data, precision = "int8", steps = 150, lr = 0.003, quiet = true })
  lu.assertTrue(measure_plan() < 0.8 * initial_error)
  lu.assertAlmostEquals(trained.error, measure_plan(), 0.2 * trained.error)
end

function tests.test_quantizer_follows_spelled_out_swish()
  local Policy = nn.Module:extend "Policy"
  function Policy:init()
    self.hidden, self.head = nn.Linear(8, 16), nn.Linear(16, 2)
  end
  function Policy:forward(x)
    local hidden = self.hidden(x)
    return self.head(hidden * hidden:sigmoid())
  end
  local model, x = Policy(), sh.randn(32, 8)
  sh.quant.convert(sh.quant.calibrate(sh.quant.prepare(model, "x86", { example = x }), x))
  local plan = sh.compile(model, { example = x })
  lu.assertEquals(list_steps(plan), "int8 int8 requantize")
  lu.assertStrContains(plan:explain(), "+ silu")
end

function tests.test_clamp_with_tensor_bounds_is_fused()
  local layer, x = nn.Conv2d(2, 4, 3), sh.randn(1, 2, 8, 8) * 20
  local function model(input)
    return layer(input):clamp(sh.tensor(0.0), sh.tensor(6.0))
  end
  local plan = sh.compile(model, { example = x })
  lu.assertEquals(list_steps(plan), "float32")
  support.assert_close(plan(x), F.relu6(layer(x)), 1e-4)
end

function tests.test_quantize_and_dequantize_are_instructions()
  local scale, zero_point, x = sh.tensor(0.5), sh.tensor(3, "uint8"), sh.tensor { { -9, -0.25, 0.75, 200 } }
  local plan = sh.compile(function(input)
    local levels = sh.quantize_linear(input, scale, zero_point)
    local values = sh.dequantize_linear(levels, scale, zero_point)
    levels:narrow(2, 1, 1):fill_(1)
    return levels, values
  end, { example = x })
  local levels, values = plan(x)
  lu.assertEquals({ levels:tolist(), values:tolist() }, { { { 1, 3, 5, 255 } }, { { -1.5, 0, 1, 126 } } })
  lu.assertStrContains(list_steps(plan), "quantize dequantize")
end

function tests.test_dump_receives_listing_after_each_pass()
  local names, listings = {}, {}
  local function dump(name, listing)
    names[#names + 1], listings[name] = name, listing
  end
  sh.compile(create_mlp(), { example = sh.zeros(1, 20), precision = "int8", dump = dump })
  lu.assertEquals({ names[1], names[#names] }, { "lower", "plan memory" })
  lu.assertStrContains(listings.lower, "unary(input = %3[1, 32], kind = relu)")
  lu.assertStrContains(listings.fuse, "kind = relu, matrix = 0.weight:int8, quantization = dynamic)")
end

function tests.test_verifier_names_pass_and_operand()
  local view = require "shears.compile.view"
  local program = require("shears.compile.program").new()
  program:unary("relu", view.allocate { 2 })
  local message = '"fuse": instruction 1 (unary): its input is read before it is written'
  support.assert_fails(message, require "shears.compile.verifier", program, "fuse")
end

return tests
