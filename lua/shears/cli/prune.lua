-- `shears prune`: runs the bundled recipe of that name.
local core = require "shears.core"
local early_exit = require "shears.base.early_exit"
local errors = require "shears.base.errors"
local run = require "shears.cli.run"

local prune = { synopsis = "MODEL -o OUT GOAL", summary = "make a model faster, and keep it working" }

---@param argv string[]
---@param program string
function prune.main(argv, program)
  local source, command = core.get_bundled_recipes().prune, { program, "prune", "prune" }
  local _ <close> = errors.enter_command_warnings() -- each candidate has a Pruner of its own
  if os.getenv "SHEARS_TRACEBACK" == "full" then
    return run.execute(source, "recipes/prune.lua", command, argv)
  end
  -- Removes the recipe's source location, which is of no use to the command's user.
  local is_ok, error_value = pcall(run.execute, source, "recipes/prune.lua", command, argv)
  if not is_ok and type(error_value) == "string" then
    early_exit.fail((error_value:gsub("^recipes/prune%.lua:%d+: ", "")))
  elseif not is_ok then
    error(error_value)
  end
end

return prune
