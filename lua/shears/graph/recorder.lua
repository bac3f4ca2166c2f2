-- Records one call of a model as a graph.
local Graph = require "shears.graph.graph"
local Size = require "shears.tensor.size"
local core = require "shears.core"
local errors = require "shears.base.errors"
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"
local tracer = require "shears.tensor.tracer"

local MAX_DEPTH = 32

---@class shears.RecordOptions
---@field inline boolean? record the operators inside layers and custom functions
---@field keep (fun(module: any): boolean?)? whether to record a module as one node; nil for default
---@field has_dynamic_batch boolean? the trace will be compared with traces at other batch sizes
---@field forward function? called with the model, instead of the model's own hooks and forward

---@class shears.Recorder
---@field graph shears.Graph
---@field options shears.RecordOptions
---@field root any the model, if it is a module
---@field submodules table<any, shears.graph.Submodule> by module
---@field external_modules any[] modules that were called but do not belong to the model
---@field values table<shears.Tensor, shears.graph.Value>
---@field tensors table<shears.graph.Value, shears.Tensor> with their contents after the call
---@field is_input_dependent table<userdata, boolean> by storage; `values` keeps the storages alive
---@field origins table<shears.graph.Node, shears.graph.Node> for nodes recorded from a running graph, the source node
---@field readers table<any, shears.graph.Node> the first node that read each weight
---@field tracks_gradients boolean
---@field scope shears.graph.Submodule?
---@field source shears.graph.Node? the node of another graph that is running
---@field on_module fun(module: any)
local Recorder = {}
Recorder.__index = Recorder

---@param start any a module
---@param base any? `start` for an external module; nil for the model
function Recorder:index_modules(start, base)
  self.on_module(start)
  for path, module in start:named_modules() do
    self.submodules[module] = self.submodules[module] or symbols.Submodule(path, base)
  end
end

---@param module any
---@return shears.graph.Submodule
function Recorder:get_submodule_term(module)
  if not self.submodules[module] then
    local _ <close> = tracer.pause()
    table.insert(self.external_modules, module)
    self:index_modules(module, module)
  end
  return self.submodules[module]
end

---@param object table
---@return boolean
local function has_tensor_field(object)
  for _, field in next, object do
    if core.is_tensor(field) then
      return true
    end
  end
  return false
end

---Copies nested tables, applying `convert` to each tensor. Objects without graph values are not copied.
---@param value any
---@param convert fun(recorder: shears.Recorder, tensor: shears.Tensor): any
---@param depth integer
---@return any
function Recorder:to_pattern(value, convert, depth)
  if core.is_tensor(value) then
    return convert(self, value)
  elseif type(value) ~= "table" then
    return self.submodules[value] or value
  elseif depth > MAX_DEPTH then
    errors.fail("trace: an argument or result table contains itself, or is nested over %d deep", MAX_DEPTH)
  end
  local metatable = getmetatable(value)
  local is_object = metatable ~= nil and metatable ~= Size
  if is_object and not (type(metatable) == "table" and has_tensor_field(value)) then
    return value
  end
  local copy = {}
  for _, key in ipairs(symbols.list_keys(value)) do
    copy[key] = self:to_pattern(rawget(value, key), convert, depth + 1)
  end
  if is_object then
    return symbols.collect_values(copy)[1] and symbols.Instance(metatable, copy) or value
  end
  return copy
end

---@param tensor shears.Tensor
---@return shears.graph.Value|shears.Tensor
function Recorder:find_value(tensor)
  return self.values[tensor] or tensor
end

---@param tensor shears.Tensor
---@return shears.graph.Value
function Recorder:create_value(tensor)
  local value = self.graph:new_value(tensor)
  self.values[tensor], self.tensors[value] = value, tensor
  return value
end

---@param tensor shears.Tensor
---@return shears.graph.Value
function Recorder:copy_input(tensor)
  local value = self:create_value(tensor:detach():clone())
  value.name = "input" .. value.name
  return value
end

---@param value any tensors in nested tables
---@param visit fun(storage: userdata)
function Recorder:visit_storages(value, visit)
  self:to_pattern(value, function(_, tensor)
    visit((core.get_layout(tensor)))
  end, 0)
end

---@param args any
---@return boolean
function Recorder:depends_on_input(args)
  local varies = false
  self:visit_storages(args, function(storage)
    varies = varies or self.is_input_dependent[storage] == true
  end)
  return varies
end

---@param results any
function Recorder:mark_input_dependent(results)
  self:visit_storages(results, function(storage)
    self.is_input_dependent[storage] = true
  end)
end

---@param node table
---@param args table
---@param results table
function Recorder:add_node(node, args, results)
  if #self.graph.nodes >= Graph.MAX_NODES then
    errors.fail("trace: the graph exceeds the limit of %d nodes", Graph.MAX_NODES)
  end
  node.arguments = self:to_pattern(args, self.find_value, 0)
  node.results = self:to_pattern(results, self.create_value, 0)
  node.scope, node.where = self.scope, self.source and self.source.where or core.get_caller_location()
  node.no_grad = self.tracks_gradients and not core.is_grad_enabled() or nil
  if self:depends_on_input(args) or (node.name and run.get_operator(node.name).random) then
    self:mark_input_dependent(results)
  end
  self.origins[node] = self.source
  table.insert(self.graph.nodes, node)
end

---@param name string
---@param args table<string, any>
---@param results shears.Tensor[]
function Recorder:record_operator(name, args, results)
  self:add_node({ kind = "operator", name = name }, args, results)
end

---Each name of a tied weight reads a tensor of its own, so that the graph stays right if the tie is removed.
---@param module any
---@param key string
---@param value any
---@return any value what the model receives
function Recorder:record_slot_read(module, key, value)
  if value == nil then
    return nil
  end
  local node = { kind = "slot", module = self:get_submodule_term(module), key = key }
  local reader = self.readers[value] or node
  self.readers[value] = reader
  if core.is_tensor(value) and (reader.module ~= node.module or reader.key ~= key) then
    local _ <close> = tracer.pause()
    value = value:unsqueeze(1):squeeze(1)
  end
  self:add_node(node, { n = 0 }, { value })
  return value
end

---@param tensor shears.Tensor
function Recorder:record_read(tensor)
  local _ <close> = tracer.pause()
  local node =
    { kind = "read", varies = self:depends_on_input(tensor) or nil, expected = tensor:detach():clone() }
  self:add_node(node, { tensor, n = 1 }, {})
end

---Runs a call with recording paused, and records it as one node.
---@param node table
---@param args table
---@param callee function
---@param ... any
---@return any ...
function Recorder:record_leaf_call(node, args, callee, ...)
  local results
  do
    local _ <close> = tracer.pause()
    results = table.pack(callee(...))
  end
  self:add_node(node, args, results)
  return table.unpack(results, 1, results.n)
end

---@param callee any the callable that the node stores
---@param body function its implementation
---@param ... any
---@return any ...
function Recorder:record_call(callee, body, ...)
  if self.options.inline then
    return body(...)
  end
  return self:record_leaf_call({ kind = "call", callee = callee }, table.pack(...), body, ...)
end

local FieldGuard = {}

function FieldGuard:__close()
  self.owner[self.key] = self.value
end

---Sets `owner[key]` until the returned guard is closed.
---@param owner any
---@param key string
---@param value any
---@return table
local function override_field(owner, key, value)
  local guard = setmetatable({ owner = owner, key = key, value = owner[key] }, FieldGuard)
  owner[key] = value
  return guard
end

---Attributes new nodes to `node` of another graph, until the returned guard is closed.
---@param node shears.graph.Node
---@return table
function Recorder:set_source_node(node)
  return override_field(self, "source", node)
end

---Only result shapes are needed, and in eval mode a layer accepts a batch of 1 and changes no state.
---@param call function
---@param layer any
---@param ... any
---@return any ...
local function call_in_eval_mode(call, layer, ...)
  local _ <close> = override_field(layer, "training", false)
  return call(layer, ...)
end

---@param module any
---@return boolean
function Recorder:is_leaf_module(module)
  local _ <close> = self.options.keep and tracer.pause()
  local is_leaf = self.options.keep and self.options.keep(module)
  if is_leaf ~= nil then
    return is_leaf
  end
  return module ~= self.root and not self.options.inline and rawget(module.class, "is_layer") == true
end

---@param module any
---@param call function runs the module's hooks and forward
---@param ... any
---@return any ...
function Recorder:record_module_call(module, call, ...)
  local submodule = self:get_submodule_term(module)
  if self:is_leaf_module(module) then
    local node = { kind = "module", module = submodule }
    return self:record_leaf_call(node, table.pack(...), call_in_eval_mode, call, module, ...)
  end
  local _ <close> = override_field(self, "scope", submodule)
  return call(module, ...)
end

---Records a call of `model` on copies of the tensors in `args`. Side effects on the model are not undone.
---@param model any a module or a function
---@param args any[] the arguments
---@param options shears.RecordOptions
---@param on_module fun(module: any) called for the model and for each external module, before its first use
---@return shears.Recorder
return function(model, args, options, on_module)
  local self = setmetatable({
    graph = Graph(),
    options = options,
    submodules = {},
    external_modules = {},
    values = {},
    tensors = {},
    is_input_dependent = {},
    origins = {},
    readers = {},
    tracks_gradients = core.is_grad_enabled(),
    on_module = on_module,
  }, Recorder)
  local _ <close> = tracer.pause()
  if getmetatable(model) == "shears.Module" then
    self.root = model
    self:index_modules(model)
    self.scope = self.submodules[model]
  end

  local graph = self.graph
  graph.arguments = self:to_pattern(args, self.copy_input, 0)
  graph.arguments.n, graph.value_count = #args, 0
  local copies = symbols.resolve(graph.arguments, { values = self.tensors })
  self:mark_input_dependent(copies)

  local _ <close> = tracer.start(self)
  local forward = self.root and options.forward
  local results = forward and table.pack(forward(model, table.unpack(copies, 1, copies.n)))
    or table.pack(model(table.unpack(copies, 1, copies.n)))
  graph.results = self:to_pattern(results, self.find_value, 0)
  return self
end
