#include "runtime/matrices.h"

#include <inttypes.h>

/* With no bitmap, every weight is stored. */
static bool is_stored(const uint8_t *bitmap, uint64_t position) {
  return !bitmap || (bitmap[position / 8] >> (position % 8) & 1);
}

static uint64_t count_stored(const uint8_t *bitmap, uint64_t weight_count) {
  uint64_t count = 0;
  for (uint64_t position = 0; position < weight_count; position++)
    count += is_stored(bitmap, position);
  return count;
}

shears_status plan_matrix_read(shears_plan *plan, plan_reader *reader, plan_matrix *matrix) {
  int encoding = read_u8(reader);
  uint32_t rows = read_u32(reader);
  uint32_t columns = read_u32(reader);
  if (encoding >= ENCODING_COUNT)
    return FAIL(&plan->ctx, SHEARS_ERROR_UNSUPPORTED,
                "%s has encoding %d, which needs a shears newer than %s", matrix->name, encoding,
                SHEARS_VERSION);
  if (rows > PLAN_MAX_FLOATS || columns > PLAN_MAX_FLOATS)
    return FAIL_LIMIT(plan, "rows or columns in a matrix", PLAN_MAX_FLOATS, rows > columns ? rows : columns);
  if (rows == 0 || columns == 0)
    return FAIL_DAMAGED(plan, "%s has %" PRIu32 " rows and %" PRIu32 " columns", matrix->name, rows, columns);

  uint64_t weight_count = (uint64_t)rows * columns;
  matrix->is_compact = plan->is_compact;
  matrix->rows = rows;
  matrix->columns = columns;
  matrix->is_int8 = encoding & ENCODING_INT8;
  matrix->scales = matrix->is_int8 ? read_items(reader, rows, sizeof(float)) : nullptr;
  matrix->bitmap = encoding & ENCODING_BITMAP ? read_items(reader, (weight_count + 7) / 8, 1) : nullptr;
  uint64_t stored_count = matrix->bitmap ? count_stored(matrix->bitmap, weight_count) : weight_count;
  matrix->values = read_items(reader, stored_count, matrix->is_int8 ? 1 : sizeof(float));
  matrix->stored_count = (size_t)stored_count;
  return reader->overrun ? FAIL_DAMAGED(plan, "it ends inside a matrix") : SHEARS_OK;
}

static float read_float_item(const uint8_t *bytes, size_t index) {
  return read_float(&(plan_reader){.next = bytes + index * sizeof(float), .remaining = sizeof(float)});
}

static void read_entries(const plan_matrix *matrix, sparse_rows *source) {
  size_t entry = 0;
  size_t next = 0;
  for (size_t row = 0; row < matrix->rows; row++) {
    for (size_t column = 0; column < matrix->columns; column++) {
      if (!is_stored(matrix->bitmap, (uint64_t)row * matrix->columns + column))
        continue;
      float value =
          matrix->is_int8 ? (float)(int8_t)matrix->values[next] : read_float_item(matrix->values, next);
      next++;
      if (value != 0) {
        source->entry_columns[entry] = (uint32_t)column;
        source->entry_values[entry++] = value;
      }
    }
    source->starts[row + 1] = entry;
  }
}

shears_status plan_matrix_pack(context *ctx, const plan_matrix *matrix, const matrix_usage *usage,
                               packed_matrix *result) {
  sparse_rows source;
  TRY(sparse_rows_create(ctx, matrix->rows, matrix->columns, matrix->stored_count, &source));
  read_entries(matrix, &source);
  float *scales = matrix->is_int8 ? memory_allocate(ctx, matrix->rows, sizeof(float)) : nullptr;
  for (size_t row = 0; scales && row < matrix->rows; row++)
    scales[row] = read_float_item(matrix->scales, row);
  source.row_scales = scales;
  matrix_usage packing = *usage;
  packing.is_compact = matrix->is_compact;
  shears_status status =
      matrix->is_int8 && !scales ? SHEARS_ERROR_MEMORY : matrix_pack(ctx, &source, &packing, result);
  memory_release(ctx, scales);
  sparse_rows_release(ctx, &source);
  return status;
}
