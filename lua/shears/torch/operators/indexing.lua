-- Operators that index by tensors.
local NONE = require("shears.torch.values").NONE
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local define = require("shears.torch.operators.registry").define
local dtypes = require "shears.torch.operators.dtypes"

local T, ops = require("shears.tensor").functions, core.ops

define("gather", "self dim index sparse_grad", function(input, dim, index)
  return ops.gather(input, dim, index)
end)
define("index_select", "self dim index", function(input, dim, index)
  return ops.index_select(input, dim, dtypes.to_tensor(index):reshape(-1))
end)
define("scatter scatter_add", "self dim index src", T)
define("index_copy", "self dim index src", T)
define("index_fill", "self dim index value", T)
define("masked_select", "self mask", T)
define("nonzero", "self", T)
define("one_hot", "self num_classes=-1", ops.one_hot)

---Reduces NumPy's advanced indexing to one index into the first dimension.
---@param input shears.Tensor
---@param indices any[] a tensor or None for each leading dimension
---@return shears.Tensor rows `input`, with the indexed dimensions merged into the first
---@return shears.Tensor offsets into `rows`, in the broadcast shape of the indices
---@return integer[] order the permutation of `input` that moves the indexed dimensions first
---@return integer dim at which the result has the dimensions of `offsets`
local function flatten_indices(input, indices)
  local order, others, offsets, dim = {}, {}, nil, 0
  for _, index in ipairs(indices) do
    index = dtypes.to_tensor(index)
    local is_mask = not rawequal(index, NONE) and (index.dtype == "bool" or index.dtype == "uint8")
    for _, part in ipairs(is_mask and index:nonzero():unbind(2) or { index }) do
      dim = dim + 1
      table.insert(rawequal(part, NONE) and others or order, dim)
      if not rawequal(part, NONE) then
        local size = input:size(dim)
        part = T.where(part:lt(0), part + size, part)
        offsets = offsets and offsets * size + T.where(part:lt(size), part, input:numel()) or part
      end
    end
  end
  local count = #order
  local result_dim = order[count] - order[1] == count - 1 and order[1] or 1
  arrays.extend(arrays.extend(order, others), arrays.range(dim + 1, input:dim()))
  return input:permute(order):flatten(1, count), assert(offsets), order, result_dim
end

---Moves `count` dimensions that start at `from` so that they start at `to`. One of the two is 1.
---@param tensor shears.Tensor
---@param count integer
---@param from integer
---@param to integer
---@return shears.Tensor
local function move_dims(tensor, count, from, to)
  local pivot, last = from == 1 and count or from - 1, math.max(from, to) + count - 1
  local order = arrays.extend(arrays.range(pivot + 1, last), arrays.range(1, pivot))
  return from == to and tensor or tensor:permute(arrays.extend(order, arrays.range(last + 1, tensor:dim())))
end

define("index _unsafe_index", "self indices", function(input, indices)
  local rows, offsets, _, dim = flatten_indices(input, indices)
  if rows:dim() == input:dim() and offsets:dim() == 1 then
    return ops.index_select(input, dim, offsets)
  end
  return move_dims(rows[offsets], offsets:dim(), 1, dim)
end)

define(
  "index_put _index_put_impl",
  "self indices values accumulate unsafe",
  function(input, indices, source, adds)
    source = dtypes.to_tensor(source):to(input.dtype)
    if #indices == 1 and indices[1].dtype == "bool" and source:numel() == 1 and not adds then
      local mask = indices[1]
      for _ = mask:dim() + 1, input:dim() do
        mask = mask:unsqueeze(-1)
      end
      return T.where(mask, source:reshape(-1), input)
    end
    local rows, offsets, order, dim = flatten_indices(input, indices)
    local row_shape, shape = { table.unpack(rows.shape, 2) }, { table.unpack(rows.shape, 2, dim) }
    arrays.extend(arrays.extend(shape, core.get_shape(offsets)), { table.unpack(row_shape, dim) })
    source = move_dims(source:expand(shape), offsets:dim(), dim, 1):reshape {
      offsets:numel(),
      table.unpack(row_shape),
    }
    local inverse, result = {}, (adds and T.index_add or T.index_copy)(rows, 1, offsets:reshape(-1), source)
    for position, source_dim in ipairs(order) do
      inverse[source_dim] = position
    end
    return result:reshape(core.get_shape(input:permute(order))):permute(inverse)
  end
)
