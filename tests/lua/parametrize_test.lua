local lu = require "luaunit"
local maps = require "shears.base.maps"
local sh = require "shears"
local support = require "support"

local assert_close, assert_same, assert_fails =
  support.assert_close, support.assert_same, support.assert_fails
local register, remove = sh.parametrize.register_parametrization, sh.parametrize.remove_parametrizations
local tests = {}

local function create_linear(weight)
  weight = sh.tensor(weight)
  local layer = sh.nn.Linear(weight.shape[2], weight.shape[1], { bias = false })
  layer.weight = weight
  return layer
end

local function get_state_keys(module)
  return maps.sorted_keys(module:state_dict())
end

local function assign(module, key, value)
  module[key] = value
end

local Affine = sh.nn.Module:extend "Affine"
function Affine:init(factor, shift)
  self.factor, self.shift = factor, shift
end
function Affine:forward(w)
  return w * self.factor + self.shift
end
function Affine:right_inverse(w)
  return (w - self.shift) / self.factor
end

function tests.test_links_run_in_order_and_inverses_in_reverse()
  local layer = create_linear { { 5 } }
  local parameter = layer.weight
  register(layer, "weight", Affine(1, 1))
  assert_same(layer.weight, { { 5 } })
  register(layer, "weight", Affine(2, 0))
  assert_same(layer.weight, { { 10 } })
  layer.weight = sh.tensor { { 8 } }
  lu.assertIs(layer.parametrizations.weight.original, parameter)
  assert_same(parameter, { { 3 } })
  lu.assertEquals(#layer.parametrizations.weight, 2)
  layer.parametrizations.weight[2].factor = 3
  assert_same(layer.weight, { { 12 } })
  layer.parametrizations.weight.original = sh.tensor { { 0 } }
  assert_same(layer.weight, { { 3 } })
end

function tests.test_removal_keeps_mask_and_parameter()
  for _, case in ipairs { { true, { { 0, -2 } } }, { false, { { 0, 2 } } } } do
    local layer = create_linear { { 1, 2 } }
    local parameter = layer.weight
    sh.prune.l1_unstructured(layer, "weight", 0.5)
    register(layer, "weight", sh.neg)
    lu.assertEquals(get_state_keys(layer), { "parametrizations.weight.original", "weight_mask" })
    assert_fails("remove_parametrizations", sh.prune.remove, layer, "weight")
    remove(layer, "weight", { leave_parametrized = case[1] })
    assert_same(layer.weight, case[2])
    lu.assertIs(layer.weight_orig, parameter)
    lu.assertFalse(sh.parametrize.is_parametrized(layer, "weight"))
    assert_fails("is not parametrized", remove, layer, "weight")
  end
end

function tests.test_pure_link_runs_once_per_change()
  local layer, call_count = create_linear { { 1 } }, 0
  register(layer, "weight", function(w)
    call_count = call_count + 1
    return w * 2
  end, { pure = true })
  call_count = 0
  for _ = 1, 100 do
    assert_same(layer.weight, { { 2 } })
  end
  layer.parametrizations.weight.original = sh.tensor { { 4 } }
  assert_same(layer.weight, { { 8 } })
  lu.assertEquals(call_count, 2)
end

function tests.test_pure_link_tracks_parameters_fields_and_mode()
  local Link = sh.nn.Module:extend "Link"
  function Link:init()
    self.inner, self.shift = create_linear { { 2 } }, 0
    self:register_buffer("offset", sh.zeros(1))
  end
  function Link:forward(w)
    return self.inner(w) + self.shift + self.offset + (self.training and 0 or 1000)
  end
  local layer, link = create_linear { { 1 } }, Link()
  register(layer, "weight", link, { pure = true })
  lu.assertEquals(get_state_keys(layer), {
    "parametrizations.weight.0.inner.weight",
    "parametrizations.weight.0.offset",
    "parametrizations.weight.original",
  })
  layer.weight:sum():backward()
  assert_same(link.inner.weight.grad, { { 1 } })
  link.inner.weight = sh.tensor { { 3 } }
  assert_same(layer.weight, { { 3 } })
  link.shift = 10
  assert_same(layer.weight, { { 13 } })
  link.offset:fill_(100)
  assert_same(layer.weight, { { 113 } })
  assert_same(layer:eval().weight, { { 1113 } })
end

function tests.test_impure_link_runs_once_per_outermost_forward()
  local layer, factor, call_count = create_linear { { 1 } }, 2, 0
  register(layer, "weight", function(w)
    call_count = call_count + 1
    return w * factor
  end)
  local model = sh.nn.Sequential { layer, layer, layer }
  call_count = 0
  assert_same(model(sh.ones(1)), { 8 })
  factor = 3
  assert_same(model(sh.ones(1)), { 27 })
  lu.assertEquals(call_count, 2)
  lu.assertFalse(pcall(model, sh.ones(5)))
  factor = 4
  assert_same(layer.weight, { { 4 } })
end

function tests.test_suspended_forward_does_not_freeze_link_cache()
  local layer, factor = create_linear { { 1 } }, 2
  register(layer, "weight", function(w)
    return w * factor
  end)
  local handle = layer:register_forward_hook(coroutine.yield)
  coroutine.wrap(function()
    layer(sh.ones(1))
  end)()
  handle:remove()
  factor = 3
  assert_same(layer(sh.ones(1)), { 3 })
end

function tests.test_cached_weight_supports_two_backward_passes()
  local layer = create_linear { { 3 } }
  register(layer, "weight", sh.square, { pure = true })
  local first, second = layer(sh.tensor { 1 }):sum(), layer(sh.tensor { 10 }):sum()
  first:backward()
  second:backward()
  assert_same(layer.parametrizations.weight.original.grad, { { 66 } })
end

function tests.test_identity_link_leaves_original_writable()
  local layer = create_linear { { 1 } }
  register(layer, "weight", function(w)
    return w
  end)
  assert_fails("read-only", sh.no_grad, layer.weight.zero_, layer.weight)
  layer.parametrizations.weight.original = sh.tensor { { 2 } }
  assert_same(layer.weight, { { 2 } })
end

function tests.test_link_error_names_slot_and_link()
  local model, link_body = sh.nn.Sequential { create_linear { { 1 } } }, sh.neg
  register(model[1], "weight", Affine(1, 0))
  register(model[1], "weight", function(w)
    return link_body(w)
  end)
  local faults = {
    ["0.weight: link 2 (FunctionLink): link failed"] = function()
      error "link failed"
    end,
    ["0.weight: link 2 (FunctionLink): the result: expected a tensor, got nil"] = function() end,
    ["expected a result of shape [1, 1]"] = sh.flatten,
    ["cannot be read by one of its own links"] = function()
      return model[1].weight
    end,
    ["cannot be changed by one of its own links"] = function()
      sh.prune.identity(model[1], "weight")
    end,
  }
  for message, fault in pairs(faults) do
    link_body = fault
    assert_fails(message, model, sh.ones(1))
  end
  link_body = sh.neg
  assert_same(model(sh.ones(1)), { -1 })
  assert_fails("link 2 (FunctionLink) has no right_inverse", assign, model[1], "weight", sh.ones(1, 1))
end

function tests.test_rejected_link_leaves_module_unchanged()
  local Stateful = sh.nn.Module:extend "Stateful"
  function Stateful:init()
    self:register_buffer("call_count", sh.zeros(1))
  end
  function Stateful:right_inverse(w)
    self.call_count:add_(1)
    return w + 1
  end
  function Stateful.forward(_, w)
    return w:flatten()
  end
  local layer, link = create_linear { { 1, 2 } }, Stateful()
  assert_fails("or the option unsafe", register, layer, "weight", link)
  assert_fails("call it first", register, layer, "weight", Stateful)
  assert_fails('did you mean "weight"', register, layer, "wieght", sh.neg)
  assert_same(link.call_count, { 0 })
  assert_same(layer.weight, { { 1, 2 } })
  lu.assertNil(layer.parametrizations)

  register(layer, "weight", link, { unsafe = true })
  assert_same(layer.weight, { 2, 3 })
  sh.prune.l1_unstructured(layer, "weight", 0.5)
  assert_fails("to match the mask", remove, layer, "weight", false)
  assert_fails("to match the mask", register, layer, "weight", sh.sum, { unsafe = true })
  assert_same(remove(layer, "weight").weight, { 0, 3 })
end

function tests.test_buffer_supports_multiple_originals()
  local Sum = sh.nn.Module:extend "Sum"
  function Sum.forward(_, a, b)
    return a + (b or 0)
  end
  function Sum.right_inverse(_, w)
    return { w * 0.25, w * 0.75 }
  end
  local norm = sh.nn.BatchNorm1d(1):eval()
  register(norm, "running_var", Sum())
  norm.running_var = sh.tensor { 4 }
  assert_same(norm.parametrizations.running_var.original1, { 3 })
  lu.assertEquals({ #norm:parameters(), #norm:buffers() }, { 2, 4 })
  assert_close(norm(sh.tensor { { 6 } }), { { 3 } })
  assert_fails("leave_parametrized must be true", remove, norm, "running_var", false)
  assert_fails("only the first link", register, norm, "running_var", Sum())
  assert_same(remove(norm, "running_var"):get_buffer "running_var", { 4 })
end

function tests.test_weight_norm_of_zero_row_is_finite()
  local layer = sh.weight_norm(create_linear { { 0, 0 }, { 3, 4 } })
  assert_close(layer.weight, { { 0, 0 }, { 3, 4 } })
  assert_same(layer.weight_g, { { 0 }, { 5 } })
  layer(sh.ones(2)):sum():backward()
  assert_close(layer.weight_g.grad, { { 0 }, { 1.4 } })
  assert_close(layer.weight_v.grad, { { 0, 0 }, { 0.16, -0.12 } })
  assert_fails("already has weight norm", sh.weight_norm, layer)
  lu.assertEquals(get_state_keys(sh.remove_weight_norm(layer)), { "weight" })
  assert_fails("has no weight norm", sh.remove_weight_norm, layer)
  assert_same(sh.weight_norm(layer, "weight", { dim = false }).weight_g, 5)
end

function tests.test_pruning_and_weight_norm_commute_and_preserve_zeros()
  local function prune(layer)
    sh.prune.l1_unstructured(layer, "weight", 0.5)
  end
  local results = {}
  for i, order in ipairs { { prune, sh.weight_norm }, { sh.weight_norm, prune } } do
    local layer = create_linear { { 1, 4 }, { 3, 2 } }
    order[1](layer)
    order[2](layer)
    local optimizer = sh.optim.Adam(layer:parameters(), { lr = 0.1 })
    for _ = 1, 3 do
      optimizer:zero_grad()
      layer(sh.ones(2)):sum():backward()
      optimizer:step()
    end
    lu.assertEquals(layer.weight:eq(0):tolist(), { { true, false }, { false, true } })
    results[i] = layer.weight
  end
  assert_same(results[1], results[2])
  lu.assertTrue(results[1][1][2]:item() < 4)
end

function tests.test_weight_norm_stacks_after_other_link()
  local layer = register(create_linear { { -3, 4 } }, "weight", sh.abs)
  sh.weight_norm(layer)
  assert_close(layer.weight, { { 3, 4 } })
  layer.parametrizations.weight[2].g = sh.tensor { { 10 } }
  assert_close(layer.weight, { { 6, 8 } })
end

function tests.test_optimizer_rejects_replaced_parameter_until_refresh()
  local model = sh.nn.Sequential { create_linear { { 3, 4 } } }
  local optimizer = sh.optim.SGD(model:parameters(), { lr = 1 })
  sh.weight_norm(model[1])
  model(sh.tensor { 3, 4 }):sum():backward()
  assert_fails("0.weight", optimizer.step, optimizer)
  optimizer:refresh(model)
  optimizer:step()
  assert_close(model[1].weight_g, { { 0 } })
end

function tests.test_weight_norm_loads_from_all_key_layouts()
  local function create_variants()
    local pruned_layer = sh.weight_norm(create_linear { { 1, 1 }, { 1, 1 } }, "weight", 2)
    sh.prune.identity(pruned_layer, "weight")
    return {
      sh.weight_norm(create_linear { { 3, 1 }, { 4, 0 } }, "weight", 2),
      sh.parametrizations.weight_norm(create_linear { { 5, 6 }, { 7, 8 } }, "weight", 2),
      pruned_layer,
    }
  end
  local first, second = "parametrizations.weight.original0", "parametrizations.weight.original1"
  lu.assertEquals(get_state_keys(create_variants()[1]), { "weight_g", "weight_v" })
  lu.assertEquals(get_state_keys(create_variants()[2]), { first, second })
  lu.assertEquals(get_state_keys(create_variants()[3]), { first, second, "weight_mask" })
  for _, source in ipairs(create_variants()) do
    for _, layer in ipairs(create_variants()) do
      layer:load_state_dict(source:state_dict())
      assert_same(layer.weight, source.weight)
    end
  end
  local source, new_layer = create_variants()[1], create_linear { { 0, 0 }, { 0, 0 } }
  new_layer:load_state_dict(source:state_dict())
  assert_same(new_layer.weight, source.weight)
  lu.assertEquals(get_state_keys(new_layer), { "weight_g", "weight_v" })
  new_layer = create_linear { { 0 } }
  assert_fails(
    "unexpected: parametrizations.weight.original",
    new_layer.load_state_dict,
    new_layer,
    register(create_linear { { 1 } }, "weight", sh.neg):state_dict()
  )
end

function tests.test_running_statistics_update_through_links()
  local Exp = sh.nn.Module:extend "Exp"
  function Exp.forward(_, stored)
    return stored:exp()
  end
  function Exp.right_inverse(_, value)
    return value:log()
  end
  local norm = sh.nn.BatchNorm1d(1)
  sh.parametrize.register_parametrization(norm, "running_var", Exp())
  norm(sh.tensor { { 1 }, { 3 } })
  support.assert_close(norm.parametrizations.running_var.original, { math.log(0.9 + 0.1 * 2) })
  support.assert_close(norm.running_mean, { 0.2 })
end

function tests.test_chain_exposes_links_and_originals()
  local module = sh.nn.Linear(2, 1, false)
  module.weight = sh.tensor { { 3, 4 } }
  sh.parametrize.register_parametrization(sh.weight_norm(module), "weight", sh.neg)
  sh.prune.l1_unstructured(module, "weight", 0.5)
  local chain = module.parametrizations.weight
  lu.assertEquals(tostring(chain), "original0, original1 -> WeightNorm(dim=1) -> FunctionLink()")
  support.assert_close(sh.parametrize.cached(chain), { { -3, -4 } })
  support.assert_fails("counted from 1", function()
    return chain[0]
  end)
  support.assert_fails('unknown original "original"', function()
    chain.original = sh.ones(1, 2)
  end)
end

return tests
