#include "os/encoding.h"

#include <errno.h>
#include <iconv.h>

shears_status encoding_convert_utf16(context *ctx, char *input, size_t input_size, bool big_endian,
                                     char *output, size_t *output_size) {
  iconv_t converter = iconv_open("UTF-8", big_endian ? "UTF-16BE" : "UTF-16LE");
  if ((intptr_t)converter == -1)
    return errno == EINVAL
               ? FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "the C library cannot convert UTF-16 text")
               : FAIL(ctx, SHEARS_ERROR_MEMORY, "out of memory: cannot open a converter for UTF-16");
  char *cursor = output;
  size_t capacity = input_size / 2 * 3;
  int error = iconv(converter, &input, &input_size, &cursor, &capacity) == (size_t)-1 ? errno : 0;
  (void)iconv_close(converter);
  *output_size = (size_t)(cursor - output);
  if (error == EINVAL)
    return FAIL(ctx, SHEARS_ERROR_FORMAT, "the file is truncated: its UTF-16 text ends within a character");
  if (error != 0)
    return FAIL(ctx, SHEARS_ERROR_FORMAT,
                "invalid UTF-16 text: an unpaired surrogate, %zu bytes before the end", input_size);
  return SHEARS_OK;
}
