-- Converts recurrent weights between the gate order of ONNX and that of PyTorch, which shears uses.
local fail = require("shears.base.errors").fail
local ops = require("shears.core").ops
local stack = require("shears.tensor").functions.stack

local gate_order = {}

---The ONNX index of each PyTorch gate, and the inverse permutation.
local FROM_ONNX = { LSTM = { 1, 3, 4, 2 }, GRU = { 2, 1, 3 }, RNN = { 1 } }
local TO_ONNX = { LSTM = { 1, 4, 2, 3 }, GRU = { 2, 1, 3 }, RNN = { 1 } }

local KEYS = { "weight_ih", "weight_hh", "bias_ih", "bias_hh" }
gate_order.SUFFIXES = { "_l0", "_l0_reverse" }

---The weights of one direction, by `KEYS`.
---@alias shears.onnx.CellWeights table<string, any>

---@param tensor shears.Tensor
---@param order integer[]
---@return shears.Tensor
local function permute(tensor, order)
  local blocks, gates = tensor:unflatten(1, { #order, -1 }), {}
  for index, gate in ipairs(order) do
    gates[index] = blocks[gate]
  end
  return ops.cat(gates)
end

---@param a table the node's attributes
---@param weight shears.Tensor W
---@param recurrent_weight shears.Tensor R
---@param bias shears.Tensor? B
---@return shears.onnx.CellWeights[]
function gate_order.from_onnx(a, weight, recurrent_weight, bias)
  local cells, order = {}, FROM_ONNX[a.kind]
  local hidden_size = recurrent_weight.shape[3]
  local rows = #order * hidden_size
  if
    hidden_size == 0
    or weight.shape ~= { a.directions, rows, weight.shape[3] }
    or recurrent_weight.shape ~= { a.directions, rows, hidden_size }
    or (bias and bias.shape ~= { a.directions, 2 * rows })
  then
    local bias_shape = bias and bias.shape or "none"
    local shapes = ("%s, %s and %s"):format(weight.shape, recurrent_weight.shape, bias_shape)
    fail("expected W, R and B for %d gates in %d directions, got the shapes %s", #order, a.directions, shapes)
  end
  for direction = 1, #weight do
    local biases = bias and bias[direction]:unflatten(1, { 2, -1 })
    cells[direction] = {
      weight_ih = permute(weight[direction], order),
      weight_hh = permute(recurrent_weight[direction], order),
      bias_ih = biases and permute(biases[1], order),
      bias_hh = biases and permute(biases[2], order),
    }
  end
  return cells
end

---Permutes the gates of a matrix or vector to ONNX order.
---@param kind string
---@param tensor shears.Tensor
---@return shears.Tensor
function gate_order.permute_to_onnx(kind, tensor)
  return permute(tensor, TO_ONNX[kind])
end

---@param layer shears.Module with num_layers = 1
---@return shears.onnx.CellWeights[]
function gate_order.from_layer(layer)
  local cells = {}
  for direction = 1, layer.bidirectional and 2 or 1 do
    cells[direction] = {}
    for _, key in ipairs(KEYS) do
      cells[direction][key] = layer[key .. gate_order.SUFFIXES[direction]]
    end
  end
  return cells
end

---@param kind string
---@param cells shears.onnx.CellWeights[]
---@return shears.Tensor weight, shears.Tensor recurrent_weight, shears.Tensor? bias
function gate_order.to_onnx(kind, cells)
  local order, weights, recurrent_weights, biases = TO_ONNX[kind], {}, {}, {}
  for direction, cell in ipairs(cells) do
    weights[direction] = permute(cell.weight_ih, order)
    recurrent_weights[direction] = permute(cell.weight_hh, order)
    biases[direction] = cell.bias_ih
      and ops.cat { permute(cell.bias_ih, order), permute(cell.bias_hh, order) }
  end
  return stack(weights), stack(recurrent_weights), biases[1] and stack(biases)
end

return gate_order
