/* A matrix in one layout, and the helpers that packing, cost estimation and multiplication share.
 *
 * There are two main families. In the vector layouts (matrix_layout.h), the lanes of a vector are rows of the
 * matrix. In the strip layouts (strips.h), they are pixels or the inputs of a batch. */
#pragma once

#include "kernel/matrix.h"

constexpr int MAX_LANES = 16;
/* Keeps a sum of products of bytes within an int32. */
constexpr int MAX_INTEGER_COLUMNS = 1 << 16;

/* The terms of a product's cost, in cycles. Each pass processes `pass_inputs` inputs. */
typedef struct product_cost {
  double fetch; /* of the weights, which overlaps with the first pass */
  double first_pass;
  double later_pass;
  size_t pass_inputs;
  double per_input;
} product_cost;

double estimate_cycles(const product_cost *cost, size_t count);

/* How a strip layout tiles the output and stages the input of a tile. Strides are in positions. */
typedef struct strip_tiling {
  sliding_window window;  /* a batch, or an image with a 1x1 window, is one row of pixels */
  size_t position_bytes;  /* of a staged position */
  size_t plane_channels;  /* interleaved at each position */
  size_t position_pixels; /* the adjacent pixels that are padded for each position: 1, or the stride of tap
                             quads */
  size_t slab_rows;
  size_t slab_channels; /* the maximum over all slabs */
  size_t tile_height;
  size_t tile_width;
  size_t y_phases;
  size_t x_phases;
  size_t halo;        /* the staged lines of a phase, minus tile_height */
  size_t margin;      /* the staged positions of a line, minus tile_width */
  size_t line_stride; /* less than their sum, if successive lines share their padding */
  size_t phase_stride;
  size_t plane_stride;
  size_t sums_stride;
} strip_tiling;

typedef enum layout_array {
  ARRAY_WEIGHTS,
  ARRAY_INDICES,
  ARRAY_GROUPS,
  ARRAY_SLICES,
  ARRAY_SLABS,
  ARRAY_ROW_SCALES,
  ARRAY_ROW_OFFSETS,
  ARRAY_COUNT
} layout_array;

typedef struct packed_layout {
  matrix_layout layout;
  void *arrays[ARRAY_COUNT]; /* unused arrays are empty */
  size_t bytes[ARRAY_COUNT];
  size_t scratch_bytes;
  product_cost cost;
  double dense_cycles; /* of the best dense layout, at the count that this one was selected for */
  size_t chunk;        /* the number of inputs that a vector layout stages at once */
  size_t staged_bytes; /* per input */
  strip_tiling tiling;
} packed_layout;

/* A layout is packed twice: in a dry run that computes its sizes and cost, then into zeroed arrays. */
typedef struct packer {
  const sparse_rows *source;
  const packed_matrix *matrix;
  packed_layout *packed;
  bool is_filling;
  size_t steps;
} packer;

/* The cycles of one step of a layout, with its weights in cache. For a strip layout, a step here is one word
 * of weights times one vector; for the depthwise layout, one vector of inputs. */
typedef struct step_cost {
  double first; /* for the first input, or a strip's first vector */
  double later;
} step_cost;

typedef struct layout_descriptor {
  const char *name;
  /* Also sets the cost and the scratch size. Returns false if the layout does not support the matrix. */
  bool (*pack)(packer *p);
  void (*multiply)(const packed_matrix *matrix, const packed_layout *packed, const matrix_product *product);
  step_cost steps[ISA_COUNT];
  bool is_dense;
  bool has_strips;
  bool has_integer_sums; /* requires int8 weights and quantized inputs */
} layout_descriptor;

extern const layout_descriptor layout_descriptors[LAYOUT_COUNT];

static inline step_cost get_step_cost(matrix_layout layout, instruction_set isa) {
  return layout_descriptors[layout].steps[isa];
}

static inline bool has_integer_sums(matrix_layout layout) {
  return layout_descriptors[layout].has_integer_sums;
}

/* Appends `bytes` to `array` and returns their address, or nullptr in a dry run. */
static inline void *packer_append(packer *p, layout_array array, size_t bytes) {
  p->packed->bytes[array] += bytes;
  return p->is_filling ? (char *)p->packed->arrays[array] + (p->packed->bytes[array] - bytes) : nullptr;
}

static inline float get_weight(const sparse_rows *source, size_t row, size_t entry) {
  return source->entry_values[entry] * (source->row_scales ? source->row_scales[row] : 1);
}

/* Iterates over one row per lane, in ascending order of column. A lane with next == end is exhausted. */
typedef struct row_cursor {
  const uint32_t *columns;
  size_t lanes;
  size_t rows[MAX_LANES];
  size_t next[MAX_LANES];
  size_t end[MAX_LANES];
  size_t shift[MAX_LANES]; /* added to a lane's columns */
} row_cursor;

constexpr size_t NO_COLUMN = SIZE_MAX;

static inline size_t cursor_get_column(const row_cursor *cursor, size_t lane) {
  return cursor->next[lane] < cursor->end[lane] ? cursor->columns[cursor->next[lane]] + cursor->shift[lane]
                                                : NO_COLUMN;
}

static inline size_t cursor_get_min_column(const row_cursor *cursor) {
  size_t lowest = NO_COLUMN;
  for (size_t lane = 0; lane < cursor->lanes; lane++)
    lowest = size_min(lowest, cursor_get_column(cursor, lane));
  return lowest;
}

static inline size_t cursor_get_max_length(const row_cursor *cursor) {
  size_t longest = 0;
  for (size_t lane = 0; lane < cursor->lanes; lane++)
    longest = size_max(longest, cursor->end[lane] - cursor->next[lane]);
  return longest;
}

/* Fills `order` with the indices of `lengths`, longest first. Stable, so that packing is deterministic. */
void sort_by_length(const size_t *lengths, size_t count, uint16_t *order);

/* The im2col functions run convolutions with few outputs on the vector layouts. */
bool vectors_pack(packer *p);
size_t vectors_get_scratch_bytes(const packed_layout *packed, size_t rows);
index_range vectors_multiply(const packed_matrix *matrix, const packed_layout *packed,
                             const matrix_product *product);

bool im2col_pack(packer *p);
void im2col_multiply(const packed_matrix *matrix, const packed_layout *packed, const matrix_product *product);

bool strips_pack(packer *p);
size_t strips_get_scratch_bytes(const packed_matrix *matrix, const packed_layout *packed);
void strips_multiply(const packed_matrix *matrix, const packed_layout *packed, const matrix_product *product);

bool depthwise_pack(packer *p);
void depthwise_multiply(const packed_matrix *matrix, const packed_layout *packed,
                        const matrix_product *product);

/* The cost of dense strips if they skipped no all-zero column. */
double strips_estimate_dense_cycles(const packed_matrix *matrix, const packed_layout *packed, size_t count);
