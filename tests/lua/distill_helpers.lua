-- Small models and logs for the tests of distillation, reports and `shears prune`.
local sh = require "shears"

local helpers = {}

function helpers.create_policy(width)
  local nn = sh.nn
  return nn.Sequential {
    nn.Linear(8, width),
    nn.Tanh(),
    nn.Linear(width, width),
    nn.Tanh(),
    nn.Linear(width, 3),
  }
end

local Walker = sh.nn.Module:extend "Walker"

function Walker:init()
  self.cell, self.head = sh.nn.GRUCell(4, 16), sh.nn.Linear(16, 2)
end

function Walker:forward(x, h)
  h = self.cell(x, h)
  return self.head(h), h
end

helpers.Walker = Walker

function helpers.create_walker_example()
  return { sh.zeros(1, 4), sh.zeros(1, 16) }
end

-- A model that divides its input by the deviations that it was trained on.
local Normalized = sh.nn.Module:extend "Normalized"

function Normalized:init(deviations)
  self:register_buffer("deviations", deviations)
  self.fc = sh.nn.Linear(#deviations, 2)
end

function Normalized:forward(x)
  return self.fc((x - 0.5) / self.deviations)
end

helpers.Normalized = Normalized

function helpers.relative_error(actual, expected)
  return ((actual - expected):norm() / expected:norm()):item()
end

return helpers
