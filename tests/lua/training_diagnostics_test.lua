-- Errors and warnings for training and pruning mistakes that would otherwise be silent or obscure.
local helpers = require "pruning_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local tests = {}
local nn, F, assert_fails = sh.nn, sh.nn.functional, support.assert_fails
local register = sh.parametrize.register_parametrization

local function create_labelled_data()
  return { sh.randn(8, 4), sh.randint(2, { 8 }) }
end

local function collect_train_warnings(options)
  options.data = create_labelled_data()
  return helpers.capture_warnings(function()
    sh.train(options)
  end)
end

-- Inputs

local function create_ones_layer()
  local layer = nn.Linear(2, 1, false)
  layer.weight = sh.tensor { { 1, 1 } }
  return layer
end

function tests.test_evaluation_data_does_not_affect_masks()
  for _, criterion in ipairs { "wanda", "obs" } do
    for _, measure in ipairs { sh.evaluate, sh.sensitivity } do
      local layer = create_ones_layer()
      local pruner = sh.Pruner(layer, { criterion = criterion, sparsity = 0.5 })
      local data = { sh.tensor { { 0, 100 } }, sh.ones(1, 1) }
      measure { model = layer, data = data, loss = F.mse_loss }
      lu.assertError(measure, { model = layer, data = data, loss = error })
      layer(sh.tensor { { 2, 1 }, { 2, -1 } })
      pruner:step()
      support.assert_close(layer.weight, { { 1, 0 } })
    end
  end
end

function tests.test_sensitivity_calibrates_on_its_data()
  local data = { sh.tensor { { 3, 2 } }, sh.tensor { { 5 } } }
  local options = { data = data, loss = F.mse_loss, criterion = "wanda", sparsities = { 0.5 } }
  lu.assertEquals(sh.sensitivity(create_ones_layer(), options)[1].costs, { 2 ^ 2 })
end

-- Losses

function tests.test_default_loss_rejects_non_classification_data()
  local x = sh.randn(2, 4)
  for _, run in ipairs { sh.train, sh.evaluate } do
    for _, case in ipairs {
      { 1, sh.tensor { { 0.3 }, { -2 } } },
      { 1, sh.ones(2, 1) },
      { 1, sh.tensor({ 0, 0 }, "int64") },
      { 2, sh.tensor { { 2, -1 }, { 0, 1 } } },
      { 2, sh.tensor { { 1, 1 }, { 0, 1 } } },
      { 2, sh.tensor { 0, 1 } },
      { 2 },
    } do
      assert_fails("pass the option loss", run, { model = nn.Linear(4, case[1]), data = { x, case[2] } })
    end
    assert_fails(
      "call it first",
      run,
      { model = nn.Linear(4, 2), data = create_labelled_data(), loss = nn.CrossEntropyLoss }
    )
  end
end

function tests.test_evaluate_accepts_probabilities_and_formats_result()
  local model = nn.Identity()
  local soft = sh.evaluate { model = model, data = { sh.zeros(1, 2), sh.tensor { { 0.25, 0.75 } } } }
  lu.assertEquals(tostring(soft), "loss 0.6931, count 1")
  local hard = sh.evaluate { model = model, data = { sh.zeros(2, 2), sh.tensor({ 0, 1 }, "int64") } }
  lu.assertEquals(tostring(hard), "accuracy 50.00%, loss 0.6931, count 2")
  local path = os.tmpname()
  sh.save({ result = hard }, path .. ".shears")
  local loaded = sh.load(path .. ".shears", { code = false })
  os.remove(path)
  os.remove(path .. ".shears")
  lu.assertEquals(tostring(loaded.result), tostring(hard))
end

-- Links

local Scaled = nn.Module:extend "Scaled"
function Scaled:init()
  self.scale = nn.Parameter(sh.ones(1))
end
function Scaled:forward(original)
  return original * self.scale
end

function tests.test_train_warns_about_link_parameter_until_refresh()
  local model, link = nn.Linear(4, 2), Scaled()
  local optimizer = sh.optim.SGD({ { params = { model.bias } }, { params = { model.weight } } }, 0.1)
  register(model, "weight", link)
  lu.assertStrMatches(
    collect_train_warnings { model = model, optimizer = optimizer, epochs = 2 },
    "train: the optimizer lacks parametrizations.weight.0.scale[^\n]*"
  )
  optimizer:refresh(model)
  optimizer:refresh(model)
  lu.assertEquals(#optimizer.param_groups[2].params, 2)
  lu.assertEquals(collect_train_warnings { model = model, optimizer = optimizer }, "")
  lu.assertNotEquals(link.scale:item(), 1)
end

function tests.test_refresh_skips_frozen_links_and_excluded_layers()
  local model, frozen = nn.Sequential { nn.Linear(4, 4), nn.Linear(4, 2) }, Scaled()
  local optimizer = sh.optim.SGD(model[2]:parameters())
  frozen.scale.requires_grad = false
  register(model[1], "weight", Scaled())
  register(model[2], "weight", frozen)
  lu.assertEquals(collect_train_warnings { model = model, optimizer = optimizer }, "")
  optimizer:refresh(model)
  lu.assertEquals(#optimizer.param_groups[1].params, 2)
end

function tests.test_train_warns_about_parameter_in_link_upvalue()
  local model, gain = nn.Linear(4, 2), nn.Parameter(sh.ones(1))
  register(model, "weight", function(w)
    return w * gain
  end)
  lu.assertStrContains(
    collect_train_warnings { model = model },
    "the upvalue 'gain' of a link is not trained"
  )
  model.gain = gain
  lu.assertEquals(collect_train_warnings { model = model }, "")
end

-- Pruners

function tests.test_pruner_callbacks_may_train_and_call_backward()
  local model, data = nn.Linear(4, 2), create_labelled_data()
  local criterion = {
    prepare = function()
      model(sh.tensor { { 4, 3, 2, 1 } }):sum():backward()
    end,
    score = sh.Pruner.criteria.gradient,
  }
  local function schedule()
    sh.train { model = model, data = data }
    return 0.5
  end
  sh.Pruner(model, { sparsity = schedule, criterion = criterion }):step()
  support.assert_same(model.weight_mask, { { 1, 1, 0, 0 }, { 1, 1, 0, 0 } })
end

function tests.test_pruner_rejects_option_changes_after_init()
  local pruner = sh.Pruner(helpers.create_ramp(4), { sparsity = 0.5 })
  assert_fails("step takes no argument", pruner.step, pruner, 0.9)
  assert_fails("finish takes no argument", pruner.finish, pruner, 0.9)
  for _, option in ipairs { "sparsity", "criterion", "every", "finish" } do
    assert_fails("the option " .. option .. " is fixed", function()
      pruner[option] = 1
    end)
  end
  pruner.updates = 3
  lu.assertEquals({ pruner.steps, sh.deepcopy(pruner).updates }, { 0, 3 })
end

function tests.test_train_warns_if_schedule_never_returns_number()
  local model, sparsity = nn.Linear(4, 2), nil
  local pruner = sh.Pruner(model, {
    sparsity = function()
      return sparsity
    end,
  })
  lu.assertStrContains(collect_train_warnings { model = model, pruner = pruner }, "never returned a number")
  sparsity = 0
  lu.assertEquals(collect_train_warnings { model = model, pruner = pruner }, "")
end

function tests.test_pruner_warns_once_about_replaced_layer()
  local model = helpers.create_model("a", nn.Linear(4, 4), "b", nn.Linear(4, 2))
  local pruner = sh.Pruner(model, { sparsity = sh.schedule.linear { from = 0.25, to = 0.5, finish = 1 } })
  model.b = nn.Linear(4, 2)
  local warnings = helpers.capture_warnings(function()
    pruner:step()
    pruner:step()
  end)
  lu.assertEquals(warnings, "Pruner: the layer of b.weight is no longer in the model; make a new Pruner")
end

-- Messages

function tests.test_criterion_using_target_as_tensor_raises_hint()
  for hint, criterion in pairs {
    ["write target.weight:abs("] = function(w)
      return w:abs()
    end,
    ["write target.weight"] = function(w)
      return -w
    end,
  } do
    local pruner = sh.Pruner(helpers.create_ramp(4), { sparsity = 0.5, criterion = criterion })
    assert_fails(hint, pruner.step, pruner)
  end
end

function tests.test_common_argument_mistakes_raise_hints()
  local model = nn.Linear(4, 2)
  assert_fails("sh.nn.Module:extend", register, model, "weight", { forward = sh.abs })
  for _, callee in ipairs { sh.optim.SGD, sh.optim.Adam, sh.optim.AdamW, nn.utils.clip_grad_norm_ } do
    assert_fails("model:parameters()", callee, model, 0.1)
    assert_fails("model:parameters()", callee, model:named_parameters(), 0.1)
  end
  assert_fails(
    "call it first",
    sh.train,
    { model = model, data = create_labelled_data(), pruner = sh.Pruner }
  )
end

function tests.test_activations_accept_named_arguments()
  for name in ("relu leaky_relu elu selu silu mish hardtanh hardsigmoid hardswish"):gmatch "%S+" do
    local x = sh.tensor { -2, 2 }
    local expected = F[name](x)
    F[name] { input = x, inplace = true }
    support.assert_same(x, expected)
  end
end

return tests
