-- Resuming a run whose recipe has been edited.
local lu = require "luaunit"
local round_trip = require "round_trip"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local tests = {}

-- The loss is the sum of the outputs on an input of ones, so each step of SGD subtracts `lr` from the bias.
local function create_run(directory, settings)
  local model = sh.nn.Linear(10, 1)
  model.weight, model.bias = sh.arange(1, 11):float():reshape(1, 10), sh.zeros(1)
  local optimizer = sh.optim.SGD(model:parameters(), { lr = settings.lr or 0.5 })
  return {
    model = model,
    data = { sh.ones(1, 10) },
    loss = function(output)
      return output:sum()
    end,
    epochs = settings.epochs,
    optimizer = optimizer,
    scheduler = settings.gamma and sh.optim.lr_scheduler.StepLR(optimizer, 1, settings.gamma),
    pruner = sh.Pruner(model, { sparsity = settings.sparsity or 0.5, criterion = settings.criterion }),
    checkpoint = directory:path "run.shears",
  }
end

local function train(run)
  return round_trip.capture_warnings(sh.train, run)
end

function tests.test_edited_options_take_effect_and_are_named()
  local directory <close> = temp_directory.create()
  lu.assertEquals(train(create_run(directory, { epochs = 2 })), "")
  local run = create_run(directory, { epochs = 4, lr = 0.125, sparsity = 0.9 })
  local message = train(run)
  lu.assertStrContains(message, "after step 2")
  lu.assertStrContains(message, "optimizer.param_groups[1].lr = 0.125 (was 0.5)")
  lu.assertStrContains(message, "pruner.groups[1].sparsity = 0.9 (was 0.5)")
  lu.assertEquals({ run.model.bias:item(), (sh.sparsity(run.model)) }, { -1.25, 0.9 })
  lu.assertNotStrContains(train(create_run(directory, { epochs = 4, lr = 0.125, sparsity = 0.9 })), "was")
end

function tests.test_edit_that_cannot_take_effect_is_rejected()
  local directory <close> = temp_directory.create()
  train(create_run(directory, { epochs = 2, gamma = 0.5 }))
  for expected, settings in pairs {
    ["lr = 0.25 (was 0.5)"] = { epochs = 4, lr = 0.25 },
    ["sparsity = 0.2 (was 0.5)"] = { epochs = 4, sparsity = 0.2 },
    ['criterion = "random"'] = { epochs = 4, criterion = "random" },
    ["no epoch is left"] = { epochs = 2, sparsity = 0.9 },
  } do
    settings.gamma = 0.5
    local run = create_run(directory, settings)
    support.assert_fails(expected, sh.train, run)
    lu.assertEquals(run.model.bias:item(), 0)
  end
end

function tests.test_edit_of_live_objects_after_an_error_takes_effect()
  local directory <close> = temp_directory.create()
  local run = create_run(directory, { epochs = 3, gamma = 0.5 })
  function run.on_step(metrics)
    assert(metrics.step < 3, "failure")
  end
  support.assert_fails("failure", sh.train, run)
  run.on_step, run.optimizer.param_groups[1].lr = nil, 2
  train(run)
  lu.assertEquals(run.model.bias:item(), -(0.5 + 0.25 + 2))
end

function tests.test_state_of_a_custom_module_comes_from_the_file()
  local directory <close> = temp_directory.create()
  local Scale = sh.nn.Module:extend "Scale"
  function Scale:forward(weight)
    return weight * self.factor
  end
  for factor = 1, 2 do
    local run, link = create_run(directory, { epochs = factor }), Scale()
    link.factor = factor
    sh.parametrize.register_parametrization(run.model, "weight", link)
    lu.assertStrContains(train(run), factor == 2 and "factor = 2 (was 1)" or "")
    lu.assertEquals(link.factor, 1)
  end
end

return tests
