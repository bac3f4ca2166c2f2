-- One item of a data sparsifier: the caller's values, and a mask that only the sparsifier applies.
--
-- The mask is not stored in a slot, where it would change the caller's layer and stop the optimizer from
-- training the masked values.
local Slot = require "shears.module.slot"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local chain = require "shears.module.chain"
local class = require "shears.base.class"
local core = require "shears.core"
local declaration = require "shears.module.declaration"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local masks = require "shears.mask.masks"
local members = require "shears.module.members"

---@class shears.DataItem: shears.MaskOwner
---@field tensor shears.Tensor? the caller's tensor
---@field source shears.Slot? replaces `tensor` for a layer's weight, which may be recomputed at any time
---@field mask shears.Tensor? packed
---@field mask_shape integer[]
---@overload fun(name: string, data: any): shears.DataItem
local DataItem = class.Object:extend "DataItem"

---@param data any
---@return boolean
local function is_embedding(data)
  local nn = require "shears.nn"
  return class.is_instance(data, nn.Embedding) or class.is_instance(data, nn.EmbeddingBag)
end

---@param name string
---@param data any
function DataItem:init(name, data)
  if core.is_tensor(data) then
    self.source = core.is_read_only(data) and Slot.find_owner(data) or nil
    self.tensor = not self.source and data or nil
  elseif is_embedding(data) then
    self.source = members.get_slot(data, "weight")
  end
  if not (self.source or self.tensor) then
    errors.raise_expected(name, "a plain tensor, a parameter, an Embedding or an EmbeddingBag", data)
  end
  self.name, self.mask_shape = name, { table.unpack(self.source and self.source:shape() or data.shape) }
end

---@return integer[]
function DataItem:get_shape()
  return self.mask_shape
end

---@return shears.Tensor?
function DataItem:get_packed_mask()
  return self.mask
end

---@param mask shears.Tensor?
function DataItem:set_packed_mask(mask)
  self.mask = mask
end

---Returns the caller's current values.
---@param uses_eval_mode boolean? parametrizations are read in evaluation mode
---@return shears.Tensor
function DataItem:get_original(uses_eval_mode)
  local slot, data = self.source, self.tensor --[[@as shears.Tensor]]
  if slot then
    data = uses_eval_mode and evaluation.read_slot(slot, "unquantized") or slot:read_unquantized()
  end
  if not arrays.equal(data.shape, self.mask_shape) then
    local message = "%s: the shape has changed from [%s] to [%s]: add it again, with reuse_mask = false"
    errors.fail(message, self.name, table.concat(self.mask_shape, ", "), table.concat(data.shape, ", "))
  end
  return data
end

---@param parametrization (fun(data: shears.Tensor, mask: shears.Tensor): shears.Tensor)? replaces masking
---@param uses_eval_mode boolean? as for `get_original`
---@return shears.Tensor
function DataItem:apply_mask(parametrization, uses_eval_mode)
  local data = self:get_original(uses_eval_mode)
  if not parametrization then
    return self.mask and core.ops.apply_mask(data, self.mask) or data:clone()
  end
  local result = parametrization(data:clone(), masks.unpack(self.mask, self.mask_shape):float())
  result = arguments.check(self.name .. ": the parametrization's result", result, "tensor")
  return masks.check_shape(result, self.mask_shape, self.name, "the parametrization's result")
end

---Returns the caller's tensors, and the values to write to them to squash the mask. It writes nothing.
---@param parametrization function?
---@return shears.Tensor[] tensors
---@return shears.Tensor[] values
function DataItem:plan_squash(parametrization)
  local _ <close> = autograd.no_grad()
  local value = self:apply_mask(parametrization, true)
  if self.source then
    return self.source:get_originals(), chain.compute_originals(self.source, value)
  elseif not declaration.is_writable(self.tensor) then
    errors.fail("%s: cannot squash into an expanded or derived tensor: add a clone of it", self.name)
  end
  return { self.tensor }, { value }
end

return DataItem
