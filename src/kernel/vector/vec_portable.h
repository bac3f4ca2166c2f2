/* vec.h on the compiler's vector extensions, for any target: four lanes. */
#pragma once

#include <math.h>

#include "kernel/vector/vec128_common.h"

constexpr int VEC_REGISTERS = 16;
constexpr int VEC_ACCUMULATORS = 8; /* without a fused multiply-add, products need registers too */
constexpr int PERMUTE_BITS = 3;
constexpr int WINDOW_SEGMENTS = 1;
constexpr int PERMUTE_BYTES = 128;
constexpr int DOT_INPUT_BIAS = 0;
constexpr bool DOT_SATURATES = false;
constexpr int DOT_TEMPORARIES = 7;
constexpr bool DOT_IS_EMULATED = true;

static inline vec vec_fma(vec a, vec b, vec c) {
  return a * b + c;
}

static inline vec vec_sqrt(vec x) {
  return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

static inline vec vec_permute(const float *const segments[WINDOW_SEGMENTS], ivec indices) {
  const float *window = segments[0];
  return (vec){window[indices[0] & 7], window[indices[1] & 7], window[indices[2] & 7],
               window[indices[3] & 7]};
}

static inline vec vec_permute4(const float *window, ivec indices) {
  return vec_permute(&window, indices & 3);
}

static inline ivec ivec_permute_bytes(const uint8_t *window, ivec indices) {
  ivec result = {};
  UNROLLED
  for (int shift = 0; shift < 32; shift += 8) {
    typedef uint32_t words __attribute__((vector_size(sizeof(ivec))));
    ivec offsets = indices >> shift & 0xFF;
    result |= (ivec)((words){window[offsets[0]], window[offsets[1]], window[offsets[2]], window[offsets[3]]}
                     << shift);
  }
  return result;
}

static inline ivec ivec_load_bytes(const int8_t *source) {
  return (ivec){source[0], source[1], source[2], source[3]};
}

/* Even and odd bytes are widened in place; one product fits in 16 bits. */
static inline ivec ivec_dot_bytes(ivec inputs, ivec weights, ivec sums) {
  typedef int16_t halves __attribute__((vector_size(sizeof(ivec))));
  typedef uint16_t unsigned_halves __attribute__((vector_size(sizeof(ivec))));
  typedef uint32_t words __attribute__((vector_size(sizeof(ivec))));
  words even = (words)(((halves)inputs & 0xFF) * ((halves)((unsigned_halves)weights << 8) >> 8));
  words odd = (words)((halves)((unsigned_halves)inputs >> 8) * ((halves)weights >> 8));
  return sums + ((ivec)even >> 16) + ((ivec)(even << 16) >> 16) + ((ivec)odd >> 16) +
         ((ivec)(odd << 16) >> 16);
}
