-- `sh.report`: the effect of pruning on a model's size, speed and outputs.
local LatencyBenchmark = require "shears.distill.latency"
local Signature = require "shears.graph.signature"
local Teacher = require "shears.distill.teacher"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local class = require "shears.base.class"
local errors = require "shears.base.errors"
local html = require "shears.report.html"
local json = require "shears.base.json"
local measure_output_error = require "shears.report.output_error"
local plans = require "shears.compile.plan"
local render_mask_image = require "shears.report.mask_image"
local target_selection = require "shears.mask.target_selection"
local text = require "shears.report.text"

local reports = {}

---A measurement of the baseline, if there is one, and of the model.
---@alias shears.report.Change {before: number?, after: number}

---@class shears.report.Layer
---@field name string of the weight
---@field shape integer[] as it is now
---@field shape_before integer[]? in the baseline
---@field nonzeros integer how many of its values are not zero
---@field density number their fraction
---@field kernel string? the one that its plan chose

---@class shears.report.Candidate
---@field pattern string as for a Pruner
---@field sparsity number the fraction of the dense model's weights that are zero or removed
---@field steps integer? of distillation
---@field speedup number? of its plan over the dense one
---@field error number? of its worst output, on the held-out data
---@field passed boolean? the outcome of the check, if that ran on it
---@field chosen boolean it is the one that was written

---@class shears.report.Goal
---@field kind string "sparsity", "speedup" or "max_error"
---@field value number as requested
---@field met boolean whether the written model meets it
---@field shortfall string? why it does not
---@field actual_sparsity number? of the selected weights, if the pattern could not remove the requested fraction
---@field has_warnings boolean? about the log, the state or the check

---The effect of pruning. It prints as text, and a field that was not measured is nil.
---@class shears.Report: shears.Object
---@field weights shears.report.Change the non-zero values of the default targets
---@field bytes shears.report.Change? of the plans
---@field latency shears.report.Change? of the plans, in seconds for one row
---@field speedup number? the ratio of the latencies
---@field layers shears.report.Layer[] one for each default target
---@field error shears.report.OutputError? given a baseline and data, or in a search on random inputs
---@field candidates shears.report.Candidate[] those of a search, in the order of evaluation
---@field notes string[]? of a search: the state that it inferred, and the tensors that it left unchanged
---@field unchanged {name: string, reason: string}[]? of a search on a file of tensors: those that are not weights
---@field warnings string[] including those about the data's coverage
---@field closed_loop string "not tested in closed loop", or else the outcome of a search's check
---@field goal shears.report.Goal? of a search
---@field input {path: string, bytes: integer}? the base name of the file that a search read
---@field output {path: string, bytes: integer}? the one that it wrote
---@field check {command: string, passed: boolean}? the name of its check's program, and the outcome
---@field pictures string[] Internal: for each layer, a BMP file
local Report = class.Object:extend "Report"

Report.__tostring = text

---The report as one web page with no script, with an image of each mask.
---@return string
function Report:html()
  return html(self)
end

---The report's fields as JSON.
---@return string
function Report:json()
  local data = {}
  for key, value in pairs(self) do
    data[key] = key ~= "pictures" and value or nil
  end
  return json.encode(data)
end

---@param report shears.Report
---@param model any
---@param baseline any
local function add_layers(report, model, baseline)
  local before = {}
  report.weights = { before = baseline and 0, after = 0 }
  for _, target in
    ipairs(baseline and target_selection.select_targets(baseline, {}, "report: baseline") or {})
  do
    before[target.name] = target
    report.weights.before = report.weights.before + target.weight:count_nonzero():item()
  end
  for i, target in ipairs(target_selection.select_targets(model, {}, "report")) do
    local is_nonzero = target:matrix(target.weight):ne(0)
    local layer =
      { name = target.name, shape = { table.unpack(target:shape()) }, nonzeros = is_nonzero:sum():item() }
    local baseline_target = before[target.name]
    layer.shape_before = baseline_target and { table.unpack(baseline_target:shape()) }
    layer.density = layer.nonzeros / math.max(is_nonzero:numel(), 1)
    report.layers[i], report.pictures[i] =
      layer, render_mask_image(is_nonzero, (baseline_target or target):matrix_shape())
    report.weights.after = report.weights.after + layer.nonzeros
  end
end

---@param report shears.Report
---@param plan shears.Plan
local function add_kernels(report, plan)
  local kernels = {}
  for _, step in ipairs(plans.describe(plan).steps) do
    if step.matrix then
      kernels[step.matrix.name] = step.matrix.kernel:gsub(" kernel.*", "")
    end
  end
  for _, layer in ipairs(report.layers) do
    layer.kernel = kernels[layer.name]
  end
end

---Internal: the model that a report is on.
---@class shears.report.Subject
---@field model any a module or a table of tensors
---@field plan shears.Plan? the one that was written
---@field predict (fun(logs: shears.distill.Logs): shears.distill.Prediction[])? runs the written file, if not `model`
---@field logs shears.distill.Logs? the held-out data that `predict` accepts, if not all
---@field speedup number? if it has been measured

---@param subject shears.report.Subject
---@param baseline any the same before pruning, if available
---@param teacher shears.distill.Teacher? of the baseline, or else of the model
---@param bench shears.distill.LatencyBenchmark?
---@return shears.Report
function reports.create(subject, baseline, teacher, bench)
  local model, report = subject.model, Report:allocate()
  report.layers, report.pictures, report.candidates = {}, {}, {}
  report.warnings, report.closed_loop = {}, "not tested in closed loop"
  add_layers(report, model, baseline)
  if bench and bench.dense then
    local plan = subject.plan or bench:compile(model)
    local speedup = subject.speedup or bench:measure_speedups({ plan }, LatencyBenchmark.FINAL_ROUNDS)[1]
    local seconds = assert(bench.dense_seconds)
    report.bytes = { before = baseline and bench.dense.size, after = plan.size }
    report.latency = { before = baseline and seconds, after = seconds / speedup }
    report.speedup = baseline and speedup
    add_kernels(report, plan)
  elseif bench then
    local warning = "no latency was measured, since the model does not compile: " .. bench.compile_error
    table.insert(report.warnings, warning)
  end
  report.error = baseline and teacher and teacher.logs and measure_output_error(teacher, subject) or nil
  return report
end

---@class shears.ReportOptions: shears.LogOptions
---@field baseline (shears.Module|table)? the model before pruning
---@field data? any inputs to measure the error on, all of them; as for `sh.distill`, but optional
---@field metric shears.MetricOption? as for `sh.distill`

local OPTIONS = {
  { "baseline", "module|table?" },
  { "data", "any?" },
  { "metric", "string|table?" },
  table.unpack(Signature.OPTIONS),
}

---Measures a module or a table of tensors. Print the result, or call its `json` or `html`.
---@param model shears.Module|table
---@param options shears.ReportOptions?
---@return shears.Report
function reports.report(model, options)
  arguments.check("report: model", model, "module|table")
  local args = arguments.parse_options("report", options, OPTIONS)
  local are_modules = arguments.is_module(model) and arguments.is_module(args.baseline or model)
  local can_run = are_modules and (args.data or args.example or Signature.is_declared(model))
  for index = 2, #OPTIONS do
    local name = OPTIONS[index][1]
    if not can_run and args[name] ~= nil then
      local requirement = are_modules and "data or an example" or "modules to run, and not tables of tensors"
      errors.fail("report: %s needs %s", name, requirement)
    end
  end
  local teacher = can_run and Teacher.new(args.baseline or model, args, "report") or nil
  local report =
    reports.create({ model = model }, args.baseline, teacher, teacher and LatencyBenchmark.new(teacher))
  report.warnings = arrays.extend(teacher and teacher:list_warnings() or {}, report.warnings)
  return report
end

return reports
