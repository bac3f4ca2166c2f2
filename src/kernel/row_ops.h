/* Reductions and normalizations of a contiguous, nonempty row of floats. */
#pragma once

#include <stddef.h>

#include "kernel/dispatch.h"

/* `output` may be `input`. */
typedef struct row_kernels {
  float (*sum)(const float *input, size_t count);
  float (*dot)(const float *left, const float *right, size_t count);
  void (*softmax)(const float *input, float *output, size_t count);
  void (*log_softmax)(const float *input, float *output, size_t count);
  /* (x - mean) / sqrt(variance + epsilon), with the biased variance. Then the scales and the shifts, unless
   * nullptr. */
  void (*standardize)(const float *input, const float *scales, const float *shifts, float *output,
                      size_t count, float epsilon);
} row_kernels;

KERNEL_DECLARE(row_kernels, row_kernels);
