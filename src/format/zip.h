/* Zip archives, as section 4.3 of PKWARE's APPNOTE.TXT describes them: stored or deflated members, with
 * sizes and offsets of 32 or 64 bits. */
#pragma once

#include "format/decompression_limit.h"
#include "os/file.h"

constexpr int ZIP_MAX_NAME_LENGTH = 4096;
constexpr int ZIP_MAX_READ_MEMBERS = 1000000;
constexpr int ZIP_MAX_WRITTEN_MEMBERS = 65000; /* the member count has 16 bits, and some readers rely on it */
constexpr int ZIP_HEADER_SIZE = 30;            /* a local header, without its name and extra fields */
constexpr int ZIP_FIELD_HEADER_SIZE = 4;
constexpr int ZIP64_FIELD = 1;

typedef struct zip_member {
  char *name;
  uint64_t offset; /* of its header */
  uint64_t size, stored_size;
  uint32_t checksum;
  unsigned method;
  bool is_encrypted;
} zip_member;

/* A zeroed reader is closed. */
typedef struct zip_reader {
  zip_member *members;
  size_t count;
  file_reader *file;
} zip_reader;

/* Reads the central directory, and checks that the members fit in `file`, which must outlive `zip`. Call
 * zip_close after a failure too. */
[[nodiscard]] shears_status zip_open(context *ctx, file_reader *file, zip_reader *zip);
void zip_close(context *ctx, zip_reader *zip);

/* Opens `content` on a member's bytes, in memory, after verifying their checksum. On failure it is closed. */
[[nodiscard]] shears_status zip_extract(context *ctx, zip_reader *zip, size_t index,
                                        decompression_limit *limit, file_reader *content);

typedef struct zip_writer {
  file_writer *file;
  bool compress;
  size_t count;
  uint64_t position;        /* the number of bytes written */
  unsigned char *directory; /* the central directory entries */
  size_t directory_size;
} zip_writer;

typedef struct zip_part {
  const void *bytes;
  size_t size;
} zip_part;

/* Begins a deterministic archive of `count` members. After success, zip_finish must follow. */
[[nodiscard]] shears_status zip_create(context *ctx, file_writer *file, size_t count, bool compress,
                                       zip_writer *zip);

/* Adds a member that consists of `head` and `body`. Its data is 64-byte aligned, for memory mapping. */
[[nodiscard]] shears_status zip_add(context *ctx, zip_writer *zip, const char *name, zip_part head,
                                    zip_part body);

/* Writes the central directory if `status` is SHEARS_OK, releases `zip`, and returns the final status. */
[[nodiscard]] shears_status zip_finish(context *ctx, zip_writer *zip, shears_status status);
