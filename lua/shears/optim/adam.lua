-- Adam and AdamW, which differ only in how they apply weight decay.
local Fused = require "shears.optim.fused"
local arguments = require "shears.base.arguments"
local checks = require "shears.optim.checks"
local errors = require "shears.base.errors"

---@param weight_decay number
---@return table[]
local function create_options(weight_decay)
  return {
    { "lr", "nonnegative", 1e-3 },
    { "betas", "array", { 0.9, 0.999 } },
    { "eps", "nonnegative", 1e-8 },
    { "weight_decay", "nonnegative", weight_decay },
    { "amsgrad", "boolean", false },
    { "maximize", "boolean", false },
  }
end

---Adam. Its weight decay is added to the gradient.
---@class shears.Adam: shears.FusedOptimizer
local Adam = Fused:extend "Adam"
Adam._options = create_options(0)
Adam._moment_names = { "exp_avg", "exp_avg_sq", "max_exp_avg_sq" }

local parse_adam = arguments.create_parser("Adam", { { "params", "array" }, table.unpack(Adam._options) })

---@param ... any params, lr = 1e-3, betas = {0.9, 0.999}, eps = 1e-8, weight_decay = 0, amsgrad, maximize
function Adam:init(...)
  Fused.init(self, parse_adam(checks.reject_model(self.class_name .. ": params", ...)))
end

---@param group shears.ParamGroup
function Adam:_check_group(group)
  Fused._check_group(self, group)
  local error_prefix = self.class_name .. ": betas"
  if #group.betas ~= 2 then
    errors.raise_expected(error_prefix, "two numbers", group.betas)
  end
  checks.check_below_one(error_prefix, group.betas[1])
  checks.check_below_one(error_prefix, group.betas[2])
end

local MOMENT_NAMES = { "exp_avg", "exp_avg_sq" }

---@param group shears.ParamGroup
---@param state table
---@return shears.FusedUpdate
function Adam._create_update(_, group, state)
  local step = (state.step or 0) + 1
  local beta1, beta2 = group.betas[1], group.betas[2]
  return {
    moments = group.amsgrad and Adam._moment_names or MOMENT_NAMES,
    step = step,
    rate = group.lr / (1 - beta1 ^ step),
    weight_decay = group.weight_decay,
    first_decay = beta1,
    first_gain = 1 - beta1,
    second_decay = beta2,
    second_gain = 1 - beta2,
    rms_scale = 1 / math.sqrt(1 - beta2 ^ step),
    epsilon = group.eps,
  }
end

---Adam with decoupled weight decay, which scales the weights directly.
---@class shears.AdamW: shears.Adam
local AdamW = Adam:extend "AdamW"
AdamW._options = create_options(0.01)

local parse_adamw = arguments.create_parser("AdamW", { { "params", "array" }, table.unpack(AdamW._options) })

---@param ... any as for Adam, but weight_decay = 0.01
function AdamW:init(...)
  Fused.init(self, parse_adamw(checks.reject_model(self.class_name .. ": params", ...)))
end

---@param group shears.ParamGroup
---@param state table
---@return shears.FusedUpdate
function AdamW:_create_update(group, state)
  local update = Adam._create_update(self, group, state)
  update.weight_decay, update.weight_scale = 0, 1 - group.lr * group.weight_decay
  return update
end

return { Adam = Adam, AdamW = AdamW }
