-- `sh.optim`: optimizers and their learning-rate schedulers.
local adam = require "shears.optim.adam"

return {
  Optimizer = require "shears.optim.optimizer",
  SGD = require "shears.optim.sgd",
  Adam = adam.Adam,
  AdamW = adam.AdamW,
  ---Learning-rate schedulers. An epoch is one `step` call; by default `sh.train` steps after each batch.
  lr_scheduler = require "shears.optim.lr_scheduler",
}
