-- `shears prune --check` with commands that cannot start, fail or hang.
local helpers = require "distill_helpers"
local lu = require "luaunit"
local sh = require "shears"
local temp_directory = require "temp_directory"

local tests = {}

local HANG = "sleep 60 & echo $! $$ >> pids; "

-- In `script`, $1 is the process of shears.
local function prune(directory, script, flags, placeholder)
  sh.manual_seed(1)
  sh.save(helpers.create_policy(16), directory:path "m.onnx", { example = sh.zeros(1, 8) })
  sh.save(sh.randn(100, 8), directory:path "log.npy")
  directory:write("check.sh", script)
  local line = "mkdir -p tmp && TMPDIR=tmp exec env --default-signal %s prune m.onnx --sparsity 0.5 "
    .. '--calibration log.npy --check "sh check.sh $$ %s" %s'
  return directory:shell(line:format(temp_directory.shears, placeholder or "{}", flags))
end

local function list_remains(directory)
  local line = "ls -A tmp; ls *.tmp out.*; for pid in $(cat pids); do [ ! -d /proc/$pid ] || echo $pid; done"
  return directory:shell(line).output
end

function tests.test_command_that_cannot_start_ends_run_before_training()
  local directory <close> = temp_directory.create()
  local result = prune(directory, "echo >> runs; absent-simulator", "-o out.onnx --steps 100000000")
  lu.assertStrContains(result.errors, "--check: cannot run 'sh'")
  lu.assertEquals({ result.status, directory:read "runs", list_remains(directory) }, { 2, "\n", "" })
  result = directory:shears "prune m.onnx -o out.onnx --sparsity 0.5 --check ./check.sh"
  lu.assertStrContains(result.errors, "'./check.sh' is not executable")
  lu.assertEquals(result.status, 2)
end

function tests.test_dense_failure_is_reported_first_and_run_continues()
  local directory <close> = temp_directory.create()
  local result =
    prune(directory, "[ -e ran ] && echo second run || { touch ran; exit 3; }", "-o out.onnx --steps 0")
  lu.assertStrMatches(result.errors, ".*fails for the dense model: it exited with status 3.*second run.*")
  lu.assertEquals({ result.status, (sh.sparsity(sh.load(directory:path "out.onnx"))) }, { 0, 0.5 })
end

function tests.test_timeout_fails_check_and_leaves_nothing()
  local directory <close> = temp_directory.create()
  local result = prune(directory, HANG .. "wait", "-o out.onnx --steps 0 --command-timeout 0.05")
  lu.assertStrContains(result.errors, "dense model: it timed out after 0.05 s")
  lu.assertEquals({ result.status, list_remains(directory) }, { 1, "" })
end

function tests.test_termination_during_check_leaves_nothing()
  local directory <close> = temp_directory.create()
  local result = prune(directory, HANG .. "kill -TERM $1; wait", "-o out.onnx --steps 0")
  lu.assertStrContains(result.errors, "interrupted")
  lu.assertEquals({ result.status, list_remains(directory) }, { 143, "" })
end

function tests.test_plan_placeholder_is_plan_that_is_written()
  local directory <close> = temp_directory.create()
  local result = prune(directory, 'cp "$2" checked.plan', "-o out.plan --steps 0", "{plan}")
  lu.assertEquals(result.status, 0, result.errors)
  lu.assertTrue(directory:read "checked.plan" == directory:read "out.plan")
end

return tests
