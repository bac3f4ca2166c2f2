#include "harness.h"

#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "bind/bind.h"
#include "bind/library.h"

/* MEMORY_LIMIT applies separately to Lua and to tensors. A step is 1000 instructions, or a poll from C. */
constexpr int MEMORY_LIMIT = 128 << 20;
constexpr int STEP_INSTRUCTIONS = 1000;

static struct {
  lua_State *lua;
  lua_Hook line_hook;
  size_t lua_memory;
  lua_Integer remaining_steps;
  bool has_isa;
  instruction_set isa;
} harness;

static void *allocate([[maybe_unused]] void *user, void *block, size_t old_size, size_t new_size) {
  size_t other_bytes = harness.lua_memory - (block ? old_size : 0);
  void *result = nullptr;
  if (new_size == 0)
    free(block);
  else if (new_size <= MEMORY_LIMIT - other_bytes)
    result = realloc(block, new_size);
  if (new_size != 0 && !result)
    return nullptr;
  harness.lua_memory = other_bytes + new_size;
  return result;
}

static shears_status count_poll(context *ctx) {
  return --harness.remaining_steps < 0 ? FAIL(ctx, SHEARS_ERROR_TIME, "step limit exceeded") : SHEARS_OK;
}

static void dispatch_hook(lua_State *L, lua_Debug *event) {
  if (event->event == LUA_HOOKLINE)
    harness.line_hook(L, event);
  else if (--harness.remaining_steps < 0)
    luaL_error(L, "step limit exceeded");
}

/* native.call_limited(max_steps, sandboxed, body, argument) -> ok, result or error */
static int call_limited(lua_State *L) {
  context *ctx = bind_get_context(L);
  harness.remaining_steps = luaL_checkinteger(L, 1);
  ctx->sandboxed = lua_toboolean(L, 2);
  ctx->poll = count_poll;
  lua_settop(L, 4);
  lua_sethook(L, dispatch_hook, LUA_MASKCOUNT | (harness.line_hook ? LUA_MASKLINE : 0), STEP_INSTRUCTIONS);
  int status = lua_pcall(L, 1, 1, 0);
  lua_sethook(L, nullptr, 0, 0);
  ctx->poll = nullptr;
  ctx->sandboxed = false;
  lua_pushboolean(L, status == LUA_OK);
  lua_insert(L, -2);
  return 2;
}

/* The linker redirects the library's calls of isa_detect_best here. */
/* NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming) */
instruction_set __real_isa_detect_best();
instruction_set __wrap_isa_detect_best();
instruction_set __wrap_isa_detect_best() {
  return harness.has_isa ? harness.isa : __real_isa_detect_best();
}
/* NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming) */

/* native.select_isa(number) selects a supported instruction set for plans opened afterwards. */
static int select_isa(lua_State *L) {
  harness.isa = (instruction_set)((lua_Unsigned)luaL_checkinteger(L, 1) % ISA_COUNT);
  harness.has_isa = isa_is_available(harness.isa);
  return 0;
}

/* native.crc32(bytes) */
static int compute_crc32(lua_State *L) {
  size_t size;
  const char *bytes = luaL_checklstring(L, 1, &size);
  lua_pushinteger(L, (lua_Integer)crc32_z(0, (const Bytef *)bytes, size));
  return 1;
}

/* native.deflate(bytes) -> a raw deflate stream */
static int deflate_bytes(lua_State *L) {
  constexpr int ZLIB_HEADER = 2;
  constexpr int ZLIB_TRAILER = 4;
  size_t size;
  const char *bytes = luaL_checklstring(L, 1, &size);
  uLongf length = compressBound(size);
  char *stream = lua_newuserdatauv(L, length, 0);
  if (compress((Bytef *)stream, &length, (const Bytef *)bytes, size) != Z_OK)
    return luaL_error(L, "zlib failed");
  lua_pushlstring(L, stream + ZLIB_HEADER, length - ZLIB_HEADER - ZLIB_TRAILER);
  return 1;
}

static int open_native(lua_State *L) {
  static const luaL_Reg functions[] = {{"call_limited", call_limited},
                                       {"select_isa", select_isa},
                                       {"crc32", compute_crc32},
                                       {"deflate", deflate_bytes},
                                       {nullptr, nullptr}};
  luaL_newlib(L, functions);
  return 1;
}

static int abort_with_error(lua_State *L) {
  (void)fprintf(stderr, "fuzz: %s\n", luaL_tolstring(L, -1, nullptr));
  abort();
}

static void close_harness() {
  lua_close(harness.lua);
}

lua_State *harness_open(const char *parser, lua_Hook line_hook) {
  lua_State *L = harness.lua = lua_newstate(allocate, nullptr);
  if (!L || atexit(close_harness) != 0)
    abort();
  harness.line_hook = line_hook;
  lua_atpanic(L, abort_with_error);
  luaL_openlibs(L);
  library_preload(L);
  bind_get_context(L)->memory_limit = MEMORY_LIMIT;
  luaL_requiref(L, "native", open_native, 0);
  if (luaL_dofile(L, "tests/fuzz/harness.lua"))
    abort_with_error(L);
  lua_setfield(L, LUA_REGISTRYINDEX, "harness");
  lua_settop(L, 0);
  lua_pushstring(L, parser);
  harness_call(L, "open", 1, 0);
  return L;
}

void harness_call(lua_State *L, const char *name, int argument_count, int result_count) {
  lua_getfield(L, LUA_REGISTRYINDEX, "harness");
  lua_getfield(L, -1, name);
  lua_remove(L, -2);
  lua_insert(L, -1 - argument_count);
  if (lua_pcall(L, argument_count, result_count, 0) != LUA_OK)
    abort_with_error(L);
}
