/* Limits the total size that is unpacked from one file, at any depth: gzip data, archive members and
 * densified sparse tensors. */
#pragma once

#include "base/context.h"

typedef struct decompression_limit {
  uint64_t max_size; /* in bytes */
  uint64_t used_size;
} decompression_limit;

decompression_limit decompression_limit_create(uint64_t file_size);

/* Both fail if fewer than `size` bytes remain. The second also adds `size` to `used_size`. */
[[nodiscard]] shears_status decompression_limit_check(context *ctx, const decompression_limit *limit,
                                                      uint64_t size);
[[nodiscard]] shears_status decompression_limit_consume(context *ctx, decompression_limit *limit,
                                                        uint64_t size);
