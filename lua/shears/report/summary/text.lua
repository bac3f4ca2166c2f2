-- A summary as text for a terminal.
local arrays = require "shears.base.arrays"
local format_columns = require "shears.base.format_columns"
local maps = require "shears.base.maps"
local number_format = require "shears.report.number_format"
local size_text = require("shears.compile.explain").format_size

local MAX_PRINTED_VALUES = 12
local MAX_VALUE_LENGTH = 60

local format_count, format_percent, sanitize =
  number_format.format_count, number_format.format_percent, number_format.sanitize

---@param value any
---@return string
local function abbreviate(value)
  local text = sanitize(tostring(value))
  local end_offset = utf8.offset(text, MAX_VALUE_LENGTH + 1) or #text + 1
  return #text >= end_offset and text:sub(1, end_offset - 1) .. "..." or text
end

---@param shape (integer|string)[]?
---@return string
local function format_shape(shape)
  return shape and sanitize("[" .. table.concat(shape, ", ") .. "]") or ""
end

---@param result table
---@return string
local function format_ports(result)
  local lines = {}
  for _, role in ipairs { "input", "state", "output" } do
    for _, port in ipairs(result[role .. "s"] or {}) do
      local shape = port.shape and { table.unpack(port.shape) }
      if result.kind == "plan" and port.batch_dim then
        shape[port.batch_dim] = "batch"
      end
      lines[#lines + 1] = { role, sanitize(port.name), port.dtype or "", format_shape(shape) }
    end
  end
  return format_columns(lines, 4)
end

---@param result table
---@return string
local function format_layers(result)
  local is_plan = result.kind == "plan"
  local lines = {
    { "layer", "type", "weight", "elements", is_plan and "kernel" or "bytes", "sparsity", "multiply-adds" },
  }
  for _, layer in ipairs(result.layers or {}) do
    lines[#lines + 1] = {
      layer.name == "" and "(model)" or sanitize(layer.name),
      sanitize(layer.type),
      format_shape(layer.shape),
      format_count(layer.elements),
      layer.kernel or size_text(layer.bytes),
      layer.weights > 0 and format_percent(layer.sparsity) or "",
      layer.multiply_adds ~= 0 and format_count(layer.multiply_adds) or "",
    }
  end
  lines[1][7] = result.multiply_adds and lines[1][7] or ""
  return lines[2] and format_columns(lines, 3) or ""
end

---@param result table
---@return string
local function format_tensors(result)
  local lines = { { "tensor", "dtype", "shape", "elements", "bytes", "sparsity" } }
  for _, row in ipairs(result.tensors or {}) do
    local bytes = row.tied_to and "tied" or size_text(row.bytes)
    lines[#lines + 1] = {
      sanitize(row.name),
      row.dtype,
      format_shape(row.shape),
      format_count(row.elements),
      bytes,
      format_percent(row.sparsity),
    }
  end
  return lines[2] and format_columns(lines, 3) or ""
end

---@param result table
---@return string
local function format_values(result)
  local lines = {}
  for _, key in ipairs(maps.sorted_keys(result.metadata or {})) do
    lines[#lines + 1] = { "metadata." .. abbreviate(key), abbreviate(result.metadata[key]) }
  end
  for _, entry in ipairs(result.values or {}) do
    lines[#lines + 1] =
      { entry.name == "" and "value" or abbreviate(entry.name), abbreviate(entry.object or entry.value) }
  end
  local suffix = #lines > MAX_PRINTED_VALUES
      and ("\nand %d more, which --json lists"):format(#lines - MAX_PRINTED_VALUES)
    or ""
  return format_columns(table.move(lines, 1, math.min(#lines, MAX_PRINTED_VALUES), 1, {}), 2) .. suffix
end

---@param result table
---@return string
local function format_captures(result)
  local lines = { { "captured variable", "scope", "type", "bytes" } }
  for _, row in ipairs(result.captures or {}) do
    lines[#lines + 1] = { abbreviate(row.name), abbreviate(row.scope), row.type, size_text(row.bytes) }
  end
  return lines[2] and format_columns(lines, 3) or ""
end

---@param result table
---@return string
local function format_totals(result)
  local lines = {}
  local function add(label, format, ...)
    lines[#lines + 1] = ... and { label, format:format(...) } or nil
  end
  add("tensor", "%s %s", result.dtype, format_shape(result.shape))
  add("columns", "%s", result.columns and sanitize(table.concat(result.columns, ", ")))
  add("range", "%.7g to %.7g", result.minimum, result.maximum)
  add("not finite", "%s", (result.not_finite or 0) > 0 and format_count(result.not_finite))
  add("size", "%s elements, %s", result.elements and format_count(result.elements), size_text(result.bytes))
  add(
    "session",
    "%s, for batches up to %s",
    result.session_bytes and size_text(result.session_bytes),
    result.max_batch
  )
  local denominator = result.weights > 0 and format_count(result.weights) .. " weights" or "all elements"
  add("sparsity", "%s of %s", format_percent(result.sparsity), denominator)
  local shapes = arrays.map(result.example_shapes or {}, format_shape)
  local counts = format_count(result.multiply_adds)
    .. (shapes[1] and " for " .. table.concat(shapes, ", ") or "")
  add(
    "multiply-adds",
    "%s; %s by weights that are not zero",
    result.multiply_adds and counts,
    format_count(result.nonzero_multiply_adds)
  )
  for _, note in ipairs(result.notes) do
    add("note", "%s", sanitize(note))
  end
  return format_columns(lines, 2)
end

---@param result table from `summary.describe`, with the file's `path`, `format`, `file_bytes` and `notes`
---@param with_tensors boolean? list a model's tensors as well as its layers
---@return string
return function(result, with_tensors)
  local opset = result.opset and ", opset " .. result.opset or ""
  local sections = {}
  for _, text in ipairs {
    ("%s: %s%s, %s"):format(sanitize(result.path), result.format, opset, size_text(result.file_bytes)),
    format_ports(result),
    format_layers(result),
    (with_tensors or not result.layers) and format_tensors(result) or "",
    format_values(result),
    format_captures(result),
    format_totals(result),
  } do
    sections[#sections + 1] = text ~= "" and text or nil
  end
  return table.concat(sections, "\n\n")
end
