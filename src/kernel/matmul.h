/* The product of two matrices of which neither is constant, as in attention. */
#pragma once

#include <stddef.h>

#include "kernel/dispatch.h"

/* Strides are in floats, and arbitrary: swapping them transposes the matrix. */
typedef struct strided_matrix {
  const float *data;
  size_t row_stride;
  size_t column_stride;
} strided_matrix;

static inline strided_matrix get_submatrix(strided_matrix matrix, size_t first_row, size_t first_column) {
  matrix.data += first_row * matrix.row_stride + first_column * matrix.column_stride;
  return matrix;
}

static inline strided_matrix transpose_matrix(strided_matrix matrix) {
  return (strided_matrix){matrix.data, matrix.column_stride, matrix.row_stride};
}

/* output = scale * left * right. Rows are independent, so callers may partition them. */
typedef struct matmul {
  size_t rows;
  size_t depth;
  size_t columns;
  strided_matrix left;  /* rows by depth */
  strided_matrix right; /* depth by columns */
  float scale;
  float *output; /* rows are contiguous, and overlap neither operand */
  size_t output_stride;
} matmul;

typedef struct matmul_kernels {
  void (*multiply)(const matmul *product);
} matmul_kernels;

KERNEL_DECLARE(matmul_kernels, matmul_kernels);

/* All three sizes are at least 1. */
static inline void kernel_matmul(instruction_set isa, const matmul *product) {
  KERNEL_SELECT(matmul_kernels, isa)->multiply(product);
}
