-- Sets the batch dimension of each input and output of an imported file. Exporters often declare them wrongly, so
-- a sample run decides wherever the declarations may be false.
local arrays = require "shears.base.arrays"
local batched_run = require "shears.onnx.batched_run"
local common = require "shears.onnx.operators.common"
local core = require "shears.core"
local maps = require "shears.base.maps"
local operator = require "shears.onnx.operator"
local record_isolated = require "shears.graph.record_isolated"
local row_dependence = require "shears.graph.signature.row_dependence"
local run = require "shears.graph.run"
local single_sample = require "shears.onnx.single_sample"

local ops = core.ops

local TRIAL_SIZES = { 32, 512 } -- for the dynamic dimensions other than the batch
local SAMPLE_BATCH = 2
local MIN_RELATIVE_CHANGE = 1e-4 -- above the rounding differences between two runs
local MAX_SAMPLE_ELEMENTS = 1 << 24
local KEEPS_LAYOUT = maps.word_set "Cast Concat Identity Slice Split"
local IS_RECURRENT = maps.word_set "RNN GRU LSTM Scan Loop"
local CAN_FIX_BATCH = maps.word_set "Reshape Squeeze Concat Expand RNN GRU LSTM"

---Returns the values with layout [steps or layers, batch, features]: the inputs and outputs of recurrent
---nodes, and the values connected to them by layout-preserving operators.
---@param graph shears.Graph
---@return table<any, boolean>
local function find_time_major(graph)
  local marked, nodes = {}, graph.nodes
  for position = #nodes, 1, -1 do
    local node, op_type = nodes[position], operator.get_op_type(nodes[position])
    if op_type and node.callee.attributes.directions and node.callee.attributes.layout == 0 then
      local inputs, results = node.arguments, node.results
      for _, value in pairs { inputs[1], inputs[6], inputs[7], results[2], results[3] } do
        marked[value] = true
      end
    elseif KEEPS_LAYOUT[op_type] and marked[node.results[1]] then
      marked[node.arguments[1]] = true
    end
  end
  for _, node in ipairs(nodes) do
    if KEEPS_LAYOUT[operator.get_op_type(node)] and marked[node.arguments[1]] then
      marked[node.results[1]] = true
    end
  end
  return marked
end

---@param shape (integer|string)[]?
---@param predicate fun(size: any, dim: integer): any
---@return integer?
local function find_dim(shape, predicate)
  for dim, size in ipairs(shape or {}) do
    if predicate(size, dim) then
      return dim
    end
  end
end

---@param size integer|string
---@return boolean
local function is_symbol(size)
  return type(size) == "string"
end

---@param size any
---@return boolean
local function is_named_batch(size)
  return is_symbol(size) and size:lower():find "batch" ~= nil
end

---@param interface shears.onnx.Interface
---@return shears.onnx.Port[]
local function list_ports(interface)
  return arrays.extend({ table.unpack(interface.inputs) }, interface.outputs)
end

---Returns random inputs, or nil if they would be too large. Integers may be indices, so they are 0 or 1.
---@param interface shears.onnx.Interface
---@param batch_size integer for the symbolic batch dimensions
---@param trial_size integer for the other symbolic dimensions
---@return shears.Tensor[]?
local function create_inputs(interface, batch_size, trial_size)
  local inputs = {}
  for index, port in ipairs(interface.inputs) do
    local sizes, element_count = {}, 1.0
    for dim, size in ipairs(port.shape or {}) do
      local is_batch = port.batch_dim
        and (dim == port.batch_dim or size == port.shape[port.batch_dim] and size ~= "?")
      sizes[dim] = not is_symbol(size) and size or is_batch and batch_size or trial_size
      element_count = element_count * (is_batch and is_symbol(size) and SAMPLE_BATCH or sizes[dim])
    end
    if not port.shape or element_count > MAX_SAMPLE_ELEMENTS then
      return nil
    end
    local dtype, values = common.get_compute_dtype(port.dtype or "float32"), ops.uniform(ops.full(sizes, 0.0))
    inputs[index] = (dtype:find "float" and values or values:round()):to(dtype)
  end
  return inputs
end

---Calls `body` on random inputs of each trial size, and returns its first result. A model that exceeds the memory
---limit on a sample still loads.
---@param interface shears.onnx.Interface
---@param batch_size integer? by default the trial size
---@param body fun(inputs: shears.Tensor[]): any
---@return any result nil if every call raises an error, and false if one exceeds the limit
local function try_samples(interface, batch_size, body)
  for _, trial_size in ipairs(TRIAL_SIZES) do
    local is_within_limit, ok, result = pcall(run.try_call, function()
      return body(assert(create_inputs(interface, batch_size or trial_size, trial_size)))
    end)
    if not is_within_limit then
      if not (type(ok) == "string" and ok:find "the limit for loading this file") then
        error(ok, 0)
      end
      return false
    elseif ok then
      return result
    end
  end
end

---Runs the graph on a sample, and fills in the dtype and shape of each output that has no declared shape.
---@param graph shears.onnx.ImportedGraph
---@param root shears.Module
---@param batch_size integer?
---@return integer[][]|false|nil shapes of the outputs, or as for `try_samples`
local function sample_shapes(graph, root, batch_size)
  local interface, is_static = graph.interface, true
  local results = try_samples(interface, batch_size, function(inputs)
    return graph:run_nodes(root, inputs)
  end)
  for _, port in ipairs(interface.inputs) do
    is_static = is_static and not find_dim(port.shape, is_symbol)
  end
  for index, result in ipairs(results or {}) do
    local port = interface.outputs[index]
    port.dtype = port.dtype or not port.shape and result.dtype or nil
    port.shape = port.shape
      or is_static and { table.unpack(result.shape) }
      or common.fill_array(result:dim(), "?")
  end
  return results and arrays.pluck(results, "shape")
end

---For a file that runs one row: the batch is the first dimension of size 1, or the second in a recurrent layout.
---@param graph shears.onnx.ImportedGraph
---@param root shears.Module
---@param shapes integer[][]? of the outputs, if a sample has run
local function assign_unit_dims(graph, root, shapes)
  local interface, is_time_major, is_batched = graph.interface, find_time_major(graph), {}
  local function find_unit_dim(shape, value)
    return is_time_major[value] and #shape == 3 and shape[2] == 1 and 2
      or find_dim(shape, function(size)
        return size == 1
      end)
  end
  interface.fixed_batch = 1
  for index, port in ipairs(interface.inputs) do
    port.batch_dim = port.batch_dim
      or find_dim(port.shape, is_named_batch)
      or find_unit_dim(port.shape or {}, graph.arguments[index])
    is_batched[index] = port.batch_dim ~= nil
  end
  local varies, needs_sample = batched_run.find_batched_values(graph, is_batched), false
  for index, port in ipairs(interface.outputs) do -- a symbol may stand for the 1
    local symbol_dim = find_dim(port.shape, is_symbol)
    needs_sample = needs_sample
      or not port.shape
      or symbol_dim ~= nil and (is_time_major[graph.results[index]] or port.shape[1] ~= 1)
  end
  shapes = shapes or needs_sample and sample_shapes(graph, root, 1) or {}
  for index, port in ipairs(interface.outputs) do
    local value = graph.results[index]
    port.batch_dim = varies[value] and find_unit_dim(shapes[index] or port.shape or {}, value) or nil
  end
end

---Whether the declarations of a dynamic batch hold, as far as sample shapes or the types of the nodes show.
---@param graph shears.onnx.ImportedGraph
---@param symbol string
---@param shapes integer[][]? of the outputs for `SAMPLE_BATCH` rows
---@return boolean
local function is_confirmed(graph, symbol, shapes)
  for index, port in ipairs(graph.interface.outputs) do
    local dim = port.batch_dim
    if
      not dim
      or port.shape[dim] ~= symbol
      or symbol == "?"
      or shapes and shapes[index][dim] ~= SAMPLE_BATCH
    then
      return false
    end
  end
  for _, node in ipairs(graph.nodes) do
    if not shapes and CAN_FIX_BATCH[operator.get_op_type(node)] then
      return false
    end
  end
  return true
end

---Whether the dimension that is marked as the batch is the time axis of a recurrent node or a loop: on a sample,
---its first index affects the results at the last, or the reverse.
---@param graph shears.onnx.ImportedGraph
---@param root shears.Module
---@return boolean
local function is_time_axis(graph, root)
  local interface, is_recurrent = graph.interface, false
  for _, node in ipairs(graph.nodes) do
    local op_type = operator.get_op_type(node)
    if op_type == "DynamicQuantizeLinear" then -- it also mixes the rows of a real batch
      return false
    end
    is_recurrent = is_recurrent or IS_RECURRENT[op_type] == true
  end
  local input_dim, output_dim = interface.inputs[1].batch_dim, interface.outputs[1].batch_dim
  if not (is_recurrent and input_dim and output_dim) then
    return false
  end
  return try_samples(interface, SAMPLE_BATCH, function(inputs)
    local original = inputs[1]
    local function run_sample(changed_index)
      inputs[1] = original:clone()
      if changed_index then
        local row = inputs[1]:select(input_dim, changed_index)
        row:copy_(1 - row * (row:is_floating_point() and 2 or 1))
      end
      core.set_rng_state(core.create_rng_state(0))
      return graph:run_nodes(root, inputs)[1]:float()
    end
    local expected = run_sample()
    for index = 1, expected.shape[output_dim] == SAMPLE_BATCH and SAMPLE_BATCH or 0 do
      local change = (run_sample(index) - expected):select(output_dim, SAMPLE_BATCH + 1 - index)
      if change:abs():gt(expected:abs():max() * MIN_RELATIVE_CHANGE):any():item() then
        return true
      end
    end
  end) == true
end

---@param interface shears.onnx.Interface
local function clear_batch_dims(interface)
  for _, port in ipairs(list_ports(interface)) do
    port.batch_dim = nil
  end
end

---For a file that declares a dynamic batch. If it only runs one row, it is treated as fixed at one.
---@param graph shears.onnx.ImportedGraph
---@param root shears.Module
---@param symbol string
local function assign_dynamic_dims(graph, root, symbol)
  local interface, is_certain = graph.interface, true
  for index, port in ipairs(list_ports(interface)) do
    local symbol_dim = find_dim(port.shape, function(size)
      return size == symbol
    end)
    port.batch_dim = symbol_dim or find_dim(port.shape, is_symbol)
    local is_guess = port.batch_dim and index > 1 and (not symbol_dim or symbol == "?")
    is_certain = is_certain and not (is_guess and interface.inputs[index])
  end
  if not is_named_batch(symbol) and is_time_axis(graph, root) then
    return clear_batch_dims(interface)
  elseif is_confirmed(graph, symbol) then
    return
  end
  local batch_shapes = sample_shapes(graph, root, SAMPLE_BATCH)
  if batch_shapes == false or batch_shapes and is_confirmed(graph, symbol, batch_shapes) then
    return
  end
  local row_shapes = sample_shapes(graph, root, 1)
  if batch_shapes and row_shapes then
    for index, port in ipairs(interface.outputs) do
      local is_squeezed = #row_shapes[index] < #batch_shapes[index]
      port.batch_dim = find_dim(batch_shapes[index], function(size, dim)
        return size == SAMPLE_BATCH and (is_squeezed or row_shapes[index][dim] == 1)
      end)
    end
  elseif row_shapes and is_certain then
    assign_unit_dims(graph, root, row_shapes)
  elseif not (row_shapes or batch_shapes or is_named_batch(symbol)) and sample_shapes(graph, root) then
    clear_batch_dims(interface) -- the symbol is a length with a minimum, as of a signal
  end
end

---Marks dimension 1 as the batch if all inputs and outputs have `size` there and the rows are independent.
---@param graph shears.onnx.ImportedGraph
---@param root shears.Module
---@param size integer
local function assign_fixed_dims(graph, root, size)
  local interface = graph.interface
  for _, port in ipairs(list_ports(interface)) do
    if (port.shape or {})[1] ~= size then
      return
    end
  end
  local is_independent = try_samples(interface, 1, function(inputs)
    for _, input in ipairs(inputs) do
      input:copy_(input[1]:clone())
    end
    return row_dependence.are_rows_independent(record_isolated(root, inputs, { inline = true }), size)
  end)
  if is_independent then
    for _, port in ipairs(list_ports(interface)) do
      interface.fixed_batch, port.batch_dim = size, 1
    end
    interface.runs_single_sample = try_samples(interface, 1, function(inputs)
      return single_sample.resolve_constants(graph, root, inputs, size)
    end)
  end
end

---@param graph shears.onnx.ImportedGraph
---@param root shears.Module
local function assign_batch_dims(graph, root)
  local interface = graph.interface
  local first_shape = interface.inputs[1] and interface.inputs[1].shape or {}
  local first_dim = #first_shape == 3 and find_time_major(graph)[graph.arguments[1]] and 2 or 1
  local size = first_shape[first_dim]
  for index, port in ipairs(interface.inputs) do
    local named_dim = (index == 1 or size ~= 1) and find_dim(port.shape, is_named_batch)
    if named_dim then
      size = port.shape[named_dim]
      break
    end
  end
  if is_symbol(size) then
    return assign_dynamic_dims(graph, root, size --[[@as string]])
  elseif size == 1 then
    return assign_unit_dims(graph, root)
  end
  for _, port in ipairs(interface.outputs) do
    if not port.shape then
      sample_shapes(graph, root)
      break
    end
  end
  if first_dim == 1 and #first_shape > 1 and size > 1 then
    assign_fixed_dims(graph, root, size --[[@as integer]])
  end
end

return assign_batch_dims
