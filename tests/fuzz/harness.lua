-- Runs inputs through one parser, and raises an error on a finding. Each file in parsers/ returns a table
-- with
--
--     create_seeds()          returns an array of valid files, as strings
--     matches(bytes)          optional: returns false for inputs in another parser's format
--     mutation_count          the number of mutations in the seeded run
--     mutate(bytes, mutate)   optional: applies `mutate`, then fixes up the file's lengths and checksums;
--                             a false result selects a plain byte mutation
--     load(path)              optional: replaces sh.load
--     exercise(value)         optional: replaces fuzz_helpers.read_tensors
--
-- Loading must succeed, or fail with a message that names the cause, within the memory and step limits.
-- Exercising the value may exceed those limits, because a small file can describe a large computation.
package.path = "tests/fuzz/?.lua;tests/lua/?.lua;" .. package.path
local fuzz_helpers = require "fuzz_helpers"
local native = require "native"
local sh = require "shears"

local MAX_LOAD_STEPS, MAX_EXERCISE_STEPS = 100000, 2000

-- Lua runtime errors, which indicate missing input validation.
local RAW_ERROR_PATTERNS = {
  "attempt to ",
  "bad argument #",
  "stack overflow",
  "has no integer representation",
  "table index is ",
  "'for' [%a ]+ must be a number",
  "'for' step is zero",
  "invalid value %(",
  "invalid order function",
  "invalid key to",
  "too many results",
  "assertion failed",
  "resulting string too large",
  "%[shears%]/[%w_/]+%.lua:%d+:",
}
local LIMIT_ERROR_PATTERNS = { "out of memory", "not enough memory", "step limit exceeded" }

local harness = {}
local parser

-- Ignores patterns that occur in `bytes`, because a message may quote its input. Uses `match`, because `find`
-- calls memcmp, from which libFuzzer would learn the patterns.
local function matches_any(message, patterns, bytes)
  for _, pattern in ipairs(patterns) do
    if message:match(pattern) and not bytes:match(pattern) then
      return true
    end
  end
  return false
end

function harness.open(name)
  require("shears.serialize.symbol_index").get_index() -- loads the whole library outside any input's step limit
  parser = dofile(("tests/fuzz/parsers/%s.lua"):format(name))
end

--- Returns whether the file loaded, and the error message, if any.
function harness.run_input(bytes)
  if parser.matches and not parser.matches(bytes) then
    return false, "a file of another format"
  end
  sh.manual_seed(1)
  local is_loaded, result =
    native.call_limited(MAX_LOAD_STEPS, false, parser.load or sh.load, fuzz_helpers.write_file(bytes))
  if not is_loaded then
    if
      type(result) ~= "string"
      or matches_any(result, RAW_ERROR_PATTERNS, bytes)
      or matches_any(result, LIMIT_ERROR_PATTERNS, bytes)
    then
      error("loading: " .. tostring(result), 0)
    end
    return false, result
  end
  local is_exercised, message =
    native.call_limited(MAX_EXERCISE_STEPS, true, parser.exercise or fuzz_helpers.read_tensors, result)
  if not is_exercised and (type(message) ~= "string" or matches_any(message, RAW_ERROR_PATTERNS, bytes)) then
    error("exercising: " .. tostring(message), 0)
  end
  return true, not is_exercised and message or nil
end

--- Skips the parser's fix-ups 1 time in 16, so that length and checksum validation is fuzzed too.
function harness.mutate(bytes, mutate, seed)
  math.randomseed(seed)
  return parser.mutate and math.random(16) > 1 and parser.mutate(bytes, mutate) or mutate(bytes)
end

local function create_seeds()
  sh.manual_seed(1)
  return parser.create_seeds()
end

function harness.write_seeds(directory)
  for index, seed in ipairs(create_seeds()) do
    fuzz_helpers.write_file(seed, ("%s/seed-%d"):format(directory, index))
  end
end

function harness.replay(path)
  local is_loaded, message = harness.run_input(fuzz_helpers.read_file(path))
  print(("%s: %s"):format(path, is_loaded and "loaded; " .. (message or "exercised") or message))
end

function harness.run_seeded()
  local seeds, mutate = create_seeds(), require "mutator"
  for index, seed in ipairs(seeds) do
    local is_loaded, message = harness.run_input(seed)
    assert(is_loaded and not message, ("seed %d: %s"):format(index, message))
  end
  local loaded_count = 0
  for iteration = 1, parser.mutation_count do
    local bytes = harness.mutate(seeds[iteration % #seeds + 1], mutate, iteration)
    local ok, is_loaded = pcall(harness.run_input, bytes)
    if not ok then
      error(("%s\nThe input is in %s"):format(is_loaded, fuzz_helpers.write_file(bytes)), 0)
    end
    loaded_count = loaded_count + (is_loaded and 1 or 0)
  end
  assert(
    loaded_count > 0 and loaded_count < parser.mutation_count,
    "expected both valid and invalid files among the mutations"
  )
end

return harness
