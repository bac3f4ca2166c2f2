-- Runs a graph whose file fixes a batch size above 1 on one sample, with no padding. Exporters write the batch size
-- into constants, such as the shape of a Reshape or an initial state; a sample run finds them.
local arrays = require "shears.base.arrays"
local common = require "shears.onnx.operators.common"
local core = require "shears.core"
local operator = require "shears.onnx.operator"
local row_dependence = require "shears.graph.signature.row_dependence"
local run = require "shears.graph.run"
local tracer = require "shears.tensor.tracer"

local single_sample = {}

---The sizes in a node's constant inputs that are multiples of the file's batch size.
---@class shears.onnx.BatchConstants
---@field batch_size integer
---@field positions integer[] of the inputs
---@field dim integer? the dimension of each input that has such a size
---@field entry integer? or else the index of the size in the input, which is a shape

---@class shears.onnx.Operator
---@field batch_constants shears.onnx.BatchConstants?

---Returns the arguments of a node for one sample.
---@param args table with their count in `n`
---@param constants shears.onnx.BatchConstants?
---@return table
function single_sample.resize_arguments(args, constants)
  if not constants then
    return args
  end
  args = table.pack(table.unpack(args, 1, args.n))
  for _, position in ipairs(constants.positions) do
    local input, dim = args[position], constants.dim
    if dim then
      args[position] = input:narrow(dim, 1, input.shape[dim] // constants.batch_size)
    else
      local sizes = common.to_list(input)
      local _ <close> = tracer.pause()
      args[position] = input:clone()
      args[position][constants.entry] = sizes[constants.entry] // constants.batch_size
    end
  end
  return args
end

---Lists the inputs that may hold the batch size: each entry of a shape, then each dimension.
---@param args table for one sample
---@param batch_args table for the batch
---@param batch_size integer
---@return shears.onnx.BatchConstants[]
local function list_candidates(args, batch_args, batch_size)
  local candidates, positions_by_dim = {}, {}
  for position = 1, args.n do
    local input = args[position]
    if core.is_tensor(input) and input.shape == batch_args[position].shape then
      local is_shape = input.dtype == "int64" and input:dim() == 1 and input:numel() <= common.MAX_RANK
      for entry, size in ipairs(is_shape and common.to_list(input) or {}) do
        if size > 0 and size % batch_size == 0 then
          table.insert(candidates, { batch_size = batch_size, positions = { position }, entry = entry })
        end
      end
      for dim, size in ipairs(input.shape) do
        positions_by_dim[dim] = positions_by_dim[dim] or {}
        if size > 0 and size % batch_size == 0 then
          table.insert(positions_by_dim[dim], position)
        end
      end
    end
  end
  for dim, positions in ipairs(positions_by_dim) do
    candidates[#candidates + 1] = positions[1]
      and { batch_size = batch_size, positions = positions, dim = dim }
  end
  return candidates
end

---Whether `sample` is the first sample of `batch`, where one dimension has the batch as its outer or inner factor.
---@param sample any
---@param batch any
---@param batch_size integer
---@return boolean
local function is_first_sample(sample, batch, batch_size)
  for dim, size in ipairs(core.is_tensor(sample) and sample.shape or {}) do
    local shape = sample.shape
    shape[dim] = size * batch_size
    if size > 0 and shape == batch.shape then
      return row_dependence.is_close(sample, batch:narrow(dim, 1, size))
        or row_dependence.is_close(sample, batch:unflatten(dim, { size, batch_size }):select(dim + 1, 1))
    end
  end
  return false
end

---Whether the results of `node` depend on the elements of an input that is smaller for one sample.
---@param node shears.graph.Node
---@param args table
---@param batch_args table
---@return boolean
local function reads_batch(node, args, batch_args)
  local op_type = operator.get_op_type(node)
  for position = 1, (op_type == "Shape" or op_type == "Size") and 0 or args.n do
    if core.is_tensor(args[position]) and args[position].shape ~= batch_args[position].shape then
      return true
    end
  end
  return false
end

---Runs `node` on one sample with the first `batch_constants` that reproduce the call on the batch, or raises.
---@param node shears.graph.Node
---@param args table
---@param frame shears.graph.Frame
---@param batch_call {args: table, results: any[]}
---@param batch_size integer
---@return any[] results
local function resolve_node(node, args, frame, batch_call, batch_size)
  assert(not operator.get_branches(node)[1], "a sample run does not cover a subgraph")
  if not reads_batch(node, args, batch_call.args) then
    return run.node(node, args, frame)
  end
  local candidates = operator.get_op_type(node) and list_candidates(args, batch_call.args, batch_size) or {}
  for index = 0, #candidates do -- index 0 leaves the arguments unchanged
    local ok, results =
      run.try_call(run.node, node, single_sample.resize_arguments(args, candidates[index]), frame)
    for position, expected in ipairs(batch_call.results) do
      ok = ok and is_first_sample(results[position], expected, batch_size)
    end
    if ok then
      if index > 0 then
        node.callee.batch_constants = candidates[index]
      end
      return results
    end
  end
  error "the node does not run on one sample"
end

---Sets `batch_constants` of each operator that needs it. Raises if a node does not run on one sample.
---@param graph shears.onnx.ImportedGraph
---@param root shears.Module
---@param inputs shears.Tensor[] with a batch of `batch_size` different samples in dimension 1
---@param batch_size integer
---@return boolean is_equal whether the results for one sample are those of the batch
function single_sample.resolve_constants(graph, root, inputs, batch_size)
  local batch_calls = {}
  local expected = graph:run_nodes(root, inputs, function(node, args, frame)
    batch_calls[node] = { args = args, results = run.node(node, args, frame) }
    return batch_calls[node].results
  end)
  local sample = arrays.map(inputs, function(input)
    return input:narrow(1, 1, 1)
  end)
  local results = graph:run_nodes(root, sample, function(node, args, frame)
    return resolve_node(node, args, frame, batch_calls[node], batch_size)
  end)
  for index, result in ipairs(results) do
    if not (is_first_sample(result, expected[index], batch_size) and result.shape[1] == 1) then
      return false
    end
  end
  return true
end

---Wraps the `step` of a frame, so that it runs each node on the arguments for one sample.
---@param step fun(node: shears.graph.Node, args: table, frame: shears.graph.Frame): any[]
---@return fun(node: shears.graph.Node, args: table, frame: shears.graph.Frame): any[]
function single_sample.wrap_step(step)
  return function(node, args, frame)
    local constants = operator.get_op_type(node) and node.callee.batch_constants
    return step(node, single_sample.resize_arguments(args, constants), frame)
  end
end

return single_sample
