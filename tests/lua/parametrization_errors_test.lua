-- Rejection of links that produce non-finite weights, and of tensor names that belong to a submodule.
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local tests = {}
local register = sh.parametrize.register_parametrization

local Positive = sh.nn.Module:extend "Positive"
function Positive.forward(_, original)
  return original:exp()
end
function Positive.right_inverse(_, weight)
  return weight:log()
end

local function create_layer(values)
  local layer = sh.nn.Linear(#values, 1)
  layer.weight = sh.tensor { values }
  return layer
end

function tests.test_nan_inverse_is_rejected_at_registration()
  local layer = create_layer { 1, -2 }
  for _, unsafe in ipairs { false, true } do
    support.assert_fails("right_inverse returned NaN", register, layer, "weight", Positive(), unsafe)
    lu.assertFalse(sh.parametrize.is_parametrized(layer))
    support.assert_same(layer.weight, { { 1, -2 } })
  end
end

function tests.test_nan_inverse_is_rejected_at_assignment()
  local layer = register(create_layer { 1, 2, 3 }, "weight", Positive())
  support.assert_fails("right_inverse returned NaN", function()
    layer.weight = sh.tensor { { 3, -4, 5 } }
  end)
  support.assert_close(layer.weight, { { 1, 2, 3 } })
  support.assert_fails(
    "the criterion refits weights",
    sh.Pruner,
    layer,
    { sparsity = 0.5, criterion = "obs" }
  )
end

function tests.test_infinite_original_with_finite_weight_is_accepted()
  local layer = register(create_layer { 0, 1 }, "weight", Positive())
  layer.weight = sh.tensor { { 1, 0 } }
  support.assert_close(layer.weight, { { 1, 0 } })
end

function tests.test_dotted_name_error_suggests_submodule()
  local model = sh.nn.Sequential { sh.nn.Linear(2, 2) }
  local hint = 'pass that layer, model:get_submodule("0"), and "weight"'
  support.assert_fails(hint, sh.prune.l1_unstructured, model, "0.weight", 0.5)
  support.assert_fails(hint, register, model, "0.weight", sh.abs)
  lu.assertIs(model:get_submodule "0", model[1])
end

return tests
