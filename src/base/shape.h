/* Shapes and element types: the description of an array, without its data. */
#pragma once

#include "base/context.h"

constexpr int MAX_RANK = SHEARS_MAX_RANK;
constexpr int DTYPE_COUNT = SHEARS_BOOL + 1;

/* Larger than any memory, and small enough that byte counts and sums of sizes cannot overflow. */
constexpr int64_t MAX_ELEMENTS = (int64_t)1 << 48;

typedef struct shape {
  int rank;
  int64_t sizes[MAX_RANK];
} shape;

#define SHAPE(...) ((shape){(int)COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define SCALAR_SHAPE ((shape){0, {0}})

/* Returned by value so that it can be used inside a call: `"%s", shape_format(s).text`. */
typedef struct shape_string {
  char text[MAX_RANK * 22 + 3];
} shape_string;

/* Rejects a negative size, and sizes whose product (ignoring zeros) exceeds MAX_ELEMENTS. */
[[nodiscard]] shears_status shape_check(context *ctx, shape s);

/* Returns the product of the sizes in [first, end). `s` must have passed shape_check. */
int64_t shape_multiply_sizes(shape s, int first, int end);
int64_t shape_count_elements(shape s);
bool shape_equal(shape a, shape b);

/* As in "[2, 3]". */
shape_string shape_format(shape s);

/* Broadcasts `a` and `b` by NumPy's rule. Returns false if they are incompatible. */
bool shape_broadcast(shape a, shape b, shape *result);

size_t dtype_get_size(shears_dtype dtype);
const char *dtype_get_name(shears_dtype dtype);
bool dtype_is_float(shears_dtype dtype);
