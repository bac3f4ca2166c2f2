-- Imports the bytes of an ONNX file as a module.
local Builder = require "shears.onnx.builder"
local Functions = require "shears.onnx.functions"
local GraphModule = require "shears.graph.module"
local ImportedGraph = require "shears.onnx.imported_graph"
local Interface = require "shears.onnx.interface"
local assign_batch_dims = require "shears.onnx.batch_dims"
local core = require "shears.core"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local extract_weights = require "shears.onnx.weights"
local limits = require "shears.onnx.limits"
local maps = require "shears.base.maps"
local operator = require "shears.onnx.operator"
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"
local topological_sort = require "shears.onnx.topological_sort"
local tracer = require "shears.tensor.tracer"
local wire = require "shears.onnx.wire"

local MIN_OPSET, MAX_OPSET = 7, 29

---@param bytes string
---@return table model
---@return integer opset
---@return shears.onnx.Functions
local function decode_model(bytes)
  local model = wire.decode(bytes)
  if not model.graph or not model.opset_import[1] then
    errors.fail("the ONNX file is damaged or truncated: it has no %s", model.graph and "opset" or "graph")
  end
  local opset, functions = MAX_OPSET, Functions.new(model)
  for _, entry in ipairs(model.opset_import) do
    opset = operator.get_full_name(entry.domain, "") == "" and (entry.version or 0) or opset
  end
  if opset < MIN_OPSET or opset > MAX_OPSET then
    errors.fail("expected an ONNX opset from %d to %d, got %d", MIN_OPSET, MAX_OPSET, opset)
  end
  return model, opset, functions
end

---Returns the declaration of each value in the graph, by name.
---@param proto table a GraphProto
---@return table<string, table> ValueInfoProtos
local function collect_infos(proto)
  local infos = {}
  for _, node in ipairs(proto.node) do
    for _, name in ipairs(node.output) do
      infos[name] = { name = name }
    end
  end
  for _, list in ipairs { proto.initializer, proto.value_info, proto.input, proto.output } do
    for _, info in ipairs(list) do
      infos[info.name or ""] = list == proto.initializer and { name = info.name } or info
    end
  end
  infos[""] = nil
  return infos
end

---@param builder shears.onnx.Builder
---@param model table
---@param requested string[]?
---@return shears.onnx.ImportedGraph
local function build_graph(builder, model, requested)
  local proto, graph, interface = model.graph, ImportedGraph(), Interface(model, builder.opset)
  local infos, outputs, inputs = collect_infos(proto), requested or topological_sort.get_outputs(proto), {}
  if not outputs[1] then
    errors.fail "expected at least one output, got none"
  end
  limits.check_list("a graph's inputs and outputs", #proto.input + #outputs)
  for index, name in ipairs(outputs) do
    local info = infos[name] or errors.raise_unknown("outputs", "value", name, maps.sorted_keys(infos))
    interface.outputs[index] = builder:protect(("the output '%s'"):format(name), Interface.parse_port, info)
  end

  for _, input in ipairs(proto.input) do
    local name = input.name or ""
    if inputs[name] then
      errors.fail("duplicate input name %q", name)
    end
    inputs[name] = symbols.Value(name)
  end
  for _, initializer in ipairs(proto.initializer) do
    inputs[initializer.name or ""] = nil -- old files list their weights among the inputs
  end
  local used = builder:build_graph(graph, proto, outputs, inputs)
  for _, input in ipairs(proto.input) do
    if inputs[input.name] and (used[input.name] or not requested) then
      graph.arguments.n = graph.arguments.n + 1
      graph.arguments[graph.arguments.n] = inputs[input.name]
      interface.inputs[graph.arguments.n] =
        builder:protect(("the input '%s'"):format(input.name), Interface.parse_port, input)
    end
  end
  if not builder.functions.is_needed_for_export then
    interface.header.functions = nil -- they may hold the original weights
  end
  graph.interface = interface
  return graph
end

---@param builder shears.onnx.Builder
local function check_failures(builder)
  if builder.failures[1] then
    errors.fail("cannot import the model:\n  %s", table.concat(builder.failures, "\n  "))
  end
end

---@param bytes string
---@param path string
---@param outputs string[]?
---@return shears.GraphModule
---@return string[] data_paths the files of external data that were read
local function import(bytes, path, outputs)
  local model, opset, functions = decode_model(bytes)
  local source <close> = limits.open_source(path, #bytes)
  local builder = Builder.new(source, opset, model.ir_version or 0, functions)
  local graph = build_graph(builder, model, outputs)
  check_failures(builder)

  local module = GraphModule(graph)
  module.onnx_interface = graph.interface
  extract_weights(module, graph, builder)
  check_failures(builder)
  module:eval()

  core.set_rng_state(core.create_rng_state(0))
  assign_batch_dims(graph, module)
  return module, maps.sorted_keys(source.files)
end

---@param bytes string
---@param path string the file's path, for external data and for messages
---@param outputs string[]? the values to keep, instead of the file's outputs
---@return shears.GraphModule
---@return string[] data_paths the files of external data that were read
return function(bytes, path, outputs)
  local _ <close> = tracer.pause()
  local _ <close> = evaluation.enter()
  local ok, result, data_paths = pcall(import, bytes, path, outputs)
  if not ok and type(result) == "string" then
    errors.fail("%s: %s", path, run.strip_location(result))
  elseif not ok then
    error(result, 0)
  end
  ---@cast result shears.GraphModule
  return result, data_paths
end
