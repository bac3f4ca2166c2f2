-- Encodes small ONNX models. The field numbers are those of onnx.proto.
local common = require "samples.release.common"
local sh = require "shears"

local DATA_TYPES = { float32 = 1, uint8 = 2, int8 = 3, int64 = 7, bool = 9 }
local PACK_FORMATS = { float32 = "<f", uint8 = "B", int8 = "b", int64 = "<i8", bool = "B" }

local function encode_varint(number)
  local bytes = ""
  while number >> 7 ~= 0 do
    bytes, number = bytes .. string.char(number & 127 | 128), number >> 7
  end
  return bytes .. string.char(number)
end

local function encode_field(number, value)
  if type(value) == "string" then
    return encode_varint(number << 3 | 2) .. encode_varint(#value) .. value
  elseif math.type(value) == "float" then
    return encode_varint(number << 3 | 5) .. string.pack("<f", value)
  end
  return encode_varint(number << 3) .. encode_varint(value)
end

local function encode_repeated(number, values, encode_item)
  local fields = {}
  for index, value in ipairs(values) do
    fields[index] = encode_field(number, encode_item and encode_item(value) or value)
  end
  return table.concat(fields)
end

local function encode_tensor(tensor, name)
  local elements = tensor:flatten():to(tensor.dtype == "bool" and "uint8" or tensor.dtype):tolist()
  local data = string.pack(PACK_FORMATS[tensor.dtype]:rep(#elements), table.unpack(elements))
  return encode_repeated(1, tensor.shape)
    .. encode_field(2, DATA_TYPES[tensor.dtype])
    .. encode_field(8, name)
    .. encode_field(9, data)
end

-- `port` is `{name, shape}`, where a dynamic size is a string.
local function encode_port(port)
  local shape = port[2]
    and encode_repeated(1, port[2], function(size)
      return encode_field(type(size) == "string" and 2 or 1, size)
    end)
  local tensor_type = encode_field(1, DATA_TYPES.float32) .. (shape and encode_field(2, shape) or "")
  return encode_field(1, port[1])
    .. encode_field(2, encode_field(1, tensor_type))
    .. encode_field(3, "a port")
end

local encode_graph

-- By Lua type: the attribute's field number and `type`, for one value and then for a list.
local ATTRIBUTE_FIELDS = { float = { 2, 1, 7, 6 }, integer = { 3, 2, 8, 7 }, string = { 4, 3, 9, 8 } }

local function encode_attribute(value)
  if sh.is_tensor(value) then
    return encode_field(5, encode_tensor(value, "")) .. encode_field(20, 4)
  elseif type(value) ~= "table" then
    local fields = ATTRIBUTE_FIELDS[math.type(value) or "string"]
    return encode_field(fields[1], value) .. encode_field(20, fields[2])
  elseif value.nodes then
    return encode_field(6, encode_graph(value)) .. encode_field(20, 5)
  end
  local fields = ATTRIBUTE_FIELDS[math.type(value[1]) or "string"]
  return encode_repeated(fields[3], value) .. encode_field(20, fields[4])
end

-- `node` is `{"outputs = [domain:]op_type inputs", attributes}`, where "_" leaves an input out.
local function encode_node(node)
  local outputs, op_type, inputs = node[1]:match "^(.-) = (%S+)(.*)$"
  local fields = { encode_field(3, outputs:match "%S+" .. "_node"), encode_field(4, op_type:match "[^:]*$") }
  fields[3] = encode_field(7, op_type:match "^(.*):" or "")
  for number, names in ipairs { inputs, outputs } do
    for name in names:gmatch "%S+" do
      fields[#fields + 1] = encode_field(number, name == "_" and "" or name)
    end
  end
  for _, name in ipairs(common.get_sorted_keys(node[2] or {})) do
    fields[#fields + 1] = encode_field(5, encode_field(1, name) .. encode_attribute(node[2][name]))
  end
  return table.concat(fields)
end

function encode_graph(graph)
  local initializers = encode_repeated(5, common.get_sorted_keys(graph.constants or {}), function(name)
    return encode_tensor(graph.constants[name], name)
  end)
  return encode_repeated(1, graph.nodes, encode_node)
    .. encode_field(2, "sample")
    .. initializers
    .. encode_field(10, "a graph")
    .. encode_repeated(11, graph.inputs or {}, encode_port)
    .. encode_repeated(12, graph.outputs, encode_port)
end

-- `graph` has `opset`, `inputs`, `outputs`, `nodes` and `constants`.
return function(graph)
  return table.concat {
    encode_field(1, 10),
    encode_field(2, "samples"),
    encode_field(3, "1"),
    encode_field(4, "samples"),
    encode_field(5, 1),
    encode_field(6, "a model"),
    encode_field(7, encode_graph(graph)),
    encode_field(8, encode_field(1, "") .. encode_field(2, graph.opset)),
    encode_field(14, encode_field(1, "joints") .. encode_field(2, "hip,knee")),
  }
end
