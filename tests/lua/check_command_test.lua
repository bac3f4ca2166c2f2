-- A user's command as a child process, and what remains of it after each way that shears can end.
local check_command = require "shears.search.check_command"
local core = require "shears.core"
local lu = require "luaunit"
local temp_directory = require "temp_directory"

local tests = {}

-- Starts a child in its process group and one in a new session, and records all three identifiers.
local START_DESCENDANTS = [[
sleep 60 & echo $! >> pids
setsid sleep 60 & echo $! >> pids
echo $$ >> pids
touch "$1.extra"
]]

local RUN_CHECK = [[
local check_command = require "shears.search.check_command"
local _ <close> = setmetatable({}, { __close = function() print "closed" end })
local function write(path)
  io.open(path, "w"):close()
  assert(arg[2] ~= "error", "cannot export")
end
local argv = check_command.parse("sh check.sh {} " .. arg[1])
print(check_command.run(argv, { ["{}"] = { extension = ".onnx", write = write } }, tonumber(arg[2] or "")))
]]

local function create_writer(extension, paths)
  return {
    extension = extension,
    write = function(path)
      paths[#paths + 1] = path
      core.write_bytes(path, extension)
    end,
  }
end

local function assert_usage_error(text, body, ...)
  local ok, exit = pcall(body, ...)
  lu.assertFalse(ok)
  lu.assertStrContains(tostring(exit), text)
  lu.assertEquals(exit.status, 2)
end

-- Runs RUN_CHECK in a new process group, on a script that starts descendants and then runs `last_line`.
local function run_in_child(directory, last_line, arguments)
  directory:write("check.sh", START_DESCENDANTS .. last_line)
  directory:write("r.lua", RUN_CHECK)
  local line = "mkdir tmp && TMPDIR=tmp exec env --default-signal setsid %s run r.lua $$ %s"
  return directory:shell(line:format(temp_directory.shears, arguments or ""))
end

local function list_remains(directory)
  return directory:shell("ls -A tmp; for pid in $(cat pids); do [ ! -d /proc/$pid ] || echo $pid; done").output
end

function tests.test_parse_appends_placeholder_only_if_none_is_present()
  lu.assertEquals(table.concat(check_command.parse "true 'a b' {x}", "|"), "true|a b|{x}|{}")
  lu.assertEquals(table.concat(check_command.parse "true --model={plan}", "|"), "true|--model={plan}")
end

function tests.test_parse_rejects_program_that_cannot_start()
  local directory <close> = temp_directory.create {
    ["plain.sh"] = "#!/bin/sh\n",
    ["absent.sh"] = "#!/absent/sh -e\n",
    ["env.sh"] = "#!/usr/bin/env absent-python3\n",
    ["crlf.sh"] = "#!/bin/sh\r\n",
  }
  directory:shell "chmod +x absent.sh env.sh crlf.sh"
  for name, expected in pairs {
    ["plain.sh"] = "is not executable",
    ["absent.sh"] = "found no interpreter '/absent/sh'",
    ["env.sh"] = "found no interpreter 'absent-python3'",
    ["crlf.sh"] = "carriage return",
    ["missing.sh"] = "--rollout: found no program",
  } do
    assert_usage_error(expected, check_command.parse, directory:path(name), "--rollout")
  end
end

function tests.test_run_rejects_program_that_cannot_start()
  local directory <close> = temp_directory.create { binary = "\127ELF" }
  directory:shell "chmod +x binary"
  assert_usage_error("Exec format error", check_command.run, check_command.parse(directory:path "binary"), {})
  local argv = check_command.parse "sh -c 'absent-program 2>/dev/null'"
  assert_usage_error("--check: cannot run 'sh': exit status 127", check_command.run, argv, {})
end

function tests.test_run_writes_each_referenced_file_once_and_removes_it()
  local paths = {}
  local writers = { ["{}"] = create_writer(".onnx", paths), ["{plan}"] = create_writer(".plan", paths) }
  lu.assertTrue(check_command.run(check_command.parse "grep -q plan {plan} {plan}", writers))
  lu.assertEquals({ #paths, paths[1]:sub(-5), (io.open(paths[1])) }, { 1, ".plan" })
  local result = { check_command.run(check_command.parse "cmp -s {} {plan}", writers) }
  lu.assertEquals({ result, #paths }, { { false, "exited with status 1" }, 3 })
end

function tests.test_exit_timeout_and_error_leave_no_process_or_file()
  for _, case in ipairs {
    { "exit 0", "", "true\tnil\nclosed\n" },
    { "wait", "0.2", "false\ttimed out after 0.2 s\nclosed\n" },
    { "trap '' TERM; sleep 60", "0.1", "false\ttimed out after 0.1 s\nclosed\n" },
    { "", "error", "closed\n" },
  } do
    local directory <close> = temp_directory.create()
    lu.assertEquals(run_in_child(directory, case[1], case[2]).output, case[3])
    lu.assertEquals(list_remains(directory), "")
  end
end

function tests.test_signal_unwinds_script_and_leaves_no_process_or_file()
  for _, case in ipairs {
    { "kill -INT $2", 130 },
    { "kill -HUP $2", 129 },
    { "kill -TERM $2; kill -TERM -$2", 143 }, -- as timeout(1) sends it
  } do
    local directory <close> = temp_directory.create()
    local result = run_in_child(directory, case[1] .. "; wait")
    lu.assertEquals({ result.status, result.output }, { case[2], "closed\n" }, result.errors)
    lu.assertEquals(list_remains(directory), "")
  end
end

function tests.test_kill_of_process_group_leaves_no_process_or_file()
  local directory <close> = temp_directory.create()
  lu.assertEquals(run_in_child(directory, "kill -KILL -$2; wait").status, 137)
  local deadline = core.read_clock() + 10
  repeat
    local remains = list_remains(directory)
    lu.assertTrue(core.read_clock() < deadline, remains)
  until remains == ""
end

function tests.test_kill_during_save_leaves_no_temporary_file()
  local directory <close> = temp_directory.create {
    ["r.lua"] = 'local sh = require "shears"; sh.save(sh.randn(1000000, 4), "out/a.csv")',
  }
  local script = [[mkdir out && { %s run r.lua &
    until ls -l /proc/$!/fd | grep -q /out/; do kill -0 $! || exit; done
    kill -KILL $!; wait $!; echo $?; ls -A out; }]]
  local result = directory:shell(script:format(temp_directory.shears))
  lu.assertEquals(result.output, "137\n")
end

function tests.test_termination_signal_ends_repl()
  local directory <close> = temp_directory.create {
    input = 'io.popen("kill -TERM $PPID"):close() while true do end\nprint "continued"\n',
  }
  local result = directory:shears "repl < input"
  lu.assertEquals({ result.status, result.output }, { 143, "" })
end

return tests
