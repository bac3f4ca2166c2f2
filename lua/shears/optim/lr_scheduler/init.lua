-- `sh.optim.lr_scheduler`.
local maps = require "shears.base.maps"

return maps.union {
  {
    LRScheduler = require "shears.optim.lr_scheduler.scheduler",
    SequentialLR = require "shears.optim.lr_scheduler.sequential",
    ReduceLROnPlateau = require "shears.optim.lr_scheduler.plateau",
  },
  require "shears.optim.lr_scheduler.cycles",
  (require "shears.optim.lr_scheduler.decay"),
}
