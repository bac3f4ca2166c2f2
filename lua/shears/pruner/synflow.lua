-- SynFlow (Tanaka et al., 2020): one pass on an input of ones, with each parameter replaced by its magnitude.
local Module = require "shears.module"
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local core = require "shears.core"
local coroutine_scopes = require "shears.base.coroutine_scopes"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local scope_guard = require "shears.base.scope_guard"
local slots = require "shears.module.slots"

local T = require("shears.tensor").functions

local synflow = {}

---A parametrization that returns a constant. The value is wrapped so that it is not registered as a member.
local Constant = Module:extend("Constant")

---@param value shears.Tensor
function Constant:init(value)
  self.values = { value }
end

---@return shears.Tensor
function Constant:forward()
  return self.values[1]
end

---Appends a link to each float parameter's chain that returns its magnitude. The originals are unchanged.
---@param model shears.Module
---@param undo shears.ScopeGuard
---@return table<shears.Slot, shears.Tensor> magnitudes
local function substitute_magnitudes(model, undo)
  local magnitudes = {}
  for _, entry in ipairs(slots.list(model)) do
    local value = not entry.slot:get_parts().is_buffer and entry.slot:read_unmasked()
    if value and value.dtype == "float32" then
      magnitudes[entry.slot] = value:detach():abs()
    end
  end
  for slot, magnitude in pairs(magnitudes) do
    local parts = slot:get_parts()
    undo:add(function()
      slot:set_parts { links = parts.links, shape = parts.shape or false }
    end)
    magnitude.requires_grad = true
    slot:set_parts { links = arrays.extend({ table.unpack(parts.links) }, { Constant(magnitude) }) }
  end
  return magnitudes
end

---Returns ones in the shape of the option `example`, or else of the first layer's input.
---@param target shears.Target
---@return shears.Tensor[]
local function create_inputs(target)
  local inputs = target:get_example_inputs()
  local first = not inputs and slots.list(target.model)[1]
  if first and first.module.in_features then
    return { T.ones(1, first.module.in_features) }
  elseif not inputs then
    errors.fail('Pruner: the criterion "synflow" runs the model, so it needs the option example')
  end
  return arrays.map(inputs or {}, function(input)
    return core.is_tensor(input) and input.dtype:find "float" and T.ones_like(input) or input
  end)
end

---Sets each target's `state.flow` to the gradient of the sum of the model's first output.
---@param targets shears.Target[]
function synflow.compute_flow(targets)
  local model = targets[1].model
  if not model then
    return errors.fail('Pruner: the criterion "synflow" needs a model to run, got a table of tensors')
  end
  local inputs = create_inputs(targets[1])
  local _ <close> = evaluation.enter(model)
  local _ <close> = coroutine_scopes.lock() -- no other script may see the substituted weights
  local undo <close> = scope_guard.new()
  local magnitudes, leaves = substitute_magnitudes(model, undo), {}
  for i, target in ipairs(targets) do
    leaves[i] = magnitudes[target:get_slot()]
      or errors.fail('%s: "synflow" expects float32 weights', target.name)
  end
  local _ <close> = autograd.enable_grad()
  local total = model(table.unpack(inputs)):sum()
  if not total:isfinite():item() then
    errors.fail('Pruner: the criterion "synflow" overflows float32 in this model')
  end
  for i, flow in ipairs(autograd.grad(total, leaves, { allow_unused = true })) do
    targets[i].state.flow = flow
  end
end

return synflow
