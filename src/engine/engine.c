/* Opens and closes engines, and forwards output and progress to the host's callbacks. */
#include <lualib.h>
#include <stdio.h>
#include <string.h>

#include "bind/library.h"
#include "engine/internal.h"
#include "op/blas.h"

shears_status engine_fail(shears_error *error, shears_status status, const char *format, ...) {
  if (!error)
    return status;
  va_list arguments;
  va_start(arguments, format);
  error->status = status;
  (void)vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
  return status;
}

shears_status engine_acquire(shears_engine *engine, const shears_job *job, shears_error *error) {
  if (!engine)
    return engine_fail(error, SHEARS_ERROR_ARGUMENT, "expected an engine, got NULL");
  if (atomic_exchange(&engine->is_busy, true))
    return engine_fail(error, SHEARS_ERROR_BUSY, "the engine is busy: a script is running");
  shears_job *blocker = engine->blocking_job;
  if (blocker && blocker != job) {
    blocker->is_draining = true;
    run_slice(blocker, NO_DEADLINE);
    blocker->is_draining = false;
  }
  jobs_free_closed(engine);
  return SHEARS_OK;
}

void engine_release(shears_engine *engine) {
  atomic_store(&engine->is_busy, false);
}

bool engine_is_memory_message(const char *message) {
  return strstr(message, "out of memory") || strstr(message, "not enough memory");
}

shears_status engine_call_protected(shears_engine *engine, lua_CFunction function, void *data,
                                    shears_error *error) {
  lua_State *L = engine->lua;
  lua_pushcfunction(L, function);
  lua_pushlightuserdata(L, data);
  locale_handle host_locale = thread_set_locale(engine->locale);
  int call_status = lua_pcall(L, 1, 0, 0);
  (void)thread_set_locale(host_locale);
  if (call_status == LUA_OK)
    return SHEARS_OK;
  const char *message = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "unknown error";
  shears_status status = engine_is_memory_message(message) ? SHEARS_ERROR_MEMORY : SHEARS_ERROR_ARGUMENT;
  (void)engine_fail(error, status, "%s", message);
  lua_pop(L, 1);
  return status;
}

void engine_push_host_function(lua_State *L, const char *name) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, engine_get(L)->host_ref);
  lua_getfield(L, -1, name);
  lua_remove(L, -2);
}

static void send_log(const shears_engine *engine, shears_log_level level, const char *line) {
  if (engine->options.log)
    engine->options.log(engine->options.user, level, line);
}

static void collect_warning(void *user, const char *fragment, int is_continued) {
  shears_engine *engine = user;
  size_t length = strlen(engine->warning);
  (void)snprintf(engine->warning + length, sizeof engine->warning - length, "%s", fragment);
  if (is_continued)
    return;
  if (engine->warning[0] != '@')
    send_log(engine, SHEARS_LOG_WARNING, engine->warning);
  engine->warning[0] = '\0';
}

/* log(line) */
static int log_line(lua_State *L) {
  send_log(engine_get(L), SHEARS_LOG_OUTPUT, luaL_checkstring(L, 1));
  return 0;
}

/* report(label, note, done, total, finished) */
static int report_progress(lua_State *L) {
  const shears_engine_options *options = &engine_get(L)->options;
  shears_progress progress = {luaL_checkstring(L, 1), luaL_optstring(L, 2, ""), luaL_checknumber(L, 3),
                              luaL_optnumber(L, 4, 0), lua_toboolean(L, 5)};
  if (options->progress)
    options->progress(options->user, &progress);
  return 0;
}

/* Lua has no API for the state of math.random, which is that function's only upvalue. It is seeded with 0,
 * like the random state of shears. */
static void find_lua_random(lua_State *L, shears_engine *engine) {
  lua_getglobal(L, "math");
  lua_getfield(L, -1, "randomseed");
  if (!lua_getupvalue(L, -1, 1) || lua_rawlen(L, -1) != sizeof engine->direct_run.state.lua_random)
    luaL_error(L, "this Lua's math.random is not that of Lua 5.4");
  engine->lua_random = lua_touserdata(L, -1);
  (void)luaL_ref(L, LUA_REGISTRYINDEX);
  lua_pushinteger(L, 0);
  lua_call(L, 1, 0);
}

static int open_libraries(lua_State *L) {
  shears_engine *engine = engine_get(L);
  luaL_openlibs(L);
  find_lua_random(L, engine);
  library_preload(L);
  binding *state = engine->binding = bind_get_state(L);
  state->engine = engine;
  state->ctx.allocator = heap_get_allocator(&engine->heap);
  state->ctx.poll = preempt_poll;
  if (engine->options.sandbox) {
    state->check_path = permissions_check;
    state->ctx.sandboxed = true;
  }

  engine->scope_thread = lua_newthread(L);
  (void)luaL_ref(L, LUA_REGISTRYINDEX);
  library_require(L, "shears.host");
  engine->host_ref = luaL_ref(L, LUA_REGISTRYINDEX);
  engine_push_host_function(L, "open");
  lua_newtable(L);
  luaL_setfuncs(L, (const luaL_Reg[]){{"log", log_line}, {"report", report_progress}, {}}, 0);
  stdlib_set_functions(L);
  patterns_set_functions(L);
  lua_pushboolean(L, engine->options.sandbox);
  lua_call(L, 2, 1);
  engine->globals_ref = luaL_ref(L, LUA_REGISTRYINDEX);
  return 0;
}

/* The setting is process-wide, and several threads may open engines concurrently. */
static void set_blas_threads(int count) {
  static mutex lock = MUTEX_INITIALIZER;
  mutex_lock(&lock);
  if (blas_get_thread_count() != count)
    blas_set_thread_count(count);
  mutex_unlock(&lock);
}

shears_engine_options shears_engine_default_options() {
  return (shears_engine_options){.sandbox = 1, .memory_limit = 1 << 30, .time_limit = 60, .blas_threads = 1};
}

/* A few instructions can allocate many large blocks, which is slow, so each one checks the time limit. */
static bool has_time_left(void *user) {
  const shears_engine *engine = user;
  return !engine->running_job || !preempt_should_stop(engine->running_job);
}

static shears_status start_lua(shears_engine *engine, shears_error *error) {
  engine->locale = locale_create_classic();
  engine->heap = (heap){.allocator = engine->options.allocator,
                        .limit = engine->options.memory_limit,
                        .allows_large_block = has_time_left,
                        .user = engine};
  engine->lua = engine->locale ? heap_open_lua(&engine->heap) : nullptr;
  if (!engine->lua)
    return engine_fail(error, SHEARS_ERROR_MEMORY, "out of memory: cannot create the Lua state");
  *(shears_engine **)lua_getextraspace(engine->lua) = engine;
  lua_setwarnf(engine->lua, collect_warning, engine);
  return engine_call_protected(engine, open_libraries, nullptr, error);
}

shears_status shears_engine_open(const shears_engine_options *options, shears_engine **engine,
                                 shears_error *error) {
  if (!engine)
    return engine_fail(error, SHEARS_ERROR_ARGUMENT, "engine: expected a pointer, got NULL");
  *engine = nullptr;
  shears_engine_options settings = options ? *options : shears_engine_default_options();
  if (!(settings.time_limit >= 0) || settings.blas_threads < 0)
    return engine_fail(error, SHEARS_ERROR_ARGUMENT,
                       "expected a time_limit and blas_threads of 0 or more, got %g and %d",
                       settings.time_limit, settings.blas_threads);
  shears_engine *result = host_allocate(&settings.allocator, sizeof *result);
  if (!result)
    return engine_fail(error, SHEARS_ERROR_MEMORY, "out of memory: cannot allocate an engine");
  result->options = settings;
  result->last_get_ref = LUA_NOREF;
  shears_status status = start_lua(result, error);
  if (status != SHEARS_OK) {
    shears_engine_close(result);
    return status;
  }
  if (settings.blas_threads != 0)
    set_blas_threads(settings.blas_threads);
  *engine = result;
  return SHEARS_OK;
}

size_t shears_engine_memory(const shears_engine *engine, size_t *peak) {
  if (peak)
    *peak = engine ? engine->heap.peak : 0;
  return engine ? engine->heap.used : 0;
}

void shears_engine_close(shears_engine *engine) {
  if (!engine)
    return;
  jobs_detach(engine);
  borrowed_tensors_clear(engine);
  heap_close_lua(&engine->heap);
  locale_free(engine->locale);
  shears_allocator allocator = engine->options.allocator;
  while (engine->permissions) {
    path_permission *permission = engine->permissions;
    engine->permissions = permission->next;
    host_release(&allocator, permission, sizeof *permission + strlen(permission->directory) + 1);
  }
  host_release(&allocator, engine, sizeof *engine);
}
