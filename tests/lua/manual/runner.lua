-- Runs the code blocks of a page in order, in one directory and one shell environment.
local temp_directory = require "temp_directory"

local runner = {}

local build_directory = temp_directory.shears:match "^'(.*)/shears'$"

local function fail(block, message, ...)
  error(block.location .. ": " .. message:format(...), 0)
end

--- Returns the compiler flags needed to link with the libraries of this build.
local function get_compiler_flags()
  local cache <close> = assert(io.open(build_directory .. "/CMakeCache.txt"))
  local text = cache:read "a"
  local sanitizers = text:match "SHEARS_SANITIZE:%u+=([^\n]+)"
  local coverage = text:find "%-%-coverage" and " --coverage" or ""
  return "-Wall -Wextra -Werror" .. (sanitizers and " -fsanitize=" .. sanitizers or "") .. coverage
end

--- Creates a temporary directory that mimics a built checkout and also serves as $HOME.
local function create_directory(build_script)
  local flags = get_compiler_flags()
  local directory = temp_directory.create {
    ["build.sh"] = build_script,
    [".bin/cc"] = ('#!/bin/sh\nexec %s %s "$@"\n'):format(io.popen("command -v cc"):read "l", flags),
    [".environment"] = ('export HOME="$PWD" PATH="$PWD/.bin:$PATH" CFLAGS="%s"\n'):format(flags),
  }
  local setup = "chmod +x build.sh .bin/cc && ln -s '%s' build && ln -s '%s/shears' .bin/shears"
  assert(directory:shell(setup:format(build_directory, build_directory)).status == 0)
  return directory
end

local function normalize_line(line, block)
  line = block.directive == "numbers vary" and line:gsub("%-?%d[%d.,]*", "0") or line
  return (line:gsub("%s+", " "):match "^ ?(.-) ?$")
end

--- Each expected line must be a line of the output, in this order. `...` matches any text.
local function check_output(block, expected, output)
  local next_line = output:gmatch "[^\n]+"
  for line in expected:gmatch "[^\n]+" do
    local pattern = normalize_line(line, block):gsub("%p", "%%%0"):gsub(" ?%%%.%%%.%%%. ?", ".*")
    while pattern ~= ".*" do
      local actual_line = next_line()
      if not actual_line then
        fail(block, "expected the line\n%s\nin\n%s", line, output)
      elseif normalize_line(actual_line, block):find("^" .. pattern .. "$") then
        break
      end
    end
  end
end

local function run_shell(session, block, script)
  for name in pairs(session.unused_files) do
    if script:find(name == "CMakeLists.txt" and "cmake -S ." or name, 1, true) then
      session.unused_files[name] = nil
    end
  end
  session.directory:write(".script", "source ./.environment\n" .. script .. "\nexport -p >.environment\n")
  local result = session.directory:shell "bash -e -o pipefail .script </dev/null"
  session.output = result.output .. result.errors
  if result.status ~= (block.directive == "fails" and 1 or 0) then
    fail(block, "exited with status %d\n%s", result.status, session.output)
  end
end

local function get_expected_output(block)
  local lines = {}
  for line in block.text:gmatch "%-%-> ([^\n]*)" do
    lines[#lines + 1] = line
  end
  return table.concat(lines, "\n")
end

local function save_file(session, block, name)
  if not name then
    fail(block, "expected a comment with the file name on the first line")
  elseif block.text:find "%-%->" then
    fail(block, "a file's output belongs in a text block, after the command that runs it")
  end
  -- A file that this block references by name counts as used.
  for file_name in pairs(session.unused_files) do
    if block.text:find('"' .. file_name .. '"', 1, true) then
      session.unused_files[file_name] = nil
    end
  end
  session.directory:write(name, block.text)
  session.unused_files[name] = block
end

local handlers = {}

function handlers.lua(session, block)
  local name = block.text:match "^%-%- (%S+%.lua)\n"
  if name then
    return save_file(session, block, name)
  end
  session.directory:write("block.lua", block.text)
  run_shell(session, block, "shears run block.lua")
  check_output(block, get_expected_output(block), session.output)
end

function handlers.c(session, block)
  save_file(session, block, block.text:match "^/%* (%S+%.c) %*/\n")
end

function handlers.cmake(session, block)
  save_file(session, block, block.text:match "^# (CMakeLists%.txt)\n")
end

function handlers.sh(session, block)
  run_shell(session, block, block.text)
end

function handlers.text(session, block)
  check_output(block, block.text, session.output or fail(block, "output block without a preceding command"))
  session.output = nil
end

local DIRECTIVES = { fails = true, ["numbers vary"] = true }

--- Runs the blocks, and raises an error that locates the first failure. `build_script` is the content of
--- the stub `./build.sh`.
function runner.run_blocks(blocks, build_script)
  if #blocks == 0 then
    return
  end
  local directory <close> = create_directory(build_script)
  local session = { directory = directory, unused_files = {} }
  for _, block in ipairs(blocks) do
    if not handlers[block.language] then
      fail(block, "unsupported block language '%s'", block.language)
    elseif block.directive and not DIRECTIVES[block.directive] then
      fail(block, "unknown directive '%s'", block.directive)
    end
    handlers[block.language](session, block)
  end
  local name, block = next(session.unused_files)
  if name then
    fail(block, "no later block runs %s", name)
  end
end

return runner
