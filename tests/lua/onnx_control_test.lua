-- The functions and loops of ONNX files: their limits, and what tests/parity cannot compare with ONNX Runtime.
local limits = require "shears.onnx.limits"
local lu = require "luaunit"
local onnx_files = require "onnx_files"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local tests = {}

local X, make_function = { { "x", { 1, 2 } } }, onnx_files.make_function

local function load(nodes, weights, functions)
  local graph = onnx_files.make_graph(X, nodes, weights)
  local directory <close> =
    temp_directory.create { ["m.onnx"] = onnx_files.encode_model(graph, 17, functions) }
  return sh.load(directory:path "m.onnx")
end

---Returns a Loop without a trip count from `input` to `output`. `nodes` compute "on" and "t" from "s".
local function make_loop(input, output, nodes)
  local ports = { { "i", {}, "int64" }, { "go", {}, "bool" }, { "s", { 1, 2 } } }
  return { "Loop", "_ yes " .. input, output, body = onnx_files.make_graph(ports, nodes, {}, "on t") }
end

local function with_limit(name, value, body)
  local saved = limits[name]
  limits[name] = value
  local ok, message = pcall(body)
  limits[name] = saved
  assert(ok, message)
end

function tests.test_recursive_function_is_rejected()
  local functions = { make_function("F", "a", { { "F", "a", "b", "local" } }, "b") }
  support.assert_fails("the limit of 32 nested calls", load, { { "F", "x", "y", "local" } }, {}, functions)
end

function tests.test_exponential_inlining_is_rejected()
  local functions = { make_function("F0", "a", {}, "a") }
  for level = 1, 30 do
    local callee = "F" .. level - 1
    functions[level + 1] =
      make_function("F" .. level, "a", { { callee, "a", "b", "local" }, { callee, "b", "c", "local" } }, "c")
  end
  with_limit("MAX_NODES", 1000, function()
    support.assert_fails(
      "exceed the limit of 1000 nodes",
      load,
      { { "F30", "x", "y", "local" } },
      {},
      functions
    )
  end)
end

function tests.test_unsupported_operators_in_functions_are_listed()
  local functions = { make_function("F", "a", { { "Det", "a", "b" }, { "Unique", "b", "c" } }, "c") }
  local _, message = pcall(load, { { "F", "x", "y", "local" } }, {}, functions)
  lu.assertStrMatches(message, ".*Det 'b': unsupported.*Unique 'c': unsupported.*")
end

function tests.test_nested_loops_share_one_limit()
  local inner = make_loop("s", "t", { { "Less", "i count", "on" }, { "Neg", "s", "t" } })
  local outer = make_loop("x", "y", { inner, { "Less", "i count", "on" } })
  local weights = { yes = sh.tensor(true), count = onnx_files.make_int64(20) }
  with_limit("MAX_LOOP_NODES", 1000, function()
    support.assert_fails("the limit of 1000 nodes", load({ outer }, weights), sh.ones(1, 2))
  end)
  support.assert_same(load({ outer }, weights)(sh.ones(1, 2)), { { -1, -1 } }) -- 21 * 21 negations
end

function tests.test_trip_count_that_depends_on_the_input_runs_per_row_and_does_not_compile()
  local body =
    { { "Add", "s s", "t" }, { "ReduceSum", "t", "sum", keepdims = 0 }, { "Less", "sum bound", "on" } }
  local model = load({ make_loop("x", "y", body) }, { yes = sh.tensor(true), bound = sh.tensor(20.0) })
  support.assert_same(model(sh.tensor { { 1, 2 }, { 5, 6 } }), { { 8, 16 }, { 10, 12 } })
  support.assert_fails("depends on the input", sh.compile, model, { example = sh.ones(1, 2) })
end

function tests.test_loop_survives_a_checkpoint()
  local body = { { "MatMul", "s w", "t" }, { "Less", "i count", "on" } }
  local weights =
    { yes = sh.tensor(true), count = onnx_files.make_int64(2), w = sh.tensor { { 2, 0 }, { 0, 3 } }:float() }
  local directory <close> = temp_directory.create()
  sh.save(load({ make_loop("x", "y", body) }, weights), directory:path "m.shears")
  sh.save(sh.load(directory:path "m.shears"), directory:path "m.onnx")
  support.assert_same(sh.load(directory:path "m.onnx")(sh.ones(1, 2)), { { 8, 27 } })
end

function tests.test_dynamic_dimension_that_a_scan_steps_along_is_not_a_batch()
  local ports = { { "s", {} }, { "row", {} } }
  local body = onnx_files.make_graph(ports, { { "Add", "s row", "t" } }, {}, "t t")
  for axis, expected in pairs { [0] = false, 1 } do
    local scan = { "Scan", "zero x", "last y", body = body, num_scan_inputs = 1 }
    scan.scan_input_axes, scan.scan_output_axes = { axis }, { axis }
    local graph = onnx_files.make_graph({ { "x", { "n", 3 } } }, { scan }, { zero = sh.zeros(1) })
    graph.output[1].type = graph.input[1].type
    local directory <close> = temp_directory.create { ["m.onnx"] = onnx_files.encode_model(graph) }
    lu.assertEquals(sh.load(directory:path "m.onnx").onnx_interface.inputs[1].batch_dim or false, expected)
  end
end

return tests
