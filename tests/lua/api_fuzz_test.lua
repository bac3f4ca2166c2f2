-- A short seeded run of tests/lua/api_fuzz/, which calls every binding and public function with invalid
-- arguments.
local lu = require "luaunit"
local temp_directory = require "temp_directory"

local SEED = os.getenv "SHEARS_API_FUZZ_SEED" or 1
local CALLS_PER_TARGET = os.getenv "SHEARS_API_FUZZ_CALLS" or 2

local tests = {}

function tests.test_invalid_arguments_raise_descriptive_errors()
  local directory <close> = temp_directory.create()
  local root <close> = assert(io.popen "pwd")
  local runner = root:read "l" .. "/tests/lua/api_fuzz/run.lua"
  local result = directory:shell(
    ("PATH=. exec %s run %q %d %d"):format(temp_directory.shears, runner, SEED, CALLS_PER_TARGET)
  )
  local last_call = directory:read("last.log"):match "[^\n]*"
  lu.assertEquals(
    result.status,
    0,
    ("%s%s\nthe last call: %s"):format(result.output, result.errors, last_call)
  )
  -- Any other output would come from the library or OpenBLAS, which must not print.
  lu.assertStrMatches(result.output, "%d+ calls of %d+ targets, 0 failures\n")
  lu.assertTrue(tonumber(result.output:match "(%d+) targets") > 1000, result.output)
end

return tests
