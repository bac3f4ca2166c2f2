-- Joining, splitting, repeating and rearranging.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local composite_helpers = require "shears.tensor.composite_helpers"
local fail = require("shears.base.errors").fail
local ops = require("shears.core").ops

local define, arange, INPUT = composite_helpers.define, composite_helpers.arange, composite_helpers.INPUT
local format_shape = composite_helpers.format_shape
local FIRST_DIM = { "dim", "position", 1 }

---The functions of `M` are also methods.
local M, functions = {}, {}

---Joins tensors of one shape along a new dimension.
---@type fun(tensors: shears.Tensor[], dim?: integer): shears.Tensor
functions.stack = define("stack", { { "tensors", "array" }, FIRST_DIM }, function(tensors, dim)
  tensors = composite_helpers.check_tensors("stack: tensors", tensors)
  local first = tensors[1]
  dim = composite_helpers.normalize_dim("stack", dim, first:dim() + 1)
  local parts = {}
  for i, part in ipairs(tensors) do
    if not arrays.equal(part.shape, first.shape) then
      local message = "stack: expected tensors of one shape, got %s first and %s for tensor %d"
      fail(message, first.shape, part.shape, i)
    end
    parts[i] = part:unsqueeze(dim)
  end
  return ops.cat(parts, dim)
end)

---A grid of coordinates for each vector: with `indexing = "ij"`, the first vector runs along the first dimension,
---and with "xy" along the second. The vectors are an array, or separate arguments.
---@param ... any tensors, indexing
---@return shears.Tensor[]
function functions.meshgrid(...)
  local vectors = { ... }
  local options = arguments.is_named(vectors[#vectors]) and table.remove(vectors) or nil
  local indexing =
    arguments.parse_options("meshgrid", options, { { "indexing", { "ij", "xy" }, "ij" } }).indexing
  vectors = #vectors == 1 and arguments.is_plain_table(vectors[1]) and vectors[1] or vectors
  vectors = composite_helpers.check_tensors("meshgrid: tensors", vectors)
  local dims, shape, grids = {}, {}, {}
  for i, vector in ipairs(vectors) do
    composite_helpers.check_rank("meshgrid", ("tensors[%d]"):format(i), vector, 0, 1)
    dims[i] = indexing == "xy" and #vectors > 1 and i <= 2 and 3 - i or i
    shape[dims[i]] = vector:numel()
  end
  for i, vector in ipairs(vectors) do
    local vector_shape = {}
    for dim = 1, #vectors do
      vector_shape[dim] = dim == dims[i] and vector:numel() or 1
    end
    grids[i] = vector:reshape(vector_shape):expand(shape)
  end
  return grids
end

---Validates `dim` for an input of rank 1 or more. Returns the normalized dimension and its size.
---@param name string
---@param input shears.Tensor
---@param dim integer
---@return integer, integer
local function check_split_dim(name, input, dim)
  if input:dim() == 0 then
    fail("%s: expected at least one dimension, got a scalar", name)
  end
  dim = composite_helpers.check_dim(name, input, dim)
  return dim, input.shape[dim]
end

---Views of the listed lengths along a dimension; or of one length, where the last may be shorter.
---@type fun(input: shears.Tensor, split_size: integer|integer[], dim?: integer): shears.Tensor[]
M.split = define("split", { INPUT, { "split_size", "integers" }, FIRST_DIM }, function(input, split_size, dim)
  local size
  dim, size = check_split_dim("split", input, dim)
  local lengths = split_size
  if type(split_size) == "number" then
    if split_size < math.min(size, 1) then
      fail("split: split_size: expected 1 or more, got %d", split_size)
    end
    lengths = { math.min(split_size, size) }
    for offset = lengths[1], size - 1, math.max(split_size, 1) do
      table.insert(lengths, math.min(split_size, size - offset))
    end
  end
  local parts, offset = {}, 0
  for i, length in ipairs(lengths) do
    if length < 0 or length > size - offset then
      break
    end
    parts[i] = input:narrow(dim, length > 0 and offset + 1 or 1, length)
    offset = offset + length
  end
  if offset ~= size or #parts ~= #lengths then
    fail("split: expected lengths that add up to %d, got %s", size, format_shape(lengths))
  end
  return parts
end)

---At most `chunks` views of equal length along a dimension; the last may be shorter.
---@type fun(input: shears.Tensor, chunks: integer, dim?: integer): shears.Tensor[]
M.chunk = define("chunk", { INPUT, { "chunks", "size" }, FIRST_DIM }, function(input, chunks, dim)
  local _, size = check_split_dim("chunk", input, dim)
  if size == 0 then
    return M.split(input, ops.full(chunks, 0, "int64"):tolist(), dim)
  end
  return M.split(input, (size - 1) // chunks + 1, dim)
end)

---A view of each position along a dimension, without that dimension.
---@type fun(input: shears.Tensor, dim?: integer): shears.Tensor[]
M.unbind = define("unbind", { INPUT, FIRST_DIM }, function(input, dim)
  local _, size = check_split_dim("unbind", input, dim)
  local parts = {}
  for i = 1, size do
    parts[i] = input:select(dim, i)
  end
  return parts
end)

local MOVEDIM = { INPUT, { "source", "position" }, { "destination", "position" } }

---A view in which one dimension has moved, and the others keep their order.
---@type fun(input: shears.Tensor, source: integer, destination: integer): shears.Tensor
M.movedim = define("movedim", MOVEDIM, function(input, source, destination)
  source = composite_helpers.check_dim("movedim", input, source)
  destination = composite_helpers.check_dim("movedim", input, destination)
  if source == destination then
    return input:permute(arrays.range(1, input:dim())) -- a new view
  end
  return composite_helpers.move_dim(input, source, destination)
end)

---Repeats along `dim`: the entire tensor if `offset` is 0, and each slice if it is 1.
---@param input shears.Tensor
---@param dim integer
---@param count integer
---@param offset 0|1
---@return shears.Tensor
local function repeat_along(input, dim, count, offset)
  local sizes = {}
  for i = 1, input:dim() + 1 do
    sizes[i] = i == dim + offset and count or -1
  end
  return input:unsqueeze(dim + offset):expand(sizes):flatten(dim, dim + 1)
end

---@param name string
---@param input shears.Tensor
---@param counts integer[] for the last dimensions
---@return shears.Tensor
local function tile_tensor(name, input, counts)
  while input:dim() < #counts do
    input = input:unsqueeze(1)
  end
  for i, count in ipairs(counts) do
    if count < 0 then
      fail("%s: expected counts of 0 or more, got %s", name, format_shape(counts))
    end
    input = count == 1 and input or repeat_along(input, input:dim() - #counts + i, count, 0)
  end
  return input:clone()
end

---Repeats the entire tensor along its last dimensions.
---@type fun(input: shears.Tensor, ...: integer|integer[]): shears.Tensor
M.tile = composite_helpers.define_variadic("tile", { INPUT, { "dims", "integers" } }, function(input, counts)
  return tile_tensor("tile", input, composite_helpers.to_array(counts))
end)

local REPEAT = { INPUT, { "repeats", "integers" } }

---`repeat`: The same as `tile`, with a count for every dimension. `repeat` is a keyword, so `tile` is easier to write.
---@type fun(input: shears.Tensor, ...: integer|integer[]): shears.Tensor
M["repeat"] = composite_helpers.define_variadic("repeat", REPEAT, function(input, counts)
  counts = composite_helpers.to_array(counts)
  if #counts < input:dim() then
    fail("repeat: expected at least %d counts, got %d", input:dim(), #counts)
  end
  return tile_tensor("repeat", input, counts)
end)

local REPEAT_INTERLEAVE = { INPUT, { "repeats", "count|tensor" }, { "dim", "position?" } }

---Repeats each slice along a dimension, or each element. `repeats` is one count, or one per slice.
---@type fun(input: shears.Tensor, repeats: integer|shears.Tensor, dim?: integer): shears.Tensor
M.repeat_interleave = define("repeat_interleave", REPEAT_INTERLEAVE, function(input, repeats, dim)
  local size
  input = dim and input or input:flatten()
  dim, size = check_split_dim("repeat_interleave", input, dim or 1)
  if type(repeats) == "number" then
    return repeat_along(input, dim, repeats, 1):clone()
  end
  composite_helpers.check_counts("repeat_interleave", "repeats", repeats)
  if repeats:dim() > 1 or (repeats:numel() ~= 1 and repeats:numel() ~= size) then
    fail("repeat_interleave: repeats: expected 1 or %d counts, got shape %s", size, repeats.shape)
  end
  -- The source index of each result is the number of runs that end at or before it.
  repeats = repeats:expand(size)
  local total = repeats:sum():item()
  local indices = repeats:cumsum(1):bincount { minlength = total + 1 }:narrow(1, 1, total):cumsum(1)
  return input:index_select(dim, indices)
end)

---Reverses the order along these dimensions.
---@type fun(input: shears.Tensor, ...: integer|integer[]): shears.Tensor
M.flip = composite_helpers.define_variadic("flip", { INPUT, { "dims", "integers" } }, function(input, dims)
  local result = input
  for _, dim in ipairs(composite_helpers.check_dims("flip", input, dims)) do
    local size = input.shape[dim] or 1
    result = result:index_select(dim, (size - 1) - arange(size))
  end
  return rawequal(result, input) and input:clone() or result
end)

---@param input shears.Tensor
---@param shift integer
---@param dim integer
---@return shears.Tensor
local function roll_along(input, shift, dim)
  local size = input.shape[dim] or 1
  if size == 0 or shift % size == 0 then
    return input:clone()
  end
  local parts = M.split(input, { size - shift % size, shift % size }, dim)
  return ops.cat({ parts[2], parts[1] }, dim)
end

local ROLL = { INPUT, { "shifts", "integers" }, { "dims", "integers?" } }

---Shifts the elements cyclically along `dims`, or in row-major order.
---@type fun(input: shears.Tensor, shifts: integer|integer[], dims?: integer|integer[]): shears.Tensor
M.roll = define("roll", ROLL, function(input, shifts, dims)
  shifts, dims = composite_helpers.to_array(shifts), composite_helpers.to_array(dims)
  if #shifts ~= math.max(#dims, 1) then
    fail("roll: expected a shift for each dimension, got %d for %d", #shifts, #dims)
  end
  if #dims == 0 then
    return roll_along(input:flatten(), shifts[1], 1):reshape(input.shape)
  end
  for i, dim in ipairs(dims) do
    input = roll_along(input, shifts[i], composite_helpers.check_dim("roll", input, dim))
  end
  return input
end)

local DIAG_EMBED =
  { INPUT, { "offset", "integer", 0 }, { "dim1", "position", -2 }, { "dim2", "position", -1 } }

---Matrices of zeros with the input's last dimension on a diagonal.
---@type fun(input: shears.Tensor, offset?: integer, dim1?: integer, dim2?: integer): shears.Tensor
M.diag_embed = define("diag_embed", DIAG_EMBED, function(input, offset, dim1, dim2)
  local rank, size = check_split_dim("diag_embed", input, -1)
  dim1 = composite_helpers.normalize_dim("diag_embed", dim1, rank + 1)
  dim2 = composite_helpers.normalize_dim("diag_embed", dim2, rank + 1)
  if dim1 == dim2 then
    fail("diag_embed: expected distinct dimensions, got %d twice", dim1)
  end
  local matrix_size = size + math.abs(offset)
  local sizes = { table.unpack(input.shape, 1, rank - 1) }
  table.insert(sizes, math.min(dim1, dim2), matrix_size)
  table.insert(sizes, math.max(dim1, dim2), matrix_size)
  local result = ops.full(sizes, 0, input.dtype)
  result:diagonal(offset, dim1, dim2):copy_(input)
  return result
end)

---The matrix with a vector on a diagonal, or a diagonal of a matrix.
---@type fun(input: shears.Tensor, diagonal?: integer): shears.Tensor
M.diag = define("diag", { INPUT, { "diagonal", "integer", 0 } }, function(input, diagonal)
  composite_helpers.check_rank("diag", "input", input, 1, 2)
  return input:dim() == 1 and M.diag_embed(input, diagonal) or input:diagonal(diagonal):clone()
end)

return { both = M, functions = functions }
