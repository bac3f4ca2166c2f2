-- Arithmetic, comparisons, activations and casts.
local binary_operator_names = require "shears.onnx.binary_operator_names"
local common = require "shears.onnx.operators.common"
local ops = require("shears.core").ops
local tensors = require "shears.onnx.tensors"

---@type table<string, shears.onnx.Definition>
local M = {}

---@param name string
---@param attributes shears.Parameter[]
---@param run fun(a: table, x: shears.Tensor): shears.Tensor
local function define_unary(name, attributes, run)
  M[name] = { inputs = { 1, 1 }, attributes = attributes, run = run }
end

---@param name string
---@param attributes shears.Parameter[]
---@param run fun(a: table, x: shears.Tensor, y: shears.Tensor): shears.Tensor
local function define_binary(name, attributes, run)
  M[name] = { inputs = { 2, 2 }, attributes = attributes, run = run }
end

local SAME_NAME = "Abs Acos Asin Atan Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish IsNaN Log Log1p Mish Neg "
  .. "Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh"
for name in SAME_NAME:gmatch "%S+" do
  local method = name:lower()
  define_unary(name, {}, function(_, x)
    return (ops[method] or x[method])(x)
  end)
end

for _, group in ipairs { "ARITHMETIC", "COMPARISONS", "LOGIC" } do
  for name, op in pairs(binary_operator_names[group]) do
    define_binary(name, {}, function(_, x, y)
      return ops[op](x, y)
    end)
  end
end

for _, group in ipairs { binary_operator_names.EXTREMES, { Sum = "add", Mean = "add" } } do
  for name, op in pairs(group) do
    M[name] = {
      inputs = { 1, common.VARIADIC },
      run = function(_, result, ...)
        for _, x in ipairs { ... } do
          result = ops[op](result, x)
        end
        return name == "Mean" and result / (select("#", ...) + 1) or result
      end,
    }
  end
end

define_binary("Div", {}, function(_, x, y)
  return x:is_floating_point() and x / y or (x - x:fmod(y)) // y
end)

define_binary("Mod", { { "fmod", "count", 0 } }, function(a, x, y)
  return a.fmod == 0 and x % y or x:fmod(y)
end)

define_binary("Pow", {}, function(_, x, y)
  return common.cast(x ^ y, x.dtype)
end)

define_binary("PRelu", {}, function(_, x, slope)
  return ops.where(x:lt(0), x * slope, x)
end)

define_unary("Identity", {}, function(_, x)
  return x
end)

define_unary("Not", {}, function(_, x)
  return x:logical_not()
end)

local ASINH_LIMIT = 2 ^ 30 -- above it, asinh(x) is log(2x), and the square of x may overflow
define_unary("Asinh", {}, function(_, x)
  local sign = ops.where(x:lt(0), -1.0, 1.0) -- 1 at 0, where the derivative is 1
  local magnitude = x * sign
  local bounded = magnitude:clamp { max = ASINH_LIMIT }
  local inner = (bounded + bounded * (bounded / ((bounded:square() + 1):sqrt() + 1))):log1p()
  return (inner + (magnitude / ASINH_LIMIT):clamp({ min = 1 }):log()) * sign
end)

define_unary("Acosh", {}, function(_, x)
  return (x + (x - 1):sqrt() * (x + 1):sqrt()):log()
end)

define_unary("Atanh", {}, function(_, x)
  return (x:log1p() - (-x):log1p()) * 0.5
end)

define_unary("IsInf", { { "detect_negative", "count", 1 }, { "detect_positive", "count", 1 } }, function(a, x)
  return (x:eq(math.huge) & (a.detect_positive ~= 0)) | (x:eq(-math.huge) & (a.detect_negative ~= 0))
end)

define_unary("Softsign", {}, function(_, x)
  return x / (x:abs() + 1)
end)

define_unary("LeakyRelu", { { "alpha", "number", 0.01 } }, function(a, x)
  return ops.leaky_relu(x, a.alpha)
end)

define_unary("Elu", { { "alpha", "number", 1 } }, function(a, x)
  return ops.elu(x, a.alpha)
end)

define_unary("Celu", { { "alpha", "number", 1 } }, function(a, x)
  return ops.elu(x / a.alpha) * a.alpha
end)

local SELU_ALPHA, SELU_GAMMA = 1.6732632423543772, 1.0507009873554805
define_unary("Selu", { { "alpha", "number", SELU_ALPHA }, { "gamma", "number", SELU_GAMMA } }, function(a, x)
  return ops.elu(x, a.alpha) * a.gamma
end)

define_unary("Gelu", { { "approximate", { "none", "tanh" }, "none" } }, function(a, x)
  return ops.gelu(x, a.approximate)
end)

define_unary("Swish", { { "alpha", "number", 1 } }, function(a, x)
  return a.alpha == 1 and ops.silu(x) or x * (x * a.alpha):sigmoid()
end)

define_binary("SwiGLU", M.Swish.attributes, function(a, gate, x)
  return M.Swish.run(a, gate) * x
end)

define_binary("GeGLU", M.Gelu.attributes, function(a, gate, x)
  return M.Gelu.run(a, gate) * x
end)

define_unary("HardSigmoid", { { "alpha", "number", 0.2 }, { "beta", "number", 0.5 } }, function(a, x)
  return (x * a.alpha + a.beta):clamp(0, 1)
end)

define_unary("ThresholdedRelu", { { "alpha", "number", 1 } }, function(a, x)
  return ops.where(x:gt(a.alpha), x, 0)
end)

define_unary("Shrink", { { "bias", "number", 0 }, { "lambd", "number", 0.5 } }, function(a, x)
  return common.cast(ops.where(x:abs():gt(a.lambd), x - x:sign() * a.bias, 0), x.dtype)
end)

M.Clip = {
  inputs = { 1, 3 },
  attributes = { { "min", "number?" }, { "max", "number?" } },
  run = function(a, x, low, high)
    low, high = low or a.min, high or a.max
    return (low or high) and x:clamp(low, high) or x
  end,
}

M.Where = {
  inputs = { 3, 3 },
  run = function(_, condition, x, y)
    return ops.where(condition, x, y)
  end,
}

-- These attributes apply only to 8-bit floats, which are unsupported.
local SATURATE, ROUND_MODE = { "saturate", "count", 1 }, { "round_mode", "string?" }

---Rounds to a 16-bit float type with float32 arithmetic, which plans and traced exports can run.
---@param x shears.Tensor
---@param dtype string
---@return shears.Tensor
local function round_to_16_bits(x, dtype)
  local is_half = dtype == "float16"
  -- Veltkamp's splitting drops the low 13 or 16 bits. The scaling prevents an overflow within it.
  local scaled = x * 2 ^ -17
  local product = scaled * ((is_half and 2 ^ 13 or 2 ^ 16) + 1)
  local rounded = (product - (product - scaled)) * 2 ^ 17
  if is_half then
    rounded = ops.where(x:abs():lt(2 ^ -14), (x * 2 ^ 24):round() * 2 ^ -24, rounded) -- subnormal
  end
  local overflow = is_half and 0x1.ffep15 or 0x1.ffp127
  return ops.where(x:ge(overflow), math.huge, ops.where(x:le(-overflow), -math.huge, rounded))
end

define_unary("Cast", { { "to", "integer" }, SATURATE, ROUND_MODE }, function(a, x)
  local result = common.cast(x, a.dtype)
  return a.rounds and round_to_16_bits(result, a.dtype) or result
end)

function M.Cast.prepare(a)
  a.dtype = tensors.get_dtype(a.to)
end

define_binary("CastLike", { SATURATE, ROUND_MODE }, function(_, x, like)
  return common.cast(x, like.dtype)
end)

return M
