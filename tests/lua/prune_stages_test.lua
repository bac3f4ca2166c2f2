-- What `sh.distill` and `shears prune` preserve: the result of one shot, zeros, fixed bases and excluded tensors.
local CalibrationData = require "shears.distill.calibration_data"
local fixed_weights = require "shears.distill.fixed_weights"
local helpers = require "distill_helpers"
local lu = require "luaunit"
local maps = require "shears.base.maps"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local nn = sh.nn

local tests = {}

local function distill_copy(dense, options)
  local model = sh.deepcopy(dense)
  sh.manual_seed(0)
  return sh.distill(model, maps.union { { sparsity = 0.5, quiet = true }, options }), model
end

local function assert_same_state(actual, expected)
  for name, value in pairs(expected:state_dict()) do
    support.assert_same(actual:state_dict()[name], value)
  end
end

function tests.test_small_first_layer_keeps_its_rows_and_beats_one_shot()
  sh.manual_seed(1)
  local dense = nn.Sequential { nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2) }
  local log = sh.randn(500, 4)
  local one_shot = distill_copy(dense, { data = log, steps = 0 })
  for _, steps in ipairs { 1, 20, 200 } do
    local result, model = distill_copy(dense, { data = log, steps = steps })
    lu.assertTrue(result.error <= one_shot.error)
    lu.assertTrue(model[1].weight:ne(0):any(2):sum():item() > 48)
    lu.assertEquals(sh.sparsity(model), 0.5)
  end
end

function tests.test_bad_learning_rate_gives_one_shot_result()
  sh.manual_seed(2)
  local dense, log = helpers.create_policy(16), sh.randn(200, 8)
  local _, expected = distill_copy(dense, { data = log, steps = 0 })
  for _, lr in ipairs { 10, 1e30 } do
    local result, model = distill_copy(dense, { data = log, steps = 10, lr = lr })
    lu.assertEquals(result.stage, "one_shot")
    assert_same_state(model, expected)
  end
end

function tests.test_short_run_scales_learning_rate_to_weights()
  sh.manual_seed(3)
  local dense = nn.Sequential { nn.Linear(16, 32, false), nn.ReLU(), nn.Linear(32, 4, false) }
  local small, log = sh.deepcopy(dense), sh.randn(400, 16)
  for _, parameter in ipairs(small:parameters()) do
    parameter:detach():mul_(2 ^ -7) -- exact, and the relative error does not depend on it
  end
  local result = distill_copy(dense, { data = log, steps = 10 })
  local small_result = distill_copy(small, { data = log, steps = 10 })
  lu.assertEquals({ result.stage, small_result.stage }, { "distillation", "distillation" })
  lu.assertAlmostEquals(small_result.lr / result.lr, 2 ^ -7, 1e-6)
end

function tests.test_existing_zeros_stay_zero()
  sh.manual_seed(4)
  local dense, log = helpers.create_policy(16), sh.randn(200, 8)
  for index = 1, 5, 2 do
    local weight = dense[index].weight:detach()
    weight:mul_(sh.rand(weight.shape):lt(index == 1 and 0.6 or 0.2))
  end
  lu.assertEquals(distill_copy(dense, { data = log, steps = 20 }).error, 0)
  local result, model = distill_copy(dense, { data = log, steps = 200, sparsity = 0.85 })
  lu.assertEquals(result.stage, "distillation")
  for index = 1, 5, 2 do
    lu.assertEquals(model[index].weight:masked_select(dense[index].weight:eq(0)):count_nonzero():item(), 0)
  end
end

local function create_fourier_basis(length)
  local angles = sh.arange(length):float() * (2 * math.pi / length)
  return (sh.arange(length // 2 + 1):float():unsqueeze(2) * angles):cos() * (1 - angles:cos()) / 2
end

function tests.test_fixed_bases_are_recognized_by_their_values()
  sh.manual_seed(5)
  local distances = (sh.arange(40):float() - sh.arange(2, 38, 3):float():unsqueeze(2)):abs()
  local targets = {
    { name = "fourier", weight = create_fourier_basis(32):unsqueeze(2) },
    { name = "inverse", weight = create_fourier_basis(64):t() },
    { name = "mel", weight = (3 - distances):clamp { min = 0 } },
    { name = "ramp", weight = sh.arange(16):float():reshape(1, 16, 1) },
    { name = "zeros", weight = sh.zeros(8, 8) },
  }
  for _, shape in ipairs { { 1, 8 }, { 8, 8 }, { 64, 3 }, { 16, 1, 3, 3 }, { 4, 200 } } do
    table.insert(targets, { name = "normal", weight = sh.randn(shape) })
    table.insert(targets, { name = "positive", weight = sh.rand(shape) * sh.rand(shape) })
  end
  lu.assertEquals(maps.sorted_keys(fixed_weights.find(targets)), { "fourier", "inverse", "mel", "ramp" })
  lu.assertEquals(fixed_weights.find { targets[1] }, {})
end

function tests.test_fixed_basis_and_decoder_are_unchanged()
  sh.manual_seed(6)
  local dense = nn.Sequential {
    nn.Linear(32, 17, false),
    nn.Linear(17, 32),
    nn.Tanh(),
    nn.Linear(32, 16),
    nn.Softmax(2),
    nn.Linear(16, 1, false),
  }
  dense[1].weight, dense[6].weight = create_fourier_basis(32), sh.arange(16):float():reshape(1, 16)
  local log = sh.randn(200, 32)
  for _, pattern in ipairs { "unstructured", "2:4" } do
    local _, model = distill_copy(dense, { data = log, steps = 20, pattern = pattern })
    support.assert_same(model[1].weight, dense[1].weight)
    support.assert_same(model[6].weight, dense[6].weight)
    lu.assertTrue(sh.sparsity(model[2]) > 0.45)
  end
  local _, model = distill_copy(dense, { data = log, steps = 0, include = "0.weight" })
  lu.assertEquals(sh.sparsity(model[1]), 0.5)
end

function tests.test_fixed_basis_outside_layer_is_unchanged()
  local Spectrum = nn.Module:extend "Spectrum"
  function Spectrum:init()
    self.weight = nn.Parameter(create_fourier_basis(32):unsqueeze(2))
    self.body = nn.Sequential { nn.Linear(17, 32), nn.Tanh(), nn.Linear(32, 4) }
  end
  function Spectrum:forward(x)
    return self.body(nn.functional.conv1d(x, self.weight):flatten(2))
  end
  sh.manual_seed(6)
  local dense, log = Spectrum(), sh.randn(200, 1, 32)
  local directory <close> = temp_directory.create()
  sh.save(dense, directory:path "m.onnx", { example = log:narrow(1, 1, 1) })
  local imported = sh.load(directory:path "m.onnx")
  lu.assertEquals(#imported:parameters(), 4) -- so no other training changes the basis either
  for _, model in ipairs { dense, imported } do
    local result, pruned = distill_copy(model, { data = log, steps = 20 })
    lu.assertEquals(result.stage, "distillation")
    support.assert_same(pruned.weight, dense.weight)
  end
end

function tests.test_batch_norm_with_one_training_row_is_not_recalibrated()
  local dense = nn.Sequential { nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Linear(16, 2) }
  local _, model = distill_copy(dense, { data = sh.randn(2, 8), steps = 0, quiet = true })
  lu.assertEquals(sh.sparsity(model), 0.5)
  support.assert_same(model[2].running_var, sh.ones(16))
end

function tests.test_short_last_episode_is_not_all_that_is_held_out()
  for _, case in ipairs {
    { 20, 20, 20, 20, 20, held_out = 20 },
    { 40, 28, 30, 2, held_out = 32 },
    { 1, 1, 96, 2, held_out = 10 },
  } do
    local episodes, first = {}, 0
    for i, length in ipairs(case) do
      episodes[i], first = { first = first, length = length, part = 1 }, first + length
    end
    local training, held_out = CalibrationData.new({}, episodes, {}):split()
    support.assert_same(training.rows, sh.arange(100 - case.held_out))
    support.assert_same(held_out.rows, sh.arange(100 - case.held_out, 100))
  end
end

function tests.test_excluded_tensors_are_not_trained()
  sh.manual_seed(7)
  local dense = helpers.create_policy(16)
  local result, model = distill_copy(dense, { data = sh.randn(200, 8), steps = 30, exclude = "0.*" })
  lu.assertEquals(result.stage, "distillation")
  assert_same_state(model[1], dense[1])
  lu.assertFalse(model[3].bias:equal(dense[3].bias))
  lu.assertTrue(model[1].weight.requires_grad)
end

function tests.test_gradient_of_square_root_at_zero_does_not_spread()
  local Magnitude = nn.Module:extend "Magnitude"
  function Magnitude:init()
    self.real, self.imaginary, self.head =
      nn.Linear(8, 8, false), nn.Linear(8, 8, false), helpers.create_policy(16)
  end
  function Magnitude:forward(x)
    return self.head((self.real(x):square() + self.imaginary(x):square()):sqrt())
  end
  sh.manual_seed(8)
  local dense, log = Magnitude(), sh.randn(200, 8)
  dense.real.weight:detach()[1], dense.imaginary.weight:detach()[1] = 0, 0
  for _, steps in ipairs { 20, 200 } do
    local result, model = distill_copy(dense, { data = log, steps = steps })
    lu.assertEquals({ result.stage, (sh.sparsity(model)) }, { "distillation", 0.5 })
    lu.assertTrue(model(log):isfinite():all():item())
  end
end

function tests.test_noise_outside_domain_of_model_is_dropped()
  local Logarithm = nn.Module:extend "Logarithm"
  function Logarithm:init()
    self.body = helpers.create_policy(16)
  end
  function Logarithm:forward(x)
    return self.body(x:log())
  end
  sh.manual_seed(9)
  lu.assertEquals(
    distill_copy(Logarithm(), { data = sh.rand(200, 8) + 1e-3, steps = 20 }).stage,
    "distillation"
  )
end

function tests.test_one_shot_samples_whole_episodes()
  -- 70 episodes once gave a stride of one episode, and half of the features are 0 where each one starts.
  sh.manual_seed(10)
  local log = sh.randn(70, 1000, 4)
  log[{ {}, { 1, 128 }, { 3, 4 } }] = 0
  for _, dense in ipairs { nn.Sequential { nn.Linear(4, 32), nn.ELU(), nn.Linear(32, 2) }, helpers.Walker() } do
    local example = dense.cell and helpers.create_walker_example() or sh.zeros(1, 4)
    local _, model = distill_copy(dense, { data = log, example = example, steps = 0 })
    local weight = model.cell and model.cell.weight_ih or model[1].weight
    local kept_count = weight:count_nonzero():item()
    lu.assertTrue(weight:narrow(2, 3, 2):count_nonzero():item() > kept_count / 3)
  end
end

function tests.test_logs_of_two_lengths_are_both_used()
  sh.manual_seed(11)
  local dense = nn.Sequential { nn.Embedding(20, 8), nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4) }
  local short, long = sh.randint(20, { 30, 3 }), sh.randint(20, { 20, 5 })
  local result, model = distill_copy(dense, { data = { { short }, { long } }, steps = 10 })
  local function run_held_out(module)
    return sh.cat { module(short:narrow(1, 28, 3)):flatten(), module(long:narrow(1, 19, 2)):flatten() }
  end
  lu.assertAlmostEquals(result.error, helpers.relative_error(run_held_out(model), run_held_out(dense)), 1e-5)
end

function tests.test_setting_must_agree_between_logs()
  local Scaled = nn.Module:extend "Scaled"
  function Scaled:init()
    self.body = helpers.create_policy(8)
  end
  function Scaled:forward(x, gain)
    return self.body(x * gain)
  end
  local data = { { sh.randn(20, 8), sh.tensor(2.0) }, { sh.randn(20, 8), sh.tensor(3.0) } }
  local options = { data = data, example = { sh.zeros(1, 8), sh.tensor(1.0) }, steps = 0 }
  support.assert_fails("data[2]: expected the same value of input2", distill_copy, Scaled(), options)
end

return tests
