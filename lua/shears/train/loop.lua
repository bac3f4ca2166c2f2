-- `sh.train`.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local batch_transaction = require "shears.module.batch_transaction"
local batches = require "shears.train.batches"
local checkpointing = require "shears.train.checkpointing"
local checks = require "shears.optim.checks"
local class = require "shears.base.class"
local clipping = require "shears.optim.clipping"
local core = require "shears.core"
local edited_options = require "shears.train.edited_options"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local mode_guards = require "shears.module.mode_guards"
local nonfinite = require "shears.optim.nonfinite"
local optim = require "shears.optim"
local parameter_owners = require "shears.module.parameter_owners"
local progress = require "shears.base.progress"
local scope_guard = require "shears.base.scope_guard"
local unregistered = require "shears.module.unregistered"
local warnings = require "shears.train.warnings"

---Computes a scalar loss from the model's first output and the batch's last tensor.
---@alias shears.Loss shears.Module|(fun(output: shears.Tensor, target: shears.Tensor?): shears.Tensor)

---The options of `sh.train`.
---@class shears.TrainOptions
---@field model shears.Module trained in place; its training flags are restored afterwards
---@field data shears.Loader|shears.Tensor[] a loader, or tensors to shuffle into batches; the last is the target
---@field batch_size integer? for an array of tensors; 128 by default
---@field epochs integer? passes over the data; 1 by default
---@field loss shears.Loss? by default cross-entropy, which requires labels or probabilities as targets
---@field optimizer shears.Optimizer? by default the scheduler's, or else Adam
---@field scheduler table? a scheduler of the learning rate, or of a sparsifier
---@field scheduler_every ("step"|"epoch")? the interval; "step" by default, "epoch" for ReduceLROnPlateau
---@field pruner table? a Pruner, or anything with a `step` method; stepped after the optimizer
---@field clip_grad_norm number? the maximum norm of all gradients together
---@field clip_grad_value number? the maximum absolute value of a gradient element
---@field on_step (fun(metrics: shears.TrainMetrics): any)? returns "stop" to end the run
---@field on_epoch (fun(metrics: shears.TrainMetrics): any)? returns "stop" to end the run
---@field checkpoint string? a file to save the run in, and to resume it from if it exists
---@field checkpoint_every integer? an additional save interval, in steps

---The metrics of a step or an epoch.
---@class shears.TrainMetrics
---@field epoch integer from 1
---@field step integer counted through the whole run, from 1
---@field loss number of the batch, or the mean of the epoch
---@field lr number? the first group's learning rate in the last step
---@field [string] any fields that `on_epoch` adds

---The state of the current epoch.
---@class shears.TrainEpoch
---@field batches integer the number completed
---@field examples integer
---@field total number the sum of the examples' losses
---@field lr number?
---@field streams shears.RandomStates the RNG states at the start of the epoch

---The progress of a run. Its fields are part of the checkpoint format.
---@class shears.TrainProgress
---@field step integer
---@field history shears.TrainMetrics[]
---@field epoch shears.TrainEpoch?
---@field batches_per_epoch integer?
---@field math_random_state string? when the checkpoint was saved
---@field first_structure integer? a hash of the initial structure of the run's objects
---@field first_options shears.OptionValues? when the run began; absent from the checkpoints of release 0.1
---@field saved_options shears.OptionValues? when the checkpoint was saved

---The options with their defaults.
---@class shears.TrainRun: shears.TrainOptions
---@field data shears.Loader
---@field loss shears.Loss
---@field optimizer shears.Optimizer
---@field epochs integer
---@field progress shears.TrainProgress
---@field transaction shears.BatchTransaction
---@field has_default_optimizer boolean?
---@field has_callback boolean whether user code may change the model during the run
---@field stopped boolean?
---@field warned table<shears.Tensor, boolean>

local OPTIONS = {
  { "model", "module" },
  { "data", "any" },
  { "batch_size", "size?" },
  { "epochs", "count", 1 },
  { "loss", "function?" },
  { "optimizer", "table?" },
  { "scheduler", "table?" },
  { "scheduler_every", "string?" },
  { "pruner", "table?" },
  { "clip_grad_norm", "nonnegative?" },
  { "clip_grad_value", "nonnegative?" },
  { "on_step", "function?" },
  { "on_epoch", "function?" },
  { "checkpoint", "string?" },
  { "checkpoint_every", "size?" },
}

---@param scheduler any
---@return boolean
local function needs_metric(scheduler)
  return class.is_instance(scheduler, optim.lr_scheduler.ReduceLROnPlateau)
end

---@param optimizer shears.Optimizer
---@return shears.Tensor[]
local function list_parameters(optimizer)
  local parameters = {}
  for _, group in ipairs(optimizer.param_groups) do
    arrays.extend(parameters, group.params)
  end
  return parameters
end

---Raises if a plain table of `model` holds a parameter that needs training.
---@param model shears.Module
---@param is_untrained (fun(parameter: shears.Tensor): boolean)?
local function check_registered(model, is_untrained)
  local field = unregistered.find_field(model, is_untrained)
  if field then
    errors.fail("train: " .. unregistered.MESSAGE, field)
  end
end

---@param options shears.TrainOptions
---@return shears.TrainRun
local function create_run(options)
  local run = arguments.parse_options("train", options, OPTIONS)
  run.loss, run.warned = batches.resolve_loss("train", run.loss), {}
  run.has_callback = (run.on_step or run.on_epoch) ~= nil
  for _, key in ipairs { "scheduler", "pruner" } do
    checks.reject_class("train: " .. key, run[key])
    if run[key] and not run[key].step then
      errors.raise_expected("train: " .. key, "an object with a step method", run[key])
    end
  end
  if run.checkpoint_every and not run.checkpoint then
    errors.fail "train: checkpoint_every requires the option checkpoint"
  elseif run.scheduler_every and not run.scheduler then
    errors.fail "train: scheduler_every requires the option scheduler"
  end
  run.data = batches.create_loader("train", run, 128, true)
  run.progress = { step = 0, history = {}, batches_per_epoch = batches.get_count(run.data) }
  if run.scheduler then
    run.optimizer = run.optimizer or run.scheduler.optimizer
    run.scheduler_every = run.scheduler_every or needs_metric(run.scheduler) and "epoch" or "step"
    arguments.check("train: scheduler_every", run.scheduler_every, { "step", "epoch" })
    if run.scheduler.optimizer and run.scheduler.optimizer ~= run.optimizer then
      errors.fail "train: the scheduler belongs to another optimizer"
    end
  end
  if not run.optimizer then
    local parameters = run.model:parameters()
    if not parameters[1] then
      check_registered(run.model)
    end
    run.optimizer, run.has_default_optimizer = optim.Adam(parameters), true
  end
  checks.check_instance("train: optimizer", run.optimizer, optim.Optimizer, "an optimizer")
  return run
end

---@param run shears.TrainRun
---@param interval "step"|"epoch"
---@param loss number
local function step_scheduler(run, interval, loss)
  if run.scheduler and run.scheduler_every == interval then
    run.scheduler:step(needs_metric(run.scheduler) and loss or nil)
  end
end

---Raises if the run would skip the parameters in a plain table, or would train nothing.
---@param run shears.TrainRun
local function check_gradients(run)
  local parameters = list_parameters(run.optimizer)
  local is_trained = arrays.to_set(parameters)
  check_registered(run.model, function(parameter)
    return core.has_gradient(parameter) and not is_trained[parameter]
  end)
  for _, parameter in ipairs(parameters) do
    if parameter.grad then
      return
    end
  end
  errors.fail "train: none of the optimizer's parameters has a gradient; was it created for another model?"
end

---Runs the forward pass, the backward pass and the optimizer. On an error, no statistic has seen the batch.
---@param run shears.TrainRun
---@param epoch integer
---@param batch shears.Batch
---@return number loss
local function update_parameters(run, epoch, batch)
  local optimizer, step = run.optimizer, run.progress.step + 1
  local transaction <close> = run.transaction:begin()
  local loss = run.loss(run.model(table.unpack(batch.inputs)), batch.target)
  local value = batches.get_loss_value("train", loss)
  if not checks.is_finite(value) then
    local message = "train: the loss is %s at step %d, in epoch %d; check the data, or reduce lr"
    errors.fail(message, value ~= value and "NaN" or "infinite", step, epoch)
  end

  optimizer:zero_grad()
  loss:backward()
  if step == 1 then
    check_gradients(run)
  end
  if run.clip_grad_value then
    clipping.clip_grad_value_(list_parameters(optimizer), run.clip_grad_value)
  end
  if run.clip_grad_norm then
    clipping.clip_grad_norm_(list_parameters(optimizer), run.clip_grad_norm)
  end
  if optimizer.step ~= optim.Optimizer.step then
    optimizer:step() -- an override
  else
    local rejected = optimizer:try_step()
    if rejected then
      parameter_owners.record_elements(run.model:parameters())
      local reason = nonfinite.describe_rejection(optimizer, rejected)
      errors.fail("train: at step %d, in epoch %d, %s", step, epoch, reason)
    end
  end
  transaction:commit()
  return value
end

---@param run shears.TrainRun
---@param epoch integer
---@param batch shears.Batch
---@return shears.TrainMetrics
local function train_step(run, epoch, batch)
  local step, value = run.progress.step + 1, update_parameters(run, epoch, batch)
  local metrics = { epoch = epoch, step = step, loss = value, lr = run.optimizer.param_groups[1].lr }
  run.progress.step = step
  if run.pruner then
    run.pruner:step()
  end
  step_scheduler(run, "step", value)
  return metrics
end

---Saves the checkpoint if `is_due` or after an interrupt. After an interrupt, it then raises "interrupted".
---@param run shears.TrainRun
---@param is_due boolean?
local function save_if_due(run, is_due)
  local interrupted = run.checkpoint and core.consume_interrupt()
  if run.checkpoint and (is_due or interrupted) then
    checkpointing.save(run)
  end
  if interrupted then
    error(("interrupted; saved %s after step %d"):format(run.checkpoint, run.progress.step), 0)
  end
end

---Returns an iterator over the rest of the current epoch. A resumed epoch replays its shuffle, and skips the
---completed batches.
---@param run shears.TrainRun
---@return fun(): shears.Batch?
local function iterate_remaining_batches(run)
  local epoch, rng_states = run.progress.epoch, checkpointing.get_rng_states(run)
  if not epoch then
    run.progress.epoch = { batches = 0, examples = 0, total = 0, streams = rng_states }
    run.model:train()
    if run.has_default_optimizer and run.has_callback then
      run.optimizer:refresh(run.model) -- a callback may have added a link
    end
    return batches.iterate(run.data)
  end
  checkpointing.set_rng_states(run, epoch.streams)
  local next_batch = batches.iterate(run.data)
  for _ = 1, epoch.batches do
    next_batch()
  end
  checkpointing.set_rng_states(run, rng_states)
  return next_batch
end

---@param run shears.TrainRun
---@param epoch_index integer
---@param bar shears.Progress
---@return shears.TrainMetrics
local function train_epoch(run, epoch_index, bar)
  local next_batch = iterate_remaining_batches(run)
  local epoch = run.progress.epoch --[[@as shears.TrainEpoch]]
  if run.has_callback or not run.transaction then
    run.transaction = batch_transaction.new(run.model)
  end
  for batch in next_batch do
    local metrics = train_step(run, epoch_index, batch)
    epoch.batches, epoch.examples = epoch.batches + 1, epoch.examples + batch.size
    epoch.total, epoch.lr = epoch.total + metrics.loss * batch.size, metrics.lr
    if epoch.batches == 1 then
      warnings.check_links(run)
    end
    local mean_loss = epoch.total / epoch.examples
    bar:update(metrics.step, ("epoch %d/%d, loss %.4g"):format(epoch_index, run.epochs, mean_loss))
    run.stopped = run.on_step and run.on_step(metrics) == "stop"
    save_if_due(run, run.stopped or run.checkpoint_every and run.progress.step % run.checkpoint_every == 0)
    if run.stopped then
      break
    end
  end
  if epoch.examples == 0 then
    errors.fail "train: the data has no batches"
  end
  if run.on_step then
    warnings.check_links(run) -- it may have added a link
  end
  return { epoch = epoch_index, step = run.progress.step, loss = epoch.total / epoch.examples, lr = epoch.lr }
end

---@param run shears.TrainRun
local function train_epochs(run)
  local _ <close> = evaluation.pause()
  local _ <close> = mode_guards.save_modes(run.model)
  if run.checkpoint then
    checkpointing.resume(run)
  end
  local _ <close> = run.checkpoint and scope_guard.new(function()
    edited_options.record_end(run)
  end)
  local _ <close> = run.checkpoint and checkpointing.defer_interrupts()
  local history, batch_count = run.progress.history, run.progress.batches_per_epoch
  local bar <close> = progress.start("training", batch_count and batch_count * run.epochs, run.progress.step)
  while #history < run.epochs and not run.stopped do
    local metrics = train_epoch(run, #history + 1, bar)
    history[#history + 1] = metrics
    if not run.stopped then
      run.progress.epoch = nil
      step_scheduler(run, "epoch", metrics.loss)
      run.stopped = run.on_epoch and run.on_epoch(metrics) == "stop"
      save_if_due(run, true)
    end
  end
end

---Trains a model, and steps its scheduler and its pruner. With `checkpoint`, a resumed run is bit-identical.
---@param options shears.TrainOptions
---@return shears.TrainMetrics[] history one entry per epoch
return function(options)
  local run = create_run(options)
  warnings.check_targets(run)
  train_epochs(run)
  warnings.check_schedules(run)
  return run.progress.history
end
