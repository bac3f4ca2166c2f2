-- Functions that create random tensors with the sampling operators. A `generator` replaces the default one.
local composite_helpers = require "shears.tensor.composite_helpers"
local fail = require("shears.base.errors").fail
local ops = require("shears.core").ops

local define, INPUT = composite_helpers.define, composite_helpers.INPUT
local SIZE = { "size", "integers" }
local GENERATOR = { "generator", "table?" }
local DTYPE = { "dtype", "dtype?" }
local REQUIRES_GRAD = { "requires_grad", "boolean", false }

local M = {}
local methods = {}

---Creates a tensor that only provides a shape and a dtype for sampling. Its storage has one element.
---@param name string
---@param size integer|integer[]
---@param dtype string
---@return shears.Tensor
local function create_template(name, size, dtype)
  local shape = composite_helpers.to_array(size)
  for _, length in ipairs(shape) do
    if length < 0 then
      fail("%s: size: expected sizes of 0 or more, got %s", name, composite_helpers.format_shape(shape))
    end
  end
  return ops.full({}, 0, dtype):expand(size)
end

---@param values shears.Tensor
---@param dtype string
---@param requires_grad boolean
---@return shears.Tensor
local function apply_options(values, dtype, requires_grad)
  local result = values.dtype == dtype and values or values:to(dtype)
  if requires_grad then
    result.requires_grad = true
  end
  return result
end

---Defines NAME, which samples a tensor of a given size, and NAME_like.
---@param name string
---@param operator fun(input: shears.Tensor, options: table): shears.Tensor
---@return fun(...: integer|integer[]|table): shears.Tensor
---@return fun(input: shears.Tensor, options?: table): shears.Tensor
local function define_pair(name, operator)
  local function sample(size, dtype, requires_grad, generator)
    composite_helpers.check_float(name .. ": dtype", ops.full({}, 0, dtype))
    local values = operator(create_template(name, size, "float32"), { generator = generator })
    return apply_options(values, dtype or "float32", requires_grad)
  end
  local function sample_like(input, dtype, requires_grad, generator)
    composite_helpers.check_float(name .. "_like", ops.full({}, 0, dtype or input.dtype))
    local source = input:is_floating_point() and input or input:float()
    return apply_options(operator(source, { generator = generator }), dtype or input.dtype, requires_grad)
  end
  return composite_helpers.define_variadic(name, { SIZE, DTYPE, REQUIRES_GRAD, GENERATOR }, sample),
    define(name .. "_like", { INPUT, DTYPE, REQUIRES_GRAD, GENERATOR }, sample_like)
end

---Numbers drawn uniformly from 0 up to, but not including, 1.
M.rand, M.rand_like = define_pair("rand", ops.uniform)

---Numbers drawn from the standard normal distribution.
M.randn, M.randn_like = define_pair("randn", ops.normal)

local RANDINT =
  { { "low", "integer", 0 }, { "high", "integer" }, SIZE, { "dtype", "dtype", "int64" }, GENERATOR }
local randint = define("randint", RANDINT, function(low, high, size, dtype, generator)
  return ops.random(create_template("randint", size, dtype), low, high, { generator = generator })
end)

---Integers drawn uniformly from `low` up to, but not including, `high`: `randint([low = 0,] high, size)`.
---@param ... integer|integer[]|table
---@return shears.Tensor
function M.randint(...)
  local first, second = ...
  if type(first) == "number" and type(second) == "table" and second.high == nil then
    return randint(0, ...)
  end
  return randint(...)
end

local RANDINT_LIKE = { INPUT, { "low", "integer?" }, { "high", "integer?" }, DTYPE, GENERATOR }

---The same in the input's shape and type: `randint_like(input, [low = 0,] high)`.
---@type fun(input: shears.Tensor, low: integer, high?: integer, options?: table): shears.Tensor
M.randint_like = define("randint_like", RANDINT_LIKE, function(input, low, high, dtype, generator)
  if not high then
    low, high = 0, low or fail "randint_like: high: expected an integer, got nil"
  end
  return ops.random(dtype and input:to(dtype) or input, low or 0, high, { generator = generator })
end)

local NORMAL =
  { { "mean", "number|tensor", 0 }, { "std", "number|tensor", 1 }, { "size", "integers?" }, GENERATOR }

---Normally distributed numbers. `size` defaults to the broadcast shape of `mean` and `std`.
---@type fun(mean: number|shears.Tensor, std?: number|shears.Tensor, size?: integer[], options?: table): shears.Tensor
M.normal = define("normal", NORMAL, function(mean, std, size, generator)
  local zero = ops.full({}, 0)
  mean, std = (zero + mean):detach(), (zero + std):detach()
  if not std:ge(0):equal(ops.full(std.shape, true)) then
    fail "normal: std: expected 0 or more"
  end
  size = size or composite_helpers.broadcast_shape("normal", mean, std)
  local template = create_template("normal", size, "float32")
  mean, std = mean:expand(size), std:expand(size)
  return ops.normal(template, { generator = generator }) * std + mean
end)

local BERNOULLI = { INPUT, { "p", "number|tensor", 0.5 }, GENERATOR }

---Sets each element to 1 with the probability `p`, and otherwise to 0.
---@type fun(input: shears.Tensor, p?: number|shears.Tensor, options?: table): shears.Tensor
methods.bernoulli_ = define("bernoulli_", BERNOULLI, function(input, p, generator)
  local probabilities = (ops.full({}, 0) + p):expand(input.shape)
  return input:copy_(ops.bernoulli(probabilities, { generator = generator }))
end)

return { functions = M, methods = methods }
