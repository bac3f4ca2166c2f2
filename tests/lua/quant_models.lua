-- Models and helpers shared by the quantization tests.
local sh = require "shears"

local nn = sh.nn

local models = {}

local Clamped = nn.Module:extend "Clamped"

function Clamped:init()
  self.fc1 = nn.Linear(4, 6)
  self.fc2 = nn.Linear(6, 3)
end

function Clamped:forward(x)
  return self.fc2(self.fc1(x):clamp { min = 0 })
end

models.Clamped = Clamped

-- The BatchNorm has non-default statistics and weights, including a negative and a zero weight.
function models.create_conv_net()
  local model = nn.Sequential {
    nn.Conv2d(2, 4, 3, { bias = false }),
    nn.BatchNorm2d(4),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(16, 3),
  }
  model[2].weight, model[2].bias = sh.tensor { 1.5, -0.5, 0, 1 }, sh.tensor { 0.1, 0.2, 0.3, -0.4 }
  model[2].running_var, model[2].running_mean = sh.tensor { 0.3, 0.2, 1, 0.5 }, sh.tensor { 0.1, 0, 0, -0.2 }
  return model
end

-- Creates a module with the fields `members` and the method `forward`.
function models.create_module(members, forward)
  local model = nn.Module()
  for _, name in ipairs(require("shears.base.maps").sorted_keys(members)) do
    model[name] = members[name]
  end
  model.forward = forward
  return model
end

function models.prepare(model, example, options, backend)
  return sh.quant.prepare_qat(model, sh.quant.qconfig(backend or "qnnpack", options), { example = example })
end

function models.train(model, x, step_count)
  local optimizer = sh.optim.SGD(model:parameters(), { lr = 0.05 })
  for _ = 1, step_count do
    optimizer:zero_grad()
    model(x):square():mean():backward()
    optimizer:step()
  end
end

-- Returns the names of the activation quantizers, in order, and those of the quantized weights.
function models.list_quantizers(model)
  local activations, weights = {}, {}
  for name in model.activation_quantizers:named_children() do
    activations[#activations + 1] = name
  end
  for name in model:named_modules() do
    weights[#weights + 1] = name:match "^(.*)_fake_quant$"
  end
  return table.concat(activations, " "), table.concat(weights, " ")
end

-- Wraps each test so that it starts from the same seed.
function models.seed_tests(tests)
  for name, test in pairs(tests) do
    tests[name] = function()
      sh.manual_seed(1)
      test()
    end
  end
  return tests
end

return models
