-- Operators that create, copy and convert tensors.
local core = require "shears.core"
local define = require("shears.torch.operators.registry").define
local dtypes = require "shears.torch.operators.dtypes"
local is_list = require("shears.torch.values").is_list

local T, ops, from_code = require("shears.tensor").functions, core.ops, dtypes.from_code
local VIEW = { is_view = true }

---Defines `name`, `name_like` and `new_name`.
---@param name string
---@param value_parameter string "fill_value", or "" if `create` takes none
---@param create fun(size: integer[], dtype: string?, value: any): shears.Tensor
local function define_family(name, value_parameter, create)
  local function create_tensor(size, default_dtype, ...)
    local code = select(value_parameter == "" and 1 or 2, ...)
    return create(size, from_code(code) or default_dtype, (...))
  end
  local suffix = value_parameter .. " dtype"
  define(name, "size " .. suffix, function(size, ...)
    return create_tensor(size, nil, ...)
  end)
  define(name .. "_like", "self " .. suffix, function(input, ...)
    return create_tensor(core.get_shape(input), input.dtype, ...)
  end)
  define("new_" .. name, "self size " .. suffix, function(input, size, ...)
    return create_tensor(size, input.dtype, ...)
  end)
end

for name, value in pairs { zeros = 0, empty = 0, ones = 1 } do
  define_family(name, "", function(size, dtype)
    return ops.full(size, value, dtype or "float32")
  end)
end
define_family("full", "fill_value", function(size, dtype, value)
  return ops.full(size, value, dtype or dtypes.infer(value))
end)
for name, sample in pairs { rand = ops.uniform, randn = ops.normal } do
  define_family(name, "", function(size, dtype)
    return sample(ops.full(size, 0, dtype or "float32"))
  end)
end

define("normal", "mean std", function(mean, std)
  local size = core.get_shape(dtypes.to_tensor(mean) + std)
  return ops.normal(ops.full(size, 0.0)) * std + mean
end)

define("tensor as_tensor", "data dtype", function(data, code)
  if core.is_tensor(data) then
    return dtypes.cast(data, code)
  end
  local first = data
  while is_list(first) do
    first = first[1]
  end
  local dtype = from_code(code) or dtypes.infer(first == nil and 0.0 or first)
  return is_list(data) and T.tensor(data, { dtype = dtype }) or ops.full({}, data, dtype)
end)
define("scalar_tensor", "s dtype=6", function(value, code)
  return ops.full({}, value, from_code(code))
end)

define("arange", "start end step=1 dtype", function(start, stop, step, code)
  if not (start and stop) then
    start, stop = 0, start or stop
  end
  return ops.arange(start, stop, step, from_code(code) or dtypes.infer(start + stop + step))
end)
define("linspace", "start end steps=100 dtype=6", function(start, stop, steps, code)
  return ops.linspace(start, stop, steps, from_code(code))
end)
define("eye", "n m dtype", function(n, m, code)
  return dtypes.cast(T.eye(n, m), code)
end)

define("clone lift_fresh_copy", "self", T.clone)
define("copy", "self src non_blocking", function(input, source)
  if is_list(input) then
    return { table.unpack(input) }
  elseif core.is_tensor(source) and source.shape == input.shape and source.dtype == input.dtype then
    return source:clone()
  end
  return ops.copy(input, source)
end)
define("fill", "self value", ops.copy)
define("zero", "self", T.zeros_like)

define("detach data", "input", function(input)
  return core.is_tensor(input) and input:detach() or input
end, VIEW)
-- Strides are not observable, because `view` copies when it has to.
define("alias contiguous cpu cuda lift_fresh resolve_conj resolve_neg", "input rest", function(input)
  return input
end, VIEW)

-- The overloads take a dtype, a device and a dtype, or a tensor, and then flags.
define("to", "self first second third fourth fifth dtype copy", function(input, first, second, ...)
  local code, copies = select(4, ...)
  code = code or math.type(first) and first or type(first) == "string" and math.type(second) and second or nil
  local result = dtypes.cast(input, core.is_tensor(first) and dtypes.CODES[first.dtype] or code)
  copies = copies or select(type(first) == "string" and 2 or 1, ...) == true
  return copies and rawequal(result, input) and input:clone() or result
end, VIEW)
define("_to_copy", "self dtype", function(input, code)
  local result = dtypes.cast(input, code)
  return rawequal(result, input) and input:clone() or result
end)
define("type_as", "self other", function(input, other)
  return dtypes.cast(input, dtypes.CODES[dtypes.to_tensor(other).dtype])
end, VIEW)
