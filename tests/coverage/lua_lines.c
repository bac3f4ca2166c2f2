/* Preloaded into every process of a coverage run, this appends "FILE:LINE" to the file that SHEARS_LUA_LINES
 * names whenever a line of the embedded Lua library first runs. It interposes on lua_sethook, so that the
 * product needs no code for it and its own hooks still work. */
#include <dlfcn.h>
#include <fcntl.h>
#include <lauxlib.h>
#include <lua.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

/* Lua's own function of that name. Most processes of a run have no Lua, so none is linked. */
#define REAL(name) (__extension__(typeof(&(name))) dlsym(RTLD_NEXT, #name))

constexpr int LINE_SET_SIZE = 1 << 18; /* several times the library's lines */

static const char library_prefix[] = "@[shears]/";
static _Atomic uint64_t line_set[LINE_SET_SIZE];
static _Atomic lua_Hook product_hook; /* a process uses one kind of hook */

/* Returns false if the line was in the set already. */
static bool insert_line(const char *file, int line) {
  uint64_t key = (uint64_t)line;
  for (const char *c = file; *c; c++)
    key = (key * 0x100000001B3) ^ (uint64_t)*c;
  for (uint64_t index = (key * 0x9E3779B97F4A7C15) >> 40;; index++) {
    uint64_t entry = line_set[index % LINE_SET_SIZE];
    if (entry == 0)
      line_set[index % LINE_SET_SIZE] = key;
    if (entry == 0 || entry == key)
      return entry == 0;
  }
}

static void record_line(const char *file, int line) {
  const char *path = getenv("SHEARS_LUA_LINES");
  int log = path ? open(path, O_WRONLY | O_APPEND | O_CREAT, 0666) : -1;
  if (log < 0)
    return;
  dprintf(log, "%s:%d\n", file, line);
  close(log);
}

static void hook(lua_State *L, lua_Debug *event) {
  static thread_local typeof(&lua_getinfo) get_info;
  if (event->event != LUA_HOOKLINE) {
    product_hook(L, event);
    return;
  }
  if (!get_info)
    get_info = REAL(lua_getinfo);
  get_info(L, "S", event);
  size_t length = sizeof library_prefix - 1;
  if (strncmp(event->source, library_prefix, length) == 0 && insert_line(event->source, event->currentline))
    record_line(event->source + length, event->currentline);
}

EXPORTED void lua_sethook(lua_State *L, lua_Hook function, int mask, int count) {
  if (function)
    product_hook = function;
  if (mask & LUA_MASKLINE) /* another tool uses the line hook */
    REAL(lua_sethook)(L, function, mask, count);
  else
    REAL(lua_sethook)(L, hook, (function ? mask : 0) | LUA_MASKLINE, count);
}

static lua_State *install_hook(lua_State *L) {
  if (L)
    lua_sethook(L, nullptr, 0, 0);
  return L;
}

EXPORTED lua_State *lua_newstate(lua_Alloc allocate, void *user) {
  return install_hook(REAL(lua_newstate)(allocate, user));
}

EXPORTED lua_State *luaL_newstate() {
  return install_hook(REAL(luaL_newstate)());
}
