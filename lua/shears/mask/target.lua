-- A prunable tensor: a module's slot, or a bare tensor from a table.
local apply_changes = require "shears.mask.apply_changes"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local class = require "shears.base.class"
local core = require "shears.core"
local declaration = require "shears.module.declaration"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local masks = require "shears.mask.masks"
local slots = require "shears.module.slots"
local state_keys = require "shears.module.state_keys"
local tensor_methods = require("shears.tensor").methods
local weight_norm_link = require "shears.module.weight_norm_link"

---A tensor that a Pruner may prune. Criteria, patterns and scopes receive it as their argument.
---@class shears.Target: shears.Object
---@field name string for example "fc1.weight"
---@field module shears.Module? the module that owns it; nil in a table of tensors
---@field model shears.Module? the whole model; nil in a table of tensors
---@field weight shears.Tensor effective, detached and in evaluation mode; under `regrow = true`, the unmasked value
---@field mask shears.Tensor bool, true where a weight is kept
---@field grad shears.Tensor? the last gradient with respect to the unmasked value; it survives `zero_grad`
---@field gates integer the number of gates in the outputs; 1 outside recurrent layers
---@field input_norm shears.Tensor the norm of each weight's input; it broadcasts to the weight's shape
---@field state table the criterion's state between steps; it is saved with the Pruner
---@field key string? Internal: the tensor's name within its module
---@field example (shears.Tensor|shears.Tensor[])? Internal: the Pruner's option
---@field meter shears.InputStatisticsHook? Internal
---@field regrows boolean? Internal: masked weights are ranked too
---@field tensor shears.Tensor? Internal: the bare tensor
---@field tensor_mask shears.Tensor? Internal: its packed mask
---@field mask_entry shears.Tensor? Internal: the state dict's `NAME_mask` for a bare `NAME_orig`
---@field gain shears.Tensor? Internal: the `g` of a weight norm whose `v` is the bare tensor
---@field scale shears.Tensor? Internal: of a bare int8 tensor, one for each block
---@overload fun(name: string, owner: any, key: string?, model: shears.Module?): shears.Target
local Target = class.Object:extend("Target")

---Internal.
---@param name string
---@param owner shears.Module|shears.Tensor
---@param key string? with a module
---@param model shears.Module?
function Target:init(name, owner, key, model)
  self.name, self.key, self.model, self.state = name, key, model, {}
  self[key and "module" or "tensor"] = owner
end

---Internal: not cached, since tying or assigning a parameter replaces the slot.
---@return shears.Slot? slot nil for a bare tensor
function Target:get_slot()
  return self.module and slots.find(self.module, self.key, "Pruner")
end

---Returns the weight's shape.
---@return integer[]
function Target:shape()
  local slot = self:get_slot()
  return slot and slot:shape() or self.tensor.shape
end

---Internal: the Pruner's option `example` as an array, or nil.
---@return shears.Tensor[]?
function Target:get_example_inputs()
  return core.is_tensor(self.example) and { self.example } or self.example
end

---Internal: whether arbitrary values can be assigned to the weights.
---@return boolean
function Target:can_assign()
  local slot = self:get_slot()
  if slot then
    return apply_changes.can_assign(slot)
  end
  return not (self.gain or self.scale)
end

---Internal: the entries of the table that pruning a bare tensor modifies.
---@return shears.Tensor[]
function Target:list_tensors()
  local entries = { self.tensor }
  entries[#entries + 1] = self.gain
  entries[#entries + 1] = self.mask_entry
  return entries
end

---Zeroes weights of `g * v / |v|`, and keeps the norms of `v`. The result is then also exact for a link `g * v`, which
---has the same keys and shapes in a state dict.
---@param link shears.WeightNorm
---@param g shears.Tensor
---@param v shears.Tensor
---@param is_zeroed shears.Tensor bool
---@return shears.Tensor v
---@return shears.Tensor g
local function zero_weight_norm(link, g, v, is_zeroed)
  local new_g, new_v = link:zero_elements(g, v, is_zeroed)
  local new_norm = link:norm(new_v)
  return new_v * (link:norm(v) / (new_norm + new_norm:eq(0))), new_g
end

---Returns the bare tensor, and its gain if it has one, with the weights outside the packed `mask` at 0.
---@param target shears.Target
---@param mask shears.Tensor
---@return shears.Tensor values
---@return shears.Tensor? gain
local function mask_bare_tensor(target, mask)
  local values, gain = target.tensor:detach(), target.gain and target.gain:detach()
  if gain then
    local link = weight_norm_link.infer_link(gain, values.shape)
    return zero_weight_norm(link, gain, values, masks.unpack(mask, values.shape):logical_not())
  end
  return core.ops.apply_mask(values, mask)
end

---Internal: assigns `values` to the `selected` weights.
---@param selected shears.Tensor bool
---@param values shears.Tensor
---@param undo shears.ScopeGuard
function Target:assign_weights(selected, values, undo)
  local slot = self:get_slot()
  if slot then
    apply_changes.assign(slot, selected, values, undo)
  else
    apply_changes.overwrite(assert(self.tensor), core.ops.where(selected, values, self.tensor), undo)
  end
end

---Internal: sets the `selected` weights to 0.
---@param selected shears.Tensor bool
---@param undo shears.ScopeGuard
function Target:zero_weights(selected, undo)
  local slot = self:get_slot()
  if slot then
    apply_changes.zero(slot, selected, undo)
  else
    local values, gain = mask_bare_tensor(self, masks.pack(selected:logical_not()))
    apply_changes.overwrite(assert(self.tensor), values, undo)
    if gain then
      apply_changes.overwrite(assert(self.gain), gain, undo)
    end
  end
end

---Internal: the result of the module's `weight_layout(key)`, if it has that method.
---@return {output_dim: integer?, gates: integer?}
function Target:get_layout()
  local module = self.module
  return module and module.weight_layout and module:weight_layout(self.key) or {}
end

---Returns the weight's size as a matrix. A vector has one output.
---@return integer outputs
---@return integer inputs
function Target:matrix_shape()
  local shape = self:shape()
  local outputs = #shape < 2 and 1 or shape[self:get_layout().output_dim or 1]
  return outputs, arrays.product(shape) // math.max(outputs, 1)
end

---Reshapes `values` from the weight's shape to [outputs, inputs]. A convolution's inputs are its channels and
---kernel positions.
---@param values shears.Tensor
---@return shears.Tensor
function Target:matrix(values)
  arguments.check("matrix: values", values, "tensor")
  local dim = self:get_layout().output_dim
  return (dim and values:movedim(dim, 1) or values):reshape(self:matrix_shape())
end

---The inverse of `matrix`.
---@param matrix shears.Tensor
---@return shears.Tensor
function Target:unmatrix(matrix)
  arguments.check("unmatrix: matrix", matrix, "tensor")
  local shape, dim = { table.unpack(self:shape()) }, self:get_layout().output_dim
  if not dim then
    return matrix:reshape(shape)
  end
  table.insert(shape, 1, table.remove(shape, dim))
  return matrix:reshape(shape):movedim(1, dim)
end

---Internal.
---@return shears.Tensor? mask packed
function Target:get_packed_mask()
  local slot = self:get_slot()
  return slot and slot:get_mask() or self.tensor_mask or self.mask_entry and masks.pack(self.mask_entry)
end

---Internal: rejects a bare tensor that `apply_mask` cannot write, so that no update is partially applied.
function Target:check_writable()
  for _, tensor in ipairs(self:list_tensors()) do
    if not declaration.is_writable(state_keys.get_writable_mask(tensor)) then
      errors.fail("%s: cannot zero an expanded or derived tensor in place: clone it first", self.name)
    end
  end
end

---Internal: zeroes the masked elements of a bare tensor, which has no slot to mask it on read.
function Target:apply_mask()
  local mask = assert(self.tensor_mask)
  local values, gain = mask_bare_tensor(self, mask)
  self.tensor:detach():copy_(values)
  if gain then
    self.gain:detach():copy_(gain)
  end
  if self.mask_entry then
    state_keys.get_writable_mask(self.mask_entry):detach():copy_(masks.unpack(mask, values.shape))
  end
end

---Internal: sets the packed mask. For a bare tensor, `apply_mask` must follow.
---@param mask shears.Tensor
---@param undo shears.ScopeGuard
function Target:set_packed_mask(mask, undo)
  local slot = self:get_slot()
  if slot then
    return apply_changes.set_mask(slot, mask, undo)
  end
  undo:set(self, "tensor_mask", mask)
end

---Internal: the sums of the input statistics hook.
---@return shears.Tensor
function Target:get_input_sums()
  if not self.meter then
    errors.fail("%s: input_norm needs a criterion of the form {score = f, inputs = true}", self.name)
  end
  return self.meter.squares
    or errors.fail(
      "%s: the criterion needs inputs: create the Pruner first, then run the model on finite data",
      self.name
    )
end

---Returns the unmasked weight that a bare tensor stores.
---@param target shears.Target
---@return shears.Tensor
local function read_bare_weight(target)
  local tensor, scale = assert(target.tensor), target.scale
  if target.gain then
    return weight_norm_link.infer_link(target.gain, tensor.shape):forward(target.gain, tensor)
  elseif not scale then
    return tensor
  end
  for dim, size in ipairs(scale.shape) do
    scale = size > 1 and scale:repeat_interleave(tensor.shape[dim] // size, dim) or scale
  end
  return tensor:float() * scale
end

-- Getters of the computed fields.
---@type table<string, fun(target: shears.Target): any>
local getters = {}

function getters.weight(target)
  local _ <close> = autograd.no_grad()
  local slot = target:get_slot()
  local weight = slot and evaluation.read_slot(slot, target.regrows and "unmasked" or "unquantized")
    or read_bare_weight(target)
  if target.mask_entry and not target.regrows then
    return assert(weight):masked_fill(target.mask_entry:eq(0), 0)
  end
  return assert(weight):detach()
end

function getters.mask(target)
  return masks.unpack(target:get_packed_mask(), target:shape())
end

function getters.grad(target)
  local slot = target:get_slot()
  -- Without a mask or a chain, fall back to `grad`, which covers a backward pass before the Pruner existed.
  local original = slot and not (slot:get_mask() or slot:has_links()) and slot:get_originals()[1]
    or not target.gain and target.tensor
  return slot and slot:get_gradient() or original and original.grad or nil
end

function getters.gates(target)
  return target:get_layout().gates or 1
end

function getters.input_norm(target)
  local sums = target:get_input_sums()
  if target.meter.pairs then
    sums = target:unmatrix(sums:diagonal(0, 2, 3):repeat_interleave(target:matrix_shape() // #sums, 1))
  end
  return sums:sqrt()
end

---@param usage string
local function reject_tensor_use(usage)
  errors.fail("a criterion, pattern or scope receives targets, which are not tensors; write %s", usage)
end

for _, event in ipairs { "__add", "__sub", "__mul", "__div", "__pow", "__unm" } do
  Target[event] = function()
    reject_tensor_use "target.weight"
  end
end

---@param key any
---@return any
function Target:__index(key)
  local getter = getters[key]
  if getter then
    return getter(self)
  elseif Target[key] == nil and rawget(tensor_methods, key) then
    reject_tensor_use(("target.weight:%s(...)"):format(key))
  end
  return Target[key]
end

---@return string
function Target:__tostring()
  return ("Target %s [%s]"):format(self.name, table.concat(self:shape(), ", "))
end

return Target
