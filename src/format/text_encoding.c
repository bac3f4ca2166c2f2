#include "format/text_encoding.h"

#include <string.h>

#include "os/encoding.h"

static shears_status decode_utf16(context *ctx, file_reader *file, uint64_t offset, bool big_endian,
                                  file_reader *content) {
  TRY(file_allocate(ctx, file->size / 2 * 3, content));
  char *input;
  TRY(file_read_block(ctx, file, offset, file->size - offset, "the text", &input));
  size_t size = 0;
  shears_status status = encoding_convert_utf16(ctx, input, (size_t)(file->size - offset), big_endian,
                                                (char *)content->memory, &size);
  content->size = size;
  memory_release(ctx, input);
  return status;
}

static shears_status decode_text(context *ctx, file_reader *file, file_reader *content) {
  unsigned char start[3] = {' ', ' ', ' '};
  TRY(file_read(ctx, file, 0, start, file->size < sizeof start ? (size_t)file->size : sizeof start));
  if (memcmp(start, "\xFF\xFE", 2) == 0 || memcmp(start, "\xFE\xFF", 2) == 0)
    return decode_utf16(ctx, file, 2, start[0] == 0xFE, content);
  if (start[0] == 0 || start[1] == 0)
    return decode_utf16(ctx, file, 0, start[0] == 0, content);
  uint64_t offset = memcmp(start, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
  TRY(file_allocate(ctx, file->size - offset, content));
  return file_read(ctx, file, offset, content->memory, (size_t)content->size);
}

shears_status text_open(context *ctx, file_reader *file, file_reader *content) {
  *content = (file_reader){};
  shears_status status = decode_text(ctx, file, content);
  if (status != SHEARS_OK)
    file_close(ctx, content);
  return status;
}
