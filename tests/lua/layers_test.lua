-- Layer behavior that the parity tests do not cover: modes, randomness, and differences from PyTorch.
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local nn, F = sh.nn, sh.nn.functional
local assert_close, assert_same, assert_fails =
  support.assert_close, support.assert_same, support.assert_fails

local tests = {}

local x, image, sequence = sh.randn(3, 4), sh.randn(2, 4, 3, 3), sh.randn(3, 2, 4)

function tests.test_linear_subclass_overrides_init_and_forward()
  local Doubled = nn.Linear:extend "Doubled"
  function Doubled:init(width)
    nn.Linear.init(self, width, width)
  end
  function Doubled:forward(input)
    return nn.Linear.forward(self, input) * 2
  end
  local layer = Doubled(4)
  assert_close(layer(x), (x:matmul(layer.weight:t()) + layer.bias) * 2)
  lu.assertEquals(tostring(layer), "Doubled(in_features=4, out_features=4, bias=true)")
end

local function record_operators(layer, ...)
  local names = {}
  local _ <close> = require("shears.tensor.tracer").start {
    record_operator = function(_, name)
      names[#names + 1] = name
    end,
  }
  layer(...)
  return names
end

function tests.test_dropout_layers_call_same_operators_in_both_modes()
  for _, layer in ipairs {
    nn.Dropout(),
    nn.Dropout(0.5, true),
    nn.Dropout1d(),
    nn.TransformerEncoderLayer(4, 2, 6),
  } do
    lu.assertEquals(
      record_operators(layer:train(), sequence:clone()),
      record_operators(layer:eval(), sequence:clone())
    )
  end
end

function tests.test_dropout_preserves_mean()
  sh.manual_seed(1)
  local output = nn.Dropout(0.75)(sh.ones(20000))
  assert_same(output:unique(), { 0, 4 })
  assert_close(output:mean(), 1, 0.05)
end

function tests.test_dropout2d_zeroes_entire_channels()
  sh.manual_seed(1)
  local output = nn.Dropout2d()(sh.ones(40, 50, 2, 3))
  assert_same(output:sum({ 3, 4 }):unique(), { 0, 12 })
  assert_close(output:mean(), 1, 0.1)
  assert_same(nn.Dropout2d():eval()(image), image)
end

function tests.test_activation_inplace_modifies_input()
  local input = sh.tensor { -2, 7 }
  assert_same(nn.LeakyReLU(0.5)(input), { -1, 7 })
  assert_same(input, { -2, 7 })
  nn.LeakyReLU(0.5, true)(input)
  assert_same(input, { -1, 7 })
  F.relu6(input, { inplace = true })
  assert_same(input, { 0, 6 })
end

function tests.test_attention_fully_masked_query_returns_output_bias()
  local layer = nn.MultiheadAttention(4, 2)
  nn.init.normal_(layer.out_proj.bias)
  local padding = sh.tensor({ { 1, 1, 1 }, { 0, 0, 1 } }):bool()
  local output, weights = layer(sequence, sequence, sequence, { key_padding_mask = padding })
  assert_close(output:select(2, 1), layer.out_proj.bias:expand(3, 4))
  assert_close(weights:sum(3), { { 0, 0, 0 }, { 1, 1, 1 } })
  output:sum():backward()
  lu.assertTrue(layer.in_proj_weight.grad:isfinite():all():item())
end

function tests.test_transformer_is_causal_equals_explicit_mask()
  local layer = nn.TransformerEncoderLayer(4, 2, 6):eval()
  assert_close(layer(sequence, { is_causal = true }), layer(sequence, sh.ones(3, 3):triu(1):bool()))
end

function tests.test_embedding_max_norm_under_mask_leaves_original_unchanged()
  local layer = nn.Embedding.from_pretrained(sh.tensor { { 3, 4, 9 } }, { max_norm = 1, freeze = false })
  sh.prune.custom_from_mask(layer, "weight", sh.tensor { { 1, 1, 0 } })
  local output = layer(sh.tensor({ 0 }, "int64"))
  output:sum():backward()
  assert_close(output, { { 0.6, 0.8, 0 } })
  assert_same(layer.weight, { { 3, 4, 0 } })
  assert_same(layer.weight_orig.grad, { { 1, 1, 0 } })
end

function tests.test_embedding_init_applies_padding_idx_and_pretrained_weights()
  assert_same(nn.Embedding(3, 2, -1).weight[3], { 0, 0 })
  local layer = nn.EmbeddingBag.from_pretrained(sh.tensor { { 1, 2 }, { 10, 20 } }, { mode = "sum" })
  lu.assertFalse(layer.weight.requires_grad)
  assert_same(layer(sh.tensor({ { 0, 1, 1 } }, "int64")), { { 21, 42 } })
end

function tests.test_initializers_fill_parameters()
  for _, shape in ipairs { { 40, 30 }, { 30, 40 }, { 30, 4, 10 } } do
    local matrix = nn.init.orthogonal_(nn.Parameter(sh.zeros(shape)), 2):flatten(2)
    matrix = #matrix == 40 and matrix:t() or matrix
    assert_close(matrix:matmul(matrix:t()), sh.eye(30) * 4)
  end
  assert_same(nn.init.eye_(sh.ones(2, 3)), { { 1, 0, 0 }, { 0, 1, 0 } })
  assert_same(nn.init.constant_(nn.Linear(1, 2).bias, 3), { 3, 3 })
  assert_close(nn.init.calculate_gain("leaky_relu", 1), 1)
end

function tests.test_batch_norm_failed_call_leaves_statistics_unchanged()
  local norm = nn.BatchNorm1d(4)
  assert_fails("expected more than one value for each channel in training", norm, x:narrow(1, 1, 1))
  assert_same(norm.num_batches_tracked, 0)
  assert_same(norm.running_var, { 1, 1, 1, 1 })
end

function tests.test_embedding_sparse_warns_once_per_source_line()
  local indices, weight = sh.tensor({ { 1, 0 } }, "int64"), sh.tensor { { 1 }, { 2 } }
  local warnings = require("pruning_helpers").capture_warnings(function()
    for _ = 1, 3 do
      assert_same(F.embedding(indices, weight, { sparse = true }), { { { 2 }, { 1 } } })
      assert_same(F.embedding_bag(indices, weight, { sparse = true }), { { 1.5 } })
    end
  end)
  lu.assertStrMatches(warnings, "embedding: sparse = true has no effect[^\n]*\nembedding_bag: [^\n]*")
end

function tests.test_layer_init_rejects_invalid_sizes()
  assert_fails("AdaptiveMaxPool1d: output_size", nn.AdaptiveMaxPool1d, { {} })
  assert_fails("Upsample: scale_factor", nn.Upsample, { scale_factor = { {} } })
end

return tests
