/* Convolution on three dense float32 arrays:
 *
 *   image  [batch, in_channels, the window's input sizes]
 *   weight [out_channels, in_channels / groups, the kernel's sizes]
 *   output [batch, out_channels, the window's output sizes]
 *
 * Computing one from the other two yields the forward pass of a convolution and its two gradients or,
 * with `image` and `output` swapped, those of a transposed convolution. */
#pragma once

#include "op/window.h"

typedef struct convolution {
  window window;
  int64_t batch;
  int64_t in_channels;
  int64_t out_channels;
  int64_t groups;
} convolution;

typedef enum convolve_target { TO_OUTPUT, TO_IMAGE, TO_WEIGHT } convolve_target;

/* Adds to the array that `target` selects, and only reads the other two. */
[[nodiscard]] shears_status convolve(context *ctx, const convolution *c, convolve_target target, float *image,
                                     float *weight, float *output);
