-- Runs an imported model on samples, to find what its file does not say: the shapes of its inputs, and whether the
-- batch size in its constant shapes can be changed.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local example = require "shears.graph.signature.example"
local run = require "shears.graph.run"

local ops = core.ops
local MAX_GUESSES = 200
local CHUNK_COUNT = 3
local TOLERANCE = 1e-4 -- relative to the largest element

---Runs the model, and returns its output tensors, or nil and the error.
---@alias shears.torch.Probe fun(inputs: shears.Tensor[]): shears.Tensor[]?, string?

---@param module shears.Module
---@return shears.torch.Probe
local function create_probe(module)
  local forward = module.forward --[[@as shears.torch.Forward]]
  local interpreter = forward:create_interpreter(module)
  return function(inputs)
    local ok, results = run.try_call(forward.run, forward, interpreter, { n = #inputs, table.unpack(inputs) })
    if not ok then
      return nil, results
    end
    return example.collect_tensors(results)
  end
end

---@param shapes integer[][]
---@return shears.Tensor[]
local function create_zeros(shapes)
  return arrays.map(shapes, function(shape)
    return ops.full(shape, 0.0)
  end)
end

---Finds one row of each input, among the widths of the layers and the constants of the code.
---@param probe shears.torch.Probe
---@param input_count integer
---@param widths integer[] the most likely first
---@param last_column integer the largest end of a slice
---@return integer[][]?
local function guess_shapes(probe, input_count, widths, last_column)
  local candidates = {}
  for _, width in ipairs(widths) do
    arrays.extend(candidates, { { 1, width }, input_count > 1 and { 1, 1, width } or nil })
  end
  -- The later inputs share a candidate first, as the hidden and cell states of an LSTM do.
  for attempt = 0, math.min((#candidates) ^ input_count, MAX_GUESSES) - 1 do
    local shapes, remainder = {}, math.tointeger(attempt)
    for index = 1, input_count do
      local offset = index > 2 and shapes.offset + remainder or remainder
      shapes[index], shapes.offset = candidates[offset % #candidates + 1], offset
      remainder = remainder // #candidates
    end
    if #shapes[1] == 2 and probe(create_zeros(shapes)) then
      local wider = { { 1, shapes[1][2] + 1 }, table.unpack(shapes, 2) }
      if shapes[1][2] == last_column or not probe(create_zeros(wider)) then
        return shapes
      end
    end
  end
end

---@param actual shears.Tensor[]?
---@param expected shears.Tensor[]
---@return boolean
local function are_close(actual, expected)
  for index, tensor in ipairs(expected) do
    local other = (actual or {})[index]
    if not other or other.shape ~= tensor.shape or tensor:numel() == 0 then
      return false
    end
    local tolerance = TOLERANCE * tensor:float():abs():amax():item()
    if not (other:float() - tensor:float()):abs():le(tolerance):all():item() then
      return false
    end
  end
  return true
end

---@param tensors shears.Tensor[]
---@return shears.Tensor[]
local function get_first_rows(tensors)
  return arrays.map(tensors, function(tensor)
    return tensor:narrow(1, 1, 1)
  end)
end

---@param lists shears.Tensor[][]
---@return shears.Tensor[]
local function concatenate_rows(lists)
  return arrays.map(arrays.range(1, #lists[1]), function(index)
    return ops.cat(arrays.pluck(lists, index), 1)
  end)
end

---Scales the batch size in the constant shapes, if that gives each row the result that it has without.
---@param probe shears.torch.Probe
---@param ports shears.torch.Ports
---@param zeros shears.Tensor[] inputs with the same number of rows
local function generalize_batch(probe, ports, zeros)
  local inputs, outputs, program = {}, {}, ports.program
  for chunk = 1, CHUNK_COUNT do
    inputs[chunk] = arrays.map(zeros, function(tensor)
      return tensor:is_floating_point() and ops.normal(tensor) or ops.random(tensor, 0, 2)
    end)
    outputs[chunk] = assert(probe(inputs[chunk]))
  end
  program.fixed_batch = #zeros[1]
  assert(are_close(probe(concatenate_rows(inputs)), concatenate_rows(outputs)), "the rows differ")
  assert(are_close(probe(get_first_rows(inputs[1])), get_first_rows(outputs[1])), "one row differs")
end

---@param module shears.Module
---@param ports shears.torch.Ports
---@param widths integer[]
---@param last_column integer
return function(module, ports, widths, last_column)
  local probe, program = create_probe(module), ports.program
  if not ports:create_example() and #ports.inputs <= CHUNK_COUNT then
    for index, shape in ipairs(guess_shapes(probe, #ports.inputs, widths, last_column) or {}) do
      ports.inputs[index].shape, ports.inputs[index].dtype, ports.is_guess = shape, "float32", true
    end
  end
  local zeros = ports:create_example()
  if not zeros then
    return
  end
  local _, message = probe(zeros)
  if message and message:find("what is not supported", 1, true) then
    error(message, 0)
  end
  local row_count = zeros[1] and zeros[1]:dim() > 1 and #zeros[1] or 0
  for _, tensor in ipairs(zeros) do
    row_count = tensor.shape[1] == row_count and row_count or 0
  end
  if row_count == 0 or message or program.states[1] then
    return
  end
  local outputs = probe(row_count > 1 and get_first_rows(zeros) or concatenate_rows { zeros, zeros })
  local follows_batch = outputs and outputs[1] and outputs[1].shape[1] == (row_count > 1 and 1 or 2)
  if not follows_batch and not run.try_call(generalize_batch, probe, ports, zeros) then
    program.fixed_batch, ports.has_no_batch = nil, row_count > 1 and not outputs or nil
  end
end
