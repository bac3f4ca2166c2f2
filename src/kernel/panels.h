/* A dense matrix that is multiplied repeatedly by a few rows, such as a recurrent weight. BLAS would repack
 * it for each product; here it is packed once, into row-major panels of PANEL_WIDTH columns. */
#pragma once

#include <stddef.h>

#include "kernel/dispatch.h"

constexpr int PANEL_WIDTH = 16;

typedef struct panel_source {
  const float *data;
  size_t depth; /* the number of rows */
  size_t columns;
  size_t row_stride;
  size_t column_stride;
} panel_source;

/* output += input * matrix, where the input is `rows` by `depth`. Strides are between rows. */
typedef struct panel_product {
  const float *panels;
  size_t depth;
  size_t columns;
  size_t rows;
  const float *input;
  size_t input_stride;
  float *output;
  size_t output_stride;
} panel_product;

static inline size_t count_panels(size_t columns) {
  return (columns + PANEL_WIDTH - 1) / PANEL_WIDTH;
}

/* Writes count_panels(columns) * depth * PANEL_WIDTH floats. */
void panels_pack(panel_source source, float *panels);

/* A row's result does not depend on the other rows. */
void panels_multiply(instruction_set isa, const panel_product *product);

typedef struct panel_kernels {
  void (*multiply)(const panel_product *product);
} panel_kernels;

KERNEL_DECLARE(panel_kernels, panel_kernels);
