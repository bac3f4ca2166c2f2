-- Random programs of the operators that the passes rewrite, with shared results and in-place writes. Their plans
-- are compared with eager execution in each precision.
local lu = require "luaunit"
local sh = require "shears"
local simulate_precision = require "shears.compile.simulation"

local F = sh.nn.functional

local SIZE = 9 -- a convolution of fewer pixels would have an int8 scale for each
local PROGRAM_COUNT, PROGRAM_LENGTH = 150, 9

-- Each maps two [batch, SIZE, SIZE] values, a [SIZE, SIZE] weight and a vector to such a value.
local OPERATIONS = {
  function(a, _, weight, vector)
    return F.linear(a, weight, vector)
  end,
  function(a, _, weight)
    return a:matmul(weight)
  end,
  function(a, _, weight)
    return weight:matmul(a)
  end,
  function(a, _, weight, vector)
    return F.conv1d(a, weight:unsqueeze(3), vector)
  end,
  function(a, _, weight)
    return F.conv2d(a:unsqueeze(2), weight:narrow(1, 1, 3):narrow(2, 1, 3):reshape(1, 1, 3, 3), nil, 1, 1)
      :squeeze(2)
  end,
  function(a, b)
    return a:matmul(b) / 4
  end,
  function(a, b)
    return a + b
  end,
  function(a, b)
    return a + b:narrow(2, 2, 1)
  end,
  function(a, b)
    return a * b:sigmoid()
  end,
  function(a, _, weight)
    return a + weight
  end,
  function(a, _, _, vector)
    return a - vector
  end,
  function(a, _, _, vector)
    return vector - a
  end,
  function(a, _, _, vector)
    return a * vector
  end,
  function(a, _, _, vector)
    return a / (vector:abs() + 1):unsqueeze(2)
  end,
  function(a)
    return a * 0.5
  end,
  function(a)
    return a:relu()
  end,
  function(a)
    return a * a:sigmoid()
  end,
  function(a)
    return a:clamp(-1, 2):clamp(0, 6)
  end,
  function(a)
    return F.max_pool1d(a, 3, 1, 1)
  end,
  function(a)
    return a:tanh_()
  end,
  function(a)
    return a:clone()
  end,
  function(a)
    return a:transpose(2, 3)
  end,
  function(a)
    return a:transpose(2, 3):contiguous()
  end,
  function(a)
    return F.layer_norm(a, { SIZE }, nil, nil, 0.1)
  end,
  function(a, b)
    return sh.cat({ a, b }, 2):narrow(2, 3, SIZE)
  end,
  function(a, b)
    return sh.cat({ a, b }, 3):narrow(3, 2, SIZE)
  end,
  function(a, b)
    a:narrow(2, 2, 2):add_(b:narrow(2, 1, 2):clone())
    return a
  end,
}

local function draw_index(count)
  return sh.randint(1, count + 1, { 1 }):item()
end

local RandomModel = sh.nn.Module:extend "RandomModel"

-- Weight 0 is shared by several instructions.
function RandomModel:init(operations)
  self.instructions, self.weight0 = {}, sh.nn.Parameter(sh.randn(SIZE, SIZE) / 3)
  for index = 1, PROGRAM_LENGTH do
    self["weight" .. index] = sh.nn.Parameter(sh.randn(SIZE, SIZE) / 3)
    self.instructions[index] = {
      operation = operations[draw_index(#operations)],
      first = draw_index(3) > 1 and index or draw_index(index),
      second = draw_index(index),
      weight_name = "weight" .. (draw_index(4) > 1 and index or 0),
      vector = sh.randn(SIZE),
    }
  end
  self.second_output = draw_index(PROGRAM_LENGTH)
end

function RandomModel:forward(x)
  local values = { x:clone() }
  for index, call in ipairs(self.instructions) do
    values[index + 1] =
      call.operation(values[call.first], values[call.second], self[call.weight_name], call.vector)
  end
  return values[#values], values[self.second_output]
end

-- Returns the relative error of each output of each program.
local function compute_plan_errors(operations, precision)
  local _ <close> = sh.no_grad()
  local relative_errors = {}
  for seed = 1, PROGRAM_COUNT do
    sh.manual_seed(seed)
    local model, x = RandomModel(operations), sh.randn(2, SIZE, SIZE)
    local actual = { sh.compile(model, { example = x, precision = precision })(x) }
    local _ <close> = simulate_precision(model, precision, "test")
    for index, expected in ipairs { model(x) } do
      table.insert(
        relative_errors,
        (actual[index] - expected):norm():item() / (expected:norm():item() + 1e-6)
      )
    end
  end
  return sh.tensor(relative_errors)
end

-- A sum that differs in its last bit can round to the next level, in a few programs.
local function assert_rounding_matches(relative_errors)
  lu.assertTrue(relative_errors:max():item() < 0.02, relative_errors:max():item())
  lu.assertTrue(relative_errors:gt(1e-4):float():mean():item() < 0.03, relative_errors:gt(1e-4):sum():item())
end

local tests = {}

function tests.test_float32_programs_match_eager()
  lu.assertTrue(compute_plan_errors(OPERATIONS, "float32"):max():item() < 1e-4)
end

function tests.test_int8_programs_match_simulation()
  assert_rounding_matches(compute_plan_errors(OPERATIONS, "int8"))
end

function tests.test_programs_with_static_quantizers_match_eager()
  local operations = { table.unpack(OPERATIONS) }
  for index = 1, 8 do
    table.insert(operations, function(a, _, weight, vector)
      local input = sh.fake_quantize_per_tensor_affine(a, 0.0517, 131, 0, 255)
      local rounded_weight = sh.fake_quantize_per_tensor_affine(weight, 0.0113, 0, -128, 127)
      return OPERATIONS[index](
        index % 2 == 0 and input:transpose(2, 3) or input,
        input,
        rounded_weight,
        vector
      )
    end)
  end
  assert_rounding_matches(compute_plan_errors(operations, {}))
end

return tests
