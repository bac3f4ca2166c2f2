-- Builds ONNX files for the tests and the fuzzer.
local Writer = require "shears.onnx.export.writer"
local attributes = require "shears.onnx.attributes"
local maps = require "shears.base.maps"
local sh = require "shears"
local tensors = require "shears.onnx.tensors"
local wire = require "shears.onnx.wire"

local onnx_files = {}

local function split_names(text)
  local list = {}
  for name in text:gmatch "%S+" do
    list[#list + 1] = name == "_" and "" or name
  end
  return list
end

---A node is `{op_type, "inputs", "outputs", domain, attribute = value}`, where "_" is an omitted input.
function onnx_files.make_node(node)
  local proto = {
    op_type = node[1],
    input = split_names(node[2]),
    output = split_names(node[3]),
    domain = node[4],
    attribute = {},
  }
  for index, key in ipairs(maps.sorted_keys(node)) do
    proto.attribute[index] =
      attributes.write(key, node[key], type(node[key]) == "table" and node[key].node and "g" or nil)
  end
  return proto
end

--- An input is `{name, shape, dtype}`, and a weight is a tensor or a TensorProto. The result can be an attribute.
function onnx_files.make_graph(inputs, nodes, weights, outputs)
  local graph = { name = "test", node = {}, input = {}, initializer = {}, output = {} }
  for index, input in ipairs(inputs) do
    graph.input[index] =
      Writer.to_value_info { name = input[1], shape = input[2], dtype = input[3] or "float32" }
  end
  for index, node in ipairs(nodes) do
    graph.node[index] = onnx_files.make_node(node)
  end
  weights = weights or {}
  table.move(weights, 1, #weights, 1, graph.initializer)
  for _, name in ipairs(maps.sorted_keys(weights)) do
    table.insert(graph.initializer, tensors.write(weights[name], name))
  end
  for index, name in ipairs(split_names(outputs or "y")) do
    graph.output[index] = { name = name }
  end
  return graph
end

---Returns an encoded function of the domain "local". `inputs` and `outputs` are names, separated by spaces.
function onnx_files.make_function(name, inputs, nodes, outputs)
  local proto = { name = name, domain = "local", input = split_names(inputs), output = split_names(outputs) }
  proto.node = onnx_files.make_graph({}, nodes).node
  return wire.encode(proto, "Function")
end

function onnx_files.encode_model(graph, opset, functions)
  return wire.encode {
    ir_version = 8,
    graph = graph,
    functions = functions,
    opset_import = { { version = opset or 17 } },
    metadata_props = { { key = "joints", value = "hip,knee" } },
  }
end

function onnx_files.make_file(...)
  return onnx_files.encode_model(onnx_files.make_graph(...))
end

function onnx_files.make_int64(list)
  return sh.tensor(list, "int64")
end

return onnx_files
