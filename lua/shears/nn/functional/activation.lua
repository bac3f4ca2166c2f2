-- Composite activations, and the argument `inplace` for activations that are operators.
local composite_helpers = require "shears.tensor.composite_helpers"
local core = require "shears.core"
local fail = require("shears.base.errors").fail

local ops, define, INPUT = core.ops, composite_helpers.define, composite_helpers.INPUT
local INPLACE = { "inplace", "boolean", false }

local M = {}

for name in ("relu leaky_relu elu selu silu mish hardtanh hardsigmoid hardswish"):gmatch "%S+" do
  local parameters = { INPUT }
  for i, setting in ipairs(core.operators[name].parameters) do
    parameters[i] = parameters[i] or { setting.name, "number", setting.default }
  end
  table.insert(parameters, INPLACE)
  local count, operator, inplace_operator = #parameters, ops[name], ops[name .. "_"]
  local parse_and_call = define(name, parameters, function(...)
    local args = { ... }
    return (args[count] and inplace_operator or operator)(table.unpack(args, 1, count - 1))
  end)
  M[name] = function(...)
    return (select("#", ...) == 1 and core.is_tensor((...)) and operator or parse_and_call)(...)
  end
end

---Clamps between 0 and 6.
---@type fun(input: shears.Tensor, inplace?: boolean): shears.Tensor
M.relu6 = define("relu6", { INPUT, INPLACE }, function(input, inplace)
  return (inplace and ops.hardtanh_ or ops.hardtanh)(input, 0, 6)
end)

---x / (1 + |x|).
---@type fun(input: shears.Tensor): shears.Tensor
M.softsign = define("softsign", { INPUT }, function(input)
  return input / (input:abs() + 1)
end)

---The first half along `dim`, times the sigmoid of the second.
---@type fun(input: shears.Tensor, dim?: integer): shears.Tensor
M.glu = define("glu", { INPUT, { "dim", "position", -1 } }, function(input, dim)
  local size = input.shape[composite_helpers.normalize_dim("glu", dim, input:dim())]
  if size % 2 ~= 0 then
    fail("glu: input: expected an even size in dimension %d, got shape %s", dim, input.shape)
  end
  local halves = input:chunk(2, dim)
  return halves[1] * halves[2]:sigmoid()
end)

---x above 0, and `weight` times x below. `weight` has one element, or one per channel.
---@type fun(input: shears.Tensor, weight: shears.Tensor): shears.Tensor
M.prelu = define("prelu", { INPUT, { "weight", "tensor" } }, function(input, weight)
  local channel_count = input.shape[2] or 1
  if weight:dim() > 1 or (weight:numel() ~= 1 and weight:numel() ~= channel_count) then
    local message = "prelu: weight: expected shape [1], or [%d] for an input of shape %s, got %s"
    fail(message, channel_count, input.shape, weight.shape)
  end
  local slope = input:dim() == 0 and weight:squeeze() or weight
  for _ = 3, input:dim() do
    slope = slope:unsqueeze(-1)
  end
  return ops.where(input:gt(0), input, input * slope)
end)

return M
