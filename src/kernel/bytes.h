/* Moves and pools planes of bytes. Unless noted, a kernel accesses no memory outside its arrays. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernel/dispatch.h"

typedef struct byte_strides {
  size_t plane;
  size_t line;
} byte_strides;

/* The source and the target do not overlap. */
typedef struct plane_copy {
  const uint8_t *source;
  byte_strides source_strides;
  size_t source_step; /* between the bytes of a line */
  uint8_t *target;
  byte_strides target_strides;
  size_t planes;
  size_t lines;
  size_t width;
} plane_copy;

typedef struct byte_kernels {
  void (*copy_planes)(const plane_copy *copy);
  /* Interleaves four planes, so that quad i has byte i of each. Accesses whole vectors. */
  void (*interleave_planes)(const uint8_t *source, size_t plane_stride, size_t count, uint8_t *target);
  /* Quad i has the four bytes from i * step, for a step of 1, 2 or 4. Accesses whole vectors. */
  void (*expand_windows)(const uint8_t *source, size_t step, size_t count, uint8_t *target);
  /* target[i] is the greatest source[i + tap * tap_stride], or 0 without taps. */
  void (*take_maxima)(const uint8_t *source, size_t taps, size_t tap_stride, size_t count, uint8_t *target);
} byte_kernels;

KERNEL_DECLARE(byte_kernels, byte_kernels);

static inline const byte_kernels *get_byte_kernels(instruction_set isa) {
  return KERNEL_SELECT(byte_kernels, isa);
}
