-- Formats a program as text, with one line for each port and instruction.
local opcodes = require "shears.compile.opcodes"
local view = require "shears.compile.view"

---@param params shears.compile.Quantization
---@return string
local function format_quantization(params)
  return params.scale == 0 and "dynamic"
    or ("(scale %g, zero point %g)"):format(params.scale, params.zero_point)
end

---@param operand shears.compile.View
---@param labels table<shears.compile.Buffer, string>|{count: integer}
---@return string
local function format_view(operand, labels)
  local buffer = operand.buffer
  if not buffer.values and not labels[buffer] then
    labels.count = labels.count + 1
    labels[buffer] = "%" .. labels.count .. (buffer.frame_offset and "@" .. buffer.frame_offset or "")
  end
  local parts = { labels[buffer] or buffer.name or "constant" }
  parts[#parts + 1] = buffer.bytes and ":bytes" .. format_quantization(buffer.bytes)
  parts[#parts + 1] = operand.offset > 0 and "+" .. operand.offset or nil
  parts[#parts + 1] = "[" .. table.concat(operand.shape, ", ") .. "]"
  parts[#parts + 1] = not view.is_dense(operand) and "{" .. table.concat(operand.strides, ", ") .. "}" or nil
  return table.concat(parts)
end

---@param name string
---@param value any
---@return string
local function format_argument(name, value)
  if name == "matrix" then
    return value.name .. (value.scales and ":int8" or "")
  elseif name == "window" then
    return ("%dx%d"):format(value.y.taps, value.x.taps)
  end
  return name == "quantization" and format_quantization(value) or tostring(value)
end

---@param program shears.compile.Program
---@return string
return function(program)
  local lines, labels = {}, { count = 0 }
  for _, port in ipairs(program.ports) do
    lines[#lines + 1] = ("%s %s = %s"):format(port.role, port.name, format_view(port.view, labels))
  end
  for _, instruction in ipairs(program.instructions) do
    local opcode, parts = opcodes[instruction.opcode], {}
    for _, name in ipairs(opcode.inputs) do
      parts[#parts + 1] = instruction[name] and name .. " = " .. format_view(instruction[name], labels)
    end
    for _, names in ipairs { opcode.integers, opcode.reals } do
      for _, name in ipairs(names) do
        parts[#parts + 1] = instruction[name] and name .. " = " .. format_argument(name, instruction[name])
      end
    end
    local output = format_view(instruction.output, labels)
    lines[#lines + 1] = ("%s = %s(%s)"):format(output, opcode.name, table.concat(parts, ", "))
  end
  return table.concat(lines, "\n")
end
