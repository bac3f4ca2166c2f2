-- The Pruner's pattern "channel".
local helpers = require "shrink_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local nn = sh.nn
local shrink, shape = helpers.shrink_and_check, helpers.get_shape

local tests = {}

local function prune(model, options)
  options.pattern = "channel"
  sh.Pruner(model, options):step()
  return model
end

local function create_mlp(first, second)
  return nn.Sequential {
    nn.Linear(3, first),
    nn.ReLU(),
    nn.Linear(first, second),
    nn.ReLU(),
    nn.Linear(second, 2),
  }
end

local function shrink_and_get_widths(model)
  shrink(model, { 2, 3 })
  return { model[1].out_features, model[3].out_features }
end

function tests.test_channel_pattern_masks_coupled_group()
  local children =
    { a = nn.Linear(2, 4), b = nn.Linear(2, 4), norm = nn.BatchNorm1d(4), out = nn.Linear(4, 3) }
  local model = helpers.create_model(children, function(self, x)
    return self.out((self.norm(self.a(x)) + self.b(x)):sigmoid())
  end)
  model.a.weight = sh.tensor { { 1, 1 }, { 2, 2 }, { 9, 9 }, { 3, 3 } } -- summed: 10, 4, 10, 6
  model.b.weight = sh.tensor { { 9, 9 }, { 2, 2 }, { 1, 1 }, { -3, 3 } }
  model.norm.bias = sh.ones(4)
  prune(model, { sparsity = 0.5, example = sh.zeros(1, 2) })
  for _, layer in ipairs { model.a, model.b, model.norm } do
    support.assert_same(layer.weight:reshape(4, -1):ne(0):any(2):long(), { 1, 0, 1, 0 })
    support.assert_same(layer.bias:ne(0):long(), { 1, 0, 1, 0 })
  end
  support.assert_same(model.out.weight:ne(0):long():sum(1), { 3, 0, 3, 0 })
  support.assert_same(model.norm.running_var, { 1, 1, 1, 1 })
  lu.assertEquals(shrink(model, { 2, 2 }).kept, {})
  lu.assertEquals(shape(model.out.weight), { 3, 2 })
end

function tests.test_channel_pattern_follows_scope_and_targets()
  lu.assertEquals(shrink_and_get_widths(prune(create_mlp(10, 20), { sparsity = 0.3 })), { 7, 14 })
  lu.assertEquals(
    shrink_and_get_widths(prune(create_mlp(10, 20), { sparsity = 0.3, exclude = "0.*" })),
    { 10, 14 }
  )
  lu.assertEquals(shrink_and_get_widths(prune(create_mlp(10, 20), { sparsity = 1 })), { 1, 1 })
  local groups = { { include = "0.*", sparsity = 0.8 } }
  lu.assertEquals(
    shrink_and_get_widths(prune(create_mlp(10, 20), { sparsity = 0.5, groups = groups })),
    { 2, 10 }
  )
  local model = create_mlp(10, 20)
  model[1].weight = sh.full({ 10, 3 }, 5.0)
  lu.assertEquals(shrink_and_get_widths(prune(model, { sparsity = 0.5, scope = "global" })), { 10, 5 })
end

function tests.test_multiple_rounds_widths()
  lu.assertEquals(
    shrink_and_get_widths(prune(create_mlp(50, 100), { sparsity = 0.5, multiple = 8 })),
    { 24, 48 }
  )
  lu.assertEquals(
    shrink_and_get_widths(prune(create_mlp(50, 100), { sparsity = 0.9, multiple = 16 })),
    { 16, 16 }
  )
  lu.assertEquals(
    shrink_and_get_widths(prune(create_mlp(10, 100), { sparsity = 0.5, multiple = 16 })),
    { 10, 48 }
  )
end

function tests.test_channels_are_unmasked_only_with_regrow()
  for regrow, expected in pairs { [false] = { 0, 1, 1 }, [true] = { 1, 0, 1 } } do
    local model = nn.Sequential { nn.Linear(1, 3), nn.Linear(3, 1) }
    local original = model[1].weight
    model[1].weight = sh.tensor { { 1 }, { 2 }, { 3 } }
    local pruner = sh.Pruner(model, { pattern = "channel", sparsity = 1 / 3, regrow = regrow })
    pruner:step()
    original:detach()[2] = 0.5
    pruner:step()
    support.assert_same(model[1].bias:ne(0):long(), expected)
    support.assert_same(model[2].weight:ne(0):long(), { expected })
  end
end

function tests.test_channel_masks_combine_with_other_groups()
  local model = create_mlp(8, 8)
  local groups = { { include = "0.*", pattern = "channel", sparsity = 0.5 } }
  sh.Pruner(model, { sparsity = 0.1, groups = groups }):step()
  lu.assertEquals(model[3].weight:eq(0):all(1):sum():item(), 4)
end

function tests.test_obs_merges_channel_into_its_duplicate()
  local model, x = nn.Sequential { nn.Linear(2, 3, false), nn.ReLU(), nn.Linear(3, 1) }, sh.randn(256, 2)
  -- The third channel is half of the first, and the second has the smallest weights.
  model[1].weight = sh.tensor { { 4, 0 }, { 0, 1 }, { 2, 0 } }
  model[3].weight = sh.tensor { { 1, 3, 1 } }
  local expected = model(x):detach()
  prune(model, { sparsity = 1 / 3, criterion = "obs", example = x })
  shrink(model, { 2, 2 })
  support.assert_same(model[1].weight, { { 4, 0 }, { 0, 1 } })
  lu.assertTrue((model(x) - expected):norm():item() < 0.01 * expected:norm():item())
end

function tests.test_channel_pattern_shrinks_recurrent_layers()
  for _, case in ipairs {
    { nn.RNN(3, 8), 8 },
    { nn.GRU(3, 8, 2), 8 },
    { nn.LSTM(3, 8, 2, { bidirectional = true }), 16 },
    { nn.LSTM(3, 8, { proj_size = 4 }), 4 },
  } do
    local model = helpers.create_model({ rnn = case[1], top = nn.Linear(case[2], 2) }, function(self, x)
      return self.top((self.rnn(x)))
    end)
    shrink(prune(model, { sparsity = 0.5 }), { 4, 2, 3 })
    lu.assertEquals({ model.rnn.hidden_size, model.top.in_features }, { 4, case[2] // 2 })
  end
end

function tests.test_channel_pattern_shrinks_unrolled_cell_with_explicit_state()
  local model = helpers.create_model({ cell = nn.GRUCell(3, 8), top = nn.Linear(8, 2) }, function(self, x)
    local state = sh.zeros(x.shape[2], self.cell.hidden_size)
    for step = 1, #x do
      state = self.cell(x[step], state)
    end
    return self.top(state)
  end)
  shrink(prune(model, { sparsity = 0.25 }), { 4, 2, 3 })
  lu.assertEquals(model.cell.hidden_size, 6)
end

function tests.test_channel_pattern_removes_transformer_heads_and_features()
  local model = nn.TransformerEncoderLayer(8, 4, 16)
  local warnings = require("pruning_helpers").capture_warnings(function()
    prune(model, { sparsity = 0.5, example = sh.zeros(3, 2, 8) })
  end)
  lu.assertStrContains(warnings, "cannot prune the channels of self_attn.out_proj.weight")
  shrink(model, { 3, 2, 8 })
  lu.assertEquals({ model.self_attn.num_heads, shape(model.linear1.weight) }, { 2, { 8, 8 } })
end

function tests.test_channel_pattern_shrinks_grouped_convolutions_without_example()
  local model = nn.Sequential {
    nn.Conv2d(1, 8, 3),
    nn.Sigmoid(),
    nn.Conv2d(8, 12, 3, { groups = 2, padding = 1 }),
    nn.Conv2d(12, 12, 3, { groups = 12 }),
    nn.Flatten(),
    nn.Linear(48, 2),
  }
  shrink(prune(model, { sparsity = 0.5 }), { 1, 1, 6, 6 })
  lu.assertEquals(
    { shape(model[3].weight), model[4].groups, model[6].in_features },
    { { 6, 2, 3, 3 }, 6, 24 }
  )
end

function tests.test_channel_pattern_rejects_invalid_options()
  local function assert_rejected(text, model, options)
    options.sparsity = options.sparsity or 0.5
    support.assert_fails(text, prune, model, options)
  end
  assert_rejected("they are outputs of the model", nn.Linear(3, 4), {})
  assert_rejected("needs a model", { weight = sh.ones(2, 2) }, {})
  assert_rejected('"layer" or "global"', create_mlp(4, 4), { scope = "erk" })
  assert_rejected("regrow = true", create_mlp(4, 4), { regrow = { fraction = 0.1 } })
  assert_rejected("one sparsity", nn.GRU(2, 2), { sparsity = { 0.5, 0.5, 0.5 } })
  assert_rejected("`example`", nn.Sequential { nn.Unflatten(4, { 1, 3 }), nn.Linear(3, 4) }, {})
  support.assert_fails(
    'multiple requires the pattern "channel"',
    sh.Pruner,
    create_mlp(4, 4),
    { sparsity = 0.5, multiple = 8 }
  )
  local model = create_mlp(4, 4)
  model[3].weight = sh.full({ 4, 4 }, 0 / 0)
  assert_rejected("2.weight: the scores of channel 1 contain NaN", model, {})
  lu.assertFalse(sh.prune.is_pruned(model))
end

function tests.test_pruner_not_passed_to_shrink_reports_shape_mismatch()
  local model, x = sh.nn.Sequential { sh.nn.Linear(4, 6), sh.nn.ReLU(), sh.nn.Linear(6, 2) }, sh.randn(3, 4)
  local pruner = sh.Pruner(model, { sparsity = 0.5, criterion = "movement", start = 9 })
  model(x):sum():backward()
  pruner:step()
  sh.Pruner(model, { sparsity = 0.5, pattern = "channel", example = x }):step()
  sh.shrink(model, { example = x })
  model(x):sum():backward()
  support.assert_fails("pass the option pruner to sh.shrink", pruner.step, pruner)
end

return tests
