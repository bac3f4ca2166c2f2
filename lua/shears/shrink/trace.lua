-- Records one call of a model at operator level, with its intermediates, in-place writes and unused results.
local arrays = require "shears.base.arrays"
local attention = require "shears.nn.attention"
local core = require "shears.core"
local evaluation = require "shears.module.evaluation"
local record_isolated = require "shears.graph.record_isolated"
local run = require "shears.graph.run"
local subclass = require "shears.tensor.subclass"
local symbols = require "shears.graph.symbols"

local trace = {}

---@class shears.shrink.Trace
---@field graph shears.Graph
---@field origins table<shears.graph.Node, shears.graph.Node> the source nodes, if the model's forward is a graph
---@field tensors table<shears.graph.Value, shears.Tensor>
---@field written table<userdata, boolean> the storages written in place; true if the storage has aliases
---@field is_discarded table<shears.graph.Node, boolean> nodes whose results are unused and discarded
---@field is_dangling table<shears.graph.Node, boolean> the results are unused, but the forward may store them

---Records a call in eval mode. With `training`, all modules except layers are in training mode: their
---forwards may then use more of the model, whereas a layer has the same connectivity in both modes.
---@param model shears.Module
---@param inputs any[]
---@param training boolean?
---@return shears.Recorder
function trace.record(model, inputs, training)
  return record_isolated(model, inputs, { inline = true }, function(_, module)
    return training == true and not module.class.is_layer
  end)
end

---@param node shears.graph.Node
---@return boolean
local function is_inplace(node)
  return node.kind == "operator" and run.get_operator(node.name).name ~= node.name
end

---Reruns the trace to capture every value, since a recorder keeps only the final contents of each tensor.
---@param self shears.shrink.Trace
---@param model shears.Module
---@param inputs any[]
local function replay(self, model, inputs)
  local _ <close> = evaluation.enter(model)
  local frame, owners = { root = model, values = self.tensors }, {}
  run.bind_values(self.graph.arguments, inputs, frame.values)
  for _, input in ipairs(self.graph:get_inputs()) do
    frame.values[input] = frame.values[input]:detach():clone()
  end
  for _, node in ipairs(self.graph.nodes) do
    local results = run.node(node, symbols.resolve(node.arguments, frame), frame)
    results[1] = subclass.to_dense(results[1])
    run.bind_values(node.results, results, frame.values)
    for _, value in ipairs(symbols.collect_values(node.results)) do
      local tensor = frame.values[value]
      local storage = core.get_layout(tensor)
      if is_inplace(node) then
        self.written[storage] = self.written[storage] or not rawequal(owners[storage], tensor)
      else
        local is_unaliased = owners[storage] == nil or rawequal(owners[storage], tensor)
        owners[storage] = node.kind ~= "slot" and is_unaliased and tensor
      end
    end
  end
end

---Whether `module` has a built-in forward, which stores no intermediate results.
---@param module shears.Module
---@return boolean
function trace.is_library_layer(module)
  return rawget(module.class, "is_layer") == true or module.class == attention.MultiheadAttention
end

---Whether an unused result is known to be discarded: a part of a split, or a by-product of built-in code.
---@param node shears.graph.Node
---@param origin shears.graph.Node?
---@param model shears.Module
---@return boolean
local function is_discardable(node, origin, model)
  if node.kind ~= "operator" or is_inplace(node) then
    return node.kind == "slot"
  end
  local channels = run.get_operator(node.name).channels
  local is_builtin = (origin ~= nil and origin.kind ~= "module")
    or trace.is_library_layer(assert(node.scope):find(model))
  return channels == "rearranged" or (is_builtin and channels ~= "weighted" and channels ~= "normalized")
end

---@param self shears.shrink.Trace
---@param model shears.Module
local function find_unused(self, model)
  local used_values = arrays.to_set(self.graph:get_outputs())
  for index = #self.graph.nodes, 1, -1 do
    local node, is_used = self.graph.nodes[index], false
    for _, value in ipairs(symbols.collect_values(node.results)) do
      is_used = is_used or used_values[value] == true
    end
    self.is_discarded[node] = not is_used and is_discardable(node, self.origins[node], model)
    self.is_dangling[node] = not is_used and not self.is_discarded[node]
    if not self.is_discarded[node] then
      arrays.to_set(symbols.collect_values(node.arguments), used_values)
    end
  end
end

---@param model shears.Module
---@param inputs any[]
---@param recorder shears.Recorder
---@return shears.shrink.Trace
local function create_trace(model, inputs, recorder)
  local self = { graph = recorder.graph, origins = recorder.origins }
  self.tensors, self.written, self.is_discarded, self.is_dangling = {}, {}, {}, {}
  replay(self, model, inputs)
  find_unused(self, model)
  return self
end

---@param a shears.Graph
---@param b shears.Graph
---@return boolean
local function have_same_nodes(a, b)
  for index = 1, math.max(#a.nodes, #b.nodes) do
    local first, second = a.nodes[index] or {}, b.nodes[index] or {}
    local is_same_module = tostring(first.module) == tostring(second.module)
    if first.name ~= second.name or first.key ~= second.key or not is_same_module then
      return false
    end
  end
  return true
end

---Returns the trace in eval mode, and the trace in training mode if its nodes differ.
---@param model shears.Module
---@param inputs any[]
---@return shears.shrink.Trace[]
function trace.record_both_modes(model, inputs)
  local traces = { create_trace(model, inputs, trace.record(model, inputs)) }
  if model.onnx_interface then
    return traces
  end
  local ok, recorder = run.try_call(trace.record, model, inputs, true) -- training may reject this example
  if ok and not have_same_nodes(traces[1].graph, recorder.graph) then
    traces[2] = create_trace(model, inputs, recorder)
  end
  return traces
end

return trace
