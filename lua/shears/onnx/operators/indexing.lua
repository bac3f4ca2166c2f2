-- Gather, scatter and other operators with index tensors.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local common = require "shears.onnx.operators.common"
local fail = require("shears.base.errors").fail
local ops = require("shears.core").ops

local to_dim, wrap_indices = common.to_dim, common.wrap_indices

---@type table<string, shears.onnx.Definition>
local M = {}

local AXIS = { "axis", "integer", 0 }

M.Gather = {
  inputs = { 2, 2 },
  attributes = { AXIS },
  run = function(a, x, indices)
    if arguments.is_module(x) then
      return x(wrap_indices(indices, x.num_embeddings))
    end
    local dim = to_dim(a.axis, x:dim())
    if indices:dim() == 0 and common.is_readable(indices) then
      local index = common.to_scalar(indices)
      return x:select(dim, index < 0 and index or index + 1)
    end
    local selected = x:index_select(dim, wrap_indices(indices, x.shape[dim]):flatten())
    if indices:dim() == 0 then
      return selected:squeeze(dim)
    end
    return indices:dim() == 1 and selected or selected:unflatten(dim, indices.shape)
  end,
}

M.GatherElements = {
  inputs = { 2, 2 },
  attributes = { AXIS },
  run = function(a, x, indices)
    local dim = to_dim(a.axis, x:dim())
    return x:gather(dim, wrap_indices(indices, x.shape[dim]))
  end,
}

---Flattens the dimensions of `x` that `indices` address, and converts each index tuple to a flat index.
---@param x shears.Tensor
---@param indices shears.Tensor
---@param batch_dims integer the number of leading dimensions that `x` and `indices` share
---@return shears.Tensor rows
---@return shears.Tensor positions flat
local function flatten_indices(x, indices, batch_dims)
  local depth, shape = indices.shape[-1], x.shape
  if not depth or depth < 1 or batch_dims + depth > #shape or batch_dims >= indices:dim() then
    fail("indices of shape %s do not address a tensor of shape %s", indices.shape, shape)
  end
  local batches = arrays.product(shape, 1, batch_dims)
  local tuples =
    indices:reshape(batches, arrays.product(indices.shape, batch_dims + 1, indices:dim() - 1), depth)
  local positions = ops.arange(0, batches, 1, "int64"):unsqueeze(2)
  for axis = 1, depth do
    local size = shape[batch_dims + axis]
    -- Indexing an arange rejects an index that is out of range.
    local index = ops.arange(0, size, 1, "int64")[wrap_indices(tuples:select(3, axis), size)]
    positions = positions * size + index
  end
  return x:flatten(1, batch_dims + depth), positions:flatten()
end

M.GatherND = {
  inputs = { 2, 2 },
  attributes = { { "batch_dims", "count", 0 } },
  run = function(a, x, indices)
    local rows, positions = flatten_indices(x, indices, a.batch_dims)
    local shape = table.move(rows.shape, 2, rows:dim(), indices:dim(), indices.shape)
    shape[indices:dim() + rows:dim() - 1] = nil
    return rows:index_select(1, positions):reshape(shape)
  end,
}

local REDUCTION = { "reduction", { "none", "add" }, "none" }

M.ScatterND = {
  inputs = { 3, 3 },
  attributes = { REDUCTION },
  run = function(a, x, indices, updates)
    local rows, positions = flatten_indices(x, indices, 0)
    updates = updates:reshape { #positions, table.unpack(rows.shape, 2) }
    if a.reduction == "add" then
      return rows:index_add(1, positions, updates):reshape(x.shape)
    end
    -- Gathers from the old rows and the updates, since plans support gather but not scatter.
    local count = #rows
    local update_rows = ops.arange(count, count + #positions, 1, "int64")
    local sources = ops.arange(0, count, 1, "int64"):scatter(1, positions, update_rows)
    return ops.cat({ rows, updates }):index_select(1, sources):reshape(x.shape)
  end,
}

M.ScatterElements = {
  inputs = { 3, 3 },
  attributes = { AXIS, REDUCTION },
  run = function(a, x, indices, updates)
    local dim = to_dim(a.axis, x:dim())
    local scatter = a.reduction == "add" and ops.scatter_add or ops.scatter
    return scatter(x, dim, wrap_indices(indices, x.shape[dim]), updates)
  end,
}
M.Scatter = M.ScatterElements

M.OneHot = {
  inputs = { 3, 3 },
  attributes = { { "axis", "integer", -1 } },
  keeps_constants = true,
  run = function(a, indices, depth, values)
    local count, rank = depth:long():item(), indices:dim() + 1
    local dim = to_dim(a.axis, rank)
    local classes = common.align(ops.arange(0, count, 1, "int64"), dim, rank)
    return ops.where(wrap_indices(indices:long(), count):unsqueeze(dim):eq(classes), values[2], values[1])
  end,
}

M.NonZero = {
  inputs = { 1, 1 },
  run = function(_, x)
    return x:nonzero():t()
  end,
}

M.Compress = {
  inputs = { 2, 2 },
  attributes = { { "axis", "integer?" } },
  run = function(a, x, condition)
    local indices = condition:nonzero():flatten()
    return a.axis and x:index_select(to_dim(a.axis, x:dim()), indices) or x:flatten():index_select(1, indices)
  end,
}

M.ReverseSequence = {
  inputs = { 2, 2 },
  attributes = { { "batch_axis", "count", 1 }, { "time_axis", "count", 0 } },
  run = function(a, x, lengths)
    local rank = x:dim()
    local time = to_dim(a.time_axis, rank)
    local steps = common.align(ops.arange(0, x.shape[time], 1, "int64"), time, rank)
    lengths = common.align(lengths, to_dim(a.batch_axis, rank), rank)
    return x:gather(time, ops.where(steps:lt(lengths), lengths - 1 - steps, steps):expand(x.shape))
  end,
}

return M
