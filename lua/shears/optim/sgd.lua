-- Stochastic gradient descent.
local Fused = require "shears.optim.fused"
local arguments = require "shears.base.arguments"
local checks = require "shears.optim.checks"
local errors = require "shears.base.errors"

---Stochastic gradient descent, with or without momentum.
---@class shears.SGD: shears.FusedOptimizer
local SGD = Fused:extend "SGD"

SGD._options = {
  { "lr", "nonnegative", 1e-3 },
  { "momentum", "nonnegative", 0 },
  { "dampening", "fraction", 0 },
  { "weight_decay", "nonnegative", 0 },
  { "nesterov", "boolean", false },
  { "maximize", "boolean", false },
}

SGD._moment_names = { "momentum_buffer" }

local parse = arguments.create_parser("SGD", { { "params", "array" }, table.unpack(SGD._options) })

---@param ... any params, lr = 1e-3, momentum = 0, dampening = 0, weight_decay = 0, nesterov, maximize
function SGD:init(...)
  Fused.init(self, parse(checks.reject_model(self.class_name .. ": params", ...)))
end

---@param group shears.ParamGroup
function SGD:_check_group(group)
  Fused._check_group(self, group)
  if group.nesterov and (group.momentum == 0 or group.dampening ~= 0) then
    errors.fail "SGD: nesterov requires momentum > 0 and dampening = 0"
  end
end

local NO_MOMENTS = {}

---@param group shears.ParamGroup
---@param state table
---@return shears.FusedUpdate
function SGD._create_update(_, group, state)
  return {
    moments = group.momentum ~= 0 and SGD._moment_names or NO_MOMENTS,
    rate = group.lr,
    weight_decay = group.weight_decay,
    first_decay = group.momentum,
    first_gain = state.momentum_buffer and 1 - group.dampening or 1,
    nesterov_factor = group.nesterov and group.momentum or 0,
  }
end

return SGD
