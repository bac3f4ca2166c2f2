/* Opens `shears.core`, and stores the library's state in the registry: context, hooks and metatables. */
#include <string.h>

#include "bind/bind.h"

/* Their addresses are keys in the registry. */
static const char state_key;
static const char hooks_key;
static const char job_key;

/* Unreachable tensors may use this many bytes, or a multiple of Lua's heap if that is more, before a
 * collection, whose cost is proportional to that heap. */
constexpr int MIN_GARBAGE_SIZE = 16 << 20;
constexpr int GARBAGE_PER_HEAP_BYTE = 8;

binding *bind_get_state(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &state_key);
  binding *state = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return state;
}

context *bind_get_context(lua_State *L) {
  return &bind_get_state(L)->ctx;
}

void bind_push_job(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &job_key);
}

void bind_new_metatable(lua_State *L, const char *name, lua_CFunction finalize) {
  luaL_newmetatable(L, name);
  lua_pushcfunction(L, finalize);
  lua_setfield(L, -2, "__gc");
  bind_set_text(L, "__metatable", name);
}

void bind_define_closable(lua_State *L, const char *name, lua_CFunction close, const luaL_Reg *methods) {
  bind_new_metatable(L, name, close);
  lua_pushcfunction(L, close);
  lua_setfield(L, -2, "__close");
  if (methods) {
    lua_newtable(L);
    luaL_setfuncs(L, methods, 0);
    lua_setfield(L, -2, "__index");
  }
  lua_pop(L, 1);
}

void *bind_new_userdata(lua_State *L, const char *name, size_t size, int user_values) {
  void *bytes = memset(lua_newuserdatauv(L, size, user_values), 0, size);
  luaL_setmetatable(L, name);
  return bytes;
}

void bind_call_hook(lua_State *L, const char *name, int argument_count, int result_count) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &hooks_key);
  lua_getfield(L, -1, name);
  lua_remove(L, -2);
  lua_insert(L, -1 - argument_count);
  lua_call(L, argument_count, result_count);
}

void bind_reserve_stack(lua_State *L, int count) {
  if (lua_checkstack(L, count))
    return;
  constexpr int MIN_OVERFLOW_DEPTH = 1000; /* fewer frames cannot fill Lua's stack */
  lua_Debug frame;
  if (lua_getstack(L, MIN_OVERFLOW_DEPTH, &frame))
    luaL_error(L, "stack overflow");
  lua_pushliteral(L, "not enough memory"); /* Lua's own text, which is already interned */
  lua_error(L);
}

static void collect_fully(lua_State *L, binding *state) {
  lua_gc(L, LUA_GCCOLLECT);
  state->memory_after_collection = state->ctx.memory_used;
}

/* A generational collector never reports the end of a cycle. The only way to query the mode is to set it. */
static void finish_cycle(lua_State *L, context *ctx) {
  do {
    if (lua_gc(L, LUA_GCINC, 0, 0, 0) == LUA_GCGEN) {
      lua_gc(L, LUA_GCGEN, 0, 0); /* runs a full collection */
      return;
    }
  } while (lua_gc(L, LUA_GCSTEP, 0) == 0 && context_poll(ctx) == SHEARS_OK);
}

void bind_collect(lua_State *L) {
  binding *state = bind_get_state(L);
  if (!state->ctx.poll) {
    collect_fully(L, state);
    return;
  }
  /* A cycle already in progress misses the objects that became unreachable after it began. */
  size_t threshold = state->ctx.memory_used / 2 + state->memory_after_collection / 2;
  finish_cycle(L, &state->ctx);
  if (state->ctx.memory_used > threshold)
    finish_cycle(L, &state->ctx);
  state->memory_after_collection = state->ctx.memory_used;
}

void bind_pace_collector(lua_State *L) {
  binding *state = bind_get_state(L);
  if (state->ctx.memory_used < state->memory_after_collection)
    state->memory_after_collection = state->ctx.memory_used;
  size_t growth = state->ctx.memory_used - state->memory_after_collection;
  /* LUA_GCISRUNNING is not 1 inside a finalizer, or if the script has stopped the collector. */
  if (growth < MIN_GARBAGE_SIZE || lua_gc(L, LUA_GCISRUNNING) != 1)
    return;
  if (growth / GARBAGE_PER_HEAP_BYTE / 1024 > (size_t)lua_gc(L, LUA_GCCOUNT))
    bind_collect(L);
}

bool bind_should_retry(lua_State *L, shears_status status) {
  if (status != SHEARS_ERROR_MEMORY)
    return false;
  binding *state = bind_get_state(L);
  size_t used_before = state->ctx.memory_used;
  shears_error error = state->ctx.error;
  collect_fully(L, state);
  state->ctx.error = error;
  return state->ctx.memory_used < used_before;
}

/* set_hook(name, function) */
static int set_hook(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  lua_settop(L, 2);
  lua_rawgetp(L, LUA_REGISTRYINDEX, &hooks_key);
  lua_insert(L, 2);
  lua_setfield(L, 2, name);
  return 0;
}

/* extend_metatable(name, metamethods) adds the metamethods that are not defined yet. */
static int extend_metatable(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  luaL_checktype(L, 2, LUA_TTABLE);
  lua_settop(L, 2);
  if (luaL_getmetatable(L, name) != LUA_TTABLE || lua_getfield(L, 3, "__metatable") != LUA_TSTRING)
    bind_fail_expected(L, 1, "extend_metatable", "the name of a userdata type");
  for (lua_pushnil(L); lua_next(L, 2); lua_settop(L, 5)) {
    lua_pushvalue(L, 5);
    if (lua_rawget(L, 3) != LUA_TNIL)
      continue;
    lua_pushvalue(L, 5);
    lua_pushvalue(L, 6);
    lua_rawset(L, 3);
  }
  return 0;
}

/* get_memory_usage() -> the bytes that the context uses, and their peak */
static int get_memory_usage(lua_State *L) {
  const context *ctx = bind_get_context(L);
  lua_pushinteger(L, (lua_Integer)ctx->memory_used);
  lua_pushinteger(L, (lua_Integer)ctx->memory_peak);
  return 2;
}

static int get_caller_location(lua_State *L) {
  bind_push_location(L);
  return 1;
}

static int describe_value(lua_State *L) {
  bind_describe(L, 1);
  return 1;
}

/* takes_self(value): whether it is a Lua function whose first parameter is `self`. */
static int takes_self(lua_State *L) {
  lua_settop(L, 1);
  const char *first_name = lua_getlocal(L, nullptr, 1);
  lua_pushboolean(L, first_name && strcmp(first_name, "self") == 0);
  return 1;
}

int bind_open_core(lua_State *L) {
  /* The state has no finalizer, so it outlives every finalizer that uses the context. */
  if (!bind_get_state(L)) {
    lua_newtable(L);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &hooks_key);
    lua_newtable(L);
    lua_newtable(L);
    lua_setfield(L, -2, "locals");
    lua_rawsetp(L, LUA_REGISTRYINDEX, &job_key);
    binding *state = lua_newuserdatauv(L, sizeof *state, 0);
    *state = (binding){};
    context_init(&state->ctx, nullptr);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &state_key);
  }

  static const luaL_Reg functions[] = {
      {"set_hook", set_hook},
      {"extend_metatable", extend_metatable},
      {"get_memory_usage", get_memory_usage},
      {"get_caller_location", get_caller_location},
      {"describe_value", describe_value},
      {"takes_self", takes_self},
      {},
  };
  luaL_newlib(L, functions);
  bind_push_job(L);
  lua_setfield(L, -2, "job");
  int core = lua_gettop(L);
#define BIND_PART(name)                                                                                      \
  bind_open_##name(L);                                                                                       \
  lua_settop(L, core);
#include "generated/bind_parts.h"
#undef BIND_PART
  return 1;
}
