/* batch_norm over [batch, channels, ...]. The hidden output holds the statistics used. */
#include <math.h>

#include "op/compose.h"
#include "op/sums.h"

enum { INPUT, RUNNING_MEAN, RUNNING_VAR, WEIGHT, BIAS };
enum { TRAINING, MOMENTUM, EPS };

static shears_status check_channel_values(op_call *call, size_t index, shape channels) {
  const tensor *t = call->inputs[index];
  const char *name = op_get_input_name(call, index);
  bool training = call->attributes[TRAINING].integer;
  if (!t && !training && index <= RUNNING_VAR)
    return OP_FAIL(call, "%s: expected a tensor outside training, got nil", name);
  if (!t)
    return SHEARS_OK;
  if (!dtype_is_float(t->dtype))
    return OP_FAIL(call, "%s: expected a float tensor, got %s", name, dtype_get_name(t->dtype));
  if (!shape_equal(t->shape, channels))
    return OP_FAIL(call, "%s: expected shape %s, one for each channel of an input of shape %s, got %s", name,
                   shape_format(channels).text, shape_format(call->inputs[INPUT]->shape).text,
                   shape_format(t->shape).text);
  if (index > RUNNING_VAR)
    return SHEARS_OK;
  if (t->requires_grad && !call->ctx->mode.no_grad)
    return OP_FAIL(call, "%s: expected a tensor that does not require gradients", name);
  return training ? tensor_check_writable(call->ctx, t) : SHEARS_OK;
}

static shears_status batch_norm_shape(op_call *call) {
  shape input = call->inputs[INPUT]->shape;
  if (input.rank < 2)
    return OP_FAIL(call, "input: expected shape [batch, channels, ...], got %s", shape_format(input).text);
  op_axis axis = op_get_axis(input, 1);
  for (size_t i = RUNNING_MEAN; i <= BIAS; i++)
    TRY(check_channel_values(call, i, SHAPE(axis.size)));
  if (call->attributes[TRAINING].integer && axis.outer * axis.inner == 1)
    return OP_FAIL(call, "input: expected more than one value for each channel in training, got shape %s",
                   shape_format(input).text);
  if (!(call->attributes[EPS].number >= 0))
    return OP_FAIL(call, "eps: expected 0 or more, got %g", call->attributes[EPS].number);
  TRY(op_same_shape(call));
  return op_add_output(call, SHEARS_FLOAT32, SHAPE(axis.size, 2));
}

/* Running statistics are updated in place, so they keep their dtype and stride. */
static void *get_running_address(const tensor *t, int64_t channel) {
  return (char *)tensor_data(t) + (size_t)(channel * t->strides[0]) * dtype_get_size(t->dtype);
}

static double read_running(const tensor *t, int64_t channel) {
  double value;
  convert_elements(&value, SHEARS_FLOAT64, 1, get_running_address(t, channel), t->dtype, 1, 1);
  return value;
}

/* Returns a running statistic's next value, rounded to its dtype. */
static double blend_running(const op_call *call, const tensor *t, int64_t channel, double batch_value) {
  double momentum = call->attributes[MOMENTUM].number;
  double value = (1 - momentum) * read_running(t, channel) + momentum * batch_value, rounded;
  convert_elements(&rounded, t->dtype, 1, &value, SHEARS_FLOAT64, 1, 1);
  convert_elements(&value, SHEARS_FLOAT64, 1, &rounded, t->dtype, 1, 1);
  return value;
}

/* `values` holds the batch's means and then its unbiased variances, and is overwritten. If any running
 * statistic would not be finite, none changes. */
static void update_running(const op_call *call, int64_t channel_count, double *values) {
  tensor *const *running = call->inputs + RUNNING_MEAN;
  for (int64_t i = 0; i < 2; i++) {
    for (int64_t channel = 0; running[i] && channel < channel_count; channel++) {
      double *value = &values[i * channel_count + channel];
      *value = blend_running(call, running[i], channel, *value);
      if (!isfinite(*value))
        return;
    }
  }
  for (int64_t i = 0; i < 2; i++) {
    if (!running[i])
      continue;
    convert_elements(tensor_data(running[i]), running[i]->dtype, running[i]->strides[0],
                     values + i * channel_count, SHEARS_FLOAT64, 1, channel_count);
    tensor_mark_written(call->ctx, running[i]);
  }
}

static int64_t get_plane_offset(op_axis axis, int64_t sample, int64_t channel) {
  return (sample * axis.size + channel) * axis.inner;
}

static double sum_channel(op_axis axis, int64_t channel, const float *values) {
  double sum = 0;
  for (int64_t sample = 0; sample < axis.outer; sample++)
    sum += sum_values(values + get_plane_offset(axis, sample, channel), axis.inner);
  return sum;
}

static double sum_channel_products(op_axis axis, int64_t channel, const float *a, float a_center,
                                   const float *b, float b_center) {
  double sum = 0;
  for (int64_t sample = 0; sample < axis.outer; sample++) {
    int64_t offset = get_plane_offset(axis, sample, channel);
    /* The constant length removes the vector loop's overhead for an input of [batch, channels]. */
    sum += axis.inner == 1 ? sum_centered_products(a + offset, a_center, b + offset, b_center, 1)
                           : sum_centered_products(a + offset, a_center, b + offset, b_center, axis.inner);
  }
  return sum;
}

static float get_channel_value(const tensor *t, int64_t channel, float default_value) {
  return t ? ((const float *)tensor_data(t))[channel] : default_value;
}

/* In training, also fills the channel's entries of `batch_values`, for update_running. */
static statistics compute_statistics(const op_call *call, op_axis axis, int64_t channel,
                                     double *batch_values) {
  double mean, variance;
  if (batch_values) {
    const float *input = tensor_data(call->inputs[INPUT]);
    double count = (double)(axis.outer * axis.inner);
    mean = sum_channel(axis, channel, input) / count;
    variance = sum_channel_products(axis, channel, input, (float)mean, input, (float)mean) / count;
    batch_values[channel] = mean;
    batch_values[axis.size + channel] = variance * count / (count - 1);
  } else {
    mean = read_running(call->inputs[RUNNING_MEAN], channel);
    variance = read_running(call->inputs[RUNNING_VAR], channel);
  }
  return (statistics){(float)mean, (float)(1 / sqrt(variance + call->attributes[EPS].number))};
}

static void batch_norm_forward(op_call *call) {
  if (tensor_count(call->outputs[0]) == 0)
    return;
  op_axis axis = op_get_axis(call->inputs[INPUT]->shape, 1);
  const float *input = tensor_data(call->inputs[INPUT]);
  float *output = tensor_data(call->outputs[0]);
  statistics *saved = tensor_data(call->outputs[1]);
  double *batch_values = nullptr;
  if (call->attributes[TRAINING].integer) {
    const tensor *scratch = op_empty(call->scope, SHEARS_FLOAT64, SHAPE(2, axis.size));
    if (!scratch)
      return;
    batch_values = tensor_data(scratch);
  }
  for (int64_t channel = 0; channel < axis.size; channel++) {
    statistics s = saved[channel] = compute_statistics(call, axis, channel, batch_values);
    float scale = s.inverse_std * get_channel_value(call->inputs[WEIGHT], channel, 1);
    float shift = get_channel_value(call->inputs[BIAS], channel, 0);
    for (int64_t sample = 0; sample < axis.outer; sample++)
      for (int64_t i = 0, offset = get_plane_offset(axis, sample, channel); i < axis.inner; i++)
        output[offset + i] = (input[offset + i] - s.mean) * scale + shift;
  }
  if (batch_values)
    update_running(call, axis.size, batch_values);
}

static void batch_norm_backward(op_gradient *g) {
  const op_call *call = g->call;
  op_axis axis = op_get_axis(call->inputs[INPUT]->shape, 1);
  const tensor *dense_grad = op_dense(g->scope, g->grads[0], SHEARS_FLOAT32);
  tensor *input_grad =
      g->needs_grad[INPUT] ? op_empty(g->scope, SHEARS_FLOAT32, call->inputs[INPUT]->shape) : nullptr;
  g->results[INPUT] = input_grad;
  g->results[WEIGHT] = op_zeros(g->scope, SHEARS_FLOAT32, SHAPE(axis.size));
  g->results[BIAS] = op_zeros(g->scope, SHEARS_FLOAT32, SHAPE(axis.size));
  if (g->scope->status != SHEARS_OK || tensor_count(dense_grad) == 0)
    return;

  const float *input = tensor_data(call->inputs[INPUT]);
  const float *grad = tensor_data(dense_grad);
  const statistics *saved = tensor_data(call->outputs[1]);
  float *weight_grad = tensor_data(g->results[WEIGHT]);
  float *bias_grad = tensor_data(g->results[BIAS]);
  /* In training, each input also contributes 1 / count to the mean and the variance. */
  float inverse_count = call->attributes[TRAINING].integer ? 1 / (float)(axis.outer * axis.inner) : 0;
  for (int64_t channel = 0; channel < axis.size; channel++) {
    statistics s = saved[channel];
    bias_grad[channel] = (float)sum_channel(axis, channel, grad);
    weight_grad[channel] = (float)sum_channel_products(axis, channel, grad, 0, input, s.mean) * s.inverse_std;
    if (!input_grad)
      continue;
    float *result = tensor_data(input_grad);
    float scale = s.inverse_std * get_channel_value(call->inputs[WEIGHT], channel, 1);
    float mean_term = bias_grad[channel] * inverse_count;
    float std_term = weight_grad[channel] * inverse_count * s.inverse_std;
    for (int64_t sample = 0; sample < axis.outer; sample++)
      for (int64_t i = 0, offset = get_plane_offset(axis, sample, channel); i < axis.inner; i++)
        result[offset + i] = (grad[offset + i] - mean_term - (input[offset + i] - s.mean) * std_term) * scale;
  }
}

const op_def batch_norm_defs[] = {
    {.name = "batch_norm",
     .summary =
         "Normalizes each channel by running statistics, or in training by the batch's, which update them.",
     .parameters = {OP_REQUIRED("input", PARAMETER_FLOATS, .saved = true),
                    OP_OPTIONAL("running_mean", PARAMETER_TENSOR),
                    OP_OPTIONAL("running_var", PARAMETER_TENSOR),
                    OP_OPTIONAL("weight", PARAMETER_FLOATS, .saved = true),
                    OP_OPTIONAL("bias", PARAMETER_FLOATS), OP_OPTIONAL("training", PARAMETER_FLAG),
                    OP_DEFAULT("momentum", PARAMETER_NUMBER, 0.1), OP_DEFAULT("eps", PARAMETER_NUMBER, 1e-5)},
     .flags = OP_FUNCTIONAL,
     .hidden_output_count = 1,
     .shape = batch_norm_shape,
     .forward = batch_norm_forward,
     .backward = batch_norm_backward,
     .channels = CHANNELS_NORMALIZED,
     .lowering = "batch_norm"},
    {},
};
