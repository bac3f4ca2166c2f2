-- Small ONNX graphs that together cover every operator that shears imports, and most attributes.
local onnx_files = require "onnx_files"
local sh = require "shears"

local integers = onnx_files.make_int64
local cases = {}

local function random_floats(...)
  return sh.rand { ... } + 0.5
end

-- The graph input is x, the outputs are those of the last node, and `weights` are the initializers.
local function add_case(shape, nodes, weights, opset)
  nodes = type(nodes[1]) == "string" and { nodes } or nodes
  cases[#cases + 1] = {
    graph = onnx_files.make_graph({ { "x", shape } }, nodes, weights, nodes[#nodes][3]),
    opset = opset or 21,
  }
end

local function for_each_name(names, body)
  for name in names:gmatch "%S+" do
    body(name)
  end
end

local ROW, SERIES, IMAGE, STEPS = { 1, 4 }, { "batch", 2, 6 }, { 1, 2, 4, 4 }, { 3, 1, 2 }

local function chain_nodes(names)
  local nodes, last = {}, "x"
  for_each_name(names, function(name)
    nodes[#nodes + 1], last = { name, last, name }, name
  end)
  return nodes
end

add_case(ROW, chain_nodes "Abs Sqrt Exp Log Neg Reciprocal Sigmoid Acos Sin Asin Atan Cos Atanh Tan Tanh")
add_case(
  SERIES,
  chain_nodes "Erf Expm1 Log1p Cosh Acosh Sinh Asinh Mish Softplus Softsign HardSwish Relu Identity"
)
add_case(ROW, chain_nodes "Ceil Floor Round Sign IsNaN Not")
for_each_name("LeakyRelu Elu Celu Swish ThresholdedRelu", function(name)
  add_case(ROW, { name, "x", "y", alpha = 0.5 }, {}, 24)
end)
add_case(ROW, { { "Selu", "x", "a", alpha = 1.5, gamma = 1.0 }, { "Gelu", "a", "y", approximate = "tanh" } })
add_case(
  ROW,
  { { "HardSigmoid", "x", "a", alpha = 0.3, beta = 0.4 }, { "Shrink", "a", "y", bias = 0.1, lambd = 0.2 } }
)
add_case(ROW, { "IsInf", "x", "y", detect_negative = 0, detect_positive = 1 })
for_each_name(
  "Add Sub Mul Div Pow PRelu Sum Mean Max Min Equal Less LessOrEqual Greater GreaterOrEqual CastLike",
  function(name)
    add_case(SERIES, { name, "x w", "y" }, { w = random_floats(2, 1) })
  end
)
for_each_name("And Or Xor", function(name)
  local nodes = { { "Cast", "x", "a", to = 9 }, { name, "a w", "b" }, { "Where", "b x v", "y" } }
  add_case(ROW, nodes, { w = random_floats(4):gt(1), v = random_floats() })
end)
add_case(
  ROW,
  { { "Cast", "x", "a", to = 7 }, { "Mod", "a w", "b" }, { "Div", "b w", "y" } },
  { w = integers { 3 } }
)
add_case(ROW, { "Mod", "x w", "y", fmod = 1 }, { w = random_floats(4):to "float16" })
add_case(ROW, { "Clip", "x low high", "y" }, { low = sh.tensor(0.2), high = sh.tensor(0.7) })
add_case(ROW, { "Clip", "x", "y", min = 0.2, max = 0.7 }, {}, 9)

add_case(
  ROW,
  { "Gemm", "x fc.weight fc.bias", "y", transB = 1, alpha = 2.0, beta = 0.5 },
  { ["fc.weight"] = random_floats(3, 4), ["fc.bias"] = random_floats(3) }
)
add_case({ 4, 2 }, { "Gemm", "x w", "y", transA = 1 }, { w = random_floats(4, 3) })
add_case(
  SERIES,
  { { "MatMul", "x w", "a" }, { "Add", "a b", "c" }, { "MatMul", "v c", "y" } },
  { w = random_floats(6, 3), b = random_floats(3), v = random_floats(2, 2) }
)
add_case(
  { 2, 4 },
  { { "MatMul", "x w", "a" }, { "Relu", "a", "b" }, { "MatMul", "b w", "y" } },
  { w = random_floats(4, 4) }
)
add_case(SERIES, { "Einsum", "x w", "y", equation = "...ij,jk->...ki" }, { w = random_floats(6, 2) })
add_case(
  { 1, 3, 4 },
  { "Attention", "x x x m", "y", q_num_heads = 2, kv_num_heads = 2, softcap = 5.0 },
  { m = random_floats(3, 3) },
  23
)
add_case(
  IMAGE,
  { "Attention", "x k k", "y", is_causal = 1, scale = 0.5 },
  { k = random_floats(1, 1, 3, 4) },
  23
)

local FILTERS = { w = random_floats(2, 1, 3, 2), b = random_floats(2) }
add_case(IMAGE, {
  "Conv",
  "x w b",
  "y",
  group = 2,
  pads = { 1, 0, 2, 1 },
  strides = { 2, 1 },
  dilations = { 1, 2 },
  kernel_shape = { 3, 2 },
}, FILTERS)
add_case(
  SERIES,
  { { "Conv", "x w", "a", auto_pad = "SAME_LOWER" }, { "Add", "a b", "y" } },
  { w = random_floats(3, 2, 2), b = random_floats(3, 1) }
)
add_case(
  { 1, 1, 3, 3, 3 },
  { "Conv", "x w", "y", auto_pad = "SAME_UPPER", strides = { 2, 2, 1 } },
  { w = random_floats(2, 1, 2, 2, 2) }
)
add_case(IMAGE, {
  "ConvTranspose",
  "x w b",
  "y",
  group = 2,
  strides = { 2, 2 },
  output_padding = { 1, 0 },
  pads = { 1, 0, 0, 1 },
}, FILTERS)
add_case(
  SERIES,
  { "ConvTranspose", "x w", "y", strides = { 2 }, output_shape = { 12 } },
  { w = random_floats(2, 1, 3) }
)
add_case(IMAGE, { "MaxPool", "x", "y i", kernel_shape = { 2, 2 }, dilations = { 1, 2 }, storage_order = 0 })
for_each_name("MaxPool AveragePool LpPool", function(name)
  add_case(
    IMAGE,
    { name, "x", "y", kernel_shape = { 3, 2 }, strides = { 2, 2 }, pads = { 1, 0, 1, 1 }, ceil_mode = 1 }
  )
  add_case(SERIES, { name, "x", "y", kernel_shape = { 3 }, pads = { 2, 0 } })
end)
add_case(
  SERIES,
  { "AveragePool", "x", "y", kernel_shape = { 2 }, auto_pad = "SAME_UPPER", count_include_pad = 1 }
)
add_case(
  IMAGE,
  { { "GlobalLpPool", "x", "a", p = 3 }, { "GlobalMaxPool", "a", "b" }, { "GlobalAveragePool", "b", "y" } }
)
add_case(
  { 1, 12, 1 },
  { "STFT", "x step window size", "y", onesided = 1 },
  { step = integers(2), window = random_floats(4), size = integers(4) }
)

local CHANNELS =
  { g = random_floats(2), b = random_floats(2), mean = random_floats(2), variance = random_floats(2) }
add_case(
  IMAGE,
  { "BatchNormalization", "x g b mean variance", "y", epsilon = 0.01, momentum = 0.5 },
  CHANNELS
)
add_case(SERIES, { "InstanceNormalization", "x g b", "y" }, CHANNELS)
add_case(IMAGE, { "GroupNormalization", "x g b", "y", num_groups = 2 }, CHANNELS)
add_case(
  SERIES,
  { "LayerNormalization", "x g b", "y mean scale", axis = 1, stash_type = 1 },
  { g = random_floats(2, 6), b = random_floats(2, 6) }
)
add_case(ROW, { "RMSNormalization", "x g", "y" }, { g = random_floats(4) }, 23)
add_case(IMAGE, {
  { "LpNormalization", "x", "a", p = 1, axis = 1 },
  { "MeanVarianceNormalization", "a", "y", axes = { 2, 3 } },
})
add_case(IMAGE, { "LRN", "x", "y", size = 2, alpha = 0.1, beta = 0.5, bias = 2.0 })
add_case(
  ROW,
  { "Dropout", "x ratio on", "y mask", seed = 1 },
  { ratio = sh.tensor(0.5), on = sh.tensor(true) }
)

local function create_rnn_weights(gates, directions)
  return {
    W = random_floats(directions, 2 * gates, 2),
    R = random_floats(directions, 2 * gates, 2),
    B = random_floats(directions, 4 * gates),
    lengths = sh.tensor({ 2 }, "int32"),
    h = random_floats(directions, 1, 2),
    P = random_floats(directions, 6),
  }
end
add_case(STEPS, { "LSTM", "x W R B _ h h", "y last cell", hidden_size = 2 }, create_rnn_weights(4, 1))
add_case(
  STEPS,
  { "LSTM", "x W R B lengths h h P", "y", direction = "bidirectional", clip = 2.0 },
  create_rnn_weights(4, 2)
)
add_case(
  { "batch", 3, 2 },
  { "GRU", "x W R", "y last", layout = 1, linear_before_reset = 1 },
  create_rnn_weights(3, 1)
)
add_case(STEPS, {
  "GRU",
  "x W R B",
  "y",
  activations = { "HardSigmoid", "Elu" },
  activation_alpha = { 0.3, 0.9 },
  activation_beta = { 0.4 },
}, create_rnn_weights(3, 1))
add_case(
  STEPS,
  { "RNN", "x W R B lengths h", "y last", direction = "reverse", activations = { "Relu" } },
  create_rnn_weights(1, 1)
)

for_each_name("Sum Prod Max Min Mean L1 L2 SumSquare LogSum LogSumExp", function(name)
  add_case(
    SERIES,
    { "Reduce" .. name, "x axes", "y", keepdims = 0, noop_with_empty_axes = 1 },
    { axes = integers { -1 } }
  )
end)
add_case(IMAGE, { "ReduceMean", "x", "y", axes = { 1, 3 } }, {}, 11)
for_each_name("ArgMax ArgMin", function(name)
  add_case(SERIES, { name, "x", "y", axis = 2, keepdims = 0, select_last_index = 1 })
end)
for_each_name("Softmax LogSoftmax Hardmax", function(name)
  add_case(IMAGE, { name, "x", "y", axis = 2 }, {}, name == "Softmax" and 11 or 13)
end)
for_each_name("CumSum CumProd", function(name)
  add_case(ROW, { name, "x axis", "y", exclusive = 1, reverse = 1 }, { axis = integers(1) }, 26)
end)
add_case(SERIES, { "TopK", "x k", "y i", largest = 0, sorted = 1, axis = -1 }, { k = integers { 2 } })
add_case(ROW, { "TopK", "x", "y i", k = 2 }, {}, 9)

add_case(IMAGE, { "Gather", "x i", "y", axis = 2 }, { i = integers { { 0, -1 } } })
add_case(ROW, { { "Cast", "x", "i", to = 6 }, { "Gather", "w i", "y" } }, { w = random_floats(3, 2) })
add_case(ROW, { "GatherElements", "x i", "y", axis = 1 }, { i = integers { { 3, -2 } } })
add_case(IMAGE, { "GatherND", "x i", "y", batch_dims = 1 }, { i = integers { { { 1, 2 } } } })
for_each_name("none add", function(reduction)
  add_case(
    { 3, 2 },
    { "ScatterND", "x i u", "y", reduction = reduction },
    { i = integers { { 2 } }, u = random_floats(1, 2) }
  )
  add_case(
    ROW,
    { "ScatterElements", "x i u", "y", axis = 1, reduction = reduction },
    { i = integers { { 2, 0 } }, u = random_floats(1, 2) }
  )
end)
add_case(ROW, { "Scatter", "x i u", "y" }, { i = integers { { 0 } }, u = random_floats(1, 1) }, 9)
add_case(
  ROW,
  { "OneHot", "x depth values", "y", axis = 1 },
  { depth = integers(3), values = random_floats(2) }
)
add_case(ROW, { "NonZero", "x", "y" })
add_case(ROW, { "Compress", "x condition", "y", axis = 1 }, { condition = sh.tensor { true, false, true } })
add_case(
  STEPS,
  { "ReverseSequence", "x lengths", "y", batch_axis = 1, time_axis = 0 },
  { lengths = integers { 2 } }
)

add_case(SERIES, {
  { "Shape", "x", "shape", start = 0, ["end"] = 2 },
  { "Constant", "", "zero", value_int = 0 },
  { "Gather", "shape zero", "rows" },
  { "Constant", "", "axes", value_ints = { 0 } },
  { "Unsqueeze", "rows axes", "first" },
  { "Constant", "", "rest", value = integers { -1, 3 } },
  { "Concat", "first rest", "sizes", axis = 0 },
  { "Reshape", "x sizes", "y", allowzero = 1 },
})
add_case(
  ROW,
  { { "Shape", "x", "s" }, { "ConstantOfShape", "s", "c", value = random_floats(1) }, { "Add", "x c", "y" } }
)
add_case(
  ROW,
  { { "Size", "x", "n" }, { "Range", "one n one", "r" }, { "Cast", "r", "y", to = 1 } },
  { one = integers(1) }
)
add_case(ROW, {
  { "Constant", "", "a", value_float = 2.0 },
  { "Constant", "", "b", value_floats = { 1.5 } },
  { "Sum", "x a b", "y" },
})
add_case(
  { 3, 3 },
  { { "EyeLike", "x", "a", k = 1, dtype = 1 }, { "Add", "a x", "b" }, { "Trilu", "b k", "y", upper = 0 } },
  { k = integers(1) }
)
add_case(IMAGE, { { "Transpose", "x", "a", perm = { 0, 2, 3, 1 } }, { "Flatten", "a", "y", axis = 2 } })
add_case(ROW, { { "Squeeze", "x", "a", axes = { 0 } }, { "Unsqueeze", "a", "y", axes = { 0, -1 } } }, {}, 11)
add_case(ROW, { { "Expand", "x shape", "a" }, { "Tile", "a shape", "y" } }, { shape = integers { 2, 1, 1 } })
add_case(SERIES, { "Split", "x sizes", "y z", axis = 2 }, { sizes = integers { 2, 4 } })
add_case(SERIES, { "Split", "x", "y z", axis = -1, num_outputs = 2 })
add_case(
  IMAGE,
  { "Slice", "x from to axes steps", "y" },
  { from = integers { 0, -1 }, to = integers { 9, 0 }, axes = integers { 2, 3 }, steps = integers { 2, -1 } }
)
add_case(ROW, { "Slice", "x", "y", starts = { 1 }, ends = { 3 }, axes = { 1 } }, {}, 9)
for_each_name("constant reflect edge wrap", function(mode)
  add_case(
    SERIES,
    { "Pad", "x pads value axes", "y", mode = mode },
    { pads = integers { 2, -1 }, value = random_floats(), axes = integers { 2 } }
  )
end)
add_case(ROW, { "Pad", "x", "y", pads = { 0, 1, 0, 2 }, value = 1.5 }, {}, 9)
add_case(
  IMAGE,
  { { "SpaceToDepth", "x", "a", blocksize = 2 }, { "DepthToSpace", "a", "y", blocksize = 2, mode = "CRD" } }
)

add_case(
  IMAGE,
  { "Resize", "x _ scales", "y", nearest_mode = "ceil", coordinate_transformation_mode = "asymmetric" },
  { scales = sh.tensor { 1, 1, 1.5, 2 } }
)
add_case(IMAGE, {
  "Resize",
  "x _ _ sizes",
  "y",
  mode = "cubic",
  antialias = 1,
  axes = { 2, 3 },
  exclude_outside = 1,
  cubic_coeff_a = -0.5,
  keep_aspect_ratio_policy = "not_larger",
}, { sizes = integers { 2, 3 } })
add_case(SERIES, {
  "Resize",
  "x region _ sizes",
  "y",
  mode = "linear",
  axes = { 2 },
  extrapolation_value = 1.0,
  coordinate_transformation_mode = "tf_crop_and_resize",
}, { region = sh.tensor { 0.2, 1.2 }, sizes = integers { 4 } })
for_each_name("align_corners pytorch_half_pixel half_pixel_symmetric", function(mode)
  add_case(
    ROW,
    { "Resize", "x _ scales", "y", mode = "linear", coordinate_transformation_mode = mode },
    { scales = sh.tensor { 1, 0.6 } }
  )
end)
add_case(ROW, { "Upsample", "x", "y", scales = { 1.0, 2.0 } }, {}, 7)

local QUANTIZATION =
  { scale = random_floats(4), zero = sh.zeros(4, { dtype = "int8" }), levels = sh.ones(4, 4):to "int8" }
add_case(
  ROW,
  { { "QuantizeLinear", "x scale zero", "a" }, { "DequantizeLinear", "a scale zero", "y" } },
  QUANTIZATION
)
add_case(
  ROW,
  { { "DequantizeLinear", "levels scale zero", "w", axis = 0 }, { "MatMul", "x w", "y" } },
  QUANTIZATION
)
add_case(
  ROW,
  { "QuantizeLinear", "x scale", "y", block_size = 2, output_dtype = 3, saturate = 1 },
  { scale = random_floats(1, 2) }
)

add_case(ROW, {
  { "RandomNormal", "", "a", shape = { 4 }, scale = 2.0 },
  { "RandomUniformLike", "x", "b", low = 0.5 },
  { "Add", "a b", "y" },
})
add_case(ROW, {
  { "RandomUniform", "", "a", shape = { 1 }, dtype = 1 },
  { "RandomNormalLike", "x", "b", mean = 1.0 },
  { "Add", "a b", "y" },
})
add_case(
  ROW,
  { { "Bernoulli", "x", "a", seed = 1.0 }, { "Multinomial", "a", "y", sample_size = 2, dtype = 7 } }
)

local function create_if_node(name, nodes, weights)
  local else_graph = onnx_files.make_graph({}, { { "Neg", "x", name .. "_else" } }, {}, name .. "_else")
  return {
    "If",
    "flag",
    name,
    then_branch = onnx_files.make_graph({}, nodes, weights, nodes[1][3]),
    else_branch = else_graph,
  }
end
local inner = create_if_node("inner", { { "MatMul", "x w", "product" } }, { w = random_floats(4, 4) })
add_case(
  ROW,
  { { "ReduceSum", "x", "sum", keepdims = 0 }, { "Less", "sum two", "flag" }, create_if_node("y", { inner }) },
  { two = sh.tensor(2) }
)

add_case(ROW, { { "Add", "x a", "s" }, { "Add", "s b", "t" }, { "Add", "t c", "y" } }, {
  { name = "a", dims = { 1 }, data_type = 1, float_data = { ("<f"):pack(1) } },
  { name = "b", dims = { 1 }, data_type = 11, double_data = { ("<d"):pack(1) } },
  { name = "c", dims = { 1 }, data_type = 10, int32_data = { "\x80\x78" } },
})

add_case(
  ROW,
  { { "Outer", "x w", "a", "local", slope = 0.5 }, { "Inner", "a w", "y", "local" } },
  { w = random_floats(4, 4) }
)
cases[#cases].functions = {
  onnx_files.make_function("Inner", "x w b", { { "Gemm", "x w b", "y" } }, "y"),
  onnx_files.make_function("Outer", "x w", { { "Inner", "x w", "a", "local" }, { "Relu", "a", "y" } }, "y"),
}

local loop_body = onnx_files.make_graph(
  { { "i", {}, "int64" }, { "go", {}, "bool" }, { "s", ROW } },
  { { "MatMul", "s w", "t" }, { "Less", "i n", "on" } },
  {},
  "on t t"
)
add_case(ROW, { "Loop", "n _ x", "y all", body = loop_body }, { n = integers(2), w = random_floats(4, 4) })
local scan_body = onnx_files.make_graph(
  { { "s", { 1, 2 } }, { "row", { 1, 2 } } },
  { { "Add", "s row", "t" } },
  {},
  "t t"
)
add_case(
  STEPS,
  { "Scan", "h x", "y all", body = scan_body, num_scan_inputs = 1, scan_output_axes = { 1 } },
  { h = random_floats(1, 2) }
)
add_case(STEPS, {
  { "SplitToSequence", "x", "a" },
  { "SequenceAt", "a n", "b" },
  { "SequenceInsert", "a b", "c" },
  { "SequenceErase", "c n", "d" },
  { "ConcatFromSequence", "d", "y", axis = 0 },
}, { n = integers(1) })

local ORT = "com.microsoft"
local function create_levels(shape)
  return { w = sh.randint(-9, 9, shape):to "int8", s = sh.tensor(0.1), z = sh.tensor(1, "int8") }
end
for _, node in ipairs {
  { "QLinearMatMul", "q s z w s z s z", "y" },
  { "QGemm", "q s z w s z _ s z", "y", ORT, transB = 1 },
  { "QLinearAdd", "q s z w s z s z", "y", ORT },
  { "QLinearConcat", "s z q s z w s z", "y", ORT, axis = 0 },
  { "MatMulInteger", "q w z z", "y" },
  { "DynamicQuantizeMatMul", "x w s z", "y", ORT },
} do
  add_case(ROW, { { "QuantizeLinear", "x s z", "q" }, node }, create_levels { 4, 4 })
end
add_case(
  IMAGE,
  { { "QuantizeLinear", "x s z", "q" }, { "QLinearConv", "q s z w s z s z", "y" } },
  create_levels { 2, 2, 1, 1 }
)
add_case(IMAGE, {
  { "DynamicQuantizeLinear", "x", "q scale zero" },
  { "ConvInteger", "q w zero z", "a" },
  { "Cast", "a", "b", to = 1 },
  { "Mul", "scale s", "c" },
  { "Mul", "b c", "y" },
}, create_levels { 2, 2, 1, 1 })
add_case(
  IMAGE,
  { "FusedConv", "x w", "y", ORT, activation = "Clip", activation_params = { 0.0, 6.0 } },
  { w = random_floats(2, 2, 1, 1) }
)
add_case(IMAGE, { "Attention", "x x x _ x x", "y k v scores", is_causal = 1, left_window_size = 2 }, {}, 25)
add_case(IMAGE, { "TensorScatter", "x w n", "y" }, { w = random_floats(1, 2, 1, 4), n = integers { 2 } }, 24)
add_case(IMAGE, { "RotaryEmbedding", "x w w", "y" }, { w = random_floats(1, 4, 2) }, 23)
add_case({ 1, 3, 4 }, {
  { "Attention", "x w b", "a", ORT, num_heads = 2 },
  { "SkipLayerNormalization", "a x g", "c", ORT },
  { "BiasGelu", "c g", "d", ORT },
  { "FusedMatMul", "d w", "y", ORT, alpha = 0.5 },
}, { w = random_floats(4, 12), b = random_floats(12), g = random_floats(4) })

return cases
