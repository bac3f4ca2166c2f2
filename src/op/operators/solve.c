/* Systems of linear equations, A * X = B, with one B for each A. */
#include "op/matrices.h"

enum { GENERAL, TRIANGULAR };
enum { UPPER, UNIT_DIAGONAL };

static shears_status solve_shape(op_call *call) {
  TRY(check_matrices(call, 0, true));
  TRY(check_matrices(call, 1, false));
  shape expected = call->inputs[0]->shape;
  expected.sizes[expected.rank - 1] = count_columns(call->inputs[1]);
  TRY(op_check_shape(call, 1, expected));
  return op_add_output(call, call->float_dtype, expected);
}

static void solve_forward(op_call *call) {
  const tensor *a = create_lapack_copy(call->scope, call->inputs[0]);
  const tensor *b = create_lapack_copy(call->scope, call->inputs[1]);
  for (int64_t i = 0; call->scope->status == SHEARS_OK && i < count_matrices(a); i++) {
    if (call->def->code == GENERAL)
      op_check(call->scope, lapack_solve(call->ctx, get_lapack_matrix(a, i), get_lapack_matrix(b, i)));
    else
      lapack_solve_triangular(get_lapack_matrix(a, i), call->attributes[UPPER].integer,
                              call->attributes[UNIT_DIAGONAL].integer, get_lapack_matrix(b, i));
  }
  op_copy(call->scope, call->outputs[0], b);
}

/* The gradient of A, from that of B. */
static tensor *compute_a_grad(op_gradient *g) {
  tensor *product = op_matmul(g->scope, g->results[1], op_transpose(g->scope, g->call->outputs[0]));
  return op_unary(g->scope, "neg", product);
}

static void solve_backward(op_gradient *g) {
  g->results[1] = op_binary(g->scope, "solve", op_transpose(g->scope, g->call->inputs[0]), g->grads[0]);
  if (g->needs_grad[0])
    g->results[0] = compute_a_grad(g);
}

static void triangular_backward(op_gradient *g) {
  op_scope *scope = g->scope;
  bool upper = g->call->attributes[UPPER].integer;
  bool unit = g->call->attributes[UNIT_DIAGONAL].integer;
  g->results[1] =
      op_solve_triangular(scope, op_transpose(scope, g->call->inputs[0]), g->grads[0], !upper, unit);
  if (g->needs_grad[0])
    g->results[0] =
        upper ? op_triu(scope, compute_a_grad(g), unit) : op_tril(scope, compute_a_grad(g), -unit);
}

const op_def solve_defs[] = {
    {.name = "solve",
     .summary = "The solution of a system of linear equations.",
     .parameters = {OP_REQUIRED("A", PARAMETER_FLOATS, .saved = true), OP_REQUIRED("B", PARAMETER_FLOATS)},
     .flags = OP_SAVES_OUTPUT | OP_FLOAT64,
     .shape = solve_shape,
     .forward = solve_forward,
     .backward = solve_backward,
     .code = GENERAL},
    {.name = "solve_triangular",
     .summary = "The solution of a triangular system of linear equations.",
     .parameters = {OP_REQUIRED("A", PARAMETER_FLOATS, .saved = true), OP_REQUIRED("B", PARAMETER_FLOATS),
                    OP_REQUIRED("upper", PARAMETER_FLAG), OP_OPTIONAL("unitriangular", PARAMETER_FLAG)},
     .flags = OP_SAVES_OUTPUT | OP_FLOAT64,
     .shape = solve_shape,
     .forward = solve_forward,
     .backward = triangular_backward,
     .code = TRIANGULAR},
    {},
};
