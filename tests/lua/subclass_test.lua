local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local assert_close, assert_same, assert_fails =
  support.assert_close, support.assert_same, support.assert_fails
local unwrap = sh.parametrize.unwrap_tensor_subclass_parameters
local tests = {}

local Pair = sh.Tensor:extend "Pair"
function Pair:init(a, b, factor)
  self.a, self.b, self.factor = a, b, factor or 1
end
function Pair:tensor_flatten()
  return { "a", "b" }, { factor = self.factor }
end
function Pair.tensor_unflatten(inner, metadata)
  return Pair(inner.a, inner.b, metadata.factor)
end
function Pair:dense()
  return self.a + self.b * self.factor
end

local function create_row(value)
  return sh.full({ 1, 2 }, value)
end

local function create_nested_layer()
  local layer = sh.nn.Linear(2, 1, { bias = false })
  layer.weight =
    sh.nn.Parameter(Pair(Pair(create_row(1), create_row(2)), Pair(create_row(3), create_row(4), 10)))
  return layer
end

local function get_parameter_names(module)
  local names = {}
  for name in module:named_parameters() do
    names[#names + 1] = name
  end
  return names
end

function tests.test_operators_use_dense_value_in_any_position()
  local pair = Pair(sh.tensor { 1, 2 }, sh.tensor { 10, 20 })
  assert_same(pair * 2, { 22, 44 })
  assert_same(sh.ones(2) - pair, { -10, -21 })
  assert_same(-pair, { -11, -22 })
  assert_same(pair:sum(), 33)
  assert_same(sh.cat { pair, pair }, { 11, 22, 11, 22 })
  assert_same(sh.stack { pair, sh.ones(2) }, { { 11, 22 }, { 1, 1 } })
  assert_same(sh.add(sh.ones(2), { other = pair }), { 12, 23 })
  assert_same(sh.dot(pair, pair), 605)
  lu.assertEquals(
    { pair.shape[1], #pair, pair[2]:item(), pair:numel(), pair.dtype },
    { 2, 2, 22, 2, "float32" }
  )
  lu.assertEquals(pair:tolist(), { 11, 22 })
  lu.assertTrue(sh.is_tensor(pair))
  assert_fails("would be lost", pair.add_, pair, 1)
  assert_fails("would be lost", pair.zero_, pair)
end

function tests.test_subclass_overrides_operators()
  local Scaled = Pair:extend "Scaled"
  function Scaled:mul(number)
    return Scaled(self.a * number, self.b * number)
  end
  function Scaled:sum()
    return sh.sum(self) + 1000 -- inside the override, `sh.sum` is the plain operator
  end
  function Scaled.tensor_function(name, input)
    return name == "linear" and input * 0 or nil
  end
  local scaled = Scaled(create_row(1), create_row(2))
  lu.assertTrue((scaled * 2):is_a(Scaled))
  assert_same(sh.mul(scaled, 2).b, { { 4, 4 } })
  assert_same(sh.sum(scaled), 1006)
  assert_same(sh.nn.functional.linear(sh.ones(2), scaled), { 0, 0 })
  assert_same(sh.ones(2) * scaled, { { 3, 3 } })
end

function tests.test_unwrap_exposes_leaves_in_order()
  local layer = create_nested_layer()
  local x, leaves = sh.tensor { 1, 2 }, layer:parameters()
  lu.assertFalse(sh.parametrize.is_parametrized(layer))
  lu.assertEquals(get_parameter_names(layer), { "weight.a.a", "weight.a.b", "weight.b.a", "weight.b.b" })
  assert_same(layer(x), { 138 })

  lu.assertIs(unwrap(sh.nn.Sequential { layer })[1], layer)
  for i = 1, 4 do
    lu.assertEquals(get_parameter_names(layer)[i], "parametrizations.weight.original" .. i - 1)
    lu.assertIs(layer.parametrizations.weight["original" .. i - 1], leaves[i])
    assert_same(leaves[i], create_row(i))
  end
  assert_same(layer.weight.b.a, create_row(3))
  lu.assertEquals(layer.weight.b.factor, 10)
  assert_same(layer(x), { 138 })
  layer(x):sum():backward()
  assert_same(leaves[1].grad, { { 1, 2 } })
  assert_same(leaves[4].grad, { { 10, 20 } })
end

function tests.test_masks_and_links_use_dense_value()
  local layer = create_nested_layer()
  sh.prune.custom_from_mask(layer, "weight", sh.tensor { { 0, 1 } })
  assert_same(layer.weight, { { 0, 46 } })
  sh.parametrize.register_parametrization(layer, "weight", sh.neg)
  assert_same(layer.weight, { { 0, -46 } })
  sh.parametrize.remove_parametrizations(layer, "weight")
  assert_same(layer.weight_orig, { { -46, -46 } })
end

function tests.test_subclass_parameters_are_assigned_tied_and_loaded()
  local layer, other, tied_layer = create_nested_layer(), create_nested_layer(), sh.nn.Linear(2, 1)
  layer.weight = Pair(Pair(create_row(0), create_row(0)), Pair(create_row(5), create_row(1), 10))
  other:load_state_dict(layer:state_dict())
  assert_same(other.weight:dense(), create_row(15))
  unwrap(other):load_state_dict(unwrap(create_nested_layer()):state_dict())
  assert_same(other.weight:dense(), create_row(46))
  tied_layer.weight = layer.weight
  lu.assertIs(tied_layer.weight.a.a, layer.weight.a.a)
  for _, invalid_value in ipairs {
    create_row(1),
    Pair(create_row(1), create_row(1)),
    Pair(Pair(create_row(0), create_row(0)), Pair(create_row(5), create_row(1))),
  } do
    assert_fails("same nesting and metadata", function()
      layer.weight = invalid_value
    end)
  end
  layer.weight = sh.nn.Parameter(create_row(7))
  assert_same(layer.weight, create_row(7))
end

function tests.test_nesting_is_supported_and_cycle_is_rejected()
  local value = create_row(1)
  for _ = 1, 40 do
    value = Pair(value, create_row(1))
  end
  local layer = sh.nn.Linear(2, 1, { bias = false })
  layer.weight = sh.nn.Parameter(value)
  assert_same(unwrap(layer)(sh.ones(2)), { 82 })
  local cycle = Pair(create_row(1), create_row(1))
  cycle.a = cycle
  assert_fails("and no cycle", sh.nn.Parameter, cycle)
  assert_fails("must define dense", sh.neg, sh.Tensor:extend "Bare"())
end

function tests.test_quantized_tensor_rounds_half_to_even_and_trains_scale()
  local q = sh.QuantizedTensor.quantize(sh.tensor { -1, 0.25, 0.75, 200 }, 0.5, 10, { dtype = "uint8" })
  assert_same(q:int_repr(), { 8, 10, 12, 255 })
  assert_same(q:dequantize(), { -1, 0, 1, 122.5 })

  local layer = sh.nn.Linear(2, 2, { bias = false })
  layer.weight =
    sh.nn.Parameter(sh.QuantizedTensor.quantize(sh.tensor { { 127, -3 }, { 2, -254 } }, { axis = 1 }))
  assert_same(layer.weight.integers, { { 127, -3 }, { 1, -127 } })
  unwrap(layer)(sh.ones(2)):sum():backward()
  local chain = layer.parametrizations.weight
  lu.assertEquals({ chain.original0.dtype, chain.original0.requires_grad }, { "int8", false })
  assert_close(chain.original1.grad, { 124, -126 })
  assert_fails("expected 2 numbers", sh.QuantizedTensor, chain.original0, { 1, 2, 3 }, 0, 1)
  assert_fails("above 0", sh.QuantizedTensor.quantize, sh.ones(2), 0)
end

function tests.test_sparse_tensor_multiplies_and_trains_values()
  local dense = sh.tensor { { 0, 2, 0 }, { 3, 0, 4 } }
  local sparse = dense:to_sparse()
  lu.assertEquals({ sparse.is_sparse, dense:to_dense().is_sparse }, { true, false })
  assert_same(sparse:indices(), { { 0, 1, 1 }, { 1, 0, 2 } })
  assert_same(sparse:to_dense(), dense)
  assert_same((sparse * 2):values(), { 4, 6, 8 })
  assert_same(sparse:matmul(sh.tensor { 1, 10, 100 }), { 20, 403 })
  assert_same(sh.matmul(sparse, sh.eye(3)), dense)
  assert_same(sh.sparse_coo_tensor({ { 1, 1 } }, { 2, 3 }, { 3 }):to_dense(), { 0, 5, 0 })
  lu.assertEquals(dense:gt(2):to_sparse():to_dense():tolist(), dense:gt(2):tolist())
  assert_same(sh.zeros(2, 2):to_sparse():to_dense(), sh.zeros(2, 2))
  assert_same(sh.tensor(5):to_sparse():to_dense(), 5)
  assert_fails("indices from 0 to 2", sh.sparse_coo_tensor, { { 3 } }, { 1 }, { 3 })

  local layer = sh.nn.Linear(3, 2, { bias = false })
  layer.weight = sh.nn.Parameter(sparse)
  layer(sh.tensor { 1, 10, 100 }):sum():backward()
  sh.optim.SGD(layer:parameters(), { lr = 1 }):step()
  assert_same(layer.weight:to_dense(), { { 0, -8, 0 }, { 2, 0, -96 } })
end

return tests
