-- The bundled pruning recipes, run on subsets of their datasets, and `shears recipes`.
local lu = require "luaunit"
local sh = require "shears"
local temp_directory = require "temp_directory"

local tests = {}

-- Runs a recipe, and returns its output and the saved model.
local function run_recipe(command_line)
  local directory <close> = temp_directory.create()
  local result = directory:shears("run " .. command_line .. " --output model.shears")
  lu.assertEquals(result.status, 0, result.errors)
  lu.assertNotStrContains(result.errors, "pruner:finish")
  return result.output, sh.load(directory:path "model.shears")
end

-- Chance accuracy is 10%.
local function assert_learned(output, label)
  lu.assertTrue(tonumber(output:match(label .. "[^\n]*accuracy ([%d.]+)%%")) > 25, output)
end

function tests.test_gradual_movement_and_rigl_reach_sparsity()
  for _, recipe in ipairs { "gradual", "gradual --criterion lamp --pattern 4x1", "movement", "rigl --every 3" } do
    local output, model = run_recipe(recipe .. " --limit 512 --epochs 4 --sparsity 0.6")
    assert_learned(output, "sparsity")
    lu.assertAlmostEquals(sh.sparsity(model), 0.6, 0.005)
  end
end

function tests.test_two_four_keeps_two_of_four_weights()
  local output, model = run_recipe "two_four --limit 512 --epochs 1"
  assert_learned(output, "retrained")
  for layer = 1, 5, 2 do
    lu.assertTrue(model[layer].weight:ne(0):reshape(-1, 4):sum(2):eq(2):all():item())
  end
end

function tests.test_channels_halves_widths()
  local output, model = run_recipe "channels --limit 256 --epochs 2"
  lu.assertEquals(output:match "shrunk: +(.-%%)", output:match "masked: +(.-%%)")
  assert_learned(output, "retrained")
  lu.assertEquals(
    { model[2][1].out_channels, model[3][1].out_channels, model[5].in_features },
    { 16, 32, 1568 }
  )
end

function tests.test_lottery_reaches_sparsity_in_rounds()
  local output, model = run_recipe "lottery --limit 512 --epochs 2 --rounds 2 --sparsity 0.75"
  lu.assertStrMatches(output, "dense.* 0.0%%.*round 1.* 50.0%%.*ticket.* 75.0%%.*fresh weights.* 75.0%%.*")
  assert_learned(output, "ticket")
  lu.assertEquals(sh.sparsity(model), 0.75)
end

function tests.test_block_gru_reaches_per_gate_densities()
  local output, model = run_recipe "block_gru --limit 8000 --epochs 4 --hidden 32 --densities 0.125,0.25,0.5"
  lu.assertStrContains(output, "reset 12.5%, update 25.0%, new 50.0%")
  local uniform_bits = math.log(model.head.out_features, 2)
  lu.assertTrue(tonumber(output:match "([%d.]+) bits") < uniform_bits - 1, output)
  local per_block = model.gru.weight_hh_l0:ne(0):reshape(3, 2, 16, 32):sum(3)
  lu.assertEquals(per_block:eq(16):sum({ 2, 3 }):tolist(), { 8, 16, 32 })
end

function tests.test_recipes_command_lists_recipes_and_prints_runnable_source()
  local directory <close> = temp_directory.create()
  local listing = directory:shears "recipes"
  lu.assertEquals({ listing.status, listing.errors }, { 0, "" })
  lu.assertStrContains(listing.output, "\nlottery +Find a lottery ticket", true)
  for line in listing.output:gmatch "[^\n]+" do
    lu.assertStrMatches(line, "[%w_]+  +%S.*")
  end
  lu.assertStrContains(directory:shears("recipes --json").output, '"name": ?"rigl"', true)

  directory:write("mine.lua", directory:shears("recipes rigl").output)
  lu.assertStrContains(directory:shears("run mine.lua --help").output, "--fraction")
  local result = directory:shears "recipes lotery"
  lu.assertEquals({ result.status, result.output }, { 2, "" })
  lu.assertStrContains(result.errors, "did you mean 'lottery'")
  lu.assertEquals(directory:shears("recipes rigl lottery").status, 2)
end

return tests
