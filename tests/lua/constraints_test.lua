-- spectral_norm and orthogonal, and the linear algebra they use. tests/parity compares them with PyTorch.
local lu = require "luaunit"
local sh = require "shears"

local temp_directory = dofile "tests/lua/temp_directory.lua"
local support = dofile "tests/lua/support.lua"
local assert_close, assert_same, assert_fails =
  support.assert_close, support.assert_same, support.assert_fails
local nn, linalg = sh.nn, sh.linalg
local orthogonal, spectral_norm = sh.parametrizations.orthogonal, sh.parametrizations.spectral_norm

local tests = {}

local function create_linear(weight)
  local layer = nn.Linear(#weight[1], #weight, false)
  layer.weight = sh.tensor(weight)
  return layer
end

local function assert_orthogonal(weight)
  local tall = weight:size(1) >= weight:size(2) and weight or weight:t()
  assert_close((tall:t():matmul(tall) - sh.eye(tall:size(2))):abs():amax(), 0, 1e-5)
end

function tests.test_orthogonal_holds_after_weight_decay_and_reload()
  local directory <close> = temp_directory.create()
  sh.manual_seed(1)
  for _, map in ipairs { "householder", "cayley", "matrix_exp" } do
    for _, trivialization in ipairs { true, false } do
      for _, sizes in ipairs { { 7, 20 }, { 20, 7 } } do
        local layer = orthogonal(nn.Linear(sizes[1], sizes[2]), "weight", map, trivialization)
        local optimizer, old_weight = sh.optim.AdamW(layer:parameters(), { lr = 0.1 }), layer.weight
        layer(sh.randn(5, sizes[1])):sum():backward()
        optimizer:step()
        assert_orthogonal(layer.weight)
        lu.assertFalse(layer.weight:allclose(old_weight, 0, 1e-2))
        sh.save(layer, directory:path "layer.shears")
        assert_same(sh.load(directory:path "layer.shears").weight, layer.weight)
      end
    end
  end
end

function tests.test_orthogonal_preserves_orthogonal_weight()
  for _, weight in ipairs { { { 0.6, 0.8 }, { -0.8, 0.6 } }, { { 0, 1, 0 }, { 1, 0, 0 } }, { { 1 }, { 0 } } } do
    assert_close(orthogonal(create_linear(weight)).weight, weight)
    assert_close(orthogonal(create_linear(weight), "weight", "householder", false).weight, weight)
  end
end

function tests.test_orthogonal_accepts_zero_and_parametrized_weights()
  assert_orthogonal(orthogonal(create_linear { { 0, 0, 0 }, { 0, 0, 0 } }).weight)
  assert_orthogonal(orthogonal(create_linear { { 0, 0 }, { 0, 0 } }, "weight", "householder", false).weight)
  assert_orthogonal(orthogonal(sh.weight_norm(nn.Linear(3, 5))).weight)
end

function tests.test_orthogonal_supports_pruned_recurrent_weight()
  local rnn = nn.RNN(2, 6)
  sh.prune.l1_unstructured(rnn, "weight_hh_l0", { count = 4 })
  orthogonal(rnn, "weight_hh_l0")
  rnn(sh.randn(4, 1, 2)):sum():backward()
  sh.optim.SGD(rnn:parameters(), { lr = 0.1 }):step()
  lu.assertEquals(rnn.weight_hh_l0:eq(0):sum():item(), 4)
  sh.prune.set_mask(rnn, "weight_hh_l0", sh.ones(6, 6))
  assert_orthogonal(rnn.weight_hh_l0)
end

function tests.test_orthogonal_rejects_invalid_input_without_change()
  local layer = nn.Linear(3, 3)
  assert_fails("bias: expected a matrix or a batch of them", orthogonal, layer, "bias")
  assert_fails('expected one of "cayley", "householder", "matrix_exp"', orthogonal, layer, "weight", "qr")
  local function assign(value)
    layer.weight = value
  end
  local old_weight = orthogonal(layer).weight:detach():clone()
  assert_fails("expected finite elements", assign, sh.eye(3) / 0)
  assert_same(layer.weight, old_weight)
  layer = orthogonal(nn.Linear(3, 3), { use_trivialization = false })
  assert_fails("has no right_inverse", assign, sh.eye(3))
end

function tests.test_spectral_norm_divides_by_largest_singular_value()
  sh.manual_seed(1)
  assert_close(
    spectral_norm(create_linear { { 4, 0, 0 }, { 0, -1, 0 } }).weight,
    { { 1, 0, 0 }, { 0, -0.25, 0 } }
  )
  local layer = nn.Linear(1, 2)
  layer.bias = sh.tensor { 3, 4 }
  assert_close(spectral_norm(layer, "bias").bias, { 0.6, 0.8 })
  assert_fails("dimension 3 is out of range", spectral_norm, layer, { dim = 3 })
end

function tests.test_spectral_norm_iterates_once_per_forward_call_in_training()
  local layer = spectral_norm(create_linear { { 2, 0 }, { 0, 1 } })
  local link, x = layer.parametrizations.weight[1], sh.ones(1, 2)
  local Twice = nn.Module:extend "Twice"
  function Twice.forward(_, input)
    return layer(layer(input))
  end
  link._v = sh.tensor { 0.6, 0.8 }
  layer:eval()(x)
  assert_close(link._v, { 0.6, 0.8 })
  layer:train()
  local first = Twice()(x):sum()
  assert_close(link._v, sh.tensor { 3, 1 } / math.sqrt(10))
  local second = layer(x):sum()
  first:backward()
  second:backward()
  assert_close(link._v, sh.tensor { 12, 1 } / math.sqrt(145))
end

function tests.test_spectral_norm_recovers_from_zero_weight()
  local layer = spectral_norm(create_linear { { 0, 0 } })
  assert_same(layer.weight, { { 0, 0 } })
  layer(sh.ones(1, 2)):sum():backward()
  lu.assertTrue(layer.parametrizations.weight.original.grad:isfinite():all():item())
  layer.weight = sh.tensor { { 3, 4 } }
  assert_close(layer.weight, { { 0.6, 0.8 } })
end

function tests.test_linalg_matches_closed_form_results()
  local a = sh.tensor { { 4, 2 }, { 2, 10 } }
  assert_close(linalg.solve(a, sh.tensor { 8, 22 }), { 1, 2 })
  assert_close(linalg.inv(a) * 36, { { 10, -2 }, { -2, 4 } })
  assert_close(linalg.cholesky(a), { { 2, 0 }, { 1, 3 } })
  assert_close(linalg.eigvalsh(a), { 7 - math.sqrt(13), 7 + math.sqrt(13) })
  assert_close(linalg.svdvals(sh.tensor { { 0, 2, 0 }, { -3, 0, 0 } }), { 3, 2 })
  local cosine, sine = math.cos(100), math.sin(100)
  assert_close(
    linalg.matrix_exp(sh.tensor { { 0, -100 }, { 100, 0 } }),
    { { cosine, -sine }, { sine, cosine } }
  )
  assert_same(linalg.qr(sh.zeros(2, 0), "complete"), sh.eye(2))
  assert_same(linalg.householder_product(sh.ones(3, 2), sh.zeros(0)), sh.eye(3, 2))
end

function tests.test_linalg_errors_name_cause()
  local ones = sh.ones(2, 2)
  assert_fails("the matrix is singular", linalg.inv, ones)
  assert_fails("not positive definite: its leading 2 x 2 block", linalg.cholesky, ones)
  assert_fails("svd: expected finite elements, got NaN", linalg.svd, ones * (0 / 0))
  assert_fails("inv: A: expected a square matrix or a batch of them", linalg.inv, sh.ones(2, 3))
  assert_fails("solve: B: expected 2 rows", linalg.solve, ones, sh.ones(3, 1))
  assert_fails("broadcast together, got [2] and [3]", linalg.solve, ones:expand(2, 2, 2), sh.ones(3, 2, 1))
  assert_fails("expected a float type, got int64", linalg.inv, ones:long())
  assert_fails("tau: expected at most 2 factors", linalg.householder_product, ones, sh.ones(3))
  local total = linalg.qr(sh.randn(3, 2, { requires_grad = true }), "complete"):sum()
  assert_fails('use the mode "reduced"', total.backward, total)
end

return tests
