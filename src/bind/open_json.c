/* Converts JSON text to Lua values. */
#include "bind/bind.h"
#include "format/json.h"

static const char type_name[] = "shears.Json";

static int close_json(lua_State *L) {
  json_t **root = luaL_checkudata(L, 1, type_name);
  json_decref(*root);
  *root = nullptr;
  return 0;
}

/* parse_json_text bounds the depth. */
static void push_value(lua_State *L, json_t *json) { // NOLINT(misc-no-recursion)
  luaL_checkstack(L, 2, "JSON is nested too deeply");
  if (json_is_object(json)) {
    lua_newtable(L);
    for (void *member = json_object_iter(json); member; member = json_object_iter_next(json, member)) {
      push_value(L, json_object_iter_value(member));
      lua_setfield(L, -2, json_object_iter_key(member));
    }
  } else if (json_is_array(json)) {
    lua_newtable(L);
    for (size_t i = 0; i < json_array_size(json); i++) {
      push_value(L, json_array_get(json, i));
      lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
  } else if (json_is_string(json)) {
    lua_pushlstring(L, json_string_value(json), json_string_length(json));
  } else if (json_is_integer(json)) {
    lua_pushinteger(L, json_integer_value(json));
  } else if (json_is_real(json)) {
    lua_pushnumber(L, json_real_value(json));
  } else if (json_is_boolean(json)) {
    lua_pushboolean(L, json_is_true(json));
  } else {
    lua_pushnil(L);
  }
}

/* core.parse_json(text) -> a table, in which null is nil; or nil and the reason */
static int parse_json(lua_State *L) {
  size_t size;
  const char *text = luaL_checklstring(L, 1, &size);
  json_t **root = bind_new_userdata(L, type_name, sizeof(json_t *), 0);
  lua_toclose(L, -1);
  shears_status status;
  do
    status = parse_json_text(bind_get_context(L), text, size, root);
  while (bind_should_retry(L, status));
  if (status == SHEARS_ERROR_MEMORY)
    bind_check(L, status, nullptr);
  if (status != SHEARS_OK) {
    lua_pushnil(L);
    lua_pushstring(L, bind_get_context(L)->error.message);
    return 2;
  }
  push_value(L, *root);
  return 1;
}

void bind_open_json(lua_State *L) {
  luaL_setfuncs(L, (const luaL_Reg[]){{"parse_json", parse_json}, {}}, 0);
  bind_define_closable(L, type_name, close_json, nullptr);
}
