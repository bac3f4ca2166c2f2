-- Read-only operations have no side effects, and their scope belongs to the coroutine that entered it.
local lu = require "luaunit"
local round_trip = require "round_trip"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local nn, assert_same = sh.nn, support.assert_same

local tests = {}

local function create_linear(rows)
  local layer = nn.Linear(#rows[1], #rows, { bias = false })
  layer.weight = sh.tensor(rows)
  return layer
end

local function serialize(value)
  local directory <close> = temp_directory.create()
  sh.save(value, directory:path "a.shears")
  local file <close> = assert(io.open(directory:path "a.shears", "rb"))
  return file:read "a"
end

local function sum_output(output)
  return output:sum()
end

local function evaluate(model, inputs, loss)
  return sh.evaluate { model = model, data = { inputs, sh.zeros(#inputs) }, loss = loss or sum_output }
end

-- Inputs for which the first two weights matter, and inputs for which the last two do.
local FIRST_TWO, LAST_TWO = { { 0.02, 0.02, 0.01, 0.01 } }, { { 0, 0, 9, 9 }, { 0, 0, 9, 8 } }

local OPERATIONS = {
  evaluate = function(model, example)
    evaluate(model, example)
  end,
  sensitivity = function(model, example)
    sh.sensitivity(model, { example = example, sparsities = { 0.5 }, criterion = "wanda" })
  end,
  trace = function(model, example)
    sh.trace(model, { example = example })
  end,
  compile = function(model, example)
    sh.compile(model, { example = example })
  end,
  report = function(model, example)
    sh.report(model, { data = example })
  end,
}

local function create_activation_sparsifier(model, layer)
  local sparsifier = sh.sparsifier.ActivationSparsifier(model, {
    aggregate_fn = function(total, input)
      return total + input:abs():sum(1)
    end,
    reduce_fn = function(total)
      return total:mean(1)
    end,
    mask_fn = function(activity)
      return activity:gt(activity:mean())
    end,
  })
  sparsifier:register_layer(layer)
  return sparsifier
end

for name, operation in pairs(OPERATIONS) do
  tests["test_" .. name .. "_does_not_change_masks"] = function()
    local model = nn.Sequential { create_linear { { 1, 1, 1, 1 } } }
    local pruner = sh.Pruner(model, { sparsity = 0.5, criterion = "wanda" })
    local sparsifier = create_activation_sparsifier(model, model[1])
    model(sh.tensor(FIRST_TWO))
    operation(model, sh.tensor(LAST_TWO))
    pruner:step()
    sparsifier:step()
    assert_same(model[1].weight, { { 1, 1, 0, 0 } })
    assert_same(sparsifier:get_mask "0", { 1, 1, 0, 0 })
  end
end

function tests.test_evaluate_does_not_change_quantization_scales()
  local model, x = nn.Sequential { nn.Linear(4, 2) }, sh.randn(64, 4)
  sh.quant.prepare(model, "qnnpack", { example = x })
  sh.quant.calibrate(model, x)
  local expected = sh.quant.convert(sh.deepcopy(model))(x)
  evaluate(model, x * 100)
  assert_same(sh.quant.convert(model)(x), expected)
end

function tests.test_calibrate_inside_measure_observes_copy()
  local model, x = nn.Sequential { create_linear { { 1, 2 } } }, sh.tensor { { 0, 255 }, { 1, 0 } }
  local function quantize()
    local copy = sh.quant.prepare(sh.deepcopy(model), "qnnpack", { example = x })
    return sh.quant.convert(sh.quant.calibrate(copy, x))(x):sum()
  end
  local result = sh.sensitivity(model, { measure = quantize, sparsities = { 0.5 } })
  lu.assertAlmostEquals(result.baseline, 511, 8)
end

function tests.test_evaluate_preserves_plan_state()
  local plan = sh.compile(function(x, h)
    return x + h, x + h
  end, {
    example = { sh.ones(1, 1), sh.zeros(1, 1) },
    input_names = { "x", "h_in" },
    output_names = { "y", "h_out" },
    state = { h_in = "h_out" },
  })
  plan(sh.ones(1, 1))
  lu.assertEquals(evaluate(plan, sh.full({ 1, 1 }, 10)).loss, 10)
  lu.assertEquals(plan(sh.ones(1, 1)):item(), 2)
end

function tests.test_evaluate_with_error_restores_fields_buffers_and_modes()
  local Counter = nn.Module:extend "Counter"
  function Counter:forward(x)
    self.last_input = x
    self.total:add_(x:sum())
    error "forward failed"
  end
  local model = Counter()
  model:register_buffer("total", sh.tensor(5))
  support.assert_fails("forward failed", evaluate, model, sh.ones(1, 2))
  lu.assertEquals({ model.total:item(), model.training, sh.is_grad_enabled() }, { 5, true, true })
  lu.assertNil(model.last_input)
end

function tests.test_evaluate_restores_math_random()
  math.randomseed(5)
  local expected = math.random()
  math.randomseed(5)
  evaluate(nn.Identity(), sh.ones(1, 1), function(output)
    return output:sum() * math.random()
  end)
  lu.assertEquals(math.random(), expected)
end

function tests.test_evaluate_reverts_overridden_train()
  local Merging = nn.Linear:extend "Merging"
  function Merging:train(mode)
    if mode ~= self.training then
      self.weight = self.weight + (mode and -1 or 1)
    end
    return nn.Linear.train(self, mode)
  end
  local model = nn.Sequential { Merging(1, 1, { bias = false }) }
  model[1].weight = sh.tensor { { 2 } }
  lu.assertEquals(evaluate(model, sh.ones(1, 1)).loss, 3)
  assert_same(model[1].weight, { { 2 } })
end

function tests.test_evaluate_keeps_embedding_rows_under_max_norm()
  local model = nn.Embedding(1, 2, { max_norm = 1 })
  model.weight = sh.tensor { { 3, 4 } }
  lu.assertAlmostEquals(evaluate(model, sh.zeros(1):long()).loss, 1.4, 1e-5)
  assert_same(model.weight, { { 3, 4 } })
end

function tests.test_grad_mode_belongs_to_coroutine()
  local modes = {}
  local function record_mode()
    modes[#modes + 1] = sh.is_grad_enabled()
  end
  local step = coroutine.wrap(function()
    sh.no_grad(function()
      coroutine.yield()
      record_mode() -- its own
      coroutine.wrap(record_mode)() -- its resumer's
    end)
    record_mode()
    coroutine.yield()
    record_mode()
  end)
  sh.no_grad(step)
  record_mode()
  step()
  sh.no_grad(step)
  lu.assertEquals(modes, { true, false, false, true, false })
end

function tests.test_failed_or_closed_coroutine_leaves_grad_mode()
  for _, stop in ipairs { error, coroutine.yield } do
    local thread = coroutine.create(sh.no_grad)
    coroutine.resume(thread, stop)
    lu.assertTrue(sh.is_grad_enabled())
    local _ <close> = sh.no_grad()
    coroutine.close(thread)
    lu.assertFalse(sh.is_grad_enabled())
  end
end

function tests.test_coroutine_functions_keep_standard_errors()
  local error_value, is_closed = {}, false
  local step = coroutine.wrap(function(...)
    local _ <close> = setmetatable({}, {
      __close = function()
        is_closed = true
      end,
    })
    coroutine.yield(...)
    error(error_value)
  end)
  lu.assertEquals(table.pack(step(nil, 2, nil)), { nil, 2, nil, n = 3 })
  lu.assertIs(select(2, pcall(step)), error_value)
  lu.assertTrue(is_closed)
  lu.assertErrorMsgContains("cannot resume dead coroutine", step)
  lu.assertErrorMsgContains("expected, got number", coroutine.resume, 1)
  lu.assertErrorMsgContains("function expected, got number", coroutine.wrap, 1)
  lu.assertEquals(
    { coroutine.resume(coroutine.running()) },
    { false, "cannot resume non-suspended coroutine" }
  )
end

function tests.test_coroutine_suspended_in_evaluate_does_not_affect_resumer()
  sh.manual_seed(1)
  local expected_numbers = { sh.rand(2), sh.rand(2) }
  local model = nn.Sequential { create_linear { { 1, 1, 1, 1 } }, nn.BatchNorm1d(1, { momentum = 1 }) }
  local pruner = sh.Pruner(model, { sparsity = 0.5, criterion = "wanda" })
  sh.manual_seed(1)
  local step = coroutine.wrap(function()
    return evaluate(model, sh.tensor(LAST_TWO) * 100, function(output)
      sh.rand(3)
      coroutine.yield()
      lu.assertEquals({ model.training, sh.is_grad_enabled() }, { false, false })
      return output:sum()
    end)
  end)
  step()
  assert_same(sh.rand(2), expected_numbers[1])
  lu.assertTrue(model(sh.tensor { { 2, 2, 1, 1 }, { 4, 4, 1, 1 } }).requires_grad)
  pruner:step()
  step()
  assert_same(sh.rand(2), expected_numbers[2])
  assert_same(model[1].weight, { { 1, 1, 0, 0 } })
  assert_same(model[2].running_mean, { 8 })
end

for _, criterion in ipairs { "wanda", "obs" } do
  tests["test_" .. criterion .. "_measures_each_layer_of_tied_weight"] = function()
    sh.manual_seed(1)
    local inputs = { sh.randn(16, 4) * sh.tensor { 2, 2, 1, 1 }, sh.randn(16, 4) * sh.tensor { 0, 0, 9, 9 } }
    local first, second = create_linear { { 1, 1, 1, 1 } }, nn.Linear(4, 1)
    local untied = sh.deepcopy(first)
    second.weight = first.weight
    local options = { sparsity = 0.5, criterion = criterion }
    local pruners = { sh.Pruner(nn.ModuleList { first, second }, options), sh.Pruner(untied, options) }
    first(inputs[1])
    second(inputs[2])
    untied(sh.cat(inputs))
    pruners[1]:step()
    pruners[2]:step()
    assert_same(first.weight_mask, { { 0, 0, 1, 1 } })
    support.assert_close(first.weight, untied.weight)
  end
end

function tests.test_obs_with_weight_tied_to_transposed_layer_fails()
  local model = nn.Sequential { nn.Conv1d(2, 3, 1), nn.ConvTranspose1d(3, 2, 1) }
  model[2].weight = model[1].weight
  support.assert_fails("is tied between", sh.Pruner, model, { sparsity = 0.5, criterion = "obs" })
end

function tests.test_model_checkpoint_has_no_statistics()
  local model = nn.Sequential { nn.Linear(4, 2) }
  local expected = serialize(model)
  local owners = setmetatable({}, { __mode = "v" })
  do
    local pruner = sh.Pruner(model, { sparsity = 0.5, criterion = "obs" })
    local sparsifier = create_activation_sparsifier(model, model[1])
    owners[1], owners[2] = pruner:targets()[1].meter, sparsifier.data_groups["0"]
    model(sh.tensor { { 5, 6, 7, 8 } })
    lu.assertTrue(serialize(model) == expected)
  end
  collectgarbage()
  lu.assertNil(next(owners))
end

for name, copy_value in pairs(round_trip.copy_functions) do
  tests["test_" .. name .. "_of_pruner_keeps_collecting"] = function()
    local model = nn.ModuleList { create_linear { { 1, 1 } }, nn.Linear(2, 1) }
    model[2].weight = model[1].weight
    local pruner = sh.Pruner(model, { sparsity = 0.5, criterion = "wanda" })
    model[1](sh.tensor { { 3, 0 } })
    local copy = copy_value { model = model, pruner = pruner }
    collectgarbage()
    copy.model[1](sh.tensor { { 4, 0 } })
    copy.model[2](sh.tensor { { 0, 2 } })
    assert_same(copy.pruner:targets()[1].input_norm, { 5, 2 })
    assert_same(pruner:targets()[1].input_norm, { 3, 0 })
  end
end

-- In training mode, the link zeroes about half of the weights and adds noise to the others.
local Noisy = nn.Module:extend "Noisy"
function Noisy:forward(weight)
  return self.training and nn.functional.dropout(weight + 100 * sh.randn_like(weight), 0.5) or weight
end

local function create_noisy_layer()
  local layer = create_linear { sh.arange(0, 16):float():tolist() }
  return sh.parametrize.register_parametrization(layer, "weight", Noisy())
end

function tests.test_pruning_ranks_eval_mode_weight()
  local sparsifier = sh.sparsifier.WeightNormSparsifier { sparse_block_shape = { 1, 1 } }
  for _, prune in ipairs {
    function(layer)
      sh.Pruner(layer, { sparsity = 0.5 }):step()
    end,
    function(layer)
      sh.prune.l1_unstructured(layer, "weight", 0.5)
    end,
    function(layer)
      sh.prune.ln_structured(layer, "weight", 0.5, 2, 2)
    end,
    function(layer)
      sparsifier:prepare(layer)
      sparsifier:step()
    end,
  } do
    local layer = create_noisy_layer()
    prune(layer)
    assert_same(layer.weight_mask[1], sh.arange(0, 16):ge(8):float())
    lu.assertTrue(layer.parametrizations.weight[1].training)
  end
end

function tests.test_sparsity_state_dict_and_removal_use_eval_mode_weight()
  local layer, expected = create_noisy_layer(), sh.arange(0, 16):float()
  lu.assertEquals((sh.sparsity(layer)), 1 / 16)
  assert_same(sh.prune.from_zeros(layer).weight_mask[1], expected:ne(0):float())
  assert_same(layer:state_dict({ plain = true }).weight[1], expected)
  assert_same(sh.parametrize.remove_parametrizations(layer, "weight").weight[1], expected)
end

function tests.test_cached_runs_link_once_per_block()
  local cell, call_count = nn.GRUCell(4, 4), 0
  sh.parametrize.register_parametrization(cell, "weight_hh", function(weight)
    call_count = call_count + 1
    return nn.functional.dropout(weight, 0.5, true)
  end)
  local function unroll()
    local hidden = sh.zeros(1, 4)
    for _ = 1, 50 do
      hidden = cell(sh.ones(1, 4), hidden)
    end
  end
  call_count = 0
  sh.parametrize.cached(unroll)
  lu.assertEquals(call_count, 1)
  do
    local _ <close> = sh.parametrize.cached()
    sh.parametrize.cached(unroll)
    unroll()
  end
  lu.assertEquals(call_count, 2)
  unroll()
  lu.assertEquals(call_count, 52)
end

function tests.test_update_mask_editing_get_mask_changes_mask()
  local Editor = sh.sparsifier.BaseDataSparsifier:extend "Editor"
  function Editor:update_mask(name)
    self:get_mask(name)[1] = 0
    self:get_mask(name)[2] = 0
  end
  local sparsifier = Editor { { "a", sh.ones(4) } }
  sparsifier:step()
  sparsifier:get_mask("a")[3] = 0
  assert_same(sparsifier:get_mask "a", { 0, 0, 1, 1 })
end

return tests
