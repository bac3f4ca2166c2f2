-- `sh.Search`: the driver of `shears prune`, around its recipe's pruning function. It proposes sparsity
-- configurations, measures and checks the candidates, and writes the selected one.
local LatencyBenchmark = require "shears.distill.latency"
local Pruner = require "shears.pruner"
local arguments = require "shears.base.arguments"
local check_command = require "shears.search.check_command"
local core = require "shears.core"
local create_report = require "shears.search.summary"
local deepcopy = require("shears.serialize").deepcopy
local early_exit = require "shears.base.early_exit"
local errors = require "shears.base.errors"
local files = require "shears.files"
local goals = require "shears.search.goals"
local int8_layers = require "shears.search.int8_layers"
local maps = require "shears.base.maps"
local model_file = require "shears.search.model_file"
local open_journal = require "shears.search.checkpoint"
local output_file = require "shears.search.output_file"
local outputs = require "shears.files.outputs"
local run = require "shears.graph.run"
local sanitize = require("shears.report.number_format").sanitize
local scope_guard = require "shears.base.scope_guard"
local search_options = require "shears.search.options"
local sparsity_allocation = require "shears.distill.sparsity_allocation"
local static_scales = require "shears.distill.static_scales"
local target_selection = require "shears.mask.target_selection"
local trainer = require "shears.distill.trainer"

local NO_DATA_WARNING = "without --calibration, weights are pruned by magnitude with no recovery: above about "
  .. "50% sparsity, that usually ruins a model"

---@class shears.search.SparsityConfig
---@field pattern string
---@field options table a Pruner's
---@field penalty number? the predicted error term

---@class shears.search.Candidate
---@field model any
---@field pattern string?
---@field sparsity number? the fraction of the selected weights that are zero or removed
---@field error number? of the worst output
---@field speedup number?
---@field steps integer?
---@field precision shears.Precision?
---@field passed boolean? the check

---The driver of `shears prune`, which calls its recipe's pruning function.
---@class shears.Search
---@field options shears.SearchOptions Internal
---@field goal string Internal
---@field format shears.Format Internal: that of the output
---@field dense any Internal: the model or the table of tensors, as it was read
---@field input_paths string[] Internal: the files that it was read from
---@field selection shears.distill.Selection Internal
---@field teacher shears.distill.Teacher Internal: nil where there is no model that can be run
---@field bench shears.distill.LatencyBenchmark? Internal
---@field journal shears.distill.Journal Internal
---@field candidates shears.search.Candidate[] Internal
---@field input_options table Internal: those of `sh.distill` that describe the inputs and outputs
---@field shape table[]? Internal
---@field save_options table Internal: for a table of tensors
---@field unchanged {name: string, reason: string}[]? Internal: the tensors of a table that are not weights
---@field check shears.search.Command? Internal
---@field is_dense_passing boolean? Internal: whether the dense model passes the check
---@field unpruned shears.search.Candidate? Internal: the dense model in int8, untrained
---@field notes string[] Internal
---@field warnings string[] Internal
---@field private render string?
---@field private prune function
---@field private shortfall string?
local Search = {}
Search.__index = Search

---Internal: whether a candidate's speed-up would hold for the file that is written.
---@return boolean
function Search:can_optimize_speed()
  local keeps_speedup = self.format.name ~= "ONNX" or (self.options.pattern or "channel") == "channel"
  return keeps_speedup and self.bench ~= nil and self.bench.dense ~= nil
end

---Checks the flags of `shears prune`, and reads its files. Other keys of `options` are left to the recipe.
---@param options shears.SearchOptions
---@return shears.Search
local function new(options)
  local args, settings = search_options.read(options)
  local self = setmetatable(settings, Search) --[[@as shears.Search]]
  self.options, self.candidates = args, {}
  do
    local paths = { args.output }
    paths[#paths + 1] = args.report
    paths[#paths + 1] = args.checkpoint
    local _ <close> = outputs.reserve(paths)
    model_file.read(self)
  end
  self.journal = open_journal(options, self.format, self.input_paths)
  self.bench = self.teacher and model_file.create_benchmark(self)
  if args.speedup and not self:can_optimize_speed() then
    early_exit.fail_usage(
      "--speedup: in an ONNX file only --pattern channel reduces latency; write a .plan to use sparsity"
    )
  elseif self.journal.is_resumed then
    table.insert(self.notes, "resumed from " .. args.checkpoint)
  end
  for _, warning in ipairs(self.warnings) do
    warn(sanitize(warning)) -- concerns the files, so it has no source location
  end
  return self
end

---Internal: the configuration for a total sparsity.
---@param sparsity number
---@return shears.search.SparsityConfig
function Search:configure_sparsity(sparsity)
  local output_layers = self.teacher and self.teacher.stats.output_layers or {}
  if not self.teacher and arguments.is_module(self.dense) then
    local targets = target_selection.select_targets(self.dense, {}, "prune")
    output_layers[targets[#targets].name] = true
  end
  local request = maps.union { self.selection, { sparsity = sparsity, pattern = self.options.pattern } }
  local options = sparsity_allocation.allocate(self.dense, output_layers, request)
  options.example = self.teacher and self.teacher.signature:get_example()
  maps.merge(options, self.bench and self.bench.channel_options or {})
  options.criterion = sparsity == 0 and "magnitude" or nil -- the cheapest, since nothing is ranked
  return { pattern = options.pattern, options = options }
end

---@param model any
---@return integer nonzero_count of the selected weights
---@return integer size
---@private
function Search:count_weights(model)
  local nonzero_count, size = 0, 0
  for _, target in
    ipairs(target_selection.select_targets(model, { include = self.selection.include }, "prune"))
  do
    local weight = target.weight
    nonzero_count, size = nonzero_count + weight:count_nonzero():item(), size + weight:numel()
  end
  return nonzero_count, size
end

---@param model any
---@param config shears.search.SparsityConfig that it was pruned by
---@return shears.search.Candidate
---@private
function Search:create_candidate(model, config)
  local kept_count
  if config.pattern == "channel" then -- a masked channel that could not be removed gains nothing
    local bench = assert(self.bench)
    kept_count = select(2, self:count_weights((bench:narrow_state(bench:shrink(model)))))
  end
  local sparsity = 1 - (kept_count or self:count_weights(model)) / select(2, self:count_weights(self.dense))
  return { model = model, pattern = config.pattern, sparsity = sparsity }
end

---Internal: prunes a copy by magnitude, which shows with no training how many weights `config` removes.
---@param config shears.search.SparsityConfig
---@return shears.search.Candidate
function Search:preview_config(config)
  local model = deepcopy(self.dense)
  Pruner(model, config.options):finish()
  return self:create_candidate(model, config)
end

---Internal: prunes a copy of the dense model according to `config`, and measures it.
---@param config shears.search.SparsityConfig
---@param step_fraction number? of the default number of distillation steps; with 0, the copy is not pruned either
---@return shears.search.Candidate
function Search:evaluate_config(config, step_fraction)
  local teacher, bench, attempt = self.teacher, self.bench, maps.merge({}, self.input_options)
  attempt.prune, attempt.precision, attempt.quiet =
    config.options, teacher and teacher.options.precision, true
  if config.options.sparsity ~= 0 and int8_layers.is_refinable(bench) then
    attempt.precision = int8_layers.refine(assert(bench), self:preview_config(config).model)
  end
  if attempt.data then
    attempt.steps = math.ceil(trainer.resolve_settings(teacher, self.options).steps * (step_fraction or 1))
    attempt.noise, attempt.lr, attempt.journal = self.options.noise, self.options.lr, self.journal
  end
  local candidate = self.journal:run_stage(function()
    local model = deepcopy(self.dense)
    if step_fraction ~= 0 then
      self.prune(model, attempt)
    end
    local result = self:create_candidate(model, config)
    result.steps, result.precision = attempt.steps, attempt.precision
    if bench and bench.static_layers then
      result.model = static_scales.quantize(teacher, model, bench.static_layers)
    end
    return result
  end)
  candidate = maps.merge({}, candidate)
  if candidate.precision then
    teacher:set_precision(candidate.model, candidate.precision)
  end
  local plan = bench and bench.dense and bench:compile(candidate.model)
  if attempt.data then
    candidate.error = self.journal:run_stage(function()
      local is_rounded = plan and candidate.precision -- then only the plan shows the exact error
      return (
        is_rounded and output_file.measure_plan(assert(plan), candidate.model, teacher)
        or teacher:measure(candidate.model)
      ).error
    end)
  end
  if bench and plan then
    candidate.speedup = bench:measure_speedups({ plan }, LatencyBenchmark.FINAL_ROUNDS)[1]
  end
  table.insert(self.candidates, candidate)
  return candidate
end

---@param model any
---@param path string
---@param format_name string
---@private
function Search:write_model(model, path, format_name)
  if format_name == "plan" then
    local plan = assert(self.bench):compile(model, { max_batch = self.options.max_batch })
    if self.teacher.logs then
      output_file.verify_plan(plan, model, self.teacher)
    end
    files.save(plan, path)
  elseif format_name == "ONNX" then
    output_file.write_onnx(model, path, self.teacher)
  else
    files.save(model, path, self.save_options)
  end
end

---Internal: runs the user's check, if there is one.
---@param candidate shears.search.Candidate
---@return boolean passed
---@return string? reason for a failure
function Search:passes_check(candidate)
  if not self.check or candidate.passed then
    return true
  end
  local function create_writer(extension, format_name)
    return {
      extension = extension,
      write = function(path)
        self:write_model(candidate.model, path, format_name)
      end,
    }
  end
  local writers = { ["{}"] = create_writer(".onnx", "ONNX"), ["{plan}"] = create_writer(".plan", "plan") }
  local outcome = self.journal:run_stage(function()
    return { check_command.run(self.check, writers, self.options.command_timeout) }
  end)
  candidate.passed = outcome[1]
  return outcome[1], outcome[2]
end

---Internal: as in "70.0% sparsity, 2.10x as fast, error 0.067".
---@param candidate shears.search.Candidate
---@return string
function Search:describe(candidate)
  local parts = { ("%.1f%% sparsity"):format(100 * candidate.sparsity) }
  parts[#parts + 1] = candidate.speedup and ("%.2fx as fast"):format(candidate.speedup)
  parts[#parts + 1] = candidate.error and ("error %.3g"):format(candidate.error)
  return table.concat(parts, ", ")
end

---The first stage: selects the int8 layers and the type of their scales. For a goal of speed, it also evaluates the
---dense model with them, and withdraws each selection that makes the check fail.
---@private
function Search:quantize()
  local bench, is_automatic = self.bench, not self.options.precision and self.goal ~= "sparsity"
  if not bench or self.format.name ~= "plan" then
    return
  end
  local options = self.teacher.options
  bench.selected_precision = is_automatic and int8_layers.select(self) or nil
  options.precision = bench.selected_precision or self.options.precision
  if not options.precision or options.precision == "float32" then
    return
  end
  bench.static_layers = int8_layers.select_static(self)
  while options.precision and self.goal ~= "sparsity" and not self.unpruned do
    local candidate = self:evaluate_config(self:configure_sparsity(0), 0)
    local is_exported, passed = run.try_call(self.passes_check, self, candidate) -- the rounding may have no ONNX form
    if is_exported and (passed or not self.is_dense_passing) or not (bench.static_layers or is_automatic) then
      self.unpruned = candidate
    elseif bench.static_layers then
      bench.static_layers = nil
    else
      options.precision, bench.selected_precision = nil, nil
    end
  end
  if bench.static_layers then
    table.insert(self.notes, "the convolutions have static activation scales, calibrated on the log")
  end
end

---@return shears.search.Candidate? selected
---@return string? shortfall
---@private
function Search:select_candidate()
  local _ <close> = scope_guard.new(function()
    self.journal:save()
  end)
  local reason
  self.is_dense_passing, reason = self:passes_check { model = self.dense }
  if not self.is_dense_passing then
    table.insert(self.warnings, ("--check fails for the dense model: it %s"):format(reason))
    warn(self.warnings[#self.warnings])
  end
  self:quantize()
  local selected, shortfall = goals[self.goal](self)
  local bound = self.options.max_error
  if selected and bound and selected.error > bound and self.goal ~= "max_error" then
    return nil, ("--max-error %g is exceeded at %s"):format(bound, self:describe(selected))
  end
  return selected, shortfall
end

---@param method string
---@param receiver any
local function check_receiver(method, receiver)
  if getmetatable(receiver) ~= Search then
    errors.raise_expected(method, "its object first (methods are called with a colon)", receiver)
  end
end

---Searches for a model that meets the goal, and writes it and the report. `prune(model, attempt)` prunes a fresh
---copy in place: `attempt` has the options for `sh.distill`, and `attempt.prune` those for a Pruner.
---@param prune fun(model: any, attempt: shears.DistillOptions)
---@return shears.Report
function Search:run(prune)
  check_receiver("run", self)
  self.prune = arguments.check("Search: run", prune, "function")
  local options, selected, shortfall = self.options, self:select_candidate()
  local subject = { model = (self.candidates[#self.candidates] or { model = self.dense }).model }
  if selected then
    if not options.calibration and selected ~= self.unpruned and selected.sparsity > 0 then
      table.insert(self.warnings, NO_DATA_WARNING)
      warn(NO_DATA_WARNING)
    end
    self:write_model(selected.model, options.output, self.format.name)
    subject = output_file.reopen(options.output, self.format, selected.model, self.teacher)
    subject.model = subject.plan and assert(self.bench):narrow_state(subject.model) or subject.model
  end
  local report = create_report(self, subject, selected, shortfall)
  self.shortfall = report.goal.shortfall
  if options.report then
    core.write_bytes(options.report, report[self.render](report) .. "\n")
  end
  return report
end

---Ends the recipe with status 1, and reports the best result, if the goal was not met.
function Search:conclude()
  check_receiver("conclude", self)
  if self.shortfall then
    early_exit.fail(self.shortfall)
  end
end

return new
