-- A plan runs each row alone, so `sh.compile` accepts a batch exactly if the model's rows are independent.
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local nn, F = sh.nn, sh.nn.functional
local tests = {}

local MESSAGE = "depends on the rest of the batch"

-- Zero for the inputs of any sample near the example, so only the operators show what follows.
local function saturate(x)
  return (x - 1000):relu()
end

-- Each maps [batch, 4] to a result whose first dimension is the batch.
local MIXING = {
  maximum = function(x)
    return x / x:max():clamp { min = 1000 }
  end,
  branch_on_size = function(x)
    return x * (x.shape[1] > 64 and 2 or 1)
  end,
  saturated_branch_on_size = function(x)
    return #x > 64 and x:clamp { max = 1000 } or x
  end,
  cumulative_sum = function(x)
    return saturate(x):cumsum(1)
  end,
  softmax = function(x)
    return x:softmax(1):gt(2):float()
  end,
  flip = function(x)
    return saturate(x):flip(1)
  end,
  roll = function(x)
    return saturate(x):roll(1, 1)
  end,
  first_row = function(x)
    return x + saturate(x[1])
  end,
  scrambled_reshape = function(x)
    return saturate(x):t():reshape(-1, 4)
  end,
  gram_matrix = function(x)
    return saturate(x:matmul(x:t()) * 1e-3):matmul(x)
  end,
  convolution = function(x)
    return F.conv1d(saturate(x):t():unsqueeze(2), sh.ones(1, 1, 3), { padding = 1 }):squeeze(2):t()
  end,
  write_to_view = function(x)
    local y = x * 0
    y:narrow(1, 1, 1):copy_(saturate(x):narrow(1, #x, 1))
    return y
  end,
  row_index = function(x)
    return x + sh.arange(#x):unsqueeze(2)
  end,
}

local linear, gru, conv = nn.Linear(4, 4), nn.GRU(2, 3), nn.Conv1d(1, 2, 3, { padding = 1 })
local attention, embedding = nn.MultiheadAttention(2, 2):eval(), nn.Embedding(4, 3)
local group_norm, batch_norm = nn.GroupNorm(1, 2), nn.BatchNorm1d(4):eval()

local INDEPENDENT = {
  transposed_product = function(x)
    return linear.weight:matmul(x:t()):t()
  end,
  vector_product = function(x)
    return x:matmul(linear.bias) + linear.bias:matmul(x:t())
  end,
  time_major_gru = function(x)
    return (gru(x:view(-1, 2, 2):transpose(1, 2))):sum(1)
  end,
  attention = function(x)
    local sequence = x:view(-1, 2, 2):transpose(1, 2)
    return (attention(sequence, sequence, sequence)):transpose(1, 2)
  end,
  convolution = function(x)
    return F.max_pool1d(group_norm(conv(batch_norm(x):unsqueeze(2))), 2)
  end,
  siamese = function(x)
    local both = linear(sh.cat { x, -x })
    return both:narrow(1, 1, #x) * both:narrow(1, #x + 1, #x)
  end,
  loop_over_rows = function(x)
    local rows = {}
    for index = 1, #x do
      rows[index] = x[index] / x[index]:max():clamp { min = 1 }
    end
    return sh.stack(rows)
  end,
  flat_index = function(x)
    return x:flatten():index_select(1, sh.arange(#x) * 4 + x:argmax(2))
  end,
  lookup = function(x)
    return embedding(x:argsort(2)):sum(2) + F.one_hot(x:argmax(2), 4):narrow(2, 1, 3)
  end,
  write_to_view = function(x)
    local y = sh.zeros(#x, 6)
    y:narrow(2, 2, 4):copy_(F.layer_norm(x, { 4 }))
    return y:scatter(2, x:argmax(2, true), 7):cumsum(2)
  end,
  padding = function(x)
    return F.pad(x:unsqueeze(2), { 1, 1 }, "reflect"):topk(2)
      + F.pad(x, { 0, -2 }, "constant", 9):unsqueeze(2)
  end,
}

for name, model in pairs(MIXING) do
  tests["test_rejects_" .. name] = function()
    support.assert_fails(MESSAGE, sh.compile, model, { example = sh.ones(1, 4), max_batch = 128 })
  end
end

for name, model in pairs(INDEPENDENT) do
  tests["test_accepts_" .. name] = function()
    local x = sh.randn(9, 4)
    support.assert_close(sh.compile(model, { example = sh.zeros(1, 4), max_batch = 9 })(x), model(x), 1e-4)
  end
end

function tests.test_rejects_recurrent_layer_that_takes_batch_as_time()
  support.assert_fails(MESSAGE, sh.compile, function(x)
    return (gru(saturate(x):unsqueeze(2))):gt(2):float()
  end, { example = sh.ones(1, 2), max_batch = 4 })
end

function tests.test_default_batch_dim_of_output_comes_from_sample()
  local plan = sh.compile(function(x)
    return x:t(), sh.ones(1)
  end, { example = sh.zeros(1, 4), max_batch = 3 })
  local x = sh.randn(3, 4)
  local transposed, constant = plan(x)
  support.assert_same(transposed, x:t())
  lu.assertEquals(constant:tolist(), { 1 })
end

return tests
