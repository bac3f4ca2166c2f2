-- Matches the nodes of a saved graph with those of live objects, so that rebuilding the graph restores those
-- objects in place. Two nodes match if they have the same description and the same path.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local node_types = require "shears.serialize.node_types"

---@class shears.Matching
---@field saved shears.ObjectGraph
---@field live shears.Flattener
---@field matches table<shears.ObjectNode, shears.ObjectNode> of saved nodes
---@field is_claimed table<shears.ObjectNode, boolean> the live nodes that are matched, or must not be
---@field queue shears.ObjectNode[]
---@field originals table<shears.ObjectNode, boolean>? of all slots on both sides, if the structure may differ

local restore_in_place = {}

---@param graph shears.ObjectGraph
---@param node shears.ObjectNode
---@return string
local function describe_tensor(graph, node)
  local array = graph.arrays[node.array] or errors.fail("the array '%s' is missing", node.array)
  return ("a %s tensor of shape [%s]"):format(array.dtype, table.concat(node.shape or array.shape, ", "))
end

---@param node shears.ObjectNode
---@return string
local function describe_module(node)
  local names = node.names and #node.names > 0 and " with " .. table.concat(node.names, ", ") or ""
  return "a " .. node.class.name:match "[^.:]*$" .. names
end

--- A description that is equal for two nodes if one's object can be filled from the other.
---@param graph shears.ObjectGraph
---@param node any
---@return string
local function describe(graph, node)
  if type(node) ~= "table" then
    return errors.describe(node)
  elseif node.kind == "tensor" then
    return describe_tensor(graph, node)
  elseif node.kind == "module" then
    return describe_module(node)
  elseif node.kind == "slot" then
    local description = "a slot with %d original(s), %d link(s) and %s quantizer"
    return description:format(#node.originals, #(node.links or {}), node.quantizer and "a" or "no")
  elseif node.kind == "table" and node.metatable and node.metatable.name then
    return "an object of class " .. node.metatable.name
  end
  return node.name or ("a " .. node.kind)
end

--- A live tensor takes saved elements only if it is a leaf with elements of its own, or a parameter.
---@param matching shears.Matching
---@param node shears.ObjectNode
---@return boolean
local function is_refillable(matching, node)
  if node.kind ~= "tensor" then
    return node.kind ~= "plan"
  end
  local tensor = matching.live.objects[node]
  return node.is_parameter or tensor.is_leaf and not node.shape and not core.is_read_only(tensor)
end

--- Whether a module or a slot can be given another's members or parts.
---@param saved shears.ObjectNode
---@param live shears.ObjectNode
---@return boolean
local function can_restructure(saved, live)
  return saved.kind == live.kind
    and (saved.kind == "slot" or saved.kind == "module" and saved.class.name == live.class.name)
end

---@param matching shears.Matching
---@param saved any
---@param live any
---@param must_match boolean? whether a difference is an error; if not, the saved value replaces the live one
---@param field string? of the node that holds them
local function match_nodes(matching, saved, live, must_match, field)
  local originals = matching.originals
  if type(saved) ~= "table" or type(live) ~= "table" or matching.matches[saved] == live then
    return
  elseif originals and field ~= "originals" and (originals[saved] or originals[live]) then
    return -- its index in an optimizer's list may have changed
  end
  local is_free = not matching.matches[saved] and not matching.is_claimed[live]
  local saved_text, live_text = describe(matching.saved, saved), describe(matching.live, live)
  if
    is_free
    and (saved_text == live_text and saved.kind == live.kind or originals and can_restructure(saved, live))
  then
    if is_refillable(matching, live) then
      matching.matches[saved], matching.is_claimed[live] = live, true
      table.insert(matching.queue, saved)
    end
  elseif must_match or live.is_parameter and not originals then
    local difference = saved_text == live_text and "is aliased differently"
      or ("is %s, but was %s"):format(live_text, saved_text)
    errors.fail(
      "checkpoint does not match this run: %s %s",
      matching.live:format_path(live):gsub("^value%.", ""),
      difference
    )
  end
end

---@param matching shears.Matching
---@param saved shears.ObjectNode
---@param live shears.ObjectNode
---@param must_match boolean
local function match_by_key(matching, saved, live, must_match)
  local live_values = {}
  for index, key in ipairs(live.keys or {}) do
    live_values[key] = live.values[index]
  end
  for index, key in ipairs(saved.keys or {}) do
    match_nodes(matching, (saved.values or {})[index], live_values[matching.matches[key] or key], must_match)
  end
end

---@param module shears.ObjectNode
---@param names string[]
---@return table<integer, shears.ObjectNode>
local function select_members(module, names)
  local by_name, members = {}, {}
  for index, name in ipairs(module.names or {}) do
    by_name[name] = module.members[index]
  end
  for index, name in ipairs(names) do
    members[index] = by_name[name]
  end
  return members
end

local STRUCTURE = { members = true, links = true, quantizer = true }

---@param matching shears.Matching
---@param saved shears.ObjectNode
local function match_fields(matching, saved)
  local live = matching.matches[saved]
  for _, field in ipairs(maps.sorted_keys(node_types[saved.kind].fields)) do
    local part, live_part = saved[field], live[field]
    if field == "members" then
      live_part = select_members(live, saved.names or {})
    end
    if type(part) == "table" and live_part and field ~= "keys" and field ~= "values" then
      local must_match = STRUCTURE[field] and not matching.originals
      for index, value in ipairs(part.kind and { part } or part) do
        match_nodes(matching, value, part.kind and live_part or live_part[index], must_match, field)
      end
    end
  end
  match_by_key(matching, saved, live, saved == matching.saved.root)
end

--- An order-independent hash of the descriptions of a graph's modules, slots and parameters.
---@param graph shears.Flattener
---@return integer
function restore_in_place.hash_structure(graph)
  local sum = 0
  for _, node in ipairs(graph.nodes) do
    if node.kind == "module" or node.kind == "slot" or node.is_parameter then
      local description, hash = describe(graph, node), 0xcbf29ce484222325
      for position = 1, #description do
        hash = (hash ~ description:byte(position)) * 0x100000001b3
      end
      sum = sum + hash
    end
  end
  return sum
end

---@param graphs shears.ObjectGraph[]
---@return table<shears.ObjectNode, boolean>
local function collect_originals(graphs)
  local originals = {}
  for _, graph in ipairs(graphs) do
    for _, node in ipairs(graph.nodes) do
      arrays.to_set(node.originals or {}, originals)
    end
  end
  return originals
end

--- The argument of `rebuild` that restores the objects of `live`, except functions, classes and metatables.
--- Raises, having changed nothing, unless the root's fields, the modules and the parameters match.
---@param saved shears.ObjectGraph
---@param live shears.Flattener
---@param may_differ boolean the modules then get the saved members, links and shapes
---@return {kept: table<shears.ObjectNode, any>, reused: table<shears.ObjectNode, any>}
function restore_in_place.match_objects(saved, live, may_differ)
  local matching = { saved = saved, live = live, matches = {}, is_claimed = {}, queue = {} }
  matching.originals = may_differ and collect_originals { saved, live } or nil
  for _, node in ipairs(live.nodes) do
    matching.is_claimed[node.mask or false] = true -- the bits of a mask are never written to
  end
  local is_metatable = {}
  for _, node in ipairs(saved.nodes) do
    is_metatable[node.metatable or false] = true
  end
  match_nodes(matching, saved.root, live.root, true)
  local existing = { kept = {}, reused = {} }
  for _, node in ipairs(matching.queue) do
    local is_code = node_types[node.kind].is_code or is_metatable[node]
    existing[is_code and "kept" or "reused"][node] = live.objects[matching.matches[node]]
    if not is_code then
      match_fields(matching, node)
    end
  end
  return existing
end

return restore_in_place
