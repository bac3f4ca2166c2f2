-- A dense model with a log of its inputs: the labels for a pruned model, and the baseline of its error.
local Scorer = require "shears.distill.scorer"
local Signature = require "shears.graph.signature"
local arrays = require "shears.base.arrays"
local compute_model_stats = require "shears.distill.model_stats"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local generator = require "shears.tensor.generator"
local list_log_warnings = require "shears.distill.log_warnings"
local log_parts = require "shears.distill.log_parts"
local simulate_precision = require "shears.compile.simulation"

local T = require("shears.tensor").functions

---Logs, one for each shape of rows.
---@alias shears.distill.Logs shears.distill.CalibrationData[]

---Logs with the dense model's predictions.
---@alias shears.distill.TestSet {logs: shears.distill.Logs, expected: shears.distill.Prediction[]}

---@class shears.distill.Teacher
---@field model shears.Module
---@field signature shears.Signature
---@field stats shears.distill.ModelStats
---@field logs shears.distill.Logs? nil without data
---@field training shears.distill.Logs
---@field held_out shears.distill.Logs without data, random inputs
---@field options table
---@field private precisions table<shears.Module, shears.Precision> with weak keys
---@field private scorer shears.distill.Scorer?
---@field private test_set shears.distill.TestSet?
local Teacher = {}
Teacher.__index = Teacher

Teacher.NOISE = 0.15 -- the default mean deviation of the noise, in units of a feature's scale

local MAX_EPISODE_LENGTH = 1000 -- in a measurement; longer ones are split, and their pieces batched
local BATCH_WORK = 2e8 -- multiply-adds
local MIN_BATCH_SIZE, MAX_BATCH_SIZE = 8, 256
local SAMPLE_WORK, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS, SAMPLE_STEPS = 2e9, 16, 2048, 64

---@param model shears.Module
---@param options table `data`, the `sources` of its parts, `metric`, `precision`, and those of `Signature.OPTIONS`
---@param error_prefix string
---@param has_holdout boolean? without it, all the data is for training and for measuring
---@return shears.distill.Teacher
function Teacher.new(model, options, error_prefix, has_holdout)
  local parts = options.data and log_parts.list(options.data, error_prefix, options.sources)
  local signature = Signature.new(model, options, error_prefix, parts and parts[1].arrays)
  local self = setmetatable({ model = model, signature = signature, options = options }, Teacher)
  self.precisions = setmetatable({}, { __mode = "k" })
  self.stats = compute_model_stats(model, signature)
  if not parts then
    local _ <close> = evaluation.enter(model)
    generator.manual_seed(0)
    self.held_out = { log_parts.create_random_log(signature, self.stats.normalizers, self:get_batch_size()) }
    self.training = self.held_out
    return self
  end
  self.logs = log_parts.create_logs(parts, signature, self.stats.normalizers)
  self.training, self.held_out = self.logs, self.logs
  if has_holdout then
    self.training, self.held_out = {}, {}
    for i, log in ipairs(self.logs) do
      self.training[i], self.held_out[#self.held_out + 1] = log:split()
    end
    if not self.held_out[1] then
      errors.fail("%s: too little data for a held-out set, got %d row(s)", error_prefix, #self.logs[1].rows)
    end
  end
  return self
end

---The number of rows in one forward call.
---@return integer
function Teacher:get_batch_size()
  local size = math.floor(BATCH_WORK / math.max(self.stats.multiply_adds, 1))
  return math.max(math.min(size, MAX_BATCH_SIZE), MIN_BATCH_SIZE)
end

---@return shears.distill.Scorer
function Teacher:get_scorer()
  if not self.scorer then
    local _ <close> = evaluation.enter(self.model)
    generator.manual_seed(0)
    local sample = self.training[1]:split_episodes(1, self:get_batch_size())
    self.scorer = Scorer.new(self.model, self.signature, sample:fetch(sample.rows), self.options.metric)
  end
  return self.scorer
end

---Samples `logs` down to about `max_rows` in all; by default, to few enough for repeated measurements.
---@param logs shears.distill.Logs
---@param max_rows integer?
---@param max_length integer? of an episode
---@return shears.distill.Logs
function Teacher:sample_logs(logs, max_rows, max_length)
  local affordable_rows = SAMPLE_WORK // math.max(self.stats.multiply_adds, 1)
  max_rows = max_rows or math.max(math.min(affordable_rows, MAX_SAMPLE_ROWS), MIN_SAMPLE_ROWS)
  local total = 0
  for _, log in ipairs(logs) do
    total = total + #log.rows
  end
  local length = self.signature.is_recurrent and (max_length or SAMPLE_STEPS) or 1
  return arrays.map(logs, function(log)
    return log:split_episodes(length, max_rows * #log.rows / total)
  end)
end

---Calls `visit` on batches that cover the log. With state, a batch holds one step of several episodes, and loses
---its last rows as they end.
---@param log shears.distill.CalibrationData
---@param visit fun(batch: table<integer, shears.Tensor>, state: table<integer, shears.Tensor>)
---@return shears.Tensor? order the index in the log of each visited row, unless they were visited in order
function Teacher:visit_batches(log, visit)
  local batch_size = self:get_batch_size()
  if not self.signature.is_recurrent then
    for _, rows in ipairs(log.rows:split(batch_size)) do
      visit(log:fetch(rows), {})
    end
    return nil
  end
  local episodes, order, offset = {}, {}, 0
  for i, episode in ipairs(log:split_episodes(MAX_EPISODE_LENGTH).episodes) do
    episodes[i], offset = { offset = offset, length = episode.length }, offset + episode.length
  end
  table.sort(episodes, function(a, b)
    return a.length > b.length or a.length == b.length and a.offset < b.offset
  end)
  for first = 1, #episodes, batch_size do
    local state = {}
    for step = 0, episodes[first].length - 1 do
      local indices = {}
      for i = first, math.min(first + batch_size - 1, #episodes) do
        if step < episodes[i].length then
          indices[#indices + 1] = episodes[i].offset + step
        end
      end
      for i, rows in pairs(state) do
        state[i] = rows:narrow(1, 1, #indices)
      end
      visit(log:fetch(log.rows:take(T.tensor(indices, "int64"))), state)
      arrays.extend(order, indices)
    end
  end
  return T.tensor(order, "int64")
end

---Splits a log into the episodes that `visit_batches` starts from zero state.
---@param log shears.distill.CalibrationData
---@return shears.distill.Episode[]
function Teacher.list_measured_episodes(log)
  return log:split_episodes(MAX_EPISODE_LENGTH).episodes
end

---Overrides the option `precision` for one model.
---@param model shears.Module
---@param precision shears.Precision?
function Teacher:set_precision(model, precision)
  self.precisions[model] = precision
end

---The dense model keeps its own precision.
---@param model shears.Module
---@return shears.Precision?
function Teacher:get_precision(model)
  return model ~= self.model and (self.precisions[model] or self.options.precision) or nil
end

---Makes a model round at its precision, until the result is closed.
---@param model shears.Module
---@return shears.ScopeGuard?
function Teacher:simulate_precision(model)
  local precision = self:get_precision(model)
  return precision and simulate_precision(model, precision, self.signature.error_prefix) or nil
end

---A model's predictions, with the rows of direct outputs in the order of the log. Any random numbers that the
---model draws are the same on every call.
---@param model shears.Module
---@param logs shears.distill.Logs
---@return shears.distill.Prediction[]
function Teacher:predict(model, logs)
  local scorer = self:get_scorer()
  local _ <close> = evaluation.enter(model)
  local _ <close> = self:simulate_precision(model)
  generator.manual_seed(0)
  return arrays.map(logs, function(log)
    local pieces = {}
    local order = self:visit_batches(log, function(batch, state)
      pieces[#pieces + 1] = scorer:predict(model, batch, state)
    end)
    local prediction = Scorer.concatenate(pieces)
    for _, term in pairs(prediction) do
      if order and term.output.is_direct then
        term.values = term.values:index_select(1, order:argsort(1))
      end
    end
    return prediction
  end)
end

---Runs a model so that its Pruner measures the inputs of its layers.
---@param model shears.Module
---@param logs shears.distill.Logs
function Teacher:calibrate(model, logs)
  local _ <close> = evaluation.enter_calibration(model)
  generator.manual_seed(0)
  for _, log in ipairs(logs) do
    self:visit_batches(log, function(batch, state)
      self.signature:run_rows(model, batch, state)
    end)
  end
end

---Labels `logs` by the dense model.
---@param logs shears.distill.Logs
---@return shears.distill.TestSet? test_set nil if the model returns NaN or infinity, other than a mask of -inf
function Teacher:create_test_set(logs)
  local expected = self:predict(self.model, logs)
  for _, prediction in ipairs(expected) do
    for _, term in pairs(prediction) do
      if not term.values:lt(math.huge):all():item() then
        return nil
      end
    end
  end
  return { logs = logs, expected = expected }
end

---Like `create_test_set`, but a result that is not finite is an error.
---@param logs shears.distill.Logs
---@return shears.distill.TestSet
function Teacher:label(logs)
  return self:create_test_set(logs)
    or errors.fail("%s: the dense model returns NaN or infinity on the data", self.signature.error_prefix)
end

---A test set with the same noise on every call.
---@param logs shears.distill.Logs
---@param noise number
---@return shears.distill.TestSet? test_set nil if the dense model fails under the noise
function Teacher:create_noisy_test_set(logs, noise)
  local _ <close> = evaluation.enter(self.model)
  generator.manual_seed(0)
  return self:create_test_set(arrays.map(logs, function(log)
    return log:add_noise(noise)
  end))
end

---@return shears.distill.TestSet
function Teacher:get_held_out_set()
  self.test_set = self.test_set or self:label(self.held_out)
  return self.test_set
end

---@param model shears.Module
---@param test_set shears.distill.TestSet? the held-out data by default
---@return shears.distill.Score
function Teacher:measure(model, test_set)
  test_set = test_set or self:get_held_out_set()
  return self:get_scorer():measure(self:predict(model, test_set.logs), test_set.expected)
end

---Warnings about the inferred state, and about the columns of the log.
---@return string[]
function Teacher:list_warnings()
  local warnings, log = arrays.extend({}, self.signature.warnings), self.logs and self.logs[1]
  local column_names = self.options.sources and self.options.sources[1].column_names
  for i, input in ipairs(self.signature.inputs) do
    local column = log and log.columns[i]
    if column and column:is_floating_point() then
      local rows = column:reshape(#column, -1)
      arrays.extend(warnings, list_log_warnings(input.name, rows, self.stats.normalizers[i], column_names))
    end
  end
  return warnings
end

return Teacher
