/* The upper and lower triangles of matrices. */
#include <string.h>

#include "op/compose.h"

enum { TRIANGLE_UPPER, TRIANGLE_LOWER };

static int64_t clamp_index(int64_t value, int64_t low, int64_t high) {
  if (value < low)
    return low;
  return value > high ? high : value;
}

static shears_status triangle_shape(op_call *call) {
  if (call->inputs[0]->shape.rank < 2)
    return OP_FAIL(call, "expected at least 2 dimensions, got shape %s",
                   shape_format(call->inputs[0]->shape).text);
  return op_same_shape(call);
}

static void triangle_forward(op_call *call) {
  tensor *output = call->outputs[0];
  op_axis axis = op_get_axis(output->shape, output->shape.rank - 2);
  int64_t diagonal = clamp_index(call->attributes[0].integer, -axis.size, axis.inner);
  int64_t size = (int64_t)dtype_get_size(output->dtype);
  bool is_upper = call->def->code == TRIANGLE_UPPER;
  tensor_copy(output, call->inputs[0]);
  for (int64_t row = 0; row < axis.outer * axis.size; row++) {
    int64_t diagonal_column = row % axis.size + diagonal;
    int64_t first = is_upper ? 0 : clamp_index(diagonal_column + 1, 0, axis.inner);
    int64_t end = is_upper ? clamp_index(diagonal_column, 0, axis.inner) : axis.inner;
    memset((char *)tensor_data(output) + (row * axis.inner + first) * size, 0,
           (size_t)((end - first) * size));
  }
}

#define TRIANGLE(side)                                                                                       \
  .parameters = {OP_REQUIRED("input", PARAMETER_TENSOR), OP_OPTIONAL("diagonal", PARAMETER_INTEGER)},        \
  .flags = OP_PUBLIC | OP_IN_PLACE, .shape = triangle_shape, .forward = triangle_forward,                    \
  .backward = op_self_adjoint_backward, .code = (side)

const op_def triangular_defs[] = {
    {.name = "triu", .summary = "Zeroes each matrix below a diagonal.", TRIANGLE(TRIANGLE_UPPER)},
    {.name = "tril", .summary = "Zeroes each matrix above a diagonal.", TRIANGLE(TRIANGLE_LOWER)},
    {},
};
