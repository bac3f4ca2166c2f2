-- Numeric CSV and TSV files.
local Reader = require "shears.files.csv.reader"
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local errors = require "shears.base.errors"
local unknown_format = require "shears.files.unknown_format"

---@type shears.CsvDiagnostics
local COMMAND_DIAGNOSTICS = {
  warn = errors.warn,
  line_term = "row",
  format_option = function(name)
    return "--" .. name
  end,
}

---@param file userdata
---@param path string
---@param options table
---@return shears.Tensor
---@return string[] names of its columns, if the file has a header
local function load_table(file, path, options)
  local reader = Reader.open(file, path, options)
  return reader:read(options.dtype), reader:get_names() or {}
end

---A spreadsheet evaluates a cell that starts like a formula, also in quotes, unless an apostrophe precedes it.
---The reader removes that apostrophe.
---@param name string
---@return string
local function escape_name(name)
  if name:find "^'*%s*[=+@-]" and not core.classify_number(name) then
    name = "'" .. name
  end
  return name:find '[,;"#%c]' and '"' .. name:gsub('"', '""') .. '"' or name
end

---@param path string
---@param names any[]
---@param column_count integer
---@param separator string
---@return string
local function format_header(path, names, column_count, separator)
  if #names ~= column_count then
    errors.fail("%s: header: expected %d names, one for each column, got %d", path, column_count, #names)
  end
  local cells = {}
  for i, name in ipairs(names) do
    cells[i] = escape_name(arguments.check(path .. ": header", name, "string"))
  end
  return table.concat(cells, separator) .. "\n"
end

---@param path string
---@return string
local function get_separator(path)
  return path:lower():find "%.tsv$" and "\t" or ","
end

---@param value any
---@param path string
---@param options {header: string[]?}
local function save_table(value, path, options)
  local matrix = arguments.check(path, value, "tensor")
  if matrix:dim() > 2 or matrix:numel() == 0 then
    errors.raise_expected(path, "a tensor of at most 2 dimensions that is not empty", value)
  end
  matrix = matrix:dim() < 2 and matrix:detach():reshape(-1, 1) or matrix
  local separator = get_separator(path)
  local header = options.header and format_header(path, options.header, matrix.shape[2], separator) or ""
  core.write_csv(path, header, matrix, separator)
end

---@class shears.CsvFormat: shears.Format
local csv = {
  name = "CSV",
  extensions = { ".csv", ".tsv" },
  load_options = {
    { "dtype", "string?" },
    { "columns", "array?" },
    { "header", "boolean?" },
    { "skip", "count", 0 },
    { "separator", "string?" },
    { "decimal", "string?" },
  },
  save_options = { { "header", "array?" } },
  matches = unknown_format.is_other_text,
  load = load_table,
  save = save_table,
}

---Like `load`, for a command: messages name flags.
---If `copy_path` is given, also writes the table there as `save` would, with every digit of each number.
---@param file userdata
---@param path string
---@param options table
---@param copy_path string?
---@param allows_rounding boolean? the values are only summarized, so an integer past 2^53 is no error
---@return shears.Tensor
---@return string[] names
function csv.load_for_command(file, path, options, copy_path, allows_rounding)
  local reader = Reader.open(file, path, options, COMMAND_DIAGNOSTICS)
  local values = reader:read(options.dtype or copy_path and "float64", allows_rounding)
  local names = reader:get_names()
  if copy_path then
    local separator = get_separator(copy_path)
    local header = names and format_header(copy_path, names, #names, separator) or ""
    core.write_bytes(copy_path, header .. reader:copy_rows(separator))
  end
  return values, names or {}
end

return csv
