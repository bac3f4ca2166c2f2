-- Checks the invariants of a program, so that a defect in the compiler is reported by the pass that has it.
local arrays = require "shears.base.arrays"
local errors = require "shears.base.errors"
local opcodes = require "shears.compile.opcodes"

---@param operand shears.compile.View
---@param output shears.compile.View
---@param depth integer
---@return string? defect
local function find_view_defect(operand, output, depth)
  local shape, strides, last = operand.shape, operand.strides, operand.offset
  for dim = 1, #shape do
    last = last + (shape[dim] - 1) * strides[dim]
    if dim <= #shape - depth and shape[dim] ~= output.shape[dim] then
      return "differs from the output in a leading dimension"
    end
  end
  return (operand.offset < 0 or last >= operand.buffer.size) and "is outside its buffer" or nil
end

---@param instruction shears.compile.Instruction
---@param is_defined table<shears.compile.Buffer, boolean>
---@return string? defect
local function find_defect(instruction, is_defined)
  local opcode = opcodes[instruction.opcode]
  for _, name in ipairs(opcode.operands) do
    local operand = instruction[name]
    local defect
    if not operand then
      defect = not opcode.is_optional[name] and "is missing" or nil
    elseif name == "output" and operand.buffer.values then
      defect = "is a constant"
    elseif name ~= "output" and not (operand.buffer.values or is_defined[operand.buffer]) then
      defect = "is read before it is written"
    else
      defect = find_view_defect(operand, instruction.output, name == "bias" and 1 or opcode.depth)
    end
    if defect then
      return ("its %s %s"):format(name, defect)
    end
  end
  if opcode.kinds[1] and not opcode.kind_codes[instruction.kind] then
    return "its kind is unknown"
  elseif instruction.matrix and instruction.quantization and not instruction.matrix.scales then
    return "it quantizes its input, but has float32 weights"
  end
  return nil
end

---@param program shears.compile.Program
---@param pass_name string of the last pass
return function(program, pass_name)
  local is_defined = arrays.to_set(program:list_live_in())
  for index, instruction in ipairs(program.instructions) do
    local defect = find_defect(instruction, is_defined)
    if defect then
      local message = "compile: internal error after the pass %q: instruction %d (%s): %s"
      errors.fail(message, pass_name, index, instruction.opcode, defect)
    end
    is_defined[instruction.output.buffer] = true
  end
  for _, port in ipairs(program.ports) do
    if not is_defined[port.view.buffer] then
      errors.fail("compile: internal error after the pass %q: %s is never written", pass_name, port.name)
    end
  end
end
