-- Lowers loss functions, for models that score their inputs, such as anomaly detectors.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local data_movement = require "shears.compile.data_movement"
local view = require "shears.compile.view"

---@type table<string, shears.compile.Rule>
local rules = {}

---@param program shears.compile.Program
---@param values shears.compile.View
---@return shears.compile.View
local function sum_all(program, values)
  return program:reduce("sum", program:reshape(values, { arrays.product(values.shape) }), { 1 })
end

---@param program shears.compile.Program
---@param args table
---@param losses shears.compile.View
---@param divisor shears.compile.Operand? of the mean; by default the number of losses
---@return shears.compile.View
local function apply_reduction(program, args, losses, divisor)
  if args.reduction == "none" then
    return losses
  elseif args.reduction == "sum" then
    return sum_all(program, losses)
  end
  local count = args.reduction == "batchmean" and (losses.shape[1] or 1) or arrays.product(losses.shape)
  return program:binary("div", sum_all(program, losses), divisor or count)
end

---Half the squared error up to `delta`, and linear beyond it.
---@param p shears.compile.Program
---@param args table
---@param delta number
---@return shears.compile.View
local function compute_huber(p, args, delta)
  local distance = p:unary("abs", p:binary("sub", args.input, args.target))
  local clamped = p:binary("minimum", distance, delta)
  return p:binary("mul", clamped, p:binary("sub", distance, p:binary("mul", clamped, 0.5)))
end

---The negated average of two log-probabilities, weighted by the target.
---@param p shears.compile.Program
---@param args table
---@param log_p1 shears.compile.View
---@param log_p0 shears.compile.View
---@return shears.compile.View
local function compute_binary_entropy(p, args, log_p1, log_p0)
  local zero_term = p:binary("mul", p:binary("sub", args.target, 1), log_p0)
  local losses = p:binary("sub", zero_term, p:binary("mul", args.target, log_p1))
  return args.weight and p:binary("mul", losses, args.weight) or losses
end

---@type table<string, fun(p: shears.compile.Program, args: table): shears.compile.View>
local POINTWISE = {}

function POINTWISE.mse_loss(p, args)
  return p:unary("square", p:binary("sub", args.input, args.target))
end

function POINTWISE.l1_loss(p, args)
  return p:unary("abs", p:binary("sub", args.input, args.target))
end

function POINTWISE.huber_loss(p, args)
  return compute_huber(p, args, args.delta)
end

function POINTWISE.smooth_l1_loss(p, args)
  return args.beta == 0 and POINTWISE.l1_loss(p, args)
    or p:binary("div", compute_huber(p, args, args.beta), args.beta)
end

local MIN_LOG = -100 -- as in PyTorch

function POINTWISE.binary_cross_entropy(p, args)
  local log_p1, log_p0 = p:unary("log", args.input), p:unary("log1p", p:unary("neg", args.input))
  log_p1, log_p0 = p:binary("maximum", log_p1, MIN_LOG), p:binary("maximum", log_p0, MIN_LOG)
  return compute_binary_entropy(p, args, log_p1, log_p0)
end

function POINTWISE.binary_cross_entropy_with_logits(p, args)
  local log_p1 = p:binary("mul", p:unary("logsigmoid", args.input), args.pos_weight or 1)
  return compute_binary_entropy(p, args, log_p1, p:unary("logsigmoid", p:unary("neg", args.input)))
end

function POINTWISE.kl_div(p, args)
  if args.log_target then
    return p:binary("mul", p:unary("exp", args.target), p:binary("sub", args.target, args.input))
  end
  local logarithm = p:select(args.target, p:unary("log", args.target), 0)
  return p:binary("mul", args.target, p:binary("sub", logarithm, args.input))
end

for name, compute_losses in pairs(POINTWISE) do
  rules[name] = function(program, args)
    return apply_reduction(program, args, compute_losses(program, args))
  end
end

function rules.nll_loss(p, args, call)
  local dim = math.min(#args.input.shape, 2)
  local scores = view.move_last(args.input, { dim })
  local last, classes, smoothing = #scores.shape, args.input.shape[dim], args.label_smoothing or 0
  if call.operator.name == "cross_entropy" then
    scores = p:map_along({ opcode = "log_softmax" }, scores, { last })
  end
  local weights = args.weight or view.constant(core.ops.full({ classes }, 1.0))
  local costs = p:binary("mul", scores, p:binary("sub", 0, weights))
  local function apply_smoothing(losses)
    local uniform_term = p:binary("mul", p:reduce("sum", costs, { last }), smoothing / classes)
    return smoothing > 0 and p:binary("add", p:binary("mul", losses, 1 - smoothing), uniform_term) or losses
  end
  if call.tensors.target:is_floating_point() then
    local weighted = p:binary("mul", costs, view.move_last(args.target, { dim }))
    return apply_reduction(p, args, apply_smoothing(p:reduce("sum", weighted, { last })))
  end
  local labels = p:reshape(args.target, view.allocate_like(scores, 1).shape)
  local is_counted = p:binary("ne", labels, args.ignore_index)
  labels = p:select(is_counted, labels, 0)
  local label_weights =
    p:select(is_counted, data_movement.gather(p, view.expand(weights, scores.shape), last, labels), 0)
  local losses = p:select(is_counted, apply_smoothing(data_movement.gather(p, costs, last, labels)), 0)
  return apply_reduction(p, args, losses, sum_all(p, label_weights))
end

rules.cross_entropy = rules.nll_loss

return rules
