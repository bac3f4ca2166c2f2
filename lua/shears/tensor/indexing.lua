-- Reading and writing by indices and masks, composed of index_select, scatter and nonzero.
local arrays = require "shears.base.arrays"
local composite_helpers = require "shears.tensor.composite_helpers"
local core = require "shears.core"
local fail = require("shears.base.errors").fail

local ops = core.ops
local define, INPUT = composite_helpers.define, composite_helpers.INPUT
local DIM, INDEX, SOURCE, MASK =
  { "dim", "position" }, { "index", "tensor" }, { "source", "tensor" }, { "mask", "tensor" }

local M = {}

---Broadcasts a vector of indices to the shape of the slices that it selects, as `scatter` requires.
---@param name string
---@param input shears.Tensor
---@param dim integer
---@param index shears.Tensor
---@param source? shears.Tensor must have that shape
---@return shears.Tensor
local function broadcast_index(name, input, dim, index, source)
  composite_helpers.check_rank(name, "index", index, 0, 1)
  dim = composite_helpers.check_dim(name, input, dim)
  local index_shape, sizes = {}, {}
  for i, size in ipairs(input.shape) do
    index_shape[i] = i == dim and index:numel() or 1
    sizes[i] = i == dim and index:numel() or size
  end
  if source and not arrays.equal(source.shape, sizes) then
    fail("%s: source: expected the shape [%s], got %s", name, table.concat(sizes, ", "), source.shape)
  end
  return index:reshape(index_shape):expand(sizes)
end

local INDEX_ADD = { INPUT, DIM, INDEX, SOURCE, { "alpha", "number", 1 } }

---Adds the slices of `source`, times `alpha`, to those that `index` selects along a dimension.
---@type fun(input: shears.Tensor, dim: integer, index: shears.Tensor, source: shears.Tensor, ...: any): shears.Tensor
M.index_add = define("index_add", INDEX_ADD, function(input, dim, index, source, alpha)
  index = broadcast_index("index_add", input, dim, index, source)
  return input:scatter_add(dim, index, alpha == 1 and source or source * alpha)
end)

---Replaces the slices that `index` selects along a dimension with those of `source`.
---@type fun(input: shears.Tensor, dim: integer, index: shears.Tensor, source: shears.Tensor): shears.Tensor
M.index_copy = define("index_copy", { INPUT, DIM, INDEX, SOURCE }, function(input, dim, index, source)
  return input:scatter(dim, broadcast_index("index_copy", input, dim, index, source), source)
end)

local INDEX_FILL = { INPUT, DIM, INDEX, { "value", "any" } }

---Fills the slices that `index` selects along a dimension.
---@type fun(input: shears.Tensor, dim: integer, index: shears.Tensor, ...: any): shears.Tensor
M.index_fill = define("index_fill", INDEX_FILL, function(input, dim, index, value)
  if core.is_tensor(value) then
    composite_helpers.check_rank("index_fill", "value", value, 0, 0)
  end
  return input:scatter(dim, broadcast_index("index_fill", input, dim, index), value)
end)

---The elements at these row-major indices, in the shape of `index`.
---@type fun(input: shears.Tensor, index: shears.Tensor): shears.Tensor
M.take = define("take", { INPUT, INDEX }, function(input, index)
  return input:flatten():index_select(1, index:flatten()):reshape(index.shape)
end)

---Returns `input` broadcast with `mask`, and the row-major indices at which `mask` is set.
---@param name string
---@param input shears.Tensor
---@param mask shears.Tensor
---@return shears.Tensor, shears.Tensor
local function find_masked_indices(name, input, mask)
  if mask.dtype ~= "bool" then
    fail("%s: mask: expected a bool tensor, got %s (convert it with :bool())", name, mask.dtype)
  end
  local sizes = composite_helpers.broadcast_shape(name, input, mask)
  return input:expand(sizes), mask:expand(sizes):flatten():nonzero():flatten()
end

---A vector of the elements at which the mask is set.
---@type fun(input: shears.Tensor, mask: shears.Tensor): shears.Tensor
M.masked_select = define("masked_select", { INPUT, MASK }, function(input, mask)
  local expanded_input, indices = find_masked_indices("masked_select", input, mask)
  return expanded_input:flatten():index_select(1, indices)
end)

---Replaces the elements at which the mask is set with the first ones of `source`, in order.
---@type fun(input: shears.Tensor, mask: shears.Tensor, source: shears.Tensor): shears.Tensor
M.masked_scatter = define("masked_scatter", { INPUT, MASK, SOURCE }, function(input, mask, source)
  local expanded_input, indices = find_masked_indices("masked_scatter", input, mask)
  if source:numel() < indices:numel() then
    fail("masked_scatter: source: expected at least %d elements, got %d", indices:numel(), source:numel())
  end
  return expanded_input:flatten():scatter(1, indices, source:flatten()):reshape(expanded_input.shape)
end)

local BINCOUNT = { INPUT, { "weights", "tensor?" }, { "minlength", "count", 0 } }

---The number of occurrences of each integer from 0 in a vector, or the sum of its weights.
---@type fun(input: shears.Tensor, weights?: shears.Tensor, minlength?: integer): shears.Tensor
M.bincount = define("bincount", BINCOUNT, function(input, weights, minlength)
  composite_helpers.check_rank("bincount", "input", input, 1, 1)
  composite_helpers.check_counts("bincount", "input", input)
  if weights and (weights:dim() ~= 1 or weights:numel() ~= input:numel()) then
    fail("bincount: weights: expected the shape [%d], got %s", input:numel(), weights.shape)
  end
  local length = math.max(input:numel() > 0 and input:amax():item() + 1 or 0, minlength)
  local dtype = weights and (weights.dtype == "float64" and "float64" or "float32") or "int64"
  return ops.full(length, 0, dtype):scatter_add(1, input, weights or 1)
end)

return M
