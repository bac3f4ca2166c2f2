-- The behavior of OpenBLAS that shears depends on, at sizes that cover each of its code paths.
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local tests = {}

-- The output is uninitialized, so with `beta = 0` OpenBLAS must not read it.
function tests.test_matmul_ignores_uninitialized_output()
  for _, size in ipairs { 1, 2, 7, 33, 130 } do
    local ones = sh.ones(size, size)
    for _, left in ipairs { ones, ones:t(), ones:narrow(1, 1, 1) } do
      for _ = 1, 8 do
        sh.full({ #left, size }, 0 / 0) -- the allocator is likely to reuse these blocks
      end
      collectgarbage()
      lu.assertTrue(left:matmul(ones):eq(size):all():item())
    end
  end
end

function tests.test_matmul_of_empty_operands_returns_zeros()
  support.assert_same(sh.ones(2, 0):matmul(sh.ones(0, 3)), sh.zeros(2, 3))
  support.assert_same(sh.ones(0, 2):matmul(sh.ones(2, 3)), sh.zeros(0, 3))
end

-- OpenBLAS prints a message for an invalid argument, and LAPACK's iterations may not terminate on NaN.
function tests.test_linalg_on_degenerate_matrices_neither_prints_nor_hangs()
  local directory <close> = temp_directory.create {
    ["script.lua"] = [[
      local sh = require "shears"
      local linalg = sh.linalg
      local functions = { linalg.inv, linalg.cholesky, linalg.qr, sh.geqrf, linalg.eigh, linalg.svd, sh.matrix_exp,
        function(a) return linalg.qr(a, "complete") end,
        function(a) return linalg.solve_triangular(a, a, { upper = true }) end }
      for _, shape in ipairs { { 0, 0 }, { 0, 3 }, { 3, 0 }, { 1, 1 }, { 1, 5 }, { 5, 1 }, { 3, 3 }, { 70, 70 } } do
        for _, value in ipairs { 0, 1e-45, 3e38, math.huge, 0 / 0 } do
          for _, a in ipairs { sh.full(shape, value), sh.randn(shape):masked_fill(sh.rand(shape):lt(0.1), value) } do
            for _, decompose in ipairs(functions) do
              pcall(decompose, a)
            end
          end
        end
      end
      print(pcall(linalg.svd, sh.full({ 3, 3 }, 0 / 0)))
    ]],
  }
  local result = directory:shears "run script.lua"
  lu.assertEquals(result.errors, "")
  lu.assertStrMatches(result.output, "false\tscript.lua:%d+: svd: expected finite elements, got NaN\n")
end

return tests
