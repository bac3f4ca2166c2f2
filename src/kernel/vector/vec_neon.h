/* vec.h on 64-bit ARM, with or without the dot product extension: four lanes. */
#pragma once

#include <arm_neon.h>

#include "kernel/vector/vec128_common.h"

constexpr int VEC_REGISTERS = 32;
constexpr int VEC_ACCUMULATORS = 24;
constexpr int PERMUTE_BITS = 3;
constexpr int WINDOW_SEGMENTS = 1;
constexpr int PERMUTE_BYTES = 32;
constexpr bool DOT_SATURATES = false;

static inline vec vec_fma(vec a, vec b, vec c) {
  return vfmaq_f32(c, a, b);
}

static inline vec vec_sqrt(vec x) {
  return vsqrtq_f32(x);
}

/* Table lookups index bytes, not floats. */
static inline ivec to_byte_indices(ivec indices) {
  return indices * 0x04040404 + 0x03020100;
}

static inline ivec ivec_permute_bytes(const uint8_t *window, ivec indices) {
  return (ivec)vqtbl2q_u8(vld1q_u8_x2(window), (uint8x16_t)indices);
}

static inline vec vec_permute(const float *const segments[WINDOW_SEGMENTS], ivec indices) {
  const float *window = segments[0];
  return (vec)ivec_permute_bytes((const uint8_t *)window, to_byte_indices(indices & 7));
}

static inline vec vec_permute4(const float *window, ivec indices) {
  return (vec)vqtbl1q_u8((uint8x16_t)vec_load(window), (uint8x16_t)to_byte_indices(indices & 3));
}

static inline ivec ivec_load_bytes(const int8_t *source) {
  int32_t word;
  memcpy(&word, source, sizeof word);
  return vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vdup_n_s32(word))));
}

#ifdef KERNEL_IS_NEON_DOT

constexpr int DOT_INPUT_BIAS = 128; /* sdot takes two signed factors */
constexpr int DOT_TEMPORARIES = 2;
constexpr bool DOT_IS_EMULATED = false;

static inline ivec ivec_dot_bytes(ivec inputs, ivec weights, ivec sums) {
  return vdotq_s32(sums, (int8x16_t)inputs ^ INT8_MIN, (int8x16_t)weights);
}

#else

constexpr int DOT_INPUT_BIAS = 0;
constexpr int DOT_TEMPORARIES = 7;
constexpr bool DOT_IS_EMULATED = true;

/* Even and odd bytes are widened in place; one product fits in 16 bits. */
static inline ivec ivec_dot_bytes(ivec inputs, ivec weights, ivec sums) {
  int16x8_t even_inputs = (int16x8_t)(inputs & 0x00FF00FF);
  int16x8_t odd_inputs = (int16x8_t)vshrq_n_u16((uint16x8_t)inputs, 8);
  int16x8_t even_weights = vshrq_n_s16((int16x8_t)vshlq_n_u16((uint16x8_t)weights, 8), 8);
  int16x8_t odd_weights = vshrq_n_s16((int16x8_t)weights, 8);
  return vpadalq_s16(vpadalq_s16(sums, even_inputs * even_weights), odd_inputs * odd_weights);
}

#endif
