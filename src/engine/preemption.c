/* Pauses and stops the running job. The Lua hook reads the clock every HOOK_INTERVAL instructions and on each
 * function return, which covers operators and short coroutines. Long C operations call context_poll. */
#include "engine/internal.h"

constexpr int HOOK_MASK = LUA_MASKCOUNT | LUA_MASKRET;
constexpr int HOOK_INTERVAL = 64;
constexpr int GRACE_NANOSECONDS = 30'000'000;

static bool update_stop_status(shears_job *job, int64_t now) {
  if (job->stop_status != SHEARS_OK)
    return true;
  if (atomic_load(&job->is_cancelled))
    job->stop_status = engine_fail(&job->error, SHEARS_ERROR_CANCELLED, "the job was cancelled");
  else if (now >= job->stop_at)
    job->stop_status =
        engine_fail(&job->error, SHEARS_ERROR_TIME, "the script ran past its time limit of %g s",
                    job->engine->options.time_limit);
  else
    return false;
  job->grace_deadline = now + GRACE_NANOSECONDS;
  return true;
}

bool preempt_should_stop(shears_job *job) {
  return update_stop_status(job, clock_get_nanoseconds());
}

/* Calls the function `name` of shears.host, and returns whether it returned true. An error stops the job. It
 * uses another Lua thread, since the job's may be inside the hook, where the time limit would not apply. */
static bool switch_scopes(shears_job *job, const char *name) {
  lua_State *L = job->engine->scope_thread;
  preempt_set_hook(L);
  engine_push_host_function(L, name);
  job->is_switching = true;
  int call_status = lua_pcall(L, 0, 1, 0);
  job->is_switching = false;
  if (call_status != LUA_OK && job->stop_status == SHEARS_OK) {
    const char *message = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "unknown error";
    shears_status status = engine_is_memory_message(message) ? SHEARS_ERROR_MEMORY : SHEARS_ERROR_SCRIPT;
    job->stop_status = engine_fail(&job->error, status, "%s", message);
    job->grace_deadline = clock_get_nanoseconds() + GRACE_NANOSECONDS;
  }
  bool result = call_status == LUA_OK && lua_toboolean(L, -1);
  lua_settop(L, 0);
  return result;
}

/* Lets other Lua code run, with the job's scopes, such as evaluation mode, inactive. Returns at once if they
 * cannot be deactivated here. */
static void suspend(shears_job *job) {
  if (!switch_scopes(job, "suspend_job"))
    return;
  fiber_yield(job->fiber);
  if (preempt_should_stop(job))
    return;
  int64_t start = clock_get_nanoseconds();
  (void)switch_scopes(job, "resume_job");
  /* The slice is extended, since a job with slow scopes would otherwise never advance. */
  job->pause_at = add_saturating(job->pause_at, clock_get_nanoseconds() - start);
}

/* Pauses if the time slice has expired, and returns whether the job must stop. A stopping job never pauses.
 * `is_safe_point` means that other Lua code may run here. */
static bool check_deadlines(shears_job *job, bool is_safe_point) {
  int64_t now = clock_get_nanoseconds();
  if (update_stop_status(job, now))
    return true;
  if (job->is_switching || (!job->is_draining && now < job->pause_at))
    return false;
  if (!job->is_draining) {
    job->engine->blocking_job = job;
    fiber_yield(job->fiber);
  }
  if (job->is_draining && is_safe_point && !preempt_should_stop(job))
    suspend(job);
  return preempt_should_stop(job);
}

shears_status preempt_poll(context *ctx) {
  shears_job *job = ((binding *)(void *)((char *)ctx - offsetof(binding, ctx)))->engine->running_job;
  if (!job || !check_deadlines(job, false))
    return SHEARS_OK;
  ctx->error = job->error;
  return job->stop_status;
}

static void raise_stop(lua_State *L, shears_job *job) {
  job->has_raised_stop = true;
  lua_pushstring(L, job->error.message);
  lua_error(L);
}

void preempt_check(lua_State *L) {
  shears_engine *engine = engine_get(L);
  if (engine->running_job && check_deadlines(engine->running_job, engine->binding->loading_depth == 0))
    raise_stop(L, engine->running_job);
}

/* Collects tensors once half of the free memory is used: Lua's emergency collection runs no finalizers. */
static void collect_near_limit(lua_State *L, shears_engine *engine) {
  const heap *h = &engine->heap;
  if (h->used < engine->min_memory_used)
    engine->min_memory_used = h->used;
  bool is_near_limit = h->limit != 0 && h->used > engine->min_memory_used / 2 + h->limit / 2;
  if (is_near_limit && engine->binding->ctx.memory_used > h->limit / 16) {
    bind_collect(L);
    engine->min_memory_used = h->used;
  }
}

static bool is_in_script(lua_State *L, lua_Debug *event) {
  lua_getinfo(L, "S", event);
  return bind_is_script_frame(event);
}

/* A stop is rethrown at every instruction of a script, so pcall cannot suppress it. Library code gets a grace
 * period to finish loading a module and to restore temporary state. */
static void on_hook(lua_State *L, lua_Debug *event) {
  shears_engine *engine = engine_get(L);
  shears_job *job = engine->running_job;
  if (!job)
    return;
  bool is_loading = engine->binding->loading_depth != 0;
  bool is_stopping = check_deadlines(job, !is_loading);
  int interval = is_stopping ? 1 : HOOK_INTERVAL;
  if (lua_gethookcount(L) != interval)
    lua_sethook(L, on_hook, HOOK_MASK, interval);
  if (!is_stopping)
    collect_near_limit(L, engine);
  else if (!(job->has_raised_stop || is_loading) || is_in_script(L, event) ||
           clock_get_nanoseconds() >= job->grace_deadline)
    raise_stop(L, job);
}

void preempt_set_hook(lua_State *thread) {
  lua_sethook(thread, on_hook, HOOK_MASK, HOOK_INTERVAL);
}
