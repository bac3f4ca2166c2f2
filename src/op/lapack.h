/* Factorizations in double on OpenBLAS's LAPACK. It prints a message for an invalid argument, so all calls go
 * through here. Matrices are dense and column-major, with 1 to LAPACK_MAX_ELEMENTS elements and at most
 * LAPACK_MAX_SIDE rows or columns, so that sizes and workspaces (a side times a block size) fit an int. Call
 * blas_prepare first. */
#pragma once

#include "base/context.h"

constexpr int LAPACK_MAX_ELEMENTS = 1 << 28;
constexpr int LAPACK_MAX_SIDE = 1 << 24;

typedef struct lapack_matrix {
  double *data;
  int rows;
  int columns;
} lapack_matrix;

/* result = a * b + beta * result, where `beta` is 0 or 1. */
void lapack_multiply(lapack_matrix a, lapack_matrix b, double beta, lapack_matrix result);

/* Replace `b` with the solution of a * x = b. lapack_solve overwrites `a`, and fails if it is singular. */
[[nodiscard]] shears_status lapack_solve(context *ctx, lapack_matrix a, lapack_matrix b);
void lapack_solve_triangular(lapack_matrix a, bool upper, bool unit_diagonal, lapack_matrix b);

/* Replaces the lower triangle with its Cholesky factor. Fails if `a` is not positive definite. */
[[nodiscard]] shears_status lapack_cholesky(context *ctx, lapack_matrix a);

/* Replaces `a` with R and, below it, the reflectors whose product is Q. `tau` receives their factors. */
[[nodiscard]] shears_status lapack_geqrf(context *ctx, lapack_matrix a, double *tau);

/* Replaces `a`, which has rows >= columns and starts with `count` reflectors, with their product. */
[[nodiscard]] shears_status lapack_orgqr(context *ctx, lapack_matrix a, int count, const double *tau);

/* Replaces the symmetric `a`, of which only the lower triangle is read, with its eigenvectors. `values` are
 * ascending. This and lapack_svd fail on non-finite elements. */
[[nodiscard]] shears_status lapack_eigh(context *ctx, lapack_matrix a, double *values);

/* Overwrites `a`. `values` are descending. `u` and `vh` are either both square or both reduced. */
[[nodiscard]] shears_status lapack_svd(context *ctx, lapack_matrix a, lapack_matrix u, double *values,
                                       lapack_matrix vh);
