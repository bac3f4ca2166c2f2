#include "op/window.h"

#include <inttypes.h>

shears_status window_expand_list(const op_call *call, const char *name, shape list, int rank,
                                 int64_t min_value, int64_t default_value, int64_t values[WINDOW_AXES]) {
  for (int axis = 0; axis < WINDOW_AXES; axis++)
    values[axis] = default_value;
  if (list.rank > 1 && list.rank != rank)
    return OP_FAIL(call, "%s: expected one integer, or one for each of %d dimensions, got %s", name, rank,
                   shape_format(list).text);
  for (int dim = 0; list.rank > 0 && dim < rank; dim++) {
    int64_t value = list.sizes[list.rank > 1 ? dim : 0];
    if (value < min_value || value > INT32_MAX)
      return OP_FAIL(call, "%s: expected %" PRId64 " to %d, got %" PRId64, name, min_value, INT32_MAX, value);
    values[WINDOW_AXES - rank + dim] = value;
  }
  return SHEARS_OK;
}

static shape get_trailing_sizes(shape s, int count) {
  shape last = {.rank = count};
  for (int i = 0; i < count; i++)
    last.sizes[i] = s.sizes[s.rank - count + i];
  return last;
}

shears_status window_parse(const op_call *call, int rank, const window_options *options, window *result) {
  static const char *const dimension_names[] = {"length", "height, width", "depth, height, width"};
  shape input = call->inputs[0]->shape;
  if (input.rank != rank + 1 && input.rank != rank + 2)
    return OP_FAIL(call, "input: expected shape [batch, channels, %s], with or without the batch, got %s",
                   dimension_names[rank - 1], shape_format(input).text);
  shape leading = options->padding;
  shape trailing = options->padding;
  if (options->padding.rank == 2 * rank) {
    leading.rank = rank;
    trailing = get_trailing_sizes(options->padding, rank);
  }

  int64_t sizes[WINDOW_AXES], kernel[WINDOW_AXES], stride[WINDOW_AXES], dilation[WINDOW_AXES];
  int64_t before[WINDOW_AXES], after[WINDOW_AXES];
  TRY(window_expand_list(call, "the input's spatial size", get_trailing_sizes(input, rank), rank, 1, 1,
                         sizes));
  TRY(window_expand_list(call, "kernel_size", options->kernel, rank, 1, 1, kernel));
  TRY(window_expand_list(call, "stride", options->stride, rank, 1, 1, stride));
  TRY(window_expand_list(call, "dilation", options->dilation, rank, 1, 1, dilation));
  TRY(window_expand_list(call, "padding", leading, rank, 0, 0, before));
  TRY(window_expand_list(call, "padding", trailing, rank, 0, 0, after));
  result->rank = rank;
  for (int i = 0; i < WINDOW_AXES; i++)
    result->axes[i] = (window_axis){sizes[i], 1, kernel[i], stride[i], dilation[i], before[i], after[i]};
  return SHEARS_OK;
}

shears_status window_compute(const op_call *call, int rank, const window_options *options, window *result) {
  TRY(window_parse(call, rank, options, result));
  for (int i = 0; i < WINDOW_AXES; i++) {
    window_axis *axis = &result->axes[i];
    int64_t padded_size = axis->before + axis->input + axis->after;
    int64_t max_offset = padded_size - window_get_extent(axis) + (options->ceil_mode ? axis->stride - 1 : 0);
    if (max_offset < 0)
      return OP_FAIL(call,
                     "input: expected a size of at least %" PRId64 " to fit the kernel, got %" PRId64
                     " with padding, from shape %s",
                     window_get_extent(axis), padded_size, shape_format(call->inputs[0]->shape).text);
    axis->output = max_offset / axis->stride + 1;
    /* In ceil mode, the last window must start within the input or its leading padding. */
    if (options->ceil_mode && (axis->output - 1) * axis->stride >= axis->before + axis->input)
      axis->output--;
    if (axis->output > INT32_MAX)
      return OP_FAIL(call, "expected an output size of at most %d, got %" PRId64, INT32_MAX, axis->output);
  }
  return SHEARS_OK;
}

shape window_get_input_shape(const window *w, shape s) {
  for (int i = 1; i <= w->rank; i++)
    s.sizes[s.rank - i] = w->axes[WINDOW_AXES - i].input;
  return s;
}

shape window_get_output_shape(const window *w, shape s) {
  for (int i = 1; i <= w->rank; i++)
    s.sizes[s.rank - i] = w->axes[WINDOW_AXES - i].output;
  return s;
}

window_span window_clip(const window_axis *axis, int64_t origin, int64_t step, int64_t count) {
  int64_t first = origin < 0 ? (step - 1 - origin) / step : 0;
  int64_t end = origin < axis->input ? (axis->input - 1 - origin) / step + 1 : 0;
  if (end > count)
    end = count;
  return first < end ? (window_span){first, end - first, origin + first * step} : (window_span){0, 0, 0};
}
