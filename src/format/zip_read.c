#include <string.h>
#include <zlib.h>

#include "format/array.h"
#include "format/gzip.h"
#include "format/zip.h"

/* The sizes of the records, without the names, fields and comments that follow them. */
constexpr int ENTRY_SIZE = 46;
constexpr int END_SIZE = 22;
constexpr int ZIP64_END_SIZE = 56;
constexpr int ZIP64_LOCATOR_SIZE = 20;

constexpr int SIGNATURE_SIZE = 4;
constexpr int ENCRYPTED_FLAG = 1;
constexpr int METHOD_STORED = 0;

typedef struct directory {
  uint64_t offset, size, count;
} directory;

static shears_status fail_damaged(context *ctx, const char *reason) {
  return FAIL(ctx, SHEARS_ERROR_FORMAT, "the zip archive is damaged: %s", reason);
}

static uint64_t get_field(const unsigned char *record, size_t offset, size_t size) {
  return decode_integer(record + offset, size, false);
}

static bool is_in_file(const file_reader *file, uint64_t offset, uint64_t size) {
  return offset <= file->size && size <= file->size - offset;
}

/* Reads the end-of-central-directory record, which only the archive comment may follow. */
static shears_status read_end_record(context *ctx, file_reader *file, directory *result, uint64_t *offset) {
  size_t size = file->size < END_SIZE + UINT16_MAX ? (size_t)file->size : END_SIZE + UINT16_MAX;
  char *tail;
  TRY(file_read_block(ctx, file, file->size - size, size, "the end of the zip archive", &tail));
  bool has_end = false;
  for (size_t distance = END_SIZE; distance <= size && !has_end; distance++) {
    const unsigned char *record = (const unsigned char *)tail + size - distance;
    has_end =
        memcmp(record, "PK\5\6", SIGNATURE_SIZE) == 0 && get_field(record, 20, 2) <= distance - END_SIZE;
    if (has_end) {
      *result = (directory){.count = get_field(record, 10, 2),
                            .size = get_field(record, 12, 4),
                            .offset = get_field(record, 16, 4)};
      *offset = file->size - distance;
    }
  }
  memory_release(ctx, tail);
  return has_end ? SHEARS_OK : fail_damaged(ctx, "it has no directory at its end, so it may be truncated");
}

/* A ZIP64 locator directly before the record at `end` points to the 64-bit version of that record. */
static shears_status read_zip64_end_record(context *ctx, file_reader *file, uint64_t end, directory *result) {
  unsigned char record[ZIP64_END_SIZE];
  if (end < ZIP64_LOCATOR_SIZE)
    return SHEARS_OK;
  TRY(file_read(ctx, file, end - ZIP64_LOCATOR_SIZE, record, ZIP64_LOCATOR_SIZE));
  uint64_t offset = get_field(record, 8, 8);
  if (memcmp(record, "PK\6\7", SIGNATURE_SIZE) != 0 || !is_in_file(file, offset, sizeof record))
    return SHEARS_OK;
  TRY(file_read(ctx, file, offset, record, sizeof record));
  if (memcmp(record, "PK\6\6", SIGNATURE_SIZE) == 0)
    *result = (directory){.count = get_field(record, 32, 8),
                          .size = get_field(record, 40, 8),
                          .offset = get_field(record, 48, 8)};
  return SHEARS_OK;
}

/* A size or offset of UINT32_MAX has its real value in an extra field between `offset` and `end`. */
static shears_status read_zip64_field(context *ctx, file_reader *file, uint64_t offset, uint64_t end,
                                      zip_member *member) {
  uint64_t *const numbers[] = {&member->size, &member->stored_size, &member->offset};
  unsigned char bytes[sizeof(uint64_t)];
  while (offset + ZIP_FIELD_HEADER_SIZE <= end) {
    TRY(file_read(ctx, file, offset, bytes, ZIP_FIELD_HEADER_SIZE));
    bool is_zip64 = get_field(bytes, 0, 2) == ZIP64_FIELD;
    offset += ZIP_FIELD_HEADER_SIZE;
    uint64_t next = offset + get_field(bytes, 2, 2);
    for (size_t i = 0; is_zip64 && i < COUNT_OF(numbers) && offset + sizeof bytes <= next; i++) {
      if (*numbers[i] == UINT32_MAX) {
        TRY(file_read(ctx, file, offset, bytes, sizeof bytes));
        *numbers[i] = get_field(bytes, 0, sizeof bytes);
        offset += sizeof bytes;
      }
    }
    offset = next;
  }
  return SHEARS_OK;
}

/* Appends the member of the directory entry at `*cursor`, and advances `*cursor` to the next entry. */
static shears_status read_entry(context *ctx, zip_reader *zip, uint64_t *cursor, uint64_t end) {
  unsigned char entry[ENTRY_SIZE] = {};
  if (end - *cursor >= sizeof entry)
    TRY(file_read(ctx, zip->file, *cursor, entry, sizeof entry));
  uint64_t name = *cursor + sizeof entry, name_size = get_field(entry, 28, 2);
  uint64_t fields = name + name_size, comment = fields + get_field(entry, 30, 2);
  *cursor = comment + get_field(entry, 32, 2);
  if (memcmp(entry, "PK\1\2", SIGNATURE_SIZE) != 0 || *cursor > end)
    return fail_damaged(ctx, "its directory cannot be read");
  if (name_size > ZIP_MAX_NAME_LENGTH)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "the limit on a name in a zip archive is %d bytes, got %zu",
                ZIP_MAX_NAME_LENGTH, (size_t)name_size);

  zip_member *members = memory_reserve(ctx, zip->members, zip->count + 1, sizeof *members);
  if (!members)
    return SHEARS_ERROR_MEMORY;
  zip->members = members;
  zip_member *member = &members[zip->count++];
  *member = (zip_member){.is_encrypted = get_field(entry, 8, 2) & ENCRYPTED_FLAG,
                         .method = (unsigned)get_field(entry, 10, 2),
                         .checksum = (uint32_t)get_field(entry, 16, 4),
                         .stored_size = get_field(entry, 20, 4),
                         .size = get_field(entry, 24, 4),
                         .offset = get_field(entry, 42, 4)};
  TRY(file_read_block(ctx, zip->file, name, name_size, "a name in the zip archive", &member->name));
  return read_zip64_field(ctx, zip->file, fields, comment, member);
}

/* The entries determine the member count, since some writers saturate the stored count at 65,535. The
 * members' total size must fit the file, because overlapping members could expand without bound. */
shears_status zip_open(context *ctx, file_reader *file, zip_reader *zip) {
  *zip = (zip_reader){.file = file};
  directory dir = {};
  uint64_t end = 0, remaining_size = file->size;
  TRY(read_end_record(ctx, file, &dir, &end));
  TRY(read_zip64_end_record(ctx, file, end, &dir));
  if (!is_in_file(file, dir.offset, dir.size))
    return fail_damaged(ctx, "its directory is outside the file");
  for (uint64_t cursor = dir.offset; cursor < dir.offset + dir.size;) {
    if (dir.count > ZIP_MAX_READ_MEMBERS || zip->count == ZIP_MAX_READ_MEMBERS)
      return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "the zip archive exceeds the limit of %d members",
                  ZIP_MAX_READ_MEMBERS);
    TRY(read_entry(ctx, zip, &cursor, dir.offset + dir.size));
    uint64_t size = zip->members[zip->count - 1].stored_size;
    if (remaining_size < ZIP_HEADER_SIZE || size > remaining_size - ZIP_HEADER_SIZE)
      return fail_damaged(ctx, "the total size of its members exceeds the file's size");
    remaining_size -= ZIP_HEADER_SIZE + size;
  }
  return zip->count < dir.count ? fail_damaged(ctx, "its directory has fewer entries than its member count")
                                : SHEARS_OK;
}

void zip_close(context *ctx, zip_reader *zip) {
  for (size_t i = 0; i < zip->count; i++)
    memory_release(ctx, zip->members[i].name);
  memory_release(ctx, zip->members);
  *zip = (zip_reader){};
}

/* Validates `member` and its local header, and sets `*offset` to the start of its data. */
static shears_status locate_data(context *ctx, file_reader *file, const zip_member *member,
                                 uint64_t *offset) {
  if (member->is_encrypted)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "it is encrypted");
  if (member->method != METHOD_STORED && member->method != Z_DEFLATED)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "expected it to be stored or deflated, got zip method %u",
                member->method);
  if (member->method == METHOD_STORED ? member->size != member->stored_size
                                      : member->size / DEFLATE_MAX_RATIO > member->stored_size)
    return fail_damaged(ctx, "a member's size is inconsistent with its stored size");
  unsigned char header[ZIP_HEADER_SIZE];
  TRY(file_read(ctx, file, member->offset, header, sizeof header));
  if (memcmp(header, "PK\3\4", SIGNATURE_SIZE) != 0)
    return fail_damaged(ctx, "a member has no header at its offset");
  *offset = member->offset + ZIP_HEADER_SIZE + get_field(header, 26, 2) + get_field(header, 28, 2);
  return file_check_range(ctx, file, *offset, member->stored_size, "a member of the zip archive");
}

static shears_status read_data(context *ctx, file_reader *file, const zip_member *member, uint64_t offset,
                               file_reader *content) {
  TRY(member->method == METHOD_STORED ? file_read(ctx, file, offset, content->memory, (size_t)content->size)
                                      : deflate_read(ctx, file, offset, member->stored_size, content));
  /* PyTorch writes a checksum of 0 when CRC computation is disabled. */
  if (member->checksum != 0 && crc32_z(0, content->memory, (size_t)content->size) != member->checksum)
    return fail_damaged(ctx, "a member's checksum is wrong");
  return SHEARS_OK;
}

shears_status zip_extract(context *ctx, zip_reader *zip, size_t index, decompression_limit *limit,
                          file_reader *content) {
  *content = (file_reader){};
  const zip_member *member = &zip->members[index];
  uint64_t offset;
  TRY(locate_data(ctx, zip->file, member, &offset));
  TRY(decompression_limit_check(ctx, limit, member->size));
  TRY(file_allocate(ctx, member->size, content));
  shears_status status = read_data(ctx, zip->file, member, offset, content);
  if (status != SHEARS_OK) {
    file_close(ctx, content);
    return status;
  }
  return decompression_limit_consume(ctx, limit, content->size);
}
