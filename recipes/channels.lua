local sh = require "shears"
local nn = sh.nn

local options = sh.recipe {
  "Make a convolutional network narrower: train, mask whole channels, cut them out, and train on.",
  { "data", "/usr/share/datasets/fashion-mnist", "the directory with the four IDX files" },
  { "epochs", 2, "passes over the training images, before pruning and again after it" },
  { "sparsity", 0.5, "the fraction of each layer's channels to remove" },
  { "multiple", 8, "leave widths that are multiples of this" },
  { "seed", 1, "for the first weights and the order of the images" },
  { "limit", 60000, "use at most this many images, for a quick run" },
  { "output", nil, "save the smaller model to this file, such as small.onnx" },
}

sh.manual_seed(options.seed)
local train, test = sh.datasets.fashion_mnist(options.data, options.limit)
local example = sh.zeros(1, 784)
local function create_block(inputs, outputs)
  return nn.Sequential { nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU() }
end
local model = nn.Sequential {
  nn.Unflatten(2, { 1, 28, 28 }),
  create_block(1, 32),
  create_block(32, 64),
  nn.Flatten(),
  nn.Linear(3136, 10),
}
local optimizer = sh.optim.Adam(model:parameters(), { lr = 1e-3 })

local function print_accuracy(stage)
  local accuracy = sh.evaluate({ model = model, data = test }).accuracy
  print(("%-10s test accuracy %.2f%%"):format(stage, 100 * accuracy))
end

sh.train { model = model, data = train, epochs = options.epochs, optimizer = optimizer }
print_accuracy "dense:"
local pruner_options =
  { pattern = "channel", sparsity = options.sparsity, multiple = options.multiple, example = example }
sh.Pruner(model, pruner_options):step()
print_accuracy "masked:"
print(sh.shrink(model, { example = example, optimizer = optimizer }))
print_accuracy "shrunk:"
sh.train { model = model, data = train, epochs = options.epochs, optimizer = optimizer }
print_accuracy "retrained:"
if options.output then
  sh.save(model, options.output, options.output:find "%.onnx$" and { example = example } or nil)
end
