-- Random convolutional networks with random masks. Their plans are compared with eager execution in each precision.
-- SHEARS_CNN_COUNT sets the number of networks, and SHEARS_CNN_SEED runs one and prints it with its plan.
local lu = require "luaunit"
local sh = require "shears"
local simulate_precision = require "shears.compile.simulation"

local nn, F = sh.nn, sh.nn.functional

local SINGLE_SEED = tonumber(os.getenv "SHEARS_CNN_SEED" or "")
local NETWORK_COUNT = tonumber(os.getenv "SHEARS_CNN_COUNT" or 24)
local CHANNEL_COUNTS = { 1, 3, 4, 6, 8, 12, 16, 17, 24, 32, 36 }
local PATTERNS = { "unstructured", "unstructured", "1x4", "4x4", "16x4", "16x1", "rows" }

local function draw_integer(low, high)
  return sh.randint(low, high + 1, { 1 }):item()
end

local function draw_item(items)
  return items[draw_integer(1, #items)]
end

local RandomNetwork = nn.Module:extend "RandomNetwork"

local function call_node(network, node, values)
  local inputs = {}
  for position, index in ipairs(node.inputs) do
    inputs[position] = values[index]
  end
  return (node.operation or network[node.name])(table.unpack(inputs))
end

-- Appends a layer or a function, evaluates it on the example, and returns the index of its value.
function RandomNetwork:append(callee, ...)
  local node = { name = "layer" .. #self.nodes + 1, inputs = { ... } }
  if type(callee) == "function" then
    node.operation = callee
  else
    self[node.name] = callee:eval()
  end
  table.insert(self.nodes, node)
  table.insert(self.examples, call_node(self, node, self.examples))
  return #self.examples
end

function RandomNetwork:get_shape(index)
  return table.unpack(self.examples[index].shape, 2)
end

-- Appends a layer with a random mask, whose outputs have a deviation near 1.
function RandomNetwork:append_layer(layer, input)
  if draw_integer(1, 4) > 1 then
    local options = { sparsity = draw_item { 0.5, 0.8, 0.9 }, pattern = draw_item(PATTERNS) }
    sh.Pruner(layer, options):finish()
  end
  local gain = 1 / (layer(self.examples[input]):square():mean():sqrt():item() + 0.05)
  for _, parameter in ipairs(layer:parameters()) do
    parameter:mul_(gain)
  end
  return self:append(layer, input)
end

function RandomNetwork:append_activation(input)
  local class = draw_item { nn.ReLU, nn.ReLU, nn.ReLU, nn.ReLU6, nn.ReLU6, nn.Hardswish, false, false }
  return class and self:append(class(), input) or input
end

-- Appends a convolution and, at random, a BatchNorm. With `keeps_size`, the image keeps its height and width.
function RandomNetwork:append_convolution(input, output_count, keeps_size)
  local channel_count, height, width = self:get_shape(input)
  local groups = draw_item { 1, 1, 1, 1, 2, 4, channel_count, channel_count }
  output_count = output_count or groups == channel_count and channel_count or draw_item(CHANNEL_COUNTS)
  groups = channel_count % groups == 0 and output_count % groups == 0 and groups or 1
  local kernel = draw_item { { 1, 1 }, { 1, 1 }, { 3, 3 }, { 3, 3 }, { 3, 3 }, { 5, 5 }, { 1, 3 }, { 7, 7 } }
  local dilation = draw_item { 1, 1, 1, 1, 2 }
  local padding, stride = { kernel[1] // 2 * dilation, kernel[2] // 2 * dilation }, 1
  if not keeps_size then
    stride = draw_item { 1, 1, 1, 2, 2, { 1, 2 }, 3 }
    if 2 * padding[1] < height and 2 * padding[2] < width then
      padding = draw_item { padding, padding, padding, 0, { 2, 1 } }
    end
  end
  local options = { stride = stride, padding = padding, dilation = dilation, groups = groups }
  options.bias = draw_integer(1, 3) > 1
  local output = self:append_layer(nn.Conv2d(channel_count, output_count, kernel, options), input)
  if draw_integer(1, 2) == 1 then
    local norm = nn.BatchNorm2d(output_count)
    norm.weight:copy_((sh.rand(output_count) + 0.5) * (sh.rand(output_count) - 0.2):sign())
    norm.running_mean:copy_(sh.randn(output_count) / 2)
    output = self:append(norm, output)
  end
  return output
end

local function add(a, b)
  return a + b
end

local function concatenate(a, b)
  return sh.cat({ a, b }, 2)
end

local function append_plain_block(network, input)
  return network:append_activation(network:append_convolution(input))
end

local function append_residual_block(network, input)
  local hidden = network:append_activation(network:append_convolution(input, nil, true))
  local branch = network:append_convolution(hidden, network:get_shape(input), true)
  return network:append_activation(
    network:append(add, table.unpack(draw_item { { branch, input }, { input, branch } }))
  )
end

local function append_downsampling_block(network, input)
  local input_count, output_count = network:get_shape(input), draw_item(CHANNEL_COUNTS)
  local hidden =
    network:append_layer(nn.Conv2d(input_count, output_count, 3, { stride = 2, padding = 1 }), input)
  local branch = network:append_convolution(network:append_activation(hidden), output_count, true)
  local shortcut = network:append_layer(nn.Conv2d(input_count, output_count, 1, { stride = 2 }), input)
  return network:append_activation(network:append(add, branch, shortcut))
end

local function append_concatenation(network, input)
  local first = network:append_activation(network:append_convolution(input, nil, true))
  local second = draw_integer(1, 2) == 1 and input or network:append_convolution(input, nil, true)
  return network:append(concatenate, first, second)
end

local function append_pooling(network, input)
  local _, height, width = network:get_shape(input)
  local class, size = draw_item { nn.MaxPool2d, nn.MaxPool2d, nn.AvgPool2d }, draw_integer(2, 3)
  local padding = math.min(height, width) < size and 1 or draw_integer(0, 1)
  return network:append(class(size, { stride = draw_integer(1, 2), padding = padding }), input)
end

-- The simulation has one input scale for a transposed convolution of a few pixels, where a plan has several.
local function append_transposed_convolution(network, input)
  local input_count, height, width = network:get_shape(input)
  if (height - 2) * (width - 2) <= 8 then
    return input
  end
  local options =
    { stride = height * width < 100 and 2 or 1, padding = math.min(height, width) > 2 and 1 or 0 }
  local layer = nn.ConvTranspose2d(input_count, draw_item(CHANNEL_COUNTS), draw_integer(2, 4), options)
  return network:append_activation(network:append_layer(layer, input))
end

local BLOCKS = {
  append_plain_block,
  append_plain_block,
  append_plain_block,
  append_residual_block,
  append_residual_block,
  append_downsampling_block,
  append_concatenation,
  append_pooling,
  append_transposed_convolution,
}

local function pool_globally(images)
  return F.adaptive_avg_pool2d(images, 1):flatten(2)
end

function RandomNetwork:init(example)
  self.nodes, self.examples = {}, { example }
  local last, block_outputs = append_plain_block(self, 1), {}
  for index = 1, draw_integer(1, 4) do
    block_outputs[index], last = last, draw_item(BLOCKS)(self, last)
  end
  self.outputs = { last }
  if draw_integer(1, 3) == 1 then
    self.outputs[2] = draw_item(block_outputs)
  elseif draw_integer(1, 3) == 1 then
    self.outputs[1] = self:append_layer(nn.Linear(self:get_shape(last), 10), self:append(pool_globally, last))
  end
  self.examples = nil
end

function RandomNetwork:forward(x)
  local values = { x }
  for index, node in ipairs(self.nodes) do
    values[index + 1] = call_node(self, node, values)
  end
  return values[self.outputs[1]], table.unpack(values, self.outputs[2] or 1, self.outputs[2] or 0)
end

-- `prepare` changes a network, and returns the option `precision`. Asserts that the relative error of every output
-- is below `max_error`, and that most are below 1e-4.
local function assert_plans_match(prepare, max_error)
  local _ <close> = sh.no_grad()
  local inexact_seeds = {}
  for seed = SINGLE_SEED or 1, SINGLE_SEED or NETWORK_COUNT do
    sh.manual_seed(seed)
    local shape = { draw_integer(1, 2), draw_item(CHANNEL_COUNTS), draw_integer(3, 20), draw_integer(3, 36) }
    local model = RandomNetwork(sh.randn(shape)):eval()
    local precision = prepare(model, sh.randn(shape))
    local plan = sh.compile(model, { example = sh.randn(shape), precision = precision })
    if SINGLE_SEED then
      print(model, plan:explain())
    end
    plan(sh.randn(shape) * 3) -- leaves values in the session's memory
    local x, worst_error = sh.randn(shape), 0
    local actual = { plan(x) }
    local _ <close> = simulate_precision(model, precision or {}, "test")
    for index, expected in ipairs { model(x) } do
      local relative_error = (actual[index] - expected):norm():item() / (expected:norm():item() + 1e-3)
      lu.assertTrue(relative_error < max_error, ("seed %d: relative error %g"):format(seed, relative_error))
      worst_error = math.max(worst_error, relative_error)
    end
    inexact_seeds[#inexact_seeds + 1] = worst_error > 1e-4 and ("%d (%.1g)"):format(seed, worst_error) or nil
  end
  lu.assertTrue(#inexact_seeds <= NETWORK_COUNT / 4, "inexact seeds: " .. table.concat(inexact_seeds, ", "))
end

-- A sum that differs in its last bit can round to the next level, and later layers spread that difference.
local MAX_ROUNDING_ERROR = 0.02

local tests = {}

function tests.test_float32_networks_match_eager()
  assert_plans_match(function() end, 1e-4)
end

function tests.test_dynamic_int8_networks_match_simulation()
  assert_plans_match(function()
    return "int8"
  end, MAX_ROUNDING_ERROR)
end

function tests.test_static_int8_networks_match_eager()
  assert_plans_match(function(model, x)
    local activation = draw_item {
      { reduce_range = false },
      { reduce_range = false },
      { reduce_range = true },
      { reduce_range = false, dtype = "qint8" },
      { reduce_range = false, dtype = "qint8", qscheme = "per_tensor_symmetric" },
    }
    activation.observer = "min_max"
    local paths = {}
    for path in model:named_modules() do
      paths[#paths + 1] = model[path] and model[path]:is_a(nn.Conv2d) and path or nil
    end
    local has_float_layer = paths[2] and draw_integer(1, 3) == 1
    local qconfig = sh.quant.qconfig(draw_item { "x86", "x86", "qnnpack" }, {
      activation = activation,
      overrides = has_float_layer and { [draw_item(paths)] = false } or nil,
    })
    sh.quant.convert(sh.quant.calibrate(sh.quant.prepare(model, qconfig, { example = x }), x))
  end, MAX_ROUNDING_ERROR)
end

return tests
