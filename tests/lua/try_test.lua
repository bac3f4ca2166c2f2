local lu = require "luaunit"
local sh = require "shears"
local try = require "shears.base.try"

local tests = {}

function tests.test_try_returns_results_and_errors_like_pcall()
  lu.assertEquals({ try(math.modf, 2.5) }, { true, 2, 0.5 })
  lu.assertEquals({ try(tostring, "out of memory") }, { true, "out of memory" })
  lu.assertEquals({ try(error, "does not fit") }, { false, "does not fit" })
  lu.assertEquals({ try(error, { 1 }) }, { false, { 1 } })
end

function tests.test_try_rethrows_out_of_memory_and_interrupt()
  lu.assertErrorMsgContains("out of memory", try, sh.zeros, 1 << 46)
  lu.assertErrorMsgContains("not enough memory", try, error, "not enough memory")
  lu.assertErrorMsgContains("interrupted", try, error, "interrupted")
end

return tests
