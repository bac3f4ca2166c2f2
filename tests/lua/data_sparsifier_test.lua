-- BaseDataSparsifier, DataNormSparsifier and the data scheduler.
local helpers = require "pruning_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local S, nn = sh.sparsifier, sh.nn
local assert_same, assert_close, assert_fails =
  support.assert_same, support.assert_close, support.assert_fails

local tests = {}

local function create_ascending()
  return sh.tensor { 1, 2, 3, 4 }
end

local function create_descending()
  return sh.tensor { 8, 7, 6, 5 }
end

local function create_sparsifier(data_list, options)
  options = options or {}
  options.sparse_block_shape = { 1, 1 }
  return S.DataNormSparsifier(data_list, options)
end

local function create_and_step(data_list, options)
  local sparsifier = create_sparsifier(data_list, options)
  sparsifier:step()
  return sparsifier
end

local function get_masked_data(sparsifier, name)
  return sparsifier:get_data(name, { return_original = false })
end

local function replace_item(sparsifier, ...)
  local args = table.pack(...)
  local warnings = helpers.capture_warnings(function()
    sparsifier:add_data(table.unpack(args, 1, args.n))
  end)
  lu.assertStrContains(warnings, "replacing the existing data")
end

local function create_embedding(class)
  local layer = (class or nn.Embedding)(2, 2)
  layer.weight = create_ascending():reshape(2, 2)
  return layer
end

local function fill_with_minus_one(data, mask)
  return data * mask + mask - 1
end

local Threshold = S.BaseDataSparsifier:extend "Threshold"

function Threshold:update_mask(name, data, config)
  self:set_mask(name, data:abs():gt(config.threshold))
  self.state[name].steps = (self.state[name].steps or 0) + 1
end

function tests.test_item_options_override_defaults()
  local sparsifier = Threshold({
    { "a", create_ascending() },
    { "b", create_ascending(), { threshold = 2 } },
    { "c", create_ascending(), threshold = 3 },
  }, { threshold = 1, note = "kept" })
  assert_same(sparsifier:add_data("d", create_ascending(), { threshold = 0 }), create_ascending())
  sparsifier:add_data { name = "e", data = create_ascending(), threshold = 4 }
  lu.assertEquals(sparsifier.data_groups.b, { threshold = 2, note = "kept" })
  sparsifier:step()
  for name, kept_count in pairs { a = 3, b = 2, c = 1, d = 4, e = 0 } do
    lu.assertEquals(get_masked_data(sparsifier, name):count_nonzero():item(), kept_count)
    assert_same(sparsifier:get_data(name), create_ascending())
  end
  lu.assertEquals(Threshold({ threshold = 1 }).defaults, { threshold = 1 })
  lu.assertEquals(Threshold(nil, { threshold = 1 }).defaults, { threshold = 1 })
  lu.assertEquals(
    S.DataNormSparsifier().defaults,
    { sparsity_level = 0.5, sparse_block_shape = { 1, 4 }, zeros_per_block = 4 }
  )
end

function tests.test_invalid_input_is_named_and_adds_nothing()
  local s = create_sparsifier { { "a", create_ascending() } }
  assert_fails("b: expected a plain tensor, a parameter, an Embedding", s.add_data, s, "b", nn.Linear(2, 2))
  assert_fails("b: expected a plain tensor", s.add_data, s, "b", { 1, 2 })
  assert_fails('did you mean "sparsity_level"', s.add_data, s, "b", create_ascending(), { sparsity = 0.1 })
  assert_fails(
    "sparsity_level: expected a number",
    s.add_data,
    s,
    "b",
    create_ascending(),
    { sparsity_level = "half" }
  )
  assert_fails(
    "b: expected a mask of shape [4]",
    s.add_data,
    s,
    "b",
    create_ascending(),
    { mask = sh.ones(3) }
  )
  assert_fails("0 and 1", s.add_data, s, "b", create_ascending(), { mask = create_ascending() })
  assert_fails("result of shape [4]", s.add_data, s, "b", create_ascending(), { parametrization = sh.dot })
  assert_fails("neither empty nor like", s.add_data, s, "parametrizations.a.original", create_ascending())
  assert_fails('get_data: unknown name "b"', s.get_data, s, "b")
  assert_fails('get_mask: unknown name "b"', s.get_mask, s, "b")
  assert_fails(
    "b: sparse_block_shape",
    s.add_data,
    s,
    "b",
    create_ascending(),
    { sparse_block_shape = { 0, 1 } }
  )
  assert_fails("called with a colon", s.step)
  assert_fails("called with a colon", s.add_data, "b", create_ascending())
  assert_fails("use add_data", s.prepare, s)
  assert_fails("data_list[1]: expected {name, data}", create_sparsifier, { create_ascending() })
  assert_fails('did you mean "norm"', create_sparsifier, nil, { nrom = "L2" })
  assert_fails('one of "L1", "L2"', create_sparsifier, nil, { norm = "L3" })
  assert_fails("expected {rows, columns}", S.DataNormSparsifier, { sparse_block_shape = { 4 } })
end

function tests.test_caller_data_changes_only_at_squash()
  local tensor, parameter = create_ascending():reshape(2, 2), nn.Parameter(create_ascending():reshape(2, 2))
  local layers = { create_embedding(), create_embedding(nn.EmbeddingBag) }
  local sparsifier =
    create_and_step { { "t", tensor }, { "p", parameter }, { "e", layers[1] }, { "b", layers[2] } }
  local tensors = { t = tensor, p = parameter, e = layers[1].weight, b = layers[2].weight }
  for name, data in pairs(tensors) do
    assert_same(data, { { 1, 2 }, { 3, 4 } })
    assert_same(get_masked_data(sparsifier, name), { { 0, 0 }, { 3, 4 } })
    lu.assertIs(sparsifier:get_data(name), data)
  end
  lu.assertFalse(sh.prune.is_pruned(layers[1]))
  sparsifier:squash_mask()
  for _, data in pairs(tensors) do
    assert_same(data, { { 0, 0 }, { 3, 4 } })
  end
  assert_same(layers[1](sh.tensor({ 0 }, "int64")), { { 0, 0 } })
end

function tests.test_masked_values_keep_training_and_step_ranks_originals()
  local parameter = nn.Parameter(create_ascending())
  local sparsifier = create_and_step { { "a", parameter } }
  parameter.grad = sh.tensor { -99, 0, 0, 0 }
  sh.optim.SGD({ parameter }, { lr = 1 }):step()
  assert_same(get_masked_data(sparsifier, "a"), { 0, 0, 3, 4 })
  sparsifier:step()
  assert_same(get_masked_data(sparsifier, "a"), { 100, 0, 0, 4 })
  parameter.grad = nil
  get_masked_data(sparsifier, "a"):sum():backward()
  assert_same(parameter.grad, { 1, 0, 0, 1 })
end

function tests.test_item_follows_reassigned_tensor_data()
  local parameter = nn.Parameter(create_ascending())
  local sparsifier = create_and_step { { "a", parameter } }
  parameter.data = create_descending()
  assert_same(get_masked_data(sparsifier, "a"), { 0, 0, 6, 5 })
  parameter.data = sh.ones(3)
  assert_fails("a: the shape has changed from [4] to [3]", sparsifier.step, sparsifier)
end

function tests.test_pruned_or_parametrized_embedding_is_reread_and_keeps_its_mask()
  local pruned, normed = create_embedding(), sh.weight_norm(create_embedding(), "weight")
  sh.prune.custom_from_mask(pruned, "weight", sh.tensor { { 1, 1 }, { 1, 0 } })
  local sparsifier = create_sparsifier { { "pruned", pruned.weight }, { "normed", normed } }
  pruned.weight_orig = create_descending():reshape(2, 2)
  sparsifier:step()
  assert_same(pruned.weight, { { 8, 7 }, { 6, 0 } })
  sparsifier:squash_mask()
  assert_same(pruned.weight, { { 8, 7 }, { 0, 0 } })
  assert_same(pruned.weight_mask, { { 1, 1 }, { 1, 0 } })
  assert_close(normed.weight, { { 0, 0 }, { 3, 4 } })
end

function tests.test_masked_values_read_positive_zero()
  local sparsifier = create_sparsifier()
  local result =
    sparsifier:add_data("a", sh.tensor { 0 / 0, -math.huge, -1, 4 }, { mask = sh.tensor { 0, 0, 0, 1 } })
  assert_same(1 / result, { math.huge, math.huge, math.huge, 0.25 })
end

function tests.test_get_mask_returns_copy()
  local sparsifier = create_and_step { { "a", create_ascending() } }
  sparsifier:get_mask("a"):zero_()
  assert_same(sparsifier:get_mask "a", { 0, 0, 1, 1 })
end

function tests.test_step_is_skipped_when_mask_update_is_disabled()
  local sparsifier = create_sparsifier { { "a", create_ascending() } }
  sparsifier.enable_mask_update = false
  sparsifier:step()
  assert_same(sparsifier:get_mask "a", sh.ones(4))
end

function tests.test_failed_step_changes_no_mask()
  local sparsifier = create_sparsifier { { "a", create_ascending() }, { "b", sh.tensor { 1, 0 / 0 } } }
  assert_fails("b: expected scores that can be ranked, got NaN", sparsifier.step, sparsifier)
  assert_same(sparsifier:get_mask "a", sh.ones(4))
end

function tests.test_replacing_item_keeps_config_and_mask()
  local first = create_ascending()
  local sparsifier = create_and_step { { "a", first, { sparsity_level = 0.25 } } }
  replace_item(sparsifier, "a", create_descending())
  assert_same(get_masked_data(sparsifier, "a"), { 0, 7, 6, 5 })
  assert_same(first, create_ascending())
  assert_fails("expected data of shape [4], got [2, 2]", sparsifier.add_data, sparsifier, "a", sh.ones(2, 2))
  assert_same(get_masked_data(sparsifier, "a"), { 0, 7, 6, 5 })
  replace_item(sparsifier, "a", create_ascending(), { mask = sh.tensor { 1, 0, 1, 1 } })
  assert_same(get_masked_data(sparsifier, "a"), { 1, 0, 3, 4 })
  replace_item(sparsifier, "a", sh.ones(2), { reuse_mask = false, norm = "L2" })
  assert_same(sparsifier:get_mask "a", { 1, 1 })
  lu.assertEquals(
    sparsifier.data_groups.a,
    { sparsity_level = 0.25, sparse_block_shape = { 1, 1 }, zeros_per_block = 1, norm = "L2" }
  )
end

function tests.test_parametrization_survives_loading_and_replacing()
  local source, target =
    create_and_step { { "a", create_ascending(), { parametrization = fill_with_minus_one } } },
    create_sparsifier()
  target:load_state_dict(source:state_dict())
  assert_same(get_masked_data(target, "a"), { -1, -1, 3, 4 })
  local data = create_descending()
  replace_item(target, "a", data)
  assert_same(get_masked_data(target, "a"), { -1, -1, 6, 5 })
  target:squash_mask { names = { "a", "a" } }
  assert_same(data, { -1, -1, 6, 5 })
end

function tests.test_squashing_one_item_keeps_others_and_frees_its_name()
  local sparsifier =
    create_and_step { { "a", create_ascending() }, { "b", create_ascending() }, { "c", create_ascending() } }
  sparsifier:squash_mask { names = { "a" } }
  sparsifier:squash_mask { names = "c", leave_parametrized = false }
  assert_fails("a: the mask is already squashed", sparsifier.get_data, sparsifier, "a")
  assert_fails("already squashed", sparsifier.squash_mask, sparsifier, { names = { "b", "a" } })
  assert_fails("has been squashed", sparsifier.set_mask, sparsifier, "a", sh.ones(4))
  sparsifier.data_groups.b.sparsity_level = 0.75
  sparsifier:step()
  assert_same(get_masked_data(sparsifier, "a"), { 0, 0, 3, 4 })
  assert_same(get_masked_data(sparsifier, "b"), { 0, 0, 0, 4 })
  assert_same(get_masked_data(sparsifier, "c"), create_ascending())
  assert_same(sparsifier:add_data("a", sh.tensor { 2, 1 }), { 2, 1 })
  sparsifier:step()
  sparsifier:squash_mask()
  assert_same(get_masked_data(sparsifier, "a"), { 2, 0 })
end

function tests.test_failed_squash_changes_nothing()
  local data = create_ascending()
  local sparsifier = create_and_step { { "a", data }, { "b", sh.ones(1):expand(4) } }
  assert_fails("b: cannot squash into an expanded", sparsifier.squash_mask, sparsifier)
  assert_fails('unknown name "z"', sparsifier.squash_mask, sparsifier, { names = { "a", "z" } })
  assert_same(sparsifier:get_data "a", create_ascending())
end

function tests.test_squash_applies_both_masks_to_shared_storage()
  local data = create_ascending()
  create_sparsifier({
    { "a", data, { mask = sh.tensor { 0, 1, 1, 1 } } },
    { "b", data, { mask = sh.tensor { 1, 1, 1, 0 } } },
  }):squash_mask()
  assert_same(data, { 0, 2, 3, 0 })
end

function tests.test_reserved_looking_names_are_supported()
  local source, target = create_sparsifier(), create_sparsifier()
  local names = { "fc1.weight", "training", "parametrization", "mask", "state", "step" }
  for _, name in ipairs(names) do
    source:add_data(name, create_ascending())
  end
  source:step()
  target:load_state_dict(source:state_dict())
  for _, name in ipairs(names) do
    assert_same(get_masked_data(target, name), { 0, 0, 3, 4 })
  end
end

function tests.test_all_shapes_and_dtypes_are_supported()
  local sparsifier = create_and_step {
    { "scalar", sh.tensor(3) },
    { "empty", sh.zeros(0, 4) },
    { "column", create_ascending():reshape(4, 1) },
    { "cube", create_ascending():reshape(2, 1, 2) },
    { "strided", create_ascending():reshape(2, 2):t() },
    { "bytes", sh.tensor({ -128, 1, -2, 3 }, "int8") },
  }
  local loaded = create_sparsifier()
  loaded:load_state_dict(sparsifier:state_dict())
  loaded:squash_mask()
  assert_same(get_masked_data(loaded, "scalar"), 3)
  lu.assertEquals(get_masked_data(loaded, "empty"):numel(), 0)
  assert_same(get_masked_data(loaded, "column"), { { 0 }, { 0 }, { 3 }, { 4 } })
  assert_same(get_masked_data(loaded, "cube"), { { { 0, 0 } }, { { 3, 4 } } })
  assert_same(get_masked_data(loaded, "strided"), { { 0, 3 }, { 0, 4 } })
  assert_same(get_masked_data(loaded, "bytes"), { -128, 0, 0, 3 })
  lu.assertEquals(get_masked_data(loaded, "bytes").dtype, "int8")
end

function tests.test_default_mask_is_copied_per_item()
  local mask = sh.tensor { 1, 1, 1, 0 }
  local sparsifier = create_sparsifier(
    { { "a", create_ascending() }, { "b", create_descending() } },
    { mask = mask }
  )
  assert_same(get_masked_data(sparsifier, "b"), { 8, 7, 6, 0 })
  sparsifier:step()
  assert_same(sparsifier:get_mask "a", { 0, 0, 1, 1 })
  assert_same(sparsifier:get_mask "b", { 1, 1, 0, 0 })
  assert_same(mask, { 1, 1, 1, 0 })
end

function tests.test_state_dict_is_snapshot()
  local data = create_ascending()
  local sparsifier = Threshold({ { "a", data }, { "b", create_ascending() } }, { threshold = 1 })
  sparsifier:step()
  sparsifier:squash_mask { names = { "b" } }
  local dict = sparsifier:state_dict()
  sparsifier.data_groups.a.threshold = 3
  sparsifier:step()
  sparsifier:squash_mask()

  lu.assertTrue(dict.state.a.mask:is_a(sh.SparseTensor))
  assert_same(dict.state.a.mask:indices(), { { 1, 2, 3 } })
  lu.assertEquals(dict.state.a.steps, 1)
  lu.assertEquals(dict.data_groups, { a = { threshold = 1 }, b = { threshold = 1 } })
  assert_same(dict._container["parametrizations.a.original"], create_ascending())
  assert_same(dict._container.b, { 0, 2, 3, 4 })

  sparsifier:load_state_dict(dict)
  assert_fails("squashed", sparsifier.get_data, sparsifier, "b")
  sparsifier:step()
  sparsifier:squash_mask()
  lu.assertEquals({ sparsifier.state.a.steps, dict.state.a.steps }, { 2, 1 })
  assert_same(dict._container["parametrizations.a.original"], create_ascending())
end

function tests.test_only_strict_loading_removes_other_items()
  local dict = create_and_step({ { "a", create_ascending() } }, { sparsity_level = 0.25 }):state_dict()
  local caller_tensor = sh.ones(2, 3)
  local target = create_and_step {
    { "a", caller_tensor, { parametrization = fill_with_minus_one } },
    { "b", create_descending() },
  }
  target:load_state_dict(dict, { strict = false })
  assert_same(target:get_mask "a", { 0, 1, 1, 1 })
  assert_same(get_masked_data(target, "a"), { 0, 2, 3, 4 })
  lu.assertEquals(target.data_groups.a, dict.data_groups.a)
  assert_same(get_masked_data(target, "b"), { 8, 7, 0, 0 })
  assert_same(caller_tensor, sh.ones(2, 3))
  target:load_state_dict(dict)
  assert_fails('unknown name "b"', target.get_mask, target, "b")
  lu.assertNil(target.data_groups.b)
end

function tests.test_corrupt_state_dict_changes_nothing()
  local target = create_and_step { { "a", create_descending() } }
  for message, corruption in pairs {
    ["load_state_dict: _container"] = { nil, "_container" },
    ["b in data_groups"] = { "data_groups", "b" },
    ["b in state"] = { "state", "b" },
    ["parametrizations.b.original in _container"] = { "_container", "parametrizations.b.original" },
    ["b: expected a mask of shape [4]"] = { "state", "b", { mask = sh.ones(5):to_sparse() } },
  } do
    local dict = create_and_step({ { "a", create_ascending() }, { "b", create_ascending() } }):state_dict();
    (dict[corruption[1]] or dict)[corruption[2]] = corruption[3]
    assert_fails(message, target.load_state_dict, target, dict)
    assert_same(get_masked_data(target, "a"), { 8, 7, 0, 0 })
  end
end

function tests.test_tostring_lists_items_and_options()
  local sparsifier = Threshold(
    { { "b", create_ascending() }, { "a", create_embedding() } },
    { threshold = 1, block = { 1, 2 } }
  )
  sparsifier:step()
  sparsifier:squash_mask { names = { "a" } }
  local options = "\n    block: {1, 2}\n    threshold: 1\n"
  lu.assertEquals(
    tostring(sparsifier),
    "Threshold (\n  b: [4], 1 of 4 masked" .. options .. "  a: [2, 2], squashed" .. options .. ")"
  )
end

local Doubling = S.BaseDataScheduler:extend "Doubling"

function Doubling:get_schedule_param()
  return { a = self.base_param.a * 2 ^ self.last_epoch }
end

function tests.test_data_scheduler_varies_any_option()
  local sparsifier = Threshold(
    { { "a", create_ascending() }, { "b", create_ascending() } },
    { threshold = 1 }
  )
  local scheduler = Doubling(sparsifier, "threshold")
  sparsifier.enable_mask_update = false
  sparsifier:step()
  scheduler:step()
  sparsifier:step()
  lu.assertEquals(scheduler:get_last_param(), { a = 2, b = 1 })
  assert_same(sparsifier:get_mask "a", { 0, 0, 1, 1 })

  local other = Threshold({ { "a", create_ascending() }, { "b", create_ascending() } }, { threshold = 9 })
  local resumed = Doubling(other, "threshold")
  resumed:load_state_dict(scheduler:state_dict())
  resumed:step()
  lu.assertEquals(other.data_groups, { a = { threshold = 4 }, b = { threshold = 1 } })
  lu.assertIs(resumed.data_sparsifier, other)
  assert_fails("expected a data sparsifier", Doubling, S.WeightNormSparsifier(), "sparsity_level")
  assert_fails("has no get_schedule_param", S.BaseDataScheduler, sparsifier, "threshold")
  local warnings = helpers.capture_warnings(function()
    lu.assertError(Doubling, sparsifier, "treshold")
  end)
  lu.assertStrContains(warnings, 'did you mean "threshold"')
end

function tests.test_level_schedulers_accept_data_sparsifier()
  local sparsifier = create_sparsifier({ { "a", create_ascending() } }, { sparsity_level = 0.8 })
  local scheduler = S.CubicSL(sparsifier, { delta_t = 2, total_t = 2 })
  sparsifier:step()
  scheduler:step()
  assert_close(sparsifier.data_groups.a.sparsity_level, 0.4625)
end

return tests
