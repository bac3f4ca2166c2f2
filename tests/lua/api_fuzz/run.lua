-- Calls every function reachable from a script with invalid and extreme arguments. Nothing may crash, and a
-- public function must not raise a raw Lua error. It writes files, so run it in an empty directory, with no
-- programs on PATH:
--
--     PATH=. ROOT/build/shears run ROOT/tests/lua/api_fuzz/run.lua SEED CALLS [PATTERN]
--     PATH=. ROOT/build/shears run ROOT/tests/lua/api_fuzz/run.lua 'sh.nn.Linear(mlp(), 2)'
--
-- The first form makes CALLS calls of each target whose name matches PATTERN, and prints the failures.
-- `calls.log` records each distinct error and each timeout; `last.log` records the call in progress, to
-- diagnose a crash.
-- The second form replays one call.
local script_directory = arg[0]:match "^(.*)/"
package.path = script_directory .. "/?.lua;" .. package.path

local class = require "shears.base.class"
local search = require "search"
local sh = require "shears"
local targets = require "targets"
local values = require "values"

local seed, calls_per_target, pattern = tonumber(arg[1]), tonumber(arg[2]), arg[3] or ""
if not seed then
  print(search.evaluate(arg[1]))
  return
end
for _ = 1, #arg do
  table.remove(arg) -- `sh.recipe` would read them
end
local print = print
rawset(_G, "print", function() end) -- some calls set `verbose`
warn "@off"
io.stdout:setvbuf "line"

require("shears.serialize.symbol_index").get_index() -- loads every module outside the instruction limit
targets.add_all(script_directory .. "/../../..")

local known_classes = {}

local function add_object(object, source)
  local object_class = targets.get_class(object)
  if type(object_class) ~= "table" or known_classes[object_class] or class.is_class(object) then
    return
  elseif io.type(object) or source:find "%.allocate%(" then
    return
  end
  known_classes[object_class] = true
  local is_public = not source:find "core%."
  targets.add_object(object, source, is_public)
  if getmetatable(object) ~= "shears.Module" then
    values.add_object(is_public and ("get_cached([[%s]])"):format(source) or source)
  end
  if type(object) == "userdata" and not known_classes[getmetatable(object)] then
    known_classes[getmetatable(object)] = true
    values.add_object(("finalize(%s)"):format(source))
  end
end

local REPORT = "get_cached([=[sh.report(mlp(), {data = sh.randn({3, 4})})]=])" -- slow: it benchmarks the model
for _, source in ipairs {
  REPORT,
  "prepared_sparsifier()",
  "plan_handle()",
  'core.get_module_member(pruned_linear(), "weight")',
} do
  add_object(search.evaluate(source), source)
end
for source in require("examples"):gmatch "[^\n]+" do
  local callee, call = source:match "^([%w_.]+)%((.*)%)$"
  table.insert(targets.by_value[search.evaluate(callee)].seed_calls, values.split(call))
  add_object(search.evaluate(source), source)
end

for name, cases in pairs(dofile(script_directory .. "/../operator_cases.lua")) do
  local ops = require("shears.core").ops
  for _, case in ipairs(cases) do
    local call = values.split(values.to_source({ table.unpack(case) }):sub(2, -2))
    for _, operator in ipairs { ops[name], ops[name .. "_"] } do
      table.insert(targets.by_value[operator].seed_calls, call)
    end
  end
end

local call_log, last_call_log = assert(io.open("calls.log", "w")), assert(io.open("last.log", "w"))
local call_count, failure_count, seen_locations = 0, 0, {}
local listener = { on_return = add_object }

function listener.on_start(text)
  call_count = call_count + 1
  last_call_log:seek "set"
  last_call_log:write(text, "\n\n"):flush()
end

function listener.on_rejection(text, message)
  call_log:write(("rejected\t%s\t%s\n"):format(message:gsub("\n", " "), text))
end

function listener.on_timeout(text)
  call_log:write(("timeout\t%s\n"):format(text))
end

function listener.on_raw_error(text, message)
  local location = message:match "%[shears%]/[^:]*:%d+" or message
  if not seen_locations[location] then
    failure_count, seen_locations[location] = failure_count + 1, true
    print(("FAILURE\t%s\t%s"):format(message:gsub("\n", " "), text))
  end
end

--- Seeds a separate random stream per target, so that adding a target does not change the calls of the
--- others.
local function hash_name(name)
  local sum = 0
  for index = 1, #name do
    sum = sum * 31 + name:byte(index)
  end
  return sum
end

for _, target in ipairs(targets.list) do -- the list grows as calls return objects of new classes
  math.randomseed(seed, hash_name(target.name))
  sh.manual_seed(seed)
  if target.name:find(pattern) and (target.is_public or not class.guarded_methods[target.value]) then
    search.run(target, calls_per_target, listener)
  end
end
for _, target in ipairs(targets.list) do
  if class.is_class(target.value) and not known_classes[target.value] then
    call_log:write(("never instantiated\t%s\n"):format(target.name))
  end
end
print(("%d calls of %d targets, %d failures"):format(call_count, #targets.list, failure_count))
os.exit(failure_count == 0, true)
