/* Shuffles of 16 bytes, which every instruction set has. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef uint8_t bytes128 __attribute__((vector_size(16)));

static inline bytes128 interleave_low(bytes128 first, bytes128 second) {
  return __builtin_shufflevector(first, second, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

/* Interleaves the first half of `count` vectors with the second half. That rotates the bits of each byte's
 * index left by one, so repeating it transposes. */
SPECIALIZED void interleave_halves(size_t count, bytes128 *vectors) {
  bytes128 interleaved[sizeof(bytes128)];
  UNROLLED
  for (size_t i = 0; i < count / 2; i++) {
    bytes128 first = vectors[i];
    bytes128 second = vectors[count / 2 + i];
    interleaved[2 * i] = interleave_low(first, second);
    interleaved[2 * i + 1] =
        __builtin_shufflevector(first, second, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
  }
  UNROLLED
  for (size_t i = 0; i < count; i++)
    vectors[i] = interleaved[i];
}

static inline bytes128 extract_even_bytes(bytes128 first, bytes128 second) {
  return __builtin_shufflevector(first, second, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
}

typedef float floats128 __attribute__((vector_size(16)));

static inline void load_columns_4x4(const float *source, size_t stride, floats128 columns[4]) {
  floats128 rows[4];
  UNROLLED
  for (size_t i = 0; i < 4; i++)
    memcpy(&rows[i], source + i * stride, sizeof rows[i]);
  floats128 pairs[2][2];
  UNROLLED
  for (size_t i = 0; i < 2; i++) {
    pairs[0][i] = __builtin_shufflevector(rows[2 * i], rows[2 * i + 1], 0, 4, 1, 5);
    pairs[1][i] = __builtin_shufflevector(rows[2 * i], rows[2 * i + 1], 2, 6, 3, 7);
  }
  UNROLLED
  for (size_t i = 0; i < 2; i++) {
    columns[2 * i] = __builtin_shufflevector(pairs[i][0], pairs[i][1], 0, 1, 4, 5);
    columns[2 * i + 1] = __builtin_shufflevector(pairs[i][0], pairs[i][1], 2, 3, 6, 7);
  }
}

static inline void transpose_4x4(const float *source, size_t source_stride, float *target,
                                 size_t target_stride) {
  floats128 columns[4];
  load_columns_4x4(source, source_stride, columns);
  UNROLLED
  for (size_t i = 0; i < 4; i++)
    memcpy(target + i * target_stride, &columns[i], sizeof columns[i]);
}
