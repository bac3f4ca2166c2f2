-- Layers under masks and chains, and with sliced weights.
local lu = require "luaunit"
local sh = require "shears"
local slots = require "shears.module.slots"
local support = require "support"

local nn = sh.nn
local assert_close, assert_same = support.assert_close, support.assert_same

local tests = {}

local function create_tokens(...)
  return sh.randint(0, 5, { ... })
end

local x, image, sequence = sh.randn(3, 4), sh.randn(2, 4, 3, 3), sh.randn(3, 2, 4)

-- Each case has a class name, constructor arguments, inputs, and the default pruning targets.
local LAYER_CASES = {
  { "Linear", { 4, 3 }, { x }, "weight" },
  { "Conv1d", { 3, 2, 2 }, { x }, "weight" },
  { "Conv2d", { 4, 2, 2, { groups = 2 } }, { image }, "weight" },
  { "ConvTranspose1d", { 3, 2, 2 }, { x }, "weight" },
  { "ConvTranspose2d", { 4, 2, 2, { stride = 2 } }, { image }, "weight" },
  { "BatchNorm2d", { 4 }, { image }, "" },
  { "InstanceNorm2d", { 4, { affine = true } }, { image }, "" },
  { "GroupNorm", { 2, 4 }, { image }, "" },
  { "LayerNorm", { 4 }, { x }, "" },
  { "RMSNorm", { 4 }, { x }, "" },
  { "PReLU", { 4 }, { image }, "" },
  { "Embedding", { 5, 3 }, { create_tokens(2, 4) }, "" },
  { "Embedding", { 5, 3, { max_norm = 100 } }, { create_tokens(2, 4) }, "" },
  { "EmbeddingBag", { 5, 3 }, { create_tokens(2, 4) }, "" },
  { "MultiheadAttention", { 4, 2 }, { sequence, sequence, sequence }, "in_proj_weight out_proj.weight" },
  { "MultiheadAttention", { 4, 2 }, { sequence, sequence + 1, sequence }, "in_proj_weight out_proj.weight" },
  {
    "MultiheadAttention",
    { 4, 2, { kdim = 3, add_bias_kv = true } },
    { sequence, sh.randn(3, 2, 3), sequence },
    "q_proj_weight k_proj_weight v_proj_weight out_proj.weight",
  },
  {
    "TransformerEncoderLayer",
    { 4, 2, 6, 0 },
    { sequence },
    "self_attn.in_proj_weight self_attn.out_proj.weight linear1.weight linear2.weight",
  },
}

local function create_layer(case)
  sh.manual_seed(1)
  local layer = nn[case[1]](table.unpack(case[2]))
  for _, parameter in ipairs(layer:parameters()) do
    nn.init.normal_(parameter)
  end
  return layer
end

local function list_weights(layer)
  local weights = {}
  for _, entry in ipairs(slots.list(layer)) do
    if not entry.slot:get_parts().is_buffer then
      weights[#weights + 1] = entry
    end
  end
  return weights
end

for case_index, case in ipairs(LAYER_CASES) do
  local name, inputs = case[1] .. "_" .. case_index, case[3]

  tests["test_weights_accept_link_and_mask_in_" .. name] = function()
    local layer, reference, masks = create_layer(case), create_layer(case), {}
    local weights, reference_weights = list_weights(layer), list_weights(reference)
    for i, entry in ipairs(weights) do
      local value = entry.module[entry.key]:detach():clone()
      masks[i] = (sh.arange(value:numel()) % 3):ne(0):reshape(value.shape)
      sh.parametrize.register_parametrization(entry.module, entry.key, function(w)
        return w * 2
      end)
      sh.prune.custom_from_mask(entry.module, entry.key, masks[i])
      reference_weights[i].module[entry.key] = value * 2 * masks[i]
    end
    local output, expected = layer(table.unpack(inputs)), reference(table.unpack(inputs))
    assert_close(output, expected)
    output:sin():sum():backward()
    expected:sin():sum():backward()
    for i, entry in ipairs(weights) do
      assert_close(
        entry.slot:get_originals()[1].grad,
        reference_weights[i].slot:read().grad * 2 * masks[i],
        1e-4
      )
    end
  end

  tests["test_forward_reads_each_weight_once_in_" .. name] = function()
    local layer, read_counts = create_layer(case), {}
    local recorder = { record_operator = function() end, record_read = function() end }
    function recorder:record_slot_read(module, key)
      local label = slots.get_label(module, key)
      read_counts[label] = (read_counts[label] or 0) + 1
    end
    do
      local _ <close> = require("shears.tensor.tracer").start(recorder)
      layer(table.unpack(inputs))
    end
    for _, entry in ipairs(list_weights(layer)) do
      lu.assertEquals(read_counts[entry.name], 1, entry.name)
    end
  end

  tests["test_deepcopy_output_matches_" .. name] = function()
    local layer = create_layer(case)
    assert_same(sh.deepcopy(layer)(table.unpack(inputs)), (layer(table.unpack(inputs))))
  end

  tests["test_prunable_names_list_default_targets_of_" .. name] = function()
    local targets = {}
    for path, module in create_layer(case):named_modules() do
      for _, key in ipairs(module:prunable_names()) do
        targets[#targets + 1] = path == "" and key or path .. "." .. key
      end
    end
    lu.assertEquals(table.concat(targets, " "), case[4])
  end

  if not case[1]:find "Conv" then
    tests["test_plan_output_matches_" .. name] = function()
      local layer = create_layer(case):eval()
      local plan = sh.compile(layer, { example = inputs, batch_dims = false })
      assert_close(plan(table.unpack(inputs)), layer(table.unpack(inputs)), 1e-4)
    end
  end
end

local function slice_weight(module, key, dim, indices)
  local weight = module[key]
  weight.data = weight:detach():index_select(dim, sh.tensor(indices, "int64"))
end

function tests.test_attention_removing_head_equals_zeroing_it()
  local layer, input =
    create_layer { "MultiheadAttention", { 8, 4, { add_bias_kv = true } } }, sh.randn(5, 2, 8)
  local options = { is_causal = true, average_attn_weights = false }
  nn.init.zeros_(layer.out_proj.weight:detach():narrow(2, 3, 2))
  local before, weights = layer(input, input, input, options)

  local indices, rows = { 0, 1, 4, 5, 6, 7 }, {}
  for i = 0, 17 do
    rows[i + 1] = i // 6 * 8 + indices[i % 6 + 1]
  end
  slice_weight(layer, "in_proj_weight", 1, rows)
  slice_weight(layer, "in_proj_bias", 1, rows)
  slice_weight(layer, "bias_k", 3, indices)
  slice_weight(layer, "bias_v", 3, indices)
  slice_weight(layer.out_proj, "weight", 2, indices)
  layer:refresh_sizes()
  lu.assertEquals({ layer.embed_dim, layer.num_heads, layer.head_dim }, { 8, 3, 2 })
  local after, remaining = layer(input, input, input, options)
  assert_close(after, before, 1e-4)
  assert_close(remaining, weights:index_select(2, sh.tensor({ 0, 2, 3 }, "int64")))
  assert_close(layer(input, input:clone(), input, options), before, 1e-4)
end

function tests.test_layers_adapt_to_sliced_weights()
  local model =
    nn.Sequential { nn.Conv2d(4, 3, 3), nn.BatchNorm2d(3), nn.Flatten(), nn.LayerNorm(3), nn.Linear(3, 5) }
  for _, entry in ipairs(slots.list(model)) do
    if entry.name == "4.weight" then
      slice_weight(entry.module, entry.key, 2, { 0, 2 })
    elseif entry.slot:shape()[1] == 3 then
      slice_weight(entry.module, entry.key, 1, { 0, 2 })
    end
  end
  lu.assertEquals(tostring(model(image).shape), "[2, 5]")
  for _, index in ipairs { 1, 2, 4, 5 } do
    model[index]:refresh_sizes()
  end
  local sizes =
    { model[1].out_channels, model[2].num_features, model[4].normalized_shape[1], model[5].in_features }
  lu.assertEquals(sizes, { 2, 2, 2, 2 })
end

function tests.test_reset_parameters_preserves_mask()
  local layer = nn.Linear(4, 4)
  sh.prune.custom_from_mask(layer, "weight", sh.eye(4))
  local before = layer.weight:clone()
  layer:reset_parameters()
  assert_same(layer.weight:ne(before):float(), sh.eye(4))
end

return tests
