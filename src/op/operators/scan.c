/* Cumulative sums and products along a dimension. */
#include "op/compose.h"

enum { SCAN_SUM, SCAN_PROD };

static shears_status scan_shape(op_call *call) {
  const tensor *input = call->inputs[0];
  return op_add_output(call, dtype_is_float(input->dtype) ? call->float_dtype : SHEARS_INT64, input->shape);
}

static void scan_floats(float *values, op_axis axis, bool is_product) {
  double total = values[0];
  for (int64_t i = 1; i < axis.size; i++) {
    total = is_product ? total * values[i * axis.inner] : total + values[i * axis.inner];
    values[i * axis.inner] = (float)total;
  }
}

static void scan_doubles(double *values, op_axis axis, bool is_product) {
  for (int64_t i = axis.inner; i < axis.size * axis.inner; i += axis.inner)
    values[i] = is_product ? values[i - axis.inner] * values[i] : values[i - axis.inner] + values[i];
}

/* Unsigned, so that they wrap around. */
static void scan_integers(uint64_t *values, op_axis axis, bool is_product) {
  uint64_t total = values[0];
  for (int64_t i = 1; i < axis.size; i++) {
    total = is_product ? total * values[i * axis.inner] : total + values[i * axis.inner];
    values[i * axis.inner] = total;
  }
}

static void scan_forward(op_call *call) {
  tensor *output = call->outputs[0];
  op_axis axis = op_get_axis(output->shape, call->attributes[0].integer);
  bool is_product = call->def->code == SCAN_PROD;
  tensor_copy(output, call->inputs[0]);
  for (int64_t line = 0; line < axis.outer * axis.inner; line++) {
    if (output->dtype == SHEARS_FLOAT32)
      scan_floats((float *)tensor_data(output) + op_get_line_offset(axis, line), axis, is_product);
    else if (output->dtype == SHEARS_FLOAT64)
      scan_doubles((double *)tensor_data(output) + op_get_line_offset(axis, line), axis, is_product);
    else
      scan_integers((uint64_t *)tensor_data(output) + op_get_line_offset(axis, line), axis, is_product);
  }
}

/* Scans each line in reverse, accumulating the gradient. It does not divide, so zero inputs are safe. */
static void scan_backward(op_gradient *g) {
  bool is_product = g->call->def->code == SCAN_PROD;
  tensor *result = op_clone(g->scope, g->grads[0]);
  const tensor *input = is_product ? op_dense(g->scope, g->call->inputs[0], SHEARS_FLOAT32) : result;
  g->results[0] = result;
  if (!result || !input || tensor_count(result) == 0)
    return;
  op_axis axis = op_get_axis(result->shape, g->call->attributes[0].integer);
  float *grads = tensor_data(result);
  const float *factors = tensor_data(input);
  const float *products = is_product ? tensor_data(g->call->outputs[0]) : nullptr;
  for (int64_t line = 0; line < axis.outer * axis.inner; line++) {
    double sum = 0;
    for (int64_t i = axis.size - 1; i >= 0; i--) {
      int64_t index = op_get_line_offset(axis, line) + i * axis.inner;
      sum += grads[index];
      grads[index] = (float)(is_product && i > 0 ? sum * products[index - axis.inner] : sum);
      if (is_product)
        sum *= factors[index];
    }
  }
}

#define SCAN(kind)                                                                                           \
  .shape = scan_shape, .forward = scan_forward, .backward = scan_backward, .channels = CHANNELS_ALONG_DIM,   \
  .lowering = "scan", .code = (kind)

const op_def scan_defs[] = {
    {.name = "cumsum",
     .summary = "The cumulative sum along a dimension.",
     .parameters = {OP_REQUIRED("input", PARAMETER_TENSOR), OP_REQUIRED("dim", PARAMETER_DIM)},
     .flags = OP_PUBLIC | OP_IN_PLACE,
     SCAN(SCAN_SUM)},
    {.name = "cumprod",
     .summary = "The cumulative product along a dimension.",
     .parameters = {OP_REQUIRED("input", PARAMETER_TENSOR, .saved = true), OP_REQUIRED("dim", PARAMETER_DIM)},
     .flags = OP_PUBLIC | OP_IN_PLACE | OP_SAVES_OUTPUT,
     SCAN(SCAN_PROD)},
    {},
};
