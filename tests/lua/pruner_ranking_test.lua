-- Uninformative scores and existing zeros.
local helpers = require "pruning_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local nn = sh.nn
local tests = {}

local PATTERNS = { "unstructured", "2:4", "2x2", "rows", "columns" }

local function prune_by_magnitude(model, options)
  local copy = sh.deepcopy(model)
  sh.Pruner(copy, { sparsity = options.sparsity, pattern = options.pattern, scope = options.scope }):step()
  return copy
end

function tests.test_zero_gradients_rank_by_magnitude()
  sh.manual_seed(1)
  for _, criterion in ipairs { "taylor", "snip", "gradient", "movement" } do
    for _, pattern in ipairs { "channel", table.unpack(PATTERNS) } do
      for _, scope in ipairs { "layer", "global" } do
        local model = nn.Sequential { nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8) }
        local options = { sparsity = 0.5, criterion = criterion, pattern = pattern, scope = scope }
        local expected, pruner = prune_by_magnitude(model, options), sh.Pruner(model, options);
        (model(sh.randn(4, 8)):sum() * 0):backward()
        pruner:step()
        support.assert_same(model[1].weight, expected[1].weight)
        support.assert_same(model[3].weight, expected[3].weight)
      end
    end
  end
end

function tests.test_ties_at_zero_go_by_magnitude()
  local layer = nn.Linear(2, 3, false)
  layer.weight = sh.tensor { { 9, 2 }, { 1, 8 }, { 0.1, 0.2 } }
  local pruner = sh.Pruner(layer, { sparsity = 1 / 3, criterion = "taylor" })
  layer(sh.ones(2))[3]:backward()
  pruner:step()
  support.assert_same(layer.weight_mask, { { 1, 0 }, { 0, 1 }, { 1, 1 } })
end

function tests.test_tensor_without_gradient_loses_the_pool_fraction_by_magnitude()
  sh.manual_seed(1)
  for _, sparsity in ipairs { 0.25, 0.9 } do
    local model = nn.ModuleList { nn.Linear(10, 10), nn.Linear(10, 20) }
    local expected = prune_by_magnitude(model[2], { sparsity = sparsity })
    local pruner = sh.Pruner(model, { sparsity = sparsity, criterion = "taylor", scope = "global" })
    support.assert_fails("needs a gradient", pruner.step, pruner)
    model[1](sh.randn(4, 10)):square():sum():backward()
    pruner:step()
    support.assert_same(model[2].weight, expected.weight)
    lu.assertEquals(helpers.count_zeros(model[1]), math.floor(100 * sparsity + 0.5))
  end
end

function tests.test_channels_without_gradient_lose_the_pool_fraction()
  sh.manual_seed(1)
  local Branches = nn.Module:extend "Branches"
  function Branches:init()
    self.a = nn.Sequential { nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2) }
    self.b = nn.Sequential { nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2) }
  end
  function Branches:forward(x)
    return self.a(x), self.b(x)
  end
  local model, x = Branches(), sh.randn(32, 4)
  local options = { sparsity = 0.5, criterion = "taylor", scope = "global", pattern = "channel", example = x }
  local pruner = sh.Pruner(model, options)
  model(x):square():sum():backward()
  pruner:step()
  lu.assertEquals({ helpers.count_zeros(model.a[1]), helpers.count_zeros(model.b[1]) }, { 4 * 4, 8 * 4 })
end

function tests.test_existing_zeros_that_meet_the_sparsity_change_nothing()
  sh.manual_seed(1)
  for _, criterion in ipairs { "random", "gradient", "movement", "taylor", "wanda", "obs", "lamp" } do
    for _, pattern in ipairs(PATTERNS) do
      for _, sparsity in ipairs { 0.25, 0.5 } do
        local layer = nn.Linear(16, 8)
        local weight = prune_by_magnitude(layer, { sparsity = 0.5, pattern = pattern }).weight:detach()
        layer.weight = weight
        local pruner = sh.Pruner(layer, { sparsity = sparsity, criterion = criterion, pattern = pattern })
        layer(sh.randn(64, 16)):square():sum():backward()
        pruner:step()
        support.assert_same(layer.weight, weight)
        lu.assertEquals(layer.weight_mask:eq(0):sum():item(), 128 * sparsity)
      end
    end
  end
end

function tests.test_obs_keeps_zeros_when_it_prunes_further()
  sh.manual_seed(1)
  for _, pattern in ipairs { "unstructured", "2:4", "2x2", "columns" } do
    local layer = nn.Linear(200, 8)
    layer.weight = layer.weight:detach() * sh.rand(8, 200):gt(0.3)
    local was_zero = layer.weight:eq(0)
    local pruner = sh.Pruner(layer, { sparsity = 0.5, criterion = "obs", pattern = pattern })
    layer(sh.randn(256, 50):matmul(sh.randn(50, 200)))
    pruner:step()
    lu.assertEquals(layer.weight:masked_select(was_zero):ne(0):sum():item(), 0)
    lu.assertEquals(layer.weight_mask:sum():item(), 800)
  end
end

function tests.test_zeros_keep_the_order_of_their_scores()
  local layer = helpers.create_layer { 0, 0, 0, 5 }
  local function score()
    return sh.tensor { 3.0, 1, 2, 0.5 }
  end
  sh.Pruner(layer, { sparsity = 0.5, criterion = score }):step()
  support.assert_same(layer.weight_mask, { 1, 0, 0, 1 })
end

return tests
