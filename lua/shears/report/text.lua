-- A report for the terminal.
local format_columns = require "shears.base.format_columns"
local sanitize = require("shears.report.number_format").sanitize
local tables = require "shears.report.tables"

---@param rows string[][]
---@param left_count integer
---@return string
local function format_table(rows, left_count)
  for _, cells in ipairs(rows) do
    for i, cell in ipairs(cells) do
      cells[i] = sanitize(cell)
    end
  end
  return format_columns(rows, left_count)
end

---@param report shears.Report
---@return string
return function(report)
  local blocks, notes =
    { format_table(tables.list_summary(report), 1), format_table(tables.list_layers(report), 2) }, {}
  blocks[#blocks + 1] = report.candidates[2] and format_table(tables.list_candidates(report), 2)
  blocks[#blocks + 1] = report.error and format_table(tables.list_outputs(report.error), 1)
  blocks[#blocks + 1] = report.error
    and report.error.metrics
    and format_table(tables.list_metrics(report.error.metrics), 2)
  notes[#notes + 1] = report.error and { tables.format_output_error(report.error) }
  for _, note in ipairs(report.notes or {}) do
    notes[#notes + 1] = { note }
  end
  for _, warning in ipairs(report.warnings) do
    notes[#notes + 1] = { "warning: " .. warning }
  end
  notes[#notes + 1] = { tables.format_closed_loop(report) }
  notes[#notes + 1] = report.goal and { tables.format_outcome(report) }
  blocks[#blocks + 1] = format_table(notes, 1)
  return table.concat(blocks, "\n\n")
end
