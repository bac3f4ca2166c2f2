-- Tables of tensors: which keys are weights, and what loading, copying and saving preserve.
local lu = require "luaunit"
local sh = require "shears"
local summary = require "shears.report.summary"
local support = require "support"
local temp_directory = require "temp_directory"

local nn = sh.nn
local assert_close, assert_fails, assert_same =
  support.assert_close, support.assert_fails, support.assert_same

local tests = {}

local function create_linear(rows)
  local layer = nn.Linear(#rows[1], #rows, { bias = false })
  layer.weight = sh.tensor(rows)
  return layer
end

function tests.test_mask_of_unknown_parametrization_is_counted_and_not_pruned()
  local layer = create_linear { { 1, 2, 3, 4 } }
  sh.parametrize.register_parametrization(layer, "weight", sh.tanh)
  sh.Pruner(layer, { sparsity = 0.25 }):step()
  local state = sh.deepcopy(layer:state_dict())
  sh.Pruner(state, { sparsity = 0.75 }):step()
  assert_same(state.weight_mask, { { 0, 1, 1, 1 } })
  assert_same(state["parametrizations.weight.original"], { { 1, 2, 3, 4 } })
  lu.assertEquals({ (sh.sparsity(state)), summary.describe(state, "state").sparsity }, { 0.25, 0.25 })
end

function tests.test_layer_glob_does_not_reach_tensors_of_parametrization()
  local model = nn.Sequential { sh.parametrizations.orthogonal(nn.Linear(4, 4)), create_linear { { 1, 2 } } }
  local state = sh.deepcopy(model:state_dict())
  sh.Pruner(state, { sparsity = 0.5, include = { "0.*", "1.*" } }):step()
  for name, tensor in pairs(model:state_dict()) do
    assert_same(state[name], name == "1.weight" and { { 0, 2 } } or tensor)
  end
end

function tests.test_emptied_row_of_weight_norm_has_gain_zero()
  local state = { weight_g = sh.tensor { { 1 }, { 10 } }, weight_v = sh.tensor { { 30, 40 }, { 3, 4 } } }
  local pruner = sh.Pruner(state, { sparsity = 0.75, include = "weight" })
  for _ = 1, 2 do
    pruner:step()
    assert_close(state.weight_g, { { 0 }, { 8 } })
    assert_close(state.weight_v, { { 30, 40 }, { 0, 5 } })
  end
  lu.assertEquals(sh.sparsity(state), 0.75)
end

function tests.test_row_gate_with_the_keys_of_weight_norm_keeps_its_weights()
  local g, v = sh.tensor { { 1 }, { 10 }, { 9 } }, sh.tensor { { 3, 4 }, { 3, 4 }, { 12, 5 } }
  local state = { ["parametrizations.weight.original0"] = g, ["parametrizations.weight.original1"] = v }
  sh.Pruner(state, { sparsity = 0.5 }):step()
  assert_close(g * v, { { 0, 0 }, { 30, 40 }, { 108, 0 } })
  assert_close(g * v / v:norm { dim = 2, keepdim = true }, { { 0, 0 }, { 6, 8 }, { 108 / 13, 0 } })
end

function tests.test_tied_entries_of_live_state_dict_count_once()
  local model =
    nn.Sequential { create_linear { { 1, 2 } }, create_linear { { 0, 0 } }, create_linear { { 0, 0 } } }
  model[2].weight = model[1].weight
  lu.assertEquals(sh.sparsity(model:state_dict()), 0.5)
end

function tests.test_write_to_mask_entry_is_refused()
  local layer = create_linear { { 1, 2 } }
  sh.prune.identity(layer, "weight")
  local state = layer:state_dict()
  assert_fails("read-only", state.weight_mask.zero_, state.weight_mask)
  sh.Pruner(state, { sparsity = 0.5 }):step()
  assert_same(state.weight_mask, { { 0, 1 } })
  assert_same(layer.weight, { { 0, 2 } })
end

function tests.test_fractional_mask_is_refused()
  local layer = create_linear { { 1, 2 } }
  local state = { weight_orig = sh.ones(1, 2), weight_mask = sh.full({ 1, 2 }, 0.5) }
  assert_fails("weight_mask: expected a mask of only 0 and 1", layer.load_state_dict, layer, state)
  assert_same(layer.weight, { { 1, 2 } })
end

function tests.test_two_originals_imply_no_link()
  local layer = create_linear { { 1, 2 } }
  local state = {
    ["parametrizations.weight.original0"] = sh.zeros(1, 1),
    ["parametrizations.weight.original1"] = sh.ones(1, 2),
  }
  assert_fails("unexpected: parametrizations.weight.original0", layer.load_state_dict, layer, state)
  assert_same(layer.weight, { { 1, 2 } })
end

function tests.test_fake_quantization_adds_no_sparsity()
  local model = nn.Sequential { create_linear { { 0, 1e-3, 2e-3, 5, 10 } } }
  sh.prune.from_zeros(model)
  sh.quant.prepare_qat(model, "qnnpack", { example = sh.ones(1, 5) })
  model(sh.ones(1, 5))
  assert_same(model[1].weight:eq(0):sum(), 3)
  lu.assertEquals({ (sh.sparsity(model)), summary.describe(model, "model").sparsity }, { 0.2, 0.2 })
end

function tests.test_template_rejects_changes_that_it_cannot_store()
  local directory <close> = temp_directory.create()
  local template, output = directory:path "in.pt", directory:path "out.pt"
  sh.save({ epoch = 1, weight = sh.ones(2) }, template)
  for expected, value in pairs {
    ["epoch: expected 1"] = { epoch = 2, weight = sh.ones(2) },
    ["weight: expected"] = { epoch = 1, weight = sh.ones(3) },
    ["bias: expected"] = { epoch = 1, weight = sh.ones(2), bias = sh.ones(2) },
  } do
    assert_fails(expected, sh.save, value, output, { template = template })
  end
  sh.save({ epoch = 1, weight = sh.tensor { 0, 3 } }, template, { template = template })
  assert_same(sh.load(template).weight, { 0, 3 })
end

function tests.test_copy_of_loaded_file_saves_same_bytes()
  local directory <close> = temp_directory.create()
  sh.save(nn.Sequential { nn.Linear(2, 2) }, directory:path "in.pt") -- an OrderedDict, with the weight first
  sh.save(sh.deepcopy(sh.load(directory:path "in.pt")), directory:path "out.pt")
  lu.assertEquals(directory:read "out.pt", directory:read "in.pt")
end

return tests
