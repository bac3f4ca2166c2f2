-- Imported ONNX models. Their nodes store the attributes that the importer derives, and how to run a batch.
local common = require "samples.release.common"
local encode_model = require "samples.release.onnx_encoder"
local sh = require "shears"

local samples = {}

local function create_integers(values)
  return sh.tensor(values, "int64")
end

-- The model's input is "x". Its outputs are the values whose names start with "y".
local function import_model(opset, shape, constants, nodes)
  local graph =
    { opset = opset, inputs = { { "x", shape } }, outputs = {}, constants = constants, nodes = nodes }
  for _, node in ipairs(nodes) do
    for name in node[1]:match("^(.-) ="):gmatch "%f[%w]y%w*" do
      table.insert(graph.outputs, { name })
    end
  end
  local file <close> = common.create_temporary_path ".onnx"
  common.write_file(file.path, encode_model(graph))
  return sh.load(file.path)
end

-- `build` returns the constants and the nodes. Whatever batch `shape` declares, the model runs on 2 rows.
local function add_model(name, opset, shape, build)
  samples[name] = common.create_model_sample(function()
    return import_model(opset, shape, build()), sh.randn { 2, table.unpack(shape, 2) }
  end)
end

add_model("dense", 17, { 1, 4 }, function()
  return {
    mean = sh.randn(4),
    ["actor.0.weight"] = sh.randn(4, 4),
    ["actor.0.bias"] = sh.randn(4),
    ["norm.weight"] = sh.randn(4),
    levels = sh.randint(-9, 9, { 4, 4 }):to "int8",
    scale = sh.tensor(0.125),
    zero = sh.tensor(0, "int8"),
    left = sh.randn(3, 2),
    square = create_integers { 1, 2, 2 },
    position = create_integers { 0 },
  }, {
    { "a = Sub x mean" },
    { "b = Gemm a actor.0.weight actor.0.bias", { transB = 1, alpha = 0.5 } },
    { "c = LayerNormalization b norm.weight", { epsilon = 0.01 } },
    { "w = DequantizeLinear levels scale zero" },
    { "d = MatMul c w" },
    { "e = QuantizeLinear d scale zero" },
    { "y1 = DequantizeLinear e scale zero" },
    { "f = Reshape c square" },
    { "y2 = MatMul left f" },
    { "g = Shape x" },
    { "h = Cast g", { to = 1 } },
    { "i = Gather h position" },
    { "j = ReduceMax x" },
    { "y3 = Mul j i" },
    { "y4 = Mul x mean" },
    { "k = Transpose f", { perm = { 1, 2, 0 } } },
    { "y5 = Softmax k", { axis = 0 } },
  }
end)

add_model("stacked_rows", 17, { 1, 2, 2 }, function()
  return {}, {
    { "a = Transpose x", { perm = { 1, 2, 0 } } },
    { "y1 = Add a x" },
    { "y2 = Concat x x", { axis = 0 } },
    { "y3 = Einsum x x", { equation = "abi,abj->ij" } },
    { "b = ReduceMax x", { axes = { 0, 1 }, keepdims = 0 } },
    { "y4 = Add y3 b" },
  }
end)

add_model("images", 21, { "batch", 2, 4, 4 }, function()
  return {
    ["conv.weight"] = sh.randn(2, 2, 2, 2),
    ["conv.bias"] = sh.randn(2),
    ["up.weight"] = sh.randn(2, 1, 2, 2),
    scale = sh.rand(2) + 0.5,
    shift = sh.randn(2),
    scales = sh.tensor { 1, 1, 1.5, 1 },
    pads = create_integers { 0, 0, 1, 0, 0, 0, 0, 1 },
  }, {
    { "a = Conv x conv.weight conv.bias", { auto_pad = "SAME_UPPER", strides = { 2, 2 } } },
    { "b = BatchNormalization a scale shift shift scale" },
    { "c = InstanceNormalization b scale shift" },
    { "d = GroupNormalization c scale shift", { num_groups = 1 } },
    {
      "y1 = ConvTranspose d up.weight",
      { strides = { 2, 2 }, pads = { 1, 0, 0, 1 }, output_padding = { 1, 0 } },
    },
    { "y2 = MaxPool x", { kernel_shape = { 3, 3 }, strides = { 2, 2 }, ceil_mode = 1 } },
    {
      "y3 = AveragePool x",
      { kernel_shape = { 2, 2 }, strides = { 2, 2 }, pads = { 1, 0, 1, 0 }, count_include_pad = 1 },
    },
    { "y4 = Resize a _ scales", { mode = "linear" } },
    { "y5 = Pad a pads", { mode = "reflect" } },
    { "e = LRN a", { size = 1 } },
    { "f = SpaceToDepth e", { blocksize = 2 } },
    { "g = DepthToSpace f", { blocksize = 2, mode = "CRD" } },
    { "y6 = GlobalAveragePool g" },
  }
end)

add_model("recurrent", 17, { "batch", 2, 2 }, function()
  return {
    lstm_w = sh.randn(2, 8, 2),
    lstm_r = sh.randn(2, 8, 2),
    lstm_b = sh.randn(2, 16),
    gru_w = sh.randn(1, 6, 2),
    gru_r = sh.randn(1, 6, 2),
    rnn_w = sh.randn(1, 2, 2),
  }, {
    { "a = Transpose x", { perm = { 1, 0, 2 } } },
    { "y1 = LSTM a lstm_w lstm_r lstm_b", { hidden_size = 2, direction = "bidirectional" } },
    { "y2 = GRU a gru_w gru_r", { hidden_size = 2, linear_before_reset = 1, direction = "reverse" } },
    { "y3 = RNN a rnn_w rnn_w", { hidden_size = 2, activations = { "Relu" } } },
    {
      "y4 = RNN x rnn_w rnn_w",
      {
        hidden_size = 2,
        layout = 1,
        clip = 0.5,
        activations = { "HardSigmoid" },
        activation_alpha = { 0.3 },
      },
    },
  }
end)

add_model("elementwise", 23, { "batch", 4 }, function()
  return {
    embeddings = sh.randn(4, 2),
    gain = sh.randn(4),
    one = create_integers { 1 },
    three = create_integers { 3 },
    axis = create_integers(1),
    half = sh.tensor(0.5),
  }, {
    { "a = LeakyRelu x", { alpha = 0.2 } },
    { "b = HardSigmoid a", { alpha = 0.3, beta = 0.4 } },
    { "c = Gelu b", { approximate = "tanh" } },
    { "d = Selu c" },
    { "e = Mod d half", { fmod = 1 } },
    { "f = CumSum e axis", { reverse = 1, exclusive = 1 } },
    { "y1 = RMSNormalization f gain" },
    { "g h = Split x", { axis = 1, num_outputs = 2 } },
    { "y2 = Concat h g", { axis = 1 } },
    { "i = ArgMax x", { axis = 1, keepdims = 0 } },
    { "y3 = Gather embeddings i" },
    { "y4 j = TopK x three" },
    { "y5 = GatherElements x j", { axis = 1 } },
    { "y6 = Slice x one three one" },
    { "y7 = ReduceMean x one", { keepdims = 0 } },
    { "k = RandomUniformLike x", { dtype = 1, low = 1.0, high = 2.0 } },
    { "l m = Dropout k" },
    { "y8 = Where m l x" },
    { "n = Shape x" },
    { "y9 = ConstantOfShape n", { value = sh.tensor { 2 } } },
  }
end)

add_model("old_opset", 9, { "batch", 1, 2, 2 }, function()
  return { scales = sh.tensor { 1, 1, 2, 1 } }, {
    { "y1 = Softmax x" },
    { "y2 = Upsample x scales" },
    { "a = Clip x", { min = -0.5, max = 0.5 } },
    { "b = Slice a", { starts = { 0 }, ends = { 1 }, axes = { 3 } } },
    { "c = Squeeze b", { axes = { 3 } } },
    { "y3 = ReduceSum c", { axes = { 2 } } },
    { "d e = MaxPool x", { kernel_shape = { 2, 2 } } },
    { "y4 = Cast e", { to = 1 } },
  }
end)

add_model("branches", 17, { "batch", 2 }, function()
  local then_branch = { nodes = { { "t = MatMul x weight" } }, outputs = { { "t" } } }
  local else_branch = { nodes = { { "e = Neg x" } }, outputs = { { "e" } } }
  return { weight = sh.randn(2, 2), threshold = sh.tensor(-100) }, {
    { "a = ReduceMax x", { keepdims = 0 } },
    { "b = Greater a threshold" },
    { "y = If b", { then_branch = then_branch, else_branch = else_branch } },
  }
end)

add_model("fixed_batch", 17, { 3, 2 }, function()
  return { weight = sh.randn(2, 2) }, { { "y = MatMul x weight" } }
end)

samples.registered_operator = common.create_model_sample(function()
  sh.onnx.register("Scale", function(attributes, x)
    return x * attributes.factor
  end, { domain = "samples" })
  local model = import_model(17, { "batch", 2 }, {}, { { "y = samples:Scale x", { factor = 3.0 } } })
  sh.onnx.register("Scale", nil, { domain = "samples" })
  return model, sh.randn(2, 2)
end)

local function import_mlp()
  local constants = { ["a.weight"] = sh.randn(2, 4), ["b.weight"] = sh.randn(4, 2) }
  local nodes = { { "a = MatMul x a.weight" }, { "b = Relu a" }, { "y = MatMul b b.weight" } }
  return import_model(17, { "batch", 2 }, constants, nodes), sh.randn(2, 2)
end

samples.shrunk = common.create_model_sample(function()
  local model, input = import_mlp()
  sh.Pruner(model, { pattern = "channel", sparsity = 0.5 }):step()
  sh.shrink(model)
  return model, input
end)

samples.quantized = common.create_model_sample(function()
  local model, input = import_mlp()
  sh.quant.prepare_qat(model):train()(input)
  return model, input
end)

return samples
