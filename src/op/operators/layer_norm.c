/* layer_norm. A row is a group of elements normalized together; the hidden output holds its statistics. */
#include <math.h>

#include "op/compose.h"
#include "op/sums.h"

enum { INPUT, WEIGHT, BIAS };
enum { NORMALIZED_SHAPE, EPS };

static shears_status layer_norm_shape(op_call *call) {
  shape input = call->inputs[INPUT]->shape;
  shape row = call->attributes[NORMALIZED_SHAPE].list;
  if (row.rank == 0)
    return OP_FAIL(call, "normalized_shape: expected at least one size, got none");
  int leading_rank = input.rank - row.rank;
  for (int dim = 0; dim < row.rank; dim++)
    if (leading_rank < 0 || input.sizes[leading_rank + dim] != row.sizes[dim])
      return OP_FAIL(call, "input: expected a shape that ends in %s, got %s", shape_format(row).text,
                     shape_format(input).text);
  for (size_t i = WEIGHT; i <= BIAS; i++)
    if (call->inputs[i] && !shape_equal(call->inputs[i]->shape, row))
      return OP_FAIL(call, "%s: expected shape %s, got %s", op_get_input_name(call, i),
                     shape_format(row).text, shape_format(call->inputs[i]->shape).text);
  if (!(call->attributes[EPS].number >= 0))
    return OP_FAIL(call, "eps: expected 0 or more, got %g", call->attributes[EPS].number);
  TRY(op_same_shape(call));
  return op_add_output(
      call, SHEARS_FLOAT32,
      SHAPE(shape_count_elements(row) > 0 ? shape_multiply_sizes(input, 0, leading_rank) : 0, 2));
}

static void layer_norm_forward(op_call *call) {
  int64_t size = shape_count_elements(call->attributes[NORMALIZED_SHAPE].list);
  const float *x = tensor_data(call->inputs[INPUT]);
  const float *weight = op_get_floats(call->inputs[WEIGHT]);
  const float *bias = op_get_floats(call->inputs[BIAS]);
  float *y = tensor_data(call->outputs[0]);
  statistics *saved = tensor_data(call->outputs[1]);
  for (int64_t row = 0; row < call->outputs[1]->shape.sizes[0]; row++, x += size, y += size) {
    float mean = (float)(sum_values(x, size) / (double)size);
    double variance = sum_centered_products(x, mean, x, mean, size) / (double)size;
    float inverse_std = (float)(1 / sqrt(variance + call->attributes[EPS].number));
    saved[row] = (statistics){mean, inverse_std};
    for (int64_t i = 0; i < size; i++)
      y[i] = (x[i] - mean) * inverse_std * (weight ? weight[i] : 1) + (bias ? bias[i] : 0);
  }
}

static void compute_row_grad(const float *x, statistics s, const float *weight, const float *grad,
                             float *result, int64_t size) {
  for (int64_t i = 0; i < size; i++)
    result[i] = grad[i] * (weight ? weight[i] : 1);
  float mean_term = (float)(sum_values(result, size) / (double)size);
  float std_term = (float)(sum_centered_products(result, 0, x, s.mean, size) / (double)size) * s.inverse_std *
                   s.inverse_std;
  for (int64_t i = 0; i < size; i++)
    result[i] = (result[i] - mean_term - (x[i] - s.mean) * std_term) * s.inverse_std;
}

static void layer_norm_backward(op_gradient *g) {
  const op_call *call = g->call;
  const tensor *dense_grad = op_dense(g->scope, g->grads[0], SHEARS_FLOAT32);
  float *input_grad = op_create_gradient(g, INPUT);
  float *weight_grad = op_create_gradient(g, WEIGHT);
  float *bias_grad = op_create_gradient(g, BIAS);
  if (g->scope->status != SHEARS_OK)
    return;

  int64_t size = shape_count_elements(call->attributes[NORMALIZED_SHAPE].list);
  const float *x = tensor_data(call->inputs[INPUT]);
  const float *grad = tensor_data(dense_grad);
  const statistics *saved = tensor_data(call->outputs[1]);
  for (int64_t row = 0; row < call->outputs[1]->shape.sizes[0]; row++, x += size, grad += size) {
    statistics s = saved[row];
    if (input_grad)
      compute_row_grad(x, s, op_get_floats(call->inputs[WEIGHT]), grad, input_grad + row * size, size);
    for (int64_t i = 0; weight_grad && i < size; i++)
      weight_grad[i] += grad[i] * (x[i] - s.mean) * s.inverse_std;
    for (int64_t i = 0; bias_grad && i < size; i++)
      bias_grad[i] += grad[i];
  }
}

const op_def layer_norm_defs[] = {
    {.name = "layer_norm",
     .summary = "Normalizes over the trailing dimensions.",
     .parameters = {OP_REQUIRED("input", PARAMETER_FLOATS, .saved = true),
                    OP_REQUIRED("normalized_shape", PARAMETER_INTEGERS),
                    OP_OPTIONAL("weight", PARAMETER_FLOATS, .saved = true),
                    OP_OPTIONAL("bias", PARAMETER_FLOATS), OP_DEFAULT("eps", PARAMETER_NUMBER, 1e-5)},
     .flags = OP_FUNCTIONAL,
     .hidden_output_count = 1,
     .shape = layer_norm_shape,
     .forward = layer_norm_forward,
     .backward = layer_norm_backward,
     .channels = CHANNELS_OPAQUE,
     .lowering = "layer_norm"},
    {},
};
