/* The host's access to the scripts' globals: values and host functions. Access is raw, so that no script code
 * executes outside a run. */
#include <string.h>

#include "engine/internal.h"

typedef struct host_function {
  shears_function call;
  void *user;
} host_function;

typedef struct global_access {
  const char *name;
  shears_value value;
  host_function function;
} global_access;

static shears_status access_global(shears_engine *engine, lua_CFunction action, global_access *args,
                                   shears_error *error) {
  if (!args->name)
    return engine_fail(error, SHEARS_ERROR_ARGUMENT, "expected the name of a global, got NULL");
  TRY(engine_acquire(engine, nullptr, error));
  shears_status status = engine_call_protected(engine, action, args, error);
  engine_release(engine);
  return status;
}

static int call_host(lua_State *L) {
  const host_function *function = lua_touserdata(L, lua_upvalueindex(1));
  preempt_check(L);
  int count = lua_gettop(L);
  const shears_value *arguments = values_describe(L, count);
  shears_value result = {.kind = SHEARS_NIL};
  shears_error error = {.message = "the host's function failed"};
  shears_status status = function->call(function->user, arguments, (size_t)count, &result, &error);
  borrowed_tensors_expose(engine_get(L));
  if (status != SHEARS_OK)
    bind_fail(L, "%s: %.*s", lua_tostring(L, lua_upvalueindex(2)), (int)sizeof error.message, error.message);
  values_push(L, &result, false, nullptr);
  return 1;
}

static int set_global(lua_State *L) {
  const global_access *args = lua_touserdata(L, 1);
  lua_rawgeti(L, LUA_REGISTRYINDEX, engine_get(L)->globals_ref);
  lua_pushstring(L, args->name);
  if (args->function.call) {
    *(host_function *)lua_newuserdatauv(L, sizeof(host_function), 0) = args->function;
    lua_pushstring(L, args->name);
    lua_pushcclosure(L, call_host, 2);
  } else {
    borrowed_tensors_release(engine_get(L), nullptr);
    values_push(L, &args->value, true, nullptr);
  }
  lua_rawset(L, -3);
  return 0;
}

shears_status shears_engine_set(shears_engine *engine, const char *name, shears_value value,
                                shears_error *error) {
  return access_global(engine, set_global, &(global_access){.name = name, .value = value}, error);
}

shears_status shears_engine_register(shears_engine *engine, const char *name, shears_function function,
                                     void *user, shears_error *error) {
  if (!function)
    return engine_fail(error, SHEARS_ERROR_ARGUMENT, "expected a function, got NULL");
  return access_global(engine, set_global, &(global_access){.name = name, .function = {function, user}},
                       error);
}

static int get_global(lua_State *L) {
  global_access *args = lua_touserdata(L, 1);
  shears_engine *engine = engine_get(L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, engine->globals_ref);
  for (const char *key = args->name;; key++) {
    size_t length = strcspn(key, ".");
    if (!lua_istable(L, -1))
      bind_fail(L, "%s: expected a table before '%s', got %s", args->name, key, luaL_typename(L, -1));
    lua_pushlstring(L, key, length);
    lua_rawget(L, -2);
    lua_remove(L, -2);
    key += length;
    if (*key == '\0')
      break;
  }
  args->value = *values_describe(L, 1);
  lua_rawgeti(L, -1, 1);
  const tensor *t = bind_test_tensor(L, -1);
  lua_pop(L, 1);
  int previous = engine->last_get_ref;
  engine->last_get_ref = luaL_ref(L, LUA_REGISTRYINDEX);
  borrowed_tensors_expose(engine);
  engine->last_get_storage = t && !t->read_only ? t->storage : nullptr;
  luaL_unref(L, LUA_REGISTRYINDEX, previous);
  return 0;
}

shears_status shears_engine_get(shears_engine *engine, const char *name, shears_value *value,
                                shears_error *error) {
  if (!value)
    return engine_fail(error, SHEARS_ERROR_ARGUMENT, "value: expected a pointer, got NULL");
  global_access args = {.name = name};
  TRY(access_global(engine, get_global, &args, error));
  *value = args.value;
  return SHEARS_OK;
}

shears_status shears_engine_reclaim(shears_engine *engine, const void *data, shears_error *error) {
  TRY(engine_acquire(engine, nullptr, error));
  shears_status status = borrowed_tensors_reclaim(engine, data);
  if (status != SHEARS_OK)
    (void)engine_fail(error, status, "%s", engine->binding->ctx.error.message);
  engine_release(engine);
  return status;
}
