-- Plan format versions 1 and 2. Every later release must open them, so the bytes and expected values must not change.
local lu = require "luaunit"
local plan_bytes = require "plan_bytes"
local plans = require "shears.compile.plan"
local sh = require "shears"
local support = require "support"

local list, line = plan_bytes.pack_list, plan_bytes.pack_vector

local function pack_floats(...)
  return ("<" .. ("f"):rep(select("#", ...))):pack(...)
end

local function pack_port(name, offset, width)
  return ("<s4BBBI4I4I4"):pack(name, 0, 2, 1, offset, 1, width)
end

local function build_plan_file(last_opcode)
  local x, hidden, total, y = line(0, 0, 3), line(0, 3, 2), line(0, 5, 1), line(0, 6, 1)
  local body = table.concat {
    ("<I4I4"):pack(2, 7),
    list(pack_port("x", 0, 3)),
    list(pack_port("y", 6, 1)),
    list(pack_port("total", 5, 1)),
    list(pack_floats(0.5), pack_floats(1)),
    list(
      ("<s4BI4I4B"):pack("sparse", 1, 2, 3, tonumber("010101", 2)) .. pack_floats(1, 2, -1),
      ("<s4BI4I4"):pack("dense", 0, 1, 2) .. pack_floats(2, 10)
    ),
    list(
      string.char(4, 3, 2, 2) .. hidden .. x .. line(1, 0, 2) .. ("<I4I4"):pack(25, 0) .. pack_floats(0, 0),
      string.char(4, 2, 2, 2) .. y .. hidden .. ("<I4I4"):pack(0, 1) .. pack_floats(0, 0),
      string.char(2, 3, 1, 0) .. y .. y .. total .. ("<I4"):pack(0),
      string.char(last_opcode, 2, 0, 0) .. total .. y
    ),
  }
  return plan_bytes.pack_file(body)
end

local tests = {}

-- y = total + 2 relu(x1 + 2 x3 + 0.5) + 10 relu(1 - x2), and total = y.
function tests.test_version_1_plan_runs()
  local plan, x = plans.from_bytes(build_plan_file(0)), sh.tensor { { 1, 3, 10 }, { 2, -3, 20 } }
  lu.assertEquals(plan(x):tolist(), { { 43 }, { 125 } })
  lu.assertEquals(plan(x):tolist(), { { 86 }, { 250 } })
end

function tests.test_unknown_opcode_error_requests_newer_release()
  lu.assertErrorMsgContains(
    "opcode 255, which needs a shears newer than",
    plans.from_bytes,
    build_plan_file(255)
  )
end

function tests.test_newer_version_error_names_version()
  lu.assertErrorMsgContains("format version 3, and shears", plans.from_bytes, plan_bytes.pack_file("", 3))
end

-- A version 2 file that computes y = -x, where x has the given element type and y the given offset in bytes.
local function build_version_2_file(dtype, offset)
  local operands = ("<BBBI4I4I4"):rep(2):pack(0, 0, 1, offset, 2, 1, 0, dtype, 1, 0, 2, 1)
  local negation = string.char(1, 2, 1, 2) .. operands .. ("<I4"):pack(1) .. pack_floats(0, 0)
  local ports = list(pack_port("x", 0, 2)) .. list(pack_port("y", 2, 2)) .. list()
  return plan_bytes.pack_file(("<I4I4"):pack(1, 4) .. ports .. list() .. list() .. list(negation), 2)
end

function tests.test_version_2_operands_have_types_and_byte_offsets()
  lu.assertEquals(
    plans.from_bytes(build_version_2_file(0, 8))(sh.tensor { { 1, -2 } }):tolist(),
    { { -1, 2 } }
  )
  lu.assertErrorMsgContains("offset 6 is not a multiple", plans.from_bytes, build_version_2_file(0, 6))
  lu.assertErrorMsgContains("out of range", plans.from_bytes, build_version_2_file(0, 12))
  lu.assertErrorMsgContains(
    "element type 6, which needs a shears newer",
    plans.from_bytes,
    build_version_2_file(6, 8)
  )
end

-- samples/version1_plan.lua wrote the file, which must never be regenerated.
function tests.test_version_1_opcodes_keep_their_semantics()
  local sample, plan = dofile "tests/lua/samples/version1_plan.lua", sh.load "tests/lua/samples/version1.plan"
  local actual, expected = { plan(sample.input) }, { sample.model(sample.input) }
  lu.assertEquals(#actual, #expected)
  for index = 1, #expected - 2 do
    support.assert_close(actual[index], expected[index], 1e-4)
  end
  local uniform, normal = actual[#actual - 1], actual[#actual]
  lu.assertTrue(uniform:min():item() >= 0 and uniform:max():item() < 1 and normal:min():item() < 0)
end

return tests
