-- `shears prune`: what its report says of the written file, its selection flags, and `--checkpoint`.
local core = require "shears.core"
local helpers = require "distill_helpers"
local lu = require "luaunit"
local onnx_files = require "onnx_files"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local nn = sh.nn

local tests = {}

local function create_directory(model, options)
  sh.manual_seed(1)
  local directory = temp_directory.create()
  options = options or { example = sh.zeros(1, 8), input_names = { "obs" }, output_names = { "act" } }
  sh.save(model or helpers.create_policy(16), directory:path "m.onnx", options)
  sh.save(sh.randn(200, 8), directory:path "log.npy")
  return directory
end

local function prune(directory, command_line, status)
  local result = directory:shears("prune " .. command_line)
  lu.assertEquals(result.status, status or 0, result.errors)
  return result
end

local function read_report(directory, command_line, status)
  return core.parse_json(prune(directory, command_line .. " --json", status).output)
end

local function get_last_line(text)
  return text:match "([^\n]*)\n$"
end

function tests.test_error_is_that_of_written_file()
  local directory <close> = create_directory()
  local held_out = sh.load(directory:path "log.npy"):narrow(1, 181, 20)
  local expected = sh.load(directory:path "m.onnx")(held_out)
  for _, name in ipairs { "o.onnx", "o.shears", "o.plan --max-batch 20" } do
    local report = read_report(directory, "m.onnx --calibration log.npy --sparsity 0.5 --steps 5 -o " .. name)
    local actual = sh.load(directory:path(name:match "%S+"))(held_out)
    lu.assertAlmostEquals(report.error.max, helpers.relative_error(actual, expected), 1e-5)
  end
end

function tests.test_last_line_states_error_or_ruin()
  local directory <close> = create_directory()
  local line =
    get_last_line(prune(directory, "m.onnx --calibration log.npy --sparsity 0.2 --steps 0 -o o.onnx").output)
  lu.assertStrMatches(line, "%-%-sparsity 0.2 is met: wrote o.onnx, with error 0.0%d+ %(l2 of act%)")
  for _, parameter in ipairs { "0.bias", "2.bias", "4.bias" } do -- so that an empty model returns 0
    local model = sh.load(directory:path "m.onnx")
    model:get_parameter(parameter):detach():zero_()
    sh.save(model, directory:path "m.onnx")
  end
  line = get_last_line(prune(directory, "m.onnx --sparsity 0.98 -o o.onnx").output)
  lu.assertStrContains(line, "the model is ruined")
  lu.assertStrContains(line, "on random inputs")
  lu.assertNotStrContains(line, "is met")
end

function tests.test_last_line_states_sparsity_that_pattern_reaches_and_few_rows()
  local directory <close> =
    create_directory(nn.Sequential { nn.Linear(10, 3) }, { example = sh.zeros(1, 10) })
  sh.save(sh.randn(30, 10), directory:path "log.npy")
  local output =
    prune(directory, "m.onnx --calibration log.npy --sparsity 0.5 --pattern 2:4 --steps 0 -o o.onnx").output
  lu.assertStrContains(get_last_line(output), "for 40.0% in all") -- 2 groups of 4 in a row of 10
  lu.assertStrContains(get_last_line(output), "on only 3 held-out row")
end

function tests.test_offset_does_not_hide_ruin()
  local model = nn.Sequential { nn.Linear(8, 2) }
  model[1].weight, model[1].bias =
    sh.tensor { { 1, -1, -1, 1, 1, 1, -1, 1 } }:expand(2, 8), sh.full({ 2 }, 10)
  local empty = sh.deepcopy(model)
  empty[1].weight = sh.zeros(2, 8)
  local output_error = sh.report(empty, { baseline = model, data = sh.randn(400, 8) }).error
  lu.assertAlmostEquals(output_error.max, math.sqrt(8 / 108), 0.03)
  lu.assertTrue(output_error.ruined)
end

function tests.test_model_that_cannot_be_written_is_reported_before_training()
  local Branching = nn.Module:extend "Branching"
  function Branching:init()
    self.fc = nn.Linear(8, 3)
  end
  function Branching:forward(x)
    return self.fc(x:sum():item() > 1e9 and -x or x)
  end
  local Hashing = nn.Module:extend "Hashing"
  function Hashing:init()
    self.table, self.fc = nn.Embedding(10, 8), nn.Linear(8, 3)
  end
  function Hashing:forward(ids)
    return self.fc(self.table(ids * 50257 % 10))
  end
  local directory <close> = create_directory()
  sh.save(sh.randint(1000, { 50, 2 }) + 1000, directory:path "ids.npy")
  for _, case in ipairs {
    { Branching(), "log.npy", "o.onnx", "Lua reads a value" },
    { Hashing(), "ids.npy", "o.plan", "2^24" },
  } do
    sh.save(case[1], directory:path "m.shears")
    local options =
      { model = directory:path "m.shears", calibration = { directory:path(case[2]) }, sparsity = 0.5 }
    options.output = directory:path(case[3])
    support.assert_fails(case[4], sh.Search, options)
  end
end

function tests.test_warnings_do_not_name_recipe()
  local model = helpers.create_policy(16)
  model:append(nn.Softmax(2))
  local directory <close> = create_directory(model)
  local warnings = prune(directory, "m.onnx --sparsity 0.5 --pattern channel -o o.onnx").errors
  lu.assertStrContains(warnings, "warning: Pruner: cannot prune the channels of 4.weight")
end

function tests.test_max_error_holds_for_each_output()
  local ActorCritic = nn.Module:extend "ActorCritic"
  function ActorCritic:init()
    self.actor, self.critic = helpers.create_policy(16), nn.Linear(8, 1)
  end
  function ActorCritic:forward(x)
    return self.actor(x), self.critic(x) + 1000
  end
  sh.manual_seed(2)
  local dense = ActorCritic()
  local directory <close> = create_directory(dense, { example = sh.zeros(1, 8) })
  prune(directory, "m.onnx --calibration log.npy --max-error 0.1 --pattern unstructured --steps 0 -o o.onnx")
  local held_out = sh.load(directory:path "log.npy"):narrow(1, 181, 20)
  lu.assertTrue(helpers.relative_error(sh.load(directory:path "o.onnx")(held_out), (dense(held_out))) <= 0.1)
  local result =
    prune(directory, "m.onnx --calibration log.npy --sparsity 0.9 --max-error 0.01 --steps 0 -o p.onnx", 1)
  lu.assertStrContains(result.errors, "--max-error 0.01 is exceeded")
  lu.assertNil(io.open(directory:path "p.onnx"))
end

function tests.test_integer_outputs_and_ports_without_batch_are_kept()
  sh.manual_seed(3)
  local weights = { a = sh.randn(8, 32), b = sh.randn(32, 4), shape = onnx_files.make_int64 { 1, 8 } }
  local body = { { "MatMul", "x a", "h" }, { "Tanh", "h", "t" }, { "MatMul", "t b", "q" } }
  for _, case in ipairs {
    { { "obs", { "batch", 8 } }, { "Identity", "obs", "x" }, sh.zeros(1, 8) },
    { { "obs", { 8 } }, { "Identity", "obs", "x" }, sh.zeros(8) },
    { { "obs", { "batch", 8 } }, { "Reshape", "obs shape", "x" }, sh.zeros(1, 8) }, -- works only at a batch of 1
  } do
    local nodes = { case[2], body[1], body[2], body[3], { "ArgMax", "q", "y", axis = -1 } }
    local directory <close> =
      temp_directory.create { ["m.onnx"] = onnx_files.make_file({ case[1] }, nodes, weights) }
    sh.save(sh.randn(200, 8), directory:path "log.npy")
    local report = read_report(directory, "m.onnx --calibration log.npy --sparsity 0.5 --steps 20 -o o.onnx")
    local dense, model = sh.load(directory:path "m.onnx"), sh.load(directory:path "o.onnx")
    lu.assertEquals({ sh.sparsity(model), model(case[3]).dtype }, { 0.5, "int64" })
    lu.assertEquals(model(case[3]).shape, dense(case[3]).shape)
    local changed_count = 0
    for _, row in ipairs(sh.load(directory:path "log.npy"):narrow(1, 181, 20):unbind(1)) do
      row = row:reshape(case[3].shape)
      changed_count = changed_count + model(row):ne(dense(row)):sum():item()
    end
    lu.assertEquals(report.error.metrics, { { name = "y", metric = "top1", error = changed_count / 20 } })
  end
end

function tests.test_guessed_state_is_printed()
  local names = { input_names = { "obs", "command" }, output_names = { "mean", "action" } }
  local directory <close> = temp_directory.create()
  names.example = helpers.create_walker_example()
  sh.save(helpers.Walker(), directory:path "m.onnx", names)
  sh.save({ obs = sh.randn(40, 4), cmd = sh.randn(40, 16) }, directory:path "log.npz")
  local result = prune(directory, "m.onnx --calibration log.npz --sparsity 0.5 --steps 0 -o o.plan")
  lu.assertStrContains(result.output, "the output action feeds the input command")
  lu.assertStrContains(result.errors, "only because the output action has its shape")
  lu.assertStrContains(result.errors, "the data's cmd")
end

function tests.test_batch_dims_describe_state_of_lua_model()
  local Memory = nn.Module:extend "Memory"
  function Memory:init()
    self.rnn, self.head = nn.GRU(4, 16), nn.Linear(16, 2)
  end
  function Memory:forward(x, h)
    local y, next_h = self.rnn(x:unsqueeze(1), h)
    return self.head(y[1]), next_h
  end
  sh.manual_seed(4)
  local directory <close> = temp_directory.create()
  local dense, log = Memory(), sh.randn(10, 6, 4)
  sh.save(dense, directory:path "m.shears")
  sh.save(log, directory:path "log.npy")
  local report = read_report(
    directory,
    "m.shears --calibration log.npy --sparsity 0.5 --steps 5 -o o.plan --shape 1,4 --shape 1,1,16 "
      .. "--input-names x,h --output-names y,h_out --batch-dims h=2,h_out=2 --state h=h_out"
  )
  local plan, h, actual, expected = sh.load(directory:path "o.plan"), sh.zeros(1, 1, 16), {}, {}
  for step = 1, 6 do
    actual[step] = plan(log[10]:narrow(1, step, 1))
    expected[step], h = dense(log[10]:narrow(1, step, 1), h)
  end
  lu.assertAlmostEquals(report.error.max, helpers.relative_error(sh.cat(actual), sh.cat(expected)), 1e-4)
end

function tests.test_include_and_exclude_select_tensors()
  local directory <close> = create_directory()
  local flags = " --calibration log.npy --sparsity 0.5 --steps 30 -o o.onnx"
  prune(directory, "m.onnx --include '2.*' --exclude '0.*'" .. flags)
  local dense, model = sh.load(directory:path "m.onnx"), sh.load(directory:path "o.onnx")
  local _, rows = sh.sparsity(model)
  lu.assertEquals({ rows["0.weight"].zeros, rows["2.weight"].zeros, rows["4.weight"].zeros }, { 0, 128, 0 })
  support.assert_same(model:get_parameter "0.weight", dense:get_parameter "0.weight")
  lu.assertFalse(model:get_parameter("4.weight"):equal(dense:get_parameter "4.weight"))
  lu.assertStrContains(
    prune(directory, "m.onnx --exclude 'haed.*'" .. flags, 2).errors,
    '--exclude: "haed.*" matches none'
  )
end

function tests.test_impossible_channel_goal_is_reported_before_training()
  local model =
    nn.Sequential { nn.Linear(8, 16), nn.Softmax(2), nn.Linear(16, 2), nn.ReLU(), nn.Linear(2, 2) }
  local directory <close> = create_directory(model)
  local options = { model = directory:path "m.onnx", output = directory:path "o.onnx", sparsity = 0.5 }
  options.pattern, options.calibration = "channel", { directory:path "log.npy" }
  local report = sh.Search(options):run(function()
    error "training started"
  end)
  lu.assertStrContains(report.goal.shortfall, "cannot be removed")
end

function tests.test_report_holds_no_paths_and_counts_external_data()
  local values = sh.randn(8, 8)
  local weight = { name = "w", dims = { 8, 8 }, data_type = 1, data_location = 1 }
  weight.external_data = { { key = "location", value = "w.data" } }
  local bytes = onnx_files.make_file({ { "x", { 1, 8 } } }, { { "MatMul", "x w", "y" } }, { weight })
  local directory <close> = temp_directory.create {
    ["m.onnx"] = bytes,
    ["w.data"] = ("<f"):rep(64):pack(table.unpack(values:flatten():tolist())),
  }
  local command_line = "%s --sparsity 0.1 -o %s --check '/bin/true token=secret {}' --report r.html"
  local result =
    prune(directory, command_line:format(directory:path "m.onnx", directory:path "o.onnx") .. " --json")
  lu.assertEquals(core.parse_json(result.output).input, { path = "m.onnx", bytes = #bytes + 256 })
  for _, text in ipairs { result.output, directory:read "r.html" } do
    lu.assertNotStrContains(text, directory.root)
    lu.assertNotStrContains(text, "secret")
  end
end

-- Runs the recipe with a clock on which every save is due, and is killed at the given reading of the clock.
local KILLED_RECIPE = [[
local core = require "shears.core"
local count, limit = 0, tonumber(table.remove(arg, 1))
function core.read_clock()
  count = count + 1
  if count == limit then
    os.exit(137)
  end
  return count * 1000
end
local Journal = require "shears.distill.journal"
function Journal:is_save_due()
  return count % 7 == 0 and self.path ~= nil
end
]]

function tests.test_checkpoint_resumes_to_same_bytes()
  local directory <close> = create_directory()
  sh.save(helpers.Walker(), directory:path "r.onnx", { example = helpers.create_walker_example() })
  sh.save(sh.randn(10, 8, 4), directory:path "episodes.npy")
  directory:write("killed.lua", KILLED_RECIPE .. directory:shears("recipes prune").output)
  for index, flags in ipairs {
    "m.onnx --calibration log.npy --sparsity 0.7 --steps 200",
    "r.onnx --calibration episodes.npy --sparsity 0.6 --steps 20",
  } do
    prune(directory, flags .. " -o expected.onnx")
    local resumable = ("%s --checkpoint c%d.shears -o actual.onnx"):format(flags, index)
    for _, limit in ipairs(index == 1 and { 40, 100, 100 } or { 30, 30 }) do
      lu.assertEquals(directory:shears(("run killed.lua %d %s"):format(limit, resumable)).status, 137)
    end
    for _ = 1, 2 do -- the second time, the checkpoint holds the finished run
      lu.assertStrContains(prune(directory, resumable).output, "resumed from c")
      lu.assertTrue(directory:read "actual.onnx" == directory:read "expected.onnx")
    end
  end
end

function tests.test_checkpoint_of_other_run_is_refused_and_kept()
  local directory <close> = create_directory()
  local flags = "m.onnx --calibration log.npy --steps 0 -o o.onnx --checkpoint c.shears --sparsity "
  prune(directory, flags .. "0.5")
  local saved = directory:read "c.shears"
  lu.assertStrContains(prune(directory, flags .. "0.6", 1).errors, "a different --sparsity")
  sh.save(sh.randn(200, 8), directory:path "log.npy")
  lu.assertStrContains(prune(directory, flags .. "0.5", 1).errors, "a different log")
  lu.assertTrue(directory:read "c.shears" == saved)
  sh.save(nn.Linear(2, 2), directory:path "c.shears")
  lu.assertStrContains(prune(directory, flags .. "0.5", 1).errors, "got another file")
end

return tests
