-- The report of a search. Users share it, so it holds base names instead of paths, and no command line.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local measure_output_error = require "shears.report.output_error"
local reports = require "shears.report"
local run = require "shears.graph.run"

local ERROR_TOLERANCE = 1e-4 -- relative; the written file rounds differently from the model in memory
local SPARSITY_TOLERANCE = 0.02 -- whole blocks and channels are removed

---@param path string
---@return string
local function get_base_name(path)
  return path:match "[^/]*$"
end

---@param paths string[] a file, and those that it refers to
---@return {path: string, bytes: integer}
local function describe_files(paths)
  local bytes = 0
  for _, path in ipairs(paths) do
    local file <close> = core.open_file(path)
    bytes = bytes + core.get_file_size(file)
  end
  return { path = get_base_name(paths[1]), bytes = bytes }
end

---@param lines string[]
---@param options shears.SearchOptions
---@return string[]
local function remove_directories(lines, options)
  local paths = { options.model, table.unpack(options.calibration or {}) }
  paths[#paths + 1] = options.checkpoint
  return arrays.map(lines, function(line)
    for _, path in ipairs(paths) do
      line = line:gsub(path:gsub("%p", "%%%0"), { [path] = get_base_name(path) })
    end
    return line
  end)
end

---Without a log, the model may well fail on random inputs, which is no reason to discard it.
---@param report shears.Report
---@param teacher shears.distill.Teacher
---@param subject shears.report.Subject
local function measure_on_random_inputs(report, teacher, subject)
  local is_measured, result = run.try_call(measure_output_error, teacher, subject)
  if is_measured then
    report.error = result
  else
    table.insert(
      report.warnings,
      "the error on random inputs was not measured: " .. run.strip_location(result)
    )
  end
end

---@param report shears.Report
---@param search shears.Search
---@param selected shears.search.Candidate?
---@param shortfall string?
local function add_goal(report, search, selected, shortfall)
  local kind, bound = search.goal, search.options.max_error
  local value = search.options[kind]
  if not shortfall and bound and report.error.max > bound * (1 + ERROR_TOLERANCE) then
    shortfall = ("the written file has an error of %.3g"):format(report.error.max)
  end
  local outcome = report.output and "that model was written" or "no model was written"
  report.goal = { kind = kind, value = value, met = not shortfall }
  if kind == "sparsity" and selected and selected.sparsity < value - SPARSITY_TOLERANCE then
    report.goal.actual_sparsity = selected.sparsity
  end
  report.goal.has_warnings = search.options.calibration and search.warnings[1] and true
  report.goal.shortfall = shortfall
    and ("--%s %g cannot be met: %s; %s"):format(kind:gsub("_", "-"), value, shortfall, outcome)
end

---@param search shears.Search
---@param subject shears.report.Subject the written file, or else the last candidate
---@param selected shears.search.Candidate?
---@param shortfall string?
---@return shears.Report
return function(search, subject, selected, shortfall)
  local options, teacher = search.options, search.teacher
  local reported = selected or search.candidates[#search.candidates] or {}
  subject.speedup = reported.speedup
  local report = reports.create(subject, search.dense, teacher, search.bench)
  report.notes, report.unchanged = remove_directories(search.notes, options), search.unchanged
  arrays.extend(report.warnings, remove_directories(search.warnings, options))
  if teacher and not teacher.logs and selected then
    measure_on_random_inputs(report, teacher, subject)
  end
  if search.format.name == "ONNX" and reported.pattern and reported.pattern ~= "channel" then
    table.insert(report.warnings, "the latency is a plan's: in other runtimes, zeros gain nothing")
  end
  report.input, report.output =
    describe_files(search.input_paths), selected and describe_files { options.output }
  if reported.passed ~= nil then
    report.check = { command = get_base_name(search.check[1]), passed = reported.passed }
    report.closed_loop = reported.passed and "the check passed" or "the check failed"
  end
  for i, candidate in ipairs(search.candidates) do
    local entry = { chosen = candidate == selected }
    for _, key in ipairs { "pattern", "sparsity", "steps", "speedup", "error", "passed" } do
      entry[key] = candidate[key]
    end
    report.candidates[i] = entry
  end
  add_goal(report, search, selected, shortfall)
  return report
end
