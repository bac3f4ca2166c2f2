-- Reductions, scans, ranking and softmax.
local arrays = require "shears.base.arrays"
local common = require "shears.onnx.operators.common"
local fail = require("shears.base.errors").fail
local ops = require("shears.core").ops

---@type table<string, shears.onnx.Definition>
local M = {}

local KEEPDIMS = { "keepdims", "count", 1 }

---Returns a max or min reduction that yields `identity` for an empty tensor.
---@param op string
---@param identity number
---@return function
local function define_extremum(op, identity)
  return function(x, dims, keepdim)
    if x:numel() == 0 then
      local value = x.dtype == "bool" and math.max(identity, 0) or identity
      return ops.full(x:sum(dims, keepdim).shape, value, x.dtype)
    end
    return ops[op](x, dims, keepdim)
  end
end

---@type table<string, fun(x: shears.Tensor, dims: integer[], keep: boolean): shears.Tensor>
local REDUCTIONS = {
  Sum = ops.sum,
  Prod = ops.prod,
  Max = define_extremum("amax", -math.huge),
  Min = define_extremum("amin", math.huge),
  Mean = function(x, dims, keepdim)
    return common.to_floating(x):mean(dims, keepdim)
  end,
  L1 = function(x, dims, keepdim)
    return x:abs():sum(dims, keepdim)
  end,
  L2 = function(x, dims, keepdim)
    return common.to_floating(x):norm(2, dims, keepdim)
  end,
  SumSquare = function(x, dims, keepdim)
    return x:square():sum(dims, keepdim)
  end,
  LogSum = function(x, dims, keepdim)
    return x:sum(dims, keepdim):log()
  end,
  LogSumExp = function(x, dims, keepdim)
    return x:numel() == 0 and x:sum(dims, keepdim):log() or common.to_floating(x):logsumexp(dims, keepdim)
  end,
}

for name, reduce in pairs(REDUCTIONS) do
  M["Reduce" .. name] = {
    inputs = { 1, 2 },
    attributes = { { "axes", "integers?" }, KEEPDIMS, { "noop_with_empty_axes", "count", 0 } },
    run = function(a, x, axes)
      local dims = common.to_dims(common.to_list(axes) or a.axes or {}, x:dim())
      if #dims == 0 and (a.noop_with_empty_axes ~= 0 or x:dim() == 0) then
        return common.cast(reduce(x:unsqueeze(1), { 1 }, false), x.dtype)
      end
      return common.cast(reduce(x, dims[1] and dims or arrays.range(1, x:dim()), a.keepdims ~= 0), x.dtype)
    end,
  }
end

for name, op in pairs { ArgMax = "argmax", ArgMin = "argmin" } do
  M[name] = {
    inputs = { 1, 1 },
    attributes = { { "axis", "integer", 0 }, KEEPDIMS, { "select_last_index", "count", 0 } },
    run = function(a, x)
      local dim = common.to_dim(a.axis, x:dim())
      if a.select_last_index == 0 then
        return ops[op](x, dim, a.keepdims ~= 0)
      end
      return x.shape[dim] - 1 - ops[op](x:flip(dim), dim, a.keepdims ~= 0)
    end,
  }
end

---@param x shears.Tensor
---@param dim integer
---@return shears.Tensor
local function hardmax(x, dim)
  return x:argmax(dim, true):eq(common.align(ops.arange(0, x.shape[dim]), dim, x:dim())):float()
end

for name, compute in pairs { Softmax = ops.softmax, LogSoftmax = ops.log_softmax, Hardmax = hardmax } do
  M[name] = {
    inputs = { 1, 1 },
    attributes = { { "axis", "integer?" } },
    prepare = function(a, node)
      a.joins_trailing = node.opset < 13
      a.axis = a.axis or a.joins_trailing and 1 or -1
    end,
    run = function(a, x)
      local dim = common.to_dim(a.axis, x:dim())
      if a.joins_trailing and dim < x:dim() then
        return compute(x:flatten(dim), dim):reshape(x.shape)
      end
      return compute(x, dim)
    end,
  }
end

for name, scan in pairs { CumSum = { ops.cumsum, 0 }, CumProd = { ops.cumprod, 1 } } do
  M[name] = {
    inputs = { 2, 2 },
    attributes = { { "exclusive", "count", 0 }, { "reverse", "count", 0 } },
    run = function(a, x, axis)
      local dim = common.to_dim(common.to_scalar(axis), x:dim())
      local terms = a.reverse ~= 0 and x:flip(dim) or x
      if a.exclusive ~= 0 and x.shape[dim] > 0 then
        local first = ops.full(x:narrow(dim, 1, 1).shape, scan[2], x.dtype)
        terms = ops.cat({ first, terms:narrow(dim, 1, x.shape[dim] - 1) }, dim)
      end
      local result = common.cast(scan[1](terms, dim), x.dtype)
      return a.reverse ~= 0 and result:flip(dim) or result
    end,
  }
end

M.TopK = {
  inputs = { 1, 2 },
  outputs = 2,
  -- The result is always sorted, which `sorted = 0` allows.
  attributes = {
    { "axis", "integer", -1 },
    { "largest", "count", 1 },
    { "sorted", "count", 1 },
    { "k", "count?" },
  },
  run = function(a, x, k)
    k = common.to_scalar(k) or a.k or fail "expected k, as an input or an attribute"
    return x:topk(k, common.to_dim(a.axis, x:dim()), a.largest ~= 0)
  end,
}

return M
