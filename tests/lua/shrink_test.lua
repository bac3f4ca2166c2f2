-- sh.shrink: channel coupling, constant folding, and the reasons for keeping channels.
local helpers = require "shrink_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local nn, F = sh.nn, sh.nn.functional
local mask_positions, zero_channels, remove_positions =
  helpers.mask_positions, helpers.zero_channels, helpers.remove_positions
local shrink, get_shape = helpers.shrink_and_check, helpers.get_shape

local tests = {}

local function assert_kept(report, text)
  lu.assertEquals(report.removed, {})
  lu.assertStrContains(report.kept[1].reason, text)
  lu.assertStrContains(tostring(report), text)
end

local function create_constant_channel_model()
  local model = nn.Sequential { nn.Linear(1, 2), nn.BatchNorm1d(2, { eps = 0 }), nn.ReLU(), nn.Linear(2, 1) }
  model[1].weight, model[1].bias = sh.tensor { { 0.1 }, { 2 } }, sh.tensor { 0.5, 0 }
  model[2].bias = sh.tensor { 1, 0 }
  model[4].weight, model[4].bias = sh.tensor { { 3, 1 } }, sh.zeros(1)
  mask_positions(model[1], "weight", 1, { 1 })
  return model
end

function tests.test_constant_channel_folds_into_next_bias()
  local model, x = create_constant_channel_model():eval(), sh.ones(1, 1)
  support.assert_close(model(x), { { 6.5 } })
  local report = sh.shrink(model, { example = x })
  support.assert_close(model(x), { { 6.5 } })
  support.assert_close(model[4].bias, { 4.5 })
  lu.assertEquals({ model[1].out_features, model[2].num_features, model[4].in_features }, { 1, 1, 1 })
  lu.assertEquals(report.removed, { { name = "0.weight", before = 2, after = 1, channels = { 1 } } })
  lu.assertEquals({ report.parameters_before, report.parameters_after }, { 11, 6 })
end

function tests.test_mode_dependent_constant_is_kept_in_training()
  local model = create_constant_channel_model()
  assert_kept(sh.shrink(model, { example = sh.ones(1, 1), quiet = true }), "model:eval()")
  lu.assertTrue(model.training and model[2].training)
end

function tests.test_constant_is_kept_when_folding_is_inexact()
  for reason, reader in pairs {
    ["padded borders"] = nn.Conv2d(4, 2, 3, { padding = 1 }),
    ["no bias"] = nn.Conv2d(4, 2, 3, { bias = false }),
    ["transposed"] = nn.ConvTranspose2d(4, 2, 3),
    ["borders of avg_pool2d"] = nn.Sequential { nn.AvgPool2d(3, 1, 1), nn.Conv2d(4, 2, 1) },
  } do
    local model = nn.Sequential { nn.Conv2d(1, 4, 1), nn.Sigmoid(), reader }
    zero_channels(model[1], { 2 })
    local report = shrink(model, { 1, 1, 5, 5 })
    assert_kept(report, reason)
    lu.assertEquals(report.kept[1].channels, { 2 })
  end
end

function tests.test_constant_folds_with_no_padding_or_reflection()
  for _, options in ipairs { { padding = 0 }, { padding = 1, padding_mode = "reflect" } } do
    local model = nn.Sequential { nn.Conv2d(1, 4, 1), nn.Sigmoid(), nn.Conv2d(4, 2, 3, options) }
    zero_channels(model[1], { 2 })
    shrink(model, { 1, 1, 5, 5 })
    lu.assertEquals(model[3].in_channels, 3)
  end
end

function tests.test_constant_folds_into_batch_norm_mean_without_bias()
  for has_shortcut, width in pairs { [false] = 2, [true] = 3 } do
    local children = { a = nn.Linear(2, 3), b = nn.Linear(3, 2, false), norm = nn.BatchNorm1d(2) }
    local model = helpers.create_model(children, function(self, x)
      x = self.b(self.a(x):sigmoid())
      return has_shortcut and self.norm(x) + x or self.norm(x)
    end)
    zero_channels(model.a, { 1 })
    local expected_mean = model.b.weight:select(2, 1):detach() * (has_shortcut and 0 or -0.5)
    shrink(model, { 2, 2 })
    lu.assertEquals(model.a.out_features, width)
    support.assert_close(model.norm.running_mean, expected_mean)
  end
end

function tests.test_folding_unmasks_bias_and_skips_shared_bias()
  local model = nn.Sequential { nn.Linear(2, 3), nn.Sigmoid(), nn.Linear(3, 2) }
  zero_channels(model[1], { 1 })
  mask_positions(model[3], "bias", 1, { 2 })
  shrink(model, { 2, 2 })
  lu.assertEquals(model[1].out_features, 2)

  model = helpers.create_model(
    { a = nn.Linear(2, 3), b = nn.Linear(2, 3), out = nn.Linear(3, 2) },
    function(self, x)
      return self.out(self.a(x):sigmoid()) * self.out(self.b(x))
    end
  )
  zero_channels(model.a, { 1 })
  zero_channels(model.b, { 1 })
  assert_kept(shrink(model, { 2, 2 }), "more than once")
end

function tests.test_cat_of_same_tensor_removes_both_copies()
  local model = helpers.create_model({ a = nn.Linear(3, 4), out = nn.Linear(8, 2) }, function(self, x)
    x = self.a(x)
    return self.out(sh.cat({ x, x }, 2))
  end)
  zero_channels(model.a, { 2 })
  local expected = remove_positions(model.out.weight, 2, { 2, 6 })
  shrink(model, { 2, 3 })
  support.assert_same(model.out.weight, expected)
end

function tests.test_add_couples_channels_of_both_operands()
  local model = helpers.create_model(
    { a = nn.Linear(3, 4), b = nn.Linear(3, 4), out = nn.Linear(4, 2) },
    function(self, x)
      return self.out(self.a(x):add_(self.b(x)))
    end
  )
  zero_channels(model.a, { 2, 3 })
  zero_channels(model.b, { 2 })
  local a, b = remove_positions(model.a.weight, 1, { 2 }), remove_positions(model.b.weight, 1, { 2 })
  local report = shrink(model, { 2, 3 })
  support.assert_same(model.a.weight, a)
  support.assert_same(model.b.weight, b)
  lu.assertStrContains(report.kept[1].reason, "still vary")
end

function tests.test_unused_channels_are_removed_transitively()
  local model = nn.Sequential { nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1) }
  sh.prune.set_mask(model[3], "weight", sh.tensor { { 1, 1, 1 }, { 0, 1, 1 }, { 0, 1, 1 } })
  mask_positions(model[5], "weight", 2, { 1 })
  shrink(model, { 2, 2 })
  lu.assertEquals(get_shape(model[3].weight), { 2, 2 })
end

function tests.test_layer_keeps_at_least_one_channel()
  local model = nn.Sequential { nn.Linear(2, 3), nn.Linear(3, 2) }
  zero_channels(model[1], { 1, 2, 3 })
  lu.assertStrContains(shrink(model, { 2, 2 }).kept[1].reason, "left empty")
  lu.assertEquals(model[1].out_features, 1)
end

function tests.test_flatten_maps_channels_first_and_last()
  for order, removed_columns in pairs { [{ 1, 2, 3, 4 }] = { 5, 6, 7, 8 }, [{ 1, 3, 4, 2 }] = { 2, 5, 8, 11 } } do
    local model = helpers.create_model(
      { conv = nn.Conv2d(1, 3, 1), out = nn.Linear(12, 2) },
      function(self, x)
        return self.out(F.max_pool2d(self.conv(x), 2):permute(order):flatten(2))
      end
    )
    zero_channels(model.conv, { 2 })
    local expected = remove_positions(model.out.weight, 2, removed_columns)
    shrink(model, { 2, 1, 4, 4 })
    support.assert_same(model.out.weight, expected)
  end
end

function tests.test_glu_couples_both_halves()
  local model = nn.Sequential { nn.Linear(3, 8), nn.GLU(), nn.Linear(4, 2) }
  zero_channels(model[1], { 2 })
  lu.assertEquals(shrink(model, { 2, 3 }).removed[1].channels, { 2, 6 })
end

function tests.test_grouped_convolution_keeps_groups_equal()
  local model = nn.Sequential { nn.Conv2d(4, 8, 1, { groups = 2 }), nn.ReLU(), nn.Conv2d(8, 2, 1) }
  zero_channels(model[1], { 1, 2, 7 })
  local report = shrink(model, { 1, 4, 3, 3 })
  lu.assertEquals({ report.removed[1].channels, model[1].groups }, { { 1, 7 }, 2 })
  lu.assertStrContains(report.kept[1].reason, "equally wide")
end

function tests.test_grouped_convolution_removes_inputs_per_group()
  for _, class in ipairs { nn.Conv1d, nn.ConvTranspose1d } do
    local model = nn.Sequential { nn.Conv1d(2, 6, 1), class(6, 6, 3, { groups = 2 }), nn.Conv1d(6, 2, 1) }
    zero_channels(model[1], { 1, 5 })
    mask_positions(model[3], "weight", 2, { 3, 4 })
    shrink(model, { 1, 2, 5 })
    lu.assertEquals({ model[2].in_channels, model[2].out_channels, model[2].groups }, { 4, 4, 2 })
  end
end

function tests.test_depthwise_convolution_removes_groups()
  local model = nn.Sequential {
    nn.Conv2d(3, 8, 1),
    nn.Conv2d(8, 8, 3, { groups = 8, padding = 1 }),
    nn.Conv2d(8, 2, 1),
  }
  zero_channels(model[1], { 2, 5 })
  shrink(model, { 1, 3, 4, 4 })
  lu.assertEquals(
    { get_shape(model[2].weight), model[2].groups, model[2].in_channels },
    { { 6, 1, 3, 3 }, 6, 6 }
  )
end

function tests.test_single_output_convolution_is_not_depthwise()
  local model = nn.Sequential { nn.Conv2d(1, 64, 1), nn.ReLU(), nn.Conv2d(64, 1, 3) }
  zero_channels(model[1], { 2, 5 })
  shrink(model, { 1, 1, 4, 4 })
  lu.assertEquals({ get_shape(model[3].weight), model[3].groups, model[1].groups }, { { 1, 62, 3, 3 }, 1, 1 })
end

function tests.test_channel_and_group_normalizations_shrink()
  for _, case in ipairs {
    { nn.InstanceNorm1d(6), 3 },
    { nn.InstanceNorm1d(6, { affine = true }), 3 },
    { nn.PReLU(6), 3 },
    { nn.GroupNorm(3, 6), 4 },
  } do
    local model = nn.Sequential { nn.Conv1d(2, 6, 1), case[1], nn.Conv1d(6, 2, 1) }
    zero_channels(model[1], { 3, 4, 5 })
    shrink(model, { 2, 2, 5 })
    lu.assertEquals(model[1].out_channels, case[2], case[1].class_name)
  end
end

local function create_recurrent_model(rnn, width)
  return helpers.create_model({ rnn = rnn, out = nn.Linear(width, 2) }, function(self, x)
    return self.out((self.rnn(x)))
  end)
end

function tests.test_lstm_hidden_unit_is_removed()
  local rows = { 2, 6, 10, 14 }
  for _, is_unread in ipairs { false, true } do
    local model = create_recurrent_model(nn.LSTM(3, 4), 4)
    local lstm, expected = model.rnn, {}
    for _, key in ipairs(lstm:flat_weight_names()) do
      expected[key] = remove_positions(lstm[key], 1, rows)
      mask_positions(lstm, key, 1, is_unread and {} or rows)
    end
    expected.weight_hh_l0 = remove_positions(expected.weight_hh_l0, 2, { 2 })
    local reader = remove_positions(model.out.weight, 2, { 2 })
    mask_positions(lstm, "weight_hh_l0", 2, is_unread and { 2 } or {})
    mask_positions(model.out, "weight", 2, is_unread and { 2 } or {})
    shrink(model, { 5, 2, 3 })
    for key, values in pairs(expected) do
      support.assert_same(lstm[key], values)
    end
    support.assert_same(model.out.weight, reader)
    lu.assertEquals(lstm.hidden_size, 3)
  end
end

function tests.test_hidden_unit_used_by_recurrence_is_kept()
  local model = create_recurrent_model(nn.GRU(3, 4), 4)
  mask_positions(model.out, "weight", 2, { 2 })
  lu.assertEquals(shrink(model, { 5, 2, 3 }).removed, {})
end

function tests.test_attention_head_is_removed()
  for _, is_unread in ipairs { false, true } do
    local model = helpers.create_model({ attention = nn.MultiheadAttention(8, 4) }, function(self, x)
      return (self.attention(x, x, x))
    end)
    local attention = model.attention
    mask_positions(attention, "in_proj_weight", 1, is_unread and {} or { 19, 20 })
    mask_positions(attention.out_proj, "weight", 2, is_unread and { 3, 4 } or {})
    local expected = remove_positions(attention.in_proj_weight, 1, { 3, 4, 11, 12, 19, 20 })
    shrink(model, { 5, 2, 8 })
    support.assert_same(attention.in_proj_weight, expected)
    lu.assertEquals(get_shape(attention.out_proj.weight), { 8, 6 })
    lu.assertEquals({ attention.num_heads, attention.head_dim, attention.embed_dim }, { 3, 2, 8 })
  end
end

function tests.test_head_is_removed_from_indexed_qkv_projection()
  for _, layout in ipairs {
    { { 3, 3, -1, 2 }, 2, { 3, 4, 9, 10, 15, 16 } },
    { { 3, -1, 3, 2 }, 3, { 7, 8, 9, 10, 11, 12 } },
  } do
    local sizes, dim, head = table.unpack(layout)
    local model = helpers.create_model({ out = nn.Linear(6, 2), qkv = nn.Linear(2, 18) }, function(self, x)
      local parts = self.qkv(x):view(sizes):movedim(dim, 1):transpose(2, 3)
      return self.out(F.scaled_dot_product_attention(parts[1], parts[2], parts[3]):transpose(1, 2):flatten(2))
    end)
    zero_channels(model.qkv, head)
    local report = shrink(model, { 3, 2 })
    lu.assertEquals({ model.qkv.out_features, model.out.in_features }, { 12, 4 }, tostring(report))
  end
end

function tests.test_unsupported_operations_keep_channels_with_reason()
  for reason, transform in pairs {
    ["does not understand"] = function(x)
      return x:tril()
    end,
    ["mixes them"] = function(x)
      return x:softmax(2)
    end,
    ["normalizes across"] = function(x)
      return F.layer_norm(x, { 4 })
    end,
    ["cannot be cut"] = function(x)
      return x * sh.tensor { 1, 2, 3, 4 }
    end,
    ["written in place"] = function(x)
      x:narrow(2, 2, 2):add_(1)
      return x
    end,
    ["reads a value"] = function(x, input)
      return input:sum():item() > 100 and x:flip(2) or x
    end,
  } do
    local model = helpers.create_model({ a = nn.Linear(3, 4), out = nn.Linear(4, 2) }, function(self, x)
      return self.out(transform(self.a(x), x))
    end)
    zero_channels(model.a, { 2 })
    assert_kept(shrink(model, { 4, 3 }), reason)
  end
end

function tests.test_failing_group_is_undone_independently()
  for reason, transform in pairs {
    ["fails after removal"] = function(x)
      return x:view(2, 4)
    end,
    ["differs after removal"] = function(x)
      return x / x.shape[2]
    end,
  } do
    local model = helpers.create_model(
      { a = nn.Linear(3, 4), b = nn.Linear(4, 5), out = nn.Linear(5, 2) },
      function(self, x)
        return self.out(self.b(transform(self.a(x))):relu())
      end
    )
    zero_channels(model.a, { 2 })
    zero_channels(model.b, { 1 })
    local report = shrink(model, { 2, 3 })
    lu.assertEquals(
      { get_shape(model.b.weight), model.a.out_features, model.b.in_features },
      { { 4, 4 }, 4, 4 }
    )
    lu.assertStrContains(report.kept[1].reason, reason)
    lu.assertTrue(sh.prune.is_pruned(model.a))
  end
end

function tests.test_traced_graph_constants_are_rewritten()
  local model = helpers.create_model({ a = nn.Conv1d(2, 6, 1), out = nn.Linear(6, 2) }, function(self, x)
    return self.out(self.a(x):narrow(2, 2, 3):reshape(x.shape[1], 6))
  end)
  zero_channels(model.a, { 3 })
  local traced = sh.trace(model, { example = sh.zeros(2, 2, 2) })
  lu.assertEquals(shrink(traced, { 3, 2, 2 }).removed[1].channels, { 1, 3, 5, 6 })
  lu.assertEquals(get_shape(traced(sh.zeros(7, 2, 2))), { 7, 2 })
end

function tests.test_trace_allows_shrinking_hard_coded_size()
  local model = helpers.create_model({ conv = nn.Conv1d(2, 4, 1), out = nn.Linear(12, 2) }, function(self, x)
    return self.out(self.conv(x):view(-1, 12))
  end)
  zero_channels(model.conv, { 3 })
  lu.assertTrue(shrink(model, { 1, 2, 3 }).kept[1].undone)
  shrink(sh.trace(model, { example = sh.zeros(1, 2, 3) }), { 4, 2, 3 })
  lu.assertEquals(model.out.in_features, 9)
end

function tests.test_training_only_and_stored_branches_are_shrunk()
  local children =
    { a = nn.Linear(3, 4), aux = nn.Linear(4, 2), out = nn.Linear(4, 2), value = nn.Linear(4, 3) }
  local model = helpers.create_model(children, function(self, x)
    x = self.a(x)
    self.notes = { self.value(x) }
    return self.training and self.out(x) + self.aux(x) or self.out(x)
  end)
  zero_channels(model.a, { 1 })
  mask_positions(model.out, "weight", 2, { 2 })
  mask_positions(model.value, "weight", 2, { 2 })
  shrink(model, { 2, 3 })
  lu.assertEquals({ get_shape(model.aux.weight), get_shape(model.value.weight) }, { { 2, 3 }, { 3, 3 } })
end

return tests
