#include "kernel/matrix_costs.h"

#include <math.h>

#define NEON_COSTS                                                                                           \
  {.scatter = 1.5,                                                                                           \
   .move = 2.0,                                                                                              \
   .line = 6,                                                                                                \
   .group = 10,                                                                                              \
   .l2_bytes = 512 << 10,                                                                                    \
   .l2_bandwidth = 16,                                                                                       \
   .memory_bandwidth = 5,                                                                                    \
   .block_bytes = 20 << 10,                                                                                  \
   .min_group_steps = 10,                                                                                    \
   .tile_bytes = 192 << 10}

#define AVX2_COSTS                                                                                           \
  {.scatter = 1.2,                                                                                           \
   .move = 2.0,                                                                                              \
   .line = 6,                                                                                                \
   .group = 10,                                                                                              \
   .l2_bytes = 768 << 10,                                                                                    \
   .l2_bandwidth = 28,                                                                                       \
   .memory_bandwidth = 12,                                                                                   \
   .block_bytes = 20 << 10,                                                                                  \
   .min_group_steps = 10,                                                                                    \
   .tile_bytes = 256 << 10}

/* Derived from instruction and load counts. Only the AVX-512 figures have been compared with timings. */
const machine_costs costs_by_isa[ISA_COUNT] = {
    [ISA_PORTABLE] = {.scatter = 1.2,
                      .move = 2.0,
                      .line = 6,
                      .group = 10,
                      .l2_bytes = 512 << 10,
                      .l2_bandwidth = 20,
                      .memory_bandwidth = 8,
                      .block_bytes = 20 << 10,
                      .min_group_steps = 10,
                      .tile_bytes = 192 << 10},
    [ISA_NEON] = NEON_COSTS,
    [ISA_NEON_DOT] = NEON_COSTS,
    [ISA_AVX2] = AVX2_COSTS,
    [ISA_AVX_VNNI] = AVX2_COSTS,
    [ISA_AVX512] = {.scatter = 1.2,
                    .move = 3.0,
                    .line = 6,
                    .group = 10,
                    .l2_bytes = 1100 << 10,
                    .l2_bandwidth = 36,
                    .memory_bandwidth = 9,
                    .block_bytes = 32 << 10,
                    .min_group_steps = 24,
                    .tile_bytes = 448 << 10},
};

/* The L2 miss rate grows linearly from 0 at the cache's size to 1 at twice that size. */
double estimate_fetch_cycles(const machine_costs *costs, double bytes) {
  double miss_rate = fmin(1, fmax(0, bytes / costs->l2_bytes - 1));
  return bytes * (miss_rate / costs->memory_bandwidth + (1 - miss_rate) / costs->l2_bandwidth);
}

double estimate_cycles(const product_cost *cost, size_t count) {
  size_t passes = divide_up(size_max(count, 1), cost->pass_inputs);
  double first = cost->fetch > cost->first_pass ? cost->fetch : cost->first_pass;
  return first + (double)(passes - 1) * cost->later_pass + (double)count * cost->per_input;
}
