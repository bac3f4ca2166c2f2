-- The `shears` command: selects a subcommand, and converts its result to a message and an exit status.
local arrays = require "shears.base.arrays"
local chunks = require "shears.serialize.function_source.chunks"
local core = require "shears.core"
local early_exit = require "shears.base.early_exit"
local errors = require "shears.base.errors"
local flags = require "shears.base.flags"
local progress_bar = require "shears.cli.progress_bar"
local sanitize = require "shears.base.sanitize"
local traceback = require "shears.host.traceback"

local cli = {}

--- A subcommand, which is the module `shears.cli.NAME`.
---@class shears.cli.Command
---@field synopsis string what follows its name
---@field summary string
---@field details string? a paragraph for its help
---@field main fun(argv: string[], program: string)

local COMMANDS = { "prune", "run", "inspect", "convert", "compile", "bench", "recipes", "repl" }

--- These run the user's own code, or none.
local UNLIMITED_COMMANDS = { run = true, recipes = true, repl = true }

---@param name string
---@return shears.cli.Command
local function load_command(name)
  return (require("shears.cli." .. name))
end

---@return string
local function format_help()
  local lines = { "shears prunes neural networks with Lua recipes.", "", "usage:" }
  local function add(synopsis, summary)
    lines[#lines + 1] = ("  shears %-34s%s"):format(synopsis, summary)
  end
  for _, name in ipairs(COMMANDS) do
    local command = load_command(name)
    add(name .. " " .. command.synopsis, command.summary)
  end
  add("COMMAND --help", "describe a command")
  add("--version", "show versions and the kernels in use")
  return table.concat(lines, "\n")
end

---@return string
local function format_version()
  local versions = core.get_versions()
  return table.concat({
    ("shears %s (%s kernels)"):format(versions.shears, versions.instruction_set),
    ("%s (%s core, %d thread%s)"):format(
      versions.blas:match "^%S+ %S+" or versions.blas,
      versions.blas_core,
      versions.blas_threads,
      versions.blas_threads == 1 and "" or "s"
    ),
    versions.lua,
  }, "\n")
end

---@param program string
---@param name string?
---@param ... string
local function dispatch(program, name, ...)
  if name == nil then
    early_exit.fail_usage("expected a command\n\n" .. format_help())
  elseif flags.is_help(name) or name == "help" then
    early_exit.succeed(format_help())
  elseif name == "--version" then
    early_exit.succeed(format_version())
  end
  ---@cast name string
  if arrays.contains(COMMANDS, name) then
    if not UNLIMITED_COMMANDS[name] then
      require("shears.cli.code_limits").install()
    end
    return load_command(name).main({ ... }, program)
  end
  local nearest = name:match "%.lua$" and "run " .. name
    or errors.find_nearest(name, { "--help", "--version", table.unpack(COMMANDS) })
  local hint = nearest and ("did you mean 'shears %s'?"):format(nearest) or "'shears --help' lists them"
  early_exit.fail_usage(("unknown command '%s'; %s"):format(name, hint))
end

---@param error_value any
---@return shears.EarlyExit
local function to_exit(error_value)
  return early_exit.is_early_exit(error_value) and error_value
    or { status = early_exit.FAILURE, text = (traceback(error_value)) }
end

---@param ... string the program's path, then its arguments
---@return integer exit_status
function cli.main(...)
  math.randomseed(0) -- like the library's generator
  require "shears.base.coroutine_scopes" -- before a script can keep the functions that it replaces
  chunks.install()
  progress_bar.install()
  local is_ok, outcome = xpcall(dispatch, to_exit, ...)
  if is_ok then
    return early_exit.SUCCESS
  end
  -- Lua skips the handler when it runs out of memory.
  if type(outcome) ~= "table" then
    outcome = { status = early_exit.FAILURE, text = tostring(outcome) }
  end
  progress_bar.erase()
  if outcome.status == early_exit.SUCCESS then
    io.stdout:write(outcome.text, "\n")
  else
    io.stdout:flush()
    io.stderr:write("shears: ", outcome.text:gsub("[^\n\t]+", sanitize), "\n")
  end
  return outcome.status
end

return cli
