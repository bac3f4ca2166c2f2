-- `shears compile` and `shears bench`.
local core = require "shears.core"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local tests = {}

local function create_cell_directory()
  local directory, cell = temp_directory.create(), sh.nn.GRUCell(3, 4)
  local Step = sh.nn.Module:extend "Step"
  function Step:forward(x, h)
    h = self.cell(x, h)
    return h * 2, h
  end
  local model = Step()
  model.cell = cell
  local example = { sh.zeros(1, 3), sh.zeros(1, 4) }
  sh.save(
    model,
    directory:path "m.onnx",
    { example = example, input_names = { "x", "h" }, output_names = { "y", "next" } }
  )
  return directory, cell
end

function tests.test_compile_with_state_and_batch()
  local directory <close>, cell = create_cell_directory()
  local result = directory:shears "compile m.onnx -o m.plan --state h=next --max-batch 2"
  lu.assertEquals({ result.status, result.errors }, { 0, "" })
  lu.assertStrContains(result.output, "state  h: float32 [batch, 4]")
  local plan, x = sh.load(directory:path "m.plan"), sh.randn(2, 3)
  plan(x)
  support.assert_close(plan(x), cell(x, cell(x)) * 2)
  local info = core.parse_json(directory:shears("compile m.onnx --output m.plan --json").output)
  lu.assertEquals({ info.file_bytes, #info.inputs }, { #directory:read "m.plan", 2 })
end

function tests.test_precision_flag()
  local directory <close> = create_cell_directory()
  lu.assertStrContains(directory:shears("compile m.onnx -o m.plan --precision int8").output, "(int8)")
  lu.assertStrContains(directory:shears("bench m.onnx --seconds 0.01 --precision int8").output, "(int8)")
  sh.save({ x = sh.randn(8, 40, 3) }, directory:path "log.npz")
  local prune =
    "prune m.onnx --sparsity 0 --state h=next --calibration log.npz --steps 5 --lr 1e-4 --precision int8"
  local result = directory:shears(prune .. " -o p.plan")
  lu.assertEquals(result.status, 0, result.errors)
  lu.assertStrContains(sh.load(directory:path "p.plan"):explain(), "(int8)")
  for command, message in pairs {
    ["compile m.onnx -o m.plan --precision int4"] = "--precision",
    ["bench m.plan --precision int8"] = "--precision requires a model",
    [prune .. " -o p.onnx"] = "--precision is for an output that is a .plan",
  } do
    result = directory:shears(command)
    lu.assertEquals(result.status, 2)
    lu.assertStrContains(result.errors, message)
  end
end

function tests.test_compile_warns_of_undeclared_state()
  local directory <close> = temp_directory.create()
  local Step = sh.nn.Module:extend "Step"
  function Step.forward(_, x, h, c)
    return x + h, h + c, c * 2
  end
  local example = { sh.zeros(1, 2), sh.zeros(1, 2), sh.zeros(1, 2) }
  local inputs, outputs = { "x", "h_in", "c_in" }, { "y", "h_out", "c_out" }
  sh.save(
    Step(),
    directory:path "m.onnx",
    { example = example, input_names = inputs, output_names = outputs }
  )
  local function errors_with(words)
    return directory:shears("compile m.onnx -o m.plan " .. words).errors
  end
  lu.assertStrMatches(errors_with "", "warning: .* add %-%-state h_in=h_out %-%-state c_in=c_out\n")
  lu.assertStrContains(errors_with "--state h_in=h_out", "add --state c_in=c_out\n")
  lu.assertEquals(errors_with "--state h_in=h_out --state c_in=c_out", "")
  lu.assertEquals(errors_with "--state h_in=h_out,c_in=c_out" .. errors_with "--state none", "")
end

function tests.test_bench()
  local directory <close> = create_cell_directory()
  local text = directory:shears("bench m.onnx --seconds 0").output
  lu.assertStrMatches(text, "m.onnx: batch 1, 1 thread, .*median.*99th percentile.*worst.*linear .*%%\n")
  local result =
    core.parse_json(directory:shears("bench m.onnx --seconds 0.01 --threads 2 --batch 3 --json").output)
  lu.assertTrue(result.best <= result.median and result.median <= result.p99 and result.p99 <= result.worst)
  lu.assertEquals({ result.batch, result.threads, result.profile[1].products }, { 3, 2, 3 * 12 })
end

function tests.test_usage_errors()
  local directory <close> = create_cell_directory()
  directory:shears "compile m.onnx -o m.plan"
  for words, expected in pairs {
    ["compile m.onnx"] = { 2, "expected -o OUT.plan" },
    ["compile m.onnx -o m.npz"] = { 2, "expected -o OUT.plan" },
    ["compile m.onnx -o n.plan --state h"] = { 2, "expected IN=OUT" },
    ["compile m.onnx -o n.plan --max-batch 0"] = { 2, "--max-batch" },
    ["compile m.onnx -o n.plan --state h=nxt"] = { 1, 'did you mean "next"' },
    ["compile m.plan -o n.plan"] = { 1, "expected a model" },
    ["bench m.plan --batch 2"] = { 2, "max_batch, 1" },
    ["bench m.plan --state h=next"] = { 2, "is a compiled plan" },
    ["bench m.plan --threads 1000"] = { 2, "at most 256" },
    ["bench missing.plan"] = { 1, "missing.plan" },
  } do
    local result = directory:shears(words)
    lu.assertEquals({ words, result.status, result.output }, { words, expected[1], "" })
    lu.assertStrContains(result.errors, expected[2])
  end
end

return tests
