-- The bundled recipes that define parametrizations, run on subsets of their datasets.
local lu = require "luaunit"
local temp_directory = require "temp_directory"

local tests = {}

-- Runs a recipe, and returns its output. Chance accuracy is 10%.
local function run_recipe(command_line)
  local directory <close> = temp_directory.create()
  local result = directory:shears("run " .. command_line)
  lu.assertEquals(result.status, 0, result.errors)
  lu.assertTrue(tonumber(result.output:match "test accuracy +([%d.]+)%%") > 25, result.output)
  return result.output
end

function tests.test_constraints_hold_after_training()
  local output = run_recipe "constraints --limit 1024 --epochs 4 --rank 8"
  lu.assertStrMatches(
    output,
    ".*%[128, 8%] times %[8, 784%].*symmetric +true.*negative +true, with 640 zeros\n"
  )
end

function tests.test_gates_close_under_penalty()
  local output = run_recipe "gates --limit 1024 --epochs 4"
  lu.assertTrue(tonumber(output:match "sparsity +([%d.]+)%%") > 1, output)
end

return tests
