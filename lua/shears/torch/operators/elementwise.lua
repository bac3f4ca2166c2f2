-- Arithmetic, comparisons and activations. TorchScript uses the same names for tensors, scalars, lists and strings.
local F = require "shears.nn.functional"
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local define = require("shears.torch.operators.registry").define
local dtypes = require "shears.torch.operators.dtypes"
local is_list = require("shears.torch.values").is_list
local limits = require "shears.torch.limits"

local T, is_tensor, to_tensor = require("shears.tensor").functions, core.is_tensor, dtypes.to_tensor

define(
  "acos asin atan cos cosh erf expm1 log10 log1p log2 reciprocal rsqrt sign sin sinh square tan",
  "self",
  T
)
define("isfinite isinf isnan logical_not relu sigmoid tanh", "self", T)
define("hardsigmoid hardswish mish relu6 selu silu", "self", F)
define("atan2 fmod logical_and logical_or logical_xor maximum minimum", "self other", T)
define("clamp clip", "self min max", T)
define("clamp_min", "self min", T)
define("clamp_max", "self max", T)
define("lerp", "self end weight", T)
define("logit", "self eps", T)
define("addcmul addcdiv", "self tensor1 tensor2 value=1", T)
define("nan_to_num", "self nan posinf neginf", T)
define("masked_fill", "self mask value", T)
define("where", "condition input other", T)
define("log_sigmoid", "self", F.logsigmoid)
define("hardtanh", "self min_val=-1 max_val=1", F)
define("leaky_relu", "self negative_slope=0.01", F)
define("softplus", "self beta=1 threshold=20", F)
define("gelu", "self approximate", F)
define("glu", "self dim=-1", F)
define("prelu", "self weight", F)

define("elu", "self alpha=1 scale=1 input_scale=1", function(input, alpha, scale, input_scale)
  local output = F.elu(input_scale == 1 and input or T.where(input:gt(0), input, input * input_scale), alpha)
  return scale == 1 and output or output * scale
end)
define("celu", "self alpha=1", function(input, alpha)
  return F.elu(input / alpha) * alpha
end)
define("threshold", "self threshold value", function(input, threshold, value)
  return input:masked_fill(input:le(threshold), value)
end)
define("bitwise_not", "self", function(input)
  return input.dtype == "bool" and input:logical_not() or -1 - input
end)

---Defines operators that compute `on_tensors` if an operand is a tensor, and else `on_scalars`.
---@param names string
---@param signature string
---@param on_tensors function
---@param on_scalars function
local function define_generic(names, signature, on_tensors, on_scalars)
  define(names, signature, function(a, b, ...)
    if is_tensor(a) or is_tensor(b) then
      return on_tensors(to_tensor(a), b, ...)
    end
    return on_scalars(a, b, ...)
  end)
end

---@param value number
---@return number
local function truncate(value)
  return value < 0 and math.ceil(value) or math.floor(value)
end

for name, on_scalars in pairs {
  abs = math.abs,
  ceil = math.ceil,
  exp = math.exp,
  floor = math.floor,
  log = math.log,
  sqrt = math.sqrt,
  trunc = truncate,
  neg = function(value)
    return -value
  end,
  round = function(value)
    return value % 2 == 0.5 and value - 0.5 or (value + 0.5) // 1
  end,
} do
  define(name, "input", function(input)
    return (is_tensor(input) and T[name] or on_scalars)(input)
  end)
end

define_generic("add", "input other alpha=1", T.add, function(a, b, alpha)
  if is_list(a) then
    return arrays.extend({ table.unpack(a) }, b)
  end
  return type(a) == "string" and a .. b or a + b * alpha
end)
define_generic("sub subtract", "input other alpha=1", T.sub, function(a, b, alpha)
  return a - b * alpha
end)
define("rsub", "input other alpha=1", function(a, b, alpha)
  return b - (alpha == 1 and a or a * alpha)
end)
define_generic("mul multiply", "input other", function(a, b)
  return T.mul(a, b)
end, function(a, b)
  if not (is_list(a) or is_list(b)) then
    return a * b
  end
  local list, count, result = is_list(a) and a or b, is_list(a) and b or a, {}
  limits.check("the length of a list", (#list + 1.0) * count, limits.MAX_LENGTH)
  for _ = 1, count do
    arrays.extend(result, list)
  end
  return result
end)

---@param a any a number or a tensor
---@param b any likewise
---@param rounding_mode string?
---@return any
local function divide(a, b, rounding_mode)
  if rounding_mode == "floor" then
    return a // b
  elseif rounding_mode == nil then
    return a / b
  end
  local remainder = (is_tensor(a) or is_tensor(b)) and T.fmod(to_tensor(a), b) or math.fmod(a, b)
  return (a - remainder) // b
end

---@param value any
---@return boolean
local function is_integral(value)
  return math.type(value) == "integer" or is_tensor(value) and not value:is_floating_point()
end

define("div divide true_divide truediv", "input other rounding_mode", divide)
define("floordiv floor_divide", "input other", function(a, b)
  return divide(a, b, "floor")
end)
-- What `div` means in archives up to version 3.
define("_div_0_3", "input other", function(a, b)
  local has_tensor = is_tensor(a) or is_tensor(b)
  return divide(a, b, has_tensor and is_integral(a) and is_integral(b) and "trunc" or nil)
end)
define("remainder mod", "input other", function(a, b)
  return a % b
end)
define("pow", "input exponent", function(a, b)
  local is_integer = math.type(a) == "integer" and math.type(b) == "integer" and b >= 0
  return is_integer and math.tointeger(a ^ b) or a ^ b
end)

---@param a any
---@param b any
---@return boolean
local function are_equal(a, b)
  return is_list(a) and is_list(b) and arrays.equal(a, b) or a == b
end

---Each comparison, with whether it holds if the first operand is less, equal and greater.
local ORDERINGS = {
  lt = { true, false, false },
  le = { true, true, false },
  gt = { false, false, true },
  ge = { false, true, true },
}
for name, results in pairs(ORDERINGS) do
  define_generic(name, "input other", T[name], function(a, b)
    return a < b and results[1] or a == b and results[2] or a > b and results[3]
  end)
end
define_generic("eq", "input other", T.eq, are_equal)
define_generic("ne", "input other", T.ne, function(a, b)
  return not are_equal(a, b)
end)

---On tensors, the bitwise operators of shears take only bools.
---@param names string
---@param combine fun(a: any, b: any): any
local function define_bitwise(names, combine)
  define(names, "input other", function(a, b)
    if type(a) == "boolean" and type(b) == "boolean" then
      return combine(a and 1 or 0, b and 1 or 0) == 1
    end
    return combine(a, b)
  end)
end

define_bitwise("__and__ bitwise_and and_", function(a, b)
  return a & b
end)
define_bitwise("__or__ bitwise_or or_", function(a, b)
  return a | b
end)
define_bitwise("__xor__ bitwise_xor", function(a, b)
  return a ~ b
end)
