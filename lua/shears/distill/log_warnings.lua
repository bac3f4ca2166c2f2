-- Finds the signs of a wrong or unrepresentative log in the statistics of its columns.
local sanitize = require "shears.base.sanitize"

local T = require("shears.tensor").functions

---What the model's own normalizer expects of each feature.
---@alias shears.distill.Normalizer {mean: shears.Tensor?, deviation: shears.Tensor}

local MAX_PRINTED_COLUMNS = 12
local DEVIATION_FACTOR = 5 -- a column is narrow or wide if its deviation differs from the normalizer's by more
local MIN_VARIATION = 1e-3 -- the deviation over the mean; applies without a normalizer
local MAX_VECTOR_FEATURES = 512 -- a larger input is an image or a signal, in which some constant features are normal
local MAX_MEAN_DISTANCE = 5 -- in deviations: the larger of the normalizer's and the column's
local MAX_OFFSET = 4 -- in columns
local MIN_SHIFTED_COLUMNS = 8 -- with fewer, a better match at an offset may be chance
local MAX_MISMATCH = 2 -- the cap per column, so that a few wrong columns do not hide a shift
local MIN_SHIFT_GAIN = 0.15 -- in mean mismatch
local MAX_SHIFT_RATIO = 0.7 -- of the mean mismatch at an offset to that without
local MIN_COUNTER_ROWS = 20
local MIN_UNIX_TIME = 1e9

---@param is_selected shears.Tensor bool
---@param names string[]?
---@return string?
local function format_columns(is_selected, names)
  local columns, labels = (is_selected:nonzero():flatten() + 1):tolist(), {}
  for i = 1, math.min(#columns, MAX_PRINTED_COLUMNS) do
    local name = names and names[columns[i]] or ""
    labels[i] = columns[i] .. (name ~= "" and (" (%s)"):format(sanitize(name)) or "")
  end
  local suffix = #columns > #labels and (" and %d more"):format(#columns - #labels) or ""
  local format = #columns == 1 and "column %s%s is" or "columns %s%s are"
  return columns[1] and format:format(table.concat(labels, ", "), suffix)
end

---A counter rises in nine steps of ten, by similar amounts, and may restart. A Unix time never falls, and may be
---rounded to a staircase or a constant.
---@param rows shears.Tensor
---@return shears.Tensor bool
local function find_counters(rows)
  local step_count = #rows - 1
  local steps = rows:narrow(1, 2, step_count) - rows:narrow(1, 1, step_count)
  local is_counter = steps:ge(0):all(1):logical_and(rows[1]:ge(MIN_UNIX_TIME))
  if #rows < MIN_COUNTER_ROWS then
    return is_counter
  end
  for _, index in ipairs(steps:gt(0):sum(1):ge(0.9 * step_count):nonzero():flatten():tolist()) do
    local column = steps:select(2, index + 1)
    local median = column:sort()[step_count // 2 + 1]:item()
    if (column - median):abs():le(0.25 * median):sum():item() >= 0.8 * step_count then
      is_counter[index + 1] = true
    end
  end
  return is_counter
end

---The mean mismatch of column `i + offset` with the normalizer's feature `i`: the logarithm of the ratio of
---their deviations, plus the distance of their means.
---@param actual {mean: shears.Tensor, deviation: shears.Tensor}
---@param expected shears.distill.Normalizer
---@param offset integer
---@return number
local function compute_mismatch(actual, expected, offset)
  local count, first = #actual.mean - math.abs(offset), math.max(-offset, 0) + 1
  local scale, deviation =
    expected.deviation:narrow(1, first, count), actual.deviation:narrow(1, first + offset, count)
  local mismatch = (deviation / scale):log():abs()
  if expected.mean then
    local distance = actual.mean:narrow(1, first + offset, count) - expected.mean:narrow(1, first, count)
    mismatch = mismatch + distance:abs() / scale
  end
  -- The columns that the offset leaves unmatched count as the worst case. So does NaN, from a zero deviation.
  local total = T.where(mismatch:lt(MAX_MISMATCH), mismatch, MAX_MISMATCH):sum():item()
  return (total + MAX_MISMATCH * math.abs(offset)) / #actual.mean
end

---@param actual {mean: shears.Tensor, deviation: shears.Tensor}
---@param expected shears.distill.Normalizer
---@return integer? offset at which the columns match the normalizer clearly better
local function find_shift(actual, expected)
  if #actual.mean < MIN_SHIFTED_COLUMNS then
    return nil
  end
  local unshifted = compute_mismatch(actual, expected, 0)
  local best_mismatch, best_offset = math.min(unshifted * MAX_SHIFT_RATIO, unshifted - MIN_SHIFT_GAIN), nil
  for offset = -MAX_OFFSET, MAX_OFFSET do
    local mismatch = compute_mismatch(actual, expected, offset)
    if mismatch < best_mismatch then
      best_mismatch, best_offset = mismatch, offset
    end
  end
  return best_offset
end

---Returns the warnings for one input. Columns count from 1.
---@param name string of the input
---@param rows shears.Tensor [rows, features], floating-point, in the order of the log
---@param expected shears.distill.Normalizer?
---@param column_names string[]?
---@return string[]
return function(name, rows, expected, column_names)
  local warnings = {}
  local function add_warning(is_selected, description)
    local columns = format_columns(is_selected, column_names)
    warnings[#warnings + 1] = columns and ("%s: %s %s"):format(name, columns, description)
  end
  local mean, deviation = rows:mean(1), (rows - rows[1]):std(1, { correction = 0 })
  local is_counter = find_counters(rows)
  add_warning(
    is_counter,
    "counting up in the log, like a step counter or a time stamp; unless the model takes one, "
      .. "select its inputs with --columns"
  )
  local is_signal = is_counter:logical_not()

  local offset = expected and find_shift({ mean = mean, deviation = deviation }, expected)
  if offset then
    local message = "%s: the log's columns appear shifted by %d to the %s: column %d matches the model's normalizer "
      .. "for feature %d, and so on; select the model's inputs with --columns"
    local direction, column, feature =
      offset > 0 and "right" or "left", math.max(offset, 0), math.max(-offset, 0)
    table.insert(warnings, message:format(name, math.abs(offset), direction, column + 1, feature + 1))
    return warnings -- the other comparisons would pair the wrong columns
  end

  local min_deviation = expected and expected.deviation / DEVIATION_FACTOR or mean:abs() * MIN_VARIATION
  local is_constant = deviation:eq(0):logical_and(is_signal)
  local is_narrow = deviation:gt(0):logical_and(deviation:lt(min_deviation)):logical_and(is_signal)
  if #mean <= MAX_VECTOR_FEATURES or is_constant:logical_or(is_narrow):sum():item() > #mean / 2 then
    local consequence = ", so the error does not cover other values"
    local threshold = expected and "a fifth of what the model's normalizer expects"
      or "a thousandth of the mean"
    add_warning(is_constant, "constant in the log" .. consequence)
    add_warning(is_narrow, ("narrow in the log (spread under %s)%s"):format(threshold, consequence))
  end
  if expected then
    add_warning(
      deviation:gt(expected.deviation * DEVIATION_FACTOR):logical_and(is_signal),
      "wide in the log (spread over five times what the model's normalizer expects); check the units"
    )
  end
  if expected and expected.mean then
    local max_distance = T.maximum(expected.deviation, deviation) * MAX_MEAN_DISTANCE
    add_warning(
      (mean - expected.mean):abs():gt(max_distance):logical_and(is_signal),
      "shifted in the log (mean over five deviations from what the model's normalizer expects); "
        .. "check the units and the order of the columns"
    )
  end
  return warnings
end
