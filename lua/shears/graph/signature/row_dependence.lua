-- Decides whether a model's result for a row of a batch is the one that it gives for that row alone.
local arrays = require "shears.base.arrays"
local dynamic_shapes = require "shears.graph.dynamic_shapes"
local evaluation = require "shears.module.evaluation"
local example = require "shears.graph.signature.example"
local ops = require("shears.core").ops
local ports = require "shears.graph.signature.ports"
local propagate_labels = require "shears.graph.signature.row_labels"
local record_isolated = require "shears.graph.record_isolated"
local run = require "shears.graph.run"
local simplify = require "shears.graph.simplify"

local row_dependence = {}

local SMALL_ROW_COUNT = 3
local MAX_RECORDED_ELEMENTS = 1 << 24
local TOLERANCE = 1e-3 -- relative; far above the rounding error, which may vary with the batch size

---@class shears.signature.Sample
---@field recorder shears.Recorder
---@field outputs shears.Tensor[]
---@field calls table<string, boolean> the input-dependent floating-point operators, with their scalar arguments
---@field element_count integer in the inputs and in all the values that it computes from them
---@field is_random boolean?

---Records the model on `row_count` copies of `row`.
---@param signature shears.Signature
---@param model shears.Module|function
---@param row shears.Tensor[]
---@param row_count integer
---@return shears.signature.Sample
local function record_sample(signature, model, row, row_count)
  local tensors = {}
  for index, input in ipairs(signature.inputs) do
    tensors[index] = input.batch_dim and row[index]:repeat_interleave(row_count, input.batch_dim)
      or row[index]
  end
  local recorder =
    record_isolated(model, signature:get_example(tensors), { inline = true }, evaluation.select_eval_mode)
  local sample =
    { recorder = recorder, outputs = example.get_outputs(recorder), calls = {}, element_count = 1 }
  for _, tensor in ipairs(tensors) do
    sample.element_count = sample.element_count + tensor:numel()
  end
  for _, node in ipairs(recorder.graph.nodes) do
    local operator, result = node.name and run.get_operator(node.name), recorder.tensors[node.results[1]]
    if operator and operator.lowering ~= "view" and recorder:depends_on_input(result) then
      sample.element_count = sample.element_count + result:numel()
      sample.is_random = sample.is_random or operator.random and node.arguments.training ~= false
      if
        operator.channels == "elementwise"
        and result:is_floating_point()
        and operator.lowering ~= "convert"
      then
        local call = operator.name
        for _, parameter in ipairs(operator.parameters) do
          local value = node.arguments[parameter.name]
          call = type(value) == "number" and ("%s %s=%.9g"):format(call, parameter.name, value) or call
        end
        sample.calls[call] = true
      end
    end
  end
  return sample
end

---Checks the shape of each output, after taking each default batch dimension from the sample.
---@param signature shears.Signature
---@param outputs shears.Tensor[]
---@param row_count integer
---@return string? reason
local function verify_shapes(signature, outputs, row_count)
  for index, output in ipairs(signature.outputs) do
    local expected, actual = output.tensor.shape, outputs[index] and outputs[index].shape or {}
    if output.is_default then
      output.batch_dim, output.is_default = nil, false
      for dim, size in ipairs(expected) do
        output.batch_dim = output.batch_dim or size == 1 and actual[dim] == row_count and dim or nil
      end
      ports.set_tensor(output, output.tensor)
    end
    if output.batch_dim then
      expected[output.batch_dim] = row_count
    end
    if not outputs[index] or expected ~= actual then
      local message =
        "%s has shape %s for one row and %s for a batch of %d, which does not match `batch_dims`"
      return message:format(output.name, output.tensor.shape, tostring(actual), row_count)
    end
  end
end

---Returns a tensor in the shape of `tensor` whose row i has the value `row_labels[i]`.
---@param row_labels shears.Tensor
---@param tensor shears.Tensor
---@param dim integer? the batch dimension; with none, the value is 0
---@return shears.Tensor
local function spread_labels(row_labels, tensor, dim)
  local labels = ops.full(tensor.shape, 0.0)
  if dim then
    labels:movedim(dim, -1):copy_(row_labels)
  end
  return labels
end

---Finds an output that is computed from another row. Ascending labels show later rows, and descending ones earlier.
---@param recorder shears.Recorder
---@param inputs {batch_dim: integer?}[]
---@param outputs {name: string, batch_dim: integer?}[]
---@param row_count integer
---@return string? name
local function find_mixed_output(recorder, inputs, outputs, row_count)
  local ascending, results =
    ops.arange(1, row_count + 1, 1, "float32"), example.collect_results(recorder.graph.results)
  for _, row_labels in ipairs { ascending, row_count + 1 - ascending } do
    local labels = {}
    for index, value in ipairs(recorder.graph:get_inputs()) do
      labels[value] = spread_labels(row_labels, recorder.tensors[value], inputs[index].batch_dim)
    end
    if propagate_labels(recorder, labels) then
      return outputs[1].name
    end
    for index, output in ipairs(outputs) do
      local actual = labels[results[index]]
      if actual and actual:gt(spread_labels(row_labels, actual, output.batch_dim)):any():item() then
        return output.name
      end
    end
  end
end

---@param a shears.Tensor
---@param b shears.Tensor broadcast to `a`
---@return boolean
function row_dependence.is_close(a, b)
  a, b = a:float(), b:float()
  local magnitude = a:numel() > 0 and a:abs():masked_fill(~a:isfinite(), 0):amax():item() or 0
  return ((a - b):abs():le(TOLERANCE * magnitude + 1e-6) | a:eq(b) | (a:isnan() & b:isnan())):all():item()
end

---Finds an output that depends on the batch size or on the index of the row, which no dataflow shows.
---@param signature shears.Signature
---@param single shears.signature.Sample
---@param batch shears.signature.Sample
---@return string? name
local function find_changed_output(signature, single, batch)
  for index, output in ipairs(signature.outputs) do
    if not (single.is_random or row_dependence.is_close(batch.outputs[index], single.outputs[index])) then
      return output.name
    end
  end
  for _, pair in ipairs { { single, batch }, { batch, single } } do
    for call in pairs(pair[1].calls) do
      if not pair[2].calls[call] then
        return signature.outputs[1].name
      end
    end
  end
end

---Whether the importer batches the model by its own rules, which never mix rows.
---@param signature shears.Signature
---@param model any
---@return boolean
local function is_batched_by_importer(signature, model)
  if not (signature.interface and signature.interface.fixed_batch and ports.get_imported_graph(model)) then
    return false
  end
  for _, port in ipairs(arrays.extend({ table.unpack(signature.inputs) }, signature.outputs)) do
    if not port.batch_dim or port.batch_dim ~= port.declaration.batch_dim then
      return false
    end
  end
  return true
end

---Returns the first batch size of each range in which the model takes another branch than for 2 and 3 rows.
---@param signature shears.Signature
---@param model shears.Module|function
---@param graph shears.Graph recorded on one row
---@param max_row_count integer
---@return integer[]
local function find_branch_sizes(signature, model, graph, max_row_count)
  if max_row_count < SMALL_ROW_COUNT then
    return {}
  end
  local axis, sizes = {}, {}
  for index, value in ipairs(graph:get_inputs()) do
    if signature.inputs[index].batch_dim then
      table.insert(axis, { input = value, dim = signature.inputs[index].batch_dim })
    end
  end
  local function retrace(args)
    local options = { inline = true, has_dynamic_batch = true }
    return simplify(record_isolated(model, args, options, evaluation.select_eval_mode).graph)
  end
  local ranges =
    dynamic_shapes.find_size_branches(graph, signature:get_example(), axis, retrace, 2, max_row_count, true)
  for _, range in ipairs(ranges or { { first = 2 } }) do
    if range.first > 1 then
      table.insert(sizes, range.first)
    end
  end
  return sizes
end

---Analyzes a small batch, the largest up to `max_row_count` that can be recorded, and one for each branch. It sets
---the batch dimension of each output that has only a default. Call it in an evaluation scope.
---@param signature shears.Signature with outputs
---@param model shears.Module|function
---@param max_row_count integer
---@return string? reason nil if the rows are independent
---@return boolean? rejects_batch the model raises an error on a batch
function row_dependence.find(signature, model, max_row_count)
  if is_batched_by_importer(signature, model) then
    return nil
  end
  local row = arrays.map(signature.inputs, function(input) -- an example is often all zeros
    local is_noisy = input.batch_dim and input.tensor:is_floating_point()
    return is_noisy and input.tensor + ops.uniform(input.tensor) or input.tensor
  end)
  local single = record_sample(signature, model, row, 1)
  local small_count = math.min(SMALL_ROW_COUNT, max_row_count)
  local large_count = math.min(MAX_RECORDED_ELEMENTS // single.element_count, max_row_count)
  local row_counts = { small_count, large_count > small_count and large_count or nil }
  arrays.extend(row_counts, find_branch_sizes(signature, model, single.recorder.graph, max_row_count))
  for _, row_count in ipairs(row_counts) do
    if row_count > math.max(small_count, large_count) then
      return ("the model takes another branch on a batch of %d, which is too large to verify"):format(
        row_count
      )
    end
    local ok, batch = run.try_call(record_sample, signature, model, row, row_count)
    if not ok then
      return ("the model fails on a batch of %d (%s)"):format(row_count, batch), true
    end
    local reason = verify_shapes(signature, batch.outputs, row_count)
    local name = not reason
      and (
        find_mixed_output(batch.recorder, signature.inputs, signature.outputs, row_count)
        or find_changed_output(signature, single, batch)
      )
    if reason or name then
      return reason or ("a row of %s depends on the rest of the batch, or on its size"):format(name)
    end
  end
end

---Whether the rows are independent in a recording whose inputs have `row_count` equal rows in dimension 1.
---@param recorder shears.Recorder
---@param row_count integer
---@return boolean
function row_dependence.are_rows_independent(recorder, row_count)
  local outputs, uniform_ports = example.get_outputs(recorder), {}
  for _, output in ipairs(outputs) do
    if not row_dependence.is_close(output, output[1]) then
      return false
    end
  end
  for index = 1, math.max(#outputs, #recorder.graph:get_inputs()) do
    uniform_ports[index] = { name = "", batch_dim = 1 }
  end
  return not find_mixed_output(recorder, uniform_ports, uniform_ports, row_count)
end

return row_dependence
