-- A file that exceeds a limit is rejected with the limit's name and value, using little memory.
local lu = require "luaunit"
local plan_bytes = require "plan_bytes"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local tests = {}

local function encode_safetensors(header)
  return ("<s8"):pack(header)
end

local function encode_npy(shape, padding)
  local header = ("{'descr': '|u1', 'fortran_order': False, 'shape': (%s)}"):format(shape)
  return "\x93NUMPY\2\0" .. ("<s4"):pack(header .. (" "):rep(padding or 0)) .. "x"
end

local function u32(...)
  return ("<" .. ("I4"):rep(select("#", ...))):pack(...)
end

local function encode_frame_plan(frame_size, ...)
  return plan_bytes.pack_file(u32(1, frame_size, 0, 0, 0, 0, 0) .. plan_bytes.pack_list(...))
end

local function encode_operand(length)
  return plan_bytes.pack_vector(0, 0, length)
end

-- A plan in which `count` convolutions with different strides share one weight.
local function encode_conv_plan(count)
  local steps, pixel = {}, encode_operand(1)
  for stride = 1, count do
    steps[stride] = string.char(12, 2, 11, 2)
      .. pixel
      .. pixel
      .. u32(0, 0, 1, stride, 1, 0, 1, 1, 1, 0, 1, 0, 0)
  end
  local matrix = ("<s4BI4I4f"):pack("w", 0, 1, 1, 2)
  return plan_bytes.pack_file(
    u32(1, 1, 0, 0, 0, 0) .. plan_bytes.pack_list(matrix) .. plan_bytes.pack_list(table.unpack(steps))
  )
end

local OVER_LIMIT_CASES = {
  { "\0\0\x08\9" .. ("\0\0\0\1"):rep(9) .. "x", "at most 8 dimensions" },
  { "\0\0\x08\2" .. ("\255"):rep(8), "the limit is 2^48 elements" },
  { encode_npy(("1,"):rep(9)), "at most 8 dimensions" },
  { encode_npy "99999999999999999999,", "the limit is 2^48 elements" },
  { encode_npy("1,", 1 << 20), "the limit on an npy header is 1048576 bytes" },
  { ("<I8"):pack(100000001) .. "{}", "the limit on a safetensors header is 100000000 bytes" },
  {
    encode_safetensors '{"a":{"dtype":"U8","shape":[1,1,1,1,1,1,1,1,0],"data_offsets":[0,0]}}',
    "at most 8 dimensions",
  },
  { encode_safetensors('{"a":' .. ("["):rep(100000)), "the limit of 100 levels" },
  { encode_safetensors('{"a":[' .. ("[]"):rep(10000000)), "the limit of 10000000 objects and arrays" },
  { plan_bytes.pack_file(u32((1 << 20) + 1, 1)), "the limit of 1048576 rows in a batch" },
  { encode_frame_plan((1 << 30) + 1), "the limit of 1073741824 floats in a frame" },
  { plan_bytes.pack_file(u32(1, 1, (1 << 24) + 1)), "the limit of 16777216 ports" },
  { plan_bytes.pack_file(u32(1, 1, 0, 0, 0, (1 << 30) + 1)), "the limit of 1073741824 constants" },
  { plan_bytes.pack_file(u32(1, 1, 0, 0, 0, 0, (1 << 24) + 1)), "the limit of 16777216 matrices" },
  { plan_bytes.pack_file(u32(1, 1, 0, 0, 0, 0, 0, (1 << 24) + 1)), "the limit of 16777216 instructions" },
  {
    plan_bytes.pack_file(u32(1, 1, 0, 0, 0, 0, 1, 0) .. "\0" .. u32(1, (1 << 30) + 1)),
    "1073741824 rows or columns",
  },
  { encode_frame_plan(1, "\0\2\0\0\0\9" .. u32(0, 1, 1)), "the limit of 8 dimensions" },
  {
    encode_frame_plan(1, "\0\2\0\0" .. encode_operand((1 << 30) + 1)),
    "1073741824 elements in an operand",
  },
  {
    encode_frame_plan(1 << 25, "\18\2\1\0" .. encode_operand(1) .. encode_operand(1 << 25) .. u32(0)),
    "the limit of 16777216 values in a sorted line",
  },
  { encode_conv_plan(257), "the limit of 256 windows and input quantizations for one matrix" },
}

local LOAD_EACH = [[
  local sh = require "shears"
  for _, path in ipairs(arg) do
    print((select(2, pcall(sh.load, path))))
  end]]

-- Loads files in a process with 512 MB of address space, and returns one output line per file. The sanitizers
-- reserve far more, so with them the sandbox's memory limit applies instead.
local function load_with_memory_limit(directory, names)
  directory:write("load.lua", LOAD_EACH)
  local limited = "ulimit -v 500000 && export OPENBLAS_NUM_THREADS=1 && " .. temp_directory.shears
  local command = directory:shell(limited .. " --version").status == 0 and limited .. " run"
    or temp_directory.shears .. " run --sandbox --memory 256M --read ."
  local result = directory:shell(("%s load.lua %s"):format(command, table.concat(names, " ")))
  lu.assertEquals({ result.status, result.errors }, { 0, "" })
  local lines = {}
  for line in result.output:gmatch "[^\n]+" do
    lines[#lines + 1] = line
  end
  return lines
end

function tests.test_exceeded_limit_is_named_in_error()
  local directory <close> = temp_directory.create()
  local names = {}
  for index, case in ipairs(OVER_LIMIT_CASES) do
    names[index] = "file" .. index
    directory:write(names[index], case[1])
  end
  local lines = load_with_memory_limit(directory, names)
  for index, case in ipairs(OVER_LIMIT_CASES) do
    lu.assertStrContains(lines[index], case[2])
  end
end

function tests.test_oversized_header_reports_out_of_memory()
  local directory <close> =
    temp_directory.create { wide = encode_safetensors('{"a":[' .. ("{},"):rep(3000000) .. "{}]}") }
  lu.assertStrContains(load_with_memory_limit(directory, { "wide" })[1], "wide: out of memory")
end

function tests.test_gzip_size_is_checked_before_allocation()
  local directory <close> = temp_directory.create()
  lu.assertEquals(directory:shell("head -c 16777216 /dev/zero | gzip >member").status, 0)
  directory:write("bomb", directory:read("member"):rep(65))
  lu.assertStrContains(
    load_with_memory_limit(directory, { "bomb" })[1],
    "decompressed size, 1073741824 bytes"
  )
end

function tests.test_plan_allocates_session_on_first_run()
  local huge = plan_bytes.pack_file(u32(1 << 20, 1 << 30, 0, 0, 0, 0, 0, 0))
  local directory <close> = temp_directory.create { huge = huge, windows = encode_conv_plan(256) }
  local plan = sh.load(directory:path "huge")
  lu.assertTrue(plan.session_size > 1 << 52)
  plan:reset()
  support.assert_fails("plan: out of memory", plan)
  lu.assertStrContains(sh.load(directory:path "windows"):explain(), "256. convolution w")
end

-- As in a decoder that is unrolled over a growing sequence.
function tests.test_shared_matrix_has_bounded_packed_copies()
  local layer, x = sh.nn.Linear(64, 256, false), sh.rand(1, 100, 64)
  local function model(input)
    local total = 0
    for length = 1, 100 do
      total = total + layer(input:narrow(2, 1, length):tanh()):mean(2)
    end
    return total
  end
  local directory <close> = temp_directory.create()
  sh.save(sh.compile(model, { example = x }), directory:path "a.plan")
  collectgarbage()
  local before = sh.memory()
  local plan = sh.load(directory:path "a.plan")
  lu.assertTrue(sh.memory() - before < 30 * 64 * 256 * 4)
  support.assert_close(plan(x), model(x), 1e-4)
end

-- The plan has 10^13 multiplications in 10,000 instructions.
function tests.test_time_limit_interrupts_plan()
  local square = "\0\2" .. u32(0, 1000, 1000, 1000, 1)
  local product = "\13\3\0\1" .. square:rep(3) .. u32(0)
  local directory <close> = temp_directory.create {
    slow = plan_bytes.pack_file(u32(1, 1000000, 0, 0, 0, 0, 0, 10000) .. product:rep(10000)),
    ["run.lua"] = 'require("shears").load "slow"()',
  }
  lu.assertStrContains(directory:shears("run --sandbox --time 0.5 --read . run.lua").errors, "time limit")
end

return tests
