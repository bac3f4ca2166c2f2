-- Which outputs of a model are compared with the dense model's, by which metric, and at which values.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local metrics = require "shears.distill.metrics"
local track_outputs = require "shears.distill.output_tracker"

local T = require("shears.tensor").functions

---A metric for every output, or a table from the names of outputs to metrics, with the default at index 1.
---@alias shears.MetricOption "l2"|"kl"|"top1"|"cosine"|table<string|integer, string>

---@class shears.distill.ScoredOutput
---@field index integer among the model's outputs
---@field name string
---@field metric string? for a direct output; for the others, only if it was overridden
---@field is_direct boolean false if it is compared at the float values before an argmax or sampling
---@field is_random boolean?
---@field class_dim integer the dimension that the metric runs along
---@field mask_input integer? the position of the input that is 0 at this output's padded positions

---Values to compare: an output with its rows in dimension 1, or a matrix of the values before one.
---@class shears.distill.Term
---@field output shears.distill.ScoredOutput
---@field metric string
---@field values shears.Tensor

---@alias shears.distill.Prediction table<string, shears.distill.Term>

---The error of one output.
---@class shears.report.Metric
---@field name string of the output
---@field metric string "l2", "kl", "top1" or "cosine"
---@field error number
---@field top1 number? with "kl": the fraction of positions whose argmax changes

---@class shears.distill.Score
---@field error number of the worst output
---@field loss number
---@field metrics shears.report.Metric[]
---@field is_ruined boolean

---@class shears.distill.Scorer
---@field outputs shears.distill.ScoredOutput[]
---@field private signature shears.Signature
---@field private needs_tracking boolean?
---@field private baselines table<string, number> per value, by term and metric
local Scorer = {}
Scorer.__index = Scorer

-- The other metrics ignore a shift or a scale of the output. This weight of l2 in the loss keeps those too.
local L2_WEIGHT = 0.1
local RUINED_RATIO = { l2 = 0.25, cosine = 0.25, kl = 0.5, top1 = 0.5 } -- of a metric's sum to its baseline
-- A large offset hides a ruined output from l2. So a smaller error counts too if a constant would do about as well.
local OFFSET_RUIN = { min_ratio = 0.01, variance_fraction = 0.9, min_positions = 10 }

---@param name string of the output
---@param values shears.Tensor [rows, ...]
---@return string metric
---@return integer class_dim
local function infer_metric(name, values)
  local rank = values:dim()
  for dim = rank, 2, -1 do
    local probabilities = values:max():item() <= 0 and values:exp() or values
    if values.shape[dim] > 1 and metrics.are_probabilities(probabilities, dim) then
      return "kl", dim
    end
  end
  name = name:lower()
  if rank == 1 or values.shape[rank] == 1 then
    return "l2", rank
  elseif metrics.find_masked(values):any():item() or rank <= 3 and name:find "logit" then
    return "kl", rank
  elseif
    name:find "embed"
    or name:find "hidden_state"
    or values.shape[rank] > 4 and metrics.are_unit_vectors(values)
  then
    return "cosine", rank
  end
  return "l2", rank
end

---Finds an attention mask: an input of shape [rows, positions] for an output of [rows, positions, values].
---@param signature shears.Signature
---@param batch table<integer, shears.Tensor>
---@param values shears.Tensor
---@return integer?
local function find_mask_input(signature, batch, values)
  for i, input in ipairs(signature.inputs) do
    local is_mask = batch[i] and input.name:lower():find "attention_?mask" and batch[i]:dim() == 2
    if is_mask and values:dim() == 3 and values.shape[2] == batch[i].shape[2] then
      return i
    end
  end
  return nil
end

---@param option shears.MetricOption?
---@private
function Scorer:override_metrics(option)
  local error_prefix = self.signature.error_prefix .. ": metric"
  local by_name = type(option) == "table" and option or { option }
  local names = arrays.pluck(self.outputs, "name")
  for key, metric in pairs(by_name) do
    if not metrics.BY_NAME[arguments.check(error_prefix, metric, "string")] then
      errors.raise_unknown(error_prefix, "metric", metric, maps.sorted_keys(metrics.BY_NAME))
    elseif key ~= 1 and not arrays.contains(names, key) then
      errors.raise_unknown(error_prefix, "output", tostring(key), names)
    end
  end
  for _, output in ipairs(self.outputs) do
    output.metric = by_name[output.name] or by_name[1] or output.metric
  end
end

---@param term shears.distill.Term
---@return shears.Tensor [positions, values]
local function to_matrix(term)
  local values = term.values
  if values:dim() == 2 then
    return values
  elseif values:dim() == 1 then
    return values:unsqueeze(2)
  end
  local dim = term.output.class_dim
  return values:movedim(dim, -1):reshape(-1, values.shape[dim])
end

---@param metric string
---@return {[1]: string, [2]: number}[] the differentiable metrics of its loss, with their weights
local function list_loss_terms(metric)
  if metric == "l2" then
    return { { "l2", 1 } }
  end
  return { { metrics.BY_NAME[metric].loss or metric, 1 }, { "l2", L2_WEIGHT } }
end

---Call it in evaluation mode, without gradients.
---@param model shears.Module the dense one
---@param signature shears.Signature
---@param batch table<integer, shears.Tensor> a sample of the inputs
---@param option shears.MetricOption?
---@return shears.distill.Scorer
function Scorer.new(model, signature, batch, option)
  local self = setmetatable({ signature = signature, outputs = {}, baselines = {} }, Scorer)
  local results, dependencies = track_outputs({ batch }, function()
    return signature:run_rows(model, batch, {})
  end)
  for index, port in ipairs(signature.outputs) do
    local entry, values = dependencies[index], results[index]
    local varies = entry.has_input and entry.has_parameter and (not entry.sources or entry.sources[1])
    if varies and not port.is_state and values:numel() > 0 then
      local output =
        { index = index, name = port.name, is_direct = not entry.sources, is_random = entry.is_random }
      if output.is_direct then
        output.metric, output.class_dim = infer_metric(port.name, values:float())
        output.mask_input = find_mask_input(signature, batch, values)
      end
      self.outputs[#self.outputs + 1] = output
      self.needs_tracking = self.needs_tracking or not output.is_direct
    end
  end
  if not self.outputs[1] then
    errors.fail(
      "%s: no output other than state depends on both the data and the weights",
      signature.error_prefix
    )
  end
  self:override_metrics(option)
  for key, term in pairs(self:predict(model, batch, {})) do
    local expected = to_matrix(term)
    if term.metric ~= "l2" and expected.shape[2] == 1 then
      local message = "%s: metric: %s needs several values to compare, but %s has one; use l2"
      errors.fail(message, signature.error_prefix, term.metric, term.output.name)
    end
    for _, loss in ipairs(list_loss_terms(term.metric)) do
      self.baselines[key .. loss[1]] = metrics.BY_NAME[loss[1]].compute_baseline(expected) / expected:numel()
    end
  end
  return self
end

---The term of a direct output, with its padded positions masked.
---@param output shears.distill.ScoredOutput
---@param values shears.Tensor
---@param batch table<integer, shears.Tensor>
---@return string key
---@return shears.distill.Term
function Scorer.create_term(output, values, batch)
  values = values:float()
  if output.mask_input then
    values = values:masked_fill(batch[output.mask_input]:eq(0):unsqueeze(3), metrics.MASKED)
  end
  return ("%04d"):format(output.index), { output = output, metric = output.metric, values = values }
end

---Joins the predictions of several calls.
---@param predictions shears.distill.Prediction[]
---@return shears.distill.Prediction
function Scorer.concatenate(predictions)
  if #predictions == 1 then
    return predictions[1]
  end
  local pieces, result = {}, {}
  for _, prediction in ipairs(predictions) do
    for key, term in pairs(prediction) do
      pieces[key], result[key] = pieces[key] or {}, result[key] or maps.merge({}, term)
      table.insert(pieces[key], term.values)
    end
  end
  for key, list in pairs(pieces) do
    result[key].values = list[2] and T.cat(list) or list[1]
  end
  return result
end

---Runs one step of a model.
---@param model shears.Module
---@param batch table<integer, shears.Tensor>
---@param state table<integer, shears.Tensor> updated
---@return shears.distill.Prediction
function Scorer:predict(model, batch, state)
  local function run_model()
    return self.signature:run_rows(model, batch, state)
  end
  local results, dependencies
  if self.needs_tracking then
    results, dependencies = track_outputs({ batch, state }, run_model)
  else
    results = run_model()
  end
  local direct = {}
  local pieces = { direct }
  for _, output in ipairs(self.outputs) do
    if output.is_direct then
      local key, term = Scorer.create_term(output, results[output.index], batch)
      direct[key] = term
    else
      for _, source in ipairs(dependencies[output.index].sources or {}) do
        local term = { output = output, metric = output.metric or source.metric, values = source.values }
        pieces[#pieces + 1] = { [("%04d %s"):format(output.index, source.key)] = term }
      end
    end
  end
  return Scorer.concatenate(pieces)
end

---@param actual shears.distill.Prediction
---@param key string
---@param expected shears.distill.Term
---@return shears.Tensor actual
---@return shears.Tensor expected
local function get_matrices(actual, key, expected)
  local term = actual[key]
  if not term or term.values:numel() ~= expected.values:numel() then
    local message = "expected the model to give %d values for %s, as the dense one does, got %d"
    errors.fail(message, expected.values:numel(), expected.output.name, term and term.values:numel() or 0)
  end
  local matrix = to_matrix(expected)
  return to_matrix(term):reshape(matrix.shape), matrix
end

---The sum over the outputs of their metrics, each relative to its baseline on the log.
---@param actual shears.distill.Prediction
---@param expected shears.distill.Prediction
---@return shears.Tensor
function Scorer:compute_loss(actual, expected)
  local total
  for _, key in ipairs(maps.sorted_keys(expected)) do
    local actual_values, expected_values = get_matrices(actual, key, expected[key])
    for _, loss in ipairs(list_loss_terms(expected[key].metric)) do
      local metric, count = metrics.BY_NAME[loss[1]], expected_values:numel()
      local baseline = (self.baselines[key .. loss[1]] or 0) * count
      if baseline <= 0 then
        baseline = metric.compute_baseline(expected_values)
      end
      local term = metric.compute_sum(actual_values, expected_values)
        * (loss[2] / (baseline > 0 and baseline or count))
      total = total and total + term or term
    end
  end
  return total
end

---@param actual shears.distill.Prediction[] one per log
---@param expected shears.distill.Prediction[]
---@return shears.distill.Score
function Scorer:measure(actual, expected)
  local totals, loss = {}, 0
  for i, prediction in ipairs(expected) do
    loss = loss + self:compute_loss(actual[i], prediction):item() / #expected
    for key, term in pairs(prediction) do
      local actual_values, expected_values = get_matrices(actual[i], key, term)
      local metric, total =
        metrics.BY_NAME[term.metric],
        totals[key] or { sum = 0, baseline = 0, count = 0, changes = 0, variance = 0 }
      total.sum = total.sum + metric.compute_sum(actual_values, expected_values):item()
      total.baseline = total.baseline + metric.compute_baseline(expected_values)
      total.count = total.count + metrics.count_positions(expected_values)
      if term.metric == "l2" then
        local values = expected_values:masked_fill(metrics.find_masked(expected_values), 0)
        total.variance = total.variance + (values - values:mean(1, true)):square():sum():item()
      elseif term.metric == "kl" then
        total.changes = total.changes
          + metrics.BY_NAME.top1.compute_sum(actual_values, expected_values):item()
      end
      totals[key], total.term = total, term
    end
  end

  local score, entries = { error = 0.0, loss = metrics.divide(loss, 1), metrics = {}, is_ruined = false }, {}
  for _, key in ipairs(maps.sorted_keys(totals)) do
    local total = totals[key]
    local name, metric = total.term.output.name, total.term.metric
    local ratio = metrics.divide(total.sum, total.baseline)
    local value = metrics.BY_NAME[metric].is_relative and math.sqrt(ratio)
      or metrics.divide(total.sum, total.count)
    local entry = entries[name .. " " .. metric]
    if not entry then
      entry = { name = name, metric = metric, error = value }
      entries[name .. " " .. metric], score.metrics[#score.metrics + 1] = entry, entry
    end
    entry.error, score.error = math.max(entry.error, value), math.max(score.error, value)
    entry.top1 = metric == "kl" and math.max(entry.top1 or 0, metrics.divide(total.changes, total.count))
      or nil
    local is_uninformative = metric == "l2"
      and ratio >= OFFSET_RUIN.min_ratio
      and total.count >= OFFSET_RUIN.min_positions
      and total.sum >= OFFSET_RUIN.variance_fraction * total.variance
    score.is_ruined = score.is_ruined or is_uninformative or ratio >= RUINED_RATIO[metric]
  end
  return score
end

return Scorer
