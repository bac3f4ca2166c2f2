#include "op/lapack.h"

#include <cblas.h>
#include <math.h>

/* OpenBLAS has no header for these. Fortran takes the length of each string after the other arguments. */
// NOLINTBEGIN(readability-identifier-naming)
void dgesv_(const int *n, const int *nrhs, double *a, const int *lda, int *pivots, double *b, const int *ldb,
            int *info);
void dpotrf_(const char *uplo, const int *n, double *a, const int *lda, int *info, size_t uplo_length);
void dgeqrf_(const int *m, const int *n, double *a, const int *lda, double *tau, double *work,
             const int *lwork, int *info);
void dorgqr_(const int *m, const int *n, const int *k, double *a, const int *lda, const double *tau,
             double *work, const int *lwork, int *info);
void dsyevd_(const char *jobz, const char *uplo, const int *n, double *a, const int *lda, double *w,
             double *work, const int *lwork, int *iwork, const int *liwork, int *info, size_t jobz_length,
             size_t uplo_length);
void dgesdd_(const char *jobz, const int *m, const int *n, double *a, const int *lda, double *s, double *u,
             const int *ldu, double *vt, const int *ldvt, double *work, const int *lwork, int *iwork,
             int *info, size_t jobz_length);
// NOLINTEND(readability-identifier-naming)

/* A LAPACK routine is called twice: with size -1 to query the workspace size, then with that workspace. */
typedef struct workspace {
  double *data;
  int size;
  double optimal_size;
  shears_status status;
} workspace;

/* Prepares the next call, or returns false after the last. `work` must start zeroed. */
static bool prepare_next_call(context *ctx, workspace *work) {
  if (work->size == 0) {
    work->data = &work->optimal_size;
    work->size = -1;
    return true;
  }
  if (work->size > 0) {
    memory_release(ctx, work->data);
    return false;
  }
  work->size = (int)fmin(fmax(work->optimal_size, 1), INT32_MAX);
  work->data = memory_allocate(ctx, (size_t)work->size, sizeof(double));
  work->status = work->data ? SHEARS_OK : SHEARS_ERROR_MEMORY;
  return work->data != nullptr;
}

static shears_status check_finite(context *ctx, lapack_matrix a, bool lower_only) {
  for (int column = 0; column < a.columns; column++)
    for (int row = lower_only ? column : 0; row < a.rows; row++)
      if (!isfinite(a.data[column * a.rows + row]))
        return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "expected finite elements, got %s",
                    isnan(a.data[column * a.rows + row]) ? "NaN" : "an infinity");
  return SHEARS_OK;
}

static shears_status check_convergence(context *ctx, const workspace *work, int info) {
  TRY(work->status);
  return info == 0 ? SHEARS_OK : FAIL(ctx, SHEARS_ERROR_ARGUMENT, "the iteration did not converge");
}

void lapack_multiply(lapack_matrix a, lapack_matrix b, double beta, lapack_matrix result) {
  cblas_dgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, a.rows, b.columns, a.columns, 1, a.data, a.rows,
              b.data, b.rows, beta, result.data, result.rows);
}

shears_status lapack_solve(context *ctx, lapack_matrix a, lapack_matrix b) {
  int *pivots = memory_allocate(ctx, (size_t)a.rows, sizeof *pivots);
  if (!pivots)
    return SHEARS_ERROR_MEMORY;
  int info = 0;
  dgesv_(&a.rows, &b.columns, a.data, &a.rows, pivots, b.data, &b.rows, &info);
  memory_release(ctx, pivots);
  return info == 0 ? SHEARS_OK : FAIL(ctx, SHEARS_ERROR_ARGUMENT, "the matrix is singular");
}

void lapack_solve_triangular(lapack_matrix a, bool upper, bool unit_diagonal, lapack_matrix b) {
  cblas_dtrsm(CblasColMajor, CblasLeft, upper ? CblasUpper : CblasLower, CblasNoTrans,
              unit_diagonal ? CblasUnit : CblasNonUnit, b.rows, b.columns, 1, a.data, a.rows, b.data, b.rows);
}

shears_status lapack_cholesky(context *ctx, lapack_matrix a) {
  TRY(check_finite(ctx, a, true));
  int info = 0;
  dpotrf_("L", &a.rows, a.data, &a.rows, &info, 1);
  if (info != 0)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT,
                "the matrix is not positive definite: its leading %d x %d block is the smallest that is not",
                info, info);
  return SHEARS_OK;
}

shears_status lapack_geqrf(context *ctx, lapack_matrix a, double *tau) {
  workspace work = {};
  int info = 0;
  while (prepare_next_call(ctx, &work))
    dgeqrf_(&a.rows, &a.columns, a.data, &a.rows, tau, work.data, &work.size, &info);
  return work.status;
}

shears_status lapack_orgqr(context *ctx, lapack_matrix a, int count, const double *tau) {
  workspace work = {};
  int info = 0;
  while (prepare_next_call(ctx, &work))
    dorgqr_(&a.rows, &a.columns, &count, a.data, &a.rows, tau, work.data, &work.size, &info);
  return work.status;
}

shears_status lapack_eigh(context *ctx, lapack_matrix a, double *values) {
  TRY(check_finite(ctx, a, true));
  int integer_count = 3 + 5 * a.rows;
  int *integer_work = memory_allocate(ctx, (size_t)integer_count, sizeof *integer_work);
  if (!integer_work)
    return SHEARS_ERROR_MEMORY;
  workspace work = {};
  int info = 0;
  while (prepare_next_call(ctx, &work))
    dsyevd_("V", "L", &a.rows, a.data, &a.rows, values, work.data, &work.size, integer_work, &integer_count,
            &info, 1, 1);
  memory_release(ctx, integer_work);
  return check_convergence(ctx, &work, info);
}

shears_status lapack_svd(context *ctx, lapack_matrix a, lapack_matrix u, double *values, lapack_matrix vh) {
  TRY(check_finite(ctx, a, false));
  int *integer_work =
      memory_allocate(ctx, 8 * (size_t)(a.rows < a.columns ? a.rows : a.columns), sizeof *integer_work);
  if (!integer_work)
    return SHEARS_ERROR_MEMORY;
  const char *job = u.columns == vh.rows ? "S" : "A";
  workspace work = {};
  int info = 0;
  while (prepare_next_call(ctx, &work))
    dgesdd_(job, &a.rows, &a.columns, a.data, &a.rows, values, u.data, &u.rows, vh.data, &vh.rows, work.data,
            &work.size, integer_work, &info, 1);
  memory_release(ctx, integer_work);
  return check_convergence(ctx, &work, info);
}
