#include "format/gzip.h"

#include <limits.h>
#include <zlib.h>

#include "format/array.h"

constexpr int CHUNK_SIZE = 1 << 14;
constexpr int GZIP_WINDOW_BITS = 16 + MAX_WBITS; /* selects the gzip header and trailer */
constexpr int RAW_WINDOW_BITS = -MAX_WBITS;      /* selects raw deflate data */

/* Output beyond the end of `content` is counted and discarded. */
typedef struct inflater {
  z_stream stream;
  file_reader *file;
  file_reader *content;
  const decompression_limit *limit;
  uint64_t offset, end; /* in the file */
  uint64_t output_size;
  unsigned char chunk[CHUNK_SIZE];
  unsigned char overflow[CHUNK_SIZE];
} inflater;

void *zlib_allocate(void *ctx, unsigned count, unsigned size) {
  return memory_allocate(ctx, count, size);
}

void zlib_release(void *ctx, void *block) {
  memory_release(ctx, block);
}

/* The trailer stores the last member's size modulo 4 GiB, which is usually the total size. */
static shears_status estimate_size(context *ctx, file_reader *file, size_t *size) {
  unsigned char field[4];
  TRY(file_check_range(ctx, file, 0, sizeof field, "the gzip header"));
  TRY(file_read(ctx, file, file->size - sizeof field, field, sizeof field));
  uint64_t trailer_size = decode_integer(field, sizeof field, false);
  *size = trailer_size / DEFLATE_MAX_RATIO < file->size ? (size_t)trailer_size : 0;
  return SHEARS_OK;
}

static shears_status refill_input(context *ctx, inflater *state) {
  if (state->stream.avail_in != 0)
    return SHEARS_OK;
  uint64_t remaining = state->end - state->offset;
  size_t size = remaining < CHUNK_SIZE ? (size_t)remaining : CHUNK_SIZE;
  TRY(file_read(ctx, state->file, state->offset, state->chunk, size));
  state->offset += size;
  state->stream.next_in = state->chunk;
  state->stream.avail_in = (unsigned)size;
  return SHEARS_OK;
}

static void set_output_buffer(inflater *state) {
  bool has_space = state->output_size < state->content->size;
  uint64_t remaining = has_space ? state->content->size - state->output_size : CHUNK_SIZE;
  state->stream.next_out = has_space ? state->content->memory + state->output_size : state->overflow;
  state->stream.avail_out = remaining < CHUNK_SIZE ? (unsigned)remaining : CHUNK_SIZE;
}

static shears_status inflate_member(context *ctx, inflater *state) {
  int result = inflateReset(&state->stream);
  while (result == Z_OK) {
    TRY(context_poll(ctx));
    TRY(refill_input(ctx, state));
    set_output_buffer(state);
    unsigned capacity = state->stream.avail_out;
    result = inflate(&state->stream, Z_NO_FLUSH);
    state->output_size += capacity - state->stream.avail_out;
    TRY(decompression_limit_check(ctx, state->limit, state->output_size));
  }
  if (result == Z_STREAM_END)
    return SHEARS_OK;
  if (result == Z_MEM_ERROR)
    return SHEARS_ERROR_MEMORY;
  if (result == Z_BUF_ERROR)
    return FAIL(ctx, SHEARS_ERROR_FORMAT, "the file is truncated: the gzip stream has no end marker");
  return FAIL(ctx, SHEARS_ERROR_FORMAT, "the gzip data is damaged: %s",
              state->stream.msg ? state->stream.msg : "unknown cause");
}

/* Archivers pad files to whole blocks with zeros. */
static shears_status skip_padding(context *ctx, inflater *state) {
  for (;; state->stream.next_in++, state->stream.avail_in--) {
    TRY(refill_input(ctx, state));
    if (state->stream.avail_in == 0 || *state->stream.next_in != 0)
      return SHEARS_OK;
  }
}

static shears_status inflate_members(context *ctx, inflater *state) {
  state->offset = state->output_size = 0;
  do {
    TRY(inflate_member(ctx, state));
    TRY(skip_padding(ctx, state));
  } while (state->stream.avail_in != 0);
  return SHEARS_OK;
}

/* If the trailer's size is too small or cannot be allocated, the first pass only computes the size. */
static shears_status inflate_file(context *ctx, inflater *state) {
  size_t estimate;
  TRY(estimate_size(ctx, state->file, &estimate));
  if (decompression_limit_check(ctx, state->limit, estimate) == SHEARS_OK)
    (void)file_allocate(ctx, estimate, state->content);
  TRY(inflate_members(ctx, state));
  if (state->output_size > state->content->size) {
    file_close(ctx, state->content);
    TRY(file_allocate(ctx, state->output_size, state->content));
    TRY(inflate_members(ctx, state));
  }
  if (state->output_size < state->content->size)
    state->content->size = state->output_size;
  return SHEARS_OK;
}

static shears_status run_inflater(context *ctx, inflater *state, int window_bits,
                                  shears_status (*body)(context *, inflater *)) {
  state->stream = (z_stream){.zalloc = zlib_allocate, .zfree = zlib_release, .opaque = ctx};
  int result = inflateInit2(&state->stream, window_bits);
  if (result == Z_MEM_ERROR)
    return SHEARS_ERROR_MEMORY;
  if (result != Z_OK)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "cannot initialize zlib: %s", zError(result));
  shears_status status = body(ctx, state);
  inflateEnd(&state->stream);
  return status;
}

shears_status gzip_open(context *ctx, file_reader *file, decompression_limit *limit, file_reader *content) {
  *content = (file_reader){};
  inflater state = {.file = file, .end = file->size, .content = content, .limit = limit};
  shears_status status = run_inflater(ctx, &state, GZIP_WINDOW_BITS, inflate_file);
  if (status == SHEARS_OK)
    status = decompression_limit_consume(ctx, limit, content->size);
  if (status != SHEARS_OK)
    file_close(ctx, content);
  return status;
}

shears_status deflate_read(context *ctx, file_reader *file, uint64_t offset, uint64_t size,
                           file_reader *content) {
  decompression_limit limit = {.max_size = content->size};
  inflater state = {
      .file = file, .offset = offset, .end = offset + size, .content = content, .limit = &limit};
  shears_status status = run_inflater(ctx, &state, RAW_WINDOW_BITS, inflate_member);
  bool is_complete = status == SHEARS_OK || status == SHEARS_ERROR_UNSUPPORTED; /* or exceeded `limit` */
  if (status == SHEARS_ERROR_FORMAT || (is_complete && state.output_size != content->size))
    return FAIL(ctx, SHEARS_ERROR_FORMAT, "the compressed data is damaged");
  return status;
}
