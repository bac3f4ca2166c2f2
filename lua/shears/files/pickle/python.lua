-- Handlers for the pickle globals of Python's standard library and NumPy.
local container_metadata = require "shears.base.container_metadata"
local core = require "shears.core"

local NUMPY_TYPES = { b1 = "bool", f2 = "float16", f4 = "float32", f8 = "float64" }
for _, size in ipairs { 1, 2, 4, 8 } do
  NUMPY_TYPES["i" .. size], NUMPY_TYPES["u" .. size] = "int" .. 8 * size, "uint" .. 8 * size
end

---Returns the handler of a dict class. Its argument is a dict, a list of pairs, or nil.
---@param class string?
---@return fun(vm: shears.Unpickler, items: any): table
local function define_dict(class)
  return function(vm, items)
    local dict = vm:create_container("dict", class)
    if container_metadata.get_kind(items) == "dict" then
      return vm:update(dict, items)
    end
    local list, length = vm:check_sequence(items or container_metadata.new "list")
    for i = 1, length do
      local pair = vm:check_sequence(list[i])
      vm:put(dict, pair[1], pair[2])
    end
    return dict
  end
end

---@param vm shears.Unpickler
---@param items any
---@return table
local function create_list(vm, items)
  return vm:extend(vm:create_container "list", vm:check_sequence(items or container_metadata.new "list"))
end

---Protocol 2 has no bytes type, and encodes bytes as text with one Latin-1 character per byte.
---@param vm shears.Unpickler
---@param text any
---@param encoding any
---@return string?
local function create_bytes(vm, text, encoding)
  vm:expect(text == nil or type(text) == "string", "bytes", text)
  if text == nil or encoding == nil then
    return text or ""
  elseif encoding ~= "latin1" and encoding ~= "latin-1" then
    return nil
  end
  core.consume_decompression_limit(vm.file, #text)
  local bytes = text:gsub("[\xC2\xC3][\x80-\xBF]", function(character)
    return string.char(utf8.codepoint(character))
  end)
  return bytes
end

---Returns nil for a non-numeric array, which remains an opaque object.
---@param vm shears.Unpickler
---@param bytes any
---@param dtype any
---@param shape any
---@param column_major any
---@return shears.Tensor?
local function create_array(vm, bytes, dtype, shape, column_major)
  local is_dtype = container_metadata.get_kind(dtype) == "object"
    and container_metadata.get(dtype.__args__)
    and container_metadata.get(dtype.__state__)
  local element_type = is_dtype and NUMPY_TYPES[dtype.__args__[1]]
  if not element_type or type(bytes) ~= "string" then
    return nil
  end
  core.consume_decompression_limit(vm.file, #bytes)
  local file <close> = core.open_bytes(bytes, vm.path)
  return core.read_array(file, 0, element_type, shape, dtype.__state__[2] == ">", column_major == true)
end

local functions = {
  ["builtins.dict"] = define_dict(),
  ["collections.OrderedDict"] = define_dict "collections.OrderedDict",
  ["collections.Counter"] = define_dict "collections.Counter",
  ["collections.defaultdict"] = function(vm)
    return vm:create_container "dict"
  end,
  ["collections.deque"] = create_list,
  ["builtins.list"] = create_list,
  ["builtins.set"] = create_list,
  ["builtins.frozenset"] = create_list,
  ["builtins.bytes"] = create_bytes,
  ["builtins.bytearray"] = create_bytes,
  ["_codecs.encode"] = create_bytes,
  ["numpy.core.multiarray.scalar"] = function(vm, dtype, bytes)
    local scalar = create_array(vm, bytes, dtype, {}, false)
    return scalar and scalar:item()
  end,
  ["numpy.core.numeric._frombuffer"] = function(vm, bytes, dtype, shape, order)
    return (order == "C" or order == "F") and create_array(vm, bytes, dtype, shape, order == "F") or nil
  end,
}

local setters = {
  ["numpy.core.multiarray._reconstruct"] = function(vm, state)
    local _, shape, dtype, column_major, bytes = table.unpack(vm:check_sequence(state), 1, 5)
    return create_array(vm, bytes, dtype, shape, column_major)
  end,
}

return { functions = functions, setters = setters }
