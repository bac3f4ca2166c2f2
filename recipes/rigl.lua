local sh = require "shears"
local nn = sh.nn

local options = sh.recipe {
  "RigL: train sparse from the start, trading small weights for those with large gradients.",
  { "data", "/usr/share/datasets/fashion-mnist", "the directory with the four IDX files" },
  { "epochs", 15, "passes over the training images" },
  { "sparsity", 0.95, "the fraction of the weights to remove" },
  { "fraction", 0.3, "the fraction of the remaining weights that the first updates trade" },
  { "every", 100, "steps between updates" },
  { "grow", "gradient", "which weights grow; at random, this is SET", choices = { "gradient", "random" } },
  { "seed", 1, "for the first weights and the order of the images" },
  { "limit", 60000, "use at most this many images, for a quick run" },
  { "output", nil, "save the pruned model to this .shears file" },
}

sh.manual_seed(options.seed)
local images, test = sh.datasets.fashion_mnist(options.data, options.limit)
local train = sh.data.Loader(images, { batch_size = 128, shuffle = true })
local model =
  nn.Sequential { nn.Linear(784, 300), nn.ReLU(), nn.Linear(300, 100), nn.ReLU(), nn.Linear(100, 10) }

-- The first masks are random, and small layers are denser. Each layer then keeps its number of weights.
sh.Pruner(model, { sparsity = options.sparsity, criterion = "random", scope = "erk" }):step()

-- The swap fraction decays to 0 at three quarters of the run.
local steps = options.epochs * #train
local pruner = sh.Pruner(model, {
  sparsity = options.sparsity,
  scope = "erk",
  regrow = { fraction = sh.schedule.cosine { from = options.fraction, to = 0 }, criterion = options.grow },
  finish = steps * 3 // 4,
  every = options.every,
})
local optimizer = sh.optim.Adam(model:parameters(), { lr = 3e-3 })
local scheduler = sh.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
sh.train { model = model, data = train, epochs = options.epochs, scheduler = scheduler, pruner = pruner }

local accuracy = sh.evaluate({ model = model, data = test }).accuracy
print(("sparsity %.1f%%, test accuracy %.2f%%"):format(100 * sh.sparsity(model), 100 * accuracy))
if options.output then
  sh.save(model, options.output)
end
