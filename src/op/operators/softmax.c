/* softmax and log_softmax. A "line" is the elements along the chosen dimension. */
#include "op/softmax.h"

#include <math.h>

#include "kernel/elementwise.h"
#include "op/compose.h"

enum { PLAIN, LOGARITHM };

static float find_maximum(op_axis axis, const float *line) {
  float maximum = -INFINITY;
  for (int64_t i = 0; i < axis.size; i++)
    maximum = line[i * axis.inner] > maximum ? line[i * axis.inner] : maximum;
  return maximum;
}

static double sum_line(op_axis axis, const float *line) {
  double sum = 0;
  for (int64_t i = 0; i < axis.size; i++)
    sum += line[i * axis.inner];
  return sum;
}

static void exponentiate(instruction_set isa, op_axis axis, const float *input, float *output) {
  kernel_unary(isa, (unary_function){.kind = UNARY_EXP}, input, output,
               (size_t)(axis.outer * axis.size * axis.inner));
}

static void subtract_maximum(op_axis axis, const float *input, float *output) {
  float maximum = find_maximum(axis, input);
  for (int64_t i = 0; i < axis.size; i++)
    output[i * axis.inner] = input[i * axis.inner] - maximum;
}

void softmax_compute(instruction_set isa, op_axis axis, bool logarithm, const float *input, float *output) {
  int64_t line_count = axis.size > 0 ? axis.outer * axis.inner : 0;
  for (int64_t line = 0; line < line_count; line++)
    subtract_maximum(axis, input + op_get_line_offset(axis, line), output + op_get_line_offset(axis, line));
  exponentiate(isa, axis, output, output);

  for (int64_t line = 0; line < line_count; line++) {
    float *y = output + op_get_line_offset(axis, line);
    float sum = (float)sum_line(axis, y);
    if (logarithm) {
      float log_sum = logf(sum);
      subtract_maximum(axis, input + op_get_line_offset(axis, line), y);
      for (int64_t i = 0; i < axis.size; i++)
        y[i * axis.inner] -= log_sum;
    } else {
      for (int64_t i = 0; i < axis.size; i++)
        y[i * axis.inner] /= sum;
    }
  }
}

void log_softmax_backward(instruction_set isa, op_axis axis, const float *log_probabilities,
                          const float *grad, float *result) {
  exponentiate(isa, axis, log_probabilities, result);
  for (int64_t line = 0; axis.size > 0 && line < axis.outer * axis.inner; line++) {
    int64_t index = op_get_line_offset(axis, line);
    float sum = (float)sum_line(axis, grad + index);
    for (int64_t i = 0; i < axis.size; i++, index += axis.inner)
      result[index] = grad[index] - result[index] * sum;
  }
}

static void compute_softmax_grad(op_axis axis, const float *probabilities, const float *grad, float *result) {
  for (int64_t line = 0; axis.size > 0 && line < axis.outer * axis.inner; line++) {
    int64_t start = op_get_line_offset(axis, line);
    double weighted_sum = 0;
    for (int64_t i = 0, index = start; i < axis.size; i++, index += axis.inner)
      weighted_sum += (double)probabilities[index] * grad[index];
    for (int64_t i = 0, index = start; i < axis.size; i++, index += axis.inner)
      result[index] = probabilities[index] * (grad[index] - (float)weighted_sum);
  }
}

static op_axis get_axis(const op_call *call) {
  return op_get_axis(call->inputs[0]->shape, call->attributes[0].integer);
}

static void float64_forward(op_call *call) {
  op_scope *s = call->scope;
  const op_attribute *along_dim = ATTRIBUTES(LIST(SHAPE(call->attributes[0].integer)), INTEGER(1));
  tensor *shifted = op_sub(s, call->inputs[0], op_run(s, "amax", INPUTS(call->inputs[0]), along_dim));
  tensor *powers = op_unary(s, "exp", shifted);
  tensor *sum = powers ? op_run(s, "sum", INPUTS(powers), along_dim) : nullptr;
  op_copy(s, call->outputs[0],
          call->def->code == LOGARITHM ? op_sub(s, shifted, op_unary(s, "log", sum))
                                       : op_div(s, powers, sum));
}

static void softmax_forward(op_call *call) {
  if (call->float_dtype == SHEARS_FLOAT64) {
    float64_forward(call);
    return;
  }
  softmax_compute(call->ctx->isa, get_axis(call), call->def->code == LOGARITHM, tensor_data(call->inputs[0]),
                  tensor_data(call->outputs[0]));
}

static void softmax_backward(op_gradient *g) {
  const tensor *output = g->call->outputs[0];
  const tensor *grad = op_dense(g->scope, g->grads[0], SHEARS_FLOAT32);
  tensor *result = g->results[0] = op_empty(g->scope, SHEARS_FLOAT32, output->shape);
  if (!result)
    return;
  if (g->call->def->code == LOGARITHM)
    log_softmax_backward(g->call->ctx->isa, get_axis(g->call), tensor_data(output), tensor_data(grad),
                         tensor_data(result));
  else
    compute_softmax_grad(get_axis(g->call), tensor_data(output), tensor_data(grad), tensor_data(result));
}

#define SOFTMAX_DEF(op_name, op_code, op_summary)                                                            \
  {.name = (op_name),                                                                                        \
   .summary = (op_summary),                                                                                  \
   .parameters = {OP_REQUIRED("input", PARAMETER_FLOATS), OP_REQUIRED("dim", PARAMETER_DIM)},                \
   .flags = OP_PUBLIC | OP_FUNCTIONAL | OP_SAVES_OUTPUT | OP_FLOAT64,                                        \
   .shape = op_same_shape,                                                                                   \
   .forward = softmax_forward,                                                                               \
   .backward = softmax_backward,                                                                             \
   .channels = CHANNELS_ALONG_DIM,                                                                           \
   .lowering = "softmax",                                                                                    \
   .code = (op_code)}

const op_def softmax_defs[] = {
    SOFTMAX_DEF("softmax", PLAIN, "Exponentials, scaled to sum to 1 along a dimension."),
    SOFTMAX_DEF("log_softmax", LOGARITHM, "The logarithm of softmax, computed without overflow."),
    {},
};
