/* Replaces the compiler's header with SIMDe's portable intrinsics, and those that SIMDe 0.7.4 lacks. */
#pragma once

#define SIMDE_NO_NATIVE
#define SIMDE_NO_INLINE /* shortens the compilation */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <math.h>
#include <simde/x86/avx512.h>
#include <stdint.h>

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, readability-identifier-naming) */
#define __mmask16 simde__mmask16

#ifndef _mm512_cvtepi8_epi32
static inline __m512i _mm512_cvtepi8_epi32(__m128i bytes) {
  typedef int8_t narrow __attribute__((vector_size(16)));
  typedef int32_t wide __attribute__((vector_size(64)));
  return (__m512i) __builtin_convertvector((narrow)bytes, wide);
}
#endif

#ifndef _mm512_cvtepu8_epi32
static inline __m512i _mm512_cvtepu8_epi32(__m128i bytes) {
  return _mm512_and_si512(_mm512_cvtepi8_epi32(bytes), _mm512_set1_epi32(UINT8_MAX));
}
#endif

#ifndef _mm512_cvtps_epi32
static inline __m512i _mm512_cvtps_epi32(__m512 values) {
  typedef int32_t words __attribute__((vector_size(64)));
  words result = {};
  for (int lane = 0; lane < 16; lane++)
    result[lane] = fabsf(values[lane]) < 0x1p31F ? (int32_t)rintf(values[lane]) : INT32_MIN;
  return (__m512i)result;
}
#endif

#ifndef _mm512_maskz_loadu_ps
static inline __m512 _mm512_maskz_loadu_ps(__mmask16 mask, const float *source) {
  __m512 result = {};
  for (int lane = 0; lane < 16; lane++)
    result[lane] = mask >> lane & 1 ? source[lane] : 0;
  return result;
}
#endif

#ifndef _mm512_mask_storeu_ps
static inline void _mm512_mask_storeu_ps(float *target, __mmask16 mask, __m512 values) {
  for (int lane = 0; lane < 16; lane++) {
    if (mask >> lane & 1)
      target[lane] = values[lane];
  }
}
#endif

#ifndef _mm512_permutevar_ps
static inline __m512 _mm512_permutevar_ps(__m512 values, __m512i indices) {
  typedef int32_t words __attribute__((vector_size(64)));
  __m512 result = {};
  for (int lane = 0; lane < 16; lane++)
    result[lane] = values[lane / 4 * 4 + (((words)indices)[lane] & 3)];
  return result;
}
#endif

#ifndef _mm512_reduce_add_ps
static inline float _mm512_reduce_add_ps(__m512 values) {
  float sum = 0;
  for (int lane = 0; lane < 16; lane++)
    sum += values[lane];
  return sum;
}
#endif
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, readability-identifier-naming) */
