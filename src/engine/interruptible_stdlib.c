/* Interruptible replacements for Lua's library functions that a time limit could not stop, and helpers for
 * the replacements in lua/shears/host/. */
#include <stdckdint.h>
#include <string.h>

#include "bind/files.h"
#include "engine/internal.h"

constexpr int MAX_COPY_SIZE = 1 << 20;

/* Lua's string.rep loops once per copy, even for an empty string. */
static int repeat_string(lua_State *L) {
  size_t length = 0, separator_length = 0;
  const char *text = luaL_checklstring(L, 1, &length);
  lua_Integer count = luaL_checkinteger(L, 2);
  const char *separator = luaL_optlstring(L, 3, "", &separator_length);
  size_t period = length + separator_length;
  if (count <= 0 || period == 0) {
    lua_pushliteral(L, "");
    return 1;
  }
  size_t total;
  if (ckd_mul(&total, count, period) || total > PTRDIFF_MAX)
    return luaL_error(L, "resulting string too large");
  luaL_Buffer buffer;
  char *bytes = luaL_buffinitsize(L, &buffer, total);
  memcpy(bytes, text, length);
  memcpy(bytes + length, separator, separator_length);
  for (size_t offset = period, step = period; offset < total; offset += step) {
    if (offset <= MAX_COPY_SIZE)
      step = offset;
    else
      preempt_check(L);
    memcpy(bytes + offset, bytes, step < total - offset ? step : total - offset);
  }
  luaL_pushresultsize(&buffer, total - separator_length);
  return 1;
}

/* Finalizers run with the hook disabled. Lua checks for __gc only here, so adding it later has no effect. */
static int set_metatable_unprotected(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  luaL_argexpected(L, lua_isnil(L, 2) || lua_istable(L, 2), 2, "nil or table");
  lua_settop(L, 2);
  lua_pushliteral(L, "__gc");
  if (lua_istable(L, 2) && lua_rawget(L, 2) != LUA_TNIL)
    bind_fail(L,
              "setmetatable: the sandbox has no __gc, since its time limit could not stop one; use __close");
  lua_settop(L, 2);
  lua_setmetatable(L, 1);
  return 1;
}

static int set_metatable(lua_State *L) {
  if (lua_istable(L, 1) && luaL_getmetafield(L, 1, "__metatable") != LUA_TNIL)
    return luaL_error(L, "cannot change a protected metatable");
  return set_metatable_unprotected(L);
}

/* is_stopping() -> whether the job is cancelled or past its time limit */
static int is_stopping(lua_State *L) {
  const shears_job *job = engine_get(L)->running_job;
  lua_pushboolean(L, job && job->stop_status != SHEARS_OK);
  return 1;
}

/* check_path(path, is_write) raises unless the access is granted. */
static int check_path(lua_State *L) {
  bind_check_path(L, 1, lua_toboolean(L, 2));
  return 0;
}

/* get_granted_directories() -> an array, the most recent first */
static int get_granted_directories(lua_State *L) {
  lua_newtable(L);
  lua_Integer count = 0;
  for (const path_permission *entry = engine_get(L)->permissions; entry; entry = entry->next) {
    lua_pushstring(L, entry->directory);
    lua_rawseti(L, -2, ++count);
  }
  return 1;
}

static int collect_garbage(lua_State *L) {
  /* The first cycle may have begun before the objects became unreachable. */
  for (int cycle_count = 0; cycle_count < 2; preempt_check(L))
    cycle_count += lua_gc(L, LUA_GCSTEP, 0) != 0;
  return 0;
}

void stdlib_set_functions(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"rep", repeat_string},
      {"setmetatable", set_metatable},
      {"setmetatable_unprotected", set_metatable_unprotected},
      {"is_stopping", is_stopping},
      {"check_path", check_path},
      {"get_granted_directories", get_granted_directories},
      {"collect", collect_garbage},
      {},
  };
  luaL_setfuncs(L, functions, 0);
}
