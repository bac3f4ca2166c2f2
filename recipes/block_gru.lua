local sh = require "shears"

local options = sh.recipe {
  "Train a character-level GRU whose recurrent weights become block-sparse, with a density per gate.",
  { "data", "/usr/share/games/fortunes/cookie", "the text file to learn from" },
  { "epochs", 10, "passes over the text" },
  {
    "densities",
    { 0.05, 0.05, 0.2 },
    "the fraction of the weights that the reset, update and new gates keep",
  },
  { "pattern", "16x1", "a block's outputs by inputs" },
  { "hidden", 256, "the size of the state" },
  { "seed", 1, "for the first weights and the order of the text" },
  { "limit", 1000000, "use at most this many characters, for a quick run" },
  { "output", nil, "save the pruned model to this .shears file" },
}

sh.manual_seed(options.seed)
local text, test, alphabet = sh.datasets.characters(options.data, { limit = options.limit })
local train = sh.data.Loader(text, { batch_size = 32, shuffle = true })

local CharModel = sh.nn.Module:extend("CharModel")
function CharModel:init(characters, hidden)
  self.embedding = sh.nn.Embedding(characters, 32)
  self.gru = sh.nn.GRU(32, hidden, { batch_first = true })
  self.head = sh.nn.Linear(hidden, characters)
end
function CharModel:forward(tokens) -- returns [batch, characters, steps], the layout of cross_entropy
  return self.head((self.gru(self.embedding(tokens)))):transpose(2, 3)
end

local model, steps, sparsities = CharModel(#alphabet, options.hidden), options.epochs * #train, {}
for gate, density in ipairs(options.densities) do
  sparsities[gate] = 1 - density
end
local schedule =
  sh.schedule.cubic { to = sparsities, start = steps // 10, finish = steps * 7 // 10, every = 20 }
local pruner =
  sh.Pruner(model, { sparsity = schedule, pattern = options.pattern, include = "gru.weight_hh*" })
local optimizer = sh.optim.Adam(model:parameters(), { lr = 1e-2 })
local scheduler = sh.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
sh.train { model = model, data = train, epochs = options.epochs, scheduler = scheduler, pruner = pruner }

local densities = model.gru.weight_hh_l0:ne(0):float():reshape(3, -1):mean(2) * 100
print(("density: reset %.1f%%, update %.1f%%, new %.1f%%"):format(table.unpack(densities:tolist())))
local loss = sh.evaluate({ model = model, data = test }).loss
print(("test loss %.3f bits per character"):format(loss / math.log(2)))
if options.output then
  sh.save(model, options.output)
end
