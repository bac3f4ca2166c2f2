-- Formats a tensor in the notation that `sh.tensor` reads.
local core = require "shears.core"
local tracer = require "shears.tensor.tracer"

local EDGE_COUNT <const> = 3 -- entries printed at each end of a truncated dimension
local MAX_PRINTED_COUNT <const> = 1000
local LINE_WIDTH <const> = 100
local ELLIPSIS <const> = "..."

---Returns nested arrays of the elements to print, with ELLIPSIS for the omitted ones.
---@param t shears.Tensor
---@param edge_count integer?
---@param values any[] collects the elements
---@return any
local function collect_entries(t, edge_count, values)
  if core.get_rank(t) == 0 then
    values[#values + 1] = core.item(t)
    return values[#values]
  end
  local size, entries = core.get_shape(t)[1], {}
  local index = 1
  while index <= size do
    if edge_count and index == edge_count + 1 and size > 2 * edge_count then
      entries[#entries + 1], index = ELLIPSIS, size - edge_count + 1
    end
    entries[#entries + 1] = collect_entries(core.ops.select(t, 1, index), edge_count, values)
    index = index + 1
  end
  return entries
end

---Selects one format for all the floats, so that their decimal points align.
---@param values any[]
---@return string
local function choose_format(values)
  local is_integral, min_abs, max_abs = true, math.huge, 0.0
  for _, value in ipairs(values) do
    if math.type(value) == "float" and value ~= 0 and math.abs(value) < math.huge then
      is_integral = is_integral and value % 1 == 0
      min_abs, max_abs = math.min(min_abs, math.abs(value)), math.max(max_abs, math.abs(value))
    end
  end
  if max_abs >= 1e8 or (max_abs < 1e-3 and min_abs < math.huge) then
    return "%.4e"
  end
  return is_integral and "%.0f" or "%.4f"
end

---@param value any
---@param format string
---@return string
local function format_element(value, format)
  if value ~= value then
    return "nan"
  end
  return math.type(value) == "float" and format:format(value) or tostring(value)
end

---@param entries any
---@param rank integer
---@param indent integer
---@param style {format: string, width: integer}
---@return string
local function format_entries(entries, rank, indent, style)
  if entries == ELLIPSIS then
    return entries
  elseif rank == 0 then
    local text = format_element(entries, style.format)
    return (" "):rep(style.width - #text) .. text
  end
  local per_line = rank == 1 and math.max(1, (LINE_WIDTH - indent) // (style.width + 2)) or 1
  local line_break = "," .. (rank > 2 and "\n\n" or "\n") .. (" "):rep(indent + 1)
  local parts = {}
  for i, entry in ipairs(entries) do
    if i > 1 then
      parts[#parts + 1] = (i - 1) % per_line == 0 and line_break or ", "
    end
    parts[#parts + 1] = format_entries(entry, rank - 1, indent + 1, style)
  end
  return "{" .. table.concat(parts) .. "}"
end

---@param t shears.Tensor
---@return string
return function(t)
  local _ <close> = tracer.pause()
  local count, rank = core.count_elements(t), core.get_rank(t)
  local edge_count = count > MAX_PRINTED_COUNT and (rank > 4 and 1 or EDGE_COUNT) or nil
  local values, options = {}, {}
  local entries = count > 0 and collect_entries(core.ops.detach(t), edge_count, values)

  local style = { format = choose_format(values), width = 0 }
  for _, value in ipairs(values) do
    style.width = math.max(style.width, #format_element(value, style.format))
  end
  if edge_count or count == 0 then
    options[#options + 1] = "shape = {" .. table.concat(core.get_shape(t), ", ") .. "}"
  end
  if t.dtype ~= "float32" then
    options[#options + 1] = ('dtype = "%s"'):format(t.dtype)
  end
  if t.requires_grad then
    options[#options + 1] = "requires_grad = true"
  end
  local body = count > 0 and format_entries(entries, rank, #"tensor(", style) or "{}"
  return "tensor(" .. body .. (#options > 0 and ", {" .. table.concat(options, ", ") .. "}" or "") .. ")"
end
