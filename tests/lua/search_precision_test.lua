-- The precision that `sh.Search` selects for each layer, with latencies from a cost model.
local Frontier = require "shears.search.frontier"
local LatencyBenchmark = require "shears.distill.latency"
local helpers = require "distill_helpers"
local lu = require "luaunit"
local plans = require "shears.compile.plan"
local scope_guard = require "shears.base.scope_guard"
local sh = require "shears"
local temp_directory = require "temp_directory"

local nn = sh.nn

local INT8_SPEEDUP, DYNAMIC_SCALE_COST = 4, 100

local compile, has_static_scales = LatencyBenchmark.compile, setmetatable({}, { __mode = "k" })

local function compile_and_record_scales(bench, model, ...)
  local plan = compile(bench, model, ...)
  has_static_scales[plan] = model.activation_quantizers ~= nil
  return plan
end

-- A layer costs its nonzero weights. In int8 they cost a quarter, plus the cost of finding a
-- dynamic scale, so a layer of under 133 weights is faster in float32.
local function compute_layer_costs(plan)
  local costs = {}
  for _, step in ipairs(plans.describe(plan).steps) do
    local matrix = step.matrix
    if matrix then
      local int8_cost = matrix.nonzeros / INT8_SPEEDUP + (has_static_scales[plan] and 0 or DYNAMIC_SCALE_COST)
      costs[matrix.name] = matrix.dtype == "int8" and int8_cost or matrix.nonzeros
    end
  end
  return costs
end

local function compute_cost(plan)
  local total = 0
  for _, cost in pairs(compute_layer_costs(plan)) do
    total = total + cost
  end
  return total
end

local function list_dtypes(plan)
  local dtypes = {}
  for _, step in ipairs(plans.describe(plan).steps) do
    dtypes[#dtypes + 1] = step.matrix and step.matrix.dtype
  end
  return table.concat(dtypes, " ")
end

-- Returns the report and the plan.
local function search(model, data, options, prune)
  local directory <close> = temp_directory.create()
  options.model, options.output = directory:path "m.onnx", directory:path "out.plan"
  options.calibration, options.steps = { directory:path "log.npy" }, 0
  sh.save(model, options.model, { example = data:narrow(1, 1, 1) })
  sh.save(data, options.calibration[1])
  local restore <close> = scope_guard.new()
  restore:set(LatencyBenchmark, "compile", compile_and_record_scales)
  restore:set(LatencyBenchmark, "measure_latency", compute_cost)
  restore:set(LatencyBenchmark, "profile_layers", compute_layer_costs)
  local report = sh.Search(options):run(prune or sh.distill)
  return report, report.output and sh.load(options.output)
end

-- The layers have 256, 1024 and 96 weights.
local function create_policy()
  sh.manual_seed(1)
  return helpers.create_policy(32), sh.randn(200, 8)
end

-- The first input is large and unused, so the first layer's other inputs round to a few levels.
local function create_sensitive_policy()
  local model, data = create_policy()
  model[1].weight:detach():narrow(2, 1, 1):zero_()
  data:narrow(2, 1, 1):mul_(200)
  return model, data
end

-- The layers have 288, 576 and 512 weights.
local function create_cnn()
  sh.manual_seed(1)
  local model = nn.Sequential {
    nn.Conv2d(4, 8, 3, { padding = 1 }),
    nn.ReLU(),
    nn.Conv2d(8, 8, 3, { padding = 1 }),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(128, 4),
  }
  return model, sh.randn(200, 4, 4, 4)
end

local tests = {}

function tests.test_small_layer_stays_float32()
  local model, data = create_policy()
  local report, plan = search(model, data, { speedup = 2 })
  lu.assertEquals({ list_dtypes(plan), #report.candidates }, { "int8 int8 float32", 1 })
  lu.assertAlmostEquals(report.speedup, 1376 / (164 + 356 + 96), 0.02)
end

function tests.test_sensitive_layer_stays_float32()
  local model, data = create_sensitive_policy()
  local report, plan = search(model, data, { speedup = 1.5 })
  lu.assertEquals(list_dtypes(plan), "float32 int8 float32")
  lu.assertTrue(report.error.max < 0.02)
end

function tests.test_excluded_layer_stays_float32()
  local model, data = create_policy()
  lu.assertEquals(
    list_dtypes(select(2, search(model, data, { speedup = 1.5, exclude = { "0.*" } }))),
    "float32 int8 float32"
  )
end

function tests.test_sparsity_and_explicit_precision_select_nothing()
  local model, data = create_policy()
  for expected, options in pairs {
    ["float32 float32 float32"] = { sparsity = 0.5 },
    ["int8 int8 int8"] = { speedup = 1.5, precision = "int8" },
  } do
    lu.assertEquals(list_dtypes(select(2, search(model, data, options))), expected)
  end
end

function tests.test_pruned_layer_returns_to_float32_before_training()
  local model, data = create_policy()
  local precision
  local function prune(student, attempt)
    precision = attempt.precision
    sh.distill(student, attempt)
  end
  local report, plan = search(model, data, { speedup = 4, pattern = "unstructured" }, prune)
  lu.assertTrue(report.goal.met)
  lu.assertStrContains(list_dtypes(plan), "float32 float32$", true)
  for _, step in ipairs(plans.describe(plan).steps) do
    if step.matrix then
      lu.assertEquals(step.matrix.dtype, precision[step.matrix.name] or "float32")
    end
  end
end

function tests.test_max_error_is_at_least_as_fast_as_dense_int8()
  local model, data = create_policy()
  local function ruin(student)
    sh.Pruner(student, { sparsity = 0.9 }):finish()
  end
  local report, plan = search(model, data, { max_error = 0.05, pattern = "unstructured" }, ruin)
  lu.assertEquals({ report.goal.met, report.candidates[1].chosen }, { true, true })
  lu.assertEquals(list_dtypes(plan), "int8 int8 float32")
end

function tests.test_max_error_below_rounding_error_keeps_float32()
  local model, data = create_policy()
  local report = search(model, data, { max_error = 1e-4, pattern = "2:4" })
  lu.assertNotStrContains(tostring(report), "int8")
end

function tests.test_check_receives_rounding_and_can_reject_it()
  local directory <close> = temp_directory.create()
  local model, data = create_policy()
  local script = directory:path "check.lua"
  local file = assert(io.open(script, "w"))
  -- A linear layer's output is affine in its input, unless that is rounded.
  file:write [[
    local sh = require "shears"
    local model, x = sh.load(arg[1]), sh.randn(50, 8)
    local deviation = model(x) + model(-x) - 2 * model(0 * x) + model(2 * x + 1) - 2 * model(x + 1) + model(0 * x + 1)
    os.exit(deviation:abs():max():item() < 1e-4)
  ]]
  file:close()
  model[2], model[4] = nn.Identity(), nn.Identity()
  local check = ("'%s' run '%s' {}"):format(arg[-2], script)
  local report, plan = search(model, data, { speedup = 1.5, pattern = "unstructured", check = check })
  lu.assertEquals({ report.goal.met, report.candidates[1].passed }, { true, false })
  lu.assertEquals(list_dtypes(plan), "float32 float32 float32")
end

function tests.test_block_patterns_follow_the_kernels()
  local function list_patterns(precision, model, data)
    local patterns = {}
    local restore <close> = scope_guard.new()
    restore:set(Frontier, "measure", function(_, pattern)
      table.insert(patterns, pattern)
      return { pattern = pattern, max_speedup = 1, groups = {} }
    end)
    search(model, data, { speedup = 10, precision = precision })
    return table.concat(patterns, " ")
  end
  lu.assertEquals(list_patterns("float32", create_policy()), "unstructured 16x1 channel")
  lu.assertEquals(list_patterns(nil, create_policy()), "unstructured 16x4 channel")
  lu.assertEquals(list_patterns(nil, create_cnn()), "unstructured 1x4 4x4 channel")
end

function tests.test_convolutions_get_static_scales_where_faster()
  local model, data = create_cnn()
  local report, plan = search(model, data, { speedup = 3 })
  lu.assertAlmostEquals(report.speedup, INT8_SPEEDUP, 0.1)
  lu.assertStrContains(table.concat(report.notes), "static activation scales")
  local x = sh.randn(1, 4, 4, 4)
  lu.assertTrue(helpers.relative_error(plan(x), model(x)) < 0.05)
end

function tests.test_resumed_search_writes_the_same_static_plan()
  local directory <close> = temp_directory.create()
  local model, data = create_cnn()
  local bytes = {}
  for index, prune in ipairs { sh.distill, error } do
    local options = { sparsity = 0.5, precision = "int8", checkpoint = directory:path "run.shears" }
    local report, plan = search(model, data, options, prune)
    lu.assertStrContains(table.concat(report.notes), "static activation scales")
    bytes[index] = plans.to_bytes(plan)
  end
  lu.assertTrue(bytes[1] == bytes[2])
end

-- One scale cannot cover images whose magnitudes span a factor of a million; the output is normalized.
function tests.test_convolutions_keep_dynamic_scales_where_static_ones_hurt()
  local _, data = create_cnn()
  local model = nn.Sequential {
    nn.Conv2d(4, 16, 3, { bias = false, padding = 1 }),
    nn.Flatten(),
    nn.LayerNorm(256, { eps = 1e-20 }),
    nn.Linear(256, 4),
  }
  local report = search(model, data * (sh.rand(200, 1, 1, 1) * 14):exp(), { speedup = 2 })
  lu.assertNotStrContains(table.concat(report.notes), "static")
  lu.assertTrue(report.goal.met and report.error.max < 0.03)
end

return tests
