/* vec.h on AVX2 with FMA, with or without AVX-VNNI: eight lanes. */
#pragma once

#include <immintrin.h>
#include <stdint.h>

typedef __m256 vec;
typedef __m256 vec_mask;
typedef int32_t ivec __attribute__((vector_size(32)));

constexpr int VEC_LANES = 8;
constexpr int VEC_REGISTERS = 16;
constexpr int VEC_ACCUMULATORS = 12;
constexpr int PERMUTE_BITS = 3;
constexpr int WINDOW_SEGMENTS = 1;
constexpr int PERMUTE_BYTES = 16;
constexpr int DOT_INPUT_BIAS = 0;

static inline vec vec_set(float value) {
  return _mm256_set1_ps(value);
}

static inline vec vec_load(const float *source) {
  return _mm256_loadu_ps(source);
}

static inline void vec_store(float *target, vec value) {
  _mm256_storeu_ps(target, value);
}

static inline __m256i get_prefix_mask(size_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

static inline vec vec_load_first(const float *source, size_t count) {
  return _mm256_maskload_ps(source, get_prefix_mask(count));
}

static inline void vec_store_first(float *target, vec value, size_t count) {
  _mm256_maskstore_ps(target, get_prefix_mask(count), value);
}

/* Broadcasts and blends are faster than the hardware gather on most processors. */
static inline vec vec_gather(const float *source, const uint32_t *indices) {
  vec first = _mm256_blend_ps(vec_set(source[indices[0]]), vec_set(source[indices[1]]), 0xAA);
  vec second = _mm256_blend_ps(vec_set(source[indices[2]]), vec_set(source[indices[3]]), 0xAA);
  vec third = _mm256_blend_ps(vec_set(source[indices[4]]), vec_set(source[indices[5]]), 0xAA);
  vec fourth = _mm256_blend_ps(vec_set(source[indices[6]]), vec_set(source[indices[7]]), 0xAA);
  return _mm256_blend_ps(_mm256_blend_ps(first, second, 0xCC), _mm256_blend_ps(third, fourth, 0xCC), 0xF0);
}

static inline vec vec_fma(vec a, vec b, vec c) {
  return _mm256_fmadd_ps(a, b, c);
}

static inline vec vec_min(vec a, vec b) {
  return _mm256_min_ps(a, b);
}

static inline vec vec_max(vec a, vec b) {
  return _mm256_max_ps(a, b);
}

static inline vec_mask vec_less(vec a, vec b) {
  return _mm256_cmp_ps(a, b, _CMP_LT_OQ);
}

static inline vec_mask vec_less_equal(vec a, vec b) {
  return _mm256_cmp_ps(a, b, _CMP_LE_OQ);
}

static inline vec_mask vec_equal(vec a, vec b) {
  return _mm256_cmp_ps(a, b, _CMP_EQ_OQ);
}

static inline vec vec_select(vec_mask mask, vec if_true, vec if_false) {
  return _mm256_blendv_ps(if_false, if_true, mask);
}

static inline vec vec_abs(vec x) {
  return _mm256_andnot_ps(vec_set(-0.0F), x);
}

static inline vec vec_copy_sign(vec magnitude, vec sign) {
  return _mm256_or_ps(vec_abs(magnitude), _mm256_and_ps(vec_set(-0.0F), sign));
}

static inline vec vec_sqrt(vec x) {
  return _mm256_sqrt_ps(x);
}

static inline float vec_sum(vec x) {
  __m128 four = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
  __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

static inline vec vec_extract_even(vec first, vec second) {
  return (vec)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(first, second, 0x88), 0xD8);
}

#define VEC_HAS_MASKED_LOADS

static inline vec vec_load_masked(const float *source, vec_mask mask) {
  return _mm256_maskload_ps(source, (__m256i)mask);
}

static inline vec vec_extract_odd(vec first, vec second) {
  return (vec)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(first, second, 0xDD), 0xD8);
}

static inline vec vec_permute(const float *const segments[WINDOW_SEGMENTS], ivec indices) {
  const float *window = segments[0];
  return _mm256_permutevar8x32_ps(vec_load(window), (__m256i)indices);
}

static inline vec vec_permute4(const float *window, ivec indices) {
  return _mm256_permutevar_ps(_mm256_broadcast_ps((const __m128 *)window), (__m256i)indices);
}

static inline ivec ivec_permute_bytes(const uint8_t *window, ivec indices) {
  __m256i bytes = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)window));
  return (ivec)_mm256_shuffle_epi8(bytes, (__m256i)indices);
}

static inline void vec_load_columns(const float *source, size_t stride, vec columns[4]) {
  vec rows[4];
  UNROLLED
  for (size_t i = 0; i < 4; i++, source += stride)
    rows[i] = _mm256_loadu2_m128(source + 4 * stride, source);
  vec low[2] = {_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3])};
  vec high[2] = {_mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])};
  columns[0] = _mm256_shuffle_ps(low[0], low[1], 0x44);
  columns[1] = _mm256_shuffle_ps(low[0], low[1], 0xEE);
  columns[2] = _mm256_shuffle_ps(high[0], high[1], 0x44);
  columns[3] = _mm256_shuffle_ps(high[0], high[1], 0xEE);
}

SPECIALIZED ivec ivec_load_windows(const uint8_t *source, int step) {
  ivec indices = 0x03020100 + 0x01010101 * step * (ivec){0, 1, 2, 3, 4, 5, 6, 7};
  if (step == 1)
    return ivec_permute_bytes(source, indices);
  __m256i halves = _mm256_loadu2_m128i((const __m128i *)(source + 4 * step), (const __m128i *)source);
  return (ivec)_mm256_shuffle_epi8(
      halves, (__m256i)__builtin_shufflevector(indices, indices, 0, 1, 2, 3, 0, 1, 2, 3));
}

static inline ivec ivec_load_bytes(const int8_t *source) {
  return (ivec)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)source));
}

static inline ivec ivec_load_unsigned_bytes(const uint8_t *source) {
  return (ivec)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)source));
}

/* NaN and large negative values convert to INT32_MIN, and each later step saturates. */
static inline ivec ivec_round_to_bytes(const vec steps[4], int32_t zero) {
  __m256i halves[2];
  UNROLLED
  for (size_t i = 0; i < 2; i++)
    halves[i] = _mm256_adds_epi16(
        _mm256_packs_epi32(_mm256_cvtps_epi32(steps[2 * i]), _mm256_cvtps_epi32(steps[2 * i + 1])),
        _mm256_set1_epi16((int16_t)zero));
  ivec bytes = (ivec)_mm256_packus_epi16(halves[0], halves[1]);
  return __builtin_shufflevector(bytes, bytes, 0, 4, 1, 5, 2, 6, 3, 7);
}

static inline ivec ivec_max_bytes(ivec a, ivec b) {
  return (ivec)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

static inline void ivec_zip_bytes(ivec vectors[4]) {
  __m256i first_low = _mm256_unpacklo_epi8((__m256i)vectors[0], (__m256i)vectors[1]);
  __m256i first_high = _mm256_unpackhi_epi8((__m256i)vectors[0], (__m256i)vectors[1]);
  __m256i second_low = _mm256_unpacklo_epi8((__m256i)vectors[2], (__m256i)vectors[3]);
  __m256i second_high = _mm256_unpackhi_epi8((__m256i)vectors[2], (__m256i)vectors[3]);
  vectors[0] = (ivec)_mm256_unpacklo_epi16(first_low, second_low);
  vectors[1] = (ivec)_mm256_unpackhi_epi16(first_low, second_low);
  vectors[2] = (ivec)_mm256_unpacklo_epi16(first_high, second_high);
  vectors[3] = (ivec)_mm256_unpackhi_epi16(first_high, second_high);
}

static inline void ivec_sort_zipped(ivec vectors[4]) {
  ivec sorted[4];
  UNROLLED
  for (size_t i = 0; i < 2; i++) {
    sorted[i] = __builtin_shufflevector(vectors[2 * i], vectors[2 * i + 1], 0, 1, 2, 3, 8, 9, 10, 11);
    sorted[2 + i] = __builtin_shufflevector(vectors[2 * i], vectors[2 * i + 1], 4, 5, 6, 7, 12, 13, 14, 15);
  }
  UNROLLED
  for (size_t i = 0; i < 4; i++)
    vectors[i] = sorted[i];
}

static inline ivec ivec_max(ivec a, ivec b) {
  return (ivec)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

static inline int32_t ivec_reduce_max(ivec x) {
  x = ivec_max(x, __builtin_shufflevector(x, x, 4, 5, 6, 7, 0, 1, 2, 3));
  x = ivec_max(x, __builtin_shufflevector(x, x, 2, 3, 0, 1, 6, 7, 4, 5));
  return ivec_max(x, __builtin_shufflevector(x, x, 1, 0, 3, 2, 5, 4, 7, 6))[0];
}

#ifdef KERNEL_IS_AVX_VNNI

constexpr bool DOT_SATURATES = false;
constexpr int DOT_TEMPORARIES = 0;
constexpr bool DOT_IS_EMULATED = false;

static inline ivec ivec_dot_bytes(ivec inputs, ivec weights, ivec sums) {
  return (ivec)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)inputs, (__m256i)weights);
}

#else

constexpr bool DOT_SATURATES = true;
constexpr int DOT_TEMPORARIES = 3;
constexpr bool DOT_IS_EMULATED = true;

static inline ivec ivec_dot_bytes(ivec inputs, ivec weights, ivec sums) {
  return sums + (ivec)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)inputs, (__m256i)weights),
                                        _mm256_set1_epi16(1));
}

#endif
