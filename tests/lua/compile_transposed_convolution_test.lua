-- Plans of transposed convolutions, against the eager operator, which tests/parity compares with PyTorch.
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local tests = {}

local function draw(low, high)
  return sh.randint(low, high + 1, { 1 }):item()
end

function tests.test_random_geometry_matches_eager_result()
  sh.manual_seed(0)
  for _ = 1, 150 do
    local rank, groups, input_count = draw(1, 3), draw(1, 2), draw(1, 2)
    local input_shape, weight_shape = { 1, groups * input_count }, { groups * input_count, draw(1, 3) }
    local options = { groups = groups, stride = {}, padding = {}, dilation = {}, output_padding = {} }
    for axis = 1, rank do
      local size, taps, stride, dilation = draw(1, 5), draw(1, 4), draw(1, 3), draw(1, 3)
      local extra = draw(0, stride - 1)
      input_shape[2 + axis], weight_shape[2 + axis] = size, taps
      options.stride[axis], options.dilation[axis], options.output_padding[axis] = stride, dilation, extra
      options.padding[axis] = draw(0, ((size - 1) * stride + (taps - 1) * dilation + extra) // 2)
    end
    local x, weight, bias = sh.randn(input_shape), sh.randn(weight_shape), sh.randn(groups * weight_shape[2])
    local is_constant = draw(1, 4) > 1
    local function convolve(input)
      local scale = is_constant and 1 or input:mean()
      return sh.nn.functional
        [("conv_transpose%dd"):format(rank)](input, weight * scale, bias * scale, options)
        :relu()
    end
    support.assert_close(sh.compile(convolve, { example = sh.zeros(input_shape) })(x), convolve(x), 1e-4)
  end
end

function tests.test_upsampling_multiplies_no_inserted_zeros()
  local plan = sh.compile(sh.nn.ConvTranspose2d(4, 4, 2, { stride = 2 }), { example = sh.zeros(1, 4, 8, 8) })
  lu.assertStrContains(plan:explain(), "weight, 1x1, 4x8x8 -> 16x8x8") -- 4 * 16 * 64 = 4,096 multiply-adds
end

return tests
