-- Every kind of node, by the name that it has in a file.

local maps = require "shears.base.maps"

--- How one type of object is flattened and rebuilt.
---@class shears.NodeType
---@field fields table<string, string> those in a file, with their types: "string", "integer", "boolean", "value",
--- or kinds of node joined by "|"; then "[]" for an array, and "?" if it may be missing
---@field read (fun(flattener: shears.Flattener, node: shears.ObjectNode, object: any))? sets the node's fields
---@field create fun(builder: shears.Rebuilder, node: shears.ObjectNode): any an empty object
---@field attach (fun(builder: shears.Rebuilder, node: shears.ObjectNode, object: any))? runs while all tables are empty
---@field fill (fun(builder: shears.Rebuilder, node: shears.ObjectNode, object: any))? replaces the object's contents
---@field is_code boolean? resuming does not modify such an object

---@type table<string, shears.NodeType>
local node_types = maps.union {
  (require "shears.serialize.functions"),
  (require "shears.serialize.modules"),
  (require "shears.serialize.tables"),
  (require "shears.serialize.tensors"),
}

return node_types
