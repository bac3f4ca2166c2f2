-- A Writer with helpers for the export rules: operands, casts, and sizes that depend on the batch size.
local Writer = require "shears.onnx.export.writer"
local common = require "shears.onnx.operators.common"
local core = require "shears.core"
local maps = require "shears.base.maps"
local symbols = require "shears.graph.symbols"
local tensors = require "shears.onnx.tensors"

---A traced tensor and its representation in the ONNX graph.
---@class shears.onnx.Operand
---@field dtype string
---@field shape integer[] in the trace
---@field sizes (integer|shears.graph.Size)[] `shape`, with symbols for batch-dependent sizes
---@field name string? the ONNX value name; a constant is named on first use
---@field constant shears.Tensor? its value, if known at export
---@field label string? the preferred name of a constant
---@field quantized shears.onnx.QuantizedWeight?
---@field scale shears.Tensor? of a dequantized activation

---@class shears.onnx.Emitter: shears.onnx.Writer
---@field batch {name: string, dim: integer}? the input that defines the batch size
---@field has_8_bit_activations boolean? a quantizer has been emitted whose levels need more than 7 bits
---@field forward_recurrence table? the last forward direction of a recurrent layer
---@field float_dtype "float32"|"float64" the type that the current rule computes in
---@field batch_size string? the name of that size as a vector; emitted on first use
local Emitter = setmetatable({ float_dtype = "float32" }, Writer)
Emitter.__index = Emitter

---@param opset integer
---@return shears.onnx.Emitter
function Emitter.new(opset)
  return setmetatable(Writer.new(opset), Emitter) --[[@as shears.onnx.Emitter]]
end

---@param name string
---@param from string
---@param to string
---@return string
function Emitter:cast(name, from, to)
  return from == to and name or self:add("Cast", { name }, { to = tensors.CODES[to] })
end

---@param quantized shears.onnx.QuantizedWeight
---@param label string
---@param is_transposed boolean?
---@return string
function Emitter:dequantize(quantized, label, is_transposed)
  local owner = core.get_layout(quantized.values)
  quantized = maps.merge({}, quantized)
  -- On x86 without VNNI, ONNX Runtime sums pairs of uint8 by int8 products in 16 bits, with saturation. Its
  -- products of uint8 by uint8 are exact.
  local is_signed = quantized.values.dtype == "int8" and quantized.values:numel() > 0
  if self.has_8_bit_activations and is_signed and quantized.values:float():abs():max():item() > 64 then
    quantized.values = (quantized.values:float() + 128):to "uint8"
    quantized.zero_point = ((quantized.zero_point or quantized.scale * 0):float() + 128):to "uint8"
  end
  if is_transposed then
    quantized.values, quantized.dim = quantized.values:t(), quantized.dim and 3 - quantized.dim
    quantized.scale, quantized.zero_point =
      quantized.scale:t(), quantized.zero_point and quantized.zero_point:t()
  end
  return self:add_quantized(owner, quantized, label)
end

---Returns the weight of a linear or convolutional layer. A runtime stores the bias of a quantized
---layer as int32, in steps of the input's scale times the weight's. Where that would overflow, as for an empty
---row, the weight gets a larger scale, which changes the output by about the rounding of its float32 bias.
---@param args table with the operands `input`, `weight` and `bias`
---@return shears.onnx.Operand weight
function Emitter.fit_weight_to_bias(args)
  local weight, bias = args.weight.quantized, args.bias and args.bias.constant
  local input_scale = args.input.scale or args.input.base.scale
  if
    not (weight and bias and input_scale and weight.zero_point)
    or weight.block_size
    or bias:numel() == 0
  then
    return args.weight
  end
  local min_scale = bias:flatten():abs() / input_scale / 2 ^ 30
  local scale = weight.scale:maximum(weight.scale.shape == min_scale.shape and min_scale or min_scale:max())
  if scale:equal(weight.scale) then
    return args.weight
  end
  local function align(values)
    return weight.dim and common.align(values, weight.dim, weight.values:dim()) or values
  end
  local zero_point = align(weight.zero_point:float())
  local levels = ((weight.values - zero_point) * align(weight.scale / scale)):round() + zero_point
  local fitted = maps.merge({}, args.weight)
  fitted.name, fitted.quantized = nil, maps.merge({}, weight)
  fitted.quantized.values, fitted.quantized.scale = levels:to(weight.values.dtype), scale
  return fitted
end

---Emits a symbolic size as a one-element vector, in a dtype that can represent it.
---@param size shears.graph.Size
---@return string name
---@return string dtype
function Emitter:emit_size(size)
  local batch = assert(self.batch)
  self.batch_size = self.batch_size
    or self:add("Gather", { self:add("Shape", { batch.name }), self:as_ints { batch.dim - 1 } })
  local divides = size.factors[1].divides
  local dtype = (divides or math.type(size.scale + size.offset) == "float") and "float32" or "int64"
  local name = self:cast(self.batch_size, "int64", dtype)
  if divides or size.scale ~= 1 then
    name = self:add(divides and "Div" or "Mul", { self:as(size.scale, dtype), name })
  end
  return size.offset == 0 and name or self:add("Add", { name, self:as(size.offset, dtype) }), dtype
end

---Returns the name of `operand`, cast to `dtype` if that is given.
---@param operand shears.onnx.Operand|shears.graph.Size|number|boolean
---@param dtype string?
---@return string
function Emitter:as(operand, dtype)
  if type(operand) ~= "table" then
    return self:add_constant(core.ops.full({}, operand, dtype or self.float_dtype))
  elseif symbols.is_term(operand) then
    local name, size_dtype = self:emit_size(operand --[[@as shears.graph.Size]])
    return self:cast(self:add("Squeeze", { name }), size_dtype, dtype or size_dtype)
  elseif operand.constant and dtype and dtype ~= operand.dtype then
    return self:add_constant(operand.constant:to(dtype), operand.label)
  end
  operand.name = operand.name
    or operand.quantized and self:dequantize(operand.quantized, operand.label)
    or self:add_shared(core.get_layout(operand.constant), operand.constant, operand.label)
  return self:cast(operand.name, operand.dtype, dtype or operand.dtype)
end

---@param operand shears.onnx.Operand|shears.graph.Size|number|boolean
---@return string
function Emitter:as_float(operand)
  return self:as(operand, self.float_dtype)
end

---Returns the name of the transpose of `matrix`.
---@param matrix shears.onnx.Operand
---@return string
function Emitter:transpose(matrix)
  return matrix.quantized and self:dequantize(matrix.quantized, matrix.label, true)
    or matrix.constant and self:add_shared(
      core.get_layout(matrix.constant),
      matrix.constant:t():float(),
      matrix.label
    )
    or self:add("Transpose", { self:as_float(matrix) })
end

---@param list (integer|shears.graph.Size)[]
---@return string name of an int64 vector
function Emitter:as_ints(list)
  local parts, is_static = {}, true
  for _, entry in ipairs(list) do
    is_static = is_static and type(entry) == "number"
  end
  if is_static then
    return self:add_constant(core.from_list({ table.unpack(list) }, "int64"))
  end
  for index, entry in ipairs(list) do
    parts[index] = type(entry) == "number" and self:as_ints { entry }
      or self:emit_size(entry --[[@as shears.graph.Size]])
  end
  return parts[2] and self:add("Concat", parts, { axis = 0 }) or parts[1]
end

---@param name string
---@param sizes (integer|shears.graph.Size)[]
---@return string
function Emitter:reshape(name, sizes)
  local list = { table.unpack(sizes) }
  for dim, size in ipairs(sizes) do
    if type(size) ~= "number" then
      list[dim] = -1
      break
    end
  end
  return self:add("Reshape", { name, self:as_ints(list) })
end

---@param name string
---@param dim integer
---@param start integer|shears.graph.Size 0-based
---@param stop integer|shears.graph.Size
---@param step integer?
---@return string
function Emitter:slice(name, dim, start, stop, step)
  local inputs = { name, self:as_ints { start }, self:as_ints { stop }, self:as_ints { dim - 1 } }
  if (step or 1) ~= 1 then
    inputs[5] = self:as_ints { step }
  end
  return self:add("Slice", inputs)
end

---@param dims integer[]
---@return integer[]
function Emitter.to_axes(dims)
  local axes = {}
  for index, dim in ipairs(dims) do
    axes[index] = dim - 1
  end
  return axes
end

---@param op_type string
---@param name string
---@param dims integer[]
---@param keepdim boolean
---@return string
function Emitter:reduce(op_type, name, dims, keepdim)
  local axes = dims[1] and Emitter.to_axes(dims)
  if op_type == "ReduceSum" or self.opset >= 18 then
    return self:add(op_type, { name, axes and self:as_ints(axes) }, { keepdims = keepdim })
  end
  return self:add(op_type, { name }, { axes = axes, keepdims = keepdim })
end

---Adds two sizes, each of which may be symbolic.
---@param size integer|shears.graph.Size
---@param amount integer|shears.graph.Size
---@return integer|shears.graph.Size
function Emitter.add_sizes(size, amount)
  if type(size) == "number" and type(amount) == "number" then
    return size + amount
  end
  local a = type(size) == "number" and symbols.Size(0, size, {}) or size --[[@as shears.graph.Size]]
  local b = type(amount) == "number" and symbols.Size(0, amount, {}) or amount --[[@as shears.graph.Size]]
  return symbols.Size(a.scale + b.scale, a.offset + b.offset, a.factors[1] and a.factors or b.factors)
end

return Emitter
