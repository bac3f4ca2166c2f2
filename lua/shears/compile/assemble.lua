-- Serializes a program as a plan file. Only this file depends on the positions of operands and arguments.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local errors = require "shears.base.errors"
local opcodes = require "shears.compile.opcodes"
local view = require "shears.compile.view"

local FRAME, CONSTANTS = 0, 1 -- `operand_space` in src/runtime/program.h

---@class shears.compile.Assembler
---@field writer userdata
---@field offsets table<shears.compile.Buffer, integer> of the constants that are written
---@field matrix_indices table<shears.compile.Matrix, integer>
---@field zero_biases table<integer, shears.compile.View> by row count
local Assembler = {}
Assembler.__index = Assembler

---Writes `matrix` on its first use.
---@param matrix shears.compile.Matrix
---@return integer index
function Assembler:write_matrix(matrix)
  if not self.matrix_indices[matrix] then
    local scales = matrix.scales and matrix.scales:contiguous()
    if not core.is_finite(matrix.values) or (scales and not core.is_finite(scales)) then
      errors.fail("compile: %s: expected finite weights, got NaN or an infinity", matrix.name)
    end
    self.matrix_indices[matrix] =
      core.write_matrix(self.writer, matrix.name, matrix.values:contiguous(), scales)
  end
  return self.matrix_indices[matrix]
end

---Returns the bias of a layer, broadcast to the outputs. A file has a residual only after a bias.
---@param layer shears.compile.Instruction
---@return shears.compile.View?
function Assembler:expand_bias(layer)
  local bias, shape, row_count = layer.bias, view.slice(layer.output.shape), layer.matrix.values.shape[1]
  if not bias and layer.residual then
    bias = self.zero_biases[row_count] or view.constant(core.ops.full({ row_count }, 0.0))
    self.zero_biases[row_count] = bias
  end
  if bias and layer.window then
    bias = view.insert(view.insert(bias, 2), 2)
    shape[#shape - 1], shape[#shape] = 1, 1
  end
  return bias and view.expand(bias, shape)
end

---Writes each constant on its first use.
---@param instruction shears.compile.Instruction
---@return table[] operands for `core.write_instruction`
function Assembler:encode_operands(instruction)
  local opcode, views, operands = opcodes[instruction.opcode], {}, {}
  for index, name in ipairs(opcode.operands) do
    views[index] = name == "bias" and self:expand_bias(instruction) or instruction[name]
  end
  for index, operand in ipairs(view.coalesce(views, #instruction.output.shape - opcode.depth)) do
    local buffer = operand.buffer
    if buffer.values and not self.offsets[buffer] then
      self.offsets[buffer] = core.write_constants(self.writer, buffer.values)
    end
    local params = buffer.bytes
    local offset = 4 * (self.offsets[buffer] or buffer.frame_offset) + (params and 1 or 4) * operand.offset
    operands[index] = { buffer.values and CONSTANTS or FRAME, offset, operand.shape, operand.strides }
    if params then
      arrays.extend(
        operands[index],
        { params.scale, params.zero_point - params.min, params.max - params.min, params.divides }
      )
    end
  end
  return operands
end

---@param instruction shears.compile.Instruction
---@param names string[] of its integers or of its reals
---@return number[]
function Assembler:encode_arguments(instruction, names)
  local numbers = {}
  for _, name in ipairs(names) do
    local value = instruction[name]
    if name == "kind" then
      numbers[#numbers + 1] = opcodes[instruction.opcode].kind_codes[value]
    elseif name == "matrix" then
      numbers[#numbers + 1] = self:write_matrix(value)
    elseif name == "window" then
      for _, axis in ipairs { value.y, value.x } do
        arrays.extend(numbers, { axis.taps, axis.stride, axis.dilation, axis.before })
      end
    elseif name ~= "quantization" then
      numbers[#numbers + 1] = value or 0
    elseif value then
      arrays.extend(
        numbers,
        { value.scale, value.zero_point, value.min, value.max, value.divides and 1 or nil }
      )
    end
  end
  return numbers
end

---@param program shears.compile.Program after all passes
---@param max_batch integer
---@return string
return function(program, max_batch)
  local writer <close> = core.new_plan_writer()
  local self =
    setmetatable({ writer = writer, offsets = {}, matrix_indices = {}, zero_biases = {} }, Assembler)
  for _, port in ipairs(program.ports) do
    local offset = port.view.buffer.frame_offset + port.view.offset
    local dtype, shape = port.tensor.dtype, port.view.shape
    core.write_port(writer, port.role, port.name, dtype, shape, port.batch_dim or 0, offset)
  end
  for _, instruction in ipairs(program.instructions) do
    local opcode = opcodes[instruction.opcode]
    local operands = self:encode_operands(instruction)
    local integers = self:encode_arguments(instruction, opcode.integers)
    core.write_instruction(
      writer,
      opcode.code,
      operands,
      integers,
      self:encode_arguments(instruction, opcode.reals)
    )
  end
  return core.finish_plan(writer, max_batch, program.frame_size)
end
