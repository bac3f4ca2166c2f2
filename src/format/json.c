#include "format/json.h"

#include <errno.h>
#include <string.h>

constexpr int MAX_DEPTH = 100;
constexpr int MAX_CONTAINERS = 10'000'000; /* no checkpoint within the header size limit has more */

constexpr size_t MIN_TOKEN_CAPACITY = 16; /* the initial size of Jansson's token buffer */

/* Upper bounds on Jansson's memory per object or array, per other value or key, and per byte of text. */
constexpr int CONTAINER_BYTES = 256;
constexpr int ITEM_BYTES = 112;
constexpr int TEXT_BYTES = 5;

static size_t find_string_end(const char *text, size_t size, size_t quote) {
  size_t position = quote + 1;
  while (position < size && text[position] != '"')
    position += text[position] == '\\' ? 2 : 1;
  return position;
}

/* Upper bounds for parsing a text, in bytes. */
typedef struct json_bounds {
  uint64_t memory;
  size_t token_size;
} json_bounds;

/* Checks the limits, and computes the bounds. */
static shears_status scan_json(context *ctx, const char *text, size_t size, json_bounds *bounds) {
  uint64_t container_count = 0, item_count = 1;
  int depth = 0;
  size_t token_start = 0;
  for (size_t i = 0; i < size; i++) {
    bool is_opening = text[i] == '{' || text[i] == '[';
    container_count += is_opening;
    item_count += is_opening || text[i] == ',' || text[i] == ':';
    depth += is_opening - (text[i] == '}' || text[i] == ']');
    if (depth > MAX_DEPTH)
      return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "the nesting of the JSON exceeds the limit of %d levels",
                  MAX_DEPTH);
    if (container_count > MAX_CONTAINERS)
      return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "the JSON exceeds the limit of %d objects and arrays",
                  MAX_CONTAINERS);
    if (text[i] == '"')
      i = find_string_end(text, size, i);
    else if (is_opening || text[i] == ',' || text[i] == ':')
      token_start = i;
    if (i - token_start > bounds->token_size)
      bounds->token_size = i - token_start;
  }
  bounds->memory = container_count * CONTAINER_BYTES + item_count * ITEM_BYTES + (uint64_t)size * TEXT_BYTES;
  return SHEARS_OK;
}

/* Jansson calls malloc, bypassing the host's allocator and limit. So the
 * memory is first allocated from the context and released untouched. */
static shears_status check_memory(context *ctx, uint64_t max_memory) {
  void *block = memory_allocate(ctx, max_memory < SIZE_MAX ? (size_t)max_memory : SIZE_MAX, 1);
  memory_release(ctx, block);
  return block ? SHEARS_OK : SHEARS_ERROR_MEMORY;
}

/* If Jansson's token buffer cannot grow, it drops a character and may then overrun its heap. That buffer
 * doubles and never shrinks. So the parser gets ["xxx...",TEXT], in which the first string makes the buffer
 * large enough for every token of TEXT, and the input ends before that string does if the growth fails. */
typedef struct json_input {
  struct {
    const char *text; /* nullptr for the characters of the first string */
    size_t size;
  } parts[5];
  size_t part_index, offset;
} json_input;

static size_t read_input(void *buffer, size_t capacity, void *data) {
  json_input *input = data;
  constexpr size_t PART_COUNT = sizeof input->parts / sizeof input->parts[0];
  for (; input->part_index < PART_COUNT && errno != ENOMEM; input->part_index++, input->offset = 0) {
    const char *text = input->parts[input->part_index].text;
    size_t remaining = input->parts[input->part_index].size - input->offset;
    size_t count = remaining < capacity ? remaining : capacity;
    if (count == 0)
      continue;
    if (text)
      memcpy(buffer, text + input->offset, count);
    else
      memset(buffer, 'x', count);
    input->offset += count;
    return count;
  }
  return 0;
}

/* Returns false if an allocation failed. */
static bool try_load(json_input input, json_t **array, json_error_t *error) {
  errno = 0;
  *array = json_load_callback(read_input, &input, JSON_REJECT_DUPLICATES, error);
  if (errno != ENOMEM)
    return true;
  json_decref(*array);
  return false;
}

shears_status parse_json_text(context *ctx, const char *text, size_t size, json_t **root) {
  json_bounds bounds = {};
  *root = nullptr;
  TRY(scan_json(ctx, text, size, &bounds));
  TRY(check_memory(ctx, bounds.memory));
  size_t padding = MIN_TOKEN_CAPACITY; /* the buffer grows to twice this */
  while (2 * padding < bounds.token_size + MIN_TOKEN_CAPACITY)
    padding *= 2;
  json_input input = {.parts = {{"[\"", 2}, {nullptr, padding}, {"\",", 2}, {text, size}, {"]", 1}}};
  json_t *array = nullptr;
  json_error_t error;
  /* Retry once: a successful malloc may also set errno, if it falls back to another way to grow the heap. */
  bool has_memory = false;
  for (int attempt = 0; attempt < 2 && !has_memory; attempt++)
    has_memory = try_load(input, &array, &error);
  if (!has_memory)
    return FAIL(ctx, SHEARS_ERROR_MEMORY, "out of memory while reading %zu bytes of JSON", size);
  if (array) {
    json_t *value = json_array_get(array, 1);
    if (json_array_size(array) == 2 && (json_is_object(value) || json_is_array(value)))
      *root = json_incref(value);
    json_decref(array);
    return *root ? SHEARS_OK : FAIL(ctx, SHEARS_ERROR_FORMAT, "expected one object or array");
  }
  if (json_error_code(&error) == json_error_null_character ||
      json_error_code(&error) == json_error_null_byte_in_key)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "expected text in the JSON, got a string with a zero byte");
  bool is_truncated = (size_t)error.position > padding + size + 4;
  return FAIL(ctx, SHEARS_ERROR_FORMAT, "%s", is_truncated ? "premature end of input" : error.text);
}
