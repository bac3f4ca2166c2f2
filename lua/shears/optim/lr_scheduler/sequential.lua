-- The scheduler that runs several schedulers in sequence.
local LRScheduler = require "shears.optim.lr_scheduler.scheduler"
local ReduceLROnPlateau = require "shears.optim.lr_scheduler.plateau"
local arguments = require "shears.base.arguments"
local checks = require "shears.optim.checks"
local copy_data = require "shears.base.copy_data"
local errors = require "shears.base.errors"

---Switches to the next scheduler at each milestone.
---@class shears.SequentialLR: shears.LRScheduler
---@field schedulers shears.LRScheduler[] in the order in which they run
---@field milestones integer[] the epochs at which the second and later ones start
local SequentialLR = LRScheduler:extend "SequentialLR"

local parse = arguments.create_parser("SequentialLR", {
  { "optimizer", "table" },
  { "schedulers", "array" },
  { "milestones", "array" },
})

---@param ... any optimizer, schedulers, milestones
function SequentialLR:init(...)
  local args = parse(...)
  self:_check_optimizer(args.optimizer)
  checks.check_each("SequentialLR: milestones", args.milestones, "size")
  for index, scheduler in ipairs(args.schedulers) do
    checks.check_instance("SequentialLR: schedulers", scheduler, LRScheduler, "a scheduler")
    if scheduler.optimizer ~= args.optimizer then
      errors.fail("SequentialLR: schedulers[%d]: expected the same optimizer, got a different one", index)
    elseif scheduler:is_a(ReduceLROnPlateau) then
      errors.fail("SequentialLR: ReduceLROnPlateau needs a metric, so it cannot be part of a sequence")
    end
  end
  if #args.milestones ~= #args.schedulers - 1 then
    local message = "SequentialLR: expected one more scheduler than milestones, got %d and %d"
    errors.fail(message, #args.schedulers, #args.milestones)
  end
  for index = 2, #args.milestones do
    if args.milestones[index] <= args.milestones[index - 1] then
      errors.fail("SequentialLR: expected increasing milestones, got %s", table.concat(args.milestones, ", "))
    end
  end
  self.optimizer = args.optimizer
  self.schedulers, self.milestones = copy_data(args.schedulers), copy_data(args.milestones)
  self:_restart()
end

function SequentialLR:_restart()
  self:_set_epoch(0)
end

---@param epoch integer 0, or the next one
function SequentialLR:_set_epoch(epoch)
  local index, start = 1, 0
  while self.milestones[index] and self.milestones[index] <= epoch do
    index, start = index + 1, self.milestones[index]
  end
  local scheduler = self.schedulers[index]
  if epoch == start then
    scheduler:_restart()
  else
    scheduler:step()
  end
  self.last_epoch, self.last_lrs = epoch, scheduler:get_last_lr()
end

---@return table
function SequentialLR:state_dict()
  local dict = LRScheduler.state_dict(self)
  dict.schedulers = {}
  for index, scheduler in ipairs(self.schedulers) do
    dict.schedulers[index] = scheduler:state_dict()
  end
  return dict
end

---@param dict any
function SequentialLR:_check_state_dict(dict)
  LRScheduler._check_state_dict(self, dict)
  arguments.check("load_state_dict: schedulers", dict.schedulers, "table")
  if #dict.schedulers ~= #self.schedulers then
    errors.fail("load_state_dict: expected %d schedulers, got %d", #self.schedulers, #dict.schedulers)
  end
  for index, scheduler in ipairs(self.schedulers) do
    scheduler:_check_state_dict(dict.schedulers[index])
  end
end

---@param state_dict table
function SequentialLR:load_state_dict(state_dict)
  LRScheduler.load_state_dict(self, state_dict)
  for index, scheduler in ipairs(self.schedulers) do
    scheduler:load_state_dict(state_dict.schedulers[index])
  end
end

return SequentialLR
