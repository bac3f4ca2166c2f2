-- PyTorch's aliases and shorthands for other operators.
local arguments = require "shears.base.arguments"
local composite_helpers = require "shears.tensor.composite_helpers"
local core = require "shears.core"
local creation = require "shears.tensor.creation"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local shape_ops = require "shears.tensor.shape_ops"

local ops, define, INPUT = core.ops, composite_helpers.define, composite_helpers.INPUT
local both, methods = {}, {}

---Clamps the elements to at least `min`.
both.clamp_min = define("clamp_min", { INPUT, { "min", "number|tensor" } }, function(input, min)
  return input:clamp { min = min }
end)

---Clamps the elements to at most `max`.
both.clamp_max = define("clamp_max", { INPUT, { "max", "number|tensor" } }, function(input, max)
  return input:clamp { max = max }
end)

---A view that is broadcast to `shape`, the same as `expand`.
both.broadcast_to = define("broadcast_to", { INPUT, { "shape", "integers" } }, ops.expand)

---All the elements as one vector.
both.ravel = define("ravel", { INPUT }, function(input)
  return input:reshape(input:numel())
end)

---The inverse of `sigmoid`. With `eps`, the input is first clamped to the range from `eps` to 1 - `eps`.
both.logit = define("logit", { INPUT, { "eps", "fraction?" } }, function(input, eps)
  local probability = eps and input:clamp(eps, 1 - eps) or input
  return (probability / (1 - probability)):log()
end)

local DIFF = { INPUT, { "n", "count", 1 }, { "dim", "position", -1 } }

---The differences of adjacent elements along a dimension, applied `n` times.
both.diff = define("diff", DIFF, function(input, n, dim)
  for _ = 1, math.min(n, input:size(dim)) do
    local length = input:size(dim) - 1
    input = input:narrow(dim, math.min(2, length + 1), length) - input:narrow(dim, 1, length)
  end
  return input
end)

---The Kronecker product.
both.kron = define("kron", { INPUT, { "other", "tensor" } }, function(input, other)
  local input_shape, other_shape, shape = {}, {}, {}
  local rank = math.max(input.ndim, other.ndim)
  for dim = 1, rank do
    local a, b = input.shape[dim - rank - 1] or 1, other.shape[dim - rank - 1] or 1
    input_shape[2 * dim - 1], input_shape[2 * dim], other_shape[2 * dim - 1], other_shape[2 * dim], shape[dim] =
      a, 1, 1, b, a * b
  end
  return (input:reshape(input_shape) * other:reshape(other_shape)):reshape(shape)
end)

local FILL_DIAGONAL = { INPUT, { "fill_value", "number" } }

---Sets a matrix's diagonal to one value.
methods.fill_diagonal_ = define("fill_diagonal_", FILL_DIAGONAL, function(input, value)
  if input.ndim ~= 2 then
    errors.raise_expected("fill_diagonal_", "a matrix", input)
  end
  input:diagonal():fill_(value)
  return input
end)

---Returns the tensor itself, so that dense and sparse tensors can be handled alike.
methods.to_dense = define("to_dense", { INPUT }, function(input)
  return input
end)

---The number of elements, the same as `numel`.
---@type fun(input: shears.Tensor): integer
methods.nelement = define("nelement", { INPUT }, function(input)
  return input:numel()
end)

---`new_zeros`, `new_ones`, `new_empty`, `new_full`, `new_tensor`: The same as `sh.zeros` and the others, with this
---tensor's type unless `dtype` names another.
for _, name in ipairs { "zeros", "ones", "empty", "full", "tensor" } do
  methods["new_" .. name] = function(self, ...)
    local args = table.pack(...)
    local options = { dtype = arguments.check("new_" .. name .. ": input", self, "tensor").dtype }
    if args.n > 1 and arguments.is_named(args[args.n]) then
      maps.merge(options, args[args.n])
      args.n = args.n - 1
    end
    args[args.n + 1] = options
    return creation[name](table.unpack(args, 1, args.n + 1))
  end
end

---Maps each alias to the canonical name of its operator.
local ALIASES = {
  ---Another name for `clamp`.
  clip = "clamp",
  ---Another name for `div`.
  divide = "div",
  ---Another name for `gt`.
  greater = "gt",
  ---Another name for `lt`.
  less = "lt",
  ---Another name for `movedim`.
  moveaxis = "movedim",
  ---Another name for `mul`.
  multiply = "mul",
  ---Another name for `neg`.
  negative = "neg",
  ---Another name for `ne`.
  not_equal = "ne",
  ---Another name for `sub`.
  subtract = "sub",
  ---Another name for `transpose`.
  swapaxes = "transpose",
  ---Another name for `div`.
  true_divide = "div",
}

for alias, name in pairs(ALIASES) do
  local operator = ops[name] or shape_ops.both[name]
  -- A separate closure, so that checkpoints still store the operator under its canonical name.
  both[alias] = function(...)
    return operator(...)
  end
end

return { both = both, methods = methods }
