local helpers = require "pruning_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local create_layer, count_zeros, nn = helpers.create_layer, helpers.count_zeros, sh.nn

-- The weights 1, 2, 3... in this shape.
local function create_ramp(...)
  return create_layer(sh.ones(...):flatten():cumsum(1):reshape(...))
end

-- A layer with three gates of `height` outputs.
local function create_gated(height, inputs)
  local module = create_ramp(3 * height, inputs)
  function module.weight_layout()
    return { gates = 3 }
  end
  return module
end

-- The mask in digits, with a space after each slice of the first dimension.
local function format_mask(module)
  local rows = module.weight:ne(0):long():reshape(module.weight.shape[1], -1):tolist()
  for i, row in ipairs(rows) do
    rows[i] = table.concat(row)
  end
  return table.concat(rows, " ")
end

local function prune(module, options)
  sh.Pruner(module, options):step()
  return module
end

local tests = {}

-- Patterns

function tests.test_n_of_m_keeps_highest_scores_per_group()
  local function create_fixture()
    return create_layer { { 1, -4, 3, 2, 50, 60, -80, 70 }, { 1, 1, 1, 1, 9, 0.1, 0.2, 9 } }
  end
  lu.assertEquals(format_mask(prune(create_fixture(), { pattern = "2:4" })), "01100011 00111001")
  lu.assertEquals(
    format_mask(prune(create_fixture(), { pattern = "2:4", sparsity = 0.5 })),
    "01100011 00111001"
  )
  lu.assertEquals(format_mask(prune(create_fixture(), { pattern = "1:4" })), "01000010 00010001")
  lu.assertEquals(
    format_mask(prune(create_fixture(), { pattern = "2:4", sparsity = 0.25 })),
    "01111111 01111001"
  )
end

function tests.test_n_of_m_handles_ragged_widths_convolutions_and_existing_masks()
  for width, expected in pairs { [2] = "11", [3] = "011", [5] = "00111", [7] = "0011011" } do
    lu.assertEquals(
      format_mask(prune(create_ramp(1, width), { pattern = "2:4", scope = "global" })),
      expected
    )
  end
  lu.assertEquals(format_mask(prune(create_ramp(2, 3, 2), { pattern = "2:4" })), "001111 001111")
  local module = create_ramp(1, 8)
  sh.prune.set_mask(module, "weight", sh.tensor { { 0, 0, 0, 0, 1, 1, 1, 0 } })
  lu.assertEquals(format_mask(prune(module, { pattern = "2:4" })), "00000110")
  support.assert_fails("NaN", prune, create_layer { { 1, 2, 3, 0 / 0 } }, { pattern = "2:4" })
end

function tests.test_gradual_n_of_m_ends_in_exact_pattern()
  sh.manual_seed(1)
  local model = nn.Sequential { nn.Linear(12, 5), nn.Conv2d(4, 3, 3) }
  sh.weight_norm(model[1], "weight")
  local schedule = sh.schedule.linear { to = 0.5, finish = 4 }
  local pruner =
    sh.Pruner(model, { sparsity = schedule, pattern = "2:4", scope = "global", criterion = "random" })
  for step = 0, 4 do
    pruner:step()
    lu.assertEquals(sh.sparsity(model), step / 8)
  end
  for i = 1, 2 do
    lu.assertTrue(model[i].weight:ne(0):reshape(-1, 4):sum(2):eq(2):all():item())
  end
end

function tests.test_blocks_are_outputs_by_inputs()
  lu.assertEquals(format_mask(prune(create_ramp(4, 2), { pattern = "2x1", sparsity = 0.25 })), "01 01 11 11")
  lu.assertEquals(format_mask(prune(create_ramp(2, 4), { pattern = "1x2", sparsity = 0.25 })), "0011 1111")
  lu.assertEquals(format_mask(prune(create_ramp(2, 2, 2), { pattern = "2x1", sparsity = 0.75 })), "0001 0001")
  local module = prune(create_layer(sh.randn(32, 32)), { pattern = "16x1", sparsity = 0.75 })
  local per_block = module.weight:ne(0):reshape(2, 16, 32):sum(2)
  lu.assertEquals({ per_block:eq(16):sum():item(), per_block:eq(0):sum():item() }, { 16, 48 })
end

function tests.test_partial_blocks_rank_by_mean_and_count_by_size()
  local function create_fixture()
    return create_layer { { 2, 2, 3 }, { 2, 2, 3 }, { 4, 4, 5 } }
  end
  for zero_count, expected in pairs {
    [1] = "111 111 111",
    [3] = "001 001 111",
    [6] = "000 000 111",
    [8] = "000 000 001",
  } do
    lu.assertEquals(
      format_mask(prune(create_fixture(), { pattern = "2x2", sparsity = zero_count / 9 })),
      expected
    )
  end
end

function tests.test_rows_columns_and_kernels_prune_whole_units()
  for pattern, expected in pairs { rows = "0000 1111", columns = "0011 0011" } do
    lu.assertEquals(format_mask(prune(create_ramp(2, 2, 2), { pattern = pattern, sparsity = 0.5 })), expected)
  end
  lu.assertEquals(
    format_mask(prune(create_ramp(2, 2, 1, 2), { pattern = "kernels", sparsity = 0.75 })),
    "0000 0011"
  )
  support.assert_fails("two or more dimensions", prune, create_ramp(4), { pattern = "rows", sparsity = 0.5 })
  for _, pattern in ipairs { "rows", "columns", "2x2", "2:4" } do
    lu.assertEquals(
      prune(create_layer(sh.zeros(0, 3)), { pattern = pattern, sparsity = 0.5 }).weight.shape,
      { 0, 3 }
    )
  end
end

function tests.test_transposed_convolution_has_outputs_in_second_dimension()
  local module = nn.ConvTranspose1d(3, 2, 1)
  module.weight = create_ramp(3, 2, 1).weight:detach()
  lu.assertEquals(format_mask(prune(module, { pattern = "rows", sparsity = 0.5 })), "01 01 01")
end

function tests.test_global_rows_of_unequal_length_reach_weight_sparsity()
  local model = helpers.create_model("a", create_layer(sh.ones(4, 8)), "b", create_layer(sh.ones(8, 1) * 2))
  prune(model, { pattern = "rows", sparsity = 0.4, scope = "global" })
  lu.assertEquals({ count_zeros(model.a), count_zeros(model.b) }, { 16, 0 })
end

function tests.test_blocks_do_not_cross_gates()
  lu.assertEquals(
    format_mask(prune(create_gated(3, 1), { pattern = "2x1", sparsity = 1 / 3 })),
    "0 0 0 1 1 1 1 1 1"
  )
  lu.assertEquals(
    format_mask(prune(create_gated(3, 1), { pattern = "2x1", sparsity = 5 / 9 })),
    "0 0 0 0 0 1 1 1 1"
  )
end

-- Scopes

function tests.test_each_gate_reaches_its_sparsity()
  lu.assertEquals(
    format_mask(prune(create_gated(1, 4), { sparsity = 0.5, scope = "gate" })),
    "0011 0011 0011"
  )
  lu.assertEquals(format_mask(prune(create_gated(1, 4), { sparsity = { 0.75, 0, 0.5 } })), "0001 1111 0011")
  local module = create_gated(2, 4)
  local schedule = sh.schedule.linear { to = { 0.5, 1, 0 }, finish = 2 }
  local pruner = sh.Pruner(module, { sparsity = schedule, pattern = "2x1" })
  pruner:step()
  pruner:step()
  lu.assertEquals(format_mask(module), "0111 0111 0011 0011 1111 1111")
  pruner:finish()
  lu.assertEquals(format_mask(module), "0011 0011 0000 0000 1111 1111")
  support.assert_fails("per gate (3), got 2", prune, module, { sparsity = { 0.5, 0.5 } })
end

function tests.test_recurrent_layers_report_gate_count()
  local lstm = prune(nn.LSTM(4, 5), { sparsity = { 0, 0.2, 0.4, 1 }, include = "weight_hh*" })
  lu.assertEquals(lstm:flat_weights()[2]:eq(0):reshape(4, -1):sum(2):tolist(), { 0, 5, 10, 25 })
  local cell =
    prune(nn.GRUCell(4, 2), { sparsity = 0.25, scope = "gate", pattern = "columns", exclude = "*hh" })
  lu.assertEquals(cell.weight_ih:eq(0):reshape(3, 2, 4):all(2):sum(2):tolist(), { 1, 1, 1 })
end

function tests.test_row_scope_reaches_sparsity_per_row()
  lu.assertEquals(format_mask(prune(create_ramp(2, 4), { sparsity = 0.75, scope = "row" })), "0001 0001")
  lu.assertEquals(
    format_mask(prune(create_ramp(2, 4), { sparsity = 0.5, scope = "row", pattern = "1x2" })),
    "0011 0011"
  )
end

function tests.test_erk_keeps_weights_proportional_to_dimension_sum()
  local function count_kept(sparsity)
    local model =
      helpers.create_model("a", create_ramp(20, 20), "b", create_ramp(4, 6, 5, 5), "c", create_ramp(2, 2))
    prune(model, { sparsity = sparsity, scope = "erk" })
    return { 400 - count_zeros(model.a), 600 - count_zeros(model.b), 4 - count_zeros(model.c) }
  end
  -- The dimension sums are 40, 20 and 4.
  lu.assertEquals(count_kept(1 - 32 / 1004), { 20, 10, 2 })
  lu.assertEquals(count_kept(1 - 104 / 1004), { 67, 33, 4 })
  lu.assertEquals(count_kept(1 - 704 / 1004), { 400, 300, 4 })
  lu.assertEquals(count_kept(1), { 0, 0, 0 })
end

-- Combinations

function tests.test_incompatible_options_are_rejected_with_reason()
  local cases = {
    { "removes at most 0.5 of the weights", { pattern = "2:4", sparsity = 0.9 } },
    { "removes at most 0.5", { pattern = "2:4", sparsity = sh.schedule.cubic { to = 0.9, finish = 5 } } },
    { '"erk" varies it', { pattern = "2:4", scope = "erk" } },
    { "would break the pattern", { pattern = "2:4", regrow = { fraction = 0.1 } } },
    { "scores whole outputs", { pattern = "2:4", criterion = "fpgm" } },
    { "ranks within one output", { pattern = "4x1", sparsity = 0.5, scope = "row" } },
    { 'the scope cannot be "global"', { sparsity = { 0.5 }, scope = "global" } },
    { "N from 1 to M", { pattern = "4:2" } },
    { "at least one output", { pattern = "0x1", sparsity = 0.5 } },
    { 'did you mean "rows"', { pattern = "row", sparsity = 0.5 } },
  }
  for _, case in ipairs(cases) do
    support.assert_fails(case[1], sh.Pruner, create_ramp(4, 4), case[2])
  end
end

function tests.test_compatible_options_reach_sparsity()
  sh.manual_seed(1)
  local x, rejected_count = sh.randn(3, 4, 2), 0
  for criterion in pairs(sh.Pruner.criteria) do
    for _, pattern in ipairs { "unstructured", "2:4", "2x2", "rows", "columns", "kernels" } do
      for scope in pairs(sh.Pruner.scopes) do
        local model =
          nn.Sequential { nn.Conv1d(4, 8, 2), nn.BatchNorm1d(8), nn.Conv1d(8, 4, 1), nn.BatchNorm1d(4) }
        local options =
          { sparsity = 0.5, criterion = criterion, pattern = pattern, scope = scope, example = x }
        local ok, pruner = pcall(sh.Pruner, model, options)
        if ok then
          model(x):exp():sum():backward()
          pruner:step()
          -- The largest unit, a column of the first layer, is a sixth of the weights.
          lu.assertAlmostEquals(
            sh.sparsity(model),
            0.5,
            1 / 8,
            table.concat({ criterion, pattern, scope }, " ")
          )
        end
        rejected_count = rejected_count + (ok and 0 or 1)
      end
    end
  end
  -- For each of 12 criteria: 2:4 with erk, and three patterns with "row". For the two that score whole outputs,
  -- also the other 4 scopes of 2:4, the other 4 of columns, and the other 2 patterns with "row".
  lu.assertEquals(rejected_count, 12 * 4 + 2 * 10)
end

return tests
