-- Defines the built-in schedulers from their parameter lists.
local LRScheduler = require "shears.optim.lr_scheduler.scheduler"
local arguments = require "shears.base.arguments"
local copy_data = require "shears.base.copy_data"

---Creates a scheduler class whose `init` validates its arguments and stores each in the field of its name.
---@param name string
---@param parameters shears.Parameter[] those after `optimizer`
---@param setup? fun(self: any, args: table<string, any>) runs first, and may modify `args`
---@return any
return function(name, parameters, setup)
  local class = LRScheduler:extend(name)
  local parse = arguments.create_parser(name, { { "optimizer", "table" }, table.unpack(parameters) })

  function class:init(...)
    local args = parse(...)
    if setup then
      setup(self, args)
    end
    for key, value in pairs(args) do
      self[key] = copy_data(value)
    end
    LRScheduler.init(self, args.optimizer, args.last_epoch)
  end

  return class
end
