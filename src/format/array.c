#include "format/array.h"

#include <inttypes.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Arrays are read and written in memory order, which requires a little-endian processor."
#endif

constexpr int CHUNK_SIZE = 1 << 14;

const element_type named_element_types[] = {
    {"float32", 4, SHEARS_FLOAT32, false}, {"float64", 8, SHEARS_FLOAT64, false},
    {"float16", 2, SHEARS_FLOAT16, false}, {"bfloat16", 2, SHEARS_BFLOAT16, false},
    {"int64", 8, SHEARS_INT64, false},     {"int32", 4, SHEARS_INT32, false},
    {"int16", 2, SHEARS_INT32, false},     {"int8", 1, SHEARS_INT8, false},
    {"uint64", 8, SHEARS_INT64, true},     {"uint32", 4, SHEARS_INT64, true},
    {"uint16", 2, SHEARS_INT32, true},     {"uint8", 1, SHEARS_UINT8, true},
    {"bool", 1, SHEARS_BOOL, false},       {},
};

uint64_t decode_integer(const unsigned char *bytes, size_t size, bool big_endian) {
  uint64_t value = 0;
  for (size_t i = 0; i < size; i++)
    value = value << 8 | bytes[big_endian ? i : size - 1 - i];
  return value;
}

void encode_little_endian(uint64_t value, unsigned char *bytes, size_t size) {
  for (size_t i = 0; i < size; i++)
    bytes[i] = (unsigned char)(value >> (8 * i));
}

const element_type *element_type_find(const element_type *table, const char *code) {
  for (; table->code; table++)
    if (strcmp(table->code, code) == 0)
      return table;
  return nullptr;
}

/* Whether the stored values are converted to a wider or differently signed dtype. */
static bool is_converted(shears_dtype dtype, size_t item_size, bool is_unsigned) {
  return item_size != dtype_get_size(dtype) || (is_unsigned && dtype != SHEARS_UINT8);
}

const element_type *element_type_find_dtype(const element_type *table, shears_dtype dtype) {
  for (; table->code; table++)
    if (table->dtype == dtype && !is_converted(dtype, table->item_size, table->is_unsigned))
      return table;
  return nullptr;
}

stored_array array_describe(const element_type *type, shape s) {
  return (stored_array){
      .shape = s, .dtype = type->dtype, .item_size = type->item_size, .is_unsigned = type->is_unsigned};
}

bool array_is_widened(const stored_array *array) {
  return is_converted(array->dtype, array->item_size, array->is_unsigned);
}

uint64_t array_get_size(const stored_array *array) {
  return (uint64_t)shape_count_elements(array->shape) * array->item_size;
}

shears_status array_check(context *ctx, const file_reader *file, const stored_array *array) {
  if (shape_check(ctx, array->shape) != SHEARS_OK)
    return FAIL(ctx, SHEARS_ERROR_FORMAT, "the header is damaged: %s", ctx->error.message);
  char description[sizeof(shape_string) + 32];
  (void)snprintf(description, sizeof description, "an array of shape %s", shape_format(array->shape).text);
  return file_check_range(ctx, file, array->offset, array_get_size(array), description);
}

shears_status array_check_last(context *ctx, const file_reader *file, const stored_array *array) {
  TRY(array_check(ctx, file, array));
  uint64_t extra_size = file->size - array->offset - array_get_size(array);
  if (extra_size != 0)
    return FAIL(ctx, SHEARS_ERROR_FORMAT,
                "expected the file to end after an array of shape %s, got %" PRIu64 " more bytes",
                shape_format(array->shape).text, extra_size);
  return SHEARS_OK;
}

static shears_status convert_item(context *ctx, const stored_array *array, const unsigned char *item,
                                  unsigned char *value) {
  uint64_t bits = decode_integer(item, array->item_size, array->big_endian);
  size_t width = 8 * array->item_size;
  bool top_bit = item[array->big_endian ? 0 : array->item_size - 1] & 0x80;
  if (array->dtype == SHEARS_BOOL)
    bits = bits != 0;
  else if (top_bit && array->is_unsigned && width == 64)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "the unsigned value %" PRIu64 " does not fit int64", bits);
  else if (top_bit && !array->is_unsigned && width < 64)
    bits |= UINT64_MAX << width;
  encode_little_endian(bits, value, dtype_get_size(array->dtype));
  return SHEARS_OK;
}

/* Returns the row-major index of the file's item `index`. */
static size_t get_row_major_index(const stored_array *array, size_t index) {
  if (!array->column_major)
    return index;
  size_t position = 0;
  for (int axis = 0; axis < array->shape.rank; axis++) {
    size_t size = (size_t)array->shape.sizes[axis];
    position = position * size + index % size;
    index /= size;
  }
  return position;
}

shears_status array_read(context *ctx, file_reader *file, const stored_array *array, void *values) {
  size_t count = (size_t)shape_count_elements(array->shape);
  bool is_swapped = array->big_endian && array->item_size > 1;
  if (!is_swapped && !array->column_major && array->dtype != SHEARS_BOOL && !array_is_widened(array))
    return file_read(ctx, file, array->offset, values, count * array->item_size);

  unsigned char chunk[CHUNK_SIZE];
  size_t chunk_capacity = CHUNK_SIZE / array->item_size;
  size_t value_size = dtype_get_size(array->dtype);
  for (size_t first = 0; first < count; first += chunk_capacity) {
    size_t item_count = count - first < chunk_capacity ? count - first : chunk_capacity;
    TRY(file_read(ctx, file, array->offset + first * array->item_size, chunk, item_count * array->item_size));
    for (size_t i = 0; i < item_count; i++) {
      unsigned char *value = (unsigned char *)values + get_row_major_index(array, first + i) * value_size;
      TRY(convert_item(ctx, array, chunk + i * array->item_size, value));
    }
  }
  return SHEARS_OK;
}
