-- Dropout of elements and of whole channels. Each calls the same operators in training and evaluation.
local composite_helpers = require "shears.tensor.composite_helpers"
local ops = require("shears.core").ops

local PARAMETERS = {
  composite_helpers.INPUT,
  { "p", "fraction", 0.5 },
  { "training", "boolean", true },
  { "inplace", "boolean", false },
}

local M = {}

---Zeroes each element with probability `p`, and scales up the rest to preserve the mean.
---@type fun(input: shears.Tensor, p?: number, training?: boolean, inplace?: boolean): shears.Tensor
M.dropout = composite_helpers.define("dropout", PARAMETERS, function(input, p, training, inplace)
  local output = ops.dropout(input, p, training)
  return inplace and input:copy_(output) or output
end)

---`dropout1d`, `dropout2d`, `dropout3d`: Zeroes each channel with probability `p`, and scales up the rest.

for rank = 1, 3 do
  local name = ("dropout%dd"):format(rank)
  M[name] = composite_helpers.define(name, PARAMETERS, function(input, p, training, inplace)
    composite_helpers.check_rank(name, "input", input, rank + 1, rank + 2)
    local per_channel = input:detach()
    -- As in PyTorch, dropout2d treats a rank-3 input as a batch of sequences.
    for dim = rank == 2 and 3 or input:dim() - rank + 1, input:dim() do
      per_channel = per_channel:narrow(dim, 1, math.min(input.shape[dim], 1))
    end
    -- pow(0) yields ones, even for NaN. Unlike a new tensor, its batch size stays symbolic in a graph.
    local factors = ops.dropout(per_channel:pow(0), p, training)
    return inplace and input:mul_(factors) or input * factors
  end)
end

return M
