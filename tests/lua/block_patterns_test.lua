-- Blocks of four inputs, as the integer kernels read them: four input channels at one kernel position.
local lu = require "luaunit"
local sh = require "shears"

local nn = sh.nn

-- Asserts that each block of a [outputs, channels, ...] weight is all zero or has no zero.
local function assert_whole_blocks(weight, height, label)
  local is_kept = weight:detach():ne(0):float():reshape(weight.shape[1], weight.shape[2], -1)
  for _, band in ipairs(is_kept:split(height, 1)) do
    for _, block in ipairs(band:split(4, 2)) do
      lu.assertEquals(block:amax(1):amax(1):tolist(), block:amin(1):amin(1):tolist(), label)
    end
  end
end

local tests = {}

-- The mean magnitudes of the two kernel positions are 2.5 and 3; those of the two halves in storage, 2.25 and 3.25.
function tests.test_block_is_four_channels_at_one_position()
  local layer = nn.Conv1d(4, 1, 2)
  layer.weight = sh.tensor { { { 1, 3 }, { 2, 3 }, { 3, 3 }, { 4, 3 } } }
  sh.Pruner(layer, { sparsity = 0.5, pattern = "1x4" }):finish()
  lu.assertEquals(layer.weight:tolist(), { { { 0, 3 }, { 0, 3 }, { 0, 3 }, { 0, 3 } } })
end

function tests.test_kernels_of_four_weights_stay_whole()
  local layer = nn.Conv1d(2, 1, 4)
  layer.weight = sh.tensor { { { 1, 1, 1, 9 }, { 4, 4, 4, 4 } } }
  sh.Pruner(layer, { sparsity = 0.5, pattern = "kernels" }):finish()
  lu.assertEquals(layer.weight:tolist(), { { { 0, 0, 0, 0 }, { 4, 4, 4, 4 } } })
end

function tests.test_every_criterion_prunes_whole_blocks()
  sh.manual_seed(1)
  for _, height in ipairs { 1, 4, 16 } do
    for _, criterion in ipairs { "magnitude", "wanda", "obs" } do
      for _, channel_count in ipairs { 3, 6, 20 } do
        local layer, pattern = nn.Conv2d(channel_count, 32, 3), height .. "x4"
        local pruner = sh.Pruner(layer, { sparsity = 0.5, pattern = pattern, criterion = criterion })
        layer(sh.randn(4, channel_count, 10, 10))
        pruner:finish()
        assert_whole_blocks(layer.weight, height, pattern .. " " .. criterion)
        lu.assertAlmostEquals(sh.sparsity(layer), 0.5, 0.03)
      end
    end
  end
end

function tests.test_transposed_convolution_groups_its_input_channels()
  local layer = nn.ConvTranspose2d(8, 12, 3)
  sh.Pruner(layer, { sparsity = 0.5, pattern = "4x4" }):finish()
  assert_whole_blocks(layer.weight:transpose(1, 2), 4)
end

-- The residual of a least-squares fit is orthogonal to the kept inputs, but for the damping.
function tests.test_obs_refits_the_kept_blocks()
  sh.manual_seed(2)
  local layer, x = nn.Conv1d(8, 4, 3, { bias = false }), sh.randn(64, 8, 12):cumsum(2)
  local expected = layer(x):detach()
  local pruner = sh.Pruner(layer, { sparsity = 0.5, pattern = "1x4", criterion = "obs" })
  layer(x)
  pruner:finish()
  local weight = layer.weight:detach():clone():requires_grad_()
  local residual = nn.functional.conv1d(x, weight) - expected
  residual:square():sum():backward()
  lu.assertTrue((weight.grad * weight:ne(0)):norm():item() < 0.1 * weight.grad:norm():item())
end

function tests.test_distill_keeps_whole_blocks()
  sh.manual_seed(3)
  local model = nn.Sequential { nn.Conv1d(8, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 2) }
  sh.distill(model, { data = sh.randn(200, 8, 6), sparsity = 0.4, pattern = "4x4", steps = 10, quiet = true })
  assert_whole_blocks(model[1].weight, 4)
  lu.assertAlmostEquals(sh.sparsity(model), 0.4, 0.03)
end

return tests
