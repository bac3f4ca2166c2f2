-- Derives module paths from ONNX names, as close as possible to those in the source program.
local Module = require "shears.module"
local maps = require "shears.base.maps"
local members = require "shears.module.members"

local naming = {}

---A container of submodules and slots, without a forward.
local Scope = Module:extend "Scope"

---Suffixes that exporters append to a name.
local EXPORTER_SUFFIXES = maps.word_set "ReadVariableOp Cast MatMul BiasAdd Conv2D resource"
local RESERVED_NAMES =
  { training = true, parametrizations = true, onnx_interface = true, source_names = true }
---Suffixes of the constants that accompany a parameter, as in `weight_scale` and `weight_zero_point`.
local DERIVED_SUFFIXES = maps.word_set "scale scales point mask"
local MAX_PARTS = 32

---@param name string
---@return string[]
local function split_name(name)
  local parts, previous = {}, nil
  for segment in name:gsub(":%d+$", ""):gmatch "[^/]+" do
    -- PyTorch writes the path of a container's child as "/layer1/layer1.0".
    local has_prefix = previous and segment:sub(1, #previous + 1) == previous .. "."
    local relative = has_prefix and segment:sub(#previous + 2) or segment
    for part in relative:gmatch "[^.]+" do
      parts[math.min(#parts + 1, MAX_PARTS)] = part:gsub("[^%w_]+", "_")
    end
    previous = segment
  end
  while #parts > 1 and EXPORTER_SUFFIXES[parts[#parts]] do
    parts[#parts] = nil
  end
  return parts
end

---Whether `name` ends like the name of a trained parameter.
---@param name string
---@return boolean
function naming.is_parameter(name)
  local last = table.remove(split_name(name)) or ""
  if DERIVED_SUFFIXES[last:match "_(%l+)$"] then
    return false
  end
  return (last:find "^weight" or last:find "^bias" or last:find "kernel$") ~= nil
    or last == "gamma"
    or last == "beta"
end

---@param name string?
---@return boolean
local function is_generated(name)
  return name == nil or (name:find "^onnx::" or name:find "^[%d_]*$" or name:find "^val_%d+$") ~= nil
end

---Returns the module path for a layer.
---@param tensor_names string[] of its weight and other tensors
---@param node_name string?
---@param op_type string
---@return string[]
function naming.get_layer_path(tensor_names, node_name, op_type)
  for _, name in ipairs(tensor_names) do
    local parts = split_name(name)
    if #parts > 1 and naming.is_parameter(name) then
      return { table.unpack(parts, 1, #parts - 1) }
    end
  end
  local scope = node_name and node_name:match "^/(.+)/[^/]+$"
  local weight_name = not is_generated(tensor_names[1]) and tensor_names[1]:gsub("[._][WB]$", "")
  local parts = split_name(scope or weight_name or "")
  return parts[1] and parts or { op_type:lower() }
end

---Returns the module path for a constant.
---@param name string?
---@return string[]
function naming.get_slot_path(name)
  local parts = split_name(not is_generated(name) and name or "")
  return parts[1] and parts or { "constant" }
end

---Allocates unique member paths under one root module.
---@class shears.onnx.Namespace
---@field root shears.Module
---@field counts table<shears.Module, table<string, integer>> the next suffix to try, by parent and name
local Namespace = {}
Namespace.__index = Namespace

---@param root shears.Module
---@return shears.onnx.Namespace
function naming.create_namespace(root)
  return setmetatable({ root = root, counts = {} }, Namespace)
end

---Returns the first of `name`, `name_2`, ... that is unused in `parent` or, with `accepts_scope`, is a Scope.
---@param parent shears.Module
---@param name string
---@param accepts_scope boolean
---@return string
function Namespace:find_unused_key(parent, name, accepts_scope)
  self.counts[parent] = self.counts[parent] or {}
  local counts, search_key = self.counts[parent], accepts_scope and name .. "." or name
  while true do
    local count = counts[search_key] or 1
    local candidate = count == 1 and name or ("%s_%d"):format(name, count)
    local member = members.get(parent, candidate)
    local is_scope = getmetatable(member) == "shears.Module" and member.class == Scope
    local is_free = not member and parent[candidate] == nil and not RESERVED_NAMES[candidate]
    if is_free or (accepts_scope and is_scope) then
      return candidate
    end
    counts[search_key] = count + 1
  end
end

---Creates the scopes along `parts`, and finds an unused key for the last part.
---@param parts string[]
---@return shears.Module parent
---@return string key
---@return string path of the parent
function Namespace:reserve(parts)
  local parent, path = self.root, {}
  for index = 1, #parts - 1 do
    path[index] = self:find_unused_key(parent, parts[index], true)
    if not parent[path[index]] then
      parent[path[index]] = Scope()
    end
    parent = parent[path[index]]
  end
  return parent, self:find_unused_key(parent, parts[#parts], false), table.concat(path, ".")
end

return naming
