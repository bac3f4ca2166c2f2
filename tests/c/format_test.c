/* Tests the readers on samples written from the specifications: intact, truncated at every length, with every
 * byte mutated, and with each allocation failing in turn. */
#include "check.h"
#include "failing_allocator.h"
#include "format/gzip.h"
#include "format/idx.h"
#include "format/npy.h"
#include "format/safetensors.h"

#define BYTES(text) text, sizeof(text) - 1

constexpr int BUFFER_SIZE = 1024;

typedef shears_status (*read_function)(context *ctx, file_reader *file, void *values);

typedef struct sample {
  read_function read;
  const char *bytes;
  size_t size;
  const void *values;
  size_t values_size;
} sample;

/* A valid header cannot describe more data than the sample contains. */
static shears_status read_values(context *ctx, file_reader *file, const stored_array *array, void *values) {
  size_t size = (size_t)shape_count_elements(array->shape) * dtype_get_size(array->dtype);
  CHECK(size <= 2 * file->size && size <= BUFFER_SIZE);
  return array_read(ctx, file, array, values);
}

static shears_status read_idx(context *ctx, file_reader *file, void *values) {
  stored_array array;
  TRY(idx_read_header(ctx, file, &array));
  return read_values(ctx, file, &array, values);
}

static shears_status read_npy(context *ctx, file_reader *file, void *values) {
  stored_array array;
  TRY(npy_read_header(ctx, file, &array));
  return read_values(ctx, file, &array, values);
}

/* `values` receives the last tensor. */
static shears_status read_safetensors(context *ctx, file_reader *file, void *values) {
  safetensors_header header;
  shears_status status = safetensors_read_header(ctx, file, &header);
  for (size_t i = 0; status == SHEARS_OK && i < header.entry_count; i++)
    status = read_values(ctx, file, &header.entries[i].array, values);
  safetensors_release(ctx, &header);
  return status;
}

static shears_status read_gzipped_idx(context *ctx, file_reader *file, void *values) {
  file_reader content;
  decompression_limit limit = decompression_limit_create(file->size);
  TRY(gzip_open(ctx, file, &limit, &content));
  shears_status status = read_idx(ctx, &content, values);
  file_close(ctx, &content);
  return status;
}

static const int32_t idx_values[] = {1, -2, 256};
static const int32_t npy_values[] = {1, 3, 5, 2, 4, 65535};
static const float safetensors_values[] = {1, -2};
static const uint8_t gzip_values[] = {7, 8, 9};

static const sample samples[] = {
    {read_idx, BYTES("\0\0\x0B\1\0\0\0\3\0\1\xFF\xFE\1\0"), idx_values, sizeof idx_values},
    {read_npy,
     BYTES("\x93NUMPY\1\0\x3B\0{'descr': '>u2', 'fortran_order': True, 'shape': (2, 3), }\n"
           "\0\1\0\2\0\3\0\4\0\5\xFF\xFF"),
     npy_values, sizeof npy_values},
    {read_safetensors,
     BYTES("\x83\0\0\0\0\0\0\0{\"b\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[1,9]},"
           "\"a\":{\"dtype\":\"BOOL\",\"shape\":[],\"data_offsets\":[0,1]},\"__metadata__\":{\"k\":\"\"}}"
           "\1\0\0\x80\x3F\0\0\0\xC0"),
     safetensors_values, sizeof safetensors_values},
    {read_gzipped_idx,
     BYTES("\x1F\x8B\x08\x00\x00\x00\x00\x00\x02\x03\x63\x60\xE0\x60\x64\x60\x60\x60\x66\xE7\xE0\x04\x00\xAD"
           "\x98\x0A\xBA\x0B\x00\x00\x00"),
     gzip_values, sizeof gzip_values},
};

/* The allocation with the 0-based index `failing_index` fails; -1 for none. */
static shears_status try_read(read_function read, void *bytes, size_t size, int failing_index, void *values) {
  context ctx;
  context_init(&ctx, &(shears_allocator){allocate_or_fail, free_block, &failing_index});
  file_reader file = {.size = size, .memory = bytes};
  shears_status status = read(&ctx, &file, values);
  CHECK_EQUAL(ctx.memory_used, 0);
  CHECK(ctx.memory_peak < 1 << 20);
  CHECK(status == SHEARS_OK || (ctx.error.status == status && ctx.error.message[0] != '\0'));
  return status;
}

static void check_sample(const sample *s) {
  unsigned char bytes[BUFFER_SIZE], values[BUFFER_SIZE];
  memcpy(bytes, s->bytes, s->size);
  CHECK_EQUAL(try_read(s->read, bytes, s->size, -1, values), SHEARS_OK);
  CHECK(memcmp(values, s->values, s->values_size) == 0);

  for (int failing_index = 0; failing_index < 8; failing_index++) {
    shears_status status = try_read(s->read, bytes, s->size, failing_index, values);
    CHECK(status == SHEARS_OK || status == SHEARS_ERROR_MEMORY);
  }
  for (size_t size = 0; size < s->size; size++)
    CHECK_EQUAL(try_read(s->read, bytes, size, -1, values), SHEARS_ERROR_FORMAT);

  bytes[s->size] = 1;
  CHECK_EQUAL(try_read(s->read, bytes, s->size + 1, -1, values), SHEARS_ERROR_FORMAT);

  for (size_t i = 0; i < s->size; i++) {
    for (int step = 0; step < 256; step++) {
      bytes[i]++;
      CHECK(try_read(s->read, bytes, s->size, -1, values) != SHEARS_ERROR_MEMORY);
    }
  }
}

int main() {
  for (size_t i = 0; i < COUNT_OF(samples); i++) {
    check_sample(&samples[i]);
    (void)printf("ok sample %zu\n", i);
  }
  return 0;
}
