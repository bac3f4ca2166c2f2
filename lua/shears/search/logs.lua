-- Reads the logs of `shears prune`. Their columns are selected, and matched by name across files.
local CsvReader = require "shears.files.csv.reader"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local errors = require "shears.base.errors"
local files = require "shears.files"
local npz = require "shears.files.npz"
local sanitize = require "shears.base.sanitize"

local T = require("shears.tensor").functions

local logs = {}

local EPISODE = "episode"
local MAX_PRINTED_NAMES = 6

---@class shears.search.LogSource
---@field path string
---@field column_names string[]? by column of the data, if the file has a header
---@field locate fun(row: integer, column: integer?): string the position in the file; both count from 1

---The state that the files of one call share.
---@class shears.search.LogReader
---@field selectors (string|integer)[]? of `--columns`
---@field header boolean?
---@field reference {path: string, header: string[], names: string[], columns: integer[]}? the first file with a
--- header, and its selected columns
---@field warnings string[]

---@param values string[]?
---@return (string|integer)[]?
local function parse_selectors(values)
  local selectors = {}
  for text in (table.concat(values or {}, ",") .. ","):gmatch "%s*(.-)%s*," do
    if text ~= "" then
      selectors[#selectors + 1] = text:find "^%-?%d+$" and math.tointeger(tonumber(text)) or text
    end
  end
  return selectors[1] and selectors
end

---@param name string an option of `sh.load`
---@return string
local function format_option(name)
  return (name == "columns" or name == "header") and "--" .. name or ("--%s of `shears convert`"):format(name)
end

---@param names string[]
---@return string
local function format_names(names)
  local suffix = #names > MAX_PRINTED_NAMES and (" and %d more"):format(#names - MAX_PRINTED_NAMES) or ""
  return sanitize(table.concat(names, ", ", 1, math.min(#names, MAX_PRINTED_NAMES))) .. suffix
end

---@param line_term string
---@param line integer
---@param column integer?
---@param name string?
---@return string
local function format_position(line_term, line, column, name)
  local suffix = name and name ~= "" and (" (%s)"):format(sanitize(name)) or ""
  return ("%s %d%s%s"):format(line_term, line, column and ", column " .. column or "", suffix)
end

---@param values shears.Tensor
---@return boolean
local function is_integral(values)
  return not values:is_floating_point()
    or values:eq(values:round()):logical_and(values:isfinite()):all():item()
end

---Returns the file's column for each name of the reference file. If `--columns` gives positions, they apply to a
---file with other names.
---@param state shears.search.LogReader
---@param reader shears.CsvReader
---@return (string|integer)[]?
local function match_reference(state, reader)
  local reference, header = assert(state.reference), assert(reader.names)
  local find_column, missing_names = reader:create_column_finder(), {}
  for _, name in ipairs(reference.names) do
    missing_names[#missing_names + 1] = find_column(name) == nil and name or nil
  end
  if arrays.equal(header, reference.header) then
    return reference.columns
  elseif not missing_names[1] then
    return reference.names
  elseif not (state.selectors and #missing_names == #reference.names) then
    local message = "%s: expected the columns of %s, which are matched by name, but found no %s; "
      .. "rename them, or select others with --columns"
    errors.fail(message, reader.path, reference.path, format_names(missing_names))
  end
  return state.selectors
end

---Returns the file's column that is named `episode`, if its first value is a number.
---@param reader shears.CsvReader
---@return integer?
local function find_episode_column(reader)
  local column = reader:create_column_finder()(EPISODE)
  return column and core.classify_number(reader.first_row[column] or "") and column or nil
end

---@param state shears.search.LogReader
---@param file userdata
---@param source shears.search.LogSource gets its other fields
---@return table<integer|string, shears.Tensor>
local function read_csv(state, file, source)
  local function add_warning(format, ...)
    table.insert(state.warnings, format:format(...))
  end
  local diagnostics = { warn = add_warning, line_term = "line", format_option = format_option }
  local reader = CsvReader.open(file, source.path, { header = state.header }, diagnostics)
  local selectors = reader.names and state.reference and match_reference(state, reader) or state.selectors
  if selectors then
    reader:select_columns(selectors)
  end

  local episode_column, columns = find_episode_column(reader), {}
  for _, column in ipairs(reader:get_columns()) do
    columns[#columns + 1] = column ~= episode_column and column or nil
  end
  if not columns[1] then
    errors.fail("%s: expected columns of inputs, got only the column %s", source.path, EPISODE)
  end
  reader:select_columns(arrays.extend(arrays.extend({}, columns), { episode_column }))
  local values, lines = reader:read "float64"
  local names = reader.names and table.move(assert(reader:get_names()), 1, #columns, 1, {})
  state.reference = state.reference
    or names and { path = source.path, names = names, header = reader.names, columns = columns }

  source.column_names = names
  function source.locate(row, column)
    return format_position("line", lines[row]:item(), columns[column], names and names[column])
  end
  local episodes = episode_column and values:select(2, #columns + 1)
  if episodes and not is_integral(episodes) then
    errors.fail("%s: expected integers in the column %s, which marks episodes", source.path, EPISODE)
  end
  return { values:narrow(2, 1, #columns), [EPISODE] = episodes and episodes:long() }
end

---Applies `--columns` to the last dimension of the only array of inputs.
---@param selectors (string|integer)[]
---@param log table<integer|string, any>
---@param path string
---@return integer[] columns
local function select_array_columns(selectors, log, path)
  local keys, columns, prefix = {}, {}, path .. ": --columns"
  for key in pairs(log) do
    keys[#keys + 1] = key ~= EPISODE and key or nil
  end
  local array = log[keys[1]]
  if #keys ~= 1 or not core.is_tensor(array) or array:dim() < 2 then
    errors.raise_expected(
      prefix,
      "a CSV file, or one array of at least 2 dimensions",
      #keys == 1 and array or log
    )
  end
  local width = array.shape[-1]
  for i, selector in ipairs(selectors) do
    if type(selector) == "string" or selector == 0 or math.abs(selector) > width then
      errors.raise_expected(
        prefix,
        ("positions from 1 to %d, since an array has no header"):format(width),
        selector
      )
    end
    columns[i] = selector < 0 and width + 1 + selector or selector
  end
  log[keys[1]] = array:index_select(-1, T.tensor(columns, "int64") - 1)
  return columns
end

---@param state shears.search.LogReader
---@param path string
---@return table<integer|string, shears.Tensor>
---@return shears.search.LogSource
local function read_log(state, path)
  local source = { path = path }
  local value = files.read(path, { code = false }, {
    CSV = function(file)
      return read_csv(state, file, source)
    end,
    npz = npz.unpack_numeric,
  })
  local log = arguments.is_plain_table(value) and value or { value }
  if not source.locate then
    local columns = state.selectors and select_array_columns(state.selectors, log, path)
    function source.locate(row, column)
      return format_position("row", row, columns and columns[column] or column)
    end
    local episodes = log[EPISODE]
    if core.is_tensor(episodes) and is_integral(episodes) then
      log[EPISODE] = episodes:long():flatten()
    end
  end
  return log, source
end

---The values of a CSV file are float64, so that large integers stay exact.
---@param paths string[]
---@param options {columns: string[]?, header: boolean?}? `columns` has names or positions, also comma-separated
---@return table<integer|string, shears.Tensor>[] data for each file, its arrays by position or name; the key
--- "episode" has an int64 for each row
---@return shears.search.LogSource[] sources
---@return string[] warnings
function logs.read(paths, options)
  options = options or {}
  local state = { selectors = parse_selectors(options.columns), header = options.header, warnings = {} }
  local data, sources = {}, {}
  for i, path in ipairs(paths) do
    data[i], sources[i] = read_log(state, path)
  end
  return data, sources, state.warnings
end

return logs
