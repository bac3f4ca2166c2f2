-- The checkpoint file: its size, its refusals, and the frozen first version of its format.
local core = require "shears.core"
local lu = require "luaunit"
local round_trip = require "round_trip"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local tests = {}

local function save_to_bytes(value)
  local directory <close> = temp_directory.create()
  sh.save(value, directory:path "a.shears")
  return directory:read "a.shears"
end

function tests.test_save_stores_one_bit_per_mask_entry_and_no_gradients()
  local layer = sh.nn.Linear(400, 200)
  local dense = #save_to_bytes(layer)
  sh.prune.l1_unstructured(layer, "weight", 0.5)
  layer(sh.ones(400)):sum():backward()
  lu.assertAlmostEquals(dense, 4 * (400 * 200 + 200), 1500)
  lu.assertAlmostEquals(#save_to_bytes(layer) - dense, 400 * 200 / 8, 300)
end

function tests.test_save_stores_only_viewed_elements()
  local big = sh.zeros(1000, 1000)
  lu.assertTrue(#save_to_bytes(big[7]) < 5000 and #save_to_bytes(big:select(2, 7)) < 5000)
  lu.assertTrue(#save_to_bytes { big[7], big[8], big[7]:expand(1000, 1000) } < 9000)
end

function tests.test_save_and_load_copy_no_tensor()
  local directory <close> = temp_directory.create()
  local output = round_trip.run_script(
    directory,
    [[
    local layer = sh.nn.Module()
    layer.weight = sh.nn.Parameter(sh.zeros(1000, 1000))
    sh.save(layer, "a.shears")
    layer = nil
    collectgarbage()
    sh.load "a.shears"
    print((select(2, sh.memory())))]]
  )
  lu.assertTrue(tonumber(output) < 1.2 * 4e6, output)
end

function tests.test_save_is_deterministic_across_processes()
  local directory <close> = temp_directory.create()
  local script = [[
    local model = sh.nn.Sequential { sh.nn.Linear(2, 3), sh.nn.Linear(3, 1) }
    local optimizer = sh.optim.Adam(model:parameters())
    model(sh.ones(2)):backward()
    optimizer:step()
    a, b, c = 1, 2, 3
    sh.save({ model = model, optimizer = optimizer, f = function() return a + b + c end }, arg[1])]]
  round_trip.run_script(directory, script, "1.shears")
  round_trip.run_script(directory, script, "2.shears")
  lu.assertTrue(directory:read "1.shears" == directory:read "2.shears")
end

function tests.test_save_stores_user_metadata()
  local directory <close> = temp_directory.create()
  local path, metadata =
    directory:path "a.shears", { note = '"shears.checksum":"', ['"shears.checksum'] = "12345678" }
  sh.save(7, path, { metadata = metadata })
  lu.assertEquals({ sh.load(path, { metadata = true }) }, { 7, metadata })
  support.assert_fails("reserved", sh.save, 7, path, { metadata = { ["shears.version"] = "9" } })
  support.assert_fails("reserved", sh.save, 7, path, { metadata = { ["shears.later"] = "" } })
end

function tests.test_failed_save_preserves_old_file()
  local directory <close> = temp_directory.create {
    ["big.lua"] = 'local sh = require "shears"; sh.save(sh.ones(100000), "a.shears")',
  }
  sh.save("old", directory:path "a.shears")
  local model = sh.nn.Linear(1, 1)
  local file <close> = io.tmpfile()
  model.log = file
  support.assert_fails("cannot save value.log: it is an open file", sh.save, model, directory:path "a.shears")
  local result = directory:shell(("ulimit -f 50 && %s run big.lua"):format(temp_directory.shears))
  lu.assertStrContains(result.errors, "a.shears: cannot write")
  lu.assertEquals(sh.load(directory:path "a.shears"), "old")
  lu.assertEquals(directory:shell("ls").output, "a.shears\nbig.lua\n")
end

function tests.test_load_rejects_any_changed_or_missing_byte()
  local directory <close> = temp_directory.create()
  local bytes = save_to_bytes { sh.ones(2), sh.ones(2):bool(), "text" }
  for position = 1, #bytes do
    local flipped = string.char(bytes:byte(position) ~ 1 << position % 8)
    for _, damaged in ipairs {
      bytes:sub(1, position - 1) .. flipped .. bytes:sub(position + 1),
      bytes:sub(1, position - 1),
    } do
      support.assert_fails("a.shears: ", sh.load, directory:write("a.shears", damaged))
    end
  end
  local path = directory:write("a.shears", bytes:sub(1, -2) .. "\3")
  support.assert_fails("the checkpoint is damaged: its checksum is", sh.load, path)
  path = directory:write("a.shears", (bytes:gsub('version":"1"', 'version":"2"')))
  support.assert_fails("format version 2, and this shears reads up to version 1", sh.load, path)
end

-- A file with a right checksum around any graph.
local function write_graph(path, text, arrays)
  local metadata = { ["shears.version"] = "1", ["shears.checksum"] = "00000000", ["shears.graph"] = text }
  core.write_safetensors(path, arrays, metadata, true)
  return path
end

local function create_function_node(text, more)
  local nodes = '{"kind":"function","code":{"node":2}},{"kind":"code","chunk":"=f","line":1,"text":"%s"%s}'
  return nodes:format(text, more or "")
end

local WRONG_GRAPHS = {
  ["{"] = "unreadable",
  ['{"kind":"thread"}'] = "an unknown kind",
  ['{"kind":"table","items":[{"node":2}]}'] = "refers to a missing node",
  ['{"kind":"table","keys":[1]}'] = "1 keys and 0 values",
  ['{"kind":"table","metatable":5}'] = "invalid 'metatable'",
  ['{"kind":"table","metatable":{"node":2}},{"kind":"name","name":"ones"}'] = "metatable: expected a table",
  ['{"kind":"table","keys":[{"bits":-1}],"values":[1]}'] = "NaN as a key",
  ['{"kind":"plan","bytes":{"bytes":"s"}},{"kind":"plan","bytes":{"bytes":"s"}}'] = "'s' is used twice",
  [("["):rep(99) .. ("]"):rep(99)] = "the limit of 100 levels",
  ['{"kind":"table","frozen":true}'] = "unknown field 'frozen'; it may need a newer shears",
  ['{"kind":"cell"}'] = "root is not a value",
  ['{"kind":"name","name":"nn.Nothing"}'] = "'nn.Nothing', which this version of shears does not have",
  ['{"kind":"name","name":"lua:io"}'] = "does not have",
  ['{"kind":"name","name":"lua:os.exit"}'] = "does not have",
  ['{"kind":"name","name":"lua:string.dump"}'] = "does not have",
  ['{"kind":"name","name":"core"}'] = "does not have",
  ['{"kind":"class","name":"A","super":{"node":1}}'] = "class A extends itself",
  ['{"kind":"module","class":{"node":2}},{"kind":"name","name":"optim.SGD"}'] = "extends Module",
  ['{"kind":"plan","bytes":"no plan"}'] = "a plan: ",
  ['{"kind":"tensor","array":"none"}'] = "the array 'none' is missing",
  ['{"kind":"tensor","array":"a","shape":[5],"strides":[1]}'] = "does not fit",
  ['{"kind":"tensor","array":"a","shape":[2],"strides":[-1],"offset":3}'] = "does not fit",
  ['{"kind":"tensor","array":"a","shape":[],"offset":4}'] = "does not fit",
  ['{"kind":"tensor","array":"a","shape":[5,1],"strides":[4611686018427387904,1]}'] = "does not fit",
  ['{"kind":"slot","originals":[{"node":2}],"mask":{"node":2}},{"kind":"tensor","array":"a"}'] = "packed bits",
  [create_function_node "function() end, error('ran')"] = "not one function",
  [create_function_node "function() end and error('ran')"] = "not one function",
  [create_function_node "function() end error('ran')"] = "expected",
  [create_function_node "(error('ran'))"] = "not one function",
  [create_function_node("function() end", ',"upvalues":["a = error(1)"]')] = "an invalid name",
  [create_function_node("function() return a end", ',"upvalues":["a"]')] = "1 upvalues and 0 cells",
}

function tests.test_load_rejects_invalid_graphs_with_reason()
  local directory <close> = temp_directory.create()
  for nodes, reason in pairs(WRONG_GRAPHS) do
    local path = write_graph(
      directory:path "a.shears",
      '{"root":{"node":1},"nodes":[' .. nodes .. "]}",
      { a = sh.ones(4), s = sh.ones(4):byte() }
    )
    support.assert_fails(reason, sh.load, path)
  end
end

function tests.test_load_never_runs_finalizer()
  local directory <close> = temp_directory.create()
  local nodes = {
    create_function_node "function(self) self[1].ran = true end",
    '{"kind":"globals","keys":["math.__gc"],"values":[{"node":1}]}',
    '{"kind":"name","name":"lua:math"}',
    '{"kind":"table"}',
    '{"kind":"table","items":[{"node":5}],"metatable":{"node":4}}',
    '{"kind":"table","items":[{"node":5},{"node":6},{"node":3}]}',
  }
  local text = '{"root":{"node":7},"nodes":[' .. table.concat(nodes, ",") .. "]}"
  local marker = sh.load(write_graph(directory:path "a.shears", text, {}))[1]
  collectgarbage()
  collectgarbage()
  lu.assertEquals(marker, {})
end

function tests.test_save_enforces_inheritance_limit()
  local directory <close> = temp_directory.create()
  local last, nodes = sh.nn.Module, {}
  for count = 1, 100 do
    last = last:extend("C" .. count)
  end
  lu.assertEquals(round_trip.save_and_load(last).super.class_name, "C99")
  support.assert_fails("exceed the limit of 100", sh.save, last:extend "More", directory:path "a.shears")
  for number = 1, 101 do
    nodes[number] = ('{"kind":"class","name":"C","super":{"node":%d}},'):format(number + 1)
  end
  local text = '{"root":{"node":1},"nodes":[' .. table.concat(nodes) .. '{"kind":"name","name":"nn.Module"}]}'
  support.assert_fails("exceed the limit of 100", sh.load, write_graph(directory:path "a.shears", text, {}))
end

function tests.test_long_string_is_shared_except_between_plans()
  local text, plan = ("x"):rep(100000), sh.compile(sh.nn.ReLU(), { example = sh.ones(1, 1) })
  lu.assertTrue(#save_to_bytes { text, text, [text] = text } < 101000)
  local bytes = require("shears.compile.plan").to_bytes(plan)
  local restored_values = round_trip.save_and_load { bytes, plan, sh.deepcopy(plan), bytes }
  lu.assertEquals({ restored_values[1], restored_values[4] }, { bytes, bytes })
  support.assert_same(restored_values[2](-sh.ones(1, 1)) + restored_values[3](sh.ones(1, 1)), { { 1 } })
end

local SAMPLE = "tests/lua/samples/version1.shears"

-- samples/version1.lua wrote the file. It is never written again.
function tests.test_version_1_opens()
  local sample = sh.load(SAMPLE)
  local model = sample.model
  support.assert_same(model.first.weight, { { 0, 0, 3, 4 } })
  support.assert_same(model(sh.ones(1, 4)), { { 7 * 2 * 3 + 7 + 100 } })
  support.assert_same(sample.plan(sh.ones(1, 4)), { { 7 } })

  sample.pruner:step()
  sample.pruner:step()
  support.assert_same(model.tied.weight, { { 0, 0, 0, 4 } })
  model.first.weight_orig.grad = sh.ones(1, 4)
  sample.optimizer:step()
  support.assert_close(model.first.weight, { { 0, 0, 0, 4 - 0.5 * (0.5 * 1 + 1) } })
  sample.scheduler:step()
  lu.assertEquals(sample.optimizer.param_groups[1].lr, 0.25)

  support.assert_same(sample.pass(), { 2, 3 })
  support.assert_same(sample.generator:get_state(), sh.Generator(9):get_state())
  sample.views[1]:fill_(0)
  support.assert_same(sample.views[2], { 0, 4 })
  support.assert_same(sample.norm.weight, { { 3, 4 } })
  support.assert_same(sample.straight(sh.tensor { -2 }), { -1 })
  lu.assertEquals({ sample.bump(), sample.bump(), sample.peek() }, { 5, 10, 10 + 7 })
  lu.assertEquals(sample.plain, { math.huge, "\0\xFF", 0.1, [true] = false })
  lu.assertEquals(tostring(sample.shape), "[2, 3]")
  lu.assertIs(sample[sh.nn.functional.relu], sample)
end

return tests
