-- Changes to a slot's chain and value. Each function computes its result before it modifies the slot.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local copy_on_write = require "shears.module.copy_on_write"
local core = require "shears.core"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local replaced_parameters = require "shears.module.replaced_parameters"
local scope_guard = require "shears.base.scope_guard"
local subclass = require "shears.tensor.subclass"
local tree = require "shears.module.tree"

local chain = {}

---@param error_prefix string
---@param value shears.Tensor
---@param shape integer[]
function chain.check_shape(error_prefix, value, shape)
  if not arrays.equal(value.shape, shape) then
    errors.raise_expected(error_prefix, ("a tensor of shape [%s]"):format(table.concat(shape, ", ")), value)
  end
end

---Returns a guard that restores the tensors of `links`, which their `right_inverse` may overwrite.
---@param links shears.Module[]
---@return shears.ScopeGuard
function chain.snapshot_inverse_state(links)
  local guard = scope_guard.new()
  for _, link in ipairs(links) do
    if link.right_inverse then
      for _, entry in ipairs(tree.list_slots(link)) do
        for _, tensor in ipairs(entry.slot:get_originals()) do
          local version, copy = core.get_version(tensor), tensor:detach():clone()
          guard:add(function()
            if core.get_version(tensor) ~= version then
              tensor.data = copy
            end
          end)
        end
      end
    end
  end
  return guard
end

---Applies the `right_inverse` of `link` to `value`, and returns copies of the results.
---@param slot shears.Slot
---@param link shears.Module
---@param index integer
---@param value any
---@return shears.Tensor[]
local function invert_link(slot, link, index, value)
  local error_prefix = slot:get_link_label(link, index) .. ": right_inverse"
  local input = link.takes_subclass and value or subclass.to_dense(value):detach():clone()
  local results = { slot:call_with_link_label(link, index, link.right_inverse, link, input) }
  results = arguments.is_plain_table(results[1]) and results[1] or results
  local tensors = {}
  for i = 1, math.max(#results, 1) do
    tensors[i] = arguments.check(error_prefix, results[i], "tensor"):detach():clone()
  end
  if #tensors > 1 and index > 1 then
    errors.fail("%s: only the first link may have several originals, got %d", error_prefix, #tensors)
  end
  return tensors
end

---@param tensors shears.Tensor[]
---@return boolean
local function are_finite(tensors)
  for _, tensor in ipairs(tensors) do
    if not tensor:isfinite():all():item() then
      return false
    end
  end
  return true
end

---Rejects originals that turn a finite weight into NaN or infinity. An infinite original can be valid, such
---as the logarithm of 0, so the links are run to check the weight.
---@param slot shears.Slot
---@param links shears.Module[]
---@param originals shears.Tensor[] the inverse of `value`
---@param value any
local function check_finite(slot, links, originals, value)
  if #links == 0 or not core.is_tensor(value) or are_finite(originals) or not are_finite { value } then
    return
  end
  local results = originals
  for index, link in ipairs(links) do
    results = { subclass.to_dense(slot:run_link(link, index, table.unpack(results))) }
  end
  if not are_finite(results) then
    local message = "%s: right_inverse returned NaN or infinity: expected a weight that the links can produce"
    errors.fail(message, slot:get_label())
  end
end

---Computes the values of the originals that produce the weight `value`.
---@param slot shears.Slot
---@param value any a tensor, or an instance of a subclass
---@param skips_check boolean? skips the check for finite values, which the caller performs
---@return shears.Tensor[]
function chain.compute_originals(slot, value, skips_check)
  local _ <close> = autograd.no_grad()
  chain.check_shape(slot:get_label(), value, slot:shape())
  local links, originals = slot:get_links(), slot:get_originals()
  local values = { links[1] and value or subclass.to_dense(value) }
  for index = #links, 1, -1 do
    local link = links[index]
    if not link.right_inverse then
      errors.fail("%s has no right_inverse, so a value cannot be assigned", slot:get_link_label(link, index))
    end
    values = invert_link(slot, link, index, values[1])
  end
  if #values ~= #originals then
    errors.fail("%s: right_inverse: expected %d tensors, got %d", slot:get_label(), #originals, #values)
  end
  for i, original in ipairs(originals) do
    chain.check_shape(slot:get_label() .. ": right_inverse", values[i], original.shape)
  end
  if not skips_check then
    check_finite(slot, links, values, value)
  end
  return values
end

---Triggers copy-on-write for state dicts in advance, so that the write itself allocates little memory.
---@param slot shears.Slot
function chain.prepare_write(slot)
  for _, original in ipairs(slot:get_originals()) do
    copy_on_write.preserve(original)
  end
end

---@param slot shears.Slot
---@param values shears.Tensor[] one per original, of its shape
function chain.write_originals(slot, values)
  local _ <close> = autograd.no_grad()
  chain.prepare_write(slot)
  local _ <close> = core.reserve_memory():open()
  for i, original in ipairs(slot:get_originals()) do
    original:copy_(values[i])
  end
end

---Sets the value of one original.
---@param slot shears.Slot
---@param index integer
---@param error_prefix string
---@param value any
function chain.set_original(slot, index, error_prefix, value)
  local original = slot:get_originals()[index]
  value = arguments.check(error_prefix, value, "tensor")
  chain.check_shape(error_prefix, value, original.shape)
  autograd.no_grad(original.copy_, original, value)
end

---Sets the unmasked value, through the inverses of the links.
---@param slot shears.Slot
---@param value any
function chain.assign(slot, value)
  local guard <close> = chain.snapshot_inverse_state(slot:get_links())
  chain.write_originals(slot, chain.compute_originals(slot, value))
  guard:cancel()
end

---Replaces the originals with `values`, and applies `changes`. If one original replaces one original of the
---same dtype, the parameter object is reused.
---@param slot shears.Slot
---@param values shears.Tensor[] unshared tensors, or the originals themselves
---@param changes table the other parts of the slot
function chain.rebuild(slot, values, changes)
  local old_originals = slot:get_originals()
  local reuses_parameter = #old_originals == 1 and #values == 1 and old_originals[1].dtype == values[1].dtype
  if reuses_parameter and values[1] ~= old_originals[1] then
    chain.prepare_write(slot)
  end
  local _ <close> = core.reserve_memory():open()
  if reuses_parameter then
    if not arrays.equal(old_originals[1].shape, values[1].shape) then
      slot:set_parts { mask = false } -- the old mask has the wrong shape
      old_originals[1].data = values[1]
    elseif values[1] ~= old_originals[1] then
      chain.write_originals(slot, values)
    end
    slot:set_parts(changes)
    return
  end
  local is_trainable = false
  for _, original in ipairs(old_originals) do
    is_trainable = is_trainable or original.requires_grad
  end
  if not slot:get_parts().is_buffer then
    for _, value in ipairs(values) do
      core.mark_parameter(value)
      value.requires_grad = is_trainable and value.dtype == "float32"
    end
  end
  changes.originals = values
  slot:set_parts(changes)
  replaced_parameters.mark(old_originals, slot:get_label(), values)
end

---Appends `link` to the chain. The `right_inverse` of a first link, if any, computes the originals.
---@param slot shears.Slot
---@param link shears.Module
---@param unsafe boolean? the link may change the shape and type, and is not run now
function chain.append(slot, link, unsafe)
  local _ <close> = autograd.no_grad()
  local guard <close> = chain.snapshot_inverse_state { link }
  local links = slot:get_links()
  links[#links + 1] = link
  local input, originals = evaluation.read_slot(slot, "unmasked"), nil
  if #links == 1 and link.right_inverse then
    originals = invert_link(slot, link, 1, input)
    check_finite(slot, links, originals, input)
  end

  local is_checked = not unsafe or slot:get_mask() ~= nil
  if is_checked then
    local error_prefix = slot:get_link_label(link, #links)
    local output = slot:run_link(link, #links, table.unpack(originals or { input:clone() }))
    if not arrays.equal(output.shape, input.shape) or (output.dtype ~= input.dtype and not unsafe) then
      local hint = slot:get_mask() and "to match the mask" or "or the option unsafe"
      errors.raise_expected(error_prefix, ("%s, %s"):format(errors.describe(input), hint), output)
    elseif #links > 1 and link.right_inverse and not unsafe then
      local inverse = invert_link(slot, link, #links, output)[1]
      chain.check_shape(error_prefix .. ": right_inverse", inverse, input.shape)
    end
  end

  local changes =
    { links = links, shape = is_checked and { table.unpack(input.shape) }, mask = slot:get_mask() }
  if originals then
    chain.rebuild(slot, originals, changes)
  else
    slot:set_parts(changes)
  end
  guard:cancel()
end

---Removes all links, and keeps the mask.
---@param slot shears.Slot
---@param leave_parametrized boolean the original is set to the result of the chain in evaluation mode
function chain.clear(slot, leave_parametrized)
  local _ <close> = autograd.no_grad()
  local originals = slot:get_originals()
  if not leave_parametrized and #originals > 1 then
    errors.fail("%s: has %d originals, so leave_parametrized must be true", slot:get_label(), #originals)
  elseif not leave_parametrized and slot:get_mask() then
    chain.check_shape(slot:get_label() .. ": the original, to match the mask", originals[1], slot:shape())
  end
  local value = leave_parametrized and evaluation.read_slot(slot, "unmasked"):clone() or originals[1]
  chain.rebuild(slot, { value }, { links = {}, shape = false, mask = slot:get_mask() })
end

return chain
