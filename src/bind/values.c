/* Converts numbers, dtypes, shapes and strings between Lua and C. */
#include <string.h>

#include "bind/bind.h"

int64_t bind_check_integer(lua_State *L, int index, const char *error_prefix) {
  int is_integer = 0;
  lua_Integer value = lua_type(L, index) == LUA_TNUMBER ? lua_tointegerx(L, index, &is_integer) : 0;
  if (!is_integer)
    bind_fail_expected(L, index, error_prefix, "an integer");
  return value;
}

double bind_check_number(lua_State *L, int index, const char *error_prefix) {
  if (lua_type(L, index) != LUA_TNUMBER)
    bind_fail_expected(L, index, error_prefix, "a number");
  return lua_tonumber(L, index);
}

shears_dtype bind_check_dtype(lua_State *L, int index, const char *error_prefix) {
  for (int dtype = 0; dtype < DTYPE_COUNT && lua_type(L, index) == LUA_TSTRING; dtype++)
    if (strcmp(lua_tostring(L, index), dtype_get_name((shears_dtype)dtype)) == 0)
      return (shears_dtype)dtype;
  bind_fail_expected(L, index, error_prefix,
                     "\"float32\", \"float64\", \"float16\", \"bfloat16\", \"int64\", \"int32\", \"int8\", "
                     "\"uint8\" or \"bool\"");
}

shape bind_check_integers(lua_State *L, int index, const char *error_prefix) {
  index = lua_absindex(L, index);
  if (lua_type(L, index) == LUA_TNUMBER) {
    int64_t value = bind_check_integer(L, index, error_prefix);
    return SHAPE(value);
  }
  if (!lua_istable(L, index))
    bind_fail_expected(L, index, error_prefix, "an integer or an array of integers");
  if (lua_rawlen(L, index) > MAX_RANK)
    bind_fail(L, "%s: expected at most %d dimensions, got %zu", error_prefix, MAX_RANK,
              (size_t)lua_rawlen(L, index));
  shape list = {.rank = (int)lua_rawlen(L, index)};
  for (int i = 0; i < list.rank; i++) {
    lua_rawgeti(L, index, i + 1);
    list.sizes[i] = bind_check_integer(L, -1, error_prefix);
    lua_pop(L, 1);
  }
  return list;
}

void bind_push_shape(lua_State *L, shape s) {
  lua_createtable(L, s.rank, 0);
  for (int i = 0; i < s.rank; i++) {
    lua_pushinteger(L, s.sizes[i]);
    lua_rawseti(L, -2, i + 1);
  }
}

void bind_push_strings(lua_State *L, const char *const strings[]) {
  lua_newtable(L);
  for (int i = 0; strings && strings[i]; i++) {
    lua_pushstring(L, strings[i]);
    lua_rawseti(L, -2, i + 1);
  }
}

bool bind_is_view_in_bounds(shape s, shape strides, int64_t offset, int64_t capacity) {
  if (strides.rank != s.rank || offset < 0 || offset >= capacity)
    return false;
  int64_t remaining = capacity - offset - 1;
  for (int axis = 0; axis < s.rank; axis++) {
    int64_t size = s.sizes[axis], stride = strides.sizes[axis];
    if (size < 1 || stride < 0 || (size > 1 && stride > remaining / (size - 1)))
      return false;
    remaining -= (size - 1) * stride;
  }
  return true;
}

void bind_set_text(lua_State *L, const char *key, const char *text) {
  lua_pushstring(L, text);
  lua_setfield(L, -2, key);
}

void bind_set_integer(lua_State *L, const char *key, int64_t value) {
  lua_pushinteger(L, value);
  lua_setfield(L, -2, key);
}
