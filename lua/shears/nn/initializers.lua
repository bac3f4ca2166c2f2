-- sh.nn.init. Each function whose name ends in "_" fills a tensor, without a gradient, and returns it.
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local composite_helpers = require "shears.tensor.composite_helpers"
local creation = require "shears.tensor.creation"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local namespace = require "shears.nn.namespace"

local fail = errors.fail
local TENSOR = { "tensor", "tensor" }
local GENERATOR, GAIN = { "generator", "table?" }, { "gain", "nonnegative", 1 }
local MEAN, STD = { "mean", "number", 0 }, { "std", "nonnegative", 1 }

local M = {}

---@param name string
---@param parameters shears.Parameter[] those after the tensor
---@param fill fun(tensor: shears.Tensor, ...: any)
---@return fun(tensor: shears.Tensor, ...: any): shears.Tensor
local function define_init(name, parameters, fill)
  return composite_helpers.define(name, { TENSOR, table.unpack(parameters) }, function(tensor, ...)
    autograd.no_grad(fill, tensor, ...)
    return tensor
  end)
end

---@param name string
---@param tensor shears.Tensor
---@return integer fan_in
---@return integer fan_out
local function compute_fans(name, tensor)
  local shape = tensor.shape
  if #shape < 2 then
    fail("%s: tensor: expected at least 2 dimensions, got shape %s", name, shape)
  end
  local receptive_field = arrays.product(shape, 3)
  return math.max(shape[2] * receptive_field, 1), math.max(shape[1] * receptive_field, 1)
end

local GAINS =
  { linear = 1, sigmoid = 1, tanh = 5 / 3, relu = math.sqrt(2), leaky_relu = math.sqrt(2), selu = 0.75 }
for rank = 1, 3 do
  GAINS[("conv%dd"):format(rank)], GAINS[("conv_transpose%dd"):format(rank)] = 1, 1
end
local NONLINEARITIES = maps.sorted_keys(GAINS)

---The factor that compensates for a nonlinearity's effect on variance. `param` is the slope of leaky_relu.
---@type fun(nonlinearity: string, param?: number): number
M.calculate_gain = composite_helpers.define(
  "calculate_gain",
  { { "nonlinearity", NONLINEARITIES }, { "param", "number", 0.01 } },
  function(nonlinearity, slope)
    return GAINS[nonlinearity] / (nonlinearity == "leaky_relu" and math.sqrt(1 + slope ^ 2) or 1)
  end
)

---Fills a tensor with `val`.
M.constant_ = define_init("constant_", { { "val", "number" } }, function(tensor, value)
  tensor:fill_(value)
end)

---Fills a tensor with 0.
M.zeros_ = define_init("zeros_", {}, function(tensor)
  tensor:fill_(0)
end)

---Fills a tensor with 1.
M.ones_ = define_init("ones_", {}, function(tensor)
  tensor:fill_(1)
end)

---Fills a matrix with the identity.
M.eye_ = define_init("eye_", {}, function(tensor)
  composite_helpers.check_rank("eye_", "tensor", tensor, 2, 2)
  tensor:copy_(creation.eye(table.unpack(tensor.shape)))
end)

---Samples from the uniform distribution from `a` to `b`.
M.uniform_ = define_init(
  "uniform_",
  { { "a", "number", 0 }, { "b", "number", 1 }, GENERATOR },
  function(tensor, a, b, generator)
    tensor:uniform_(a, b, generator)
  end
)

---Samples from the normal distribution.
M.normal_ = define_init("normal_", { MEAN, STD, GENERATOR }, function(tensor, mean, std, generator)
  tensor:normal_(mean, std, generator)
end)

---Winitzki's approximation, refined to float32 precision by two Newton steps.
---@param y shears.Tensor
---@return shears.Tensor
local function inverse_erf(y)
  y = y:clamp(2 ^ -24 - 1, 1 - 2 ^ -24)
  local logarithm = ((1 - y) * (1 + y)):log():clamp { max = 0 } / 0.147
  local middle = logarithm * (0.147 / 2) + 2 / (math.pi * 0.147)
  local x = y:sign() * ((middle:square() - logarithm):sqrt() - middle):relu():sqrt()
  for _ = 1, 2 do
    x = x - (x:erf() - y) * x:square():exp() * (math.sqrt(math.pi) / 2)
  end
  return x
end

---Samples from the normal distribution, truncated to the range from `a` to `b`.
M.trunc_normal_ = define_init(
  "trunc_normal_",
  { MEAN, { "std", "positive", 1 }, { "a", "number", -2 }, { "b", "number", 2 }, GENERATOR },
  function(tensor, mean, std, a, b, generator)
    if a > b then
      fail("trunc_normal_: expected a <= b, got %s and %s", a, b)
    end
    local scale = std * math.sqrt(2)
    local bounds = creation.tensor({ (a - mean) / scale, (b - mean) / scale }):erf():tolist()
    local samples = creation.empty(tensor.shape):uniform_(bounds[1], bounds[2], { generator = generator })
    tensor:copy_((inverse_erf(samples) * scale + mean):clamp(a, b))
  end
)

---Samplers with a mean of 0 and the standard deviation `std`.
---@type table<string, fun(tensor: shears.Tensor, std: number, generator: shears.Generator?)>
local SAMPLERS = {
  uniform = function(tensor, std, generator)
    tensor:uniform_(-math.sqrt(3) * std, math.sqrt(3) * std, generator)
  end,
  normal = function(tensor, std, generator)
    tensor:normal_(0, std, generator)
  end,
}

local KAIMING = {
  { "a", "number", 0 },
  { "mode", { "fan_in", "fan_out" }, "fan_in" },
  { "nonlinearity", NONLINEARITIES, "leaky_relu" },
  GENERATOR,
}

---`xavier_uniform_`, `xavier_normal_`: The standard deviation is `gain * sqrt(2 / (fan_in + fan_out))`.

---`kaiming_uniform_`, `kaiming_normal_`: Samples with a standard deviation of `gain / sqrt(fan)`, where the
---gain is that of `nonlinearity`, and `a` is the slope of leaky_relu.

for distribution, sample in pairs(SAMPLERS) do
  local xavier, kaiming = ("xavier_%s_"):format(distribution), ("kaiming_%s_"):format(distribution)
  M[xavier] = define_init(xavier, { GAIN, GENERATOR }, function(tensor, gain, generator)
    local fan_in, fan_out = compute_fans(xavier, tensor)
    sample(tensor, gain * math.sqrt(2 / (fan_in + fan_out)), generator)
  end)
  M[kaiming] = define_init(kaiming, KAIMING, function(tensor, slope, mode, nonlinearity, generator)
    local fan_in, fan_out = compute_fans(kaiming, tensor)
    local fan = mode == "fan_in" and fan_in or fan_out
    sample(tensor, M.calculate_gain(nonlinearity, slope) / math.sqrt(fan), generator)
  end)
end

---A random matrix with orthonormal rows, or columns if there are fewer. Trailing dimensions are flattened.
M.orthogonal_ = define_init("orthogonal_", { GAIN, GENERATOR }, function(tensor, gain, generator)
  compute_fans("orthogonal_", tensor)
  local rows, columns = table.unpack(tensor:flatten(2).shape)
  local basis = creation.empty(math.min(rows, columns), math.max(rows, columns))
  basis:normal_ { generator = generator }
  for i = 1, #basis do
    local row, previous_rows = basis[i], basis:narrow(1, 1, i - 1)
    -- Gram-Schmidt. The second pass removes the rounding error of the first.
    for _ = 1, 2 do
      row:sub_(previous_rows:matmul(row):matmul(previous_rows))
    end
    row:div_(row:norm())
  end
  tensor:copy_(((rows <= columns and basis or basis:t()) * gain):reshape(tensor.shape))
end)

return namespace.new("sh.nn.init", { M })
