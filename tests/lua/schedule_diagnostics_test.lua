-- Runs that would miss their sparsity, or skip a part of the model, without a message.
local helpers = require "pruning_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local nn = sh.nn
local tests = {}

local function create_data()
  return { sh.randn(64, 4), sh.randint(4, { 64 }) }
end

-- Returns the warnings of a run of 8 steps.
local function train_with_schedule(schedule, regrow)
  local model = nn.Linear(4, 4)
  local pruner = sh.Pruner(model, { sparsity = schedule, regrow = regrow })
  return helpers.capture_warnings(function()
    sh.train { model = model, data = create_data(), batch_size = 8, pruner = pruner }
  end)
end

function tests.test_dense_snapshot_is_not_loaded_under_a_mask()
  local model = nn.Linear(4, 4)
  local snapshot = sh.deepcopy(model:state_dict())
  sh.Pruner(model, { sparsity = 0.5 }):step()
  support.assert_fails("missing: weight_mask", model.load_state_dict, model, snapshot)
  model:load_state_dict(sh.deepcopy(model:state_dict { plain = true }))
  lu.assertEquals(model:load_state_dict(snapshot, { strict = false }).missing_keys, { "weight_mask" })
  support.assert_same(model.weight_orig, snapshot.weight)
  lu.assertEquals(sh.sparsity(model), 0.5)
end

function tests.test_decreasing_function_is_reported_once()
  local function decrease(step)
    return step < 4 and 0.75 or 1 / step
  end
  local expected = "Pruner: the sparsity of weight decreases from 0.75 to 0.25 at step 4, "
    .. "which unmasks nothing without regrow = true"
  lu.assertEquals(train_with_schedule(decrease), expected)
  lu.assertEquals(train_with_schedule(decrease, true), "")
end

function tests.test_wrapped_ramp_that_has_not_finished_is_reported()
  for finish, is_pending in pairs { [7] = false, [8] = true } do
    local ramp = sh.schedule.cubic { to = 0.9, finish = finish }
    local warnings = train_with_schedule(function(step)
      return ramp(step)
    end)
    lu.assertEquals(
      warnings:find "last called its schedule with step 7, but that ends at step 8" ~= nil,
      is_pending
    )
  end
end

local Stack = nn.Module:extend "Stack"
function Stack:init()
  self.layers = {}
  self.layers[1] = { linear = nn.Linear(4, 4) }
end
function Stack:forward(x)
  return self.layers[1].linear(x)
end

function tests.test_layers_in_a_plain_table_are_named()
  support.assert_fails("the field layers is", sh.train, { model = Stack(), data = create_data() })
  support.assert_fails("the field layers is", sh.Pruner, Stack(), { sparsity = 0.5 })

  local model = nn.Sequential { nn.Linear(4, 4), Stack() }
  local weight = model[1].weight:detach():clone()
  support.assert_fails("the field 1.layers is", sh.train, { model = model, data = create_data() })
  support.assert_same(model[1].weight, weight)
  local function prune()
    sh.Pruner(model, { sparsity = 0.5 })
  end
  lu.assertStrContains(helpers.capture_warnings(prune), "the field 1.layers is")

  model[2].layers[1].linear:requires_grad_(false)
  model[2].layers[2] = model[1]
  sh.train { model = model, data = create_data() }
  lu.assertEquals(helpers.capture_warnings(prune), "")
end

function tests.test_default_optimizer_trains_a_link_added_after_an_epoch()
  local Gain = nn.Module:extend "Gain"
  function Gain:init()
    self.gain = nn.Parameter(sh.ones(1))
  end
  function Gain:forward(weight)
    return weight * self.gain
  end
  local model, link = nn.Linear(4, 4), Gain()
  local function add_link(metrics)
    if metrics.epoch == 1 then
      sh.parametrize.register_parametrization(model, "weight", link)
    end
  end
  sh.train { model = model, data = create_data(), epochs = 2, on_epoch = add_link }
  lu.assertAlmostEquals(math.abs(link.gain:item() - 1), 1e-3, 1e-5) -- Adam's first step is its learning rate
end

return tests
