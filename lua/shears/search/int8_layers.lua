-- Selects the layers of a search's plans that run in int8, and whether its convolutions get static scales. Rounding
-- is used where it saves time, at a price in error that is below that of pruning, and within the goal's bound.
local arrays = require "shears.base.arrays"
local deepcopy = require("shears.serialize").deepcopy
local maps = require "shears.base.maps"
local plans = require "shears.compile.plan"
local progress = require "shears.base.progress"
local run = require "shears.graph.run"
local slots = require "shears.module.slots"
local static_scales = require "shears.distill.static_scales"

local int8_layers = {}

local MIN_SPEEDUP = 1.05 -- a smaller gain may be noise
local MAX_PRICE = 0.01 -- loss per fraction of the time saved: halving the time may cost a relative error of 0.07
local MAX_BOUND_FRACTION = 0.8 -- of --max-error, which leaves a margin for other rows

---@param names table<string, any>
---@return table<string, shears.PrecisionName>
local function to_precision(names)
  local precision = {}
  for name in pairs(names) do
    precision[name] = "int8"
  end
  return precision
end

---@param plan shears.Plan
---@return table<string, boolean> names of the weights
local function list_int8(plan)
  local names = {}
  for _, step in ipairs(plans.describe(plan).steps) do
    if step.matrix and step.matrix.dtype == "int8" then
      names[step.matrix.name] = true
    end
  end
  return names
end

---@param bench shears.distill.LatencyBenchmark
---@param model shears.Module
---@param names table<string, any> of the weights to try
---@return table<string, number> savings of the layers that int8 makes faster, as fractions of the float32 time
local function measure_savings(bench, model, names)
  local variants =
    { bench:compile(model, { precision = {} }), bench:compile(model, { precision = to_precision(names) }) }
  local before, after = table.unpack(bench:measure_layers(variants))
  local total, savings = 0, {}
  for _, name in ipairs(maps.sorted_keys(before)) do
    total = total + before[name]
  end
  for name in pairs(names) do
    savings[name] = after[name] < before[name] and (before[name] - after[name]) / total or nil
  end
  return savings
end

---The layers that have a float32 and an int8 form, and that the search may change.
---@param search shears.Search
---@param model shears.Module
---@return table<string, boolean>
local function find_quantizable(search, model)
  local bench, names = assert(search.bench), {}
  local in_int8 = list_int8(bench:compile(model, { precision = "int8" }))
  local is_unchanged = arrays.to_set(search.selection.exclude, list_int8(assert(bench.dense)))
  for _, entry in ipairs(slots.list(model)) do
    names[entry.name] = in_int8[entry.name] and not is_unchanged[entry.name] or nil
  end
  return names
end

---Without a log the sample is random, and the model may fail on it.
---@param teacher shears.distill.Teacher
---@return shears.distill.TestSet?
local function create_sample(teacher)
  local is_created, sample =
    run.try_call(teacher.create_test_set, teacher, teacher:sample_logs(teacher.training))
  return is_created and sample or nil
end

---Removes from `savings` the layers whose rounding costs too much, the most expensive first.
---@param search shears.Search
---@param model shears.Module
---@param sample shears.distill.TestSet
---@param savings table<string, number>
local function remove_sensitive(search, model, sample, savings)
  local teacher, names, prices = search.teacher, maps.sorted_keys(savings), {}
  local function measure(int8_names)
    teacher:set_precision(model, to_precision(int8_names))
    return teacher:measure(model, sample)
  end
  local task <close> = progress.start("measuring the layers (int8)", #names)
  for index, name in ipairs(names) do
    prices[name] = measure({ [name] = true }).loss / savings[name]
    task:update(index)
  end
  table.sort(names, function(a, b)
    return prices[a] > prices[b] or prices[a] == prices[b] and a < b
  end)
  local bound = search.options.max_error
  for _, name in ipairs(names) do
    if prices[name] <= MAX_PRICE and not (bound and measure(savings).error > MAX_BOUND_FRACTION * bound) then
      break
    end
    savings[name] = nil
  end
end

---The convolutions that may get static scales: those in int8, and those that have no dynamic form. An output layer
---has none, so that its results are not rounded.
---@param search shears.Search
---@param model shears.Module
---@param in_int8 table<string, boolean>
---@return table<string, boolean>
local function find_static_candidates(search, model, in_int8)
  local names, has_dynamic_form = {}, find_quantizable(search, model)
  local stats, is_excluded = search.teacher.stats, arrays.to_set(search.selection.exclude)
  for name in pairs(static_scales.find_convolutions(model)) do
    local is_eligible = stats.is_called[name] and not (is_excluded[name] or stats.output_layers[name])
    names[name] = is_eligible and (in_int8[name] or not has_dynamic_form[name]) or nil
  end
  return names
end

---Returns the convolutions to give static scales, if that is faster than dynamic scales at an acceptable error.
---@param search shears.Search
---@return table<string, boolean>?
function int8_layers.select_static(search)
  local bench, teacher, model = assert(search.bench), search.teacher, deepcopy(search.dense)
  if not (teacher.logs and next(static_scales.find_convolutions(model))) then
    return nil
  end
  local dynamic_plan = bench:compile(model)
  local names = find_static_candidates(search, model, list_int8(dynamic_plan))
  if not next(names) or next(list_int8(assert(bench.dense))) then
    return nil
  end
  local is_supported, static_plan = run.try_call(function() -- a graph cannot represent every model
    return bench:compile(static_scales.quantize(teacher, model, names, true))
  end)
  local speedups = is_supported and bench:measure_speedups { dynamic_plan, static_plan }
  if not speedups or speedups[2] < MIN_SPEEDUP * speedups[1] then
    return nil
  end
  local sample = teacher:label(teacher:sample_logs(teacher.held_out))
  local score = teacher:measure(static_scales.quantize(teacher, model, names), sample)
  local price = (score.loss - teacher:measure(model, sample).loss) / (1 - speedups[1] / speedups[2])
  local max_error = MAX_BOUND_FRACTION * (search.options.max_error or math.huge)
  return price <= MAX_PRICE and score.error <= max_error and names or nil
end

---Returns the int8 layers of the dense model, if they make its plan faster.
---@param search shears.Search
---@return table<string, shears.PrecisionName>?
function int8_layers.select(search)
  local bench, model = assert(search.bench), deepcopy(search.dense)
  local savings = measure_savings(bench, model, find_quantizable(search, model))
  local function is_faster()
    local plan = next(savings) and bench:compile(model, { precision = to_precision(savings) })
    return plan and bench:measure_speedups({ plan })[1] >= MIN_SPEEDUP
  end
  if not is_faster() then
    return nil
  end
  local sample = create_sample(search.teacher)
  if sample then
    remove_sensitive(search, model, sample, savings)
  end
  return is_faster() and to_precision(savings) or nil
end

---Whether a pruned model has a precision of its own. Layers that exchange bytes cannot be timed separately.
---@param bench shears.distill.LatencyBenchmark?
---@return boolean
function int8_layers.is_refinable(bench)
  return bench ~= nil and bench.selected_precision ~= nil and not bench.static_layers
end

---Returns those of the selected layers that int8 still makes faster in a pruned model.
---@param bench shears.distill.LatencyBenchmark
---@param model shears.Module
---@return shears.Precision
function int8_layers.refine(bench, model)
  return to_precision(measure_savings(bench, model, assert(bench.selected_precision)))
end

return int8_layers
