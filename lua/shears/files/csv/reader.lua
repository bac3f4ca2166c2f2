-- Reads the numbers of a CSV file, and reports invalid and ambiguous cells with their positions.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local sanitize = require "shears.base.sanitize"
local sniff_layout = require "shears.files.csv.sniffer"
local unknown_format = require "shears.files.unknown_format"

local MAX_QUOTED_BYTES = 40
local TOTAL_LABELS = maps.word_set "total totals grandtotal sum"

---@alias shears.CsvLocation {line: integer, column: integer, text: string}

---The results of the pass that precedes parsing. csv_summary in src/format/csv.h describes them.
---@class shears.CsvScan
---@field decimal string?
---@field ambiguous_point shears.CsvLocation?
---@field ambiguous_comma shears.CsvLocation?
---@field truncated shears.CsvLocation?
---@field blank_line integer?
---@field empty_row_line integer?

---Adapts messages to the interface that the user called.
---@class shears.CsvDiagnostics
---@field warn fun(format: string, ...: any)
---@field line_term string the word before a line number
---@field format_option fun(name: string): string

---@type shears.CsvDiagnostics
local LUA_DIAGNOSTICS = {
  warn = errors.warn,
  line_term = "row",
  format_option = function(name)
    return "the option " .. name
  end,
}

---@class shears.CsvReader: shears.CsvLayout
---@field file userdata
---@field path string
---@field decimal string? nil until it is detected
---@field diagnostics shears.CsvDiagnostics
---@field private is_scanned boolean? the lines have been checked, so a second read repeats no warning
local Reader = {}
Reader.__index = Reader

---@param text string
---@return string
local function quote(text)
  local is_long = #text > MAX_QUOTED_BYTES
  text = is_long and text:sub(1, MAX_QUOTED_BYTES):gsub("[\xC0-\xFF][\x80-\xBF]*$", "") .. "..." or text
  return '"' .. sanitize((text:gsub("%c", " "))) .. '"'
end

---Detects the layout, and selects `options.columns`.
---@param file userdata
---@param path string
---@param options {columns: (string|integer)[]?, separator: string?, decimal: string?, skip: integer?, header: boolean?}
---@param diagnostics shears.CsvDiagnostics?
---@return shears.CsvReader
function Reader.open(file, path, options, diagnostics)
  arguments.check(path .. ": separator", options.separator or ",", { ",", ";", "\t", "|", ":", " " })
  arguments.check(path .. ": decimal", options.decimal or ".", { ".", "," })
  diagnostics = diagnostics or LUA_DIAGNOSTICS
  core.decode_text(file)
  local self = sniff_layout(file, path, options, diagnostics) --[[@as shears.CsvReader]]
  if not self then
    local content = unknown_format.describe(core.read_bytes(file, 0, unknown_format.HEAD_SIZE))
    errors.fail("%s: expected a model, tensors or rows of numbers, got %s", path, content)
  end
  self.file, self.path, self.decimal, self.diagnostics = file, path, options.decimal, diagnostics
  setmetatable(self, Reader)
  if options.columns then
    self:select_columns(options.columns)
  end
  return self
end

---Returns the file's column for each column of the result.
---@return integer[]
function Reader:get_columns()
  local columns = {}
  for column, target in ipairs(self.targets) do
    if type(target) == "number" then
      columns[target] = column
    end
  end
  return columns
end

---Returns the name of each column of the result, if the file has a header.
---@return string[]?
function Reader:get_names()
  local names = {}
  for target, column in ipairs(self:get_columns()) do
    names[target] = self.names and self.names[column]
  end
  return self.names and names
end

---Returns a function from a name to the file's column. It ignores case unless a name matches exactly, and returns
---false if several columns match.
---@return fun(name: string): integer|false|nil
function Reader:create_column_finder()
  local exact, folded = {}, {}
  for column, name in ipairs(self.names or {}) do
    exact[name], folded[name:lower()] = exact[name] == nil and column, folded[name:lower()] == nil and column
  end
  return function(name)
    return exact[name] or folded[name:lower()]
  end
end

---Restricts the result to `columns`, in that order.
---@param columns (string|integer)[] names, or positions in the file
function Reader:select_columns(columns)
  local prefix = ("%s: %s"):format(self.path, self.diagnostics.format_option "columns")
  local targets, find_column = self.targets, self:create_column_finder()
  if not columns[1] then
    errors.raise_expected(prefix, "names or positions", columns)
  end
  for column = 1, #targets do
    targets[column] = targets[column] and true
  end
  for target, selector in ipairs(columns) do
    selector = arguments.check(prefix, selector, "string|position")
    local column = type(selector) == "string" and find_column(selector) or selector
    if type(column) == "string" and not self.names then
      errors.fail("%s: expected positions, since the file has no header; got %s", prefix, quote(column))
    elseif type(column) == "string" and find_column(column) == false then
      errors.fail("%s: expected a position, since several columns are named %s", prefix, quote(column))
    elseif type(column) == "string" then
      errors.raise_unknown(prefix, "column", column, self.names)
    end
    column = column < 0 and #targets + 1 + column or column
    if type(targets[column]) ~= "boolean" then
      errors.raise_expected(prefix, ("each of the columns 1 to %d at most once"):format(#targets), selector)
    end
    targets[column] = target
  end
end

---@param line integer
---@return string
---@private
function Reader:format_line(line)
  return ("%s: %s %d"):format(self.path, self.diagnostics.line_term, line)
end

---@param location shears.CsvLocation
---@return string
---@private
function Reader:format_location(location)
  local name = self.names and self.names[location.column] or ""
  local suffix = name ~= "" and " (" .. quote(name) .. ")" or ""
  return ("%s, column %d%s"):format(self:format_line(location.line), location.column, suffix)
end

---The first unambiguous number determines the decimal mark. A semicolon separator suggests a decimal comma.
---@param scan shears.CsvScan
---@return string
---@private
function Reader:detect_decimal(scan)
  local point, comma, is_european = scan.ambiguous_point, scan.ambiguous_comma, self.separator == ";"
  local decimal, option = scan.decimal or comma and "," or ".", self.diagnostics.format_option "decimal"
  local ambiguous = comma and not scan.decimal and (point or not is_european) and comma
    or decimal == "," and not is_european and point
  local message = "%s: the mark in %s may be a thousands or a decimal separator; set %s to '.' or ','"
  if ambiguous then
    errors.fail(message, self:format_location(ambiguous), quote(ambiguous.text), option)
  elseif point and is_european and not scan.decimal then
    message = message .. " (it is read as a decimal point)"
    self.diagnostics.warn(message, self:format_location(point), quote(point.text), option)
  end
  return decimal
end

---Reports the lines that may have lost data.
---@param scan shears.CsvScan
---@private
function Reader:check_lines(scan)
  if scan.empty_row_line then
    local message = "%s: expected numbers, got a row of empty cells, which may be a missing record or a gap; "
      .. "fill it or delete it"
    errors.fail(message, self:format_line(scan.empty_row_line))
  elseif scan.blank_line and #self.targets == 1 then
    local message = "%s is blank and is skipped; if it is a missing value, the later rows are shifted"
    self.diagnostics.warn(message, self:format_line(scan.blank_line))
  end
  if scan.truncated then
    local message = "%s: the last line is unfinished (it has no line break), so %s may be cut off"
    self.diagnostics.warn(message, self:format_location(scan.truncated), quote(scan.truncated.text))
  end
end

---@param location shears.CsvLocation
---@return string
---@private
function Reader:format_cell_error(location)
  if location.text == "" then
    return "expected a number, got an empty cell"
  elseif core.classify_number(location.text) then
    local mark = self.decimal == "," and "comma" or "point"
    return ("expected a number with a decimal %s, got %s"):format(mark, quote(location.text))
  end
  local format_option = self.diagnostics.format_option
  local hint = ("; %s selects the columns to read"):format(format_option "columns")
  if not self.names then
    hint = ("%s, and %s marks a row of names"):format(hint, format_option "header")
  end
  return "expected a number, got " .. quote(location.text) .. (location.line == self.line and hint or "")
end

---@param status string
---@param location shears.CsvLocation
---@return string
---@private
function Reader:format_row_error(status, location)
  local width = #self.targets
  while self.targets[width] == false do
    width = width - 1
  end
  if status == "missing" then
    return ("expected %d cells in the row, got %d"):format(width, location.column - 1)
  elseif location.column < width then
    return ("expected an empty cell, as in the rows above, got %s"):format(quote(location.text))
  end
  return ("expected the row to end after column %d, got %s"):format(width, quote(location.text))
end

---@param parse function `core.read_csv` or `core.copy_csv`
---@param target string a dtype for the first, and a separator for the second
---@return any
---@private
function Reader:parse_rows(parse, target)
  local result, status, location, is_unfinished = parse(
    self.file,
    self.separator,
    self.line,
    self.targets,
    target,
    function(scan)
      if not self.is_scanned then
        self:check_lines(scan)
      end
      self.is_scanned, self.decimal = true, self.decimal or self:detect_decimal(scan)
      return self.decimal
    end
  )
  if not result then
    local range_format = "expected a number that %s can hold, got %s"
    local message = status == "not a number" and self:format_cell_error(location)
      or status == "out of range" and range_format:format(target, quote(location.text))
      or self:format_row_error(status, location)
    local suffix = is_unfinished and "; the last line is unfinished, so the file may be cut off" or ""
    errors.fail("%s: %s%s", self:format_location(location), message, suffix)
  end
  return result
end

---Rejects a last row of totals whose label is in a column that is not read.
---@param line integer
---@private
function Reader:check_last_row(line)
  local row = line > self.line
    and arrays.contains(self.targets, true)
    and core.sample_csv(self.file, self.separator, line)[1]
  for column, text in ipairs(row or {}) do
    if TOTAL_LABELS[text:lower():gsub("[%s:]", "")] and text ~= self.first_row[column] then
      local location = self:format_location { line = line, column = column, text = text }
      errors.fail("%s: expected a row of data, got a row of totals, labelled %s", location, quote(text))
    end
  end
end

---@param dtype "float32"|"float64"|"int64"|nil by default float32, or float64 if float32 would drop integer digits
---@param allows_rounding boolean? whether the default may round an integer that float64 cannot hold
---@return shears.Tensor values [rows, columns]
---@return shears.Tensor lines the line number of each row
function Reader:read(dtype, allows_rounding)
  local first_dtype =
    arguments.check(self.path .. ": dtype", dtype or "float32", { "float32", "float64", "int64" })
  local result = self:parse_rows(core.read_csv, first_dtype)
  if result.rounded and not dtype then
    result = self:parse_rows(core.read_csv, "float64")
    if result.rounded and not allows_rounding then
      local message = "%s: float64 keeps only 16 digits of %s; omit that column with %s, or set %s to int64, or "
        .. "to float64 to round it"
      local location, format_option = self:format_location(result.rounded), self.diagnostics.format_option
      errors.fail(
        message,
        location,
        quote(result.rounded.text),
        format_option "columns",
        format_option "dtype"
      )
    end
  end
  self:check_last_row(result.lines[-1]:item())
  return result.values, result.lines
end

---Returns the rows as text, in which each number keeps all its digits.
---@param separator string
---@return string
function Reader:copy_rows(separator)
  return self:parse_rows(core.copy_csv, separator)
end

return Reader
