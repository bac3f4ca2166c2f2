-- Detects the layout of a numeric table from its first rows: the separator, the preamble and header, and the
-- data columns. A row is skipped only if it cannot be a malformed data row.
local core = require "shears.core"
local maps = require "shears.base.maps"

---In order of precedence.
local SEPARATORS = { ",", "\t", ";", "|", " " }

---Common placeholders for a missing value, in lower case.
local MISSING_VALUES = maps.word_set "na n/a n.a. <na> null none nil missing - -- ? ."

---@class shears.CsvRow
---@field [integer] string
---@field line integer
---@field number_count integer of cells that are numbers
---@field cell_count integer of non-empty cells
---@field extent integer the index of the last non-empty cell
---@field number_bytes integer the total length of the numeric cells, each with a separator
---@field starts_with_text boolean
---@field is_text boolean no cell is a number, and at least one is not a malformed number

---@class shears.CsvLayout
---@field separator string
---@field line integer of the first data row
---@field first_row string[] the cells of that row
---@field names string[]? by column, if there is a header
---@field targets (integer|boolean)[] by column: its index in the result, true if ignored, false if empty

---@param cell string
---@return boolean
local function is_malformed_number(cell)
  return MISSING_VALUES[cell:lower()] or cell:find "^[-+(]?[.,]?%d" ~= nil or cell:find "^#%S" ~= nil
end

---Computes the statistics of `row`.
---@param row shears.CsvRow
local function classify_row(row)
  local word_count, name_count = 0, 0
  row.number_count, row.cell_count, row.extent, row.number_bytes = 0, 0, 0, 0
  for column, cell in ipairs(row) do
    if cell ~= "" then
      local kind = core.classify_number(cell)
      local is_name = not kind and not is_malformed_number(cell)
      row.starts_with_text = row.cell_count == 0 and not kind or row.starts_with_text
      row.cell_count, row.extent = row.cell_count + 1, column
      row.number_count = row.number_count + (kind and 1 or 0)
      row.number_bytes = row.number_bytes + (kind and #cell + 1 or 0)
      word_count, name_count = word_count + (kind == "word" and 1 or 0), name_count + (is_name and 1 or 0)
    end
  end
  -- In a row of names, "true" and "inf" are names too.
  row.is_text = name_count > 0 and row.number_count == word_count
end

---@param file userdata
---@param separator string
---@param line integer
---@return shears.CsvRow[]
local function sample_rows(file, separator, line)
  local rows = core.sample_csv(file, separator, line)
  for _, row in ipairs(rows) do
    classify_row(row)
  end
  return rows
end

---Scores each line for the separator that parses the most bytes of it as numbers. Since text contains spaces,
---the space wins a line with text only if no other separator yields a number.
---@param file userdata
---@param line integer
---@return string
local function find_separator(file, line)
  local votes, totals = {}, {}
  for _, separator in ipairs(SEPARATORS) do
    totals[separator] = 0
    for _, row in ipairs(sample_rows(file, separator, line)) do
      local vote = votes[row.line] or { weight = 0 }
      local is_eligible = separator ~= " " or vote.weight == 0 or row.number_count == row.cell_count
      if is_eligible and row.number_bytes > vote.weight then
        votes[row.line] = { separator = separator, weight = row.number_bytes }
      end
    end
  end
  for _, vote in pairs(votes) do
    totals[vote.separator] = totals[vote.separator] + vote.weight
  end
  local best = SEPARATORS[1]
  for _, separator in ipairs(SEPARATORS) do
    best = totals[separator] > totals[best] and separator or best
  end
  return best
end

---Whether `row` is 0, 1, 2, ... from column `first` on: the default column names of pandas.
---@param row shears.CsvRow
---@param first integer
---@return boolean
local function is_index_sequence(row, first)
  for column = 1, #row do
    if row[column] ~= (column < first and "" or tostring(column - first)) then
      return false
    end
  end
  return #row >= first
end

---Returns the index of the first row with the most numeric cells.
---@param rows shears.CsvRow[]
---@return integer?
local function find_reference_row(rows)
  local best
  for index, row in ipairs(rows) do
    if not row.is_text and row.number_count > (best and rows[best].number_count or 0) then
      best = index
    end
  end
  return best
end

---Skips titles, metadata such as "Rows: 120", and rows of column names and units.
---@param rows shears.CsvRow[]
---@param reference integer
---@return integer first the index of the first data row
---@return shears.CsvRow? header
local function skip_preamble(rows, reference)
  local width, cell_count = rows[reference].extent, rows[reference].cell_count
  local function is_header(row)
    local has_width = row.extent >= width and row.extent <= #rows[reference]
    return row.is_text and has_width and row.cell_count >= cell_count - 1
  end
  local last_header = 0
  for index = 1, reference - 1 do
    last_header = is_header(rows[index]) and index or last_header
  end
  local header
  for index = 1, reference - 1 do
    local row, previous = rows[index], rows[index - 1]
    local is_metadata = row.cell_count == 0 or row.starts_with_text and row.number_count < row.cell_count
    local is_preamble = index < last_header or not header and row.cell_count ~= cell_count
    if is_index_sequence(row, 2) and not header and rows[reference][1] == "0" then
      header = row
    elseif not row.is_text and not (is_metadata and is_preamble) then
      return index, header
    elseif
      is_header(row) and (not header or row.cell_count > header.cell_count or row.line > previous.line + 1)
    then
      header = row
    end
  end
  return reference, header
end

---@param rows shears.CsvRow[]
---@param has_header boolean?
---@return integer? first the index of the first data row
---@return shears.CsvRow? header
local function find_data_start(rows, has_header)
  if has_header ~= nil then
    local first = has_header and 2 or 1
    return rows[first] and first, has_header and rows[1] or nil
  end
  local reference = find_reference_row(rows)
  if not reference or (#rows == 1 and 2 * rows[1].number_count < rows[1].cell_count) then
    return nil
  end
  return skip_preamble(rows, reference)
end

---Computes `CsvLayout.targets`. Omits columns with neither a name nor a value, and the unnamed first column
---in which pandas and R write row labels.
---@param rows shears.CsvRow[] the data rows
---@param header shears.CsvRow?
---@return (integer|boolean)[]
local function map_columns(rows, header)
  local width, targets, count = math.max(#rows[1], header and header.extent or 0), {}, 0
  for column = 1, header and #header or width do
    targets[column] = header ~= nil and header[column] ~= ""
  end
  for _, row in ipairs(rows) do
    for column = 1, math.min(#row, #targets) do
      targets[column] = targets[column] or row[column] ~= ""
    end
  end
  local has_labels = header and header[1] == "" and header.cell_count == header.extent - 1
  for column, is_used in ipairs(targets) do
    if is_used and not (column == 1 and has_labels) then
      count = count + 1
      targets[column] = count
    end
  end
  return targets
end

---Warns if the detected layout of a file without a header is ambiguous.
---@param path string
---@param rows shears.CsvRow[]
---@param first integer
---@param separator string
---@param diagnostics shears.CsvDiagnostics
local function warn_if_ambiguous(path, rows, first, separator, diagnostics)
  local warn, line_term, format_option = diagnostics.warn, diagnostics.line_term, diagnostics.format_option
  local row, above, below = rows[first], rows[first - 1], rows[first + 1]
  local is_decimal = table.concat(row, ","):find "^%-?%d+,%d+$"
  if not above and #row > 1 and is_index_sequence(row, 1) and below and below[1]:find "%.%d" then
    local message = "%s: %s %d is read as data; if it has column names, set %s"
    warn(message, path, line_term, row.line, format_option "header")
  elseif not above or above.line ~= row.line - 1 or not above.is_text or separator == " " then
    return
  elseif above.cell_count > 1 and above.cell_count ~= row.cell_count then
    local message = "%s: %s %d is read as a title, since it has %d cells and the next has %d"
    warn(message, path, line_term, above.line, above.cell_count, row.cell_count)
  elseif separator == "," and #above == 1 and not above[1]:find "%s" and is_decimal then
    warn("%s: read as two columns; for decimal commas, set %s to ';'", path, format_option "separator")
  end
end

---@param file userdata decoded
---@param path string
---@param options {separator: string?, skip: integer?, header: boolean?}
---@param diagnostics shears.CsvDiagnostics
---@return shears.CsvLayout? layout nil if there are no rows of numbers
return function(file, path, options, diagnostics)
  local line = math.min(options.skip or 0, core.get_file_size(file)) + 1
  local declared = core.read_bytes(file, 0, 8):match '^"?sep=([,;\t|])' -- for Excel
  line = declared and math.max(line, 2) or line
  local separator = options.separator or declared or find_separator(file, line)
  local rows = sample_rows(file, separator, line)
  local first, header = find_data_start(rows, options.header)
  if not first then
    return nil
  elseif options.header == nil and not header then
    warn_if_ambiguous(path, rows, first, separator, diagnostics)
  elseif header and header.cell_count == 1 and rows[first - 1] ~= header and rows[first].cell_count == 1 then
    local message = "%s: %s %d is read as part of the header, but may be an invalid data row"
    diagnostics.warn(message, path, diagnostics.line_term, rows[first - 1].line)
  end
  local names = {}
  for column, name in ipairs(header or {}) do
    names[column] = name:gsub('""', '"'):gsub("^'('*%s*[=+@-])", "%1") -- undoes the escape of a formula
  end
  return {
    separator = separator,
    line = rows[first].line,
    first_row = rows[first],
    names = header and names,
    targets = map_columns(table.move(rows, first, #rows, 1, {}), header),
  }
end
