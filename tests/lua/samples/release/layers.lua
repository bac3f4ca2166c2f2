-- Every class of `sh.nn` with its optional arguments set, and parametrizations, masks and hooks.
local common = require "samples.release.common"
local sh = require "shears"

local nn, samples = sh.nn, {}

-- `inputs` is the shape of the only input, or a function that returns the inputs.
local function add_layer(name, inputs, ...)
  local arguments = table.pack(...)
  samples[name] = common.create_model_sample(function()
    local layer = nn[name:match "^%w+"](table.unpack(arguments, 1, arguments.n))
    local values = type(inputs) == "function" and { inputs() } or { sh.randn(inputs) }
    layer(table.unpack(values))
    return layer, table.unpack(values)
  end)
end

for name in ("Identity LogSigmoid Sigmoid Softsign Tanh"):gmatch "%S+" do
  add_layer(name, { 2, 2 })
end
for name in ("Hardsigmoid Hardswish Mish ReLU ReLU6 SELU SiLU"):gmatch "%S+" do
  add_layer(name, { 2, 2 }, false)
end
add_layer("ELU", { 2, 2 }, 0.5)
add_layer("GELU", { 2, 2 }, "tanh")
add_layer("GLU", { 2, 2 }, 2)
add_layer("Hardtanh", { 2, 2 }, -0.2, 0.3)
add_layer("LeakyReLU", { 2, 2 }, 0.3)
add_layer("LogSoftmax", { 2, 2 }, 2)
add_layer("Softmax", { 2, 2 }, 2)
add_layer("Softplus", { 2, 2 }, 2, 1)
add_layer("PReLU", { 2, 2 }, 2, 0.1)
add_layer("Dropout", { 2, 4 }, 0.3)
add_layer("Flatten", { 1, 2, 2, 2 }, 2, 3)
add_layer("Unflatten", { 1, 4 }, 2, { 2, 2 })
add_layer("Linear", { 2, 3 }, 3, 2)
add_layer("LayerNorm", { 2, 3 }, 3, 1e-2)
add_layer("RMSNorm", { 2, 3 }, 3, 1e-2)
add_layer("GroupNorm", { 1, 4, 2 }, 2, 4, 1e-2)
add_layer("Upsample", { 1, 1, 2, 2 }, { size = { 3, 3 }, mode = "bilinear", align_corners = true })
add_layer("Upsample_scaled", { 1, 1, 2 }, { scale_factor = 1.5, recompute_scale_factor = true })

for rank, shape in ipairs { { 1, 2, 4 }, { 1, 2, 3, 2 }, { 1, 2, 2, 2, 2 } } do
  local suffix = rank .. "d"
  local padding = table.move({ 1, 0, 0, 1, 0, 0 }, 1, 2 * rank, 1, {})
  add_layer("AdaptiveAvgPool" .. suffix, shape, 1)
  add_layer("AdaptiveMaxPool" .. suffix, shape, 1, rank == 1)
  add_layer("AvgPool" .. suffix, shape, 2, 2, 1, true, false, rank == 2 and 3 or nil)
  add_layer("MaxPool" .. suffix, shape, 2, 2, 1, 1, rank == 1, true)
  add_layer("BatchNorm" .. suffix, shape, 2, 1e-2, 0.3)
  add_layer("InstanceNorm" .. suffix, shape, 2, 1e-2, 0.3, true, true)
  add_layer("Conv" .. suffix, shape, 2, 2, 2, 2, 1, 2, 2, true, rank == 1 and "reflect" or "zeros")
  add_layer("ConvTranspose" .. suffix, shape, 2, 2, 2, 2, 1, 1, 2)
  add_layer("Dropout" .. suffix, shape, 0.3)
  add_layer("ConstantPad" .. suffix, shape, padding, 0.5)
  for _, kind in ipairs { "Reflection", "Replication", "Zero" } do
    add_layer(kind .. "Pad" .. suffix, shape, padding)
  end
end
add_layer("Conv1d_same", { 1, 1, 4 }, 1, 1, 2, { padding = "same" })

local function create_indices()
  return sh.tensor({ { 0, 2 }, { 1, 1 } }, "int64")
end
add_layer("Embedding", create_indices, 3, 2, 0, 1, 1, true)
add_layer("EmbeddingBag", create_indices, 3, 2, { max_norm = 1, mode = "sum", padding_idx = 0 })

add_layer("RNN", { 1, 2, 2 }, 2, 2, { nonlinearity = "relu", batch_first = true, reverse = true })
add_layer("GRU", { 2, 1, 2 }, 2, 2, { num_layers = 2, dropout = 0.2, linear_before_reset = false })
add_layer("LSTM", { 2, 1, 2 }, 2, 2, { bidirectional = true, proj_size = 1 })
add_layer("LSTM_plain", { 1, 2, 2 }, 2, 2, { batch_first = true })
add_layer("RNNCell", { 1, 2 }, 2, 2, true, "relu")
add_layer("GRUCell", { 1, 2 }, 2, 2)
add_layer("LSTMCell", { 1, 2 }, 2, 2)

local function create_attention_inputs()
  return sh.randn(1, 2, 4), sh.randn(1, 2, 2), sh.randn(1, 2, 3)
end
add_layer("MultiheadAttention", create_attention_inputs, 4, 2, 0.1, true, true, true, 2, 3, true)

local function create_pair()
  return sh.rand(2, 3), sh.rand(2, 3)
end
local function create_scores_and_labels()
  return sh.randn(3, 3), sh.tensor({ 0, 1, 2 }, "int64")
end
local class_weights = sh.tensor { 1, 2, 3 }
add_layer("CosineSimilarity", create_pair, 2, 1e-3)
add_layer("BCELoss", create_pair, class_weights, "sum")
add_layer("BCEWithLogitsLoss", create_pair, class_weights, "sum", class_weights * 2)
add_layer("HuberLoss", create_pair, "sum", 0.2)
add_layer("KLDivLoss", create_pair, "sum", true)
add_layer("L1Loss", create_pair, "sum")
add_layer("MSELoss", create_pair, "sum")
add_layer("SmoothL1Loss", create_pair, "sum", 0.2)
add_layer("CrossEntropyLoss", create_scores_and_labels, class_weights, 1, "sum", 0.1)
add_layer("NLLLoss", create_scores_and_labels, class_weights, 1, "sum")

local function add_model(name, build)
  samples[name] = common.create_model_sample(build)
end

add_model("TransformerEncoder", function()
  local layer = nn.TransformerEncoderLayer(4, 2, 2, 0.1, "gelu", 1e-2, true, true)
  return nn.TransformerEncoder(layer, 1, nn.LayerNorm(4)), sh.randn(1, 2, 4)
end)

add_model("containers", function()
  local Containers = nn.Module:extend "Containers"
  function Containers:init()
    self.list = nn.ModuleList { nn.Linear(2, 2), nn.Linear(2, 2) }
    self.list[2].weight = self.list[1].weight
    self.dict = nn.ModuleDict { head = nn.Sequential { nn.Tanh() } }
    self.scales = nn.ParameterList { nn.Parameter(sh.randn(2)) }
    self.shifts = nn.ParameterDict { shift = nn.Parameter(sh.randn(2)) }
    self:register_buffer("cache", sh.ones(2), false)
    self:register_buffer("unset", nil)
    self:register_buffer("unset_cache", nil, false)
  end
  function Containers:forward(x)
    return self.dict.head(self.list[#self.list](self.list[1](x))) * self.scales[1] + self.shifts.shift
  end
  return Containers(), sh.randn(2, 2)
end)

-- `change(layer)` changes a Linear layer in place, and may return more to store.
local function add_changed_layer(name, output_count, change)
  samples[name] = {
    build = function()
      local layer, input = nn.Linear(3, output_count), sh.randn(2, 3)
      local original = layer.weight
      local extra = change(layer)
      layer(input)
      local chain = layer.parametrizations and layer.parametrizations.weight
      return { model = layer, inputs = { input }, original = original, chain = chain, extra = extra }
    end,
    use = function(value, record)
      common.use_model(value, record)
      record("state_dict", function()
        return value.model:state_dict(), value.chain and value.chain()
      end)
      record("assign", function()
        value.model.weight = sh.eye(output_count, 3)
        return value.model.weight
      end)
    end,
  }
end

add_changed_layer("weight_norm", 2, sh.weight_norm)
add_changed_layer("weight_norm_whole", 2, function(layer)
  sh.parametrizations.weight_norm(layer, "weight", false)
end)
add_changed_layer("spectral_norm", 2, function(layer)
  sh.parametrizations.spectral_norm(layer, "weight", 2, 1e-6, 2)
end)
for _, map in ipairs { "matrix_exp", "cayley", "householder" } do
  add_changed_layer("orthogonal_" .. map, 2, function(layer)
    sh.parametrizations.orthogonal(layer, "weight", map, map ~= "householder")
  end)
end
add_changed_layer("orthogonal_no_inverse", 3, function(layer)
  sh.parametrizations.orthogonal(layer, "weight", "cayley", false)
end)
add_changed_layer("masked_chain", 2, function(layer)
  local Scale = nn.Module:extend "Scale"
  function Scale:forward(weight)
    return weight * 2
  end
  function Scale:right_inverse(weight)
    return weight / 2
  end
  sh.parametrize.register_parametrization(layer, "weight", Scale(), { pure = true })
  sh.parametrize.register_parametrization(layer, "bias", sh.tanh, { unsafe = true, pure = true })
  sh.prune.l1_unstructured(layer, "weight", 0.5)
end)
add_changed_layer("subclass_weight", 2, function(layer)
  local Sum = sh.Tensor:extend "Sum"
  function Sum:init(left, right)
    self.left, self.right = left, right
  end
  function Sum:tensor_flatten()
    return { "left", "right" }, { version = 1 }
  end
  function Sum.tensor_unflatten(inner)
    return Sum(inner.left, inner.right)
  end
  function Sum:dense()
    return self.left + self.right
  end
  layer.weight = nn.Parameter(Sum(Sum(sh.randn(2, 3), sh.randn(2, 3)), sh.randn(2, 3)))
  layer.bias = nn.Parameter(Sum(sh.randn(2), sh.randn(2)))
end)
add_changed_layer("unwrapped_weight", 2, function(layer)
  layer.weight = nn.Parameter(sh.QuantizedTensor.quantize(sh.randn(2, 3), { axis = 1 }), false)
  sh.parametrize.unwrap_tensor_subclass_parameters(layer)
end)

add_model("pruned_rnn", function()
  local gru, input = nn.GRU(2, 2, { batch_first = true }), sh.randn(1, 2, 2)
  sh.weight_norm(gru, "weight_hh_l0")
  sh.prune.l1_unstructured(gru, "weight_ih_l0", 0.5)
  gru(input)
  return gru, input
end)

samples.hooks = {
  build = function()
    local layer = nn.Linear(2, 2)
    local handles = {
      layer:register_forward_pre_hook(function(_, inputs)
        return inputs[1] * 2
      end),
      layer:register_forward_hook(function(_, _, output)
        return output + 1
      end),
    }
    return { model = layer, inputs = { sh.randn(1, 2) }, handles = handles }
  end,
  use = function(value, record)
    common.use_model(value, record)
    record("remove", function()
      value.handles[1]:remove()
      value.handles[2]:remove()
      return value.model(value.inputs[1])
    end)
  end,
}

return samples
