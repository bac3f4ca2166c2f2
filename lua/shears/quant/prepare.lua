-- `sh.quant.prepare_qat` and `prepare`: trace the model and plan its quantizers before modifying it.
local Dataflow = require "shears.quant.dataflow"
local QConfig = require "shears.quant.qconfig"
local Scheme = require "shears.quant.scheme"
local SourceGuard = require "shears.quant.source_guard"
local WeightRounding = require("shears.onnx.quantized_weights").WeightRounding
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local find_fusions = require "shears.quant.fusion"
local graphs = require "shears.graph"
local insert_quantizers = require "shears.quant.placement"
local mark_leaf_functions = require("shears.quant.leaf_functions").mark
local mode_guards = require "shears.module.mode_guards"
local patterns = require "shears.quant.patterns"
local quantized_modules = require "shears.quant.quantized_modules"
local slots = require "shears.module.slots"

---The forward of a model whose training and evaluation graphs differ.
---@class shears.quant.GraphPerMode: shears.Object
---@field train shears.Graph
---@field eval shears.Graph
local GraphPerMode = class.Object:extend "quant.GraphPerMode"

---@param train shears.Graph
---@param eval shears.Graph
function GraphPerMode:init(train, eval)
  self.train, self.eval = train, eval
end

---@param model shears.Module
---@param ... any
---@return any ...
function GraphPerMode:__call(model, ...)
  return (model.training and self.train or self.eval)(model, ...)
end

---@param caller string
---@param model shears.Module
local function check_unprepared(caller, model)
  local is_prepared = false
  for _, module in ipairs(model:modules()) do
    is_prepared = is_prepared or module[Scheme.FIELD] ~= nil or module:is_a(quantized_modules.Grid)
  end
  for _, entry in ipairs(slots.list(model)) do
    local quantizer = entry.slot:get_quantizer()
    is_prepared = is_prepared or (quantizer ~= nil and not quantizer:is_a(WeightRounding))
  end
  if is_prepared then
    errors.fail("%s: the %s, or a part of it, is prepared or converted already", caller, model.class_name)
  end
end

---@param caller string
---@param model shears.Module
---@param qconfig shears.quant.QConfig
local function check_globs(caller, model, qconfig)
  for _, glob in ipairs(qconfig:list_globs()) do
    local paths, is_used = {}, false
    for path in model:named_modules() do
      if path ~= "" then
        paths[#paths + 1] = path
      end
      is_used = is_used or QConfig.matches_glob(glob, path)
    end
    if not is_used then
      errors.raise_unknown(caller .. ": overrides", "layer", glob, paths)
    end
  end
end

---Returns the functions, other than operators, that are keys of the qconfig's patterns or overrides.
---@param scheme shears.quant.Scheme
---@return function[]
local function list_leaf_functions(scheme)
  local callees = {}
  for _, by_key in ipairs { scheme.patterns, scheme.override_keys } do
    for key in pairs(by_key) do
      if type(key) == "function" then
        callees[#callees + 1] = key
      end
    end
  end
  return callees
end

---Returns one graph or, if the trace depends on a module's mode, the training and the evaluation graph.
---@param caller string
---@param scheme shears.quant.Scheme
---@param args table<string, any>
---@return shears.Graph[]
local function capture_graphs(caller, scheme, args)
  local model = scheme.model
  local function is_leaf(module)
    return patterns.find_inherited(scheme.patterns, module.class) and true
  end
  local options = { example = args.example, batch_dims = args.batch_dims, keep = is_leaf }
  local _ <close> = mark_leaf_functions(model, { math.random, table.unpack(list_leaf_functions(scheme)) })
  local graph = graphs.capture(caller, model, options)
  for _, limit in ipairs(graph.limits) do
    if limit.module then
      local _ <close> = mode_guards.save_modes(model)
      local train_graph = graphs.capture(caller, model:train(), options)
      return { train_graph, graphs.capture(caller, model:eval(), options) }
    end
  end
  return { graph }
end

---@param caller string
---@param traces shears.Graph[]
---@param scheme shears.quant.Scheme
local function check_traces(caller, traces, scheme)
  local is_called = {}
  for _, graph in ipairs(traces) do
    for _, node in ipairs(graph.nodes) do
      if node.varies then
        local message = "%s: %sLua reads a value that depends on the input, which a graph would freeze; "
          .. "use tensor operators, or add a pattern that makes the layer or function one node"
        errors.fail(message, caller, node.where)
      elseif node.callee == math.random then
        local message = "%s: %sa graph would freeze the result of math.random; "
          .. "use sh.rand and sh.where, or add a pattern that makes the layer one node"
        errors.fail(message, caller, node.where)
      end
      is_called[node.callee or node] = true
    end
  end
  for _, callee in ipairs(list_leaf_functions(scheme)) do
    if not is_called[callee] then
      errors.warn("%s: a function in the qconfig was not called during the trace", caller)
    end
  end
end

---A qconfig, or the name of a backend; "x86" by default.
---@alias shears.quant.Backend shears.quant.QConfig|string

---@class shears.quant.PrepareOptions
---@field example shears.Example? required, unless the model was imported from ONNX
---@field batch_dims shears.BatchDims? as for `sh.trace`

local PARAMETERS = {
  { "model", "module" },
  { "qconfig", "any?" },
  { "example", "tensor|array?" },
  { "batch_dims", "position|boolean|table?" },
}

---@param caller string
---@param is_qat boolean
---@param ... any
---@return shears.Module
local function prepare(caller, is_qat, ...)
  local args = arguments.create_parser(caller, PARAMETERS)(...)
  local model, qconfig = args.model, args.qconfig
  if qconfig == nil or type(qconfig) == "string" then
    qconfig = QConfig(qconfig)
  end
  if not class.is_instance(qconfig, QConfig) then
    errors.raise_expected(caller .. ": qconfig", "a result of sh.quant.qconfig", qconfig)
  elseif not (args.example or model.onnx_interface or model.default_ports) then
    errors.fail("%s: expected the option example, an input to trace the model with", caller)
  end
  check_unprepared(caller, model)
  check_globs(caller, model, qconfig)

  local scheme, flows = Scheme.new(model, qconfig, is_qat), {}
  local traces = capture_graphs(caller, scheme, args)
  check_traces(caller, traces, scheme)
  for index, graph in ipairs(traces) do
    flows[index] = Dataflow.new(model, graph)
    graph.source = not graphs.get_graph(model) and SourceGuard(model, graph) or nil
  end
  scheme.norms = find_fusions(flows)
  do
    local _ <close> = evaluation.enter(model, evaluation.select_same_mode) -- a read may change a link's state
    for _, flow in ipairs(flows) do
      insert_quantizers(flow, scheme)
    end
  end
  if not (next(scheme.weights) or next(scheme.paths)) then
    errors.warn("%s: found nothing to quantize in the %s", caller, model.class_name)
  end
  scheme:install(traces[2] and GraphPerMode(traces[1], traces[2]) or traces[1])
  return model
end

local M = {}

---Inserts fake quantizers into `model`, in place, for quantization-aware training. Its forward is replaced by
---a traced graph, and eligible BatchNorms are fused with their layers. On failure, `model` is unchanged.
---@overload fun(model: shears.Module, qconfig: shears.quant.Backend?, options: shears.quant.PrepareOptions?)
---@overload fun(model: shears.Module, options: shears.quant.PrepareOptions): shears.Module
---@return shears.Module model
function M.prepare_qat(...)
  return prepare("prepare_qat", true, ...)
end

---Inserts observe-only quantizers into `model`, in place, for `calibrate` and `convert` without training.
---@overload fun(model: shears.Module, qconfig: shears.quant.Backend?, options: shears.quant.PrepareOptions?)
---@overload fun(model: shears.Module, options: shears.quant.PrepareOptions): shears.Module
---@return shears.Module model
function M.prepare(...)
  return prepare("prepare", false, ...)
end

return M
