-- Converts the sparse and quantized tensors of a PyTorch file to dense tensors.
local arrays = require "shears.base.arrays"
local container_metadata = require "shears.base.container_metadata"
local core = require "shears.core"
local functions = require("shears.tensor").functions
local tensor_sources = require "shears.files.torch.tensor_sources"

local densify = {}

---@param vm shears.Unpickler
---@param value any
---@param rank integer
---@return shears.Tensor
local function check_indices(vm, value, rank)
  local is_valid = core.is_tensor(value) and value:dim() == rank and value.dtype:find "^int"
  core.consume_decompression_limit(vm.file, 8.0 * vm:expect(is_valid, "a tensor of indices", value):numel())
  return value:long()
end

---Replaces each row of `values` by the sum of all rows with its index. Tensor arithmetic would round to float32.
---@param indices shears.Tensor
---@param values shears.Tensor float64
---@return shears.Tensor
local function sum_duplicates(indices, values)
  local rows, sums = values:reshape(values.shape[1], -1):tolist(), {}
  for i, index in ipairs(indices:tolist()) do
    local sum = sums[index]
    for column, value in ipairs(sum or {}) do
      sum[column] = value + rows[i][column]
    end
    sums[index] = sum or rows[i]
    rows[i] = sums[index]
  end
  return functions.tensor(rows, { dtype = "float64" }):reshape(values.shape)
end

---Returns a zero tensor of shape `sizes` with `values` added at `coordinates`.
---@param vm shears.Unpickler
---@param coordinates shears.Tensor[] for each of the leading dimensions
---@param values any
---@param sizes any[]
---@param rank integer
---@return shears.Tensor
local function scatter(vm, coordinates, values, sizes, rank)
  vm:expect(core.is_tensor(values) and values:dim() > 0, "the values of a sparse tensor", values)
  vm:expect(rank <= 8 and rank == #coordinates + values:dim() - 1, "the shape of a sparse tensor", sizes)
  core.consume_decompression_limit(vm.file, 8.0 * values.shape[1] + values:numel() * values:element_size())
  local flat_indices = functions.zeros(values.shape[1], { dtype = "int64" })
  local bytes, flat_shape = 1.0 * values:element_size(), { 1 }
  for dim = 1, rank do
    local size, indices = sizes[dim], coordinates[dim]
    vm:expect(math.type(size) == "integer" and size >= 0, "a size", size)
    bytes = bytes * math.max(size, 1)
    if indices then
      local is_in_range = indices:numel() == flat_indices:numel()
        and indices:ge(0):logical_and(indices:lt(size)):all():item()
      vm:expect(is_in_range, "an index within the shape for each value", indices)
      flat_indices, flat_shape[1] = flat_indices * size + indices, flat_shape[1] * size
    else
      flat_shape[#flat_shape + 1] = vm:expect(size == values.shape[#flat_shape + 1], "a size", size)
    end
  end
  core.consume_decompression_limit(vm.file, bytes)
  local zeros = functions.zeros({}, { dtype = values.dtype }):expand(flat_shape)
  local dense = values.dtype == "float64"
      and values:numel() > 0
      and zeros:index_copy(1, flat_indices, sum_duplicates(flat_indices, values))
    or zeros:index_add(1, flat_indices, values)
  return dense:reshape { table.unpack(sizes, 1, rank) }
end

---Expands the compressed offsets `starts` to the batch index and the row index of each value.
---@param vm shears.Unpickler
---@param starts shears.Tensor one row for each matrix of the batch
---@param value_count integer in each matrix
---@return shears.Tensor batch_indices
---@return shears.Tensor row_indices
local function expand_row_offsets(vm, starts, value_count)
  local batches, rows = {}, {}
  for batch, list in ipairs(starts:tolist()) do
    for row = 1, #list - 1 do
      local is_valid = list[row] == #rows - (batch - 1) * value_count and list[row + 1] <= value_count
      vm:expect(is_valid, "ascending row offsets", list[row])
      for _ = list[row] + 1, list[row + 1] do
        batches[#batches + 1], rows[#rows + 1] = batch - 1, row - 1
      end
    end
  end
  return functions.tensor(batches, { dtype = "int64" }), functions.tensor(rows, { dtype = "int64" })
end

---Converts CSR, CSC, BSR or BSC, as a matrix of blocks for each element of the batch.
---@param vm shears.Unpickler
---@param parts any[] the compressed offsets, the other indices, the values and the shape
---@param is_blocked boolean
---@param is_by_column boolean
---@return shears.Tensor
local function from_compressed(vm, parts, is_blocked, is_by_column)
  local starts, inner, values, shape = table.unpack(parts, 1, 4)
  local sizes, rank = vm:check_sequence(shape)
  local dim = math.max(core.is_tensor(starts) and starts:dim() or 1, 1) -- of the rows
  starts, inner = check_indices(vm, starts, dim), check_indices(vm, inner, dim)
  vm:expect(rank > dim and rank <= 8 and starts.shape[dim] > 0, "the shape of a sparse tensor", shape)
  local is_valid = core.is_tensor(values) and values:dim() == rank + (is_blocked and 1 or -1)
  vm:expect(is_valid, "the values of a sparse tensor", values)
  local batch_size = arrays.product(starts.shape, 1, dim - 1)
  local block_sizes = { batch_size, sizes[dim], sizes[dim + 1] }
  for i = 1, rank do
    vm:expect(
      math.type(sizes[i]) == "integer" and (i >= dim or sizes[i] == starts.shape[i]),
      "a size",
      sizes[i]
    )
  end
  for i = 1, is_blocked and 2 or 0 do
    local size = values.shape[dim + i]
    vm:expect(size > 0 and block_sizes[i + 1] % size == 0, "a block size", size)
    block_sizes[i + 1], block_sizes[i + 3] = block_sizes[i + 1] // size, size
  end
  table.move(sizes, dim + 2, rank, #block_sizes + 1, block_sizes)
  local batches, outer =
    expand_row_offsets(vm, starts:reshape(batch_size, starts.shape[dim]), inner.shape[dim])
  inner = inner:flatten()
  local coordinates = is_by_column and { batches, inner, outer } or { batches, outer, inner }
  local dense = scatter(vm, coordinates, values:flatten(1, dim), block_sizes, #block_sizes)
  return (is_blocked and dense:transpose(3, 4) or dense):reshape { table.unpack(sizes, 1, rank) }
end

local COMPRESSED_LAYOUT = "^torch%.sparse_([bc])s([rc])$"

---Returns nil for an unknown layout.
---@param vm shears.Unpickler
---@param layout any
---@param parts any
---@return shears.Tensor?
function densify.from_sparse(vm, layout, parts)
  vm:check_sequence(parts)
  if layout == "torch.sparse_coo" then
    local indices = check_indices(vm, parts[1], 2)
    vm:expect(indices.shape[1] <= 8, "indices", indices)
    return scatter(vm, indices:unbind(1), parts[2], vm:check_sequence(parts[3]))
  end
  local unit, order = tostring(layout):match(COMPRESSED_LAYOUT)
  return unit and from_compressed(vm, parts, unit == "b", order == "c")
end

---@param vm shears.Unpickler
---@param integers shears.Tensor
---@param parameters any the scheme, scale and zero point, and the axis if they are per channel
---@return shears.Tensor
function densify.from_quantized(vm, integers, parameters)
  local _, scale, zero_point, axis = table.unpack(vm:check_sequence(parameters), 1, 4)
  core.consume_decompression_limit(vm.file, 4.0 * integers:numel())
  local function to_operand(value)
    if axis == nil then
      return vm:expect(type(value) == "number", "a scale or a zero point", value)
    end
    vm:expect(math.type(axis) == "integer" and axis >= 0 and axis < integers:dim(), "an axis", axis)
    local is_valid = core.is_tensor(value) and value:numel() == integers.shape[axis + 1]
    local shape = {}
    for dim, size in ipairs(integers.shape) do
      shape[dim] = dim == axis + 1 and size or 1
    end
    return vm:expect(is_valid, "a scale or a zero point per channel", value):float():reshape(shape)
  end
  vm:expect(container_metadata.get_kind(parameters[1]) == "name", "a quantization scheme", parameters[1])
  local source = { levels = integers, scale = to_operand(scale), zero_point = to_operand(zero_point) }
  return tensor_sources.set((integers:float() - source.zero_point) * source.scale, source)
end

return densify
