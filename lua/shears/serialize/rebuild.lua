-- Rebuilds a value from an object graph. Objects are created empty and then filled, which handles cycles.
-- Only raw access is used, and none of the graph's own code runs.
local call_stack = require "shears.module.call_stack"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local node_types = require "shears.serialize.node_types"
local restricted_globals = require "shears.serialize.restricted_globals"

---@class shears.Rebuilder
---@field graph shears.ObjectGraph
---@field objects table<shears.ObjectNode, any>
---@field restricted table? the globals of loaded functions
---@field has_used_globals boolean?
local Builder = {}
Builder.__index = Builder

--- The object for a value of the graph. It may still be empty.
---@param value any
---@return any
function Builder:get(value)
  if type(value) ~= "table" then
    return value
  elseif self.objects[value] == nil then
    self.objects[value] = node_types[value.kind].create(self, value)
  end
  return self.objects[value]
end

---@param values any[]?
---@return any[]
function Builder:get_all(values)
  local objects = {}
  for index, value in ipairs(values or {}) do
    objects[index] = self:get(value)
  end
  return objects
end

--- Sets the node's `keys` and `values` in a table.
---@param node shears.ObjectNode
---@param target table
---@return table target
function Builder:set_entries(node, target)
  local keys, values = node.keys or {}, node.values or {}
  if #keys ~= #values then
    errors.fail("a %s has %d keys and %d values", node.kind, #keys, #values)
  end
  for index, key in ipairs(keys) do
    if key ~= key then
      errors.fail("a %s has NaN as a key", node.kind)
    end
    rawset(target, self:get(key), self:get(values[index]))
  end
  return target
end

---@return table
function Builder:get_globals()
  self.restricted = self.restricted or restricted_globals.new()
  return self.restricted
end

--- The nodes reachable from the root, without passing through one that is kept, in the graph's order.
---@param graph shears.ObjectGraph
---@param kept table<shears.ObjectNode, any>
---@return shears.ObjectNode[]
local function list_reachable(graph, kept)
  local stack, seen = { { graph.root } }, {}
  while #stack > 0 do
    for _, value in pairs(table.remove(stack)) do
      if type(value) == "table" and not seen[value] and kept[value] == nil then
        stack[#stack + 1], seen[value] = value, true
      end
    end
  end
  local nodes = {}
  for _, node in ipairs(graph.nodes) do
    nodes[#nodes + 1] = seen[node] and node or nil
  end
  return nodes
end

--- The value of a graph. `kept` objects are used unchanged for their nodes, and `reused` ones are refilled.
---@param graph shears.ObjectGraph
---@param existing {kept: table<shears.ObjectNode, any>?, reused: table<shears.ObjectNode, any>?}
---@return any
return function(graph, existing)
  local builder = setmetatable({ graph = graph, objects = {} }, Builder)
  for _, objects in pairs(existing) do
    maps.merge(builder.objects, objects)
  end
  local nodes = list_reachable(graph, existing.kept or {})
  builder:get_all(nodes)
  for _, phase in ipairs { "attach", "fill" } do
    for _, node in ipairs(nodes) do
      local step = node_types[node.kind][phase]
      if step then
        step(builder, node, builder.objects[node])
      end
    end
  end
  for _, node in ipairs(nodes) do
    call_stack.restore_weak_hook(builder.objects[node])
  end
  return builder:get(graph.root)
end
