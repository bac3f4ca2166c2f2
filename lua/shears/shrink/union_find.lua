-- Disjoint sets of coupled positions. A unit is an integer that identifies one position along one dimension
-- of a tensor; units with the same root can only be removed together.
local class = require "shears.base.class"
local core = require "shears.core"

---The unit at each position of one dimension of a tensor.
---@class shears.shrink.Axis
---@field [integer] integer
---@field constants table<integer, number> the value of all elements at a position, for any model input
---@field reshape_choice shears.shrink.ReshapeChoice? set by a reshape that split the channels

---The result dimension that a reshape maps the channels to.
---@class shears.shrink.ReshapeChoice
---@field node shears.graph.Node
---@field dim integer
---@field is_rewritable boolean the reshape is in a graph or in an imported forward, so any of its sizes can change
---@field span integer the number of channels at each position of `dim`

---@class shears.shrink.UnionFind: shears.Object
---@field parents integer[]
---@field reasons table<integer, string> by root: why the unit is pinned
---@field is_output table<integer, boolean> by root: the unit is an output channel of a weight
---@field is_approximate table<integer, boolean> by root: removing the unit changes a statistic of other channels
---@overload fun(): shears.shrink.UnionFind
local UnionFind = class.Object:extend "shrink.UnionFind"

function UnionFind:init()
  self.parents, self.reasons, self.is_output, self.is_approximate = {}, {}, {}, {}
end

---Creates an axis of new, consecutive units.
---@param size integer
---@param constants table<integer, number>?
---@return shears.shrink.Axis
function UnionFind:create_axis(size, constants)
  local axis, parents = { constants = constants or {} }, self.parents
  for position = 1, size do
    axis[position] = #parents + 1
    parents[#parents + 1] = axis[position]
  end
  return axis
end

---@param unit integer
---@return integer
function UnionFind:find_root(unit)
  local parents = self.parents
  while parents[unit] ~= unit do
    parents[unit] = parents[parents[unit]]
    unit = parents[unit]
  end
  return unit
end

---@param a integer
---@param b integer
function UnionFind:join(a, b)
  a, b = self:find_root(a), self:find_root(b)
  local first, second = math.min(a, b), math.max(a, b)
  self.parents[second] = first
  self.reasons[first] = self.reasons[first] or self.reasons[second]
  self.is_output[first] = self.is_output[first] or self.is_output[second]
  self.is_approximate[first] = self.is_approximate[first] or self.is_approximate[second]
end

---Marks the units of `axis` as not removable. An earlier reason takes precedence.
---@param axis integer[]?
---@param reason string
function UnionFind:pin(axis, reason)
  for _, unit in ipairs(axis or {}) do
    local root = self:find_root(unit)
    self.reasons[root] = self.reasons[root] or reason
  end
end

---Whether `unit` is an output channel and is not pinned so far.
---@param unit integer
---@return boolean
function UnionFind:is_removable(unit)
  local root = self:find_root(unit)
  return self.is_output[root] == true and not self.reasons[root]
end

---Returns the 0-based positions of `axis` whose root is not in `is_removed`.
---@param axis integer[]
---@param is_removed table<integer, boolean>
---@return integer[]
function UnionFind:find_kept_positions(axis, is_removed)
  local positions = {}
  for position, unit in ipairs(axis) do
    if not is_removed[self:find_root(unit)] then
      positions[#positions + 1] = position - 1
    end
  end
  return positions
end

---Like `find_kept_positions`, as a tensor for each of `axes` that loses a position.
---@param axes table<integer, integer[]>
---@param is_removed table<integer, boolean>
---@return table<integer, shears.Tensor>
function UnionFind:find_kept_indices(axes, is_removed)
  local indices = {}
  for dim, axis in pairs(axes) do
    local positions = self:find_kept_positions(axis, is_removed)
    if #positions < #axis then
      indices[dim] = core.from_list(positions, "int64")
    end
  end
  return indices
end

return UnionFind
