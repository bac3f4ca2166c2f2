-- A NaN or an infinity is rejected before it is stored.
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local nn, optim = sh.nn, sh.optim
local tests = {}

local NAN, INFINITY = 0 / 0, math.huge
local NONFINITE_VALUES = { NAN, INFINITY, -INFINITY }

local Sign = optim.Optimizer:extend "Sign"
function Sign.update(_, parameter)
  parameter:sub_(parameter.grad * 0.01)
end

local OPTIMIZERS = {
  { optim.SGD, { lr = 0.01 } },
  { optim.SGD, { lr = 0.01, momentum = 0.9, weight_decay = 0.1 } },
  { optim.Adam },
  { optim.AdamW, { amsgrad = true } },
  { Sign },
}

local function is_finite(tensor)
  return tensor:isfinite():all():item()
end

-- Returns the tensors of nested plain tables as arrays, for comparison.
local function to_plain(value)
  if sh.is_tensor(value) then
    return value:tolist()
  elseif type(value) ~= "table" then
    return value
  end
  local copy = {}
  for key, item in pairs(value) do
    copy[key] = to_plain(item)
  end
  return copy
end

local function assert_all_finite(value)
  if type(value) == "table" then
    for _, item in pairs(value) do
      assert_all_finite(item)
    end
  elseif type(value) == "number" then
    lu.assertTrue(math.abs(value) < INFINITY)
  end
end

local function inject(tensor, value)
  tensor:detach():view(-1)[math.random(tensor:numel())] = value
end

local function compute_norm_loss(output)
  return output:square():sum(2):sqrt():mean()
end

function tests.test_rejected_step_names_parameter_and_operator()
  for _, entry in ipairs(OPTIMIZERS) do
    local model = nn.Sequential { { "fc", nn.Linear(4, 2, false) } }
    local optimizer = entry[1](model:parameters(), entry[2])
    local before = to_plain { model:state_dict(), optimizer:state_dict() }
    compute_norm_loss(model(sh.zeros(3, 4))):backward()
    model(sh.ones(3, 4)):tanh():sum():backward()
    local message = "the gradient of fc.weight is not finite after the backward pass of sqrt"
    support.assert_fails(message, optimizer.step, optimizer)
    lu.assertEquals(#optimizer:try_step(), 1)
    lu.assertEquals(to_plain { model:state_dict(), optimizer:state_dict() }, before)

    optimizer:zero_grad(false)
    model(sh.full({ 1, 4 }, NAN)):sum():backward()
    support.assert_fails("backward pass of linear", optimizer.step, optimizer)
  end
end

function tests.test_update_that_overflows_is_rejected()
  for _, case in ipairs {
    { optim.SGD, { lr = 1e10 }, 1e30 },
    { optim.Adam, {}, 1e30 }, -- its square overflows
    { optim.Adam, { eps = 0 }, 0 },
  } do
    local weight = sh.ones(300, { requires_grad = true })
    local optimizer = case[1]({ weight }, case[2])
    weight.grad = sh.ones(300)
    weight.grad[300] = case[3]
    support.assert_fails("the update of param_groups[1].params[1] of shape [300]", optimizer.step, optimizer)
    support.assert_same(weight, sh.ones(300))
  end
end

function tests.test_masked_gradient_and_infinite_weight_are_accepted()
  for _, entry in ipairs(OPTIMIZERS) do
    local layer = nn.Linear(2, 1, false)
    sh.prune.set_mask(layer, "weight", sh.tensor { { 0, 1 } })
    layer.weight_orig.grad = sh.tensor { { NAN, 1 } }
    entry[1](layer:parameters(), entry[2]):step()
    lu.assertTrue(is_finite(layer.weight_orig))
  end
  local weight = sh.tensor({ -INFINITY, 0 }, { requires_grad = true })
  weight.grad = sh.tensor { 0, 2 ^ 60 }
  optim.SGD({ weight }, { lr = 1 }):step()
  lu.assertEquals(weight:tolist(), { -INFINITY, -2 ^ 60 })
end

function tests.test_nan_gradient_reaches_neither_weights_nor_checkpoint()
  for _, max_norm in ipairs { false, 1 } do
    local directory <close> = temp_directory.create()
    local model, x, path = nn.Linear(4, 2, false), sh.randn(64, 4), directory:path "run.shears"
    local options = { model = model, data = x, epochs = 3, loss = compute_norm_loss, checkpoint = path }
    options.clip_grad_norm = max_norm or nil
    sh.train(options)
    local expected = model.weight:detach():clone()
    x[3], options.epochs = 0, 4
    support.assert_fails("at step 4, in epoch 4, the gradient of weight is not finite", sh.train, options)
    support.assert_same(model.weight, expected)
    support.assert_same(sh.load(path).model.weight, expected)
  end
end

function tests.test_regrowth_behind_a_power_is_rejected_at_construction()
  local Power = nn.Module:extend "Power"
  function Power.forward(_, v)
    return v * v:abs() ^ 0.5
  end
  function Power.right_inverse(_, w)
    return w:sign() * w:abs() ^ (1 / 1.5)
  end
  local layer = nn.Linear(20, 4)
  sh.parametrize.register_parametrization(layer, "weight", Power())
  support.assert_fails("weight", sh.Pruner, layer, { sparsity = 0.5, regrow = { fraction = 0.2 } })
end

function tests.test_batch_norm_ignores_nonfinite_batch()
  for _, value in ipairs { NAN, INFINITY, 1e30 } do
    local norm, x = nn.BatchNorm1d(2), sh.randn(4, 2)
    local before = to_plain(norm:state_dict())
    x[{ 3, 2 }] = value
    norm(x)
    lu.assertEquals(to_plain(norm:state_dict()), before)
  end
end

function tests.test_nan_output_is_never_correct()
  local model = nn.Linear(4, 2)
  model.weight = sh.full({ 2, 4 }, NAN)
  lu.assertEquals(sh.evaluate({ model = model, data = { sh.randn(10, 4), sh.zeros(10):long() } }).accuracy, 0)
end

local function compile_stateful(step, max_batch)
  return sh.compile(step, {
    example = { sh.ones(1, 2), sh.zeros(1, 2), sh.zeros(1, 1) },
    input_names = { "x", "sum_in", "count_in" },
    output_names = { "y", "count", "sum_out", "count_out" },
    state = { sum_in = "sum_out", count_in = "count_out" },
    max_batch = max_batch,
  })
end

function tests.test_session_row_keeps_all_its_states()
  local plan = compile_stateful(function(x, sum, count)
    return x + sum, count + 1, x + sum, count + 1
  end, 2)
  for _, value in ipairs(NONFINITE_VALUES) do
    plan:reset()
    plan(sh.ones(2, 2))
    lu.assertFalse(is_finite(plan(sh.tensor { { 1, 1 }, { 1, value } })[2]))
    local sum, count = plan(sh.ones(2, 2))
    support.assert_same(sum, { { 3, 3 }, { 2, 2 } })
    support.assert_same(count, { { 3 }, { 2 } })
  end
end

function tests.test_attention_mask_compiles_and_may_enter_state()
  local module = nn.Module()
  module.mask = nn.Parameter(sh.tensor { 0, -INFINITY })
  local plan = compile_stateful(function(x, sum, count)
    return sum + 0, count + 1, x + module.mask, count + 1
  end)
  plan(sh.ones(1, 2))
  lu.assertEquals(plan(sh.ones(1, 2)):tolist(), { { 1, -INFINITY } })
end

local function create_model()
  return nn.Sequential { nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2) }
end

-- Trains until a value is injected at a random step, and compares all state with that before the step.
function tests.test_injected_value_changes_no_state()
  local directory <close> = temp_directory.create()
  for seed = 1, 90 do
    sh.manual_seed(seed)
    math.randomseed(seed)
    local model, entry = create_model(), OPTIMIZERS[math.random(#OPTIMIZERS)]
    local value, site = NONFINITE_VALUES[math.random(3)], ({ "input", "target", "gradient" })[seed % 3 + 1]
    local x, y = sh.randn(16, 4), sh.randn(16, 2)
    if math.random(3) == 1 and site ~= "input" then -- a quantizer would clamp an infinite input
      model = sh.quant.prepare_qat(model, "qnnpack", { example = x })
    end
    local optimizer = entry[1](model:parameters(), entry[2])
    local criterion = ({ "taylor", "movement", "wanda", "obs" })[math.random(4)]
    local pruner = sh.Pruner(model, { sparsity = 0.5, start = 2, criterion = criterion })
    local function get_state()
      return to_plain { model:state_dict(), optimizer:state_dict(), pruner:state_dict() }
    end

    local last_step, expected, path = math.random(4), nil, directory:path(seed .. ".shears")
    local ok, message = pcall(sh.train, {
      model = model,
      data = { x, y },
      epochs = 5,
      optimizer = optimizer,
      pruner = pruner,
      checkpoint = path,
      loss = function(output, target)
        local loss = nn.functional.mse_loss(output, target)
        return expected and site == "gradient" and loss + (output * 0):abs():sqrt():sum() or loss
      end,
      on_step = function(metrics)
        if metrics.step == last_step then
          expected = get_state()
          if site ~= "gradient" then
            inject(site == "input" and x or y, value)
          end
        end
      end,
    })
    lu.assertFalse(ok)
    lu.assertStrContains(message, "at step " .. last_step + 1)
    lu.assertEquals(get_state(), expected, "seed " .. seed)
    assert_all_finite(to_plain(sh.load(path).model:state_dict()))
  end
end

function tests.test_injected_input_reaches_no_statistic_in_plain_calls()
  for seed = 1, 12 do
    sh.manual_seed(seed)
    math.randomseed(seed)
    local model = create_model()
    local criterion = ({ "taylor", "movement", "wanda", "obs" })[seed % 4 + 1]
    local pruner = sh.Pruner(model, { sparsity = 0.5, start = 2, criterion = criterion })
    local sparsifier = sh.sparsifier.ActivationSparsifier(model, {
      aggregate_fn = sh.add,
      reduce_fn = sh.abs,
      mask_fn = sh.ones_like,
    })
    sparsifier:register_layer(model[1])
    for step = 1, 3 do
      local x = sh.randn(16, 4)
      if step == 2 then
        inject(x, NONFINITE_VALUES[seed % 3 + 1])
      end
      model(x):square():sum():backward()
      pruner:step()
      assert_all_finite(
        to_plain { model:state_dict(), pruner:state_dict(), sparsifier.data_groups["0"].data }
      )
    end
    lu.assertEquals(sh.sparsity(model), 0.5)
  end
end

function tests.test_injected_weight_reaches_no_plan_and_no_other_parameter()
  for seed = 1, 30 do
    sh.manual_seed(seed)
    math.randomseed(seed)
    local model = create_model()
    local parameters = model:parameters()
    local parameter = table.remove(parameters, math.random(#parameters))
    inject(parameter, NONFINITE_VALUES[seed % 3 + 1])
    support.assert_fails("expected finite values", sh.compile, model, { example = sh.zeros(1, 4) })
    pcall(sh.train, { model = model, data = { sh.randn(16, 4), sh.randint(2, { 16 }) } })
    assert_all_finite(to_plain { parameters, model:buffers() })
    lu.assertEquals(parameter:isfinite():logical_not():sum():item(), 1)
  end
end

function tests.test_injected_input_reaches_no_recurrent_state()
  for seed = 1, 10 do
    sh.manual_seed(seed)
    math.randomseed(seed)
    local cell = nn.GRUCell(3, math.random(40))
    local function step(x, hidden)
      hidden = cell(x, hidden) + x:sum(2, true)
      return hidden, hidden
    end
    local hidden = sh.zeros(1, cell.hidden_size)
    local options = { example = { sh.ones(1, 3), hidden }, state = { input2 = "output2" } }
    local plan = sh.compile(step, options)
    for _ = 1, 10 do
      local x = sh.randn(1, 3)
      if math.random(3) == 1 then
        inject(x, NONFINITE_VALUES[math.random(3)])
        lu.assertFalse(is_finite(plan(x)))
      else
        hidden = step(x, hidden)
        support.assert_close(plan(x), hidden, 1e-4)
      end
    end
  end
end

return tests
