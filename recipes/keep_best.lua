local sh = require "shears"
local nn = sh.nn

local options = sh.recipe {
  "Prune further and further, and keep the sparsest copy that still validates well.",
  { "data", "/usr/share/datasets/fashion-mnist", "the directory with the four IDX files" },
  { "epochs", 15, "passes over the training images" },
  { "sparsity", 0.995, "the fraction of the weights that are zero at the end" },
  { "tolerance", 0.01, "how much validation accuracy a sparser copy may give up" },
  { "seed", 1, "for the first weights and the order of the images" },
  { "limit", 60000, "use at most this many images, for a quick run" },
  { "output", "best.shears", "where to save the copy" },
}

sh.manual_seed(options.seed)
local dataset, test = sh.datasets.fashion_mnist(options.data, options.limit)
local function slice_dataset(first, count)
  return { dataset[1]:narrow(1, first, count), dataset[2]:narrow(1, first, count) }
end
local validation_count = #dataset[1] // 10
local validation = slice_dataset(1, validation_count)
local train = sh.data.Loader(
  slice_dataset(validation_count + 1, #dataset[1] - validation_count),
  { batch_size = 128, shuffle = true }
)

local model =
  nn.Sequential { nn.Linear(784, 300), nn.ReLU(), nn.Linear(300, 100), nn.ReLU(), nn.Linear(100, 10) }
local steps = options.epochs * #train
local schedule =
  sh.schedule.cubic { to = options.sparsity, start = steps // 10, finish = steps * 9 // 10, every = 50 }
local pruner = sh.Pruner(model, { sparsity = schedule, scope = "global" })

-- The copy has its own weights and masks, so further pruning does not change it.
local best, peak_accuracy = nil, 0
local function validate(metrics)
  local accuracy = sh.evaluate({ model = model, data = validation }).accuracy
  peak_accuracy = math.max(peak_accuracy, accuracy)
  local is_kept = accuracy >= peak_accuracy - options.tolerance
  best = is_kept and sh.deepcopy(model) or best
  local line = "epoch %2d  sparsity %5.1f%%  validation %.2f%%%s"
  print(line:format(metrics.epoch, 100 * sh.sparsity(model), 100 * accuracy, is_kept and "  kept" or ""))
end
sh.train { model = model, data = train, epochs = options.epochs, pruner = pruner, on_epoch = validate }

local function report(title, candidate)
  local accuracy = sh.evaluate({ model = candidate, data = test }).accuracy
  local line = "%s      sparsity %5.1f%%  test       %.2f%%"
  print(line:format(title, 100 * sh.sparsity(candidate), 100 * accuracy))
end
report("last", model)
report("best", best)
sh.save(best, options.output)
print("saved " .. options.output)
