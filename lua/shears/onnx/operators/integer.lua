-- The operators that compute on quantized integers. Each expands to its float operator between DequantizeLinear
-- and QuantizeLinear, so its weight becomes a layer that rounds to the file's levels.
local Expansion = require "shears.onnx.expansion"
local arrays = require "shears.base.arrays"
local attention = require "shears.onnx.operators.attention"
local common = require "shears.onnx.operators.common"
local conv_pool = require "shears.onnx.operators.conv_pool"
local core = require "shears.core"
local fail = require("shears.base.errors").fail
local maps = require "shears.base.maps"
local multiply = require "shears.tensor.matrix_product"
local packed_weights = require "shears.onnx.packed_weights"
local recurrent = require "shears.onnx.operators.recurrent"

local ops, select_attributes = core.ops, Expansion.select_attributes

---@type table<string, shears.onnx.Definition>
local M = {}

---@param e shears.onnx.Expansion
---@param levels shears.onnx.Term
---@param scale any nil for 1
---@param zero_point any
---@param axis integer? along which a vector of scales or zero points varies
---@return shears.onnx.Term
local function dequantize(e, levels, scale, zero_point, axis)
  scale = scale or ops.full({}, 1.0)
  if core.is_tensor(scale) and core.is_tensor(zero_point) and scale:numel() ~= zero_point:numel() then
    local shape = { math.max(scale:numel(), zero_point:numel()) }
    scale, zero_point = scale:flatten():expand(shape), zero_point:flatten():expand(shape)
  end
  local is_scalar = core.is_tensor(scale) and scale:numel() == 1
  return (e:add("DequantizeLinear", { levels, scale, zero_point }, { axis = not is_scalar and axis or nil }))
end

---@param e shears.onnx.Expansion
---@param x shears.onnx.Term
---@param scale shears.onnx.Term
---@param zero_point shears.onnx.Term?
---@return shears.onnx.Term[] results
local function quantize(e, x, scale, zero_point)
  if not zero_point then
    fail "expected the zero point of the output, which gives its type"
  end
  return { e:add("QuantizeLinear", { x, scale, zero_point }) }
end

---The scale of an int32 bias is the product of the input's and the weight's.
---@param e shears.onnx.Expansion
---@param bias shears.onnx.Term?
---@param input_scale shears.onnx.Term
---@param weight_scale shears.onnx.Term
---@return shears.onnx.Term?
local function dequantize_bias(e, bias, input_scale, weight_scale)
  return bias and dequantize(e, bias, e:add("Mul", { input_scale, weight_scale }), nil, -1)
end

---@param e shears.onnx.Expansion
---@param ... any the levels, scale and zero point of the left operand, and then of the right one
---@return shears.onnx.Term
local function add_product(e, ...)
  local left, left_scale, left_zero, right, right_scale, right_zero = ...
  local row_axis = core.is_tensor(left_scale) and -2 or nil
  local x = dequantize(e, left, left_scale, left_zero, row_axis)
  return (e:add("MatMul", { x, dequantize(e, right, right_scale, right_zero, -1) }))
end

---@param e shears.onnx.Expansion
---@param a table
---@param bias shears.onnx.Term? as floats
---@param ... any the levels, scale and zero point of the input, and then of the weight
---@return shears.onnx.Term
local function add_convolution(e, a, bias, ...)
  local x, scale, zero_point, weight, weight_scale, weight_zero = ...
  local inputs =
    { dequantize(e, x, scale, zero_point), dequantize(e, weight, weight_scale, weight_zero, 0), bias }
  return (e:add("Conv", inputs, select_attributes(a, common.CONV_ATTRIBUTES)))
end

M.QLinearMatMul = {
  inputs = { 8, 8 },
  expand = function(e, _, ...)
    return quantize(e, add_product(e, ...), select(7, ...))
  end,
}

M.QLinearConv = {
  inputs = { 8, 9 },
  attributes = conv_pool.Conv.attributes,
  expand = function(e, a, ...)
    local _, scale, _, _, weight_scale, _, output_scale, output_zero, bias = ...
    local y = add_convolution(e, a, dequantize_bias(e, bias, scale, weight_scale), ...)
    return quantize(e, y, output_scale, output_zero)
  end,
}

M["com.microsoft.QGemm"] = {
  inputs = { 6, 9 },
  attributes = { { "alpha", "number", 1.0 }, { "transA", "count", 0 }, { "transB", "count", 0 } },
  expand = function(e, a, ...)
    local x, scale, zero_point, weight, weight_scale, weight_zero, bias, output_scale, output_zero = ...
    local y = e:add("Gemm", {
      dequantize(e, x, scale, zero_point),
      dequantize(e, weight, weight_scale, weight_zero, a.transB ~= 0 and 0 or 1),
      dequantize_bias(e, bias, scale, weight_scale),
    }, select_attributes(a, "transA transB"))
    y = e:add_scaled(y, a.alpha, scale)
    return output_scale and quantize(e, y, output_scale, output_zero) or { y }
  end,
}

---Defines an operator whose inputs are the levels, scale and zero point of each operand, and then the scale and
---zero point of the output.
---@param op_type string the float operator
---@param operand_count integer
---@param attributes shears.onnx.Attribute[]
---@param names string? those of `attributes` that the float operator takes
local function define_qlinear(op_type, operand_count, attributes, names)
  M["com.microsoft.QLinear" .. op_type] = {
    inputs = { 2, 3 * operand_count + 2 },
    attributes = attributes,
    expand = function(e, a, ...)
      if (a.channels_last or 0) ~= 0 then
        fail "channels_last is not supported; save the model before ONNX Runtime's layout optimizations"
      end
      local operands = {}
      for index = 1, operand_count do
        local levels, scale, zero_point = select(3 * index - 2, ...)
        operands[index] = dequantize(e, levels, scale, zero_point)
      end
      local y = e:add(op_type, operands, select_attributes(a, names or ""))
      return quantize(e, y, select(3 * operand_count + 1, ...))
    end,
  }
end

local CHANNELS_LAST = { "channels_last", "count", 0 }
define_qlinear("Add", 2, {})
define_qlinear("Mul", 2, {})
define_qlinear("Sigmoid", 1, {})
define_qlinear("LeakyRelu", 1, { { "alpha", "number?" } }, "alpha")
define_qlinear("Softmax", 1, { { "axis", "integer", -1 }, { "opset", "count?" } }, "axis")
define_qlinear("GlobalAveragePool", 1, { CHANNELS_LAST })
define_qlinear(
  "AveragePool",
  1,
  arrays.extend({ CHANNELS_LAST }, assert(conv_pool.AveragePool.attributes)),
  "auto_pad ceil_mode count_include_pad kernel_shape pads strides"
)

M["com.microsoft.QLinearConcat"] = {
  inputs = { 5, common.VARIADIC },
  attributes = { { "axis", "integer" } },
  expand = function(e, a, scale, zero_point, ...)
    local inputs, operands = { ... }, {}
    for first = 1, #inputs, 3 do
      table.insert(operands, dequantize(e, table.unpack(inputs, first, first + 2)))
    end
    return quantize(e, e:add("Concat", operands, { axis = a.axis }), scale, zero_point)
  end,
}

M["com.microsoft.QLinearWhere"] = {
  inputs = { 9, 9 },
  expand = function(e, _, condition, ...)
    local inputs = { ... }
    local x, y = dequantize(e, table.unpack(inputs, 1, 3)), dequantize(e, table.unpack(inputs, 4, 6))
    return quantize(e, e:add("Where", { condition, x, y }), inputs[7], inputs[8])
  end,
}

M["com.microsoft.MatMulIntegerToFloat"] = {
  inputs = { 4, 7 },
  expand = function(e, _, left, right, left_scale, right_scale, left_zero, right_zero, bias)
    return { e:add_sum(add_product(e, left, left_scale, left_zero, right, right_scale, right_zero), bias) }
  end,
}

M["com.microsoft.DynamicQuantizeMatMul"] = {
  inputs = { 3, 5 },
  expand = function(e, _, x, weight, weight_scale, weight_zero, bias)
    local levels, scale, zero_point = e:add("DynamicQuantizeLinear", { x }, nil, 3)
    return { e:add_sum(add_product(e, levels, scale, zero_point, weight, weight_scale, weight_zero), bias) }
  end,
}

M["com.microsoft.MatMulNBits"] = packed_weights.MatMulNBits

-- The activations stay float, whereas ONNX Runtime rounds them at each step.
M["com.microsoft.DynamicQuantizeLSTM"] = {
  inputs = { 3, 12 },
  outputs = 3,
  attributes = recurrent.LSTM.attributes,
  expand = function(e, a, ...)
    local inputs = { ... }
    for position = 2, 3 do
      local levels, scale, zero_point = inputs[position], inputs[2 * position + 5], inputs[2 * position + 6]
      if not (core.is_tensor(levels) and core.is_tensor(scale) and core.is_tensor(zero_point)) then
        fail "expected constant weights, scales and zero points"
      end
      local directions, rows = levels.shape[1], levels.shape[3]
      local function expand_to_rows(values)
        return values:reshape(directions, -1):expand(directions, rows):flatten()
      end
      levels = e:add("Flatten", { e:add("Transpose", { levels }, { perm = { 0, 2, 1 } }) }, { axis = 2 })
      local weight = dequantize(e, levels, expand_to_rows(scale), expand_to_rows(zero_point), 0)
      inputs[position] = e:add("Reshape", { weight, common.to_int64 { directions, rows, -1 } })
    end
    local names = "activation_alpha activation_beta activations clip direction hidden_size input_forget"
    return { e:add("LSTM", { table.unpack(inputs, 1, 8) }, select_attributes(a, names), 3) }
  end,
}

M["com.microsoft.QAttention"] = maps.union {
  attention["com.microsoft.Attention"],
  {
    inputs = { 5, 9 },
    expand = function(e, a, x, weight, bias, scale, weight_scale, mask, zero_point, weight_zero, past)
      x, weight = dequantize(e, x, scale, zero_point), dequantize(e, weight, weight_scale, weight_zero, -1)
      return attention["com.microsoft.Attention"].expand(e, a, x, weight, bias, mask, past)
    end,
  },
}

---@param levels shears.Tensor
---@param zero_point shears.Tensor?
---@param dim integer along which a vector of zero points varies; negative to count from the end
---@return shears.Tensor int64
local function subtract_zero_point(levels, zero_point, dim)
  if zero_point and zero_point:dim() == 1 and levels:dim() > 1 then
    zero_point = common.align(zero_point, dim < 0 and levels:dim() + 1 + dim or dim, levels:dim())
  end
  return zero_point and levels:long() - zero_point:long() or levels:long()
end

-- These two are exact. With a constant weight and a result that is cast to float, onnx/integer_products.lua
-- appends the two scales to the inputs, and the node expands to a float layer.
M.MatMulInteger = {
  inputs = { 2, 6 },
  expand = function(e, _, left, right, left_zero, right_zero, left_scale, right_scale)
    return left_scale and { add_product(e, left, left_scale, left_zero, right, right_scale, right_zero) }
  end,
  run = function(_, left, right, left_zero, right_zero)
    return multiply(subtract_zero_point(left, left_zero, -2), subtract_zero_point(right, right_zero, -1)):to "int32"
  end,
}

M.ConvInteger = {
  inputs = { 2, 6 },
  ranks = conv_pool.Conv.ranks,
  attributes = conv_pool.Conv.attributes,
  prepare = conv_pool.Conv.prepare,
  expand = function(e, a, x, weight, zero_point, weight_zero, scale, weight_scale)
    return scale and { add_convolution(e, a, nil, x, scale, zero_point, weight, weight_scale, weight_zero) }
  end,
  run = function(a, x, weight, zero_point, weight_zero)
    x, weight =
      subtract_zero_point(x, zero_point, 2):float(), subtract_zero_point(weight, weight_zero, 1):float()
    -- Two digits in base 16 keep each float32 sum exact for windows of up to 4,096 elements.
    local high = (weight / 16):trunc()
    local convolve = assert(conv_pool.Conv.run)
    return convolve(a, x, high):to "int32" * 16 + convolve(a, x, weight - high * 16):to "int32"
  end,
}

return M
