#include "base/shape.h"

#include <inttypes.h>
#include <stdckdint.h>
#include <stdio.h>

static const struct {
  const char *name;
  size_t size;
} dtypes[DTYPE_COUNT] = {
    [SHEARS_FLOAT32] = {"float32", 4},   [SHEARS_FLOAT64] = {"float64", 8}, [SHEARS_FLOAT16] = {"float16", 2},
    [SHEARS_BFLOAT16] = {"bfloat16", 2}, [SHEARS_INT64] = {"int64", 8},     [SHEARS_INT32] = {"int32", 4},
    [SHEARS_INT8] = {"int8", 1},         [SHEARS_UINT8] = {"uint8", 1},     [SHEARS_BOOL] = {"bool", 1},
};

shears_status shape_check(context *ctx, shape s) {
  int64_t count = 1;
  for (int i = 0; i < s.rank; i++) {
    if (s.sizes[i] < 0)
      return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "expected sizes of 0 or more, got %s", shape_format(s).text);
    if (s.sizes[i] > 0 && (ckd_mul(&count, count, s.sizes[i]) || count > MAX_ELEMENTS))
      return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "the shape %s is too large: the limit is 2^48 elements",
                  shape_format(s).text);
  }
  return SHEARS_OK;
}

int64_t shape_multiply_sizes(shape s, int first, int end) {
  int64_t product = 1;
  for (int i = first; i < end && i < s.rank; i++)
    product *= s.sizes[i];
  return product;
}

int64_t shape_count_elements(shape s) {
  return shape_multiply_sizes(s, 0, s.rank);
}

bool shape_equal(shape a, shape b) {
  if (a.rank != b.rank)
    return false;
  for (int i = 0; i < a.rank; i++)
    if (a.sizes[i] != b.sizes[i])
      return false;
  return true;
}

shape_string shape_format(shape s) {
  shape_string result = {"["};
  size_t length = 1;
  for (int i = 0; i < s.rank; i++)
    length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                               i > 0 ? ", " : "", s.sizes[i]);
  result.text[length] = ']';
  return result;
}

bool shape_broadcast(shape a, shape b, shape *result) {
  shape longer = a.rank >= b.rank ? a : b;
  shape shorter = a.rank >= b.rank ? b : a;
  for (int i = 0; i < shorter.rank; i++) {
    int64_t *size = &longer.sizes[longer.rank - shorter.rank + i];
    if (*size == 1)
      *size = shorter.sizes[i];
    else if (shorter.sizes[i] != 1 && shorter.sizes[i] != *size)
      return false;
  }
  *result = longer;
  return true;
}

size_t dtype_get_size(shears_dtype dtype) {
  return dtypes[dtype].size;
}

const char *dtype_get_name(shears_dtype dtype) {
  return dtypes[dtype].name;
}

bool dtype_is_float(shears_dtype dtype) {
  return dtype <= SHEARS_BFLOAT16;
}
