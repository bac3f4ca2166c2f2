-- Counts the multiply-adds of matrix products, convolutions and recurrent cells in a trace. By convention,
-- biases, activations and normalizations are not counted.
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local core = require "shears.core"
local evaluation = require "shears.module.evaluation"
local record_isolated = require "shears.graph.record_isolated"
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"

local cost = {}

---@class shears.Cost
---@field multiply_adds integer
---@field nonzero_multiply_adds integer excluding those with a zero weight

---@class shears.ModelCost: shears.Cost
---@field by_module table<string, shears.Cost> by module path, excluding children
---@field inputs shears.graph.Value[]
---@field outputs shears.graph.Value[]

---@param value {shape: integer[]}
---@param channels integer
---@return integer
local function count_positions(value, channels)
  return arrays.product(value.shape) // math.max(channels, 1)
end

---By operator: returns the names of its weights, and the number of multiplications per weight element.
---@type table<string, fun(args: table, output: shears.graph.Value): string[], integer>
local RULES = {
  linear = function(args)
    return { "weight" }, count_positions(args.input, args.input.shape[#args.input.shape])
  end,
}
for dims = 1, 3 do
  RULES[("conv%dd"):format(dims)] = function(args, output)
    return { "weight" }, count_positions(output, args.weight.shape[1])
  end
  RULES[("conv_transpose%dd"):format(dims)] = function(args)
    return { "weight" }, count_positions(args.input, args.weight.shape[1])
  end
end
for _, name in ipairs { "rnn", "gru", "lstm" } do
  RULES[name] = function(args)
    local names = { "weight_ih", "weight_hh", args.weight_hr and "weight_hr" }
    return names, count_positions(args.input, args.input.shape[3])
  end
end

---Either operand may be the weight, or neither.
---@param args table
---@param output shears.graph.Value
---@param weights table<shears.graph.Value, shears.Tensor>
---@return string[], integer
local function count_matmul(args, output, weights)
  local side = weights[args.input] and not weights[args.other] and "input" or "other"
  local product_count = arrays.product(output.shape) * args.input.shape[#args.input.shape]
  return { side }, product_count // math.max(arrays.product(args[side].shape), 1)
end

---Evaluates `node` if its results depend only on the model's tensors, as a transposed weight does.
---@param node shears.graph.Node
---@param frame shears.graph.Frame
local function evaluate_weight(node, frame)
  local operands = symbols.collect_values(node.arguments)
  local is_weight = node.kind == "slot" or (run.is_pure(node) and operands[1])
  for _, value in ipairs(operands) do
    is_weight = is_weight and frame.values[value]
  end
  if is_weight then
    run.bind_values(node.results, run.node(node, symbols.resolve(node.arguments, frame), frame), frame.values)
  end
end

---@param tensor shears.Tensor
---@return integer
function cost.count_nonzeros(tensor)
  return core.count_kept(core.ops.pack_mask(tensor), tensor:numel())
end

---@param graph shears.Graph traced with `inline`, in eval mode
---@param model shears.Module the owner of the slots that `graph` reads
---@return shears.ModelCost
function cost.measure_graph(graph, model)
  local _ <close> = autograd.no_grad()
  local frame = { root = model, values = {} }
  local total = { multiply_adds = 0, nonzero_multiply_adds = 0, by_module = {} }
  total.inputs, total.outputs = graph:get_inputs(), graph:get_outputs()
  local function add_cost(path, operand, use_count)
    local weight = core.is_tensor(operand) and operand or frame.values[operand]
    local count = arrays.product(operand.shape)
    local nonzeros = weight and cost.count_nonzeros(weight) or count
    total.by_module[path] = total.by_module[path] or { multiply_adds = 0, nonzero_multiply_adds = 0 }
    for _, sum in ipairs { total, total.by_module[path] } do
      sum.multiply_adds = sum.multiply_adds + use_count * count
      sum.nonzero_multiply_adds = sum.nonzero_multiply_adds + use_count * nonzeros
    end
  end
  for _, node in ipairs(graph.nodes) do
    evaluate_weight(node, frame)
    local rule = node.name == "matmul" and count_matmul or RULES[node.name]
    if rule then
      local names, use_count = rule(node.arguments, node.results[1], frame.values)
      for _, name in ipairs(names) do
        add_cost(
          node.scope and not node.scope.base and node.scope.path or "",
          node.arguments[name],
          use_count
        )
      end
    end
  end
  return total
end

---Traces one call in eval mode, at the size of `example` only. `model` is left unchanged.
---@param model shears.Module
---@param example any[] the arguments
---@return shears.ModelCost
function cost.measure_model(model, example)
  local _ <close> = evaluation.enter(model)
  return cost.measure_graph(
    record_isolated(model, example, { inline = true }, evaluation.select_eval_mode).graph,
    model
  )
end

---@param step table from `plan.describe`
---@return integer multiply_adds
---@return integer nonzero_multiply_adds
function cost.measure_step(step)
  local outputs, matrix = arrays.product(step.shapes[1]), step.matrix
  if matrix then
    return outputs * matrix.columns, outputs // math.max(matrix.rows, 1) * matrix.nonzeros
  end
  local product_count = step.opcode == "matmul" and outputs * step.shapes[2][#step.shapes[2]] or 0
  return product_count, product_count
end

return cost
