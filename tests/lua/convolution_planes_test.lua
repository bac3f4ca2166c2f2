-- Convolutions of planes that are large enough for strips, in-place products and depthwise phases, against a sum
-- over the taps.
local lu = require "luaunit"
local sh = require "shears"

local F = sh.nn.functional

local tests = {}

local function sum_taps(x, weight, options, shape)
  local padding, stride, groups = options.padding, options.stride, options.groups
  local padded, sum = F.pad(x, { padding, padding, padding, padding }), 0
  for row = 1, weight:size(3) do
    for column = 1, weight:size(4) do
      local box = padded
      for dim, tap in pairs { [3] = row, [4] = column } do
        local first = (tap - 1) * options.dilation + 1
        box = box:slice(dim, first, first + (shape[dim] - 1) * stride, stride)
      end
      local matrices = weight:select(4, column):select(3, row):unflatten(1, { groups, -1 })
      sum = sum + matrices:matmul(box:flatten(3):unflatten(2, { groups, -1 }))
    end
  end
  return sum:reshape(shape)
end

local function check_convolution(channels, kernel, options)
  local x = sh.randn(2, channels, 61, 70):requires_grad_()
  local weight = sh.randn(6, channels // options.groups, kernel, kernel):requires_grad_()
  local actual = F.conv2d(x, weight, options)
  local gradient, results = sh.randn(actual.shape), {}
  for index, y in ipairs { actual, sum_taps(x, weight, options, actual.shape) } do
    x.grad, weight.grad = nil, nil
    y:backward(gradient)
    results[index] = { y:detach(), x.grad, weight.grad }
  end
  for index, expected in ipairs(results[2]) do
    local relative_error = ((results[1][index] - expected):abs():amax() / expected:abs():amax()):item()
    lu.assertTrue(
      relative_error < 1e-4,
      ("result %d with kernel %d is %g off"):format(index, kernel, relative_error)
    )
  end
end

function tests.test_large_planes_match_sum_over_taps()
  sh.manual_seed(0)
  for _, case in ipairs { { 12, 1 }, { 12, 2 }, { 6, 6 }, { 3, 3 } } do
    for stride = 1, 3 do
      check_convolution(case[1], 1, { groups = case[2], stride = stride, padding = 0, dilation = 1 })
      check_convolution(case[1], 3, { groups = case[2], stride = stride, padding = stride, dilation = 2 })
    end
  end
end

return tests
