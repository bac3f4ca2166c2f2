-- Export rules for int8, as QuantizeLinear and DequantizeLinear nodes.
local maps = require "shears.base.maps"
local ops = require("shears.core").ops
local tensors = require "shears.onnx.tensors"

---@type table<string, shears.onnx.Rule>
local rules = {}

local RANGES = tensors.RANGES
local NOT_CONSTANT = "ONNX needs a scale and a zero point that do not depend on the input"

---Quantization parameters in ONNX form: both scalars, or both vectors along `dim`.
---@alias shears.onnx.QParams {scale: shears.Tensor, zero_point: shears.Tensor, dim: integer?}

---@param args table
---@param dtype string of the quantized values
---@return shears.onnx.QParams?
local function get_qparams(args, dtype)
  local scale = type(args.scale) == "number" and ops.full({}, args.scale + 0.0) or args.scale.constant
  local zero_point = type(args.zero_point) == "number" and ops.full({}, args.zero_point)
    or args.zero_point.constant
  if not (scale and zero_point) then
    return nil
  end
  local count = math.max(scale:numel(), zero_point:numel())
  local shape = { count > 1 and count or nil }
  return {
    scale = scale:float():flatten():expand(count):reshape(shape),
    zero_point = zero_point:to(dtype):flatten():expand(count):reshape(shape),
    dim = count > 1 and args.axis or nil,
  }
end

---@param e shears.onnx.Emitter
---@param op_type string
---@param x string
---@param qparams shears.onnx.QParams
---@return string
local function emit_node(e, op_type, x, qparams)
  local inputs = {
    x,
    e:add_constant(qparams.scale, "scale"),
    e:add_constant(qparams.zero_point, "zero_point"),
  }
  return e:add(op_type, inputs, { axis = qparams.dim and qparams.dim - 1 })
end

---QuantizeLinear saturates to the range of its dtype, so a narrower range is clipped. Clipping the levels
---rather than the floats lets a runtime fuse the quantizer with the layer before it.
---@param e shears.onnx.Emitter
---@param args table
---@param qparams shears.onnx.QParams
---@return string
local function quantize(e, args, qparams)
  local dtype = qparams.zero_point.dtype
  local levels, low, high =
    emit_node(e, "QuantizeLinear", e:as_float(args.input), qparams), table.unpack(RANGES[dtype])
  if args.quant_min ~= args.quant_max and (args.quant_min ~= low or args.quant_max ~= high) then
    low, high = args.quant_min, args.quant_max
    levels = e:add("Clip", { levels, e:as(low, dtype), e:as(high, dtype) })
  end
  e.has_8_bit_activations = e.has_8_bit_activations or high - RANGES[dtype][1] > 127
  return levels
end

function rules.quantize_linear(e, args, result)
  local qparams = get_qparams(args, result.dtype)
  if not (qparams and RANGES[result.dtype]) then
    return nil, qparams and "ONNX supports only int8 and uint8" or NOT_CONSTANT
  end
  return quantize(e, args, qparams)
end

function rules.dequantize_linear(e, args, result)
  local input = args.input
  local qparams = get_qparams(args, input.dtype)
  if not (qparams and RANGES[input.dtype]) then
    return nil, qparams and "ONNX supports only int8 and uint8" or NOT_CONSTANT
  elseif input.constant then -- a weight: emitted on use, when its layout is known
    result.quantized = maps.merge({ values = input.constant }, qparams)
    result.label = input.label or "weight"
    return {}
  end
  result.scale = not qparams.dim and qparams.scale or nil
  return emit_node(e, "DequantizeLinear", e:as(input), qparams)
end

function rules.fake_quantize_per_tensor_affine(e, args)
  local dtype = args.quant_min < 0 and "int8" or "uint8"
  local qparams = get_qparams(args, dtype)
  if not qparams or args.quant_min < RANGES[dtype][1] or args.quant_max > RANGES[dtype][2] then
    return nil, qparams and "quant_min and quant_max exceed 8 bits" or NOT_CONSTANT
  end
  return emit_node(e, "DequantizeLinear", quantize(e, args, qparams), qparams)
end
rules.fake_quantize_per_channel_affine = rules.fake_quantize_per_tensor_affine

return rules
