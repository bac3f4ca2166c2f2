-- For each kind of goal: which candidates to try, in what order, and the message when none meets it.
local Frontier = require "shears.search.frontier"
local arrays = require "shears.base.arrays"
local resolve_options = require "shears.pruner.resolve_options"
local target_selection = require "shears.mask.target_selection"

local goals = {}

---Returns the candidate to write, if any, and a description of the shortfall, if any.
---@alias shears.search.Goal fun(search: shears.Search): shears.search.Candidate?, string?

-- After a failed check, the speed-up, or the compression factor, is raised to these powers.
local BACKOFF_EXPONENTS = { 0.75, 0.5, 0.3, 0.1 }
local MARGIN = 1.08 -- above a speed-up, so that it still holds in another measurement
local MAX_ATTEMPTS = 3
local MIN_SPEEDUP = 1.1
local MAX_UNTRAINED_ERROR = 0.05
local PROBES, PROBE_STEP_FRACTION = 5, 0.1
local MAX_COMPRESSION = 50
local MAX_UNBATCHED_USES = 8 -- of a weight in one run; with more, a plan multiplies it by a vector of inputs
local MIN_REMOVAL_RATIO = 0.5 -- of the fraction of weights removed to the fraction of channels requested

---Configurations by a factor of compression or speed.
---@class shears.search.ConfigRange
---@field min_factor number that of the unpruned model
---@field max_factor number
---@field get_config fun(factor: number): shears.search.SparsityConfig

---@param search shears.Search
---@return shears.search.ConfigRange
local function create_sparsity_range(search)
  local limit = resolve_options.get_nm_sparsity(search.options.pattern)
  return {
    min_factor = 1,
    max_factor = limit and 1 / (1 - limit) or MAX_COMPRESSION,
    get_config = function(factor)
      return search:configure_sparsity(math.min(1 - 1 / factor, limit or 1))
    end,
  }
end

---@param search shears.Search
---@return number
local function get_unpruned_speedup(search)
  return search.unpruned and search.unpruned.speedup or 1
end

---@param search shears.Search
---@param frontier shears.search.Frontier
---@return shears.search.ConfigRange
local function create_speed_range(search, frontier)
  return {
    min_factor = get_unpruned_speedup(search),
    max_factor = frontier.max_speedup,
    get_config = function(factor)
      return frontier:find_config(factor)
    end,
  }
end

---The blocks that have kernels. In int8 they depend on whether most of the work reuses each weight, as a convolution
---or a sequence does.
---@param search shears.Search
---@return string ...
local function list_block_patterns(search)
  local stats, batched_work = search.teacher.stats, 0
  if not search.unpruned then
    return "16x1"
  end
  for _, target in ipairs(target_selection.select_targets(search.dense, search.selection, "prune")) do
    local work = stats.layer_multiply_adds[target.name] or 0
    batched_work = batched_work + (work > MAX_UNBATCHED_USES * arrays.product(target:shape()) and work or 0)
  end
  if batched_work > stats.multiply_adds / 2 then
    return "1x4", "4x4"
  end
  return "16x4"
end

---The patterns' frontiers, by decreasing maximum speed-up.
---@param search shears.Search
---@return shears.search.Frontier[]
local function measure_frontiers(search)
  local patterns = search.options.pattern and { search.options.pattern }
    or search.format.name == "ONNX" and { "channel" }
    or arrays.extend({ "unstructured", list_block_patterns(search) }, { "channel" })
  local frontiers = {}
  for _, pattern in ipairs(patterns) do
    local frontier = Frontier.measure(assert(search.bench), pattern, search.selection)
    table.insert(frontiers, frontier)
    if pattern == "channel" and frontier.groups[2] and search.teacher.logs then
      table.insert(frontiers, frontier:create_uniform())
    end
  end
  table.sort(frontiers, function(a, b)
    return a.max_speedup > b.max_speedup
  end)
  return frontiers
end

---Of the frontiers that reach a speed-up, the one with the lowest error after a short distillation.
---@param search shears.Search
---@param frontiers shears.search.Frontier[]
---@param speedup number
---@return shears.search.Frontier
---@return shears.search.SparsityConfig
local function select_frontier(search, frontiers, speedup)
  local best, best_config, min_penalty
  local has_alternatives = frontiers[2] and frontiers[2].max_speedup >= speedup
  for i, frontier in ipairs(frontiers) do
    if i == 1 or frontier.max_speedup >= speedup then
      local config = frontier:find_config(speedup)
      local penalty = has_alternatives
          and search.teacher.logs
          and search:evaluate_config(config, PROBE_STEP_FRACTION).error
        or config.penalty
      if not min_penalty or penalty < min_penalty then
        best, best_config, min_penalty = frontier, config, penalty
      end
    end
  end
  return best, best_config
end

---The first candidate that passes the check: this one, or a less sparse one.
---@param search shears.Search
---@param candidate shears.search.Candidate
---@param range shears.search.ConfigRange
---@param factor number
---@return shears.search.Candidate?
local function back_off(search, candidate, range, factor)
  for _, exponent in ipairs(BACKOFF_EXPONENTS) do
    if search:passes_check(candidate) then
      return candidate
    end
    candidate =
      search:evaluate_config(range.get_config(range.min_factor * (factor / range.min_factor) ^ exponent))
  end
  local unpruned = search.unpruned
  return search:passes_check(candidate) and candidate or unpruned and unpruned.passed and unpruned or nil
end

---@param search shears.Search
---@param first shears.search.Candidate the one that met the goal, but for the check
---@param accepted shears.search.Candidate?
---@return shears.search.Candidate?
---@return string?
local function summarize_check(search, first, accepted)
  if accepted then
    return accepted,
      accepted ~= first and "the check fails there, and passes at " .. search:describe(accepted) or nil
  elseif search.is_dense_passing then
    local least_sparse = search:describe(search.candidates[#search.candidates])
    return nil, ("the check passes for the dense model, but fails even at %s"):format(least_sparse)
  end
  return nil, "the check fails for every candidate, and for the dense model too"
end

---@type shears.search.Goal
function goals.sparsity(search)
  local sparsity = assert(search.options.sparsity)
  local config = search:configure_sparsity(sparsity)
  local preview = config.pattern == "channel" and search:preview_config(config)
  if preview and preview.sparsity < MIN_REMOVAL_RATIO * sparsity then
    return nil,
      "most of the model's channels cannot be removed, which leaves it at " .. search:describe(preview)
  end
  local first = search:evaluate_config(config)
  return summarize_check(
    search,
    first,
    back_off(search, first, create_sparsity_range(search), 1 / (1 - sparsity))
  )
end

---Trains the unpruned candidate only if its error or the check requires that, since training
---removes little of the rounding error.
---@param search shears.Search
---@param unpruned shears.search.Candidate
---@return shears.search.Candidate
local function recover_unpruned(search, unpruned)
  local bound = search.options.max_error or MAX_UNTRAINED_ERROR
  local needs_training = unpruned.passed == false or unpruned.error and unpruned.error > bound
  local can_train = search.teacher.logs and search.options.steps ~= 0
  return needs_training and can_train and search:evaluate_config(search:configure_sparsity(0)) or unpruned
end

---@type shears.search.Goal
function goals.speedup(search)
  if search.unpruned and search.unpruned.speedup >= search.options.speedup then
    local unpruned = recover_unpruned(search, search.unpruned)
    if unpruned.speedup >= search.options.speedup then
      return summarize_check(search, unpruned, search:passes_check(unpruned) and unpruned or nil)
    end
  end
  local required, frontiers = assert(search.options.speedup), measure_frontiers(search)
  local target = required * MARGIN
  if frontiers[1].max_speedup < required or not frontiers[1].segments[1] then
    local message = "the highest measured speed-up is %.2fx, with the pattern %s at its sparsest"
    local hint = search.format.name == "ONNX" and "; a .plan can gain from zeros as well" or ""
    return nil, message:format(frontiers[1].max_speedup, frontiers[1].pattern) .. hint
  end
  local frontier, config = select_frontier(search, frontiers, target)
  local first = search:evaluate_config(config)
  for _ = 2, MAX_ATTEMPTS do
    if first.speedup < required then -- training selects different masks from the timed ones
      target = target * MARGIN * required / first.speedup
      first = search:evaluate_config(frontier:find_config(target))
    end
  end
  if first.speedup < required then
    return nil, "the last candidate has " .. search:describe(first)
  end
  local accepted, shortfall =
    summarize_check(search, first, back_off(search, first, create_speed_range(search, frontier), required))
  return accepted, not (accepted and accepted.speedup >= required) and shortfall or nil
end

---Bisects with short distillations. A full one has a lower error, so it runs at the smallest factor that failed.
---@param search shears.Search
---@param range shears.search.ConfigRange
---@return shears.search.Candidate?
---@return number factor
local function find_max_factor(search, range)
  local limit, low, high, best = search.options.max_error, range.min_factor, range.max_factor, nil
  for _ = 1, PROBES do
    local middle = math.sqrt(low * high)
    local probe = search:evaluate_config(range.get_config(middle), PROBE_STEP_FRACTION)
    if probe.error <= limit then
      low, best = middle, probe
    else
      high = middle
    end
  end
  local full = search:evaluate_config(range.get_config(high))
  if full.error <= limit then
    return full, high
  end
  return best, low
end

---@type shears.search.Goal
local function find_fastest_pruned(search)
  local ranges, limit = { create_sparsity_range(search) }, search.options.max_error
  local frontiers, min_speedup =
    search:can_optimize_speed() and measure_frontiers(search), get_unpruned_speedup(search)
  if frontiers and frontiers[1].max_speedup >= MIN_SPEEDUP * min_speedup then
    local frontier = select_frontier(search, frontiers, math.sqrt(min_speedup * frontiers[1].max_speedup))
    table.insert(ranges, 1, create_speed_range(search, frontier))
  end
  for _, range in ipairs(ranges) do
    local first, factor = find_max_factor(search, range)
    if first then
      local accepted, shortfall = summarize_check(search, first, back_off(search, first, range, factor))
      return accepted, not (accepted and accepted.error <= limit) and shortfall or nil
    end
  end
  local nearest = search.candidates[1]
  for _, candidate in ipairs(search.candidates) do
    nearest = candidate.error < nearest.error and candidate or nearest
  end
  return nil, "the closest candidate has " .. search:describe(nearest)
end

---A pruned model must beat the unpruned one in int8.
---@type shears.search.Goal
function goals.max_error(search)
  local pruned, shortfall = find_fastest_pruned(search)
  local unpruned = search.unpruned
  local is_valid = unpruned and unpruned.error <= search.options.max_error and unpruned.passed ~= false
  if unpruned and is_valid and (shortfall or not pruned or pruned.speedup < unpruned.speedup) then
    return unpruned
  end
  return pruned, shortfall
end

return goals
