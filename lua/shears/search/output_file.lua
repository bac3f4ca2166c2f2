-- Writes the model that a search selected, and reopens the file, so that the report describes what was written.
local Scorer = require "shears.distill.scorer"
local Teacher = require "shears.distill.teacher"
local arrays = require "shears.base.arrays"
local deepcopy = require("shears.serialize").deepcopy
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local files = require "shears.files"
local metrics = require "shears.distill.metrics"
local simulate_precision = require "shears.compile.simulation"

local T = require("shears.tensor").functions

local output_file = {}

local MAX_PLAN_ERROR = 0.05 -- far above float rounding, since that can move an int8 activation or an argmax

---Runs a plan on one row at a time.
---@param plan shears.Plan
---@param signature shears.Signature
---@param log shears.distill.CalibrationData
---@return table<integer, shears.Tensor> outputs by index, other than state: [rows, ...]
local function run_plan(plan, signature, log)
  local results = {}
  for _, episode in ipairs(Teacher.list_measured_episodes(log)) do
    plan:reset()
    for row = episode.first + 1, episode.first + episode.length do
      local inputs = {}
      for i, input in ipairs(signature.inputs) do
        if not input.source then
          inputs[#inputs + 1] = log.columns[i] and log.columns[i][row]:reshape(input.tensor.shape)
            or input.tensor
        end
      end
      results[#results + 1] = { plan(table.unpack(inputs)) }
    end
  end
  local outputs, position = {}, 0
  for i, output in ipairs(signature.outputs) do
    if not output.is_state then
      position = position + 1
      outputs[i] = T.stack(arrays.pluck(results, position))
        :reshape { #results, table.unpack(output.row_shape) }
    end
  end
  return outputs
end

---@param actual shears.Tensor
---@param expected shears.Tensor
---@return number
local function compute_difference(actual, expected)
  local l2 = metrics.BY_NAME.l2
  return expected:is_floating_point()
      and math.sqrt(metrics.divide(l2.compute_sum(actual, expected):item(), l2.compute_baseline(expected)))
    or actual:ne(expected):float():mean():item()
end

---@param model shears.Module
---@param teacher shears.distill.Teacher
---@param log shears.distill.CalibrationData
---@return table<integer, shears.Tensor> outputs by index, other than state: [rows, ...]
local function run_model(model, teacher, log)
  local batches, outputs = {}, {}
  local _ <close> = evaluation.enter(model)
  local _ <close> = teacher:simulate_precision(model)
  local order = teacher:visit_batches(log, function(batch, state)
    batches[#batches + 1] = teacher.signature:run_rows(model, batch, state)
  end)
  for _, output in ipairs(teacher:get_scorer().outputs) do
    local values = T.cat(arrays.pluck(batches, output.index))
    outputs[output.index] = order and values:index_select(1, order:argsort(1)) or values
  end
  return outputs
end

---Raises if the deterministic outputs of `plan` differ from those of `model` on a sample of the held-out data. In
---int8, one value that rounds to the next level changes the rounding in all later layers, so the two may differ by
---as much as the model differs from the dense one.
---@param plan shears.Plan
---@param model shears.Module
---@param teacher shears.distill.Teacher
function output_file.verify_plan(plan, model, teacher)
  local log = teacher:sample_logs({ teacher.held_out[1] })[1]
  local expected, actual = run_model(model, teacher, log), run_plan(plan, teacher.signature, log)
  local dense = teacher:get_precision(model) and run_model(teacher.model, teacher, log)
  for _, output in ipairs(teacher:get_scorer().outputs) do
    local index = output.index
    local difference = compute_difference(actual[index], expected[index])
    local tolerance = MAX_PLAN_ERROR + (dense and compute_difference(expected[index], dense[index]) or 0)
    if difference > tolerance and not output.is_random then
      local message = "prune: the plan's output %s differs from the model's by %.3g, so no plan was written"
      errors.fail(message, output.name, difference)
    end
  end
end

---A plan's predictions. The values before an argmax or sampling are not among its outputs, and its random numbers
---are its own, so those terms come from `model`.
---@param plan shears.Plan
---@param model shears.Module
---@param teacher shears.distill.Teacher
---@param log shears.distill.CalibrationData
---@return shears.distill.Prediction
local function predict_with_plan(plan, model, teacher, log)
  local outputs, prediction, needs_model = run_plan(plan, teacher.signature, log), {}, false
  for _, output in ipairs(teacher:get_scorer().outputs) do
    if output.is_direct and not output.is_random then
      local key, term = Scorer.create_term(output, outputs[output.index], log:fetch(log.rows))
      prediction[key] = term
    else
      needs_model = true
    end
  end
  for key, term in pairs(needs_model and teacher:predict(model, { log })[1] or {}) do
    prediction[key] = prediction[key] or term
  end
  return prediction
end

---Writes `model` as ONNX. Its precision becomes float arithmetic that rounds as the plan does.
---@param model shears.Module
---@param path string
---@param teacher shears.distill.Teacher?
function output_file.write_onnx(model, path, teacher)
  local precision = teacher and teacher:get_precision(model)
  local is_rounded = precision == "int8" or type(precision) == "table" and next(precision) ~= nil
  local _ <close> = is_rounded and simulate_precision(model, assert(precision), "prune", true) or nil
  -- A model with a hook is traced, where otherwise the nodes of its file would be copied.
  local _ <close> = is_rounded and model:register_forward_hook(function() end) or nil
  files.save(model, path, teacher and teacher.signature:get_export_options(model) or {})
end

---Measures a plan as the report will, on the held-out rows that have its shape.
---@param plan shears.Plan
---@param model shears.Module
---@param teacher shears.distill.Teacher
---@return shears.distill.Score
function output_file.measure_plan(plan, model, teacher)
  local prediction = predict_with_plan(plan, model, teacher, teacher.held_out[1])
  return teacher:get_scorer():measure({ prediction }, { teacher:get_held_out_set().expected[1] })
end

---Reads the file that `model` was written to.
---@param path string
---@param format shears.Format
---@param model any
---@param teacher shears.distill.Teacher?
---@return shears.report.Subject
function output_file.reopen(path, format, model, teacher)
  local written = files.load(path)
  if format.name == "plan" and teacher then
    return {
      model = model,
      plan = written,
      logs = { teacher.held_out[1] }, -- a plan has one shape of rows
      predict = function(logs)
        return { predict_with_plan(written, model, teacher, logs[1]) }
      end,
    }
  elseif format.name == "ONNX" and teacher and not model.onnx_interface then
    return { -- an export renames the layers, and flattens the arguments
      model = model,
      predict = function(logs)
        return teacher:predict(written, logs)
      end,
    }
  elseif getmetatable(model) == "shears.Module" and getmetatable(written) ~= "shears.Module" then
    local copy = deepcopy(model)
    copy:load_state_dict(written)
    return { model = copy }
  end
  return { model = written }
end

return output_file
