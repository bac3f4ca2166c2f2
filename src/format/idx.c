#include "format/idx.h"

constexpr int FIELD_SIZE = 4;

static const element_type types[] = {
    {"\x08", 1, SHEARS_UINT8, true},
    {"\x09", 1, SHEARS_INT8, false},
    {"\x0B", 2, SHEARS_INT32, false},
    {"\x0C", 4, SHEARS_INT32, false},
    {"\x0D", 4, SHEARS_FLOAT32, false},
    {"\x0E", 8, SHEARS_FLOAT64, false},
    {},
};

shears_status idx_read_header(context *ctx, file_reader *file, stored_array *array) {
  unsigned char field[FIELD_SIZE];
  TRY(file_read(ctx, file, 0, field, sizeof field));
  const element_type *type = element_type_find(types, (char[]){(char)field[2], '\0'});
  if (field[0] != 0 || field[1] != 0 || !type)
    return FAIL(ctx, SHEARS_ERROR_FORMAT, "not an IDX file");
  shape s = {.rank = field[3]};
  if (s.rank > MAX_RANK)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "expected at most %d dimensions, got %d", MAX_RANK, s.rank);

  uint64_t offset = FIELD_SIZE;
  for (int axis = 0; axis < s.rank; axis++, offset += FIELD_SIZE) {
    TRY(file_read(ctx, file, offset, field, sizeof field));
    s.sizes[axis] = (int64_t)decode_integer(field, sizeof field, true);
  }
  *array = array_describe(type, s);
  array->big_endian = true;
  array->offset = offset;
  return array_check_last(ctx, file, array);
}
