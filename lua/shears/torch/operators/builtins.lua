-- Python's built-in functions and containers, and the queries of a tensor's metadata.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local define = require("shears.torch.operators.registry").define
local dtypes = require "shears.torch.operators.dtypes"
local fail = require("shears.base.errors").fail
local limits = require "shears.torch.limits"
local values = require "shears.torch.values"

local NONE, Dict, is_list, is_tensor = values.NONE, values.Dict, values.is_list, core.is_tensor
local QUERY, ACCESSOR = { is_query = true }, { is_query = true, takes_container = true }
local CONTAINER, MUTATOR = { takes_container = true }, { takes_container = true, modifies_container = true }

---@param names string
---@param result any
local function define_constant(names, result)
  define(names, "rest", function()
    return result
  end, QUERY)
end

define_constant("print warn set_grad_enabled _set_grad_enabled _assert_tensor_metadata _assert_scalar", nil)
define_constant("_assert_async sym_constrain_range sym_constrain_range_for_size", nil)
define_constant(
  "is_nested is_cuda is_sparse is_quantized is_mkldnn is_meta is_complex is_autocast_enabled",
  false
)
define_constant("is_autocast_cpu_enabled has_torch_function has_torch_function_unary _is_tracing", false)
-- With gradients required, PyTorch's transformer layers take the path that uses ordinary operators.
define_constant("is_grad_enabled requires_grad is_scripting is_cpu is_contiguous", true)
define_constant("device type", "cpu")
define_constant("layout", 0)

define("RaiseException", "message class", function(message)
  fail("the model raised an exception: %s", message)
end, QUERY)

define("NumToTensor unchecked_unwrap_optional _unwrap_optional", "value", function(value)
  return value
end, { is_view = true })

---@param value any
---@return any
local function to_scalar(value)
  if is_tensor(value) then
    return value:item()
  end
  return value
end

---@param value any
---@return number
local function to_number(value)
  value = to_scalar(value)
  return ({ [true] = 1, [false] = 0, inf = math.huge, ["-inf"] = -math.huge, nan = 0 / 0 })[value]
    or tonumber(value)
    or fail("expected a number, got %s", value)
end

define("item ScalarImplicit _local_scalar_dense", "value", to_scalar, QUERY)
define("float Float FloatImplicit sym_float", "value", function(value)
  return to_number(value) + 0.0
end, QUERY)
define("int Int IntImplicit sym_int", "value", function(value)
  value = to_number(value)
  return math.tointeger(value < 0 and math.ceil(value) or math.floor(value))
    or fail("expected a number that fits in 64 bits, got %s", value)
end, QUERY)
define("bool Bool is_nonzero", "value", function(value)
  return to_number(value) ~= 0
end, QUERY)
define("tolist", "self rest", function(tensor)
  limits.check("the length of a list", tensor:numel(), limits.MAX_LENGTH)
  return tensor:tolist()
end, QUERY)

define("__not__ sym_not", "value", function(value)
  return not value
end, QUERY)
define("__is__", "a b", rawequal, ACCESSOR)
define("__isnot__", "a b", function(a, b)
  return not rawequal(a, b)
end, ACCESSOR)

define("isinstance", "value types", function(value, types)
  local name = is_tensor(value) and "Tensor"
    or is_list(value) and "List"
    or ({ integer = "int", float = "float" })[math.type(value or false)]
    or ({ boolean = "bool", string = "str", table = "Dict", ["nil"] = "NoneType" })[type(value)]
  return arrays.contains(types, name) or name == "List" and arrays.contains(types, "Tuple")
end, ACCESSOR)

---@param value any
---@return string
local function format_value(value)
  if is_list(value) then
    return "[" .. table.concat(arrays.map(value, format_value), ", ") .. "]"
  end
  return (type(value) == "number" or type(value) == "string") and tostring(value):sub(1, 200) or type(value)
end

define("str", "value", format_value, QUERY)
define("format", "text rest", function(text, rest)
  local index = 0
  return (text:gsub("{}", function()
    index = index + 1
    return format_value(rest[index])
  end))
end, QUERY)

define("size sym_size", "self dim", function(tensor, dim)
  return dim and tensor:size(dim) or core.get_shape(tensor)
end, QUERY)
for names, method in pairs {
  dim = "dim",
  ["numel sym_numel"] = "numel",
  is_floating_point = "is_floating_point",
} do
  define(names, "self", function(tensor)
    return tensor[method](tensor)
  end, QUERY)
end
define("dtype", "self", function(tensor)
  return dtypes.CODES[tensor.dtype]
end, QUERY)

define("len", "value", function(value)
  return #(getmetatable(value) == Dict and value.keys or value)
end, ACCESSOR)

define("range", "count", function(count)
  limits.check("the length of a list", count, limits.MAX_LENGTH)
  return arrays.range(0, count - 1)
end, QUERY)
define("__range_length", "first stop step", function(first, stop, step)
  return math.max(-((first - stop) // step), 0)
end, QUERY)
define("__derive_index", "index first step", function(index, first, step)
  return first + index * step
end, QUERY)

---Converts a Python index to a Lua one.
---@param list any[]
---@param index integer
---@return integer
local function check_index(list, index)
  if index < -#list or index >= #list then
    fail("expected an index into a list of %d elements, got %d", #list, index)
  end
  return index % #list + 1
end

define("__getitem__ getitem", "container key", function(container, key)
  if getmetatable(container) ~= Dict then
    return container[check_index(container, key)]
  elseif container.items[key] == nil then
    fail("the dictionary has no key '%s'", format_value(key))
  end
  return container.items[key]
end, ACCESSOR)

define("_set_item", "container key value", function(container, key, value)
  if getmetatable(container) == Dict then
    container:set(key, value == nil and NONE or value)
  else
    container[check_index(container, key)] = value == nil and NONE or value
  end
end, MUTATOR)
define("_set_attribute", "instance name value", function(instance, name, value)
  instance.attributes[name] = value == nil and NONE or value
end, MUTATOR)
define("append", "list value", function(list, value)
  list[#list + 1] = value == nil and NONE or value
  limits.check("the length of a list", #list, limits.MAX_LENGTH)
end, MUTATOR)
define("insert", "list index value", function(list, index, value)
  index = index < 0 and math.max(index + #list, 0) or math.min(index, #list)
  table.insert(list, index + 1, value == nil and NONE or value)
end, MUTATOR)
define("extend", "list other", arrays.extend, MUTATOR)
define("pop", "list index=-1", function(list, index)
  return table.remove(list, check_index(list, index))
end, MUTATOR)
define("reverse", "list", function(list)
  for index = 1, #list // 2 do
    list[index], list[#list + 1 - index] = list[#list + 1 - index], list[index]
  end
end, MUTATOR)

define("list", "list", function(list)
  return { table.unpack(list) }
end, CONTAINER)
define("list_with_default", "list defaults", function(list, defaults)
  local result = {}
  for index, size in ipairs(list) do
    result[index] = size == NONE and defaults[#defaults - #list + index] or size
  end
  return result
end, QUERY)
define("dict", "", function()
  return Dict()
end, QUERY)
define("keys", "dict", function(dict)
  return { table.unpack(dict.keys) }
end, CONTAINER)
define("values", "dict", function(dict)
  return arrays.map(dict.keys, function(key)
    return dict.items[key]
  end)
end, CONTAINER)
define("items", "dict", function(dict)
  return arrays.map(dict.keys, function(key)
    return { key, dict.items[key] }
  end)
end, CONTAINER)
define("get", "dict key default", function(dict, key, default)
  if dict.items[key] == nil then
    return default
  end
  return dict.items[key]
end, ACCESSOR)
define("__contains__", "container item", function(container, item)
  if getmetatable(container) == Dict then
    return container.items[item] ~= nil
  end
  return arrays.contains(container, item)
end, CONTAINER)
