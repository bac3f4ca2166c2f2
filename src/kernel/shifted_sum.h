/* A weighted sum of shifted copies of one array: a depthwise convolution whose plane is flat. */
#pragma once

#include <stddef.h>

#include "kernel/dispatch.h"

/* Arrays are read and written up to this many elements past their length. */
constexpr int SHIFTED_SUM_SLACK = 64;

typedef struct shifted_term {
  ptrdiff_t offset;
  float weight;
} shifted_term;

typedef struct shifted_sum_kernels {
  /* result[i] is the sum of weight * source[offset + i] over the terms. */
  void (*sum)(float *result, const float *source, size_t length, const shifted_term *terms,
              size_t term_count);
} shifted_sum_kernels;

KERNEL_DECLARE(shifted_sum_kernels, shifted_sum_kernels);
