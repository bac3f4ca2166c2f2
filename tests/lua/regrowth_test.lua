-- Restoring weights: by swapping, by rewinding, and after a trial of sh.sensitivity.
local helpers = require "pruning_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local create_layer, create_ramp, nn = helpers.create_layer, helpers.create_ramp, sh.nn

local function backward(module, gradient)
  module:zero_grad()
  module.weight:mul(sh.tensor(gradient)):sum():backward()
end

local function format_mask(pruner, position)
  return table.concat(pruner:targets()[position or 1].mask:long():flatten():tolist())
end

local function clone_tensors(dict)
  for name, tensor in pairs(dict) do
    dict[name] = tensor:clone()
  end
  return dict
end

local tests = {}

-- Swapping

function tests.test_rigl_grows_largest_gradients_from_zero()
  local module = create_ramp(8)
  local pruner = sh.Pruner(module, { sparsity = 0.5, regrow = { fraction = 0.5 } })
  pruner:step()
  lu.assertEquals(format_mask(pruner), "00001111")
  backward(module, { -7, 1, 5, 2, 99, 99, 0, 0 })
  pruner:step()
  lu.assertEquals(format_mask(pruner), "10100011")
  support.assert_same(module.weight, { 0, 0, 0, 0, 0, 0, 7, 8 })
  pruner:finish()
  pruner:step()
  lu.assertEquals(format_mask(pruner), "10100011")
end

function tests.test_grown_weight_has_no_momentum()
  local module = create_layer { 1, 20, 30 }
  local optimizer = sh.optim.SGD(module:parameters(), { lr = 0.1, momentum = 0.9 })
  local pruner = sh.Pruner(module, { sparsity = 1 / 3, regrow = { fraction = 0.5 }, finish = 1 })
  for _ = 1, 3 do
    backward(module, { 1, 1, 1 })
    optimizer:step()
    pruner:step()
  end
  support.assert_close(module.weight, { -0.1, 0, 30 - 0.1 - 0.19 - 0.271 })
end

function tests.test_set_swaps_follow_fraction_schedule()
  sh.manual_seed(1)
  local module, swap_counts = create_ramp(100), {}
  local fraction = sh.schedule.cosine { from = 0.4, to = 0, start = 1, finish = 5, every = 2 }
  local pruner = sh.Pruner(module, { sparsity = 0.8, regrow = { fraction = fraction, criterion = "random" } })
  local target = pruner:targets()[1]
  for i = 1, 7 do
    local old_mask = target.mask
    pruner:step()
    lu.assertEquals(target.mask:sum():item(), 20)
    swap_counts[i] = target.mask:gt(old_mask):sum():item()
  end
  lu.assertEquals(swap_counts, { 0, 8, 0, 4, 0, 0, 0 })
end

function tests.test_swap_is_limited_by_masked_count_and_preserves_blocks()
  local module = create_layer { { 1, 2, 3, 4 }, { 1, 2, 3, 4 } }
  local function score_first_column(target)
    return target.weight * 0 + sh.tensor { 1, 0, 0, 0 }
  end
  local regrow = { fraction = 1, criterion = score_first_column }
  local pruner = sh.Pruner(module, { sparsity = 0.25, pattern = "2x1", regrow = regrow })
  pruner:step()
  pruner:step()
  lu.assertEquals(format_mask(pruner), "10111011")
  pruner = sh.Pruner(
    create_layer { { 1, 2, 3, 4 }, { 8, 7, 6, 5 } },
    { sparsity = 0.25, scope = "row", regrow = regrow }
  )
  pruner:step()
  pruner:step()
  lu.assertEquals(format_mask(pruner), "10111101")
end

function tests.test_swap_under_weight_norm_preserves_other_weights()
  local module = sh.weight_norm(create_layer { { 1, 2, 3, 4 } })
  local function score_descending()
    return sh.tensor { { 4, 3, 2, 1 } }
  end
  sh.prune.l1_unstructured(module, "weight", 0.5)
  sh.Pruner(module, { sparsity = 0.5, regrow = { fraction = 0.5, criterion = score_descending } }):step()
  support.assert_same(module.weight_mask, { { 1, 0, 0, 1 } })
  support.assert_close(module.weight, { { 0, 0, 0, 4 } })
end

-- Rewinding

function tests.test_rewind_restores_values_and_keeps_masks()
  local model = helpers.create_model("a", create_ramp(4), "norm", nn.BatchNorm1d(1))
  local initial = clone_tensors(model:state_dict())
  local optimizer = sh.optim.Adam(model:parameters())
  model.a.weight = sh.tensor { 9, 8, 7, 6 }
  model.norm(sh.tensor { { 1 }, { 3 } }):sum():backward()
  optimizer:step()
  sh.Pruner(model, { sparsity = 0.5 }):step()
  local halfway_state = clone_tensors(model:state_dict())
  sh.rewind(model, initial, { optimizer = optimizer })
  support.assert_same(model.a.weight, { 1, 2, 0, 0 })
  support.assert_same(model.a.weight_orig, { 1, 2, 3, 4 })
  support.assert_same(model.norm.running_mean, { 0 })
  lu.assertNil(next(optimizer.state))

  sh.Pruner(model, { sparsity = 0.75 }):step()
  support.assert_same(sh.rewind(model, halfway_state).a.weight, { 0, 8, 0, 0 })
  local dense = helpers.create_model("a", create_ramp(4), "norm", nn.BatchNorm1d(1))
  support.assert_same(sh.rewind(dense, model).a.weight, { 9, 8, 7, 6 })
  lu.assertFalse(sh.prune.is_pruned(dense))
end

function tests.test_rewind_restores_uncopied_state_dict()
  local model = nn.Sequential { nn.Linear(3, 4), nn.BatchNorm1d(4) }
  local initial, expected = model:state_dict(), sh.deepcopy(model:state_dict())
  sh.rewind(model, initial)
  for _ = 1, 2 do
    sh.train { model = model, data = { sh.randn(8, 3), sh.randint(0, 4, { 8 }) }, epochs = 2 }
    sh.prune.l1_unstructured(model[1], "weight", 0.5)
    sh.rewind(model, initial)
    support.assert_same(model[1].weight_orig, expected["0.weight"])
    support.assert_same(model[2].running_mean, { 0, 0, 0, 0 })
  end
  lu.assertEquals(sh.sparsity(model), 0.75)
end

function tests.test_rewind_rejects_overwritten_or_mismatched_state()
  local module = create_ramp(4)
  local dict = module:state_dict()
  module.weight.data:mul_(1)
  support.assert_fails("keep sh.deepcopy(model:state_dict())", sh.rewind, module, dict)
  support.assert_fails("wrong shape", sh.rewind, module, create_ramp(5))
  support.assert_same(module.weight, { 1, 2, 3, 4 })
end

-- Sensitivity

local function create_model()
  local model = nn.Sequential { nn.Linear(2, 2, false), nn.Dropout(), nn.Linear(2, 1, false) }
  model[1].weight, model[3].weight = sh.tensor { { 1, 2 }, { 3, 4 } }, sh.tensor { { 1, 2 } }
  return model
end

function tests.test_sensitivity_prunes_each_tensor_separately_without_side_effects()
  local model, x = create_model(), sh.ones(1, 2)
  -- The output is 17. It becomes 14 or 8 without the first layer's smallest weights, and 14 or 0 without the last's.
  local result = sh.sensitivity(model, { example = x, sparsities = { 0.5, 0.75 } })
  support.assert_close(result["0.weight"].costs, { 3 / 17, 9 / 17 })
  lu.assertEquals(
    tostring(result),
    table.concat({
      "tensor    weights      50%      75%",
      "0.weight        4  +0.1765  +0.5294",
      "2.weight        2  +0.1765  +1.0000",
    }, "\n")
  )
  local data = { x, sh.tensor { { 18 } } }
  result = sh.sensitivity(model, { data = data, loss = nn.functional.mse_loss, sparsities = { 0.5 } })
  lu.assertEquals({ result.baseline, result[1].costs[1], result[2].costs[1] }, { 1, 15, 15 })
  result =
    sh.sensitivity(model, { example = sh.tensor { { 1, 0 } }, criterion = "wanda", sparsities = { 0.5 } })
  lu.assertEquals(result[1].costs, { 0 })
  lu.assertEquals(sh.sensitivity(model, { example = x, pattern = "1:2" }).sparsities, { 0.5 })
  lu.assertFalse(sh.prune.is_pruned(model))
  lu.assertTrue(model.training)
  support.assert_same(model[1].weight, { { 1, 2 }, { 3, 4 } })
end

function tests.test_sensitivity_restores_mask_after_error()
  local model, call_count = create_model(), 0
  sh.prune.l1_unstructured(model[1], "weight", 0.25)
  local function measure()
    call_count = call_count + 1
    return call_count < 3 and 0 or nil
  end
  support.assert_fails(
    "the result of measure: expected a number",
    sh.sensitivity,
    model,
    { measure = measure }
  )
  support.assert_same(model[1].weight, { { 0, 2 }, { 3, 4 } })
  support.assert_fails("expected one of the options", sh.sensitivity, model, {})
  support.assert_fails("needs gradients", sh.sensitivity, model, { measure = measure, criterion = "snip" })
end

function tests.test_assignment_succeeds_after_state_dict_is_collected()
  local module = nn.Linear(2, 1, false)
  module:state_dict()
  collectgarbage()
  module.weight = sh.ones(1, 2)
  support.assert_same(module.weight, { { 1, 1 } })
end

return tests
