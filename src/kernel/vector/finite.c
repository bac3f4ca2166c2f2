#include "kernel/finite.h"
#include "kernel/vector/vec.h"

/* The difference between the bound and a magnitude is negative where the bound is exceeded. */
static bool is_bounded(const float *values, size_t count, int32_t max_magnitude) {
  ivec differences = {};
  size_t i = 0;
#pragma GCC unroll 4
  for (; i + VEC_LANES <= count; i += VEC_LANES)
    differences |= max_magnitude - (ivec_load(values + i) & INT32_MAX);
  if (i < count)
    differences |= max_magnitude - ((ivec)vec_load_first(values + i, count - i) & INT32_MAX);
  int32_t result = 0;
  for (int lane = 0; lane < VEC_LANES; lane++)
    result |= differences[lane];
  return result >= 0;
}

const finite_kernels KERNEL_TABLE(finite_kernels) = {is_bounded};
