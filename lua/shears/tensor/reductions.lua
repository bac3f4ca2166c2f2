-- Statistics, extrema and sorting, composed of the reduction and ranking operators.
local composite_helpers = require "shears.tensor.composite_helpers"
local fail = require("shears.base.errors").fail
local ops = require("shears.core").ops

local define, INPUT = composite_helpers.define, composite_helpers.INPUT
local DIMS = { "dim", "integers?" }
local LAST_DIM = { "dim", "position", -1 }
local KEEPDIM = { "keepdim", "boolean", false }

local M = {}

---Returns the number of elements that are reduced into each result.
---@param name string
---@param input shears.Tensor
---@param dims? integer|integer[]
---@return integer
local function count_reduced(name, input, dims)
  local reduced_dims = composite_helpers.check_dims(name, input, dims)
  local count = #reduced_dims > 0 and 1 or input:numel()
  for _, dim in ipairs(reduced_dims) do
    count = count * (input.shape[dim] or 1)
  end
  return count
end

---Whether any element is not 0.
---@type fun(input: shears.Tensor, dim?: integer|integer[], keepdim?: boolean): shears.Tensor
M.any = define("any", { INPUT, DIMS, KEEPDIM }, function(input, dim, keepdim)
  return input:ne(0):sum(composite_helpers.check_dims("any", input, dim), keepdim):gt(0)
end)

---Whether no element is 0.
---@type fun(input: shears.Tensor, dim?: integer|integer[], keepdim?: boolean): shears.Tensor
M.all = define("all", { INPUT, DIMS, KEEPDIM }, function(input, dim, keepdim)
  return input:eq(0):sum(composite_helpers.check_dims("all", input, dim), keepdim):eq(0)
end)

---The number of elements that are not 0.
---@type fun(input: shears.Tensor, dim?: integer|integer[]): shears.Tensor
M.count_nonzero = define("count_nonzero", { INPUT, DIMS }, function(input, dim)
  return input:bool():sum(composite_helpers.check_dims("count_nonzero", input, dim))
end)

---The logarithm of the sum of exponentials, without overflow.
---@type fun(input: shears.Tensor, dim?: integer|integer[], keepdim?: boolean): shears.Tensor
M.logsumexp = define("logsumexp", { INPUT, DIMS, KEEPDIM }, function(input, dim, keepdim)
  local dims = composite_helpers.check_dims("logsumexp", input, dim)
  if input:numel() == 0 then
    return input:exp():sum(dims, keepdim):log()
  end
  local max_value = composite_helpers.to_float(input:detach()):amax(dims, true)
  max_value = max_value:masked_fill(max_value:isinf(), 0)
  local result = (input - max_value):exp():sum(dims, true):log() + max_value
  return keepdim and result or result:sum(dims)
end)

---Defines a measure of dispersion, which `reduce` computes from the deviations from the mean.
---@param name string
---@param reduce fun(deviations: shears.Tensor, dims: integer[], keepdim: boolean, freedom: number): shears.Tensor
---@return fun(input: shears.Tensor, dim?: integer|integer[], unbiased?: boolean, keepdim?: boolean): shears.Tensor
local function define_dispersion(name, reduce)
  local parameters = { INPUT, DIMS, { "unbiased", "boolean", true }, KEEPDIM, { "correction", "number?" } }
  return define(name, parameters, function(input, dim, unbiased, keepdim, correction)
    composite_helpers.check_float(name, input)
    local dims = composite_helpers.check_dims(name, input, dim)
    local divisor = count_reduced(name, input, dims) - (correction or (unbiased and 1 or 0))
    return reduce(input - input:mean(dims, true), dims, keepdim, math.max(divisor, 0))
  end)
end

---The variance. The divisor is the count less `correction`, which is 1 unless `unbiased` is false.
M.var = define_dispersion("var", function(deviations, dims, keepdim, divisor)
  return deviations:square():sum(dims, keepdim) / divisor
end)

---The standard deviation, with the arguments of `var`.
M.std = define_dispersion("std", function(deviations, dims, keepdim, divisor)
  return deviations:norm(2, dims, keepdim) / math.sqrt(divisor)
end)

---Returns the values of `input` at `indices` along `dim`, and the indices.
---@param input shears.Tensor
---@param dim integer
---@param indices shears.Tensor
---@param keepdim boolean
---@return shears.Tensor, shears.Tensor
local function gather_values(input, dim, indices, keepdim)
  local values = input:gather(dim, indices)
  if keepdim then
    return values, indices
  end
  return values:squeeze(dim), indices:squeeze(dim)
end

---@param name "max"|"min"
---@return fun(input: shears.Tensor, dim?: integer|shears.Tensor, keepdim?: boolean): shears.Tensor, shears.Tensor?
local function define_extremum(name)
  return define(name, { INPUT, { "dim", "position|tensor?" }, KEEPDIM }, function(input, dim, keepdim)
    if dim == nil then
      return ops["a" .. name](input, {}, keepdim)
    elseif type(dim) ~= "number" then
      return ops[name .. "imum"](input, dim)
    end
    dim = composite_helpers.check_dim(name, input, dim)
    return gather_values(input, dim, ops["arg" .. name](input, dim, true), keepdim)
  end)
end

---The largest element; or along `dim`, the largest values and their indices; or the larger of two tensors.
M.max = define_extremum "max"

---The smallest element; or along `dim`, the smallest values and their indices; or the smaller of two tensors.
M.min = define_extremum "min"

local SORT = { INPUT, LAST_DIM, { "descending", "boolean", false }, { "stable", "boolean", false } }

---The sorted values and their indices. The sort is always stable.
---@type fun(input: shears.Tensor, dim?: integer, descending?: boolean, stable?: boolean): shears.Tensor, shears.Tensor
M.sort = define("sort", SORT, function(input, dim, descending)
  dim = composite_helpers.check_dim("sort", input, dim)
  return gather_values(input, dim, input:argsort(dim, descending), true)
end)

---@param name string
---@param input shears.Tensor
---@param dim integer
---@param k integer
---@param min_k integer
local function check_k(name, input, dim, k, min_k)
  local size = input.shape[dim] or 1
  if k < min_k or k > size then
    fail("%s: k: expected %d to %d, got %d", name, min_k, size, k)
  end
end

local TOPK =
  { INPUT, { "k", "integer" }, LAST_DIM, { "largest", "boolean", true }, { "sorted", "boolean", true } }

---The `k` largest or smallest values and their indices, always in order. Ties are broken by the lower index.
---@type fun(input: shears.Tensor, k: integer, dim?: integer, largest?: boolean, ...: any): shears.Tensor, shears.Tensor
M.topk = define("topk", TOPK, function(input, k, dim, largest)
  dim = composite_helpers.check_dim("topk", input, dim)
  check_k("topk", input, dim, k, 0)
  return gather_values(input, dim, ops.argtopk(input, k, dim, largest), true)
end)

---Returns the index of the `k`th smallest element along `dim`.
---@param input shears.Tensor
---@param k integer
---@param dim integer
---@return shears.Tensor
local function find_kth_index(input, k, dim)
  local indices = ops.argtopk(input, k, dim, false)
  return k == 1 and indices or indices:narrow(dim, k, 1)
end

local KTHVALUE = { INPUT, { "k", "integer" }, LAST_DIM, KEEPDIM }

---The `k`th smallest values and their indices.
---@type fun(input: shears.Tensor, k: integer, dim?: integer, keepdim?: boolean): shears.Tensor, shears.Tensor
M.kthvalue = define("kthvalue", KTHVALUE, function(input, k, dim, keepdim)
  dim = composite_helpers.check_dim("kthvalue", input, dim)
  check_k("kthvalue", input, dim, k, 1)
  return gather_values(input, dim, find_kth_index(input, k, dim), keepdim)
end)

---@param name string
---@param input shears.Tensor
---@param dim integer
---@return integer
local function check_nonempty(name, input, dim)
  local size = input.shape[dim] or 1
  if size == 0 then
    fail("%s: expected at least one element to compare, got none", name)
  end
  return size
end

---The lower median; along `dim`, its indices too. It is NaN if any element is.
---@type fun(input: shears.Tensor, dim?: integer, keepdim?: boolean): shears.Tensor, shears.Tensor?
M.median = define("median", { INPUT, { "dim", "position?" }, KEEPDIM }, function(input, dim, keepdim)
  if not dim then
    return (M.median(input:flatten(), 1))
  end
  dim = composite_helpers.check_dim("median", input, dim)
  local median_index = find_kth_index(input, (check_nonempty("median", input, dim) + 1) // 2, dim)
  local indices = ops.where(input:isnan():any(dim, true), input:argmax(dim, true), median_index)
  return gather_values(input, dim, indices, keepdim)
end)

---Each interpolation mode, as a function of the fractional rank.
local INTERPOLATIONS = {
  linear = ops.clone,
  lower = ops.floor,
  higher = ops.ceil,
  nearest = ops.round,
  midpoint = function(ranks)
    return (ranks:floor() + ranks:ceil()) / 2
  end,
}

local QUANTILE = {
  INPUT,
  { "q", "number|tensor" },
  { "dim", "position?" },
  KEEPDIM,
  { "interpolation", { "linear", "lower", "higher", "nearest", "midpoint" }, "linear" },
}

---The quantile `q`, from 0 to 1. A vector of quantiles adds a leading dimension to the result.
---@type fun(input: shears.Tensor, q: number|shears.Tensor, dim?: integer, keepdim?: boolean, ...: any): shears.Tensor
M.quantile = define("quantile", QUANTILE, function(input, q, dim, keepdim, interpolation)
  composite_helpers.check_float("quantile", input)
  local dtype = input.dtype == "float64" and "float64" or "float32"
  q = type(q) == "number" and ops.full({}, q, dtype) or q:to(dtype)
  if q:dim() > 1 or q:ge(0):logical_and(q:le(1)):all():long():item() == 0 then
    fail "quantile: q: expected a number or a vector of numbers from 0 to 1"
  end
  local result_shape = input:detach():sum(composite_helpers.check_dims("quantile", input, dim), keepdim).shape
  local columns = dim and input:dim() > 0 and input:movedim(dim, 1) or input:flatten()
  local last_rank = check_nonempty("quantile", columns, 1) - 1
  columns = columns:reshape(last_rank + 1, columns:numel() // (last_rank + 1))
  local sorted = columns:sort(1)

  local ranks = INTERPOLATIONS[interpolation](q:flatten() * last_rank)
  local lower = sorted:index_select(1, ranks:floor():long():clamp(0, last_rank))
  local upper = sorted:index_select(1, ranks:ceil():long():clamp(0, last_rank))
  local result = lower:lerp(upper, (ranks - ranks:floor()):unsqueeze(2))
  result = result:masked_fill(columns:isnan():any(1), 0 / 0)
  return result:reshape(q:dim() == 1 and { q.shape[1], table.unpack(result_shape) } or result_shape)
end)

local UNIQUE = {
  INPUT,
  { "sorted", "boolean", true },
  { "return_inverse", "boolean", false },
  { "return_counts", "boolean", false },
}

---The distinct values, always in order; on request, each element's index among them, and their counts.
---@type fun(input: shears.Tensor, sorted?: boolean, ...: any): shears.Tensor, shears.Tensor?, shears.Tensor?
M.unique = define("unique", UNIQUE, function(input, _, return_inverse, return_counts)
  local sorted, order = input:detach():flatten():sort()
  local is_first = sorted:ne(sorted:roll(1)):logical_or(composite_helpers.arange(sorted:numel()):eq(0))
  local groups = is_first:cumsum(1) - 1
  local results = { sorted:masked_select(is_first) }
  if return_inverse then
    table.insert(results, groups:scatter(1, order, groups):reshape(input.shape))
  end
  if return_counts then
    table.insert(results, groups:bincount())
  end
  return table.unpack(results)
end)

return M
