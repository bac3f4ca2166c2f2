/* Shared declarations of the engine. Its Lua part is in lua/shears/host/. */
#pragma once

#include <shears/engine.h>
#include <stdatomic.h>

#include "bind/bind.h"
#include "bind/heap.h"
#include "os/clock.h"
#include "os/fiber.h"
#include "os/thread.h"

constexpr int64_t NO_DEADLINE = INT64_MAX;

static inline int64_t add_saturating(int64_t time, int64_t duration) {
  return duration > NO_DEADLINE - time ? NO_DEADLINE : time + duration;
}

/* The state that a job swaps into the engine for each time slice. */
typedef struct job_state {
  job_mode mode;
  bool is_tracing;
  random_state random;
  uint64_t lua_random[4];
} job_state;

/* Indices in a job's anchor, the table that keeps its Lua values alive. */
enum { ANCHOR_THREAD = 1, ANCHOR_LOCALS, ANCHOR_REQUEST, ANCHOR_ARGUMENTS, ANCHOR_RESULTS };

/* Times are in nanoseconds. */
struct shears_job {
  shears_engine *engine; /* nullptr after the engine is closed */
  shears_allocator allocator;
  shears_job *next;
  lua_State *thread;
  int anchor; /* a reference in the registry */
  size_t argument_count;
  fiber *fiber; /* nullptr for a direct run, which uses the caller's stack */
  job_state state;

  int64_t remaining_time, pause_at, stop_at;
  bool is_draining;  /* suspend at the next point where other Lua code can run */
  bool is_switching; /* its scopes are being suspended or resumed, so it must not pause */
  atomic_bool is_cancelled;
  shears_status stop_status; /* why the job must stop; never reset */
  int64_t grace_deadline;    /* for the library's cleanup after a stop */
  bool has_raised_stop;
  heap_failure memory_failure;

  bool is_done, is_closed;
  bool has_worker;
  atomic_bool is_worker_done;
  thread_handle worker;

  shears_error error;
  char traceback[2048];
  const shears_value *results;
  size_t result_count;
};

/* A tensor that uses a buffer of the host. */
typedef struct borrowed_tensor {
  struct borrowed_tensor *next;
  tensor *alias;
  const shears_job *job; /* the job that received it as an argument, or nullptr */
  void *copy_buffer;     /* preallocated, so that the end of a run cannot fail */
} borrowed_tensor;

typedef struct path_permission {
  struct path_permission *next;
  bool is_writable;
  char directory[]; /* canonical, with a trailing slash */
} path_permission;

struct shears_engine {
  shears_engine_options options;
  lua_State *lua;
  lua_State *scope_thread; /* suspends and resumes the scopes of a job */
  binding *binding;
  locale_handle locale; /* "C", so that number formats and string order in files are portable */
  void *lua_random;     /* the state of math.random */
  int host_ref, globals_ref, last_get_ref; /* registry: shears.host, the scripts' globals, and a result */

  heap heap;
  size_t min_memory_used; /* since the last collection near the limit */

  shears_job direct_run; /* the last shears_engine_run */
  shears_job *jobs;
  shears_job *running_job;  /* read only by the thread that runs it */
  shears_job *blocking_job; /* paused, but not yet suspended; it must be drained before other Lua code runs */
  atomic_bool is_busy;

  borrowed_tensor *borrowed_tensors;
  storage *last_get_storage; /* kept alive by `last_get_ref`; nullptr unless that is a tensor */
  path_permission *permissions;
  char warning[1024];
};

static inline shears_engine *engine_get(lua_State *L) {
  return *(shears_engine **)lua_getextraspace(L);
}

/* ---- engine.c ---- */

/* Fills `error` unless it is nullptr, and returns `status`. */
[[nodiscard]] shears_status engine_fail(shears_error *error, shears_status status, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* These bracket every public call on an engine. `job` is the job about to run, or nullptr. */
[[nodiscard]] shears_status engine_acquire(shears_engine *engine, const shears_job *job, shears_error *error);
void engine_release(shears_engine *engine);

/* Calls `function` on the main Lua thread, with `data` as a light userdata. An error becomes
 * SHEARS_ERROR_MEMORY or SHEARS_ERROR_ARGUMENT. */
[[nodiscard]] shears_status engine_call_protected(shears_engine *engine, lua_CFunction function, void *data,
                                                  shears_error *error);

/* Whether `message` has the text of a memory error of shears or of Lua. */
bool engine_is_memory_message(const char *message);

/* Pushes a function of shears.host. */
void engine_push_host_function(lua_State *L, const char *name);

/* ---- preemption.c: pausing and stopping ---- */

void preempt_set_hook(lua_State *thread);
[[nodiscard]] shears_status preempt_poll(context *ctx);

/* Whether the job is cancelled or past its time limit. Never pauses. */
bool preempt_should_stop(shears_job *job);

/* For long loops in a lua_CFunction: may pause, and raises if the job must stop. */
void preempt_check(lua_State *L);

/* ---- run.c: the lifecycle of a job or a direct run. The engine must be acquired. ---- */

[[nodiscard]] shears_status run_prepare(shears_engine *engine, const shears_request *request, shears_job *job,
                                        shears_error *error);
void run_body(void *data); /* `data` is the job */
void run_slice(shears_job *job, int64_t duration);
void run_discard(shears_job *job);
[[nodiscard]] shears_status run_get_status(const shears_job *job, shears_error *error);

/* ---- jobs.c ---- */

/* Frees the jobs that were closed while the engine was busy. */
void jobs_free_closed(shears_engine *engine);

/* Ends every job and detaches it from the engine, which must not be acquired. */
void jobs_detach(shears_engine *engine);

/* ---- values.c. Both may raise. ---- */

/* A tensor's buffer is either borrowed on behalf of `job`, which may be nullptr, or copied. */
void values_push(lua_State *L, const shears_value *value, bool should_borrow, const shears_job *job);

/* Converts the `count` values on top of the stack, and replaces them with one table that keeps the result and
 * the memory that it points to alive. */
const shears_value *values_describe(lua_State *L, int count);

/* ---- borrowed_tensors.c. A tensor that a script still references at its release switches to a copy. ---- */

/* Pushes a tensor that borrows `source` on behalf of `job`, which may be nullptr. May raise. */
void borrowed_tensors_push(lua_State *L, const shears_tensor *source, shape s, const shears_job *job);

/* Invalidates the caches of the tensors that the host can write to. Call it after the host's code has run. */
void borrowed_tensors_expose(shears_engine *engine);

/* Releases the buffers borrowed by `job`, which may be nullptr, and those that no script references. */
void borrowed_tensors_release(shears_engine *engine, const shears_job *job);

/* Releases the tensors on the buffer `data` that belong to no job. */
[[nodiscard]] shears_status borrowed_tensors_reclaim(shears_engine *engine, const void *data);

/* Releases all buffers without copying. No script may run afterwards. */
void borrowed_tensors_clear(shears_engine *engine);

/* ---- The C part of the sandbox. The first two add functions to the table on top of the stack. ---- */

void stdlib_set_functions(lua_State *L);
void patterns_set_functions(lua_State *L);
[[nodiscard]] shears_status permissions_check(shears_engine *engine, const char *path, bool is_write);
