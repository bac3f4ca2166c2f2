-- Activation layers.
local F = require "shears.nn.functional"
local initializers = require "shears.nn.initializers"
local layer = require "shears.nn.layer"

local INPLACE = { "inplace", "boolean", false }
local DIM = { "dim", "position" }
local MIN_VAL, MAX_VAL = { "min_val", "number", -1.0 }, { "max_val", "number", 1.0 }

local M = {}

---@param name string
---@param compute function
---@param ... shears.Parameter
local function define_activation(name, compute, ...)
  local parameters, printed_fields = { ... }, {}
  for i, parameter in ipairs(parameters) do
    printed_fields[i] = parameter == INPLACE and "inplace?" or parameter[1]
  end
  M[name] = layer.define_op(name, parameters, compute, printed_fields)
end

---max(x, 0).
define_activation("ReLU", F.relu, INPLACE)
---Clamps between 0 and 6.
define_activation("ReLU6", F.relu6, INPLACE)
---x above 0, and `negative_slope` times x below.
define_activation("LeakyReLU", F.leaky_relu, { "negative_slope", "number", 0.01 }, INPLACE)
---x above 0, and `alpha` times (exp(x) - 1) below.
define_activation("ELU", F.elu, { "alpha", "number", 1.0 }, INPLACE)
---A scaled ELU that preserves a mean of 0 and a variance of 1.
define_activation("SELU", F.selu, INPLACE)
---x times the standard normal CDF of x, exact or approximated with tanh.
define_activation("GELU", F.gelu, { "approximate", { "none", "tanh" }, "none" })
---x times sigmoid(x).
define_activation("SiLU", F.silu, INPLACE)
---x times tanh(softplus(x)).
define_activation("Mish", F.mish, INPLACE)
---log(1 + exp(`beta` x)) / `beta`, or x itself where `beta` x is above `threshold`.
define_activation("Softplus", F.softplus, { "beta", "number", 1.0 }, { "threshold", "number", 20.0 })
---x / (1 + abs(x)).
define_activation("Softsign", F.softsign)
---Clamps between `min_val` and `max_val`.
define_activation("Hardtanh", F.hardtanh, MIN_VAL, MAX_VAL, INPLACE)
---x / 6 + 1 / 2, clamped between 0 and 1.
define_activation("Hardsigmoid", F.hardsigmoid, INPLACE)
---x times hardsigmoid(x).
define_activation("Hardswish", F.hardswish, INPLACE)
---The logarithm of sigmoid(x).
define_activation("LogSigmoid", F.logsigmoid)
---The hyperbolic tangent.
define_activation("Tanh", F.tanh)
---1 / (1 + exp(-x)).
define_activation("Sigmoid", F.sigmoid)
---The first half along `dim`, times the sigmoid of the second.
define_activation("GLU", F.glu, { "dim", "position", -1 })
---Exponentials, scaled to a sum of 1 along `dim`.
define_activation("Softmax", F.softmax, DIM)
---The logarithm of the softmax along `dim`.
define_activation("LogSoftmax", F.log_softmax, DIM)

local PRELU_PARAMETERS = { { "num_parameters", "size", 1 }, { "init", "number", 0.25 } }

---x above 0, and a learned slope times x below. The slope is shared, or per channel. The argument `init` is
---stored in the field `initial_slope`.
local PReLU = layer.define("PReLU", PRELU_PARAMETERS, function(self, args)
  layer.add_parameter(self, "weight", { args.num_parameters })
  self.initial_slope, args.init = args.init, nil
end)
M.PReLU = PReLU

function PReLU:reset_parameters()
  layer.reset_tensor(self, "weight", initializers.constant_, self.initial_slope)
end

---@param input shears.Tensor
---@return shears.Tensor
function PReLU:forward(input)
  return F.prelu(input, self.weight)
end

function PReLU:refresh_sizes()
  self.num_parameters = layer.get_shape(self, "weight")[1]
end

---@return string
function PReLU:extra_repr()
  return layer.format_fields(self, { "num_parameters" })
end

return M
