-- Emits layers: instructions with constant weights, which the runtime packs.
local opcodes = require "shears.compile.opcodes"
local precision = require "shears.compile.precision"
local view = require "shears.compile.view"

local layers = {}

---@class shears.compile.Matrix
---@field name string
---@field values shears.Tensor float32, with a row per output: the weights or, with `scales`, their int8 levels
---@field scales shears.Tensor? [rows, 1], once the precision is selected as int8
---@field model_scales shears.Tensor? the scale of each weight, if the model has quantized them
---@field is_quantizable boolean? whether the precision "int8" applies to it

---Returns the matrix of a constant view, cached per view.
---@param weight shears.compile.View with the outputs first
---@return shears.compile.Matrix
local function get_matrix(weight)
  local buffer, key = weight.buffer, view.get_key(weight)
  buffer.matrices = buffer.matrices or {}
  if not buffer.matrices[key] then
    local scales = view.get_scales(weight)
    buffer.matrices[key] = {
      name = buffer.name or "constant",
      values = view.get_values(weight):reshape(weight.shape[1], -1),
      model_scales = scales and scales:reshape(weight.shape[1], -1),
    }
  end
  return buffer.matrices[key]
end

---@class shears.compile.Layer
---@field input shears.compile.View
---@field weight shears.compile.View a constant
---@field bias shears.compile.View?

---The passes add the quantization, the residual and the activation.
---@param program shears.compile.Program
---@param instruction table with the opcode, the output, and any window and groups
---@param layer shears.compile.Layer
---@return shears.compile.View
function layers.emit(program, instruction, layer)
  local input, bias, depth = layer.input, layer.bias, opcodes[instruction.opcode].depth
  instruction.kind, instruction.matrix = "identity", get_matrix(layer.weight)
  instruction.matrix.is_quantizable = program.is_parameter[instruction.matrix.name]
    and not precision.is_depthwise(instruction.groups or 1, layer.weight.shape[2])
  instruction.input = program:make_dense(input, #input.shape - depth + 1)
  local output = program:emit(instruction)
  if bias and bias.buffer.values and #bias.shape == 1 and bias.shape[1] == layer.weight.shape[1] then
    instruction.bias = bias
  elseif bias then
    for _ = 2, depth do
      bias = view.insert(bias, 2)
    end
    return program:binary("add", output, bias)
  end
  return output
end

local MIN_BYTE_PIXELS = 16 -- fewer outputs for each channel are faster in kernels that take floats
local MAX_INTEGER_COLUMNS = 1 << 16 -- as in src/kernel/packed_layout.h

---Whether `instruction` is an integer convolution whose input and output may be bytes.
---@param instruction shears.compile.Instruction
---@return boolean
function layers.supports_bytes(instruction)
  local window, params = instruction.window, instruction.quantization
  if not (window and instruction.matrix and params and params.scale ~= 0) then
    return false
  end
  return window.y.outputs * window.x.outputs >= MIN_BYTE_PIXELS
    and instruction.matrix.values.shape[2] <= MAX_INTEGER_COLUMNS
end

---Computes `input` times the transpose of `weight`, plus `bias`. `weight` need not be a constant.
---@param program shears.compile.Program
---@param input shears.compile.View
---@param weight shears.compile.View a matrix, or one row
---@param bias shears.compile.View?
---@return shears.compile.View
function layers.linear(program, input, weight, bias)
  weight = #weight.shape == 1 and view.insert(weight, 1) or weight
  if weight.buffer.values then
    local instruction = { opcode = "linear", output = view.allocate_like(input, weight.shape[1]) }
    return layers.emit(program, instruction, { input = input, weight = weight, bias = bias })
  end
  local product =
    program:matmul(#input.shape == 1 and view.insert(input, 1) or input, view.move_last(weight, { 1 }))
  return bias and program:binary("add", product, bias) or product
end

return layers
