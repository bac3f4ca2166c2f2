-- The selections of `sh.Search`, with latencies from a cost model.
local LatencyBenchmark = require "shears.distill.latency"
local helpers = require "distill_helpers"
local lu = require "luaunit"
local plans = require "shears.compile.plan"
local sh = require "shears"
local temp_directory = require "temp_directory"

local tests = {}

local WIDTH = 32
local WEIGHTS = 8 * WIDTH + WIDTH * WIDTH + WIDTH * 3

local function count_weights(plan)
  local total, nonzeros = 0, 0
  for _, step in ipairs(plans.describe(plan).steps) do
    if step.matrix then
      total, nonzeros = total + step.matrix.rows * step.matrix.columns, nonzeros + step.matrix.nonzeros
    end
  end
  return total, nonzeros
end

local function get_dense_cost(plan)
  return (count_weights(plan))
end

local function get_sparse_cost(plan)
  return select(2, count_weights(plan))
end

local function create_policy_directory()
  sh.manual_seed(1)
  local directory = temp_directory.create()
  sh.save(helpers.create_policy(WIDTH), directory:path "m.onnx", { example = sh.zeros(1, 8) })
  sh.save(sh.randn(100, 8), directory:path "log.npy")
  return directory
end

local function prune(model, attempt)
  sh.distill(model, attempt)
end

-- Returns the report, and what was written, if anything.
local function search(measure_latency, options, custom_prune)
  local directory <close> = create_policy_directory()
  options.model, options.output = directory:path "m.onnx", directory:path(options.output)
  if options.calibration == false then
    options.calibration = nil
  else
    options.calibration, options.steps = { directory:path "log.npy" }, 0
  end
  local clock = LatencyBenchmark.measure_latency
  LatencyBenchmark.measure_latency = measure_latency
  local is_ok, report = pcall(function()
    return sh.Search(options):run(custom_prune or prune)
  end)
  LatencyBenchmark.measure_latency = clock
  assert(is_ok, report)
  local file <close> = io.open(options.output)
  return report, file and sh.load(options.output)
end

function tests.test_speedup_for_onnx_removes_channels()
  local report, model = search(get_dense_cost, { output = "out.onnx", speedup = 2 })
  local weights = get_dense_cost(sh.compile(model))
  lu.assertEquals({ report.goal.met, (sh.sparsity(model)), model(sh.zeros(2, 8)).shape[2] }, { true, 0, 3 })
  lu.assertAlmostEquals(report.speedup, WEIGHTS / weights, 1e-9)
  -- It aims 8% above the goal, and selects the least sparse configuration that reaches that.
  lu.assertTrue(report.speedup >= 2.16 and report.speedup < 2.5, report.speedup)
end

function tests.test_speedup_for_plan_selects_fastest_pattern()
  local report, plan = search(get_dense_cost, { output = "out.plan", speedup = 2 })
  lu.assertEquals(report.candidates[#report.candidates].pattern, "channel")
  lu.assertTrue(get_dense_cost(plan) <= WEIGHTS / 2)
  plan = select(2, search(get_sparse_cost, { output = "out.plan", speedup = 2, pattern = "unstructured" }))
  lu.assertEquals(get_dense_cost(plan), WEIGHTS)
  lu.assertAlmostEquals(WEIGHTS / get_sparse_cost(plan), 2.16, 0.03)
end

function tests.test_speedup_counts_gain_of_precision()
  local function get_cost(plan)
    return get_sparse_cost(plan) / (plan:explain():find "%(int8%)" and 2 or 1)
  end
  for _, pattern in ipairs { "unstructured", "2:4", "channel" } do
    local report =
      search(get_cost, { output = "out.plan", speedup = 1.9, precision = "int8", pattern = pattern })
    lu.assertEquals({ report.goal.met, #report.candidates, report.candidates[1].sparsity }, { true, 1, 0 })
  end
  local options = { output = "out.plan", speedup = 4, precision = "int8", pattern = "unstructured" }
  lu.assertAlmostEquals(WEIGHTS / get_sparse_cost(select(2, search(get_cost, options))), 2.16, 0.03)
end

function tests.test_warns_of_magnitude_pruning_only_if_weights_are_pruned()
  local function get_cost(plan)
    return get_sparse_cost(plan) / (plan:explain():find "%(int8%)" and 2 or 1)
  end
  for speedup, is_pruned in pairs { [1.9] = false, [4] = true } do -- int8 alone gives 2
    local options = { output = "out.plan", speedup = speedup, precision = "int8", calibration = false }
    local report = search(get_cost, options, function(model, attempt)
      sh.Pruner(model, attempt.prune):finish()
    end)
    local warnings = table.concat(report.warnings, "\n")
    lu.assertEquals(warnings:find "pruned by magnitude" ~= nil, is_pruned)
  end
end

function tests.test_speedup_unreachable_reports_maximum()
  -- 2:4 halves the two inner layers: 1376 / (1376 - 640).
  local report, written = search(get_sparse_cost, { output = "out.plan", speedup = 2, pattern = "2:4" })
  lu.assertStrContains(report.goal.shortfall, "the highest measured speed-up is 1.87x, with the pattern 2:4")
  lu.assertEquals({ report.goal.met, written }, { false })
end

function tests.test_speedup_retries_with_higher_target()
  local function underprune(model, attempt)
    for _, group in ipairs(attempt.prune.groups) do
      group.sparsity = group.sparsity * 0.85
    end
    prune(model, attempt)
  end
  local report =
    search(get_sparse_cost, { output = "o.plan", speedup = 2, pattern = "unstructured" }, underprune)
  local first, last = report.candidates[1], report.candidates[#report.candidates]
  lu.assertTrue(first.speedup < 2 and last.speedup >= 2 and last.chosen and report.goal.met)
  report = search(
    get_sparse_cost,
    { output = "o.plan", speedup = 2, pattern = "unstructured" },
    function() end
  )
  lu.assertStrContains(report.goal.shortfall, "the last candidate has 0.0% sparsity, 1.00x as fast")
end

function tests.test_max_error_selects_fastest_within_bound()
  local report = search(get_dense_cost, { output = "out.onnx", max_error = 0.3 })
  lu.assertTrue(report.goal.met and report.error.overall <= 0.3 and report.speedup > 1)
  for _, candidate in ipairs(report.candidates) do
    lu.assertTrue(candidate.error > 0.3 or candidate.speedup <= report.speedup)
  end
  lu.assertStrContains(report:html(), '<circle class="chosen"')
end

function tests.test_max_error_selects_sparsest_without_speedup()
  local report, plan = search(function()
    return 1
  end, { output = "out.plan", max_error = 0.3 })
  lu.assertTrue(report.goal.met and report.error.overall <= 0.3)
  lu.assertTrue(get_dense_cost(plan) == WEIGHTS and get_sparse_cost(plan) < WEIGHTS)
end

function tests.test_max_error_uses_held_out_rows_and_reports_shortfall()
  local options = { output = "out.onnx", max_error = 0.2, pattern = "unstructured" }
  local _, model = search(get_sparse_cost, options)
  local directory <close> = create_policy_directory()
  local held_out = sh.load(directory:path "log.npy"):narrow(1, 91, 10)
  lu.assertTrue(helpers.relative_error(model(held_out), sh.load(directory:path "m.onnx")(held_out)) <= 0.2)
  lu.assertTrue(sh.sparsity(model) > 0.1)
  local report, written = search(get_sparse_cost, { output = "o.onnx", max_error = 1e-9, pattern = "2:4" })
  lu.assertStrContains(report.goal.shortfall, "the closest candidate has")
  lu.assertNil(written)
end

function tests.test_check_failing_every_candidate_runs_on_dense_model()
  local report, written = search(get_sparse_cost, { output = "o.onnx", sparsity = 0.5, check = "false" })
  lu.assertStrContains(report.goal.shortfall, "for the dense model too")
  lu.assertEquals({ #report.candidates, written }, { 5 })
end

return tests
