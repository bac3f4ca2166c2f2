/* One run, from request to results. Direct runs and jobs differ only in the C stack that they use. */
#include <stdio.h>
#include <string.h>

#include "engine/internal.h"

constexpr int MAX_ARGUMENTS = 10000;

typedef struct anchor_args {
  const shears_request *request;
  shears_job *job;
} anchor_args;

static void push_request(lua_State *L, const shears_request *request) {
  lua_newtable(L);
  bind_set_text(L, "file", request->file);
  bind_set_text(L, "source", request->source);
  bind_set_text(L, "call", request->function);
  bind_set_text(L, "name", request->name);
  bind_push_strings(L, request->options);
  lua_setfield(L, -2, "argv");
}

static int build_anchor(lua_State *L) {
  const anchor_args *args = lua_touserdata(L, 1);
  lua_createtable(L, ANCHOR_RESULTS, 0);
  args->job->thread = lua_newthread(L);
  lua_rawseti(L, -2, ANCHOR_THREAD);
  lua_newtable(L);
  lua_rawseti(L, -2, ANCHOR_LOCALS);
  push_request(L, args->request);
  lua_rawseti(L, -2, ANCHOR_REQUEST);
  lua_newtable(L);
  for (size_t i = 0; i < args->request->argument_count; i++) {
    values_push(L, &args->request->arguments[i], true, args->job);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  lua_rawseti(L, -2, ANCHOR_ARGUMENTS);
  args->job->anchor = luaL_ref(L, LUA_REGISTRYINDEX);
  return 0;
}

shears_status run_prepare(shears_engine *engine, const shears_request *request, shears_job *job,
                          shears_error *error) {
  double limit = engine->options.time_limit * 1e9;
  *job = (shears_job){.engine = engine,
                      .allocator = engine->options.allocator,
                      .anchor = LUA_NOREF,
                      .state = {.random = engine->binding->ctx.random},
                      .remaining_time = limit > 0 && limit < 0x1p62 ? (int64_t)limit : NO_DEADLINE};
  memcpy(job->state.lua_random, engine->lua_random, sizeof job->state.lua_random);
  if (!request || !!request->file + !!request->source + !!request->function != 1)
    return engine_fail(error, SHEARS_ERROR_ARGUMENT,
                       "expected a request with one of file, source and function");
  if (request->argument_count > MAX_ARGUMENTS || (request->argument_count != 0 && !request->arguments))
    return engine_fail(error, SHEARS_ERROR_ARGUMENT, "expected an array of at most %d arguments",
                       MAX_ARGUMENTS);
  job->argument_count = request->argument_count;
  shears_status status = engine_call_protected(engine, build_anchor, &(anchor_args){request, job}, error);
  if (status != SHEARS_OK)
    borrowed_tensors_release(engine, job);
  return status;
}

static int call_request(lua_State *L) {
  shears_job *job = lua_touserdata(L, 1);
  lua_rawgeti(L, LUA_REGISTRYINDEX, job->anchor);
  lua_rawgeti(L, -1, ANCHOR_ARGUMENTS);
  constexpr int ANCHOR = 2;
  constexpr int ARGUMENTS = 3;
  bind_reserve_stack(L, (int)job->argument_count + LUA_MINSTACK);
  engine_push_host_function(L, "run");
  lua_rawgeti(L, ANCHOR, ANCHOR_REQUEST);
  for (size_t i = 0; i < job->argument_count; i++)
    lua_rawgeti(L, ARGUMENTS, (lua_Integer)i + 1);
  lua_call(L, (int)job->argument_count + 1, LUA_MULTRET);

  int count = lua_gettop(L) - ARGUMENTS;
  job->results = values_describe(L, count);
  lua_rawseti(L, ANCHOR, ANCHOR_RESULTS);
  job->result_count = (size_t)count;
  return 0;
}

/* The message handler. After a stop it may run with the hook disabled, so it must not call a script's
 * `__tostring`. It is called again for each variable that is closed. */
static int handle_error(lua_State *L) {
  shears_job *job = engine_get(L)->running_job;
  bool is_stopped = job->stop_status != SHEARS_OK;
  if (is_stopped && (job->traceback[0] || clock_get_nanoseconds() >= job->grace_deadline))
    return 1;
  engine_push_host_function(L, "explain");
  if (is_stopped)
    lua_pushliteral(L, "");
  else
    lua_pushvalue(L, 1);
  lua_call(L, 1, 3);
  (void)snprintf(job->traceback, sizeof job->traceback, "%s", luaL_checkstring(L, -2));
  if (job->stop_status == SHEARS_OK)
    job->error.status = (shears_status)lua_tointeger(L, -1);
  lua_pop(L, 2);
  return 1;
}

/* A script may catch and rethrow a memory error, or raise the same text itself. So an error is a memory error
 * if it has that text, and an allocation of this job failed. */
static void record_failure(shears_job *job, int call_status) {
  lua_State *L = job->thread;
  const char *message = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "unknown error";
  const heap *h = &job->engine->heap;
  bool has_failure =
      h->failure != HEAP_NO_FAILURE || job->engine->binding->ctx.error.status == SHEARS_ERROR_MEMORY;
  if (!has_failure || !engine_is_memory_message(message)) {
    bool has_status = call_status == LUA_ERRRUN && job->error.status != SHEARS_OK;
    (void)engine_fail(&job->error, has_status ? job->error.status : SHEARS_ERROR_SCRIPT, "%s", message);
  } else if (h->failure == HEAP_LIMIT_HIT) {
    (void)engine_fail(&job->error, SHEARS_ERROR_MEMORY, "%.400s (the memory limit is %zu bytes)", message,
                      h->limit);
  } else {
    (void)engine_fail(&job->error, SHEARS_ERROR_MEMORY, "%s", message);
  }
}

void run_body(void *data) {
  shears_job *job = data;
  lua_State *L = job->thread;
  if (!preempt_should_stop(job)) {
    job->engine->binding->ctx.error.status = SHEARS_OK;
    preempt_set_hook(L);
    lua_pushcfunction(L, handle_error);
    lua_pushcfunction(L, call_request);
    lua_pushlightuserdata(L, job);
    int call_status = lua_pcall(L, 1, 0, 1);
    if (call_status != LUA_OK && job->stop_status == SHEARS_OK)
      record_failure(job, call_status);
    lua_settop(L, 0);
  }
  if (job->error.status != SHEARS_OK)
    job->result_count = 0;
  job->is_done = true;
}

static void swap_state(shears_job *job) {
  shears_engine *engine = job->engine;
  context *ctx = &engine->binding->ctx;
  job_state saved = {ctx->mode, engine->binding->is_tracing, ctx->random, {0}};
  memcpy(saved.lua_random, engine->lua_random, sizeof saved.lua_random);
  ctx->mode = job->state.mode;
  ctx->random = job->state.random;
  engine->binding->is_tracing = job->state.is_tracing;
  memcpy(engine->lua_random, job->state.lua_random, sizeof saved.lua_random);
  job->state = saved;

  /* Both fields exist and their key is interned, so nothing here allocates. */
  lua_State *L = engine->lua;
  lua_rawgeti(L, LUA_REGISTRYINDEX, job->anchor);
  bind_push_job(L);
  lua_getfield(L, -1, "locals");
  lua_rawgeti(L, -3, ANCHOR_LOCALS);
  lua_setfield(L, -3, "locals");
  lua_rawseti(L, -3, ANCHOR_LOCALS);
  lua_pop(L, 2);
}

void run_slice(shears_job *job, int64_t duration) {
  shears_engine *engine = job->engine;
  int64_t start = clock_get_nanoseconds();
  job->pause_at = add_saturating(start, duration);
  job->stop_at = add_saturating(start, job->remaining_time);
  engine->running_job = job;
  engine->blocking_job = nullptr;
  engine->heap.failure = job->memory_failure;
  borrowed_tensors_expose(engine);
  swap_state(job);
  locale_handle host_locale = thread_set_locale(engine->locale);
  if (job->fiber)
    fiber_resume(job->fiber);
  else
    run_body(job);
  (void)thread_set_locale(host_locale);
  swap_state(job);
  engine->running_job = nullptr;
  job->memory_failure = engine->heap.failure;
  if (job->remaining_time != NO_DEADLINE)
    job->remaining_time -= clock_get_nanoseconds() - start;
  if (!job->is_done)
    return;

  fiber_free(job->fiber);
  job->fiber = nullptr;
  if (job->error.status == SHEARS_ERROR_MEMORY)
    lua_gc(engine->lua, LUA_GCCOLLECT);
  borrowed_tensors_release(engine, job);
}

void run_discard(shears_job *job) {
  if (job->engine)
    luaL_unref(job->engine->lua, LUA_REGISTRYINDEX, job->anchor);
  job->anchor = LUA_NOREF;
  job->result_count = 0;
}

shears_status run_get_status(const shears_job *job, shears_error *error) {
  if (!job->is_done)
    return engine_fail(error, SHEARS_RUNNING, "the job is still running");
  if (error)
    *error = job->error;
  return job->error.status;
}

shears_status shears_engine_run(shears_engine *engine, const shears_request *request, shears_error *error) {
  TRY(engine_acquire(engine, nullptr, error));
  /* The request may point into the previous results. */
  shears_job *job = &engine->direct_run;
  int previous_anchor = job->engine ? job->anchor : LUA_NOREF;
  shears_status status = run_prepare(engine, request, job, error);
  if (status == SHEARS_OK) {
    bool has_borrowed = engine->borrowed_tensors && engine->borrowed_tensors->job == job;
    if (!has_borrowed) {
      luaL_unref(engine->lua, LUA_REGISTRYINDEX, previous_anchor);
      previous_anchor = LUA_NOREF;
    }
    run_slice(job, NO_DEADLINE);
    /* Consecutive direct runs continue one random stream. */
    engine->binding->ctx.random = job->state.random;
    memcpy(engine->lua_random, job->state.lua_random, sizeof job->state.lua_random);
    status = run_get_status(job, error);
  }
  luaL_unref(engine->lua, LUA_REGISTRYINDEX, previous_anchor);
  engine_release(engine);
  return status;
}

shears_status shears_engine_run_file(shears_engine *engine, const char *file, shears_error *error) {
  return shears_engine_run(engine, &(shears_request){.file = file}, error);
}

shears_status shears_engine_run_string(shears_engine *engine, const char *source, shears_error *error) {
  return shears_engine_run(engine, &(shears_request){.source = source}, error);
}

shears_status shears_engine_call(shears_engine *engine, const char *function, const shears_value arguments[],
                                 size_t count, shears_error *error) {
  shears_request request = {.function = function, .arguments = arguments, .argument_count = count};
  return shears_engine_run(engine, &request, error);
}

size_t shears_engine_result_count(const shears_engine *engine) {
  return engine ? shears_job_result_count(&engine->direct_run) : 0;
}

const shears_value *shears_engine_result(const shears_engine *engine, size_t index) {
  return engine ? shears_job_result(&engine->direct_run, index) : nullptr;
}

const char *shears_engine_traceback(const shears_engine *engine) {
  return engine ? engine->direct_run.traceback : "";
}
