local helpers = require "pruning_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local create_layer, nn = helpers.create_layer, sh.nn

local function backward(module, gradient)
  module.weight:mul(sh.tensor(gradient)):sum():backward()
end

local function create_linear(weight)
  local module = nn.Linear(#weight[1], #weight, false)
  module.weight = sh.tensor(weight)
  return module
end

-- Returns the scores of the built-in criterion `name` for each target.
local function compute_scores(model, name, options, before_step)
  local builtin, recorded_scores = sh.Pruner.criteria[name], {}
  local criterion = {}
  for key, value in pairs(type(builtin) == "table" and builtin or { score = builtin }) do
    criterion[key] = value
  end
  local score = criterion.score
  function criterion.score(target)
    local values, absolute = score(target)
    recorded_scores[#recorded_scores + 1] = absolute and values:abs() or values
    return recorded_scores[#recorded_scores]
  end
  options = options or {}
  options.sparsity, options.criterion = 0.5, criterion
  local pruner = sh.Pruner(model, options)
  if before_step then
    before_step()
  end
  pruner:step()
  return table.unpack(recorded_scores)
end

local tests = {}

function tests.test_random_criterion_depends_on_seed()
  local function prune_with_seed(seed)
    local module = helpers.create_ramp(64)
    sh.manual_seed(seed)
    sh.Pruner(module, { sparsity = 0.5, criterion = "random" }):step()
    lu.assertEquals(helpers.count_zeros(module), 32)
    return module.weight:tolist()
  end
  lu.assertEquals(prune_with_seed(1), prune_with_seed(1))
  lu.assertNotEquals(prune_with_seed(1), prune_with_seed(2))
end

function tests.test_lamp_is_invariant_to_layer_scale()
  support.assert_close(
    compute_scores(create_layer { { -2, 0 }, { 3, 1 } }, "lamp"),
    { { 4 / 13, 0 }, { 1, 1 / 14 } }
  )
  support.assert_same(compute_scores(create_layer { 0, 0 }, "lamp"), { 0, 0 })
  local model = helpers.create_model("a", helpers.create_ramp(4), "b", create_layer { 100, 200, 300, 400 })
  sh.Pruner(model, { sparsity = 0.5, criterion = "lamp", scope = "global" }):step()
  lu.assertEquals({ helpers.count_zeros(model.a), helpers.count_zeros(model.b) }, { 2, 2 })
end

function tests.test_gradient_criteria_prune_expected_weights()
  -- Weight times gradient is 5, -2, 3, 0.4 at the first step, and -1, 4, 0.3, 4.4 at the second.
  local expected_at_quarter = {
    gradient = { 1, 2, 0, 4 },
    snip = { 1, 2, 0, 4 },
    taylor = { 1, 2, 0, 4 },
    movement = { 1, 2, 3, 0 },
  }
  local expected_at_half = {
    gradient = { 0, 2, 0, 4 },
    snip = { 0, 2, 0, 4 },
    taylor = { 1, 2, 0, 0 },
    movement = { 0, 2, 3, 0 },
  }
  for sparsity, expected in pairs { [0.25] = expected_at_quarter, [0.5] = expected_at_half } do
    for name, weights in pairs(expected) do
      local module = helpers.create_ramp(4)
      local pruner = sh.Pruner(module, { sparsity = sparsity, criterion = name, start = 1 })
      backward(module, { 5, -1, 1, 0.1 })
      pruner:step()
      backward(module, { -1, 2, 0.1, 1.1 })
      pruner:step()
      lu.assertEquals(module.weight:tolist(), weights, name)
      pruner = sh.Pruner(helpers.create_ramp(4), { sparsity = sparsity, criterion = name })
      support.assert_fails("weight: the criterion needs a gradient", pruner.step, pruner)
    end
  end
end

function tests.test_taylor_resets_at_each_update()
  local module = create_layer { 1, 1, 1 }
  local schedule = sh.schedule.linear { from = 1 / 3, to = 2 / 3, finish = 1 }
  local pruner = sh.Pruner(module, { sparsity = schedule, criterion = "taylor" })
  for _, gradient in ipairs { { 1, 9, 2 }, { 1, 1, 2 } } do
    backward(module, gradient)
    pruner:step()
  end
  lu.assertEquals(module.weight:tolist(), { 0, 0, 1 })
end

function tests.test_failed_step_restores_criterion_state()
  local module = create_layer { 1, 2 }
  local sparsity = -1
  local function get_sparsity()
    return sparsity
  end
  local pruner = sh.Pruner(module, { sparsity = get_sparsity, criterion = "movement" })
  backward(module, { 9, -9 })
  support.assert_fails("sparsity", pruner.step, pruner)
  sparsity = 0.5
  backward(module, { -1, 1 })
  pruner:step()
  lu.assertEquals(module.weight:tolist(), { 1, 0 })
end

function tests.test_synflow_sums_paths_through_weight()
  local function create_model()
    return nn.Sequential {
      create_linear { { 1, -2 }, { -3, 4 } },
      nn.ReLU(),
      nn.Dropout(0.9),
      create_linear { { -5, 6 } },
    }
  end
  for _, options in ipairs { {}, { example = sh.tensor { { 7, -7 } } } } do
    local model = create_model()
    local first, second = compute_scores(model, "synflow", options)
    support.assert_same(first, { { 5, 10 }, { 18, 24 } })
    support.assert_same(second, { { 15, 42 } })
    support.assert_same(model[1].weight_orig, { { 1, -2 }, { -3, 4 } })
    lu.assertTrue(model[3].training)
    lu.assertNil(model[1].weight_orig.grad)
  end
  local model = create_model()
  sh.weight_norm(model[1], "weight")
  support.assert_close(compute_scores(model, "synflow"), { { 5, 10 }, { 18, 24 } })
  lu.assertEquals(#model[1].parametrizations.weight, 1)
  support.assert_fails("needs the option example", compute_scores, nn.Conv1d(1, 1, 2), "synflow")
  model = create_model()
  support.assert_fails("linear", compute_scores, model, "synflow", { example = sh.ones(1, 3) })
  support.assert_same(model[4].weight, { { -5, 6 } })
end

function tests.test_wanda_uses_inputs_since_last_update()
  local module = create_linear { { 1, 2, -3 }, { 40, 50, 600 } }
  local schedule = sh.schedule.linear { from = 1 / 3, to = 2 / 3, finish = 1 }
  local pruner = sh.Pruner(module, { sparsity = schedule, criterion = "wanda", scope = "row" })
  support.assert_fails("then run the model", pruner.step, pruner)
  module(sh.tensor { { 30, 0, 0.6 } })
  module(sh.tensor { { { 40, 2, 0.8 } } })
  support.assert_close(pruner:targets()[1].input_norm, { 50, 2, 1 })
  pruner:step()
  support.assert_same(module.weight, { { 1, 2, 0 }, { 40, 0, 600 } })
  module(sh.tensor { 1, 1, 1 })
  pruner:step()
  support.assert_same(module.weight, { { 0, 2, 0 }, { 0, 0, 600 } })
  module(sh.tensor { 9, 9, 9 })
  support.assert_same(pruner:targets()[1].input_norm, { 1, 1, 1 }) -- the hook was removed
end

function tests.test_wanda_computes_norms_per_kernel_position()
  local function compute_norms(module, ...)
    local inputs = { ... }
    for _, parameter in ipairs(module:parameters()) do
      nn.init.ones_(parameter)
    end
    return compute_scores(module, "wanda", nil, function()
      module(table.unpack(inputs))
    end):square()
  end
  local x = sh.tensor { { { 1, 2, 3 }, { 4, 5, 6 } } }
  local first, second = { { 5, 14, 13 } }, { { 41, 77, 61 } }
  support.assert_close(
    compute_norms(nn.Conv1d(2, 4, 3, { padding = 1, groups = 2 }), x),
    { first, first, second, second }
  )
  support.assert_close(
    compute_norms(nn.ConvTranspose1d(2, 2, 2), x),
    { { { 14, 14 }, { 14, 14 } }, { { 77, 77 }, { 77, 77 } } }
  )
  local query, key, value = sh.tensor { { 1 } }, sh.tensor { { 2 }, { 3 } }, sh.tensor { { 4 }, { 5 } }
  support.assert_close(
    compute_norms(nn.MultiheadAttention(1, 1), query, key, value),
    { { 1 }, { 13 }, { 41 } }
  )
  support.assert_fails("which WeightModule does not support", compute_scores, create_layer { 1, 2 }, "wanda")
end

function tests.test_wanda_measures_inputs_and_states_of_stacked_rnn()
  sh.manual_seed(1)
  local stack, lower, upper = nn.GRU(2, 3, 2), nn.GRU(2, 3), nn.GRU(3, 3)
  for _, part in ipairs { "weight_ih", "weight_hh", "bias_ih", "bias_hh" } do
    lower[part .. "_l0"], upper[part .. "_l0"] = stack[part .. "_l0"]:detach(), stack[part .. "_l1"]:detach()
  end
  local x, first = sh.randn(5, 1, 2), sh.randn(2, 1, 3)
  local targets = sh.Pruner(stack, { sparsity = 0.5, criterion = "wanda" }):targets()
  stack(x, first, { lengths = { 4 } })

  x = x:narrow(1, 1, 4)
  local lower_output = lower(x, first:narrow(1, 1, 1))
  local function get_states(level, outputs)
    return sh.cat { first:narrow(1, level, 1), outputs:narrow(1, 1, 3) }
  end
  for i, inputs in ipairs {
    x,
    get_states(1, lower_output),
    lower_output,
    get_states(2, (upper(lower_output, first:narrow(1, 2, 1)))),
  } do
    support.assert_close(targets[i].input_norm, inputs:norm { dim = { 1, 2 } })
  end
end

function tests.test_bn_scale_finds_norm_by_declaration_or_forward()
  local function create_norm(scales)
    local module = nn.BatchNorm1d(#scales)
    module.weight = sh.tensor(scales)
    return module
  end
  local block = nn.Sequential { create_linear { { 9, 9 }, { 1, 1 } }, create_norm { 0.5, -2 } }
  sh.Pruner(block, { sparsity = 0.5, criterion = "bn_scale", pattern = "rows" }):step()
  support.assert_same(block[1].weight, { { 0, 0 }, { 1, 1 } })

  local SeparatedNorms = nn.Module:extend("SeparatedNorms")
  function SeparatedNorms:init()
    self.a = nn.Linear(1, 2)
    self.b = nn.Linear(2, 2)
    self.norm_a = create_norm { 1, 2 }
    self.norm_b = create_norm { 4, 3 }
  end
  function SeparatedNorms:forward(x)
    return self.norm_b(self.b(self.norm_a(self.a(x))))
  end
  support.assert_fails(
    'b.weight: "bn_scale" found no BatchNorm',
    compute_scores,
    SeparatedNorms(),
    "bn_scale",
    { include = "b.*" }
  )
  local model = SeparatedNorms()
  local a, b = compute_scores(model, "bn_scale", { example = sh.ones(3, 1) })
  lu.assertEquals({ a:tolist(), b:tolist() }, { { { 1 }, { 2 } }, { { 4, 4 }, { 3, 3 } } })
  support.assert_same(model.norm_a.running_mean, { 0, 0 })
end

function tests.test_fpgm_prunes_median_filter()
  local module = create_layer { { 1, 1 }, { 4, 5 }, { 10, 13 }, { 0, 0 } }
  support.assert_close(compute_scores(module, "fpgm"):select(2, 1):narrow(1, 1, 3), { 20, 15, 25 }, 1e-3)
  module = create_layer { { 1, 1 }, { 4, 5 }, { 10, 13 } }
  sh.Pruner(module, { sparsity = 1 / 3, criterion = "fpgm", pattern = "rows" }):step()
  support.assert_same(module.weight, { { 1, 1 }, { 0, 0 }, { 10, 13 } })
end

function tests.test_state_dict_includes_steps_and_criterion_state()
  local function create_run()
    local module = helpers.create_ramp(4)
    return module, sh.Pruner(module, { sparsity = 0.5, criterion = "movement", start = 1 })
  end
  local module, pruner = create_run()
  backward(module, { -9, -9, 0, 0 })
  pruner:step()
  local resumed, resumed_pruner = create_run()
  resumed_pruner:load_state_dict(pruner:state_dict())
  backward(resumed, { 0, 0, -1, -1 })
  resumed_pruner:step()
  support.assert_same(resumed.weight, { 1, 2, 0, 0 })
  local other = sh.Pruner(helpers.create_model("a", module), { sparsity = 0.5 })
  support.assert_fails(
    "expected the targets a.weight, got weight",
    other.load_state_dict,
    other,
    resumed_pruner:state_dict()
  )
end

function tests.test_lstm_projection_input_norm_matches_cell_outputs()
  local lstm, x, norms = nn.LSTM(3, 4, { proj_size = 2 }), sh.randn(5, 2, 3), nil
  local function score(target)
    norms = target.input_norm
    return target.weight
  end
  local pruner =
    sh.Pruner(lstm, { sparsity = 0.5, include = "*hr*", criterion = { score = score, inputs = true } })
  local h, c, squares = sh.randn(2, 2), sh.randn(2, 4), 0
  lstm(x, { h:unsqueeze(1), c:unsqueeze(1) })
  for step = 1, 5 do
    local gates = nn.functional.linear(x[step], lstm.weight_ih_l0, lstm.bias_ih_l0)
      + nn.functional.linear(h, lstm.weight_hh_l0, lstm.bias_hh_l0)
    local i, f, g, o = table.unpack(gates:chunk(4, 2))
    c = f:sigmoid() * c + i:sigmoid() * g:tanh()
    local output = o:sigmoid() * c:tanh()
    h, squares = output:matmul(lstm.weight_hr_l0:t()), squares + output:square():sum(1)
  end
  pruner:step()
  support.assert_close(norms, squares:sqrt())
end

function tests.test_gradient_computed_before_pruner_is_used()
  local module = create_layer { { 1, 2, 3, 4 } }
  module.weight:mul(sh.tensor { { 9, 8, 1, 1 } }):sum():backward()
  sh.Pruner(module, { sparsity = 0.5, criterion = "snip" }):step()
  support.assert_same(module.weight, { { 1, 2, 0, 0 } })
end

function tests.test_same_criterion_prunes_and_regrows()
  local module = create_linear { { 1, 2, 3, 4 } }
  sh.prune.set_mask(module, "weight", sh.tensor { { 0, 0, 1, 1 } })
  local regrow = { fraction = 0.5, criterion = "synflow" }
  sh.Pruner(module, { sparsity = 0.5, criterion = "synflow", regrow = regrow }):step()
  support.assert_same(module.weight_mask, { { 1, 0, 0, 1 } })
end

function tests.test_builtins_validate_arguments()
  local Pruner = sh.Pruner
  local target = Pruner(nn.Linear(4, 2), { sparsity = 0.5 }):targets()[1]
  for _, case in ipairs {
    { "magnitude: target: expected one of a Pruner's targets", Pruner.criteria.magnitude },
    { "synflow: target", Pruner.criteria.synflow.prepare, {} },
    { "call prepare before score", Pruner.criteria.synflow.score, target },
    { 'inputs = "pairs"', Pruner.criteria.obs.score, target },
    { "rows: expected scores of shape [2, 4]", Pruner.patterns.rows, target },
    { "blocks: height", Pruner.patterns.blocks, target, target.weight },
    { "n_of_m: m", Pruner.patterns.n_of_m, target, target.weight, 1, 0 },
    { "layer: sparsity", Pruner.scopes.layer, { target }, 2 },
    { "erk: sparsity", Pruner.scopes.erk, { target }, { 0.5 } },
  } do
    support.assert_fails(table.unpack(case))
  end
end

return tests
