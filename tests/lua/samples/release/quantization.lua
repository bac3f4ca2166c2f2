-- Observers, fake quantizers, and prepared and converted models.
local common = require "samples.release.common"
local sh = require "shears"

local nn, quant, samples = sh.nn, sh.quant, {}

for name, options in pairs {
  FakeQuantize = { observer = "histogram", bins = 16, quant_min = 0, quant_max = 15 },
  HistogramObserver = { bins = 16 },
  MinMaxObserver = { qscheme = "per_tensor_symmetric", reduce_range = true },
  MovingAverageMinMaxObserver = { averaging_constant = 0.5 },
  MovingAveragePerChannelMinMaxObserver = { averaging_constant = 0.5, ch_axis = 2 },
  PerChannelMinMaxObserver = { dtype = "qint8", qscheme = "per_channel_symmetric" },
} do
  samples[name] = {
    build = function()
      local observer = quant[name](options)
      observer(sh.randn(2, 4))
      return { observer = observer, input = sh.randn(2, 4) * 2 }
    end,
    use = function(value, record)
      record("observe", function()
        return tostring(value.observer), value.observer(value.input), value.observer:calculate_qparams()
      end)
    end,
  }
end

local function create_network()
  local Network = nn.Module:extend "Network"
  function Network:init()
    self.convolution, self.norm, self.head = nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.Linear(4, 2)
  end
  function Network:forward(x)
    return self.head((self.norm(self.convolution(x)):relu() + x):flatten(2))
  end
  local model = Network()
  sh.prune.l1_unstructured(model.head, "weight", 0.5)
  return model, sh.randn(3, 2, 2)
end

local function add_prepared(name, build)
  local sample = common.create_model_sample(build)
  function sample.use(value, record)
    common.use_model(value, record)
    record("convert", function()
      quant.update_bn_stats(value.model)
      return quant.convert(value.model):eval()(table.unpack(value.inputs))
    end)
  end
  samples[name] = sample
end

add_prepared("calibrated", function()
  local model, input = common.create_mlp(), sh.randn(3, 4)
  quant.prepare(
    model,
    quant.qconfig("qnnpack", { activation = { observer = "min_max" } }),
    { example = input }
  )
  return quant.calibrate(model, input), input
end)
add_prepared("training", function()
  local model, input = create_network()
  quant.prepare_qat(model, "x86", { example = input })(input)
  return quant.freeze_bn_stats(model), input
end)
add_prepared("graph_per_mode", function()
  local model, input = nn.Module(), sh.randn(3, 2)
  model.layer = nn.Linear(2, 2)
  function model:forward(x)
    return self.training and self.layer(x):tanh() or self.layer(x)
  end
  quant.prepare_qat(model, "x86", { example = input })(input)
  return model, input
end)
add_prepared("recurrent", function()
  local model, input = nn.Sequential { nn.GRUCell(2, 2) }, sh.randn(3, 2)
  quant.prepare_qat(model, "x86", { example = input })(input)
  return model, input
end)

local function swish(x)
  return x * x:sigmoid()
end

local function create_qconfig()
  return quant.qconfig("fbgemm", {
    activation = { observer = quant.MinMaxObserver },
    overrides = {
      layer = { weight = { quant_min = -8, quant_max = 7 } },
      [nn.LSTM] = false,
      [sh.cat] = false,
    },
    patterns = { [swish] = { kind = "activation", inputs = { 1 }, outputs = { 1 } } },
  })
end

local function create_swish_model()
  local model = nn.Module()
  model.layer = nn.Linear(2, 2)
  function model:forward(x)
    return swish(self.layer(x))
  end
  return model, sh.randn(3, 2)
end

add_prepared("custom_pattern", function()
  local model, input = create_swish_model()
  quant.prepare_qat(model, create_qconfig(), { example = input })(input)
  return model, input
end)

samples.qconfig = {
  build = function()
    return { qconfig = create_qconfig(), create_swish_model() }
  end,
  use = function(value, record)
    record("prepare", function()
      local model, input = table.unpack(value)
      return value.qconfig.weight()(input),
        quant.prepare_qat(model, value.qconfig, { example = input })(input)
    end)
  end,
}

samples.converted = common.create_model_sample(function()
  local model, input = create_network()
  quant.prepare_qat(model, "x86", { example = input })(input)
  return quant.convert(model):eval(), input
end)

return samples
