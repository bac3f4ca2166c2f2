/* Reads an archive from zip_add: intact, truncated at every length, with each bit flipped, and with each
 * allocation failing in turn. */
#include <unistd.h>

#include "check.h"
#include "failing_allocator.h"
#include "format/zip.h"

constexpr int MAX_ARCHIVE_SIZE = 1024;
constexpr int MEMBER_COUNT = 2;

static const char *const names[MEMBER_COUNT] = {"a/first", "second"};
static const char *const contents[MEMBER_COUNT] = {"head, body body body body body body", "head, "};

static size_t create_archive(bool compress, unsigned char bytes[MAX_ARCHIVE_SIZE]) {
  context ctx;
  context_init(&ctx, nullptr);
  char path[] = "/tmp/shears-zip-XXXXXX";
  CHECK(close(mkstemp(path)) == 0);
  file_writer file;
  zip_writer zip;
  CHECK_OK(&ctx, file_create(&ctx, path, &file));
  CHECK_OK(&ctx, zip_create(&ctx, &file, MEMBER_COUNT, compress, &zip));
  for (size_t i = 0; i < MEMBER_COUNT; i++) {
    zip_part head = {contents[i], 6}, body = {contents[i] + 6, strlen(contents[i]) - 6};
    CHECK_OK(&ctx, zip_add(&ctx, &zip, names[i], head, body));
  }
  CHECK_OK(&ctx, file_finish(&ctx, &file, zip_finish(&ctx, &zip, SHEARS_OK)));

  file_reader reader;
  CHECK_OK(&ctx, file_open(&ctx, path, &reader));
  size_t size = (size_t)reader.size;
  CHECK(size <= MAX_ARCHIVE_SIZE);
  CHECK_OK(&ctx, file_read(&ctx, &reader, 0, bytes, size));
  file_close(&ctx, &reader);
  CHECK(remove(path) == 0);
  return size;
}

/* An extracted member has passed its checksum, so it must equal the original. */
static shears_status read_all(context *ctx, file_reader *file, zip_reader *zip, decompression_limit *limit) {
  TRY(zip_open(ctx, file, zip));
  CHECK_EQUAL(zip->count, MEMBER_COUNT);
  for (size_t i = 0; i < MEMBER_COUNT; i++) {
    file_reader content;
    TRY(zip_extract(ctx, zip, i, limit, &content));
    CHECK(content.size == strlen(contents[i]));
    CHECK(memcmp(content.memory, contents[i], strlen(contents[i])) == 0);
    file_close(ctx, &content);
  }
  return SHEARS_OK;
}

/* The allocation with the 0-based index `failing_index` fails; -1 for none. */
static shears_status try_read(void *bytes, size_t size, int failing_index, uint64_t max_size) {
  context ctx;
  context_init(&ctx, &(shears_allocator){allocate_or_fail, free_block, &failing_index});
  file_reader file = {.size = size, .memory = bytes};
  zip_reader zip;
  shears_status status = read_all(&ctx, &file, &zip, &(decompression_limit){.max_size = max_size});
  zip_close(&ctx, &zip);
  CHECK_EQUAL(ctx.memory_used, 0);
  CHECK(ctx.memory_peak < 1 << 20);
  CHECK(status == SHEARS_OK || (ctx.error.status == status && ctx.error.message[0] != '\0'));
  return status;
}

static void check_archive(bool compress) {
  unsigned char bytes[MAX_ARCHIVE_SIZE];
  size_t size = create_archive(compress, bytes);
  uint64_t total_size = strlen(contents[0]) + strlen(contents[1]);
  CHECK_EQUAL(try_read(bytes, size, -1, total_size), SHEARS_OK);
  CHECK_EQUAL(try_read(bytes, size, -1, total_size - 1), SHEARS_ERROR_UNSUPPORTED);
  for (int failing_index = 0; failing_index < 6; failing_index++)
    CHECK_EQUAL(try_read(bytes, size, failing_index, total_size), SHEARS_ERROR_MEMORY);
  for (size_t length = 0; length < size; length++)
    CHECK_EQUAL(try_read(bytes, length, -1, total_size), SHEARS_ERROR_FORMAT);
  for (size_t i = 0; i < size; i++) {
    for (int bit = 0; bit < 8; bit++) {
      bytes[i] ^= 1 << bit;
      CHECK(try_read(bytes, size, -1, UINT64_MAX) != SHEARS_ERROR_MEMORY);
      bytes[i] ^= 1 << bit;
    }
  }
}

static void test_stored_archive_round_trips_and_rejects_damage() {
  check_archive(false);
}

static void test_deflated_archive_round_trips_and_rejects_damage() {
  check_archive(true);
}

int main() {
  RUN(test_stored_archive_round_trips_and_rejects_damage);
  RUN(test_deflated_archive_round_trips_and_rejects_damage);
  return 0;
}
