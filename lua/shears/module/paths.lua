-- Weak maps from a module or a slot to its parent and name, used to build dotted paths for error messages.
local core = require "shears.core"
local errors = require "shears.base.errors"

local paths = {}

---The limit on nested modules, and on nested module calls.
local MAX_DEPTH <const> = 1000

---A longer path is truncated to this many trailing names.
local MAX_PATH_LENGTH <const> = 50

local parents = setmetatable({}, { __mode = "kv" })
local names = setmetatable({}, { __mode = "k" })

---Records that `member` is `parent[name]`. A member with several parents keeps the first.
---@param member shears.Module|shears.Slot
---@param parent shears.Module|shears.Slot
---@param name string
function paths.set_parent(member, parent, name)
  if not parents[member] then
    parents[member], names[member] = parent, name
  end
end

---@param member shears.Module|shears.Slot
---@param parent shears.Module|shears.Slot
function paths.clear_parent(member, parent)
  if parents[member] == parent then
    parents[member], names[member] = nil, nil
  end
end

---Joins two parts of a dotted name, of which the first may be empty.
---@param prefix string
---@param name string
---@return string
function paths.join(prefix, name)
  return prefix == "" and name or prefix .. "." .. name
end

---The dotted name from the outermost module, which itself has the name "".
---@param member shears.Module|shears.Slot
---@return string
function paths.get_path(member)
  local path, visited = "", {}
  for _ = 1, MAX_PATH_LENGTH do
    if not parents[member] or visited[member] then
      break
    end
    visited[member] = true
    path = path == "" and names[member] or names[member] .. "." .. path
    member = parents[member]
  end
  return path
end

---The path of a module, or the name of its class if it is outermost.
---@param module shears.Module
---@return string
function paths.describe(module)
  local path = paths.get_path(module)
  return path ~= "" and path or core.get_record(module).class.class_name
end

---Raises an error if `depth` exceeds MAX_DEPTH. The root module has depth 1.
---@param module shears.Module
---@param depth integer
function paths.check_depth(module, depth)
  if depth > MAX_DEPTH then
    errors.fail("%s: expected at most %d levels of modules inside each other", module.class_name, MAX_DEPTH)
  end
end

return paths
