-- A batch through an imported graph equals a loop over its rows. The loop runs each row at the file's own shape,
-- which tests/parity compares with ONNX Runtime.
local RULES = require "shears.onnx.batching_rules"
local arrays = require "shears.base.arrays"
local batching = require "shears.import.batching"
local lu = require "luaunit"
local maps = require "shears.base.maps"
local onnx_files = require "onnx_files"
local random_graphs = require "onnx_random_graphs"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local tests = {}

local encode_model, integers = onnx_files.make_file, onnx_files.make_int64

local function load(bytes)
  local directory <close> = temp_directory.create { ["m.onnx"] = bytes }
  return sh.load(directory:path "m.onnx")
end

---Calls `body`, and returns the number of nodes that looped over the rows, followed by its result.
local function count_loops(body, ...)
  local map_rows, loop_count = batching.map_rows, 0
  batching.map_rows = function(...)
    loop_count = loop_count + 1
    return map_rows(...)
  end
  local ok, result = pcall(body, ...)
  batching.map_rows = map_rows
  assert(ok, result)
  return loop_count, result
end

local function sum_floats(results)
  local total = sh.zeros {}
  for _, result in ipairs(results) do
    total = result:is_floating_point() and total + result:sin():sum() or total
  end
  return total
end

local function compute_gradient(results, input)
  local loss = sum_floats(results)
  input.grad = nil
  if loss.requires_grad then
    loss:backward()
  end
  return (input.grad or sh.zeros(input.shape)):nan_to_num(0, 0, 0)
end

local function check_random_graph(seed, op_type)
  local bytes, shape = random_graphs.create(seed, op_type)
  local model, row_count = load(bytes), 2 + seed % 2 -- as the sizes are, so that a wrong axis goes undetected by shape
  local graph, input = model.forward, sh.randn { row_count, table.unpack(shape) }
  input.requires_grad = true
  local loop_count, actual = count_loops(graph.run_rows, graph, model, { input }, { true })
  local rows, expected = {}, {}
  for row = 1, row_count do
    rows[row] = graph:run_nodes(model, { input[row] })
  end
  for index, result in ipairs(actual) do
    expected[index] = sh.stack(arrays.pluck(rows, index)):to(graph.interface.outputs[index].dtype)
    lu.assertEquals(result.dtype, expected[index].dtype)
    support.assert_close(result:float():nan_to_num(7), expected[index]:float():nan_to_num(7), 1e-3)
  end
  support.assert_close(compute_gradient(actual, input), compute_gradient(expected, input), 1e-2)
  return loop_count
end

function tests.test_batch_equals_loop_over_rows()
  local failures, seed, graph_count = {}, 0, tonumber(os.getenv "SHEARS_GRAPHS_PER_RULE") or 2
  for _, op_type in ipairs(maps.sorted_keys(RULES)) do
    if not random_graphs.IS_RANDOM[op_type] then
      for _ = 1, graph_count do
        seed = seed + 1
        local ok, result = pcall(check_random_graph, seed, op_type)
        if result ~= 0 then
          failures[#failures + 1] = ("%s with seed %d: %s"):format(
            op_type,
            seed,
            ok and "it looped" or result
          )
        end
      end
    end
  end
  lu.assertEquals(table.concat(failures, "\n"), "")
end

function tests.test_rare_condition_does_not_mix_rows()
  local segments = load(encode_model({ { "x", { 1, 4 }, "int64" } }, {
    { "Gather", "x zero", "tokens" },
    { "Equal", "tokens separator", "is_separator" },
    { "Cast", "is_separator", "increments", to = 7 },
    { "CumSum", "increments zero", "segments" },
    { "Unsqueeze", "segments axes", "y" },
  }, { zero = integers(0), separator = integers(102), axes = integers { 0 } }))
  support.assert_same(
    segments(integers { { 5, 102, 7, 8 }, { 5, 6, 7, 8 }, { 5, 6, 102, 8 } }),
    integers { { 0, 1, 1, 1 }, { 0, 0, 0, 0 }, { 0, 0, 1, 1 } }
  )
  local limiter = load(encode_model({ { "x", { 1, 2 } }, { "speed", { 1 } } }, {
    { "Greater", "speed limit", "is_over" },
    { "Where", "is_over zero x", "y" },
  }, { limit = sh.tensor(10), zero = sh.tensor(0) }))
  support.assert_same(limiter(sh.tensor { { 1, 2 }, { 3, 4 } }, sh.tensor { 20, 5 }), { { 0, 0 }, { 3, 4 } })
end

function tests.test_each_row_draws_its_own_random_numbers()
  local weights = { half = sh.full({ 1, 64 }, 0.5), ratio = sh.tensor(0.5), is_training = sh.tensor(true) }
  for op_type in pairs(random_graphs.IS_RANDOM) do
    local inputs = op_type == "Dropout" and "half ratio is_training" or "half"
    local node = { op_type, inputs, "noise", sample_size = op_type == "Multinomial" and 64 or nil }
    if op_type == "RandomNormal" or op_type == "RandomUniform" then
      node[2], node.shape = "", { 1, 64 }
    end
    local nodes = { node, { "Cast", "noise", "floats", to = 1 }, { "Add", "x floats", "y" } }
    local loop_count, y =
      count_loops(load(encode_model({ { "x", { 1, 64 } } }, nodes, weights)), sh.zeros(2, 64))
    lu.assertEquals({ loop_count, y:size(1), y[1]:equal(y[2]) }, { 0, 2, false }, op_type)
  end
end

function tests.test_rows_may_differ_in_shape_between_nodes()
  local nodes = { { "NonZero", "x", "indices" }, { "ReduceSum", "indices", "y" } }
  local x = sh.tensor { { 0, 1, 1 }, { 0, 0, 5 }, { 0, 0, 0 } }
  support.assert_same(load(encode_model({ { "x", { 1, 3 } } }, nodes))(x), integers { { 3 }, { 2 }, { 0 } })
  local message =
    "indices: expected one shape for all rows of a batch, got [2, 2] for row 1 and [2, 1] for row 2"
  support.assert_fails(message, load(encode_model({ { "x", { 1, 3 } } }, nodes, {}, "indices")), x)
end

function tests.test_if_selects_a_branch_per_row()
  local function create_model(source)
    local branches = {}
    for index, op_type in ipairs { "Neg", "Relu" } do
      branches[index] = onnx_files.make_graph({}, { { op_type, "x", "z" } }, {}, "z")
    end
    return load(encode_model({ { "x", { 1, 2 } } }, {
      { source, "x", "total" },
      { "Cast", "total", "value", to = 1 },
      { "Greater", "value one", "condition" },
      { "If", "condition", "y", then_branch = branches[1], else_branch = branches[2] },
    }, { one = sh.tensor(1) }))
  end
  local x = sh.tensor { { 1, 2 }, { 1, -2 } }
  local loop_count, y = count_loops(create_model "ReduceSum", x)
  lu.assertEquals({ loop_count, y:tolist() }, { 1, { { -1, -2 }, { 1, 0 } } })
  loop_count, y = count_loops(create_model "Size", x)
  lu.assertEquals({ loop_count, y:tolist() }, { 0, { { -1, -2 }, { -1, 2 } } })
end

function tests.test_run_rows_shares_unbatched_inputs_and_stacks_every_result()
  local nodes = { { "Mul", "x gain", "y" }, { "Neg", "gain", "z" } }
  local model = load(encode_model({ { "x", { 2 } }, { "gain", { 2 } } }, nodes, {}, "y z"))
  local function run_rows(x)
    return model.forward:run_rows(model, { x, sh.tensor { 1, 10 } }, { true, false })
  end
  local results = run_rows(sh.tensor { { 1, 2 }, { 3, 4 } })
  lu.assertEquals(
    { results[1]:tolist(), results[2]:tolist() },
    { { { 1, 20 }, { 3, 40 } }, { { -1, -10 }, { -1, -10 } } }
  )
  results = run_rows(sh.tensor { { 1, 2 } })
  lu.assertEquals({ results[1]:tolist(), results[2]:tolist() }, { { { 1, 20 } }, { { -1, -10 } } })
  support.assert_fails("x: expected 1 or more rows in dimension 1", run_rows, sh.zeros(0, 2))
end

function tests.test_layers_receive_the_batch_in_their_own_layout()
  local model = load(encode_model({ { "x", { 1, 2, 4 } } }, {
    { "Conv", "x conv.weight", "features" },
    { "Relu", "features", "active" },
    { "Flatten", "active", "flat" },
    { "MatMul", "flat head.weight", "y" },
  }, { ["conv.weight"] = sh.randn(3, 2, 3), ["head.weight"] = sh.randn(6, 2) }))
  local shapes = {}
  for _, layer in ipairs { model.conv, model.head } do
    layer:register_forward_pre_hook(function(_, args)
      shapes[#shapes + 1] = tostring(args[1].shape)
    end)
  end
  model(sh.randn(5, 2, 4))
  lu.assertEquals(shapes, { "[5, 2, 4]", "[5, 6]" })
end

function tests.test_trace_at_one_row_runs_any_batch()
  for seed, op_type in ipairs(maps.sorted_keys(RULES)) do
    if
      not random_graphs.IS_RANDOM[op_type] and seed % (tonumber(os.getenv "SHEARS_TRACE_STRIDE") or 6) == 0
    then
      local bytes, shape = random_graphs.create(seed, op_type)
      local model = load(bytes)
      local function run_rows(x)
        return model.forward:run_rows(
          model,
          { x:unflatten(2, { 1, -1 }):reshape { -1, table.unpack(shape) } },
          { true }
        )[1]
      end
      local traced = sh.trace(run_rows, { example = sh.randn(1, arrays.product(shape)) })
      local x = sh.randn(4, arrays.product(shape))
      support.assert_close(traced(x):float():nan_to_num(7), run_rows(x):float():nan_to_num(7), 1e-3)
    end
  end
end

return tests
