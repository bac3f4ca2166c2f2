/* The register tile that products of two variable matrices share. The left factor is read in place, and the
 * right one from a dense panel. */
#pragma once

#include "kernel/matmul.h"
#include "kernel/staging.h"
#include "kernel/vector/vec.h"

constexpr int TILE_VECTORS = 2;
constexpr int TILE_ROWS = VEC_ACCUMULATORS >= 12 ? 6 : 4;
constexpr int PANEL_COLUMNS = TILE_VECTORS * VEC_LANES;

typedef float panel_row[PANEL_COLUMNS];

/* Copies up to PANEL_COLUMNS columns, and zeroes the others. */
static inline void copy_panel(strided_matrix source, size_t rows, size_t columns, panel_row *panel) {
  if (source.row_stride == 1 && source.column_stride > 1) {
    if (columns < PANEL_COLUMNS)
      memset(panel, 0, rows * sizeof *panel);
    KERNEL_TABLE(staging_kernels)
        .transpose(source.data, source.column_stride, columns, rows, *panel, PANEL_COLUMNS);
    return;
  }
  for (size_t row = 0; row < rows; row++) {
    const float *line = source.data + row * source.row_stride;
    UNROLLED
    for (size_t column = 0; column < PANEL_COLUMNS; column += VEC_LANES) {
      vec values = vec_set(0);
      if (source.column_stride == 0)
        values = vec_set(*line);
      else if (column < columns)
        values = vec_load_strided(line + column * source.column_stride, source.column_stride,
                                  size_min(VEC_LANES, columns - column));
      vec_store(&panel[row][column], values);
    }
  }
}

/* Computes `rows` rows of left * panel, in row-major order. */
SPECIALIZED void sum_tile(size_t rows, strided_matrix left, size_t depth, const float *panel, vec *sums) {
  UNROLLED
  for (size_t i = 0; i < rows * TILE_VECTORS; i++)
    sums[i] = vec_create_accumulator();
  for (size_t k = 0; k < depth; k++) {
    UNROLLED
    for (size_t i = 0; i < rows * TILE_VECTORS; i++) {
      vec factor = vec_set(left.data[i / TILE_VECTORS * left.row_stride + k * left.column_stride]);
      sums[i] =
          vec_accumulate(rows * TILE_VECTORS,
                         vec_load(panel + k * PANEL_COLUMNS + i % TILE_VECTORS * VEC_LANES), factor, sums[i]);
    }
  }
}

/* Calls `multiply(rows, first_row, ...)` for constant heights. Two tiles of four rows hide the latency of a
 * multiply-add, whereas one of two rows would not. */
#define FOR_EACH_TILE(row_count, multiply, ...)                                                              \
  for (size_t row = 0, height; row < (row_count); row += height) {                                           \
    size_t remaining = (row_count) - row;                                                                    \
    if (remaining >= TILE_ROWS && remaining != TILE_ROWS + 2)                                                \
      multiply(height = TILE_ROWS, row, __VA_ARGS__);                                                        \
    else if (remaining >= 4)                                                                                 \
      multiply(height = 4, row, __VA_ARGS__);                                                                \
    else if (remaining >= 2)                                                                                 \
      multiply(height = 2, row, __VA_ARGS__);                                                                \
    else                                                                                                     \
      multiply(height = 1, row, __VA_ARGS__);                                                                \
  }
