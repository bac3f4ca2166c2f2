-- An invalid call reports the operator, the expected and actual values and the caller's line, and has no effect.
local lu = require "luaunit"
local sh = require "shears"

local function long(values)
  return sh.tensor(values, { dtype = "int64" })
end

local globals = { sh = sh, F = require("shears.core").ops, long = long, m = sh.ones(2, 3), v = sh.ones(3) }

-- Each call, and a substring of its error message.
local INVALID_CALLS = {
  { "m:sum(3)", "sum: dimension 3 is out of range: expected 1 to 2, or -2 to -1" },
  { "m:sum(0)", "from 1" },
  { "m:sum { 1, -2 }", "sum: expected distinct dimensions, got 1 twice" },
  { "m:sum { keepdims = true }", "keepdim" },
  { "m:var(0)", "var: dim: expected a position counted from 1" },
  { "m:std { corection = 0 }", "correction" },
  { "m:long():mean()", "mean: input: expected a float tensor, got int64" },
  { "sh.zeros(0):max()", "expected at least one element to compare, got shape [0]" },
  { "sh.zeros(2, 0):argmin(2)", "argmin: expected at least one element to compare, got shape [2, 0]" },
  { "m:topk(4)", "topk: k: expected 0 to 3, got 4" },
  { "m:kthvalue(0)", "kthvalue: k: expected 1 to 3, got 0" },
  { "m:quantile(1.5)", "quantile: q: expected a number or a vector of numbers from 0 to 1" },
  { "m:matmul(m)", "matmul: cannot multiply [2, 3] by [2, 3]: the inner sizes 3 and 2 differ" },
  { "sh.ones(2, 1, 3):matmul(sh.ones(3, 3, 1))", "the batch sizes do not broadcast together" },
  {
    "sh.ones(1):expand(1 << 31):matmul(sh.ones(1):expand(1 << 31))",
    "the limit is 2147483647 per dimension",
  },
  { "m:mm(v)", "mm: mat2: expected rank 2, got shape [3]" },
  { "F.linear(m, m:t())", "linear: expected an input whose last size is 2, got shape [2, 3]" },
  { "F.linear(m, m, v)", "linear: bias: expected the shape [2], got [3]" },
  { "sh.einsum('ij,jk', m, m)", "einsum: 'j' has the sizes 3 and 2" },
  { "sh.einsum('ij->k', m)", "einsum: expected distinct labels of the operands after '->', got 'k'" },
  { "sh.einsum('ijk', m)", "einsum: the term 'ijk' does not fit an operand of shape [2, 3]" },
  { "sh.cat {}", "cat: " },
  {
    "sh.cat { m, m:t() }",
    "cat: expected shapes that differ in dimension 1 only, got [2, 3] first and [3, 2]",
  },
  { "sh.stack { m, v }", "stack: expected tensors of one shape, got [2, 3] first and [3] for tensor 2" },
  { "v:split { 1, 1 }", "split: expected lengths that add up to 3, got [1, 1]" },
  { "sh.linalg.eigh(v)", "eigh: A: expected a square matrix or a batch of them" },
  { "sh.QuantizedTensor.quantize(v, 1, 0, 2)", "axis: expected a dimension of a float32 tensor" },
  { "v:split(0)", "split: split_size: expected 1 or more, got 0" },
  { "v:tile(-1)", "tile: expected counts of 0 or more, got [-1]" },
  { "v:triu()", "triu: expected at least 2 dimensions, got shape [3]" },
  { "v:index_select(1, long { 3 })", "index 3 is out of range for size 3 (indices in tensors count from 0)" },
  { "v:gather(1, long { -1 })", "gather: index -1 is out of range for size 3" },
  { "v:gather(1, v)", "gather: index: expected an integer tensor, got float32" },
  { "m:gather(1, long { 0 })", "gather: expected an index that has the rank of input" },
  { "v:scatter_(1, long { 0, 3 }, 5)", "index 3 is out of range for size 3" },
  { "v:index_add_(1, long { 0 }, v)", "index_add: source: expected the shape [1], got [3]" },
  { "v:lerp_(m, 0.5)", "lerp_: the result has shape [2, 3], which does not fit the tensor's [3]" },
  { "v:masked_select(v)", "masked_select: mask: expected a bool tensor, got float32" },
  { "F.one_hot(long { 4 }, 4)", "one_hot: index 4 is out of range for size 4" },
  { "long({ -1 }):bincount()", "bincount: input: expected values of 0 or more, got -1" },
  { "v:uniform_(1, 0)", "expected finite bounds with from <= to, got 1 and 0" },
  { "v:normal_(0, -1)", "std: expected 0 or more, got -1" },
  { "v:bernoulli_(2)", "expected probabilities from 0 to 1, got 2" },
  { "v:multinomial(4)", "multinomial: expected at least 4 positive weights in each row, got 3" },
  { "sh.randint(300, { 2 }, { dtype = 'uint8' })", "299 does not fit uint8" },
  { "sh.randn(2, { dtype = 'int64' })", "randn: dtype: expected a float type, got int64" },
  { "sh.rand(-1)", "expected sizes of 0 or more, got [-1]" },
}

local tests = {}

for index, case in ipairs(INVALID_CALLS) do
  tests[("test_%02d_%s"):format(index, case[1]:gsub("%W+", "_"))] = function()
    local succeeded, message = pcall(assert(load("local _ = " .. case[1], "=recipe", "t", globals)))
    lu.assertFalse(succeeded, case[1])
    lu.assertStrMatches(message, "recipe:1: .*")
    lu.assertStrContains(message, case[2])
    lu.assertEquals({ globals.m:tolist(), globals.v:tolist() }, { { { 1, 1, 1 }, { 1, 1, 1 } }, { 1, 1, 1 } })
  end
end

return tests
