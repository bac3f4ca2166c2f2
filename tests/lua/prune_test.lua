local helpers = require "pruning_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local ops = require("shears.core").ops
local prune = sh.prune
local create_layer, create_ramp, count_zeros = helpers.create_layer, helpers.create_ramp, helpers.count_zeros
local NAN = 0 / 0

local function assert_weight(module, expected)
  lu.assertEquals(module.weight:tolist(), expected)
end

local tests = {}

-- Packed masks

function tests.test_pack_mask_is_lsb_first_with_zero_padding()
  local packed_mask = ops.pack_mask(sh.tensor { { 1, 0, 0.5, 0, 0 }, { 0, 0, -2, 0, NAN } })
  lu.assertEquals(packed_mask.dtype, "uint8")
  lu.assertEquals(packed_mask:tolist(), { 1 + 4 + 128, 2 })
  lu.assertEquals(ops.unpack_mask(packed_mask, 10):long():tolist(), { 1, 0, 1, 0, 0, 0, 0, 1, 0, 1 })
end

function tests.test_apply_mask_uses_row_major_order_for_all_dtypes()
  local packed_mask = ops.pack_mask(sh.tensor { 0, 1, 1, 0 })
  for _, dtype in ipairs { "float64", "float32", "float16", "bfloat16", "int64", "int32", "int8", "uint8" } do
    local masked =
      ops.apply_mask(sh.tensor({ { 1, 2 }, { 3, 4 } }, { dtype = dtype }):transpose(1, 2), packed_mask)
    lu.assertEquals(masked.dtype, dtype)
    lu.assertEquals(masked:tolist(), { { 0, 3 }, { 2, 0 } })
  end
end

function tests.test_packed_mask_of_wrong_size_is_rejected()
  local packed_mask = ops.pack_mask(sh.ones(8))
  lu.assertErrorMsgContains("expected uint8 of shape [2]", ops.apply_mask, sh.ones(9), packed_mask)
  lu.assertErrorMsgContains("expected uint8 of shape [2]", ops.unpack_mask, packed_mask, 9)
end

-- Amounts

function tests.test_fraction_rounds_half_to_even_in_all_functions()
  local prune_functions = {
    function(module, fraction)
      prune.l1_unstructured(module, "weight", fraction)
    end,
    function(module, fraction)
      prune.l1_unstructured(module, "weight", { to = fraction })
    end,
    function(module, fraction)
      prune.random_unstructured(module, "weight", fraction)
    end,
    function(module, fraction)
      prune.global_unstructured({ { module, "weight" } }, fraction)
    end,
    function(module, fraction)
      prune.ln_structured(module, "weight", fraction, 1, 1)
    end,
    function(module, fraction)
      prune.random_structured(module, "weight", fraction, 1)
    end,
    function(module, fraction)
      sh.Pruner(module, { sparsity = fraction }):step()
    end,
    function(module, fraction)
      sh.Pruner(module, { sparsity = fraction, scope = "global" }):finish()
    end,
  }
  for _, case in ipairs { { 0.5, 3, 2 }, { 0.5, 5, 2 }, { 0.5, 7, 4 }, { 0.25, 10, 2 }, { 0.285, 100, 28 } } do
    for i, prune_function in ipairs(prune_functions) do
      local module = create_layer(sh.ones(case[2], 1))
      prune_function(module, case[1])
      lu.assertEquals(count_zeros(module), case[3], "function " .. i)
    end
  end
end

function tests.test_fraction_applies_to_remaining_weights()
  local module = create_ramp(100)
  for _, expected in ipairs { 50, 75, 87, 93 } do
    prune.l1_unstructured(module, "weight", 0.5)
    lu.assertEquals(count_zeros(module), expected)
  end
end

function tests.test_count_is_incremental_and_to_is_total()
  local module = create_ramp(100)
  for _, case in ipairs {
    { { count = 10 }, 10 },
    { { count = 10 }, 20 },
    { { to = 0.9 }, 90 },
    { { to = 0.5 }, 90 },
  } do
    prune.l1_unstructured(module, "weight", case[1])
    lu.assertEquals(count_zeros(module), case[2])
  end
  prune.l1_unstructured(module, "weight", 0)
  lu.assertEquals(count_zeros(module), 90)
  prune.l1_unstructured(module, "weight", 1.0)
  lu.assertEquals(count_zeros(module), 100)
end

function tests.test_amount_table_is_accepted_in_any_position()
  local calls = {
    { { count = 1 }, 2, 2 },
    { { count = 1, n = 2, dim = 2 } },
    { { count = 1 }, { n = 2, dim = 2 } },
    { { amount = 0.5, n = 2, dim = -1 } },
    { { amount = { to = 0.5 }, n = 2, dim = -1 } },
  }
  for _, call in ipairs(calls) do
    local module = create_layer { { 1, 2 }, { 3, 4 } }
    prune.ln_structured(module, "weight", table.unpack(call))
    assert_weight(module, { { 0, 2 }, { 0, 4 } })
  end
end

-- Ranking

function tests.test_ties_prune_lowest_index_first()
  local module = create_layer(sh.ones(10))
  prune.l1_unstructured(module, "weight", { count = 3 })
  assert_weight(module, { 0, 0, 0, 1, 1, 1, 1, 1, 1, 1 })

  local a, b = create_layer { 1, 1, 1 }, create_layer { 1, 1, 1, 2 }
  prune.global_unstructured({ { b, "weight" }, { a, "weight" } }, { count = 4 })
  assert_weight(b, { 0, 0, 0, 2 })
  assert_weight(a, { 0, 1, 1 })
end

function tests.test_importance_scores_rank_by_magnitude()
  local module = create_layer { 1, 2, 3, 4 }
  prune.l1_unstructured(module, "weight", { count = 2, importance_scores = sh.tensor { -9, -1, 2, 3 } })
  assert_weight(module, { 1, 0, 0, 4 })
end

function tests.test_global_scores_are_keyed_by_index_or_pair()
  local a, b, c = create_layer { 1, 2 }, create_layer { 3, 4 }, create_layer { 0.5, 8 }
  local pair = { b, "weight" }
  local scores = { sh.tensor { 9, 0.1 }, [pair] = sh.tensor { 0.2, -9 } }
  prune.global_unstructured({ { a, "weight" }, pair, { c, "weight" } }, 0.5, { importance_scores = scores })
  lu.assertEquals(
    { a.weight:tolist(), b.weight:tolist(), c.weight:tolist() },
    { { 1, 0 }, { 0, 4 }, { 0, 8 } }
  )
end

function tests.test_masked_values_read_positive_zero_and_are_not_ranked()
  local module = create_layer { NAN, math.huge, -3, 4, 5 }
  prune.custom_from_mask(module, "weight", sh.tensor { 0, 0, 0, 1, 1 })
  for i = 1, 3 do
    lu.assertEquals(1 / module.weight:tolist()[i], math.huge)
  end
  prune.l1_unstructured(module, "weight", { count = 1, importance_scores = module.weight_orig })
  assert_weight(module, { 0, 0, 0, 0, 5 })
end

function tests.test_ranking_uses_current_weights()
  local module = create_layer { 1, 2, 3, 4 }
  prune.l1_unstructured(module, "weight", { count = 1 })
  helpers.set_original(module, { 4, 3, 2, 1 })
  prune.l1_unstructured(module, "weight", { count = 1 })
  assert_weight(module, { 0, 3, 2, 0 })
end

function tests.test_ranking_uses_unquantized_weights()
  for _, prune_function in ipairs {
    function(module)
      prune.l1_unstructured(module, "weight", 0.25)
    end,
    function(module)
      sh.Pruner(module, { sparsity = 0.25 }):step()
    end,
  } do
    local model = sh.nn.Sequential { sh.nn.Linear(4, 1) }
    model[1].weight = sh.tensor { { 1.02, 1.01, 1, 127 } } -- the first three round alike
    sh.quant.prepare_qat(model, sh.quant.qconfig("qnnpack"), { example = sh.ones(1, 4) })
    model(sh.ones(1, 4))
    prune_function(model[1])
    lu.assertEquals(model[1].weight:eq(0):tolist(), { { false, false, true, false } })
  end
end

function tests.test_tied_weights_have_one_mask_and_count_once()
  local a, b = create_layer { 1, 2, 3, 4 }, create_layer { 0, 0, 0, 0 }
  b.weight = a.weight
  prune.l1_unstructured(a, "weight", { count = 2 })
  assert_weight(a, { 0, 0, 3, 4 })
  assert_weight(b, { 0, 0, 3, 4 })
  local parameters = { { a, "weight" }, { b, "weight" } }
  lu.assertErrorMsgContains(
    "cannot prune 3 of 2 remaining",
    prune.global_unstructured,
    parameters,
    { count = 3 }
  )
  prune.global_unstructured(parameters, { count = 1 })
  assert_weight(b, { 0, 0, 0, 4 })
end

function tests.test_global_pruning_warns_of_fully_masked_layer()
  local model = helpers.create_model("a", create_layer { 0.125, 0.25 }, "b", create_layer { 1, 2 })
  local warnings = helpers.capture_warnings(function()
    prune.global_unstructured({ { model.a, "weight" }, { model.b, "weight" } }, 0.5)
  end)
  assert_weight(model.a, { 0, 0 })
  assert_weight(model.b, { 1, 2 })
  lu.assertStrContains(warnings, "a.weight is fully masked")
end

function tests.test_only_random_methods_draw_random_numbers()
  local function prune_and_draw(method)
    local module = create_ramp(5000)
    sh.manual_seed(3)
    if method then
      prune.global_unstructured({ { module, "weight" } }, 0.5, { pruning_method = method })
    end
    return module.weight:tolist(), sh.rand(1):item()
  end
  local _, baseline_draw = prune_and_draw()
  lu.assertEquals(select(2, prune_and_draw(prune.L1Unstructured)), baseline_draw)
  local weights, draw = prune_and_draw(prune.RandomUnstructured)
  lu.assertNotEquals(draw, baseline_draw)
  lu.assertEquals(prune_and_draw(prune.random_unstructured), weights)
  -- Hypergeometric, with mean 1250 and deviation 18.
  lu.assertAlmostEquals(sh.tensor(weights):narrow(1, 1, 2500):eq(0):sum():item(), 1250, 90)
end

-- Masks

function tests.test_structured_amount_applies_to_remaining_channels()
  local module = create_layer { { 1, 1 }, { 2, 2 }, { 3, 3 }, { 4, 4 }, { 5, 5 } }
  prune.custom_from_mask(module, "weight", sh.tensor { { 1, 1 }, { 1, 1 }, { 1, 1 }, { 0, 1 }, { 0, 0 } })
  prune.ln_structured(module, "weight", 0.5, { n = 1, dim = 1 })
  assert_weight(module, { { 0, 0 }, { 0, 0 }, { 3, 3 }, { 0, 4 }, { 0, 0 } })
  prune.ln_structured(module, "weight", { to = 0.8, n = 1, dim = 1 })
  assert_weight(module, { { 0, 0 }, { 0, 0 }, { 3, 3 }, { 0, 0 }, { 0, 0 } })
end

function tests.test_custom_from_mask_combines_and_set_mask_replaces()
  local module = create_layer { 1, 2, 3 }
  local mask = sh.tensor { 0, 1, 1 }
  prune.custom_from_mask(module, "weight", mask)
  mask:zero_()
  prune.custom_from_mask(module, "weight", sh.tensor { 1, 0, 1 }:bool())
  assert_weight(module, { 0, 0, 3 })
  prune.set_mask(module, "weight", sh.tensor { 1, 1, 0 })
  assert_weight(module, { 1, 2, 0 })
end

function tests.test_identity_and_remove_preserve_parameter_object()
  local model = helpers.create_model("a", create_layer { 1, 2, 3 })
  local parameter = model.a.weight
  lu.assertFalse(prune.is_pruned(model))
  lu.assertIs(prune.identity(model.a, "weight"), model.a)
  lu.assertTrue(prune.is_pruned(model))
  assert_weight(model.a, { 1, 2, 3 })
  prune.l1_unstructured(model.a, "weight", { count = 1 })
  prune.identity(model.a, "weight")
  prune.remove(model.a, "weight")
  lu.assertFalse(prune.is_pruned(model))
  lu.assertIs(model.a.weight, parameter)
  assert_weight(model.a, { 0, 2, 3 })
  lu.assertErrorMsgContains("a.weight", prune.remove, model.a, "weight")
end

function tests.test_buffers_of_any_type_are_pruned()
  local module = sh.nn.Module()
  module:register_buffer("counts", sh.tensor({ 3, -1, 2 }, { dtype = "int64" }))
  prune.l1_unstructured(module, "counts", { count = 2 })
  lu.assertEquals({ module.counts.dtype, module.counts:tolist() }, { "int64", { 3, 0, 0 } })
  lu.assertTrue(prune.is_pruned(module))
  prune.remove(module, "counts")
  lu.assertEquals(module.counts:tolist(), { 3, 0, 0 })
end

function tests.test_from_zeros_converts_zeros_to_masks()
  local model =
    helpers.create_model("a", create_layer { 0, 0, 0, 0, 5, 6, 7, 8 }, "dense", create_layer { 1, 2 })
  lu.assertIs(prune.from_zeros(model), model)
  lu.assertFalse(prune.is_pruned(model.dense))
  prune.l1_unstructured(model.a, "weight", 0.5)
  assert_weight(model.a, { 0, 0, 0, 0, 0, 0, 7, 8 })
end

function tests.test_momentum_does_not_update_masked_weight()
  local module = create_layer { 1, 2 }
  local parameter = module.weight
  local optimizer = sh.optim.SGD({ parameter }, { lr = 0.1, momentum = 0.9 })
  local function step(gradient)
    optimizer:zero_grad()
    module.weight:mul(gradient):sum():backward()
    optimizer:step()
  end
  step(1)
  prune.l1_unstructured(module, "weight", { count = 1 })
  step(1)
  support.assert_close(module.weight, { 0, 1.71 })
  prune.remove(module, "weight")
  step(0)
  lu.assertEquals(parameter[1]:item(), 0)
end

function tests.test_scalar_and_empty_weights_are_supported()
  local scalar, empty = create_layer(sh.tensor(2)), create_layer(sh.zeros(0, 3))
  prune.l1_unstructured(scalar, "weight", 1.0)
  lu.assertEquals(scalar.weight:item(), 0)
  prune.l1_unstructured(empty, "weight", 0.5)
  prune.ln_structured(empty, "weight", 0.5, 2, 1)
  prune.random_structured(empty, "weight", 0.5, 2)
  lu.assertEquals(empty.weight.shape, { 0, 3 })
end

-- Failures

function tests.test_invalid_arguments_name_cause_and_change_nothing()
  local model =
    helpers.create_model("fc1", create_layer { { 1, 2 }, { 3, 4 } }, "fc2", create_layer { 5, NAN })
  local fc1, fc2 = model.fc1, model.fc2
  local parameters = { { fc1, "weight" }, { fc2, "weight" } }
  local cases = {
    { "{count = 2}", prune.l1_unstructured, fc1, "weight", 2 },
    { "{count = 1}", prune.random_unstructured, fc1, "weight", 1 },
    { "from 0 to 1", prune.l1_unstructured, fc1, "weight", 1.5 },
    { "from 0 to 1", prune.l1_unstructured, fc1, "weight", -0.1 },
    { "expected a number", prune.l1_unstructured, fc1, "weight", NAN },
    { "from 0 to 1", prune.l1_unstructured, fc1, "weight", { to = 90 } },
    { "count", prune.l1_unstructured, fc1, "weight", { count = 0.5 } },
    { "count", prune.l1_unstructured, fc1, "weight", { count = -1 } },
    { "exactly one of", prune.l1_unstructured, fc1, "weight" },
    { "exactly one of", prune.l1_unstructured, fc1, "weight", { count = 1, to = 0.5 } },
    { "count", prune.l1_unstructured, fc1, "weight", { cuont = 1 } },
    {
      "fc1.weight: cannot prune 5 of 4 remaining weights",
      prune.random_unstructured,
      fc1,
      "weight",
      { count = 5 },
    },
    {
      "cannot prune 3 of 2 remaining channels",
      prune.random_structured,
      fc1,
      "weight",
      { count = 3, dim = 1 },
    },
    { "wieght", prune.l1_unstructured, fc1, "wieght", 0.5 },
    { "module", prune.l1_unstructured, fc1.weight, "weight", 0.5 },
    { "fc2.weight: expected scores that can be ranked, got NaN", prune.l1_unstructured, fc2, "weight", 0.5 },
    { "fc2.weight: expected scores that can be ranked, got NaN", prune.global_unstructured, parameters, 0.5 },
    { "importance_scores of shape [2, 2]", prune.l1_unstructured, fc1, "weight", 0.5, sh.ones(4) },
    { "a mask of shape [2, 2]", prune.custom_from_mask, fc1, "weight", sh.ones(2) },
    { "only 0 and 1", prune.set_mask, fc1, "weight", sh.ones(2, 2) * 0.5 },
    { "counted from 1", prune.ln_structured, fc1, "weight", 0.5, 2, 0 },
    { "1 to 2", prune.ln_structured, fc1, "weight", 0.5, 2, 3 },
    { "two or more dimensions", prune.random_structured, fc2, "weight", 0.5, 1 },
    { "n: expected", prune.ln_structured, fc1, "weight", 0.5, "max", 1 },
    { "{module, name}", prune.global_unstructured, { fc1, "weight" }, 0.5 },
    { "at least one", prune.global_unstructured, {}, 0.5 },
    { "pruning_method", prune.global_unstructured, parameters, 0.5, { pruning_method = "LnStructured" } },
    {
      "importance_scores",
      prune.global_unstructured,
      parameters,
      0.5,
      { importance_scores = { fc1 = fc1.weight } },
    },
    { "not pruned", prune.remove, fc1, "weight" },
  }
  sh.manual_seed(1)
  for _, case in ipairs(cases) do
    support.assert_fails(table.unpack(case))
    lu.assertFalse(prune.is_pruned(model))
  end
  local draw = sh.rand(1):item()
  sh.manual_seed(1)
  lu.assertEquals(draw, sh.rand(1):item())
end

function tests.test_errors_report_caller_line()
  local _, message = pcall(function()
    prune.l1_unstructured(create_layer { NAN }, "weight", 1.0)
  end)
  lu.assertStrMatches(message, ".*prune_test%.lua:%d+: .*NaN.*")
end

function tests.test_all_arguments_are_accepted_by_name()
  local module = sh.nn.Linear(4, 1)
  sh.prune.l1_unstructured(module, { name = "weight", amount = { count = 1 } })
  sh.prune.random_unstructured { module = module, name = "weight", count = 1 }
  sh.prune.global_unstructured { parameters = { { module, "weight" } }, amount = 0.5 }
  lu.assertEquals(sh.sparsity(module), 0.75)
end

return tests
