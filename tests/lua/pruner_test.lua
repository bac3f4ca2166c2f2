local helpers = require "pruning_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local create_layer, create_ramp, count_zeros = helpers.create_layer, helpers.create_ramp, helpers.count_zeros
local cubic = sh.schedule.cubic

local function assert_weight(module, expected)
  lu.assertEquals(module.weight:tolist(), expected)
end

-- Returns the zero count among 100 weights after each step.
local function run_steps(steps, options)
  local module, counts = create_ramp(100), {}
  local pruner = sh.Pruner(module, options)
  for i = 1, steps do
    pruner:step()
    counts[i] = count_zeros(module)
  end
  return counts, pruner, module
end

local function get_target_names(pruner)
  local list = {}
  for i, target in ipairs(pruner:targets()) do
    list[i] = target.name
  end
  return list
end

local function create_model()
  local features = helpers.create_model("fc", sh.nn.Linear(4, 5), "norm", sh.nn.LayerNorm(5))
  return helpers.create_model(
    "embed",
    sh.nn.Embedding(2, 5),
    "features",
    features,
    "head",
    sh.nn.Linear(5, 2)
  )
end

local tests = {}

-- Schedules

function tests.test_cubic_is_constant_between_updates()
  local schedule = cubic { from = 0.1, to = 0.9, start = 2, finish = 10, every = 4 }
  lu.assertNil(schedule(1))
  for step, expected in pairs { [2] = 0.1, [5] = 0.1, [6] = 0.8, [9] = 0.8 } do
    lu.assertAlmostEquals(schedule(step), expected, 1e-15)
  end
  lu.assertEquals({ schedule(10), schedule(99) }, { 0.9, 0.9 })
  lu.assertEquals(cubic { to = 0.5, start = 3, finish = 3 }(3), 0.5)
  lu.assertEquals(tostring(schedule), "cubic{from = 0.1, to = 0.9, start = 2, finish = 10, every = 4}")
end

function tests.test_curves_match_formulas()
  local schedule = sh.schedule
  local expected_values = {
    linear = { 0.2, 0.35, 0.5, 0.65, 0.8 },
    -- The density 0.8 halves twice.
    geometric = { 0.2, 1 - 0.8 / 2 ^ 0.5, 0.6, 1 - 0.4 / 2 ^ 0.5, 0.8 },
    cosine = { 0.2, 0.5 - 0.3 / 2 ^ 0.5, 0.5, 0.5 + 0.3 / 2 ^ 0.5, 0.8 },
  }
  for name, expected in pairs(expected_values) do
    local curve = schedule[name] { from = 0.2, to = 0.8, start = 10, finish = 14 }
    support.assert_close({ curve(10), curve(11), curve(12), curve(13), curve(14) }, expected, 1e-12)
  end
  local per_gate = schedule.linear { to = { 0.5, 1 }, finish = 2 }
  lu.assertEquals({ per_gate(0), per_gate(1), per_gate(2) }, { { 0, 0 }, { 0.25, 0.5 }, { 0.5, 1 } })
end

function tests.test_constant_repeats_and_one_shot_does_not()
  for name, expected in pairs { constant = { 100, 0, 0, 4 }, one_shot = { 0, 0, 3, 4 } } do
    local options = { sparsity = sh.schedule[name] { to = 0.5, start = 1 }, regrow = true }
    lu.assertEquals(run_steps(3, options), { 0, 50, 50 })
    lu.assertNotNil(select(2, run_steps(1, options)):pending())
    lu.assertNil(select(2, run_steps(2, options)):pending())
    local module = create_ramp(4)
    local pruner = sh.Pruner(module, options)
    pruner:step()
    pruner:step()
    helpers.set_original(module, { 100, 2, 3, 4 })
    pruner:step()
    assert_weight(module, expected)
  end
end

function tests.test_cyclical_regrows_weights()
  local schedule = sh.schedule.cyclical { to = 0.8, finish = 8, cycles = 2, hold = 0.5 }
  -- Halfway up a ramp, an eighth of the change remains: from 0 in the first cycle, and from 0.4 in the second.
  lu.assertEquals(run_steps(9, { sparsity = schedule, regrow = true }), { 0, 70, 80, 80, 40, 75, 80, 80, 80 })
  support.assert_fails("requires regrow = true", run_steps, 1, { sparsity = schedule })
end

function tests.test_custom_schedule_pauses_while_loss_is_high()
  local curve, clock, losses = sh.schedule.linear { to = 0.6, finish = 3 }, 0, { 1, 9, 9, 1, 1, 1 }
  local function get_sparsity(step)
    if losses[step + 1] < 2 then
      clock = clock + 1
      return curve(clock)
    end
  end
  lu.assertEquals(run_steps(6, { sparsity = get_sparsity }), { 20, 20, 20, 40, 60, 60 })
end

function tests.test_finish_step_updates_even_off_interval()
  -- 0.45 (1 - 0.6^3) = 0.3528 and 0.45 (1 - 0.2^3) = 0.4464.
  local expected = { 0, 0, 0, 0, 35, 35, 35, 35, 45, 45, 45 }
  lu.assertEquals(
    run_steps(11, { sparsity = cubic { to = 0.45, start = 0, finish = 10, every = 4 } }),
    expected
  )
  lu.assertEquals(run_steps(11, { sparsity = cubic { to = 0.45 }, finish = 10, every = 4 }), expected)
  -- 0.8 (1 - (1/3)^3) = 0.7704.
  lu.assertEquals(
    run_steps(5, { sparsity = cubic { to = 0.8, finish = 3, every = 2 } }),
    { 0, 0, 77, 80, 80 }
  )
end

function tests.test_pending_reports_unfinished_schedule()
  local options = { sparsity = cubic { to = 0.45, finish = 10, every = 4 } }
  local _, pruner, module = run_steps(6, options)
  lu.assertStrContains(pruner:pending(), "6 steps")
  lu.assertStrContains(pruner:pending(), "step 10")
  pruner:finish()
  lu.assertEquals(count_zeros(module), 45)
  lu.assertNil(pruner:pending())
  lu.assertNotNil(select(2, run_steps(10, options)):pending())
  lu.assertNil(select(2, run_steps(11, options)):pending())
  lu.assertNotNil(select(2, run_steps(0, { sparsity = 0.5 })):pending())
  lu.assertNil(select(2, run_steps(1, { sparsity = 0.5 })):pending())
end

function tests.test_sparsity_function_is_called_on_update_steps_only()
  local called_steps = {}
  local function sparsity(step)
    called_steps[#called_steps + 1] = step
    return step ~= 3 and step / 10 or nil
  end
  local counts = run_steps(8, { sparsity = sparsity, start = 1, finish = 6, every = 2 })
  lu.assertEquals(counts, { 0, 10, 10, 10, 10, 50, 60, 60 })
  lu.assertEquals(called_steps, { 1, 3, 5, 6 })
  sh.Pruner(create_ramp(10), { sparsity = sparsity, finish = 7 }):finish()
  lu.assertEquals(called_steps[5], 7)
end

function tests.test_sparsity_decreases_only_with_regrow()
  local function decreasing(step)
    return 0.5 - step / 10
  end
  lu.assertEquals(run_steps(3, { sparsity = decreasing }), { 50, 50, 50 })
  lu.assertEquals(run_steps(3, { sparsity = decreasing, regrow = true }), { 50, 40, 30 })
end

-- Updates

function tests.test_regrow_ranks_masked_originals_until_finish()
  for regrow, expected in pairs { [true] = { 100, 0, 0, 4 }, [false] = { 0, 0, 3, 4 } } do
    local module = create_layer { 1, 2, 3, 4 }
    local pruner = sh.Pruner(module, { sparsity = 0.5, regrow = regrow })
    pruner:step()
    helpers.set_original(module, { 100, 2, 3, 4 })
    pruner:step()
    assert_weight(module, expected)
    pruner:finish()
    helpers.set_original(module, { 100, 200, 3, 4 })
    pruner:step()
    assert_weight(module, expected)
  end
end

function tests.test_sparsity_includes_existing_mask()
  local module = create_ramp(4)
  sh.prune.set_mask(module, "weight", sh.tensor { 1, 1, 1, 0 })
  sh.Pruner(module, { sparsity = 0.5 }):step()
  assert_weight(module, { 0, 2, 3, 0 })
end

function tests.test_layer_and_global_scopes_rank_differently()
  for scope, expected in pairs { layer = { { 0, 0, 3, 4 }, { 0, 6 } }, global = { { 0, 0, 0, 4 }, { -5, 6 } } } do
    local model = helpers.create_model("a", create_ramp(4), "b", create_layer { -5, 6 })
    sh.Pruner(model, { sparsity = 0.5, scope = scope }):step()
    lu.assertEquals({ model.a.weight:tolist(), model.b.weight:tolist() }, expected)
  end
end

function tests.test_global_scope_keeps_one_weight_per_layer()
  local function prune_layers(sparsity, ...)
    local model, weights = sh.nn.Module(), {}
    for i, values in ipairs { ... } do
      model["layer" .. i] = create_layer(values)
    end
    sh.Pruner(model, { sparsity = sparsity, scope = "global" }):step()
    for i = 1, select("#", ...) do
      weights[i] = model["layer" .. i].weight:tolist()
    end
    return weights
  end
  lu.assertEquals(prune_layers(0.5, { 0.125, 0.25 }, { 1, 2 }), { { 0, 0.25 }, { 0, 2 } })
  -- Keeping a weight in the first layer would empty the second.
  lu.assertEquals(prune_layers(0.5, { 1, 2 }, { 3 }, { 4, 5, 6 }), { { 0, 2 }, { 3 }, { 0, 0, 6 } })
  lu.assertEquals(prune_layers(0.75, { 1, 2 }, { 3, 4 }), { { 0, 0 }, { 0, 4 } })
end

function tests.test_tied_weights_count_once_and_match_both_names()
  local model = helpers.create_model("a", create_ramp(4), "b", create_ramp(4), "c", create_layer { 2.5, 9 })
  model.b.weight = model.a.weight
  sh.Pruner(model, { sparsity = 0.5, scope = "global" }):step()
  assert_weight(model.b, { 0, 0, 3, 4 })
  assert_weight(model.c, { 0, 9 })
  lu.assertEquals(get_target_names(sh.Pruner(model, { sparsity = 0.5, exclude = "b.*" })), { "c.weight" })
end

function tests.test_custom_criterion_gets_unmasked_gradient_and_ranks_signed_scores()
  local model, recorded_fields = helpers.create_model("a", create_layer { 1, 2, 3, 4 }), nil
  sh.prune.set_mask(model.a, "weight", sh.tensor { 0, 1, 1, 1 })
  local pruner = sh.Pruner(model, {
    sparsity = 0.5,
    criterion = function(target)
      recorded_fields =
        { target.name, target.module == model.a, target.weight:tolist(), target.mask:tolist() }
      recorded_fields.grad = target.grad:tolist()
      return target.grad
    end,
  })
  local loss = (model.a.weight * sh.tensor { 7, 1, -9, 2 }):sum()
  loss:backward()
  model:zero_grad()
  pruner:step()
  lu.assertEquals(
    recorded_fields,
    { "a.weight", true, { 0, 2, 3, 4 }, { false, true, true, true }, grad = { 7, 1, -9, 2 } }
  )
  assert_weight(model.a, { 0, 2, 0, 4 })
end

function tests.test_custom_pattern_prunes_rows()
  local function group_rows(target)
    return { units = sh.arange(target.weight.shape[1]):reshape(-1, 1) }
  end
  local module = create_layer { { 1, -8 }, { 2, 3 }, { 9, 9 }, { 7, 7 } }
  sh.prune.set_mask(module, "weight", sh.tensor { { 1, 1 }, { 1, 1 }, { 0, 0 }, { 0, 1 } })
  sh.Pruner(module, { sparsity = 0.5, pattern = group_rows }):step()
  assert_weight(module, { { 1, -8 }, { 0, 0 }, { 0, 0 }, { 0, 7 } })
end

function tests.test_custom_scope_sets_sparsity_per_pool()
  local function create_uneven_pools(targets, sparsity)
    return {
      { targets = { targets[1] }, sparsity = sparsity / 2 },
      { targets = { targets[2] }, sparsity = sparsity },
    }
  end
  local model = helpers.create_model("a", create_ramp(100), "b", create_ramp(100))
  sh.Pruner(model, { sparsity = 0.6, scope = create_uneven_pools }):step()
  lu.assertEquals({ count_zeros(model.a), count_zeros(model.b) }, { 30, 60 })
end

function tests.test_failed_step_changes_nothing_and_can_be_retried()
  local model = helpers.create_model("a", create_ramp(4), "b", create_layer { 0 / 0, 2 })
  local pruner = sh.Pruner(model, { sparsity = 0.5, finish = 0, groups = { { include = "a.*" } } })
  lu.assertErrorMsgContains("b.weight: expected scores that can be ranked", pruner.step, pruner)
  lu.assertErrorMsgContains("b.weight: expected scores that can be ranked", pruner.finish, pruner)
  lu.assertFalse(sh.prune.is_pruned(model))
  model.b.weight = sh.tensor { 1, 2 }
  pruner:step()
  lu.assertEquals({ count_zeros(model.a), count_zeros(model.b) }, { 2, 1 })
end

-- Targets

function tests.test_include_and_exclude_select_targets()
  local function is_embedding(_, module)
    return module:is_a(sh.nn.Embedding)
  end
  local cases = {
    { {}, { "features.fc.weight", "head.weight" } },
    { { exclude = { "head.*" } }, { "features.fc.weight" } },
    { { include = "features.*" }, { "features.fc.weight" } },
    { { include = { "h??d.bias", "embed.*" } }, { "embed.weight", "head.bias" } },
    { { include = { "*", is_embedding }, exclude = "*.fc.*" }, { "embed.weight", "head.weight" } },
  }
  for _, case in ipairs(cases) do
    case[1].sparsity = 0.5
    lu.assertEquals(get_target_names(sh.Pruner(create_model(), case[1])), case[2])
  end
  local warnings = helpers.capture_warnings(function()
    sh.Pruner(create_model(), { sparsity = 0.5, exclude = "haed.*" })
  end)
  lu.assertStrContains(warnings, '"haed.*" matches none')
end

function tests.test_first_matching_group_overrides_options()
  local model = helpers.create_model(
    "a",
    create_ramp(10),
    "b",
    create_ramp(10),
    "c",
    create_ramp(10),
    "d",
    create_ramp(10)
  )
  local groups = { { include = "a.*", sparsity = 0.2 }, { include = { "a.*", "b.*", "d.*" }, start = 1 } }
  local pruner = sh.Pruner(model, { sparsity = 0.5, exclude = "d.*", groups = groups })
  pruner:step()
  lu.assertEquals(
    { count_zeros(model.a), count_zeros(model.b), count_zeros(model.c), count_zeros(model.d) },
    { 2, 0, 5, 0 }
  )
  pruner:step()
  lu.assertEquals(
    { count_zeros(model.a), count_zeros(model.b), count_zeros(model.c), count_zeros(model.d) },
    { 2, 5, 5, 0 }
  )
  lu.assertEquals(get_target_names(sh.Pruner(model, { groups = { groups[1] } })), { "a.weight" })
end

function tests.test_tensor_table_is_zeroed_inplace_in_name_order()
  local tensors = {
    ["b.weight"] = sh.nn.Parameter(sh.tensor { { 1, 1, 2 } }),
    a = { weight_ih = sh.tensor({ { 1, 2 }, { 1, 2 } }, { dtype = "float16" }):transpose(1, 2) },
    ["norm.weight"] = sh.tensor { 0.5 },
    ["index.weight"] = sh.tensor({ { 0 } }, { dtype = "int64" }),
    bias = sh.tensor { { 0.5 } },
    epoch = 3,
  }
  local pruner = sh.Pruner(tensors, { sparsity = 3 / 7, scope = "global" })
  lu.assertEquals(get_target_names(pruner), { "a.weight_ih", "b.weight" })
  pruner:step()
  lu.assertEquals(tensors.a.weight_ih:tolist(), { { 0, 0 }, { 2, 2 } })
  lu.assertEquals(tensors["b.weight"]:tolist(), { { 0, 1, 2 } })
  lu.assertEquals(sh.sparsity(tensors), 3 / 7)
end

function tests.test_tensor_table_is_masked_again_at_each_step()
  local tensors = { weight = sh.tensor { { 1, 2, 3, 4 } } }
  local pruner = sh.Pruner(tensors, { sparsity = 0.5, every = 10 })
  pruner:step()
  tensors.weight:add_(10)
  pruner:step()
  lu.assertEquals(tensors.weight:tolist(), { { 0, 0, 13, 14 } })
end

function tests.test_unwritable_tensor_is_rejected_before_any_change()
  local tensors = { a_weight = sh.ones(2, 2), b_weight = sh.ones(1, 2):expand(2, 2) }
  lu.assertErrorMsgContains("b_weight", function()
    sh.Pruner(tensors, { sparsity = 0.5 }):step()
  end)
  lu.assertEquals(sh.sparsity(tensors), 0)
end

-- Reports

function tests.test_sparsity_counts_zeros_masked_or_not()
  local model = helpers.create_model("a", create_layer { { 0, -0.0 }, { 3, 4 } }, "long", create_ramp(6))
  sh.prune.l1_unstructured(model.long, "weight", { count = 1 })
  local sparsity, tensors = sh.sparsity(model)
  lu.assertEquals(sparsity, 0.3)
  lu.assertEquals(tensors[1], { name = "a.weight", shape = { 2, 2 }, size = 4, zeros = 2, sparsity = 0.5 })
  lu.assertIs(tensors["long.weight"], tensors[2])
  lu.assertEquals(
    tostring(tensors),
    table.concat({
      "",
      "tensor       shape   weights  zeros  sparsity",
      "a.weight     [2, 2]        4      2     50.0%",
      "long.weight  [6]           6      1     16.7%",
    }, "\n")
  )
  lu.assertEquals(sh.sparsity(model, { exclude = "long.*" }), 0.5)
  lu.assertEquals(sh.sparsity(sh.nn.Module()), 0)
end

function tests.test_tostring_describes_groups()
  local _, pruner = run_steps(2, { sparsity = cubic { to = 0.8, finish = 2 }, scope = "global" })
  lu.assertEquals(
    tostring(pruner),
    "Pruner after 2 steps\n"
      .. "  weight: 70.0% masked; sparsity cubic{from = 0, to = 0.8, start = 0, finish = 2, every = 1}, "
      .. "criterion magnitude, pattern unstructured, scope global"
  )
end

-- Failures

function tests.test_invalid_options_are_named_in_errors()
  local function create_stub(...)
    local values = { ... }
    return function()
      return table.unpack(values)
    end
  end
  local cases = {
    { "sparsity: expected", {} },
    { "from 0 to 1", { sparsity = 90 } },
    { "from 0 to 1", { sparsity = "0.5" } },
    { "from 0 to 1", { sparsity = create_stub(1.5) } },
    { "sparsity", { sparsty = 0.5 } },
    { '"global"', { sparsity = 0.5, scope = "globl" } },
    { "criterion: expected a string, or a function", { sparsity = 0.5, criterion = 3 } },
    { "every", { sparsity = 0.5, every = 0 } },
    { "regrow", { sparsity = 0.5, regrow = "yes" } },
    { "finish (1) is before start (2)", { sparsity = 0.5, start = 2, finish = 1 } },
    {
      "finish (5) is before the schedule's finish (10)",
      { sparsity = cubic { to = 0.5, finish = 10 }, finish = 5 },
    },
    { "needs a finish", { sparsity = cubic { to = 0.5 } } },
    { '"fc.*" matches none of the tensors (a.weight)', { sparsity = 0.5, include = "fc.*" } },
    { "expected a glob", { sparsity = 0.5, exclude = { 1 } } },
    { "nothing to prune", { sparsity = 0.5, exclude = "*" } },
    { "groups[1]", { sparsity = 0.5, groups = { { scop = "layer" } } } },
    { "groups: expected an array", { sparsity = 0.5, groups = { include = "a.*" } } },
    { "groups[2] has no tensors", { sparsity = 0.5, groups = { {}, {} } } },
    {
      "a.weight: expected the criterion's scores of shape [4]",
      { sparsity = 0.5, criterion = create_stub(1) },
    },
    {
      "a.weight: the pattern's result: expected a table",
      { sparsity = 0.5, pattern = create_stub(sh.ones(4)) },
    },
    {
      "a.weight: expected the pattern's units",
      { sparsity = 0.5, pattern = create_stub { units = sh.ones(4) } },
    },
    { "the scope's pool: expected", { sparsity = 0.5, scope = create_stub { 0.5 } } },
  }
  local model = helpers.create_model("a", create_ramp(4))
  for _, case in ipairs(cases) do
    support.assert_fails(case[1], function()
      sh.Pruner(model, case[2]):step()
    end)
    lu.assertFalse(sh.prune.is_pruned(model))
  end
  lu.assertErrorMsgContains("a module or a table of tensors", sh.Pruner, model.a.weight, { sparsity = 0.5 })
  lu.assertErrorMsgContains("with a colon", sh.Pruner(model, { sparsity = 0.5 }).step)
  lu.assertErrorMsgContains("to: expected", cubic, { to = 2, finish = 1 })
  lu.assertErrorMsgContains("is before start", cubic, { to = 0.5, start = 2, finish = 1 })
end

function tests.test_any_alias_selects_tied_weight()
  local model =
    helpers.create_model("head", sh.nn.Linear(2, 4), "embed", sh.nn.Embedding(4, 2), "fc", create_ramp(4))
  model.embed.weight = model.head.weight
  local targets = sh.Pruner(model, { sparsity = 0.5, exclude = "embed.*" }):targets()
  lu.assertEquals({ #targets, targets[1].name }, { 1, "fc.weight" })
  targets = sh.Pruner(model, { sparsity = 0.5, include = { "fc.weight", "embed.weight" } }):targets()
  lu.assertEquals({ targets[1].name, targets[2].name }, { "head.weight", "fc.weight" })
end

function tests.test_multiple_is_rejected_without_channel_pattern()
  for _, options in ipairs {
    { sparsity = 0.5, multiple = 4, groups = { { include = "weight" } } },
    { sparsity = 0.5, groups = { { multiple = 4 } } },
  } do
    support.assert_fails("multiple requires the pattern", sh.Pruner, create_ramp(4), options)
  end
end

function tests.test_corrupt_state_dict_is_rejected()
  local pruner = sh.Pruner({ weight = sh.randn(8, 16) }, { sparsity = 0.5 })
  pruner:step()
  local dict = pruner:state_dict()
  dict.targets.weight.mask = sh.ones(3)
  support.assert_fails("the packed mask of a tensor of shape [8, 16]", pruner.load_state_dict, pruner, dict)
  dict = pruner:state_dict()
  dict.groups[1].reached.sparsity = "half"
  support.assert_fails("reached: sparsity", pruner.load_state_dict, pruner, dict)
end

function tests.test_infeasible_schedules_are_rejected_at_construction()
  local decreasing = sh.schedule.linear { from = 0.75, to = 0.25, finish = 1 }
  support.assert_fails("sparsity decreases from 0.75", sh.Pruner, create_ramp(4), { sparsity = decreasing })
  local module = create_ramp(4)
  local pruner = sh.Pruner(module, { sparsity = decreasing, regrow = true })
  pruner:step()
  pruner:step()
  assert_weight(module, { 0, 2, 3, 4 })

  local model = sh.nn.Sequential { sh.nn.GRU(2, 2), sh.nn.Linear(2, 2) }
  local options = { sparsity = { 0.1, 0.2, 0.3 }, start = 100 }
  support.assert_fails("1.weight: expected one sparsity per gate", sh.Pruner, model, options)
end

function tests.test_all_arguments_are_accepted_by_name()
  local module = create_ramp(4)
  sh.Pruner({ model = module, sparsity = 0.5 }):step()
  assert_weight(module, { 0, 0, 3, 4 })
end

function tests.test_custom_function_results_are_validated()
  local function create_row_scope(...)
    local rows = { ... }
    return function(targets, sparsity)
      local pools = {}
      for i, range in ipairs(rows) do
        pools[i] = { targets = targets, sparsity = sparsity, rows = range }
      end
      return pools
    end
  end
  local function return_units_and_spared(_, scores)
    return { units = sh.zeros_like(scores):long(), spared = scores:gt(0) }
  end
  local function read_input_norm(target)
    return target.input_norm
  end
  for message, options in pairs {
    ["rows: expected {first, count}"] = { scope = create_row_scope { 1, 0 } },
    ["or its rows in order"] = { scope = create_row_scope({ 2, 1 }, { 1, 1 }) },
    ["weight has only 2 rows"] = { scope = create_row_scope { 2, 2 } },
    ["expected units or spared, got both"] = { pattern = return_units_and_spared },
    ["input_norm needs a criterion of the form"] = { criterion = read_input_norm },
  } do
    local module = create_layer { { 1, 2 }, { 3, 4 } }
    options.sparsity = 0.5
    local pruner = sh.Pruner(module, options)
    support.assert_fails(message, pruner.step, pruner)
    lu.assertFalse(sh.prune.is_pruned(module))
  end
end

function tests.test_bare_tensor_supports_swap_and_refit()
  local tensors = { weight = sh.tensor { { 1, 2, 3, 4 } } }
  local doubling_criterion = {
    score = sh.Pruner.criteria.magnitude,
    refit = function(target)
      return target.weight * 2
    end,
  }
  local function score_descending()
    return sh.tensor { { 4, 3, 2, 1 } }
  end
  local regrow = { fraction = 0.5, criterion = score_descending }
  local pruner = sh.Pruner(tensors, { sparsity = 0.5, criterion = doubling_criterion, regrow = regrow })
  pruner:step()
  support.assert_same(tensors.weight, { { 0, 0, 6, 8 } })
  tensors.weight:add_(1)
  pruner:step()
  support.assert_same(tensors.weight, { { 0, 0, 0, 18 } })
  support.assert_same(pruner:targets()[1].mask, { { 1, 0, 0, 1 } })
end

return tests
