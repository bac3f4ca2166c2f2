/* Eigenvalues of symmetric matrices, and singular values. */
#include "op/matrices.h"

/* Returns vector `index` of a dense float64 batch of vectors. */
static double *get_vector(const tensor *t, int64_t index) {
  return (double *)tensor_data(t) + index * t->shape.sizes[t->shape.rank - 1];
}

/* Reshapes each vector to a one-row matrix. */
static tensor *to_row(op_scope *scope, tensor *t) {
  if (!t)
    return nullptr;
  shape s = t->shape;
  s.sizes[s.rank] = s.sizes[s.rank - 1];
  s.sizes[s.rank - 1] = 1;
  s.rank++;
  return op_reshape(scope, t, s);
}

/* Returns 0 where `divisor` is 0: the vectors of a repeated value are not unique, and get no gradient. */
static tensor *divide_or_zero(op_scope *scope, tensor *dividend, tensor *divisor) {
  tensor *zero = op_number(scope, 0);
  return op_where(scope, op_binary(scope, "eq", divisor, zero), zero, op_div(scope, dividend, divisor));
}

/* Returns (V^T * grad - grad^T * V) / (values[j] - values[i]), for the orthonormal columns V of `vectors`. */
static tensor *compute_rotation(op_scope *scope, tensor *vectors, tensor *grad, tensor *values_row) {
  tensor *projection = op_matmul(scope, op_transpose(scope, vectors), grad);
  return divide_or_zero(scope, op_sub(scope, projection, op_transpose(scope, projection)),
                        op_sub(scope, values_row, op_transpose(scope, values_row)));
}

static shears_status eigh_shape(op_call *call) {
  TRY(check_matrices(call, 0, true));
  TRY(add_vector_output(call, count_rows(call->inputs[0])));
  return op_same_shape(call);
}

static void eigh_forward(op_call *call) {
  const tensor *a = create_lapack_copy(call->scope, call->inputs[0]);
  const tensor *values = op_empty(call->scope, SHEARS_FLOAT64, call->outputs[0]->shape);
  for (int64_t i = 0; call->scope->status == SHEARS_OK && i < count_matrices(a); i++)
    op_check(call->scope, lapack_eigh(call->ctx, get_lapack_matrix(a, i), get_vector(values, i)));
  op_copy(call->scope, call->outputs[0], values);
  op_copy(call->scope, call->outputs[1], a);
}

static void eigh_backward(op_gradient *g) {
  op_scope *scope = g->scope;
  tensor *vectors = g->call->outputs[1];
  tensor *rotation = compute_rotation(scope, vectors, g->grads[1], to_row(scope, g->call->outputs[0]));
  tensor *left = op_add(scope, op_mul(scope, vectors, to_row(scope, g->grads[0])),
                        op_matmul(scope, vectors, op_scale(scope, rotation, 0.5)));
  g->results[0] = op_matmul(scope, left, op_transpose(scope, vectors));
}

static shears_status svd_shape(op_call *call) {
  TRY(check_matrices(call, 0, false));
  const tensor *a = call->inputs[0];
  bool full = call->attributes[0].integer;
  TRY(add_matrix_output(call, count_rows(a), full ? count_rows(a) : get_min_side(a)));
  TRY(add_vector_output(call, get_min_side(a)));
  return add_matrix_output(call, full ? count_columns(a) : get_min_side(a), count_columns(a));
}

static void svd_forward(op_call *call) {
  const tensor *a = create_lapack_copy(call->scope, call->inputs[0]);
  tensor *u = create_lapack_zeros(call->scope, call->outputs[0]);
  const tensor *values = op_empty(call->scope, SHEARS_FLOAT64, call->outputs[1]->shape);
  tensor *vh = create_lapack_zeros(call->scope, call->outputs[2]);
  if (vh && tensor_count(a) == 0) {
    set_unit_diagonal(u);
    set_unit_diagonal(vh);
  }
  for (int64_t i = 0; call->scope->status == SHEARS_OK && tensor_count(a) > 0 && i < count_matrices(a); i++)
    op_check(call->scope, lapack_svd(call->ctx, get_lapack_matrix(a, i), get_lapack_matrix(u, i),
                                     get_vector(values, i), get_lapack_matrix(vh, i)));
  op_copy(call->scope, call->outputs[0], u);
  op_copy(call->scope, call->outputs[1], values);
  op_copy(call->scope, call->outputs[2], vh);
}

/* The contribution of one side's singular vectors to the input's gradient, before the product with the other
 * side's: a rotation within their span, plus a component orthogonal to it on the longer side. */
static tensor *compute_side_grad(op_scope *scope, tensor *vectors, tensor *grad, tensor *values_row) {
  tensor *rotation = compute_rotation(scope, vectors, grad, op_mul(scope, values_row, values_row));
  tensor *result = op_mul(scope, op_matmul(scope, vectors, rotation), values_row);
  if (!result || count_rows(vectors) == count_columns(vectors))
    return result;
  tensor *projection = op_matmul(scope, vectors, op_matmul(scope, op_transpose(scope, vectors), grad));
  return op_add(scope, result, divide_or_zero(scope, op_sub(scope, grad, projection), values_row));
}

/* The vectors that complete a basis are arbitrary, and their gradients are ignored. */
static void svd_backward(op_gradient *g) {
  op_scope *scope = g->scope;
  tensor *const *outputs = g->call->outputs;
  int64_t count = get_min_side(g->call->inputs[0]);
  tensor *values = to_row(scope, outputs[1]);
  tensor *u = op_narrow(scope, outputs[0], -1, 0, count);
  tensor *vh = op_narrow(scope, outputs[2], -2, 0, count);
  tensor *left = compute_side_grad(scope, u, op_narrow(scope, g->grads[0], -1, 0, count), values);
  left = op_add(scope, left, op_mul(scope, u, to_row(scope, g->grads[1])));
  tensor *right = compute_side_grad(scope, op_transpose(scope, vh),
                                    op_transpose(scope, op_narrow(scope, g->grads[2], -2, 0, count)), values);
  g->results[0] = op_add(scope, op_matmul(scope, left, vh), op_matmul(scope, u, op_transpose(scope, right)));
}

const op_def eigh_svd_defs[] = {
    {.name = "eigh",
     .summary = "The eigenvalues and eigenvectors of a symmetric matrix, given its lower triangle.",
     .parameters = {OP_REQUIRED("A", PARAMETER_FLOATS)},
     .flags = OP_SAVES_OUTPUT | OP_FLOAT64,
     .extra_output_count = 1,
     .shape = eigh_shape,
     .forward = eigh_forward,
     .backward = eigh_backward},
    {.name = "svd",
     .summary = "The singular value decomposition.",
     .parameters = {OP_REQUIRED("A", PARAMETER_FLOATS), OP_DEFAULT("full_matrices", PARAMETER_FLAG, 1)},
     .flags = OP_SAVES_OUTPUT | OP_FLOAT64,
     .extra_output_count = 2,
     .shape = svd_shape,
     .forward = svd_forward,
     .backward = svd_backward},
    {},
};
