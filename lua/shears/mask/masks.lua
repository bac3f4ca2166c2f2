-- Packed masks (one bit per weight) and selection by score. A nil mask argument keeps all weights.
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local errors = require "shears.base.errors"
local state_keys = require "shears.module.state_keys"

local ops = core.ops

local masks = {}

---The scores of one tensor, as input to `drop_lowest`.
---@class shears.Ranking
---@field name string for messages
---@field scores shears.Tensor dense float32
---@field mask shears.Tensor? the scores that are still kept
---@field absolute boolean? whether to rank by magnitude
---@field seed integer? makes the choice among equal scores pseudorandom, however few they are

---@param name string
---@param scores shears.Tensor
---@param mask shears.Tensor?
---@param absolute boolean?
---@return shears.Ranking
function masks.create_ranking(name, scores, mask, absolute)
  return { name = name, scores = scores:detach():float():contiguous(), mask = mask, absolute = absolute }
end

---Returns one new mask per ranking, with the `count` lowest of all kept scores removed.
---@type fun(rankings: shears.Ranking[], count: integer): shears.Tensor[]
masks.drop_lowest = core.drop_lowest

---@param mask shears.Tensor?
---@param size integer
---@return integer
function masks.count_kept(mask, size)
  return mask and core.count_kept(mask, size) or size
end

---@param rankings shears.Ranking[]
---@return integer kept_count
---@return integer total
function masks.count_scores(rankings)
  local kept_count, total = 0, 0
  for _, ranking in ipairs(rankings) do
    local size = ranking.scores:numel()
    kept_count, total = kept_count + masks.count_kept(ranking.mask, size), total + size
  end
  return kept_count, total
end

---Packs the mask of the nonzero `values`, intersected with the packed mask `within`.
---@param values shears.Tensor
---@param within shears.Tensor?
---@return shears.Tensor
function masks.pack(values, within)
  return ops.pack_mask(within and ops.apply_mask(values:detach(), within) or values)
end

---Unpacks `mask` to a bool tensor.
---@param mask shears.Tensor?
---@param shape integer[]
---@return shears.Tensor
function masks.unpack(mask, shape)
  return mask and ops.unpack_mask(mask, shape) or ops.full(shape, true, "bool")
end

---Returns a packed mask that keeps all weights, for callers that cannot use nil.
---@param shape integer[]
---@return shears.Tensor
function masks.create_full(shape)
  return masks.pack(masks.unpack(nil, shape))
end

---@param mask shears.Tensor?
---@param shape integer[]
---@return shears.Tensor
function masks.invert(mask, shape)
  return masks.pack(masks.unpack(mask, shape):logical_not())
end

---Returns `value` if it is a tensor of shape `shape`, and raises an error otherwise.
---@param value any
---@param shape integer[]
---@param name string the weight's name
---@param description string for example "importance_scores"
---@return shears.Tensor
function masks.check_shape(value, shape, name, description)
  local expected = table.concat(shape, ", ")
  if not (core.is_tensor(value) and table.concat(value.shape, ", ") == expected) then
    errors.fail("%s: expected %s of shape [%s], got %s", name, description, expected, errors.describe(value))
  end
  return value
end

masks.check_binary = state_keys.check_binary

---Validates and packs a user-supplied mask, dense or sparse.
---@param mask any
---@param shape integer[]
---@param name string the masked tensor's name
---@param within shears.Tensor? as for `pack`
---@return shears.Tensor
function masks.check_and_pack(mask, shape, name, within)
  mask = arguments.is_tensor_subclass(mask) and arguments.to_dense(mask) or mask
  return masks.pack(masks.check_binary(masks.check_shape(mask, shape, name, "a mask"), name):detach(), within)
end

---Rounds `fraction * size` half to even, as PyTorch does.
---@param fraction number
---@param size integer
---@return integer
function masks.round(fraction, size)
  local exact = fraction * size
  local floor = math.floor(exact)
  local remainder = exact - floor
  return (remainder > 0.5 or (remainder == 0.5 and floor % 2 == 1)) and floor + 1 or floor
end

---Returns how many more of `total` elements must be masked to reach `sparsity`.
---@param sparsity number
---@param kept_count integer
---@param total integer
---@return integer
function masks.count_to_prune(sparsity, kept_count, total)
  return math.max(masks.round(sparsity, total) - (total - kept_count), 0)
end

return masks
