-- Runs a user's command on files that are written for it, as `--check` does. It passes by exiting with 0.
local core = require "shears.core"
local early_exit = require "shears.base.early_exit"
local maps = require "shears.base.maps"

local check_command = {}

---@class shears.search.Command
---@field [integer] string the program and its arguments
---@field flag string the flag that specified it, as in "--check"

---@alias shears.search.FileWriter {extension: string, write: fun(path: string)}

local PLACEHOLDERS = maps.word_set "{} {plan}"
local MAX_SHEBANG_BYTES = 256

---By the convention of shells and `env`.
local START_FAILURES = { [126] = "a program is not executable", [127] = "a program was not found" }

---Splits at spaces, but not within quotes or after a backslash. Nothing is expanded.
---@param command string
---@param flag string
---@return string[]
local function split_arguments(command, flag)
  local argv, argument, quote, is_escaped = {}, nil, nil, false
  for character in (command .. " "):gmatch "." do
    if is_escaped then
      local keeps_backslash = quote and not character:find '["\\$`]'
      argument, is_escaped = (argument or "") .. (keeps_backslash and "\\" or "") .. character, false
    elseif character == "\\" and quote ~= "'" then
      is_escaped = true
    elseif character == quote or (not quote and character:find "['\"]") then
      argument, quote = argument or "", not quote and character or nil
    elseif not quote and character:find "%s" then
      argv[#argv + 1], argument = argument, nil
    elseif not quote and character:find "[|&;<>]" then
      local hint = [[for that, write sh -c 'COMMANDS "$0"' {}]]
      local message = "%s: the command runs without a shell, so %s has no meaning; %s"
      early_exit.fail_usage(message:format(flag, character, hint))
    else
      argument = (argument or "") .. character
    end
  end
  if argument or not argv[1] then
    early_exit.fail_usage(("%s: expected a command with its quotes closed, got '%s'"):format(flag, command))
  end
  return argv
end

---@param program string a path, or a name in PATH
---@return string? path
local function find_executable(program)
  local directories = program:find "/" and "" or os.getenv "PATH" or "/bin:/usr/bin"
  for directory in (directories .. ":"):gmatch "(.-):" do
    local path = directory == "" and program or directory .. "/" .. program
    if core.is_executable(path) then
      return path
    end
  end
end

---@param program string
---@return string? reason why it cannot start
local function diagnose_program(program)
  local path = find_executable(program)
  local file <close> = io.open(path or program, "rb")
  local head = file and file:read(MAX_SHEBANG_BYTES) or ""
  if not path then
    local hint = "set its permission with chmod +x, or name its interpreter first"
    return not file and ("found no program '%s'"):format(program)
      or program:find "/" and ("'%s' is not executable; %s"):format(program, hint)
      or ("found no program '%s' in PATH; for the file, write ./%s"):format(program, program)
  end
  local interpreter, argument = head:match "^#![ \t]*(%S+)[ \t]*([%w_.]?%S*)"
  if interpreter and head:find "^#![^\n]*\r\n" then
    return ("the #! line of '%s' ends in a carriage return; save it with Unix line endings"):format(program)
  elseif interpreter and interpreter:find "/env$" and argument:find "^%w[^=]*$" then
    interpreter = argument
  end
  return interpreter
      and not find_executable(interpreter)
      and ("found no interpreter '%s' for '%s'"):format(interpreter, program)
    or nil
end

---Splits `command`, and raises a usage error if it cannot start. `{}` is appended if it has no placeholder.
---@param command string
---@param flag string? for messages; "--check" by default
---@return shears.search.Command
function check_command.parse(command, flag)
  flag = flag or "--check"
  if not os.getenv then
    early_exit.fail_usage(flag .. ": the sandbox starts no processes")
  end
  local argv = split_arguments(command, flag) --[[@as shears.search.Command]]
  local reason = diagnose_program(argv[1])
  if reason then
    early_exit.fail_usage(("%s: %s"):format(flag, reason))
  end
  argv.flag = flag
  for placeholder in table.concat(argv, " "):gmatch "{%l*}" do
    if PLACEHOLDERS[placeholder] then
      return argv
    end
  end
  argv[#argv + 1] = "{}"
  return argv
end

---Writes the file of each placeholder that `argv` contains, once, and substitutes its path.
---@param argv string[]
---@param writers table<string, shears.search.FileWriter>
---@param directory string
---@return string[]
local function expand_placeholders(argv, writers, directory)
  local paths, expanded = {}, {}
  for i, argument in ipairs(argv) do
    for placeholder in argument:gmatch "{%l*}" do
      local writer = writers[placeholder]
      if writer and not paths[placeholder] then
        paths[placeholder] = directory .. "/candidate" .. writer.extension
        writer.write(paths[placeholder])
      end
    end
    expanded[i] = argument:gsub("{%l*}", paths)
  end
  return expanded
end

---Runs the command, and raises a usage error if it cannot start. However this call or the process ends, the
---command's descendants are killed and its files are removed.
---@param argv shears.search.Command
---@param writers table<string, shears.search.FileWriter> by placeholder
---@param timeout number? in seconds, without the time to write the files
---@return boolean passed
---@return string? reason why it failed
function check_command.run(argv, writers, timeout)
  local _ <close>, directory = core.create_temporary_directory()
  local process <close> = core.start_command(table.unpack(expand_placeholders(argv, writers, directory)))
  local deadline = core.read_clock() + (timeout or math.huge)
  repeat
    local status, reason = core.poll_command(process)
    reason = reason
      or START_FAILURES[status] and ("exit status %d: %s"):format(status, START_FAILURES[status])
    if reason then
      early_exit.fail_usage(("%s: cannot run '%s': %s"):format(argv.flag, argv[1], reason))
    elseif status then
      return status == 0, status ~= 0 and ("exited with status %d"):format(status) or nil
    end
  until core.read_clock() > deadline
  return false, ("timed out after %g s"):format(timeout)
end

return check_command
