/* Matrix products on OpenBLAS. It prints a message for an invalid argument, so all calls go through here. */
#pragma once

#include "base/context.h"

/* OpenBLAS maps a large buffer on first use. If that fails, as under `ulimit -v`, it retries forever or, in
 * newer versions, exits. Call this first: it fails if the address space is too small, and otherwise makes
 * OpenBLAS allocate the buffer, which it keeps. blas_multiply calls it. */
[[nodiscard]] shears_status blas_prepare(context *ctx);

/* OpenBLAS's build options, and the kernels that it selected for this processor. */
const char *blas_get_configuration();
const char *blas_get_core_name();

/* The thread count is process-wide. */
int blas_get_thread_count();
void blas_set_thread_count(int count);

/* Strides are in elements, and not negative. */
typedef struct blas_matrix {
  const float *data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
} blas_matrix;

/* Row-major, without gaps. */
static inline blas_matrix blas_dense(const float *data, int64_t rows, int64_t columns) {
  return (blas_matrix){data, rows, columns, columns, 1};
}

static inline blas_matrix blas_transpose(blas_matrix m) {
  return (blas_matrix){m.data, m.columns, m.rows, m.column_stride, m.row_stride};
}

/* Writes a * b to `result`, a dense matrix of `a.rows` by `b.columns`, or adds it if `accumulate` is set.
 * `a.columns` must equal `b.rows`. Sizes may be 0; one above INT_MAX is an error. An operand is copied only
 * if neither its rows nor its columns are contiguous. */
[[nodiscard]] shears_status blas_multiply(context *ctx, blas_matrix a, blas_matrix b, float *result,
                                          bool accumulate);

/* blas_multiply for a result with the row stride `result_stride`, which is at least `b.columns`. */
[[nodiscard]] shears_status blas_multiply_into(context *ctx, blas_matrix a, blas_matrix b, float *result,
                                               int64_t result_stride, bool accumulate);
