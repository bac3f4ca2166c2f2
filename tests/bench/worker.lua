-- worker.lua JOB FILE: the shears side of a row of training.py. FILE has the weights, and a batch as `x` and
-- `y`. For each run count on stdin, prints the mean seconds per run and the result of the last run.
local core = require "shears.core"
local sh = require "shears"

local nn, job, tensors = sh.nn, arg[1], sh.load(arg[2])
local x, y = tensors.x, tensors.y
tensors.x, tensors.y = nil, nil

local SequenceClassifier = nn.Module:extend "SequenceClassifier"

function SequenceClassifier:init()
  self.lstm = nn.LSTM(64, 256)
  self.head = nn.Linear(256, 10)
end

function SequenceClassifier:forward(sequence)
  return self.head(self.lstm(sequence)[-1])
end

local MODELS = { lstm = SequenceClassifier }

function MODELS.mlp()
  return nn.Sequential { nn.Linear(784, 300), nn.ReLU(), nn.Linear(300, 100), nn.ReLU(), nn.Linear(100, 10) }
end

function MODELS.lenet()
  return nn.Sequential {
    nn.Conv2d(1, 6, 5, 1, 2),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Conv2d(6, 16, 5),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(400, 120),
    nn.ReLU(),
    nn.Linear(120, 84),
    nn.ReLU(),
    nn.Linear(84, 10),
  }
end

function MODELS.mask()
  local model = nn.Sequential()
  while tensors[#model .. ".weight"] do
    model:append(nn.Linear(1000, 1000, { bias = false }))
  end
  return model
end

local function prune(model)
  sh.Pruner(model, { sparsity = 0.9, scope = "global" }):step()
end

local model = MODELS[job]()
model:load_state_dict(tensors)
if job == "mlp" then
  prune(model)
end
local optimizer = sh.optim.Adam(model:parameters(), { lr = 1e-3 })

local function time_training(run_count)
  local start, loss = core.read_clock(), nil
  for _ = 1, run_count do
    optimizer:zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss:backward()
    optimizer:step()
  end
  return (core.read_clock() - start) / run_count, loss:item()
end

-- Prunes a new copy once. Returns the seconds, the L1 norm of the unmasked weights, and the bytes allocated.
local function time_masking()
  collectgarbage()
  local copy = sh.deepcopy(model)
  collectgarbage()
  -- `padding` raises the usage to the previous peak, so that any further allocation increases the peak.
  local used_bytes, peak_bytes = core.get_memory_usage()
  local padding, start = sh.zeros(peak_bytes - used_bytes, { dtype = "uint8" }), core.read_clock()
  prune(copy)
  local seconds = core.read_clock() - start
  local extra_bytes, total = select(2, core.get_memory_usage()) - used_bytes - padding:numel(), 0
  for _, layer in ipairs(copy) do
    total = total + layer.weight:detach():abs():sum():item()
  end
  return seconds, total, extra_bytes
end

for line in io.lines() do
  print((job == "mask" and time_masking or time_training)(tonumber(line)))
  io.stdout:flush()
end
