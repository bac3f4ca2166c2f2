-- The serializer, which copies, saves, loads and resumes.
--
-- `flatten` turns a value into a graph of nodes, one for each object, which keeps sharing and cycles. `rebuild` turns
-- a graph into a value. A copy is both in sequence; a checkpoint is the graph in a file.
local flatten = require "shears.serialize.flatten"
local rebuild = require "shears.serialize.rebuild"

local serialize = {}

--- A node's other fields are values, or arrays of values. A value is a boolean, a number, a string or a node.
---@class shears.ObjectNode
---@field kind string
---@field [string] any

---@class shears.ObjectGraph
---@field nodes shears.ObjectNode[]
---@field root any a value
---@field arrays table<string, shears.Tensor> the elements that tensor nodes refer to by name
---@field objects table<shears.ObjectNode, any>? the source object of each node
---@field shared table<shears.ObjectNode, any>? the objects that a copy shares with its source
---@field warnings string[]?

--- A copy that shares no state with `value`. Classes, metatables, globals and the library are not copied.
---@generic T
---@param value T
---@return T
function serialize.deepcopy(value)
  local graph = flatten(value, "deepcopy", true)
  return rebuild(graph, { kept = graph.shared })
end

return serialize
