/* Jansson overruns a buffer if its token buffer cannot grow and a later allocation succeeds. */
#include <errno.h>

#include "check.h"
#include "format/json.h"

static size_t call_count, failing_call;

/* A block is filled with a character that is no quote, so that an overrun does not end by chance. */
static void *allocate(size_t size) {
  if (++call_count == failing_call) {
    errno = ENOMEM;
    return nullptr;
  }
  void *block = malloc(size);
  return block ? memset(block, '#', size) : nullptr;
}

static void test_any_one_failed_allocation_is_retried() {
  context ctx;
  context_init(&ctx, nullptr);
  char characters[140], text[200];
  memset(characters, '7', sizeof characters);
  for (int length = 0; length < (int)sizeof characters; length++) {
    int size = snprintf(text, sizeof text, "[\"%.*s\", 1]", length, characters);
    for (failing_call = 1; failing_call < 16; failing_call++) {
      json_t *root = nullptr;
      call_count = 0;
      CHECK_EQUAL(parse_json_text(&ctx, text, (size_t)size, &root), SHEARS_OK);
      CHECK_EQUAL(json_string_length(json_array_get(root, 0)), (size_t)length);
      json_decref(root);
    }
  }
}

static void test_only_one_object_or_array_is_accepted() {
  context ctx;
  context_init(&ctx, nullptr);
  failing_call = 0;
  static const char *const texts[] = {"", "1", "{},{}", "{}]", "[", "[[]", "{}],[{}", "{\"a"};
  for (size_t i = 0; i < COUNT_OF(texts); i++) {
    json_t *root = nullptr;
    CHECK_EQUAL(parse_json_text(&ctx, texts[i], strlen(texts[i]), &root), SHEARS_ERROR_FORMAT);
  }
}

int main() {
  json_set_alloc_funcs(allocate, free);
  RUN(test_any_one_failed_allocation_is_retried);
  RUN(test_only_one_object_or_array_is_accepted);
  return 0;
}
