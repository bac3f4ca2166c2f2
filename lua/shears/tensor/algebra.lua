-- Products of vectors and matrices, and elementwise functions that are short compositions of others.
local arrays = require "shears.base.arrays"
local composite_helpers = require "shears.tensor.composite_helpers"
local fail = require("shears.base.errors").fail
local ops = require("shears.core").ops

local define, INPUT = composite_helpers.define, composite_helpers.INPUT
local OTHER = { "other", "tensor" }

-- The maximum finite result of each float type.
local MAX_VALUES =
  { float64 = 0x1.fffffffffffffp1023, float32 = 0x1.fffffep127, bfloat16 = 0x1.fep127, float16 = 65504 }

local M = {}

---Defines `matmul` for operands of fixed ranks, without broadcasting.
---@param name string
---@param other_name string
---@param input_rank integer
---@param other_rank integer
---@return fun(input: shears.Tensor, other: shears.Tensor): shears.Tensor
local function define_product(name, other_name, input_rank, other_rank)
  return define(name, { INPUT, { other_name, "tensor" } }, function(input, other)
    composite_helpers.check_rank(name, "input", input, input_rank, input_rank)
    composite_helpers.check_rank(name, other_name, other, other_rank, other_rank)
    if input_rank == 3 and input.shape[1] ~= other.shape[1] then
      fail("%s: expected equal batch sizes, got %d and %d", name, input.shape[1], other.shape[1])
    end
    return input:matmul(other)
  end)
end

---The product of two matrices.
M.mm = define_product("mm", "mat2", 2, 2)

---The products of two batches of matrices.
M.bmm = define_product("bmm", "mat2", 3, 3)

---The product of a matrix and a vector.
M.mv = define_product("mv", "vec", 2, 1)

---The inner product of two vectors.
M.dot = define_product("dot", "tensor", 1, 1)

---The outer product of two vectors.
---@type fun(input: shears.Tensor, vec2: shears.Tensor): shears.Tensor
M.outer = define("outer", { INPUT, { "vec2", "tensor" } }, function(input, vec2)
  composite_helpers.check_rank("outer", "input", input, 1, 1)
  composite_helpers.check_rank("outer", "vec2", vec2, 1, 1)
  return input:unsqueeze(2) * vec2
end)

---The sum of a matrix's diagonal.
---@type fun(input: shears.Tensor): shears.Tensor
M.trace = define("trace", { INPUT }, function(input)
  composite_helpers.check_rank("trace", "input", input, 2, 2)
  return input:diagonal():sum()
end)

---@param input shears.Tensor
---@param factor number
---@return shears.Tensor
local function apply_scale(input, factor)
  return factor == 1 and input or input * factor
end

local ADDMM =
  { INPUT, { "mat1", "tensor" }, { "mat2", "tensor" }, { "beta", "number", 1 }, { "alpha", "number", 1 } }

---`beta` times the input, plus `alpha` times the product of two matrices. A `beta` of 0 ignores the input.
---@type fun(input: shears.Tensor, mat1: shears.Tensor, mat2: shears.Tensor, beta?: number, ...: any): shears.Tensor
M.addmm = define("addmm", ADDMM, function(input, mat1, mat2, beta, alpha)
  local product = apply_scale(M.mm(mat1, mat2), alpha)
  input = input:expand(product.shape)
  return beta == 0 and product or apply_scale(input, beta) + product
end)

local ADDCMUL = { INPUT, { "tensor1", "tensor" }, { "tensor2", "tensor" }, { "value", "number", 1 } }

---The input, plus `value` times the product of two tensors.
---@type fun(input: shears.Tensor, tensor1: shears.Tensor, tensor2: shears.Tensor, value?: number): shears.Tensor
M.addcmul = define("addcmul", ADDCMUL, function(input, tensor1, tensor2, value)
  return input + apply_scale(tensor1, value) * tensor2
end)

---The input, plus `value` times the quotient of two tensors.
---@type fun(input: shears.Tensor, tensor1: shears.Tensor, tensor2: shears.Tensor, value?: number): shears.Tensor
M.addcdiv = define("addcdiv", ADDCMUL, function(input, tensor1, tensor2, value)
  return input + apply_scale(tensor1, value) / tensor2
end)

local LERP = { INPUT, { "end", "tensor" }, { "weight", "number|tensor" } }

---The linear interpolation from the input to `end`. Weights of 0 and 1 return those two exactly.
---@type fun(input: shears.Tensor, finish: shears.Tensor, weight: number|shears.Tensor): shears.Tensor
M.lerp = define("lerp", LERP, function(input, finish, weight)
  local difference = finish - input
  if type(weight) == "number" then
    return weight < 0.5 and input + difference * weight or finish - difference * (1 - weight)
  end
  return ops.where(ops.lt(weight, 0.5), input + difference * weight, finish - difference * (1 - weight))
end)

---The logarithm to base 2.
---@type fun(input: shears.Tensor): shears.Tensor
M.log2 = define("log2", { INPUT }, function(input)
  return input:log() / math.log(2)
end)

---The logarithm to base 10.
---@type fun(input: shears.Tensor): shears.Tensor
M.log10 = define("log10", { INPUT }, function(input)
  return input:log() / math.log(10)
end)

---The hyperbolic sine.
---@type fun(input: shears.Tensor): shears.Tensor
M.sinh = define("sinh", { INPUT }, function(input)
  return (input:expm1() - composite_helpers.to_float(input):neg():expm1()) / 2
end)

---The hyperbolic cosine.
---@type fun(input: shears.Tensor): shears.Tensor
M.cosh = define("cosh", { INPUT }, function(input)
  return (input:exp() + composite_helpers.to_float(input):neg():exp()) / 2
end)

local NAN_TO_NUM = { INPUT, { "nan", "number", 0 }, { "posinf", "number?" }, { "neginf", "number?" } }

---Replaces NaN and the infinities: by default with 0 and the limits of the type's range.
---@type fun(input: shears.Tensor, nan?: number, posinf?: number, neginf?: number): shears.Tensor
M.nan_to_num = define("nan_to_num", NAN_TO_NUM, function(input, nan, posinf, neginf)
  if not input:is_floating_point() then
    return input:clone()
  end
  return input
    :masked_fill(input:isnan(), nan)
    :masked_fill(input:eq(math.huge), posinf or MAX_VALUES[input.dtype])
    :masked_fill(input:eq(-math.huge), neginf or -MAX_VALUES[input.dtype])
end)

local ISCLOSE =
  { INPUT, OTHER, { "rtol", "number", 1e-5 }, { "atol", "number", 1e-8 }, { "equal_nan", "boolean", false } }

---Where two tensors differ by at most `atol`, plus `rtol` times the magnitude of `other`.
---@type fun(input: shears.Tensor, other: shears.Tensor, rtol?: number, atol?: number, ...: any): shears.Tensor
M.isclose = define("isclose", ISCLOSE, function(input, other, rtol, atol, equal_nan)
  local a, b = composite_helpers.to_float(input:detach()), composite_helpers.to_float(other:detach())
  local distance = (a - b):abs()
  local is_close = distance:le(b:abs() * rtol + atol):logical_and(distance:isfinite()):logical_or(a:eq(b))
  return equal_nan and is_close:logical_or(a:isnan():logical_and(b:isnan())) or is_close
end)

---Whether `isclose` holds everywhere.
---@type fun(input: shears.Tensor, other: shears.Tensor, rtol?: number, atol?: number, equal_nan?: boolean): boolean
M.allclose = define("allclose", ISCLOSE, function(...)
  return M.isclose(...):logical_not():sum():item() == 0
end)

---Whether two tensors have the same shape and the same values.
---@type fun(input: shears.Tensor, other: shears.Tensor): boolean
M.equal = define("equal", { INPUT, OTHER }, function(input, other)
  return arrays.equal(input.shape, other.shape) and input:ne(other):sum():item() == 0
end)

return M
