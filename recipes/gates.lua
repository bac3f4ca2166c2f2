local sh = require "shears"
local nn = sh.nn

local options = sh.recipe {
  "Learn which weights to keep: each has a hard gate, trained with a straight-through gradient.",
  { "data", "/usr/share/datasets/fashion-mnist", "the directory with the four IDX files" },
  { "epochs", 5, "passes over the training images" },
  { "penalty", 1e-5, "the loss for each open gate" },
  { "limit", 60000, "use at most this many images, for a quick run" },
  { "seed", 1, "for the first weights and the order of the images" },
  { "output", nil, "save the pruned model to this .shears file" },
}

-- A step function in the forward pass, and the identity in the backward pass.
local Step = sh.autograd.Function:extend "Step"
function Step.forward(_, scores)
  return scores:gt(0):float()
end
function Step.backward(_, gradient)
  return gradient
end

local Gate = nn.Module:extend "Gate"
function Gate:init(shape)
  self.scores = nn.Parameter(sh.full(shape, 0.02))
end
function Gate:forward(weight)
  return weight * Step.apply(self.scores)
end

sh.manual_seed(options.seed)
local train, test = sh.datasets.fashion_mnist(options.data, options.limit)
local layers = { nn.Linear(784, 300), nn.Linear(300, 100), nn.Linear(100, 10) }
local model = nn.Sequential { layers[1], nn.ReLU(), layers[2], nn.ReLU(), layers[3] }
for _, layer in ipairs(layers) do
  sh.parametrize.register_parametrization(layer, "weight", Gate(layer.weight.shape), { pure = true })
end

local function compute_loss(scores, labels)
  local total = nn.functional.cross_entropy(scores, labels)
  for _, layer in ipairs(layers) do
    total = total + options.penalty * Step.apply(layer.parametrizations.weight[1].scores):sum()
  end
  return total
end
sh.train { model = model, data = train, epochs = options.epochs, loss = compute_loss }

-- The closed gates become an ordinary mask.
for _, layer in ipairs(layers) do
  sh.parametrize.remove_parametrizations(layer, "weight")
end
sh.prune.from_zeros(model)
print(("sparsity       %.1f%%"):format(100 * sh.sparsity(model)))
print(("test accuracy  %.2f%%"):format(100 * sh.evaluate({ model = model, data = test }).accuracy))
if options.output then
  sh.save(model, options.output)
end
