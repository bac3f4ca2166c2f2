/* The passes around a matrix product: staging converts its inputs to the format of a layout, and the epilogue
 * converts its sums to outputs. */
#pragma once

#include <math.h>

#include "kernel/dispatch.h"
#include "kernel/matrix.h"

/* The zero-padded copy of one phase of a plane. Writes up to one vector of zeros past the last line. */
typedef struct padded_lines {
  size_t source_line_stride;
  size_t source_stride; /* within a line */
  size_t lines;
  size_t width;
  size_t top_padding;  /* in lines */
  size_t left_padding; /* in floats */
  size_t line_stride;
  size_t floats; /* of the whole target */
} padded_lines;

/* The activations that the epilogue fuses, as a clamp. */
typedef struct output_bounds {
  float low;
  float high;
} output_bounds;

/* output = clamp((sums - offsets) * (scales * input_scale) + bias + residual). Any array but `sums` may be
 * nullptr. With `offsets`, the sums are int32. `sums`, `offsets` and `scales` are read in full vectors. */
typedef struct row_epilogue {
  const float *sums;
  const int32_t *offsets;
  const float *scales;
  float input_scale;
  const float *bias;
  const float *residual;
  float *output;
  size_t count;
  output_bounds bounds;
} row_epilogue;

/* The same for a tile of several planes, with one scale and bias for each. With `scales`, the sums are int32.
 */
typedef struct tile_epilogue {
  const float *sums;
  size_t sums_stride;
  size_t sums_line_stride;
  const float *scales;
  float input_scale;
  const float *bias;
  const float *residual;
  size_t residual_stride;
  float *output;
  size_t output_stride;
  size_t planes;
  size_t lines; /* contiguous in the output */
  size_t width;
  output_bounds bounds;
} tile_epilogue;

/* The same for a batch whose sums have a column for each input. They are read in full vectors of rows. */
typedef struct batch_epilogue {
  const float *sums;
  size_t sums_stride;
  const float *scales;
  const float *input_scales;
  const float *bias;
  const float *residual;
  size_t residual_stride;
  float *output;
  size_t output_stride;
  size_t rows;
  size_t count;
  output_bounds bounds;
} batch_epilogue;

typedef struct staging_kernels {
  /* Copies `count` floats and zero-fills up to `floats`, which is a multiple of the vector width. */
  void (*pad)(const float *source, size_t count, float *target, size_t floats);
  void (*pad_lines)(const padded_lines *lines, const float *source, float *target);
  void (*transpose)(const float *source, size_t source_stride, size_t rows, size_t columns, float *target,
                    size_t target_stride);
  void (*finish_rows)(const row_epilogue *epilogue);
  void (*finish_batch)(const batch_epilogue *epilogue);
  void (*finish_tile)(const tile_epilogue *epilogue);
  /* For integer sums with no residual and no bounds, and lines of at least `vector_bytes` outputs. */
  void (*requantize_tile)(const tile_epilogue *epilogue, const quant_params *quant, uint8_t *output);
  size_t vector_bytes;
} staging_kernels;

KERNEL_DECLARE(staging_kernels, staging_kernels);

/* Returns the bounds of a clamping activation and replaces it with the identity. Leaves others unchanged. */
static inline output_bounds extract_bounds(unary_function *activation) {
  output_bounds bounds = {-INFINITY, INFINITY};
  if (activation->kind == UNARY_RELU)
    bounds.low = 0;
  else if (activation->kind == UNARY_HARDTANH)
    bounds = (output_bounds){activation->alpha, activation->beta};
  else
    return bounds;
  activation->kind = UNARY_IDENTITY;
  return bounds;
}
