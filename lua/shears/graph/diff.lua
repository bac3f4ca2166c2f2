-- Compares two traces of one model.
local core = require "shears.core"
local symbols = require "shears.graph.symbols"

---A scalar argument that differs between the graphs.
---@class shears.graph.Difference
---@field owner table in the first graph
---@field key any
---@field other any the value in the second graph
---@field node shears.graph.Node?
---@field term any the symbolic replacement, set by `dynamic_shapes`

---@param value any
---@return boolean
local function is_scalar(value)
  return type(value) == "number" or type(value) == "boolean" or type(value) == "string"
end

---@param a any
---@param b any
---@return boolean
local function is_same(a, b)
  if rawequal(a, b) or (a ~= a and b ~= b) then
    return true
  elseif core.is_tensor(a) and core.is_tensor(b) then
    return symbols.are_tensors_same(a, b)
  elseif not symbols.is_term(a) or getmetatable(a) ~= getmetatable(b) then
    return false
  end
  return a.name == b.name and a.path == b.path and a.base == b.base
end

---@param first table
---@param second table
---@param node shears.graph.Node?
---@param differences shears.graph.Difference[]
---@return boolean matches true if only scalar values differ
local function compare_tables(first, second, node, differences)
  local keys = symbols.list_keys(first)
  if #keys ~= #symbols.list_keys(second) then
    return false
  end
  for _, key in ipairs(keys) do
    local a, b = first[key], second[key]
    local a_children, b_children = symbols.get_children(a), symbols.get_children(b)
    if a_children and b_children then
      if not compare_tables(a_children, b_children, node, differences) then
        return false
      end
    elseif not is_same(a, b) then
      if not (is_scalar(a) and is_scalar(b)) or key == "n" and node and node.kind ~= "operator" then
        return false
      end
      differences[#differences + 1] = { owner = first, key = key, other = b, node = node }
    end
  end
  return true
end

---@param a shears.graph.Node
---@param b shears.graph.Node
---@param differences shears.graph.Difference[]
---@return boolean
local function compare_nodes(a, b, differences)
  for _, field in ipairs { "kind", "name", "module", "key", "callee", "no_grad" } do
    if not is_same(a[field], b[field]) then
      return false
    end
  end
  return compare_tables(a.results, b.results, a, {})
    and compare_tables(a.arguments, b.arguments, a, differences)
end

---@param first shears.Graph
---@param second shears.Graph
---@return shears.graph.Difference[]? differences nil if the graphs differ in structure
---@return shears.graph.Node? node the first node that differs in structure
return function(first, second)
  local differences = {}
  for position = 1, math.max(#first.nodes, #second.nodes) do
    local a, b = first.nodes[position], second.nodes[position]
    if not (a and b and compare_nodes(a, b, differences)) then
      return nil, a or b
    end
  end
  if not compare_tables(first.results, second.results, nil, differences) then
    return nil, first.nodes[#first.nodes]
  end
  return differences, nil
end
