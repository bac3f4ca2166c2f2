/* A loop with more accumulators than any instruction set has registers, which check_spills.py must report. */
#include <stddef.h>

typedef float vector __attribute__((vector_size(16)));

constexpr int ACCUMULATOR_COUNT = 40;

void sum_columns(const vector *rows, size_t row_count, vector *totals);

void sum_columns(const vector *rows, size_t row_count, vector *totals) {
  vector sums[ACCUMULATOR_COUNT] = {};
  for (size_t row = 0; row < row_count; row++) {
#pragma GCC unroll 40
    for (size_t i = 0; i < ACCUMULATOR_COUNT; i++)
      sums[i] += rows[row * ACCUMULATOR_COUNT + i];
  }
#pragma GCC unroll 40
  for (size_t i = 0; i < ACCUMULATOR_COUNT; i++)
    totals[i] = sums[i] * sums[i];
}
