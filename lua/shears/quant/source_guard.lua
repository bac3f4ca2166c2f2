-- Checks that the graph of a prepared model still computes what the model's Lua code would.
--
-- A call compares the fields, upvalues, children and hooks that the trace depended on with those of the last
-- check. If one differs, the graph and the code are traced on the call's arguments, and must be equal.
local Scheme = require "shears.quant.scheme"
local attention_statistics = require "shears.quant.attention_statistics"
local class = require "shears.base.class"
local core = require "shears.core"
local diff = require "shears.graph.diff"
local errors = require "shears.base.errors"
local guards = require "shears.graph.guards"
local list_entries = require("shears.quant.leaf_functions").list_entries
local members = require "shears.module.members"
local record_isolated = require "shears.graph.record_isolated"
local run = require "shears.graph.run"
local simplify = require "shears.graph.simplify"
local tracer = require "shears.tensor.tracer"

local MAX_DEPTH, MAX_ENTRIES = 3, 64 -- a deeper or larger table is compared by identity

---@class shears.quant.SourceGuard: shears.Object
---@field forward function? the model's own forward, if it is not that of its class
---@field hook_counts table<string, integer> by path, of the modules that were traced through
---@overload fun(model: shears.Module, graph: shears.Graph): shears.quant.SourceGuard
local SourceGuard = class.Object:extend "quant.SourceGuard"

---The state of each graph's model at its last check. It is a cache, so it is neither copied nor saved.
---@type table<shears.Graph, table<any, table>>
local checked_states = setmetatable({}, { __mode = "k" })

---@param module shears.Module
---@return integer
local function count_hooks(module)
  local record = core.get_record(module)
  return #(record.hooks or {}) + #(record.pre_hooks or {})
end

---@param model shears.Module before its forward is replaced
---@param graph shears.Graph
function SourceGuard:init(model, graph)
  self.forward, self.hook_counts = core.get_record(model).fields.forward, {}
  for _, node in ipairs(graph.nodes) do
    local path = node.scope and not node.scope.base and node.scope.path or ""
    while path ~= "" and not self.hook_counts[path] do
      local ok, module = run.try_call(model.get_submodule, model, path)
      self.hook_counts[path] = ok and count_hooks(module) or nil
      path = path:match "^(.*)%." or ""
    end
  end
end

---Returns what may affect a trace of `owner`: a module's fields, children and hooks, a table's entries, or a
---function's upvalues.
---@param owner any
---@return table
local function get_entries(owner)
  local entries, count = {}, 0
  local is_module = getmetatable(owner) == "shears.Module"
  for key, value in next, is_module and core.get_record(owner).fields or list_entries(owner) do
    entries[key], count = value, count + 1
    if count > MAX_ENTRIES and not is_module then
      return {}
    end
  end
  if is_module then
    local names, children = members.list(owner, "children")
    for index, name in ipairs(names) do
      entries[name] = children[index]
    end
    entries.training, entries.forward, entries[count_hooks] = nil, owner.forward, count_hooks(owner)
  end
  return entries
end

---@param state table<any, table> the entries of each owner
---@param owner any
---@param depth integer
local function save_state(state, owner, depth)
  state[owner] = get_entries(owner)
  for _, value in next, state[owner] do
    local is_container = type(value) == "function" or (type(value) == "table" and getmetatable(value) == nil)
    local is_globals = type(value) == "table" and rawget(value, "_VERSION") ~= nil -- they change too often
    if is_container and not is_globals and depth < MAX_DEPTH and not state[value] then
      save_state(state, value, depth + 1)
    end
  end
end

---@param state table<any, table>?
---@param model shears.Module
---@return boolean
local function is_current(state, model)
  for owner, saved in next, state or {} do
    local entries = get_entries(owner)
    for key, value in next, saved do
      if not rawequal(entries[key], value) and value == value then
        return false
      end
      entries[key] = nil
    end
    if next(entries) ~= nil then
      return false
    end
  end
  return state ~= nil and state[model] ~= nil
end

---Runs a node of a prepared graph as the trace recorded it, without the activation quantizers.
---@param node shears.graph.Node
---@param args table
---@param frame shears.graph.Frame
---@return any[]
local function run_unquantized(node, args, frame)
  local is_quantizer = node.kind == "module" and node.module.path:match "^[^.]*" == Scheme.FIELD
  return is_quantizer and { args[1] } or run.node(node, args, frame)
end

---Returns the source location at which the graph differs from `forward` on `args`, or nil if it does not.
---@param graph shears.Graph
---@param model shears.Module
---@param forward function
---@param args table
---@return string?
local function find_difference(graph, model, forward, args)
  local is_leaf = {}
  for _, node in ipairs(graph.nodes) do
    is_leaf[node.kind == "module" and select(2, run.try_call(node.module.find, node.module, model))] = true
  end
  local function trace(body)
    local options = { forward = body, has_dynamic_batch = true }
    function options.keep(module)
      return is_leaf[module]
    end
    return simplify(record_isolated(model, args, options).graph)
  end
  local recorded = trace(function(_, ...)
    local frame = { root = model, values = {}, step = run_unquantized }
    guards.check_call(graph, frame, table.pack(...))
    return run(graph, frame)
  end)
  local ok, current = run.try_call(trace, forward)
  for _, module in ipairs(model:modules()) do
    core.touch_module(module) -- the traces cached weights for this call without observing them
  end
  if not ok then
    return ""
  end
  local differences, node = diff(current, recorded)
  if differences and not differences[1] then
    return nil
  end
  node = differences and differences[1].node or node
  return node and node.where or ""
end

local HINT = "edit the model before preparing it, or keep the value in a buffer"

---@param graph shears.Graph
---@param model shears.Module
---@param args table the call's arguments, with their count in `n`
function SourceGuard:check(graph, model, args)
  if is_current(checked_states[graph], model) then
    return
  end
  local _ <close> = tracer.pause()
  local state, forward = {}, self.forward or model.class.forward
  for path, count in pairs(self.hook_counts) do
    local module = model:get_submodule(path)
    if count_hooks(module) > count then
      errors.fail("the graph of the prepared model does not call %q, so it cannot run its new hook", path)
    end
    save_state(state, module, 0)
  end
  local where = find_difference(graph, model, forward, args)
  if where then
    errors.fail("%sthe model's code no longer matches the graph that prepare traced; %s", where, HINT)
  end
  save_state(state, model, 0)
  save_state(state, forward, 1)
  checked_states[graph] = state
end

---Checks the graph, and sets up `frame` for a call.
---@param graph shears.Graph
---@param frame shears.graph.Frame
---@param args table the call's arguments, with their count in `n`
function SourceGuard:prepare_call(graph, frame, args)
  self:check(graph, frame.root, args)
  frame.step = attention_statistics.create_step(frame.root, self.hook_counts)
end

return SourceGuard
