/* Conversion between text encodings. */
#pragma once

#include "base/context.h"

/* Converts `input_size` bytes of UTF-16 to UTF-8, and sets `output_size`. `output` needs 3/2 of `input_size`
 * bytes. Returns SHEARS_ERROR_FORMAT for invalid UTF-16. */
[[nodiscard]] shears_status encoding_convert_utf16(context *ctx, char *input, size_t input_size,
                                                   bool big_endian, char *output, size_t *output_size);
