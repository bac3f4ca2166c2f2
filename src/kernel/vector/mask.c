/* The loops of mask.h, one mask byte at a time. They need integer operations that vec.h lacks. */
#include "kernel/mask.h"

#if defined(KERNEL_IS_AVX2) || defined(KERNEL_IS_AVX512)
#include <immintrin.h>

static inline void apply_mask_byte(const char *input, uint8_t bits, char *output) {
  __m256i lane_bits = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
  __m256i lane_mask =
      _mm256_cmpeq_epi32(_mm256_and_si256(_mm256_set1_epi8((char)bits), lane_bits), lane_bits);
  _mm256_storeu_si256((__m256i *)output,
                      _mm256_and_si256(_mm256_loadu_si256((const __m256i *)input), lane_mask));
}

static inline unsigned pack_sign_bits(__m256i lanes) {
  return (unsigned)_mm256_movemask_ps(_mm256_castsi256_ps(lanes));
}

static inline void split_mask_byte(const float *scores, bool absolute, key_range range, uint8_t *bits,
                                   uint8_t *candidates) {
  __m256i raw = _mm256_loadu_si256((const __m256i *)scores);
  __m256i magnitude = _mm256_and_si256(raw, _mm256_set1_epi32(INT32_MAX));
  __m256i key = absolute ? magnitude : _mm256_sign_epi32(magnitude, raw);
  __m256i is_nan = _mm256_cmpgt_epi32(magnitude, _mm256_set1_epi32(KEY_INFINITY));
  __m256i below = _mm256_andnot_si256(is_nan, _mm256_cmpgt_epi32(_mm256_set1_epi32(range.low), key));
  __m256i above = _mm256_andnot_si256(is_nan, _mm256_cmpgt_epi32(key, _mm256_set1_epi32(range.high)));
  unsigned kept_bits = *bits & ~pack_sign_bits(below);
  *bits = (uint8_t)kept_bits;
  *candidates = (uint8_t)(kept_bits & ~pack_sign_bits(above));
}

#else
#include "kernel/vector/vec.h"

static inline void apply_mask_byte(const char *input, uint8_t bits, char *output) {
  UNROLLED
  for (int first = 0; first < 8; first += VEC_LANES, input += sizeof(ivec), output += sizeof(ivec)) {
    ivec words = ivec_load(input) & ((((ivec){1, 2, 4, 8} << first) & bits) != 0);
    memcpy(output, &words, sizeof words);
  }
}

static inline void split_mask_byte(const float *scores, bool absolute, key_range range, uint8_t *bits,
                                   uint8_t *candidates) {
  ivec flags = {}; /* a bit per score: below `range` in the low byte, above it in the next */
  UNROLLED
  for (int first = 0; first < 8; first += VEC_LANES) {
    ivec raw = ivec_load(scores + first);
    ivec magnitude = raw & INT32_MAX;
    ivec sign = absolute ? ivec_set(0) : raw >> 31;
    ivec key = (magnitude ^ sign) - sign;
    ivec lane_bits = (ivec){1, 2, 4, 8} << first;
    flags |= (magnitude <= KEY_INFINITY) &
             (((key < range.low) & lane_bits) | ((key > range.high) & lane_bits << 8));
  }
  int outside = flags[0] | flags[1] | flags[2] | flags[3];
  *bits &= (uint8_t)~outside;
  *candidates = *bits & (uint8_t)~(outside >> 8);
}

#endif

static size_t apply_to_words(const void *input, const uint8_t *bits, void *output, size_t count) {
  const size_t stride = 8 * sizeof(uint32_t);
  for (size_t byte = 0; byte < count / 8; byte++)
    apply_mask_byte((const char *)input + byte * stride, bits[byte], (char *)output + byte * stride);
  return count / 8 * 8;
}

static size_t split(const float *scores, size_t count, bool absolute, key_range range, uint8_t *bits,
                    uint8_t *candidates) {
  /* The hardware prefetcher stops at page boundaries, and while the caller runs between chunks. */
  constexpr int PREFETCH_FLOATS = 2048;
  for (size_t byte = 0; byte < count / 8; byte++) {
    __builtin_prefetch(scores + byte * 8 + PREFETCH_FLOATS, 0, 2);
    split_mask_byte(scores + byte * 8, absolute, range, bits + byte, candidates + byte);
  }
  return count / 8 * 8;
}

static size_t count_ones(const uint8_t *bits, size_t word_count) {
  size_t one_count = 0;
  for (size_t i = 0; i < word_count; i++) {
    uint64_t word;
    memcpy(&word, bits + i * sizeof word, sizeof word);
    one_count += (size_t)__builtin_popcountll(word);
  }
  return one_count;
}

const mask_kernels KERNEL_TABLE(mask_kernels) = {apply_to_words, split, count_ones};
