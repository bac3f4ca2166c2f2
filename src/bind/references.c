/* A reference table maps an address to its userdata, and that userdata to its reference count. */
#include "bind/references.h"

#include <stdint.h>

/* Lua looks up an integer faster than a light userdata. */
static lua_Integer get_key(const void *address) {
  return (lua_Integer)(uintptr_t)address;
}

/* Pops a userdata, adds `delta` to its count, and returns the new count. */
static lua_Integer adjust_count(lua_State *L, int table_index, int delta) {
  lua_pushvalue(L, -1);
  lua_rawget(L, table_index);
  lua_Integer count = lua_tointeger(L, -1) + delta;
  lua_pop(L, 1);
  if (count > 0)
    lua_pushinteger(L, count);
  else
    lua_pushnil(L);
  lua_rawset(L, table_index);
  return count;
}

void references_add(lua_State *L, int table_index, const void *address) {
  lua_pushvalue(L, -1);
  lua_rawseti(L, table_index, get_key(address));
  adjust_count(L, table_index, 1);
}

void references_remove(lua_State *L, int table_index, const void *address) {
  if (!address)
    return;
  lua_rawgeti(L, table_index, get_key(address));
  if (adjust_count(L, table_index, -1) > 0)
    return;
  lua_pushnil(L);
  lua_rawseti(L, table_index, get_key(address));
}

void references_push(lua_State *L, int owner_index, const void *address) {
  lua_getiuservalue(L, owner_index, USER_VALUE_REFERENCES);
  lua_rawgeti(L, -1, get_key(address));
  lua_replace(L, -2);
}
