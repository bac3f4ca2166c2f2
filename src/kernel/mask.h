/* Masks of one bit per element: bit i % 8 of byte i / 8 is 1 if element i is kept. The unused bits of the
 * last byte are written as 0, and ignored when read. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernel/dispatch.h"

static inline size_t mask_count_bytes(size_t count) {
  return (count + 7) / 8;
}

static inline bool mask_is_kept(const uint8_t *bits, size_t index) {
  return (bits[index / 8] >> (index % 8)) & 1;
}

static inline void mask_drop(uint8_t *bits, size_t index) {
  bits[index / 8] &= (uint8_t)~(1U << (index % 8));
}

size_t mask_count_kept(instruction_set isa, const uint8_t *bits, size_t count);

/* Copies `source`, or sets all `count` bits if it is nullptr. */
void mask_copy(uint8_t *bits, const uint8_t *source, size_t count);

/* Copies the kept elements, of `size` bytes each, and zeroes the others. */
void kernel_apply_mask(instruction_set isa, const void *input, const uint8_t *bits, void *output,
                       size_t count, size_t size);

/* Scores are ranked by integer keys, whose order does not depend on the host's denormal mode. +0 and -0 have
 * the key 0, and NaNs have keys beyond those of the infinities. */
constexpr int KEY_INFINITY = 0x7f800000;

static inline int32_t compute_score_key(float score, bool absolute) {
  int32_t bits;
  memcpy(&bits, &score, sizeof bits);
  int32_t magnitude = bits & INT32_MAX;
  return bits < 0 && !absolute ? -magnitude : magnitude;
}

static inline bool key_is_nan(int32_t key) {
  return key > KEY_INFINITY || key < -KEY_INFINITY;
}

/* The closed interval [low, high]. */
typedef struct key_range {
  int32_t low;
  int32_t high;
} key_range;

/* Clears the bits of the scores below `range`. Writes to the mask `candidates` the elements that are still
 * kept and whose scores are in `range` or NaN. */
void kernel_split_scores(instruction_set isa, const float *scores, size_t count, bool absolute,
                         key_range range, uint8_t *bits, uint8_t *candidates);

/* The first two process the largest multiple of 8 elements within `count`, and return that number. */
typedef struct mask_kernels {
  size_t (*apply_to_words)(const void *input, const uint8_t *bits, void *output, size_t count);
  size_t (*split)(const float *scores, size_t count, bool absolute, key_range range, uint8_t *bits,
                  uint8_t *candidates);
  size_t (*count_ones)(const uint8_t *bits, size_t word_count); /* 64-bit words */
} mask_kernels;

KERNEL_DECLARE(mask_kernels, mask_kernels);
