-- Patterns: how quantization treats the calls of a layer class or of a function.
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local errors = require "shears.base.errors"
local functional = require "shears.nn.functional"
local nn = require "shears.nn"
local tensor = require "shears.tensor"

local patterns = {}

---Makes each call of a class or function one graph node, and defines how it is quantized.
---@class shears.quant.Pattern
---@field kind? "quantized"|"join"|"activation"|"rearrange"|"float" "quantized" by default
---@field weights string[]? the keys of a layer's weights; its `prunable_names` by default
---@field inputs integer[]? the positions of the arguments that are activations; all by default
---@field outputs integer[]? the positions of the results that are activations; all by default
---@field operands table<string, integer>? Internal: an operator's weight parameters, each with its output dimension
---@field keeps_levels boolean? Internal: its results have the quantization levels of its input

---By operator name, and by class.
---@type table<any, shears.quant.Pattern>
local BUILT_IN = {}

---@param names string operators and classes; # expands to 1, 2 and 3
---@param pattern shears.quant.Pattern
local function define_pattern(names, pattern)
  for template in names:gmatch "%S+" do
    for rank = 1, 3 do
      local name = template:gsub("#", rank)
      BUILT_IN[name:find "^%u" and nn[name] or assert(core.operators[name], name).name] = pattern
    end
  end
end

local FIRST = { 1 }
local LAYER = { kind = "quantized", inputs = FIRST, outputs = FIRST }

define_pattern("Linear Conv#d ConvTranspose#d RNN GRU LSTM RNNCell GRUCell LSTMCell rnn gru lstm", LAYER)
define_pattern("linear conv#d", { kind = "quantized", inputs = FIRST, operands = { weight = 1 } })
define_pattern("conv_transpose#d", { kind = "quantized", inputs = FIRST, operands = { weight = 2 } })
define_pattern("matmul", { kind = "join", operands = { input = -2, other = -1 } })
define_pattern("add sub mul cat", { kind = "join" })
define_pattern("ReLU relu", { kind = "activation", keeps_levels = true })
define_pattern("ReLU6 Hardtanh hardtanh clamp", { kind = "activation" })
define_pattern(
  [[Identity Flatten Unflatten Dropout Dropout#d MaxPool#d AdaptiveMaxPool#d ZeroPad#d ReflectionPad#d
    ReplicationPad#d view reshape flatten unflatten squeeze unsqueeze transpose permute expand narrow select
    slice index_select gather contiguous clone detach dropout max_pool#d adaptive_max_pool#d amax amin]],
  { kind = "rearrange", keeps_levels = true }
)
define_pattern(
  [[BatchNorm#d InstanceNorm#d GroupNorm LayerNorm RMSNorm AvgPool#d AdaptiveAvgPool#d Upsample ELU GELU GLU
    Hardsigmoid Hardswish LeakyReLU Mish PReLU SELU SiLU Sigmoid Softmax Softplus Softsign Tanh batch_norm
    layer_norm avg_pool#d adaptive_avg_pool#d elu gelu hardsigmoid hardswish leaky_relu mish selu silu sigmoid
    softmax softplus tanh abs neg div mean sum]],
  { kind = "float" }
)

---@param value any
---@return boolean
function patterns.is_layer_class(value)
  return type(value) == "table" and rawget(value, "class") == value and value.register_buffer ~= nil
end

---Returns the key of `callee` in a graph: its name if it is an operator, otherwise the function itself.
---@param callee any
---@return any
function patterns.get_key(callee)
  for _, namespace in ipairs { core.ops, functional, tensor.functions, tensor.methods } do
    for name, value in next, namespace do
      if rawequal(value, callee) and core.operators[name] then
        return name
      end
    end
  end
  return callee
end

local OPTIONS = {
  { "kind", { "quantized", "join", "activation", "rearrange", "float" }, "quantized" },
  { "weights", "array?" },
  { "inputs", "array?" },
  { "outputs", "array?" },
}

---Validates a user-defined pattern.
---@param error_prefix string
---@param key any
---@param options any
---@return shears.quant.Pattern
function patterns.check(error_prefix, key, options)
  local pattern = arguments.parse_options(error_prefix, options, OPTIONS)
  for option, kind in pairs { weights = "string", inputs = "size", outputs = "size" } do
    for _, entry in ipairs(pattern[option] or {}) do
      arguments.check(("%s: %s"):format(error_prefix, option), entry, kind)
    end
  end
  if pattern.weights and not patterns.is_layer_class(key) then
    errors.fail("%s: weights requires a layer class; a function's weights are its arguments", error_prefix)
  end
  pattern.keeps_levels = pattern.kind == "rearrange"
  return pattern
end

---Returns the entry of `class` in `by_key`, or that of its nearest base class.
---@generic T
---@param by_key table<any, T>
---@param class table?
---@return T?
function patterns.find_inherited(by_key, class)
  while class and not by_key[class] do
    class = rawget(class, "super")
  end
  return class and by_key[class]
end

---@param custom table<any, shears.quant.Pattern> user-defined patterns, by class or `get_key`
---@param key any an operator's name, a function, or a class
---@return shears.quant.Pattern?
function patterns.find(custom, key)
  if patterns.is_layer_class(key) then
    return patterns.find_inherited(custom, key) or BUILT_IN[key]
  end
  return custom[key] or BUILT_IN[key]
end

return patterns
