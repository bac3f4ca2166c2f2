local arrays = require "shears.base.arrays"
local core = require "shears.core"
local fuzz_helpers = require "fuzz_helpers"
local native = require "native"
local plans = require "shears.compile.plan"
local sh = require "shears"

local nn, F, ops = sh.nn, sh.nn.functional, core.ops

local HEADER_SIZE, VERSION_POSITION, FRAME_SIZE_POSITION = 24, 13, 29
local DYNAMIC_INT8_CASE_COUNT = 7 -- the first models, which are linear and convolutional layers
local MAX_SESSION_SIZE, MAX_OPERATIONS = 1 << 21, 1e6

local plan = { mutation_count = 3000, matches = fuzz_helpers.create_matcher "plan" }

local function prune_layer(layer, pattern, sparsity)
  sh.Pruner(layer, { pattern = pattern, sparsity = sparsity }):step()
  return layer
end

local function create_int8_model(apply, shape, sparsity)
  local levels = (sh.randint(-128, 128, shape) * sh.rand(shape):ge(sparsity):long()):to "int8"
  return function(x)
    local y = apply(ops.fake_quantize_per_tensor_affine(x, 0.01, 3, 0, 255), levels:float() / 64)
    local scale, zero_point = sh.tensor(0.1), sh.tensor(0, "int8")
    return ops.fake_quantize_per_tensor_affine(y, 0.1, 0, -128, 127),
      ops.quantize_linear(y, scale, zero_point)
  end
end

-- Convolutions that exchange bytes, through pooling and elementwise steps.
local function create_byte_model()
  local levels = (sh.randint(-128, 128, { 4, 4, 3, 3 }) * sh.rand(4, 4, 3, 3):ge(0.7):long()):float()
  local function round(x, scale)
    return ops.fake_quantize_per_tensor_affine(x, scale, 3, 0, 255)
  end
  local function convolve(x, stride)
    local weight = ops.fake_quantize_per_tensor_affine(levels / 64, 1 / 64, 0, -128, 127)
    return F.conv2d(x, weight, nil, stride, 1)
  end
  return function(x)
    local pooled = F.max_pool2d(round(convolve(round(x, 0.01), 2):relu(), 0.05), 2, 1)
    return round(round(convolve(pooled, 1):tanh(), 0.01) + pooled, 0.1):sigmoid()
  end
end

-- Each case is a small model followed by the shape of one sample. Together they cover the matrix layouts.
local function create_models()
  local conv, depthwise = nn.Conv2d(2, 2, 3, 1, 1), nn.Conv2d(2, 2, 2, { groups = 2 })
  local lstm, gru = nn.LSTMCell(2, 2), nn.GRUCell(2, 2)
  return {
    { nn.Sequential { nn.Linear(3, 4), nn.GELU(), nn.Linear(4, 2), nn.LogSoftmax(2) }, 3 },
    { prune_layer(nn.Linear(70, 40, false), "unstructured", 0.95), 70 },
    { prune_layer(nn.Linear(24, 32), "16x1", 0.9), 5, 24 },
    { prune_layer(nn.Linear(32, 32), "2:4", 0.5), 32 },
    { prune_layer(nn.Conv2d(8, 16, 3, 1, 1), "unstructured", 0.9), 8, 20, 20 },
    { nn.Conv2d(4, 6, 2, { stride = 2, dilation = 2, groups = 2 }), 4, 9, 11 },
    { nn.Conv1d(2, 17, 3), 2, 12 },
    { nn.Conv2d(6, 6, 3, { padding = 1, groups = 6 }), 6, 18, 22 },
    { nn.Conv2d(4, 4, 5, { stride = 2, padding = 2, groups = 4 }), 4, 23, 24 },
    { nn.Sequential { nn.Softplus(), nn.Softmax(2) }, 19 },
    { nn.MaxPool2d(3, 2, 1, { ceil_mode = true }), 2, 6, 19 },
    { create_int8_model(F.linear, { 3, 5 }, 0), 5 },
    { create_int8_model(F.linear, { 32, 70 }, 0.92), 70 },
    { create_int8_model(F.conv2d, { 16, 4, 3, 3 }, 0), 4, 6, 6 },
    { create_byte_model(), 4, 11, 13 },
    {
      function(x)
        return (x:matmul(x:transpose(2, 3)) + x:narrow(3, 1, 1)):softmax(3):matmul(x)
      end,
      9,
      3,
    },
    {
      function(x)
        return F.avg_pool2d(depthwise((conv(x) + x):relu()), 2, 1, 1)
      end,
      2,
      4,
      5,
    },
    {
      function(x)
        return gru(x, (lstm(x, { x, x })))
      end,
      2,
    },
    {
      function(x)
        local scores = F.layer_norm(x:matmul(x:transpose(2, 3)), { 3 }):softmax(3)
        local order = scores:argsort()
        return ops.scatter_add(scores, 3, order, scores:gather(3, order)):cumsum(2)
      end,
      3,
      2,
    },
    {
      function(x)
        local column = x:unsqueeze(3)
        return sh.where(x:gt(0.5), x, sh.randn_like(x)):argmax(2),
          column:transpose(2, 3):matmul(column),
          x:gt(0)
      end,
      3,
    },
  }
end

function plan.create_seeds()
  local seeds = { fuzz_helpers.read_file "tests/lua/samples/version1.plan" }
  for index, case in ipairs(create_models()) do
    local options = { example = sh.rand(1, table.unpack(case, 2)), max_batch = index % 3 == 0 and 20 or 2 }
    seeds[#seeds + 1] = plans.to_bytes(sh.compile(case[1], options))
    if index <= DYNAMIC_INT8_CASE_COUNT then
      options.precision = "int8"
      seeds[#seeds + 1] = plans.to_bytes(sh.compile(case[1], options))
    end
  end
  local embedding = nn.Embedding(5, 2)
  local function accumulate(token, total)
    local next_total = total + embedding(token)
    return next_total:double(), next_total
  end
  local example = { sh.zeros(1):long(), sh.zeros(1, 2) }
  seeds[#seeds + 1] = plans.to_bytes(
    sh.compile(accumulate, { example = example, max_batch = 2, state = { input2 = "output2" } })
  )
  return seeds
end

-- Operand sizes must match, so this replaces every occurrence of one size, and resizes the frame.
local function mutate_size(body)
  local old = math.random(2, 24)
  local field = ("<I4"):pack(old):gsub("%W", "%%%0")
  local resized = body:gsub(field, { [("<I4"):pack(old)] = ("<I4"):pack(math.random(4 * old)) })
  local prefix_length = FRAME_SIZE_POSITION - HEADER_SIZE - 1
  return resized:sub(1, prefix_length)
    .. ("<I4"):pack(1 << math.random(8, 15))
    .. resized:sub(prefix_length + 5)
end

function plan.mutate(bytes, mutate)
  local body, choice = bytes:sub(HEADER_SIZE + 1), math.random(8)
  if choice == 1 then
    body = mutate_size(body)
  else
    local prefix_length = choice > 4 and math.max(#body - 200, 0) or 0 -- the instructions come last
    body = body:sub(1, prefix_length) .. mutate(body:sub(prefix_length + 1))
  end
  local version = ("<I4"):unpack(bytes, VERSION_POSITION)
  local payload = ("<I4I8"):pack(version, HEADER_SIZE + #body) .. body
  return plans.MAGIC .. ("<I4"):pack(fuzz_helpers.crc32(payload)) .. payload
end

-- The checksum selects the instruction set and the number of threads.
function plan.load(path)
  local bytes = fuzz_helpers.read_file(path)
  local checksum = fuzz_helpers.crc32(bytes)
  native.select_isa(checksum >> 8)
  return checksum % 64 < 8 and plans.from_bytes(bytes, path, 3) or sh.load(path)
end

-- A plan cannot be interrupted, so its operation count is bounded before it runs.
local function estimate_operations(description)
  local operation_count = 0.0
  for _, step in ipairs(description.steps) do
    local per_output = step.matrix and step.matrix.columns
      or step.opcode == "matmul" and step.shapes[2][#step.shapes[2]]
      or step.opcode == "attention" and step.shapes[3][#step.shapes[3]] * step.shapes[2][#step.shapes[2]]
      or step.opcode == "pool" and 1.0 * step.integers[2] * step.integers[6]
      or 1
    for index, shape in ipairs(step.shapes) do
      operation_count = operation_count + 1.0 * arrays.product(shape) * (index == 1 and per_output or 1)
    end
  end
  return operation_count
end

function plan.exercise(loaded_plan)
  if not plans.is_plan(loaded_plan) then
    return
  end
  loaded_plan:explain()
  local operation_count = estimate_operations(plans.describe(loaded_plan))
  for _, batch in ipairs { 1, loaded_plan.max_batch } do
    if loaded_plan.session_size <= MAX_SESSION_SIZE and operation_count * batch <= MAX_OPERATIONS then
      local inputs = {}
      for index, port in ipairs(loaded_plan.inputs) do
        local shape = { table.unpack(port.shape) }
        if port.batch_dim then
          shape[port.batch_dim] = batch
        end
        inputs[index] = (sh.rand(shape) * 3):to(port.dtype)
      end
      loaded_plan(table.unpack(inputs))
      loaded_plan:reset()
    end
  end
end

return plan
