-- Channel removal through statistics, shared keys, links and recurrent state.
local helpers = require "shrink_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local nn, F = sh.nn, sh.nn.functional
local create_model, get_shape = helpers.create_model, helpers.get_shape

local tests = {}

local function prune_half(model, example, options)
  options = options or {}
  local config = { pattern = "channel", sparsity = 0.5, example = example }
  config.approximate, config.state = options.approximate, options.state
  sh.Pruner(model, config):step()
  options.example, options.quiet = example, true
  return sh.shrink(model, options)
end

local function create_normalized_mlp(norm)
  return nn.Sequential { nn.Linear(4, 16), norm, nn.Tanh(), nn.Linear(16, 2) }
end

function tests.test_layer_norm_is_computed_over_the_remaining_channels()
  local model, x = create_normalized_mlp(nn.LayerNorm(16)), sh.randn(3, 4)
  local dense = sh.deepcopy(model)
  local removed = prune_half(model, x, { approximate = true }).removed[1].channels
  lu.assertEquals(#removed, 8)
  local hidden = F.layer_norm(helpers.remove_positions(dense[1](x), 2, removed), 8):tanh()
  local weight = helpers.remove_positions(dense[4].weight, 2, removed)
  support.assert_close(model(x), F.linear(hidden, weight, dense[4].bias), 1e-5)
end

function tests.test_shrink_alone_keeps_the_channels_of_a_statistic()
  local model = create_normalized_mlp(nn.LayerNorm(16))
  sh.Pruner(model, { pattern = "channel", sparsity = 0.5, approximate = true }):step()
  lu.assertEquals(helpers.shrink_and_check(model, { 3, 4 }).removed, {})
end

function tests.test_normalizations_get_their_new_sizes()
  local plain = { elementwise_affine = false }
  for _, norm in ipairs { nn.LayerNorm(16, plain), nn.RMSNorm(16), nn.RMSNorm(16, plain) } do
    prune_half(create_normalized_mlp(norm), sh.randn(3, 4), { approximate = true })
    lu.assertEquals(norm.normalized_shape, { 8 })
  end
  for _, case in ipairs { { 1, 1 }, { 2, 2 }, { 4, 2 }, { 8, 4 } } do -- whole groups go if they are many
    local norm = nn.GroupNorm(case[1], 16, { affine = case[1] ~= 4 })
    prune_half(create_normalized_mlp(norm), sh.randn(3, 4), { approximate = true })
    lu.assertEquals({ norm.num_groups, norm.num_channels }, { case[2], 8 })
  end
end

function tests.test_traced_normalizations_are_rewritten()
  local x = sh.randn(3, 4)
  local model = create_model({ a = nn.Linear(4, 16), z = nn.Linear(16, 2) }, function(self, input)
    return self.z(F.group_norm(F.layer_norm(self.a(input), 16), 2))
  end)
  lu.assertEquals(prune_half(sh.trace(model, { example = x }), x, { approximate = true }).removed[1].after, 8)
end

function tests.test_approximate_removal_is_undone_if_the_forward_splits_other_heads()
  local layers = { a = nn.Linear(4, 16), norm = nn.LayerNorm(16), z = nn.Linear(16, 2) }
  local model = create_model(layers, function(self, x)
    local h = self.norm(self.a(x))
    local heads = h:unflatten(3, { 4, h.shape[3] // 4 }):transpose(2, 3)
    return self.z(F.scaled_dot_product_attention(heads, heads, heads):transpose(2, 3):flatten(3))
  end)
  local report = prune_half(model, sh.randn(1, 5, 4), { approximate = true })
  lu.assertEquals(report.removed, {})
  lu.assertStrContains(report.kept[1].reason, "the shape of matmul")
end

function tests.test_gate_from_mean_and_maximum_over_channels()
  local layers = { a = nn.Conv2d(3, 8, 1), gate = nn.Conv2d(2, 1, 1), z = nn.Conv2d(8, 2, 1) }
  local model = create_model(layers, function(self, x)
    local h = self.a(x):relu()
    return self.z(h * self.gate(sh.cat({ h:mean(2, true), (h:max(2, true)) }, 2)):sigmoid())
  end)
  prune_half(model, sh.randn(1, 3, 4, 4), { approximate = true })
  lu.assertEquals(model.a.out_channels, 4)
end

function tests.test_channels_stay_if_only_a_statistic_or_an_argmax_reads_them()
  local forwards = {
    function(self, x)
      return self.a(x):square():sum(2)
    end,
    function(self, x)
      local h = self.a(x)
      return self.z(h) + select(2, h:max(2, true))
    end,
    function(self, x)
      local h = self.a(x)
      return h:argmax(2), self.z(h)
    end,
  }
  for _, forward in ipairs(forwards) do
    local model = create_model({ a = nn.Linear(4, 8), z = nn.Linear(8, 2) }, forward)
    helpers.mask_positions(model.z, "weight", 2, { 1, 2 })
    lu.assertEquals(
      sh.shrink(model, { example = sh.randn(3, 4), approximate = true, quiet = true }).removed,
      {}
    )
  end
end

local function create_skip_network()
  local layers = { a = nn.Conv2d(3, 16, 1), b = nn.Conv2d(16, 8, 1), z = nn.Conv2d(24, 3, 1) }
  layers.first, layers.second = nn.GroupNorm(4, 16), nn.GroupNorm(4, 24)
  return create_model(layers, function(self, x)
    local skip = self.a(x)
    return self.z(self.second(sh.cat({ self.b(self.first(skip):relu()), skip }, 2)):relu())
  end)
end

function tests.test_groups_that_straddle_a_concatenation()
  local x = sh.randn(1, 3, 4, 4)
  for _ = 1, 6 do
    local model = create_skip_network()
    local report = prune_half(model, x)
    lu.assertEquals(report.kept, {})
    lu.assertTrue(model.z.in_channels >= 12 and model.z.in_channels <= 18)
  end
  local model = create_skip_network()
  prune_half(model, x, { approximate = true })
  lu.assertEquals({ model.a.out_channels, model.b.out_channels }, { 8, 4 })
end

function tests.test_concatenated_layers_lose_equal_fractions()
  local layers = { a = nn.Linear(3, 64), b = nn.Linear(3, 128), z = nn.Linear(192, 2) }
  layers.norm = nn.GroupNorm(32, 192) -- one group has channels of both
  local model = create_model(layers, function(self, x)
    return self.z(self.norm(sh.cat({ self.b(x), self.a(x) }, 2)))
  end)
  model.a.weight:detach():mul_(0.01)
  prune_half(model, sh.randn(2, 3))
  lu.assertAlmostEquals(model.a.out_features, 32, 6)
  lu.assertAlmostEquals(model.b.out_features, 64, 6)
end

function tests.test_distillation_repairs_the_removal()
  local dense, data, errors = create_normalized_mlp(nn.LayerNorm(16)), sh.randn(512, 4), {}
  for index, steps in ipairs { 1, 100 } do
    local model = sh.deepcopy(dense)
    errors[index] =
      sh.distill(model, { data = data, sparsity = 0.5, pattern = "channel", steps = steps }).error
    lu.assertEquals(get_shape(model[4].weight), { 2, 8 })
    lu.assertAlmostEquals(
      ((model(data) - dense(data)):norm() / dense(data):norm()):item(),
      errors[index],
      0.1
    )
  end
  lu.assertTrue(errors[2] < errors[1] * 0.7)
end

function tests.test_failed_distillation_restores_the_channels()
  local model, data = create_normalized_mlp(nn.LayerNorm(16)), sh.randn(64, 4)
  local teacher, expected = sh.deepcopy(model), model(data):detach()
  model:register_forward_hook(function()
    if model[1].out_features == 8 and sh.is_grad_enabled() then
      error "training failed"
    end
  end)
  local options = { data = data, teacher = teacher, sparsity = 0.5, pattern = "channel", steps = 5 }
  lu.assertErrorMsgContains("training failed", sh.distill, model, options)
  lu.assertEquals(model[2].normalized_shape, { 16 })
  support.assert_close(model(data), expected, 0)
end

function tests.test_query_heads_that_share_keys()
  for key_heads, expected in pairs { [1] = { 8, 4 }, [2] = { 8, 4 } } do
    local layers = { q = nn.Linear(6, 16), o = nn.Linear(16, 6) }
    layers.k, layers.v = nn.Linear(6, 4 * key_heads), nn.Linear(6, 4 * key_heads)
    local model = create_model(layers, function(self, x)
      local function project(layer)
        return layer(x):unflatten(3, { -1, 4 }):transpose(2, 3)
      end
      local options = { enable_gqa = true }
      local heads = F.scaled_dot_product_attention(project(self.q), project(self.k), project(self.v), options)
      return self.o(heads:transpose(2, 3):flatten(3))
    end)
    sh.Pruner(model, { pattern = "channel", sparsity = 0.5, example = sh.randn(2, 5, 6) }):step()
    helpers.shrink_and_check(model, { 2, 5, 6 })
    lu.assertEquals({ model.q.out_features, model.k.out_features }, expected)
  end
end

function tests.test_traced_attention_with_an_inferred_head_width_loses_heads()
  local layers = { q = nn.Linear(6, 16), k = nn.Linear(6, 16), v = nn.Linear(6, 16), o = nn.Linear(16, 6) }
  local model = create_model(layers, function(self, x)
    local function project(layer)
      return layer(x):unflatten(3, { 4, -1 }):transpose(2, 3)
    end
    local heads = F.scaled_dot_product_attention(project(self.q), project(self.k), project(self.v))
    return self.o(heads:transpose(2, 3):flatten(3))
  end)
  model = sh.trace(model, { example = sh.randn(2, 5, 6) })
  sh.Pruner(model, { pattern = "channel", sparsity = 0.5, example = sh.randn(2, 5, 6) }):step()
  helpers.shrink_and_check(model, { 2, 5, 6 })
  lu.assertEquals({ model.q.out_features, model.v.out_features }, { 8, 8 })
end

function tests.test_multiple_applies_to_a_layer_that_loses_nothing()
  local model = nn.Sequential { nn.Linear(4, 50), nn.ReLU(), nn.Linear(50, 64), nn.ReLU(), nn.Linear(64, 2) }
  sh.Pruner(model, { pattern = "channel", sparsity = 0.3, scope = "global", multiple = 8 }):step()
  sh.shrink(model)
  lu.assertEquals({ model[1].out_features, model[3].out_features }, { 48, 32 })
end

local function create_link(tensors, forward)
  local link = create_model({}, forward)
  for name, tensor in pairs(tensors) do
    link[name] = getmetatable(tensor) == "shears.Module" and tensor or nn.Parameter(tensor)
  end
  return link
end

-- The middle layer is square, so only the link's arithmetic tells its rows from its columns.
local function shrink_middle_layer(link, also_bias)
  local model = nn.Sequential { nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2) }
  sh.parametrize.register_parametrization(model[3], "weight", link)
  if also_bias then
    sh.parametrize.register_parametrization(model[3], "bias", link)
  end
  helpers.mask_positions(model[3], "weight", 2, { 1, 5 })
  helpers.mask_positions(model[5], "weight", 2, { 2, 3, 8 })
  helpers.shrink_and_check(model, { 3, 4 })
  lu.assertEquals(get_shape(model[3].weight), { 5, 6 })
  return model[3]
end

function tests.test_links_lose_their_slices()
  local gain = create_link({ gain = sh.randn(8, 1) }, function(self, weight)
    return weight * self.gain
  end)
  shrink_middle_layer(gain)
  lu.assertEquals(get_shape(gain.gain), { 5, 1 })

  local adapter = create_link({ up = sh.randn(8, 8), down = nn.Linear(8, 8, false) }, function(self, weight)
    return weight + self.up:matmul(self.down.weight) * 0.5
  end)
  shrink_middle_layer(adapter)
  lu.assertEquals({ get_shape(adapter.up), get_shape(adapter.down.weight) }, { { 5, 8 }, { 8, 6 } })
  lu.assertEquals(adapter.down.in_features, 6)

  local gate = create_link({ logits = sh.randn(8) }, function(self, tensor)
    return tensor * self.logits:sigmoid():reshape(tensor:dim() == 2 and { -1, 1 } or { -1 })
  end)
  shrink_middle_layer(gate, true)
  lu.assertEquals(get_shape(gate.logits), { 5 })
end

function tests.test_factors_lose_their_slices()
  local factors = create_link({}, function(_, left, right)
    return left:matmul(right)
  end)
  function factors.right_inverse()
    return { sh.randn(8, 3), sh.randn(3, 8) }
  end
  local originals = shrink_middle_layer(factors).parametrizations.weight
  lu.assertEquals({ get_shape(originals.original0), get_shape(originals.original1) }, { { 5, 3 }, { 3, 6 } })
end

function tests.test_state_narrows_with_the_same_outputs()
  for _, is_traced in ipairs { false, true } do
    local model = create_model({ cell = nn.LSTMCell(3, 8), z = nn.Linear(8, 2) }, function(self, x, h, c)
      h, c = self.cell(x, { h, c })
      return self.z(h), h, c
    end)
    local example, state = { sh.randn(1, 3), sh.zeros(1, 8), sh.zeros(1, 8) }, { [2] = 2, [3] = 3 }
    model = is_traced and sh.trace(model, { example = example }) or model
    sh.Pruner(model, { pattern = "channel", sparsity = 0.5, example = example, state = state }):step()
    local masked, narrow = sh.deepcopy(model), sh.shrink(model, { example = example, state = state }).example
    lu.assertEquals(get_shape(narrow[3]), { 1, 4 })
    for _ = 1, 4 do
      local x = sh.randn(1, 3)
      example, narrow = { masked(x, example[2], example[3]) }, { model(x, narrow[2], narrow[3]) }
      support.assert_close(narrow[1], example[1], 1e-5)
    end
    lu.assertErrorMsgContains(
      "the same shape",
      sh.shrink,
      model,
      { example = { sh.randn(1, 3), narrow[2], narrow[3] }, state = { 1 } }
    )
  end
end

local function run_search(model, example, data, output_name, steps)
  local directory <close> = temp_directory.create()
  local options = { pattern = "channel", sparsity = 0.5, steps = steps }
  options.model, options.calibration = directory:path "model.onnx", { directory:path "log.npy" }
  options.output = directory:path(output_name)
  sh.save(model, options.model, example)
  sh.save(data, options.calibration[1])
  local report = sh.Search(options):run(sh.distill)
  return sh.load(options.output), report
end

function tests.test_search_passes_a_normalization_only_if_training_follows()
  local model, example = create_normalized_mlp(nn.LayerNorm(16)), { example = sh.randn(1, 4) }
  local written, report = run_search(model, example, sh.randn(64, 4), "out.onnx", 2)
  lu.assertEquals(get_shape(written:parameters()[1]), { 8, 4 })
  lu.assertEquals(report.candidates[1].sparsity, 0.5)
  lu.assertErrorMsgContains("nothing to mask", run_search, model, example, sh.randn(64, 4), "out.onnx", 0)
end

function tests.test_search_narrows_the_state_of_a_plan()
  local model = create_model({ cell = nn.GRUCell(3, 8), z = nn.Linear(8, 2) }, function(self, x, h)
    h = self.cell(x, h)
    return self.z(h), h
  end)
  local example = { example = { sh.randn(1, 3), sh.zeros(1, 8) } }
  example.input_names, example.output_names = { "x", "h_in" }, { "y", "h_out" }
  local plan = run_search(model, example, sh.randn(8, 10, 3), "out.plan", 0)
  lu.assertEquals(plan.states[1].shape[2], 4)
end

function tests.test_int8_layer_with_one_output()
  local model, x = nn.Sequential { nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1) }, sh.randn(8, 4)
  sh.quant.prepare(model, "x86", { example = x })
  sh.quant.calibrate(model, x)
  helpers.shrink_and_check(sh.quant.convert(model), { 8, 4 })
end

return tests
