local lu = require "luaunit"
local temp_directory = require "temp_directory"

local tests = {}

local function assert_succeeds(directory, flags, source)
  directory:write("r.lua", source)
  local result = directory:shears("run --sandbox " .. flags .. " r.lua")
  lu.assertEquals(result.errors, "")
  lu.assertEquals(result.status, 0)
  return result.output
end

function tests.test_failures_report_cause()
  local directory <close> = temp_directory.create()
  for _, case in ipairs {
    { "--sandbox --time 0.05", "while true do end", 1, "time limit" },
    { "--sandbox --memory 8M", "require('shears').zeros(4000000)", 1, "memory limit" },
    { "--sandbox --memory=8MiB", "local s = 'x' while true do s = s .. s end", 1, "memory limit" },
    { "--sandbox", "require('shears').ones(1):expand(40000, 40000):sum()", 1, "expanded views" },
    { "--sandbox", "setmetatable({}, {__gc = print})", 1, "no __gc" },
    {
      "--sandbox",
      "local C = require('shears').optim.SGD.super.super:extend 'C' C.__gc = print C()",
      1,
      "no __gc",
    },
    { "--sandbox", string.dump(function() end), 1, "bytecode" },
    { "--sandbox", "error 'oh'", 1, "shears: r.lua:1: oh\n" },
    { "--sandbox --read missing", "", 1, "missing: expected an existing directory" },
    { "--sandbox --memory lots", "", 2, "--memory: expected a size" },
    { "--time 1", "", 2, "--time needs --sandbox" },
  } do
    directory:write("r.lua", case[2])
    local result = directory:shears("run " .. case[1] .. " r.lua")
    lu.assertStrContains(result.errors, case[4])
    lu.assertEquals(result.status, case[3])
  end
end

function tests.test_file_access_requires_grant()
  local directory <close> = temp_directory.create {
    ["in/a.csv"] = "1,2\n",
    ["in/helper.lua"] = "return {answer = 42, debug = debug}",
    ["out/keep"] = "",
    ["inner/a.csv"] = "3,4\n",
  }
  lu.assertEquals(
    directory:shell("ln -s ../inner in/away && ln -s ../new.csv out/link.csv && mkfifo in/pipe").status,
    0
  )
  local source = [[
    local sh = require "shears"
    local t = sh.load "in/a.csv"
    sh.save(t, "out/b.npy")
    assert(sh.load("out/b.npy"):sum():item() == 3 and io.lines("in/a.csv")() == "1,2")
    assert(require("helper").answer == 42 and not require("helper").debug)
    local function refused(ok, problem) assert(not ok and problem:find "sandbox", problem) end
    for _, path in ipairs {"inner/a.csv", "in/../inner/a.csv", "in/away/a.csv", "r.lua", "in/pipe", "inner/none"} do
      refused(pcall(sh.load, path))
      refused(pcall(sh.datasets.characters, path))
      refused(io.open(path))
    end
    for _, path in ipairs {"in/b.csv", "new.csv", "out/link.csv", "out/../new.csv"} do
      refused(pcall(sh.save, t, path))
      refused(io.open(path, "w"))
    end
    refused(io.open("in/a.csv", "r+"))
    local data = sh.data.Loader({sh.ones(2, 2), sh.zeros(2):long()})
    refused(pcall(sh.train, {model = sh.nn.Linear(2, 2), data = data, epochs = 1, checkpoint = "new.shears"}))
    local held, problem = {}, nil
    for i = 1, 33 do held[i], problem = io.open "in/a.csv" end
    assert(#held == 32, problem)
  ]]
  assert_succeeds(directory, "--read in --write out", source)
  lu.assertEquals(directory:shell("ls . in out").output:match "new%.", nil)
end

function tests.test_private_values_are_unreachable()
  local directory <close> = temp_directory.create()
  local source = [[
    local sh = require "shears"
    assert(not (debug or package or dofile or loadfile or string.dump or ("").dump or getmetatable ""))
    for _, name in ipairs {"shears.core", "shears.files", "shears.host", "debug", "package", "lfs"} do
      assert(not pcall(require, name), name)
    end
    assert(not load("\27Lua", "x", "b") and not load("", "@[shears]/x.lua") and load("return _G")() == _G)
    local own = load("return function() return load, require, debug, io end", "=own", "t", setmetatable({}, {}))()
    local model = sh.nn.Sequential{sh.nn.Linear(2, 2)}
    sh.save({own, function() return _G end}, "f.shears")
    local loaded = sh.load "f.shears"
    local queue = {_G, sh, model.class, sh.deepcopy(function() return _G end)(), {loaded[1]()}, loaded[2](),
                   sh.Pruner(model, {sparsity = 0.5}), sh.compile(model, {example = sh.ones(1, 2)})}
    local private = {"set_hook", "open_file", "getupvalue", "popen", "execute", "getenv", "loadlib", "preload",
                     "dump", "check_path", "debug", "package"}
    local seen = {}
    local function visit(value)
      if type(value) == "table" and not seen[value] then seen[value], queue[#queue + 1] = true, value end
    end
    for _, holder in ipairs(queue) do
      visit(getmetatable(holder))
      for key, value in pairs(holder) do visit(key) visit(value) end
      for _, name in ipairs(private) do assert(rawget(holder, name) == nil, name) end
    end
    assert(#queue > 200)
  ]]
  directory:write("r.lua", source)
  local result = directory:shears "run --sandbox --write . r.lua"
  lu.assertEquals(result.status, 0, result.errors)
end

-- The same script under Lua's own library is the oracle.
function tests.test_replaced_functions_match_lua()
  local directory <close> = temp_directory.create()
  local source = [=[
    math.randomseed(7)
    local function text(parts, max_count)
      local chosen = {}
      for i = 1, math.random(0, max_count) do chosen[i] = parts[math.random(#parts)] end
      return table.concat(chosen)
    end
    local function show(ok, ...) print(ok, ...) end
    local function try(f, ...)
      local results = table.pack(pcall(f, ...))
      show(table.unpack(results, 1, results[1] and results.n or 1))
    end
    local letters = {"a", "a", "b", "1", " ", "(", ")", "-", "\1", "]"}
    local items = {"a", "b", ".", "%a", "%D", "%s", "[ab]", "[^a]", "[a-c1]", "[]]", "[%d-]", "*", "+", "-", "?", "(",
                   ")", "()", "(a*)", "(.)", "%1", "%b()", "%f[%w]", "^", "$", "%", "[", "%-"}
    for _ = 1, 3000 do
      local s, p, at = text(letters, 8), text(items, 4), math.random(-3, 5)
      try(string.find, s, p, at, at == 5)
      try(string.match, s, p)
      local replacement = ({"<%0>", "%1%%", "%2", {a = 1}, string.upper, "%"})[math.random(6)]
      try(string.gsub, s, p, replacement, at > 2 and at - 3 or nil)
      try(function() local all = {} for a in s:gmatch(p, at) do all[#all + 1] = a end return table.concat(all, "|") end)
      try(string.rep, s, at, p)
    end
    local list = {}
    for i = 1, 10000 do list[i] = math.random(99) end
    table.insert(list, 5, 0)
    print(table.remove(list, 9), table.remove(list, #list + 1))
    print(#table.move(list, 1, 9000, 7), #table.move(list, 9, 9000, 2))
    print(table.concat(list, ",", 3), #("abc"):rep(1000001, "-"), ("abc"):rep(1000001, "-"):find("[^abc-]"))
    table.sort(list)
    print(table.concat(list), load("return " .. table.concat(list, "+"))())
    print(xpcall(error, string.upper, "oh", 0), coroutine.wrap(function(x) return coroutine.yield(x) end)(3))
  ]=]
  local output = assert_succeeds(directory, "", source)
  local lines = output:gmatch "[^\n]*"
  for expected in directory:shears("run r.lua").output:gmatch "[^\n]*" do
    lu.assertEquals(lines(), expected)
  end
  lu.assertTrue(#output > 50000)
end

function tests.test_tiled_matmul_equals_untiled_rows()
  local sh = require "shears"
  local a, b = sh.randn(1100, 1000), sh.randn(1000, 1050)
  local expected = sh.cat { a:narrow(1, 1, 550):matmul(b), a:narrow(1, 551, 550):matmul(b) }
  for _, pair in ipairs { { a, b }, { a:t():contiguous():t(), b:t():contiguous():t() } } do
    lu.assertTrue((pair[1]:matmul(pair[2]) - expected):abs():max():item() < 1e-3)
  end
end

function tests.test_recipe_receives_options()
  local directory <close> =
    temp_directory.create { ["r.lua"] = "print(require('shears').recipe{{'time', 1, 'a count'}}.time)" }
  lu.assertEquals(directory:shears("run --sandbox r.lua --time 3").output, "3\n")
  lu.assertStrContains(directory:shears("run --sandbox r.lua --help").output, "a count")
  lu.assertEquals(directory:shears("run --sandbox r.lua --tim 3").status, 2)
end

function tests.test_repl_evaluates_lines_and_survives_errors()
  local directory <close> = temp_directory.create {
    lines = "x = sh.ones(3)\nx:sum():item() +\n1\nerror 'oh'\nfor i = 1, 2 do\nprint(i)\nend\nx = = 1\n#x.shape",
  }
  local result = directory:shears "repl < lines"
  lu.assertEquals(result.output, "4.0\n1\n2\n1\n")
  lu.assertStrMatches(result.errors, "stdin:1: oh\nstdin:1: unexpected symbol.*")
end

return tests
