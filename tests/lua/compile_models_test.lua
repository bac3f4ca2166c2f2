-- Compiles whole models. Plans must match eager mode at every batch size, with the expected steps after
-- fusion.
local lu = require "luaunit"
local plans = require "shears.compile.plan"
local sh = require "shears"
local support = require "support"

local nn, F, assert_close = sh.nn, sh.nn.functional, support.assert_close

local function flatten(values, tensors)
  for _, value in ipairs(values) do
    if sh.is_tensor(value) then
      tensors[#tensors + 1] = value
    else
      flatten(value, tensors)
    end
  end
  return tensors
end

local function assert_matches_eager(plan, model, ...)
  local actual, expected = { plan(...) }, flatten({ model(...) }, {})
  lu.assertEquals(#actual, #expected)
  for index, tensor in ipairs(expected) do
    assert_close(actual[index], tensor, 2e-4)
  end
end

local function compile_and_check(model, ...)
  local plan = sh.compile(model, { example = sh.zeros(1, ...), max_batch = 5 })
  for _, batch in ipairs { 1, 2, 5 } do
    assert_matches_eager(plan, model, sh.randn(batch, ...))
  end
  return plan
end

-- Returns the first word of each step.
local function list_step_names(plan)
  local names = {}
  for name in plan:explain():gmatch "\n +%d+%. ([%w_]+)" do
    names[#names + 1] = name
  end
  return table.concat(names, " ")
end

local function randomize_norm(norm)
  local _ <close> = sh.no_grad()
  norm.weight:uniform_(0.5, 2)
  norm.bias:normal_()
  if norm.running_mean then
    norm.running_mean:normal_()
    norm.running_var:uniform_(0.5, 2)
  end
  return norm:eval()
end

local tests = {}

function tests.test_normalizer_and_decomposed_silu_fuse_into_linear()
  local mean, deviation, first, last = sh.randn(12), sh.rand(12) + 0.5, nn.Linear(12, 20), nn.Linear(20, 3)
  local function policy(x)
    local y = first((x - mean) / deviation)
    return last(y:sigmoid() * y)
  end
  lu.assertEquals(list_step_names(compile_and_check(policy, 12)), "linear linear")

  -- Folding a large mean would lose precision.
  mean = mean + 1e5
  local plan = sh.compile(policy, { example = sh.zeros(1, 12) })
  lu.assertEquals(list_step_names(plan), "sub linear linear")
  assert_matches_eager(plan, policy, mean + sh.randn(1, 12))
end

function tests.test_decomposed_gelu_and_layer_norm_are_matched()
  local layer, gain, shift = nn.Linear(6, 6), sh.randn(6), sh.randn(6)
  local plan = compile_and_check(function(x)
    local y = layer(x)
    y = y * ((y / math.sqrt(2)):erf() + 1) * 0.5
    local centered = y - y:mean(-1, true)
    return centered / (centered:pow(2):mean(-1, true) + 1e-5):sqrt() * gain + shift
  end, 4, 6)
  lu.assertEquals(list_step_names(plan), "linear standardize")
end

function tests.test_inplace_write_prevents_rewrites()
  local layer = nn.Linear(4, 4)
  compile_and_check(function(x)
    local y = x:sin()
    local gate, scaled, joined, product = y:sigmoid(), y * 2, sh.cat({ y, x:cos() }, 2), layer(x)
    y:narrow(2, 1, 2):add_(1)
    return y * gate, layer(scaled), joined, product + y
  end, 4)
  compile_and_check(function(x)
    local y = x:sin()
    local joined = sh.cat({ y, x:cos() }, 2)
    joined:narrow(2, 1, 2):add_(1)
    return y:exp(), joined
  end, 4)
end

function tests.test_concat_parts_are_computed_in_place()
  local left, right, last = nn.Linear(5, 3), nn.Linear(5, 4), nn.Linear(7, 2)
  local plan = compile_and_check(function(x)
    return last(sh.cat({ left(x):relu(), right(x):tanh() }, 2))
  end, 5)
  lu.assertEquals(list_step_names(plan), "linear linear linear")
end

function tests.test_residual_network_fuses_batch_norm_and_add()
  local stem = nn.Sequential(
    nn.Conv2d(3, 6, 5, 2, 2),
    randomize_norm(nn.BatchNorm2d(6)),
    nn.ReLU(),
    nn.MaxPool2d(3, 2, 1)
  )
  local body = nn.Sequential(
    nn.Conv2d(6, 6, 3, { padding = 1, groups = 6 }),
    nn.ReLU6(),
    nn.Conv2d(6, 6, 1, { bias = false }),
    randomize_norm(nn.BatchNorm2d(6))
  )
  local head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 4))
  sh.Pruner(stem, { sparsity = 0.9 }):step()
  local plan = compile_and_check(function(x)
    local y = stem(x)
    return head((body(y) + y):relu())
  end, 3, 21, 18)
  lu.assertEquals(list_step_names(plan), "convolution max_pool convolution convolution sum linear")
  lu.assertStrContains(plan:explain(), "1x1, 6x6x5 -> 6x6x5 + bias + residual + relu: 0.0% zeros")
end

function tests.test_input_shift_is_not_folded_into_padded_convolution()
  local mean, deviation = sh.randn(2, 1, 1), sh.rand(2, 1, 1) + 0.5
  for padding, steps in pairs { [0] = "convolution", "sub convolution" } do
    local conv = nn.Conv2d(2, 3, 3, 1, padding)
    local plan = compile_and_check(function(x)
      return conv((x - mean) / deviation)
    end, 2, 6, 7)
    lu.assertEquals(list_step_names(plan), steps)
  end
end

function tests.test_convolution_with_random_geometry_matches_eager()
  local function draw_integer(low, high)
    return sh.randint(low, high + 1, { 1 }):item()
  end
  sh.manual_seed(3)
  for trial = 1, 90 do
    local rank, groups = 1 + trial % 3, draw_integer(1, 2)
    local name = (trial % 2 == 0 and "conv_transpose%dd" or "conv%dd"):format(rank)
    local options, sizes, taps = { stride = {}, dilation = {}, padding = {}, groups = groups }, {}, {}
    for axis = 1, rank do
      sizes[axis], taps[axis] = draw_integer(1, 7 - rank), draw_integer(1, 3)
      options.stride[axis], options.dilation[axis], options.padding[axis] =
        draw_integer(1, 3), draw_integer(1, 2), draw_integer(0, 2)
    end
    local weight = sh.randn(2 * groups, 2, table.unpack(taps))
    options.bias = sh.randn(2 * groups)
    local function model(x)
      return require("shears.core").ops[name](x, weight, options):relu()
    end
    if pcall(model, sh.zeros(1, 2 * groups, table.unpack(sizes))) then
      compile_and_check(model, 2 * groups, table.unpack(sizes))
    end
  end
end

function tests.test_pooling_and_interpolation_match_eager()
  compile_and_check(function(x)
    local image = x:select(3, 1)
    return F.avg_pool3d(x, 3, 2, 1, true),
      F.avg_pool3d(x, 3, 2, 1, true, false),
      F.max_pool3d(x, 2, 1, 1, 2),
      F.adaptive_avg_pool2d(image, { 3, 2 }),
      F.adaptive_max_pool2d(image, 1),
      F.interpolate(image, { scale_factor = 2, mode = "bilinear" }),
      F.group_norm(image, 2)
  end, 2, 4, 6, 8)
end

function tests.test_recurrent_step_keeps_state()
  for name, steps in pairs { LSTM = "linear linear lstm", GRU = "linear linear gru", RNN = "linear linear" } do
    local rnn, head, count = nn[name](5, 19), nn.Linear(19, 2), name == "LSTM" and 2 or 1
    sh.Pruner(rnn, { sparsity = 0.8 }):step()
    local function step(x, h, c)
      local y, state = rnn(x:unsqueeze(1), c and { h, c } or h)
      return head(y[1]), state
    end
    local plan = sh.compile(step, {
      example = { sh.zeros(1, 5), sh.zeros(1, 1, 19), count == 2 and sh.zeros(1, 1, 19) or nil },
      max_batch = 3,
      batch_dims = {
        input2 = 2,
        output2 = 2,
        input3 = count == 2 and 2 or nil,
        output3 = count == 2 and 2 or nil,
      },
      state = { input2 = "output2", input3 = count == 2 and "output3" or nil },
    })
    lu.assertEquals(list_step_names(plan), steps .. " linear" .. (" copy"):rep(count))
    local sequence = sh.randn(6, 3, 5)
    local expected = head((rnn(sequence)))
    for time = 1, 6 do
      assert_close(plan(sequence[time]), expected[time], 1e-4)
    end
  end
end

function tests.test_recurrent_sequences_match_eager()
  local options = { num_layers = 2, bidirectional = true, batch_first = true }
  for _, rnn in ipairs { nn.LSTM(3, 9, options), nn.GRU(3, 9, options), nn.RNN(3, 9, options) } do
    compile_and_check(function(x)
      return (rnn(x))
    end, 7, 3)
  end
end

function tests.test_unrolled_sequence_stores_weights_once()
  local rnn = nn.GRU(64, 64)
  local plan = sh.compile(rnn, { example = sh.zeros(100, 1, 64), batch_dims = 2 })
  lu.assertTrue(plan.size < 4 * 6 * 64 * 65 + 100 * 250)
  assert_matches_eager(plan, rnn, sh.randn(100, 1, 64))
end

function tests.test_transformer_on_tokens_matches_eager()
  local embedding = nn.Embedding(50, 12)
  local encoder = nn.TransformerEncoderLayer(12, 3, 20, { batch_first = true }):eval()
  local function model(tokens)
    return encoder(embedding(tokens), { src_key_padding_mask = tokens:eq(49) })
  end
  local plan = sh.compile(model, { example = sh.randint(0, 49, { 1, 9 }), max_batch = 4 })
  local tokens = sh.randint(0, 49, { 4, 9 })
  tokens[2][9] = 49
  assert_matches_eager(plan, model, tokens)
  lu.assertStrContains(list_step_names(plan), "linear standardize linear linear standardize")
  support.assert_fails("outside the table", plan, tokens + 50)
end

function tests.test_quantized_layers_are_stored_and_run_as_int8()
  sh.manual_seed(1)
  local model = nn.Sequential(
    nn.Conv2d(2, 8, 3),
    nn.BatchNorm2d(8),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(72, 64),
    nn.ReLU(),
    nn.Linear(64, 4)
  )
  local x = sh.randn(16, 2, 8, 8)
  local float_plan = sh.compile(model, { example = x })
  model = sh.quant.prepare_qat(model, { example = x })
  model(x)
  model = sh.quant.convert(model:eval())
  local plan = sh.compile(model, { example = x })
  lu.assertEquals(select(2, plan:explain():gsub("%(int8%)", "")), 3, plan:explain())
  lu.assertTrue(3 * plan.size < float_plan.size)
  -- A sum that differs in the last bit may round to the next level.
  local expected = model(x)
  assert_close(plan(x), expected, 0.02 * expected:abs():amax():item())
end

function tests.test_pruned_layer_is_small_and_keeps_blocks()
  local layer, block_layer = nn.Linear(100, 100), nn.Linear(32, 32)
  sh.prune.l1_unstructured(layer, "weight", 0.9)
  lu.assertTrue(compile_and_check(layer, 100).size < 7000)
  sh.Pruner(block_layer, { sparsity = 0.75, pattern = "16x1" }):step()
  lu.assertStrContains(sh.compile(block_layer, { example = sh.zeros(1, 32) }):explain(), "16 blocks of 16x1")
end

function tests.test_thread_count_does_not_change_results()
  local conv, layer = nn.Conv2d(16, 17, 3), nn.Linear(17 * 30, 301)
  local function model(x)
    local y = layer(F.max_pool2d(conv(x), 2, 1):narrow(3, 1, 30):transpose(2, 4):flatten(3))
    return y:matmul(y:transpose(2, 3))
  end
  local x = sh.randn(1, 16, 40, 63)
  local plan = sh.compile(model, { example = x })
  support.assert_same(plans.from_bytes(plans.to_bytes(plan), nil, 3)(x), plan(x))
end

function tests.test_profile_lists_every_step()
  local plan = compile_and_check(nn.Sequential(nn.Linear(4, 5), nn.Softmax(2)), 4)
  local profile = plan:profile { seconds = 0, batch = 5 }
  lu.assertEquals(
    { #profile, profile[1].step, profile[2].step },
    { 2, "linear 0.weight, 4 -> 5 + bias", "softmax, 5 values" }
  )
  lu.assertTrue(profile[1].seconds > 0)
  support.assert_fails("a batch of 1 to 5", plan.profile, plan, { batch = 6 })
end

return tests
