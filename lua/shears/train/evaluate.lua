-- `sh.evaluate`.
local Module = require "shears.module"
local arguments = require "shears.base.arguments"
local batches = require "shears.train.batches"
local checks = require "shears.optim.checks"
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local plans = require "shears.compile.plan"
local progress = require "shears.base.progress"

---@class shears.EvaluateOptions
---@field model any a module or a plan
---@field data shears.Loader|shears.Tensor[] as for `sh.train`
---@field batch_size integer? for an array of tensors; 256 by default
---@field loss shears.Loss? as for `sh.train`

---The result of `sh.evaluate`. It prints as one line.
---@class shears.Evaluation: shears.Object
---@field accuracy number? from 0 to 1; nil unless the targets are class labels
---@field loss number the mean over the examples
---@field count integer the number of examples
local Evaluation = class.Object:extend "Evaluation"

---@return string
function Evaluation:__tostring()
  local accuracy = self.accuracy and ("accuracy %.2f%%, "):format(100 * self.accuracy) or ""
  return ("%sloss %.4g, count %d"):format(accuracy, self.loss, self.count)
end

local OPTIONS = {
  { "model", "any" },
  { "data", "any" },
  { "batch_size", "size?" },
  { "loss", "function?" },
}

---Runs `plan` on chunks of at most `max_batch` rows, and returns its concatenated first output.
---@param plan any
---@param batch shears.Batch
---@return shears.Tensor
local function run_plan(plan, batch)
  local outputs = {}
  for start = 1, batch.size, plan.max_batch do
    local inputs = {}
    for index, input in ipairs(batch.inputs) do
      inputs[index] = input:narrow(1, start, math.min(plan.max_batch, batch.size - start + 1))
    end
    plan:reset()
    outputs[#outputs + 1] = plan(table.unpack(inputs))
  end
  return core.ops.cat(outputs)
end

---@param output any
---@param target any
---@return integer correct_count
---@return integer label_count 0 unless `target` contains class labels
local function count_correct(output, target)
  local has_labels = core.is_tensor(target) and target.dtype:find "int"
  if not (has_labels and core.is_tensor(output) and #output.shape >= 2) then
    return 0, 0
  end
  local predictions = output:argmax(2)
  if not checks.has_same_shape(target, predictions) then
    return 0, 0
  end
  local is_correct = predictions:eq(target):gt(output:isnan():any(2)) -- argmax selects a NaN
  return is_correct:sum():item(), target:ge(0):sum():item()
end

---Computes the loss and accuracy of a plan, or of a module in eval mode. It has no side effects: observers, pruners
---and sparsifiers ignore the data, and the model's state and the random state are left unchanged.
---@param options shears.EvaluateOptions
---@return shears.Evaluation
return function(options)
  local args = arguments.parse_options("evaluate", options, OPTIONS)
  local model, loader = args.model, batches.create_loader("evaluate", args, 256, false)
  local compute_loss = batches.resolve_loss("evaluate", args.loss)
  local is_module = class.is_instance(model, Module)
  if not is_module and not plans.is_plan(model) then
    errors.raise_expected("evaluate: model", "a module or a plan", model)
  end
  local _ <close> = evaluation.enter(model)
  if not is_module then
    model = plans.from_bytes(plans.to_bytes(model)) -- a separate session, so the state is preserved
  end
  local bar <close> = progress.start("evaluating", batches.get_count(loader))

  local loss, count, correct_count, label_count = 0, 0, 0, 0
  for batch in batches.iterate(loader) do
    local output
    if is_module then
      output = model(table.unpack(batch.inputs))
    else
      output = run_plan(model, batch)
    end
    loss = loss + batches.get_loss_value("evaluate", compute_loss(output, batch.target)) * batch.size
    local batch_correct_count, batch_label_count = count_correct(output, batch.target)
    count = count + batch.size
    correct_count, label_count = correct_count + batch_correct_count, label_count + batch_label_count
    bar:update(bar.done + 1)
  end
  if count == 0 then
    errors.fail "evaluate: the data has no batches"
  end
  local result = setmetatable({ loss = loss / count, count = count }, Evaluation) --[[@as shears.Evaluation]]
  if label_count > 0 then
    result.accuracy = correct_count / label_count
  end
  return result
end
