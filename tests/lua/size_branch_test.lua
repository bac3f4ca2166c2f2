-- A branch on a size that no example has never gives a wrong plan, graph or export.
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local tests = {}

local function create_model(condition)
  return function(x)
    return condition(x) and -x or x:relu()
  end
end

-- Each condition on an input of shape [n, 2], and the first n that satisfies it.
local CONDITIONS = {
  [7] = function(x)
    return #x == 7
  end,
  [9] = function(x)
    return x:numel() == 18
  end,
  [32] = function(x)
    return x.shape[1] % 32 == 0
  end,
  [65] = function(x)
    return x:size(1) > 64
  end,
}

function tests.test_compile_rejects_branch_below_max_batch()
  for size, condition in pairs(CONDITIONS) do
    local model, example = create_model(condition), sh.ones(1, 2)
    support.assert_fails("on its size", sh.compile, model, { example = example, max_batch = 100 })
    local plan = sh.compile(model, { example = example, max_batch = size - 1 })
    support.assert_same(plan(sh.ones(size - 1, 2)), sh.ones(size - 1, 2))
  end
end

function tests.test_compile_finds_branch_in_large_model()
  local options = { example = sh.ones(1, 1 << 18), max_batch = 4000 }
  support.assert_fails("another branch on a batch of 65", sh.compile, create_model(CONDITIONS[65]), options)
end

function tests.test_compile_accepts_branch_with_equal_result()
  local plan = sh.compile(function(x)
    return (#x == 7 and x:clone() or x):view(#x, -1):relu()
  end, { example = sh.ones(1, 2), max_batch = 8 })
  support.assert_same(plan(sh.ones(7, 2)), sh.ones(7, 2))
end

function tests.test_graph_rejects_only_those_sizes()
  for size, condition in pairs(CONDITIONS) do
    local traced = sh.deepcopy(sh.trace(create_model(condition), { example = sh.ones(1, 2) }))
    support.assert_fails("takes another branch", traced, sh.ones(size, 2))
    local accepted_size = size == 65 and 64 or size + 1
    support.assert_same(traced(sh.ones(accepted_size, 2)), sh.ones(accepted_size, 2))
  end
end

function tests.test_isolated_large_size_is_rejected()
  local model = create_model(function(x)
    return #x == 1234
  end)
  support.assert_fails("on its size", sh.compile, model, { example = sh.ones(1, 2), max_batch = 1300 })
  local traced = sh.trace(model, { example = sh.ones(1, 2) })
  support.assert_fails("another branch", traced, sh.ones(1234, 2))
  support.assert_same(traced(sh.ones(1235, 2)), sh.ones(1235, 2))
end

function tests.test_graph_rejects_branch_on_two_sizes()
  local factor = 3
  local traced = sh.trace(function(x)
    return x:view(#x * x:size(2), 1) * (#x > 4 and x:size(2) > 4 and 2 or factor) / x:size(2)
  end, { example = sh.ones(2, 2) })
  support.assert_fails("another branch", traced, sh.ones(5, 6))
  support.assert_same(traced(sh.ones(3, 6)), sh.full({ 18, 1 }, 0.5))
  factor = 4 -- the graph keeps what it traced
  support.assert_same(traced(sh.ones(4, 6)), sh.full({ 24, 1 }, 0.5))
end

function tests.test_hook_sees_only_real_calls()
  local layer, call_count = sh.nn.Linear(2, 2), 0
  local traced = sh.trace(function(x)
    return layer(x:view(#x, -1))
  end, { example = sh.ones(1, 2) })
  layer:register_forward_hook(function()
    call_count = call_count + 1
  end)
  traced(sh.ones(5, 2))
  lu.assertEquals(call_count, 1)
end

function tests.test_graph_finds_clamped_argument()
  local traced = sh.trace(function(x)
    return x:narrow(2, 1, math.min(x.shape[2], 3000))
  end, { example = sh.ones(1, 4) })
  lu.assertEquals(traced(sh.ones(2, 3000)):numel(), 6000)
  support.assert_fails("at size 3001", traced, sh.ones(2, 100000))
end

function tests.test_export_rejects_dynamic_batch()
  local directory <close> = temp_directory.create()
  local options = { example = sh.ones(1, 2), batch_dims = 1 }
  support.assert_fails("at size 7", sh.save, create_model(CONDITIONS[7]), directory:path "m.onnx", options)
end

return tests
