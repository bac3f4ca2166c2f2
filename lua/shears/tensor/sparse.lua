-- A sparse tensor in coordinate form, as a tensor subclass.
local Size = require "shears.tensor.size"
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local errors = require "shears.base.errors"
local subclass = require "shears.tensor.subclass"

local ops = core.ops
local new_tensor = require("shears.tensor.userdata").functions.tensor

---A tensor that stores only some entries, each with its position. `sh.sparse_coo_tensor` and `to_sparse` create one.
---@class shears.SparseTensor: shears.TensorSubclass
---@field _indices shears.Tensor int64 [dimensions, entries], counted from 0
---@field _values shears.Tensor [entries]; those at the same position are summed
---@field shape integer[] of the dense tensor
---@field is_sparse boolean true
local SparseTensor = subclass.Tensor:extend "SparseTensor"

---@param indices shears.Tensor
---@param values shears.Tensor
---@param size integer[]
function SparseTensor:init(indices, values, size)
  arguments.check("SparseTensor: size", size, "array")
  if arguments.check("SparseTensor: values", values, "tensor").ndim ~= 1 then
    errors.raise_expected("SparseTensor: values", "one dimension", values)
  end
  local index_shape = arguments.check("SparseTensor: indices", indices, "tensor").shape
  if indices.dtype ~= "int64" or index_shape ~= { #size, #values } then
    local expected = ("int64 of shape [%d, %d]"):format(#size, #values)
    errors.raise_expected("SparseTensor: indices", expected, indices)
  end
  local shape = {}
  for dim, length in ipairs(size) do
    shape[dim] = arguments.check("SparseTensor: size", length, "count")
    if #values > 0 and (core.item(indices[dim]:amin()) < 0 or core.item(indices[dim]:amax()) >= length) then
      errors.fail("SparseTensor: expected indices from 0 to %d along dimension %d", length - 1, dim)
    end
  end
  self._indices, self._values, self.shape = indices, values, setmetatable(shape, Size)
  self.dtype, self.ndim = values.dtype, #shape
end

---Internal: the entries of `tensor` that are not zero, in row-major order.
---@param tensor shears.Tensor
---@return shears.SparseTensor
function SparseTensor.from_dense(tensor)
  local elements = arguments.check("to_sparse", tensor, "tensor"):reshape(tensor:numel())
  local values = elements:index_select(1, elements:nonzero():flatten())
  local indices = tensor.ndim > 0 and tensor:nonzero():t():contiguous() or ops.full({ 0, #values }, 0):long()
  return SparseTensor(indices, values, tensor.shape)
end

local parse_entries = arguments.create_parser(
  "sparse_coo_tensor",
  { { "indices", "tensor|array" }, { "values", "tensor|array" }, { "size", "array" } }
)

---A sparse tensor from the positions and values of its entries, as tensors or nested arrays.
---@param ... any indices, values, size
---@return shears.SparseTensor
function SparseTensor.from_entries(...)
  local args = parse_entries(...)
  local indices = core.is_tensor(args.indices) and args.indices or new_tensor(args.indices, "int64")
  local values = core.is_tensor(args.values) and args.values or new_tensor(args.values)
  return SparseTensor(indices, values, args.size)
end

---The two inner tensors, and the shape.
---@return string[], integer[]
function SparseTensor:tensor_flatten()
  return { "_indices", "_values" }, { table.unpack(self.shape) }
end

---The inverse of `tensor_flatten`.
---@param inner table<string, shears.Tensor>
---@param size integer[]
---@return shears.SparseTensor
function SparseTensor.tensor_unflatten(inner, size)
  arguments.check("tensor_unflatten: inner", inner, "table")
  return SparseTensor(inner._indices, inner._values, size)
end

---The plain tensor, with zeros where nothing is stored.
---@return shears.Tensor
function SparseTensor:dense()
  local offsets, count = ops.full({ #self._values }, 0):long(), 1
  for dim, length in ipairs(self.shape) do
    offsets, count = offsets * length + self._indices[dim], count * length
  end
  local values = self.dtype == "bool" and self._values:long() or self._values
  local sums = ops.full({ count }, 0):to(values.dtype):index_add(1, offsets, values)
  return sums:to(self.dtype):reshape(self.shape)
end

---Another name for `dense`.
SparseTensor.to_dense = SparseTensor.dense

SparseTensor.is_sparse = true

---The positions, counted from 0: a row for each dimension, and a column for each entry.
---@return shears.Tensor
function SparseTensor:indices()
  return self._indices
end

---The value of each entry.
---@return shears.Tensor
function SparseTensor:values()
  return self._values
end

---The number of stored entries.
---@return integer
function SparseTensor:nnz()
  return #self._values
end

---Stays sparse when `other` is a finite number.
---@param other any
---@return any
function SparseTensor:mul(other)
  if type(other) == "number" and math.abs(other) < math.huge then
    return SparseTensor(self._indices, self._values * other, self.shape)
  end
  return self:dense() * other
end

---A sparse matrix times a dense one or a vector, in time proportional to the stored entries.
---@param other shears.Tensor
---@return shears.Tensor
function SparseTensor:matmul(other)
  other = arguments.check("matmul: other", other, "tensor")
  if self.ndim ~= 2 or other.ndim == 0 or other.ndim > 2 or #other ~= self.shape[2] then
    return self:dense():matmul(other)
  end
  local columns = other.ndim == 1 and other:unsqueeze(2) or other
  local terms = columns:index_select(1, self._indices[2]) * self._values:unsqueeze(2)
  local product =
    ops.full({ self.shape[1], columns.shape[2] }, 0, terms.dtype):index_add(1, self._indices[1], terms)
  return other.ndim == 1 and product:squeeze(2) or product
end

return SparseTensor
