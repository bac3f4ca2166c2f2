/* Copies the right operand to the stack one panel at a time, and multiplies all left rows by each panel. */
#include "kernel/vector/matmul_tile.h"

constexpr int PANEL_DEPTH = 128;

typedef struct right_panel {
  alignas(MEMORY_ALIGNMENT) panel_row values[PANEL_DEPTH];
  size_t first_depth;
  size_t depth;
  size_t first_column;
  size_t columns;
} right_panel;

SPECIALIZED void multiply_tile(size_t rows, size_t first_row, const matmul *product,
                               const right_panel *panel) {
  vec sums[TILE_ROWS * TILE_VECTORS];
  sum_tile(rows, get_submatrix(product->left, first_row, panel->first_depth), panel->depth,
           (const float *)panel->values, sums);
  UNROLLED
  for (size_t i = 0; i < rows * TILE_VECTORS; i++) {
    size_t column = i % TILE_VECTORS * VEC_LANES;
    if (column >= panel->columns)
      continue;
    float *output = product->output + (first_row + i / TILE_VECTORS) * product->output_stride +
                    panel->first_column + column;
    vec value = sums[i] * product->scale;
    if (panel->first_depth > 0)
      value += vec_load_up_to(output, panel->columns - column);
    vec_store_up_to(output, value, panel->columns - column);
  }
}

static void multiply(const matmul *product) {
  right_panel panel;
  for (panel.first_column = 0; panel.first_column < product->columns; panel.first_column += PANEL_COLUMNS) {
    panel.columns = size_min(PANEL_COLUMNS, product->columns - panel.first_column);
    for (panel.first_depth = 0; panel.first_depth < product->depth; panel.first_depth += PANEL_DEPTH) {
      panel.depth = size_min(PANEL_DEPTH, product->depth - panel.first_depth);
      copy_panel(get_submatrix(product->right, panel.first_depth, panel.first_column), panel.depth,
                 panel.columns, panel.values);
      FOR_EACH_TILE(product->rows, multiply_tile, product, &panel)
    }
  }
}

const matmul_kernels KERNEL_TABLE(matmul_kernels) = {multiply};
