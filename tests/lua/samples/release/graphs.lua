-- Traced models with every kind of node, term and limit, and plans.
local common = require "samples.release.common"
local sh = require "shears"

local nn, F, samples = sh.nn, sh.nn.functional, {}

local function create_module(forward)
  local Traced = nn.Module:extend "Traced"
  function Traced:init()
    self.layer, self.scale = nn.Linear(4, 4), nn.Parameter(sh.randn(4))
  end
  Traced.forward = forward
  return Traced()
end

-- Traces at a batch of 2, and also runs at a batch of 3, which some graphs must reject.
local function add_trace(name, forward, options)
  samples[name] = {
    build = function()
      local input = sh.randn(2, 4)
      local model = sh.trace(create_module(forward), { example = input, inline = options and options.inline })
      return { model = model, inputs = { input }, larger_input = sh.randn(3, 4) }
    end,
    use = function(value, record)
      record("other_batch", function()
        local ok, output = pcall(value.model, value.larger_input)
        return ok, ok and output
      end)
      common.use_model(value, record)
      record("accepts_other_mode", function()
        return (pcall(value.model:eval(), value.inputs[1]))
      end)
    end,
  }
end

add_trace("sizes_and_modes", function(self, x)
  local batch_size = x.shape[1]
  local hidden = self.layer(x):reshape(batch_size * 2, 2):reshape(batch_size, 4) * (1 / batch_size)
  local offset = sh.no_grad(function()
    return x:sin()
  end)
  return F.dropout(hidden * self.scale, 0.25, self.training):add_(offset)
end)
add_trace("batch_limit", function(self, x)
  return x.shape[1] == 2 and self.layer(x) or x:cos()
end)
add_trace("mode_limit", function(self, x)
  return self.training and self.layer(x) or x:cos()
end)
add_trace("read", function(self, x)
  return self.layer(x) * x:sum():item() * self.scale:sum():item()
end)
add_trace("inline", function(self, x)
  return self.layer(x):relu()
end, { inline = true })

local Straight = sh.autograd.Function:extend "Straight"
function Straight.forward(context, x)
  context:save_for_backward(x)
  return x:sign()
end
function Straight.backward(context, gradient)
  return gradient * context.saved_tensors[1]:abs():lt(1):float()
end
add_trace("custom_function", function(self, x)
  return Straight.apply(self.layer(x))
end)

samples.external_module = common.create_model_sample(function()
  local external, input = nn.Linear(4, 2), sh.randn(2, 4)
  local model = create_module(function(self, x)
    return external(self.layer(x))
  end)
  return sh.trace(model, { example = input }), input
end)

samples.instance = {
  build = function()
    local Point = nn.Module.super:extend "Point"
    function Point:init(position)
      self.position = position
    end
    local model = create_module(function(self, x, y)
      return Point(self.layer(x) + y)
    end)
    local inputs = { sh.randn(2, 4), sh.randn(2, 4) }
    return { model = sh.trace(model, { example = inputs }), inputs = inputs }
  end,
  use = function(value, record)
    record("forward", function()
      local point = value.model(table.unpack(value.inputs))
      return point.class_name, point.position
    end)
  end,
}

-- A graph stores each operator's name, and its arguments under the names of its parameters.
local function apply_operators(layers, image)
  local matrix = image:select(2, 1):narrow(2, 1, 3)
  local row = matrix:select(2, 1)
  local order = row:argsort { descending = true }
  local results = {
    layers.convolution(image),
    layers.transposed(image),
    layers.batch_norm(image),
    layers.group_norm(image),
    layers.layer_norm(matrix),
    layers.lstm(matrix),
    layers.gru(matrix),
    layers.rnn(matrix),
    layers.embedding(order),
    F.max_pool2d(image, 2),
    F.avg_pool2d(image, 2),
    F.adaptive_avg_pool2d(image, 1),
    F.pad(row, { 1, 0 }, "reflect"),
    F.interpolate(matrix, { scale_factor = 2 }),
    F.scaled_dot_product_attention(matrix, matrix, matrix),
    F.elu(F.leaky_relu(F.gelu(F.softplus(F.hardtanh(row))))),
    sh.where(row:gt(0), row:clamp(-1, 1), row:pow(2)),
    sh.fake_quantize_per_tensor_affine(row, 1 / 64, 3, -128, 127),
    row:softmax(2) + row:log_softmax(2) - row:cumsum(2) / 2,
    row:gather(2, order),
    row:scatter(2, order, row:cos()),
    row:unsqueeze(2):matmul(row:unsqueeze(3)),
    matrix:permute(1, 3, 2):flip(2):amax(2),
    sh.rand_like(row),
  }
  for index, result in ipairs(results) do
    results[index] = result:flatten(2):sum(2, true)
  end
  return sh.cat(results, 2)
end

local function create_operator_model()
  local Operators = nn.Module:extend "Operators"
  function Operators:init()
    self.convolution, self.transposed = nn.Conv2d(2, 2, 2), nn.ConvTranspose2d(2, 1, 2)
    self.batch_norm, self.group_norm, self.layer_norm = nn.BatchNorm2d(2), nn.GroupNorm(2, 2), nn.LayerNorm(4)
    for _, name in ipairs { "LSTM", "GRU", "RNN" } do
      self[name:lower()] = nn[name](4, 2, { batch_first = true })
    end
    self.embedding = nn.Embedding(4, 2)
  end
  Operators.forward = apply_operators
  return Operators():eval(), sh.randn(2, 2, 4, 4)
end

samples.operators = common.create_model_sample(function()
  local model, image = create_operator_model()
  return sh.trace(model, { example = image, inline = true }), image
end)

-- A checkpoint holds a plan as the bytes of a plan file. `version1.plan` has every opcode, function and encoding.
local function add_plan(name, build)
  samples[name] = {
    build = function()
      local plan, input = build()
      return { plan = plan, input = input }
    end,
    use = function(value, record)
      record("run", function()
        local file <close> = common.create_temporary_path ".plan"
        sh.save(value.plan, file.path)
        local plan = sh.load(file.path)
        plan:seed(1)
        return plan(value.input), plan(value.input), plan.inputs, plan.outputs, plan.states, plan.max_batch
      end)
    end,
  }
end

add_plan("plan_operators", function()
  local model, image = create_operator_model()
  return sh.compile(model, { example = image }), image
end)
add_plan("plan_state", function()
  local cell, input = nn.GRUCell(4, 2), sh.randn(2, 4)
  sh.Pruner(cell, { sparsity = 0.75 }):step()
  local model = create_module(function(_, x, hidden)
    local next_hidden = cell(x, hidden)
    return next_hidden * 2, next_hidden
  end)
  return sh.compile(
    model,
    { example = { input, sh.zeros(2, 2) }, max_batch = 4, state = { input2 = "output2" } }
  ),
    input
end)
add_plan("plan_int8", function()
  local model, input =
    nn.Sequential { nn.Conv1d(2, 2, 2), nn.ReLU(), nn.Flatten(), nn.Linear(6, 2) }, sh.randn(2, 2, 4)
  sh.Pruner(model, { sparsity = 0.75 }):step()
  sh.quant.convert(sh.quant.calibrate(sh.quant.prepare(model, "x86", { example = input }), input))
  return sh.compile(model, { example = input }), input
end)

return samples
