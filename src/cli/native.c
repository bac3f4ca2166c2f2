/* `shears run --sandbox` is an ordinary host, except that it owns the process, so its watchdog can also
 * terminate an operator that exceeds the time limit. */
#include "cli/native.h"

#include <lauxlib.h>
#include <shears/engine.h>
#include <stdio.h>

#include "bind/bind.h"
#include "bind/heap.h"
#include "cli/interpreter.h"
#include "os/process.h"

enum { LIMITS = 1, SOURCE, NAME, OPTIONS, LOG, REPORT };
constexpr int SLICE_MICROSECONDS = 20000;
constexpr int WATCHDOG_GRACE_MICROSECONDS = 60000;

typedef struct message {
  shears_log_level level;
  const char *line;
  const shears_progress *progress;
} message;

static int call_handler(lua_State *L) {
  const message *event = lua_touserdata(L, 1);
  if (event->progress) {
    lua_pushstring(L, event->progress->label);
    lua_pushstring(L, event->progress->note);
    lua_pushnumber(L, event->progress->done);
    lua_pushnumber(L, event->progress->total);
    lua_pushboolean(L, event->progress->finished);
  } else {
    lua_pushstring(L, event->line);
    lua_pushboolean(L, event->level == SHEARS_LOG_WARNING);
  }
  lua_call(L, lua_gettop(L) - 2, 0);
  return 0;
}

/* A callback must return normally, so an error in the Lua handler is discarded. */
static void send_to_command(lua_State *L, message event) {
  lua_pushcfunction(L, call_handler);
  lua_pushlightuserdata(L, &event);
  lua_pushvalue(L, event.progress ? REPORT : LOG);
  if (lua_pcall(L, 2, 0, 0) != LUA_OK)
    lua_pop(L, 1);
  (void)fflush(stdout);
}

static void on_log(void *L, shears_log_level level, const char *line) {
  send_to_command(L, (message){.level = level, .line = line});
}

static void on_progress(void *L, const shears_progress *progress) {
  send_to_command(L, (message){.progress = progress});
}

/* Returns the strings of the array at `index`, null-terminated, in a userdata that stays on the stack. */
static const char **push_string_array(lua_State *L, int index) {
  size_t count = lua_rawlen(L, index);
  index = lua_absindex(L, index);
  const char **strings = (const char **)lua_newuserdatauv(L, (count + 1) * sizeof(char *), 0);
  for (size_t i = 0; i <= count; i++) {
    lua_rawgeti(L, index, (lua_Integer)i + 1);
    strings[i] = lua_tostring(L, -1);
    lua_pop(L, 1);
  }
  return strings;
}

static shears_status run_job(shears_job *job, double time_limit, shears_error *error) {
  shears_status status = SHEARS_RUNNING;
  if (time_limit > 0)
    process_set_watchdog(WATCHDOG_WALL_TIME, (long long)(time_limit * 1e6) + WATCHDOG_GRACE_MICROSECONDS,
                         "shears: the script ran past its time limit, inside one operator\n");
  while (status == SHEARS_RUNNING) {
    if (interpreter_get_signal() != 0)
      shears_job_cancel(job);
    status = shears_job_resume(job, SLICE_MICROSECONDS, error);
  }
  process_set_watchdog(WATCHDOG_WALL_TIME, 0, "");
  return status;
}

/* run_sandboxed(limits, source, name, options, log, report) -> status, message, traceback */
static int run_sandboxed(lua_State *L) {
  shears_engine_options options = shears_engine_default_options();
  options.blas_threads = 0;
  options.log = on_log;
  options.progress = on_progress;
  options.user = L;
  if (lua_getfield(L, LIMITS, "memory") != LUA_TNIL)
    options.memory_limit = (size_t)lua_tointeger(L, -1);
  if (lua_getfield(L, LIMITS, "time") != LUA_TNIL)
    options.time_limit = lua_tonumber(L, -1);
  lua_getfield(L, LIMITS, "read");
  const char **read_directories = push_string_array(L, -1);
  lua_getfield(L, LIMITS, "write");
  const char **write_directories = push_string_array(L, -1);
  shears_request request = {.source = luaL_checkstring(L, SOURCE),
                            .name = luaL_checkstring(L, NAME),
                            .options = push_string_array(L, OPTIONS)};

  shears_engine *engine = nullptr;
  shears_job *job = nullptr;
  shears_error error = {};
  shears_status status = shears_engine_open(&options, &engine, &error);
  for (; status == SHEARS_OK && *read_directories; read_directories++)
    status = shears_engine_grant(engine, *read_directories, SHEARS_READ, &error);
  for (; status == SHEARS_OK && *write_directories; write_directories++)
    status = shears_engine_grant(engine, *write_directories, SHEARS_READ_WRITE, &error);
  if (status == SHEARS_OK)
    status = shears_job_start(engine, &request, &job, &error);
  if (status == SHEARS_OK)
    status = run_job(job, options.time_limit, &error);
  char traceback[2048];
  (void)snprintf(traceback, sizeof traceback, "%s", shears_job_traceback(job));
  shears_job_close(job);
  shears_engine_close(engine);

  lua_pushinteger(L, status);
  lua_pushstring(L, error.message);
  lua_pushstring(L, traceback);
  return 3;
}

/* set_limits(seconds, bytes, message) limits the heap, and ends the process with `message` after that much
 * processor time. The caller keeps `message` alive. */
static int set_limits(lua_State *L) {
  heap *h = heap_find(L);
  size_t bytes = (size_t)luaL_checkinteger(L, 2);
  process_set_watchdog(WATCHDOG_CPU_TIME, (long long)(luaL_checknumber(L, 1) * 1e6) + 1,
                       luaL_checkstring(L, 3));
  h->limit = h->limit != 0 && h->limit < bytes ? h->limit : bytes;
  h->failure = HEAP_NO_FAILURE;
  return 0;
}

/* clear_limits() -> whether the limit of set_limits refused an allocation */
static int clear_limits(lua_State *L) {
  heap *h = heap_find(L);
  size_t process_limit = bind_get_context(L)->memory_limit;
  process_set_watchdog(WATCHDOG_CPU_TIME, 0, "");
  lua_pushboolean(L, h->failure == HEAP_LIMIT_HIT && h->limit != process_limit);
  h->limit = process_limit;
  return 1;
}

int native_open(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"read_line", native_read_line},
      {"run_sandboxed", run_sandboxed},
      {"set_limits", set_limits},
      {"clear_limits", clear_limits},
      {},
  };
  luaL_newlib(L, functions);
  return 1;
}
