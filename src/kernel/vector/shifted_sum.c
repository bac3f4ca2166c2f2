#include "kernel/shifted_sum.h"
#include "kernel/vector/vec.h"

constexpr int BLOCK_VECTORS = 4;
constexpr size_t BLOCK_LENGTH = (size_t)BLOCK_VECTORS * VEC_LANES;
static_assert(BLOCK_LENGTH <= SHIFTED_SUM_SLACK);

static void sum_terms(float *result, const float *source, size_t length, const shifted_term *terms,
                      size_t term_count) {
  for (size_t i = 0; i < length; i += BLOCK_LENGTH) {
    vec sums[BLOCK_VECTORS] = {};
    for (size_t t = 0; t < term_count; t++) {
      const float *values = source + i + terms[t].offset;
      vec weight = vec_set(terms[t].weight);
      for (size_t v = 0; v < BLOCK_VECTORS; v++)
        sums[v] = vec_fma(weight, vec_load(values + v * VEC_LANES), sums[v]);
    }
    for (size_t v = 0; v < BLOCK_VECTORS; v++)
      vec_store(result + i + v * VEC_LANES, sums[v]);
  }
}

const shifted_sum_kernels KERNEL_TABLE(shifted_sum_kernels) = {sum_terms};
