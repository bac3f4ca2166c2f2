-- The pattern "channel": ranks groups of coupled channels, and masks every tensor slice of the removed ones.
local DependencyGraph = require "shears.shrink.dependency_graph"
local Signature = require "shears.graph.signature"
local apply_changes = require "shears.mask.apply_changes"
local core = require "shears.core"
local create_scorer = require "shears.pruner.channels.scores"
local errors = require "shears.base.errors"
local find_sets = require "shears.pruner.channels.sets"
local maps = require "shears.base.maps"
local masks = require "shears.mask.masks"
local removal_order = require "shears.pruner.channels.removal_order"
local resolve_options = require "shears.pruner.resolve_options"
local state_ports = require "shears.shrink.state_ports"
local tracer = require "shears.tensor.tracer"

local channels = {}

---The change to one slot, relative to the mask that it has at commit time.
---@class shears.ChannelChange
---@field slot shears.Slot
---@field dropped shears.Tensor? bool, in a shape that broadcasts to the slot's
---@field regrown shears.Tensor? likewise, for the regrown channels
---@field values shears.Tensor? refitted values of the kept weights

---Returns the elements of a slot that belong to the selected channels, or nil if there are none.
---@param graph shears.shrink.DependencyGraph
---@param usage shears.shrink.SlotUsage
---@param is_selected table<integer, boolean> by root
---@return shears.Tensor? bool
local function find_region(graph, usage, is_selected)
  local shape, region = usage.info.shape, nil
  for dim, axis in pairs(usage.axes) do
    local flags, sizes, has_any = {}, {}, false
    for position, unit in ipairs(axis) do
      flags[position] = is_selected[graph.units:find_root(unit)] and 1 or 0
      has_any = has_any or flags[position] == 1
    end
    for i = 1, #shape do
      sizes[i] = i == dim and shape[dim] or 1
    end
    local indicator = core.from_list(flags, "float32")
    if dim == 2 and usage.groups then
      indicator = indicator:reshape(usage.groups, -1):repeat_interleave(shape[1] // usage.groups, 1)
      sizes[1] = shape[1]
    end
    if has_any then
      region = indicator:reshape(sizes) + (region or 0)
    end
  end
  return region and region:ne(0)
end

---@param change shears.ChannelChange
---@return shears.Tensor mask bool
local function compute_mask(change)
  local mask = masks.unpack(change.slot:get_mask(), change.slot:shape())
  mask = change.regrown and mask:logical_or(change.regrown) or mask
  return change.dropped and mask:logical_and(~change.dropped) or mask
end

---@param graph shears.shrink.DependencyGraph
---@param dropped table<integer, boolean>
---@param regrown table<integer, boolean>
---@return shears.ChannelChange[]
local function create_changes(graph, dropped, regrown)
  local changes = {}
  for _, usage in ipairs(graph.usages) do
    if usage.is_maskable and not usage.slot:get_parts().is_buffer then
      local change = { slot = usage.slot }
      change.dropped, change.regrown = find_region(graph, usage, dropped), find_region(graph, usage, regrown)
      if change.dropped or change.regrown then
        changes[#changes + 1] = change
      end
    end
  end
  return changes
end

---Warns of the rejected channel groups, or raises an error if no set remains.
---@param group shears.PrunerGroup
---@param sets shears.ChannelSet[]
---@param rejections {name: string, reason: string}[]
local function report_rejections(group, sets, rejections)
  local lines = {}
  for _, rejection in ipairs(rejections) do
    if rejection.reason ~= DependencyGraph.OUTPUT_REASON or not sets[1] then
      lines[#lines + 1] = ("cannot prune the channels of %s: %s"):format(rejection.name, rejection.reason)
    end
  end
  if not sets[1] then
    local message = 'Pruner: the pattern "channel" finds nothing to mask in %s%s'
    errors.fail(message, group:format_names(), table.concat({ "", table.unpack(lines) }, "\n  "))
  end
  for _, line in ipairs(lines) do
    errors.warn("Pruner: %s", line)
  end
end

---Sets each set's `removed_count`. Channels that `sh.shrink` has removed count as masked.
---@param sets shears.ChannelSet[]
---@param sparsity number
---@param scope any
---@param widths table<string, integer> the initial channel count by set name; new sets are added
local function select_batches(sets, sparsity, scope, widths)
  local total, removed_count = 0, 0
  for _, set in ipairs(sets) do
    local width = widths[set.name] or set.count
    widths[set.name], total, removed_count = width, total + width, removed_count + width - set.count
    if scope == "layer" then
      removal_order.remove_lowest({ set }, masks.round(sparsity, width) - (width - set.count))
    end
  end
  if scope == "global" then
    removal_order.remove_globally(sets, masks.round(sparsity, total) - removed_count)
  end
end

---Returns the changes that bring the group's channels to `sparsity`.
---@param group shears.PrunerGroup
---@param sparsity number
---@return shears.ChannelChange[] changes
---@return table<string, integer> widths as for `select_batches`
function channels.plan(group, sparsity)
  local _ <close> = tracer.pause()
  local model, targets = assert(group.targets[1].model), {}
  for _, target in ipairs(group.targets) do
    targets[target:get_slot()] = target
  end
  local widths = maps.merge({}, group.reached and group.reached.widths or {})
  local inputs = Signature.find_native_example(model, group.targets[1].example, "Pruner")
  local state = state_ports.resolve_pairs(model, group.state, "Pruner")
  local graph = DependencyGraph(model, inputs, { approximate = group.approximate, state = state })
  local sets, rejections = find_sets(graph, targets)
  if not next(widths) then
    report_rejections(group, sets, rejections)
  end
  local criterion = resolve_options.prepare_criterion(group.criterion, group.targets)

  local scorer, was_masked, dropped, regrown = create_scorer(graph, targets, criterion), {}, {}, {}
  for _, set in ipairs(sets) do
    was_masked[set] = scorer:find_masked_channels(set)
    removal_order.create_batches(set, scorer:score_channels(set), group.regrow and {} or was_masked[set])
  end
  select_batches(sets, sparsity, group.scope, widths)
  for _, set in ipairs(sets) do
    if group.multiple and sparsity > 0 then
      removal_order.round_width(graph, set, group.multiple)
    end
    for index, batch in ipairs(set.batches) do
      for _, channel in ipairs(batch.channels) do
        dropped[channel] = index <= set.removed_count
        regrown[channel] = group.regrow and index > set.removed_count and was_masked[set][channel]
      end
    end
  end

  local changes = create_changes(graph, dropped, regrown)
  for _, change in ipairs(changes) do
    local target = targets[change.slot]
    local values = criterion.refit and target and criterion.refit(target, compute_mask(change), "channel")
    change.values = values
      and masks.check_shape(values, target:shape(), target.name, "the criterion's refitted weights")
  end
  return changes, widths
end

---@param changes shears.ChannelChange[]
---@param undo shears.ScopeGuard
function channels.commit(changes, undo)
  for _, change in ipairs(changes) do
    local mask = compute_mask(change)
    if change.values then
      apply_changes.assign(change.slot, mask, change.values, undo)
    end
    apply_changes.set_mask(change.slot, masks.pack(mask), undo)
  end
end

return channels
