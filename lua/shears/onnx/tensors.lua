-- ONNX element types, and conversion between TensorProtos and tensors.
local core = require "shears.core"
local fail = require("shears.base.errors").fail

local tensors = {}

---By TensorProto.DataType code.
tensors.DTYPES = {
  [1] = "float32",
  [2] = "uint8",
  [3] = "int8",
  [6] = "int32",
  [7] = "int64",
  [9] = "bool",
  [10] = "float16",
  [11] = "float64",
  [16] = "bfloat16",
}

---@type table<string, integer>
tensors.CODES = {}
for code, dtype in pairs(tensors.DTYPES) do
  tensors.CODES[dtype] = code
end

---The value range of each quantized type.
tensors.RANGES = { uint8 = { 0, 255 }, int8 = { -128, 127 } }

local UNSUPPORTED = { [4] = "uint16", [5] = "int16", [8] = "string", [12] = "uint32", [13] = "uint64" }
local EXTERNAL = 1

---@param code integer?
---@return string
function tensors.get_dtype(code)
  return tensors.DTYPES[code]
    or fail("unsupported element type %s", UNSUPPORTED[code] or ("number %d"):format(code or 0))
end

---@param path string
---@return string
local function get_directory(path)
  return path:match "^(.*/)" or "./"
end

---Resolves the path of external data, which must be inside the model's directory after following symlinks. If
---the model is itself a symlink, as in a download cache, the directory of its target is also allowed.
---@param model_path string
---@param location string
---@return string
local function resolve_external_path(model_path, location)
  local relative = location:gsub("\\", "/")
  local is_absolute = relative:find "^/" or relative:find "^%a:"
  if is_absolute or ("/" .. relative .. "/"):find "/%.%./" or relative:find("\0", 1, true) then
    fail("external data %q is outside the model's directory", location)
  end
  local path = core.resolve_path(get_directory(model_path) .. relative)
  if not path then
    fail("external data %q is missing; keep that file next to the model", location)
  end
  for _, base_path in ipairs { model_path, core.resolve_path(model_path) } do
    local directory = (core.resolve_path(get_directory(base_path)) or "?"):gsub("/?$", "/", 1)
    if path:sub(1, #directory) == directory then
      return path
    end
  end
  return fail("external data %q links outside the model's directory", location) --[[@as string]]
end

---@param entries {key: string?, value: string?}[]
---@param source shears.onnx.Source
---@param size number the tensor's size in bytes
---@return string
local function read_external(entries, source, size)
  local fields = {}
  for _, entry in ipairs(entries) do
    fields[entry.key or ""] = entry.value
  end
  local location, offset = fields.location, math.tointeger(tonumber(fields.offset or 0))
  local length = math.tointeger(tonumber(fields.length or size))
  if not (location and offset and length) or offset < 0 or length < 0 or length ~= size then
    fail("expected the location, offset and length of %.0f bytes of external data", size)
  end
  local path = resolve_external_path(source.path, location)
  local file <close> = core.open_file(path)
  local available = math.max(core.get_file_size(file) - offset, 0)
  if available < length then
    fail("%q is truncated: expected %d bytes at offset %d, got %d", location, length, offset, available)
  end
  source:add_file(path, core.get_file_size(file))
  return core.read_bytes(file, offset, length)
end

---@param proto table
---@param dtype string
---@return string
local function read_typed_data(proto, dtype)
  if dtype == "float32" or dtype == "float64" then
    return table.concat(dtype == "float32" and proto.float_data or proto.double_data)
  end
  local varints = table.concat(dtype == "int64" and proto.int64_data or proto.int32_data)
  local values = core.read_protobuf_varints(varints, 1, #varints)
  if dtype:find "float16" then -- each integer holds the bits
    values = core.ops.cat({ (values % 256):unsqueeze(2), (values // 256):unsqueeze(2) }, 2)
    dtype = "uint8"
  end
  return core.encode_protobuf_tensor(values:to(dtype))
end

---@param proto table a TensorProto
---@param source shears.onnx.Source
---@return shears.Tensor
function tensors.read(proto, source)
  local dtype, span = tensors.get_dtype(proto.data_type), proto.raw_data
  if proto.data_location == EXTERNAL then
    local size = core.ops.full({}, 0, dtype):element_size() + 0.0
    for _, dim in ipairs(proto.dims) do
      size = size * dim
    end
    span = { read_external(proto.external_data, source, size) }
  end
  span = span or { read_typed_data(proto, dtype) }
  return core.read_protobuf_tensor(span[1], span[2] or 1, span[3] or #span[1], dtype, proto.dims)
end

---@param tensor shears.Tensor
---@param name string?
---@return table proto
function tensors.write(tensor, name)
  local bytes = core.encode_protobuf_tensor(tensor:detach():contiguous())
  return {
    name = name,
    dims = core.get_shape(tensor),
    data_type = tensors.CODES[tensor.dtype],
    raw_data = bytes,
  }
end

return tensors
