/* Reading files, and replacing them atomically. Error messages omit the path; the caller prepends it. */
#pragma once

#include <stdio.h>

#include "base/context.h"

/* Random access to a file on disk or a block of memory. A zeroed reader is closed. */
typedef struct file_reader {
  uint64_t size;
  FILE *stream;          /* nullptr if the bytes are in memory */
  unsigned char *memory; /* from memory_allocate, and released on closing */
} file_reader;

/* A stream without a size, such as a pipe, is read into memory. On failure `file` is closed. */
[[nodiscard]] shears_status file_open(context *ctx, const char *path, file_reader *file);
void file_close(context *ctx, file_reader *file);

/* Opens `file` on a new block of memory, for the caller to fill. On failure it is closed. */
[[nodiscard]] shears_status file_allocate(context *ctx, uint64_t size, file_reader *file);

/* Fails unless the file has `size` bytes at `offset`. `description` names them, as in "the header". */
[[nodiscard]] shears_status file_check_range(context *ctx, const file_reader *file, uint64_t offset,
                                             uint64_t size, const char *description);

/* Reads exactly `size` bytes. */
[[nodiscard]] shears_status file_read(context *ctx, file_reader *file, uint64_t offset, void *buffer,
                                      size_t size);

/* Checks the range as file_check_range does, then reads it into a new block, followed by a zero byte. */
[[nodiscard]] shears_status file_read_block(context *ctx, file_reader *file, uint64_t offset, uint64_t size,
                                            const char *description, char **block);

/* A file being written under a temporary name, in the directory of its destination. */
typedef struct file_writer {
  FILE *stream;
  char *path;
  char *temporary_path;
  bool is_anonymous; /* it has no directory entry yet, and `temporary_path` is that of its descriptor */
  bool is_in_place;  /* a rename would change the destination's owner or group, so it is overwritten */
} file_writer;

/* After success, file_finish must follow. Links are followed; the owner and permissions are kept. */
[[nodiscard]] shears_status file_create(context *ctx, const char *path, file_writer *file);
[[nodiscard]] shears_status file_write(context *ctx, file_writer *file, const void *bytes, size_t size);

/* Subsequent writes start at `offset` and overwrite existing bytes. */
[[nodiscard]] shears_status file_seek(context *ctx, file_writer *file, uint64_t offset);

/* Opens `reader` on what has been written so far. */
[[nodiscard]] shears_status file_open_written(context *ctx, file_writer *file, file_reader *reader);

/* If `status`, the result of the writes, is SHEARS_OK, syncs the file and moves it to its destination.
 * Otherwise, or if that fails, removes it and leaves the old file intact. Returns the final status. */
[[nodiscard]] shears_status file_finish(context *ctx, file_writer *file, shears_status status);
