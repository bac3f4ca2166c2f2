-- Dataflow analysis of the rows of a batch. Each element of a recorded value gets a label: the maximum label of the
-- input elements that it is computed from, or 0. Labels follow from the operators and their axes, not from values.
local core = require "shears.core"
local maps = require "shears.base.maps"
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"

local ops = core.ops

---Besides the views: the operators that only move elements, and so run on the labels themselves.
local MOVES_ELEMENTS = maps.word_set "cat index_select gather scatter pad contiguous detach"

---Besides the elementwise operators: those that compute each element from the same element of `input` and `target`.
local KEEPS_ELEMENTS = maps.word_set [[
  tril triu bernoulli normal uniform random batch_norm quantize_linear dequantize_linear
  fake_quantize_per_channel_affine mse_loss l1_loss smooth_l1_loss huber_loss kl_div binary_cross_entropy
  binary_cross_entropy_with_logits ]]

local IS_RECURRENT = maps.word_set "rnn gru lstm"

---Returns the maximum over all dimensions of `labels` except `first` to `last`, with the same rank.
---@param labels shears.Tensor
---@param first integer
---@param last integer
---@return shears.Tensor
local function keep_dims(labels, first, last)
  for dim = 1, labels:dim() do
    labels = (dim < first or dim > last) and labels:amax(dim, true) or labels
  end
  return labels
end

---The number of leading dimensions of `input` over which an operator loops.
---@param name string
---@param args table<string, any>
---@return integer
local function count_loop_dims(name, args)
  local rank, spatial_rank = args.input:dim(), tonumber(name:match "(%d)d$")
  if spatial_rank then
    return rank - spatial_rank - (name:find "^conv" and 1 or 0)
  elseif name == "layer_norm" then
    return rank - (type(args.normalized_shape) == "table" and #args.normalized_shape or 1)
  elseif name == "embedding" or name == "one_hot" then
    return rank
  end
  return name == "linear" and rank - 1 or math.min(rank - 1, 1)
end

---Maps the labels of the argument `key` to the elements of `result`, in a shape that broadcasts to it.
---@param operator table
---@param args table<string, any>
---@param key string
---@param labels shears.Tensor
---@param result shears.Tensor
---@return shears.Tensor? labels nil if every element may depend on the whole argument
local function project(operator, args, key, labels, result)
  local name, is_data = operator.name, key == "input" or key == "target"
  if operator.channels == "elementwise" then
    return labels
  elseif KEEPS_ELEMENTS[name] then
    return is_data and labels.shape == result.shape and not args.training and labels or nil
  elseif name == "matmul" then
    local has_vector = args.input:dim() == 1 or args.other:dim() == 1
    return labels:amax((key == "input" or labels:dim() == 1) and -1 or -2, not has_vector)
  elseif IS_RECURRENT[name] then
    local has_rows = key == "input" or key == "hidden" or key == "cell"
    return has_rows and keep_dims(labels, labels:dim() - 1, labels:dim() - 1):reshape(-1, 1)
      or key == "lengths" and labels:reshape(-1, 1)
      or nil
  end
  for _, parameter in ipairs(operator.parameters) do
    if parameter.name == "dim" then
      local dim = args.dim or parameter.default
      return dim and labels:dim() > 0 and labels:amax(dim, labels:dim() == result:dim()) or nil
    end
  end
  local count = is_data and math.min(count_loop_dims(name, args), result:dim()) or 0
  local shape = { table.unpack(labels.shape, 1, count) }
  for dim = count + 1, result:dim() do
    shape[dim] = 1
  end
  return count > 0 and keep_dims(labels, 1, count):reshape(shape) or nil
end

---@param labels shears.Tensor
---@param result shears.Tensor
---@return boolean
local function can_broadcast(labels, result)
  for dim = -labels:dim(), -1 do
    if -dim > result:dim() or labels.shape[dim] ~= 1 and labels.shape[dim] ~= result.shape[dim] then
      return false
    end
  end
  return true
end

---@param tensor shears.Tensor
---@return shears.Tensor
local function create_zeros(tensor)
  return ops.full(tensor.shape, 0.0)
end

---Runs an operator that moves elements on their labels. The labels of a view alias those of its base.
---@param name string
---@param args table<string, any>
---@param labels table<string, any> by parameter
---@return shears.Tensor
local function move_labels(name, args, labels)
  local label_args = maps.merge({}, args)
  for _, key in ipairs { "input", "src" } do
    label_args[key] = core.is_tensor(args[key]) and (labels[key] or create_zeros(args[key]))
      or args[key] and 0
  end
  label_args.tensors, label_args.value = args.tensors and {}, nil
  for index, tensor in ipairs(args.tensors or {}) do
    label_args.tensors[index] = labels.tensors[index] or create_zeros(tensor)
  end
  local moved, index_labels = run.operator(name == "view" and "reshape" or name, label_args), labels.index
  if not core.is_tensor(index_labels) then
    return moved
  elseif name == "scatter" then
    index_labels = ops.scatter(create_zeros(moved), args.dim, args.index, index_labels)
  elseif name == "index_select" then
    local size = index_labels:numel()
    index_labels = index_labels:reshape(size):expand(moved:movedim(args.dim, -1).shape):movedim(-1, args.dim)
  end
  return moved:maximum(index_labels)
end

---@param operator table
---@param args table<string, any>
---@param labels table<string, any> by parameter
---@param result shears.Tensor
---@return shears.Tensor?
local function compute_labels(operator, args, labels, result)
  if operator.lowering == "view" and not labels.input then
    return nil -- a view of a weight
  elseif operator.lowering == "view" or MOVES_ELEMENTS[operator.name] then
    return move_labels(operator.name, args, labels)
  end
  local result_labels = create_zeros(result)
  for key, argument_labels in pairs(labels) do
    local is_overwritten = operator.name == "copy" and key == "input"
    if
      core.is_tensor(argument_labels)
      and argument_labels:numel() * result:numel() > 0
      and not is_overwritten
    then
      local projected = project(operator, args, key, argument_labels, result)
      result_labels:maximum_(
        projected and can_broadcast(projected, result) and projected or argument_labels:amax()
      )
    end
  end
  return result_labels
end

---Adds the labels of all values of a recording to `labels`, which has those of its inputs.
---@param recorder shears.Recorder recorded with `inline`
---@param labels table<shears.graph.Value, shears.Tensor>
---@return shears.graph.Node? read the first node at which Lua reads a labelled element
return function(recorder, labels)
  local frame = { values = recorder.tensors, root = recorder.root }
  local function get_labels(leaf)
    return symbols.is_value(leaf) and labels[leaf] or nil
  end
  for _, node in ipairs(recorder.graph.nodes) do
    local argument_labels = symbols.map_leaves(node.arguments, get_labels)
    if node.kind == "read" and argument_labels[1] and argument_labels[1]:gt(0):any():item() then
      return node
    elseif node.kind == "operator" then
      local operator, args = run.get_operator(node.name), symbols.resolve(node.arguments, frame)
      for _, value in ipairs(symbols.collect_values(node.results)) do
        labels[value] = compute_labels(operator, args, argument_labels, recorder.tensors[value])
        if node.name ~= operator.name and argument_labels.input then
          labels[value] = argument_labels.input:copy_(labels[value])
        end
      end
    end
  end
end
