-- `shears run --sandbox`: its flags, and the run in an engine of its own, as in a host program.
local command_line = require "shears.cli.command_line"
local early_exit = require "shears.base.early_exit"
local progress = require "shears.base.progress"
local progress_bar = require "shears.cli.progress_bar"

local sandbox = {}

---@class shears.cli.Limits
---@field memory integer?
---@field time number?
---@field read string[]
---@field write string[]

local UNITS = { [""] = 1, K = 1 << 10, M = 1 << 20, G = 1 << 30 }
local STATUS_ARGUMENT_ERROR = 1 -- of `shears_status`

---@param text string
---@return integer?
local function parse_size(text)
  local digits, unit = text:upper():match "^([%d.]+)%s*([KMG]?)I?B?$"
  local number = tonumber(digits or "")
  return number and math.tointeger(math.ceil((number + 0.0) * UNITS[unit]))
end

---@type shears.Flag[]
sandbox.FLAGS = {
  { "sandbox", "for a recipe that you do not trust: limit its time, memory and files" },
  {
    "memory",
    "its bytes, as in 256M or 2G; 1G by default, 0 for no limit",
    value = "SIZE",
    expected = "a size such as 256M",
    parse = parse_size,
  },
  {
    "time",
    "its running time; 60 by default, 0 for no limit",
    value = "SECONDS",
    expected = "a number of seconds",
    parse = command_line.parse_seconds,
  },
  { "read", "a directory that it may read, once for each", value = "DIRECTORY", repeats = true },
  { "write", "a directory that it may read and write, once for each", value = "DIRECTORY", repeats = true },
}

---@param args table<string, any> the flags' values
---@return shears.cli.Limits? limits nil without --sandbox
function sandbox.get_limits(args)
  if args.sandbox then
    return { memory = args.memory, time = args.time, read = args.read or {}, write = args.write or {} }
  end
  for _, flag in ipairs(sandbox.FLAGS) do
    if args[flag[1]] then
      local message = "--%s needs --sandbox; a recipe's own options come after its name"
      early_exit.fail_usage(message:format(flag[1]))
    end
  end
end

---@param line string
---@param is_warning boolean
local function log(line, is_warning)
  if is_warning then
    warn(line)
  else
    progress_bar.erase()
    io.stdout:write(line, "\n")
  end
end

---@param limits shears.cli.Limits
---@param source string
---@param path string
---@param argv string[]
function sandbox.run(limits, source, path, argv)
  local tasks = {}
  local function report(label, note, done, total, finished)
    local task = tasks[label] or progress.start(label, total > 0 and total or nil, done)
    tasks[label] = not finished and task or nil
    task:update(math.tointeger(done) or done, note ~= "" and note or nil)
    if finished then
      task:finish()
    end
  end
  local status, message, frames =
    require("shears.cli.native").run_sandboxed(limits, source, path, argv, log, report)
  if status == STATUS_ARGUMENT_ERROR then
    early_exit.fail_usage(message)
  elseif status ~= 0 then
    local location = frames:match "^([^\n]*) in [^\n]*$"
    local has_location = frames == "" or (location and message:sub(1, #location) == location)
    early_exit.fail(has_location and message or message .. "\n  " .. frames:gsub("\n", "\n  "))
  end
end

return sandbox
