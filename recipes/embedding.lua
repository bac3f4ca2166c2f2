local sh = require "shears"

local options = sh.recipe {
  "Prune a trained embedding table through the data sparsifier, with no further training.",
  { "data", "/usr/share/games/fortunes/cookie", "the text file to learn from" },
  { "epochs", 8, "passes over the text" },
  { "width", 32, "the length of a row of the table" },
  { "sparsity", 0.8, "the fraction of the table to remove" },
  { "block", 4, "how many neighbours in a row go together; the width removes whole rows" },
  { "seed", 1, "for the first weights and the order of the text" },
  { "limit", 1000000, "use at most this many characters, for a quick run" },
  { "output", nil, "save the pruned model to this .shears file" },
}

-- The model predicts a character from the two before it. Its table has a row for each such pair.
sh.manual_seed(options.seed)
local train, test, alphabet = sh.datasets.characters(options.data, 64, options.limit)
local function create_examples(split)
  local tokens, next_tokens = split[1]:flatten(), split[2]:flatten()
  local count = #tokens - 1
  return { (tokens * #alphabet + next_tokens):narrow(1, 1, count), next_tokens:narrow(1, 2, count) }
end
local embedding = sh.nn.Embedding(#alphabet * #alphabet, options.width)
local model = sh.nn.Sequential { embedding, sh.nn.Linear(options.width, #alphabet) }

-- Rows are initialized small, so that those of rare pairs are pruned first.
sh.nn.init.normal_(embedding.weight, 0, 0.01)
local optimizer = sh.optim.Adam(model:parameters(), { lr = 3e-3 })
local data = sh.data.Loader(create_examples(train), { batch_size = 512, shuffle = true })
sh.train { model = model, data = data, epochs = options.epochs, optimizer = optimizer }

local function report(title)
  local result = sh.evaluate { model = model, data = create_examples(test) }
  local zeros = embedding.weight:eq(0):float():mean():item()
  local line = "%s: sparsity %.1f%%, test accuracy %.2f%%, loss %.3f"
  print(line:format(title, 100 * zeros, 100 * result.accuracy, result.loss))
end
report "trained"

local sparsifier = sh.sparsifier.DataNormSparsifier(
  { { "pairs", embedding } },
  { sparsity_level = options.sparsity, sparse_block_shape = { 1, options.block } }
)
sparsifier:step() -- computes the mask; the model is unchanged
sparsifier:squash_mask() -- writes the zeros into the model's table
report "pruned"
if options.output then
  sh.save(model, options.output)
end
