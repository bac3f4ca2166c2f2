-- The graph of an imported model. It accepts the declared inputs, at any batch size even if the file fixes
-- one.
local Graph = require "shears.graph.graph"
local batched_run = require "shears.onnx.batched_run"
local batching = require "shears.import.batching"
local common = require "shears.onnx.operators.common"
local core = require "shears.core"
local errors = require "shears.base.errors"
local operator = require "shears.onnx.operator"
local run = require "shears.graph.run"
local single_sample = require "shears.onnx.single_sample"
local symbols = require "shears.graph.symbols"
local tracer = require "shears.tensor.tracer"

---@class shears.onnx.ImportedGraph: shears.Graph
---@field interface shears.onnx.Interface
---@overload fun(): shears.onnx.ImportedGraph
local ImportedGraph = Graph:extend "onnx.Graph"

ImportedGraph.update_sizes = require "shears.onnx.resizing"

---Adds to the set `nodes` those that have or are in a branch, or that compute the inputs of such a node.
---@param graph shears.Graph
---@param nodes table<shears.graph.Node, boolean>
---@param is_branch boolean?
function ImportedGraph.add_conditional_nodes(graph, nodes, is_branch)
  local producers = graph:find_producers()
  for _, node in ipairs(graph.nodes) do
    nodes[node] = is_branch
    for _, branch in ipairs(operator.get_branches(node)) do
      nodes[node] = true
      ImportedGraph.add_conditional_nodes(branch, nodes, true)
      for _, value in ipairs(symbols.collect_values(node.arguments)) do
        nodes[producers[value] or node] = true
      end
    end
  end
end

---Runs the nodes at the file's own batch size.
---@param root shears.Module
---@param inputs shears.Tensor[]
---@param step function? overrides `run.node`
---@return shears.Tensor[]
function ImportedGraph:run_nodes(root, inputs, step)
  local frame = { root = root, values = {}, step = step }
  run.bind_values(self.arguments, inputs, frame.values)
  return { run(self, frame) }
end

---Whether `row_count` rows need the batching rules. One row does only in a trace that must generalize.
---@param row_count integer
---@return boolean
local function needs_rules(row_count)
  local recorder = tracer.get_recorder()
  return row_count > 1 or (recorder ~= nil and recorder.options.has_dynamic_batch == true)
end

---@param arguments any[]
---@return boolean
local function has_float64(arguments)
  for _, argument in ipairs(arguments) do
    if core.is_tensor(argument) and argument.dtype == "float64" then
      return true
    end
  end
  return false
end

---Converts a result to the declared type, and copies it if it is a constant, since the caller may modify it.
---@param graph shears.onnx.ImportedGraph
---@param index integer
---@param result shears.Tensor
---@param keeps_float64 boolean the caller passed float64; otherwise every float result is float32
---@return shears.Tensor
local function finish_result(graph, index, result, keeps_float64)
  result = rawequal(result, graph.results[index]) and result:clone() or result
  local dtype = graph.interface.outputs[index].dtype or result.dtype
  return common.cast(result, dtype == "float64" and not keeps_float64 and "float32" or dtype)
end

---Returns all rows of a result as one tensor.
---@param port shears.onnx.Port
---@param result shears.Tensor|shears.import.Batch
---@param layout integer
---@param row_count integer
---@return shears.Tensor
local function join_rows(port, result, layout, row_count)
  local batch = batching.broadcast(result, row_count)
  batch:check_shapes(port.name)
  local tensor = batch:to_tensor(layout)
  return rawequal(batch, result) and tensor or tensor:clone()
end

---Runs the graph on each row independently.
---@param root shears.Module
---@param inputs shears.Tensor[] each in the file's own shape, after a first dimension of rows if it is batched
---@param is_batched boolean[] by input; an input that is not batched is shared by all rows
---@return shears.Tensor[] results each with a first dimension of rows; one row if no input is batched
function ImportedGraph:run_rows(root, inputs, is_batched)
  local ports, row_count, args = self.interface.inputs, nil, {}
  for index, port in ipairs(ports) do
    args[index] = common.cast(inputs[index], port.dtype or inputs[index].dtype)
    if is_batched[index] then
      row_count = row_count or args[index].shape[1]
      if args[index].shape[1] ~= row_count or (row_count or 0) == 0 then
        local count = (row_count or 0) > 0 and row_count or "1 or more"
        errors.raise_expected(port.name, ("%s rows in dimension 1"):format(count), inputs[index])
      end
    end
  end
  row_count = row_count or 1
  local is_vectorized = needs_rules(row_count)
  for index, input in ipairs(args) do
    if is_batched[index] then
      args[index] = is_vectorized and batching.from_tensor(input, batching.STACKED, row_count)
        or input:select(1, 1)
    end
  end
  local results = is_vectorized and batched_run.run_graph(self, root, args, row_count)
    or self:run_nodes(root, args)
  for index, port in ipairs(self.interface.outputs) do
    local result = is_vectorized and join_rows(port, results[index], batching.STACKED, row_count)
      or results[index]
    result = finish_result(self, index, result, has_float64(inputs))
    results[index] = is_vectorized and result or result:unsqueeze(1)
  end
  return results
end

---Runs a batch of any size, as rows of the file's batch size. If that does not divide `batch_size`, each sample
---is a row where the graph allows it, and otherwise the last row is padded with samples from the start.
---@param root shears.Module
---@param inputs shears.Tensor[]
---@param batch_size integer
---@return shears.Tensor[]
function ImportedGraph:run_batched(root, inputs, batch_size)
  local interface, args = self.interface, {}
  local is_single_sample = interface.runs_single_sample and batch_size % interface.fixed_batch ~= 0
  if is_single_sample and not needs_rules(batch_size) then
    return self:run_nodes(root, inputs, single_sample.wrap_step(run.node))
  end
  local row_size = is_single_sample and 1 or interface.fixed_batch
  local row_count = (batch_size - 1) // row_size + 1
  local padded_size = row_count * row_size
  for index, port in ipairs(interface.inputs) do
    local input, dim = inputs[index], port.batch_dim
    if dim and input.shape[dim] ~= padded_size then
      input = input:index_select(dim, core.ops.arange(0, padded_size, 1, "int64") % input.shape[dim])
    end
    args[index] = dim and batching.from_tensor(input, dim, row_count) or input
  end
  local results = batched_run.run_graph(self, root, args, row_count, is_single_sample)
  for index, port in ipairs(interface.outputs) do
    local dim = port.batch_dim
    if dim then
      results[index] = join_rows(port, results[index], dim, row_count)
      if padded_size > batch_size then
        results[index] = results[index]:narrow(dim, 1, batch_size)
      end
    elseif batching.is_batch(results[index]) then
      results[index] = batch_size == 1 and results[index]:get_row(1)
        or join_rows(port, results[index], batching.STACKED, row_count)
    end
  end
  return results
end

---Returns the batch size of `inputs`, and broadcasts each input of one sample to it in place.
---@param inputs shears.Tensor[]
---@return integer
function ImportedGraph:broadcast_batch(inputs)
  local ports, batch_size = self.interface.inputs, 1
  for index, port in ipairs(ports) do
    batch_size = math.max(batch_size, port.batch_dim and inputs[index].shape[port.batch_dim] or 1)
  end
  for index, port in ipairs(ports) do
    local size = port.batch_dim and inputs[index].shape[port.batch_dim] or batch_size
    if size ~= batch_size and size ~= 1 then
      local expected = ("a batch of %d in dimension %d"):format(batch_size, port.batch_dim)
      errors.raise_expected(port.name, expected, inputs[index])
    elseif size ~= batch_size then
      inputs[index] = batching.broadcast(inputs[index], batch_size):to_tensor(port.batch_dim)
    end
  end
  return batch_size
end

---@param root shears.Module
---@param ... any
---@return shears.Tensor ...
function ImportedGraph:__call(root, ...)
  local inputs, fixed_batch = self.interface:check_inputs(...), self.interface.fixed_batch
  local batch_size = fixed_batch and self:broadcast_batch(inputs)
  local is_batched = batch_size and (batch_size ~= fixed_batch or (fixed_batch == 1 and needs_rules(1)))
  local results = is_batched and self:run_batched(root, inputs, assert(batch_size))
    or self:run_nodes(root, inputs)
  for index, result in ipairs(results) do
    results[index] = finish_result(self, index, result, has_float64 { ... })
  end
  return table.unpack(results)
end

return ImportedGraph
