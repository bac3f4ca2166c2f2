-- Removes the nodes that only computed plain Lua values, such as shape arithmetic on tensors.
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"

---Finds the nodes that depend only on constants and have no side effects.
---@param graph shears.Graph
---@return table<shears.graph.Node, boolean>
local function find_constant_nodes(graph)
  local nodes, values = {}, {}
  for _, node in ipairs(graph.nodes) do
    local is_constant = (node.kind == "read" and not node.varies) or run.is_pure(node)
    for _, value in ipairs(symbols.collect_values(node.arguments)) do
      is_constant = is_constant and values[value]
    end
    nodes[node] = is_constant
    for _, value in ipairs(symbols.collect_values(node.results)) do
      values[value] = is_constant
    end
  end
  return nodes
end

---Afterwards, "read" nodes remain only for non-constant values, and values are numbered consecutively.
---@param graph shears.Graph
---@return shears.Graph
return function(graph)
  local is_constant = find_constant_nodes(graph)
  graph:drop_unused(function(node)
    return not is_constant[node]
  end)
  graph.value_count = 0
  for _, node in ipairs(graph.nodes) do
    for _, value in ipairs(symbols.collect_values(node.results)) do
      value.name = graph:new_value().name
    end
  end
  return graph
end
