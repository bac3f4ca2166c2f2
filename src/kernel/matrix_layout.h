/* The vector layouts, in which the lanes of a vector are rows. matrix_pack.c writes them, and
 * vector/multiply.c reads them. Unless noted, a step is one vector of weights, zero in lanes with no entry.
 *
 * Dense: column-major panels of PANEL_VECTORS vectors; the last may have fewer. Dense widened stores int8
 * weights and converts them to float, for unquantized inputs. Dense int8 has four columns per lane.
 * Blocks: for every BLOCK_ROWS rows, the columns in which any has a weight. A step is one such block.
 * 16x4 blocks int8: the same for aligned quads of columns. A step has one uint16 column, and a quad for each
 * row. 16x1 blocks int8: a step is any four columns, as uint16 offsets into the spread input. 2:4: a vector
 * of two-bit indices, then QUAD_STEPS steps, two for every four columns. Sliced (sliced ELLPACK): a vector of
 * columns precedes each step, and each lane gathers its input. Windowed: one permute selects the inputs of a
 * step from one window. A run is a vector of indices into the windows, then `run_steps` steps. ARRAY_INDICES
 * has the windows' start columns. A group whose rows are too short to share windows is sliced instead.
 * Windowed int8: a run is a vector of byte indices, then `int8_run_steps` vectors of weights, four bytes per
 * lane. The two steps of a run have the low and the high four bits of each index.
 *
 * The last three may sort the rows of a slab by length, so that the lanes of a group have similar lengths. */
#pragma once

#include "kernel/quantization.h"

constexpr int SLAB_ROWS = 512; /* the maximum per kernel call */
constexpr int MAX_CHUNK = 66;  /* of inputs, per kernel call */
constexpr int PANEL_VECTORS = 4;
constexpr int LANE_BYTES = QUAD_BYTES;
constexpr int BLOCK_ROWS = 16;
constexpr int QUAD_STEPS = 16;
constexpr int QUAD_COLUMNS = 2 * QUAD_STEPS;
constexpr int INPUT_PADDING = 128; /* zero bytes after a staged input; at least one window */
/* Keeps a window's start within a uint16. */
constexpr int MAX_STAGED_COLUMNS = 1 << 16;

/* A group's items end where those of the next begin; a sentinel follows the last group. */
typedef struct row_group {
  size_t first; /* in blocks, runs or steps */
  size_t first_slice;
  bool is_sorted;           /* the same for all groups of a slab */
  uint16_t rows[MAX_LANES]; /* within the slab, if they are sorted */
} row_group;

/* Computes the float or int32 sums of some rows of one slab, with no epilogue. Writes full vectors. */
typedef struct slab_product {
  const packed_layout *packed;
  size_t columns;
  size_t first_row;
  size_t rows;
  const char *inputs;
  size_t input_stride; /* in bytes */
  size_t count;
  float *sums;
  size_t sums_stride;
} slab_product;

typedef struct matrix_kernels {
  void (*multiply[LAYOUT_COUNT])(const slab_product *product);
  /* nullptr, or a pass that derives the further planes of one staged input from its bytes. */
  void (*expand_input[LAYOUT_COUNT])(uint8_t *staged, size_t columns);
  size_t lanes;
  size_t index_bits; /* a window has 2^index_bits columns */
  size_t run_steps;
  size_t window_segments; /* 1 at any column, or 2 aligned vectors that need not be adjacent */
  size_t int8_window_bytes;
  size_t int8_run_steps; /* 1 or 2 */
} matrix_kernels;

KERNEL_DECLARE(matrix_kernels, matrix_kernels);

/* Assigns a group's entries to windows, and returns the number of steps. Fills the zeroed `runs` and `starts`
 * unless they are nullptr. */
size_t windows_assign(const matrix_kernels *kernels, const sparse_rows *source, row_cursor cursor,
                      uint32_t *runs, uint64_t *starts);

static inline size_t count_staged_floats(size_t columns) {
  return round_up(columns, MAX_LANES) + INPUT_PADDING / sizeof(float);
}

/* A staged input of an integer layout starts with one plane of bytes. A split input (see quantization.h) has
 * these planes instead. The last holds only the sum of the corrections. */
enum { PLANE_MAGNITUDES, PLANE_SIGNS, PLANE_CORRECTIONS, PLANE_TOTAL };

static inline size_t get_plane_bytes(size_t columns) {
  return round_up(columns, MEMORY_ALIGNMENT);
}

/* A spread input follows the plane of bytes: a cache line of zeros, then one word for each column. A load
 * that starts `byte` bytes before a column's word has the input in that byte, and zeros in the others. */
static inline size_t get_spread_offset(size_t column, size_t byte) {
  return MEMORY_ALIGNMENT + column * QUAD_BYTES - byte;
}

static inline bool has_panels(matrix_layout layout) {
  return layout == LAYOUT_DENSE || layout == LAYOUT_DENSE_WIDENED || layout == LAYOUT_DENSE_INT8;
}

static inline bool sorts_rows(matrix_layout layout) {
  return layout == LAYOUT_SLICED || layout == LAYOUT_WINDOWED || layout == LAYOUT_WINDOWED_INT8;
}
