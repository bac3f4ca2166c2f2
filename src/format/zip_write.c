/* Writes the records of PKWARE's APPNOTE.TXT, section 4.3. */
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#include "format/array.h"
#include "format/gzip.h"
#include "format/zip.h"

constexpr int PADDING_FIELD = 'F' | 'B' << 8; /* the tag that PyTorch pads with */
constexpr int DATA_ALIGNMENT = 64;
constexpr int DEFAULT_VERSION = 20;
constexpr int ZIP64_VERSION = 45;
constexpr int UTF8_FLAG = 1 << 11;
constexpr int DOS_EPOCH_DATE = 1 << 5 | 1;
constexpr int MEMORY_LEVEL = 8;
constexpr int CHUNK_SIZE = 1 << 14;
constexpr int MAX_INPUT_SIZE = 1 << 30;

/* Sizes and offsets from this value on use ZIP64. The margin allows for deflate expanding its input. */
constexpr uint64_t ZIP64_THRESHOLD = (uint64_t)1 << 31;

typedef struct record {
  unsigned char bytes[ZIP_MAX_NAME_LENGTH + 256];
  size_t size;
} record;

static void put_int(record *r, uint64_t number, size_t size) {
  encode_little_endian(number, r->bytes + r->size, size);
  r->size += size;
}

static void put_text(record *r, const char *text) {
  memcpy(r->bytes + r->size, text, strlen(text));
  r->size += strlen(text);
}

/* Writes the fields common to the local header and the directory entry, up to the name length. */
static void put_common_fields(record *r, const zip_member *member, const char *name, bool is_zip64) {
  put_int(r, is_zip64 ? ZIP64_VERSION : DEFAULT_VERSION, 2);
  put_int(r, UTF8_FLAG, 2);
  put_int(r, member->method, 2);
  put_int(r, 0, 2); /* midnight */
  put_int(r, DOS_EPOCH_DATE, 2);
  put_int(r, member->checksum, 4);
  put_int(r, is_zip64 ? UINT32_MAX : member->stored_size, 4);
  put_int(r, is_zip64 ? UINT32_MAX : member->size, 4);
  put_int(r, strlen(name), 2);
}

static void put_zip64_field(record *r, const uint64_t numbers[], size_t count) {
  put_int(r, ZIP64_FIELD, 2);
  put_int(r, 8 * count, 2);
  for (size_t i = 0; i < count; i++)
    put_int(r, numbers[i], 8);
}

static shears_status write_bytes(context *ctx, zip_writer *zip, const void *bytes, size_t size) {
  zip->position += size;
  return file_write(ctx, zip->file, bytes, size);
}

static shears_status write_header(context *ctx, zip_writer *zip, const zip_member *member, const char *name) {
  bool is_zip64 = member->size >= ZIP64_THRESHOLD;
  size_t extra_size = ZIP_FIELD_HEADER_SIZE + (is_zip64 ? ZIP_FIELD_HEADER_SIZE + 2 * 8 : 0);
  size_t padding = -(member->offset + ZIP_HEADER_SIZE + strlen(name) + extra_size) % DATA_ALIGNMENT;
  record r = {};
  put_text(&r, "PK\3\4");
  put_common_fields(&r, member, name, is_zip64);
  put_int(&r, extra_size + padding, 2);
  put_text(&r, name);
  if (is_zip64)
    put_zip64_field(&r, (const uint64_t[]){member->size, member->stored_size}, 2);
  put_int(&r, PADDING_FIELD, 2);
  put_int(&r, padding, 2);
  return write_bytes(ctx, zip, r.bytes, r.size + padding);
}

static shears_status append_entry(context *ctx, zip_writer *zip, const zip_member *member, const char *name) {
  bool is_zip64 = member->size >= ZIP64_THRESHOLD || member->offset >= ZIP64_THRESHOLD;
  record r = {};
  put_text(&r, "PK\1\2");
  put_int(&r, 0, 2); /* "version made by" */
  put_common_fields(&r, member, name, is_zip64);
  put_int(&r, is_zip64 ? ZIP_FIELD_HEADER_SIZE + 3 * 8 : 0, 2);
  r.size += 10; /* no comment, disk number or attributes */
  put_int(&r, is_zip64 ? UINT32_MAX : member->offset, 4);
  put_text(&r, name);
  if (is_zip64)
    put_zip64_field(&r, (const uint64_t[]){member->size, member->stored_size, member->offset}, 3);
  unsigned char *directory = memory_reserve(ctx, zip->directory, zip->directory_size + r.size, 1);
  if (!directory)
    return SHEARS_ERROR_MEMORY;
  memcpy(directory + zip->directory_size, r.bytes, r.size);
  zip->directory = directory;
  zip->directory_size += r.size;
  return SHEARS_OK;
}

static shears_status deflate_part(context *ctx, zip_writer *zip, z_stream *stream, zip_part part,
                                  int flush_mode) {
  unsigned char chunk[CHUNK_SIZE];
  size_t remaining = part.size;
  stream->next_in = part.bytes;
  do {
    stream->avail_in = remaining < MAX_INPUT_SIZE ? (unsigned)remaining : MAX_INPUT_SIZE;
    remaining -= stream->avail_in;
    stream->next_out = chunk;
    stream->avail_out = sizeof chunk;
    (void)deflate(stream, remaining == 0 ? flush_mode : Z_NO_FLUSH);
    remaining += stream->avail_in;
    TRY(write_bytes(ctx, zip, chunk, sizeof chunk - stream->avail_out));
  } while (remaining != 0 || stream->avail_out == 0);
  return SHEARS_OK;
}

static shears_status write_data(context *ctx, zip_writer *zip, zip_part head, zip_part body) {
  if (!zip->compress) {
    TRY(write_bytes(ctx, zip, head.bytes, head.size));
    return write_bytes(ctx, zip, body.bytes, body.size);
  }
  z_stream stream = {.zalloc = zlib_allocate, .zfree = zlib_release, .opaque = ctx};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -MAX_WBITS, MEMORY_LEVEL, Z_DEFAULT_STRATEGY))
    return FAIL(ctx, SHEARS_ERROR_MEMORY, "out of memory: cannot initialize deflate");
  shears_status status = deflate_part(ctx, zip, &stream, head, Z_NO_FLUSH);
  if (status == SHEARS_OK)
    status = deflate_part(ctx, zip, &stream, body, Z_FINISH);
  (void)deflateEnd(&stream);
  return status;
}

static uint32_t update_crc(uint32_t checksum, zip_part part) {
  return part.size != 0 ? (uint32_t)crc32_z(checksum, part.bytes, part.size) : checksum;
}

shears_status zip_create(context *ctx, file_writer *file, size_t count, bool compress, zip_writer *zip) {
  if (count > ZIP_MAX_WRITTEN_MEMBERS)
    return FAIL(
        ctx, SHEARS_ERROR_UNSUPPORTED,
        "the limit on the members of a zip archive that is written is %d, got %zu (about one for each "
        "tensor); save it as .safetensors or .shears",
        ZIP_MAX_WRITTEN_MEMBERS, count);
  *zip = (zip_writer){.file = file, .compress = compress};
  return SHEARS_OK;
}

shears_status zip_add(context *ctx, zip_writer *zip, const char *name, zip_part head, zip_part body) {
  if (strlen(name) > ZIP_MAX_NAME_LENGTH)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "the limit on a name in a zip archive is %d bytes, got %zu",
                ZIP_MAX_NAME_LENGTH, strlen(name));
  zip->count++;
  zip_member member = {.offset = zip->position,
                       .size = (uint64_t)head.size + body.size,
                       .checksum = update_crc(update_crc(0, head), body),
                       .method = zip->compress ? Z_DEFLATED : 0};
  TRY(write_header(ctx, zip, &member, name));
  uint64_t start = zip->position;
  TRY(write_data(ctx, zip, head, body));
  uint64_t end = zip->position;

  /* Rewrite the header, now that the stored size is known. */
  member.stored_size = end - start;
  TRY(file_seek(ctx, zip->file, member.offset));
  TRY(write_header(ctx, zip, &member, name));
  zip->position = end;
  TRY(file_seek(ctx, zip->file, end));
  return append_entry(ctx, zip, &member, name);
}

static shears_status write_directory(context *ctx, zip_writer *zip) {
  uint64_t start = zip->position;
  TRY(write_bytes(ctx, zip, zip->directory, zip->directory_size));
  record r = {};
  if (start >= ZIP64_THRESHOLD) {
    put_text(&r, "PK\6\6");
    put_int(&r, 44, 8); /* the size of the rest of this record */
    put_int(&r, ZIP64_VERSION, 2);
    put_int(&r, ZIP64_VERSION, 2);
    put_int(&r, 0, 8); /* two disk numbers */
    put_int(&r, zip->count, 8);
    put_int(&r, zip->count, 8);
    put_int(&r, zip->directory_size, 8);
    put_int(&r, start, 8);
    put_text(&r, "PK\6\7");
    put_int(&r, 0, 4);
    put_int(&r, zip->position, 8);
    put_int(&r, 1, 4); /* total disk count */
  }
  put_text(&r, "PK\5\6");
  put_int(&r, 0, 4); /* two disk numbers */
  put_int(&r, zip->count, 2);
  put_int(&r, zip->count, 2);
  put_int(&r, zip->directory_size, 4);
  put_int(&r, start >= ZIP64_THRESHOLD ? UINT32_MAX : start, 4);
  put_int(&r, 0, 2); /* no comment */
  return write_bytes(ctx, zip, r.bytes, r.size);
}

shears_status zip_finish(context *ctx, zip_writer *zip, shears_status status) {
  if (status == SHEARS_OK)
    status = write_directory(ctx, zip);
  memory_release(ctx, zip->directory);
  zip->directory = nullptr;
  return status;
}
