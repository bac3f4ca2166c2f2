local sh = require "shears"
local nn = sh.nn

local options = sh.recipe {
  "2:4 sparsity: train, keep the two largest of every four weights, and train again.",
  { "data", "/usr/share/datasets/fashion-mnist", "the directory with the four IDX files" },
  { "epochs", 5, "passes over the training images, before pruning and again after it" },
  { "pattern", "2:4", "N:M keeps N of every M consecutive inputs" },
  { "seed", 1, "for the first weights and the order of the images" },
  { "limit", 60000, "use at most this many images, for a quick run" },
  { "output", nil, "save the pruned model to this .shears file" },
}

sh.manual_seed(options.seed)
local images, test = sh.datasets.fashion_mnist(options.data, options.limit)
local train = sh.data.Loader(images, { batch_size = 128, shuffle = true })
local model =
  nn.Sequential { nn.Linear(784, 300), nn.ReLU(), nn.Linear(300, 100), nn.ReLU(), nn.Linear(100, 10) }

local function fit()
  local optimizer = sh.optim.Adam(model:parameters(), { lr = 2e-3 })
  local scheduler = sh.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * #train)
  sh.train { model = model, data = train, epochs = options.epochs, scheduler = scheduler }
  local accuracy = sh.evaluate({ model = model, data = test }).accuracy
  return ("sparsity %.1f%%, test accuracy %.2f%%"):format(100 * sh.sparsity(model), 100 * accuracy)
end

print("dense:     " .. fit())
sh.Pruner(model, { pattern = options.pattern }):step()
print("retrained: " .. fit())
if options.output then
  sh.save(model, options.output)
end
