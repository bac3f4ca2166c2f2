-- Complexity tests. Work is counted in Lua VM instructions, never timed.
local Graph = require "shears.graph.graph"
local helpers = require "shrink_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local nn = sh.nn
local tests = {}

-- `prepare(size)` returns the job. Four times `size` may cost `max_ratio` times the work; quadratic growth
-- costs 16.
local function assert_scales(size, max_ratio, prepare)
  local counts = {}
  for i, scaled_size in ipairs { size, 4 * size } do
    local job, count = prepare(scaled_size), 0
    local hook, mask, hook_count = debug.gethook()
    debug.sethook(function()
      count = count + 1
    end, "", 1000)
    job()
    debug.sethook(type(hook) == "function" and hook or nil, mask, hook_count)
    counts[i] = count
  end
  lu.assertTrue(counts[2] <= max_ratio * counts[1], counts[2] / counts[1])
end

function tests.test_compile_scales_linearly_with_sequence_length()
  assert_scales(250, 4.2, function(steps)
    return function()
      sh.compile(nn.LSTM(2, 2, { batch_first = true }), { example = sh.zeros(1, steps, 2) })
    end
  end)
end

function tests.test_shrink_bisects_to_failing_group()
  assert_scales(8, 7, function(depth)
    local layers = {}
    for i = 1, depth do
      layers[i] = nn.Linear(4, 4)
      helpers.zero_channels(layers[i], { 1 })
    end
    local model = helpers.create_model(
      { body = nn.Sequential(layers), head = nn.Linear(4, 1) },
      function(self, x)
        return self.head(self.body(x):view(-1, 4))
      end
    )
    return function()
      local report = sh.shrink(model, { example = sh.ones(1, 4), quiet = true })
      lu.assertEquals({ #report.removed, #report.kept, report.kept[1].undone }, { depth - 1, 1, true })
    end
  end)
end

function tests.test_compile_stores_repeatedly_derived_weight_once()
  local layer = nn.Linear(64, 64, false)
  sh.parametrize.register_parametrization(layer, "weight", function(weight)
    return weight * 2
  end)
  local model = helpers.create_model({ layer = layer }, function(self, x)
    for _ = 1, 10 do
      x = x:matmul(self.layer.weight:t()):tanh()
    end
    return x
  end)
  local x = sh.randn(1, 64)
  local plan = sh.compile(model, { example = x })
  support.assert_close(plan(x), model(x), 1e-4)
  lu.assertTrue(plan.size < 64 * 64 * 4 + 2000)
end

function tests.test_compile_keeps_weight_and_transpose_distinct()
  local model = helpers.create_model({ layer = nn.Linear(2, 2, false) }, function(self, x)
    return x:matmul(self.layer.weight), x:matmul(self.layer.weight:t())
  end)
  model.layer.weight = sh.tensor { { 1, 2 }, { 3, 4 } }
  local product, transposed_product = sh.compile(model, { example = sh.ones(1, 2) })(sh.ones(1, 2))
  lu.assertEquals({ product:tolist(), transposed_product:tolist() }, { { { 4, 6 } }, { { 3, 7 } } })
end

function tests.test_trace_and_compile_errors_name_size_limit()
  local options = { example = sh.zeros(1, Graph.MAX_NODES, 1) }
  support.assert_fails("limit of 200000 steps", sh.compile, nn.RNN(1, 1, { batch_first = true }), options)

  local function loop_forever(x)
    while true do
      x = -x
    end
  end
  local limit = Graph.MAX_NODES
  local _ <close> = require("shears.base.scope_guard").new(function()
    Graph.MAX_NODES = limit
  end)
  Graph.MAX_NODES = 100
  support.assert_fails("limit of 100 nodes", sh.trace, loop_forever, { example = sh.ones(1) })
end

function tests.test_trace_propagates_out_of_memory_from_retrace()
  local function model(x)
    return #x == 1 and -x or error("not enough memory", 0)
  end
  lu.assertErrorMsgContains("not enough memory", sh.trace, model, { example = sh.ones(1) })
end

return tests
