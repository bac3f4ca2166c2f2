/* Decompression of gzip files, and of the raw deflate data in zip archives. */
#pragma once

#include "format/decompression_limit.h"
#include "os/file.h"

constexpr int DEFLATE_MAX_RATIO = 1032;

/* Opens `content` on the decompressed bytes, in memory, after verifying their checksum. Consecutive members
 * are concatenated, as by gunzip. On failure `content` is closed. */
[[nodiscard]] shears_status gzip_open(context *ctx, file_reader *file, decompression_limit *limit,
                                      file_reader *content);

/* Inflates the `size` bytes of raw deflate data at `offset`, which must exactly fill `content`'s memory. */
[[nodiscard]] shears_status deflate_read(context *ctx, file_reader *file, uint64_t offset, uint64_t size,
                                         file_reader *content);

/* A z_stream's `zalloc` and `zfree`, with a context as its `opaque`. */
void *zlib_allocate(void *ctx, unsigned count, unsigned size);
void zlib_release(void *ctx, void *block);
