-- Small compositions of the elementwise and view operators.
local arguments = require "shears.base.arguments"
local composite_helpers = require "shears.tensor.composite_helpers"
local core = require "shears.core"
local errors = require "shears.base.errors"

local ops = core.ops
local both, methods = {}, {}

---The transpose of a matrix. Vectors and scalars are unchanged.
---@param input shears.Tensor
---@return shears.Tensor
function both.t(input)
  if arguments.check("t: input", input, "tensor"):dim() > 2 then
    errors.raise_expected("t", "at most two dimensions", input)
  end
  return ops.transpose(input, 1, -1)
end

---Where the elements are zero or false.
---@param input shears.Tensor
---@return shears.Tensor
function both.logical_not(input)
  return ops.eq(arguments.check("logical_not: input", input, "tensor"), 0)
end

---Where the elements are NaN.
---@param input shears.Tensor
---@return shears.Tensor
function both.isnan(input)
  return ops.ne(arguments.check("isnan: input", input, "tensor"), input)
end

---Where the elements are infinite.
---@param input shears.Tensor
---@return shears.Tensor
function both.isinf(input)
  return ops.eq(
    composite_helpers.to_float(arguments.check("isinf: input", input, "tensor"):detach()):abs(),
    math.huge
  )
end

---Where the elements are neither NaN nor infinite.
---@param input shears.Tensor
---@return shears.Tensor
function both.isfinite(input)
  return ops.lt(
    composite_helpers.to_float(arguments.check("isfinite: input", input, "tensor"):detach()):abs(),
    math.huge
  )
end

local parse_masked_fill = arguments.create_parser("masked_fill", {
  { "input", "tensor" },
  { "mask", "tensor" },
  { "value", "any" },
})

---`value` where the bool mask is true, and `input` elsewhere.
---@param ... any input, mask, value
---@return shears.Tensor
function both.masked_fill(...)
  local args = parse_masked_fill(...)
  return ops.where(args.mask, args.value, args.input):to(args.input.dtype)
end

---@param ... any mask, value
---@return shears.Tensor self
function methods:masked_fill_(...)
  return ops.copy_(self, both.masked_fill(self, ...))
end

---This tensor where the condition holds, and `other` elsewhere.
---@param condition shears.Tensor
---@param other shears.Tensor|number
---@return shears.Tensor
function methods:where(condition, other)
  return ops.where(condition, self, other)
end

---Sets every element to one value.
---@param value number|boolean|shears.Tensor
---@return shears.Tensor self
function methods:fill_(value)
  return ops.copy_(self, value)
end

---Sets every element to 0.
---@return shears.Tensor self
function methods:zero_()
  return ops.copy_(self, 0)
end

local DTYPES_BY_METHOD = {
  float = "float32",
  double = "float64",
  half = "float16",
  bfloat16 = "bfloat16",
  long = "int64",
  int = "int32",
  char = "int8",
  byte = "uint8",
  bool = "bool",
}

---`float`, `double`, `half`, `bfloat16`, `long`, `int`, `char`, `byte`, `bool`: Converts to the type of that name in
---PyTorch: float32, float64, float16, bfloat16, int64, int32, int8, uint8 or bool.
for name, dtype in pairs(DTYPES_BY_METHOD) do
  methods[name] = function(self)
    return ops.to(self, dtype)
  end
end

---Converts to the type of `other`.
---@param other shears.Tensor
---@return shears.Tensor
function methods:type_as(other)
  return ops.to(self, arguments.check("type_as: other", other, "tensor").dtype)
end

---`view_as`, `reshape_as`, `expand_as`: The same as `view`, `reshape` or `expand` with the shape of `other`.
for _, name in ipairs { "view", "reshape", "expand" } do
  methods[name .. "_as"] = function(self, other)
    return ops[name](self, arguments.check(name .. "_as: other", other, "tensor").shape)
  end
end

return { both = both, methods = methods }
