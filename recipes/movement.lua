local sh = require "shears"
local nn = sh.nn

local options = sh.recipe {
  "Movement pruning: keep the weights that training pushes away from zero, whatever their size.",
  { "data", "/usr/share/datasets/fashion-mnist", "the directory with the four IDX files" },
  { "epochs", 15, "passes over the training images" },
  { "sparsity", 0.95, "the fraction of the weights to remove" },
  { "seed", 1, "for the first weights and the order of the images" },
  { "limit", 60000, "use at most this many images, for a quick run" },
  { "output", nil, "save the pruned model to this .shears file" },
}

sh.manual_seed(options.seed)
local images, test = sh.datasets.fashion_mnist(options.data, options.limit)
local train = sh.data.Loader(images, { batch_size = 128, shuffle = true })
local model =
  nn.Sequential { nn.Linear(784, 300), nn.ReLU(), nn.Linear(300, 100), nn.ReLU(), nn.Linear(100, 10) }

-- Each step adds -weight * gradient to every score, including masked ones, so a masked weight can regrow.
local steps = options.epochs * #train
local pruner = sh.Pruner(model, {
  sparsity = sh.schedule.cubic { to = options.sparsity, start = steps // 10, finish = steps * 7 // 10 },
  every = 50,
  criterion = "movement",
  scope = "global",
  regrow = true,
})
local optimizer = sh.optim.Adam(model:parameters(), { lr = 3e-3 })
local scheduler = sh.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
sh.train { model = model, data = train, epochs = options.epochs, scheduler = scheduler, pruner = pruner }

local accuracy = sh.evaluate({ model = model, data = test }).accuracy
print(("sparsity %.1f%%, test accuracy %.2f%%"):format(100 * sh.sparsity(model), 100 * accuracy))
if options.output then
  sh.save(model, options.output)
end
