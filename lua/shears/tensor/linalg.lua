-- `sh.linalg`: differentiable linear algebra. Every function takes a matrix or a batch of matrices.
local arrays = require "shears.base.arrays"
local composite_helpers = require "shears.tensor.composite_helpers"
local fail = require("shears.base.errors").fail
local ops = require("shears.core").ops
local tensor = require "shears.tensor"

local define, eye = composite_helpers.define, tensor.functions.eye

local A, B, LEFT = { "A", "tensor" }, { "B", "tensor" }, { "left", "boolean", true }
local UPLO = { "UPLO", { "L", "U" }, "L" }

local linalg = { matrix_exp = ops.matrix_exp }

---@param name string
---@param parameter string
---@param matrix shears.Tensor
---@param is_square boolean?
---@return integer rows, integer columns
local function check_matrices(name, parameter, matrix, is_square)
  composite_helpers.check_float(name .. ": " .. parameter, matrix)
  local shape = matrix.shape
  local rows, columns = shape[-2], shape[-1]
  if #shape < 2 or (is_square and rows ~= columns) then
    local kind = is_square and "square matrix" or "matrix"
    fail("%s: %s: expected a %s or a batch of them, got shape %s", name, parameter, kind, shape)
  end
  return rows, columns
end

---@param input shears.Tensor
---@param count integer
---@return integer[] shape
local function drop_last_dims(input, count)
  return { table.unpack(input.shape, 1, input:dim() - count) }
end

---Broadcasts the batch dimensions of `a` and `b`.
---@param name string
---@param a shears.Tensor
---@param b shears.Tensor
---@return shears.Tensor, shears.Tensor
local function broadcast_batches(name, a, b)
  local a_batch, b_batch = drop_last_dims(a, 2), drop_last_dims(b, 2)
  if arrays.equal(a_batch, b_batch) then
    return a, b
  end
  local scalar = ops.full({}, 0)
  local shape =
    composite_helpers.broadcast_shape(name .. ": batch sizes", scalar:expand(a_batch), scalar:expand(b_batch))
  local rank = #shape + 2
  shape[rank - 1], shape[rank] = a:size(-2), a:size(-1)
  a = a:expand(shape)
  shape[rank - 1], shape[rank] = b:size(-2), b:size(-1)
  return a, b:expand(shape)
end

---Validates A X = B, or X A = B if `left` is false, and returns the operands of the first form.
---@param name string
---@param a shears.Tensor
---@param b shears.Tensor
---@param left boolean
---@return shears.Tensor, shears.Tensor
local function to_left_system(name, a, b, left)
  local size = check_matrices(name, "A", a, true)
  local rows, columns = check_matrices(name, "B", b)
  if (left and rows or columns) ~= size then
    fail("%s: B: expected %d %s, got shape %s", name, size, left and "rows" or "columns", b.shape)
  end
  return broadcast_batches(name, left and a or a.mT, left and b or b.mT)
end

---The X for which A X = B, or X A = B if `left` is false. B may be a vector, or one vector for each matrix.
---@type fun(A: shears.Tensor, B: shears.Tensor, options?: {left: boolean}): shears.Tensor
linalg.solve = define("solve", { A, B, LEFT }, function(a, b, left)
  local is_vector = b:dim() == 1 or arrays.equal(b.shape, drop_last_dims(a, 1))
  if is_vector and left and b:dim() > 0 then
    return ops.solve(to_left_system("solve", a, b:unsqueeze(-1), true)):squeeze(-1)
  end
  local x = ops.solve(to_left_system("solve", a, b, left))
  return left and x or x.mT
end)

local TRIANGULAR = { A, B, { "upper", "boolean" }, LEFT, { "unitriangular", "boolean", false } }

---The same for a triangular A, whose other triangle is not read; nor is its diagonal, if `unitriangular`.
---@type fun(A: shears.Tensor, B: shears.Tensor, options: table): shears.Tensor
linalg.solve_triangular = define("solve_triangular", TRIANGULAR, function(a, b, upper, left, unitriangular)
  a, b = to_left_system("solve_triangular", a, b, left)
  local x = ops.solve_triangular(a, b, upper == left, unitriangular)
  return left and x or x.mT
end)

---The inverse. A singular matrix is an error.
---@type fun(A: shears.Tensor): shears.Tensor
linalg.inv = define("inv", { A }, function(a)
  return ops.solve(a, eye((check_matrices("inv", "A", a, true))):expand(a.shape))
end)

---The lower triangular L with A = L L^T, or its transpose if `upper`. Only that triangle of A is read.
---@type fun(A: shears.Tensor, options?: {upper: boolean}): shears.Tensor
linalg.cholesky = define("cholesky", { A, { "upper", "boolean", false } }, function(a, upper)
  check_matrices("cholesky", "A", a, true)
  return upper and ops.cholesky(a.mT).mT or ops.cholesky(a)
end)

---Q with orthonormal columns and an upper triangular R, whose product is A. In mode "r", Q is empty.
---@type fun(A: shears.Tensor, mode?: "reduced"|"complete"|"r"): shears.Tensor, shears.Tensor
linalg.qr = define("qr", { A, { "mode", { "reduced", "complete", "r" }, "reduced" } }, function(a, mode)
  local q, r = ops.qr(a, mode == "complete")
  return mode == "r" and ops.full(0, 0.0) or q, r
end)

---The first columns of the product of the reflections I - tau v v^T. Each v is 1 on A's diagonal, and under it
---the same as A's column.
---@type fun(A: shears.Tensor, tau: shears.Tensor): shears.Tensor
linalg.householder_product = define("householder_product", { A, { "tau", "tensor" } }, function(a, tau)
  local rows, columns = check_matrices("householder_product", "A", a)
  composite_helpers.check_float("householder_product: tau", tau)
  local has_same_batch = tau:dim() > 0 and arrays.equal(drop_last_dims(tau, 1), drop_last_dims(a, 2))
  if rows < columns then
    fail("householder_product: A: expected no more columns than rows, got shape %s", a.shape)
  elseif not has_same_batch or tau:size(-1) > columns then
    local message =
      "householder_product: tau: expected at most %d factors for each matrix of %s, got shape %s"
    fail(message, columns, a.shape, tau.shape)
  end
  -- The compact WY form of the product is I - V T V^T, where T = (I + tau * triu(V^T V, 1))^-1 tau.
  local count, factors = tau:size(-1), tau:unsqueeze(-1)
  local v = a:narrow(-1, 1, count):tril(-1) + eye(rows, count)
  local gram = factors * v.mT:matmul(v)
  local weights = ops.solve_triangular(gram, factors * v:narrow(-2, 1, columns).mT, true, true)
  return eye(rows, columns) - v:matmul(weights)
end)

---The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns. One triangle is read.
---@type fun(A: shears.Tensor, UPLO?: "L"|"U"): shears.Tensor, shears.Tensor
linalg.eigh = define("eigh", { A, UPLO }, function(a, triangle)
  check_matrices("eigh", "A", a, true)
  return ops.eigh(triangle == "U" and a.mT or a)
end)

---Only the eigenvalues.
---@type fun(A: shears.Tensor, UPLO?: "L"|"U"): shears.Tensor
linalg.eigvalsh = define("eigvalsh", { A, UPLO }, function(a, triangle)
  check_matrices("eigvalsh", "A", a, true)
  return (linalg.eigh(a, triangle))
end)

---U, the descending singular values S, and Vh, with A = U diag(S) Vh.
---@type fun(A: shears.Tensor, full_matrices?: boolean): shears.Tensor, shears.Tensor, shears.Tensor
linalg.svd = ops.svd

---Only the singular values.
---@type fun(A: shears.Tensor): shears.Tensor
linalg.svdvals = define("svdvals", { A }, function(a)
  check_matrices("svdvals", "A", a)
  local _, values = ops.svd(a, false)
  return values
end)

return linalg
