-- Export rules for elementwise operators, matrix products, reductions, normalization and random sampling.
local arrays = require "shears.base.arrays"
local binary_operator_names = require "shears.onnx.binary_operator_names"
local ops = require("shears.core").ops

---@type table<string, shears.onnx.Rule>
local rules = {}

local FLOAT_OPERATORS =
  "Acos Asin Atan Cos Erf Exp Log Reciprocal Sigmoid Sin Sqrt Tanh Selu Ceil Floor Round"
for op_type in FLOAT_OPERATORS:gmatch "%S+" do
  rules[op_type:lower()] = function(e, args)
    return e:add(op_type, { e:as_float(args.input) }), e.float_dtype
  end
end

---Returns the dtype to compute `result` in. Runtimes lack many operators for narrow integers.
---@param result shears.onnx.Operand
---@return string
local function widen_dtype(result)
  return result.dtype == "float64" and "float64" or result.dtype:find "float" and "float32" or "int64"
end

for _, op_type in ipairs { "Abs", "Neg", "Sign" } do
  rules[op_type:lower()] = function(e, args, result)
    return e:add(op_type, { e:as(args.input, widen_dtype(result)) }), widen_dtype(result)
  end
end

---Emits an expression tree such as `{"Add", x, {"Neg", y}, 1}`. Numbers have `dtype`; string keys are
---attributes.
---@param e shears.onnx.Emitter
---@param tree any
---@param dtype string?
---@return string
local function emit_tree(e, tree, dtype)
  if type(tree) == "string" then
    return tree
  elseif type(tree) == "number" then
    return e:as(tree, dtype)
  end
  local inputs, attributes = {}, {}
  for index = 2, #tree do
    inputs[index - 1] = emit_tree(e, tree[index], dtype)
  end
  for key, value in pairs(tree) do
    if type(key) == "string" then
      attributes[key] = value + 0.0
    end
  end
  return e:add(tree[1], inputs, attributes)
end

---@param x any
---@return table
local function truncate(x)
  return { "Mul", { "Sign", x }, { "Floor", { "Abs", x } } }
end

-- stylua: ignore
---@type table<string, fun(x: string, args: table): table>
local TREES = {
  relu = function(x) return { "Relu", x } end,
  square = function(x) return { "Mul", x, x } end,
  rsqrt = function(x) return { "Reciprocal", { "Sqrt", x } } end,
  trunc = truncate,
  silu = function(x) return { "Mul", x, { "Sigmoid", x } } end,
  mish = function(x) return { "Mul", x, { "Tanh", { "Softplus", x } } } end,
  logsigmoid = function(x) return { "Neg", { "Softplus", { "Neg", x } } } end,
  hardsigmoid = function(x) return { "HardSigmoid", x, alpha = 1 / 6 } end,
  hardswish = function(x) return { "Mul", x, { "HardSigmoid", x, alpha = 1 / 6 } } end,
  hardtanh = function(x, args) return { "Clip", x, args.min_val, args.max_val } end,
  leaky_relu = function(x, args) return { "LeakyRelu", x, alpha = args.negative_slope } end,
  elu = function(x, args) return { "Elu", x, alpha = args.alpha } end,
}

-- Below this magnitude, expm1 and log1p are series, since the sum with 1 would lose digits.
local SERIES_LIMIT = 0.25

---Returns the polynomial in `x` with `coefficients`, the constant term first.
---@param x string
---@param coefficients number[]
---@return table
local function build_polynomial(x, coefficients)
  local tree = coefficients[#coefficients] ---@type any
  for index = #coefficients - 1, 1, -1 do
    tree = { "Add", { "Mul", tree, x }, coefficients[index] }
  end
  return tree
end

function rules.tan(e, args)
  local x = e:as_float(args.input) -- ONNX Runtime has no float64 Tan
  return emit_tree(e, e.float_dtype == "float64" and { "Div", { "Sin", x }, { "Cos", x } } or { "Tan", x })
end

function rules.expm1(e, args)
  local x = e:as_float(args.input)
  local small = emit_tree(e, { "Clip", x, -SERIES_LIMIT, SERIES_LIMIT })
  local series = { "Mul", small, build_polynomial(small, { 1, 1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720 }) }
  return emit_tree(e, { "Where", { "Equal", x, small }, series, { "Sub", { "Exp", x }, 1 } }), e.float_dtype
end

function rules.log1p(e, args)
  local x = e:as_float(args.input)
  local small = emit_tree(e, { "Clip", x, -SERIES_LIMIT, SERIES_LIMIT })
  local ratio = emit_tree(e, { "Div", small, { "Add", small, 2 } }) -- log1p(x) = 2 atanh(x / (x + 2))
  local series =
    { "Mul", ratio, build_polynomial(e:add("Mul", { ratio, ratio }), { 2, 2 / 3, 2 / 5, 2 / 7 }) }
  return emit_tree(e, { "Where", { "Equal", x, small }, series, { "Log", { "Add", x, 1 } } }), e.float_dtype
end

function TREES.gelu(x, args)
  local erf = { "Erf", { "Div", x, math.sqrt(2) } }
  if args.approximate == "tanh" then
    erf = { "Tanh", { "Mul", { "Add", x, { "Mul", { "Pow", x, 3 }, 0.044715 } }, math.sqrt(2 / math.pi) } }
  end
  return { "Mul", { "Mul", x, { "Add", erf, 1 } }, 0.5 }
end

function TREES.softplus(x, args)
  if args.beta == 1 and args.threshold >= 20 then -- above 20, softplus(x) equals x in float32
    return { "Softplus", x }
  end
  local scaled = { "Mul", x, args.beta }
  return { "Where", { "Greater", scaled, args.threshold }, x, { "Div", { "Softplus", scaled }, args.beta } }
end

for name, build in pairs(TREES) do
  rules[name] = function(e, args)
    return emit_tree(e, build(e:as_float(args.input), args)), e.float_dtype
  end
end

local DIV_POW = { Div = "div", Pow = "pow" }
for _, group in ipairs { binary_operator_names.ARITHMETIC, binary_operator_names.EXTREMES, DIV_POW } do
  for op_type, name in pairs(group) do
    rules[name] = function(e, args, result)
      local dtype = widen_dtype(result)
      local other = e:as(args.exponent or args.other, dtype)
      other = (args.alpha or 1) ~= 1 and e:add("Mul", { other, e:as(args.alpha, dtype) }) or other
      return e:add(op_type, { e:as(args.input, dtype), other }), dtype
    end
  end
end

for _, name in ipairs { "floor_divide", "remainder", "fmod" } do
  rules[name] = function(e, args, result)
    local dtype = widen_dtype(result)
    local x, y = e:as(args.input, dtype), e:as(args.other, dtype)
    if name == "fmod" then
      return e:add("Mod", { x, y }, { fmod = 1 }), dtype
    end
    local quotient = dtype == "int64" and { "Div", { "Sub", x, { "Mod", x, y } }, y }
      or { "Floor", { "Div", x, y } }
    return emit_tree(e, name == "remainder" and { "Sub", x, { "Mul", quotient, y } } or quotient, dtype),
      dtype
  end
end

function rules.atan2(e, args)
  local y, x = e:as_float(args.input), e:as_float(args.other)
  local offset = { "Where", { "Less", x, 0 }, { "Where", { "Less", y, 0 }, -math.pi, math.pi }, 0 }
  local is_origin = { "And", { "Equal", x, 0 }, { "Equal", y, 0 } }
  return emit_tree(e, { "Where", is_origin, 0, { "Add", { "Atan", { "Div", y, x } }, offset } }),
    e.float_dtype
end

---@param operand any
---@return boolean
local function is_float(operand)
  return math.type(operand) == "float"
    or (type(operand) == "table" and (operand.dtype or "float"):find "float" ~= nil)
end

for op_type, name in pairs(binary_operator_names.COMPARISONS) do
  rules[name] = function(e, args)
    local dtype = (is_float(args.input) or is_float(args.other)) and "float32" or "int64"
    for _, operand in ipairs { args.input, args.other } do
      dtype = type(operand) == "table" and operand.dtype == "float64" and "float64" or dtype
    end
    return e:add(op_type, { e:as(args.input, dtype), e:as(args.other, dtype) })
  end
end

function rules.ne(e, args, result)
  return e:add("Not", { (rules.eq(e, args, result)) })
end

for op_type, name in pairs(binary_operator_names.LOGIC) do
  rules[name] = function(e, args)
    return e:add(op_type, { e:as(args.input, "bool"), e:as(args.other, "bool") })
  end
end

function rules.where(e, args, result)
  local dtype = widen_dtype(result)
  return e:add("Where", { e:as(args.condition, "bool"), e:as(args.input, dtype), e:as(args.other, dtype) }),
    dtype
end

function rules.clamp(e, args, result)
  local dtype = widen_dtype(result)
  local x, low, high =
    e:as(args.input, dtype), args.min and e:as(args.min, dtype), args.max and e:as(args.max, dtype)
  if type(args.min) ~= "table" and type(args.max) ~= "table" and low and high then
    return e:add("Clip", { x, low, high }), dtype
  end
  x = low and e:add("Max", { x, low }) or x
  return high and e:add("Min", { x, high }) or x, dtype
end

function rules.matmul(e, args)
  return e:add("MatMul", { e:as_float(args.input), e:as_float(args.other) }), e.float_dtype
end

function rules.linear(e, args)
  local x, bias = e:as_float(args.input), args.bias and e:as_float(args.bias)
  local weight = e.fit_weight_to_bias(args)
  if #args.input.shape == 2 and #args.weight.shape == 2 then
    return e:add("Gemm", { x, e:as_float(weight), bias }, { transB = 1 })
  end
  local product = e:add("MatMul", { x, e:transpose(weight) })
  return bias and e:add("Add", { product, bias }) or product
end

---@param args table
---@return integer[]
local function get_dims(args)
  return args.dim and args.dim[1] and #args.input.shape > 0 and args.dim or arrays.range(1, #args.input.shape)
end

for name, suffix in pairs { sum = "Sum", mean = "Mean", prod = "Prod", amax = "Max", amin = "Min" } do
  rules[name] = function(e, args, result)
    local dtype = widen_dtype(result)
    return e:reduce("Reduce" .. suffix, e:as(args.input, dtype), get_dims(args), args.keepdim), dtype
  end
end

function rules.norm(e, args)
  local x, p = e:as_float(args.input), args.p
  local function reduce(op_type, tree)
    return e:reduce(op_type, emit_tree(e, tree), get_dims(args), args.keepdim)
  end
  if p == 1 or p == 2 then
    return reduce(p == 1 and "ReduceL1" or "ReduceL2", x)
  elseif math.abs(p) == math.huge then
    return reduce(p > 0 and "ReduceMax" or "ReduceMin", { "Abs", x })
  elseif p == 0 then
    return reduce("ReduceSum", { "Abs", { "Sign", x } })
  end
  return emit_tree(e, { "Pow", reduce("ReduceSum", { "Pow", { "Abs", x }, p }), 1 / p })
end

for name, op_type in pairs { argmax = "ArgMax", argmin = "ArgMin" } do
  rules[name] = function(e, args, result)
    local x = e:as(args.input, widen_dtype(args.input))
    if args.dim and #args.input.shape > 0 then
      return e:add(op_type, { x }, { axis = args.dim - 1, keepdims = args.keepdim })
    end
    return e:reshape(e:add(op_type, { e:reshape(x, { -1 }) }), result.sizes)
  end
end

function rules.argtopk(e, args, result)
  local inputs = { e:as(args.input, widen_dtype(args.input)), e:as_ints { result.sizes[args.dim] } }
  local largest = args.largest or args.descending or false
  return (select(2, e:add("TopK", inputs, { axis = args.dim - 1, largest = largest }, 2)))
end
rules.argsort = rules.argtopk

function rules.cumsum(e, args, result)
  return e:add("CumSum", { e:as(args.input, widen_dtype(result)), e:as(args.dim - 1, "int64") }),
    widen_dtype(result)
end

for name, op_type in pairs { softmax = "Softmax", log_softmax = "LogSoftmax" } do
  rules[name] = function(e, args)
    if #args.input.shape == 0 then
      return e:reshape(e:add(op_type, { e:reshape(e:as_float(args.input), { 1 }) }), {})
    end
    return e:add(op_type, { e:as_float(args.input) }, { axis = args.dim - 1 })
  end
end

function rules.layer_norm(e, args)
  local x, rank = e:as_float(args.input), #args.input.shape
  local first, bias = rank - #args.normalized_shape + 1, args.bias and e:as_float(args.bias)
  if e.opset >= 17 and args.weight then
    local attributes = { axis = first - rank - 1, epsilon = args.eps + 0.0 }
    return e:add("LayerNormalization", { x, e:as_float(args.weight), bias }, attributes)
  end
  local dims = arrays.range(first, rank)
  local centered = e:add("Sub", { x, e:reduce("ReduceMean", x, dims, true) })
  local variance = e:reduce("ReduceMean", e:add("Mul", { centered, centered }), dims, true)
  local y = { "Div", centered, { "Sqrt", { "Add", variance, args.eps } } }
  y = args.weight and { "Mul", y, e:as_float(args.weight) } or y
  return emit_tree(e, bias and { "Add", y, bias } or y)
end

function rules.uniform(e, args)
  return emit_tree(e, { "RandomUniformLike", e:as_float(args.input), low = args.from, high = args.to }),
    e.float_dtype
end

function rules.normal(e, args)
  return emit_tree(e, { "RandomNormalLike", e:as_float(args.input), mean = args.mean, scale = args.std }),
    e.float_dtype
end

function rules.bernoulli(e, args)
  local p = e:as_float(args.input)
  return emit_tree(e, { "Less", { "RandomUniformLike", p }, p }), "bool"
end

function rules.multinomial(e, args, result)
  if args.num_samples > 1 and not args.replacement then
    return nil, "ONNX supports num_samples > 1 only with replacement"
  end
  local logits =
    e:add("Log", { e:reshape(e:as_float(args.input), { -1, args.input.shape[#args.input.shape] }) })
  return e:reshape(e:add("Multinomial", { logits }, { sample_size = args.num_samples }), result.sizes),
    "int32"
end

function rules.dropout(e, args)
  local x = e:as_float(args.input)
  if args.training and args.p == 1 then
    return emit_tree(e, { "Mul", x, 0 })
  end
  return args.training and args.p > 0 and e:add("Dropout", { x, e:as_float(args.p), e:as(true, "bool") }) or x
end

function rules.batch_norm(e, args)
  if args.training or not args.running_mean then
    return nil, "it uses batch statistics instead of running statistics"
  end
  local function get_vector(operand, default)
    return operand and e:as_float(operand) or e:add_constant(ops.full(args.running_mean.shape, default))
  end
  local inputs = { e:as_float(args.input), get_vector(args.weight, 1.0), get_vector(args.bias, 0.0) }
  inputs[4], inputs[5] = e:as_float(args.running_mean), e:as_float(args.running_var)
  return e:add("BatchNormalization", inputs, { epsilon = args.eps + 0.0 })
end

return rules
