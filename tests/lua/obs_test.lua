local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local tests = {}

local function prune(model, inputs, options)
  options.criterion = options.criterion or "obs"
  local pruner = sh.Pruner(model, options)
  model(table.unpack(inputs))
  pruner:step()
  return model
end

local function create_correlated_inputs(rows, features)
  return sh.randn(rows, features // 2):matmul(sh.randn(features // 2, features))
    + sh.randn(rows, features) * 0.2
end

local function compute_relative_error(model, dense, inputs)
  local expected = dense(table.unpack(inputs))
  return ((model(table.unpack(inputs)) - expected):norm() / expected:norm()):item()
end

function tests.test_obs_with_dead_and_duplicate_inputs_keeps_weights_finite()
  sh.manual_seed(1)
  local layer, a = sh.nn.Linear(4, 1, false), sh.randn(64, 2)
  layer.weight = sh.tensor { { 9, 1, 2, 3 } }
  local x = sh.cat({ sh.zeros(64, 1), a:narrow(2, 1, 1), a }, 2)
  prune(layer, { x }, { sparsity = 0.5 })
  -- The dead input is pruned despite its large weight. One duplicate absorbs the other's weight, minus
  -- damping.
  support.assert_close(layer.weight, { { 0, 0, 3, 3 } }, 0.01)
  lu.assertEquals(sh.sparsity(layer), 0.5)

  local zero_input_layer = prune(sh.nn.Linear(4, 2), { sh.zeros(3, 4) }, { sparsity = 0.5 })
  lu.assertTrue(zero_input_layer.weight:isfinite():all():item())
  lu.assertEquals(sh.sparsity(zero_input_layer), 0.5)
end

function tests.test_obs_with_nan_input_names_layer()
  local model = sh.nn.Sequential { sh.nn.Linear(4, 4), sh.nn.Linear(4, 2) }
  local before, x = model[1].weight:detach():clone(), sh.randn(8, 4)
  x[2][3] = 0 / 0
  support.assert_fails("0.weight: the criterion needs inputs", prune, model, { x }, { sparsity = 0.5 })
  support.assert_same(model[1].weight, before)
end

function tests.test_obs_rows_solve_normal_equations_of_kept_inputs()
  sh.manual_seed(2)
  local layer, x = sh.nn.Linear(12, 3), create_correlated_inputs(200, 12)
  local dense = layer.weight:detach():clone()
  prune(layer, { x }, { sparsity = 0.5 })
  local gram = x:t():matmul(x)
  gram = gram + sh.eye(12) * gram:diagonal():mean() * 0.01
  for row = 1, 3 do
    local mask = layer.weight[row]:nonzero():flatten()
    local rows = gram:index_select(1, mask)
    local expected = sh.linalg.solve(rows:index_select(2, mask), rows:mv(dense[row]))
    support.assert_close(layer.weight[row]:index_select(1, mask), expected, 1e-3)
  end
end

function tests.test_obs_preserves_pattern_and_count()
  sh.manual_seed(3)
  local x = create_correlated_inputs(300, 160)
  for pattern, unit in pairs {
    unstructured = { 1, 1 },
    ["2:4"] = { 1, 1 },
    ["16x1"] = { 16, 1 },
    ["4x5"] = { 4, 5 },
  } do
    local dense = sh.nn.Linear(160, 32, false)
    local layer = prune(sh.deepcopy(dense), { x }, { sparsity = 0.5, pattern = pattern })
    local baseline = prune(
      sh.deepcopy(dense),
      { x },
      { sparsity = 0.5, pattern = pattern, criterion = "magnitude" }
    )
    local mask = layer.weight:ne(0):float()
    lu.assertEquals(sh.sparsity(layer), 0.5)
    local block_density = mask:reshape(32 // unit[1], unit[1], -1, unit[2]):mean { 2, 4 }
    support.assert_same(block_density, block_density:round())
    if pattern == "2:4" then
      support.assert_same(mask:reshape(-1, 4):sum(2), sh.full({ 1280 }, 2))
    end
    lu.assertTrue(
      compute_relative_error(layer, dense, { x }) < 0.8 * compute_relative_error(baseline, dense, { x }),
      pattern
    )
  end
end

function tests.test_obs_error_is_below_magnitude_error_for_all_layer_types()
  sh.manual_seed(4)
  local images = create_correlated_inputs(8 * 49, 8):reshape(8, 7, 7, 8):permute(1, 4, 2, 3)
  local steps = create_correlated_inputs(20 * 16, 8):reshape(20, 16, 8)
  for _, case in ipairs {
    { sh.nn.Conv2d(8, 6, 3, { padding = 1, stride = 2 }), images },
    { sh.nn.Conv2d(8, 6, 2, { groups = 2 }), images },
    { sh.nn.Conv2d(8, 8, 3, { groups = 8 }), images:cumsum(3):cumsum(4) },
    { sh.nn.ConvTranspose2d(8, 3, 2), images },
    { sh.nn.LSTM(8, 8, { num_layers = 2 }), steps },
    { sh.nn.GRU(8, 8, { bidirectional = true }), steps },
    { sh.nn.MultiheadAttention(8, 2), steps, steps, steps },
  } do
    local dense, inputs = case[1], { table.unpack(case, 2) }
    local layer = prune(sh.deepcopy(dense), inputs, { sparsity = 0.5 })
    local baseline = prune(sh.deepcopy(dense), inputs, { sparsity = 0.5, criterion = "magnitude" })
    lu.assertEquals(sh.sparsity(layer), 0.5)
    lu.assertTrue(
      compute_relative_error(layer, dense, inputs) < compute_relative_error(baseline, dense, inputs),
      tostring(dense)
    )
  end
end

function tests.test_obs_uses_example_and_keeps_existing_mask()
  sh.manual_seed(5)
  local layer, x = sh.nn.Linear(16, 8), create_correlated_inputs(64, 16)
  sh.prune.random_unstructured(layer, "weight", 0.25)
  local masked = layer.weight:eq(0)
  sh.Pruner(layer, { sparsity = 0.5, criterion = "obs", example = x }):step()
  lu.assertEquals(sh.sparsity(layer), 0.5)
  lu.assertEquals(layer.weight:masked_select(masked):count_nonzero():item(), 0)
end

function tests.test_obs_rejects_unsupported_layer_and_missing_inputs()
  local options = { sparsity = 0.5, criterion = "obs" }
  support.assert_fails("does not support", sh.Pruner, sh.nn.ConvTranspose1d(4, 4, 1, { groups = 2 }), options)
  local pruner = sh.Pruner(sh.nn.Linear(4, 4), options)
  support.assert_fails("needs inputs", pruner.step, pruner)
end

function tests.test_empty_layers_are_supported()
  for _, criterion in ipairs { "obs", "wanda" } do
    local model = sh.nn.Sequential { sh.nn.Linear(4, 0), sh.nn.Linear(0, 4), sh.nn.Linear(4, 2) }
    prune(model, { sh.randn(8, 4) }, { sparsity = 0.5, criterion = criterion })
    lu.assertEquals(sh.sparsity(model), 0.5)
  end
end

function tests.test_head_tied_to_embedding_uses_head_inputs()
  local model = sh.nn.Sequential { sh.nn.Embedding(2, 2), sh.nn.Linear(2, 2) }
  model[1].weight = sh.tensor { { 1, 10 }, { 4, 0.5 } }
  model[2].weight = model[1].weight
  -- The head's input is (1, 10), so the scores are 1, 100, 4 and 5.
  prune(model, { sh.tensor({ 0 }, "int64") }, { sparsity = 0.5, criterion = "wanda" })
  support.assert_same(model[1].weight, { { 0, 10 }, { 0, 0.5 } })
end

return tests
