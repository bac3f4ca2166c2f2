local lu = require "luaunit"
local sh = require "shears"

local assert_fails = lu.assertErrorMsgContains
local tests = {}

local function create_parameter(values)
  return sh.nn.Parameter(sh.tensor(values))
end

local function assert_values(tensor, expected)
  lu.assertAlmostEquals(tensor:flatten():tolist(), expected, 1e-6)
end

-- Returns a layer with the weights 1 and 2, and its parameter.
local function create_small_layer()
  local layer = sh.nn.Linear(2, 1, { bias = false })
  layer.weight = create_parameter { { 1, 2 } }
  return layer, layer.weight
end

local function step_with_gradient(optimizer, layer, gradient)
  optimizer:zero_grad()
  layer(sh.full({ 1, 2 }, gradient)):sum():backward()
  optimizer:step()
end

function tests.test_sgd_momentum_accumulates_gradients()
  local p = create_parameter { 1, 2 }
  local optimizer = sh.optim.SGD({ p }, 0.1, 0.9)
  p.grad = sh.ones(2)
  optimizer:step()
  assert_values(p, { 0.9, 1.9 })
  optimizer:step()
  assert_values(p, { 0.71, 1.71 })
  assert_values(optimizer.state[p].momentum_buffer, { 1.9, 1.9 })
end

function tests.test_adam_first_step_moves_by_lr()
  local p, decayed = create_parameter { 1, 2 }, create_parameter { 1, 2 }
  p.grad, decayed.grad = sh.tensor { 5, -0.5 }, sh.tensor { 5, -0.5 }
  sh.optim.Adam({ p }, { lr = 0.1 }):step()
  sh.optim.AdamW({ decayed }, { lr = 0.1 }):step()
  assert_values(p, { 0.9, 2.1 })
  assert_values(decayed, { 0.899, 2.098 })
end

function tests.test_sgd_momentum_does_not_update_pruned_weight()
  local layer, original = create_small_layer()
  local optimizer = sh.optim.SGD(layer:parameters(), { lr = 0.1, momentum = 0.9 })
  step_with_gradient(optimizer, layer, 1.0)
  sh.prune.l1_unstructured(layer, "weight", { count = 1 })
  step_with_gradient(optimizer, layer, 1.0)
  assert_values(layer.weight, { 0, 1.71 })
  assert_values(original, { 0.9, 1.71 })
  sh.prune.remove(layer, "weight")
  step_with_gradient(optimizer, layer, 0.0)
  assert_values(layer.weight, { 0, 1.71 - 0.171 })
end

function tests.test_adamw_weight_decay_skips_masked_entries()
  local layer, original = create_small_layer()
  local optimizer = sh.optim.AdamW(layer:parameters(), { lr = 0.1, weight_decay = 0.5, amsgrad = true })
  step_with_gradient(optimizer, layer, 1.0)
  sh.prune.l1_unstructured(layer, "weight", { count = 1 })
  step_with_gradient(optimizer, layer, 1.0)
  assert_values(original, { 0.85, 1.8 * 0.95 - 0.1 })
  for _, name in ipairs { "exp_avg", "exp_avg_sq", "max_exp_avg_sq" } do
    lu.assertEquals(optimizer.state[original][name]:ne(0):tolist(), { { false, true } })
  end
end

function tests.test_step_updates_strided_parameter_inplace()
  local base = sh.tensor { { 1, 2, 3 }, { 4, 5, 6 } }
  local p = base:narrow(2, 2, 2):t():detach():requires_grad_()
  p.grad = sh.tensor { { 1, 2 }, { 3, 4 } }
  sh.optim.SGD({ p }, 1, 0.5):step()
  assert_values(base, { 1, 1, 0, 4, 3, 2 })
end

function tests.test_step_invalidates_saved_autograd_tensors()
  local p = create_parameter { 1, 2 }
  local loss = (p * p):sum()
  p.grad = sh.ones(2)
  sh.optim.SGD({ p }):step()
  lu.assertError(loss.backward, loss)
end

function tests.test_step_applies_group_options_and_skips_missing_gradients()
  local a, b, c, unused =
    create_parameter { 1 }, create_parameter { 1 }, create_parameter { 1 }, create_parameter { 1 }
  local optimizer = sh.optim.SGD({ { params = { a, unused } }, { params = b, lr = 0.5, name = "head" } }, 0.1)
  optimizer:add_param_group { params = { c }, maximize = true }
  a.grad, b.grad, c.grad = sh.ones(1), sh.ones(1), sh.ones(1)
  optimizer:step()
  assert_values(sh.cat { a, b, c, unused }, { 0.9, 0.5, 1.1, 1 })
  optimizer:zero_grad(false)
  assert_values(a.grad, { 0 })
  optimizer:zero_grad()
  lu.assertNil(a.grad)
end

function tests.test_step_closure_computes_gradient()
  local p = create_parameter { 3 }
  local loss = sh.optim.SGD({ p }, 0.1):step(function()
    local square = (p * p):sum()
    square:backward()
    return square
  end)
  lu.assertEquals(loss:item(), 9)
  assert_values(p, { 2.4 })
end

function tests.test_step_failure_leaves_state_unchanged()
  local a, b = create_parameter { 1 }, create_parameter { 1, 2 }
  local optimizer = sh.optim.Adam { a, b }
  a.grad, b.grad = sh.ones(1), sh.ones(2)
  optimizer.state[b] = { step = 4, exp_avg = sh.zeros(3), exp_avg_sq = sh.zeros(2) }
  assert_fails("of shape [2], got float32 of shape [3]", optimizer.step, optimizer)
  optimizer.state[b].exp_avg = sh.zeros(2)
  optimizer.param_groups[1].lr = 0 / 0
  assert_fails("lr", optimizer.step, optimizer)
  assert_values(a, { 1 })
  lu.assertNil(optimizer.state[a])
  lu.assertEquals(optimizer.state[b].step, 4)
end

function tests.test_optimizer_rejects_invalid_arguments()
  local p = create_parameter { 1 }
  assert_fails("at least one parameter", sh.optim.SGD, {})
  assert_fails("params: expected an array", sh.optim.SGD, sh.nn.Linear(1, 1))
  assert_fails("leaf", sh.optim.SGD, { p * 2 })
  assert_fails("more than once", sh.optim.SGD, { { params = { p } }, { params = { p } } })
  assert_fails("lr", sh.optim.SGD, { p }, -1)
  assert_fails("nesterov", sh.optim.SGD, { p }, { nesterov = true })
  assert_fails("betas", sh.optim.Adam, { p }, { betas = { 0.9, 1 } })
  assert_fails('"weight_decay"?', sh.optim.Adam, { p }, { weight_decy = 1 })
  assert_fails('"momentum"?', sh.optim.SGD, { { params = { p }, momentun = 1 } })
  assert_fails("optim_test.lua:", function()
    sh.optim.Adam({ p }, { eps = "small" })
  end)
end

function tests.test_state_dict_is_independent_copy_and_resumes()
  local p = create_parameter { 1, 2 }
  local optimizer = sh.optim.Adam({ p }, { lr = 0.1 })
  p.grad = sh.tensor { 1, -3 }
  optimizer:step()
  local saved, copy = optimizer:state_dict(), create_parameter(p:tolist())
  p.grad, copy.grad = sh.tensor { -2, 1 }, sh.tensor { -2, 1 }
  optimizer:step()

  local resumed = sh.optim.Adam { copy }
  resumed:load_state_dict(saved)
  resumed:step()
  lu.assertEquals(copy:tolist(), p:tolist())
  lu.assertEquals(saved.param_groups[1].params, { 1 })
  lu.assertEquals(saved.state[1].step, 1)
  assert_values(saved.state[1].exp_avg, { 0.1, -0.3 })
end

function tests.test_load_state_dict_rejects_mismatched_state()
  local p = create_parameter { 1, 2 }
  p.grad = sh.ones(2)
  local source = sh.optim.Adam({ p }, 0.5)
  source:step()
  local saved = source:state_dict()

  local optimizer = sh.optim.Adam { create_parameter { 1, 2, 3 } }
  assert_fails("exp_avg", optimizer.load_state_dict, optimizer, saved)
  lu.assertEquals(optimizer.param_groups[1].lr, 1e-3)
  optimizer = sh.optim.Adam { p, create_parameter { 1 } }
  assert_fails("expected 2 parameters", optimizer.load_state_dict, optimizer, saved)
  optimizer = sh.optim.SGD { p }
  assert_fails("SGD: momentum", optimizer.load_state_dict, optimizer, saved)
end

function tests.test_step_replaced_parameter_raises_until_refresh()
  local model = sh.nn.Sequential { sh.nn.Linear(2, 2), sh.nn.Linear(2, 2), sh.nn.Linear(2, 2) }
  local optimizer = sh.optim.SGD({
    { params = model[2]:parameters() },
    { params = model[3]:parameters(), lr = 0.5 },
  }, 0.1, 0.9)
  step_with_gradient(optimizer, model, 1.0)
  local replaced = model[3].weight
  sh.weight_norm(model[3], "weight")
  sh.weight_norm(model[1], "weight")
  assert_fails("weight", optimizer.step, optimizer)
  assert_fails("optimizer:refresh(model)", optimizer.step, optimizer)

  optimizer:refresh(model)
  for group = 1, 2 do
    local expected = model[group + 1]:parameters()
    lu.assertEquals(#optimizer.param_groups[group].params, #expected)
    for i, p in ipairs(expected) do
      lu.assertIs(optimizer.param_groups[group].params[i], p)
    end
  end
  lu.assertNil(optimizer.state[replaced])
  local before = model[3].weight:tolist()
  step_with_gradient(optimizer, model, 1.0)
  lu.assertNotEquals(model[3].weight:tolist(), before)
end

function tests.test_custom_optimizer_preserves_masks()
  local Drift = sh.optim.Optimizer:extend "Drift"
  function Drift:init(parameters, lr)
    sh.optim.Optimizer.init(self, parameters, { lr = lr })
  end
  function Drift.update(_, p, group, state)
    state.total = (state.total or sh.zeros_like(p)) + 1
    p:sub_(state.total * group.lr)
  end

  local layer, original = create_small_layer()
  local optimizer = Drift(layer:parameters(), 0.25)
  step_with_gradient(optimizer, layer, 1.0)
  sh.prune.l1_unstructured(layer, "weight", { count = 1 })
  step_with_gradient(optimizer, layer, 1.0)
  assert_values(original, { 0.75, 1.25 })
  assert_values(optimizer.state[original].total, { 0, 2 })
end

function tests.test_clipping_limits_gradient_norm_and_values()
  local clipping = require "shears.optim.clipping"
  local a, b = create_parameter { 0, 0 }, create_parameter { 0 }
  a.grad, b.grad = sh.tensor { 3, -4 }, sh.tensor { 12 }
  lu.assertEquals(clipping.clip_grad_norm_({ a, b, create_parameter { 0 } }, 100):item(), 13)
  lu.assertEquals(clipping.clip_grad_norm_({ a, b }, 100, math.huge):item(), 12)
  lu.assertEquals(clipping.clip_grad_norm_({ a, b }, 9.5, 1):item(), 19)
  assert_values(a.grad, { 1.5, -2 })
  clipping.clip_grad_value_(a, 1.75)
  assert_values(a.grad, { 1.5, -1.75 })

  b.grad = sh.tensor { math.huge }
  assert_fails("not finite", clipping.clip_grad_norm_, { a, b }, 1, { error_if_nonfinite = true })
  assert_fails("max_norm", clipping.clip_grad_norm_, { a }, -1)
  assert_fails("parameters", clipping.clip_grad_value_, { a, 2 }, 1)
  assert_values(a.grad, { 1.5, -1.75 })
end

function tests.test_refresh_affects_only_its_model_argument()
  local first, second = sh.nn.Linear(2, 2, false), sh.nn.Linear(2, 2, false)
  local optimizer = sh.optim.SGD { first.weight, second.weight }
  sh.weight_norm(first)
  optimizer:refresh(second)
  assert_fails("optimizer:refresh(model)", optimizer.step, optimizer)
  optimizer:refresh(first)
  lu.assertEquals(#optimizer.param_groups[1].params, 3)
  optimizer:step()
end

function tests.test_method_call_without_colon_raises_hint()
  local optimizer = sh.optim.SGD { sh.nn.Parameter(sh.zeros(1)) }
  local scheduler = sh.optim.lr_scheduler.StepLR(optimizer, 1)
  for _, method in ipairs {
    optimizer.step,
    optimizer.zero_grad,
    scheduler.step,
    sh.data.Loader(sh.ones(2)).batches,
  } do
    assert_fails("methods are called with a colon", method)
  end
end

return tests
