-- `sh.trace`: from a model to a graph.
local Graph = require "shears.graph.graph"
local GraphModule = require "shears.graph.module"
local Signature = require "shears.graph.signature"
local arguments = require "shears.base.arguments"
local autograd = require "shears.tensor.autograd"
local class = require "shears.base.class"
local create_branch_check = require "shears.graph.create_branch_check"
local dynamic_shapes = require "shears.graph.dynamic_shapes"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local guards = require "shears.graph.guards"
local hidden_state = require "shears.graph.signature.hidden_state"
local ports = require "shears.graph.signature.ports"
local record_isolated = require "shears.graph.record_isolated"
local simplify = require "shears.graph.simplify"
local tracer = require "shears.tensor.tracer"

local graph = {}

---@class shears.TraceOptions
---@field example shears.Example? required, unless an ONNX file declares the shapes
---@field inline boolean? record the operators inside layers and custom functions; false by default
---@field keep (fun(module: shears.Module): boolean?)? whether to record a module as one node; nil for default
---@field batch_dims shears.BatchDims? required only if the inputs have different batch dimensions

local OPTIONS = {
  { "example", "tensor|array?" },
  { "inline", "boolean", false },
  { "keep", "function?" },
  { "batch_dims", "position|boolean|table?" },
}

---@param recorder shears.Recorder
---@param model any
---@return shears.GraphModule
local function create_graph_module(recorder, model)
  local graph_module = GraphModule(recorder.graph)
  if recorder.root then
    graph_module:share_members(model)
  else
    for index, module in ipairs(recorder.external_modules) do
      graph_module["module" .. index] = module
    end
    graph_module.training = not recorder.external_modules[1] or recorder.external_modules[1].training
  end
  return graph_module
end

---@param error_prefix string
---@param model any
---@param options table<string, any> type-checked already
---@return shears.GraphModule
local function trace(error_prefix, model, options)
  arguments.check(error_prefix .. ": model", model, "module|function")
  local signature = Signature.from_inputs(model, options, error_prefix)
  ports.check_batch_names(signature)
  local _ <close> = tracer.pause()
  local _ <close> = autograd.enable_grad()
  options.has_dynamic_batch, options.allows_writes = true, true
  options.select_mode = evaluation.select_same_mode
  local function retrace(example, mode)
    return simplify(record_isolated(model, example, options, mode).graph)
  end
  local recorder = hidden_state.record_stateless(signature, model, signature.arguments, options)
  local traced_graph, graph_module = simplify(recorder.graph), create_graph_module(recorder, model)

  local edits = dynamic_shapes.create_edits()
  for _, axis in ipairs(dynamic_shapes.find_axes(traced_graph, signature:get_batch_axis(traced_graph))) do
    dynamic_shapes.generalize_axis(traced_graph, signature.arguments, axis, retrace, edits)
  end
  guards.branch_checks[traced_graph] = create_branch_check(traced_graph, signature.arguments, retrace, edits)
  dynamic_shapes.generalize_mode(traced_graph, signature.arguments, graph_module, retrace, edits)
  edits:apply()

  local is_reported = {}
  for _, node in ipairs(traced_graph.nodes) do
    local needs_warning = node.kind == "read" and not (node.varies and options.rejects_reads)
    if needs_warning and not is_reported[node.where] then
      is_reported[node.where] = true
      local source = node.varies and "input" or "model's tensors"
      local message = "%s: %sLua reads a value that depends on the %s; the graph accepts no other value"
      errors.warn(message, error_prefix, node.where, source)
    end
  end
  return graph_module
end

---Traces `model`, and returns a module that shares its slots and children. The model, its buffers and the
---random state are left unchanged.
---@param model shears.Module|function
---@param options shears.TraceOptions?
---@return shears.Module
function graph.trace(model, options)
  return trace("trace", model, arguments.parse_options("trace", options, OPTIONS))
end

---Traces `model.forward` without the model's own hooks, so that the graph can replace it. The caller must
---reject a graph with input-dependent "read" nodes; no warning is issued for them.
---@param error_prefix string
---@param model shears.Module
---@param options shears.TraceOptions
---@return shears.Graph
function graph.capture(error_prefix, model, options)
  local settings = arguments.parse_options(error_prefix, options, OPTIONS)
  settings.forward, settings.rejects_reads = model.forward, true
  return trace(error_prefix, model, settings).forward --[[@as shears.Graph]]
end

---Returns `model.forward` if it is a graph.
---@param model shears.Module
---@return shears.Graph?
function graph.get_graph(model)
  local forward = model.forward --[[@as any]]
  return class.is_instance(forward, Graph --[[@as any]]) and forward or nil
end

return graph
