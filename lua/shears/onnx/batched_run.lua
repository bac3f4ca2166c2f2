-- Runs the nodes of an imported graph on batches: once if no input differs between rows, else by the operator's
-- batching rule, else in a loop over the rows.
local RULES = require "shears.onnx.batching_rules"
local batching = require "shears.import.batching"
local common = require "shears.onnx.operators.common"
local operator = require "shears.onnx.operator"
local ops = require("shears.core").ops
local run = require "shears.graph.run"
local single_sample = require "shears.onnx.single_sample"

local batched_run = {}

---@class shears.graph.Frame
---@field row_count integer? of the batches among its values

---The input of which an operator reads only the shape and the dtype.
local METADATA_INPUTS = { Shape = 1, Size = 1, EyeLike = 1, CastLike = 2 }

---Whether `node` may draw random numbers, as any registered operator may.
---@param node shears.graph.Node
---@return boolean
local function is_random(node)
  local op_type = operator.get_op_type(node)
  if not op_type then
    return node.kind == "call"
  end
  for _, branch in ipairs(operator.get_branches(node)) do
    for _, inner in ipairs(branch.nodes) do
      if is_random(inner) then
        return true
      end
    end
  end
  -- Dropout is random only if it has the third input, training_mode.
  return node.callee:get_definition().random == true and (op_type ~= "Dropout" or node.arguments.n > 2)
end

---Returns the values that may differ between rows, without running the graph.
---@param graph shears.Graph
---@param is_batched boolean[] by input
---@return table<shears.graph.Value, boolean>
function batched_run.find_batched_values(graph, is_batched)
  local batched_values = {}
  for index, input in ipairs(graph.arguments) do
    batched_values[input] = is_batched[index]
  end
  for _, node in ipairs(graph.nodes) do
    local varies, metadata_input = is_random(node), METADATA_INPUTS[operator.get_op_type(node)]
    for position = 1, node.arguments.n do
      varies = varies or (position ~= metadata_input and batched_values[node.arguments[position]] == true)
    end
    for _, result in ipairs(node.results) do
      batched_values[result] = varies
    end
  end
  return batched_values
end

---@param node shears.graph.Node
---@param args table
---@param frame shears.graph.Frame
---@return any[] results
local function run_node(node, args, frame)
  local op_type = operator.get_op_type(node)
  local definition = op_type and node.callee:get_definition() or {}
  local rule = op_type and RULES[definition.is_elementwise and "Identity" or tostring(node.callee)]
  local has_batch, row_count = false, frame.row_count --[[@as integer]]
  for position = 1, args.n do
    local input = args[position]
    if batching.is_batch(input) then
      if input.shape and position == METADATA_INPUTS[op_type] then
        args[position] = ops.full({}, 0, input:get_dtype()):expand(input.shape)
      else
        local is_stackable = input.shape and #input.shape < common.MAX_RANK
        has_batch = true
        if rule and not (is_stackable and (not rule.inputs or rule.inputs[position])) then
          rule = nil
        end
      end
    end
  end
  if op_type == "If" and not batching.is_batch(args[1]) and common.is_readable(args[1]) then
    local branch = operator.get_branches(node)[common.to_scalar(args[1], "bools") and 1 or 2]
    return batched_run.run_graph(branch, frame.root, { table.unpack(args, 3, args.n) }, row_count)
  elseif definition.run_with then
    local results = definition.run_with(node.callee.attributes, args, function(graph, root, inputs)
      return batched_run.run_graph(graph, root, inputs, row_count)
    end)
    if results then
      return results
    end
  elseif definition.is_sequential or not (has_batch or is_random(node)) then
    return run.node(node, args, frame)
  end
  local call = { callee = node.callee, args = args, row_count = row_count }
  return rule and rule.run(call, node.callee.attributes, table.unpack(args, 1, args.n))
    or batching.map_rows(function(row_args)
      return run.node(node, row_args, frame)
    end, args, row_count)
end

---@param graph shears.Graph
---@param root shears.Module
---@param inputs (shears.Tensor|shears.import.Batch)[]
---@param row_count integer
---@param is_single_sample boolean? each row is one sample of a file that fixes a larger batch size
---@return (shears.Tensor|shears.import.Batch)[] results a tensor is the result of every row
function batched_run.run_graph(graph, root, inputs, row_count, is_single_sample)
  local step = is_single_sample and single_sample.wrap_step(run_node) or run_node
  local frame = { root = root, values = {}, step = step, row_count = row_count }
  run.bind_values(graph.arguments, inputs, frame.values)
  return { run(graph, frame) }
end

return batched_run
