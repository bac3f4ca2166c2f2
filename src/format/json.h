/* Parses JSON with Jansson, with limits on depth and size. */
#pragma once

#include <jansson.h>

#include "base/context.h"

/* Accepts an object or an array, without duplicate keys. The caller releases `*root` with json_decref.
 * Invalid JSON returns SHEARS_ERROR_FORMAT, with a message that has no prefix. */
[[nodiscard]] shears_status parse_json_text(context *ctx, const char *text, size_t size, json_t **root);
