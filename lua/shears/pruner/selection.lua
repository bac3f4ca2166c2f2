-- Selects the weights to mask among targets that are ranked together. It only changes their planned masks.
local arrays = require "shears.base.arrays"
local maps = require "shears.base.maps"
local masks = require "shears.mask.masks"

local T = require("shears.tensor").functions

local selection = {}

---Returns the number of weights per unit, or nil if the units differ in size.
---@param rankings shears.UnitRanking[]
---@return integer?
local function get_unit_size(rankings)
  local common_size
  for _, ranking in ipairs(rankings) do
    local sizes = ranking.sizes
    local size = sizes and sizes:max():item() or 1
    if size ~= (common_size or size) or (sizes and sizes:min():item() ~= size) then
      return nil
    end
    common_size = size
  end
  return common_size or 1
end

---Returns the number of weights in the units that `mask` keeps.
---@param ranking shears.UnitRanking
---@param mask shears.Tensor?
---@return integer
local function count_weights(ranking, mask)
  if ranking.sizes then
    return ranking.sizes:masked_select(masks.unpack(mask, ranking.sizes.shape)):sum():item()
  end
  return masks.count_kept(mask, ranking.scores:numel())
end

---Returns the number of lowest units whose total size is closest to `weight_count`.
---@param rankings shears.UnitRanking[]
---@param weight_count integer
---@return integer
local function count_units(rankings, weight_count)
  local scores, sizes = {}, {}
  for i, ranking in ipairs(rankings) do
    local flat = ranking.scores:reshape(-1)
    local mask = masks.unpack(ranking.mask, flat.shape)
    flat = ranking.absolute and flat:abs() or flat
    scores[i] = T.where(masks.unpack(ranking.nonzero_mask, flat.shape), flat, -math.huge):masked_select(mask)
    sizes[i] = (ranking.sizes or mask:long()):masked_select(mask)
  end
  local sorted_sizes = T.cat(sizes):index_select(1, T.cat(scores):argsort(1))
  return (sorted_sizes:cumsum(1) * 2 - sorted_sizes):lt(2 * weight_count):sum():item()
end

---Like `masks.drop_lowest`, but a unit of only zeros ranks below every other.
---@param rankings shears.UnitRanking[]
---@param count integer
---@return shears.Tensor[]
local function drop_zeros_first(rankings, count)
  local subsets = {}
  for i, ranking in ipairs(rankings) do
    subsets[i] = maps.merge({}, ranking)
    subsets[i].mask = ranking.nonzero_mask or ranking.mask
  end
  local zero_count = masks.count_scores(rankings) - masks.count_scores(subsets)
  if count >= zero_count then
    return masks.drop_lowest(subsets, count - zero_count)
  end
  local is_nonzero = {}
  for i, subset in ipairs(subsets) do
    is_nonzero[i] = masks.unpack(subset.mask, subset.scores.shape)
    subset.mask = masks.pack(is_nonzero[i]:logical_not(), rankings[i].mask)
  end
  local results = masks.drop_lowest(subsets, count)
  for i, result in ipairs(results) do
    results[i] = masks.pack(masks.unpack(result, is_nonzero[i].shape):logical_or(is_nonzero[i]))
  end
  return results
end

---Like `drop_zeros_first`, but each tensor keeps its highest score and the others lose more, unless fewer
---scores than tensors would remain.
---@param rankings shears.UnitRanking[]
---@param count integer
---@return shears.Tensor[]
local function drop_keeping_one(rankings, count)
  local results = drop_zeros_first(rankings, count)
  local others, other_indices, emptied, nonempty_count = {}, {}, {}, 0
  for i, ranking in ipairs(rankings) do
    local kept_count, size = masks.count_scores { ranking }
    nonempty_count = nonempty_count + math.min(kept_count, 1)
    if kept_count > 0 and masks.count_kept(results[i], size) == 0 then
      emptied[#emptied + 1] = { index = i, count = kept_count - 1 }
    else
      others[#others + 1], other_indices[#other_indices + 1] = ranking, i
    end
  end
  if #emptied == 0 or masks.count_scores(rankings) - count < nonempty_count then
    return results
  end
  for _, entry in ipairs(emptied) do
    results[entry.index] = drop_zeros_first({ rankings[entry.index] }, entry.count)[1]
    count = count - entry.count
  end
  for i, result in ipairs(drop_keeping_one(others, count)) do
    results[other_indices[i]] = result
  end
  return results
end

---@param entries shears.TargetScores[]
---@return shears.UnitRanking[]
local function rank_kept(entries)
  return arrays.map(entries, function(entry)
    return entry:rank_kept()
  end)
end

---Masks the `count` lowest units.
---@param entries shears.TargetScores[]
---@param rankings shears.UnitRanking[]
---@param count integer
---@return integer weight_count the total size of those units
local function drop_units(entries, rankings, count)
  local drop_lowest, weight_count = entries[1].spared and drop_zeros_first or drop_keeping_one, 0
  for i, result in ipairs(drop_lowest(rankings, count)) do
    local entry, ranking = entries[i], rankings[i]
    weight_count = weight_count + count_weights(ranking, ranking.mask) - count_weights(ranking, result)
    if entry.units or entry.spared then
      local mask = masks.unpack(entry:to_weight_mask(result), entry.scores.shape)
      result = masks.pack(entry.spared and mask:logical_or(entry.spared) or mask, entry.mask)
    end
    entry.mask = result
  end
  return weight_count
end

---@param entries shears.TargetScores[]
---@param rankings shears.UnitRanking[]
---@param key "mask"|"nonzero_mask" with "nonzero_mask", units of only zeros count as masked
---@return integer total
---@return integer masked_count
---@return integer ranked_count the weights that are neither masked nor spared
local function count_masked(entries, rankings, key)
  local total, spared_count, ranked_count = 0, 0, 0
  for i, entry in ipairs(entries) do
    total = total + entry.scores:numel()
    spared_count = spared_count + (entry.spared and entry.spared:sum():item() or 0)
    ranked_count = ranked_count + count_weights(rankings[i], rankings[i][key] or rankings[i].mask)
  end
  return total, total - spared_count - ranked_count, ranked_count
end

---Masks the lowest units until the masked fraction of the weights is closest to `sparsity`.
---@param entries shears.TargetScores[]
---@param sparsity number
local function prune_to_sparsity(entries, sparsity)
  local rankings = rank_kept(entries)
  local total, masked_count = count_masked(entries, rankings, "mask")
  local size = get_unit_size(rankings)
  local count = size and masks.round(sparsity, total // size) - masked_count // size
    or count_units(rankings, masks.round(sparsity, total) - masked_count)
  drop_units(entries, rankings, math.max(math.min(count, (masks.count_scores(rankings))), 0))
end

---Masks `fraction` of the remaining units, and unmasks as many weights that were masked before this update.
---@param entries shears.TargetScores[]
---@param fraction number
local function swap_weights(entries, fraction)
  local kept_rankings, masked_rankings = rank_kept(entries), {}
  for i, entry in ipairs(entries) do
    local active_mask =
      entry:to_weight_mask(entry:to_unit_mask(entry.old_mask) or masks.create_full(entry.scores.shape))
    masked_rankings[i] =
      entry:create_ranking(-assert(entry.growth), masks.invert(active_mask, entry.scores.shape))
  end
  local kept_count, masked_count = masks.count_scores(kept_rankings), masks.count_scores(masked_rankings)
  local count = math.min(masks.round(fraction, kept_count), masked_count)
  local weight_count = drop_units(entries, kept_rankings, count)
  count = get_unit_size(masked_rankings) and count or count_units(masked_rankings, weight_count)
  for i, still_masked in ipairs(masks.drop_lowest(masked_rankings, count)) do
    local entry, shape = entries[i], entries[i].scores.shape
    local was_masked = masks.unpack(entry:to_weight_mask(assert(masked_rankings[i].mask)), shape)
    local grown_mask = was_masked:ne(masks.unpack(entry:to_weight_mask(still_masked), shape))
    entry.mask = masks.pack(grown_mask:logical_or(masks.unpack(entry.mask, shape)))
  end
end

---Returns the pools to rank. Scores and the magnitudes that replace them have no common scale, so the two
---types of entry are ranked separately, and lose the same fraction of their remaining nonzero weights.
---@param entries shears.TargetScores[]
---@param sparsity number
---@return {entries: shears.TargetScores[], sparsity: number}[]
local function split_uninformative(entries, sparsity)
  local scored, unscored = {}, {}
  for _, entry in ipairs(entries) do
    table.insert(entry.is_uninformative and unscored or scored, entry)
  end
  if scored[1] and unscored[1] then
    local total, zero_count, nonzero_count = count_masked(entries, rank_kept(entries), "nonzero_mask")
    local part_total, part_zero_count, part_nonzero_count =
      count_masked(unscored, rank_kept(unscored), "nonzero_mask")
    local count = masks.round(sparsity, total)
    if count > zero_count and nonzero_count > 0 then
      local part_count = part_zero_count
        + masks.round((count - zero_count) / nonzero_count, part_nonzero_count)
      return {
        { entries = scored, sparsity = (count - part_count) / math.max(total - part_total, 1) },
        { entries = unscored, sparsity = part_count / part_total },
      }
    end
    prune_to_sparsity(entries, sparsity) -- masks only zeros
    return { { entries = scored, sparsity = 0 }, { entries = unscored, sparsity = 0 } }
  end
  return { { entries = entries, sparsity = sparsity } }
end

---Brings the planned masks to `sparsity`, and then swaps `fraction` of the remaining units.
---@param entries shears.TargetScores[]
---@param sparsity number
---@param fraction number?
function selection.select_masks(entries, sparsity, fraction)
  for _, pool in ipairs(split_uninformative(entries, sparsity)) do
    prune_to_sparsity(pool.entries, pool.sparsity)
    if fraction then
      swap_weights(pool.entries, fraction)
    end
  end
end

return selection
