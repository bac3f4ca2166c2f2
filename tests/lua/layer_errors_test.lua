-- Invalid layer arguments raise an error at the caller's line that names the expected value.
local assert_fails = require("support").assert_fails
local sh = require "shears"

local nn, F = sh.nn, sh.nn.functional

local tests = {}

local function create_tokens(...)
  return sh.randint(0, 5, { ... })
end

local x, image, sequence = sh.randn(3, 4), sh.randn(2, 4, 3, 3), sh.randn(3, 2, 4)
local attention = nn.MultiheadAttention(4, 2)
local ERROR_CASES = {
  {
    'sh.nn: unknown name "Conv2D"; did you mean "Conv2d"?',
    function()
      return nn.Conv2D
    end,
  },
  {
    'did you mean "cross_entropy"?',
    function()
      return F.crossentropy
    end,
  },
  { "Linear: out_features: expected an integer of 0 or more, got", nn.Linear, 3 },
  { 'Conv2d: unknown option "pading"; did you mean "padding"?', nn.Conv2d, 1, 1, 3, { pading = 1 } },
  { "Conv2d: kernel_size: expected one value or an array of 2, got 3", nn.Conv2d, 1, 1, { 3, 3, 3 } },
  { "Conv1d: stride: expected an integer of 1 or more", nn.Conv1d, 1, 1, 3, 0 },
  {
    "groups: expected a divisor of 4 input and 3 output channels, got 2",
    nn.Conv2d,
    4,
    3,
    1,
    { groups = 2 },
  },
  { 'stride: expected 1 with padding "same", got 2', nn.Conv2d, 1, 1, 3, 2, "same" },
  { "input: expected 3 channels for a weight of shape [1, 3, 1, 1], got 4", nn.Conv2d(3, 1, 1), image },
  { "output_size: expected a size from 6 to 7, got 8", nn.ConvTranspose2d(4, 1, 2, 2), image, { 6, 8 } },
  { "(in the Linear '1')", nn.Sequential { nn.ReLU(), nn.Linear(3, 1) }, x },
  { "MaxPool2d: kernel_size: expected an integer of 1 or more", nn.MaxPool2d, 0 },
  { "BatchNorm2d: input: expected rank 4, got shape [3, 4]", nn.BatchNorm2d(4), x },
  { "BatchNorm1d: momentum: expected a number, or false", nn.BatchNorm1d, 4, { momentum = true } },
  { "instance_norm: input: expected more than one value", nn.InstanceNorm1d(3), sh.ones(2, 3, 1) },
  { "GroupNorm: num_groups: expected a divisor of the 4 channels, got 3", nn.GroupNorm, 3, 4 },
  {
    "group_norm: weight: expected shape [6], one for each channel",
    F.group_norm,
    sh.ones(1, 6),
    2,
    sh.ones(4),
  },
  { "rms_norm: input: expected a shape that ends in [3], got [3, 4]", nn.RMSNorm(3), x },
  { "prelu: weight: expected shape [1], or [4]", nn.PReLU(3), x },
  { "Softmax: dim: expected a position counted from 1", nn.Softmax, 0 },
  { "glu: input: expected an even size in dimension 1", nn.GLU(1), x },
  { "Dropout: p: expected a number from 0 to 1", nn.Dropout, 1.5 },
  { "padding_idx: expected an index from -3 to 2, got 3", nn.Embedding, 3, 2, 3 },
  { "input: expected indices from 0 to 2, got 3", nn.Embedding(3, 2), sh.tensor({ 3 }, "int64") },
  { "input: expected a vector with offsets, or a matrix without", nn.EmbeddingBag(5, 2), create_tokens(3) },
  {
    "offsets: expected non-decreasing values from 0 to at most 3, got 4",
    nn.EmbeddingBag(5, 2),
    create_tokens(3),
    sh.tensor({ 0, 4 }, "int64"),
  },
  { 'MSELoss: reduction: expected one of "none", "mean", "sum"', nn.MSELoss, "avg" },
  { "target: expected the input's shape [3, 1], got [3]", nn.MSELoss(), sh.ones(3, 1), sh.ones(3) },
  {
    "target: expected classes from 0 to 3, got 4",
    nn.CrossEntropyLoss(),
    x,
    sh.tensor({ 1, 2, 4 }, "int64"),
  },
  { "expected either size or scale_factor, got neither", nn.Upsample(), image },
  { 'expected 3 dimensions for mode "linear"', F.interpolate, image, 4, { mode = "linear" } },
  { "cannot resize dimension 3 from 3 to 0", F.interpolate, image, { scale_factor = 0.1 } },
  { "num_heads: expected a divisor of embed_dim, 8, got 3", nn.MultiheadAttention, 8, 3 },
  { "MultiheadAttention: key: expected a tensor", attention, sequence },
  {
    "expected query [L, batch, features], and key and value [S, batch, features]",
    attention,
    sequence,
    x,
    x,
  },
  { "value: expected 4 features, got shape [3, 5]", attention, x, x, sh.ones(3, 5) },
  {
    "attn_mask: expected shape [3, 3] or [2, 3, 3], got [3]",
    attention,
    x,
    x,
    x,
    { attn_mask = sh.ones(3) },
  },
  { "key_padding_mask: expected a bool or float tensor, got int64", attention, x, x, x, create_tokens(3) },
  { "expected query [..., L, E], key [..., S, E]", F.scaled_dot_product_attention, x, x:t(), x },
  {
    "attn_mask: expected a shape that broadcasts to [..., 3, 3]",
    F.scaled_dot_product_attention,
    x,
    x,
    x,
    x,
  },
  {
    'activation: expected one of "relu", "gelu"',
    nn.TransformerEncoderLayer,
    4,
    2,
    { activation = "swish" },
  },
  { "xavier_uniform_: tensor: expected at least 2 dimensions", nn.init.xavier_uniform_, sh.ones(3) },
}

function tests.test_layer_invalid_argument_raises_descriptive_error()
  for _, case in ipairs(ERROR_CASES) do
    assert_fails(table.unpack(case))
  end
end

return tests
