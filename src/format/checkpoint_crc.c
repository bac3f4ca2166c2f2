#include "format/checkpoint_crc.h"

#include <string.h>
#include <zlib.h>

#include "format/array.h"

constexpr int LENGTH_SIZE = 8;
constexpr int DIGIT_COUNT = sizeof CHECKPOINT_CRC_BLANK - 1;
constexpr int CHUNK_SIZE = 1 << 18;

typedef struct checksum {
  uint64_t offset; /* of the digits in the file */
  char stored[DIGIT_COUNT + 1];
  char computed[DIGIT_COUNT + 1];
} checksum;

/* A quote inside a JSON string follows a backslash, so only the key itself can match. */
static char *find_digits(char *header) {
  static const char field[] = "\"" CHECKPOINT_CRC_KEY "\":\"";
  char *match = strstr(header, field);
  while (match && match > header && match[-1] == '\\')
    match = strstr(match + 1, field);
  return match && strlen(match) >= strlen(field) + DIGIT_COUNT ? match + strlen(field) : nullptr;
}

/* Sets `*crc` to the CRC of the header, and `*end` to the offset after the header. */
static shears_status compute_header_crc(context *ctx, file_reader *file, checksum *result, uLong *crc,
                                        uint64_t *end) {
  unsigned char length[LENGTH_SIZE];
  TRY(file_read(ctx, file, 0, length, sizeof length));
  uint64_t size = decode_integer(length, sizeof length, false);
  char *header;
  TRY(file_read_block(ctx, file, LENGTH_SIZE, size, "the safetensors header", &header));
  char *digits = find_digits(header);
  if (digits) {
    result->offset = LENGTH_SIZE + (uint64_t)(digits - header);
    memcpy(result->stored, digits, DIGIT_COUNT);
    memset(digits, '0', DIGIT_COUNT);
    *crc = crc32_z(crc32_z(0, length, sizeof length), (const Bytef *)header, (size_t)size);
    *end = LENGTH_SIZE + size;
  }
  memory_release(ctx, header);
  return digits ? SHEARS_OK : FAIL(ctx, SHEARS_ERROR_FORMAT, "the checkpoint is damaged: it has no checksum");
}

static shears_status compute_checksum(context *ctx, file_reader *file, checksum *result) {
  *result = (checksum){};
  uLong crc = 0;
  uint64_t offset = 0;
  TRY(compute_header_crc(ctx, file, result, &crc, &offset));
  unsigned char *chunk = memory_allocate(ctx, CHUNK_SIZE, 1);
  if (!chunk)
    return SHEARS_ERROR_MEMORY;
  shears_status status = SHEARS_OK;
  for (; status == SHEARS_OK && offset < file->size; offset += CHUNK_SIZE) {
    size_t size = file->size - offset < CHUNK_SIZE ? (size_t)(file->size - offset) : CHUNK_SIZE;
    status = file_read(ctx, file, offset, chunk, size);
    if (status == SHEARS_OK)
      crc = crc32_z(crc, chunk, size);
  }
  memory_release(ctx, chunk);
  (void)snprintf(result->computed, sizeof result->computed, "%08x", (unsigned)crc);
  return status;
}

shears_status checkpoint_crc_write(context *ctx, file_writer *file) {
  file_reader reader;
  TRY(file_open_written(ctx, file, &reader));
  checksum result;
  shears_status status = compute_checksum(ctx, &reader, &result);
  file_close(ctx, &reader);
  TRY(status);
  TRY(file_seek(ctx, file, result.offset));
  return file_write(ctx, file, result.computed, DIGIT_COUNT);
}

shears_status checkpoint_crc_verify(context *ctx, file_reader *file) {
  checksum result;
  TRY(compute_checksum(ctx, file, &result));
  if (strcmp(result.stored, result.computed) != 0)
    return FAIL(ctx, SHEARS_ERROR_FORMAT,
                "the checkpoint is damaged: its checksum is %s, but the computed CRC-32 is %s", result.stored,
                result.computed);
  return SHEARS_OK;
}
