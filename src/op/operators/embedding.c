/* embedding and embedding_bag: row lookups in a table. Rows are converted as they are read, so that a
 * half-precision table is not converted entirely on each call. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "op/compose.h"
#include "op/sums.h"

enum { INPUT, WEIGHT, OFFSETS, FACTORS };
enum { PADDING_IDX, BY_FREQUENCY, MODE, INCLUDE_LAST_OFFSET };
enum { SUM, MEAN, MAX };
constexpr int NO_ROW = -1;

static const char *const modes[] = {"sum", "mean", "max", nullptr};

static shears_status check_lookup(op_call *call) {
  const tensor *weight = call->inputs[WEIGHT];
  if (weight->shape.rank != 2 || !dtype_is_float(weight->dtype))
    return OP_FAIL(call, "weight: expected a float matrix, got %s of shape %s", dtype_get_name(weight->dtype),
                   shape_format(weight->shape).text);
  int64_t rows = weight->shape.sizes[0];
  const op_attribute *padding = &call->attributes[PADDING_IDX];
  if (padding->is_set && (padding->integer < -rows || padding->integer >= rows))
    return OP_FAIL(call, "padding_idx: expected an index from -%" PRId64 " to %" PRId64 ", got %" PRId64,
                   rows, rows - 1, padding->integer);
  const int64_t *indices = tensor_data(call->inputs[INPUT]);
  for (int64_t i = 0, count = tensor_count(call->inputs[INPUT]); i < count; i++)
    if (indices[i] < 0 || indices[i] >= rows)
      return OP_FAIL(call, "input: expected indices from 0 to %" PRId64 ", got %" PRId64, rows - 1,
                     indices[i]);
  return SHEARS_OK;
}

static int64_t get_width(const op_call *call) {
  return call->inputs[WEIGHT]->shape.sizes[1];
}

static int64_t get_padding_row(const op_call *call) {
  const op_attribute *padding = &call->attributes[PADDING_IDX];
  if (!padding->is_set)
    return NO_ROW;
  return padding->integer < 0 ? padding->integer + call->inputs[WEIGHT]->shape.sizes[0] : padding->integer;
}

static void read_row(const tensor *table, int64_t row, float *values) {
  const char *start =
      (const char *)tensor_data(table) + (size_t)(row * table->strides[0]) * dtype_get_size(table->dtype);
  convert_elements(values, SHEARS_FLOAT32, 1, start, table->dtype, table->strides[1], table->shape.sizes[1]);
}

static void add_row(float *restrict sum, const float *restrict values, float factor, int64_t width) {
  for (int64_t column = 0; column < width; column++)
    sum[column] += factor * values[column];
}

/* Divides each row of the table's gradient by the number of occurrences of its index in the input. */
static void scale_by_frequency(op_gradient *g) {
  const op_call *call = g->call;
  if (!call->attributes[BY_FREQUENCY].integer || !g->results[WEIGHT] || get_width(call) == 0)
    return;
  tensor *counts = op_zeros(g->scope, SHEARS_FLOAT32, SHAPE(call->inputs[WEIGHT]->shape.sizes[0], 1));
  if (!counts)
    return;
  const int64_t *indices = tensor_data(call->inputs[INPUT]);
  for (int64_t i = 0, count = tensor_count(call->inputs[INPUT]); i < count; i++)
    ((float *)tensor_data(counts))[indices[i]]++;
  tensor *divisors = op_binary(g->scope, "maximum", counts, op_number(g->scope, 1));
  g->results[WEIGHT] = op_div(g->scope, g->results[WEIGHT], divisors);
}

static shears_status embedding_shape(op_call *call) {
  TRY(check_lookup(call));
  shape s = call->inputs[INPUT]->shape;
  if (s.rank == MAX_RANK)
    return OP_FAIL(call, "input: expected at most %d dimensions, got %d", MAX_RANK - 1, s.rank);
  s.sizes[s.rank++] = get_width(call);
  return op_add_output(call, SHEARS_FLOAT32, s);
}

static void embedding_forward(op_call *call) {
  const int64_t *indices = tensor_data(call->inputs[INPUT]);
  float *output = tensor_data(call->outputs[0]);
  for (int64_t i = 0, count = tensor_count(call->inputs[INPUT]); i < count; i++)
    read_row(call->inputs[WEIGHT], indices[i], output + i * get_width(call));
}

static void embedding_backward(op_gradient *g) {
  const tensor *dense_grad = op_dense(g->scope, g->grads[0], SHEARS_FLOAT32);
  float *result = op_create_gradient(g, WEIGHT);
  if (!result)
    return;
  const int64_t *indices = tensor_data(g->call->inputs[INPUT]);
  const float *grad = tensor_data(dense_grad);
  int64_t width = get_width(g->call);
  for (int64_t i = 0, count = tensor_count(g->call->inputs[INPUT]); i < count; i++)
    if (indices[i] != get_padding_row(g->call))
      add_row(result + indices[i] * width, grad + i * width, 1, width);
  scale_by_frequency(g);
}

static shears_status count_bags(op_call *call, int64_t *bag_count) {
  shape input = call->inputs[INPUT]->shape;
  const tensor *offsets = call->inputs[OFFSETS];
  if (input.rank != (offsets ? 1 : 2))
    return OP_FAIL(call, "input: expected a vector with offsets, or a matrix without, got shape %s and %s",
                   shape_format(input).text, offsets ? "offsets" : "no offsets");
  *bag_count = input.sizes[0];
  if (!offsets)
    return SHEARS_OK;
  *bag_count = tensor_count(offsets) - call->attributes[INCLUDE_LAST_OFFSET].integer;
  if (offsets->shape.rank != 1 || *bag_count < 0)
    return OP_FAIL(call, "offsets: expected a vector with the start of each bag, got shape %s",
                   shape_format(offsets->shape).text);
  const int64_t *starts = tensor_data(offsets);
  for (int64_t i = 0; i < offsets->shape.sizes[0]; i++)
    if (i == 0 ? starts[i] != 0 : starts[i] < starts[i - 1] || starts[i] > input.sizes[0])
      return OP_FAIL(call,
                     "offsets: expected non-decreasing values from 0 to at most %" PRId64 ", got %" PRId64
                     " at position %" PRId64,
                     input.sizes[0], starts[i], i + 1);
  return SHEARS_OK;
}

/* In mode max, the hidden output holds the source row of each output element. */
static shears_status bag_shape(op_call *call) {
  int64_t bag_count = 0;
  TRY(check_lookup(call));
  TRY(count_bags(call, &bag_count));
  int64_t mode = call->attributes[MODE].integer;
  const tensor *factors = call->inputs[FACTORS];
  if (factors && mode != SUM)
    return OP_FAIL(call, "per_sample_weights: expected mode \"sum\", got \"%s\"", modes[mode]);
  if (factors && !shape_equal(factors->shape, call->inputs[INPUT]->shape))
    return OP_FAIL(call, "per_sample_weights: expected the input's shape %s, got %s",
                   shape_format(call->inputs[INPUT]->shape).text, shape_format(factors->shape).text);
  TRY(op_add_output(call, SHEARS_FLOAT32, SHAPE(bag_count, get_width(call))));
  return op_add_output(call, SHEARS_INT64, SHAPE(mode == MAX ? bag_count : 0, get_width(call)));
}

/* A range of the input. Entries equal to padding_idx are skipped. */
typedef struct bag {
  int64_t start;
  int64_t end;
  float factor; /* of each entry in the result */
} bag;

static bag get_bag(const op_call *call, int64_t bag_index) {
  const tensor *input = call->inputs[INPUT];
  const tensor *offsets = call->inputs[OFFSETS];
  bag b = {.factor = 1};
  if (offsets) {
    const int64_t *starts = tensor_data(offsets);
    b.start = starts[bag_index];
    b.end = bag_index + 1 < offsets->shape.sizes[0] ? starts[bag_index + 1] : input->shape.sizes[0];
  } else {
    b.start = bag_index * input->shape.sizes[1];
    b.end = b.start + input->shape.sizes[1];
  }
  int64_t entry_count = 0;
  for (int64_t i = b.start; call->attributes[MODE].integer == MEAN && i < b.end; i++)
    entry_count += ((const int64_t *)tensor_data(input))[i] != get_padding_row(call);
  if (entry_count > 0)
    b.factor = 1 / (float)entry_count;
  return b;
}

static float get_entry_factor(const op_call *call, bag b, int64_t entry) {
  return call->inputs[FACTORS] ? ((const float *)tensor_data(call->inputs[FACTORS]))[entry] : b.factor;
}

static void update_maxima(float *maxima, int64_t *argmax, const float *values, int64_t row, int64_t width) {
  for (int64_t column = 0; column < width; column++)
    if (argmax[column] == NO_ROW || values[column] > maxima[column] || isnan(values[column])) {
      maxima[column] = values[column];
      argmax[column] = row;
    }
}

static void bag_forward(op_call *call) {
  int64_t width = get_width(call);
  float *values = op_get_floats(op_empty(call->scope, SHEARS_FLOAT32, SHAPE(width)));
  if (!values)
    return;
  const int64_t *indices = tensor_data(call->inputs[INPUT]);
  float *output = tensor_data(call->outputs[0]);
  int64_t *argmax = tensor_data(call->outputs[1]);
  memset(output, 0, (size_t)tensor_count(call->outputs[0]) * sizeof(float));
  for (int64_t i = 0, count = tensor_count(call->outputs[1]); i < count; i++)
    argmax[i] = NO_ROW;

  for (int64_t bag_index = 0; bag_index < call->outputs[0]->shape.sizes[0]; bag_index++) {
    bag b = get_bag(call, bag_index);
    for (int64_t i = b.start; i < b.end; i++) {
      if (indices[i] == get_padding_row(call))
        continue;
      read_row(call->inputs[WEIGHT], indices[i], values);
      if (call->attributes[MODE].integer == MAX)
        update_maxima(output + bag_index * width, argmax + bag_index * width, values, indices[i], width);
      else
        add_row(output + bag_index * width, values, get_entry_factor(call, b, i), width);
    }
  }
}

static void scatter_max_grad(const op_call *call, const float *grad, float *weight_grad) {
  const int64_t *argmax = tensor_data(call->outputs[1]);
  int64_t width = get_width(call);
  for (int64_t i = 0, count = tensor_count(call->outputs[1]); i < count; i++)
    if (argmax[i] != NO_ROW)
      weight_grad[argmax[i] * width + i % width] += grad[i];
}

/* `values` is scratch memory for one row. Either gradient may be nullptr. */
static void scatter_sum_grad(const op_call *call, const float *grad, float *values, float *weight_grad,
                             float *factor_grad) {
  const int64_t *indices = tensor_data(call->inputs[INPUT]);
  int64_t width = get_width(call);
  for (int64_t bag_index = 0; bag_index < call->outputs[0]->shape.sizes[0]; bag_index++, grad += width) {
    bag b = get_bag(call, bag_index);
    for (int64_t i = b.start; i < b.end; i++) {
      if (indices[i] == get_padding_row(call))
        continue;
      if (weight_grad)
        add_row(weight_grad + indices[i] * width, grad, get_entry_factor(call, b, i), width);
      if (factor_grad) {
        read_row(call->inputs[WEIGHT], indices[i], values);
        factor_grad[i] = (float)sum_centered_products(grad, 0, values, 0, width);
      }
    }
  }
}

static void bag_backward(op_gradient *g) {
  const tensor *grad = op_dense(g->scope, g->grads[0], SHEARS_FLOAT32);
  float *weight_grad = op_create_gradient(g, WEIGHT);
  float *factor_grad = op_create_gradient(g, FACTORS);
  if (g->scope->status != SHEARS_OK || tensor_count(grad) == 0)
    return;
  const tensor *row = op_empty(g->scope, SHEARS_FLOAT32, SHAPE(get_width(g->call)));
  if (!row)
    return;
  if (g->call->attributes[MODE].integer != MAX)
    scatter_sum_grad(g->call, tensor_data(grad), tensor_data(row), weight_grad, factor_grad);
  else if (weight_grad)
    scatter_max_grad(g->call, tensor_data(grad), weight_grad);
  scale_by_frequency(g);
}

#define PADDING OP_OPTIONAL("padding_idx", PARAMETER_INTEGER, .no_default = true)

const op_def embedding_defs[] = {
    {.name = "embedding",
     .summary = "The rows of the weight at the given indices. Row padding_idx gets no gradient.",
     .parameters = {OP_REQUIRED("input", PARAMETER_INDICES, .saved = true),
                    OP_REQUIRED("weight", PARAMETER_TENSOR), PADDING,
                    OP_OPTIONAL("scale_grad_by_freq", PARAMETER_FLAG)},
     .flags = OP_FUNCTIONAL,
     .shape = embedding_shape,
     .forward = embedding_forward,
     .backward = embedding_backward,
     .channels = CHANNELS_WEIGHTED,
     .lowering = "embedding"},
    {.name = "embedding_bag",
     .summary = "The sum, mean or maximum of each bag of rows of the weight. An empty bag yields zeros.",
     .parameters = {OP_REQUIRED("input", PARAMETER_INDICES, .saved = true),
                    OP_REQUIRED("weight", PARAMETER_TENSOR, .saved = true),
                    OP_OPTIONAL("offsets", PARAMETER_INDICES, .saved = true),
                    OP_OPTIONAL("per_sample_weights", PARAMETER_FLOATS, .saved = true), PADDING,
                    OP_OPTIONAL("scale_grad_by_freq", PARAMETER_FLAG),
                    OP_DEFAULT("mode", PARAMETER_CHOICE, MEAN, .choices = modes),
                    OP_OPTIONAL("include_last_offset", PARAMETER_FLAG)},
     .flags = OP_FUNCTIONAL | OP_BILINEAR,
     .hidden_output_count = 1,
     .shape = bag_shape,
     .forward = bag_forward,
     .backward = bag_backward,
     .channels = CHANNELS_WEIGHTED,
     .lowering = "embedding_bag"},
    {},
};
