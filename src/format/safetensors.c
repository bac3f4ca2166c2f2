#include "format/safetensors.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "format/json.h"

#define METADATA_KEY "__metadata__"

constexpr int LENGTH_SIZE = 8;
constexpr int DATA_ALIGNMENT = 8;
constexpr int MAX_HEADER_SIZE = 100000000; /* the format's own limit */

static const element_type types[] = {
    {"F32", 4, SHEARS_FLOAT32, false}, {"F64", 8, SHEARS_FLOAT64, false},
    {"F16", 2, SHEARS_FLOAT16, false}, {"BF16", 2, SHEARS_BFLOAT16, false},
    {"I64", 8, SHEARS_INT64, false},   {"I32", 4, SHEARS_INT32, false},
    {"I16", 2, SHEARS_INT32, false},   {"I8", 1, SHEARS_INT8, false},
    {"U64", 8, SHEARS_INT64, true},    {"U32", 4, SHEARS_INT64, true},
    {"U16", 2, SHEARS_INT32, true},    {"U8", 1, SHEARS_UINT8, true},
    {"BOOL", 1, SHEARS_BOOL, false},   {},
};

void safetensors_release(context *ctx, safetensors_header *header) {
  memory_release(ctx, header->entries);
  memory_release(ctx, header->metadata);
  json_decref(header->json);
  *header = (safetensors_header){};
}

static shears_status check_header_size(context *ctx, uint64_t size) {
  if (size > MAX_HEADER_SIZE)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "the limit on a safetensors header is %d bytes, got %" PRIu64,
                MAX_HEADER_SIZE, size);
  return SHEARS_OK;
}

static shears_status parse_shape(context *ctx, const json_t *sizes, shape *s) {
  if (!json_is_array(sizes))
    return FAIL(ctx, SHEARS_ERROR_FORMAT, "expected a list of sizes as the shape");
  if (json_array_size(sizes) > MAX_RANK)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "expected at most %d dimensions, got %zu", MAX_RANK,
                json_array_size(sizes));
  *s = (shape){.rank = (int)json_array_size(sizes)};
  for (int axis = 0; axis < s->rank; axis++) {
    const json_t *size = json_array_get(sizes, (size_t)axis);
    if (!json_is_integer(size))
      return FAIL(ctx, SHEARS_ERROR_FORMAT, "expected integers in the shape");
    s->sizes[axis] = json_integer_value(size);
  }
  if (shape_check(ctx, *s) != SHEARS_OK)
    return FAIL(ctx, SHEARS_ERROR_FORMAT, "%s", ctx->error.message);
  return SHEARS_OK;
}

static shears_status parse_array(context *ctx, const json_t *json, uint64_t data_offset,
                                 stored_array *array) {
  const char *code = json_string_value(json_object_get(json, "dtype"));
  const json_t *sizes = json_object_get(json, "shape"), *offsets = json_object_get(json, "data_offsets");
  const json_t *first = json_array_get(offsets, 0), *last = json_array_get(offsets, 1);
  if (!code || !sizes || json_array_size(offsets) != 2 || !json_is_integer(first) || !json_is_integer(last))
    return FAIL(ctx, SHEARS_ERROR_FORMAT, "expected a dtype, a shape and two data_offsets");
  const element_type *type = element_type_find(types, code);
  if (!type)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "the dtype %s is not supported", code);
  shape s;
  TRY(parse_shape(ctx, sizes, &s));
  *array = array_describe(type, s);
  json_int_t begin = json_integer_value(first), end = json_integer_value(last);
  if (begin < 0 || end < begin || (uint64_t)(end - begin) != array_get_size(array))
    return FAIL(ctx, SHEARS_ERROR_FORMAT,
                "%s %s takes %" PRIu64 " bytes, but its data_offsets are %lld and %lld", code,
                shape_format(s).text, array_get_size(array), (long long)begin, (long long)end);
  array->offset = data_offset + (uint64_t)begin;
  return SHEARS_OK;
}

static shears_status parse_metadata(context *ctx, json_t *json, safetensors_header *header) {
  if (!json_is_object(json) && !json_is_null(json))
    return FAIL(ctx, SHEARS_ERROR_FORMAT, "expected a map of strings");
  header->metadata = memory_allocate(ctx, json_object_size(json), sizeof *header->metadata);
  if (!header->metadata)
    return SHEARS_ERROR_MEMORY;
  const char *key;
  json_t *value;
  json_object_foreach(json, key, value) {
    if (!json_is_string(value))
      return FAIL(ctx, SHEARS_ERROR_FORMAT, "expected a string as the value of '%s'", key);
    header->metadata[header->metadata_count++] = (safetensors_pair){key, json_string_value(value)};
  }
  return SHEARS_OK;
}

static shears_status parse_members(context *ctx, uint64_t data_offset, safetensors_header *header) {
  header->entries = memory_allocate(ctx, json_object_size(header->json), sizeof *header->entries);
  if (!header->entries)
    return SHEARS_ERROR_MEMORY;
  const char *name;
  json_t *value;
  json_object_foreach(header->json, name, value) {
    shears_status status;
    if (strcmp(name, METADATA_KEY) == 0) {
      status = parse_metadata(ctx, value, header);
    } else {
      safetensors_entry *entry = &header->entries[header->entry_count++];
      *entry = (safetensors_entry){.name = name};
      status = parse_array(ctx, value, data_offset, &entry->array);
    }
    if (status != SHEARS_OK) {
      context_prefix_error(ctx, name);
      return status;
    }
  }
  return SHEARS_OK;
}

static int compare_numbers(uint64_t a, uint64_t b) {
  return (a > b) - (a < b);
}

/* An empty array sorts before a nonempty one at the same offset. */
static int compare_offsets(const void *left, const void *right) {
  const safetensors_entry *a = left, *b = right;
  int order = compare_numbers(a->array.offset, b->array.offset);
  return order != 0 ? order : compare_numbers(array_get_size(&a->array), array_get_size(&b->array));
}

/* Rejecting overlaps bounds the total memory of the arrays by the file's size. */
static shears_status check_coverage(context *ctx, const file_reader *file, uint64_t offset,
                                    safetensors_header *header) {
  qsort(header->entries, header->entry_count, sizeof *header->entries, compare_offsets);
  for (size_t i = 0; i < header->entry_count; i++) {
    const safetensors_entry *entry = &header->entries[i];
    if (entry->array.offset != offset)
      return FAIL(ctx, SHEARS_ERROR_FORMAT, "%s: its data %s", entry->name,
                  entry->array.offset < offset ? "overlaps another tensor's" : "comes after a gap");
    TRY(file_check_range(ctx, file, offset, array_get_size(&entry->array), entry->name));
    offset += array_get_size(&entry->array);
  }
  if (offset != file->size)
    return FAIL(ctx, SHEARS_ERROR_FORMAT,
                "expected the file to end after the last tensor, got %" PRIu64 " more bytes",
                file->size - offset);
  return SHEARS_OK;
}

shears_status safetensors_read_header(context *ctx, file_reader *file, safetensors_header *header) {
  *header = (safetensors_header){};
  unsigned char field[LENGTH_SIZE];
  TRY(file_read(ctx, file, 0, field, sizeof field));
  uint64_t size = decode_integer(field, sizeof field, false);
  TRY(check_header_size(ctx, size));
  char *text;
  TRY(file_read_block(ctx, file, LENGTH_SIZE, size, "the safetensors header", &text));
  shears_status status = parse_json_text(ctx, text, (size_t)size, &header->json);
  memory_release(ctx, text);
  if (status == SHEARS_OK && !json_is_object(header->json))
    status = FAIL(ctx, SHEARS_ERROR_FORMAT, "expected a JSON object");
  if (status == SHEARS_ERROR_FORMAT)
    context_prefix_error(ctx, "the safetensors header is damaged");
  TRY(status);
  TRY(parse_members(ctx, LENGTH_SIZE + size, header));
  return check_coverage(ctx, file, LENGTH_SIZE + size, header);
}

static shears_status fail_out_of_memory(context *ctx) {
  return FAIL(ctx, SHEARS_ERROR_MEMORY, "out of memory while encoding the safetensors header");
}

/* Takes ownership of `value`. Only errno distinguishes invalid UTF-8 from a failed allocation. */
static shears_status add_member(context *ctx, json_t *object, const char *key, json_t *value) {
  if (json_object_set_new(object, key, value) == 0)
    return SHEARS_OK;
  return errno == ENOMEM ? fail_out_of_memory(ctx)
                         : FAIL(ctx, SHEARS_ERROR_ARGUMENT, "%s: names and metadata must be UTF-8 text", key);
}

static json_t *encode_array(const stored_array *array, uint64_t begin, uint64_t end) {
  json_t *sizes = json_array();
  for (int axis = 0; axis < array->shape.rank; axis++) {
    if (json_array_append_new(sizes, json_integer(array->shape.sizes[axis])) != 0) {
      json_decref(sizes);
      return nullptr;
    }
  }
  return json_pack("{s:s, s:o, s:[II]}", "dtype", element_type_find_dtype(types, array->dtype)->code, "shape",
                   sizes, "data_offsets", (json_int_t)begin, (json_int_t)end);
}

static shears_status encode_header(context *ctx, const safetensors_header *header, json_t *root) {
  if (header->metadata_count != 0)
    TRY(add_member(ctx, root, METADATA_KEY, json_object()));
  for (size_t i = 0; i < header->metadata_count; i++) {
    const safetensors_pair *pair = &header->metadata[i];
    TRY(add_member(ctx, json_object_get(root, METADATA_KEY), pair->key, json_string(pair->value)));
  }
  uint64_t offset = 0;
  for (size_t i = 0; i < header->entry_count; i++) {
    const safetensors_entry *entry = &header->entries[i];
    if (strcmp(entry->name, METADATA_KEY) == 0)
      return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "the name " METADATA_KEY " is reserved by the format");
    uint64_t end =
        offset + (uint64_t)shape_count_elements(entry->array.shape) * dtype_get_size(entry->array.dtype);
    TRY(add_member(ctx, root, entry->name, encode_array(&entry->array, offset, end)));
    offset = end;
  }
  return SHEARS_OK;
}

static shears_status write_json(context *ctx, file_writer *file, const json_t *root) {
  size_t flags = JSON_COMPACT | JSON_SORT_KEYS;
  size_t length = json_dumpb(root, nullptr, 0, flags);
  size_t padded_length = (length + DATA_ALIGNMENT - 1) / DATA_ALIGNMENT * DATA_ALIGNMENT;
  TRY(check_header_size(ctx, padded_length));
  char *bytes = memory_allocate(ctx, LENGTH_SIZE + padded_length, 1);
  if (!bytes)
    return SHEARS_ERROR_MEMORY;
  encode_little_endian(padded_length, (unsigned char *)bytes, LENGTH_SIZE);
  memset(bytes + LENGTH_SIZE, ' ', padded_length);
  shears_status status;
  if (length != 0 && json_dumpb(root, bytes + LENGTH_SIZE, length, flags) == length)
    status = file_write(ctx, file, bytes, LENGTH_SIZE + padded_length);
  else
    status = fail_out_of_memory(ctx);
  memory_release(ctx, bytes);
  return status;
}

static int compare_item_sizes(const void *left, const void *right) {
  const safetensors_entry *a = left, *b = right;
  int order = compare_numbers(dtype_get_size(b->array.dtype), dtype_get_size(a->array.dtype));
  return order != 0 ? order : strcmp(a->name, b->name);
}

shears_status safetensors_write_header(context *ctx, file_writer *file, safetensors_header *header) {
  if (header->entry_count != 0)
    qsort(header->entries, header->entry_count, sizeof *header->entries, compare_item_sizes);
  json_t *root = json_object();
  if (!root)
    return fail_out_of_memory(ctx);
  errno = 0;
  shears_status status = encode_header(ctx, header, root);
  if (status == SHEARS_OK)
    status = write_json(ctx, file, root);
  json_decref(root);
  return status;
}
