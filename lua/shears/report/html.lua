-- A report as one web page, which needs no other file and has no script.
local render_chart = require "shears.report.chart"
local sanitize = require("shears.report.number_format").sanitize
local tables = require "shears.report.tables"

local HEAD = [[
<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --line: #8884; --soft: #7a828c; --accent: #2f74c0; --bad: #c8442f }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1, p, figcaption { overflow-wrap: anywhere }
h1 { font-size: 1.5rem }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem 1.4rem .2rem 0; text-align: right; border-bottom: 1px solid var(--line); white-space: nowrap }
th, small { color: var(--soft); font-weight: normal }
.left { text-align: left }
.note { border-left: 4px solid var(--accent); background: #8881; padding: .4rem .8rem; margin: .5rem 0 }
.warning { border-color: #d99a1b }
.bad { border-color: var(--bad) }
.row { display: flex; flex-wrap: wrap; gap: 1rem 2rem; align-items: flex-start }
figure { margin: 0; width: 256px; font-size: .85rem }
img { width: 256px; height: 256px; image-rendering: pixelated; outline: 1px solid var(--line) }
svg { width: 27rem; max-width: 100%; font-size: 13px; fill: currentColor }
svg path { stroke: var(--line) }
circle { fill: var(--soft) }
circle.chosen { fill: var(--accent) }
circle.failed { fill: var(--bad) }
</style>]]

local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;", ["'"] = "&#39;" }
local DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

---@param text string
---@return string
local function escape(text)
  return (sanitize(text):gsub("[&<>\"']", ENTITIES))
end

---@param bytes string
---@return string
local function encode_base64(bytes)
  local encoded = bytes:gsub("..?.?", function(triple)
    local bits, digits = string.unpack(">I3", triple .. "\0\0"), {}
    for i = 1, 4 do
      local digit = (bits >> (24 - 6 * i) & 63) + 1
      digits[i] = i <= #triple + 1 and DIGITS:sub(digit, digit) or "="
    end
    return table.concat(digits)
  end)
  return encoded
end

---@param rows string[][]
---@param left_count integer how many columns are aligned to the left
---@return string
local function render_table(rows, left_count)
  local lines = {}
  for i, cells in ipairs(rows) do
    local tag, line = i == 1 and "th" or "td", {}
    for column, cell in ipairs(cells) do
      local class = column <= left_count and ' class="left"' or ""
      line[column] = ("<%s%s>%s</%s>"):format(tag, class, escape(cell), tag)
    end
    lines[i] = "<tr>" .. table.concat(line) .. "</tr>"
  end
  return '<div class="scroll"><table>\n' .. table.concat(lines, "\n") .. "\n</table></div>"
end

---@param text string
---@param class string
---@return string
local function render_note(text, class)
  return ('<p class="note %s">%s</p>'):format(class, escape(text))
end

---@param report shears.Report
---@return string
local function render_masks(report)
  local template = '<figure><img alt="The mask of %s" src="data:image/bmp;base64,%s">'
    .. "<figcaption>%s<br><small>%s, density %.1f%%</small></figcaption></figure>"
  local figures = {}
  for i, layer in ipairs(report.layers) do
    local name, shape = escape(layer.name), escape(tables.format_shape(layer))
    figures[i] = template:format(name, encode_base64(report.pictures[i]), name, shape, 100 * layer.density)
  end
  local legend = "<p><small>Outputs run down and inputs across. Weights that remain are dark, "
    .. "and a shrunk layer fills a corner of its former size.</small></p>"
  return legend .. '<div class="row">' .. table.concat(figures, "\n") .. "</div>"
end

---@param report shears.Report
---@return string
return function(report)
  local title = "Pruning report" .. (report.input and ": " .. escape(report.input.path:match "[^/]*$") or "")
  local page = { HEAD, ("<title>%s</title>\n<h1>%s</h1>"):format(title, title) }
  local function add_section(heading, content)
    page[#page + 1] = ("<h2>%s</h2>\n%s"):format(heading, content)
  end
  page[#page + 1] = report.goal
    and render_note(
      tables.format_outcome(report) or "",
      report.goal.met and not (report.error or {}).ruined and "" or "bad"
    )
  page[#page + 1] = render_note(
    tables.format_closed_loop(report),
    not report.check and "warning" or report.check.passed and "" or "bad"
  )
  for _, note in ipairs(report.notes or {}) do
    page[#page + 1] = render_note(note, "")
  end
  for _, warning in ipairs(report.warnings) do
    page[#page + 1] = render_note(warning, "warning")
  end
  add_section("Size and speed", render_table(tables.list_summary(report), 1))
  add_section("Layers", render_table(tables.list_layers(report), 2))
  if report.candidates[1] then
    local content = (render_chart(report.candidates) or "") .. render_table(tables.list_candidates(report), 2)
    add_section("Candidates", '<div class="row">' .. content .. "</div>")
  end
  if report.error then
    local definition = "An error is the L2 norm of the outputs' change over that of the dense outputs."
    local lead = ("<p>%s<br><small>%s</small></p>"):format(
      tables.format_output_error(report.error),
      definition
    )
    if report.error.metrics then
      add_section("Error of each output", render_table(tables.list_metrics(report.error.metrics), 2))
    end
    add_section("Outputs", lead .. render_table(tables.list_outputs(report.error), 1))
  end
  add_section("Masks", render_masks(report))
  return table.concat(page, "\n") .. "\n</html>"
end
