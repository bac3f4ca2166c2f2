-- Control flow, and sequences. The builder converts each subgraph attribute to a graph, and appends the module and
-- the captured outer values to the node's inputs. A loop runs step by step, so a trace or a plan has it unrolled.
-- Each operator but If also takes batches, which it only selects from and joins.
local arrays = require "shears.base.arrays"
local batching = require "shears.import.batching"
local common = require "shears.onnx.operators.common"
local core = require "shears.core"
local fail = require("shears.base.errors").fail
local limits = require "shears.onnx.limits"
local run = require "shears.graph.run"
local stack = require("shears.tensor").functions.stack
local tracer = require "shears.tensor.tracer"

local ops, STACKED = core.ops, batching.STACKED

---@type table<string, shears.onnx.Definition>
local M = {}

---@alias shears.onnx.GraphRunner fun(graph: shears.Graph, root: shears.Module, inputs: any[]): any[]

---@type shears.onnx.GraphRunner
local function run_graph(graph, root, inputs)
  local frame = { root = root, values = {} }
  run.bind_values(graph.arguments, inputs, frame.values)
  return { run(graph, frame) }
end

M.If = {
  inputs = { 1, 1 },
  outputs = common.VARIADIC,
  attributes = { { "then_branch", "table", field = "g" }, { "else_branch", "table", field = "g" } },
  subgraphs = { "then_branch", "else_branch" },
  run = function(a, condition, root, ...)
    local captured = { ... }
    local function run_branch(branch)
      return table.unpack(run_graph(branch, root, captured))
    end
    if common.is_readable(condition) then
      return run_branch(common.to_scalar(condition, "bools") and a.then_branch or a.else_branch)
    end
    local is_true, has_alternative
    do
      local _ <close> = tracer.pause()
      is_true = common.to_scalar(condition, "bools")
      has_alternative = run.try_call(run_branch, is_true and a.else_branch or a.then_branch)
    end
    if not has_alternative then -- the other branch fails on these shapes, and so must the trace
      local index = condition:reshape(1):ne(is_true):long()
      return table.unpack(
        arrays.map({ run_branch(is_true and a.then_branch or a.else_branch) }, function(result)
          return result:unsqueeze(1):index_select(1, index):squeeze(1)
        end)
      )
    end
    -- A trace has no control flow, so run both branches and select.
    local results, else_results = { run_branch(a.then_branch) }, { run_branch(a.else_branch) }
    for index, result in ipairs(results) do
      if result.shape ~= else_results[index].shape then
        return table.unpack(common.to_scalar(condition, "bools") and results or else_results)
      end
    end
    for index, result in ipairs(results) do
      results[index] = ops.where(condition:reshape {}, result, else_results[index])
    end
    return table.unpack(results)
  end,
}

---Calls `body` on `values` with a dimension for `axis`, treating batches as tensors with a first dimension of rows.
---@param values (shears.Tensor|shears.import.Batch)[]
---@param axis integer
---@param added_rank integer 1 if `axis` counts a dimension that `body` adds, else 0
---@param body fun(tensors: shears.Tensor[], dim: integer): shears.Tensor[]
---@return any[] results
local function map_stacked(values, axis, added_rank, body)
  local dim, row_count = common.to_dim(axis, #values[1].shape + added_rank), nil
  for _, value in ipairs(values) do
    row_count = row_count or batching.is_batch(value) and value.row_count or nil
  end
  if not row_count then
    return body(values, dim)
  end
  local tensors = arrays.map(values, function(value)
    return batching.broadcast(value, row_count):to_tensor(STACKED)
  end)
  return arrays.map(body(tensors, dim + 1), function(result)
    return batching.from_tensor(result, STACKED, row_count)
  end)
end

---@param values any[]
---@param axis integer
---@param adds_axis boolean
---@return any
local function join_values(values, axis, adds_axis)
  return map_stacked(values, axis, adds_axis and 1 or 0, function(tensors, dim)
    return { (adds_axis and stack or ops.cat)(tensors, dim) }
  end)[1]
end

---@param value any
---@param axis integer
---@return any[] slices without that axis
local function unbind_value(value, axis)
  return map_stacked({ value }, axis, 0, function(tensors, dim)
    limits.check_list("the steps of a Scan or a sequence", tensors[1].shape[dim])
    return tensors[1]:unbind(dim)
  end)
end

---The nodes that the outermost loop of each coroutine may still run.
---@type table<thread, {count: integer}>
local budgets = setmetatable({}, { __mode = "k" })

local Budget = {
  __close = function()
    budgets[coroutine.running()] = nil
  end,
}

---@class shears.onnx.Iteration
---@field states any[] the initial values of the loop-carried variables
---@field get_inputs fun(step: integer, states: any[]): any[] the arguments of the body
---@field has_step fun(step: integer, states: any[]): boolean? nil if that differs between rows

---Runs the body of a loop.
---@param a table
---@param args table the node's inputs, the module, and the captured values
---@param runner shears.onnx.GraphRunner
---@param loop shears.onnx.Iteration
---@return any[]? results the last states, then the scan outputs; nil if the rows differ in their trip count
local function iterate(a, args, runner, loop)
  local thread = coroutine.running()
  local new_budget <close> = not budgets[thread] and setmetatable({ count = limits.MAX_LOOP_NODES }, Budget)
    or nil
  budgets[thread] = new_budget or budgets[thread]
  local budget, states, steps = budgets[thread], loop.states, {}
  local function run_step()
    budget.count = budget.count - #a.body.nodes - 1
    if budget.count < 0 then
      fail("the loop exceeds the limit of %d nodes over all its iterations", limits.MAX_LOOP_NODES)
    end
    local inputs = loop.get_inputs(#steps + 1, states)
    return runner(
      a.body,
      args[a.input_count + 1],
      table.move(args, a.input_count + 2, args.n, #inputs + 1, inputs)
    )
  end
  local has_step = loop.has_step(1, states)
  while has_step do
    local results = run_step()
    states = table.move(results, 1, #states, 1, {})
    table.insert(steps, table.move(results, #states + 1, #results, 1, {}))
    has_step = loop.has_step(#steps + 1, states)
  end
  if has_step == nil then
    return nil
  end
  local results, output_count = arrays.extend({}, states), a.body.results.n - #states
  -- With no iteration, one run of the body gives the shapes of the empty outputs.
  local sample = not steps[1] and output_count > 0 and run_step()
  for index = 1, output_count do
    local axis, values = (a.scan_output_axes or {})[index] or 0, {}
    local is_reversed = ((a.scan_output_directions or {})[index] or 0) ~= 0
    for step, outputs in ipairs(steps) do
      values[is_reversed and #steps + 1 - step or step] = outputs[index]
    end
    results[#states + index] = not sample and join_values(values, axis, true)
      or map_stacked({ assert(sample)[#states + index] }, axis, 1, function(tensors, dim)
        return { tensors[1]:unsqueeze(dim):narrow(dim, 1, 0) }
      end)[1]
  end
  return results
end

---@param definition table with `run_with`, from which `run` is derived
---@return shears.onnx.Definition
local function define_loop(definition)
  definition.outputs, definition.subgraphs = common.VARIADIC, { "body" }
  table.insert(definition.attributes, { "body", "table", field = "g" })
  function definition.run(a, ...)
    return table.unpack(definition.run_with(a, table.pack(...), run_graph))
  end
  return definition
end

M.Loop = define_loop {
  inputs = { 0, limits.MAX_LIST_LENGTH },
  attributes = {},
  prepare = function(a, node)
    a.input_count = math.max(node.input_count, 2)
    if
      #a.body.input ~= a.input_count or #a.body.output < math.max(node.output_count + 1, a.input_count - 1)
    then
      return ("expected a body with %d inputs and %d outputs"):format(a.input_count, node.output_count + 1)
    end
  end,
  run_with = function(a, args, runner)
    if batching.is_batch(args[1]) then
      return nil
    end
    local trip_count = common.to_scalar(args[1]) or math.maxinteger
    local results = iterate(a, args, runner, {
      states = { args[2] or ops.full({}, true, "bool"), table.unpack(args, 3, a.input_count) },
      get_inputs = function(step, states)
        return { common.to_int64(step - 1), table.unpack(states) }
      end,
      has_step = function(step, states)
        if step > trip_count then
          return false
        elseif not batching.is_batch(states[1]) then
          return common.to_scalar(states[1], "bools")
        end
      end,
    })
    return results and { table.unpack(results, 2) }
  end,
}

M.Scan = define_loop {
  inputs = { 0, limits.MAX_LIST_LENGTH },
  attributes = {
    { "num_scan_inputs", "size" },
    { "scan_input_axes", "integers?" },
    { "scan_input_directions", "integers?" },
    { "scan_output_axes", "integers?" },
    { "scan_output_directions", "integers?" },
  },
  prepare = function(a, node)
    a.input_count = node.input_count
    local state_count = a.input_count - a.num_scan_inputs
    if node.opset < 9 then
      return "opsets before 9 are not supported"
    elseif
      state_count < 0
      or #a.body.input ~= a.input_count
      or #a.body.output < math.max(node.output_count, state_count)
    then
      return ("expected a body with %d inputs and %d outputs"):format(a.input_count, node.output_count)
    end
  end,
  run_with = function(a, args, runner)
    local state_count, sequences = a.input_count - a.num_scan_inputs, {}
    local function get_axis(index)
      return (a.scan_input_axes or {})[index] or 0
    end
    for index = 1, a.num_scan_inputs do
      sequences[index] = unbind_value(args[state_count + index], get_axis(index))
      if #sequences[index] ~= #sequences[1] then
        fail("Scan: expected inputs of one length, got %d and %d", #sequences[1], #sequences[index])
      end
    end
    return iterate(a, args, runner, {
      states = { table.unpack(args, 1, state_count) },
      get_inputs = function(step, states)
        local inputs = arrays.extend({}, states)
        for index, slices in ipairs(sequences) do
          local is_reversed = ((a.scan_input_directions or {})[index] or 0) ~= 0
          inputs[state_count + index] = slices[is_reversed and #slices + 1 - step or step]
            or map_stacked({ args[state_count + index] }, get_axis(index), 0, function(tensors, dim)
              return { tensors[1]:sum(dim):to(tensors[1].dtype) } -- zeros, for an empty input
            end)[1]
        end
        return inputs
      end,
      has_step = function(step)
        return step <= #sequences[1]
      end,
    })
  end,
}

---A sequence is an array that is never modified.
---@param name string
---@param inputs {[1]: integer, [2]: integer}
---@param attributes shears.onnx.Attribute[]
---@param compute fun(a: table, ...: any): any
local function define_sequence_operator(name, inputs, attributes, compute)
  M[name] = { inputs = inputs, attributes = attributes, is_sequential = true, run = compute }
end

---@param sequence any
---@param position any a scalar, which may be negative; the last position by default
---@param extra_count integer 1 if the position after the last element is valid, else 0
---@return integer index
local function get_index(sequence, position, extra_count)
  if type(sequence) ~= "table" or getmetatable(sequence) or batching.is_batch(position) then
    fail "expected a sequence, and a position that is the same for all rows"
  end
  local offset = common.to_scalar(position) or #sequence + extra_count - 1
  local index = offset < 0 and #sequence + offset + 1 or offset + 1
  if index < 1 or index > #sequence + extra_count then
    fail("position %d is out of range for a sequence of %d tensors", offset, #sequence)
  end
  return index
end

define_sequence_operator("SequenceEmpty", { 0, 0 }, { { "dtype", "integer?" } }, function()
  return {}
end)

define_sequence_operator("SequenceConstruct", { 1, common.VARIADIC }, {}, function(_, ...)
  return { ... }
end)

define_sequence_operator("SequenceLength", { 1, 1 }, {}, function(_, sequence)
  return common.to_int64(get_index(sequence, nil, 1) - 1)
end)

define_sequence_operator("SequenceAt", { 2, 2 }, {}, function(_, sequence, position)
  return sequence[get_index(sequence, position, 0)]
end)

define_sequence_operator("SequenceInsert", { 2, 3 }, {}, function(_, sequence, x, position)
  local index = get_index(sequence, position, 1)
  limits.check_list("the tensors of a sequence", #sequence + 1)
  local result = table.move(sequence, 1, #sequence, 1, {})
  table.insert(result, index, x)
  return result
end)

define_sequence_operator("SequenceErase", { 1, 2 }, {}, function(_, sequence, position)
  local index = get_index(sequence, position, 0)
  local result = table.move(sequence, 1, #sequence, 1, {})
  table.remove(result, index)
  return result
end)

local CONCAT_ATTRIBUTES = { { "axis", "integer" }, { "new_axis", "count", 0 } }
define_sequence_operator("ConcatFromSequence", { 1, 1 }, CONCAT_ATTRIBUTES, function(a, sequence)
  get_index(sequence, nil, 0)
  return join_values(sequence, a.axis, a.new_axis ~= 0)
end)

local SPLIT_ATTRIBUTES = { { "axis", "integer", 0 }, { "keepdims", "count", 1 } }
define_sequence_operator("SplitToSequence", { 1, 2 }, SPLIT_ATTRIBUTES, function(a, x, split)
  if not split and a.keepdims == 0 then
    return unbind_value(x, a.axis)
  end
  local sizes = not split and 1 or split:dim() == 0 and common.to_scalar(split) or common.to_list(split)
  return map_stacked({ x }, a.axis, 0, function(tensors, dim)
    return tensors[1]:split(sizes, dim)
  end)
end)

return M
