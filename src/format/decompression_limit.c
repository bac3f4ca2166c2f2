#include "format/decompression_limit.h"

#include <inttypes.h>
#include <stdckdint.h>

/* Dense weights hardly compress, and those pruned by 99% compress about 50 times. */
constexpr int MIN_LIMIT_GIB = 1;
constexpr int MAX_EXPANSION = 200;

decompression_limit decompression_limit_create(uint64_t file_size) {
  uint64_t min_size = (uint64_t)MIN_LIMIT_GIB << 30;
  uint64_t max_size;
  if (ckd_mul(&max_size, file_size, MAX_EXPANSION))
    max_size = UINT64_MAX;
  return (decompression_limit){.max_size = max_size > min_size ? max_size : min_size};
}

shears_status decompression_limit_check(context *ctx, const decompression_limit *limit, uint64_t size) {
  if (size > limit->max_size - limit->used_size)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED,
                "the content exceeds the limit on decompressed size, %" PRIu64
                " bytes (%d GiB or %d times the file's size, whichever is more)",
                limit->max_size, MIN_LIMIT_GIB, MAX_EXPANSION);
  return SHEARS_OK;
}

shears_status decompression_limit_consume(context *ctx, decompression_limit *limit, uint64_t size) {
  TRY(decompression_limit_check(ctx, limit, size));
  limit->used_size += size;
  return SHEARS_OK;
}
