/* The depthwise layout: 3x3 windows with a stride of 1 or 2, read directly from the image, since so little
 * arithmetic does not amortize staging. Other shapes use strips. Weights are stored row-major. */
#pragma once

#include "kernel/staging.h"

constexpr int DEPTHWISE_SIDE = 3;
constexpr int DEPTHWISE_TAPS = DEPTHWISE_SIDE * DEPTHWISE_SIDE;

typedef struct depthwise_plane {
  const sliding_window *window;
  const float *weights;
  float bias;
  const float *input;
  const float *residual; /* or nullptr */
  float *output;
  output_bounds bounds;
  /* This many output lines from the top have no residual, need no padding after their first input lines, and
   * end at least a vector's excess before the end of the plane. */
  size_t inner_lines;
} depthwise_plane;

typedef struct depthwise_kernels {
  void (*convolve)(const depthwise_plane *plane); /* nullptr without VEC_HAS_MASKED_LOADS */
  size_t lanes;
} depthwise_kernels;

KERNEL_DECLARE(depthwise_kernels, depthwise_kernels);
