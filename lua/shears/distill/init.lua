-- `sh.distill` and `sh.recalibrate`: accuracy recovery after pruning, from unlabelled inputs.
local Journal = require "shears.distill.journal"
local Signature = require "shears.graph.signature"
local Teacher = require "shears.distill.teacher"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local compute_model_stats = require "shears.distill.model_stats"
local deepcopy = require("shears.serialize").deepcopy
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local precision = require "shears.compile.precision"
local recalibrate = require "shears.distill.recalibration"
local resolve_selection = require "shears.distill.selection"
local run_stages = require "shears.distill.stages"
local scope_guard = require "shears.base.scope_guard"
local slots = require "shears.module.slots"
local snapshot = require "shears.distill.snapshot"
local sparsity_allocation = require "shears.distill.sparsity_allocation"
local trainer = require "shears.distill.trainer"

local distill = {}

---A log of a model's inputs, and how they map to its arguments.
---@class shears.LogOptions
---@field data any a tensor of rows or of episodes, a table of one such per input, or an array of such tables
---@field example shears.Example? required if the data lacks some arguments, as for a Lua model with state
---@field input_names string[]? as for `sh.compile`
---@field output_names string[]? as for `sh.compile`
---@field batch_dims shears.BatchDims? as for `sh.compile`
---@field state (table<string, string>|false)? as for `sh.compile`; omitted pairs are inferred, unless it is false

---@class shears.DistillOptions: shears.LogOptions
---@field sparsity number? of all default targets together; the output layer stays dense
---@field pattern (string|shears.Pattern)? as for a Pruner; "unstructured" by default
---@field include shears.Selectors? as for a Pruner
---@field exclude shears.Selectors? as for a Pruner; these tensors are not trained either
---@field prune shears.PrunerOptions? replaces those four options; each sparsity that is a number becomes a ramp
---@field teacher shears.Module? a copy of the model by default; with one, pruning is optional
---@field steps integer? 3,000 by default, and down to 200 for large models; 0 prunes in one shot
---@field lr number? found by short trials by default
---@field noise number? on the inputs, in units of each feature's scale; 0.15 by default
---@field batch_size integer? 256 by default, 32 with state, and down to 8 for large models
---@field window integer? for a model with state, the steps that a gradient flows through; 12 by default, down to 4
---@field metric shears.MetricOption? inferred for each output by default
---@field precision shears.Precision? as for `sh.compile`: the model is trained and measured with that rounding
---@field journal shears.distill.Journal? Internal: saves the progress of `shears prune`
---@field quiet boolean? suppresses warnings about the data's coverage; false by default

local MAX_SCALE_RATIO = 2 -- a matrix whose weights are smaller than typical by more gets a lower learning rate

local DISTILL = {
  { "data", "any" },
  { "sparsity", "fraction?" },
  { "pattern", "any?" },
  { "include", "any?" },
  { "exclude", "any?" },
  { "prune", "table?" },
  { "teacher", "module?" },
  { "steps", "count?" },
  { "lr", "positive?" },
  { "noise", "nonnegative?" },
  { "batch_size", "size?" },
  { "window", "size?" },
  { "metric", "string|table?" },
  { "precision", "any?" },
  { "journal", "any?" },
  { "quiet", "boolean", false },
  table.unpack(Signature.OPTIONS),
}

---@param args table
local function check_pruning_options(args)
  local has_selection = args.pattern or args.include or args.exclude
  if args.prune and (args.sparsity or has_selection) then
    errors.fail "distill: with the option prune, set sparsity, pattern, include and exclude inside it"
  elseif has_selection and not args.sparsity then
    errors.fail "distill: pattern, include and exclude need a sparsity"
  elseif not (args.prune or args.sparsity or args.teacher or args.precision) then
    errors.fail "distill: expected a sparsity to prune to, a precision, or a teacher to learn from"
  end
end

---Returns a Pruner's options, if the model is to be pruned.
---@param job shears.distill.Job
---@param selection shears.distill.Selection
---@param args table
---@return table?
local function resolve_config(job, selection, args)
  local config = args.prune
  if args.sparsity then
    local options = maps.union { selection, { sparsity = args.sparsity, pattern = args.pattern } }
    config = sparsity_allocation.allocate(job.student, job.stats.output_layers, options)
  end
  local example = job.teacher.signature:get_example()
  return config and maps.union { { example = example }, config, { exclude = selection.exclude } }
end

---Lists the tensors to train, and freezes the others until `restore` is closed.
---@param job shears.distill.Job
---@param restore shears.ScopeGuard
---@return shears.distill.Parameter[]
---@return number weight_scale the median of the matrices' root mean squares
local function select_parameters(job, restore)
  for _, entry in ipairs(slots.list(job.student)) do
    for _, original in ipairs(job.is_frozen[entry.name] and entry.slot:get_originals() or {}) do
      restore:set(original, "requires_grad", false)
    end
  end
  local parameters, scales, sorted_scales = {}, {}, {}
  for _, tensor in ipairs(job.student:parameters()) do
    if tensor.requires_grad then
      local parameter, values = { tensor = tensor }, tensor:detach()
      local nonzero_count = values:dim() > 1 and values:count_nonzero():item() or 0
      if nonzero_count > 0 then
        scales[parameter] = values:norm():item() / math.sqrt(nonzero_count)
        sorted_scales[#sorted_scales + 1] = scales[parameter]
        local may_regrow = job.config and job.config.regrow
        parameter.zeros = nonzero_count < values:numel() and not may_regrow and values:eq(0) or nil
      end
      parameters[#parameters + 1] = parameter
    end
  end
  table.sort(sorted_scales)
  local median = sorted_scales[#sorted_scales // 2 + 1] or 1
  for _, parameter in ipairs(parameters) do
    parameter.lr_scale = math.min(MAX_SCALE_RATIO * (scales[parameter] or median) / median, 1)
  end
  return parameters, median
end

---@param model shears.Module
---@param teacher shears.Module
local function check_no_shared_parameters(model, teacher)
  local is_trained = arrays.to_set(model:parameters())
  for name, parameter in teacher:named_parameters() do
    if is_trained[parameter] then
      errors.fail("distill: the teacher shares %s with the model: omit teacher to use a copy", name)
    end
  end
end

---@param args table
---@param is_recurrent boolean
local function check_training_options(args, is_recurrent)
  for _, name in ipairs { "lr", "noise", "batch_size", "window" } do
    if args.steps == 0 and args[name] then
      errors.fail("distill: %s is a training option, but steps = 0 disables training", name)
    end
  end
  if args.window and not is_recurrent then
    errors.fail "distill: window is for a model with state, and no input of this one is fed by an output"
  end
end

---@class shears.DistillResult
---@field error number of the worst output, on held-out data
---@field metrics shears.report.Metric[] the error of each output
---@field stage "one_shot"|"distillation" the one whose result was kept
---@field steps integer the option, or its default
---@field lr number? of the training that was kept
---@field warnings string[] about the data

---Prunes a model in place, and trains it to reproduce the dense model's outputs on noisy inputs. The training is
---kept only if it beats pruning in one shot on held-out data. If the call fails, the model is unchanged.
---Channels that pass through a normalization are removed, and not only masked.
---@param model shears.Module
---@param options shears.DistillOptions
---@return shears.DistillResult
function distill.distill(model, options)
  arguments.check("distill: model", model, "module")
  local args = arguments.parse_options("distill", options, DISTILL)
  precision.check(args.precision, "distill")
  check_pruning_options(args)
  if args.teacher then
    check_no_shared_parameters(model, args.teacher)
  end
  local teacher = Teacher.new(args.teacher or deepcopy(model), args, "distill", true)
  check_training_options(args, teacher.signature.is_recurrent)
  local warnings = teacher:list_warnings()
  if not args.quiet then
    for _, warning in ipairs(warnings) do
      errors.warn("distill: %s", warning)
    end
  end

  local selection = resolve_selection(model, args.prune or args, "distill")
  local job = trainer.resolve_settings(teacher, args) --[[@as shears.distill.Job]]
  job.teacher, job.student, job.journal = teacher, model, args.journal or Journal.open()
  job.stats = args.teacher and compute_model_stats(model, teacher.signature) or teacher.stats
  job.config, job.is_frozen = resolve_config(job, selection, args), arrays.to_set(selection.exclude)
  teacher:get_held_out_set() -- raises for invalid data, before any work
  if
    job.steps > 0 and not teacher:create_noisy_test_set(teacher:sample_logs(teacher.held_out), job.noise)
  then
    job.noise = 0 -- it leaves the domain of the model, as of a logarithm
  end
  local restore <close> = scope_guard.new()
  function job.refresh_parameters()
    job.parameters, job.weight_scale = select_parameters(job, restore)
  end
  job.refresh_parameters()
  job.initial = snapshot.save(model)
  local rollback <close> = scope_guard.new(function()
    snapshot.restore(model, job.initial)
  end)
  job.undo_log = rollback
  local best = run_stages(job)
  snapshot.restore(model, best.snapshot)
  local result = { stage = best.stage, steps = job.steps, lr = best.lr, warnings = warnings }
  result.error, result.metrics = best.score.error, best.score.metrics
  rollback:cancel()
  return result
end

local RECALIBRATE = { { "data", "any" }, table.unpack(Signature.OPTIONS) }

---Replaces the running statistics of the model's BatchNorm layers by their means over the data.
---@param model shears.Module
---@param options shears.LogOptions
---@return integer count of those layers
function distill.recalibrate(model, options)
  local args = arguments.parse_options("recalibrate", options, RECALIBRATE)
  return recalibrate(Teacher.new(model, args, "recalibrate"), model, {})
end

return distill
