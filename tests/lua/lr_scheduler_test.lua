local lu = require "luaunit"
local sh = require "shears"

local schedulers = sh.optim.lr_scheduler
local tests = {}

local function create_optimizer()
  return sh.optim.SGD({ sh.nn.Parameter(sh.zeros(1)) }, 1)
end

local function assert_rates(scheduler, expected, metrics)
  local rates = { scheduler.optimizer.param_groups[1].lr }
  for i = 2, #expected do
    scheduler:step(metrics and metrics[i - 1])
    rates[i] = scheduler.optimizer.param_groups[1].lr
    lu.assertEquals(scheduler:get_last_lr(), { rates[i] })
  end
  lu.assertAlmostEquals(rates, expected, 1e-12)
end

local function create_warmup_scheduler(optimizer)
  local phases = { schedulers.LinearLR(optimizer, 0.5, 1, 2), schedulers.ExponentialLR(optimizer, 0.5) }
  return schedulers.SequentialLR(optimizer, phases, { 2 })
end

function tests.test_schedulers_produce_expected_learning_rates()
  local function inverse_decay(epoch)
    return 1 / (epoch + 1)
  end
  assert_rates(schedulers.LambdaLR(create_optimizer(), inverse_decay), { 1, 1 / 2, 1 / 3 })
  assert_rates(schedulers.StepLR(create_optimizer(), 2), { 1, 1, 0.1, 0.1, 0.01 })
  assert_rates(schedulers.MultiStepLR(create_optimizer(), { 1, 3, 3 }, 0.5), { 1, 0.5, 0.5, 0.125, 0.125 })
  assert_rates(schedulers.ExponentialLR(create_optimizer(), 0.5), { 1, 0.5, 0.25 })
  assert_rates(schedulers.LinearLR(create_optimizer(), 0.5, { total_iters = 2 }), { 0.5, 0.75, 1, 1 })
  assert_rates(schedulers.ConstantLR(create_optimizer(), 0.25, 2), { 0.25, 0.25, 1, 1 })
  assert_rates(schedulers.CosineAnnealingLR(create_optimizer(), 3), { 1, 0.75, 0.25, 0, 0.25, 0.75 })
  assert_rates(schedulers.CosineAnnealingWarmRestarts(create_optimizer(), 1, 2), { 1, 1, 0.5, 1 })
  assert_rates(create_warmup_scheduler(create_optimizer()), { 0.5, 0.75, 1, 0.5, 0.25 })
end

function tests.test_one_cycle_follows_phases_and_rejects_extra_steps()
  local optimizer = create_optimizer()
  local scheduler = schedulers.OneCycleLR(optimizer, 2, 6, {
    pct_start = 0.5,
    anneal_strategy = "linear",
    div_factor = 2,
    final_div_factor = 2,
  })
  lu.assertAlmostEquals(optimizer.param_groups[1].momentum, 0.95, 1e-12)
  assert_rates(scheduler, { 1, 1.5, 2, 1.5, 1, 0.5 })
  scheduler:step()
  lu.assertErrorMsgContains("total_steps", scheduler.step, scheduler)
  lu.assertEquals(scheduler.last_epoch, 6)
end

function tests.test_plateau_reduces_lr_after_patience()
  local scheduler =
    schedulers.ReduceLROnPlateau(create_optimizer(), { factor = 0.5, patience = 1, min_lr = 0.3 })
  assert_rates(scheduler, { 1, 1, 1, 0.5, 0.5, 0.5, 0.3 }, { 3, 3, sh.tensor(3), 2, 2, 2 })
  lu.assertErrorMsgContains("metric", scheduler.step, scheduler)
end

function tests.test_scheduler_state_dict_resumes()
  local first = create_warmup_scheduler(create_optimizer())
  first:step()
  local optimizer_state, scheduler_state = first.optimizer:state_dict(), first:state_dict()
  first:step()

  local second = create_warmup_scheduler(create_optimizer())
  second.optimizer:load_state_dict(optimizer_state)
  second:load_state_dict(scheduler_state)
  assert_rates(second, { 0.75, 1, 0.5 })

  local other = schedulers.StepLR(create_optimizer(), 2)
  lu.assertErrorMsgContains("gamma", other.load_state_dict, other, scheduler_state)
  lu.assertEquals(other.last_epoch, 0)
end

function tests.test_custom_scheduler_and_added_group_are_scheduled()
  local LinearDecay = schedulers.LRScheduler:extend "LinearDecay"
  function LinearDecay:get_lr()
    return { self.base_lrs[1] - self.last_epoch / 4 }
  end
  assert_rates(LinearDecay(create_optimizer()), { 1, 0.75, 0.5 })

  local optimizer = create_optimizer()
  local scheduler = schedulers.ExponentialLR(optimizer, 0.5)
  optimizer:add_param_group { params = { sh.nn.Parameter(sh.zeros(1)) }, lr = 4 }
  scheduler:step()
  lu.assertEquals(scheduler:get_last_lr(), { 0.5, 2 })
end

function tests.test_scheduler_invalid_arguments_leave_optimizer_unchanged()
  local optimizer = create_optimizer()
  local before = optimizer:state_dict()
  local other_scheduler = schedulers.StepLR(create_optimizer(), 1)
  lu.assertErrorMsgContains("optimizer", schedulers.StepLR, {}, 2)
  lu.assertErrorMsgContains("step_size", schedulers.StepLR, optimizer, 0)
  lu.assertErrorMsgContains("initial_lr", schedulers.StepLR, optimizer, 2, { last_epoch = 3 })
  lu.assertErrorMsgContains("start_factor", schedulers.LinearLR, optimizer, 0)
  lu.assertErrorMsgContains("total_steps", schedulers.OneCycleLR, optimizer, 1)
  lu.assertErrorMsgContains("max_lr", schedulers.OneCycleLR, optimizer, { 1, 2 }, 10)
  lu.assertErrorMsgContains("same optimizer", schedulers.SequentialLR, optimizer, { other_scheduler }, {})
  lu.assertErrorMsgContains("learning rate", schedulers.LambdaLR, optimizer, function()
    return 0 / 0
  end)
  lu.assertEquals(optimizer:state_dict(), before)
end

function tests.test_scheduler_rejects_inconsistent_options_and_state()
  local options = { total_steps = 10, epochs = 2, steps_per_epoch = 4 }
  lu.assertErrorMsgContains("total_steps is 10", schedulers.OneCycleLR, create_optimizer(), 1, options)
  local scheduler = schedulers.StepLR(create_optimizer(), 1, 0.5)
  for key, value in pairs { last_epoch = 0.5, gamma = "half", base_lrs = { "one" } } do
    local dict = scheduler:state_dict()
    dict[key] = value
    lu.assertErrorMsgContains("load_state_dict: " .. key, scheduler.load_state_dict, scheduler, dict)
  end
  assert_rates(scheduler, { 1, 0.5 })
end

function tests.test_sequential_lr_rejects_invalid_arguments()
  local optimizer = create_optimizer()
  local one, other = schedulers.ConstantLR(optimizer), schedulers.ConstantLR(optimizer)
  for message, args in pairs {
    ["needs a metric"] = { { one, schedulers.ReduceLROnPlateau(optimizer) }, { 2 } },
    ["one more scheduler than milestones"] = { { one, other }, { 2, 3 } },
    ["increasing milestones"] = { { one, other, one }, { 3, 2 } },
  } do
    lu.assertErrorMsgContains(message, schedulers.SequentialLR, optimizer, args[1], args[2])
  end
end

return tests
