-- The methods of the slot userdata. The core stores the parts and caches the weight; this file runs the
-- links.
local Size = require "shears.tensor.size"
local arguments = require "shears.base.arguments"
local autograd = require "shears.tensor.autograd"
local call_stack = require "shears.module.call_stack"
local copy_on_write = require "shears.module.copy_on_write"
local core = require "shears.core"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local paths = require "shears.module.paths"
local state_keys = require "shears.module.state_keys"
local tensor = require "shears.tensor"
local tracer = require "shears.tensor.tracer"

---A copy of a slot's state, as the core stores it.
---@class shears.SlotParts
---@field originals shears.Tensor[]
---@field links shears.Module[]
---@field mask shears.Tensor? packed bits
---@field quantizer shears.Module?
---@field shape integer[]? of the last link's result; unknown after an unsafe link until `shape` is called
---@field watches_gradient boolean
---@field is_buffer boolean
---@field is_transient boolean omitted from state dicts

---Internal: the only owner of one named tensor of a module. Each array that a method returns is a new one.
---@class shears.Slot
local Slot = {
  ---@type fun(self: shears.Slot): shears.SlotParts
  get_parts = core.get_slot_parts,
  ---@type fun(self: shears.Slot): shears.Tensor[]
  get_originals = core.get_slot_originals,
  ---@type fun(self: shears.Slot): shears.Module[]
  get_links = core.get_slot_links,
  ---@type fun(self: shears.Slot): boolean
  has_links = core.slot_has_links,
  ---The packed bits, which must not be written to.
  ---@type fun(self: shears.Slot): shears.Tensor?
  get_mask = core.get_slot_mask,
  ---@type fun(self: shears.Slot): shears.Module?
  get_quantizer = core.get_slot_quantizer,
  ---The number of members that refer to this slot: more than one for tied weights.
  ---@type fun(self: shears.Slot): integer
  count_parents = core.count_slot_parents,
  ---The effective weight, as a plain tensor.
  ---@type fun(self: shears.Slot): shears.Tensor
  read = core.read_slot,
  ---The value after the links and before the mask.
  ---@type fun(self: shears.Slot): shears.Tensor
  read_unmasked = core.read_slot_unmasked,
  ---The value after the mask and before the quantizer.
  ---@type fun(self: shears.Slot): shears.Tensor
  read_unquantized = core.read_slot_unquantized,
  ---The weight's gradient from the last backward pass, including masked elements. `zero_grad` does not clear it.
  ---@type fun(self: shears.Slot): shears.Tensor?
  get_gradient = core.get_slot_gradient,
}

---Maps each original, and each weight that was read, to its slot.
---@type table<any, shears.Slot>
local slots_by_weight = setmetatable({}, { __mode = "k" })

---Creates a slot without originals.
---@return shears.Slot
function Slot.new()
  return core.new_slot(slots_by_weight)
end

---The slot that `value` was read from, or whose original it is.
---@param value any
---@return shears.Slot?
function Slot.find_owner(value)
  return slots_by_weight[value]
end

---Registers `value` as this slot's weight, so that assigning it to another module ties the weights.
---@param value any
function Slot:register_weight(value)
  slots_by_weight[value] = self
end

---The dotted name, for error messages.
---@return string
function Slot:get_label()
  local path = paths.get_path(self)
  return path ~= "" and path or "tensor"
end

---Replaces the parts in `changes`, where `false` removes a part. On failure, the slot is unchanged.
---@param changes table<string, any>
function Slot:set_parts(changes)
  local parts = self:get_parts()
  local old_originals = parts.originals
  maps.merge(parts, changes)
  local _ <close> = core.reserve_memory():open()
  core.set_slot_parts(self, parts)
  for _, original in ipairs(old_originals) do
    if slots_by_weight[original] == self then
      slots_by_weight[original] = nil
    end
  end
  for _, original in ipairs(parts.originals) do
    slots_by_weight[original] = slots_by_weight[original] or self
  end
end

---The shape of the weight.
---@return integer[]
function Slot:shape()
  return setmetatable(core.get_slot_shape(self), Size)
end

---@param bits shears.Tensor? the new mask, packed; nil removes the mask without zeroing the originals
function Slot:set_mask(bits)
  self:shape() -- stores the shape, which the links must preserve from now on
  self:set_parts { mask = bits or false }
end

---Writes the zeros to the original, and removes the mask.
function Slot:remove_mask()
  if self:has_links() then
    local message = "%s: cannot remove the mask of a parametrized tensor; call remove_parametrizations first"
    errors.fail(message, self:get_label())
  end
  local _ <close> = autograd.no_grad()
  local original = self:get_originals()[1]
  copy_on_write.preserve(original)
  local masked_value = core.ops.apply_mask(original, self:get_mask())
  local _ <close> = core.reserve_memory():open()
  original:copy_(masked_value)
  self:set_parts { mask = false, watches_gradient = false }
end

---@param quantizer shears.Module? runs last on every read; nil removes it
function Slot:set_quantizer(quantizer)
  self:set_parts { quantizer = quantizer or false }
end

---Enables, or with `false` disables, the recording of the weight's dense gradient.
---@param is_enabled boolean?
function Slot:watch_gradient(is_enabled)
  if self:get_parts().watches_gradient ~= (is_enabled ~= false) then
    self:set_parts { watches_gradient = is_enabled ~= false }
  end
end

---The error prefix for `link`, which need not be in the chain yet.
---@param link shears.Module
---@param index integer
---@return string
function Slot:get_link_label(link, index)
  local role = link == self:get_quantizer() and "quantizer" or "link " .. index
  return ("%s: %s (%s)"):format(self:get_label(), role, link.class_name)
end

---Calls `body`, and prefixes any error that it raises with the label of `link`.
---@param link shears.Module
---@param index integer
---@param body any
---@param ... any
---@return any ...
function Slot:call_with_link_label(link, index, body, ...)
  local results = table.pack(pcall(body, ...))
  local message = results[2]
  if results[1] then
    return table.unpack(results, 2, results.n)
  elseif type(message) ~= "string" then
    error(message, 0)
  end
  local location, text = message:match "^(.-:%d+: )(.*)$"
  error(
    ("%s%s: %s"):format(
      location or core.get_caller_location(),
      self:get_link_label(link, index),
      text or message
    ),
    0
  )
end

---Runs one link, and checks that it returns a tensor.
---@param link shears.Module
---@param index integer
---@param ... shears.Tensor
---@return shears.Tensor
function Slot:run_link(link, index, ...)
  local result = self:call_with_link_label(link, index, link, ...)
  if core.is_tensor(result) then -- a float64 constant in a link does not make a float32 weight float64
    return core.get_dtype(result) == "float64" and (...).dtype == "float32" and result:float() or result
  end
  return arguments.check(self:get_link_label(link, index) .. ": the result", result, "tensor")
end

core.set_hook("get_slot_label", Slot.get_label)

-- Returns the ids that key the caches of the links and of the quantizer. A pure stage always has the id 0.
core.set_hook("get_forward_ids", function(slot)
  local are_links_pure, quantizer = true, slot:get_quantizer()
  for _, link in ipairs(slot:get_links()) do
    are_links_pure = are_links_pure and link:is_pure()
  end
  local is_quantizer_pure = not quantizer or quantizer:is_pure()
  return are_links_pure and 0 or call_stack.get_cache_id(),
    is_quantizer_pure and 0 or call_stack.get_forward_id()
end)

core.set_hook("run_link", function(slot, index, ...)
  local _ <close> = tracer.pause() -- a graph refers to the slot, not to the operators that derive its weight
  local parts = slot:get_parts()
  local link = parts.links[index] or parts.quantizer
  local result = slot:run_link(link, index, ...)
  if index == #parts.links and parts.shape and result.shape ~= parts.shape then
    local expected = ("a result of shape [%s]"):format(table.concat(parts.shape, ", "))
    errors.raise_expected(slot:get_link_label(link, index), expected, result)
  end
  return result
end)

---@diagnostic disable-next-line: duplicate-set-field
function tensor.check_not_derived(value, field)
  local slot = core.is_read_only(value) and Slot.find_owner(value)
  if slot then
    local originals = state_keys.get_original_keys(slot:get_label():match "[^.]*$", slot)
    local message = "%s: is derived, so its %s cannot be set: set that of the parameter %s"
    errors.fail(message, slot:get_label(), field, table.concat(originals, " and "))
  end
end

core.extend_metatable("shears.Slot", { __index = Slot })

return Slot
