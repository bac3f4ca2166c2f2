local lu = require "luaunit"
local sh = require "shears"

local tests = {}

-- Returns 2-D points, labelled by the side of a line on which they lie.
local function create_binary_data(count)
  sh.manual_seed(1)
  local x = sh.randn(count, 2)
  return { x, x:sum(2):gt(0):to "int64" }
end

local function create_small_network()
  return sh.nn.Sequential { sh.nn.Linear(2, 16), sh.nn.ReLU(), sh.nn.Linear(16, 2) }
end

-- Returns options for training one weight, initially 0, with the output as the loss: the gradient of each
-- step is the batch's mean input.
local function create_scalar_run(inputs, options)
  options.model = sh.nn.Linear(1, 1, { bias = false })
  options.model.weight = sh.nn.Parameter(sh.zeros(1, 1))
  options.optimizer = sh.optim.SGD(options.model:parameters(), 1)
  options.data = sh.data.Loader(sh.tensor(inputs):unsqueeze(2), options.batch_size or 1)
  options.batch_size = nil
  options.loss = function(output)
    return output:mean()
  end
  return options
end

function tests.test_train_defaults_reduce_loss()
  local data, model = create_binary_data(512), create_small_network()
  local history = sh.train { model = model, data = data, batch_size = 16, epochs = 15 }
  lu.assertEquals(#history, 15)
  lu.assertEquals(history[15].step, 15 * 32)
  lu.assertTrue(history[15].loss < history[1].loss / 2)
  lu.assertTrue(sh.evaluate({ model = model, data = data }).accuracy > 0.95)
end

function tests.test_train_reports_metrics_and_history()
  local steps = {}
  local history = sh.train(create_scalar_run({ 1, 1, 4 }, {
    batch_size = 2,
    epochs = 2,
    on_step = function(metrics)
      steps[#steps + 1] = { metrics.epoch, metrics.step, metrics.loss }
    end,
    on_epoch = function(metrics)
      metrics.is_custom = true
    end,
  }))
  lu.assertEquals(steps, { { 1, 1, 0 }, { 1, 2, -4 }, { 2, 3, -5 }, { 2, 4, -24 } })
  lu.assertEquals(history[1], { epoch = 1, step = 2, loss = -4 / 3, lr = 1, is_custom = true })
  lu.assertEquals(history[2].loss, -34 / 3)
end

function tests.test_train_callback_stops_run()
  local function stop_at_three(metrics)
    return metrics.step == 3 and "stop"
  end
  local history = sh.train(create_scalar_run({ 1, 1 }, { epochs = 9, on_step = stop_at_three }))
  lu.assertEquals({ #history, history[2].step }, { 2, 3 })
  lu.assertEquals(#sh.train(create_scalar_run({ 1 }, { epochs = 9, on_epoch = stop_at_three })), 3)
end

function tests.test_train_steps_scheduler_per_batch_or_epoch()
  for interval, weight in pairs { step = -1.875, epoch = -3 } do
    local run = create_scalar_run({ 1, 1 }, { epochs = 2, scheduler_every = interval })
    run.scheduler = sh.optim.lr_scheduler.ExponentialLR(run.optimizer, 0.5)
    sh.train(run)
    lu.assertEquals(run.model.weight:item(), weight)
  end
  local run = create_scalar_run({ 0, 0 }, { epochs = 3 })
  run.scheduler = sh.optim.lr_scheduler.ReduceLROnPlateau(run.optimizer, { factor = 0.5, patience = 0 })
  lu.assertEquals(sh.train(run)[3].lr, 0.5)
end

function tests.test_train_clips_gradients()
  for _, option in ipairs { "clip_grad_norm", "clip_grad_value" } do
    local run = create_scalar_run({ 10, 0.5 }, { [option] = 2 })
    sh.train(run)
    lu.assertAlmostEquals(run.model.weight:item(), -2.5, 1e-6)
  end
end

function tests.test_train_nan_loss_raises_before_update()
  local run = create_scalar_run({ 1, 0 / 0, 1 }, {})
  run.model:eval()
  lu.assertErrorMsgContains("the loss is NaN at step 2, in epoch 1", sh.train, run)
  lu.assertEquals(run.model.weight:item(), -1)
  lu.assertFalse(run.model.training)
end

function tests.test_train_steps_pruner_and_warns_if_schedule_unfinished()
  local errors = require "shears.base.errors"
  local function train_with_pruner(epochs)
    local data, model, warnings = create_binary_data(40), create_small_network(), {}
    local schedule = sh.schedule.cubic { to = 0.5, start = 0, finish = 7, every = 1 }
    local pruner = sh.Pruner(model, { sparsity = schedule })
    local warn = errors.warn
    errors.warn = function(format, ...)
      warnings[#warnings + 1] = format:format(...)
    end
    local ok, failure = pcall(sh.train, {
      model = model,
      data = data,
      batch_size = 10,
      epochs = epochs,
      pruner = pruner,
    })
    errors.warn = warn
    assert(ok, failure)
    return { (sh.sparsity(model)), #warnings }
  end
  lu.assertEquals(train_with_pruner(2), { 0.5, 0 })
  lu.assertEquals(train_with_pruner(1)[2], 1)
end

function tests.test_train_yields_from_callback()
  local run = create_scalar_run({ 1, 1 }, { on_step = coroutine.yield })
  local resume = coroutine.wrap(sh.train)
  lu.assertEquals(resume(run).step, 1)
  lu.assertEquals(resume().step, 2)
  lu.assertEquals(#resume(), 1)
end

function tests.test_evaluate_weights_partial_batches_and_restores_modes()
  local model = sh.nn.Sequential { sh.nn.Dropout(0.9), sh.nn.Dropout(0.9) }
  model[2]:eval()
  local logits = sh.tensor({ { 3, 1 }, { 1, 3 }, { 3, 1 } }):log()
  local labels = sh.tensor({ 0, 1, 1 }, { dtype = "uint8" })
  local result = sh.evaluate { model = model, data = { logits, labels }, batch_size = 2 }
  local loss = -(2 * math.log(0.75) + math.log(0.25)) / 3
  lu.assertAlmostEquals(result, { accuracy = 2 / 3, loss = loss, count = 3 }, 1e-6)
  lu.assertEquals({ model.training, model[1].training, model[2].training }, { true, true, false })

  result = sh.evaluate { model = model, data = { logits, logits + 2 }, loss = sh.nn.MSELoss() }
  lu.assertAlmostEquals(result, { loss = 4, count = 3 }, 1e-6)
end

function tests.test_evaluate_plan_matches_module()
  local data, model = create_binary_data(50), create_small_network()
  local plan = sh.compile(model, { example = sh.zeros(1, 2), max_batch = 8 })
  lu.assertAlmostEquals(
    sh.evaluate { model = plan, data = data },
    sh.evaluate { model = model, data = data },
    1e-5
  )
end

function tests.test_train_memory_is_bounded_without_explicit_gc()
  local data, model = create_binary_data(4096), create_small_network()
  local peak_bytes = {}
  sh.train {
    model = model,
    data = data,
    batch_size = 256,
    epochs = 100,
    clip_grad_norm = 1,
    pruner = sh.Pruner(model, { sparsity = 0.5 }),
    on_step = function(metrics)
      local half = metrics.epoch <= 50 and 1 or 2
      peak_bytes[half] = math.max(peak_bytes[half] or 0, (sh.memory()))
    end,
  }
  -- Keeping each step's activations would double it.
  lu.assertTrue(
    peak_bytes[2] < peak_bytes[1] * 1.2,
    ("%d bytes, then %d"):format(peak_bytes[1], peak_bytes[2])
  )
end

function tests.test_train_rejects_invalid_arguments()
  local data, model = create_binary_data(4), create_small_network()
  local function assert_rejected(message, options)
    options.model, options.data = options.model or model, options.data or data
    lu.assertErrorMsgContains(message, sh.train, options)
  end
  local other = sh.optim.SGD(create_small_network():parameters())
  assert_rejected('"epochs"?', { epoch = 2 })
  assert_rejected("model", { model = 3 })
  assert_rejected("pruner", { pruner = {} })
  assert_rejected("no batches", { data = sh.data.Loader(data, { batch_size = 5, drop_last = true }) })
  assert_rejected("batch_size", { data = sh.data.Loader(data), batch_size = 2 })
  assert_rejected("another model", { optimizer = other })
  assert_rejected("another optimizer", {
    optimizer = sh.optim.SGD(model:parameters()),
    scheduler = sh.optim.lr_scheduler.StepLR(other, 1),
  })
  assert_rejected("one element", { loss = sh.nn.CrossEntropyLoss { reduction = "none" } })
end

function tests.test_train_scheduler_every_requires_scheduler()
  local options = { model = sh.nn.Linear(2, 2), data = create_binary_data(4), scheduler_every = "epoch" }
  lu.assertErrorMsgContains("scheduler_every requires the option scheduler", sh.train, options)
end

function tests.test_train_warns_if_pruner_targets_other_model()
  local model = sh.nn.Sequential { sh.nn.Linear(2, 2) }
  local function collect_warnings(pruned)
    return require("pruning_helpers").capture_warnings(function()
      sh.train { model = model, data = create_binary_data(4), pruner = sh.Pruner(pruned, { sparsity = 0.5 }) }
    end)
  end
  lu.assertStrContains(collect_warnings(sh.deepcopy(model)), "was it created for another model?")
  lu.assertEquals(collect_warnings(model[1]), "")
end

return tests
