-- PyTorch's shorthands and aliases.
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local assert_same = support.assert_same
local tests = {}

function tests.test_tensor_shorthands()
  local x = sh.tensor { 1, 4, 9 }
  assert_same(x:clamp_min(2):clamp_max_(5), { 2, 4, 5 })
  assert_same(x:clip(2, 5):multiply(2):subtract(1), { 3, 7, 9 })
  assert_same(x:broadcast_to({ 2, 3 }):ravel(), { 1, 4, 9, 1, 4, 9 })
  assert_same(x:diff(), { 3, 5 })
  assert_same(x:diff(2), { 2 })
  lu.assertEquals(x:diff(5):nelement(), 0)
  support.assert_close(sh.tensor({ 0.5, 0 }):logit(0.25), { 0, -math.log(3) })
  assert_same(sh.kron(sh.eye(2), sh.tensor { 1, 2 }), { { 1, 2, 0, 0 }, { 0, 0, 1, 2 } })
  assert_same(sh.ones(2, 3):fill_diagonal_(0), { { 0, 1, 1 }, { 1, 0, 1 } })
end

function tests.test_new_methods_inherit_dtype()
  local x = sh.zeros(1):long()
  assert_same(x:new_full({ 2 }, 7), { 7, 7 })
  assert_same(x:new_ones(1, 2), { { 1, 1 } })
  lu.assertEquals({ x:new_zeros({ 2 }).dtype, x:new_tensor({ 1 }).dtype }, { "int64", "int64" })
  lu.assertEquals(x:new_zeros(2, { dtype = "bool" }).dtype, "bool")
end

function tests.test_nn_utils_aliases_match_top_level_fields()
  local utils, layer = sh.nn.utils, sh.nn.Linear(2, 2)
  lu.assertIs(utils.prune, sh.prune)
  lu.assertIs(utils.parametrize, sh.parametrize)
  utils.weight_norm(layer)
  local _ <close> = sh.parametrize.cached()
  assert_same(layer.parametrizations.weight(), layer.weight)
  support.assert_fails('did you mean "prune"', function()
    return utils.prun
  end)
end

function tests.test_loader_supports_pairs_and_rejects_ipairs()
  local loader, batches = sh.data.Loader({ sh.tensor { 1, 2, 3 } }, { batch_size = 2 }), {}
  for index, batch in pairs(loader) do
    batches[index] = batch[1]:tolist()
  end
  lu.assertEquals(batches, { { 1, 2 }, { 3 } })
  support.assert_fails("for x, y in loader do", function()
    for index in ipairs(loader) do
      batches[index] = nil
    end
  end)
end

function tests.test_backend_name_and_metric_function_are_accepted_without_table()
  local model, x = sh.nn.Linear(2, 2), sh.randn(3, 2)
  local costs = sh.sensitivity(model, function()
    return (sh.sparsity(model))
  end, { sparsities = { 0.5 } })
  lu.assertEquals(costs[1].costs, { 0.5 })
  sh.quant.prepare_qat(model, "qnnpack", { example = x })
  lu.assertEquals(model:state_dict()["weight_fake_quant.scale"]:numel(), 1)
end

function tests.test_qconfig_creates_quantizers()
  local qconfig, x = sh.deepcopy(sh.quant.qconfig "qnnpack"), sh.tensor { -1, 0, 0.5, 2 }
  local activation, weight = qconfig.activation(), qconfig.weight()
  support.assert_close(activation(x), { -1, 0, 0.494118, 2 })
  weight(x)
  support.assert_close({ activation.zero_point:item(), weight.scale:item() }, { 85, 2 / 127.5 })
  lu.assertEquals(sh.quant.qconfig("x86", { weight = qconfig.weight }).weight.qscheme, "per_tensor_symmetric")
end

function tests.test_state_dict_original_and_mask_count_as_one_weight()
  local dict = { weight_orig = sh.tensor { { 9, 2, 3, 4 } }, weight_mask = sh.tensor { { 0, 1, 1, 1 } } }
  lu.assertEquals(sh.sparsity(dict), 0.25)
  sh.Pruner({ model = dict, sparsity = 0.5 }):step()
  assert_same(dict.weight_mask, { { 0, 0, 1, 1 } })
  assert_same(dict.weight_orig, { { 0, 0, 3, 4 } })
end

function tests.test_meshgrid_supports_ij_and_xy_indexing()
  local a, b = sh.tensor { 1, 2, 3 }, sh.tensor { 4, 5 }
  local grids = sh.meshgrid(a, b)
  assert_same(grids[1], { { 1, 1 }, { 2, 2 }, { 3, 3 } })
  assert_same(grids[2], { { 4, 5 }, { 4, 5 }, { 4, 5 } })
  grids = sh.meshgrid({ a, b }, { indexing = "xy" })
  assert_same(grids[1], { { 1, 2, 3 }, { 1, 2, 3 } })
  assert_same(grids[2], { { 4, 4, 4 }, { 5, 5, 5 } })
  support.assert_fails("meshgrid: tensors[2]: expected rank 0 or 1", sh.meshgrid, a, sh.eye(2))
end

function tests.test_unsupported_tensor_method_error_includes_hint()
  support.assert_fails("use :tolist()", function()
    return sh.ones(1):numpy()
  end)
  support.assert_fails("sh.autograd.Function", function()
    return sh.ones(1):register_hook(print)
  end)
end

function tests.test_simple_methods_accept_named_arguments()
  lu.assertEquals(sh.ones(2, 3):size { dim = -1 }, 3)
  lu.assertFalse(sh.ones(1):requires_grad_():requires_grad_({ requires_grad = false }).requires_grad)
  lu.assertFalse(sh.nn.ReLU():train({ mode = false }).training)
end

function tests.test_module_to_converts_floats_and_rejects_devices()
  local layer = sh.nn.BatchNorm1d(2)
  layer:register_buffer("table", sh.tensor({ 1.5 }, "float16"))
  lu.assertEquals(layer:to("cpu").table.dtype, "float16")
  lu.assertEquals(layer:to("float32").table.dtype, "float32")
  assert_same(layer.table, { 1.5 })
  lu.assertEquals(layer.num_batches_tracked.dtype, "int64")
  support.assert_fails('expected "cpu" or "float32"', layer.to, layer, "cuda")
end

function tests.test_method_call_without_colon_is_rejected()
  local hint = "first (methods are called with a colon), got a float32 tensor"
  support.assert_fails("forward: expected its Linear " .. hint, sh.nn.Linear(1, 1).forward, sh.ones(1))
  support.assert_fails("set_state: expected its Generator " .. hint, sh.Generator().set_state, sh.ones(1))
end

function tests.test_dotted_name_lookup_includes_links()
  local model = sh.nn.Sequential { sh.nn.Sequential { sh.nn.Linear(2, 2) } }
  local layer, link = model[1][1], sh.nn.Sequential { sh.nn.Linear(2, 2) }
  sh.parametrize.register_parametrization(layer, "weight", link)
  lu.assertIs(model:get_submodule "", model)
  lu.assertIs(model:get_submodule "0.0.parametrizations.weight.0.0", link[1])
  lu.assertIs(model:get_parameter "0.0.bias", layer.bias)
  lu.assertIs(model:get_parameter "0.0.parametrizations.weight.0.0.bias", link[1].bias)
  support.assert_fails('did you mean "0.0.bias"', model.get_parameter, model, "0.0.bais")
  support.assert_fails("unknown buffer", model.get_buffer, model, "0.0.bias")
end

function tests.test_derived_weight_error_names_original()
  local layer = sh.nn.Linear(2, 2)
  sh.prune.l1_unstructured(layer, "weight", 0.5)
  support.assert_fails("its requires_grad cannot be set: set that of the parameter weight_orig", function()
    layer.weight.requires_grad = false
  end)
  support.assert_fails("weight_orig", sh.no_grad, layer.weight.fill_, layer.weight, 0)
  lu.assertTrue(layer.weight:detach():requires_grad_().requires_grad)
  sh.parametrize.register_parametrization(layer, "weight", sh.nn.Identity())
  support.assert_fails("set that of the parameter parametrizations.weight.original", function()
    layer.weight.data = sh.ones(2, 2)
  end)
end

function tests.test_python_constructor_name_is_rejected()
  support.assert_fails("Net: __init__ would never run: the constructor is called init", function()
    sh.nn.Module:extend("Net").__init__ = print
  end)
end

return tests
