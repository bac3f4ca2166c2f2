/* The matrix exponential, by scaling and squaring with a Taylor polynomial. The gradient is the directional
 * derivative of the same computation at the transposed matrix, along the output's gradient. */
#include <math.h>

#include "op/matrices.h"

/* With a norm of at most 1/2, the first omitted term is below 1e-12. */
constexpr int BLOCK_TERMS = 3;
constexpr int TAYLOR_TERMS = 4 * BLOCK_TERMS;

/* A square matrix and, unless `tangent.data` is nullptr, its derivative. */
typedef struct dual {
  lapack_matrix value;
  lapack_matrix tangent;
} dual;

/* The first three hold the powers of the scaled matrix. */
enum { FIRST, SECOND, THIRD, SUM, SPARE, DUAL_COUNT };

/* result = a * b + beta * result */
static void multiply_duals(dual a, dual b, double beta, dual result) {
  lapack_multiply(a.value, b.value, beta, result.value);
  if (!a.tangent.data)
    return;
  lapack_multiply(a.tangent, b.value, beta, result.tangent);
  lapack_multiply(a.value, b.tangent, 1, result.tangent);
}

/* result = c[0] + c[1] * first + c[2] * second */
static void init_block(const double c[BLOCK_TERMS], dual first, dual second, dual result) {
  int size = result.value.rows;
  for (int i = 0; i < size * size; i++)
    result.value.data[i] = c[1] * first.value.data[i] + c[2] * second.value.data[i];
  for (int i = 0; i < size; i++)
    result.value.data[i * size + i] += c[0];
  for (int i = 0; result.tangent.data && i < size * size; i++)
    result.tangent.data[i] = c[1] * first.tangent.data[i] + c[2] * second.tangent.data[i];
}

/* Returns how many times to halve `a`. A non-finite matrix yields NaN without any squaring. */
static int count_halvings(lapack_matrix a) {
  double norm = 0;
  for (int column = 0; column < a.columns; column++) {
    double sum = 0;
    for (int row = 0; row < a.rows; row++)
      sum += fabs(a.data[column * a.rows + row]);
    norm = fmax(norm, sum);
  }
  return isfinite(norm) && norm > 0.5 ? ilogb(norm) + 2 : 0;
}

static void copy_scaled(lapack_matrix source, double factor, lapack_matrix target) {
  for (int i = 0; source.data && i < source.rows * source.columns; i++)
    target.data[i] = source.data[i] * factor;
}

/* Replaces `x` with its exponential. */
static void exponentiate(dual x, const dual work[DUAL_COUNT]) {
  double coefficients[TAYLOR_TERMS] = {1};
  for (int i = 1; i < TAYLOR_TERMS; i++)
    coefficients[i] = coefficients[i - 1] / i;
  int halving_count = count_halvings(x.value);
  copy_scaled(x.value, ldexp(1, -halving_count), work[FIRST].value);
  copy_scaled(x.tangent, ldexp(1, -halving_count), work[FIRST].tangent);
  multiply_duals(work[FIRST], work[FIRST], 0, work[SECOND]);
  multiply_duals(work[FIRST], work[SECOND], 0, work[THIRD]);

  /* Horner's rule in the third power, alternating between two buffers. */
  const dual *sums = work + SUM;
  int current = 0;
  init_block(coefficients + TAYLOR_TERMS - BLOCK_TERMS, work[FIRST], work[SECOND], sums[current]);
  for (int term = TAYLOR_TERMS - 2 * BLOCK_TERMS; term >= 0; term -= BLOCK_TERMS, current = !current) {
    init_block(coefficients + term, work[FIRST], work[SECOND], sums[!current]);
    multiply_duals(work[THIRD], sums[current], 1, sums[!current]);
  }
  for (int i = 0; i < halving_count; i++, current = !current)
    multiply_duals(sums[current], sums[current], 0, sums[!current]);
  copy_scaled(sums[current].value, 1, x.value);
  copy_scaled(sums[current].tangent, 1, x.tangent);
}

static dual get_dual(const tensor *values, const tensor *tangents, int64_t index) {
  return (dual){get_lapack_matrix(values, index),
                tangents ? get_lapack_matrix(tangents, index) : (lapack_matrix){}};
}

/* Both are LAPACK copies, and `tangents` may be nullptr. */
static void exponentiate_all(op_scope *scope, const tensor *values, const tensor *tangents) {
  if (scope->status != SHEARS_OK || tensor_count(values) == 0)
    return;
  shape work_shape = SHAPE(DUAL_COUNT, count_rows(values), count_rows(values));
  const tensor *work_values = op_zeros(scope, SHEARS_FLOAT64, work_shape);
  const tensor *work_tangents = tangents ? op_zeros(scope, SHEARS_FLOAT64, work_shape) : nullptr;
  if (scope->status != SHEARS_OK)
    return;
  dual work[DUAL_COUNT];
  for (int i = 0; i < DUAL_COUNT; i++)
    work[i] = get_dual(work_values, work_tangents, i);
  for (int64_t i = 0; i < count_matrices(values); i++)
    exponentiate(get_dual(values, tangents, i), work);
}

static void matrix_exp_forward(op_call *call) {
  const tensor *values = create_lapack_copy(call->scope, call->inputs[0]);
  exponentiate_all(call->scope, values, nullptr);
  op_copy(call->scope, call->outputs[0], values);
}

static void matrix_exp_backward(op_gradient *g) {
  const tensor *transposed = op_transpose(g->scope, g->call->inputs[0]);
  if (!transposed)
    return;
  const tensor *values = create_lapack_copy(g->scope, transposed);
  g->results[0] = create_lapack_copy(g->scope, g->grads[0]);
  exponentiate_all(g->scope, values, g->results[0]);
}

const op_def matrix_exp_defs[] = {
    {.name = "matrix_exp",
     .summary = "The exponential of a square matrix.",
     .parameters = {OP_REQUIRED("A", PARAMETER_FLOATS, .saved = true)},
     .flags = OP_PUBLIC | OP_FLOAT64,
     .shape = square_matrix_shape,
     .forward = matrix_exp_forward,
     .backward = matrix_exp_backward},
    {},
};
