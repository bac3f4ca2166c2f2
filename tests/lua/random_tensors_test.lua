-- Random tensors follow their distributions and their seed. Tolerances are about five standard errors.
local lu = require "luaunit"
local sh = require "shears"

local COUNT = 40000

local function assert_moments(values, mean, deviation)
  local tolerance = 5 * deviation / math.sqrt(values:numel())
  lu.assertAlmostEquals(values:float():mean():item(), mean, tolerance)
  lu.assertAlmostEquals(values:float():std():item(), deviation, tolerance)
end

local function assert_frequencies(indices, expected)
  local frequencies = indices:flatten():bincount { minlength = #expected } / indices:numel()
  lu.assertAlmostEquals(frequencies:tolist(), expected, 2.5 / math.sqrt(indices:numel()))
end

local tests = {}

function tests.test_uniform_matches_moments()
  sh.manual_seed(1)
  assert_moments(sh.rand(COUNT), 0.5, math.sqrt(1 / 12))
  assert_moments(sh.rand_like(sh.zeros(200, 200)), 0.5, math.sqrt(1 / 12))
  assert_moments(sh.zeros(COUNT):uniform_(-2, 4), 1, math.sqrt(3))
  lu.assertEquals(sh.zeros(100):uniform_(1, 1 + 2 ^ -23):amax():item(), 1)
end

function tests.test_normal_matches_moments()
  sh.manual_seed(1)
  assert_moments(sh.randn(200, 200), 0, 1)
  assert_moments(sh.zeros(COUNT):normal_(3, 2), 3, 2)
  assert_moments(sh.normal(3, 2, { COUNT }), 3, 2)
  assert_moments(sh.normal(sh.ones(COUNT), 0.5), 1, 0.5)
end

function tests.test_randint_matches_frequencies()
  sh.manual_seed(1)
  assert_frequencies(sh.randint(4, { COUNT }), { 0.25, 0.25, 0.25, 0.25 })
  assert_frequencies(sh.randint(-1, 1, { COUNT }) + 2, { 0, 0.5, 0.5 })
  assert_frequencies(sh.randint_like(sh.zeros(COUNT), 2):long(), { 0.5, 0.5 })
end

function tests.test_bernoulli_matches_frequencies()
  sh.manual_seed(1)
  assert_frequencies(sh.bernoulli(sh.full({ COUNT }, 0.2)):long(), { 0.8, 0.2 })
  assert_frequencies(sh.zeros(COUNT, { dtype = "int64" }):bernoulli_(), { 0.5, 0.5 })
  lu.assertEquals(sh.zeros(2):bernoulli_(sh.tensor { 1, 0 }):tolist(), { 1, 0 })
end

function tests.test_randperm_is_uniform_at_each_index()
  sh.manual_seed(1)
  lu.assertEquals(sh.randperm(100):sort():tolist(), sh.arange(100):tolist())
  local permutations = {}
  for i = 1, 3000 do
    permutations[i] = sh.randperm(3)
  end
  for _, column in ipairs(sh.stack(permutations):unbind(2)) do
    assert_frequencies(column, { 1 / 3, 1 / 3, 1 / 3 })
  end
end

function tests.test_multinomial_matches_weights()
  sh.manual_seed(1)
  local weights = sh.tensor { 1, 0, 3, 4, 0 }
  assert_frequencies(weights:multinomial(COUNT, true), { 1 / 8, 0, 3 / 8, 4 / 8, 0 })
  local samples = weights:expand(COUNT, 5):multinomial(3)
  assert_frequencies(samples:select(2, 1), { 1 / 8, 0, 3 / 8, 4 / 8, 0 })
  lu.assertEquals(samples:flatten():bincount():tolist(), { COUNT, 0, COUNT, COUNT })
end

function tests.test_factories_apply_shape_and_options()
  lu.assertEquals(
    { sh.randn(2, 3).shape, sh.randn({ 2, 3 }).shape, sh.rand({}).shape },
    { { 2, 3 }, { 2, 3 }, {} }
  )
  lu.assertEquals(sh.randn(2, { dtype = "float16" }).dtype, "float16")
  lu.assertEquals(sh.randn_like(sh.zeros(2, { dtype = "float64" })).dtype, "float64")
  lu.assertTrue(sh.randn(2, { requires_grad = true }).requires_grad)
end

function tests.test_generator_preserves_default_state()
  sh.manual_seed(5)
  local expected = sh.randn(9, { generator = sh.Generator(5) })
  lu.assertTrue(sh.randn(9):equal(expected))
end

function tests.test_manual_seed_reproduces_values()
  sh.manual_seed(5)
  local first, second = sh.randn(9), sh.randn(9)
  sh.manual_seed(5)
  lu.assertTrue(sh.randn(9):equal(first))
  lu.assertFalse(second:equal(first))
end

function tests.test_failed_call_preserves_random_state()
  local generator, parameter = sh.Generator(1), sh.zeros(3):requires_grad_()
  local generator_state, default_state = generator:get_state(), sh.get_rng_state()
  lu.assertErrorMsgContains("outside sh.no_grad", parameter.normal_, parameter, { generator = generator })
  lu.assertErrorMsgContains("outside sh.no_grad", parameter.normal_, parameter)
  lu.assertTrue(generator:get_state():equal(generator_state))
  lu.assertTrue(sh.get_rng_state():equal(default_state))
end

return tests
