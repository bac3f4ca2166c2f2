-- Plans must match eager mode, which the parity tests compare with PyTorch.
local core = require "shears.core"
local lu = require "luaunit"
local plans = require "shears.compile.plan"
local sh = require "shears"
local support = require "support"

local assert_close, assert_fails = support.assert_close, support.assert_fails
local ops = core.ops

-- Compiles on one input, and compares with eager mode on other inputs of each batch size.
local function assert_compiles(model, ...)
  local plan = sh.compile(model, { example = sh.randn(1, ...), max_batch = 3 })
  for batch = 1, 3 do
    local x = sh.randn(batch, ...)
    local actual, expected = { plan(x) }, { model(x:clone()) }
    lu.assertEquals(#actual, #expected)
    for index, tensor in ipairs(expected) do
      lu.assertEquals(actual[index].dtype, tensor.dtype)
      assert_close(actual[index], tensor, 1e-4)
    end
  end
  return plan
end

local function count_steps(plan)
  return select(2, plan:explain():gsub("\n +%d+%. ", ""))
end

local function create_sparse_matrix(rows, columns, sparsity)
  local mask = sh.randperm(rows * columns):ge(math.floor(rows * columns * sparsity + 0.5))
  return sh.where(mask:reshape(rows, columns), sh.randn(rows, columns) / math.sqrt(columns), 0)
end

local function create_mlp(sparsity, ...)
  local sizes, weights, biases = { ... }, {}, {}
  for index = 2, #sizes do
    weights[index - 1], biases[index - 1] =
      create_sparse_matrix(sizes[index], sizes[index - 1], sparsity), sh.randn(sizes[index])
  end
  return function(x)
    for index, weight in ipairs(weights) do
      x = ops.linear(index > 1 and x:relu() or x, weight, biases[index])
    end
    return x
  end
end

local tests = {}

function tests.test_linear_relu_matches_arithmetic()
  local weight, bias = sh.tensor { { 1, 0, 2 }, { 0, -1, 0 } }, sh.tensor { 0.5, 1 }
  local plan = sh.compile(function(x)
    return ops.linear(x, weight, bias):relu()
  end, { example = sh.zeros(2, 3) })
  weight:zero_()
  lu.assertEquals(plan(sh.tensor { { 1, 3, 10 }, { 2, -3, 20 } }):tolist(), { { 21.5, 0 }, { 42.5, 4 } })
  lu.assertEquals(plan.max_batch, 2)
  lu.assertStrContains(tostring(plan), "Plan(input1: float32 [batch, 3] -> output1: float32 [batch, 2]; ")
end

function tests.test_mlp_matches_eager_at_every_sparsity()
  for _, sparsity in ipairs { 0, 0.5, 0.9, 0.99, 1 } do
    lu.assertEquals(count_steps(assert_compiles(create_mlp(sparsity, 131, 67, 33, 5), 131)), 3)
  end
end

function tests.test_file_size_shrinks_with_sparsity()
  local function get_file_size(sparsity, ...)
    return sh.compile(create_mlp(sparsity, ...), { example = sh.zeros(1, (...)) }).size
  end
  lu.assertTrue(get_file_size(0.9, 100, 100) < 7000)
  lu.assertTrue(get_file_size(0, 100, 100) < 41000)
  lu.assertTrue(6 * get_file_size(0.9, 784, 300, 100, 10) < get_file_size(0, 784, 300, 100, 10))
end

function tests.test_explain_names_kernel_and_reason()
  local function explain_mlp(sparsity)
    return sh.compile(create_mlp(sparsity, 200, 200, 10), { example = sh.zeros(1, 200) }):explain()
  end
  lu.assertStrContains(explain_mlp(0), "200 -> 200 + bias + relu: 0.0% zeros, dense kernel (")
  lu.assertStrContains(explain_mlp(0.2), "20.0% zeros, dense kernel (")
  lu.assertStrMatches(explain_mlp(0.97), ".*97.0%% zeros, %a+ kernel %(estimated [%d.]+x as fast as dense.*")
end

function tests.test_scales_and_shifts_fold_into_matrix()
  local weight, scale, shift = sh.randn(6, 4), sh.rand(4) + 1, sh.randn(4)
  local plan = assert_compiles(function(x)
    return (shift + 2 * ((x:matmul(weight) - shift) / scale)):tanh_()
  end, 6)
  lu.assertEquals(count_steps(plan), 1)
  assert_compiles(function(x)
    local y = x:matmul(weight)
    return y:relu(), y, 1 - x:matmul(weight), x:matmul(weight) * 3, x:matmul(weight):relu() + 1
  end, 5, 6)
end

function tests.test_constants_are_folded_and_dead_code_removed()
  local weight = sh.randn(4, 4)
  local plan = assert_compiles(function(x)
    x:exp():sum()
    return x:matmul(weight:sort(2):triu() * weight:sum():item())
  end, 4)
  lu.assertEquals(count_steps(plan), 1)
end

function tests.test_buffers_are_reused()
  local plan = sh.compile(function(x)
    for _ = 1, 50 do
      x = x:sin()
    end
    return x
  end, { example = sh.zeros(1, 1024) })
  lu.assertTrue(plan.session_size < 3 * 1024 * 4)
end

function tests.test_policy_matches_eager()
  local mean, deviation, body = sh.randn(48), sh.rand(48) + 0.5, create_mlp(0.8, 48, 64, 24)
  assert_compiles(function(x)
    local y = body(((x - mean) / deviation):clamp(-2, 2))
    local action, spread = table.unpack(y:chunk(2, 2))
    local peak, peak_index = action:max(2)
    return sh.cat({ action:tanh(), ops.softplus(spread) }, 2),
      peak,
      peak_index,
      spread:std(2),
      y:logsumexp(2),
      y:gt(0)
  end, 48)
end

function tests.test_views_and_products_of_inputs_match_eager()
  local weight = sh.randn(5, 3)
  assert_compiles(function(x)
    local scores = x:matmul(x:transpose(2, 3))
    return scores:matmul(x):permute(1, 3, 2),
      weight:matmul(x),
      x:transpose(2, 3):flatten(2),
      x:slice(3, 2, -1, 2),
      sh.stack({ x, -x }, 3):sum { 2, 4 },
      x:unfold(3, 2, 1):amax(-1),
      x:select(2, -1),
      x:flip { 2 },
      x
  end, 3, 4)
end

function tests.test_inplace_writes_are_visible_through_aliases()
  assert_compiles(function(x)
    local before, row = x:clone(), x:select(2, 1)
    x:narrow(2, 1, 2):mul_(3)
    x:narrow(3, 2, 3):copy_(x:narrow(3, 1, 3))
    x:transpose(2, 3):add_(1)
    local sum = sh.ones_like(row)
    sum:add_(row)
    local padded = sh.ones_like(x)
    padded:select(2, 2):copy_(sum)
    padded:select(3, 1):zero_()
    return before, row, x, sum, padded
  end, 3, 4)
end

function tests.test_integers_and_bools_match_eager()
  assert_compiles(function(x)
    local integers = (x * 100):long()
    return integers // 7,
      integers % -5,
      integers:byte() + 200,
      integers:char(),
      x:gt(0) + x:gt(1),
      x:double(),
      integers:int()
  end, 9)
end

function tests.test_state_persists_per_sample_until_reset()
  local plan = sh.compile(function(x, pair)
    return pair[1], { pair[2], pair[1] + x }
  end, {
    example = { sh.zeros(1, 1), { sh.zeros(1, 1), sh.zeros(1, 1) } },
    max_batch = 2,
    input_names = { "x", "a", "b" },
    output_names = { "y", "next_a", "next_b" },
    state = { a = "next_a", b = "next_b" },
  })
  lu.assertEquals({ #plan.inputs, #plan.outputs, #plan.states }, { 1, 1, 2 })
  for _ = 1, 2 do
    for _, expected in ipairs { 0, 0, 1, 1, 2 } do
      lu.assertEquals(plan(sh.tensor { { 1 }, { 10 } }):tolist(), { { expected }, { 10 * expected } })
      plan:latency { seconds = 0 }
    end
    plan:reset()
  end
end

function tests.test_failed_run_leaves_state_unchanged()
  local choices = sh.tensor { 10, 20 }
  local plan = sh.compile(function(index, total)
    total:narrow(1, 1, 1):add_(1)
    return total + choices:index_select(1, index), total
  end, { example = { sh.zeros(1, { dtype = "int64" }), sh.zeros(2) }, state = { input2 = "output2" } })
  assert_fails("outside the table", plan, sh.tensor({ 2 }, "int64"))
  assert_fails("expected input1: int64 [1]", plan, sh.tensor { 1 })
  lu.assertEquals(plan(sh.tensor({ 1 }, "int64")):tolist(), { 21, 20 })
end

function tests.test_batch_dims_selects_batch_dimension()
  local function model(sequence, gain)
    return (sequence * gain):sum(1), sequence + 1
  end
  local options = {
    example = { sh.zeros(4, 1, 3), sh.zeros(3) },
    max_batch = 5,
    batch_dims = { input1 = 2, input2 = false, output2 = -2 },
  }
  local sequence, gain = sh.randn(4, 5, 3), sh.randn(3)
  local sum, shifted = sh.compile(model, options)(sequence, gain)
  assert_close(sum, (sequence * gain):sum(1))
  assert_close(shifted, sequence + 1)

  local network, vector = create_mlp(0, 6, 2), sh.randn(6)
  assert_close(sh.compile(network, { example = sh.zeros(6) })(vector), network(vector))
end

function tests.test_output_without_batch_is_shared_by_samples()
  local options = { example = sh.zeros(3, 2), batch_dims = { output2 = false } }
  local plan = sh.compile(function(x)
    return -x, sh.tensor { 4, 5 }
  end, options)
  lu.assertEquals(select(2, plan(sh.ones(3, 2))):tolist(), { 4, 5 })
  assert_fails("depends on the rest of the batch", sh.compile, function(x)
    return -x, x:sum(1)
  end, options)
end

function tests.test_random_operators_draw_on_each_run()
  local state = sh.get_rng_state()
  local plan = sh.compile(function(x)
    local probabilities = sh.tensor({ 1, 3, 0 }):expand(#x, 3)
    return x + 2 * sh.randn_like(x), probabilities:multinomial(1), (x * 0 + 0.25):bernoulli()
  end, { example = sh.zeros(1, 1), max_batch = 10000 })
  support.assert_same(sh.get_rng_state(), state)
  local x = sh.ones(10000, 1)
  plan:seed(7)
  local noise, choice, flips = plan(x)
  assert_close({ noise:mean():item(), noise:std():item() }, { 1, 2 }, 0.1)
  assert_close(
    { choice:float():mean():item(), choice:amax():item(), flips:mean():item() },
    { 0.75, 1, 0.25 },
    0.025
  )
  lu.assertNotEquals(plan(x):tolist(), noise:tolist())
  plan:seed(7)
  support.assert_same(plan(x), noise)
end

function tests.test_nan_does_not_leak_across_samples_or_runs()
  local model = create_mlp(0.9, 101, 99, 7)
  local plan, x = sh.compile(model, { example = sh.zeros(2, 101) }), sh.randn(2, 101)
  local nan_input = x:clone()
  nan_input[1] = 0 / 0
  assert_close(plan(nan_input)[2], model(x)[2])
  assert_close(plan(x), model(x))
end

local function assert_rejected(text, model, options)
  options = options or {}
  options.example = options.example or sh.ones(1, 4)
  assert_fails(text, sh.compile, model, options)
end

function tests.test_unsupported_code_errors_name_line()
  local line = debug.getinfo(1, "l").currentline
  assert_rejected(("compile_test.lua:%d: "):format(line + 2), function(x)
    return x:sum():item() > 0 and x or -x
  end)
  assert_rejected(("compile_test.lua:%d: cannot compile cholesky"):format(line + 5), function(x)
    return ops.cholesky(x:narrow(2, 1, 1))
  end)
  assert_rejected("cannot compile nonzero", function(x)
    return x + x:lt(0):nonzero():numel()
  end)
  local accumulator = sh.zeros(1, 4)
  assert_rejected("name it in `state`", function(x)
    return accumulator:add_(x)
  end)
end

function tests.test_batch_dependence_is_rejected()
  local function center(x)
    return x - x:mean(1)
  end
  assert_rejected("depends on the rest of the batch", center, { max_batch = 2 })
  assert_rejected("depends on the rest of the batch", function(x)
    return x / #x
  end, { max_batch = 2 })
  assert_rejected("depends on the rest of the batch", function(x)
    return center(x) + sh.rand_like(x)
  end, { max_batch = 2 })
  assert_rejected("fails on a batch of 2", function(x)
    return x:view(1, 4)
  end, { max_batch = 2 })
  assert_rejected("[1, 4] for one row and [1, 8] for a batch of 2", function(x)
    return x:view(1, -1)
  end, { max_batch = 2 })
  local x = sh.randn(5, 4)
  assert_close(sh.compile(center, { example = sh.zeros(5, 4), batch_dims = false })(x), center(x))
end

function tests.test_invalid_options_are_rejected()
  assert_fails("compile: model", sh.compile, 3, {})
  assert_fails("compile: example", sh.compile, sh.relu)
  assert_rejected('did you mean "max_batch"', sh.relu, { maxbatch = 2 })
  assert_rejected("max_batch", sh.relu, { max_batch = 1 << 40 })
  assert_rejected("one name per input", sh.relu, { input_names = { "a", "b" } })
  assert_rejected("all different", sh.relu, { input_names = { "a" }, output_names = { "a" } })
  assert_rejected("unknown output", sh.relu, { state = { input1 = "h" } })
  assert_rejected("unknown input or output", sh.relu, { batch_dims = { x = 1 } })
  assert_rejected("no dimension 3", sh.relu, { batch_dims = 3 })
  assert_rejected("cannot feed", sh.sum, { state = { input1 = "output1" } })
  assert_rejected(
    "no batch in dimension 1",
    sh.neg,
    { batch_dims = { output1 = 1, input1 = false }, example = sh.ones(2, 4) }
  )
  assert_rejected("not empty", sh.relu, { example = sh.zeros(0, 4) })
  assert_rejected(
    "2 rows in input1 but 3 in input2",
    sh.add,
    { example = { sh.zeros(2, 1), sh.zeros(3, 1) } }
  )
  assert_rejected("the model's results", function()
    return "text"
  end)
end

function tests.test_invalid_calls_are_rejected()
  local plan = sh.compile(sh.relu, { example = sh.zeros(2, 4) })
  assert_fails("expected 1 input (input1: float32 [batch, 4]), got 0", plan)
  assert_fails("expected input1: float32 [batch, 4]", plan, sh.zeros(4))
  assert_fails("expected shape [1, 4], got [1, 5]", plan, sh.zeros(1, 5))
  assert_fails("a batch of 1 to 2", plan, sh.zeros(3, 4))
  assert_fails("methods are called with a colon", plan.reset)
  assert_rejected("cannot be traced", plan)
end

function tests.test_plan_bytes_round_trip()
  local model, x = create_mlp(0.9, 40, 30, 2), sh.randn(1, 40)
  local plan = sh.compile(model, { example = x })
  local bytes = plans.to_bytes(plan)
  lu.assertEquals({ #bytes, bytes:sub(1, #plans.MAGIC) }, { plan.size, plans.MAGIC })
  lu.assertEquals(plans.to_bytes(sh.compile(model, { example = x })), bytes)
  support.assert_same(plans.from_bytes(bytes)(x), plan(x))
  assert_fails("truncated", plans.from_bytes, bytes:sub(1, -2))
  assert_fails("checksum", plans.from_bytes, bytes:sub(1, -2) .. "?")
  lu.assertEquals({ plans.is_plan(plan), plans.is_plan(x), plans.is_plan {} }, { true, false, false })
end

function tests.test_latency_statistics_are_ordered()
  local median, times = sh.compile(sh.tanh, { example = sh.zeros(1, 9999) }):latency { seconds = 0.01 }
  lu.assertTrue(times.runs >= 1 and median == times.median)
  lu.assertTrue(times.best <= median and median <= times.p99 and times.p99 <= times.worst and times.worst > 0)
end

return tests
