-- Selects the channels of a set to remove, in batches of ascending score.
local arrays = require "shears.base.arrays"

local removal_order = {}

---The smallest set of channels that can be removed together.
---@alias shears.ChannelBatch {channels: integer[], score: number, size: number}

---@param a integer
---@param b integer
---@return integer
local function compute_gcd(a, b)
  return b == 0 and a or compute_gcd(b, a % b)
end

---Moves to the end the best batch of each producer, which must stay so that the producer is not left empty.
---@param set shears.ChannelSet
local function reserve_last_batches(set)
  local has_channel, removable, reserved = {}, {}, {}
  for index = #set.batches, 1, -1 do
    local batch, is_reserved = set.batches[index], false
    for _, channel in ipairs(batch.channels) do
      for _, usage in ipairs(set.owners[channel]) do
        is_reserved, has_channel[usage] = is_reserved or not has_channel[usage], true
      end
    end
    table.insert(is_reserved and index > set.min_removed_count and reserved or removable, batch)
  end
  set.batches, set.max_removed_count = {}, math.min(#removable, #set.batches - 1)
  for _, batches in ipairs { removable, reserved } do
    for index = #batches, 1, -1 do
      table.insert(set.batches, batches[index])
    end
  end
end

---Reorders sorted channels so that every prefix has about the same fraction of those of each combination of
---producers. Otherwise one of two concatenated layers could lose nearly all, and the other none.
---@param set shears.ChannelSet
---@param partition integer[]
---@param is_removed table<integer, boolean> these stay first
local function interleave_producers(set, partition, is_removed)
  local keys, counts, ranks, positions = {}, {}, {}, {}
  for position, channel in ipairs(partition) do
    local key = table.concat(arrays.pluck(set.owners[channel], "name"), " ")
    counts[key] = (counts[key] or 0) + 1
    keys[channel], ranks[channel], positions[channel] = key, counts[key], position
  end
  for channel, rank in pairs(ranks) do
    ranks[channel] = is_removed[channel] and 0 or (rank - 0.5) / counts[keys[channel]]
  end
  table.sort(partition, function(a, b)
    return ranks[a] < ranks[b] or (ranks[a] == ranks[b] and positions[a] < positions[b])
  end)
end

---Sorts a set's channels into batches, each of which has the same fraction of every partition.
---@param set shears.ChannelSet
---@param scores table<integer, number>
---@param is_removed table<integer, boolean>
function removal_order.create_batches(set, scores, is_removed)
  local count, positions = 0, {}
  for _, partition in ipairs(set.partitions) do
    count = compute_gcd(#partition, count)
    for position, channel in ipairs(partition) do
      positions[channel] = position
    end
    table.sort(partition, function(a, b)
      local score_a = is_removed[a] and -math.huge or scores[a]
      local score_b = is_removed[b] and -math.huge or scores[b]
      return score_a < score_b or (score_a == score_b and positions[a] < positions[b])
    end)
    interleave_producers(set, partition, is_removed)
  end
  set.batches, set.min_removed_count = {}, 0
  for index = 1, count do
    local batch, is_masked = { channels = {}, score = 0, size = 0 }, true
    for _, partition in ipairs(set.partitions) do
      for position = (index - 1) * #partition // count + 1, index * #partition // count do
        table.insert(batch.channels, partition[position])
        batch.score = batch.score + scores[partition[position]] * count / set.count
        batch.size = batch.size + set.sizes[partition[position]]
        is_masked = is_masked and is_removed[partition[position]] == true
      end
    end
    set.batches[index], set.min_removed_count = batch, is_masked and index or set.min_removed_count
  end
  set.removed_count = set.min_removed_count
  reserve_last_batches(set)
end

---Returns the removable batches by ascending score, in order within each set.
---@param sets shears.ChannelSet[]
---@return {set: shears.ChannelSet, index: integer}[]
local function sort_batches(sets)
  local queue = {}
  for _, set in ipairs(sets) do
    local score = -math.huge
    for index = set.removed_count + 1, set.max_removed_count do
      local batch = set.batches[index]
      score = math.max(score, batch.score)
      queue[#queue + 1] = { set = set, index = index, score = score, position = #queue }
    end
  end
  table.sort(queue, function(a, b)
    return a.score < b.score or (a.score == b.score and a.position < b.position)
  end)
  return queue
end

---@param sets shears.ChannelSet[]
---@return number removed_count the number of channels in the removed batches
---@return integer total
local function count_removed(sets)
  local removed_count, total = 0, 0
  for _, set in ipairs(sets) do
    total = total + set.count
    for index = 1, set.removed_count do
      removed_count = removed_count + set.batches[index].size
    end
  end
  return removed_count, total
end

---Removes the lowest batches until the number of removed channels is closest to `channel_count`.
---@param sets shears.ChannelSet[]
---@param channel_count number
function removal_order.remove_lowest(sets, channel_count)
  channel_count = channel_count - count_removed(sets)
  for _, entry in ipairs(sort_batches(sets)) do
    local set, batch = entry.set, entry.set.batches[entry.index]
    if batch.size < 2 * channel_count then
      set.removed_count, channel_count = set.removed_count + 1, channel_count - batch.size
      set.batches[entry.index], set.batches[set.removed_count] = set.batches[set.removed_count], batch
    end
  end
end

---Like `remove_lowest`, but the uninformative sets are ranked separately, since their scores have another
---scale. They lose the same fraction of their remaining channels as the others.
---@param sets shears.ChannelSet[]
---@param channel_count integer
function removal_order.remove_globally(sets, channel_count)
  local scored, unscored = {}, {}
  for _, set in ipairs(sets) do
    table.insert(set.is_uninformative and unscored or scored, set)
  end
  local removed_count, total = count_removed(sets)
  local part_removed_count, part_total = count_removed(unscored)
  local fraction = (channel_count - removed_count) / math.max(total - removed_count, 1)
  local part_count = part_removed_count + math.floor(fraction * (part_total - part_removed_count) + 0.5)
  removal_order.remove_lowest(unscored, part_count)
  removal_order.remove_lowest(scored, channel_count - count_removed(unscored))
end

---Rounds the set's width to the nearest reachable multiple of `multiple`. Ties go to the larger width.
---@param graph shears.shrink.DependencyGraph
---@param set shears.ChannelSet
---@param multiple integer
function removal_order.round_width(graph, set, multiple)
  local first, is_produced, width = set.producers[1], {}, 0
  for _, unit in ipairs(first.axes[first.output_dim]) do
    local root = graph.units:find_root(unit)
    width, is_produced[root] = width + (is_produced[root] and 0 or set.span), true
  end
  local best
  for count = 0, set.max_removed_count do
    local is_closer = not best or math.abs(count - set.removed_count) < math.abs(best - set.removed_count)
    if count >= set.min_removed_count and width % multiple == 0 and is_closer then
      best = count
    end
    for _, channel in ipairs(set.batches[count + 1].channels) do
      width = width - (is_produced[channel] and set.span or 0)
    end
  end
  set.removed_count = best or set.min_removed_count
end

return removal_order
