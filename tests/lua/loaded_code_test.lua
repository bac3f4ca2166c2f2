-- What a checkpoint's code can change, what it reveals, and its limits in the commands.
local core = require "shears.core"
local instrument = require "shears.serialize.function_source.instrument"
local lu = require "luaunit"
local round_trip = require "round_trip"
local sh = require "shears"
local temp_directory = require "temp_directory"

local nn = sh.nn
local tests = {}

local function load_function(body)
  local text = ("local sh = require 'shears'; local nn = sh.nn\nreturn function(arg) %s end"):format(body)
  return round_trip.save_and_load(assert(load(text, "=chunk"))())
end

local LIBRARY_WRITES = {
  "sh.nn.Tanh.forward = print",
  "nn.Tanh['for' .. 'ward'] = nil",
  "local a; a, nn.Tanh.forward = 1, print",
  "function nn.Tanh:forward(x) return x end",
  "nn.Tanh = nn.ReLU",
  "nn.functional.tanh = nil",
  "sh.autograd.backward = nil",
  "sh.Tensor.clone = nil",
  "arg.class.forward = nil",
  "arg.class.super.eval = nil",
  "local _ENV = nn.Tanh; forward = nil",
  "local f = function(_ENV) function forward() end end; f(nn.Tanh)",
  "repeat local forward until true; local _ENV = nn.Tanh; forward = nil",
  "rawset(nn.Tanh, 'forward', print)",
  "setmetatable(nn.Tanh, nil)",
  "table.insert(nn, 1)",
  "table.move({ 1 }, 1, 1, 1, nn)",
  "setmetatable({}, { __newindex = nn.Tanh }).forward = print",
  "local t = {}; t.forward = setmetatable(t, { __newindex = nn.Tanh })",
  "getmetatable(sh.ones(1).shape).__eq = nil",
  "getmetatable(sh.optim.SGD({ nn.Parameter(sh.ones(1)) }, { lr = 1 })).step = nil",
  "getmetatable(nn).__index = nil",
  "load('local t = ...; t.forward = nil')(nn.Tanh)",
  "load('forward = nil', 'name', 't', nn.Tanh)()",
  "load('-- comment\\rlocal t = ...; t.forward = nil')(nn.Tanh)",
  "sh.deepcopy(function() nn.Tanh.forward = nil end)()",
  "local _ = { function() (nn.Tanh).forward = nil end }; _[1]()",
}

function tests.test_loaded_code_cannot_write_to_library()
  local parts = {}
  for index, statement in ipairs(LIBRARY_WRITES) do
    parts[index] = ("function() %s end"):format(statement)
  end
  local writers = load_function("return {" .. table.concat(parts, ",\n") .. "}")(nn.Tanh())
  for index, write in ipairs(writers) do
    local is_ok, message = pcall(write)
    lu.assertFalse(is_ok, LIBRARY_WRITES[index])
    lu.assertStrContains(message, "belongs to the library", false, LIBRARY_WRITES[index])
  end
  lu.assertAlmostEquals(nn.Tanh()(sh.tensor { 1 }):item(), math.tanh(1), 1e-6) -- luacheck: ignore 143
end

function tests.test_loaded_code_cannot_bypass_guard()
  local probe = load_function "return getmetatable(nn.Tanh), load('_SHEARS_GUARD = nil')"
  lu.assertEquals({ probe() }, { nil, nil, "names that start with _SHEARS_GUARD are reserved" })
  lu.assertErrorMsgContains(
    "expected its Pruner",
    load_function "sh.Pruner.__newindex(nn.Tanh, 'forward', print)"
  )
  local register
  round_trip.capture_warnings(function()
    register = load_function "sh.onnx.register('Relu', print)"
  end)
  lu.assertErrorMsgContains("cannot call sh.onnx.register", register)
end

function tests.test_loaded_code_writes_to_own_objects()
  local layer, list = nn.Linear(1, 1), {}
  load_function [[
    local Net = nn.Module:extend "Net"
    function Net:forward(x) return x + 1 end
    string.extra, sh.extra, total = 1, 2, Net()(2)
    arg[1].note, arg[2][1] = total, sh.extra
    table.insert(arg[2], string.extra)]] { layer, list }
  lu.assertEquals({ layer.note, list, rawget(sh, "extra"), rawget(string, "extra") }, { 3, { 2, 1 } })
end

-- The plain chunk is the oracle: the rewritten one makes the same stores, each after one call of `wrap`.
function tests.test_rewritten_stores_match_plain_lua()
  local statements = {
    "a = 1",
    "local a = a",
    "t.x, b = a, #'s' .. [[]]",
    "function t.f() end",
    "function t:g(b) b = 1; self.y = b end t:g()",
    "function c() end",
    "local function b() b = nil end b()",
    "for a = 1, 2 do a = -a; t[a] = a end",
    "for b, c in ipairs { 1 } do c = b; a = not c end",
    "repeat local c = 1 until (function() c, b = 2, 3 return true end)()",
    "if not a then local b elseif b then b = 4 else c = 5 end",
    "while true do local c <const> = 1; (t).z = c; break end",
    "do goto next; ::next:: local t = {}; t.k = 0x1p+1 end",
    "t[(function() c = 2 return 'i' end)()] = { [1] = 2; k = 3 } and 1",
  }
  math.randomseed(1)
  for _ = 1, 200 do
    local parts = {}
    for index = 1, 8 do
      parts[index] = statements[math.random(#statements)]
    end
    local text, logs = table.concat(parts, "\n"), {}
    for version, chunk in ipairs { text, instrument.rewrite(text, true) } do
      local log, wrap_count = {}, 0
      local function create_logged(content)
        return setmetatable({}, {
          __index = content,
          __newindex = function(_, key, value)
            log[#log + 1], content[key] = key .. type(value), value
          end,
        })
      end
      local guard = { enter = function() end }
      function guard.wrap(target)
        wrap_count = wrap_count + (getmetatable(target) and 1 or 0)
        return target
      end
      assert(load(chunk, "=chunk", "t", create_logged { ipairs = ipairs, t = create_logged {} }))(guard)
      lu.assertEquals(wrap_count, version == 2 and #log or 0, text)
      logs[version] = log
    end
    lu.assertEquals(logs[2], logs[1], text)
  end
end

function tests.test_checkpoint_holds_base_names_and_inspect_lists_captures()
  local directory <close> = temp_directory.create {
    ["private/model.lua"] = [[
      local sh = require "shears"
      local data, LIMIT <const> = sh.ones(100, 4), 3
      token = "secret"
      local Net = sh.nn.Module:extend "Net"
      function Net:init() self.fc = sh.nn.Linear(4, 2) end
      function Net:forward(x) return self.fc(x + data:mean(1)):relu() * LIMIT * #token end
      local example = sh.ones(1, 4)
      local prepared = Net()
      sh.quant.prepare(prepared, "qnnpack", { example = example })
      sh.save({ sh.trace(Net(), { example = example }), prepared }, "graphs.shears")
      sh.save(Net(), "net.shears")]],
  }
  lu.assertEquals(directory:shears("run " .. directory:path "private/model.lua").status, 0)
  for _, name in ipairs { "net.shears", "graphs.shears" } do
    lu.assertStrContains(directory:read(name), "model.lua")
    lu.assertNil(directory:read(name):find "private/", name)
  end
  local captures = {}
  for _, row in ipairs(core.parse_json(directory:shears("inspect net.shears --json").output).captures) do
    captures[row.name] = { row.scope, row.bytes }
  end
  lu.assertEquals(
    captures,
    { data = { "model.lua:6", 1600 }, LIMIT = { "model.lua:6", 8 }, token = { "global", 6 } }
  )
  lu.assertStrMatches(directory:shears("inspect net.shears").output, ".*\ndata +model.lua:6 .* 1.6 kB\n.*")
end

-- Saves a layer whose link runs `statement`, but only once it is loaded.
local function create_directory_with_link(statement)
  local directory = temp_directory.create()
  local layer = nn.Linear(2, 2)
  local link, arm = assert(
    load(
      ([[
    local sh, is_armed = require "shears", false
    return function(w) if is_armed then %s end return w end, function() is_armed = true end]]):format(
        statement
      )
    )
  )()
  sh.parametrize.register_parametrization(layer, "weight", link)
  arm()
  sh.save(layer, directory:path "m.shears")
  return directory
end

local function run_with_scale(directory, scale, command_line)
  return directory:shell(
    ("SHEARS_CODE_LIMIT_SCALE=%g %s %s"):format(scale, temp_directory.shears, command_line)
  )
end

local COMMANDS = {
  "inspect m.shears",
  "convert m.shears out.npz",
  "compile m.shears --shape 1,2 -o out.plan",
  "bench m.shears --shape 1,2 --seconds 0",
  "prune m.shears --sparsity 0.5 -o out.shears",
}

function tests.test_commands_stop_endless_code()
  local cases = {
    "while true do pcall(function() while true do end end) end",
    "coroutine.wrap(function() while true do end end)()",
    "('a'):rep(50):find(('a*'):rep(50) .. 'b')",
    "load 'while true do end'()",
    "while true do sh.ones(1) end",
  }
  for index, statement in ipairs(cases) do
    local directory <close> = create_directory_with_link(statement)
    local result = run_with_scale(directory, 0.02, COMMANDS[index])
    lu.assertEquals({ result.status, result.output }, { 1, "" }, statement)
    lu.assertStrContains(result.errors, "exceeded the time limit of 0.2 s")
  end
end

function tests.test_commands_limit_memory_of_code()
  for _, item in ipairs { "sh.empty(1 << 20)", "('x'):rep(1 << 10):rep(1 << 10)" } do
    local directory <close> =
      create_directory_with_link("local t = {} for i = 1, 500 do t[i] = " .. item .. " end")
    local result = run_with_scale(directory, 0.1, "inspect m.shears")
    lu.assertEquals(result.status, 1)
    lu.assertStrContains(result.errors, "the file's code exceeded the limit of 100.0")
  end
end

function tests.test_commands_keep_printed_text_off_standard_output()
  local directory <close> = create_directory_with_link "print('noise\\27') warn('@off')"
  for _, command_line in ipairs(COMMANDS) do
    local result = directory:shears(command_line .. " --json")
    lu.assertEquals(result.status, 0, result.errors)
    lu.assertTrue(core.parse_json(result.output) ~= nil, result.output)
    lu.assertStrContains(result.errors, "noise?\nwarning: @off\n")
  end
end

return tests
