-- The training loop of a distillation, with or without gradual pruning, and its step budget.
local BatchSampler = require "shears.distill.batch_sampler"
local Pruner = require "shears.pruner"
local autograd = require "shears.tensor.autograd"
local copy_data = require "shears.base.copy_data"
local core = require "shears.core"
local evaluation = require "shears.module.evaluation"
local maps = require "shears.base.maps"
local mode_guards = require "shears.module.mode_guards"
local one_shot = require "shears.distill.one_shot"
local optim = require "shears.optim"
local progress = require "shears.base.progress"
local snapshot = require "shears.distill.snapshot"
local sparsity_schedules = require "shears.pruner.sparsity_schedules"

local trainer = {}

---@class shears.distill.Settings
---@field steps integer
---@field batch_size integer rows, or for a recurrent model sequences
---@field window integer steps that a gradient flows through
---@field noise number
---@field lr number?

---A tensor to train.
---@class shears.distill.Parameter
---@field tensor shears.Tensor
---@field lr_scale number below 1 for a matrix of unusually small weights
---@field zeros shears.Tensor? bool: the elements that stay zero

---@class shears.distill.Run: shears.distill.Settings
---@field teacher shears.distill.Teacher
---@field student shears.Module
---@field parameters shears.distill.Parameter[]
---@field journal shears.distill.Journal
---@field config table? a Pruner's options, for gradual pruning
---@field initial_fraction number? of each sparsity, which the student has reached already

local RAMP_FRACTION, MASK_UPDATE_COUNT = 0.6, 60 -- the updates cover this fraction of the steps
local WARMUP_FRACTION, DECAY_FRACTION = 0.02, 0.4 -- of the steps; the learning rate starts and ends at 0
local MAX_SKIPPED_STEPS = 5 -- in a row, with a loss that is not finite

-- Work is counted, never timed, so that a seed gives the same result under any load. Its unit is a multiply-add
-- of the forward pass.
local WORK_BUDGET = 1.6e11
local OPERATOR_WORK = 1e5
local MIN_STEPS, MAX_STEPS = 200, 3000
local SEQUENCE_COUNT, MIN_WINDOW, MAX_WINDOW = 32, 4, 12

---Applies the defaults, which depend on the model's cost.
---@param teacher shears.distill.Teacher
---@param options table
---@return shears.distill.Settings
function trainer.resolve_settings(teacher, options)
  local stats, is_recurrent = teacher.stats, teacher.signature.is_recurrent
  local batch_size = options.batch_size
    or math.min(teacher:get_batch_size(), is_recurrent and SEQUENCE_COUNT or math.huge)
  local call_work = batch_size * stats.multiply_adds + stats.operator_count * OPERATOR_WORK
  local affordable_window = math.floor(WORK_BUDGET / MIN_STEPS / math.max(call_work, 1))
  local window = is_recurrent
      and (options.window or math.max(math.min(affordable_window, MAX_WINDOW), MIN_WINDOW))
    or 1
  local step_work = window * call_work
  local steps = options.steps or math.max(math.min(math.floor(WORK_BUDGET / step_work), MAX_STEPS), MIN_STEPS)
  local noise = options.noise or teacher.NOISE
  return { steps = steps, batch_size = batch_size, window = window, noise = noise, lr = options.lr }
end

---A Pruner's options, with a cubic ramp up to each sparsity that is a plain number.
---@param config table
---@param run shears.distill.Run
---@return table
local function add_ramps(config, run)
  local every = math.max(math.floor(run.steps * RAMP_FRACTION / MASK_UPDATE_COUNT), 1)
  local finish, options = math.floor(run.steps * RAMP_FRACTION) // every * every, maps.merge({}, config)
  if type(config.sparsity) == "number" and finish > 0 then
    local from = config.sparsity * (run.initial_fraction or 0)
    options.sparsity =
      sparsity_schedules.cubic { from = from, to = config.sparsity, finish = finish, every = every }
  end
  options.groups = config.groups and {}
  for i, group in ipairs(config.groups or {}) do
    options.groups[i] = add_ramps(group, run)
  end
  return options
end

---@param run shears.distill.Run
---@return shears.Optimizer
local function create_optimizer(run)
  local groups = {}
  for i, parameter in ipairs(run.parameters) do
    groups[i] = { params = { parameter.tensor } }
  end
  return optim.Adam(groups)
end

---Updates the parameters from their gradients. An element of a gradient that is not finite, as that of a square
---root at 0, counts as 0.
---@param run shears.distill.Run
---@param optimizer shears.Optimizer
---@param step integer
local function update_parameters(run, optimizer, step)
  local steps = run.steps
  local lr = run.lr
    * math.min(step / (WARMUP_FRACTION * steps + 1), (steps - step + 1) / (DECAY_FRACTION * steps), 1)
  for i, parameter in ipairs(run.parameters) do
    optimizer.param_groups[i].lr = lr * parameter.lr_scale
    if parameter.zeros and parameter.tensor.grad then
      parameter.tensor.grad:masked_fill_(parameter.zeros, 0)
    end
  end
  local rejected = optimizer:try_step()
  if rejected then
    for _, tensor in ipairs(rejected) do
      tensor.grad = tensor.grad:nan_to_num(0, 0, 0)
    end
    optimizer:try_step()
  end
end

---Trains `run.student` in place.
---@param run shears.distill.Run with `lr` set
---@param label string for the progress bar
---@param saved table? the progress that an interrupted call saved in the journal
---@return boolean converged
function trainer.train(run, label, saved)
  local student, scorer = run.student, run.teacher:get_scorer()
  local _ <close> = mode_guards.enter_eval_mode(student)
  local _ <close> = mode_guards.enter_eval_mode(run.teacher.model)
  local _ <close> = evaluation.pause()
  local _ <close> = autograd.enable_grad()
  local _ <close> = run.teacher:simulate_precision(student)
  if saved then
    snapshot.restore(student, saved.snapshot)
  end
  local options = run.config and maps.merge({ criterion = "taylor" }, add_ramps(run.config, run))
  local pruner, optimizer = options and Pruner(student, options), create_optimizer(run)
  local _ <close> = one_shot.guard_hooks(pruner)
  local sampler, state = BatchSampler.new(run.teacher, run), { step = 0, skipped_count = 0 }
  if saved then
    state, sampler.sequences = copy_data(saved.state), copy_data(saved.sequences)
    optimizer:load_state_dict(saved.optimizer)
    if pruner then
      pruner:load_state_dict(saved.pruner)
    end
    core.set_rng_state(saved.random_state)
  end
  local function get_progress()
    return {
      snapshot = snapshot.save(student),
      state = copy_data(state),
      sequences = copy_data(sampler.sequences),
      optimizer = copy_data(optimizer:state_dict()),
      pruner = pruner and pruner:state_dict(),
      random_state = core.get_rng_state(),
    }
  end

  local task <close> = progress.start(label, run.steps, state.step)
  while state.step < run.steps and state.skipped_count < MAX_SKIPPED_STEPS do
    state.step = state.step + 1
    local loss = scorer:compute_loss(sampler:sample(student))
    local value = loss:item()
    if value < math.huge and loss.requires_grad then
      loss:backward()
      update_parameters(run, optimizer, state.step)
      state.skipped_count = 0
    else
      state.skipped_count = state.skipped_count + 1
    end
    if pruner and state.skipped_count == 0 then
      pruner:step()
    end
    optimizer:zero_grad()
    task:update(state.step, ("loss %.3g"):format(value))
    run.journal:save_progress(get_progress)
  end
  if state.skipped_count >= math.min(MAX_SKIPPED_STEPS, run.steps) then
    return false
  elseif pruner then
    pruner:finish()
  end
  return true
end

return trainer
