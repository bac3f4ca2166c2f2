/* The parts of vec.h that NEON and the portable vectors share. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef float vec __attribute__((vector_size(16)));
typedef int32_t ivec __attribute__((vector_size(16)));
typedef ivec vec_mask;

constexpr int VEC_LANES = 4;

static inline vec vec_set(float value) {
  return (vec){value, value, value, value};
}

static inline vec vec_load(const float *source) {
  vec value;
  memcpy(&value, source, sizeof value);
  return value;
}

static inline void vec_store(float *target, vec value) {
  memcpy(target, &value, sizeof value);
}

static inline vec vec_load_first(const float *source, size_t count) {
  return (vec){count > 0 ? source[0] : 0, count > 1 ? source[1] : 0, count > 2 ? source[2] : 0,
               count > 3 ? source[3] : 0};
}

static inline void vec_store_first(float *target, vec value, size_t count) {
  UNROLLED
  for (size_t lane = 0; lane < VEC_LANES; lane++) {
    if (lane < count)
      target[lane] = value[lane];
  }
}

static inline vec vec_gather(const float *source, const uint32_t *indices) {
  return (vec){source[indices[0]], source[indices[1]], source[indices[2]], source[indices[3]]};
}

static inline vec_mask vec_less(vec a, vec b) {
  return a < b;
}

static inline vec_mask vec_less_equal(vec a, vec b) {
  return a <= b;
}

static inline vec_mask vec_equal(vec a, vec b) {
  return a == b;
}

static inline vec vec_select(vec_mask mask, vec if_true, vec if_false) {
  return (vec)((mask & (ivec)if_true) | (~mask & (ivec)if_false));
}

static inline vec vec_min(vec a, vec b) {
  return vec_select(a < b, a, b);
}

static inline vec vec_max(vec a, vec b) {
  return vec_select(a > b, a, b);
}

static inline vec vec_abs(vec x) {
  return (vec)((ivec)x & INT32_MAX);
}

static inline vec vec_copy_sign(vec magnitude, vec sign) {
  return (vec)(((ivec)magnitude & INT32_MAX) | ((ivec)sign & INT32_MIN));
}

static inline float vec_sum(vec x) {
  return (x[0] + x[1]) + (x[2] + x[3]);
}

static inline vec vec_extract_even(vec first, vec second) {
  return (vec){first[0], first[2], second[0], second[2]};
}

static inline ivec ivec_max(ivec a, ivec b) {
  return (ivec)vec_select(a > b, (vec)a, (vec)b);
}

static inline int32_t ivec_reduce_max(ivec x) {
  x = ivec_max(x, __builtin_shufflevector(x, x, 2, 3, 0, 1));
  return x[0] > x[1] ? x[0] : x[1];
}

static inline void vec_load_columns(const float *source, size_t stride, vec columns[4]) {
  load_columns_4x4(source, stride, columns);
}

SPECIALIZED ivec ivec_load_windows(const uint8_t *source, int step) {
  ivec windows;
  UNROLLED
  for (int lane = 0; lane < VEC_LANES; lane++) {
    int32_t word;
    memcpy(&word, source + lane * step, sizeof word);
    windows[lane] = word;
  }
  return windows;
}

static inline ivec ivec_load_unsigned_bytes(const uint8_t *source) {
  return (ivec){source[0], source[1], source[2], source[3]};
}

/* Adding ROUNDING_SHIFT leaves the rounded value in the lowest byte. */
static inline ivec ivec_round_to_bytes(const vec steps[4], int32_t zero) {
  bytes128 levels[4];
  UNROLLED
  for (size_t i = 0; i < 4; i++)
    levels[i] = (bytes128)(vec_max(steps[i], vec_set((float)-zero)) + ROUNDING_SHIFT);
  return (ivec)(extract_even_bytes(extract_even_bytes(levels[0], levels[1]),
                                   extract_even_bytes(levels[2], levels[3])) +
                (uint8_t)zero);
}

static inline ivec ivec_max_bytes(ivec a, ivec b) {
  ivec mask = (ivec)((bytes128)a > (bytes128)b);
  return (mask & a) | (~mask & b);
}

static inline void ivec_zip_bytes(ivec vectors[4]) {
  bytes128 bytes[4] = {(bytes128)vectors[0], (bytes128)vectors[1], (bytes128)vectors[2],
                       (bytes128)vectors[3]};
  interleave_halves(4, bytes);
  interleave_halves(4, bytes);
  UNROLLED
  for (size_t i = 0; i < 4; i++)
    vectors[i] = (ivec)bytes[i];
}

static inline void ivec_sort_zipped([[maybe_unused]] ivec vectors[4]) {}
