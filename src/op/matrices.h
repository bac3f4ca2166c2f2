/* Shared by the linear algebra operators, whose tensors are batches of matrices in the last two dimensions.
 */
#pragma once

#include "op/compose.h"
#include "op/lapack.h"

static inline int64_t count_rows(const tensor *t) {
  return t->shape.sizes[t->shape.rank - 2];
}

static inline int64_t count_columns(const tensor *t) {
  return t->shape.sizes[t->shape.rank - 1];
}

static inline int64_t get_min_side(const tensor *t) {
  return count_rows(t) < count_columns(t) ? count_rows(t) : count_columns(t);
}

static inline int64_t count_matrices(const tensor *t) {
  return shape_multiply_sizes(t->shape, 0, t->shape.rank - 2);
}

/* ---- Shape rules ---- */

[[nodiscard]] shears_status check_matrices(op_call *call, size_t input, bool square);
[[nodiscard]] shears_status square_matrix_shape(op_call *call); /* the output has the input's shape */

/* Append an output with a matrix, or a vector, for each matrix of the first input. */
[[nodiscard]] shears_status add_matrix_output(op_call *call, int64_t rows, int64_t columns);
[[nodiscard]] shears_status add_vector_output(op_call *call, int64_t size);

/* ---- Forward functions use column-major float64 copies. Creating one also calls blas_prepare. ---- */

tensor *create_lapack_copy(op_scope *scope, const tensor *t);
tensor *create_lapack_zeros(op_scope *scope, const tensor *t); /* in the shape of `t` */
lapack_matrix get_lapack_matrix(const tensor *copy, int64_t index);

/* Sets the diagonal of each matrix to 1. */
void set_unit_diagonal(tensor *copy);

/* ---- Backward functions. As in op/compose.h, these do nothing after a failure. ---- */

tensor *op_tril(op_scope *scope, tensor *t, int64_t diagonal);
tensor *op_triu(op_scope *scope, tensor *t, int64_t diagonal);

/* The solution of a * x = b, for a triangular `a`. */
tensor *op_solve_triangular(op_scope *scope, tensor *a, tensor *b, bool upper, bool unit_diagonal);
