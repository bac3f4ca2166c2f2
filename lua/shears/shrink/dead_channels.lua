-- Computes the removable channels as a fixed point: marks all unpinned channels, then unmarks each one that a
-- live consumer reads. Channels that only feed each other are therefore removed together.
local class = require "shears.base.class"
local linear_conv = require "shears.shrink.rules.linear_conv"

---@class shears.shrink.DeadChannels: shears.Object
---@field deps shears.shrink.DependencyGraph
---@field removed table<integer, boolean> by root
---@field reasons table<integer, string> by root: why the unit was unmarked
---@field is_needed table<integer, boolean> by root: unmarked because a reader depends on it
---@field has_converged boolean
---@overload fun(deps: shears.shrink.DependencyGraph, groups: shears.shrink.Group[]): shears.shrink.DeadChannels
local DeadChannels = class.Object:extend "shrink.DeadChannels"

---@param unit integer
---@return boolean
function DeadChannels:is_removed(unit)
  return self.removed[self.deps.units:find_root(unit)] == true
end

---Returns the 0-based positions of `axis` that are not removed.
---@param axis integer[]
---@return integer[]
function DeadChannels:get_kept_positions(axis)
  return self.deps.units:find_kept_positions(axis, self.removed)
end

---@param block integer[]
---@return integer
function DeadChannels:count_removed(block)
  return #block - #self:get_kept_positions(block)
end

---@param unit integer
---@param reason string
---@private
function DeadChannels:unmark(unit, reason)
  local root = self.deps.units:find_root(unit)
  self.removed[root], self.reasons[root], self.has_converged = nil, reason, false
end

---@param reader shears.shrink.Reader
---@private
function DeadChannels:unmark_live_inputs(reader)
  local connectivity, is_row_kept = reader.connectivity, {}
  for row = 1, #connectivity * connectivity.shape[2] do
    is_row_kept[row] = reader.rows and self:is_removed(reader.rows[row]) and 0 or 1
  end
  local use_counts = linear_conv.multiply_vector(connectivity:transpose(2, 3), is_row_kept):tolist()
  local varying_reason = ("they still vary with the input where %s reads them"):format(reader.name)
  for position, unit in ipairs(reader.axis) do
    local constant = reader.axis.constants[position]
    local is_foldable = constant == 0 or (constant and reader.bias)
    if self:is_removed(unit) and use_counts[position] > 0 and not is_foldable then
      local template = "they are constant, but that cannot be folded into %s: %s"
      self:unmark(unit, constant and template:format(reader.name, reader.unfoldable_reason) or varying_reason)
      self.is_needed[self.deps.units:find_root(unit)] = not constant
    end
  end
end

---Unmarks the last channels of `block` until at most `max_count` are removed.
---@param block integer[]
---@param max_count integer
---@param reason string
---@private
function DeadChannels:limit_removals(block, max_count, reason)
  local count = self:count_removed(block)
  for position = #block, 1, -1 do
    if count > max_count and self:is_removed(block[position]) then
      self:unmark(block[position], reason)
      count = self:count_removed(block)
    end
  end
end

---@private
function DeadChannels:keep_shapes_valid()
  for _, balance in ipairs(self.deps.balances) do
    local max_count = math.maxinteger
    for _, block in ipairs(balance.blocks) do
      max_count = math.min(max_count, self:count_removed(block))
    end
    for _, block in ipairs(balance.blocks) do
      self:limit_removals(block, max_count, balance.reason)
    end
  end
  if not self.has_converged then
    return
  end
  for _, usage in ipairs(self.deps.usages) do
    for dim = 1, #usage.info.shape do
      local axis = usage.axes[dim] or {}
      self:limit_removals(axis, #axis - 1, ("%s would be left empty"):format(usage.name))
    end
  end
end

---@param deps shears.shrink.DependencyGraph
---@param groups shears.shrink.Group[] the groups that may lose channels
function DeadChannels:init(deps, groups)
  self.deps, self.removed, self.reasons, self.is_needed = deps, {}, {}, {}
  for _, group in ipairs(groups) do
    for _, channel in ipairs(group.channels) do
      if deps.units:is_removable(channel) then
        self.removed[channel] = true
      end
    end
  end
  repeat
    self.has_converged = true
    for index = #deps.readers, 1, -1 do
      self:unmark_live_inputs(deps.readers[index])
    end
    if self.has_converged then
      self:keep_shapes_valid()
    end
  until self.has_converged
end

---Computes the amount to add to each bias in order to fold the removed constant channels.
---@return table<shears.shrink.SlotUsage, shears.Tensor>
function DeadChannels:compute_bias_updates()
  local updates = {}
  for _, reader in ipairs(self.deps.readers) do
    local values, has_nonzero = {}, false
    for position, unit in ipairs(reader.axis) do
      values[position] = self:is_removed(unit) and reader.axis.constants[position] or 0
      has_nonzero = has_nonzero or values[position] ~= 0
    end
    if has_nonzero and reader.bias then
      updates[reader.bias] = updates[reader.bias] or linear_conv.multiply_vector(reader.gains, values)
    end
  end
  return updates
end

---@param info shears.shrink.TensorInfo
---@param dim integer
---@return integer
function DeadChannels:get_new_size(info, dim)
  return info.axes[dim] and #self:get_kept_positions(info.axes[dim]) or info.shape[dim]
end

---@param ctx shears.shrink.RuleContext a depthwise convolution
---@return integer
function DeadChannels:get_new_group_count(ctx)
  return ctx.args.groups * self:get_new_size(ctx.args.weight, 1) // ctx.args.weight.shape[1]
end

---Returns the kept positions of each of `axes` that loses one.
---@param axes table<integer, integer[]>
---@return table<integer, shears.Tensor>
function DeadChannels:get_kept_indices(axes)
  return self.deps.units:find_kept_indices(axes, self.removed)
end

---Whether the removal changes a statistic over channels, and therefore the outputs.
---@return boolean
function DeadChannels:is_approximate()
  for root in pairs(self.removed) do
    if self.deps.units.is_approximate[root] then
      return true
    end
  end
  return false
end

return DeadChannels
