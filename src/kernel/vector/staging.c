#include "kernel/staging.h"

#include "kernel/quantization.h"
#include "kernel/vector/vec_math.h"

/* Writes full vectors. */
static inline void write_zeros(float *target, const float *end) {
  for (; target < end; target += VEC_LANES) {
    vec_store(target, vec_set(0));
    __asm__(""); /* prevents a memset call for what is usually one store */
  }
}

/* Writes full vectors, zero-padded after `count` floats, and returns their end. */
SPECIALIZED float *copy_line(const float *source, size_t stride, size_t count, float *target) {
  for (; count > VEC_LANES; count -= VEC_LANES, source += stride * VEC_LANES, target += VEC_LANES) {
    vec_store(target, stride == 2 ? vec_extract_even(vec_load(source), vec_load(source + VEC_LANES))
                                  : vec_load_strided(source, stride, VEC_LANES));
    __asm__(""); /* prevents a memcpy call */
  }
  vec_store(target, vec_load_strided(source, stride, count));
  return target + VEC_LANES;
}

static void pad(const float *source, size_t count, float *target, size_t floats) {
  write_zeros(copy_line(source, 1, count, target), target + floats);
}

/* The zero padding of a line's last vector often covers the gap before the next line. */
SPECIALIZED void pad_strided_lines(size_t stride, padded_lines lines, const float *source, float *target) {
  float *written_end = target;
  for (size_t line = 0; line < lines.lines; line++) {
    float *start = target + (lines.top_padding + line) * lines.line_stride + lines.left_padding;
    write_zeros(written_end, start);
    written_end = copy_line(source + line * lines.source_line_stride, stride, lines.width, start);
  }
  write_zeros(written_end, target + lines.floats);
}

static void pad_lines(const padded_lines *lines, const float *source, float *target) {
  if (lines->source_stride == 1)
    pad_strided_lines(1, *lines, source, target);
  else if (lines->source_stride == 2)
    pad_strided_lines(2, *lines, source, target);
  else
    pad_strided_lines(lines->source_stride, *lines, source, target);
}

/* Works in bands one cache line wide, so that each cache line of the source is fetched once. */
static void transpose(const float *source, size_t source_stride, size_t rows, size_t columns, float *target,
                      size_t target_stride) {
  constexpr int BAND = 16;
  size_t row_end = rows / 4 * 4;
  size_t column_end = columns / 4 * 4;
  for (size_t band = 0; band < column_end; band += BAND) {
    size_t end = band + BAND < column_end ? band + BAND : column_end;
    size_t row = 0;
    for (; row + VEC_LANES <= rows; row += VEC_LANES) {
      for (size_t column = band; column < end; column += 4) {
        vec vectors[4];
        vec_load_columns(source + row * source_stride + column, source_stride, vectors);
        UNROLLED
        for (size_t i = 0; i < 4; i++)
          vec_store(target + (column + i) * target_stride + row, vectors[i]);
      }
    }
    for (; row < row_end; row += 4) {
      for (size_t column = band; column < end; column += 4)
        transpose_4x4(source + row * source_stride + column, source_stride,
                      target + column * target_stride + row, target_stride);
    }
  }
  for (size_t row = column_end < columns ? 0 : row_end; row < rows; row++) {
    for (size_t column = row < row_end ? column_end : 0; column < columns; column++)
      target[column * target_stride + row] = source[row * source_stride + column];
  }
}

SPECIALIZED void finish_lanes(const row_epilogue *args, bool clamps, size_t i, size_t lanes) {
  vec value = vec_load(args->sums + i);
  if (args->offsets)
    value = vec_from_ivec((ivec)((unsigned_vec)value - (unsigned_vec)ivec_load(args->offsets + i)));
  if (args->scales)
    value *= vec_load(args->scales + i) * args->input_scale;
  if (args->bias)
    value += vec_load_up_to(args->bias + i, lanes);
  if (args->residual)
    value += vec_load_up_to(args->residual + i, lanes);
  if (clamps)
    value = vec_clamp(value, args->bounds.low, args->bounds.high);
  vec_store_up_to(args->output + i, value, lanes);
}

SPECIALIZED void finish_all_lanes(row_epilogue args, bool clamps) {
  size_t end = args.count / VEC_LANES * VEC_LANES;
  for (size_t i = 0; i < end; i += VEC_LANES)
    finish_lanes(&args, clamps, i, VEC_LANES);
  if (end < args.count)
    finish_lanes(&args, clamps, end, args.count - end);
}

/* The usual integer layers get loops without branches. */
static void finish_rows(const row_epilogue *args) {
  bool is_usual = args->offsets && args->scales && args->bias;
  bool clamps = args->bounds.low != -INFINITY || args->bounds.high != INFINITY;
  /* NOLINTBEGIN(bugprone-branch-clone) */
  if (is_usual && !clamps && args->residual)
    finish_all_lanes(*args, false);
  else if (is_usual && !clamps)
    finish_all_lanes(*args, false);
  else if (is_usual && !args->residual)
    finish_all_lanes(*args, true);
  else
    finish_all_lanes(*args, true);
  /* NOLINTEND(bugprone-branch-clone) */
}

/* Finishes one vector of rows for up to four inputs. */
SPECIALIZED void finish_columns(bool is_integer, bool has_residual, const batch_epilogue *args, size_t row,
                                size_t lanes, size_t first, size_t count) {
  vec values[4];
  vec_load_columns(args->sums + row * args->sums_stride + first, args->sums_stride, values);
  vec bias = vec_set(0);
  if (args->bias)
    bias = vec_load_up_to(args->bias + row, lanes);
  UNROLLED
  for (size_t i = 0; i < 4; i++) {
    if (i >= count)
      continue;
    vec value = values[i];
    if (is_integer)
      value = vec_from_ivec((ivec)value) * (vec_load(args->scales + row) * args->input_scales[first + i]);
    value += bias;
    if (has_residual)
      value += vec_load_up_to(args->residual + (first + i) * args->residual_stride + row, lanes);
    vec_store_up_to(args->output + (first + i) * args->output_stride + row,
                    vec_clamp(value, args->bounds.low, args->bounds.high), lanes);
  }
}

SPECIALIZED void finish_all_columns(bool is_integer, bool has_residual, batch_epilogue args) {
  for (size_t first = 0; first < args.count; first += 4) {
    size_t row = 0;
    for (; first + 4 <= args.count && row + VEC_LANES <= args.rows; row += VEC_LANES)
      finish_columns(is_integer, has_residual, &args, row, VEC_LANES, first, 4);
    for (; row < args.rows; row += VEC_LANES)
      finish_columns(is_integer, has_residual, &args, row, args.rows - row, first, args.count - first);
  }
}

static void finish_batch(const batch_epilogue *args) {
  if (args->scales && args->residual)
    finish_all_columns(true, true, *args);
  else if (args->scales)
    finish_all_columns(true, false, *args);
  else if (args->residual)
    finish_all_columns(false, true, *args);
  else
    finish_all_columns(false, false, *args);
}

typedef struct plane_terms {
  vec scale;
  vec bias;
} plane_terms;

SPECIALIZED vec finish_pixels(bool is_integer, bool has_residual, const tile_epilogue *args,
                              plane_terms terms, const float *sums, const float *residual, size_t lanes) {
  vec value = vec_load(sums);
  if (is_integer)
    value = vec_from_ivec((ivec)value) * terms.scale;
  value += terms.bias;
  if (has_residual)
    value += vec_load_up_to(residual, lanes);
  return vec_clamp(value, args->bounds.low, args->bounds.high);
}

/* A masked store is slow on AMD processors, so the last vector of a line overlaps the one before it. It is
 * computed first, since the residual may alias the output. */
SPECIALIZED void finish_planes(bool is_integer, bool has_residual, tile_epilogue args) {
  size_t last = args.width - size_min(args.width, VEC_LANES);
  for (size_t plane = 0; plane < args.planes; plane++) {
    plane_terms terms = {.scale = vec_set(is_integer ? args.scales[plane] * args.input_scale : 1),
                         .bias = vec_set(args.bias ? args.bias[plane] : 0)};
    for (size_t line = 0; line < args.lines; line++) {
      const float *sums = args.sums + plane * args.sums_stride + line * args.sums_line_stride;
      const float *residual =
          has_residual ? args.residual + plane * args.residual_stride + line * args.width : sums;
      float *output = args.output + plane * args.output_stride + line * args.width;
      vec tail =
          finish_pixels(is_integer, has_residual, &args, terms, sums + last, residual + last, args.width);
      for (size_t i = 0; i < last; i += VEC_LANES)
        vec_store(output + i,
                  finish_pixels(is_integer, has_residual, &args, terms, sums + i, residual + i, VEC_LANES));
      vec_store_up_to(output + last, tail, args.width);
    }
  }
}

static void finish_tile(const tile_epilogue *args) {
  if (args->scales && args->residual)
    finish_planes(true, true, *args);
  else if (args->scales)
    finish_planes(true, false, *args);
  else if (args->residual)
    finish_planes(false, true, *args);
  else
    finish_planes(false, false, *args);
}

/* The last vector of a line overlaps the one before it. */
static void requantize_tile(const tile_epilogue *epilogue, const quant_params *quant, uint8_t *output) {
  tile_epilogue args = *epilogue;
  size_t last = args.width - sizeof(ivec);
  float inverse_scale = 1 / quant->scale;
  vec max_steps = vec_set((float)(quant->max - quant->zero_point));
  int32_t zero_byte = quant->zero_point - quant->min;
  for (size_t plane = 0; plane < args.planes; plane++) {
    plane_terms terms = {.scale = vec_set(args.scales[plane] * args.input_scale * inverse_scale),
                         .bias = vec_set(args.bias ? args.bias[plane] * inverse_scale : 0)};
    for (size_t line = 0; line < args.lines; line++) {
      const float *sums = args.sums + plane * args.sums_stride + line * args.sums_line_stride;
      uint8_t *target = output + plane * args.output_stride + line * args.width;
      for (size_t i = 0; i < args.width; i += sizeof(ivec)) {
        size_t first = size_min(i, last);
        vec steps[QUAD_BYTES];
        UNROLLED
        for (size_t part = 0; part < QUAD_BYTES; part++) {
          vec value = vec_from_ivec(ivec_load(sums + first + part * VEC_LANES));
          steps[part] = vec_min(max_steps, vec_fma(value, terms.scale, terms.bias));
        }
        ivec_store(target + first, ivec_round_to_bytes(steps, zero_byte));
      }
    }
  }
}

const staging_kernels KERNEL_TABLE(staging_kernels) = {
    pad, pad_lines, transpose, finish_rows, finish_batch, finish_tile, requantize_tile, sizeof(ivec)};
