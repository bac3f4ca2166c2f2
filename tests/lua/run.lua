-- Runs one test file with LuaUnit, from the project root:
--
--     build/shears run tests/lua/run.lua tests/lua/NAME_test.lua [-v] [-p PATTERN]
--
-- The file returns a table of functions named `test_...`. The options after it are LuaUnit's.
-- A test that runs the shears executable finds its path in `arg[-2]`.
local lu = require "luaunit"

-- LuaUnit reads its options from the remaining elements of `arg`.
local path = assert(table.remove(arg, 1), "expected the path of a test file")
local tests = dofile(path)
assert(type(tests) == "table" and next(tests), path .. " must return a table of test functions")
for name in pairs(tests) do
  assert(name:match "^test_", ("%s: '%s' would never run: its name must start with test_"):format(path, name))
end

local runner = lu.LuaUnit.new()
local failure_count = runner:runSuiteByInstances { { path:match "([^/]*)%.lua$", tests } }

-- Closing the state lets a leak checker detect memory that finalizers fail to free.
os.exit(failure_count == 0 and runner.result.runCount > 0, true)
