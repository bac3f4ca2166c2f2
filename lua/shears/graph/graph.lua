-- A graph is plain data that lists the operations of a forward call. It is called with a module and
-- arguments, so it can serve as that module's `forward`.
local arrays = require "shears.base.arrays"
local class = require "shears.base.class"
local guards = require "shears.graph.guards"
local printing = require "shears.graph.printing"
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"

---@class shears.graph.Node
---@field kind "operator"|"slot"|"module"|"call"|"read"
---@field arguments table by name for operators; otherwise by position, with the count in `n`
---@field results table its result values, nested as they are returned
---@field name string? operator: its name, with a trailing underscore for the in-place form
---@field module shears.graph.Submodule? slot and module
---@field key string? slot
---@field callee any call: a function, or a callable object
---@field scope shears.graph.Submodule? the module whose forward was running
---@field where string? "file:line: " of the source
---@field no_grad boolean? recorded with gradients disabled
---@field varies boolean? read: the tensor depends on the inputs
---@field expected shears.Tensor? read: the elements that Lua read, on which the later nodes may depend

---Internal: the forward of a traced or imported model.
---@class shears.Graph: shears.Object
---@field arguments table the forward's arguments, with a value for each tensor, and their count in `n`
---@field results table likewise for the return values
---@field nodes shears.graph.Node[] in execution order
---@field limits shears.graph.Limit[] guards, checked on each call
---@field source {prepare_call: fun(self: any, graph: shears.Graph, frame: shears.graph.Frame, args: table)}?
---@field reads_sizes boolean? a script read the size of a shape-only tensor during the recording
---@field value_count integer
---@overload fun(): shears.Graph
local Graph = class.Object:extend "Graph"

Graph.MAX_NODES = 200000

function Graph:init()
  self.arguments, self.results = { n = 0 }, { n = 0 }
  self.nodes, self.limits, self.value_count = {}, {}, 0
end

---@param root any the module that node paths are relative to
---@param ... any
---@return any ...
function Graph:__call(root, ...)
  local frame = { root = root, values = {} }
  local args = table.pack(...)
  guards.check_call(self, frame, args)
  if guards.branch_checks[self] then
    guards.branch_checks[self](args)
  end
  if self.source then
    self.source:prepare_call(self, frame, args)
  end
  return run(self, frame)
end

Graph.__tostring = printing

---@return shears.graph.Value[]
function Graph:get_inputs()
  return symbols.collect_values(self.arguments)
end

---@return shears.graph.Value[]
function Graph:get_outputs()
  return symbols.collect_values(self.results)
end

---Creates a uniquely named value with the shape and dtype of `template`.
---@param template {shape: integer[]?, dtype: string?}? a tensor or a value
---@return shears.graph.Value
function Graph:new_value(template)
  self.value_count = self.value_count + 1
  return symbols.Value(tostring(self.value_count), template and template.shape, template and template.dtype)
end

---Maps each value, except the graph's inputs, to the node that computes it.
---@return table<shears.graph.Value, shears.graph.Node>
function Graph:find_producers()
  local producers = {}
  for _, node in ipairs(self.nodes) do
    for _, value in ipairs(symbols.collect_values(node.results)) do
      producers[value] = node
    end
  end
  return producers
end

---Maps each value to its consumer if it is used exactly once and is not an output, else to false.
---@return table<shears.graph.Value, shears.graph.Node|false>
function Graph:find_single_users()
  local users = {}
  for _, node in ipairs(self.nodes) do
    for _, value in ipairs(symbols.collect_values(node.arguments)) do
      users[value] = users[value] == nil and node
    end
  end
  for _, value in ipairs(self:get_outputs()) do
    users[value] = false
  end
  return users
end

---Dead code elimination.
---@param has_side_effects fun(node: shears.graph.Node): boolean
function Graph:drop_unused(has_side_effects)
  local is_used, is_live = arrays.to_set(self:get_outputs()), {}
  for position = #self.nodes, 1, -1 do
    local node = self.nodes[position]
    is_live[node] = has_side_effects(node)
    for _, value in ipairs(symbols.collect_values(node.results)) do
      is_live[node] = is_live[node] or is_used[value]
    end
    if is_live[node] then
      arrays.to_set(symbols.collect_values(node.arguments), is_used)
    end
  end
  local nodes = {}
  for _, node in ipairs(self.nodes) do
    if is_live[node] then
      nodes[#nodes + 1] = node
    end
  end
  self.nodes = nodes
end

return Graph
