-- BaseSparsifier, its two subclasses, and the schedulers of their levels.
local helpers = require "pruning_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local S, nn = sh.sparsifier, sh.nn
local assert_same, assert_close, assert_fails =
  support.assert_same, support.assert_close, support.assert_fails

local tests = {}

local function create_linear(rows)
  local layer = nn.Linear(#rows[1], #rows, false)
  layer.weight = sh.tensor(rows)
  return layer
end

local function create_ramp()
  return create_linear { { 1, 2, 3, 4, 5, 6, 7, 8 } }
end

local function create_model()
  return nn.Sequential { create_ramp(), nn.ReLU(), create_linear { { 4 }, { 3 }, { 2 }, { 1 } } }
end

local function prepare(sparsifier, model, config)
  sparsifier:prepare(model, config)
  return sparsifier
end

local function step_and_format_mask(sparsifier, layer)
  prepare(sparsifier, layer, { { tensor_fqn = "weight" } }):step()
  return table.concat(layer.weight_mask:long():flatten():tolist())
end

local function create_sparsifier(level)
  return S.WeightNormSparsifier(level, { 1, 1 })
end

local FirstColumn = S.BaseSparsifier:extend "FirstColumn"

function FirstColumn:update_mask(module, tensor_name, config)
  local mask, state = sh.ones(module[tensor_name].shape), self.state[config.tensor_fqn]
  mask:select(2, 1):zero_()
  self:set_mask(config.tensor_fqn, mask)
  state.step_count = (state.step_count or 0) + 1
end

function tests.test_zeros_per_block_masks_two_of_four()
  for level, expected in pairs { [1.0] = "00110011", [0.5] = "00111111", [0.0] = "11111111" } do
    local options = { sparsity_level = level, sparse_block_shape = { 1, 4 }, zeros_per_block = 2 }
    lu.assertEquals(step_and_format_mask(S.WeightNormSparsifier(options), create_ramp()), expected)
  end
end

function tests.test_convolution_has_one_row_per_output()
  local conv = nn.Conv2d(2, 2, 2)
  conv.weight = sh.arange(1, 17):float():reshape(2, 2, 2, 2)
  lu.assertEquals(step_and_format_mask(S.WeightNormSparsifier(0.75, { 1, 4 }, 2), conv), "0011001100111111")
  lu.assertEquals(step_and_format_mask(S.WeightNormSparsifier(0.5, { 2, 1 }), conv), "0000111100001111")
end

function tests.test_partial_block_is_ranked_without_padding()
  local rows = { { 1, 2, 3, 4, 7, 5, 6 } }
  lu.assertEquals(
    step_and_format_mask(S.WeightNormSparsifier(1.0, { 1, 4 }, 2), create_linear(rows)),
    "0011100"
  )
  lu.assertEquals(
    step_and_format_mask(S.WeightNormSparsifier(0.5), create_linear { { 2, 2, 2, 2, 3 } }),
    "00001"
  )
  lu.assertEquals(
    step_and_format_mask(S.WeightNormSparsifier(1.0, { 9, 1 << 40 }, 3), create_linear(rows)),
    "0001111"
  )
end

function tests.test_counts_round_half_to_even_and_ties_prune_lowest_index()
  for size, expected in pairs { [3] = "001", [5] = "00111", [7] = "0000111" } do
    lu.assertEquals(
      step_and_format_mask(create_sparsifier(0.5), create_linear(sh.ones(1, size):tolist())),
      expected
    )
  end
end

function tests.test_only_level_one_masks_all_weights()
  lu.assertEquals(step_and_format_mask(create_sparsifier(0.99), create_ramp()), "00000001")
  lu.assertEquals(step_and_format_mask(create_sparsifier(1), create_ramp()), "00000000")
  local warnings = helpers.capture_warnings(function()
    lu.assertEquals(step_and_format_mask(create_sparsifier(70), create_ramp()), "00000000")
  end)
  lu.assertStrContains(warnings, "70 is clamped to 1")
end

function tests.test_norm_option_changes_ranking()
  local function compute_mask(norm)
    return step_and_format_mask(
      S.WeightNormSparsifier(0.5, { 1, 2 }, { norm = norm }),
      create_linear { { 0, -3, 2, 2 } }
    )
  end
  lu.assertEquals(
    { compute_mask(1), compute_mask(2), compute_mask(), compute_mask(sh.neg) },
    { "0011", "1100", "1100", "1100" }
  )
  assert_fails("1, 2 or a function", compute_mask, 3)
  assert_fails("the norm's scores of shape [1, 4]", compute_mask, sh.sum)
end

function tests.test_weight_norm_sparsifier_ranks_masked_weights()
  local layer = create_ramp()
  local sparsifier = prepare(create_sparsifier(0.25), layer)
  sparsifier:step()
  layer.weight_orig = sh.tensor { { 100, 2, 3, 4, 5, 6, 7, 8 } }
  sparsifier:step()
  assert_same(layer.weight, { { 0, 0, 3, 4, 5, 6, 7, 8 } })
end

function tests.test_nearly_diagonal_keeps_band()
  local function compute_mask(nearliness)
    return step_and_format_mask(S.NearlyDiagonalSparsifier(nearliness), nn.Linear(4, 3))
  end
  lu.assertEquals(
    { compute_mask(), compute_mask(3), compute_mask(0) },
    { "100001000010", "110011100111", "000000000000" }
  )
  assert_fails("weight: nearliness: expected an odd number", compute_mask, 2)
  assert_fails("at most 5 for the shape [3, 4]", compute_mask, 7)
  assert_fails("expected a matrix", step_and_format_mask, S.NearlyDiagonalSparsifier(), nn.Conv1d(2, 2, 2))
end

function tests.test_prepare_selects_linear_layers_and_changes_no_value()
  local model = nn.Sequential { nn.Conv1d(1, 1, 1), create_model() }
  local sparsifier = prepare(FirstColumn { test = 3 }, model)
  lu.assertEquals(#sparsifier.groups, 2)
  local group = sparsifier.groups[2]
  lu.assertEquals(
    { group.tensor_fqn, group.module_fqn, group.tensor_name, group.test },
    { "1.2.weight", "1.2", "weight", 3 }
  )
  lu.assertIs(group.module, model[2][3])
  assert_same(model[2][3].weight_mask, sh.ones(4, 1))
  lu.assertNil(model[1].weight_mask)
  local warnings = helpers.capture_warnings(function()
    FirstColumn():prepare(nn.ReLU())
  end)
  lu.assertStrContains(warnings, "no Linear layer")
end

function tests.test_config_overrides_defaults_and_accepts_mask()
  local model = create_model()
  local sparsifier = prepare(create_sparsifier(0.5), model, {
    { tensor_fqn = "0.weight", sparsity_level = 0.25 },
    { tensor_fqn = ".2.weight", mask = sh.tensor { { 0 }, { 1 }, { 1 }, { 1 } } },
  })
  assert_same(model[3].weight, { { 0 }, { 3 }, { 2 }, { 1 } })
  sparsifier:step()
  assert_same(model[1].weight, { { 0, 0, 3, 4, 5, 6, 7, 8 } })
  assert_same(model[3].weight, { { 0 }, { 3 }, { 2 }, { 0 } })
end

function tests.test_invalid_config_prepares_nothing()
  local model, sparsifier = create_model(), create_sparsifier(0.5)
  for message, config in pairs {
    ['did you mean "2.weight"'] = { tensor_fqn = "2.wieght" },
    ['did you mean "sparsity_level"'] = { tensor_fqn = "2.weight", sparsity = 0.5 },
    ["tensor_fqn: expected a string"] = { sparsity_level = 0.5 },
    ["configured twice"] = { tensor_fqn = "0.weight" },
    ["does not match"] = { tensor_fqn = "2.weight", module = model[1] },
    ["a mask of shape [4, 1]"] = { tensor_fqn = "2.weight", mask = sh.ones(4) },
    ["a table such as"] = model[3],
  } do
    assert_fails(message, sparsifier.prepare, sparsifier, model, { { tensor_fqn = "0.weight" }, config })
  end
  lu.assertNil(model[1].weight_mask)
  assert_fails("call prepare first", sparsifier.step, sparsifier)
  local base = prepare(S.BaseSparsifier(), model)
  assert_fails("has no update_mask", base.step, base)
  assert_fails("another model", base.prepare, base, create_model())
end

function tests.test_failed_step_changes_no_mask()
  local model = create_model()
  local sparsifier = prepare(create_sparsifier(0.5), model)
  model[3].weight = sh.tensor { { 1 }, { 0 / 0 }, { 1 }, { 1 } }
  assert_fails("2.weight: expected scores that can be ranked, got NaN", sparsifier.step, sparsifier)
  sparsifier.groups[2].zeros_per_block = 2
  assert_fails("2.weight: zeros_per_block: expected at most 1", sparsifier.step, sparsifier)
  assert_same(model[1].weight_mask, sh.ones(1, 8))
end

function tests.test_mask_is_shared_with_slot()
  local layer = create_ramp()
  sh.prune.l1_unstructured(layer, "weight", 0.25)
  local sparsifier = prepare(create_sparsifier(0.5), layer)
  assert_same(sparsifier.state.weight.mask, { { 0, 0, 1, 1, 1, 1, 1, 1 } })
  sparsifier:step()
  sh.prune.l1_unstructured(layer, "weight", { count = 1 })
  assert_same(sparsifier:get_mask "weight", { { 0, 0, 0, 0, 0, 1, 1, 1 } })
  sparsifier.state.weight.mask = sh.ones(1, 8)
  assert_same(layer.weight, create_ramp().weight)
  lu.assertError(sh.zeros(1).zero_, sparsifier.state.weight.mask)
end

function tests.test_step_is_skipped_when_mask_update_is_disabled()
  local sparsifier = prepare(FirstColumn(), create_ramp())
  sparsifier.enable_mask_update = false
  sparsifier:step()
  lu.assertNil(sparsifier.state.weight.step_count)
  sparsifier.enable_mask_update = true
  sparsifier:step()
  lu.assertEquals(sparsifier.state.weight.step_count, 1)
end

function tests.test_masked_rnn_weights_remain_zero_in_training()
  local lstm, x = nn.LSTM(4, 4), sh.randn(3, 2, 4)
  local optimizer = sh.optim.Adam(lstm:parameters(), { lr = 0.1 })
  prepare(S.WeightNormSparsifier(), lstm, { { tensor_fqn = "weight_hh_l0" } }):step()
  lstm(x):sum():backward()
  optimizer:step()
  lu.assertEquals(lstm.weight_hh_l0:count_nonzero():item(), 32)
  local plain = nn.LSTM(4, 4)
  plain:load_state_dict(lstm:state_dict { plain = true })
  assert_same((lstm(x)), (plain(x)))
end

function tests.test_squash_keeps_parameter_and_named_options()
  local model = create_model()
  local parameter = model[1].weight
  local sparsifier = prepare(FirstColumn { foo = 3, bar = 2 }, model)
  sparsifier:step()
  assert_fails('unknown option "baz"', sparsifier.squash_mask, sparsifier, { "baz" })
  assert_fails(
    'unknown layer "1"',
    sparsifier.squash_mask,
    sparsifier,
    { params_to_keep_per_layer = { ["1"] = {} } }
  )
  sparsifier:squash_mask { params_to_keep = { "foo" }, params_to_keep_per_layer = { ["2"] = { "bar" } } }
  lu.assertEquals({ model[1].sparse_params, model[3].sparse_params }, { { foo = 3 }, { foo = 3, bar = 2 } })
  lu.assertFalse(sh.prune.is_pruned(model))
  lu.assertIs(model[1].weight, parameter)
  assert_same(parameter, { { 0, 2, 3, 4, 5, 6, 7, 8 } })
  assert_same(sparsifier:state_dict().state["0.weight"].mask, { { 0, 1, 1, 1, 1, 1, 1, 1 } })
  assert_fails("call prepare again", sparsifier.step, sparsifier)
  prepare(sparsifier, create_ramp()):step()
  lu.assertEquals(#sparsifier.groups, 1)
end

function tests.test_squash_of_parametrized_tensor_fails_and_changes_nothing()
  local model = create_model()
  local sparsifier = prepare(create_sparsifier(0.5), model)
  sh.weight_norm(model[3], "weight")
  sparsifier:step()
  assert_fails("2.weight: cannot squash a parametrized tensor", sparsifier.squash_mask, sparsifier)
  lu.assertTrue(sh.prune.is_pruned(model[1]))
  sh.remove_weight_norm(model[3], "weight")
  sparsifier:squash_mask()
  assert_close(model[3].weight, { { 4 }, { 3 }, { 0 }, { 0 } })
end

function tests.test_tied_weights_have_one_mask()
  for _, config in ipairs { false, { { tensor_fqn = "0.weight" }, { tensor_fqn = "1.weight" } } } do
    local model = nn.Sequential { create_ramp(), create_ramp() }
    model[2].weight = model[1].weight
    local sparsifier = prepare(create_sparsifier(0.5), model, config or nil)
    lu.assertEquals(#sparsifier.groups, config and 2 or 1)
    sparsifier:step()
    sparsifier:squash_mask()
    assert_same(model[2].weight, { { 0, 0, 0, 0, 5, 6, 7, 8 } })
  end
end

function tests.test_state_dict_is_snapshot_and_loads_into_another_model()
  local source = prepare(FirstColumn { foo = 3 }, create_model(), { { tensor_fqn = "0.weight" } })
  local initial_state = source:state_dict()
  source:step()
  assert_same(initial_state.state["0.weight"].mask, sh.ones(1, 8))
  lu.assertEquals(initial_state.groups, { { tensor_fqn = "0.weight", foo = 3 } })

  local model, dict = create_model(), source:state_dict()
  local target = prepare(FirstColumn(), model, { { tensor_fqn = "2.weight" } })
  target:load_state_dict(dict)
  assert_same(model[1].weight, { { 0, 2, 3, 4, 5, 6, 7, 8 } })
  lu.assertIs(target.groups[1].module, model[1])
  target:step()
  lu.assertEquals({ target.state["0.weight"].step_count, dict.state["0.weight"].step_count }, { 2, 1 })
end

function tests.test_mismatched_state_dict_changes_nothing()
  local source = prepare(create_sparsifier(0.5), create_model())
  source:step()
  local model = nn.Sequential { create_ramp() }
  local target = prepare(create_sparsifier(0.1), model)
  assert_fails('unknown tensor_fqn "2.weight"', target.load_state_dict, target, source:state_dict())
  assert_fails("load_state_dict: state", target.load_state_dict, target, {})
  assert_same(model[1].weight, create_ramp().weight)
  target:load_state_dict(source:state_dict(), { strict = false })
  assert_same(model[1].weight, { { 0, 0, 0, 0, 5, 6, 7, 8 } })
end

function tests.test_tostring_lists_tensors_and_options()
  local sparsifier = prepare(S.NearlyDiagonalSparsifier(), nn.Sequential { nn.Linear(2, 2) })
  sparsifier:step()
  lu.assertEquals(
    tostring(sparsifier),
    "NearlyDiagonalSparsifier (\n  0.weight: [2, 2], 2 of 4 masked\n    nearliness: 1\n)"
  )
end

local function record_levels(scheduler, count)
  local levels = {}
  for i = 1, count do
    levels[i] = scheduler:get_last_sl()[1]
    lu.assertEquals(scheduler.sparsifier.groups[1].sparsity_level, levels[i])
    scheduler.sparsifier:step()
    scheduler:step()
  end
  return levels
end

function tests.test_cubic_sl_follows_formula()
  local function create_cubic(level, options)
    return S.CubicSL(prepare(create_sparsifier(level), create_ramp()), options)
  end
  assert_close(
    record_levels(create_cubic(0.8, { delta_t = 2, total_t = 2 }), 6),
    { 0, 0.4625, 0.7, 0.7875, 0.8, 0.8 },
    1e-12
  )
  local delayed_options = { init_sl = 0.2, init_t = 1, delta_t = 1, total_t = 2 }
  assert_close(record_levels(create_cubic(1, delayed_options), 4), { 0.2, 0.2, 0.9, 1 })
  delayed_options.initially_zero = true
  assert_close(record_levels(create_cubic(1, delayed_options), 4), { 0, 0.2, 0.9, 1 })
  assert_close(
    record_levels(create_cubic(0, { init_sl = 0.8, delta_t = 1, total_t = 2 }), 4),
    { 0.8, 0.1, 0, 0 }
  )
  assert_fails("delta_t: expected a number above 0", create_cubic, 0.5, { delta_t = 0 })
  assert_fails("one for each of 1 tensors, got 2", create_cubic, 0.5, { init_t = { 1, 2 } })
  assert_fails("call prepare", S.CubicSL, create_sparsifier(0.5))
  assert_fails("expected a sparsifier", S.CubicSL, create_ramp())
  assert_fails(
    "the sparsity_level of weight",
    S.CubicSL,
    prepare(S.NearlyDiagonalSparsifier(), create_ramp())
  )
end

function tests.test_lambda_sl_accepts_function_per_tensor()
  local sparsifier = prepare(create_sparsifier(0.5), create_model())
  local function increase(epoch)
    return epoch < 2 and epoch / 2 or "late"
  end
  local scheduler = S.LambdaSL(sparsifier, { increase, math.cos })
  lu.assertEquals(scheduler:get_last_sl(), { 0, 0.5 })
  sparsifier.enable_mask_update = false
  lu.assertStrContains(
    helpers.capture_warnings(function()
      scheduler:step()
    end),
    "was called before sparsifier:step()"
  )
  lu.assertTrue(sparsifier.enable_mask_update)
  assert_fails("the result of sl_lambda", scheduler.step, scheduler)
  lu.assertEquals(scheduler.last_epoch, 1)
  lu.assertEquals(scheduler:get_last_sl(), { 0.25, 0.5 * math.cos(1) })
end

function tests.test_custom_scheduler_sets_levels()
  local Halving = S.BaseScheduler:extend "Halving"
  function Halving:get_sl()
    return { self.base_sl[1] / 2 ^ self.last_epoch }
  end
  local levels
  local warnings = helpers.capture_warnings(function()
    levels = record_levels(Halving(prepare(create_sparsifier(0.5), create_ramp())), 3)
  end)
  lu.assertEquals({ levels, warnings }, { { 0.5, 0.25, 0.125 }, "" })
  assert_fails("expected 2 levels", Halving, prepare(create_sparsifier(0.5), create_model()))
  assert_fails("has no get_sl", S.BaseScheduler, prepare(create_sparsifier(0.5), create_model()))
end

function tests.test_loaded_scheduler_restores_levels_and_resumes()
  local source = S.CubicSL(prepare(create_sparsifier(0.8), create_ramp()), { delta_t = 2, total_t = 2 })
  record_levels(source, 2)
  local target = S.CubicSL(prepare(create_sparsifier(0.1), create_ramp()))
  assert_fails("lacks", target.load_state_dict, target, { last_epoch = 1 })
  target:load_state_dict(source:state_dict())
  assert_close(record_levels(target, 3), { 0.7, 0.7875, 0.8 })
  lu.assertStrContains(tostring(target), "sparsity_level at epoch 5\n    weight: 0.8")
end

function tests.test_subclass_members_do_not_collide_with_internals()
  local CustomSparsifier, DelayedScheduler =
    S.WeightNormSparsifier:extend "CustomSparsifier", S.BaseScheduler:extend "DelayedScheduler"
  CustomSparsifier.update, CustomSparsifier.find, CustomSparsifier.hold = error, error, error
  function DelayedScheduler:init(sparsifier)
    self.start, self.apply = 1, true
    S.BaseScheduler.init(self, sparsifier)
  end
  function DelayedScheduler:get_sl()
    return { self.last_epoch < self.start and 0 or 0.5 }
  end
  local sparsifier, model = CustomSparsifier(), nn.Linear(4, 2)
  sparsifier.order = 2
  sparsifier:prepare(model)
  local scheduler = DelayedScheduler(sparsifier)
  for _, expected in ipairs { 0, 0.5 } do
    sparsifier:step()
    scheduler:step()
    lu.assertEquals(sh.sparsity(model), expected)
  end
end

function tests.test_groups_can_be_reordered()
  local model, sparsifier = nn.Sequential { nn.Linear(4, 2), nn.Linear(4, 2) }, S.WeightNormSparsifier()
  sparsifier:prepare(model, { { tensor_fqn = "0.weight", sparsity_level = 0 }, { tensor_fqn = "1.weight" } })
  table.insert(sparsifier.groups, table.remove(sparsifier.groups, 1))
  sparsifier:step()
  lu.assertEquals({ helpers.count_zeros(model[1]), helpers.count_zeros(model[2]) }, { 0, 4 })
  table.remove(sparsifier.groups)
  assert_fails("0.weight: its entry was removed", sparsifier.step, sparsifier)
end

return tests
