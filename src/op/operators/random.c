/* Random tensors. Elements are drawn in row-major order, so a seed gives the same values for any strides. */
#include <inttypes.h>
#include <math.h>

#include "op/compose.h"

static shears_status add_float_output(op_call *call) {
  if (!dtype_is_float(call->inputs[0]->dtype))
    return OP_FAIL(call, "input: expected a float tensor, got %s", dtype_get_name(call->inputs[0]->dtype));
  return op_add_output(call, SHEARS_FLOAT32, call->inputs[0]->shape);
}

static shears_status uniform_shape(op_call *call) {
  double from = call->attributes[0].number;
  double to = call->attributes[1].number;
  if (!(from <= to) || !isfinite(to - from))
    return OP_FAIL(call, "expected finite bounds with from <= to, got %g and %g", from, to);
  return add_float_output(call);
}

static void uniform_forward(op_call *call) {
  random_state *state = op_get_random_state(call, call->inputs[1]);
  double from = call->attributes[0].number;
  double to = call->attributes[1].number;
  float *values = tensor_data(call->outputs[0]);
  for (int64_t i = 0, count = tensor_count(call->outputs[0]); i < count; i++) {
    /* Rounding must not reach the upper bound. */
    float value = (float)(from + (to - from) * random_uniform(state));
    values[i] = value < (float)to ? value : (float)from;
  }
}

static shears_status normal_shape(op_call *call) {
  if (!(call->attributes[1].number >= 0))
    return OP_FAIL(call, "std: expected 0 or more, got %g", call->attributes[1].number);
  return add_float_output(call);
}

static void normal_forward(op_call *call) {
  random_state *state = op_get_random_state(call, call->inputs[1]);
  float *values = tensor_data(call->outputs[0]);
  for (int64_t i = 0, count = tensor_count(call->outputs[0]); i < count; i++)
    values[i] = (float)(call->attributes[0].number + call->attributes[1].number * random_normal(state));
}

static void set_element(tensor *output, int64_t index, int64_t value) {
  char *element = (char *)tensor_data(output) + index * (int64_t)dtype_get_size(output->dtype);
  convert_elements(element, output->dtype, 1, &value, SHEARS_INT64, 1, 1);
}

static shears_status check_representable(op_call *call, shears_dtype dtype, int64_t value) {
  double stored;
  int64_t restored;
  convert_elements(&stored, dtype, 1, &value, SHEARS_INT64, 1, 1);
  convert_elements(&restored, SHEARS_INT64, 1, &stored, dtype, 1, 1);
  return restored == value ? SHEARS_OK
                           : OP_FAIL(call, "%" PRId64 " does not fit %s", value, dtype_get_name(dtype));
}

static shears_status random_shape(op_call *call) {
  int64_t from = call->attributes[0].integer;
  int64_t to = call->attributes[1].integer;
  if (from >= to)
    return OP_FAIL(call, "expected bounds with from < to, got %" PRId64 " and %" PRId64, from, to);
  TRY(check_representable(call, call->inputs[0]->dtype, from));
  TRY(check_representable(call, call->inputs[0]->dtype, to - 1));
  return op_same_shape(call);
}

static void random_forward(op_call *call) {
  random_state *state = op_get_random_state(call, call->inputs[1]);
  uint64_t from = (uint64_t)call->attributes[0].integer;
  uint64_t range = (uint64_t)call->attributes[1].integer - from;
  for (int64_t i = 0, count = tensor_count(call->outputs[0]); i < count; i++)
    set_element(call->outputs[0], i, (int64_t)(from + random_below(state, range)));
}

static shears_status randperm_shape(op_call *call) {
  return op_add_output(call, SHEARS_INT64, SHAPE(call->attributes[0].integer));
}

static void randperm_forward(op_call *call) {
  random_state *state = op_get_random_state(call, call->inputs[0]);
  int64_t *values = tensor_data(call->outputs[0]);
  for (int64_t i = 0; i < call->attributes[0].integer; i++) {
    uint64_t other = random_below(state, (uint64_t)i + 1);
    values[i] = i;
    values[i] = values[other];
    values[other] = i;
  }
}

static shears_status bernoulli_shape(op_call *call) {
  const float *probabilities = tensor_data(call->inputs[0]);
  for (int64_t i = 0, count = tensor_count(call->inputs[0]); i < count && !call->is_shape_only; i++)
    if (!(probabilities[i] >= 0 && probabilities[i] <= 1))
      return OP_FAIL(call, "expected probabilities from 0 to 1, got %g", probabilities[i]);
  return op_same_shape(call);
}

static void bernoulli_forward(op_call *call) {
  random_state *state = op_get_random_state(call, call->inputs[1]);
  const float *probabilities = tensor_data(call->inputs[0]);
  float *values = tensor_data(call->outputs[0]);
  for (int64_t i = 0, count = tensor_count(call->outputs[0]); i < count; i++)
    values[i] = random_uniform(state) < probabilities[i] ? 1 : 0;
}

static shears_status check_weights(op_call *call, const float *weights, int64_t count,
                                   int64_t min_positive_count) {
  int64_t positive_count = 0;
  for (int64_t i = 0; i < count; i++) {
    if (!(weights[i] >= 0) || isinf(weights[i]))
      return OP_FAIL(call, "expected finite weights of 0 or more, got %g", weights[i]);
    positive_count += weights[i] > 0;
  }
  if (positive_count < min_positive_count)
    return OP_FAIL(call, "expected at least %" PRId64 " positive weights in each row, got %" PRId64,
                   min_positive_count, positive_count);
  return SHEARS_OK;
}

static shears_status multinomial_shape(op_call *call) {
  shape s = call->inputs[0]->shape;
  int64_t sample_count = call->attributes[0].integer;
  if (s.rank != 1 && s.rank != 2)
    return OP_FAIL(call, "expected a vector or a matrix of weights, got shape %s", shape_format(s).text);
  if (sample_count < 1)
    return OP_FAIL(call, "num_samples: expected 1 or more, got %" PRId64, sample_count);
  op_axis axis = op_get_axis(s, s.rank - 1);
  const float *weights = tensor_data(call->inputs[0]);
  for (int64_t row = 0; row < axis.outer && !call->is_shape_only; row++)
    TRY(check_weights(call, weights + row * axis.size, axis.size,
                      call->attributes[1].integer ? 1 : sample_count));
  s.sizes[s.rank - 1] = sample_count;
  return op_add_output(call, SHEARS_INT64, s);
}

/* `tree` is a sum tree: `count` weights from index `count`, and at each lower index the sum of its two
 * children. The descent never enters a subtree whose sum is 0, regardless of rounding. */
static int64_t draw_index(random_state *state, const double *tree, int64_t count) {
  double target = (double)(random_bits(state) >> 11) * 0x1p-53 * tree[1];
  int64_t node = 1;
  while (node < count) {
    node *= 2;
    if (target >= tree[node] && tree[node + 1] > 0)
      target -= tree[node++];
  }
  return node - count;
}

static void remove_weight(double *tree, int64_t node) {
  tree[node] = 0;
  for (node /= 2; node > 0; node /= 2)
    tree[node] = tree[2 * node] + tree[2 * node + 1];
}

static void multinomial_forward(op_call *call) {
  op_axis axis = op_get_axis(call->inputs[0]->shape, call->inputs[0]->shape.rank - 1);
  const tensor *buffer = op_empty(call->scope, SHEARS_FLOAT64, SHAPE(2, axis.size));
  if (!buffer)
    return;
  double *tree = tensor_data(buffer);
  random_state *state = op_get_random_state(call, call->inputs[1]);
  const float *weights = tensor_data(call->inputs[0]);
  int64_t *output = tensor_data(call->outputs[0]);
  for (int64_t row = 0; row < axis.outer; row++) {
    convert_elements(tree + axis.size, SHEARS_FLOAT64, 1, weights + row * axis.size, SHEARS_FLOAT32, 1,
                     axis.size);
    for (int64_t node = axis.size - 1; node > 0; node--)
      tree[node] = tree[2 * node] + tree[2 * node + 1];
    for (int64_t i = 0; i < call->attributes[0].integer; i++, output++) {
      *output = draw_index(state, tree, axis.size);
      if (!call->attributes[1].integer)
        remove_weight(tree, axis.size + *output);
    }
  }
}

#define INPUT(input_kind) OP_REQUIRED("input", input_kind)
#define GENERATOR OP_OPTIONAL("generator", PARAMETER_GENERATOR)

const op_def random_defs[] = {
    {.name = "uniform",
     .summary = "Numbers drawn uniformly from `from` up to, but not including, `to`, in the input's shape.",
     .parameters = {INPUT(PARAMETER_TENSOR), OP_DEFAULT("from", PARAMETER_NUMBER, 0),
                    OP_DEFAULT("to", PARAMETER_NUMBER, 1), GENERATOR},
     .flags = OP_IN_PLACE | OP_RANDOM,
     .shape = uniform_shape,
     .forward = uniform_forward},
    {.name = "normal",
     .summary = "Numbers drawn from a normal distribution, in the input's shape.",
     .parameters = {INPUT(PARAMETER_TENSOR), OP_DEFAULT("mean", PARAMETER_NUMBER, 0),
                    OP_DEFAULT("std", PARAMETER_NUMBER, 1), GENERATOR},
     .flags = OP_IN_PLACE | OP_RANDOM,
     .shape = normal_shape,
     .forward = normal_forward},
    {.name = "random",
     .summary = "Integers drawn uniformly from `from` up to, but not including, `to`, in the input's shape "
                "and type.",
     .parameters = {INPUT(PARAMETER_TENSOR), OP_REQUIRED("from", PARAMETER_INTEGER),
                    OP_REQUIRED("to", PARAMETER_INTEGER), GENERATOR},
     .flags = OP_IN_PLACE | OP_RANDOM,
     .shape = random_shape,
     .forward = random_forward},
    {.name = "randperm",
     .summary = "The integers from 0 to n - 1, in a random order.",
     .parameters = {OP_REQUIRED("n", PARAMETER_INTEGER), GENERATOR},
     .flags = OP_FUNCTION | OP_RANDOM,
     .shape = randperm_shape,
     .forward = randperm_forward},
    {.name = "bernoulli",
     .summary = "1 with the probability in each element, and otherwise 0.",
     .parameters = {INPUT(PARAMETER_FLOATS), GENERATOR},
     .flags = OP_PUBLIC | OP_RANDOM,
     .shape = bernoulli_shape,
     .forward = bernoulli_forward},
    {.name = "multinomial",
     .summary = "Indices drawn from each row, in proportion to its weights.",
     .parameters = {INPUT(PARAMETER_FLOATS), OP_REQUIRED("num_samples", PARAMETER_INTEGER),
                    OP_OPTIONAL("replacement", PARAMETER_FLAG), GENERATOR},
     .flags = OP_PUBLIC | OP_RANDOM,
     .shape = multinomial_shape,
     .forward = multinomial_forward},
    {},
};
