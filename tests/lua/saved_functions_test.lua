-- Functions and classes in copies and checkpoints.
local lu = require "luaunit"
local round_trip = require "round_trip"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local through_file, routes = round_trip.save_and_load, round_trip.copy_functions

local tests = {}

local function chunk(text, ...)
  return assert(load(text, "=chunk"))(...)
end

function tests.test_function_table_loads_in_new_process()
  local directory <close> = temp_directory.create()
  round_trip.run_script(
    directory,
    [[
    local function adder(n) return function(x) return x + n end end
    local count = 0
    local function bump() count = count + 1 end
    local function peek() return count end
    local double, square = function(x) return x * 2 end, function(x) return x * x end
    local function factorial(n) return n < 2 and 1 or n * factorial(n - 1) end
    local pool = sh.nn.functional.max_pool3d
    sh.save({ [pool] = adder(10), [bump] = peek, [double] = square, [factorial] = factorial,
      keys = { pool, bump, double, factorial } }, "f.shears")]]
  )
  local output = round_trip.run_script(
    directory,
    [[
    local t = sh.load "f.shears"
    local pool, bump, double, factorial = table.unpack(t.keys)
    bump(); bump()
    print(pool == sh.nn.functional.max_pool3d, t[pool](1), t[bump](), double(5), t[double](5), t[factorial](5))]]
  )
  lu.assertEquals(output, "true\t11\t2\t10\t25\t120\n")
end

function tests.test_copy_has_own_upvalues_with_same_sharing()
  for _, round_trip_value in pairs(routes) do
    local count = 5
    local function bump()
      count = count + 1
    end
    local restored = round_trip_value {
      bump,
      function()
        return count
      end,
    }
    restored[1]()
    bump()
    bump()
    lu.assertEquals({ restored[2](), count }, { 6, 7 })
  end
end

-- Each text returns a function, which must give the value beside it.
local SPELLINGS = {
  { "local a, b = 1, 2; local f, g = function() return a end, function() return b end; return g", 2 },
  {
    "local a, b = 7, 2; local f, g = function() return a - b end, function() return b - a end; return g",
    -5,
  },
  { "return (function() return function() return 'inner' end end)()", "inner" },
  { "local t = {}; function t.a() return 1 end function t.b() return 2 end; return t.b", 2 },
  {
    "local t = {u = {}}; function t.u:get(x) return self, x end; return function() return (t.u.get(3)) end",
    3,
  },
  { "local t = {}; function t:get() return self end; return function() return t.get(4) end", 4 },
  { "local function\nf\n(\n)\nreturn 5\nend\nreturn f", 5 },
  { "return function() --[==[ end ]] ]==] return [=[ end ]]]=] -- end\nend", " end ]]" },
  { "return function() return 'end\\'' .. \"\\\\\" .. 'a\\z\n  b\\\nc' end", "end'\\ab\nc" },
  { "local x = 1\r\n\r\nreturn function()\r\n return [[a\r\nb]] .. x\r\nend\r\n", "a\nb1" },
  { "local x = 1\r\rreturn function() -- c\r return x\rend", 1 },
  { "return function() return 0xe+1 + 1e+1 + 0x.8p+1 + .5 end", 26.5 },
  {
    "return function() for i = 1, 3 do if i == 2 then goto e end end ::e:: repeat until true return 6 end",
    6,
  },
  { "return function(...) return select('#', ...) end", 0 },
  { "local N <const> = 4; local M <const> = -(N * 2) + 0.5; return function() return M end", -7.5 },
  { "local S <const> = 'a\\nb\\0'; return function() return S end", "a\nb\0" },
  { "local A <const> = nil; local B <const> = false; return function() return A == nil and B end", false },
  { "local N <const> = 1; do local N <const> = 2 end; return function() return N end", 1 },
  { "local N <const> = 1; if false then local N <const> = 2 else return function() return N end end", 1 },
  { "local N <const> = 1; local N = 2; return function() return N end", 2 },
  { "local N <const> = 1; local N <const> = N + 1; return function() return N end", 2 },
  { "local a, N <const> = (function(p, q) return 1, 2 end)(), 8; return function() return a + N end", 9 },
  { "local T <const> = { 3 }; return function() return (function() return T[1] end)() end", 3 },
  {
    "local f; repeat local N <const> = 3 until (function() f = function() return N end return 1 end)(); return f",
    3,
  },
  { "local N <const> = 0x8000000000000000; return function() return N end", math.mininteger },
  { "local _ENV = { k = 12 }; return function() return k end", 12 },
  { "local _ENV = setmetatable({ k = -2 }, { __index = _G }); return function() return math.abs(k) end", 2 },
  {
    "local floor, string = math.floor, string; return function() return string.rep('a', floor(2.5)) end",
    "aa",
  },
  { "return function() return require('shears').ones(3):sum():item() end", 3 },
  { "return load 'local a = ...; return a or 13'", 13 },
  { "return load('return 14 -- the end', '=named')", 14 },
  {
    "local t = { 'tion() return 15 end', 'return func' }; return load(function() return table.remove(t) end)()",
    15,
  },
}

function tests.test_every_function_syntax_survives_two_saves()
  for _, case in ipairs(SPELLINGS) do
    local fn = chunk(case[1])
    lu.assertEquals(fn(), case[2], case[1])
    lu.assertEquals(sh.deepcopy(fn)(), case[2], case[1])
    lu.assertEquals(through_file(through_file(fn))(), case[2], case[1])
  end
end

function tests.test_closure_from_loaded_function_can_be_saved()
  local factory =
    through_file(chunk "local K <const> = 3\nreturn function(n)\nreturn function() return n * K end\nend")
  lu.assertEquals(through_file(factory(2))(), 6)
end

function tests.test_loaded_function_error_has_line()
  lu.assertErrorMsgEquals("chunk:4: no", through_file(chunk "\n\nreturn function()\nerror 'no'\nend"))
end

function tests.test_source_is_found_for_every_loader()
  local directory <close> = temp_directory.create {
    ["helper.lua"] = "\xEF\xBB\xBFreturn function() return 'required' end",
    ["done.lua"] = "#!/usr/bin/env lua\nreturn function() return 'done' end",
    ["recipe.lua"] = [[
      local all = { require "helper", dofile "done.lua", loadfile "done.lua"(), function() return "piped" end }
      table.remove(all, 2)
      os.remove "helper.lua"
      os.remove "done.lua"
      require("shears").save(all, "f.shears")]],
  }
  lu.assertEquals(directory:shell("cat recipe.lua | " .. temp_directory.shears .. " run -").errors, "")
  local output =
    round_trip.run_script(directory, "for _, f in ipairs(sh.load 'f.shears') do io.write(f(), ' ') end")
  lu.assertEquals(output, "required done piped ")
end

function tests.test_used_globals_are_saved_with_function()
  local directory <close> = temp_directory.create()
  round_trip.run_script(
    directory,
    [[
    scale, offset, calls, unnamed = 3, 1, 0, io.stdout
    function math.twice(x) return 2 * x end
    function helper(x) calls = calls + 1; return math.twice(x) * scale + _G.offset end
    sh.save({ function(x) return helper(x) end, function() return calls end }, "f.shears")]]
  )
  local output = round_trip.run_script(
    directory,
    "local t = sh.load 'f.shears'; print(t[1](2), t[2](), calls, helper, math.twice)"
  )
  lu.assertEquals(output, "13\t1\tnil\tnil\tnil\n")
end

function tests.test_closure_over_recipe_options_round_trips()
  local directory <close> = temp_directory.create()
  local recipe = "local options = sh.recipe { 'Saves.', { 'rate', 1, 'a rate' } };"
  round_trip.run_script(
    directory,
    recipe .. "sh.save(function() return options.rate end, 'f.shears')",
    "--rate 3"
  )
  lu.assertEquals(sh.load(directory:path "f.shears")(), 3)
end

function tests.test_recording_loaders_fail_like_lua()
  support.assert_fails("load: expected a string or a function, got nil", load)
  lu.assertEquals({ load("return +", "=text") }, { nil, "text:1: unexpected symbol near '+'" })
  lu.assertEquals({ load("return x", "=text", "t", { x = 1 })() }, { 1 })
  lu.assertStrContains(select(2, loadfile "no such file"), "cannot open no such file")
  lu.assertErrorMsgContains("cannot open no such file", dofile, "no such file")
end

function tests.test_copy_shares_globals_and_needs_no_source()
  local fn = load(string.dump(chunk "return function() return os, tostring end"), "=bytecode", "b")
  lu.assertEquals({ sh.deepcopy(fn)() }, { os, tostring })
  support.assert_fails("cannot save value.f: the source of the function at chunk:1 is not known", function()
    sh.save({
      f = load(string.dump(load("return function() return 'gone' end", "=chunk")()):gsub("gone", "lost", 1)),
    }, "a.shears")
  end)
end

function tests.test_user_classes_load_in_new_process()
  local directory <close> = temp_directory.create()
  round_trip.run_script(
    directory,
    [[
    local Base = sh.nn.Module:extend "Base"
    Base.factor = 2
    function Base:init() error "init must not run" end
    function Base:forward(x) return x * self.factor end
    local Net = Base:extend "Net"
    function Net:init() self.bias = sh.nn.Parameter(sh.ones(1)) end
    function Net:forward(x) return Base.forward(self, x) + self.bias end

    local Sign = sh.autograd.Function:extend "Sign"
    function Sign.forward(_, x) return x:sign() end
    function Sign.backward(_, grad) return grad * 7 end

    local Point = {}
    Point.__index = Point
    function Point.__add(a, b) return setmetatable({ x = a.x + b.x }, Point) end
    function Point:get() return self.x end
    sh.save({ net = Net(), sign = Sign.apply, point = setmetatable({ x = 4 }, Point) }, "c.shears")]]
  )
  local output = round_trip.run_script(
    directory,
    [[
    local t = sh.load "c.shears"
    local x = sh.tensor({ 3 }):requires_grad_()
    t.sign(x):backward()
    print(t.net(x):item(), t.net.class():is_a(sh.nn.Module), t.net.class_name, x.grad:item(),
      (t.point + t.point):get())]]
  )
  lu.assertEquals(output, "7.0\ttrue\tNet\t7.0\t8\n")
end

function tests.test_copy_keeps_class()
  local Net, Point = sh.nn.Module:extend "Net", {}
  local restored = sh.deepcopy { Net(), setmetatable({}, Point), Net }
  lu.assertTrue(restored[1]:is_a(Net) and getmetatable(restored[2]) == Point and restored[3] == Net)
end

function tests.test_save_warns_of_unavailable_globals()
  for text, expected in pairs {
    ["return function() return io end"] = "value.f uses io,",
    ["return function() return _G.os end"] = "value.f uses os,",
    ["local clock = os.clock; return function() return clock end"] = "uses os.clock,",
    ["local debug = debug; return function() return debug end"] = "uses debug,",
    ["local core = require 'shears.core'; return function() return core end"] = "uses shears.core,",
    ["return function() return string.dump end"] = "uses string.dump,",
  } do
    local loaded
    local warnings = round_trip.capture_warnings(function()
      loaded = through_file { f = chunk(text) }
    end)
    lu.assertStrContains(warnings, expected)
    lu.assertNil(loaded.f())
  end
  for text, expected in pairs {
    ["return function() return require 'io' end"] = "the module 'io'",
    ["return function() return require 'shears.core' end"] = "the module 'shears.core'",
    ["local sh = require 'shears'; return function() sh.save(1, 'a.shears') end"] = "sh.save",
    ["local read = require('shears').datasets.characters; return function() read() end"] = "sh.datasets.characters",
  } do
    local loaded
    local warnings = round_trip.capture_warnings(function()
      loaded = through_file(chunk(text))
    end)
    lu.assertStrContains(warnings, expected)
    lu.assertError(loaded)
  end
  lu.assertEquals(
    round_trip.capture_warnings(through_file, chunk "return function(t) return t.io, 'os', math.pi end"),
    ""
  )
end

function tests.test_loaded_environment_is_isolated()
  local fn = through_file(chunk [[return function(text)
    string.mine, leaked = 1, 1
    return getmetatable "", load "return io, leaked", load(text)
  end]])
  local string_meta, inner, bytecode = fn(string.dump(chunk))
  lu.assertEquals({ string_meta, bytecode, string.mine, rawget(_G, "leaked") }, {}) -- luacheck: ignore 143
  lu.assertEquals({ inner() }, { nil, 1 })
  local train = through_file(sh.train)
  lu.assertErrorMsgContains("cannot write files", train, { checkpoint = "a.shears" })
end

function tests.test_excluded_values_are_unreachable()
  local symbol_index = require "shears.serialize.symbol_index"
  local globals = require("shears.serialize.restricted_globals").new()
  local forbidden = { [_G] = "_G", [sh] = "sh", [require] = "require", [load] = "load", [dofile] = "dofile" }
  for _, name in ipairs { "load", "save", "train", "recipe", "datasets" } do
    forbidden[sh[name]] = "sh." .. name
  end
  for name, library in pairs { io = io, os = os, debug = debug, package = package, datasets = sh.datasets } do
    forbidden[library] = name
    for key, member in pairs(library) do
      forbidden[type(member) == "function" and member or library] = name .. "." .. key
    end
  end
  local core = require "shears.core"
  for _, name in ipairs { "open_file", "write_bytes", "write_safetensors", "get_record", "set_hook" } do
    forbidden[core[name]] = "core." .. name
  end
  forbidden[core] = "core"

  local queue, paths = {}, {}
  local function reach(value, path)
    lu.assertNil(forbidden[value], path)
    if type(value) == "table" and not paths[value] then
      queue[#queue + 1], paths[value] = value, path
    end
  end
  reach(globals, "_G")
  reach(globals.require "shears", "sh")
  for name in pairs(symbol_index.get_index().values) do
    reach(symbol_index.resolve(name, globals), name)
  end
  for _, value in ipairs(queue) do
    reach(getmetatable(value), paths[value] .. " metatable")
    for key, member in next, value do
      reach(key, paths[value] .. " key")
      reach(member, paths[value] .. "." .. tostring(key))
    end
  end
  lu.assertTrue(#queue > 100)
end

function tests.test_load_runs_no_saved_code()
  local saved = chunk [[
    local sh, log = require "shears", {}
    local function note() log[#log + 1] = 1 end
    local Loud = sh.nn.Module:extend "Loud"
    function Loud:forward(w) note() return w end
    local Sub = Loud:extend "Sub"
    local layer = sh.nn.Linear(1, 1)
    sh.parametrize.register_parametrization(layer, "weight", Sub())
    Loud.extend, Loud.allocate, Loud.is_pure = note, note, note
    local meta = { __index = note, __newindex = note, __gc = note, __pairs = note, __len = note, __eq = note }
    for i = #log, 1, -1 do log[i] = nil end
    return { log = log, layer = layer, loud = setmetatable({ a = 1 }, meta) }]]
  local loaded = through_file(saved)
  loaded.loud = nil
  collectgarbage()
  lu.assertEquals({ saved.log, loaded.log }, { {}, {} })
end

function tests.test_code_false_rejects_only_source()
  lu.assertErrorMsgContains(
    "contains a Lua function (from chunk:2)",
    through_file,
    chunk "\nreturn { function() end }",
    { code = false }
  )
  lu.assertErrorMsgContains("contains Lua's load", through_file, { load }, { code = false })
  lu.assertErrorMsgContains("contains the globals", through_file, { _G }, { code = false })
  local loaded = through_file({ sh.nn.Linear(1, 1), sh.nn.functional.relu }, { code = false })
  lu.assertIs(loaded[2], sh.nn.functional.relu)
end

-- To keep its line, the text is compiled behind that many line breaks.
function tests.test_load_retains_only_source_text()
  local far = load(("\n"):rep(500000) .. "return function() return 1 end", "=far")()
  local directory <close> = temp_directory.create()
  sh.save(far, directory:path "a.shears")
  collectgarbage()
  local before = collectgarbage "count"
  local restored = sh.load(directory:path "a.shears")
  collectgarbage()
  lu.assertTrue(collectgarbage "count" - before < 200)
  lu.assertEquals(debug.getinfo(restored, "S").linedefined, 500001)
end

return tests
