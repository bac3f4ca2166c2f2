/* Raises Lua errors, and describes values for error messages. */
#include <stdio.h>
#include <string.h>

#include "bind/bind.h"

constexpr int MAX_FRAME_LEVEL = 4000;
constexpr int MAX_QUOTED_LENGTH = 40;

bool bind_is_script_frame(const lua_Debug *frame) {
  static const char prefix[] = "@[shears]/";
  return strcmp(frame->what, "C") != 0 && strncmp(frame->source, prefix, sizeof prefix - 1) != 0;
}

void bind_push_location(lua_State *L) {
  lua_Debug frame;
  for (int level = 0; level < MAX_FRAME_LEVEL && lua_getstack(L, level, &frame); level++) {
    lua_getinfo(L, "Sl", &frame);
    if (frame.currentline > 0 && bind_is_script_frame(&frame)) {
      lua_pushfstring(L, "%s:%d: ", frame.short_src, frame.currentline);
      return;
    }
  }
  lua_pushliteral(L, "");
}

void bind_fail(lua_State *L, const char *format, ...) {
  char message[1024];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  luaL_checkstack(L, LUA_MINSTACK, nullptr);
  bind_push_location(L);
  lua_pushstring(L, message);
  bind_call_hook(L, "get_error_context", 0, 1);
  lua_concat(L, 3);
  for (;;) /* lua_error does not return, but is not declared so. */
    lua_error(L);
}

void bind_raise(lua_State *L, shears_status status, const char *error_prefix) {
  if (status == SHEARS_ERROR_SCRIPT)
    lua_error(L);
  bind_fail(L, "%s%s%s", error_prefix ? error_prefix : "", error_prefix ? ": " : "",
            bind_get_context(L)->error.message);
}

static const char *describe_object(lua_State *L, int index) {
  const tensor *t = bind_test_tensor(L, index);
  if (t)
    return lua_pushfstring(L, "%s %s tensor of shape %s", dtype_get_name(t->dtype)[0] == 'i' ? "an" : "a",
                           dtype_get_name(t->dtype), shape_format(t->shape).text);
  const char *type_name = luaL_typename(L, index);
  int top = lua_gettop(L);
  if (luaL_getmetafield(L, index, "__name") == LUA_TSTRING)
    type_name = lua_tostring(L, -1);
  if (strncmp(type_name, "shears.", 7) == 0)
    type_name += 7;
  lua_pushfstring(L, "%s %s", *type_name && strchr("aeioAEIO", *type_name) ? "an" : "a", type_name);
  lua_copy(L, -1, top + 1);
  lua_settop(L, top + 1);
  return lua_tostring(L, -1);
}

const char *bind_describe(lua_State *L, int index) {
  index = lua_absindex(L, index);
  switch (lua_type(L, index)) {
  case LUA_TNONE:
  case LUA_TNIL:
    return lua_pushstring(L, "nil");
  case LUA_TBOOLEAN:
  case LUA_TNUMBER:
    return luaL_tolstring(L, index, nullptr);
  case LUA_TSTRING:
    if (lua_rawlen(L, index) > MAX_QUOTED_LENGTH)
      return lua_pushstring(L, "a long string");
    return lua_pushfstring(L, "\"%s\"", lua_tostring(L, index));
  default:
    return describe_object(L, index);
  }
}

void bind_fail_expected(lua_State *L, int index, const char *error_prefix, const char *expected) {
  bind_fail(L, "%s: expected %s, got %s", error_prefix, expected, bind_describe(L, index));
}
