-- Lowers the quantization operators: to instructions if they have one constant scale, and otherwise to arithmetic.
local arrays = require "shears.base.arrays"
local quantization = require "shears.compile.quantization"
local view = require "shears.compile.view"

---@type table<string, shears.compile.Rule>
local rules = {}

---Reshapes the scale or zero point `name` so that it broadcasts to the input.
---@param program shears.compile.Program
---@param args table
---@param call shears.compile.Call
---@param name string
---@return shears.compile.View
local function broadcast_parameter(program, args, call, name)
  local source = view.from_operand(args[name])
  local shape = { arrays.product(source.shape) }
  if call.tensors.axis then
    for _ = args.axis + 1, #args.input.shape do
      shape[#shape + 1] = 1
    end
  end
  return program:reshape(source, shape)
end

function rules.quantize(program, args, call)
  local lowest = call.result.dtype == "int8" and -128 or 0
  local min, max = call.tensors.quant_min or lowest, call.tensors.quant_max or lowest + 255
  local params = {
    scale = view.get_scalar(args.scale),
    zero_point = view.get_scalar(args.zero_point),
    min = min,
    max = max,
  }
  if params.scale and params.zero_point and quantization.is_supported(params) then
    local output = view.allocate(args.input.shape)
    output.buffer.quantization = params
    return program:emit {
      opcode = "quantize",
      output = output,
      input = program:make_dense(args.input),
      quantization = params,
    }
  end
  local scale = broadcast_parameter(program, args, call, "scale")
  local constant = scale.buffer.values
  local inverse = constant and program:reshape(view.constant(1 / constant), scale.shape)
    or program:unary("reciprocal", scale)
  local steps = program:unary("round", program:binary("mul", args.input, inverse))
  local levels = program:binary("add", steps, broadcast_parameter(program, args, call, "zero_point"))
  return program:unary("hardtanh", levels, min, max)
end

---@param program shears.compile.Program
---@param args table
---@param call shears.compile.Call
---@param levels shears.compile.View
---@return shears.compile.View
local function dequantize_levels(program, args, call, levels)
  local params = not levels.buffer.is_mutated and levels.buffer.quantization
  if
    params
    and params.scale == view.get_scalar(args.scale)
    and params.zero_point == view.get_scalar(args.zero_point)
  then
    return program:emit {
      opcode = "dequantize",
      output = view.allocate(levels.shape),
      input = levels,
      quantization = params,
    }
  end
  local steps = program:binary("sub", levels, broadcast_parameter(program, args, call, "zero_point"))
  return program:binary("mul", steps, broadcast_parameter(program, args, call, "scale"))
end

function rules.dequantize(program, args, call)
  return dequantize_levels(program, args, call, args.input)
end

function rules.fake_quantize(program, args, call)
  return dequantize_levels(program, args, call, rules.quantize(program, args, call))
end

return rules
