-- A forward hook that accumulates the squared inputs, or their Gram matrices, for one target.
local autograd = require "shears.tensor.autograd"
local batch_transaction = require "shears.module.batch_transaction"
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local input_gram = require "shears.mask.input_gram"
local input_norms = require "shears.mask.input_norms"
local members = require "shears.module.members"
local tracer = require "shears.tensor.tracer"

---@class shears.InputStatisticsHook: shears.Object
---@field key string
---@field squares shears.Tensor? in a shape that broadcasts to the weight's
---@field pairs boolean? `squares` holds Gram matrices: [groups, inputs, inputs]
---@field restarts boolean? the next inputs replace the sum
---@field takes_held_out boolean? whether it also runs inside `sh.evaluate`
---@field handle shears.HookHandle? on the target's own module
---@field tied {key: string, handle: shears.HookHandle}[]? the other layers that multiply by the same weight
---@overload fun(target: shears.Target, is_gram: boolean?): shears.InputStatisticsHook
local InputStatisticsHook = class.Object:extend("InputMeter")
InputStatisticsHook.is_weak_hook = true

---@param module shears.Module
---@param key string
---@return shears.InputRule?
---@private
function InputStatisticsHook:find_rule(module, key)
  return (self.pairs and input_gram.find_rule or input_norms.find_rule)(module, key)
end

---@param target shears.Target
---@param is_gram boolean?
function InputStatisticsHook:init(target, is_gram)
  self.key, self.pairs = target.key, is_gram or nil
  if not (target.module and self:find_rule(target.module, target.key)) then
    local message = "%s: the criterion needs input statistics, which %s does not support; exclude the tensor"
    errors.fail(message, target.name, target.module and target.module.class_name or "a table of tensors")
  end
  local layer = assert(target.module)
  for _, use in ipairs(self:list_tied_uses(target)) do
    local other = use.module
    local has_same_layout = other.transposed == layer.transposed and other.groups == layer.groups
    if is_gram and not (has_same_layout and self:find_rule(other, use.key)) then
      local message =
        "%s: is tied between a %s and a %s, whose input statistics cannot be added; exclude the tensor"
      errors.fail(message, target.name, layer.class_name, other.class_name)
    end
  end
end

---Lists the other layers that multiply by the weight of `target`. A lookup, as in an embedding, has no rule.
---@param target shears.Target
---@return {module: shears.Module, key: string}[]
---@private
function InputStatisticsHook:list_tied_uses(target)
  local slot, uses = assert(target:get_slot()), {}
  if slot:count_parents() == 1 or not target.model then
    return uses
  end
  for _, module in ipairs(target.model:modules()) do
    local keys, slots = members.list(module, "slots")
    for index, key in ipairs(keys) do
      local is_other = slots[index] == slot and not (module == target.module and key == target.key)
      if is_other and input_norms.find_rule(module, key) then
        uses[#uses + 1] = { module = module, key = key }
      end
    end
  end
  return uses
end

---@param target shears.Target
function InputStatisticsHook:attach(target)
  if self.handle then
    return
  end
  local hook = self --[[@as function]]
  self.handle = target.module:register_forward_hook(hook)
  for index, use in ipairs(self:list_tied_uses(target)) do
    self.tied = self.tied or {}
    self.tied[index] = { key = use.key, handle = use.module:register_forward_hook(hook) }
  end
end

---@return {key: string, handle: shears.HookHandle}[] uses none while the hook is detached
---@private
function InputStatisticsHook:list_uses()
  return self.handle and { self, table.unpack(self.tied or {}) } or {}
end

function InputStatisticsHook:detach()
  for _, use in ipairs(self:list_uses()) do
    use.handle:remove()
  end
  self.handle, self.tied = nil, nil
end

---Makes the next inputs replace the sum, which remains readable until then.
---@param undo shears.ScopeGuard?
function InputStatisticsHook:restart(undo)
  if undo and not self.restarts then
    undo:set(self, "restarts", true)
  end
  self.restarts = true
end

---@param module shears.Module
---@param inputs any[]
---@param ... any the outputs
function InputStatisticsHook:__call(module, inputs, ...)
  if tracer.get_recorder() or (evaluation.are_statistics_suspended() and not self.takes_held_out) then
    return -- trace examples and validation data must not affect the masks
  end
  local _ <close> = autograd.no_grad()
  for _, use in ipairs(self:list_uses()) do
    if use.handle.module == module then
      local squares = assert(self:find_rule(module, use.key))(module, use.key, inputs, ...)
      squares = self.squares and not self.restarts and self.squares + squares or squares
      if core.is_finite(squares:float()) then
        batch_transaction.set(self, "squares", squares)
        batch_transaction.set(self, "restarts", nil)
      end
    end
  end
end

return InputStatisticsHook
