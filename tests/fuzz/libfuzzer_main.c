/* The libFuzzer entry point, guided by Lua line coverage as well as C coverage:
 *
 *     fuzz_libfuzzer --PARSER CORPUS [LIBFUZZER_OPTION...]
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

/* NOLINTBEGIN(readability-identifier-naming): libFuzzer's names */
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
/* NOLINTEND(readability-identifier-naming) */

static lua_State *lua;
static uint8_t line_counters[1 << 16] __attribute__((section("__libfuzzer_extra_counters")));

/* Records library line coverage. The chunk name's length and `linedefined` approximate the file. */
__attribute__((no_sanitize("coverage", "address", "undefined"))) static void count_line(lua_State *L,
                                                                                        lua_Debug *event) {
  lua_getinfo(L, "S", event);
  if (event->srclen < 2 || event->source[1] != '[')
    return;
  uint32_t line_key =
      (uint32_t)event->srclen << 22 ^ (uint32_t)event->linedefined << 11 ^ (uint32_t)event->currentline;
  uint8_t *counter = &line_counters[line_key * 2654435761U >> 16];
  *counter += *counter < UINT8_MAX;
}

/* mutate(bytes) -> bytes, using libFuzzer's built-in mutators */
static int mutate_bytes(lua_State *L) {
  constexpr int MAX_GROWTH = 256;
  size_t size;
  const char *bytes = luaL_checklstring(L, 1, &size);
  luaL_Buffer buffer;
  uint8_t *copy = memcpy(luaL_buffinitsize(L, &buffer, size + MAX_GROWTH), bytes, size);
  luaL_pushresultsize(&buffer, LLVMFuzzerMutate(copy, size, size + MAX_GROWTH));
  return 1;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
  lua_pushlstring(lua, (const char *)data, size);
  lua_pushcfunction(lua, mutate_bytes);
  lua_pushinteger(lua, seed);
  harness_call(lua, "mutate", 3, 1);
  const char *bytes = lua_tolstring(lua, -1, &size);
  size = size < max_size ? size : max_size;
  memcpy(data, bytes, size);
  lua_pop(lua, 1);
  return size;
}

int LLVMFuzzerInitialize(int *argc, char ***argv) { /* NOLINT(readability-non-const-parameter): libFuzzer's */
  if (*argc < 3 || strncmp((*argv)[1], "--", 2) != 0) {
    (void)fputs("usage: fuzz_libfuzzer --PARSER CORPUS [LIBFUZZER_OPTION...]\n", stderr);
    exit(2);
  }
  lua = harness_open((*argv)[1] + 2, count_line);
  lua_pushstring(lua, (*argv)[2]);
  harness_call(lua, "write_seeds", 1, 0);
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  lua_pushlstring(lua, (const char *)data, size);
  harness_call(lua, "run_input", 1, 0);
  return 0;
}
