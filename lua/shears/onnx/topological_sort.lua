-- Finds the nodes of an ONNX graph that given outputs depend on, in topological order.
local arrays = require "shears.base.arrays"
local fail = require("shears.base.errors").fail

local topological_sort = {}

---@param graph table a GraphProto
---@return string[] names
function topological_sort.get_outputs(graph)
  return arrays.map(graph.output, function(output)
    return output.name or ""
  end)
end

---@param graph table a GraphProto
---@return table<string, boolean>
local function get_defined_names(graph)
  local defined = {}
  for _, list in ipairs { graph.initializer, graph.input } do
    for _, entry in ipairs(list) do
      defined[entry.name or ""] = true
    end
  end
  for _, node in ipairs(graph.node) do
    arrays.to_set(node.output, defined)
  end
  return defined
end

---Returns the names of a node's inputs, followed by those that its subgraphs capture.
---@param node table
---@return string[]
local function get_inputs(node)
  return topological_sort.get_captured(node, arrays.extend({}, node.input))
end

---Returns the names that a node's subgraphs read from enclosing scopes.
---@param node table
---@param names string[]? to append to
---@return string[]
function topological_sort.get_captured(node, names)
  names = names or {}
  for _, attribute in ipairs(node.attribute) do
    local graph = attribute.g
    if graph then
      local defined = get_defined_names(graph)
      for _, inner in ipairs(graph.node) do
        for _, name in ipairs(get_inputs(inner)) do
          if not defined[name] then
            table.insert(names, name)
          end
        end
      end
      for _, output in ipairs(graph.output) do
        if not defined[output.name] then
          names[#names + 1] = output.name
        end
      end
    end
  end
  return names
end

---Depth-first search with an explicit stack, since a chain of nodes can have any length.
---@param file_order table[]
---@param reads table<table, string[]> the input names of each required node
---@param producers table<string, table>
---@return table[]
local function sort_nodes(file_order, reads, producers)
  local nodes, stack, cursors, is_sorted = {}, {}, {}, {}
  for _, start in ipairs(file_order) do
    if reads[start] and not is_sorted[start] then
      stack[1] = start
    end
    while stack[1] do
      local node = stack[#stack]
      cursors[node] = (cursors[node] or 0) + 1
      local name = reads[node][cursors[node]]
      local producer = producers[name]
      if not name then
        nodes[#nodes + 1], is_sorted[node] = table.remove(stack), true
      elseif producer and not cursors[producer] then
        stack[#stack + 1] = producer
      elseif producer and not is_sorted[producer] then
        fail("the value %q depends on itself", name)
      end
    end
  end
  return nodes
end

---@param graph table a GraphProto
---@param outputs string[]
---@return table[] nodes in the file's order, where dependencies allow
---@return table<string, boolean> used the names that `nodes` and `outputs` refer to
function topological_sort.sort(graph, outputs)
  local producers, used, reads = {}, {}, {}
  for _, node in ipairs(graph.node) do
    for _, name in ipairs(node.output) do
      if producers[name] and name ~= "" then
        fail("duplicate node output %q", name)
      end
      producers[name] = node
    end
  end
  producers[""] = nil

  local pending = arrays.extend({}, outputs)
  while pending[1] do
    local name = table.remove(pending)
    local node = producers[name]
    used[name] = true
    if node and not reads[node] then
      reads[node] = get_inputs(node)
      arrays.extend(pending, reads[node])
    end
  end
  used[""] = nil
  return sort_nodes(graph.node, reads, producers), used
end

return topological_sort
