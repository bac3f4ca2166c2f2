/* Winograd's minimal filtering, F(4x4, 3x3) and F(2x2, 3x3), for float convolutions with a stride of 1
 * (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2016).
 *
 * A tile is a square of 4x4 or 2x2 outputs. Its inputs and the filters are transformed to 36 or 16
 * components, and each component is one matrix product over the channels. The lanes of a vector are channels,
 * so a block of tiles is transposed on the way in and on the way out, and any number of tiles fills the
 * vectors.
 *
 * The transforms mix all inputs of a tile, so a NaN, an infinity or the rounding error of an outlier would
 * reach outputs whose windows do not contain it. A block with such a tile is convolved directly instead. */
#pragma once

#include "kernel/dispatch.h"
#include "kernel/packed_layout.h"

constexpr int WINOGRAD_HALO = 2; /* the inputs of a tile minus its outputs, along one axis */
constexpr int WINOGRAD_TAPS = 9;

/* F(4, 3) interpolates at 0, infinity, and both signs of these. They round less than the usual 1 and 2, and
 * their powers are exact in float. F(2, 3) interpolates at 0, infinity, 1 and -1. */
constexpr float WINOGRAD_INNER_POINT = 0.625F;
constexpr float WINOGRAD_OUTER_POINT = 1.5F;

/* One vector of channels over a block, as pixels and as components. Strides are in floats. */
typedef struct winograd_transform {
  size_t tile_size; /* 2 or 4 */
  size_t tile_rows;
  size_t tile_columns;
  float *pixels; /* [y][x][lane] */
  size_t line_stride;
  float *components; /* [component][tile][lane] */
  size_t component_stride;
  float *columns; /* scratch for one row of tiles, between the vertical and the horizontal pass */
} winograd_transform;

/* The product of one component, or of one tap of a direct convolution. Strides are in floats. */
typedef struct winograd_product {
  const float *weights; /* [panel][input channel][row of the panel] */
  size_t panel_count;
  const float *inputs; /* [input vector][item][lane] */
  size_t input_vectors;
  size_t input_stride;
  size_t item_count; /* tiles or pixels */
  float *sums;       /* [output vector][item][lane] */
  size_t sums_stride;
  bool accumulates;
} winograd_product;

/* Some lines of up to one vector of channels. */
typedef struct winograd_source {
  const float *input;
  size_t plane_stride;
  size_t line_stride;
  size_t channel_count;
  size_t line_count;
  size_t width;
  const float *channel_scales;
} winograd_source;

typedef struct winograd_kernels {
  /* target[i] is the sum of coefficients[tap] * taps[tap * count + i]. `count` is a multiple of `lanes`. */
  void (*combine_taps)(const float coefficients[WINOGRAD_TAPS], const float *taps, size_t count,
                       float *target);
  /* Transposes to `pixels`, and adds each pixel's scaled absolute values to `magnitudes`, in full vectors.
   * The lines of both are `line_pixels` apart. */
  void (*stage_pixels)(const winograd_source *source, size_t line_pixels, float *pixels, float *magnitudes);
  /* For each of `width` columns of outputs, the extreme magnitudes of its `height` windows. A maximum
   * propagates NaN. Accesses full vectors. */
  void (*reduce_windows)(const float *magnitudes, size_t line_pixels, size_t height, size_t width,
                         float *minima, float *maxima);
  void (*transform_inputs)(const winograd_transform *transform);
  void (*multiply)(const winograd_product *product);
  /* A line may be shorter than its tiles. Writes up to a tile's width past the last line of the tiles. */
  void (*transform_sums)(const winograd_transform *transform);
  size_t lanes;
  size_t panel_rows;
} winograd_kernels;

KERNEL_DECLARE(winograd_kernels, winograd_kernels);

/* A block is a rectangle of tiles, and a slab a range of rows. Sizes are in floats. */
typedef struct winograd_tiling {
  const winograd_kernels *kernels;
  size_t tile_size;
  size_t component_count;
  size_t channel_count;
  size_t input_vectors;
  size_t padded_rows;
  size_t slab_rows;
  size_t block_height; /* in outputs; multiples of tile_size */
  size_t block_width;
  size_t block_tiles;
  /* ARRAY_WEIGHTS has the components of each slab, then the taps of each slab, then the channel scales. */
  size_t row_floats; /* of one row in one component or tap */
  size_t taps_offset;
  size_t scales_offset;
} winograd_tiling;

winograd_tiling winograd_choose_tiling(const packed_matrix *matrix, matrix_layout layout);
size_t winograd_get_scratch_bytes(const winograd_tiling *tiling);

bool winograd_pack(packer *p);
void winograd_multiply(const packed_matrix *matrix, const packed_layout *packed,
                       const matrix_product *product);
