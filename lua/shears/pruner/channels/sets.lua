-- Finds the sets of coupled channels that a Pruner's targets allow it to mask.
local find_groups = require "shears.shrink.groups"

---The channels of one group that the Pruner may mask.
---@class shears.ChannelSet
---@field name string
---@field producers shears.shrink.SlotUsage[]
---@field partitions integer[][] the channels, in partitions that must lose equal fractions
---@field count integer the number of channels
---@field span integer features per channel; an attention head has several
---@field sizes table<integer, number> by root: its features, relative to the mean of the set
---@field owners table<integer, shears.shrink.SlotUsage[]> by root: the producers that compute it
---@field is_uninformative boolean? its scores are only magnitudes; see `shears.Scores`
---@field batches shears.ChannelBatch[] in removal order
---@field removed_count integer the number of batches to remove
---@field max_removed_count integer the later batches hold the last channel of a producer
---@field min_removed_count integer the number of batches that are already masked

---Returns for each channel a key of the blocks that contain it, and its minimum position count over all axes.
---@param graph shears.shrink.DependencyGraph
---@return table<integer, string> blocks by root
---@return table<integer, integer> spans by root, only for channels that some weight reads
local function index_channels(graph)
  local units, blocks, spans = graph.units, {}, {}
  for index, balance in ipairs(graph.balances) do
    for block_index, block in ipairs(balance.blocks) do
      for _, unit in ipairs(block) do
        local root = units:find_root(unit)
        blocks[root] = ("%s %d.%d"):format(blocks[root] or "", index, block_index)
      end
    end
  end
  local function update_spans(axis, may_add)
    local counts = {}
    for _, unit in ipairs(axis) do
      counts[units:find_root(unit)] = (counts[units:find_root(unit)] or 0) + 1
    end
    for root, count in pairs(counts) do
      if may_add or spans[root] then
        spans[root] = math.min(spans[root] or count, count)
      end
    end
  end
  for _, reader in ipairs(graph.readers) do
    update_spans(reader.axis, true)
  end
  for _, usage in ipairs(graph.usages) do
    update_spans(usage.axes[usage.output_dim] or {}, false)
  end
  return blocks, spans
end

---Sets `sizes` and `owners`. The sizes differ where normalization groups straddle a concatenation.
---@param units shears.shrink.UnionFind
---@param set shears.ChannelSet
local function measure_channels(units, set)
  local sizes, total = {}, 0
  set.sizes, set.owners = {}, {}
  for _, usage in ipairs(set.producers) do
    local counts = {}
    for _, unit in ipairs(usage.axes[usage.output_dim]) do
      local root = units:find_root(unit)
      counts[root] = (counts[root] or 0) + 1
    end
    for root, count in pairs(counts) do
      sizes[root], set.owners[root] = math.max(sizes[root] or 0, count), set.owners[root] or {}
      table.insert(set.owners[root], usage)
    end
  end
  for _, partition in ipairs(set.partitions) do
    for _, channel in ipairs(partition) do
      set.sizes[channel], total = sizes[channel], total + sizes[channel]
    end
  end
  for channel, size in pairs(set.sizes) do
    set.sizes[channel] = size * set.count / total
  end
end

---Returns the maskable sets of the targets, and a reason for each of their groups that cannot be masked.
---@param graph shears.shrink.DependencyGraph
---@param targets table<shears.Slot, shears.Target>
---@return shears.ChannelSet[] sets
---@return {name: string, reason: string}[] rejections
return function(graph, targets)
  local blocks, spans = index_channels(graph)
  local sets, rejections = {}, {}
  for _, group in ipairs(find_groups(graph)) do
    local target_name, non_target_name, reason
    for _, usage in ipairs(group.producers) do
      target_name = target_name or (targets[usage.slot] and usage.name)
      non_target_name = non_target_name or (not targets[usage.slot] and usage.name) or nil
    end
    local set, partitions = { name = group.name, producers = group.producers, partitions = {}, count = 0 }, {}
    for _, channel in ipairs(group.channels) do
      local key = blocks[channel] or ""
      reason = reason or graph.units.reasons[channel]
      if graph.units:is_removable(channel) and spans[channel] then
        if not partitions[key] then
          partitions[key] = {}
          table.insert(set.partitions, partitions[key])
        end
        table.insert(partitions[key], channel)
        set.count, set.span = set.count + 1, set.span or spans[channel]
      end
    end
    if target_name and set.count == 0 then
      rejections[#rejections + 1] = { name = target_name, reason = reason or "no weight reads them" }
    elseif target_name and non_target_name then
      reason = "they are coupled to the outputs of " .. non_target_name .. ", which is not in the same group"
      rejections[#rejections + 1] = { name = target_name, reason = reason }
    elseif target_name then
      measure_channels(graph.units, set)
      sets[#sets + 1] = set
    end
  end
  return sets, rejections
end
