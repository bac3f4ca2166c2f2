-- Slices the removed channels out of slots and of state of the same shape. Tensors keep their identity.
local core = require "shears.core"
local errors = require "shears.base.errors"
local find_link_slices = require "shears.shrink.links"
local maps = require "shears.base.maps"
local masks = require "shears.mask.masks"
local members = require "shears.module.members"
local mode_guards = require "shears.module.mode_guards"
local run = require "shears.graph.run"
local slots = require "shears.module.slots"

local remove_channels = {}

---Returns a copy of `tensor` without the removed channels. Broadcast dimensions of size 1 are unchanged.
---@alias shears.shrink.Slicer fun(tensor: shears.Tensor): shears.Tensor

---Selects different columns in each group of a convolution weight.
---@param tensor shears.Tensor
---@param kept_columns shears.Tensor the remaining columns, numbered across all groups
---@param groups integer
---@return shears.Tensor
local function slice_grouped(tensor, kept_columns, groups)
  local blocks, columns = tensor:chunk(groups, 1), (kept_columns % tensor.shape[2]):chunk(groups)
  for group, block in ipairs(blocks) do
    blocks[group] = block:index_select(2, columns[group])
  end
  return core.ops.cat(blocks, 1)
end

---@param usage shears.shrink.SlotUsage
---@param indices table<integer, shears.Tensor> by dimension
---@return shears.shrink.Slicer
local function create_slicer(usage, indices)
  return function(tensor)
    tensor = tensor:detach()
    for dim = tensor:dim(), 1, -1 do
      if indices[dim] and tensor.shape[dim] > 1 then
        local is_grouped = dim == 2 and usage.groups
        tensor = is_grouped and slice_grouped(tensor, indices[dim], usage.groups)
          or tensor:index_select(dim, indices[dim])
      end
    end
    return tensor:clone()
  end
end

---Whether `value` is a tensor that has `shape` or broadcasts to it, as a per-row norm does.
---@param value any
---@param shape integer[]
---@return boolean
local function is_aligned(value, shape)
  local matches = core.is_tensor(value) and value:dim() == #shape
  for dim, size in ipairs(shape) do
    matches = matches and (value.shape[dim] == size or value.shape[dim] == 1)
  end
  return matches
end

---State shared by the removals from all slots.
---@class shears.shrink.Removal
---@field undo_log shears.ScopeGuard
---@field states table<any, table[]> by parameter or slot: tables with tensors of the same shape
---@field is_sliced table<shears.Slot, boolean>
---@field changes shears.shrink.SlotChange[]

---The change to one slot. All are computed before any is applied, since slots may share a link.
---@class shears.shrink.SlotChange
---@field usage shears.shrink.SlotUsage
---@field indices table<integer, shears.Tensor> the kept positions, by dimension
---@field values shears.Tensor[] of the originals, in their old shapes
---@field slicers table<integer, shears.shrink.Slicer> of the originals that change
---@field keep_mask shears.Tensor? in the new shape
---@field expected shears.Tensor? the new output of its links

---@param removal shears.shrink.Removal
---@param owner any a parameter or a slot
---@param shape integer[]
---@param slice shears.shrink.Slicer
local function slice_states(removal, owner, shape, slice)
  for _, state in ipairs(removal.states[owner] or {}) do
    for key, value in pairs(state) do
      if key == "squares" and state.pairs == true then
        removal.undo_log:set(state, key, nil) -- a meter's Gram matrix, which it accumulates again
      elseif is_aligned(value, shape) then
        removal.undo_log:set(state, key, slice(value))
      end
    end
  end
end

---@param removal shears.shrink.Removal
---@param tensor shears.Tensor
---@param values shears.Tensor in the current shape of `tensor`
---@param slice shears.shrink.Slicer
local function replace_data(removal, tensor, values, slice)
  local old_data, grad = tensor:detach(), tensor.grad
  removal.undo_log:add(function()
    tensor.data = old_data
    tensor.grad = grad
  end)
  slice_states(removal, tensor, old_data.shape, slice)
  tensor.data = slice(values)
  tensor.grad = grad and slice(grad)
end

---Slices the per-channel scales and ranges of a quantizer, or of the link of an int8 weight.
---@param removal shears.shrink.Removal
---@param stage shears.Module
---@param shape integer[]
---@param indices table<integer, shears.Tensor>
local function slice_scales(removal, stage, shape, indices)
  local dim = stage.activation_post_process and stage.activation_post_process.ch_axis
    or stage.zero_point and stage.axis
  if not indices[dim] then
    return
  end
  local function slice(tensor)
    return tensor:detach():index_select(1, indices[dim])
  end
  for _, entry in ipairs(slots.list(stage)) do
    local tensor = entry.slot:get_originals()[1]
    if not removal.is_sliced[entry.slot] and tensor.shape == { shape[dim] } then
      removal.is_sliced[entry.slot] = true
      replace_data(removal, tensor, tensor, slice)
    end
  end
end

---Under weight norm, removing columns changes the row norms, so `g` must be recomputed.
---@param slot shears.Slot
---@param weight shears.Tensor the expected output of the links
local function restore_norms(slot, weight)
  local link, originals = slot:get_links()[1], slot:get_originals()
  if link and link.is_weight_norm and not slot:get_links()[2] then
    originals[1]:detach():copy_(link:norm(weight) * originals[1]:sign())
  end
end

---Appends the change to a slot, after those to the slots of its links.
---@param removal shears.shrink.Removal
---@param usage shears.shrink.SlotUsage
---@param indices table<integer, shears.Tensor>
---@param bias_update shears.Tensor? for a bias
local function plan_change(removal, usage, indices, bias_update)
  local slot, slice, shape = usage.slot, create_slicer(usage, indices), usage.info.shape
  if removal.is_sliced[slot] then
    return
  end
  removal.is_sliced[slot] = true
  local values, slicers = { table.unpack(slot:get_originals()) }, {}
  local keep_mask = slot:get_mask() and masks.unpack(slot:get_mask(), shape)
  for index, original in ipairs(values) do
    slicers[index] = is_aligned(original, shape) and slice or nil
  end
  if slot:has_links() then
    for _, part in ipairs(find_link_slices(slot, indices)) do
      if part.original_index then
        slicers[part.original_index] = slicers[part.original_index] or create_slicer(part.usage, part.indices)
      else
        plan_change(removal, part.usage, part.indices)
      end
    end
  end
  if bias_update then
    local is_changed = bias_update:ne(0):reshape(shape)
    local updated = slot:read() + bias_update:reshape(shape)
    values[1] = core.ops.where(is_changed, updated, values[1]):to(values[1].dtype)
    keep_mask = keep_mask and keep_mask:logical_or(is_changed)
  end
  local change = { usage = usage, indices = indices, values = values, slicers = slicers }
  change.keep_mask = keep_mask and slice(keep_mask)
  change.expected = slot:has_links() and slice(slot:read_unmasked()) or nil
  table.insert(removal.changes, change)
end

---Slices the tensors of a slot, and leaves it without a mask.
---@param removal shears.shrink.Removal
---@param change shears.shrink.SlotChange
local function slice_slot(removal, change)
  local usage, indices = change.usage, change.indices
  local slot, slice, shape = usage.slot, create_slicer(usage, indices), usage.info.shape
  local parts = slot:get_parts()
  local function clear_slot()
    slot:set_parts { mask = false, shape = false }
  end
  removal.undo_log:add(function()
    slot:set_parts { mask = parts.mask or false, shape = parts.shape or false }
  end)
  clear_slot()
  for index, slicer in pairs(change.slicers) do
    replace_data(removal, parts.originals[index], change.values[index], slicer)
  end
  removal.undo_log:add(clear_slot)
  slice_states(removal, slot, shape, slice)
  for _, stage in ipairs { parts.quantizer or false, table.unpack(parts.links) } do
    if stage then
      slice_scales(removal, stage, shape, indices)
    end
  end
  if parts.quantizer and parts.quantizer.block_size then -- its scales broadcast to the imported weight
    for _, buffer in ipairs(parts.quantizer:buffers()) do
      replace_data(removal, buffer, buffer, slice)
    end
  end
end

---Checks the links of a sliced slot, and sets its mask.
---@param change shears.shrink.SlotChange
local function finish_slot(change)
  local slot, expected = change.usage.slot, change.expected
  if expected then
    restore_norms(slot, expected)
    local ok, weight = run.try_call(slot.read_unmasked, slot)
    if not (ok and weight.shape == expected.shape and weight:allclose(expected, 1e-4, 1e-6)) then
      errors.fail("the parametrization of %s computes different weights after removal", change.usage.name)
    end
  end
  if change.keep_mask then
    slot:set_mask(masks.pack(change.keep_mask))
  end
end

---@param module any
---@param undo_log shears.ScopeGuard
local function update_size_fields(module, undo_log)
  local fields = core.get_record(module).fields
  local old_fields = maps.merge({}, fields)
  old_fields.training = nil
  undo_log:add(function()
    for key, value in pairs(old_fields) do
      if fields[key] ~= value then
        module[key] = value
      end
    end
  end)
  if module.refresh_sizes then
    module:refresh_sizes()
  end
end

---Collects the optimizer and Pruner state tables whose tensors must be sliced with the model's.
---@param optimizers shears.Optimizer[]
---@param pruner shears.Pruner?
---@return table<any, table[]>
function remove_channels.collect_states(optimizers, pruner)
  local states = {}
  local function add_state(owner, state)
    states[owner] = states[owner] or {}
    table.insert(states[owner], state)
  end
  for _, optimizer in ipairs(optimizers) do
    for parameter, state in pairs(optimizer.state) do
      add_state(parameter, state)
    end
  end
  if pruner then
    for _, target in ipairs(pruner:targets()) do
      add_state(target:get_slot() or target, target.state)
      add_state(target:get_slot() or target, target.meter)
    end
  end
  return states
end

---@param dead_channels shears.shrink.DeadChannels
---@param states table<any, table[]>
---@param undo_log shears.ScopeGuard
function remove_channels.apply(dead_channels, states, undo_log)
  local _ <close> = mode_guards.enter_eval_mode(dead_channels.deps.model) -- links must not update their state
  local removal = { undo_log = undo_log, states = states, is_sliced = {}, changes = {} }
  local bias_updates = dead_channels:compute_bias_updates()
  for _, usage in ipairs(dead_channels.deps.usages) do
    local indices = dead_channels:get_kept_indices(usage.axes)
    if next(indices) or bias_updates[usage] then
      plan_change(removal, usage, indices, bias_updates[usage])
    end
  end
  for _, change in ipairs(removal.changes) do
    slice_slot(removal, change)
  end
  for _, change in ipairs(removal.changes) do
    finish_slot(change)
  end
  local is_updated = {}
  for _, ctx in ipairs(dead_channels.deps.contexts) do
    local weight = ctx.args.weight
    local usage = ctx.args.groups and weight.usage
    if usage and usage.is_depthwise then
      for _, module in ipairs { ctx:get_module(), usage.module } do
        if module.groups == ctx.args.groups and not is_updated[module] then
          undo_log:set(module, "groups", dead_channels:get_new_group_count(ctx))
          is_updated[module] = true
        end
      end
    end
  end
  for _, module in ipairs(dead_channels.deps.model:modules()) do
    for _, key in ipairs((members.list(module, "slots"))) do
      if removal.is_sliced[members.get(module, key)] then
        update_size_fields(module, undo_log)
        break
      end
    end
  end
end

return remove_channels
