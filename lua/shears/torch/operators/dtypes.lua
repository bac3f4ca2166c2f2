-- PyTorch's codes for element types. 16-bit floats are computed as float32.
local fail = require("shears.base.errors").fail
local ops = require("shears.core").ops

local dtypes = {}

local NAMES = { [0] = "uint8", "int8", "int32", "int32", "int64", "float32", "float32", "float64" }
NAMES[11], NAMES[15] = "bool", "float32"

dtypes.CODES = {
  uint8 = 0,
  int8 = 1,
  int32 = 3,
  int64 = 4,
  float16 = 5,
  float32 = 6,
  float64 = 7,
  bool = 11,
  bfloat16 = 15,
}

---@param code any
---@return string? dtype nil if `code` is nil
function dtypes.from_code(code)
  return code and (NAMES[code] or fail("expected the code of a real dtype, got %s", code))
end

---Returns the type that PyTorch infers for a Python scalar.
---@param scalar number|boolean
---@return string
function dtypes.infer(scalar)
  return type(scalar) == "boolean" and "bool" or math.type(scalar) == "integer" and "int64" or "float32"
end

---Converts a scalar to a tensor. Traced code wraps sizes in tensors, which the interpreter keeps as numbers.
---@param value any
---@return any
function dtypes.to_tensor(value)
  if type(value) == "number" or type(value) == "boolean" then
    return ops.full({}, value, dtypes.infer(value))
  end
  return value
end

---@param tensor shears.Tensor
---@param code integer?
---@return shears.Tensor
function dtypes.cast(tensor, code)
  local dtype = dtypes.from_code(code) or tensor.dtype
  return dtype == tensor.dtype and tensor or tensor:to(dtype)
end

return dtypes
