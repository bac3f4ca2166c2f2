#include "bind/library.h"

#include <lauxlib.h>
#include <string.h>

#include "bind/bind.h"
#include "bind/embedded.h"

/* A job may pause just before or after this call, and another job may then require the same module, so the
 * loader checks and sets `package.loaded` itself. */
static int load_module(lua_State *L) {
  const embedded_file *module = &embedded_modules[lua_tointeger(L, lua_upvalueindex(1))];
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  int loaded_index = lua_gettop(L);
  if (lua_getfield(L, loaded_index, module->name) != LUA_TNIL)
    return 1;
  const char *chunk_name = lua_pushfstring(L, "@[shears]%s", strchr(module->path, '/'));
  if (luaL_loadbufferx(L, module->text, module->size, chunk_name, "t") != LUA_OK)
    return lua_error(L);
  lua_pushstring(L, module->name);
  binding *state = bind_get_state(L);
  state->loading_depth++;
  int call_status = lua_pcall(L, 1, 1, 0);
  state->loading_depth--;
  if (call_status != LUA_OK)
    return lua_error(L);
  lua_pushvalue(L, -1);
  lua_setfield(L, loaded_index, module->name);
  return 1;
}

void library_preload(lua_State *L) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  for (int i = 0; embedded_modules[i].name; i++) {
    lua_pushinteger(L, i);
    lua_pushcclosure(L, load_module, 1);
    lua_setfield(L, -2, embedded_modules[i].name);
  }
  luaL_requiref(L, "shears.core", bind_open_core, 0);
  lua_pop(L, 2);
}

void library_require(lua_State *L, const char *name) {
  lua_getglobal(L, "require");
  lua_pushstring(L, name);
  lua_call(L, 1, 1);
}

int luaopen_shears(lua_State *L) {
  luaL_checkversion(L);
  library_preload(L);
  library_require(L, "shears");
  return 1;
}
