-- The stages of a distillation: one-shot pruning, BatchNorm recalibration, and training. A stage's result is kept
-- only if it beats the best one so far on the held-out data, so a bad learning rate or a short run costs only time.
local core = require "shears.core"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local one_shot = require "shears.distill.one_shot"
local recalibrate = require "shears.distill.recalibration"
local resolve_options = require "shears.pruner.resolve_options"
local shrink_model = require "shears.shrink.shrink_model"
local snapshot = require "shears.distill.snapshot"
local trainer = require "shears.distill.trainer"
local try = require "shears.base.try"

---@class shears.distill.Result
---@field stage "one_shot"|"distillation"
---@field snapshot shears.distill.Snapshot
---@field score shears.distill.Score
---@field lr number?

---@class shears.distill.Job: shears.distill.Run
---@field stats shears.distill.ModelStats the student's
---@field is_frozen table<string, boolean> by the name of a parameter
---@field weight_scale number the root mean square of a typical matrix
---@field initial shears.distill.Snapshot
---@field undo_log shears.ScopeGuard reverts a removal of channels
---@field refresh_parameters fun() sets `parameters` and `weight_scale` from the student

local GRADUAL_ROWS = 5e4 -- with fewer training rows in all, the masks of one shot are better than gradual ones
-- Gradual pruning starts from one shot at this fraction of the sparsity: a student that equals its teacher has no
-- gradient to rank the weights by.
local INITIAL_FRACTION = 0.2
local GRADUAL_LR, FINE_TUNING_LR = 0.02, 0.004 -- where the search starts, relative to `weight_scale`
local LR_FACTOR, MAX_TRIALS = 2.5, 8
local TRIAL_FRACTION, MIN_TRIAL_STEPS = 0.05, 4

---Whether only training can prune as `config` says: it has a schedule, regrowth or a criterion with gradients.
---@param config table
---@return boolean
local function needs_training(config)
  for _, group in ipairs { config, table.unpack(config.groups or {}) } do
    local criterion = group.criterion and resolve_options.check_criterion(group.criterion, "distill")
    local has_schedule = group.sparsity and type(group.sparsity) ~= "number"
    if has_schedule or group.regrow or criterion and resolve_options.needs_gradient(criterion) then
      return true
    end
  end
  return false
end

---@param result shears.distill.Result?
---@param best shears.distill.Result
---@return shears.distill.Result
local function select_better(result, best)
  if result and result.score.error <= best.score.error and result.score.loss < best.score.loss then
    return result
  end
  return best
end

---@param job shears.distill.Job
---@param stage "one_shot"|"distillation"
---@param lr number?
---@return shears.distill.Result
local function create_result(job, stage, lr)
  return {
    stage = stage,
    snapshot = snapshot.save(job.student),
    score = job.teacher:measure(job.student),
    lr = lr,
  }
end

---@param job shears.distill.Job
---@return shears.distill.Result
local function prune_in_one_shot(job)
  return job.journal:run_stage(function()
    if job.config then
      one_shot.prune(job.teacher, job.student, job.stats, job.config, 1)
    end
    local result = create_result(job, "one_shot")
    -- This fails, and changes nothing, if a BatchNorm gets single rows.
    local is_recalibrated, layer_count = try(recalibrate, job.teacher, job.student, job.is_frozen)
    return select_better(
      is_recalibrated and layer_count > 0 and create_result(job, "one_shot") or nil,
      result
    )
  end)
end

---Hill-climbs from `lr`, upwards or else downwards, while the held-out loss after a short run decreases. All
---trials get the same batches.
---@param job shears.distill.Job
---@param start shears.distill.Snapshot
---@param lr number
---@return number
local function find_learning_rate(job, start, lr)
  local teacher, random_state = job.teacher, core.get_rng_state()
  local test_set = teacher:label(teacher:sample_logs(teacher.held_out))
  local steps = math.min(math.max(math.ceil(job.steps * TRIAL_FRACTION), MIN_TRIAL_STEPS), job.steps)
  local function run_trial(trial_lr)
    return job.journal:run_stage(function(saved)
      snapshot.restore(job.student, start)
      local trial = maps.union { job, { steps = steps, lr = trial_lr } }
      local has_converged = trainer.train(trial, ("trying the rate %.2g"):format(trial_lr), saved)
      core.set_rng_state(random_state)
      return has_converged and teacher:measure(job.student, test_set).loss or math.huge
    end)
  end
  local min_loss, factor = run_trial(lr), LR_FACTOR
  for count = 2, MAX_TRIALS do
    local loss = run_trial(lr * factor)
    if loss < min_loss or (min_loss == math.huge and factor < 1) then
      lr, min_loss = lr * factor, loss
    elseif count == 2 then
      factor = 1 / factor
    else
      break
    end
  end
  return lr
end

---@param job shears.distill.Job
---@param start shears.distill.Snapshot
---@return shears.distill.Result? result nil if the run diverged
local function train(job, start)
  local initial_lr = job.weight_scale * (job.config and GRADUAL_LR or FINE_TUNING_LR)
  local run = maps.union { job, { lr = job.lr or find_learning_rate(job, start, initial_lr) } }
  return job.journal:run_stage(function(saved)
    snapshot.restore(job.student, start)
    return trainer.train(run, "distilling", saved) and create_result(job, "distillation", run.lr) or nil
  end)
end

---@param job shears.distill.Job
---@return shears.distill.Result?
local function prune_gradually(job)
  local start = job.journal:run_stage(function()
    snapshot.restore(job.student, job.initial)
    one_shot.prune(job.teacher, job.student, job.stats, job.config, INITIAL_FRACTION)
    return snapshot.save(job.student)
  end)
  return train(maps.union { job, { initial_fraction = INITIAL_FRACTION } }, start)
end

---Whether training will repair the removal of channels that enter a statistic, as under a LayerNorm.
---@param job shears.distill.Job
---@return boolean
local function can_approximate(job)
  local config = job.config or { approximate = false }
  for _, group in ipairs { config, table.unpack(config.groups or {}) } do
    if group.pattern == "channel" then
      return job.steps > 0 and config.approximate ~= false
    end
  end
  return false
end

---Masked channels would still count in a statistic, so if some do, all are removed before the training.
---@param job shears.distill.Job
---@param masked shears.distill.Result
---@return boolean is_removed
local function remove_approximately(job, masked)
  snapshot.restore(job.student, masked.snapshot)
  local options = { example = job.config.example, approximate = true, skips_exact = true }
  return shrink_model(job.student, options, {}, job.undo_log) ~= nil
end

---Leaves `job.student` in an unspecified state.
---@param job shears.distill.Job
---@return shears.distill.Result
return function(job)
  if job.steps > 0 and job.config and needs_training(job.config) then
    return train(job, job.initial)
      or errors.fail "distill: the loss became NaN or infinite, or has no gradient; reduce lr, or set steps = 0"
  end
  local is_approximate = can_approximate(job)
  job.config = is_approximate and maps.union { job.config, { approximate = true } } or job.config
  local baseline = prune_in_one_shot(job)
  if is_approximate and remove_approximately(job, baseline) then
    job.config = nil
    job.refresh_parameters()
    baseline = prune_in_one_shot(job)
  end
  if job.steps == 0 or baseline.score.loss == 0 or not job.parameters[1] then
    return baseline
  end
  local best = baseline
  if job.config and job.steps * job.batch_size * job.window >= GRADUAL_ROWS then
    best = select_better(prune_gradually(job), baseline)
  end
  if best == baseline then
    local fine_tuning = maps.merge({}, job)
    fine_tuning.config = nil
    best = select_better(train(fine_tuning, baseline.snapshot), baseline)
  end
  return best
end
