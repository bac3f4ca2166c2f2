local sh = require "shears"
local nn = sh.nn

local options = sh.recipe {
  "Find a lottery ticket: train, prune, rewind, repeat. Then try its mask with fresh random weights.",
  { "data", "/usr/share/datasets/fashion-mnist", "the directory with the four IDX files" },
  { "epochs", 2, "passes over the training images in each round" },
  { "sparsity", 0.9, "the fraction of the weights to remove" },
  { "rounds", 8, "how many times to prune" },
  { "seed", 1, "for the first weights and the order of the images" },
  { "limit", 60000, "use at most this many images, for a quick run" },
  { "output", nil, "save the pruned model to this .shears file" },
}

sh.manual_seed(options.seed)
local images, test = sh.datasets.fashion_mnist(options.data, options.limit)
local train = sh.data.Loader(images, { batch_size = 128, shuffle = true })

local function create_model()
  return nn.Sequential { nn.Linear(784, 300), nn.ReLU(), nn.Linear(300, 100), nn.ReLU(), nn.Linear(100, 10) }
end

local function fit(model)
  local optimizer = sh.optim.Adam(model:parameters(), { lr = 2e-3 })
  local scheduler = sh.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * #train)
  sh.train { model = model, data = train, epochs = options.epochs, scheduler = scheduler }
  local accuracy = sh.evaluate({ model = model, data = test }).accuracy
  return ("sparsity %.1f%%, test accuracy %.2f%%"):format(100 * sh.sparsity(model), 100 * accuracy)
end

local model = create_model()
local initial = sh.deepcopy(model:state_dict())
print("dense:         " .. fit(model))
for round = 1, options.rounds do
  local sparsity = 1 - (1 - options.sparsity) ^ (round / options.rounds)
  sh.Pruner(model, { sparsity = sparsity, scope = "global" }):step()
  sh.rewind(model, initial)
  print(("%-15s%s"):format(round < options.rounds and ("round %d:"):format(round) or "ticket:", fit(model)))
end
print("fresh weights: " .. fit(sh.rewind(sh.deepcopy(model), create_model())))
if options.output then
  sh.save(model, options.output)
end
