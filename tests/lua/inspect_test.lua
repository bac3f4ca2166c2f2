-- `shears inspect` and `shears convert`, and the count of multiply-adds.
local core = require "shears.core"
local cost = require "shears.graph.cost"
local json = require "shears.base.json"
local lu = require "luaunit"
local sh = require "shears"
local summary = require "shears.report.summary"
local support = require "support"
local temp_directory = require "temp_directory"

local nn = sh.nn
local tests = {}

local function run_successfully(directory, command_line)
  local result = directory:shears(command_line)
  lu.assertEquals(result.status, 0, result.errors)
  return result
end

local function run_json(directory, command_line)
  return assert(core.parse_json(run_successfully(directory, command_line .. " --json").output))
end

local function assert_fields(actual, expected)
  for key, value in pairs(expected) do
    lu.assertEquals(actual[key], value, key)
  end
end

local function assert_exit_status(directory, status, cases)
  for command_line, part in pairs(cases) do
    local result = directory:shears(command_line)
    lu.assertEquals({ result.status, result.output }, { status, "" }, command_line)
    lu.assertStrContains(result.errors, part)
  end
end

-- 4 x 8 weights, 24 of them pruned, and then 8 x 2.
local function create_pruned_model()
  sh.manual_seed(1)
  local model = nn.Sequential { nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2) }
  sh.prune.l1_unstructured(model[1], "weight", 0.75)
  return model
end

function tests.test_inspect_counts_multiply_adds_per_layer()
  for _, case in ipairs {
    { nn.Linear(3, 5), { 2, 7, 3 }, 2 * 7 * 3 * 5 },
    { nn.Conv1d(2, 4, 3, { stride = 2 }), { 1, 2, 9 }, 4 * (4 * 2 * 3) },
    { nn.Conv2d(4, 6, 3, { groups = 2, padding = 1 }), { 2, 4, 5, 5 }, 2 * 25 * (6 * 2 * 9) },
    { nn.ConvTranspose2d(4, 6, 2, { stride = 2 }), { 1, 4, 3, 3 }, 9 * (4 * 6 * 4) },
    { nn.GRU(3, 5), { 7, 2, 3 }, 14 * 15 * (3 + 5) },
    { nn.LSTM(3, 5, { bidirectional = true, proj_size = 2 }), { 7, 1, 3 }, 2 * 7 * (20 * (3 + 2) + 2 * 5) },
    { nn.BatchNorm1d(3), { 1, 3 }, 0 },
    -- Four projections, two products of 5 x 5 x 8, and the feed-forward pair.
    { nn.TransformerEncoderLayer(8, 2, 16), { 5, 1, 8 }, 4 * 5 * 64 + 2 * 200 + 2 * 5 * 128 },
  } do
    lu.assertEquals(
      cost.measure_model(case[1], { sh.zeros(case[2]) }).multiply_adds,
      case[3],
      tostring(case[1])
    )
    lu.assertTrue(case[1].training)
  end
end

function tests.test_inspect_counts_zeros_through_views_in_either_operand()
  local Net = nn.Module:extend "Net"
  function Net:init()
    self.weight = nn.Parameter(sh.tensor { { 1, 0, 0 }, { 1, 1, 1 } })
  end
  function Net:forward(x)
    return x:matmul(self.weight:t()), self.weight:narrow(1, 1, 1):matmul(x:t())
  end
  local net, x = Net(), sh.zeros(5, 3)
  local expected = { multiply_adds = 5 * 6 + 5 * 3, nonzero_multiply_adds = 5 * 4 + 5 * 1 }
  assert_fields(cost.measure_model(net, { x }), expected)
  assert_fields(cost.measure_graph(sh.trace(net, { example = x, inline = true }).forward, net), expected)
end

function tests.test_inspect_checkpoint()
  local directory <close> = temp_directory.create()
  local model = create_pruned_model()
  sh.save(
    { model = model, optimizer = sh.optim.SGD(model:parameters(), 0.1), epoch = 3 },
    directory:path "run.shears"
  )
  local result = run_json(directory, "inspect run.shears --shape 3,4")
  assert_fields(result, { format = "checkpoint", kind = "model", elements = 58, bytes = 232, weights = 48 })
  assert_fields(result, { sparsity = 0.5, multiply_adds = 3 * 48, nonzero_multiply_adds = 3 * 24 })
  assert_fields(result, { file_bytes = #directory:read "run.shears", notes = {} })
  assert_fields(result.outputs[1], { name = "output1", dtype = "float32", shape = { 3, 2 } })
  assert_fields(result.layers[1], { name = "model.0", type = "Linear", shape = { 8, 4 }, sparsity = 0.75 })
  assert_fields(result.layers[2], { name = "model.2", multiply_adds = 3 * 16, elements = 18 })
  assert_fields(result.tensors[1], { name = "model.0.weight", zeros = 24, prunable = true })
  lu.assertEquals(result.values[1], { name = "epoch", value = 3 })
  lu.assertStrContains(result.values[2].object, "SGD")

  local text = run_successfully(directory, "inspect --tensors run.shears").output
  lu.assertStrMatches(text, ".*\nmodel%.0 +Linear +%[8, 4%] +40 +160 B +75%.0%%\n.*\nmodel%.2%.bias .*")
  lu.assertStrContains(text, "multiply-adds need the shapes of the inputs, which --shape")
  lu.assertEquals(run_json(directory, "inspect run.shears --key model.2 --shape=1x8").multiply_adds, 16)
  sh.save(sh.zeros(2, 4), directory:path "x.npy")
  lu.assertEquals(run_json(directory, "inspect run.shears --example x.npy").multiply_adds, 2 * 48)
  assert_exit_status(directory, 1, { ["inspect run.shears --shape 1,5"] = "[1, 5]" })
end

function tests.test_inspect_plan()
  local directory <close> = temp_directory.create()
  sh.save(
    sh.compile(create_pruned_model(), { example = sh.zeros(3, 4), max_batch = 8 }),
    directory:path "m.plan"
  )
  local result = run_json(directory, "inspect m.plan")
  assert_fields(result, { kind = "plan", max_batch = 8, weights = 48, sparsity = 0.5 })
  assert_fields(result, { multiply_adds = 48, nonzero_multiply_adds = 24 })
  assert_fields(result.inputs[1], { name = "input1", shape = { 1, 4 }, batch_dim = 1 })
  assert_fields(result.layers[1], { shape = { 8, 4 }, zeros = 24 })
  lu.assertStrMatches(
    run_successfully(directory, "inspect m.plan").output,
    ".*input +input1 +float32 +%[batch, 4%].*"
  )
end

function tests.test_inspect_counts_plan_multiply_adds()
  local Recurrent = nn.Module:extend "Recurrent"
  function Recurrent:init()
    self.lstm = nn.LSTM(3, 5, { batch_first = true })
  end
  function Recurrent:forward(x)
    local state = x:sum({ 2, 3 }):reshape(1, -1, 1):expand(-1, -1, 5)
    return (self.lstm(x, { state, state }))
  end
  for _, case in ipairs {
    { nn.Conv2d(4, 6, 3, { groups = 2, padding = 1 }), { 1, 4, 5, 5 }, 6 * 2 * 9, 25 * (6 * 2 * 9) },
    { Recurrent(), { 1, 7, 3 }, 20 * (3 + 5), 7 * 20 * (3 + 5) },
    { nn.TransformerEncoderLayer(8, 2, 16, { batch_first = true }), { 1, 5, 8 }, 512, 5 * 512 + 2 * 200 },
  } do
    local result = summary.describe(sh.compile(case[1], { example = sh.zeros(case[2]) }), "plan")
    lu.assertEquals({ result.weights, result.multiply_adds }, { case[3], case[4] }, tostring(case[1]))
  end
end

function tests.test_inspect_tensors()
  local directory <close> = temp_directory.create { ["log.csv"] = "t;Gr\xF6\xDFe\n1;0\n-2,5;nan\n" }
  local result = run_json(directory, "inspect log.csv")
  assert_fields(result, { kind = "tensor", shape = { 2, 2 }, columns = { "t", "Größe" }, sparsity = 0.25 })
  assert_fields(result, { minimum = -2.5, maximum = 1, not_finite = 1 })

  local w = sh.tensor({ { 0, 1 }, { 0, 0 } }, { dtype = "float16" })
  local state = { ["10.weight"] = w, ["2.weight"] = w, ["\27[2J"] = sh.zeros(3, { dtype = "int64" }) }
  sh.save({ state = state, loss = 0 / 0 }, directory:path "a.pt")
  result = run_json(directory, "inspect a.pt")
  assert_fields(result, { kind = "table", elements = 7, bytes = 32, weights = 4, sparsity = 0.75 })
  assert_fields(
    result.tensors[3],
    { name = "state.10.weight", tied_to = "state.2.weight", dtype = "float16" }
  )
  lu.assertNotStrContains(run_successfully(directory, "inspect a.pt").output, "\27")
end

function tests.test_convert_model()
  local directory <close> = temp_directory.create()
  local model, x = create_pruned_model(), sh.randn(1, 4)
  local run = { model = model, optimizer = sh.optim.SGD(model:parameters(), 0.1), epoch = 3 }
  sh.save(run, directory:path "run.shears", { metadata = { note = "n" } })

  lu.assertEquals(run_json(directory, "convert run.shears a.pt").left_out, { "optimizer" })
  local loaded = sh.load(directory:path "a.pt")
  lu.assertEquals(loaded.epoch, 3)
  support.assert_same(loaded.model["0.weight"], model[1].weight)

  lu.assertStrContains(run_successfully(directory, "convert a.pt a.npz").errors, "a.npz cannot store epoch")
  support.assert_same(sh.load(directory:path "a.npz")["model.2.bias"], model[3].bias)
  run_successfully(directory, "convert a.npz b.npz --key model.2 --compress")
  support.assert_same(sh.load(directory:path "b.npz").bias, model[3].bias)

  run_successfully(directory, "convert run.shears a.safetensors --key model --masks")
  local tensors, metadata = sh.load(directory:path "a.safetensors", { metadata = true })
  lu.assertEquals({ tensors["0.weight_mask"]:sum():item(), metadata }, { 8, { note = "n" } })

  local result = run_json(directory, "convert run.shears a.plan --shape 1,4")
  assert_fields(
    result,
    { input_format = "checkpoint", format = "plan", file_bytes = #directory:read "a.plan" }
  )
  support.assert_close(sh.load(directory:path "a.plan")(x), model(x))

  assert_exit_status(directory, 1, {
    ["convert run.shears b.plan"] = "needs the shapes of the inputs",
    ["convert a.pt b.plan"] = "this file has no forward",
    ["convert a.plan b.pt"] = "expected a model or tensors",
    ["convert a.pt b.npy"] = "expected one tensor, got model.0.weight, model.0.bias",
    ["convert a.pt b.npy --key modle"] = 'did you mean "model"',
    ["convert a.pt b.pt --skip 1"] = "the option skip is for CSV, and this file is PyTorch",
  })
  lu.assertEquals(directory:shell("ls b.*").output, "b.npz\n")
end

function tests.test_inspect_and_convert_onnx()
  local directory <close> = temp_directory.create()
  local model, x = create_pruned_model(), sh.randn(1, 4)
  sh.save(model, directory:path "m.shears")
  run_successfully(directory, "convert m.shears m.onnx --shape 1,4")
  local result = run_json(directory, "inspect m.onnx")
  assert_fields(result, { format = "ONNX", elements = 58, sparsity = 0.5, example_shapes = { { 1, 4 } } })
  assert_fields(result, { multiply_adds = 48, nonzero_multiply_adds = 24 })
  assert_fields(result.inputs[1], { name = "input1", dtype = "float32", batch_dim = 1 })
  lu.assertEquals(run_json(directory, "inspect m.onnx --shape input1=5,4").multiply_adds, 5 * 48)
  assert_exit_status(
    directory,
    2,
    { ["inspect m.onnx --shape x=1,4"] = "expected the model's inputs (input1), got 'x'" }
  )
  for _, name in ipairs { "again.onnx", "m.plan", "again.shears" } do
    run_successfully(directory, "convert m.onnx " .. name)
    support.assert_close(sh.load(directory:path(name))(x), model(x))
  end
end

function tests.test_convert_data()
  local directory <close> = temp_directory.create { ["log.txt"] = "Walk\ntime;x;y\n12:00;1,5;2\n12:01;3;4\n" }
  run_successfully(directory, "convert log.txt a.tsv --columns y,2")
  lu.assertEquals(directory:read "a.tsv", "y\tx\n2\t1.5\n4\t3\n")
  run_successfully(
    directory,
    "convert a.tsv a.safetensors --dtype float64 --separator tab --skip 1 --no-header"
  )
  run_successfully(directory, "convert a.safetensors -- -a.npy")
  local values = sh.load(directory:path "-a.npy")
  lu.assertEquals({ values.dtype, values:tolist() }, { "float64", { { 2, 1.5 }, { 4, 3 } } })
end

function tests.test_invalid_arguments_fail_with_status()
  local directory <close> = temp_directory.create { ["a.csv"] = "1,2\n" }
  assert_exit_status(directory, 2, {
    ["inspect"] = "expected 'shears inspect FILE', got 0 paths",
    ["inspect a.csv --jsno"] = "did you mean '--json'?",
    ["inspect a.csv --json=1"] = "--json: expected no value",
    ["inspect a.csv --shape 1,a"] = "--shape: expected [NAME=]N,N,..., got '1,a'",
    ["inspect a.csv --key"] = "--key: expected NAME, got nothing",
    ["convert a.csv"] = "got 1 path",
    ["convert a.csv b.txt"] = "ends in one of",
    ["convert a.csv ./a.csv"] = "refusing to overwrite an input",
    ["convert a.csv b.npy --compress"] = "is for .npz",
  })
  assert_exit_status(
    directory,
    1,
    { ["inspect gone"] = "gone: cannot open", ["inspect a.csv --shape 1"] = "one model" }
  )
  lu.assertStrContains(run_successfully(directory, "convert --help").output, "usage: shears convert IN OUT")
end

function tests.test_json_output()
  local value = { b = { 1, 0.1, 1 / 0, false, {} }, a = 'é"\n\0', [3] = "\xE9" }
  lu.assertEquals(
    json.encode(value),
    [=[{"3": "\u00e9", "a": "é\"\n\u0000", "b": [1, 0.1, null, false, []]}]=]
  )
end

return tests
