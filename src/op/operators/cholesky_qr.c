/* Factorizations with a triangular factor: Cholesky and QR. */
#include <string.h>

#include "op/matrices.h"

static void cholesky_forward(op_call *call) {
  tensor *a = create_lapack_copy(call->scope, call->inputs[0]);
  for (int64_t i = 0; call->scope->status == SHEARS_OK && i < count_matrices(a); i++)
    op_check(call->scope, lapack_cholesky(call->ctx, get_lapack_matrix(a, i)));
  op_copy(call->scope, call->outputs[0], op_tril(call->scope, a, 0));
}

/* L^-T * S * L^-1 / 2, where the symmetric S has the lower triangle of L^T * grad. The input is treated as
 * symmetric, so its gradient is symmetric too. */
static void cholesky_backward(op_gradient *g) {
  op_scope *scope = g->scope;
  tensor *upper = op_transpose(scope, g->call->outputs[0]);
  tensor *product = op_matmul(scope, upper, g->grads[0]);
  tensor *symmetric =
      op_add(scope, op_tril(scope, product, 0), op_transpose(scope, op_tril(scope, product, -1)));
  tensor *left_solved = op_solve_triangular(scope, upper, op_scale(scope, symmetric, 0.5), true, false);
  g->results[0] = op_solve_triangular(scope, upper, op_transpose(scope, left_solved), true, false);
}

/* Returns a LAPACK copy of the input with R above the reflectors, and sets `*tau` to their factors. */
static tensor *compute_reflectors(op_call *call, tensor **tau) {
  op_scope *scope = call->scope;
  const tensor *input = call->inputs[0];
  int64_t count = get_min_side(input);
  tensor *a = create_lapack_copy(scope, input);
  *tau = op_empty(scope, SHEARS_FLOAT64, SHAPE(count_matrices(input), count));
  for (int64_t i = 0; scope->status == SHEARS_OK && count > 0 && i < count_matrices(a); i++)
    op_check(scope,
             lapack_geqrf(call->ctx, get_lapack_matrix(a, i), (double *)tensor_data(*tau) + i * count));
  return a;
}

static shears_status geqrf_shape(op_call *call) {
  TRY(check_matrices(call, 0, false));
  TRY(op_same_shape(call));
  return add_vector_output(call, get_min_side(call->inputs[0]));
}

static void geqrf_forward(op_call *call) {
  tensor *tau = nullptr;
  const tensor *a = compute_reflectors(call, &tau);
  op_copy(call->scope, call->outputs[0], a);
  op_copy(call->scope, call->outputs[1], op_reshape(call->scope, tau, call->outputs[1]->shape));
}

static shears_status qr_shape(op_call *call) {
  TRY(check_matrices(call, 0, false));
  const tensor *a = call->inputs[0];
  int64_t inner = call->attributes[0].integer ? count_rows(a) : get_min_side(a);
  TRY(add_matrix_output(call, count_rows(a), inner));
  return add_matrix_output(call, inner, count_columns(a));
}

static void qr_forward(op_call *call) {
  tensor *tau = nullptr;
  tensor *a = compute_reflectors(call, &tau);
  const tensor *q = create_lapack_zeros(call->scope, call->outputs[0]);
  int64_t count = get_min_side(call->inputs[0]);
  for (int64_t i = 0; call->scope->status == SHEARS_OK && i < count_matrices(q); i++) {
    lapack_matrix product = get_lapack_matrix(q, i);
    memcpy(product.data, get_lapack_matrix(a, i).data, (size_t)(product.rows * count) * sizeof(double));
    op_check(call->scope,
             lapack_orgqr(call->ctx, product, (int)count, (double *)tensor_data(tau) + i * count));
  }
  const tensor *r = op_triu(call->scope, op_narrow(call->scope, a, -2, 0, count_rows(call->outputs[1])), 0);
  op_copy(call->scope, call->outputs[0], q);
  op_copy(call->scope, call->outputs[1], r);
}

/* Q * grad_R, and for the leading columns, which determine Q, also (grad_Q - Q * Q^T * grad_Q + Q * T) *
 * R^-T. T is the lower triangle of M - M^T, where M = Q^T * grad_Q - grad_R * R^T. */
static void qr_backward(op_gradient *g) {
  op_scope *scope = g->scope;
  tensor *q = g->call->outputs[0];
  tensor *r = g->call->outputs[1];
  int64_t count = count_rows(r);
  if (count > count_columns(r)) {
    op_check(scope, FAIL(scope->ctx, SHEARS_ERROR_UNSUPPORTED,
                         "the complete qr of a tall matrix has no gradient: use the mode \"reduced\""));
    return;
  }
  tensor *projection = op_matmul(scope, op_transpose(scope, q), g->grads[0]);
  tensor *skew = op_sub(scope, projection, op_matmul(scope, g->grads[1], op_transpose(scope, r)));
  skew = op_tril(scope, op_sub(scope, skew, op_transpose(scope, skew)), -1);
  tensor *q_term = op_add(scope, g->grads[0], op_matmul(scope, q, op_sub(scope, skew, projection)));
  tensor *square = op_narrow(scope, r, -1, 0, count);
  q_term = op_transpose(scope, op_solve_triangular(scope, square, op_transpose(scope, q_term), true, false));

  g->results[0] = op_matmul(scope, q, g->grads[1]);
  const tensor *leading = op_narrow(scope, g->results[0], -1, 0, count);
  if (leading)
    tensor_accumulate(leading, q_term);
}

const op_def cholesky_qr_defs[] = {
    {.name = "cholesky",
     .summary = "The lower Cholesky factor of a symmetric, positive definite matrix.",
     .parameters = {OP_REQUIRED("A", PARAMETER_FLOATS)},
     .flags = OP_SAVES_OUTPUT | OP_FLOAT64,
     .shape = square_matrix_shape,
     .forward = cholesky_forward,
     .backward = cholesky_backward},
    {.name = "geqrf",
     .summary = "A QR decomposition as R over Householder reflectors, and their factors.",
     .parameters = {OP_REQUIRED("input", PARAMETER_FLOATS)},
     .flags = OP_PUBLIC | OP_FLOAT64,
     .extra_output_count = 1,
     .shape = geqrf_shape,
     .forward = geqrf_forward},
    {.name = "qr",
     .summary = "A matrix with orthonormal columns and an upper triangular one, whose product is the input.",
     .parameters = {OP_REQUIRED("A", PARAMETER_FLOATS), OP_OPTIONAL("complete", PARAMETER_FLAG)},
     .flags = OP_SAVES_OUTPUT | OP_FLOAT64,
     .extra_output_count = 1,
     .shape = qr_shape,
     .forward = qr_forward,
     .backward = qr_backward},
    {},
};
