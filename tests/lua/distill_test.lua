local BatchSampler = require "shears.distill.batch_sampler"
local Teacher = require "shears.distill.teacher"
local helpers = require "distill_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local tests = {}

function tests.test_distill_reaches_total_keeps_output_layer_dense_and_beats_magnitude()
  sh.manual_seed(1)
  local dense, x = helpers.create_policy(24), sh.randn(500, 8)
  local model, plain = sh.deepcopy(dense), sh.deepcopy(dense)
  local result = sh.distill(model, { data = x, sparsity = 0.7, steps = 120, batch_size = 64 })
  local total, rows = sh.sparsity(model)
  lu.assertAlmostEquals(total, 0.7, 1e-9)
  lu.assertEquals(rows["4.weight"].zeros, 0)
  lu.assertTrue(model.training)
  local held_out = x:narrow(1, 451, 50)
  lu.assertAlmostEquals(result.error, helpers.relative_error(model(held_out), dense(held_out)), 1e-5)
  sh.Pruner(plain, { sparsity = 0.7, scope = "global" }):step()
  lu.assertTrue(result.error < helpers.relative_error(plain(held_out), dense(held_out)) / 2)
end

function tests.test_distill_prunes_output_layer_when_total_requires_it()
  local model, x = helpers.create_policy(16), sh.randn(40, 8)
  -- Of 432 weights 43 remain, and the output layer keeps half of them.
  sh.distill(model, { data = x, sparsity = 0.9, steps = 0 })
  local total, rows = sh.sparsity(model)
  lu.assertEquals({ total, rows["4.weight"].zeros }, { 389 / 432, 48 - 22 })
  model = helpers.create_policy(16)
  sh.distill(model, { data = x, sparsity = 0.5, pattern = "2:4", steps = 5, lr = 1e-3 })
  for i = 1, 5, 2 do
    lu.assertTrue(model[i].weight:reshape(-1, 4):ne(0):sum(2):eq(2):all():item())
  end
end

function tests.test_output_layer_follows_execution_order_not_declaration()
  local Backwards = sh.nn.Module:extend "Backwards"
  function Backwards:init()
    self.head = sh.nn.Linear(8, 2)
    self.body = sh.nn.Linear(8, 8)
  end
  function Backwards:forward(x)
    return self.head(self.body(x):relu()):tanh()
  end
  local stats = Teacher.new(Backwards(), { data = sh.randn(4, 8) }, "test").stats
  lu.assertEquals({ stats.output_layers, stats.multiply_adds }, { { ["head.weight"] = true }, 80 })
end

local function create_numbered_rows(episodes, steps)
  return sh.arange(episodes * steps):float():reshape(episodes, steps, 1):expand(episodes, steps, 4)
end

function tests.test_holdout_is_whole_episodes_or_episode_tail()
  local function list_held_out_rows(data)
    local teacher =
      Teacher.new(helpers.Walker(), { data = data, example = helpers.create_walker_example() }, "test", true)
    lu.assertEquals(#teacher.training[1].rows + #teacher.held_out[1].rows, #teacher.logs[1].rows)
    return teacher.held_out[1].rows:tolist()
  end
  lu.assertEquals(list_held_out_rows(create_numbered_rows(5, 3)), { 12, 13, 14 })
  lu.assertEquals(list_held_out_rows(create_numbered_rows(1, 20)[1]), { 18, 19 })
  lu.assertEquals(
    list_held_out_rows { { create_numbered_rows(1, 10)[1] }, { create_numbered_rows(4, 2) } },
    { 9, 16, 17 }
  )
  local episode = sh.tensor({ 7, 7, 7, 2, 5, 5, 7, 7, 7, 7 }, "int64")
  lu.assertEquals(list_held_out_rows { create_numbered_rows(1, 10)[1], episode = episode }, { 6, 7, 8, 9 })
end

function tests.test_sampler_keeps_state_across_windows_and_resets_per_episode()
  local Counter = sh.nn.Module:extend "Counter"
  function Counter:init()
    self.gain = sh.nn.Parameter(sh.ones(1))
  end
  function Counter:forward(x, count)
    return sh.cat({ x:narrow(2, 1, 1), count }, 2) * self.gain, count + 1
  end
  local options = { data = create_numbered_rows(6, 5), example = { sh.zeros(1, 4), sh.zeros(1, 1) } }
  local sampler =
    BatchSampler.new(Teacher.new(Counter(), options, "test"), { noise = 0, batch_size = 3, window = 2 })
  for _ = 1, 3 do -- a sequence starts anywhere, and by now has reached the start of an episode
    sampler:sample(Counter())
  end
  for _ = 1, 20 do
    local predictions, labels = sampler:sample(Counter())
    predictions, labels = select(2, next(predictions)).values, select(2, next(labels)).values
    support.assert_same(predictions, labels)
    support.assert_same(labels:select(2, 2), labels:select(2, 1) % 5)
  end
end

function tests.test_recurrent_error_is_measured_per_episode()
  sh.manual_seed(2)
  local dense, x = helpers.Walker(), sh.randn(10, 6, 4)
  local model = sh.deepcopy(dense)
  local options =
    { data = x, example = helpers.create_walker_example(), sparsity = 0.6, steps = 20, lr = 0.01, window = 3 }
  local result = sh.distill(model, options)
  local function run_episode(policy)
    local h, outputs = sh.zeros(1, 16), {}
    for step = 1, 6 do
      outputs[step], h = policy(x[10]:narrow(1, step, 1), h)
    end
    return sh.cat(outputs)
  end
  lu.assertAlmostEquals(result.error, helpers.relative_error(run_episode(model), run_episode(dense)), 1e-5)
  lu.assertEquals(model.head.weight:count_nonzero():item(), 32)
end

function tests.test_noise_and_warnings_use_input_normalizer()
  local x = sh.tensor { { 1, 7, 0.1 }, { -1, 7, -0.1 } }
  local teacher = Teacher.new(helpers.Normalized(sh.tensor { 1, 2, 4 }), { data = x }, "test")
  support.assert_close(teacher.logs[1].noise_scales[1], { 1, 2, 4 })
  local warnings = teacher:list_warnings()
  lu.assertEquals(#warnings, 2)
  lu.assertStrContains(warnings[1], "column 2 is constant")
  lu.assertStrContains(warnings[2], "column 3 is narrow")
  support.assert_close(
    Teacher.new(sh.nn.Linear(3, 1), { data = x }, "test").logs[1].noise_scales[1],
    { 1, 1.1 / 3, 0.1 }
  )
end

function tests.test_learning_rate_search_adapts_to_weight_scale()
  local function find_learning_rate(scale)
    sh.manual_seed(3)
    local teacher, model = sh.nn.Linear(8, 4, false), sh.nn.Linear(8, 4, false)
    teacher.weight, model.weight = teacher.weight * scale, model.weight * scale
    return sh.distill(model, { teacher = teacher, data = sh.randn(200, 8), steps = 200, batch_size = 32 }).lr
  end
  lu.assertTrue(find_learning_rate(1e-3) < 2e-3)
  lu.assertTrue(find_learning_rate(10) > 0.05)
end

function tests.test_distill_failure_leaves_model_unchanged()
  local model, x = helpers.create_policy(8), sh.randn(40, 8)
  local before = sh.deepcopy(model:state_dict())
  local function failing_schedule(step)
    return step < 3 and 0.5 or error "boom"
  end
  lu.assertErrorMsgContains(
    "boom",
    sh.distill,
    model,
    { data = x, steps = 9, lr = 0.1, prune = { sparsity = failing_schedule } }
  )
  for name, value in pairs(model:state_dict()) do
    support.assert_same(value, before[name])
  end
  local bad = x:clone()
  bad[7][2] = 0 / 0
  for text, options in pairs {
    ["NaN or infinity in row 7"] = { data = bad, sparsity = 0.5 },
    ["too little data for a held-out set"] = { data = x:narrow(1, 1, 1), sparsity = 0.5 },
    ["expected a sparsity"] = { data = x },
    ["[rows, 8] or [episodes, steps, 8]"] = { data = sh.zeros(9, 7), example = x, sparsity = 0.5 },
    ["the teacher shares 0.weight"] = { data = x, teacher = model },
  } do
    support.assert_fails(text, sh.distill, model, options)
  end
end

function tests.test_recalibrate_computes_data_statistics()
  sh.manual_seed(4)
  local model = sh.nn.Sequential { sh.nn.Dropout(0.5), sh.nn.BatchNorm1d(2) }
  local x = sh.randn(100, 2) * 3 + 5
  model(x * 0.1)
  lu.assertEquals(sh.recalibrate(model, { data = x }), 1)
  support.assert_close(model[2].running_mean, x:mean(1))
  support.assert_close(model[2].running_var, x:var(1))
  lu.assertEquals({ model[2].momentum, model[1].training }, { 0.1, true })
end

function tests.test_distill_with_teacher_keeps_student_output_layer_dense()
  local model, teacher = helpers.create_policy(16), sh.nn.Linear(8, 3)
  sh.distill(model, { data = sh.randn(50, 8), teacher = teacher, sparsity = 0.5, steps = 0 })
  lu.assertEquals({ sh.sparsity(model), (sh.sparsity(model[5])) }, { 0.5, 0 })
end

function tests.test_one_shot_uses_magnitude_when_layer_is_inlined()
  local x = sh.randn(50, 8)
  local model = sh.trace(helpers.create_policy(16), { example = x, inline = true })
  sh.distill(model, { data = x, sparsity = 0.5, steps = 0 })
  lu.assertEquals(sh.sparsity(model), 0.5)
end

return tests
