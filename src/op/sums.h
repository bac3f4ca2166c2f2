/* Sums over dense arrays, for reductions, convolution and normalization. */
#pragma once

#include <stdint.h>

/* Independent partial sums allow pipelining and vectorization. */
constexpr int PARTIAL_SUMS = 8;

static inline double sum_partials(const double partials[PARTIAL_SUMS]) {
  double sum = 0;
  for (int lane = 0; lane < PARTIAL_SUMS; lane++)
    sum += partials[lane];
  return sum;
}

static inline double sum_values(const float *values, int64_t count) {
  double partials[PARTIAL_SUMS] = {};
  int64_t i = 0;
  for (; i + PARTIAL_SUMS <= count; i += PARTIAL_SUMS)
    for (int lane = 0; lane < PARTIAL_SUMS; lane++)
      partials[lane] += values[i + lane];
  for (; i < count; i++)
    partials[0] += values[i];
  return sum_partials(partials);
}

/* The sum of (a - a_center) * (b - b_center). */
static inline double sum_centered_products(const float *a, float a_center, const float *b, float b_center,
                                           int64_t count) {
  double partials[PARTIAL_SUMS] = {};
  int64_t i = 0;
  for (; i + PARTIAL_SUMS <= count; i += PARTIAL_SUMS)
    for (int lane = 0; lane < PARTIAL_SUMS; lane++)
      partials[lane] += (a[i + lane] - a_center) * (b[i + lane] - b_center);
  for (; i < count; i++)
    partials[0] += (a[i] - a_center) * (b[i] - b_center);
  return sum_partials(partials);
}

/* What batch_norm and layer_norm save for backward, per channel or row. */
typedef struct statistics {
  float mean;
  float inverse_std;
} statistics;
