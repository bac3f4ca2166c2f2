-- `shears repl`: a Lua prompt with the library loaded as `sh`.
local command_line = require "shears.cli.command_line"
local native = require "shears.cli.native"
local progress_bar = require "shears.cli.progress_bar"
local script = require "shears.host.script"
local traceback = require "shears.host.traceback"

local repl = { synopsis = "", summary = "start an interactive Lua prompt" }

repl.details = [[
The library is in the global sh. An expression prints its value, and a local lasts for its line.
Ctrl-C stops what is running, and Ctrl-D leaves. The history is kept in ~/.shears_history, or in the file that
SHEARS_HISTORY names.]]

--- Reads lines until they make an expression or a statement.
---@param history string?
---@return function|string? chunk or a syntax error; nil at the end of the input
local function read_chunk(history)
  local text = native.read_line("> ", history)
  while text do
    local chunk, expression_error = load("return " .. text, "=stdin", "t")
    local message
    if not chunk then
      chunk, message = load(text, "=stdin", "t")
    end
    local is_unfinished = not chunk and (message .. "\n" .. expression_error .. "\n"):find "<eof>\n"
    local continuation = is_unfinished and native.read_line(">> ", history)
    if not continuation then
      return chunk or message
    end
    text = text .. "\n" .. continuation
  end
end

---@param chunk function|string
local function evaluate(chunk)
  if type(chunk) == "string" then
    error(chunk, 0)
  end
  local values = table.pack(chunk())
  if values.n > 0 then
    print(table.unpack(values, 1, values.n))
  end
end

---@param argv string[]
function repl.main(argv)
  command_line.parse("repl", repl, argv)
  local home = os.getenv "HOME"
  local history = os.getenv "SHEARS_HISTORY" or home and home .. "/.shears_history"
  _G.sh = require "shears"
  script.reject_python_constants(_G)
  for chunk in read_chunk, history do
    local is_ok, message = xpcall(evaluate, traceback, chunk)
    if not is_ok then
      progress_bar.erase()
      io.stdout:flush()
      io.stderr:write(tostring(message), "\n")
    end
  end
end

return repl
