local sh = require "shears"
local nn, register = sh.nn, sh.parametrize.register_parametrization

local options = sh.recipe {
  "Train under three custom parametrizations (low-rank, symmetric, non-negative), and prune on top.",
  { "data", "/usr/share/datasets/fashion-mnist", "the directory with the four IDX files" },
  { "epochs", 3, "passes over the training images" },
  { "rank", 32, "of the first layer" },
  { "sparsity", 0.5, "the fraction of the last layer's weights to remove" },
  { "limit", 60000, "use at most this many images, for a quick run" },
  { "seed", 1, "for the first weights and the order of the images" },
  { "output", nil, "save the pruned model to this .shears file" },
}

-- A parametrization can be a module. Its right_inverse converts the weight to two thin factors.
local LowRank = nn.Module:extend "LowRank"
function LowRank:init(rank)
  self.rank = rank
end
function LowRank.forward(_, left, right)
  return left:matmul(right)
end
function LowRank:right_inverse(weight)
  local basis = sh.linalg.qr(weight:narrow(2, 1, self.rank))
  return { basis, basis:t():matmul(weight) }
end

-- Or it can be a plain function.
local function symmetric(w)
  return w:triu() + w:triu(1):t()
end

sh.manual_seed(options.seed)
local train, test = sh.datasets.fashion_mnist(options.data, options.limit)
local first, middle, last = nn.Linear(784, 128), nn.Linear(128, 128), nn.Linear(128, 10)
local model = nn.Sequential { first, nn.ReLU(), middle, nn.ReLU(), last }
register(first, "weight", LowRank(options.rank))
register(middle, "weight", symmetric, { pure = true })
register(last, "weight", sh.abs, { pure = true })
sh.prune.l1_unstructured(last, "weight", options.sparsity)

sh.train { model = model, data = train, epochs = options.epochs }

local factors, zeros = first.parametrizations.weight, last.weight:eq(0):sum():item()
print(("test accuracy  %.2f%%"):format(100 * sh.evaluate({ model = model, data = test }).accuracy))
print(("low-rank       %s times %s"):format(factors.original0.shape, factors.original1.shape))
print(("symmetric      %s"):format(middle.weight:equal(middle.weight:t())))
print(("non-negative   %s, with %d zeros"):format(last.weight:ge(0):all():item(), zeros))
if options.output then
  sh.save(model, options.output)
end
