-- Products, reductions, sorting, indexing, concatenation and random numbers.
local sh = require "shears"

return function(make)
  local floats, indices = make.floats, make.indices
  local cases = {
    matmul = {
      { floats(3, 4), floats(4, 2) },
      { floats(4), floats(4) },
      { floats(4), floats(2, 4, 3) },
      { floats(2, 3, 4), floats(4) },
      { floats(2, 1, 2, 3), floats(3, 3, 2) },
      { floats(2, 3, 0), floats(2, 0, 2) },
    },
    linear = {
      { floats(3, 4), floats(2, 4), floats(2) },
      { floats(4), floats(2, 4) },
      { floats(2, 3, 4), floats(2, 4), floats(2) },
    },
    norm = {
      { floats(3, 4) },
      { floats(3, 4), 1, 1 },
      { floats(2, 3, 2), 3, { 1, 3 }, true },
      { sh.tensor { { 1, -3 }, { 2, 0.5 } }, math.huge, 2 },
    },
    argsort = { { floats(3, 4) }, { floats(70, 2), 1, true } },
    argtopk = { { floats(3, 4), 2 }, { floats(70, 2), 60, 1, false } },
    index_select = { { floats(3, 4), 1, indices(3, 5) }, { floats(3, 4), 2, indices(4, 2) } },
    gather = { { floats(3, 4), 2, indices(4, 2, 6) } },
    scatter = {
      { floats(3, 2), 1, sh.tensor({ { 2, 0 }, { 0, 1 } }, { dtype = "int64" }), floats(3, 3) },
      { floats(3, 4), 2, indices(4, 3, 2), 1.5 },
    },
    scatter_add = {
      { floats(3, 4), 2, indices(4, 3, 5), floats(3, 5) },
      { floats(3), 1, indices(3, 5), floats() },
    },
    nonzero = { { make.flags(3, 4) } },
    one_hot = { { indices(4, 2, 3) }, { indices(4, 3), 6 } },
    cat = { { { floats(2, 3), floats(1, 3) } }, { { floats(2, 1), floats(2, 0), floats(2, 3) }, 2 } },
    uniform = { { floats(3, 4), -1, 2, gradient = false } },
    normal = { { floats(3, 4), 1, 2, gradient = false } },
    random = { { indices(2, 3, 4), -3, 9 } },
    randperm = { { 7 } },
    bernoulli = { { make.unit(3, 4), gradient = false } },
    multinomial = { { make.unit(3, 4), 4 }, { make.unit(3), 9, true } },
  }
  for _, name in ipairs { "sum", "mean", "prod", "amax", "amin" } do
    cases[name] =
      { { floats(2, 3) }, { floats(3, 4), 1 }, { floats(2, 3, 2), { 1, -1 }, true }, { floats() } }
  end
  for _, name in ipairs { "argmax", "argmin" } do
    cases[name] = { { floats(3, 4) }, { floats(3, 4), 1, true } }
  end
  for _, name in ipairs { "cumsum", "cumprod" } do
    cases[name] = { { floats(3, 4), 1 }, { sh.tensor { { 2, 0, 3 }, { 0, 1, 0 } }, 2 } }
  end
  for _, name in ipairs { "triu", "tril" } do
    cases[name] = { { floats(3, 4) }, { floats(2, 3, 3), -1 } }
  end
  return cases
end
