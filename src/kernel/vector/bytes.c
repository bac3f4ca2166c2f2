/* A line is processed in chunks of the largest size that fits. The last chunk overlaps the one before it,
 * which is faster than a masked access or a scalar loop. */
#include "kernel/bytes.h"

#include "kernel/quantization.h"
#include "kernel/vector/vec.h"

/* Copies `size` bytes that are `step` apart. With a step of 2, the second half is read from one byte earlier,
 * so that nothing after the last byte is read. */
SPECIALIZED void copy_chunk(size_t step, size_t size, const uint8_t *source, uint8_t *target) {
  if (step == 1 || size == 1) {
    memcpy(target, source, size);
    return;
  }
  typedef uint64_t halves __attribute__((vector_size(sizeof(bytes128))));
  if (size == sizeof(bytes128)) {
    bytes128 first, second;
    memcpy(&first, source, size);
    memcpy(&second, source + size - 1, size);
    bytes128 result = extract_even_bytes(first, (bytes128)((halves)second >> 8));
    memcpy(target, &result, size);
    return;
  }
  uint64_t first = 0, second = 0;
  memcpy(&first, source, size);
  memcpy(&second, source + size - 1, size);
  bytes128 joined = size == sizeof first ? (bytes128)(halves){first, second >> 8}
                                         : (bytes128)(halves){first | second >> 8 << (8 * size % 64)};
  bytes128 result = extract_even_bytes(joined, joined);
  memcpy(target, &result, size);
}

/* Requires size <= width, and width <= 2 * size unless `is_long`. */
SPECIALIZED void copy_chunks(size_t step, size_t size, bool is_long, const plane_copy *copy) {
  const size_t last = copy->width - size;
  const size_t source_stride = copy->source_strides.line;
  const size_t target_stride = copy->target_strides.line;
  for (size_t plane = 0; plane < copy->planes; plane++) {
    const uint8_t *source = copy->source + plane * copy->source_strides.plane;
    uint8_t *target = copy->target + plane * copy->target_strides.plane;
    for (size_t line = 0, lines = copy->lines; line < lines; line++) {
      const uint8_t *line_source = source + line * source_stride;
      uint8_t *line_target = target + line * target_stride;
      size_t i = 0;
      do {
        copy_chunk(step, size, line_source + i * step, line_target + i);
        __asm__(""); /* prevents a memcpy call */
      } while (is_long && (i += size) < last);
      copy_chunk(step, size, line_source + last * step, line_target + last);
    }
  }
}

/* Requires a width of at least 4. */
SPECIALIZED void copy_in_largest_chunks(size_t step, size_t max_size, const plane_copy *copy) {
  if (copy->width > 2 * max_size)
    copy_chunks(step, max_size, true, copy);
  else if (copy->width >= max_size)
    copy_chunks(step, max_size, false, copy);
  else if (max_size > 32 && copy->width >= 32)
    copy_chunks(step, 32, false, copy);
  else if (max_size > 16 && copy->width >= 16)
    copy_chunks(step, 16, false, copy);
  else if (copy->width >= 8)
    copy_chunks(step, 8, false, copy);
  else
    copy_chunks(step, 4, false, copy);
}

static void copy_planes(const plane_copy *copy) {
  if (copy->source_step == 1 && copy->width >= 4)
    copy_in_largest_chunks(1, sizeof(ivec), copy);
  else if (copy->source_step == 2 && copy->width >= 4)
    copy_in_largest_chunks(2, sizeof(bytes128), copy);
  else if (copy->width > 0)
    copy_chunks(copy->source_step, 1, true, copy);
}

static void interleave_planes(const uint8_t *source, size_t plane_stride, size_t count, uint8_t *target) {
  for (size_t i = 0; i < count; i += sizeof(ivec), target += QUAD_BYTES * sizeof(ivec)) {
    ivec vectors[QUAD_BYTES];
    UNROLLED
    for (size_t plane = 0; plane < QUAD_BYTES; plane++)
      vectors[plane] = ivec_load(source + plane * plane_stride + i);
    ivec_zip_bytes(vectors);
    ivec_sort_zipped(vectors);
    UNROLLED
    for (size_t part = 0; part < QUAD_BYTES; part++)
      ivec_store(target + part * sizeof(ivec), vectors[part]);
  }
}

SPECIALIZED void expand_strided_windows(int step, const uint8_t *source, size_t count, uint8_t *target) {
#pragma GCC unroll 4
  for (size_t i = 0; i < count; i += VEC_LANES)
    ivec_store(target + i * QUAD_BYTES, ivec_load_windows(source + i * step, step));
}

static void expand_windows(const uint8_t *source, size_t step, size_t count, uint8_t *target) {
  if (step == 1)
    expand_strided_windows(1, source, count, target);
  else if (step == 2)
    expand_strided_windows(2, source, count, target);
  else
    memcpy(target, source, count * QUAD_BYTES);
}

SPECIALIZED void take_chunk_maxima(size_t size, const uint8_t *source, size_t taps, size_t tap_stride,
                                   uint8_t *target) {
  ivec maxima = {};
  for (size_t tap = 0; tap < taps; tap++) {
    ivec values = {};
    memcpy(&values, source + tap * tap_stride, size);
    maxima = ivec_max_bytes(maxima, values);
  }
  memcpy(target, &maxima, size);
}

static void take_maxima(const uint8_t *source, size_t taps, size_t tap_stride, size_t count,
                        uint8_t *target) {
  if (count >= sizeof(ivec)) {
    size_t last = count - sizeof(ivec);
    for (size_t i = 0; i < last; i += sizeof(ivec))
      take_chunk_maxima(sizeof(ivec), source + i, taps, tap_stride, target + i);
    take_chunk_maxima(sizeof(ivec), source + last, taps, tap_stride, target + last);
    return;
  }
  for (size_t i = 0; i < count; i++) {
    uint8_t maximum = 0;
    for (size_t tap = 0; tap < taps; tap++)
      maximum = source[i + tap * tap_stride] > maximum ? source[i + tap * tap_stride] : maximum;
    target[i] = maximum;
  }
}

const byte_kernels KERNEL_TABLE(byte_kernels) = {copy_planes, interleave_planes, expand_windows, take_maxima};
