-- Converts ONNX protobuf messages to and from plain tables. Only the fields that shears uses are listed.
local core = require "shears.core"
local fail = require("shears.base.errors").fail
local limits = require "shears.onnx.limits"
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"
local try = require "shears.base.try"

local wire = {}

local VARINT, BYTES, FIXED32 = 0, 2, 5

---A byte range of a string, referenced without copying: the string, first index and last index.
---@alias shears.onnx.Span {[1]: string, [2]: integer, [3]: integer}

---By field number: the name, the type (a message name, "int", "float", "string", "span" or "chunks"), and "*"
---if repeated. "chunks" are numbers left in wire format, packed or not.
local MESSAGES = {
  Model = {
    { "ir_version", "int" },
    { "producer_name", "string" },
    { "producer_version", "string" },
    { "domain", "string" },
    { "model_version", "int" },
    { "doc_string", "string" },
    { "graph", "Graph" },
    { "opset_import", "Opset", "*" },
    [14] = { "metadata_props", "Entry", "*" },
    [25] = { "functions", "string", "*", encodes = "Function" }, -- left encoded, for export
  },
  Function = {
    { "name", "string" },
    [4] = { "input", "string", "*" },
    [5] = { "output", "string", "*" },
    [7] = { "node", "Node", "*" },
    [9] = { "opset_import", "Opset", "*" },
    [10] = { "domain", "string" },
    [11] = { "attribute_proto", "Attribute", "*" },
    [13] = { "overload", "string" },
  },
  Opset = { { "domain", "string" }, { "version", "int" } },
  Entry = { { "key", "string" }, { "value", "string" } },
  Graph = {
    { "node", "Node", "*" },
    { "name", "string" },
    [5] = { "initializer", "Tensor", "*" },
    [10] = { "doc_string", "string" },
    [11] = { "input", "ValueInfo", "*" },
    [12] = { "output", "ValueInfo", "*" },
    [13] = { "value_info", "ValueInfo", "*" },
    [15] = { "sparse_initializer", "span", "*" },
    [16] = { "metadata_props", "Entry", "*" },
  },
  Node = {
    { "input", "string", "*" },
    { "output", "string", "*" },
    { "name", "string" },
    { "op_type", "string" },
    { "attribute", "Attribute", "*" },
    [7] = { "domain", "string" },
    [8] = { "overload", "string" },
  },
  Attribute = {
    { "name", "string" },
    { "f", "float" },
    { "i", "int" },
    { "s", "string" },
    { "t", "Tensor" },
    { "g", "Graph" },
    { "floats", "float", "*" },
    { "ints", "int", "*" },
    { "strings", "string", "*" },
    [20] = { "type", "int" },
    [21] = { "ref_attr_name", "string" },
  },
  Tensor = {
    { "dims", "int", "*" },
    { "data_type", "int" },
    [4] = { "float_data", "chunks", "*" },
    [5] = { "int32_data", "chunks", "*" },
    [7] = { "int64_data", "chunks", "*" },
    [8] = { "name", "string" },
    [9] = { "raw_data", "span" },
    [10] = { "double_data", "chunks", "*" },
    [13] = { "external_data", "Entry", "*" },
    [14] = { "data_location", "int" },
  },
  ValueInfo = { { "name", "string" }, { "type", "Type" }, { "doc_string", "string" } },
  Type = { { "tensor_type", "TensorType" }, [4] = { "sequence_type", "SequenceType" } },
  SequenceType = { { "elem_type", "Type" } },
  TensorType = { { "elem_type", "int" }, { "shape", "Shape" } },
  Shape = { { "dim", "Dimension", "*" } },
  Dimension = { { "dim_value", "int" }, { "dim_param", "string" } },
}

---The field numbers of each message, in order.
local NUMBERS = {}
for name, fields in pairs(MESSAGES) do
  NUMBERS[name] = symbols.list_keys(fields)
end

local WIRE_TYPES = { int = VARINT, float = FIXED32 }

---@param list number[] to append to
---@param kind "int"|"float"
---@param bytes string
---@param first integer
---@param last integer
local function unpack_numbers(list, kind, bytes, first, last)
  if kind == "float" and (last - first + 1) % 4 ~= 0 then
    fail("the floats at byte %d are truncated", first - 1)
  end
  local packed = kind == "int" and core.read_protobuf_varints(bytes, first, last)
    or core.read_protobuf_tensor(bytes, first, last, "float32", { (last - first + 1) // 4 })
  table.move(core.to_list(packed), 1, packed:numel(), #list + 1, list)
end

---Counts the contents of a message against the limits, without decoding it.
---@param name string
---@param bytes string
---@param position integer
---@param stop integer
---@param counts {depth: integer, nodes: integer, messages: integer, fields: integer}
---@return string? limit the first limit exceeded
local function check_limits(name, bytes, position, stop, counts)
  counts.messages, counts.nodes = counts.messages + 1, counts.nodes + (name == "Node" and 1 or 0)
  if counts.depth > limits.MAX_DEPTH then
    return limits.MAX_DEPTH .. " levels of nesting (a subgraph takes 3)"
  elseif counts.nodes > limits.MAX_NODES then
    return limits.MAX_NODES .. " nodes"
  elseif counts.messages > limits.MAX_MESSAGES then
    return limits.MAX_MESSAGES .. " protobuf messages"
  end
  counts.depth = counts.depth + 1
  while position <= stop do
    local number, wire_type, first, last = core.read_protobuf_field(bytes, position, stop)
    local field = wire_type == BYTES and MESSAGES[name][number]
    local kind = field and (field.encodes or field[2]) or ""
    -- A packed list counts as the maximum number of values that its bytes could hold.
    local packed_count = WIRE_TYPES[kind] and (last - first) // (kind == "float" and 4 or 1) or 0
    counts.fields = counts.fields + 1 + packed_count
    if counts.fields > limits.MAX_FIELDS then
      return limits.MAX_FIELDS .. " protobuf fields"
    end
    local limit = MESSAGES[kind] and check_limits(kind, bytes, first, last, counts)
    if limit then
      return limit
    end
    position = last + 1
  end
  counts.depth = counts.depth - 1
end

---@param name string
---@return table
local function create_message(name)
  local message = {}
  for _, field in pairs(MESSAGES[name]) do
    message[field[1]] = field[3] and {}
  end
  return message
end

---@param name string
---@param bytes string
---@param position integer
---@param stop integer
---@param previous table? the previous value of a singular field, which protobuf merges into
---@return table
local function decode(name, bytes, position, stop, previous)
  local fields, message = MESSAGES[name], previous or create_message(name)
  while position <= stop do
    local number, wire_type, first, last, value = core.read_protobuf_field(bytes, position, stop)
    local key, kind, is_repeated = table.unpack(fields[number] or {})
    if not key then
      value = nil
    elseif is_repeated and WIRE_TYPES[kind] and wire_type == BYTES then
      value = unpack_numbers(message[key], kind, bytes, first, last)
    elseif kind ~= "chunks" and wire_type ~= (WIRE_TYPES[kind] or BYTES) then
      fail("the field %s.%s at byte %d has the wrong wire type, %d", name, key, position - 1, wire_type)
    elseif kind == "float" then
      value = string.unpack("<f", bytes, first)
    elseif kind == "string" or kind == "chunks" then
      value = bytes:sub(first, last)
    elseif kind == "span" then
      value = { bytes, first, last }
    elseif kind ~= "int" then
      value = decode(kind, bytes, first, last, not is_repeated and message[key] or nil)
    end
    if value ~= nil and is_repeated then
      table.insert(message[key], value)
    elseif value ~= nil then
      message[key] = value
    end
    position = last + 1
  end
  return message
end

---@param pass function
---@param name string
---@param bytes string
---@param state table?
---@return any
local function run_pass(pass, name, bytes, state)
  local ok, result = try(pass, name, bytes, 1, #bytes, state)
  if ok then
    return result
  elseif type(result) ~= "string" then
    error(result, 0)
  end
  return fail("the ONNX file is damaged or truncated: %s", run.strip_location(result))
end

---Decodes a message to nested tables. Repeated fields are always arrays; other fields may be nil.
---@param bytes string
---@param name string? "Model" by default
---@return table message
---@return {nodes: integer, fields: integer} counts
function wire.decode(bytes, name)
  local counts = { depth = 0, nodes = 0, messages = 0, fields = 0 }
  local limit = run_pass(check_limits, name or "Model", bytes, counts)
  if limit then
    fail("the ONNX file exceeds the limit of %s", limit)
  end
  return run_pass(decode, name or "Model", bytes), counts
end

---Appends the encoding of `message` to `pieces`, and returns its size in bytes.
---@param name string
---@param message table a span is passed as a string
---@param pieces string[]
---@return integer
local function encode(name, message, pieces)
  local total = 0
  for _, number in ipairs(NUMBERS[name]) do
    local key, kind, is_repeated = table.unpack(MESSAGES[name][number])
    for _, value in ipairs(is_repeated and (message[key] or {}) or { message[key] }) do
      local header, index, size =
        core.encode_protobuf_varint(number << 3 | (WIRE_TYPES[kind] or BYTES)), #pieces + 1, 0
      pieces[index] = ""
      if kind == "int" then
        header = header .. core.encode_protobuf_varint(value)
      elseif kind == "float" then
        header = header .. string.pack("<f", value)
      elseif MESSAGES[kind] then
        size = encode(kind, value, pieces)
      else
        pieces[index + 1], size = value, #value
      end
      pieces[index] = WIRE_TYPES[kind] and header or header .. core.encode_protobuf_varint(size)
      total = total + #pieces[index] + size
    end
  end
  return total
end

---@param model table
---@param name string? of the message; "Model" by default
---@return string
function wire.encode(model, name)
  local pieces = {}
  local size = encode(name or "Model", model, pieces)
  if size >= 1 << 31 then
    fail("the model has %d bytes, which exceeds the 2 GB limit of an ONNX file", size)
  end
  return table.concat(pieces)
end

return wire
