-- A plan never returns a float64 difference whose digits float32 has lost.
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local tests = {}

local function create_row(...)
  return sh.tensor({ { ... } }, "float64")
end

local function subtract(a, b)
  return a - b
end

function tests.test_example_that_loses_digits_is_rejected()
  for _, pair in ipairs { { 1700000000.75, 1700000000.25 }, { 48.858371, 48.858362 } } do
    local options = { example = { create_row(pair[1]), create_row(pair[2]) } }
    support.assert_fails("plans compute in float32", sh.compile, subtract, options)
  end
end

function tests.test_run_that_loses_digits_fails()
  local models = {
    subtract,
    function(a, b)
      return a:gt(b)
    end,
    function(a)
      return a - 5400000.3
    end,
    function(a)
      return a:sin()
    end,
  }
  for _, model in ipairs(models) do
    local plan = sh.compile(model, { example = { create_row(0), create_row(0) } })
    local a, b = create_row(100.75), create_row(100.25)
    lu.assertTrue(plan(a, b):float():allclose(model(a, b):float()))
    support.assert_fails("digits of a float64", plan, create_row(5400000.4), create_row(5400000.3))
  end
end

function tests.test_run_fails_where_a_small_difference_is_amplified()
  local layer = sh.nn.Linear(1, 1)
  layer.weight = sh.tensor { { 111000 } }
  local models = {
    function(a, b)
      return (a - b):float():reshape(-1, 1) * 111000
    end,
    function(a)
      return (a - 48.858362) / 1e-5
    end,
    function(a, b)
      return layer(a - b)
    end,
    function(a, b)
      return a / (a - b):abs()
    end,
  }
  for _, model in ipairs(models) do
    local plan = sh.compile(model, { example = { create_row(1), create_row(0) } })
    local a, b = create_row(49.5), create_row(48.25)
    lu.assertTrue(plan(a, b):float():allclose(model(a, b):float()))
    support.assert_fails("digits of a float64", plan, create_row(48.858371), create_row(48.858362))
  end
end

function tests.test_run_fails_where_a_reduction_cancels()
  local weight = sh.tensor({ { 1 }, { 1 } }, "float64")
  for _, model in ipairs {
    function(x)
      return x:matmul(weight)
    end,
    function(x)
      return x:sum(2, true)
    end,
  } do
    local plan = sh.compile(model, { example = create_row(0, 0) })
    support.assert_same(plan(create_row(100.75, -100.25)):float(), { { 0.5 } })
    support.assert_fails("digits of a float64", plan, create_row(5400000.4, -5400000.3))
  end
end

function tests.test_ordinary_network_has_no_extra_steps()
  local layer = sh.nn.Linear(2, 2)
  local function model(x)
    return layer((x - 0.5) / 2):tanh() + x
  end
  local x = create_row(0.1, 0.7)
  local plan = sh.compile(model, { example = x })
  support.assert_close(plan(x), model(x))
  lu.assertNotStrContains(plan:explain(), "gather")
end

return tests
