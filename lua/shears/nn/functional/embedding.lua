-- `embedding` and `embedding_bag`: the operators, wrapped with PyTorch's options.
local autograd = require "shears.tensor.autograd"
local composite_helpers = require "shears.tensor.composite_helpers"
local core = require "shears.core"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"

local ops, INPUT = core.ops, composite_helpers.INPUT
local WEIGHT, PADDING_IDX = { "weight", "tensor" }, { "padding_idx", "integer?" }
local MAX_NORM, NORM_TYPE = { "max_norm", "positive?" }, { "norm_type", "number", 2 }
local SCALE_GRAD, SPARSE = { "scale_grad_by_freq", "boolean", false }, { "sparse", "boolean", false }

local M = {}

---The source locations that have already warned, so that a training loop warns once.
---@type table<string, boolean>
local warned = {}

---@param name string
---@param sparse boolean
local function warn_if_sparse(name, sparse)
  if sparse and not warned[core.get_caller_location()] then
    warned[core.get_caller_location()] = true
    errors.warn("%s: sparse = true has no effect: gradients are always dense, with the same values", name)
  end
end

---@param rows shears.Tensor
---@param max_norm number
---@param norm_type number
---@return shears.Tensor
local function clip_row_norms(rows, max_norm, norm_type)
  local norms = rows:norm(norm_type, 2, true)
  return rows * ops.where(norms:gt(max_norm), max_norm / (norms + 1e-7), 1)
end

---Returns `weight` with the norms of the rows in `input` limited to `max_norm`, and the gradient unchanged.
---The rows are rewritten in place, unless `weight` is read-only or a trace is running.
---@param input shears.Tensor
---@param weight shears.Tensor
---@param max_norm number?
---@param norm_type number
---@return shears.Tensor
local function apply_max_norm(input, weight, max_norm, norm_type)
  if not max_norm then
    return weight
  end
  local values = weight:detach()
  ops.embedding(input, values) -- validates the indices before any write
  if core.is_read_only(weight) or evaluation.is_active() then
    return weight - values + clip_row_norms(values, max_norm, norm_type)
  end
  local _ <close> = autograd.no_grad()
  local indices = input:flatten()
  local rows = clip_row_norms(values:index_select(1, indices), max_norm, norm_type)
  return weight:index_copy_(1, indices, rows:to(weight.dtype))
end

---The rows of `weight` at the indices in `input`.
---@type fun(input: shears.Tensor, weight: shears.Tensor, ...: any): shears.Tensor
M.embedding = composite_helpers.define(
  "embedding",
  { INPUT, WEIGHT, PADDING_IDX, MAX_NORM, NORM_TYPE, SCALE_GRAD, SPARSE },
  function(input, weight, padding_idx, max_norm, norm_type, scale_grad, sparse)
    warn_if_sparse("embedding", sparse)
    return ops.embedding(input, apply_max_norm(input, weight, max_norm, norm_type), padding_idx, scale_grad)
  end
)

local EMBEDDING_BAG = {
  INPUT,
  WEIGHT,
  { "offsets", "tensor?" },
  MAX_NORM,
  NORM_TYPE,
  SCALE_GRAD,
  { "mode", { "sum", "mean", "max" }, "mean" },
  SPARSE,
  { "per_sample_weights", "tensor?" },
  { "include_last_offset", "boolean", false },
  PADDING_IDX,
}

---The sum, mean or maximum of each bag of rows. A bag is a row of `input`, or a segment given by `offsets`.
---@type fun(input: shears.Tensor, weight: shears.Tensor, offsets?: shears.Tensor, ...: any): shears.Tensor
M.embedding_bag = composite_helpers.define(
  "embedding_bag",
  EMBEDDING_BAG,
  function(
    input,
    weight,
    offsets,
    max_norm,
    norm_type,
    scale_grad,
    mode,
    sparse,
    factors,
    include_last,
    padding_idx
  )
    warn_if_sparse("embedding_bag", sparse)
    weight = apply_max_norm(input, weight, max_norm, norm_type)
    return ops.embedding_bag(input, weight, offsets, factors, padding_idx, scale_grad, mode, include_last)
  end
)

return M
