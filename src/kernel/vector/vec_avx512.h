/* vec.h on AVX-512 with VBMI and VNNI: sixteen lanes. */
#pragma once

#include <immintrin.h>
#include <stdint.h>

typedef __m512 vec;
typedef __mmask16 vec_mask;
typedef int32_t ivec __attribute__((vector_size(64)));

/* A vector fills a cache line, so a load that is not aligned always costs two. */
constexpr int VEC_LANES = 16;
constexpr int VEC_REGISTERS = 32;
constexpr int VEC_ACCUMULATORS = 24;
constexpr int PERMUTE_BITS = 5;
constexpr int WINDOW_SEGMENTS = 2;
constexpr int PERMUTE_BYTES = 128;
constexpr int DOT_INPUT_BIAS = 0;
constexpr bool DOT_SATURATES = false;
constexpr int DOT_TEMPORARIES = 0;
constexpr bool DOT_IS_EMULATED = false;

static inline vec vec_set(float value) {
  return _mm512_set1_ps(value);
}

static inline vec vec_load(const float *source) {
  return _mm512_loadu_ps(source);
}

static inline void vec_store(float *target, vec value) {
  _mm512_storeu_ps(target, value);
}

static inline vec_mask get_prefix_mask(size_t count) {
  return (vec_mask)((1U << count) - 1);
}

static inline vec vec_load_first(const float *source, size_t count) {
  return _mm512_maskz_loadu_ps(get_prefix_mask(count), source);
}

static inline void vec_store_first(float *target, vec value, size_t count) {
  _mm512_mask_storeu_ps(target, get_prefix_mask(count), value);
}

/* Masked broadcasts, because microcode updates have made the hardware gather slow on many processors. */
static inline vec vec_gather(const float *source, const uint32_t *indices) {
  vec quarters[4];
  UNROLLED
  for (int i = 0; i < 4; i++, indices += 4) {
    quarters[i] = vec_set(source[indices[0]]);
    UNROLLED
    for (int lane = 1; lane < 4; lane++)
      quarters[i] =
          _mm512_mask_mov_ps(quarters[i], (vec_mask)(0x1111 << lane), vec_set(source[indices[lane]]));
  }
  return _mm512_mask_mov_ps(_mm512_mask_mov_ps(quarters[0], 0xF0F0, quarters[1]), 0xFF00,
                            _mm512_mask_mov_ps(quarters[2], 0xF0F0, quarters[3]));
}

static inline vec vec_fma(vec a, vec b, vec c) {
  return _mm512_fmadd_ps(a, b, c);
}

static inline vec vec_min(vec a, vec b) {
  return _mm512_min_ps(a, b);
}

static inline vec vec_max(vec a, vec b) {
  return _mm512_max_ps(a, b);
}

static inline vec_mask vec_less(vec a, vec b) {
  return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
}

static inline vec_mask vec_less_equal(vec a, vec b) {
  return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ);
}

static inline vec_mask vec_equal(vec a, vec b) {
  return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ);
}

static inline vec vec_select(vec_mask mask, vec if_true, vec if_false) {
  return _mm512_mask_blend_ps(mask, if_false, if_true);
}

static inline vec vec_abs(vec x) {
  return _mm512_andnot_ps(vec_set(-0.0F), x);
}

static inline vec vec_copy_sign(vec magnitude, vec sign) {
  return _mm512_or_ps(vec_abs(magnitude), _mm512_and_ps(vec_set(-0.0F), sign));
}

static inline vec vec_sqrt(vec x) {
  return _mm512_sqrt_ps(x);
}

static inline float vec_sum(vec x) {
  return _mm512_reduce_add_ps(x);
}

static inline vec vec_extract_even(vec first, vec second) {
  ivec evens = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
  return _mm512_permutex2var_ps(first, (__m512i)evens, second);
}

#define VEC_HAS_MASKED_LOADS

static inline vec vec_load_masked(const float *source, vec_mask mask) {
  return _mm512_maskz_loadu_ps(mask, source);
}

static inline vec vec_extract_odd(vec first, vec second) {
  ivec odds = {1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
  return _mm512_permutex2var_ps(first, (__m512i)odds, second);
}

static inline vec vec_permute(const float *const segments[WINDOW_SEGMENTS], ivec indices) {
  return _mm512_permutex2var_ps(vec_load(segments[0]), (__m512i)indices, vec_load(segments[1]));
}

static inline vec vec_permute4(const float *window, ivec indices) {
  return _mm512_permutevar_ps(_mm512_broadcast_f32x4(_mm_loadu_ps(window)), (__m512i)indices);
}

static inline ivec ivec_permute_bytes(const uint8_t *window, ivec indices) {
  return (ivec)_mm512_permutex2var_epi8(_mm512_loadu_si512(window), (__m512i)indices,
                                        _mm512_loadu_si512(window + sizeof(ivec)));
}

static inline void vec_load_columns(const float *source, size_t stride, vec columns[4]) {
  vec rows[4];
  UNROLLED
  for (size_t i = 0; i < 4; i++, source += stride) {
    rows[i] = _mm512_castps128_ps512(_mm_loadu_ps(source));
    rows[i] = _mm512_insertf32x4(rows[i], _mm_loadu_ps(source + 4 * stride), 1);
    rows[i] = _mm512_insertf32x4(rows[i], _mm_loadu_ps(source + 8 * stride), 2);
    rows[i] = _mm512_insertf32x4(rows[i], _mm_loadu_ps(source + 12 * stride), 3);
  }
  vec low[2] = {_mm512_unpacklo_ps(rows[0], rows[1]), _mm512_unpacklo_ps(rows[2], rows[3])};
  vec high[2] = {_mm512_unpackhi_ps(rows[0], rows[1]), _mm512_unpackhi_ps(rows[2], rows[3])};
  columns[0] = _mm512_shuffle_ps(low[0], low[1], 0x44);
  columns[1] = _mm512_shuffle_ps(low[0], low[1], 0xEE);
  columns[2] = _mm512_shuffle_ps(high[0], high[1], 0x44);
  columns[3] = _mm512_shuffle_ps(high[0], high[1], 0xEE);
}

SPECIALIZED ivec ivec_load_windows(const uint8_t *source, int step) {
  ivec indices =
      0x03020100 + 0x01010101 * step * (ivec){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return (ivec)_mm512_permutexvar_epi8((__m512i)indices, _mm512_loadu_si512(source));
}

static inline ivec ivec_load_bytes(const int8_t *source) {
  return (ivec)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)source));
}

static inline ivec ivec_load_unsigned_bytes(const uint8_t *source) {
  return (ivec)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)source));
}

/* NaN and large negative values convert to INT32_MIN, and each later step saturates. */
static inline ivec ivec_round_to_bytes(const vec steps[4], int32_t zero) {
  __m512i halves[2];
  UNROLLED
  for (size_t i = 0; i < 2; i++)
    halves[i] = _mm512_adds_epi16(
        _mm512_packs_epi32(_mm512_cvtps_epi32(steps[2 * i]), _mm512_cvtps_epi32(steps[2 * i + 1])),
        _mm512_set1_epi16((int16_t)zero));
  ivec bytes = (ivec)_mm512_packus_epi16(halves[0], halves[1]);
  return __builtin_shufflevector(bytes, bytes, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
}

static inline ivec ivec_max_bytes(ivec a, ivec b) {
  return (ivec)_mm512_max_epu8((__m512i)a, (__m512i)b);
}

static inline void ivec_zip_bytes(ivec vectors[4]) {
  __m512i first_low = _mm512_unpacklo_epi8((__m512i)vectors[0], (__m512i)vectors[1]);
  __m512i first_high = _mm512_unpackhi_epi8((__m512i)vectors[0], (__m512i)vectors[1]);
  __m512i second_low = _mm512_unpacklo_epi8((__m512i)vectors[2], (__m512i)vectors[3]);
  __m512i second_high = _mm512_unpackhi_epi8((__m512i)vectors[2], (__m512i)vectors[3]);
  vectors[0] = (ivec)_mm512_unpacklo_epi16(first_low, second_low);
  vectors[1] = (ivec)_mm512_unpackhi_epi16(first_low, second_low);
  vectors[2] = (ivec)_mm512_unpacklo_epi16(first_high, second_high);
  vectors[3] = (ivec)_mm512_unpackhi_epi16(first_high, second_high);
}

/* Transposes a 4x4 matrix of 128-bit elements, by separating the even and the odd ones twice. */
static inline void ivec_sort_zipped(ivec vectors[4]) {
  UNROLLED
  for (int round = 0; round < 2; round++) {
    ivec separated[4];
    UNROLLED
    for (size_t i = 0; i < 2; i++) {
      separated[i] = (ivec)_mm512_shuffle_i32x4((__m512i)vectors[2 * i], (__m512i)vectors[2 * i + 1], 0x88);
      separated[2 + i] =
          (ivec)_mm512_shuffle_i32x4((__m512i)vectors[2 * i], (__m512i)vectors[2 * i + 1], 0xDD);
    }
    UNROLLED
    for (size_t i = 0; i < 4; i++)
      vectors[i] = separated[i];
  }
}

static inline ivec ivec_max(ivec a, ivec b) {
  return (ivec)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

static inline int32_t ivec_reduce_max(ivec x) {
  x = ivec_max(x, (ivec)_mm512_shuffle_i32x4((__m512i)x, (__m512i)x, 0x4E));
  x = ivec_max(x, (ivec)_mm512_shuffle_i32x4((__m512i)x, (__m512i)x, 0xB1));
  __m128i four = _mm512_castsi512_si128((__m512i)x);
  four = _mm_max_epi32(four, _mm_shuffle_epi32(four, 0x4E));
  return _mm_cvtsi128_si32(_mm_max_epi32(four, _mm_shuffle_epi32(four, 0xB1)));
}

static inline ivec ivec_dot_bytes(ivec inputs, ivec weights, ivec sums) {
  return (ivec)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)inputs, (__m512i)weights);
}
