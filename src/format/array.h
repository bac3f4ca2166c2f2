/* Numeric arrays in files. A format parses its header into a stored_array; the caller allocates the
 * destination, and array_read fills it without an intermediate copy. */
#pragma once

#include "base/shape.h"
#include "os/file.h"

typedef struct stored_array {
  shape shape;
  shears_dtype dtype; /* in memory */
  size_t item_size;   /* in the file: less than the dtype's for an integer that is widened */
  bool is_unsigned;
  bool big_endian;
  bool column_major;
  uint64_t offset;
} stored_array;

/* An entry in a format's table of element types, which ends with a null code. */
typedef struct element_type {
  const char *code;
  size_t item_size;
  shears_dtype dtype;
  bool is_unsigned;
} element_type;

/* Both return nullptr if no entry matches. The second finds the entry that stores `dtype` unconverted. */
const element_type *element_type_find(const element_type *table, const char *code);
const element_type *element_type_find_dtype(const element_type *table, shears_dtype dtype);

/* Keyed by dtype name, plus the integers that are widened: "int16", "uint16", "uint32", "uint64". */
extern const element_type named_element_types[];

/* A little-endian, row-major array at offset 0. */
stored_array array_describe(const element_type *type, shape s);

/* Whether the file's integer type has no dtype, and is read as a wider or signed one. */
bool array_is_widened(const stored_array *array);

/* Returns the byte size in the file. The shape must have been checked. */
uint64_t array_get_size(const stored_array *array);

/* Both check the shape and the array's byte range. The second also rejects trailing bytes. */
[[nodiscard]] shears_status array_check(context *ctx, const file_reader *file, const stored_array *array);
[[nodiscard]] shears_status array_check_last(context *ctx, const file_reader *file,
                                             const stored_array *array);

/* Fills `values` in row-major order, in the array's dtype. Bools become 0 or 1. */
[[nodiscard]] shears_status array_read(context *ctx, file_reader *file, const stored_array *array,
                                       void *values);

/* `size` is at most 8. */
uint64_t decode_integer(const unsigned char *bytes, size_t size, bool big_endian);
void encode_little_endian(uint64_t value, unsigned char *bytes, size_t size);
