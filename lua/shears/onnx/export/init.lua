-- Exports a model as the bytes of an ONNX file.
local Signature = require "shears.graph.signature"
local Writer = require "shears.onnx.export.writer"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local common = require "shears.onnx.operators.common"
local copy_data = require "shears.base.copy_data"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local example = require "shears.graph.signature.example"
local maps = require "shears.base.maps"
local operator = require "shears.onnx.operator"
local ports = require "shears.graph.signature.ports"
local round_trip = require "shears.onnx.export.round_trip"
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"
local tracer = require "shears.tensor.tracer"
local wire = require "shears.onnx.wire"
local write_traced = require "shears.onnx.export.traced"

local TRACED_IR_VERSION = 8 -- the IR version of opset 17
local DEFAULT_HEADER = { producer_name = "shears", opset_import = { { domain = "" } } }
local MIN_IR_VERSION = 4 -- in older versions, every initializer had to be an input too

---Returns the imported ports, renamed by `options`. A run on the example supplies missing output shapes, and
---corrects the fixed sizes that a replaced layer has changed.
---@param model shears.Module
---@param path string
---@param options table
---@return shears.onnx.Port[] inputs
---@return shears.onnx.Port[] outputs
local function get_declared_ports(model, path, options)
  local interface = model.onnx_interface
  local inputs, outputs = copy_data(interface.inputs), copy_data(interface.outputs)
  local named_inputs = ports.create(path, "input", #inputs, options.input_names, inputs, {})
  local named_outputs = ports.create(path, "output", #outputs, options.output_names, outputs, named_inputs)
  for _, port in ipairs(arrays.extend(named_inputs, named_outputs)) do
    port.declaration.name = port.name
  end
  local ok, results = run.try_call(function()
    return { model(table.unpack(Signature.from_inputs(model, options, path):get_native_example())) }
  end)
  for index, port in ipairs(outputs) do
    local result = ok and results[index] --[[@as shears.Tensor?]]
    if not (port.shape or result) then
      error(results, 0)
    elseif result and not port.shape then
      port.dtype, port.shape = port.dtype or result.dtype, common.fill_array(result:dim(), "?")
    elseif result and result:dim() == #port.shape then
      for dim, size in ipairs(port.shape) do
        port.shape[dim] = (type(size) == "string" or dim == port.batch_dim) and size or result.shape[dim]
      end
    end
  end
  return inputs, outputs
end

---@param model any
---@param path string
---@param options table
---@return shears.onnx.Writer, shears.onnx.Port[], shears.onnx.Port[]
local function write_graph(model, path, options)
  local interface = ports.get_interface(model)
  if options.batch_dims == nil and round_trip.is_applicable(model) then
    local inputs, outputs = get_declared_ports(model, path, options)
    return round_trip.write(model, inputs, outputs), inputs, outputs
  elseif interface then
    local inputs = options.example or Signature.from_inputs(model, options, path).arguments
    options.example = interface:check_inputs(table.unpack(inputs)) -- in the declared types
  elseif not (options.example or arguments.is_module(model) and model.default_ports) then
    errors.fail("%s: ONNX export traces a Lua model, so it needs an input: {example = x}", path)
  end
  return write_traced(model, Signature.from_inputs(model, options, path))
end

---@param header table a ModelProto with no graph
---@param path string
---@param metadata table<string, string> all entries to write
local function set_metadata(header, path, metadata)
  local entries, is_added = {}, {}
  local function add_entry(key)
    if metadata[key] and not is_added[key] then
      entries[#entries + 1] =
        { key = key, value = arguments.check(path .. ": metadata." .. key, metadata[key], "string") }
      is_added[key] = true
    end
  end
  for _, entry in ipairs(header.metadata_props or {}) do
    add_entry(entry.key or "")
  end
  for _, key in ipairs(symbols.list_keys(metadata)) do
    add_entry(arguments.check(path .. ": a key of metadata", key, "string"))
  end
  header.metadata_props = entries
end

---@param model any a module, or a function of tensors
---@param path string for messages
---@param options table already type-checked
---@return string bytes
return function(model, path, options)
  arguments.check(path, model, "module|function")
  options.example = example.to_arguments(options.example)
  local _ <close> = tracer.pause()
  local _ <close> = evaluation.enter(model)
  local interface = ports.get_interface(model)
  local writer, inputs, outputs = write_graph(model, path, options)

  local header = copy_data(interface and interface.header or DEFAULT_HEADER)
  local graph = copy_data(interface and interface.graph_header or {})
  local is_upgraded = not interface or writer.opset ~= interface.opset
  header.functions = not is_upgraded and header.functions or nil -- they are tied to the file's opset
  header.ir_version = math.max(header.ir_version or 0, is_upgraded and TRACED_IR_VERSION or MIN_IR_VERSION)
  local undeclared_domains = writer:finish_nodes()
  for _, entry in ipairs(header.opset_import) do
    undeclared_domains[entry.domain or ""] = nil
    entry.version = operator.get_full_name(entry.domain, "") == "" and writer.opset or entry.version
  end
  if undeclared_domains["com.microsoft"] then
    table.insert(header.opset_import, { domain = "com.microsoft", version = 1 })
  end
  set_metadata(header, path, maps.union { interface and interface.metadata or {}, options.metadata or {} })

  graph.name = (graph.name or "") ~= "" and graph.name or "main"
  graph.node, graph.initializer = writer.nodes, writer.initializers
  graph.input, graph.output =
    arrays.map(inputs, Writer.to_value_info), arrays.map(outputs, Writer.to_value_info)
  header.graph = graph
  return wire.encode(header)
end
