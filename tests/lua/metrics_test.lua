-- The error metric of each output: its inference, its value, and the values that it is measured at.
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local nn = sh.nn

local tests = {}

-- The heads of two identity layers, of which the second has the gains `gains`.
local function create_pair(head, gains)
  local Model = nn.Module:extend "Model"
  function Model:init(weight)
    self.layer = nn.Linear(#weight, #weight, false)
    self.layer.weight = weight
  end
  function Model:forward(x, ...)
    return head(self.layer(x), x, ...)
  end
  return Model(sh.eye(#gains)), Model(sh.tensor(gains):diag())
end

local function measure(head, gains, data, options)
  local dense, model = create_pair(head, gains)
  options = options or {}
  options.baseline, options.data = dense, data
  return sh.report(model, options).error
end

local function assert_metric(entry, metric, expected)
  lu.assertEquals(entry.metric, metric)
  lu.assertAlmostEquals(entry.error, expected, 1e-5)
end

local function identity(y)
  return y
end

-- With the gains (0, 1), the logits (ln 3, 0) become (0, 0): from (3/4, 1/4) to (1/2, 1/2).
local LOGITS = sh.tensor { { math.log(3), 0 } }
local DIVERGENCE = 0.75 * math.log(1.5) + 0.25 * math.log(0.5)

function tests.test_probabilities_and_logits_get_kl()
  for _, name in ipairs { "softmax", "log_softmax" } do
    local function head(y)
      return y[name](y, 2)
    end
    assert_metric(measure(head, { 0, 1 }, LOGITS).metrics[1], "kl", DIVERGENCE)
  end
  assert_metric(
    measure(identity, { 0, 1 }, LOGITS, { output_names = { "logits" } }).metrics[1],
    "kl",
    DIVERGENCE
  )
  assert_metric(measure(identity, { 0, 1 }, LOGITS).metrics[1], "l2", 1)
end

function tests.test_masked_entries_do_not_count()
  for _, fill in ipairs { -1e9, -math.huge } do
    local function head(y, x)
      return y:masked_fill(x:gt(5), fill)
    end
    local result = measure(head, { 0, 1, 0 }, sh.tensor { { math.log(3), 0, 9 } })
    assert_metric(result.metrics[1], "kl", DIVERGENCE)
    lu.assertAlmostEquals(result.overall, 1, 1e-6)
  end
end

function tests.test_embeddings_get_cosine_without_padded_positions()
  local tokens = sh.tensor { { { 1, 1 }, { 5, 0 } } }
  local names = { input_names = { "x", "attention_mask" }, output_names = { "embeddings" } }
  local result = measure(identity, { 0, 1 }, { tokens, sh.tensor({ { 1, 0 } }, "int64") }, names)
  assert_metric(result.metrics[1], "cosine", 1 - math.sqrt(0.5))
end

function tests.test_argmax_is_measured_before_it()
  local data = sh.tensor { { 2, 1 }, { 1, 2 }, { 9, 1 }, { 0, 1 } } -- a gain of 0.25 changes only the first row
  local function head(y)
    return y:argmax(2)
  end
  assert_metric(measure(head, { 0.25, 1 }, data).metrics[1], "top1", 0.25)
end

function tests.test_sampling_dilutes_nothing()
  local function add_noise(y)
    return (y + sh.randn(y.shape) * 1000):tanh()
  end
  local result = measure(add_noise, { 0, 1 }, sh.tensor { { 3, 4 } })
  assert_metric(result.metrics[1], "l2", 0.6)
  lu.assertAlmostEquals(result.overall, 0.6, 1e-6)
  local function sample(y)
    return y:softmax(2):multinomial(1)
  end
  assert_metric(measure(sample, { 0, 1 }, LOGITS).metrics[1], "kl", DIVERGENCE)
end

function tests.test_goal_applies_to_worst_output()
  local function head(y)
    return y:narrow(2, 1, 1), y:narrow(2, 2, 1)
  end
  local result = measure(head, { 0.6, 1 }, sh.tensor { { 1, 1000 } })
  lu.assertAlmostEquals(result.max, 0.4, 1e-6)
  lu.assertAlmostEquals(result.overall, 0.4 / 1000, 1e-6)
  lu.assertFalse(result.ruined)
  lu.assertTrue(measure(head, { 0, 1 }, sh.tensor { { 1, 1000 } }).ruined)
end

function tests.test_option_overrides_metric()
  local data = sh.tensor { { 2, 1 }, { 1, 2 } }
  assert_metric(measure(identity, { 0, 1 }, data, { metric = "top1" }).metrics[1], "top1", 0.5)
  assert_metric(
    measure(identity, { 0, 1 }, LOGITS, { metric = { output1 = "kl" } }).metrics[1],
    "kl",
    DIVERGENCE
  )
  support.assert_fails("unknown metric", measure, identity, { 0, 1 }, data, { metric = "l3" })
  support.assert_fails("unknown output", measure, identity, { 0, 1 }, data, { metric = { y = "l2" } })
  support.assert_fails("has one; use l2", measure, identity, { 2 }, sh.ones(2, 1), { metric = "cosine" })
end

function tests.test_distillation_trains_heads_behind_argmax_and_sampling()
  local Agent = nn.Module:extend "Agent"
  function Agent:init()
    self.body = nn.Sequential { nn.Linear(8, 32), nn.Tanh() }
    self.choice, self.mean, self.unused = nn.Linear(32, 3), nn.Linear(32, 2), nn.Linear(32, 2)
  end
  function Agent:forward(x)
    local features = self.body(x)
    local mean = self.mean(features)
    return self.choice(features):argmax(2), mean + sh.randn(mean.shape)
  end
  sh.manual_seed(1)
  local dense, log = Agent(), sh.randn(1000, 8)
  local one_shot = sh.distill(sh.deepcopy(dense), { data = log, sparsity = 0.5, steps = 0 })
  local result = sh.distill(dense, { data = log, sparsity = 0.5, steps = 200 })
  lu.assertEquals(
    { result.stage, result.metrics[1].metric, result.metrics[2].metric },
    { "distillation", "top1", "l2" }
  )
  lu.assertTrue(result.error < one_shot.error)
  lu.assertAlmostEquals(sh.sparsity(dense), 0.5, 0.003)
end

return tests
