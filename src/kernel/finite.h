/* Tests of an array for NaN and infinities. They compare bit patterns, so they raise no floating-point
 * exception, and are correct under -ffast-math. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernel/dispatch.h"

/* Bit patterns of magnitudes. Only a NaN's exceeds MAGNITUDE_INFINITE. */
constexpr int32_t MAGNITUDE_MAX_FINITE = 0x7F7FFFFF;
constexpr int32_t MAGNITUDE_INFINITE = 0x7F800000;

typedef struct finite_kernels {
  bool (*is_bounded)(const float *values, size_t count, int32_t max_magnitude);
} finite_kernels;

KERNEL_DECLARE(finite_kernels, finite_kernels);

/* Whether the bit pattern of each magnitude is at most `max_magnitude`. */
static inline bool kernel_is_bounded(instruction_set isa, const float *values, size_t count,
                                     int32_t max_magnitude) {
  return KERNEL_SELECT(finite_kernels, isa)->is_bounded(values, count, max_magnitude);
}

static inline bool kernel_is_finite(instruction_set isa, const float *values, size_t count) {
  return kernel_is_bounded(isa, values, count, MAGNITUDE_MAX_FINITE);
}
