-- Regrowth and refitting under parametrizations, and the rollback of their writes.
local helpers = require "pruning_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local create_layer, nn, register = helpers.create_layer, sh.nn, sh.parametrize.register_parametrization
local assert_same, assert_close, assert_fails =
  support.assert_same, support.assert_close, support.assert_fails

local tests = {}

local Doubled = nn.Module:extend "Doubled"
function Doubled.forward(_, w)
  return w * 2
end
function Doubled.right_inverse(_, w)
  return w / 2
end

local Positive = nn.Module:extend "Positive"
function Positive.forward(_, w)
  return w:exp()
end
function Positive.right_inverse(_, w)
  return w:log()
end

local function symmetrize(w)
  return w:triu() + w:triu(1):t()
end

-- Of four weights, the smaller two are masked; then the third is swapped for the first.
local function swap_one(module)
  local function score_descending()
    return sh.tensor { { 4, 3, 2, 1 } }
  end
  sh.prune.l1_unstructured(module, "weight", 0.5)
  sh.Pruner(module, { sparsity = 0.5, regrow = { fraction = 0.5, criterion = score_descending } }):step()
  assert_same(module.weight_mask, { { 1, 0, 0, 1 } })
  return module
end

function tests.test_grown_weight_starts_at_zero_under_zero_preserving_links()
  local module = register(create_layer { { 0.1, 0.2, 0.3, 0.4 } }, "weight", sh.tanh)
  swap_one(register(module, "weight", Doubled()))
  assert_close(module.weight, { { 0, 0, 0, 2 * 0.379949 } })
  module.weight:sum():backward()
  lu.assertEquals(module.parametrizations.weight.original.grad[1][1]:item(), 2)

  local normalized_module = swap_one(sh.parametrizations.spectral_norm(create_layer { { 1, 2, 3, 4 } }))
  assert_close(normalized_module.weight, { { 0, 0, 0, 4 / math.sqrt(29) } })
end

function tests.test_swap_preserves_sign_of_negative_norm()
  local module = sh.weight_norm(create_layer { { 1, 2, 3, 4 } })
  module.weight_g = -module.weight_g:detach()
  assert_close(swap_one(module).weight, { { 0, 0, 0, -4 } })
end

function tests.test_regrown_row_under_weight_norm_is_trainable()
  local regrow = { fraction = 1, criterion = "random" }
  local module = sh.weight_norm(create_layer { { 3, 4 }, { 6, 8 }, { 9, 12 } })
  sh.prune.set_mask(module, "weight", sh.tensor { { 0, 0 }, { 1, 1 }, { 1, 1 } })
  sh.Pruner(module, { sparsity = 1 / 3, pattern = "rows", regrow = regrow }):step()
  assert_close(module.weight, { { 0, 0 }, { 0, 0 }, { 9, 12 } })
  module.weight:sum():backward()
  assert_close(module.weight_g.grad[1], { 0.6 + 0.8 })
end

function tests.test_swap_is_rejected_when_zero_is_unreachable_or_untrainable()
  local options = { sparsity = 0.5, regrow = { fraction = 0.5, criterion = "random" } }
  for _, link in ipairs { sh.exp, sh.abs, symmetrize, Positive() } do
    local module = register(create_layer(sh.rand(4, 4) + 1), "weight", link)
    assert_fails("weight: grown weights cannot start at 0", sh.Pruner, module, options)
  end
  assert_fails("cannot start at 0", sh.Pruner, sh.parametrizations.orthogonal(nn.Linear(4, 4)), options)
end

function tests.test_swap_with_link_added_later_fails_and_changes_nothing()
  local model = helpers.create_model("a", helpers.create_ramp(4), "b", helpers.create_ramp(4))
  local pruner = sh.Pruner(model, { sparsity = 0.5, regrow = { fraction = 0.5, criterion = "random" } })
  pruner:step()
  register(model.b, "weight", sh.exp)
  assert_fails("b.weight: grown weights cannot start at 0", pruner.step, pruner)
  assert_same(model.a.weight_orig, { 1, 2, 3, 4 })
  assert_same(model.a.weight_mask, { 0, 0, 1, 1 })
  lu.assertEquals(pruner.steps, 1)
end

local function prune_with_obs(module, x, pattern)
  sh.Pruner(module, { sparsity = 0.5, criterion = "obs", pattern = pattern, example = x }):step()
  return module
end

function tests.test_obs_under_invertible_links_matches_plain_layer()
  sh.manual_seed(1)
  local plain, x = nn.Sequential { nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 4) }, sh.randn(64, 8)
  for _, pattern in ipairs { "unstructured", "channel" } do
    local parametrized, expected = sh.deepcopy(plain), prune_with_obs(sh.deepcopy(plain), x, pattern)
    sh.weight_norm(register(parametrized[1], "weight", Doubled()))
    sh.weight_norm(parametrized[3])
    prune_with_obs(parametrized, x, pattern)
    assert_close(parametrized[1].weight, expected[1].weight, 1e-4)
    assert_close(parametrized[3].weight, expected[3].weight, 1e-4)
  end
end

function tests.test_obs_rejects_non_invertible_links_without_side_effects()
  local constrained = {
    register(nn.Linear(4, 4), "weight", sh.tanh),
    register(sh.nn.LayerNorm(4), "weight", Positive()),
    sh.parametrizations.spectral_norm(nn.Linear(4, 4)),
    sh.parametrizations.orthogonal(nn.Linear(4, 6)),
  }
  for _, module in ipairs(constrained) do
    local saved_state, random_state = sh.deepcopy(module:state_dict()), sh.get_rng_state()
    local options = { sparsity = 0.5, criterion = "obs", include = "weight" }
    assert_fails("weight: the criterion refits weights", sh.Pruner, module, options)
    for name, value in pairs(module:state_dict()) do
      assert_same(value, saved_state[name])
    end
    lu.assertTrue(sh.get_rng_state():equal(random_state))
  end
end

function tests.test_rewind_undoes_refit()
  local module = nn.Linear(4, 2)
  local dense, initial = module.weight:detach():clone(), module:state_dict()
  sh.rewind(prune_with_obs(module, sh.randn(16, 4)), initial)
  assert_same(module.weight_orig, dense)
end

function tests.test_sensitivity_restores_refitted_weights_and_coupled_masks()
  sh.manual_seed(2)
  local model = nn.Sequential { nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2) }
  local x, saved_state = sh.randn(32, 4), sh.deepcopy(model:state_dict())
  local data = { x, sh.randint(2, { 32 }) }
  for _, options in ipairs {
    { example = x, criterion = "obs" },
    { example = x, pattern = "channel", exclude = "3.*" },
    { example = x, data = data, pattern = "channel", exclude = "3.*" },
  } do
    options.sparsities = { 0.75, 0.25, 0.75 }
    local costs = sh.sensitivity(model, options)[1].costs
    lu.assertNotEquals(costs[1], costs[2])
    lu.assertEquals(costs[1], costs[3])
    lu.assertFalse(sh.prune.is_pruned(model))
    for name, value in pairs(model:state_dict()) do
      assert_same(value, saved_state[name])
    end
  end
  assert_fails("got both", sh.sensitivity, model, { data = data, measure = print })
end

return tests
