/* The state of random generators, as tensors of four int64 values. */
#include <lualib.h>
#include <string.h>

#include "bind/bind.h"

static int push_state(lua_State *L, random_state state) {
  memcpy(tensor_data(bind_new_tensor(L, SHEARS_INT64, SHAPE(4))), &state, sizeof state);
  return 1;
}

/* create_rng_state(seed) */
static int create_rng_state(lua_State *L) {
  random_state state;
  random_seed(&state, (uint64_t)bind_check_integer(L, 1, "manual_seed: seed"));
  return push_state(L, state);
}

static int get_rng_state(lua_State *L) {
  return push_state(L, bind_get_context(L)->random);
}

static int set_rng_state(lua_State *L) {
  const tensor *t = bind_test_tensor(L, 1);
  if (!t || t->dtype != SHEARS_INT64 || !shape_equal(t->shape, SHAPE(4)))
    bind_fail_expected(L, 1, "set_rng_state", "a state from sh.get_rng_state");
  convert_elements(bind_get_context(L)->random.words, SHEARS_INT64, 1, tensor_data(t), SHEARS_INT64,
                   t->strides[0], 4);
  return 0;
}

/* get_math_random_state() -> a string. The upvalue is the state of math.random, or nil if it is unknown. */
static int get_math_random_state(lua_State *L) {
  const char *state = lua_touserdata(L, lua_upvalueindex(1));
  lua_pushlstring(L, state, state ? lua_rawlen(L, lua_upvalueindex(1)) : 0);
  return 1;
}

/* set_math_random_state(a result of get_math_random_state) */
static int set_math_random_state(lua_State *L) {
  void *state = lua_touserdata(L, lua_upvalueindex(1));
  size_t size;
  const char *bytes = luaL_checklstring(L, 1, &size);
  if (state && size == lua_rawlen(L, lua_upvalueindex(1)))
    memcpy(state, bytes, size);
  return 0;
}

/* Lua has no API for the state of math.random, which is the only upvalue of math.randomseed. Pushes nil in a
 * host's Lua state that lacks or has replaced that function. */
static void push_math_random_state(lua_State *L) {
  int top = lua_gettop(L);
  bool is_found = lua_getfield(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE) == LUA_TTABLE &&
                  lua_getfield(L, -1, LUA_MATHLIBNAME) == LUA_TTABLE &&
                  lua_getfield(L, -1, "randomseed") == LUA_TFUNCTION && lua_iscfunction(L, -1) &&
                  lua_getupvalue(L, -1, 1) && lua_type(L, -1) == LUA_TUSERDATA &&
                  lua_rawlen(L, -1) == sizeof(uint64_t[4]);
  if (!is_found)
    lua_pushnil(L);
  lua_replace(L, top + 1);
  lua_settop(L, top + 1);
}

void bind_open_random(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"create_rng_state", create_rng_state},
      {"get_rng_state", get_rng_state},
      {"set_rng_state", set_rng_state},
      {"get_math_random_state", get_math_random_state},
      {"set_math_random_state", set_math_random_state},
      {},
  };
  push_math_random_state(L);
  luaL_setfuncs(L, functions, 1);
}
