#include "op/blas.h"

#include <cblas.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "os/address_space.h"

static_assert(sizeof(blasint) == sizeof(int), "expected an OpenBLAS with 32-bit sizes, not an ILP64 build");

shears_status blas_prepare(context *ctx) {
  constexpr int BUFFER_MIB = 128;
  if (ctx->blas_ready)
    return SHEARS_OK;
  size_t size = (size_t)(BUFFER_MIB + 1) << 20; /* OpenBLAS maps one extra page */
  if (!address_space_can_map(size))
    return FAIL(ctx, SHEARS_ERROR_MEMORY,
                "out of memory: OpenBLAS needs %d MiB of address space for its buffer", BUFFER_MIB);
  /* A triangular solve of any size allocates the buffer; a small product does not. */
  double matrix = 1;
  double solution = 1;
  cblas_dtrsm(CblasColMajor, CblasLeft, CblasUpper, CblasNoTrans, CblasUnit, 1, 1, 1, &matrix, 1, &solution,
              1);
  ctx->blas_ready = true;
  return SHEARS_OK;
}

const char *blas_get_configuration() {
  return openblas_get_config();
}

const char *blas_get_core_name() {
  return openblas_get_corename();
}

int blas_get_thread_count() {
  return openblas_get_num_threads();
}

void blas_set_thread_count(int count) {
  openblas_set_num_threads(count);
}

/* A matrix in BLAS's representation. */
typedef struct operand {
  const float *data;
  enum CBLAS_TRANSPOSE order;
  int leading;
  float *copy;
} operand;

/* Returns the row stride if rows are contiguous and do not overlap, and otherwise 0. */
static int get_leading_dimension(blas_matrix m) {
  int64_t leading = m.rows == 1 ? m.columns : m.row_stride;
  bool is_valid = (m.columns == 1 || m.column_stride == 1) && leading >= m.columns && leading <= INT_MAX;
  return is_valid ? (int)leading : 0;
}

static shears_status create_operand(context *ctx, blas_matrix m, operand *result) {
  *result = (operand){m.data, CblasNoTrans, get_leading_dimension(m), nullptr};
  if (result->leading == 0)
    *result = (operand){m.data, CblasTrans, get_leading_dimension(blas_transpose(m)), nullptr};
  if (result->leading != 0)
    return SHEARS_OK;

  float *copy = memory_allocate(ctx, (size_t)(m.rows * m.columns), sizeof *copy);
  if (!copy)
    return SHEARS_ERROR_MEMORY;
  for (int64_t row = 0; row < m.rows; row++)
    for (int64_t column = 0; column < m.columns; column++)
      copy[row * m.columns + column] = m.data[row * m.row_stride + column * m.column_stride];
  *result = (operand){copy, CblasNoTrans, (int)m.columns, copy};
  return SHEARS_OK;
}

/* Adds the product of one row and a matrix. sgemm would first pack the whole matrix. */
static void add_row_product(operand row, operand matrix, int inner, int columns, float *result) {
  int step = row.order == CblasNoTrans ? 1 : row.leading;
  if (matrix.order == CblasNoTrans)
    cblas_sgemv(CblasRowMajor, CblasTrans, inner, columns, 1, matrix.data, matrix.leading, row.data, step, 1,
                result, 1);
  else
    cblas_sgemv(CblasRowMajor, CblasNoTrans, columns, inner, 1, matrix.data, matrix.leading, row.data, step,
                1, result, 1);
}

/* Splits a large product into tiles, so that a job can pause or stop. Tiles depend only on the sizes. */
static shears_status multiply_tiles(context *ctx, operand left, operand right, int rows, int columns,
                                    int inner, bool accumulate, float *result, int64_t result_stride) {
  int tile = (double)rows * columns * inner > 0x1p30 ? 384 : INT_MAX;
  for (int64_t row = 0; row < rows; row += tile)
    for (int64_t column = 0; column < columns; column += tile) {
      TRY(context_poll(ctx));
      cblas_sgemm(CblasRowMajor, left.order, right.order, (int)(rows - row < tile ? rows - row : tile),
                  (int)(columns - column < tile ? columns - column : tile), inner, 1,
                  left.data + row * (left.order == CblasNoTrans ? left.leading : 1), left.leading,
                  right.data + column * (right.order == CblasNoTrans ? 1 : right.leading), right.leading,
                  accumulate ? 1 : 0, result + row * result_stride + column, (int)result_stride);
    }
  return SHEARS_OK;
}

shears_status blas_multiply(context *ctx, blas_matrix a, blas_matrix b, float *result, bool accumulate) {
  return blas_multiply_into(ctx, a, b, result, b.columns, accumulate);
}

shears_status blas_multiply_into(context *ctx, blas_matrix a, blas_matrix b, float *result,
                                 int64_t result_stride, bool accumulate) {
  if (a.rows == 0 || b.columns == 0)
    return SHEARS_OK;
  if (a.rows > INT_MAX || a.columns > INT_MAX || result_stride > INT_MAX)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED,
                "cannot multiply [%" PRId64 ", %" PRId64 "] by [%" PRId64 ", %" PRId64
                "]: the limit is %d per dimension",
                a.rows, a.columns, b.rows, b.columns, INT_MAX);
  if (!accumulate && (a.columns == 0 || a.rows == 1))
    for (int64_t row = 0; row < a.rows; row++)
      memset(result + row * result_stride, 0, (size_t)b.columns * sizeof *result);
  if (a.columns == 0)
    return SHEARS_OK;

  TRY(blas_prepare(ctx));
  operand left = {.order = CblasNoTrans};
  operand right = {.order = CblasNoTrans};
  shears_status status = create_operand(ctx, a, &left);
  if (status == SHEARS_OK)
    status = create_operand(ctx, b, &right);
  if (status == SHEARS_OK && a.rows == 1)
    add_row_product(left, right, (int)a.columns, (int)b.columns, result);
  else if (status == SHEARS_OK)
    status = multiply_tiles(ctx, left, right, (int)a.rows, (int)b.columns, (int)a.columns, accumulate, result,
                            result_stride);
  memory_release(ctx, left.copy);
  memory_release(ctx, right.copy);
  return status;
}
