-- A plan gives exact integers, or fails.
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local tests = {}

local LIMIT = 1 << 24

local function to_row(values)
  return sh.tensor({ values }, "int64")
end

local function compile(body)
  return sh.compile(body, { example = to_row { 1, 1, 1 } })
end

local function run(plan, values)
  return plan(to_row(values)):flatten():tolist()
end

function tests.test_arithmetic_is_exact_or_fails()
  -- The function, an input and its result, and an input on which a value reaches 2^24.
  for _, case in ipairs {
    {
      function(x)
        return (x * 50257 + 3) % 1000
      end,
      { 0, 2, 333 },
      { 3, 517, 584 },
      { 0, 2, 334 },
    },
    {
      function(x)
        return x - 2
      end,
      { 3 - LIMIT, 0, LIMIT },
      { 1 - LIMIT, -2, LIMIT - 2 },
      { 1 - LIMIT, 0, 0 },
    },
    {
      function(x)
        return x:square() // 7
      end,
      { 4095, -7, 0 },
      { 2395575, 7, 0 },
      { 4097, 0, 0 },
    },
    {
      function(x)
        return x:sum(2)
      end,
      { 5, -9, 1 },
      { -3 },
      { LIMIT - 1, LIMIT - 2, 1 - LIMIT },
    },
    {
      function(x)
        return x:cumsum(2) % 2
      end,
      { 1, 2, 3 },
      { 1, 1, 0 },
      { LIMIT - 1, 2, -9 },
    },
    {
      function(x)
        return x:prod(2)
      end,
      { 255, 256, -256 },
      { -16711680 },
      { 257, 257, 257 },
    },
    {
      function(x)
        return x:add(-x, 3)
      end,
      { 1, 2, 3 },
      { -2, -4, -6 },
      { 5592407, 0, 0 },
    },
    {
      function(x)
        return sh.where(x:lt(0), LIMIT + 1, x)
      end,
      { 1, 2, 3 },
      { 1, 2, 3 },
      { -1, 0, 0 },
    },
    {
      function(x)
        return x:clamp(0, math.maxinteger)
      end,
      { -1, 2, 3 },
      { 0, 2, 3 },
    },
  } do
    local plan = compile(case[1])
    lu.assertEquals(run(plan, case[2]), case[3])
    if case[4] then
      support.assert_fails("2^24", plan, to_row(case[4]))
    end
  end
end

function tests.test_counter_fails_instead_of_freezing_and_keeps_its_state()
  local zero = to_row { 0 }
  local plan = sh.compile(function(step, count)
    return (count + step) % 100, count + step
  end, {
    example = { zero, zero },
    input_names = { "step", "count" },
    output_names = { "phase", "next" },
    state = { count = "next" },
  })
  lu.assertEquals(run(plan, { 16777214 }), { 14 })
  lu.assertEquals(run(plan, { 1 }), { 15 })
  support.assert_fails("2^24", plan, to_row { 1 })
  lu.assertEquals(run(plan, { -1 }), { 14 })
end

function tests.test_constant_that_would_be_rounded_is_rejected()
  support.assert_fails("cannot represent 16777217", compile, function(x)
    return x + (LIMIT + 1)
  end)
  support.assert_fails("cannot represent 16777219", compile, function(x)
    return x, sh.tensor({ 1, LIMIT + 3 }, "int64")
  end)
end

return tests
