-- The command as a child process. Goals that seek speed are in search_test.lua, where no clock decides.
local core = require "shears.core"
local helpers = require "distill_helpers"
local lu = require "luaunit"
local sh = require "shears"
local temp_directory = require "temp_directory"

local tests = {}

local QUICKLY = " --calibration log.npy --steps 10 --lr 0.003"

local function create_policy_directory()
  sh.manual_seed(1)
  local directory = temp_directory.create()
  sh.save(
    helpers.create_policy(16),
    directory:path "m.onnx",
    { example = sh.zeros(1, 8), input_names = { "obs" } }
  )
  sh.save(sh.randn(100, 8), directory:path "log.npy")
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

local function file_exists(directory, name)
  local file <close> = io.open(directory:path(name))
  return file ~= nil
end

function tests.test_same_seed_gives_same_bytes_also_from_printed_recipe()
  local directory <close> = create_policy_directory()
  local command_line = " --sparsity 0.5" .. QUICKLY
  local report = read_report(directory, "m.onnx -o a.onnx --report r.html" .. command_line)
  lu.assertEquals(sh.sparsity(sh.load(directory:path "a.onnx")), 0.5)
  lu.assertEquals({ report.weights.after, report.layers[3].density, report.error.rows }, { 216, 1, 10 })
  lu.assertStrContains(directory:read "r.html", "<svg")
  directory:write("mine.lua", directory:shears("recipes prune").output)
  lu.assertEquals(directory:shears("run mine.lua m.onnx -o b.onnx" .. command_line).status, 0)
  prune(directory, "--seed 1 m.onnx -o c.onnx" .. command_line)
  lu.assertTrue(directory:read "a.onnx" == directory:read "b.onnx")
  lu.assertTrue(directory:read "a.onnx" ~= directory:read "c.onnx")
end

function tests.test_channel_sparsity_is_unmet_when_few_are_removable()
  local directory <close> = temp_directory.create()
  local nn = sh.nn
  local model =
    nn.Sequential { nn.Linear(8, 16), nn.Softmax(2), nn.Linear(16, 2), nn.ReLU(), nn.Linear(2, 2) }
  sh.save(model, directory:path "m.onnx", { example = sh.zeros(1, 8) })
  local result = prune(directory, "m.onnx -o out.onnx --sparsity 0.5 --pattern channel", 1)
  -- One of the two channels after the softmax goes, with 16 + 2 of the 164 weights.
  lu.assertStrContains(result.errors, "cannot be removed, which leaves it at 11.0% sparsity")
  lu.assertFalse(file_exists(directory, "out.onnx"))
end

function tests.test_prune_without_calibration_uses_magnitude_and_warns()
  local directory <close> = temp_directory.create()
  local tensors =
    { ["a.weight"] = sh.tensor { { 1, -8 }, { 3, 2 } }, ["b.weight"] = sh.tensor { { 7, -4, 5, 6 } } }
  tensors["a.bias"] = sh.tensor { 0.5, 0.25 }
  sh.save(tensors, directory:path "t.safetensors", { metadata = { format = "pt" } })
  local result = prune(directory, "t.safetensors -o out.safetensors --sparsity 0.5")
  lu.assertStrContains(result.errors, "without --calibration")
  local pruned, metadata = sh.load(directory:path "out.safetensors", { metadata = true })
  lu.assertEquals(pruned["a.weight"]:tolist(), { { 0, -8 }, { 0, 0 } })
  lu.assertEquals(pruned["b.weight"]:tolist(), { { 7, 0, 5, 6 } })
  lu.assertEquals({ pruned["a.bias"]:tolist(), metadata.format }, { { 0.5, 0.25 }, "pt" })
  lu.assertStrContains(
    prune(directory, "t.safetensors -o o.plan --sparsity 0.5", 2).errors,
    "holds only tensors"
  )
end

function tests.test_state_binds_by_name_shape_or_flag()
  local directory <close> = temp_directory.create()
  sh.save(sh.randn(5, 8, 4), directory:path "log.npy")
  sh.save({ obs = sh.randn(30, 4), reward = sh.zeros(30) }, directory:path "more.npz")
  for _, case in ipairs {
    { "h_in", "h_out", "" },
    { "memory", "y2", QUICKLY .. " --calibration more.npz" },
    { "memory", "y2", " --state memory=y2" },
  } do
    local options = { example = helpers.create_walker_example() }
    options.input_names, options.output_names = { "obs", case[1] }, { "action", case[2] }
    sh.save(helpers.Walker(), directory:path "m.onnx", options)
    prune(directory, "m.onnx -o m.plan --sparsity 0.5" .. case[3])
    local plan = sh.load(directory:path "m.plan")
    lu.assertEquals({ #plan.inputs, #plan.outputs, plan.states[1].name }, { 1, 1, case[1] })
  end
  lu.assertStrContains(
    prune(directory, "m.onnx -o m.plan --sparsity 0.5 --state memry=y2", 1).errors,
    "memory"
  )
end

function tests.test_npz_arrays_map_to_inputs()
  local Two = sh.nn.Module:extend "Two"
  function Two:init()
    self.fc = sh.nn.Linear(5, 4)
  end
  function Two:forward(a, b)
    return self.fc(sh.cat({ a, b }, 2))
  end
  local directory <close> = temp_directory.create()
  sh.save(
    Two(),
    directory:path "m.onnx",
    { example = { sh.zeros(1, 2), sh.zeros(1, 3) }, input_names = { "z", "a" } }
  )
  sh.save({ z = sh.randn(20, 2), a = sh.ones(20, 3) }, directory:path "both.npz")
  sh.save(sh.randn(20, 2), directory:path "one.npy")
  local command_line = "m.onnx -o m.shears --sparsity 0.5 --steps 0 --calibration "
  lu.assertStrContains(prune(directory, command_line .. "both.npz").errors, "a: columns 1, 2, 3 are constant")
  lu.assertEquals(sh.sparsity(sh.load(directory:path "m.shears")), 0.5)
  lu.assertStrContains(prune(directory, command_line .. "one.npy", 1).errors, "no array for the input a")
end

function tests.test_check_gets_one_argument_and_failure_lowers_sparsity()
  local directory <close> = create_policy_directory()
  directory:write(
    "my check.lua",
    [[assert(#arg == 2 and arg[1] == "$HOME; *")
      print "chatter"
      os.exit(require("shears").sparsity(require("shears").load(arg[2])) < 0.6)]]
  )
  local check = ([[ --check "%s run 'my check.lua' '\$HOME; *' {}"]]):format(temp_directory.shears)
  local result = prune(directory, "m.onnx -o out.onnx --json --sparsity 0.75" .. QUICKLY .. check, 1)
  local report = core.parse_json(result.output)
  -- The weights get fewer by 4, then by 4 ^ 0.75, then by 2.
  lu.assertEquals({ #report.candidates, report.goal.met, report.check.passed }, { 3, false, true })
  lu.assertEquals(sh.sparsity(sh.load(directory:path "out.onnx")), 0.5)
  lu.assertStrContains(result.errors, "passes at 50.0% sparsity")
  lu.assertNotStrContains(result.output, "not tested")
end

function tests.test_checkpoint_key_compiles_to_batched_plan()
  local directory <close> = temp_directory.create()
  sh.save({ actor = helpers.create_policy(16), note = helpers.create_policy }, directory:path "run.shears")
  local command_line =
    "run.shears --key actor --shape 1,8 -o o.plan --sparsity 0.5 --max-batch 4 --report r.txt"
  lu.assertStrContains(prune(directory, command_line .. " --no-code", 1).errors, "code")
  prune(directory, command_line)
  lu.assertEquals(sh.load(directory:path "o.plan").max_batch, 4)
  lu.assertStrContains(directory:read "r.txt", "--sparsity 0.5 is met")
end

function tests.test_checkpoint_with_state_takes_shape_per_input()
  local directory <close> = temp_directory.create()
  sh.save(helpers.Walker(), directory:path "m.shears")
  sh.save(sh.randn(5, 8, 4), directory:path "log.npy")
  prune(
    directory,
    "m.shears -o m.plan --sparsity 0.5 --shape 1,4 --shape 1,16 --calibration log.npy --steps 0"
  )
  lu.assertEquals(sh.load(directory:path "m.plan").states[1].shape, { 1, 16 })
end

function tests.test_usage_errors_have_status_2_and_write_nothing()
  local directory <close> = create_policy_directory()
  local before = directory:read "m.onnx"
  directory:shell "ln -s m.onnx link.onnx && cp log.npy log.txt"
  for command_line, text in pairs {
    [""] = "expected MODEL",
    ["m.onnx --sparsity 0.5"] = "expected -o OUT",
    ["m.onnx -o o.plan"] = "expected one goal",
    ["m.onnx -o o.plan --sparsity 0.5 --speedup 2"] = "expected one goal",
    ["m.onnx -o o.plan --sparsity 70"] = "from 0 to below 1",
    ["m.onnx -o o.plan --max-error 0.1"] = "needs --calibration",
    ["m.onnx -o o.plan --sparsity 0.9 --pattern 2:4"] = "at most 0.5",
    ["m.onnx -o o.plan --sparsity 0.5 --pattern chanel"] = "channel",
    ["m.onnx -o o.onnx --speedup 2 --pattern 16x1"] = "write a .plan",
    ["m.onnx -o o.plan --sparsity 0.5 --steps 5"] = "--steps needs --calibration",
    ["m.onnx -o o.plan --sparsity 0.5 --calibration log.npy --steps 0 --noise 1"] = "--noise is a training option",
    ["m.onnx -o o.plan --sparsity 0.5 --calibration log.npy --lr 0"] = "a learning rate above 0",
    ["m.onnx -o o.onnx --sparsity 0.5 --max-batch 4"] = "is a .plan",
    ["m.onnx -o o.plan --sparsity 0.5 --report r.pdf"] = ".html, .json or .txt",
    ["m.onnx -o o.plan --sparsity 0.5 --shape 1,n"] = "--shape: expected [NAME=]N,N,...",
    ["m.onnx -o o.txt --sparsity 0.5"] = "ends in .onnx",
    ["m.onnx -o link.onnx --sparsity 0.5"] = "overwrite an input",
    ["m.onnx -o o.plan --sparsity 0.5 --calibration log.txt --report ./log.txt"] = "overwrite an input",
    ["m.onnx -o o.shears --sparsity 0.5 --checkpoint ./o.shears"] = "overwrite the output",
    ["m.onnx -o o.plan --sparsity 0.5 --checkpoint c.npy"] = "ends in .shears",
    ["m.onnx -o o.plan --sparsity 0.5 --metric l3"] = "l2, kl, top1 or cosine",
    ["m.onnx -o o.plan --sparsity 0.5 --command-timeout 5"] = "needs --check",
    ["m.onnx -o o.plan --sparsity 0.5 --check 'true {} | cat'"] = "without a shell",
    ["m.onnx -o o.plan --sparsity 0.5 --check ./absent"] = "no program './absent'",
  } do
    lu.assertStrContains(prune(directory, command_line, 2).errors, text)
  end
  lu.assertTrue(directory:read "m.onnx" == before and not file_exists(directory, "o.plan"))
end

return tests
