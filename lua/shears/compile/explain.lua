-- Formats the text of `plan:explain()`.
local arrays = require "shears.base.arrays"
local opcodes = require "shears.compile.opcodes"

local explain = {}

---@param bytes integer
---@return string
function explain.format_size(bytes)
  if bytes < 1000 then
    return ("%d B"):format(bytes)
  end
  return bytes < 1e6 and ("%.1f kB"):format(bytes / 1e3) or ("%.2f MB"):format(bytes / 1e6)
end

---@param port shears.PlanPort
---@return string
function explain.format_port(port)
  local sizes = {}
  for dim, size in ipairs(port.shape) do
    sizes[dim] = dim == port.batch_dim and "batch" or tostring(size)
  end
  return ("%s: %s [%s]"):format(port.name, port.dtype, table.concat(sizes, ", "))
end

---Splits the integers of a step by their names. A window is an array.
---@param step table
---@return table<string, any>
local function decode_integers(step)
  local opcode, integers, position = opcodes[step.opcode], {}, 1
  for _, name in ipairs(opcode.integers) do
    local count = name == "window" and 8 or 1
    integers[name] = count > 1 and { table.unpack(step.integers, position, position + count - 1) }
      or step.integers[position]
    position = position + count
  end
  integers.kind = integers.kind and opcode.kinds[integers.kind + 1]
  return integers
end

---@param step table
---@return string
local function format_layer(step)
  local matrix, integers = step.matrix, decode_integers(step)
  local name = matrix.dtype == "int8" and matrix.name .. " (int8)" or matrix.name
  if step.opcode == "linear" then
    return ("linear %s, %d -> %d"):format(name, matrix.columns, matrix.rows)
  end
  local function format_image(shape)
    return table.concat(shape, "x", #shape - 2)
  end
  local groups = integers.groups
  local grouping = groups > 1 and (" in %d groups"):format(groups) or ""
  local input, output = format_image(step.shapes[2]), format_image(step.shapes[1])
  local height, width = integers.window[1], integers.window[5]
  return ("convolution %s, %dx%d%s, %s -> %s"):format(name, height, width, grouping, input, output)
end

---@param step table from `core.describe_plan`
---@return string
function explain.format_title(step)
  local kind = decode_integers(step).kind
  if not step.matrix then
    local count = arrays.product(step.shapes[1])
    return ("%s, %d value%s"):format(kind or step.opcode, count, count == 1 and "" or "s")
  end
  local parts = { format_layer(step) }
  parts[#parts + 1] = step.shapes[3] and "bias"
  parts[#parts + 1] = step.shapes[4] and "residual"
  parts[#parts + 1] = kind ~= "identity" and kind or nil
  return table.concat(parts, " + ")
end

---@param description table from `core.describe_plan`
---@param size integer of the file, in bytes
---@return string
function explain.format_plan(description, size)
  local lines = {
    ("plan for batches up to %d, on %s kernels: %s file, %s session"):format(
      description.max_batch,
      description.instruction_set,
      explain.format_size(size),
      explain.format_size(description.session_size)
    ),
  }
  for _, role in ipairs { "input", "state", "output" } do
    for _, port in ipairs(description[role .. "s"]) do
      lines[#lines + 1] = ("  %-6s %s"):format(role, explain.format_port(port))
    end
  end
  for index, step in ipairs(description.steps) do
    local line, matrix = ("  %5d. %s"):format(index, explain.format_title(step)), step.matrix
    if matrix then
      local sparsity = 100 * (1 - matrix.nonzeros / (matrix.rows * matrix.columns))
      line = ("%s: %.1f%% zeros, %s"):format(line, sparsity, matrix.kernel)
    end
    lines[#lines + 1] = line
  end
  return table.concat(lines, "\n")
end

return explain
