local sh = require "shears"
local nn = sh.nn

local options = sh.recipe {
  "Train a small network on Fashion-MNIST, pruning it as it learns, and compile it to a plan.",
  { "data", "/usr/share/datasets/fashion-mnist", "the directory with the four IDX files" },
  { "epochs", 10, "passes over the training images" },
  { "batch_size", 128, "images in each step" },
  { "sparsity", 0.9, "the fraction of the weights to remove" },
  { "seed", 1, "for the first weights and the order of the images" },
  { "limit", 60000, "use at most this many images, for a quick run" },
  { "output", "quickstart.plan", "where to save the plan" },
}

sh.manual_seed(options.seed)
local images, test = sh.datasets.fashion_mnist(options.data, options.limit)
local train = sh.data.Loader(images, { batch_size = options.batch_size, shuffle = true })
local model =
  nn.Sequential { nn.Linear(784, 300), nn.ReLU(), nn.Linear(300, 100), nn.ReLU(), nn.Linear(100, 10) }
local example = sh.zeros(1, 784)
local dense = sh.compile(model, { example = example })

-- Prune globally by magnitude from 10% to 70% of the run, while the learning rate decays.
local steps = options.epochs * #train
local start, finish = steps // 10, steps * 7 // 10
local schedule = sh.schedule.cubic { to = options.sparsity, start = start, finish = finish, every = 50 }
local pruner = sh.Pruner(model, { sparsity = schedule, scope = "global" })
local optimizer = sh.optim.Adam(model:parameters(), { lr = 2e-3 })
local scheduler = sh.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
sh.train { model = model, data = train, epochs = options.epochs, scheduler = scheduler, pruner = pruner }

local plan = sh.compile(model, { example = example })
sh.save(plan, options.output)

local weight_count, nonzero_count = 0, 0
for _, tensor in ipairs(select(2, sh.sparsity(model))) do
  weight_count, nonzero_count = weight_count + tensor.size, nonzero_count + tensor.size - tensor.zeros
end
local dense_latency, pruned_latency = math.huge, math.huge
for _ = 1, 20 do -- interleaved, so that system load affects both equally
  dense_latency = math.min(dense_latency, 1e6 * dense:latency { seconds = 0.01 })
  pruned_latency = math.min(pruned_latency, 1e6 * plan:latency { seconds = 0.01 })
end
local row = "%-17s %9s %9s %6.1fx"
print(("test accuracy     %.2f%%"):format(100 * sh.evaluate({ model = plan, data = test }).accuracy))
print(("%-17s %9s %9s"):format("", "dense", "pruned"))
print(row:format("non-zero weights", weight_count, nonzero_count, weight_count / nonzero_count))
print(row:format("file size, bytes", dense.size, plan.size, dense.size / plan.size))
print(
  row:format(
    "latency, us",
    ("%.1f"):format(dense_latency),
    ("%.1f"):format(pruned_latency),
    dense_latency / pruned_latency
  )
)
print("saved " .. options.output)
