/* safetensors: the length of a JSON header, the header, and the concatenated values of its arrays. The header
 * may also contain metadata, a map from strings to strings. */
#pragma once

#include "format/array.h"

typedef struct safetensors_entry {
  const char *name;
  stored_array array;
  const void *source; /* opaque; lets the writer find the values after the entries are sorted */
} safetensors_entry;

typedef struct safetensors_pair {
  const char *key;
  const char *value;
} safetensors_pair;

/* A zeroed header is empty. */
typedef struct safetensors_header {
  safetensors_entry *entries; /* in the order of their values in the file */
  size_t entry_count;
  safetensors_pair *metadata;
  size_t metadata_count;
  struct json_t *json; /* owns the strings of a header that was read */
} safetensors_header;

/* Checks that the entries cover the rest of the file exactly. Release `header` after a failure too. */
[[nodiscard]] shears_status safetensors_read_header(context *ctx, file_reader *file,
                                                    safetensors_header *header);

/* Requires the name, dtype and shape of each entry. Sorts the entries so that every array is aligned; their
 * values must follow in that order, row-major. The output is deterministic. */
[[nodiscard]] shears_status safetensors_write_header(context *ctx, file_writer *file,
                                                     safetensors_header *header);

/* Releases a header from safetensors_read_header. */
void safetensors_release(context *ctx, safetensors_header *header);
