#include "op/matrices.h"

#include "op/blas.h"

static shears_status check_size(op_call *call, int64_t rows, int64_t columns) {
  if (rows > 0 && columns > LAPACK_MAX_ELEMENTS / rows)
    return FAIL(call->ctx, SHEARS_ERROR_UNSUPPORTED,
                "a matrix of shape %s is too large: the limit is %d elements",
                shape_format(SHAPE(rows, columns)).text, LAPACK_MAX_ELEMENTS);
  if (rows * columns > 0 && (rows > LAPACK_MAX_SIDE || columns > LAPACK_MAX_SIDE))
    return FAIL(call->ctx, SHEARS_ERROR_UNSUPPORTED,
                "a matrix of shape %s is too large: the limit is %d per dimension",
                shape_format(SHAPE(rows, columns)).text, LAPACK_MAX_SIDE);
  return SHEARS_OK;
}

shears_status check_matrices(op_call *call, size_t input, bool square) {
  const tensor *t = call->inputs[input];
  if (t->shape.rank < 2 || (square && count_rows(t) != count_columns(t)))
    return OP_FAIL(call, "%s: expected a %smatrix or a batch of them, got shape %s",
                   op_get_input_name(call, input), square ? "square " : "", shape_format(t->shape).text);
  /* LAPACK cannot be interrupted. */
  if (call->ctx->sandboxed && (double)tensor_count(t) * (double)get_min_side(t) > 0x1p33)
    return OP_FAIL(call, "the sandbox's time limit allows the work of a 2048 x 2048 matrix, got shape %s",
                   shape_format(t->shape).text);
  return check_size(call, count_rows(t), count_columns(t));
}

shears_status square_matrix_shape(op_call *call) {
  TRY(check_matrices(call, 0, true));
  return op_same_shape(call);
}

shears_status add_matrix_output(op_call *call, int64_t rows, int64_t columns) {
  TRY(check_size(call, rows, columns));
  shape s = call->inputs[0]->shape;
  s.sizes[s.rank - 2] = rows;
  s.sizes[s.rank - 1] = columns;
  return op_add_output(call, call->float_dtype, s);
}

shears_status add_vector_output(op_call *call, int64_t size) {
  shape s = call->inputs[0]->shape;
  s.rank--;
  s.sizes[s.rank - 1] = size;
  return op_add_output(call, call->float_dtype, s);
}

tensor *create_lapack_zeros(op_scope *scope, const tensor *t) {
  op_check(scope, blas_prepare(scope->ctx));
  tensor *copy = op_zeros(scope, SHEARS_FLOAT64, t->shape);
  if (copy) {
    copy->strides[t->shape.rank - 2] = 1;
    copy->strides[t->shape.rank - 1] = count_rows(t);
  }
  return copy;
}

tensor *create_lapack_copy(op_scope *scope, const tensor *t) {
  tensor *copy = create_lapack_zeros(scope, t);
  if (copy)
    tensor_copy(copy, t);
  return copy;
}

lapack_matrix get_lapack_matrix(const tensor *copy, int64_t index) {
  int64_t rows = count_rows(copy);
  int64_t columns = count_columns(copy);
  return (lapack_matrix){(double *)tensor_data(copy) + index * rows * columns, (int)rows, (int)columns};
}

void set_unit_diagonal(tensor *copy) {
  for (int64_t i = 0; tensor_count(copy) > 0 && i < count_matrices(copy); i++)
    for (int64_t k = 0; k < get_min_side(copy); k++)
      get_lapack_matrix(copy, i).data[k * count_rows(copy) + k] = 1;
}

tensor *op_tril(op_scope *scope, tensor *t, int64_t diagonal) {
  return op_run(scope, "tril", INPUTS(t), ATTRIBUTES(INTEGER(diagonal)));
}

tensor *op_triu(op_scope *scope, tensor *t, int64_t diagonal) {
  return op_run(scope, "triu", INPUTS(t), ATTRIBUTES(INTEGER(diagonal)));
}

tensor *op_solve_triangular(op_scope *scope, tensor *a, tensor *b, bool upper, bool unit_diagonal) {
  return op_run(scope, "solve_triangular", INPUTS(a, b), ATTRIBUTES(INTEGER(upper), INTEGER(unit_diagonal)));
}
