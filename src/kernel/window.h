/* The sliding window of convolution and pooling. Images are contiguous, in CHW order; in 1-D, H is 1. */
#pragma once

#include "kernel/partition.h"

/* Tap t of output i reads input i * stride + t * dilation - padding, which may be out of bounds. All fields
 * are at most 2^30, and all but `padding` at least 1. */
typedef struct sliding_axis {
  size_t inputs;
  size_t outputs;
  size_t taps;
  size_t stride;
  size_t dilation;
  size_t padding;
} sliding_axis;

typedef struct sliding_window {
  sliding_axis y;
  sliding_axis x;
} sliding_window;

/* The `y` axis of a 1-D image. */
#define SINGLE_ROW ((sliding_axis){.inputs = 1, .outputs = 1, .taps = 1, .stride = 1, .dilation = 1})

/* Returns the range of i < count for which padded position start + i * step is inside the input. */
static inline index_range get_valid_range(const sliding_axis *axis, uint64_t start, size_t step,
                                          size_t count) {
  uint64_t limit = (uint64_t)axis->padding + axis->inputs;
  if (start >= axis->padding && start + (uint64_t)(count - 1) * step < limit)
    return (index_range){0, count};
  uint64_t first = start < axis->padding ? (axis->padding - start + step - 1) / step : 0;
  uint64_t end = start < limit ? (limit - start + step - 1) / step : 0;
  end = end < count ? end : count;
  return first < end ? (index_range){(size_t)first, (size_t)end} : (index_range){0, 0};
}
