local sh = require "shears"
local nn = sh.nn

local options = sh.recipe {
  "Prune, then quantize: a sparse network learns to live with int8 weights and activations.",
  { "data", "/usr/share/datasets/fashion-mnist", "the directory with the four IDX files" },
  { "epochs", 12, "passes over the training images while pruning" },
  { "qat_epochs", 2, "passes with fake quantization" },
  { "sparsity", 0.9, "the fraction of the weights to remove" },
  { "backend", "qnnpack", "x86: a scale per channel, 7-bit activations", choices = { "qnnpack", "x86" } },
  { "seed", 1, "for the first weights and the order of the images" },
  { "limit", 60000, "use at most this many images, for a quick run" },
  { "output", nil, "save the int8 model to this .shears file" },
}

sh.manual_seed(options.seed)
local images, test = sh.datasets.fashion_mnist(options.data, options.limit)
local data = sh.data.Loader(images, { batch_size = 128, shuffle = true })
local model =
  nn.Sequential { nn.Linear(784, 300), nn.ReLU(), nn.Linear(300, 100), nn.ReLU(), nn.Linear(100, 10) }

local function train(epochs, lr, pruner)
  local optimizer = sh.optim.Adam(model:parameters(), { lr = lr })
  local scheduler = sh.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * #data)
  sh.train { model = model, data = data, epochs = epochs, scheduler = scheduler, pruner = pruner }
end

local function report(label)
  local accuracy = sh.evaluate({ model = model, data = test }).accuracy
  local line = "%-5s sparsity %.1f%%, test accuracy %.2f%%"
  print(line:format(label, 100 * sh.sparsity(model), 100 * accuracy))
end

local steps = options.epochs * #data
local schedule =
  sh.schedule.cubic { to = options.sparsity, start = steps // 10, finish = steps * 7 // 10, every = 50 }
train(options.epochs, 3e-3, sh.Pruner(model, { sparsity = schedule, scope = "global" }))
report "float"

-- The masks are kept, and apply before the weight quantizers.
sh.quant.prepare_qat(model, sh.quant.qconfig(options.backend), { example = images[1]:narrow(1, 1, 1) })
train(options.qat_epochs, 1e-4)
sh.quant.convert(model)
report "int8"

if options.output then
  sh.save(model, options.output)
end
