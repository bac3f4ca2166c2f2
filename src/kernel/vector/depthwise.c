/* Traverses a plane in columns one vector wide. Each input line is loaded once, and added to the sums of all
 * output lines that depend on it. */
#include "kernel/depthwise.h"

#include "kernel/packed_layout.h"
#include "kernel/vector/vec_math.h"

#ifdef VEC_HAS_MASKED_LOADS

/* Few enough lines to stay in L1 for the next column of vectors. */
constexpr int BAND_LINES = 28;

/* The loads for the three taps of a line, with masks of the lanes that are inside the plane. */
typedef struct line_loads {
  ptrdiff_t start;
  vec_mask masks[4];
} line_loads;

SPECIALIZED ptrdiff_t get_load_offset(size_t stride, size_t load) {
  return (ptrdiff_t)(stride == 1 ? load : load / 2 * 2 + load % 2 * VEC_LANES);
}

SPECIALIZED line_loads prepare_loads(size_t stride, const sliding_axis *x, size_t column) {
  line_loads loads = {.start = (ptrdiff_t)(column * stride) - (ptrdiff_t)x->padding};
  float half_width = (float)(int32_t)x->inputs / 2;
  vec center_distance = vec_lane_indices() + ((float)loads.start + 0.5F - half_width);
  UNROLLED
  for (size_t load = 0; load < 2 + stride; load++)
    loads.masks[load] =
        vec_less(vec_abs(center_distance + (float)get_load_offset(stride, load)), vec_set(half_width));
  return loads;
}

SPECIALIZED void load_taps(size_t stride, const float *source, const line_loads *loads,
                           vec taps[DEPTHWISE_SIDE]) {
  vec loaded[4];
  UNROLLED
  for (size_t load = 0; load < 2 + stride; load++)
    loaded[load] = vec_load_masked(source + get_load_offset(stride, load), loads->masks[load]);
  taps[0] = stride == 1 ? loaded[0] : vec_extract_even(loaded[0], loaded[1]);
  taps[1] = stride == 1 ? loaded[1] : vec_extract_odd(loaded[0], loaded[1]);
  taps[2] = stride == 1 ? loaded[2] : vec_extract_even(loaded[2], loaded[3]);
}

/* `line` counts from the top of the padding. */
SPECIALIZED void load_padded_taps(size_t stride, const depthwise_plane *plane, const line_loads *loads,
                                  size_t line, vec taps[DEPTHWISE_SIDE]) {
  const sliding_window *window = plane->window;
  if (line - window->y.padding < window->y.inputs)
    load_taps(stride, plane->input + (line - window->y.padding) * window->x.inputs + loads->start, loads,
              taps);
  else
    taps[0] = taps[1] = taps[2] = vec_set(0);
}

static inline vec add_line(const vec *weights, const vec *taps, vec sum) {
  return vec_fma(weights[2], taps[2], vec_fma(weights[1], taps[1], vec_fma(weights[0], taps[0], sum)));
}

/* The partial sums of the current output line and, with a stride of 1, of the next. */
typedef struct line_sums {
  vec current;
  vec next;
} line_sums;

/* Adds the last input line of the current output line, and returns that output. */
SPECIALIZED vec complete_line(size_t stride, const vec *weights, vec bias, const vec *taps, line_sums *sums) {
  vec value = add_line(weights + 2 * DEPTHWISE_SIDE, taps, sums->current);
  vec started = add_line(weights, taps, bias);
  sums->current = stride == 1 ? add_line(weights + DEPTHWISE_SIDE, taps, sums->next) : started;
  sums->next = started;
  return value;
}

/* Computes the lines of a column before `inner_lines` without bounds checks, and stores them as full vectors.
 */
SPECIALIZED void convolve_column(size_t stride, const depthwise_plane *plane, const vec *weights,
                                 index_range lines, size_t column) {
  const sliding_axis *x = &plane->window->x;
  const vec *middle = weights + DEPTHWISE_SIDE;
  line_loads loads = prepare_loads(stride, x, column);
  vec bias = vec_set(plane->bias);
  vec taps[DEPTHWISE_SIDE];
  line_sums sums = {bias, bias};
  UNROLLED
  for (size_t i = 0; i < DEPTHWISE_SIDE - stride; i++) {
    load_padded_taps(stride, plane, &loads, lines.first * stride + i, taps);
    (void)complete_line(stride, weights, bias, taps, &sums);
  }

  size_t line = lines.first;
  float *output = plane->output + line * x->outputs + column;
  if (line < plane->inner_lines) {
    const float *input = plane->input +
                         (line * stride + DEPTHWISE_SIDE - stride - plane->window->y.padding) * x->inputs +
                         loads.start;
    for (; line < size_min(plane->inner_lines, lines.end); line++, output += x->outputs) {
      UNROLLED
      for (size_t i = 0; i < stride; i++, input += x->inputs) {
        load_taps(stride, input, &loads, taps);
        if (i + 1 < stride)
          sums.current = add_line(middle, taps, sums.current);
        /* The hardware prefetcher misses column-wise access. The next plane follows the last band. */
        __builtin_prefetch(input + BAND_LINES * x->inputs);
        if (stride * VEC_LANES > CACHE_LINE_FLOATS)
          __builtin_prefetch(input + BAND_LINES * x->inputs + VEC_LANES);
      }
      __builtin_prefetch(output + BAND_LINES / stride * x->outputs);
      vec value = complete_line(stride, weights, bias, taps, &sums);
      vec_store(output, vec_clamp(value, plane->bounds.low, plane->bounds.high));
    }
  }

  size_t lanes = size_min(VEC_LANES, x->outputs - column);
  for (; line < lines.end; line++, output += x->outputs) {
    if (stride == 2) {
      load_padded_taps(stride, plane, &loads, line * stride + 1, taps);
      sums.current = add_line(middle, taps, sums.current);
    }
    load_padded_taps(stride, plane, &loads, line * stride + 2, taps);
    vec value = complete_line(stride, weights, bias, taps, &sums);
    if (plane->residual)
      value += vec_load_up_to(plane->residual + (output - plane->output), lanes);
    vec_store_up_to(output, vec_clamp(value, plane->bounds.low, plane->bounds.high), lanes);
  }
}

/* Takes the structs by value, so that the compiler need not assume that stores alias them. */
SPECIALIZED void convolve_plane(size_t stride, depthwise_plane plane, sliding_window window) {
  plane.window = &window;
  vec weights[DEPTHWISE_TAPS];
  UNROLLED
  for (size_t tap = 0; tap < DEPTHWISE_TAPS; tap++)
    weights[tap] = vec_set(plane.weights[tap]);
  for (size_t line = 0; line < window.y.outputs; line += BAND_LINES / stride) {
    index_range lines = {line, size_min(line + BAND_LINES / stride, window.y.outputs)};
    /* From right to left, so that a later store replaces what a full vector writes past the end of a line. */
    for (size_t vector = divide_up(window.x.outputs, VEC_LANES); vector-- > 0;)
      convolve_column(stride, &plane, weights, lines, vector * VEC_LANES);
  }
}

static void convolve(const depthwise_plane *plane) {
  if (plane->window->x.stride == 1)
    convolve_plane(1, *plane, *plane->window);
  else
    convolve_plane(2, *plane, *plane->window);
}

const depthwise_kernels KERNEL_TABLE(depthwise_kernels) = {convolve, VEC_LANES};

#else

const depthwise_kernels KERNEL_TABLE(depthwise_kernels) = {nullptr, VEC_LANES};

#endif
