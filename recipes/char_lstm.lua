local sh = require "shears"

local options = sh.recipe {
  "Train an LSTM to predict the next character of a text, pruning it as it learns.",
  { "data", "/usr/share/games/fortunes/cookie", "the text file to learn from" },
  { "epochs", 12, "passes over the text" },
  { "sparsity", 0.8, "the fraction of the LSTM's weights to remove" },
  { "hidden", 256, "the size of the state" },
  { "sample", 300, "how many characters the pruned model writes at the end" },
  { "seed", 1, "for the first weights, the order of the text and the sample" },
  { "limit", 1000000, "use at most this many characters, for a quick run" },
  { "output", nil, "save the pruned model to this .shears file" },
}

sh.manual_seed(options.seed)
local windows, test, alphabet = sh.datasets.characters(options.data, 64, options.limit)
local train = sh.data.Loader(windows, { batch_size = 32, shuffle = true })

local CharModel = sh.nn.Module:extend "CharModel"
function CharModel:init(characters, hidden)
  self.embedding = sh.nn.Embedding(characters, 32)
  self.lstm = sh.nn.LSTM(32, hidden, { batch_first = true })
  self.head = sh.nn.Linear(hidden, characters)
end
function CharModel:forward(tokens, state)
  local output, new_state = self.lstm(self.embedding(tokens), state)
  return self.head(output):transpose(2, 3), new_state -- [batch, characters, steps], the layout of cross_entropy
end
local model = CharModel(#alphabet, options.hidden)

-- Prune each LSTM matrix by magnitude, from 10% to 60% of the run.
local steps = options.epochs * #train
local schedule =
  sh.schedule.cubic { to = options.sparsity, start = steps // 10, finish = steps * 6 // 10, every = 20 }
local pruner = sh.Pruner(model, { sparsity = schedule, include = { "lstm.weight_*" } })
local optimizer = sh.optim.Adam(model:parameters(), { lr = 1e-2 })
sh.train {
  model = model,
  data = train,
  epochs = options.epochs,
  scheduler = sh.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps),
  pruner = pruner,
  clip_grad_norm = 1,
  on_epoch = function(metrics)
    local bits = sh.evaluate({ model = model, data = test }).loss / math.log(2)
    local line = "epoch %d: %.3f bits per held-out character, LSTM %.1f%% sparse"
    print(line:format(metrics.epoch, bits, 100 * sh.sparsity(model.lstm)))
  end,
}
if options.output then
  sh.save(model, options.output)
end

local _ <close> = sh.no_grad()
local token, state, sample = test[1]:narrow(1, 1, 1):narrow(2, 1, 1), nil, {}
for i = 1, options.sample do
  local logits
  logits, state = model(token, state)
  token = sh.nn.functional.softmax(logits:squeeze(3) / 0.7, 2):multinomial(1)
  sample[i] = alphabet:sub(token:item() + 1, token:item() + 1)
end
print("\n" .. table.concat(sample))
