/* Rows times panels, in tiles whose sums stay in registers. */
#include "kernel/panels.h"

#include "kernel/packed_layout.h"
#include "kernel/vector/vec.h"

constexpr int PANEL_VECTORS = PANEL_WIDTH / VEC_LANES;
constexpr int TILE_ROWS = VEC_ACCUMULATORS >= 6 * PANEL_VECTORS ? 6 : VEC_ACCUMULATORS / PANEL_VECTORS;
constexpr int WIDE_PANELS = PANEL_VECTORS == 1 ? 2 : 1;

static inline void add_sums(const vec *sums, size_t count, float *output) {
  UNROLLED
  for (size_t i = 0; i < PANEL_WIDTH; i += VEC_LANES) {
    if (i < count)
      vec_store_up_to(output + i, vec_load_up_to(output + i, count - i) + sums[i / VEC_LANES], count - i);
  }
}

/* `rows` times `panels` times PANEL_VECTORS is at most VEC_ACCUMULATORS. */
SPECIALIZED void multiply_tile(size_t rows, size_t panels, const panel_product *product, size_t first_row,
                               size_t first_column) {
  const size_t depth = product->depth;
  const size_t stride = product->input_stride;
  const float *weights = product->panels + first_column * depth;
  const float *input = product->input + first_row * stride;
  const size_t vectors = panels * PANEL_VECTORS;
  vec sums[VEC_ACCUMULATORS];
  UNROLLED
  for (size_t i = 0; i < rows * vectors; i++)
    sums[i] = vec_create_accumulator();

  for (size_t k = 0; k < depth; k++) {
    /* The operands of the inner dimension stay in registers, so that is the shorter one. */
    UNROLLED
    for (size_t i = 0; i < rows * vectors; i++) {
      size_t row = rows < vectors ? i % rows : i / vectors;
      size_t vector = rows < vectors ? i / rows : i % vectors;
      const float *panel_row = weights + (vector / PANEL_VECTORS * depth + k) * PANEL_WIDTH;
      sums[row * vectors + vector] =
          vec_accumulate(rows * vectors, vec_load(panel_row + vector % PANEL_VECTORS * VEC_LANES),
                         vec_set(input[row * stride + k]), sums[row * vectors + vector]);
    }
  }

  UNROLLED
  for (size_t tile = 0; tile < rows * panels; tile++) {
    size_t column = first_column + tile % panels * PANEL_WIDTH;
    add_sums(sums + tile * PANEL_VECTORS, product->columns - column,
             product->output + (first_row + tile / panels) * product->output_stride + column);
  }
}

/* With few rows, a tile spans several panels, to have enough independent accumulators. */
SPECIALIZED void multiply_few_rows(size_t rows, size_t max_panels, const panel_product *product) {
  const size_t panels = size_min(max_panels, VEC_ACCUMULATORS / (rows * PANEL_VECTORS));
  size_t column = 0;
  for (; column + (panels - 1) * PANEL_WIDTH < product->columns; column += panels * PANEL_WIDTH)
    multiply_tile(rows, panels, product, 0, column);
  for (; column < product->columns; column += PANEL_WIDTH)
    multiply_tile(rows, 1, product, 0, column);
}

/* Distributes the rows evenly over the tiles, so that none is too short. */
SPECIALIZED void multiply_many_rows(size_t panels, const panel_product *product, size_t column) {
  size_t tiles = (product->rows + TILE_ROWS - 1) / TILE_ROWS;
  for (size_t row = 0; tiles > 0; tiles--) {
    size_t rows = (product->rows - row) / tiles;
    UNROLLED
    for (size_t height = TILE_ROWS / 2; height <= TILE_ROWS; height++) {
      if (rows == height)
        multiply_tile(height, panels, product, row, column);
    }
    row += rows;
  }
}

static void multiply_all_columns(const panel_product *product) {
  size_t column = 0;
  for (; column + (WIDE_PANELS - 1) * PANEL_WIDTH < product->columns; column += WIDE_PANELS * PANEL_WIDTH)
    multiply_many_rows(WIDE_PANELS, product, column);
  if (WIDE_PANELS > 1 && column < product->columns)
    multiply_many_rows(1, product, column);
}

static void multiply(const panel_product *product) {
  if (product->rows == 1)
    multiply_few_rows(1, 4, product);
  else if (product->rows == 2)
    multiply_few_rows(2, 2, product);
  else if (product->rows == 3 && TILE_ROWS >= 3)
    multiply_few_rows(3, 2, product);
  else
    multiply_all_columns(product);
}

const panel_kernels KERNEL_TABLE(panel_kernels) = {multiply};
