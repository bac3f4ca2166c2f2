/* Text files, in the encodings that editors and spreadsheets save. */
#pragma once

#include "os/file.h"

/* Opens `content` on the text, in memory and without a byte order mark. UTF-16, with or without that mark,
 * becomes UTF-8. Other bytes are unchanged. On failure `content` is closed. */
[[nodiscard]] shears_status text_open(context *ctx, file_reader *file, file_reader *content);
