local lu = require "luaunit"
local temp_directory = require "temp_directory"

local tests = {}

local function run(source, command_line)
  local directory <close> = temp_directory.create { ["r.lua"] = source }
  return directory:shears("run r.lua " .. (command_line or ""))
end

local function expect_success(output)
  return { status = 0, output = output, errors = "" }
end

local function expect_failure(message, status)
  return { status = status or 1, output = "", errors = "shears: " .. message .. "\n" }
end

function tests.test_version_and_help_go_to_standard_output()
  local directory <close> = temp_directory.create()
  for command_line, pattern in pairs {
    ["--version"] = "shears %d+%.%d+%.%d+ %(%w+ kernels%)\nOpenBLAS .* core, .*\nLua 5%.4.*",
    ["--help"] = ".*shears run RECIPE.*--version.*",
    ["run --help"] = "usage: shears run RECIPE.*",
  } do
    local result = directory:shears(command_line)
    lu.assertEquals({ result.status, result.errors }, { 0, "" })
    lu.assertStrMatches(result.output, pattern)
  end
end

function tests.test_blas_has_one_thread_by_default()
  local directory <close> = temp_directory.create()
  lu.assertStrContains(
    directory:shell("env -u OPENBLAS_NUM_THREADS " .. temp_directory.shears .. " --version").output,
    "1 thread)"
  )
end

function tests.test_address_space_limit_gives_result_or_message()
  lu.skipIf(temp_directory.is_instrumented(), "a sanitizer needs terabytes of address space")
  local directory <close> = temp_directory.create {
    ["product.lua"] = 'local x = require("shears").ones(200, 200) print(x:matmul(x):sum():item())',
    ["hoard.lua"] = [[local hoard, size = {}, 1 << 24
      while size > 1000 do
        if not pcall(function() hoard[#hoard + 1] = ("x"):rep(size) end) then size = size // 2 end
      end
      local function descend() string.gsub("x", ".", descend) end
      pcall(descend)
      require("shears").zeros(1 << 20)]],
  }
  local function run_within(mebibytes, threads, recipe)
    local line = "ulimit -v %d && env -u OPENBLAS_NUM_THREADS %s timeout 60 %s run %s"
    return directory:shell(line:format(mebibytes << 10, threads, temp_directory.shears, recipe))
  end
  for _, threads in ipairs { "", "OPENBLAS_NUM_THREADS=4" } do
    lu.assertEquals(run_within(400, threads, "product.lua"), expect_success "8000000.0\n")
    for _, recipe in ipairs { "product.lua", "hoard.lua" } do
      local result = run_within(120, threads, recipe)
      lu.assertEquals(result.status, 1)
      lu.assertStrMatches(result.errors, "shears: .*memory.*")
    end
  end
end

function tests.test_traceback_keeps_line_of_last_call()
  lu.assertStrMatches(run("local sh = require 'shears'\nreturn sh.compile(3)").errors, "shears: r.lua:2: .*")
end

function tests.test_python_constants_and_binary_files_are_reported()
  lu.assertEquals(
    run "local options = {bias = False}",
    expect_failure "r.lua:1: False is Python: in Lua, write false"
  )
  lu.assertEquals(run "None = 3 print(None, unset)", expect_success "3\tnil\n")
  lu.assertStrContains(
    run("\137PLAN\0\0").errors,
    "r.lua: expected a recipe, which is Lua text, got a binary file"
  )
end

function tests.test_ineffective_flag_is_rejected()
  local directory <close> = temp_directory.create()
  for command_line, part in pairs {
    ["convert a.shears b.onnx --masks"] = "--masks is for",
    ["convert a.onnx b.npz --shape 1,2"] = "--shape is for",
    ["recipes lottery --json"] = "--json is for the list",
    ["repl now"] = "expected 'shears repl', got 1 path",
  } do
    local result = directory:shears(command_line)
    lu.assertStrContains(result.errors, part)
    lu.assertEquals(result.status, 2)
  end
end

function tests.test_usage_error_has_status_2()
  local directory <close> = temp_directory.create { ["mine.lua"] = "" }
  for command_line, part in pairs {
    [""] = "expected a command",
    ["rum"] = "unknown command 'rum'; did you mean 'shears run'?",
    ["mine.lua"] = "did you mean 'shears run mine.lua'?",
    ["run"] = "expected a recipe",
    ["run --epochs 3 mine.lua"] = "expected a recipe first",
    ["run mine"] = "mine: No such file or directory; did you mean 'mine.lua'?",
    ["run ."] = ".: Is a directory",
  } do
    local result = directory:shears(command_line)
    lu.assertEquals({ result.status, result.output }, { 2, "" })
    lu.assertStrContains(result.errors, part)
  end
end

function tests.test_recipe_receives_arguments()
  lu.assertEquals(run("print(arg[0], #arg, ...)", "a 'b c'"), expect_success "r.lua\t2\ta\tb c\n")
end

function tests.test_require_searches_recipe_directory()
  local directory <close> = temp_directory.create {
    ["work/r.lua"] = 'print((require "near"), (require "deep"))',
    ["work/near.lua"] = "return 1",
    ["work/deep/init.lua"] = "return 2",
  }
  lu.assertEquals(directory:shears "run work/r.lua", expect_success "1\t2\n")
end

function tests.test_bundled_recipes_print_help_from_any_directory()
  local directory <close> = temp_directory.create()
  for name in pairs(require("shears.core").get_bundled_recipes()) do
    local result = directory:shears("run " .. name .. " --help")
    lu.assertEquals({ result.status, result.errors }, { 0, "" })
    lu.assertStrContains(result.output, "usage: shears run " .. name)
  end
end

function tests.test_recipe_accepts_editor_encodings()
  lu.assertEquals(
    run "\xEF\xBB\xBF#!/usr/bin/env shears\r\n\r\nerror 'here'\r\n",
    expect_failure "r.lua:3: here"
  )
  lu.assertEquals(
    run "\xFF\xFEx\0",
    expect_failure "r.lua: expected UTF-8 text, got UTF-16; save the recipe as UTF-8"
  )
  lu.assertEquals(
    run(string.dump(expect_success)),
    expect_failure "r.lua: expected Lua source text, got bytecode"
  )
end

function tests.test_traceback_shows_only_recipe_frames()
  local result = run 'local function open()\n  require("shears.files").load "gone"\nend\nopen()'
  lu.assertEquals(
    result,
    expect_failure(table.concat({
      "r.lua:2: gone: cannot open: No such file or directory",
      "r.lua:2: in function 'open'",
      "r.lua:4: in the main chunk",
    }, "\n  "))
  )
end

function tests.test_errors_have_status_1()
  lu.assertEquals(run "x = = 1", expect_failure "r.lua:1: unexpected symbol near '='")
  lu.assertEquals(
    run "error {}",
    expect_failure "the recipe raised an error that is a table value\n  r.lua:1: in the main chunk"
  )
  local overflow = run "local function f() return 1 + f() end f()"
  lu.assertEquals(overflow.status, 1)
  lu.assertStrContains(overflow.errors, "stack overflow")
  lu.assertTrue(#overflow.errors < 1000)
end

function tests.test_oversized_tensor_raises()
  local result = run 'require("shears").zeros(1 << 20, 1 << 20)'
  lu.assertEquals(result.status, 1)
  lu.assertStrMatches(result.errors, "shears: r.lua:1: .*memory limit.*")
end

function tests.test_warnings_are_on()
  local result = run 'warn("a", "b") warn "@off" warn "c" warn "@on" warn "d"'
  lu.assertEquals(result, { status = 0, output = "", errors = "warning: ab\nwarning: d\n" })
end

function tests.test_stdout_write_error_fails()
  lu.assertEquals(run("print 'result'", ">&-"), expect_failure "cannot write to standard output")
end

function tests.test_interrupt_unwinds_recipe()
  local directory <close> = temp_directory.create {
    ["r.lua"] = [[
      local _ <close> = setmetatable({}, { __close = function() print "closed" end })
      io.popen("kill -INT " .. arg[1]):close()
      for _ = 1, 1e9 do end]],
  }
  local result =
    directory:shell(("exec env --default-signal=INT %s run r.lua $$"):format(temp_directory.shears))
  lu.assertEquals({ result.status, result.output }, { 130, "closed\n" })
  lu.assertStrContains(result.errors, "shears: interrupted\n  r.lua:")
end

function tests.test_recipe_option_errors_set_exit_status()
  local source = 'print(require "shears.host.recipe" { "Counts.", { "epochs", 10, "passes" } }.epochs)'
  lu.assertEquals(run(source, "--epochs 3"), expect_success "3\n")
  lu.assertEquals(
    run(source, "--epoch 3"),
    expect_failure("unknown option '--epoch'; did you mean '--epochs'?", 2)
  )
  lu.assertEquals(
    run(source, "--help"),
    expect_success "Counts.\n\nusage: shears run r.lua [options]\n\n  --epochs N  passes (default: 10)\n"
  )
end

function tests.test_progress_without_terminal_prints_every_ten_seconds()
  local result = run [[
    local now = 0
    require("shears.core").read_clock = function() return now end
    local progress = require "shears.base.progress"
    progress.start("brief", 1):finish()
    local task <close> = progress.start("training", 25)
    for step = 1, 25 do
      now = step
      task:update(step, "step " .. step)
    end]]
  lu.assertEquals(result.output, "")
  lu.assertEquals(
    result.errors,
    table.concat {
      "training  40%  0:15 left  step 10\n",
      "training  80%  0:05 left  step 20\n",
      "training 100%  in 0:25  step 25\n",
    }
  )
end

function tests.test_progress_bar_format()
  local progress_bar = require "shears.cli.progress_bar"
  local task <close> = require("shears.base.progress").start("training", 8)
  task.done, task.elapsed = 2, 1300
  lu.assertEquals(progress_bar.describe(task, true), "training [#####---------------]  25%  1:05:00 left")
  task.total = nil
  lu.assertEquals(progress_bar.describe(task, true), "training 2  in 21:40")
end

return tests
