-- `shears run`: finds a recipe and runs it.
local command_line = require "shears.cli.command_line"
local early_exit = require "shears.base.early_exit"
local flags = require "shears.base.flags"
local sandbox = require "shears.cli.sandbox"
local script = require "shears.host.script"

local run = { synopsis = "RECIPE [--option VALUE ...]", summary = "run a Lua file or a bundled recipe" }

run.details = [[
RECIPE is the path of a Lua file, - for standard input, or a name that 'shears recipes' lists.
Its own options follow it, and 'shears run RECIPE --help' shows them. These come before it:]]

---@param argv string[]
---@param program string
function run.main(argv, program)
  local args = {}
  command_line.take_flags(argv, sandbox.FLAGS, args, "expected a recipe first: shears run " .. run.synopsis)
  local limits, name = sandbox.get_limits(args), table.remove(argv, 1)
  if flags.is_help(name) then
    early_exit.succeed(command_line.format_help("run", run, sandbox.FLAGS))
  elseif name == nil or name == "--" then
    early_exit.fail_usage("expected a recipe first: shears run " .. run.synopsis)
  end
  local source, path, is_file = script.find(name == "-" and "/dev/stdin" or name, io.open)
  if not source then
    return early_exit.fail_usage(path)
  end
  path = name == "-" and "stdin" or path
  if limits then
    return sandbox.run(limits, source, path, argv)
  elseif is_file then
    script.search_beside(name)
  end
  run.execute(source, path, { program, "run", name }, argv)
end

---@param source string
---@param path string for messages
---@param command string[] the program, its command and the recipe's name
---@param argv string[]
function run.execute(source, path, command, argv)
  local recipe = script.compile(source, path, _G, true)
  _G.arg = { [-2] = command[1], [-1] = command[2], [0] = command[3], table.unpack(argv) }
  script.reject_python_constants(_G)
  recipe(table.unpack(argv))
end

return run
