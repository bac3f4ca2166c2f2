#pragma once

#include <stddef.h>
#include <string.h>

/* Strides are in floats. */
static inline void copy_strided(const float *source, size_t source_stride, size_t count, float *target,
                                size_t target_stride) {
  if (source_stride == 1 && target_stride == 1) {
    memmove(target, source, count * sizeof(float));
    return;
  }
  for (size_t i = 0; i < count; i++)
    target[i * target_stride] = source[i * source_stride];
}
