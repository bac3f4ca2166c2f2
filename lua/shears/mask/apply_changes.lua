-- Writes masks and values to slots. Each change registers its rollback in `undo`.
--
-- A link can be any function, so computed originals are verified by running the slot's chain on them.
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local chain = require "shears.module.chain"
local copy_on_write = require "shears.module.copy_on_write"
local core = require "shears.core"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local mode_guards = require "shears.module.mode_guards"

local apply_changes = {}

local TOLERANCE <const> = 1e-4 -- round-trip error through a chain, relative to the largest magnitude

apply_changes.CANNOT_ASSIGN = "%s: the criterion refits weights, which requires an exact right_inverse"
apply_changes.CANNOT_ZERO = "%s: grown weights cannot start at 0 under a parametrization "
  .. "that changes zeros or blocks their gradient; use regrow = true"

---@param slot shears.Slot
---@param mask shears.Tensor packed
---@param undo shears.ScopeGuard
function apply_changes.set_mask(slot, mask, undo)
  local previous = slot:get_mask()
  undo:add(function()
    slot:set_parts { mask = previous or false }
  end)
  slot:set_mask(mask)
end

---Copies `values` into `tensor`, even if it requires gradients.
---@param tensor shears.Tensor
---@param values shears.Tensor
---@param undo shears.ScopeGuard
function apply_changes.overwrite(tensor, values, undo)
  copy_on_write.preserve(tensor)
  local elements, previous = tensor:detach(), tensor:detach():clone()
  undo:add(function()
    elements:copy_(previous)
  end)
  elements:copy_(values)
end

---Writes the zeros to the original of a slot without links, and removes the mask.
---@param slot shears.Slot
---@param undo shears.ScopeGuard
function apply_changes.remove_mask(slot, undo)
  local parts, elements = slot:get_parts(), slot:get_originals()[1]:detach()
  local previous = elements:clone()
  undo:add(function()
    elements:copy_(previous)
    slot:set_parts { mask = parts.mask, watches_gradient = parts.watches_gradient }
  end)
  slot:remove_mask()
end

---Runs the slot's chain on `originals`, in evaluation mode so that the links' state is unchanged.
---@param slot shears.Slot
---@param originals shears.Tensor[]
---@return shears.Tensor
local function run_chain(slot, originals)
  local inputs = originals
  for position, link in ipairs(slot:get_links()) do
    local _ <close> = mode_guards.enter_eval_mode(link)
    inputs = { slot:run_link(link, position, table.unpack(inputs)) }
  end
  return inputs[1]
end

---Returns originals for which the slot's unmasked value is `values`, or nil if the chain is not invertible.
---`right_inverse` may modify its link, so the caller must guard the links.
---@param slot shears.Slot
---@param values shears.Tensor
---@return shears.Tensor[]?
local function invert_chain(slot, values)
  for _, link in ipairs(slot:get_links()) do
    if not link.right_inverse or link.takes_subclass then
      return nil
    end
  end
  local originals = chain.compute_originals(slot, values, true)
  if not slot:has_links() or values:numel() == 0 then
    return originals
  end
  local max_error = (run_chain(slot, originals) - values):abs():max():item()
  return max_error <= TOLERANCE * values:abs():max():item() and originals or nil
end

---Returns originals that are 0 at `selected`, or nil if the chain's output is nonzero there.
---@param slot shears.Slot
---@param selected shears.Tensor bool
---@return shears.Tensor[]?
local function zero_originals(slot, selected)
  local originals, first = {}, slot:get_links()[1]
  if first and first.is_weight_norm then
    local g, v = table.unpack(slot:get_originals())
    originals = { first:zero_elements(g, v, selected) }
  else
    for i, original in ipairs(slot:get_originals()) do
      originals[i] = original.shape == selected.shape and original:masked_fill(selected, 0)
        or original:detach()
    end
  end
  local has_nonzeros = first and run_chain(slot, originals):ne(0):logical_and(selected):any():item()
  return not has_nonzeros and originals or nil
end

---@param slot shears.Slot
---@param originals shears.Tensor[]? nil raises `message`
---@param message string
---@param undo shears.ScopeGuard
local function write_originals(slot, originals, message, undo)
  originals = originals or errors.fail(message, slot:get_label())
  for i, original in ipairs(slot:get_originals()) do
    apply_changes.overwrite(original, originals[i], undo)
  end
end

---Assigns `values` to the `selected` weights of a slot. The other weights are unchanged.
---@param slot shears.Slot
---@param selected shears.Tensor bool
---@param values shears.Tensor
---@param undo shears.ScopeGuard
function apply_changes.assign(slot, selected, values, undo)
  local _ <close> = autograd.no_grad()
  local guard = chain.snapshot_inverse_state(slot:get_links())
  undo:add(function()
    local _ <close> = guard
  end)
  local originals =
    invert_chain(slot, core.ops.where(selected, values, evaluation.read_slot(slot, "unmasked")))
  write_originals(slot, originals, apply_changes.CANNOT_ASSIGN, undo)
end

---Sets the `selected` weights of a slot to 0.
---@param slot shears.Slot
---@param selected shears.Tensor bool
---@param undo shears.ScopeGuard
function apply_changes.zero(slot, selected, undo)
  local _ <close> = autograd.no_grad()
  write_originals(slot, zero_originals(slot, selected), apply_changes.CANNOT_ZERO, undo)
end

---Returns deterministic values in [-1, 1] with no structure (symmetry, low rank) that a link could preserve.
---@param shape integer[]
---@return shears.Tensor
local function create_probe(shape)
  return (core.ops.arange(0, arrays.product(shape), 1, "int64") % 1009):float():square():sin():reshape(shape)
end

---Whether `assign` succeeds on probe values. Has no side effects.
---@param slot shears.Slot
---@return boolean
function apply_changes.can_assign(slot)
  if not slot:has_links() then
    return true
  end
  local _ <close> = autograd.no_grad()
  local _ <close> = chain.snapshot_inverse_state(slot:get_links())
  local _ <close> = evaluation.enter()
  return invert_chain(slot, run_chain(slot, slot:get_originals()) * create_probe(slot:shape())) ~= nil
end

---Whether the `selected` weights get a finite, nonzero gradient at 0, without which they would remain 0.
---@param slot shears.Slot
---@param originals shears.Tensor[]
---@param selected shears.Tensor bool
---@return boolean
local function has_gradient_at_zero(slot, originals, selected)
  local _ <close> = autograd.enable_grad()
  local leaves = {}
  for i, original in ipairs(originals) do
    originals[i] = original:detach()
    if original.dtype == "float32" then
      leaves[#leaves + 1] = originals[i]:requires_grad_()
    end
  end
  local total = run_chain(slot, originals):masked_select(selected):sum()
  local gradients = total.requires_grad
    and leaves[1]
    and autograd.grad(total, leaves, { allow_unused = true })
  local is_nonzero = not selected:any():item()
  for _, gradient in pairs(gradients or {}) do
    if not core.is_finite(gradient) then
      return false
    end
    is_nonzero = is_nonzero or gradient:count_nonzero():item() > 0
  end
  return is_nonzero
end

---Whether `zero` succeeds on probe masks and leaves trainable weights. Has no side effects.
---@param slot shears.Slot
---@return boolean
function apply_changes.can_zero(slot)
  local _ <close> = autograd.no_grad()
  if not slot:has_links() then
    return true
  end
  local half = create_probe(slot:shape()):gt(0)
  for _, selected in ipairs { half, ~half } do
    local originals = zero_originals(slot, selected)
    if not (originals and has_gradient_at_zero(slot, originals, selected)) then
      return false
    end
  end
  return true
end

return apply_changes
