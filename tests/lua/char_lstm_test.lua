-- The recipe char_lstm, run on a subset of its text.
local lu = require "luaunit"

local temp_directory = dofile "tests/lua/temp_directory.lua"

local tests = {}

function tests.test_char_lstm_learns_during_pruning()
  local directory <close> = temp_directory.create()
  local result =
    directory:shears "run char_lstm --limit 40000 --hidden 24 --epochs 4 --sparsity 0.75 --sample 50"
  lu.assertEquals(result.status, 0, result.errors)
  local first_loss = tonumber(result.output:match "epoch 1: ([%d.]+) bits")
  local last_loss, sample = result.output:match "epoch 4: ([%d.]+) bits[^\n]* 75.0%% sparse\n\n(.*)\n$"
  lu.assertNotNil(last_loss, result.output)
  -- The frequencies of the held-out characters alone give 4.53 bits.
  lu.assertTrue(tonumber(last_loss) < math.min(first_loss, 4.5), result.output)
  lu.assertEquals(#sample, 50)
end

return tests
