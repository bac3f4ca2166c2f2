/* NumPy's format for one array: a magic string, a version, a Python dictionary as text, and the values. */
#pragma once

#include "format/array.h"

/* Accepts format versions 1 to 3. */
[[nodiscard]] shears_status npy_read_header(context *ctx, file_reader *file, stored_array *array);

typedef struct npy_header {
  char bytes[sizeof(shape_string) + 192];
  size_t size;
} npy_header;

/* Formats a version 1 header. The values follow it in row-major order. */
[[nodiscard]] shears_status npy_format_header(context *ctx, shears_dtype dtype, shape s, npy_header *header);
