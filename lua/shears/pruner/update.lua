-- Computes a group's new masks for a sparsity. The model is unchanged until `commit`.
local TargetScores = require "shears.pruner.target_scores"
local arguments = require "shears.base.arguments"
local errors = require "shears.base.errors"
local masks = require "shears.mask.masks"
local resolve_options = require "shears.pruner.resolve_options"
local scopes = require "shears.pruner.scopes"
local selection = require "shears.pruner.selection"

local update = {}

---@class shears.MaskChange
---@field target shears.Target
---@field mask shears.Tensor packed
---@field grown shears.Tensor? bool: the weights that regrow from 0
---@field values shears.Tensor? refitted values of the kept weights

local POOL_FIELDS = { { "targets", "array" }, { "sparsity", "fraction" }, { "rows", "integers?" } }

---@param pools any
---@param targets shears.Target[]
---@return shears.Pool[]
local function check_pools(pools, targets)
  local error_prefix, next_row, valid_pools = "Pruner: the scope's pool", {}, {}
  for _, target in ipairs(targets) do
    next_row[target] = 1
  end
  for _, pool in ipairs(arguments.check("Pruner: the scope's result", pools, "array")) do
    pool = arguments.parse_options(error_prefix, pool, POOL_FIELDS)
    local rows = pool.rows
    if rows and (type(rows) ~= "table" or #rows ~= 2 or rows[2] < 1) then
      errors.raise_expected(error_prefix .. ": rows", "{first, count}", rows)
    end
    for _, target in ipairs(pool.targets) do
      if (next_row[target] or math.huge) > (rows and rows[1] or 1) then
        errors.raise_expected(
          error_prefix,
          "each of the given targets at most once, or its rows in order",
          target
        )
      elseif rows and rows[1] + rows[2] - 1 > target:matrix_shape() then
        errors.fail("%s: %s has only %d rows", error_prefix, target.name, (target:matrix_shape()))
      end
      next_row[target] = rows and rows[1] + rows[2] or nil
    end
    if #pool.targets > 0 then
      valid_pools[#valid_pools + 1] = pool
    end
  end
  return valid_pools
end

---@param pool shears.Pool
---@param entries shears.TargetScores[] one per target, not sliced
---@param matrices table<shears.TargetScores, table> filled on first use; the result is written to `mask`
---@param fraction number?
local function select_rows(pool, entries, matrices, fraction)
  local first, count, slices = pool.rows[1], pool.rows[2], {}
  for i, entry in ipairs(entries) do
    matrices[entry] = matrices[entry] or entry:to_matrices(pool.targets[i])
    slices[i] = entry:slice_rows(matrices[entry], first, count)
  end
  selection.select_masks(slices, pool.sparsity, fraction)
  for i, slice in ipairs(slices) do
    matrices[entries[i]].mask:narrow(1, first, count):copy_(masks.unpack(slice.mask, slice.scores.shape))
  end
end

---Applies the criterion's `refit`, which returns new values for the kept weights and optionally a new mask.
---@param change shears.MaskChange
---@param refit shears.Refit
---@param pattern any
local function apply_refit(change, refit, pattern)
  local target, shape = change.target, change.target:shape()
  local values, mask = refit(target, masks.unpack(change.mask, shape), pattern)
  change.values = masks.check_shape(values, shape, target.name, "the criterion's refitted weights")
  if mask and not change.grown then
    change.mask = masks.pack(masks.check_shape(mask, shape, target.name, "the criterion's mask"))
  end
end

---Returns the changes that bring the group to `sparsity` and then swap `fraction` of its weights.
---@param group shears.PrunerGroup
---@param sparsity shears.Sparsity
---@param fraction number?
---@return shears.MaskChange[]
function update.plan(group, sparsity, fraction)
  local targets, pattern = group.targets, resolve_options.get_pattern(group.pattern)
  local scope = type(sparsity) == "table" and group.scope == "layer" and "gate" or group.scope
  scope = scopes[scope] or scope --[[@as shears.Scope]]
  local pools = check_pools(scope(table.move(targets, 1, #targets, 1, {}), sparsity), targets)
  local criterion, growth = resolve_options.prepare_criterion(group.criterion, targets), nil
  if fraction then
    local is_same = group.swap.criterion == group.criterion
    growth = (is_same and criterion or resolve_options.prepare_criterion(group.swap.criterion, targets)).score
  end

  -- A target's scores are released after its last pool, so that only one pool's scores are in memory.
  local last_pool, by_target, matrices, changes = {}, {}, {}, {}
  for _, pool in ipairs(pools) do
    for _, target in ipairs(pool.targets) do
      last_pool[target] = pool
    end
  end
  for _, pool in ipairs(pools) do
    local entries = {}
    for i, target in ipairs(pool.targets) do
      by_target[target] = by_target[target] or TargetScores.compute(target, criterion.score, pattern, growth)
      entries[i] = by_target[target]
      if growth and entries[i].spared then
        errors.fail("%s: regrow.fraction would break a pattern that returns spared", target.name)
      end
    end
    if pool.rows then
      select_rows(pool, entries, matrices, fraction)
    else
      selection.select_masks(entries, pool.sparsity, fraction)
    end
    for i, target in ipairs(pool.targets) do
      if last_pool[target] == pool then
        local entry = entries[i]
        local mask = pool.rows and masks.pack(target:unmatrix(matrices[entry].mask)) or entry.mask
        local grown = growth and masks.unpack(mask, target:shape()):gt(target.mask)
        changes[#changes + 1] = { target = target, mask = mask, grown = grown }
        by_target[target], matrices[entry] = nil, nil
      end
    end
  end
  if criterion.refit then
    for _, change in ipairs(changes) do
      apply_refit(change, criterion.refit, group.pattern)
    end
  end
  return changes
end

---@param changes shears.MaskChange[]
---@param undo shears.ScopeGuard
function update.commit(changes, undo)
  for _, change in ipairs(changes) do
    local target = change.target
    if change.values then
      target:assign_weights(masks.unpack(change.mask, target:shape()), change.values, undo)
    end
    if change.grown then
      target:zero_weights(change.grown, undo)
    end
    target:set_packed_mask(change.mask, undo)
  end
end

return update
