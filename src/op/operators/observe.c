/* Statistics for quantization observers: ranges and histograms. NaN and infinities are ignored. */
#include "op/compose.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

constexpr int MAX_BIN_COUNT = 1 << 24;

/* ---- finite_range ---- */

static op_axis get_channel_axis(const op_call *call) {
  const tensor *input = call->inputs[0];
  return call->attributes[0].is_set ? op_get_axis(input->shape, call->attributes[0].integer)
                                    : (op_axis){1, 1, tensor_count(input)};
}

static shears_status range_shape(op_call *call) {
  shape s = call->attributes[0].is_set ? SHAPE(get_channel_axis(call).size) : SCALAR_SHAPE;
  TRY(op_add_output(call, SHEARS_FLOAT32, s));
  return op_add_output(call, SHEARS_FLOAT32, s);
}

static void extend_range(const float *values, int64_t count, float *lowest, float *highest) {
  float low = *lowest;
  float high = *highest;
  for (int64_t i = 0; i < count; i++) {
    if (values[i] < low && values[i] >= -FLT_MAX)
      low = values[i];
    if (values[i] > high && values[i] <= FLT_MAX)
      high = values[i];
  }
  *lowest = low;
  *highest = high;
}

static void range_forward(op_call *call) {
  op_axis axis = get_channel_axis(call);
  const float *input = tensor_data(call->inputs[0]);
  float *lowest = tensor_data(call->outputs[0]);
  float *highest = tensor_data(call->outputs[1]);
  for (int64_t channel = 0; channel < axis.size; channel++) {
    lowest[channel] = INFINITY;
    highest[channel] = -INFINITY;
  }
  for (int64_t i = 0; axis.inner > 0 && i < axis.outer * axis.size; i++)
    extend_range(input + i * axis.inner, axis.inner, &lowest[i % axis.size], &highest[i % axis.size]);
}

/* ---- histc ---- */

enum { BINS, MIN, MAX };

static shears_status histc_shape(op_call *call) {
  const tensor *weight = call->inputs[1];
  int64_t bin_count = call->attributes[BINS].integer;
  double low = call->attributes[MIN].number;
  double high = call->attributes[MAX].number;
  if (bin_count < 1 || bin_count > MAX_BIN_COUNT)
    return OP_FAIL(call, "bins: expected 1 to %d, got %" PRId64, MAX_BIN_COUNT, bin_count);
  if (!(low >= -FLT_MAX && low <= high && high <= FLT_MAX))
    return OP_FAIL(call, "expected a finite range from min up to max, got %g to %g", low, high);
  if (weight && !shape_equal(weight->shape, call->inputs[0]->shape))
    return OP_FAIL(call, "weight: expected the input's shape %s, got %s",
                   shape_format(call->inputs[0]->shape).text, shape_format(weight->shape).text);
  return op_add_output(call, SHEARS_FLOAT32, SHAPE(bin_count));
}

static void histc_forward(op_call *call) {
  const float *input = tensor_data(call->inputs[0]);
  const float *weights = op_get_floats(call->inputs[1]);
  int64_t count = tensor_count(call->inputs[0]);
  int64_t bin_count = call->attributes[BINS].integer;
  float low = (float)call->attributes[MIN].number;
  float high = (float)call->attributes[MAX].number;
  if (low == high) {
    low = INFINITY;
    high = -INFINITY;
    extend_range(input, count, &low, &high);
  }
  if (low == high) {
    low -= 1;
    high += 1;
  }

  /* float32 counts would saturate at 2^24. */
  tensor *sums = op_zeros(call->scope, SHEARS_FLOAT64, SHAPE(bin_count));
  if (!sums)
    return;
  double *totals = tensor_data(sums);
  for (int64_t i = 0; i < count; i++) {
    if (!(input[i] >= low && input[i] <= high))
      continue;
    float position = (input[i] - low) * (float)bin_count / (high - low);
    totals[position < (float)bin_count ? (int64_t)position : bin_count - 1] += weights ? weights[i] : 1;
  }
  tensor_copy(call->outputs[0], sums);
}

/* ---- least_error_bins. Lengths are in bin widths, and values are uniform within a bin. ---- */

typedef struct histogram {
  const float *counts;
  int64_t bin_count;
  double level_count;
} histogram;

/* The integral from 0 to x of the squared distance to the nearest of the levels, which are `step` apart. */
static double integrate_error(const histogram *h, double step, double x) {
  double level = fmin(fmax(floor(x / step), 0), h->level_count - 1);
  double offset = x - (level + 0.5) * step;
  return level * step * step * step / 12 + offset * offset * offset / 3;
}

/* The squared error of all the values, if the levels span the bins from `first` to `last`. */
static double compute_span_error(const histogram *h, int64_t first, int64_t last) {
  double step = (double)(last - first + 1) / h->level_count;
  double error = 0;
  double before = integrate_error(h, step, (double)-first);
  for (int64_t bin = 0; bin < h->bin_count; bin++) {
    double after = integrate_error(h, step, (double)(bin + 1 - first));
    error += h->counts[bin] * (after - before);
    before = after;
  }
  return error;
}

static shears_status search_shape(op_call *call) {
  const tensor *input = call->inputs[0];
  if (input->shape.rank != 1 || tensor_count(input) == 0)
    return OP_FAIL(call, "input: expected a count for each bin, got the shape %s",
                   shape_format(input->shape).text);
  if (call->attributes[0].integer < 1)
    return OP_FAIL(call, "levels: expected 1 or more, got %" PRId64, call->attributes[0].integer);
  return op_add_output(call, SHEARS_INT64, SHAPE(2));
}

/* Trims a further `quantile_step` of the values from the end that loses more bins, until the error grows. */
static void search_span(const histogram *h, const double *cumulative, int64_t *first, int64_t *last) {
  const double quantile_step = 1e-5;
  double total = cumulative[h->bin_count - 1];
  double low_quantile = 0;
  double high_quantile = 1;
  double min_error = INFINITY;
  while (low_quantile < high_quantile) {
    int64_t left = *first;
    int64_t right = *last;
    while (left < *last && (float)cumulative[left] < (float)((low_quantile + quantile_step) * total))
      left++;
    while (right > *first && (float)cumulative[right] > (float)((high_quantile - quantile_step) * total))
      right--;
    if (left - *first > *last - right) {
      right = *last;
      low_quantile += quantile_step;
    } else {
      left = *first;
      high_quantile -= quantile_step;
    }
    if (left == *first && right == *last)
      continue;
    double error = compute_span_error(h, left, right);
    if (error > min_error)
      return;
    min_error = error;
    *first = left;
    *last = right;
  }
}

static void search_forward(op_call *call) {
  histogram h = {.counts = tensor_data(call->inputs[0]),
                 .bin_count = tensor_count(call->inputs[0]),
                 .level_count = (double)call->attributes[0].integer};
  const tensor *sums = op_empty(call->scope, SHEARS_FLOAT64, SHAPE(h.bin_count));
  if (sums) {
    double *cumulative = tensor_data(sums);
    for (int64_t bin = 0; bin < h.bin_count; bin++)
      cumulative[bin] = (bin > 0 ? cumulative[bin - 1] : 0) + h.counts[bin];
    int64_t *span = tensor_data(call->outputs[0]);
    span[0] = 0;
    span[1] = h.bin_count - 1;
    search_span(&h, cumulative, &span[0], &span[1]);
  }
}

const op_def observe_defs[] = {
    {.name = "finite_range",
     .summary = "The minimum and maximum finite element, overall or at each position along axis.",
     .parameters = {OP_REQUIRED("input", PARAMETER_FLOATS), OP_DEFAULT("axis", PARAMETER_DIM, 1)},
     .extra_output_count = 1,
     .shape = range_shape,
     .forward = range_forward},
    {.name = "histc",
     .summary =
         "Counts the elements in equal bins from min to max, or over the input's range if those are equal.",
     .parameters = {OP_REQUIRED("input", PARAMETER_FLOATS), OP_DEFAULT("bins", PARAMETER_INTEGER, 100),
                    OP_OPTIONAL("min", PARAMETER_NUMBER), OP_OPTIONAL("max", PARAMETER_NUMBER),
                    OP_OPTIONAL("weight", PARAMETER_FLOATS)},
     .flags = OP_PUBLIC,
     .shape = histc_shape,
     .forward = histc_forward},
    {.name = "least_error_bins",
     .summary =
         "The range of histogram bins that minimizes the squared error of quantizing to `levels` levels.",
     .parameters = {OP_REQUIRED("input", PARAMETER_FLOATS), OP_REQUIRED("levels", PARAMETER_INTEGER)},
     .shape = search_shape,
     .forward = search_forward},
    {},
};
