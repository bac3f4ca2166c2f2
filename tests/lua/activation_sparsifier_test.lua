local helpers = require "pruning_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local nn = sh.nn
local assert_same, assert_fails = support.assert_same, support.assert_fails

local tests = {}

local function reduce_batch(total)
  return total:mean(1)
end

local function apply_threshold(data, config)
  return data:gt(config.threshold)
end

local function create_sparsifier(options)
  local model = nn.Sequential { nn.Identity() }
  local sparsifier =
    sh.sparsifier.ActivationSparsifier(model, sh.add, reduce_batch, apply_threshold, { threshold = 4 })
  sparsifier:register_layer(model[1], options)
  return sparsifier, model
end

local function create_batch()
  return sh.tensor { { 1, 2, 3 }, { 1, 2, 7 } }
end

function tests.test_inputs_are_aggregated_and_masked_only_after_squash()
  local sparsifier, model = create_sparsifier { threshold = 3 }
  model(create_batch())
  model(create_batch())
  assert_same(sparsifier.data_groups["0"].data, create_batch() * 2)
  assert_same(sparsifier:get_mask "0", sh.ones(2, 3))
  sparsifier:step()
  lu.assertNil(sparsifier.data_groups["0"].data)
  assert_same(model(create_batch()), create_batch())
  assert_same(sparsifier:get_mask { layer = model[1] }, { 0, 1, 1 })
  sparsifier:squash_mask()
  local x = sh.tensor({ { 0 / 0, 5, 6 } }, { requires_grad = true })
  assert_same(model(x), { { 0, 5, 6 } })
  model(x):sum():backward()
  assert_same(x.grad, { { 0, 1, 1 } })
  sparsifier:unregister_layer "0"
  assert_same(model(create_batch()), create_batch())
end

function tests.test_step_resets_aggregate_which_has_no_autograd_graph()
  local sparsifier, model = create_sparsifier()
  model(create_batch())
  sparsifier:step()
  sparsifier:step()
  assert_same(sparsifier:get_mask "0", { 0, 0, 1 })
  model(sh.tensor({ { 5, 0, 0 } }, { requires_grad = true }))
  lu.assertFalse(sparsifier.data_groups["0"].data.requires_grad)
  sparsifier:step()
  assert_same(sparsifier:get_mask "0", { 1, 0, 0 })
end

function tests.test_features_are_one_based_and_input_is_not_modified()
  for _, dim in ipairs { 2, -2 } do
    local sparsifier, model = create_sparsifier { features = { 1, { 3, -1 } }, feature_dim = dim }
    local x = sh.tensor { { { 1, 9 }, { 1, 1 }, { 9, 1 }, { 1, 1 } } }
    model(x)
    sparsifier:step()
    assert_same(sparsifier:get_mask("0")[2], { { 1, 0 }, { 0, 0 } })
    sparsifier:squash_mask()
    assert_same(model(x), { { { 0, 9 }, { 1, 1 }, { 9, 0 }, { 0, 0 } } })
    lu.assertEquals(x:count_nonzero():item(), 8)
    lu.assertEquals(model(sh.ones(3, 4, 2)):sum():item(), 12)
  end
end

function tests.test_other_inputs_are_not_masked()
  local cell, x, hidden = nn.GRUCell(3, 2), create_batch(), sh.ones(2, 2)
  local expected = cell(x * sh.tensor { 0, 0, 1 }, hidden)
  local sparsifier =
    sh.sparsifier.ActivationSparsifier(cell, sh.add, reduce_batch, apply_threshold, { threshold = 4 })
  sparsifier:register_layer(cell)
  cell(x, hidden)
  sparsifier:step()
  sparsifier:squash_mask()
  assert_same(cell(x, hidden), expected)
end

function tests.test_squash_without_hook_or_step_masks_nothing()
  local sparsifier, model = create_sparsifier()
  model(create_batch())
  sparsifier:squash_mask()
  assert_same(model(sh.ones(5, 3)), sh.ones(5, 3))
  sparsifier:step()
  sparsifier:squash_mask { attach_sparsify_hook = false }
  assert_same(model(create_batch()), create_batch())
  lu.assertNil(sparsifier.data_groups["0"].data)
end

function tests.test_registering_again_warns_and_resets_state()
  local sparsifier, model = create_sparsifier()
  model(create_batch())
  local warnings = helpers.capture_warnings(function()
    sparsifier:register_layer(model[1], { threshold = 0 })
  end)
  lu.assertStrContains(warnings, "already registered")
  model(create_batch())
  assert_same(sparsifier.data_groups["0"].data, create_batch())
  lu.assertEquals(
    tostring(sparsifier),
    'ActivationSparsifier (\n  0: Identity\n    hook_state: "aggregate"\n    threshold: 0\n)'
  )
end

function tests.test_invalid_calls_name_cause()
  local s, model = create_sparsifier()
  for _, method in ipairs { s.step, s.squash_mask } do
    assert_fails("0: has no mask before its first input", method, s)
  end
  assert_fails("0: has no mask before its first input", s.get_mask, s, "0")
  assert_fails('unknown registered layer "1"', s.get_mask, s, "1")
  assert_fails("this ReLU is not a layer of the model", s.register_layer, s, nn.ReLU())
  assert_fails("feature_dim, required by features", create_sparsifier, { features = { 1 } })
  assert_fails("counted from 1", create_sparsifier, { features = { 0 }, feature_dim = 2 })
  assert_fails(
    "feature 4 is out of range",
    select(2, create_sparsifier { features = { 4 }, feature_dim = 2 }),
    create_batch()
  )
  local unconfigured = sh.sparsifier.ActivationSparsifier(model)
  assert_fails("aggregate_fn: expected a function", unconfigured.register_layer, unconfigured, model[1])

  s, model = create_sparsifier { reduce_fn = sh.clone }
  model(create_batch())
  s:step()
  s:squash_mask()
  assert_fails("a mask of shape [2, 3] does not broadcast to input shape [1, 3]", model, sh.ones(1, 3))
end

function tests.test_failed_step_keeps_masks_and_data()
  local sparsifier, model = create_sparsifier()
  sparsifier:register_layer(model, { mask_fn = tostring })
  model(create_batch())
  assert_fails("the model: the result of mask_fn", sparsifier.step, sparsifier)
  assert_same(sparsifier:get_mask "0", sh.ones(2, 3))
  assert_same(sparsifier.data_groups["0"].data, create_batch())
end

function tests.test_state_dict_resumes_either_phase_with_one_hook()
  local source, model = create_sparsifier { features = { 2, 3 }, feature_dim = 2 }
  local target, target_model = create_sparsifier { threshold = 100 }
  target:load_state_dict(source:state_dict())
  model(create_batch())
  target:load_state_dict(source:state_dict())
  target_model(create_batch())
  assert_same(target.data_groups["0"].data[2], { { 6 }, { 14 } })
  assert_same(source.data_groups["0"].data[2], { { 3 }, { 7 } })

  source:step()
  source:squash_mask()
  local dict = source:state_dict()
  lu.assertTrue(dict.state["0"].mask[1]:is_a(sh.SparseTensor))
  target:load_state_dict(dict)
  assert_same(target_model(create_batch()), { { 1, 0, 3 }, { 1, 0, 7 } })
  dict.state["0"].mask[2] = nil
  assert_fails("a tensor for each feature", target.load_state_dict, target, dict)
  assert_same(target_model(create_batch()), { { 1, 0, 3 }, { 1, 0, 7 } })
end

return tests
