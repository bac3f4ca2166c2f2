-- Runs a model on rows, whatever the batch dimensions of its ports are, and also if it has none.
local arrays = require "shears.base.arrays"
local example = require "shears.graph.signature.example"
local move_dim = require("shears.tensor.composite_helpers").move_dim
local ops = require("shears.core").ops
local ports = require "shears.graph.signature.ports"
local run = require "shears.graph.run"

local T = require("shears.tensor").functions

local rows = {}

---@param signature shears.Signature
---@param model shears.Module
---@param tensors shears.Tensor[] one per input
---@return shears.Tensor[] outputs
local function call(signature, model, tensors)
  local graph = ports.get_imported_graph(model)
  if graph and #tensors == #graph.interface.inputs then -- it takes and returns only tensors
    return { model(table.unpack(tensors)) }
  end
  return example.collect_tensors { model(table.unpack(signature:get_example(tensors))) }
end

---Runs `model` on each row separately; an imported graph does so in one pass.
---@param signature shears.Signature
---@param model shears.Module
---@param tensors shears.Tensor[] one per input; except for settings, one-row inputs stacked along dimension 1
---@param row_count integer
---@return shears.Tensor[] outputs stacked likewise
local function map_rows(signature, model, tensors, row_count)
  local graph, is_stacked, results = ports.get_imported_graph(model), {}, {}
  for index, input in ipairs(signature.inputs) do
    is_stacked[index] = not input.is_setting
  end
  if graph and #tensors == #graph.interface.inputs and (graph.interface.fixed_batch or 1) == 1 then
    return graph:run_rows(model, tensors, is_stacked)
  end
  for row = 1, row_count do
    local row_tensors = {}
    for index, tensor in ipairs(tensors) do
      row_tensors[index] = is_stacked[index] and tensor[row] or tensor
    end
    results[row] = call(signature, model, row_tensors)
  end
  return arrays.map(arrays.range(1, #signature.outputs), function(index)
    return T.stack(arrays.pluck(results, index))
  end)
end

---Runs one step of `model` on independent rows. Every tensor, also each result, has its rows in dimension 1.
---@param signature shears.Signature
---@param model shears.Module any model with these ports
---@param batch table<integer, shears.Tensor> by the index of the input; settings are ignored
---@param state table<integer, shears.Tensor>? likewise; a missing entry starts at zero, and each is updated
---@return shears.Tensor[] outputs
function rows.run(signature, model, batch, state)
  local tensors, row_count, is_vectorized = {}, 1, signature.is_vectorized
  state = state or {}
  for index, input in ipairs(signature.inputs) do
    row_count = not input.is_setting and batch[index] and #batch[index] or row_count
  end
  for index, input in ipairs(signature.inputs) do
    local tensor, dim = input.is_setting and input.tensor or state[index] or batch[index], input.batch_dim
    tensor = tensor or ops.full({ row_count, table.unpack(input.row_shape) }, 0, input.dtype)
    if dim and not is_vectorized then
      tensor = tensor:unsqueeze(dim + 1)
    elseif dim and dim > 1 then
      tensor = move_dim(tensor, 1, dim)
    end
    tensors[index] = tensor
  end
  local results = is_vectorized and call(signature, model, tensors)
    or map_rows(signature, model, tensors, row_count)
  for index, output in ipairs(signature.outputs) do
    local result, dim = results[index], output.batch_dim
    if result:dim() > output.tensor:dim() then
      results[index] = dim and result:squeeze(dim + 1) or result
    elseif not (dim and is_vectorized) then -- the same for all rows
      results[index] = (dim and result:squeeze(dim) or result):unsqueeze(1):repeat_interleave(row_count, 1)
    elseif dim > 1 then
      results[index] = move_dim(result, dim, 1)
    end
  end
  for index, input in ipairs(signature.inputs) do
    state[index] = input.source and results[input.source]
  end
  return results
end

---Finds the dimensions that a model without declarations accepts at another size. Inputs of one size grow together.
---@param signature shears.Signature
---@param model shears.Module
function rows.find_open_dims(signature, model)
  local is_open = {}
  for _, input in ipairs(signature.inputs) do
    for dim, size in ipairs(input.array_key and input.row_shape or {}) do
      local key, tensors = dim .. ":" .. size, {}
      if is_open[key] == nil then
        for index, other in ipairs(signature.inputs) do
          local axis = dim + ((other.batch_dim or math.huge) <= dim and 1 or 0)
          local grows = other.array_key and other.row_shape[dim] == size
          tensors[index] = grows and other.tensor:repeat_interleave(2, axis) or other.tensor:clone()
        end
        is_open[key] = run.try_call(call, signature, model, tensors)
      end
      input.open_dims[dim] = is_open[key] or nil
    end
  end
end

return rows
