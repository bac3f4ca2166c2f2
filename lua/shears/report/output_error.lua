-- The error of a model's outputs against the dense model's, on the held-out data.
local Teacher = require "shears.distill.teacher"
local maps = require "shears.base.maps"
local metrics = require "shears.distill.metrics"

---Except in `metrics` and `max`, an error is the L2 norm of the change over that of the dense outputs.
---@class shears.report.OutputError
---@field rows integer how many were compared
---@field random_inputs boolean? true if there was no log, so that the rows are random
---@field metrics shears.report.Metric[] the error of each output, by its own metric
---@field max number the largest of those, which goals apply to
---@field ruined boolean whether the model no longer resembles the dense one
---@field overall number over all float outputs but state
---@field worst number of one row, relative to the root mean square of the rows' norms
---@field under_noise number? with `noise` on the inputs, unless the dense model fails under it
---@field noise number its level, in units of each feature's scale
---@field outputs {name: string, error: number, under_noise: number?, worst_change: number}[] the change is absolute

---Sums of squares of the change and of the dense values.
---@alias shears.report.Sums {name: string, change: number, norm: number, max_change: number}

local MAX_ITEMIZED_SIZE = 32 -- an output with more values than this is one entry
local RUINED_ERROR = 0.5

---@param sums shears.report.Sums
---@param change shears.Tensor
---@param values shears.Tensor
local function accumulate(sums, change, values)
  sums.change, sums.norm =
    sums.change + change:square():sum():item(), sums.norm + values:square():sum():item()
  sums.max_change = math.max(sums.max_change, metrics.divide(change:abs():max():item(), 1))
end

---@param sums shears.report.Sums?
---@return number?
local function compute_error(sums)
  return sums and math.sqrt(metrics.divide(sums.change, sums.norm))
end

---@param term shears.distill.Term
---@return boolean
local function is_float_output(term)
  return term.output.is_direct or term.values.shape[2] == 1 -- the scores before an argmax are not
end

---@param actual shears.distill.Prediction[]
---@param expected shears.distill.Prediction[]
---@return shears.report.Sums total
---@return table<integer|string, shears.report.Sums> items in order, and by name
---@return number worst
local function compare(actual, expected)
  local total, items, worst = { name = "", change = 0, norm = 0, max_change = 0 }, {}, 0.0
  local function get_item(name)
    if not items[name] then
      items[name] = { name = name, change = 0, norm = 0, max_change = 0 }
      items[#items + 1] = items[name]
    end
    return items[name]
  end
  for index, prediction in ipairs(expected) do
    local has_float_output, row_changes, row_norms = false, {}, {}
    for _, term in pairs(prediction) do
      has_float_output = has_float_output or is_float_output(term)
    end
    for _, key in ipairs(maps.sorted_keys(prediction)) do
      local term = prediction[key]
      local values = term.values:reshape(#term.values, -1)
      local is_masked, name, size = metrics.find_masked(values), term.output.name, values.shape[2]
      local change = (actual[index][key].values:reshape(values.shape) - values):masked_fill(is_masked, 0)
      values = values:masked_fill(is_masked, 0)
      if term.output.is_direct and size > 1 and size <= MAX_ITEMIZED_SIZE then
        for column = 1, size do
          accumulate(
            get_item(("%s[%d]"):format(name, column)),
            change:select(2, column),
            values:select(2, column)
          )
        end
      else
        accumulate(get_item(name), change, values)
      end
      if is_float_output(term) or not has_float_output then
        local row_count = #values
        accumulate(total, change, values)
        row_changes[row_count] = change:square():sum(2) + (row_changes[row_count] or 0)
        row_norms[row_count] = values:square():sum(2):mean():item() + (row_norms[row_count] or 0)
      end
    end
    for row_count, changes in pairs(row_changes) do
      worst = math.max(worst, math.sqrt(metrics.divide(changes:max():item(), row_norms[row_count])))
    end
  end
  return total, items, worst
end

---@param teacher shears.distill.Teacher
---@param subject shears.report.Subject
---@return shears.report.OutputError
return function(teacher, subject)
  local predict = subject.predict or function(logs)
    return teacher:predict(subject.model, logs)
  end
  local clean = subject.logs and teacher:label(subject.logs) or teacher:get_held_out_set()
  local noisy, actual = teacher:create_noisy_test_set(clean.logs, Teacher.NOISE), predict(clean.logs)
  local score = teacher:get_scorer():measure(actual, clean.expected)
  local total, items, worst = compare(actual, clean.expected)
  local noisy_total, noisy_items = nil, {}
  if noisy then
    noisy_total, noisy_items = compare(predict(noisy.logs), noisy.expected)
  end
  local result = {
    rows = 0,
    random_inputs = not teacher.logs or nil,
    metrics = score.metrics,
    max = score.error,
    overall = compute_error(total),
    worst = worst,
    under_noise = compute_error(noisy_total),
    noise = Teacher.NOISE,
    outputs = {},
  }
  result.ruined = score.is_ruined or result.overall >= RUINED_ERROR
  for _, log in ipairs(clean.logs) do
    result.rows = result.rows + #log.rows
  end
  for i, item in ipairs(items) do
    result.outputs[i] = {
      name = item.name,
      error = compute_error(item),
      under_noise = compute_error(noisy_items[item.name]),
      worst_change = item.max_change,
    }
  end
  return result
end
