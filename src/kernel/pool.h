/* Maximum and average pooling. Planes are independent, so callers may partition them. */
#pragma once

#include "base/enumeration.h"
#include "kernel/dispatch.h"
#include "kernel/window.h"

/* Plan files store these values, so the list only grows at the end. */
#define POOL_KINDS(X)                                                                                        \
  X(POOL_MAX, "max_pool")     /* propagates NaN; a window entirely outside the plane yields -infinity */     \
  X(POOL_AVERAGE, "avg_pool") /* divides by the number of taps inside the plane */                           \
  X(POOL_AVERAGE_PADDED, "padded_avg_pool") /* divides by the number inside the plane and its padding */

typedef enum pool_kind { POOL_KINDS(AS_ENUMERATOR) } pool_kind;

typedef struct pooling {
  pool_kind kind;
  sliding_window window;
  size_t padding_bottom; /* these two are used only by POOL_AVERAGE_PADDED */
  size_t padding_right;
  float divisor; /* if not 0, an average divides by this instead */
} pooling;

typedef struct pool_kernels {
  void (*pool)(const pooling *pool, const float *input, float *output, size_t planes);
} pool_kernels;

KERNEL_DECLARE(pool_kernels, pool_kernels);

/* `input` and `output` must not overlap. */
static inline void pool_planes(instruction_set isa, const pooling *pool, const float *input, float *output,
                               size_t planes) {
  KERNEL_SELECT(pool_kernels, isa)->pool(pool, input, output, planes);
}
