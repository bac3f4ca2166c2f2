/* The strip layouts, for convolutions and batches: one weight is broadcast across a strip of pixels, or of
 * the inputs of a batch.
 *
 * The output is tiled. The input of a tile is staged once, padded, and split by the stride into phases.
 * Output lines then have the same stride as staged lines, so a tile is one flat row of positions, and each
 * matrix column is an offset from a position. No im2col copy is needed.
 *
 * The rows are split into slabs, and the channels of a slab into blocks whose inputs for one strip fit in L1.
 * Within a block, rows are processed in groups, whose sums stay in registers. The groups are sorted by
 * length, so that the processor predicts the ends of their loops.
 *
 * Dense strips: consecutive rows. A step is one offset, and a weight for each row. Columns in which the group
 * has no weight are omitted, which covers block sparsity and pruned channels.
 * Sparse strips: rows sorted by their length in the block. A step is an offset and a weight for each row. A
 * depthwise convolution is the case of one channel per row.
 *
 * The int8 layouts stage bytes, and have int32 sums; see quantization.h. A group starts with a word for each
 * row: its initial sum, which cancels the zero point of the inputs.
 * Dense int8 strips: a staged position is a quad of channels. A step is one offset, and a quad of weights for
 * each of four rows, which also covers blocks of 4x4. In a step that could saturate, the weights are split,
 * and take two words: magnitudes, then masks.
 * 1x4 int8 strips: the same, for one row.
 * Tap strips, dense or for one row: the same, but a quad is four adjacent x taps of one channel. They suit
 * depthwise convolutions and first layers, which have few channels. Sparse int8 strips: a staged position is
 * one byte. A step is any four offsets of one row, then their weights. */
#pragma once

#include "kernel/quantization.h"

constexpr int MAX_STRIP_ROWS = 8;
constexpr int STRIP_SLAB_ROWS = 128;

typedef union strip_word {
  uint32_t offset; /* in bytes */
  float weight;
  int32_t sum;
  uint8_t bytes[QUAD_BYTES];
} strip_word;

typedef struct strip_group {
  uint32_t steps;
  uint32_t split_steps;         /* follow the others */
  bool accumulates;             /* adds to the sums of earlier blocks */
  uint8_t rows[MAX_STRIP_ROWS]; /* within the slab */
} strip_group;

/* A slab's groups end where those of the next begin; a sentinel follows the last slab. */
typedef struct strip_slab {
  size_t first_group;
  size_t first_word;
  index_range channels;
} strip_slab;

/* The planes that the epilogue will access, one for each of the first `rows` rows, to prefetch during
 * accumulation. The address is an integer, since it may go out of bounds. */
typedef struct plane_prefetch {
  uintptr_t first;
  size_t plane_bytes;
  size_t rows;
} plane_prefetch;

constexpr int MAX_PREFETCHES = 2;

/* The sums of one slab over a tile. */
typedef struct strip_product {
  const strip_group *groups;
  const strip_group *groups_end;
  const strip_word *words;
  const char *staged;
  size_t vectors;
  float *sums;
  size_t sums_stride;
  const plane_prefetch *prefetch;
  size_t prefetch_count;
} strip_product;

typedef struct strip_kernel {
  void (*multiply)(const strip_product *product);
  size_t rows;    /* of a group */
  size_t vectors; /* of the widest strip */
  size_t lanes;   /* the positions in one staged vector */
} strip_kernel;

typedef struct strip_kernels {
  size_t float_lanes;
  strip_kernel layouts[LAYOUT_COUNT];
} strip_kernels;

KERNEL_DECLARE(strip_kernels, strip_kernels);

static inline const strip_kernel *get_strip_kernel(instruction_set isa, matrix_layout layout) {
  return &KERNEL_SELECT_DOT(strip_kernels, isa)->layouts[layout];
}

static inline bool stages_tap_quads(matrix_layout layout) {
  return layout == LAYOUT_DENSE_TAP_STRIPS_INT8 || layout == LAYOUT_TAP_STRIPS_INT8;
}

static inline bool stages_quads(matrix_layout layout) {
  return layout == LAYOUT_DENSE_STRIPS_INT8 || layout == LAYOUT_QUAD_STRIPS_INT8 || stages_tap_quads(layout);
}

/* Packs the steps of one group of an int8 layout, and counts them in `group`. */
void strips_pack_int8_group(packer *p, row_cursor cursor, strip_group *group);

/* In bytes. `column` counts from the slab's first channel. */
uint32_t strips_get_staged_offset(const strip_tiling *tiling, size_t column);

static inline size_t count_taps(const strip_tiling *tiling) {
  return size_max(tiling->window.y.taps * tiling->window.x.taps, 1);
}

static inline bool is_pointwise(const sliding_axis *axis) {
  return axis->taps == 1 && axis->stride == 1 && axis->padding == 0 && axis->inputs == axis->outputs;
}

/* Includes the gaps between the tile's lines. */
static inline size_t count_positions(const strip_tiling *tiling, size_t height, size_t width) {
  return (height - 1) * tiling->line_stride + width;
}
