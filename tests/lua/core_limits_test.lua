-- The limits on tensors and modules: a call within a limit succeeds, and the error beyond it states the limit.
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local assert_fails, assert_same = support.assert_fails, support.assert_same
local tests = {}

local PRELUDE = [[
local sh = require "shears"
local function nest_modules(depth)
  local model = sh.nn.Identity()
  for _ = 2, depth do
    model = sh.nn.Sequential { model }
  end
  return model
end
local Wrapper = sh.Tensor:extend "Wrapper"
function Wrapper:init(inner) self.inner = inner end
function Wrapper:tensor_flatten() return { "inner" } end
function Wrapper.tensor_unflatten(parts) return Wrapper(parts.inner) end
function Wrapper:dense() return self.inner end
local function wrap_tensor(depth)
  return depth == 0 and sh.ones(1) or Wrapper(wrap_tensor(depth - 1))
end
local function chain_links(count)
  local layer = sh.nn.Linear(1, 1)
  for _ = 1, count do
    sh.parametrize.register_parametrization(layer, "weight", sh.nn.Identity(), { unsafe = true })
  end
  return layer
end
local function expand_ones(...) return sh.ones(1):expand(...) end
]]

local WITHIN_LIMITS = {
  "sh.zeros(1, 1, 1, 1, 1, 1, 1, 1)",
  "sh.tensor { { { { { { { { 1 } } } } } } } }",
  "expand_ones(1 << 24, 1 << 24)",
  "nest_modules(1000)(sh.ones(1))",
  "nest_modules(1000):eval():state_dict()",
  "tostring(nest_modules(1000))",
  "wrap_tensor(64):clone() + 1",
  "chain_links(256).weight",
}

local BEYOND_LIMITS = {
  { "sh.zeros(1, 1, 1, 1, 1, 1, 1, 1, 1)", "at most 8 dimensions" },
  { "sh.zeros(1, 1, 1, 1, 1, 1, 1, 1):unsqueeze(1)", "at most 8 dimensions" },
  { "sh.tensor { { { { { { { { { 1 } } } } } } } } }", "at most 8 levels of arrays" },
  { "(function(t) t[1] = t; return sh.tensor(t) end) {}", "at most 8 levels of arrays" },
  { "sh.zeros(1 << 24, 1 << 24, 2)", "the limit is 2^48 elements" },
  { "expand_ones(1 << 29):tolist()", "the limit is 2^28 entries" },
  { "expand_ones(1, 1 << 31):matmul(expand_ones(1 << 31, 1))", "the limit is 2147483647 per dimension" },
  { "sh.linalg.svd(sh.ones(1 << 15, 1))", "the limit is 268435456 elements" },
  { "sh.linalg.qr(expand_ones(1, (1 << 24) + 1))", "the limit is 16777216 per dimension" },
  { "nest_modules(1001)(sh.ones(1))", "at most 1000 levels of modules" },
  { "nest_modules(1001):parameters()", "at most 1000 levels of modules" },
  { "tostring(nest_modules(1001))", "at most 1000 levels of modules" },
  { "(function(m) m:append(m); return m(1) end)(nest_modules(2))", "at most 1000 levels of modules" },
  { "wrap_tensor(65):clone()", "at most 64 levels of nesting" },
  { "wrap_tensor(65) + 1", "at most 64 levels of nesting" },
  { "chain_links(257)", "at most 256 links in a chain" },
}

-- A sanitizer reserves terabytes of address space, so it cannot start under such a limit.
local function run_limited(directory, kibibytes, script)
  directory:write("script.lua", script)
  local command = ("ulimit -v %d && OPENBLAS_NUM_THREADS=1 exec %s "):format(kibibytes, temp_directory.shears)
  return directory:shell(command .. "--version").status == 0 and directory:shell(command .. "run script.lua")
    or nil
end

function tests.test_calls_within_limits_succeed()
  for _, source in ipairs(WITHIN_LIMITS) do
    lu.assertNotNil(assert(load(PRELUDE .. "return " .. source, "=case.lua"))(), source)
  end
end

function tests.test_calls_beyond_limits_report_limit()
  for _, case in ipairs(BEYOND_LIMITS) do
    assert_fails(case[2], assert(load(PRELUDE .. "return " .. case[1], "=case.lua")))
  end
end

function tests.test_calls_beyond_limits_fail_before_allocating()
  local directory <close> = temp_directory.create()
  local lines = { PRELUDE }
  for i, case in ipairs(BEYOND_LIMITS) do
    lines[i + 1] = ("print(pcall(function() return %s end))"):format(case[1])
  end
  local result = run_limited(directory, 300000, table.concat(lines, "\n"))
  if not result then
    return
  end
  local next_line = result.output:gmatch "[^\n]+"
  for _, case in ipairs(BEYOND_LIMITS) do
    lu.assertStrContains(next_line(), case[2])
  end
end

-- OpenBLAS itself would retry mapping its buffer forever.
function tests.test_openblas_buffer_without_address_space_raises()
  local directory <close> = temp_directory.create()
  local result = run_limited(
    directory,
    300000,
    [[
    local sh = require "shears"
    local x, allocations = sh.eye(200), {}
    while pcall(function() allocations[#allocations + 1] = sh.zeros(1 << 23) end) do end
    allocations[#allocations] = nil
    print(pcall(sh.matmul, x, x))
    print(pcall(sh.linalg.inv, x))
    allocations = {}
    sh.ones(1, 1):matmul(sh.ones(1, 1))
    while pcall(function() allocations[#allocations + 1] = sh.zeros(1 << 23) end) do end
    allocations[#allocations] = nil
    print(x:matmul(x):sum():item(), sh.linalg.inv(x):sum():item())
  ]]
  )
  if result then
    lu.assertEquals(select(2, result.output:gsub("OpenBLAS needs 128 MiB of address space", "")), 2)
    lu.assertStrContains(result.output, "200.0\t200.0")
  end
end

function tests.test_sandbox_bounds_work_per_operator()
  local directory <close> = temp_directory.create {
    ["factor.lua"] = 'require("shears").linalg.svd(require("shears").zeros(2049, 2049))',
    ["pool.lua"] = 'local sh = require "shears"; sh.nn.functional.max_pool2d(sh.zeros(1, 2000, 2000), 1000, 1)',
  }
  lu.assertStrContains(directory:shears("run --sandbox factor.lua").errors, "a 2048 x 2048 matrix")
  lu.assertStrContains(directory:shears("run --sandbox --time 0.2 pool.lua").errors, "time")
end

function tests.test_backward_handles_and_frees_deep_graph()
  local x = sh.ones(1):requires_grad_()
  collectgarbage()
  local before = sh.memory()
  local function run_backward()
    local y = x
    for _ = 1, 100000 do
      y = -y
    end
    y:backward()
  end
  run_backward()
  assert_same(x.grad, { 1 })
  x.grad = nil
  collectgarbage()
  lu.assertTrue(sh.memory() <= before)
end

return tests
