/* The geometry of a window that slides over one to three spatial dimensions, for convolution and pooling.
 * There are always three axes: where there are fewer dimensions, the leading axes have size 1. */
#pragma once

#include "op/op.h"

constexpr int WINDOW_AXES = 3;

/* Output `o` reads the inputs `o * stride - before + k * dilation`, for each `k` below `kernel`.
 * No field exceeds INT32_MAX, so a product of two cannot overflow. */
typedef struct window_axis {
  int64_t input;
  int64_t output;
  int64_t kernel;
  int64_t stride;
  int64_t dilation;
  int64_t before;
  int64_t after;
} window_axis;

typedef struct window {
  int rank;
  window_axis axes[WINDOW_AXES];
} window;

/* Each list has one value for all dimensions or one for each, and is empty for the default. Padding may also
 * have two for each: all those before, then all those after. */
typedef struct window_options {
  shape kernel;
  shape stride;
  shape padding;
  shape dilation;
  bool ceil_mode;
} window_options;

/* Checks a list as above, and expands it to one value per axis. Leading axes get `default_value`. */
[[nodiscard]] shears_status window_expand_list(const op_call *call, const char *name, shape list, int rank,
                                               int64_t min_value, int64_t default_value,
                                               int64_t values[WINDOW_AXES]);

/* Checks the options and the call's first input, which is [channels, ...] or [batch, channels, ...] with
 * `rank` spatial dimensions. Fills all but the output sizes. */
[[nodiscard]] shears_status window_parse(const op_call *call, int rank, const window_options *options,
                                         window *result);

/* window_parse, followed by computing the output sizes. */
[[nodiscard]] shears_status window_compute(const op_call *call, int rank, const window_options *options,
                                           window *result);

/* `s` with its trailing sizes replaced by those of the window's input, or output. */
shape window_get_input_shape(const window *w, shape s);
shape window_get_output_shape(const window *w, shape s);

static inline int64_t window_get_extent(const window_axis *axis) {
  return (axis->kernel - 1) * axis->dilation + 1;
}

static inline int64_t window_count_inputs(const window *w) {
  return w->axes[0].input * w->axes[1].input * w->axes[2].input;
}

static inline int64_t window_count_outputs(const window *w) {
  return w->axes[0].output * w->axes[1].output * w->axes[2].output;
}

/* The indices `i` below `count` for which `origin + i * step` is within the axis's input. */
typedef struct window_span {
  int64_t first; /* the lowest such index */
  int64_t count;
  int64_t start; /* its input position */
} window_span;

window_span window_clip(const window_axis *axis, int64_t origin, int64_t step, int64_t count);
