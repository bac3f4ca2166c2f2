-- The ranking of `sh.prune`: computes and sets masks from scores and an amount.
local amount = require "shears.prune.amount"
local apply_changes = require "shears.mask.apply_changes"
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local masks = require "shears.mask.masks"
local slots = require "shears.module.slots"

local rand = require("shears.tensor").functions.rand

local methods = {}

---A tensor argument of a pruning function.
---@class shears.PruneItem
---@field slot shears.Slot
---@field name string for messages
---@field scores shears.Tensor? ranked instead of the weights

---@param module any
---@param key any
---@param error_prefix string
---@param importance_scores any
---@return shears.PruneItem
function methods.find_tensor(module, key, error_prefix, importance_scores)
  local slot, name = slots.find(module, key, error_prefix), slots.get_label(module, key)
  if importance_scores ~= nil then
    masks.check_shape(importance_scores, slot:shape(), name, "importance_scores")
  end
  return { slot = slot, name = name, scores = importance_scores }
end

---Masks individual weights, ranked together by magnitude or at random.
---@param items shears.PruneItem[]
---@param args shears.AmountTable
---@param is_random boolean
---@param name string for messages
---@param undo shears.ScopeGuard
function methods.prune_unstructured(items, args, is_random, name, undo)
  local _ <close> = autograd.no_grad()
  -- The amount is validated before any random number is drawn.
  local kept_count, total = 0, 0
  for _, item in ipairs(items) do
    local size = arrays.product(item.slot:shape())
    kept_count, total = kept_count + masks.count_kept(item.slot:get_mask(), size), total + size
  end
  local count, rankings = amount.resolve_count(args, kept_count, total, name, "weights"), {}
  for i, item in ipairs(items) do
    local scores = is_random and rand(item.slot:shape())
      or item.scores
      or evaluation.read_slot(item.slot, "unquantized")
    rankings[i] = masks.create_ranking(item.name, scores, item.slot:get_mask(), true)
  end
  for i, mask in ipairs(masks.drop_lowest(rankings, count)) do
    apply_changes.set_mask(items[i].slot, mask, undo)
  end
end

---Validates `dim`, and converts a negative one to a positive one.
---@param item shears.PruneItem
---@param dim integer
---@return integer
local function check_dim(item, dim)
  local rank = #item.slot:shape()
  if rank < 2 then
    errors.fail("%s: structured pruning expects two or more dimensions, got %d", item.name, rank)
  elseif dim > rank or dim < -rank then
    errors.fail("%s: dim: expected 1 to %d, or -%d to -1, got %d", item.name, rank, rank, dim)
  end
  return dim < 0 and dim + rank + 1 or dim
end

---Masks whole slices along `dim`, ranked by their `n`-norm, or at random if `n` is nil.
---@param item shears.PruneItem
---@param args shears.AmountTable
---@param dim integer
---@param n number?
function methods.prune_structured(item, args, dim, n)
  local _ <close> = autograd.no_grad()
  dim = check_dim(item, dim)
  local shape = item.slot:shape()
  local other_dims, channel_shape = arrays.range(1, #shape), {}
  table.remove(other_dims, dim)
  for i, size in ipairs(shape) do
    channel_shape[i] = i == dim and size or 1
  end

  local mask = masks.unpack(item.slot:get_mask(), shape)
  local channel_mask = masks.pack(mask:sum { dim = other_dims })
  local count =
    amount.resolve_count(args, masks.count_kept(channel_mask, shape[dim]), shape[dim], item.name, "channels")
  local values = n and (item.scores or evaluation.read_slot(item.slot, "unquantized"))
  local scores = values and values:float():norm { p = n, dim = other_dims } or rand(shape[dim])
  local new_mask = masks.drop_lowest({ masks.create_ranking(item.name, scores, channel_mask) }, count)[1]
  item.slot:set_mask(masks.pack(masks.unpack(new_mask, channel_shape):expand(shape), item.slot:get_mask()))
end

return methods
