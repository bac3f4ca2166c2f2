/* IDX, the format of the MNIST data sets: two zero bytes, a type, a rank, the sizes and the values, all
 * big-endian. */
#pragma once

#include "format/array.h"

[[nodiscard]] shears_status idx_read_header(context *ctx, file_reader *file, stored_array *array);
