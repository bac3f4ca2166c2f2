-- A report's measurements as tables of text, for the terminal and the web page. The first row is the heading.
local number_format = require "shears.report.number_format"
local size_text = require("shears.compile.explain").format_size

local tables = {}

local MIN_ROWS = 10 -- an error on fewer is unreliable

local format_duration, format_count, format_percent =
  number_format.format_duration, number_format.format_count, number_format.format_percent

---@param value number?
---@return string
function tables.format_error(value)
  return value and (value >= 0.01 and "%.3f" or "%.2g"):format(value) or "-"
end

---@param report shears.Report
---@return string[][]
function tables.list_summary(report)
  local rows = { { "", "before", "after", "gain" } }
  local function add(label, change, format_value)
    if change then
      local gain = change.before and change.after > 0 and ("%.2fx"):format(change.before / change.after)
      rows[#rows + 1] = {
        label,
        change.before and format_value(change.before) or "-",
        format_value(change.after),
        gain or "-",
      }
    end
  end
  add("weights", report.weights, format_count)
  add("file bytes", report.output and { before = report.input.bytes, after = report.output.bytes }, size_text)
  add("plan bytes", report.bytes, size_text)
  add("plan latency", report.latency, format_duration)
  return rows
end

---@param layer shears.report.Layer
---@return string
function tables.format_shape(layer)
  local after, before = table.concat(layer.shape, "x"), table.concat(layer.shape_before or layer.shape, "x")
  return after == before and after or before .. " -> " .. after
end

---@param report shears.Report
---@return string[][]
function tables.list_layers(report)
  local rows = { { "layer", "kernel", "shape", "weights", "density" } }
  for i, layer in ipairs(report.layers) do
    rows[i + 1] = {
      layer.name,
      layer.kernel or "-",
      tables.format_shape(layer),
      format_count(layer.nonzeros),
      format_percent(layer.density),
    }
  end
  return rows
end

---@param output_error shears.report.OutputError
---@return string[][]
function tables.list_outputs(output_error)
  local rows, format_error = { { "output", "error", "under noise", "worst change" } }, tables.format_error
  for i, output in ipairs(output_error.outputs) do
    rows[i + 1] = {
      output.name,
      format_error(output.error),
      format_error(output.under_noise),
      format_error(output.worst_change),
    }
  end
  return rows
end

---@param entries shears.report.Metric[]
---@return string[][]
function tables.list_metrics(entries)
  local rows = { { "output", "metric", "error" } }
  for i, entry in ipairs(entries) do
    rows[i + 1] = { entry.name, entry.metric, tables.format_error(entry.error) }
  end
  return rows
end

---@param output_error shears.report.OutputError
---@return string
function tables.format_output_error(output_error)
  local format_error = tables.format_error
  local template = "error on %s %s: %s; in the worst row %s; under input noise %s"
  return template:format(
    format_count(output_error.rows),
    output_error.random_inputs and "random inputs" or "held-out rows",
    format_error(output_error.overall),
    format_error(output_error.worst),
    format_error(output_error.under_noise)
  )
end

---@param report shears.Report
---@return string[][]
function tables.list_candidates(report)
  local rows = { { "candidate", "check", "sparsity", "steps", "speed-up", "error" } }
  for i, candidate in ipairs(report.candidates) do
    rows[i + 1] = {
      ("%d. %s%s"):format(i, candidate.pattern, candidate.chosen and " (chosen)" or ""),
      candidate.passed and "passed" or candidate.passed == false and "failed" or "-",
      format_percent(candidate.sparsity),
      tostring(candidate.steps or "-"),
      candidate.speedup and ("%.2fx"):format(candidate.speedup) or "-",
      tables.format_error(candidate.error),
    }
  end
  return rows
end

---As in "error 0.031 (l2 of actions)".
---@param output_error shears.report.OutputError
---@return string
local function format_max_error(output_error)
  local worst = output_error.metrics[1]
  for _, entry in ipairs(output_error.metrics) do
    worst = entry.error > worst.error and entry or worst
  end
  local suffix = output_error.random_inputs and " on random inputs" or ""
  if output_error.rows < MIN_ROWS and not output_error.random_inputs then
    suffix = (" on only %d held-out row(s)"):format(output_error.rows)
  end
  local changes = worst.top1 and (", whose argmax changes in %s"):format(format_percent(worst.top1)) or ""
  local template = "error %s (%s of %s%s)%s"
  return template:format(tables.format_error(worst.error), worst.metric, worst.name, changes, suffix)
end

---@param report shears.Report
---@return string?
function tables.format_outcome(report)
  local goal, output_error = report.goal, report.error
  if not goal or goal.shortfall then
    return goal and goal.shortfall
  end
  local request, path = ("--%s %g"):format(goal.kind:gsub("_", "-"), goal.value), report.output.path
  local verdict = request .. " is met"
  if goal.actual_sparsity then
    verdict = ("%s where the pattern fits, for %s in all"):format(
      verdict,
      format_percent(goal.actual_sparsity)
    )
  end
  if not (output_error and output_error.metrics) then
    return ("%s: wrote %s%s"):format(verdict, path, output_error and "" or "; its error was not measured")
  elseif output_error.ruined then
    local template = "%s was reached, but the model is ruined: with %s, %s no longer resembles the original"
    return template:format(request, format_max_error(output_error), path)
  end
  local suffix = goal.has_warnings and "; see the warnings above" or ""
  return ("%s: wrote %s, with %s%s"):format(verdict, path, format_max_error(output_error), suffix)
end

---@param report shears.Report
---@return string
function tables.format_closed_loop(report)
  return report.check and report.closed_loop .. ": " .. report.check.command or report.closed_loop
end

return tables
