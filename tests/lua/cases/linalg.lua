-- Linear algebra.
local sh = require "shears"

return function(make)
  local floats = make.floats

  -- Well-conditioned, with well-separated eigenvalues and singular values.
  local function make_matrix(rows, columns, batch)
    local noise = batch and floats(batch, rows, columns) or floats(rows, columns)
    return noise * 0.2 + sh.eye(rows, columns) * (sh.arange(columns):float() + 2)
  end

  -- These two read one triangle and have a symmetric gradient, which tests/parity compares with PyTorch's.
  local symmetric = { { make_matrix(3, 3), gradient = false }, { make_matrix(2, 2, 2), gradient = false } }

  return {
    solve = { { make_matrix(3, 3), floats(3, 2) }, { make_matrix(2, 2, 2), floats(2, 2, 1) } },
    solve_triangular = {
      { make_matrix(3, 3), floats(3, 2), true },
      { make_matrix(3, 3, 2), floats(2, 3, 1), false, true },
    },
    cholesky = symmetric,
    eigh = symmetric,
    geqrf = { { make_matrix(4, 3), gradient = false }, { make_matrix(2, 3, 2), gradient = false } },
    qr = {
      { make_matrix(4, 3) },
      { make_matrix(2, 3, 2) },
      { make_matrix(3, 3), true },
      { floats(3, 0), true, gradient = false },
    },
    svd = {
      { make_matrix(3, 3) },
      { make_matrix(4, 2), false },
      { make_matrix(2, 3, 2), false },
      { floats(0, 2) },
    },
    matrix_exp = { { floats(3, 3) * 0.5 }, { floats(2, 2, 2) * 0.1 } },
  }
end
