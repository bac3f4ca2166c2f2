-- Mutates the protobuf messages of an ONNX file, which reaches the operators far more often than byte
-- mutation.
local Writer = require "shears.onnx.export.writer"
local attributes = require "shears.onnx.attributes"
local sh = require "shears"
local symbols = require "shears.graph.symbols"
local tensors = require "shears.onnx.tensors"
local wire = require "shears.onnx.wire"

local random = math.random

local DTYPES = { "float32", "int64", "bool", "int32", "uint8", "int8", "float16", "float64", "bfloat16" }
local BOUNDARY_VALUES = {
  9,
  255,
  4097,
  1 << 16,
  1 << 24,
  (1 << 31) - 1,
  1 << 32,
  1 << 40,
  1 << 62,
  math.maxinteger,
  math.mininteger,
}
local FLOATS = { 0.0, 0.5, 1.0, -1.0, 2.5, 1e-30, 1e30, math.huge, -math.huge, 0 / 0 }

local function pick(list)
  return list[random(math.max(#list, 1))]
end

local function random_integer()
  return random(6) == 1 and pick(BOUNDARY_VALUES) * pick { 1, 1, -1 } or random(-2, 4)
end

local function generate_array(generate, count)
  local list = {}
  for index = 1, count or random(0, 4) do
    list[index] = generate()
  end
  return list
end

local function random_size()
  return pick { 0, 1, 1, 1, 2, 2, 3, 4 }
end

local function new_tensor(name)
  local dtype = DTYPES[random(random(#DTYPES))]
  local shape = generate_array(random_size, random(0, random(4)))
  local values = generate_array(dtype == "int64" and random_integer or function()
    return dtype:find "float" and pick(FLOATS) or random(0, 1)
  end, sh.zeros(shape):numel())
  return tensors.write(sh.tensor(values, dtype):reshape(shape), name)
end

local function list_value_names(graph)
  local names = { "" }
  for _, list in ipairs { graph.input, graph.initializer } do
    for _, entry in ipairs(list) do
      names[#names + 1] = entry.name
    end
  end
  for _, node in ipairs(graph.node) do
    names[#names + 1] = node.output[1]
  end
  return names
end

local function is_span(value)
  return type(value) == "table" and type(value[1]) == "string" and type(value[2]) == "number"
end

-- Appends {table, key} to `fields` for each nested field of `message`. Converts spans to strings for
-- encoding.
local function collect_fields(message, fields)
  for _, key in ipairs(symbols.list_keys(message)) do
    if is_span(message[key]) then
      message[key] = string.sub(table.unpack(message[key]))
    end
    fields[#fields + 1] = { message, key }
    if type(message[key]) == "table" then
      collect_fields(message[key], fields)
    end
  end
  return fields
end

local function mutate_field(model, mutate)
  local container, key = table.unpack(pick(collect_fields(model, {})) or { {}, 1 })
  local value = container[key]
  if math.type(key) == "integer" and random(3) == 1 then
    table.remove(container, key)
  elseif math.type(key) == "integer" and (type(value) == "table" or random(3) == 1) then
    table.insert(container, key, value)
  elseif type(value) == "number" then
    container[key] = math.type(value) == "float" and pick(FLOATS)
      or pick { value + 1, value - 1, random_integer() }
  elseif type(value) == "string" and random(4) > 1 then
    container[key] = mutate(value)
  else
    container[key] = nil
  end
end

-- Each takes a graph, one of its nodes, and a node from the seeds.
local MUTATIONS = {
  function(_, node, seed_node)
    node.op_type, node.attribute = seed_node.op_type, seed_node.attribute
  end,
  function(_, node, seed_node)
    local name = (pick(random(2) == 1 and node.attribute or seed_node.attribute) or {}).name or "axis"
    table.insert(
      node.attribute,
      attributes.write(
        name,
        pick { random_integer(), pick(FLOATS), generate_array(random_integer), { "Tanh" } }
      )
    )
  end,
  function(_, node)
    local attribute = pick(node.attribute) or {}
    attribute.i, attribute.f = random_integer(), pick(FLOATS)
    attribute.ints = attribute.ints and generate_array(random_integer, #attribute.ints)
  end,
  function(graph, node)
    node.input[random(#node.input + 1)] = pick(list_value_names(graph))
  end,
  function(graph, node)
    local name = "w" .. random(99)
    node.input[random(#node.input + 1)] = name
    table.insert(graph.initializer, new_tensor(name))
  end,
  function(graph)
    local weight = pick(graph.initializer) or {}
    if weight.data_type == tensors.CODES.int64 and weight.raw_data then
      weight.raw_data = weight.raw_data:gsub("........", function(bytes)
        return random(2) == 1 and ("<i8"):pack(random_integer()) or bytes
      end)
    elseif weight.dims then -- an empty tensor with a large dimension
      weight.dims[random(#weight.dims + 1)], weight.raw_data = 0, ""
      weight.dims[random(#weight.dims + 1)] = random_integer()
    end
  end,
  function(graph) -- a weight becomes an input
    local weight = table.remove(graph.initializer, random(#graph.initializer + 1))
    graph.input[#graph.input + 1] = weight
      and Writer.to_value_info {
        name = weight.name,
        shape = weight.dims,
        dtype = tensors.DTYPES[weight.data_type],
      }
  end,
  function(graph)
    local shape = generate_array(random_size, random(0, 5))
    shape[random(#shape + 1)] = pick { "batch", "?", 1, random_integer() }
    local index = random(math.max(#graph.input, 1))
    local dtype = DTYPES[random(random(#DTYPES))]
    graph.input[index] =
      Writer.to_value_info { name = (graph.input[index] or {}).name, shape = shape, dtype = dtype }
  end,
  function(graph, node, seed_node) -- appends a node whose result replaces the graph outputs
    local names, result = list_value_names(graph), "v" .. random(99)
    local new_node = { op_type = seed_node.op_type, attribute = seed_node.attribute, output = { result } }
    new_node.input = generate_array(function()
      return pick(names)
    end, #seed_node.input)
    new_node.input[1], graph.output = new_node.input[1] and (node.output[1] or ""), { { name = result } }
    table.insert(graph.node, new_node)
  end,
}

--- Returns nil unless `bytes` is a model with at least one node.
return function(bytes, mutate, seed_nodes)
  local is_model, model = pcall(wire.decode, bytes)
  if not (is_model and model.graph and model.graph.node[1]) then
    return nil
  end
  collect_fields(model, {})
  for _ = 1, random(0, 2) do
    pick(MUTATIONS)(model.graph, pick(model.graph.node), sh.deepcopy(pick(seed_nodes)))
  end
  for _ = 1, random(0, 1) do
    mutate_field(model, mutate)
  end
  return wire.encode(model)
end
