/* Extends the compiler's header with an emulation of the one instruction that AVX-VNNI adds to AVX2. */
#pragma once
#pragma GCC system_header

#include_next <immintrin.h>

/* Each pair of products has one factor of 0, so that none saturates. */
static inline __m256i emulate_dot_product(__m256i sums, __m256i inputs, __m256i weights) {
  __m256i even = _mm256_maddubs_epi16(_mm256_and_si256(inputs, _mm256_set1_epi16(0xFF)), weights);
  __m256i odd = _mm256_maddubs_epi16(_mm256_andnot_si256(_mm256_set1_epi16(0xFF), inputs), weights);
  __m256i ones = _mm256_set1_epi16(1);
  return _mm256_add_epi32(sums,
                          _mm256_add_epi32(_mm256_madd_epi16(even, ones), _mm256_madd_epi16(odd, ones)));
}

#undef _mm256_dpbusd_avx_epi32
/* NOLINTNEXTLINE(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, readability-identifier-naming)
 */
#define _mm256_dpbusd_avx_epi32 emulate_dot_product
