-- sh.nn: layers, losses and containers, their functional forms, and initializers.
local namespace = require "shears.nn.namespace"

return namespace.new("sh.nn", {
  {
    Module = require "shears.module",
    Parameter = require("shears.module.slots").Parameter,
    ---The functional forms of the layers, which take their weights as arguments.
    functional = require "shears.nn.functional",
    ---Initializers: each fills a tensor in place, and returns it.
    init = require "shears.nn.initializers",
    ---Gradient clipping and sequence packing. PyTorch's other names here are aliases of those in `sh`.
    utils = namespace.new("sh.nn.utils", {
      (require "shears.optim.clipping"),
      ---`rnn`: Batches of sequences of unequal length, padded or packed.
      { rnn = require("shears.nn.rnn.sequences").public },
    }),
  },
  (require "shears.nn.activation"),
  (require "shears.nn.attention"),
  (require "shears.nn.batch_norm"),
  (require "shears.nn.containers.dict"),
  (require "shears.nn.containers.parameter_list"),
  (require "shears.nn.containers.sequence"),
  (require "shears.nn.conv"),
  (require "shears.nn.dropout"),
  (require "shears.nn.embedding"),
  (require "shears.nn.layer_norm"),
  (require "shears.nn.linear"),
  (require "shears.nn.loss"),
  (require "shears.nn.pool"),
  (require "shears.nn.reshaping"),
  (require "shears.nn.rnn.cells"),
  (require "shears.nn.rnn.layers"),
  (require "shears.nn.transformer"),
})
