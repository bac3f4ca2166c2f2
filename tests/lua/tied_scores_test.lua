-- Many equal scores are not pruned by position.
local lu = require "luaunit"
local sh = require "shears"

local tests = {}

local function create_binary_layer()
  local layer = sh.nn.Linear(64, 64)
  sh.no_grad(function()
    layer.weight:copy_(sh.arange(4096):reshape(64, 64) % 2 * 2 - 1)
  end)
  return layer
end

local METHODS = {
  function(layer)
    sh.prune.l1_unstructured(layer, "weight", 0.5)
  end,
}
for _, options in ipairs { {}, { scope = "row" }, { scope = "global" }, { pattern = "2:4" } } do
  options.sparsity = 0.5
  table.insert(METHODS, function(layer)
    sh.Pruner(layer, options):step()
  end)
end

function tests.test_binary_weights_keep_every_row_and_column()
  for _, prune in ipairs(METHODS) do
    local masks = {}
    for seed = 1, 2 do
      sh.manual_seed(seed)
      local layer = create_binary_layer()
      prune(layer)
      masks[seed] = layer.weight:ne(0):long()
    end
    lu.assertEquals(masks[1]:sum():item(), 2048)
    lu.assertTrue(masks[1]:equal(masks[2]))
    for dim = 1, 2 do -- binomial: a mean of 32, and a deviation of 4
      lu.assertTrue((masks[1]:sum(dim) - 32):abs():max():item() <= 20)
    end
  end
end

function tests.test_short_rows_do_not_all_lose_the_same_inputs()
  local layer = sh.nn.Linear(8, 64)
  sh.nn.init.ones_(layer.weight)
  sh.Pruner(layer, { sparsity = 0.5, scope = "row" }):step()
  lu.assertTrue((layer.weight:sum(1) - 32):abs():max():item() <= 20) -- binomial, with a deviation of 4
end

function tests.test_few_ties_go_to_lower_index()
  local layer = sh.nn.Linear(8, 1)
  sh.nn.init.ones_(layer.weight)
  sh.prune.l1_unstructured(layer, "weight", { count = 3 })
  lu.assertEquals(layer.weight:tolist(), { { 0, 0, 0, 1, 1, 1, 1, 1 } })
end

return tests
