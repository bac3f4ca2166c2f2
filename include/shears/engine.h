/* Runs recipes inside a host. Link with shears, which includes the runtime.
 *
 * An engine is one Lua state with its own memory, limits and random numbers. It belongs to one thread at a
 * time, and two engines share nothing. It never prints, exits or aborts, and stays usable after any failure.
 * Every `error` may be NULL. */
#ifndef SHEARS_ENGINE_H
#define SHEARS_ENGINE_H

#include <shears/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A Lua state with the library loaded. Its scripts share globals and classes, so use one per author.
 */
typedef struct shears_engine shears_engine;

/* A run that can be paused, cancelled or moved to a thread. */
typedef struct shears_job shears_job;

/* ---- Values ---- */

/* The type of a shears_value, which determines its valid fields. */
typedef enum shears_kind {
  SHEARS_NIL = 0,
  SHEARS_BOOLEAN = 1, /* `integer` is 0 or 1 */
  SHEARS_INTEGER = 2, /* from Lua, `number` is set too */
  SHEARS_NUMBER = 3,
  SHEARS_STRING = 4, /* `bytes` and `size`; from Lua, a zero byte follows them */
  SHEARS_TENSOR = 5,
  SHEARS_PLAN = 6, /* only from Lua: `bytes` and `size` are the contents of a plan file */
  SHEARS_OTHER = 7 /* only from Lua: a table, function or module; `bytes` is the type's name */
} shears_kind;

/* A description of a buffer: dense and row-major, with `data` aligned to its element type. */
typedef struct shears_tensor {
  void *data;
  shears_dtype dtype;
  int rank;
  int64_t shape[SHEARS_MAX_RANK];
  int read_only; /* nonzero if the receiver must not write to it */
} shears_tensor;

/* An argument, a result or a global. It does not own the memory that it points to. A zeroed value is nil. */
typedef struct shears_value {
  shears_kind kind;
  int64_t integer;
  double number;
  const char *bytes;
  size_t size; /* in bytes */
  shears_tensor tensor;
} shears_value;

/* Create a boolean, integer, number or string value. `text` is not copied, and NULL results in nil. */
SHEARS_API shears_value shears_boolean_value(int value);
SHEARS_API shears_value shears_integer_value(int64_t integer);
SHEARS_API shears_value shears_number_value(double number);
SHEARS_API shears_value shears_string_value(const char *text);

/* Creates a value that describes a writable buffer. `shape` has `rank` sizes. */
SHEARS_API shears_value shears_tensor_value(void *data, shears_dtype dtype, int rank, const int64_t shape[]);

/* Opens a plan that a script returned. The caller closes it, and it may outlive the engine. Fails for any
 * other value, including NULL. It does not access the engine, so any thread may call it. */
SHEARS_API shears_status shears_plan_from_value(const shears_value *value, const shears_plan_options *options,
                                                shears_plan **plan, shears_error *error);

/* Succeeds if `next` accepts the buffers and batch sizes that `current` accepts, and no port's name has moved
 * to another index. Call it before you swap in a script's plan, then move each agent's state with
 * shears_session_transfer. */
SHEARS_API shears_status shears_plan_check_swap(const shears_plan *current, const shears_plan *next,
                                                shears_error *error);

/* ---- Engines ---- */

/* The source of a log line: `print` and `io.write`, or `warn`. */
typedef enum shears_log_level { SHEARS_LOG_OUTPUT = 0, SHEARS_LOG_WARNING = 1 } shears_log_level;

/* Reported when a long task starts and ends, and at most ten times a second in between. */
typedef struct shears_progress {
  const char *label; /* as in "training" */
  const char *note;  /* the latest metrics, as in "loss 0.31", or "" */
  double done;
  double total; /* 0 if it is not known */
  int finished;
} shears_progress;

/* Options of shears_engine_open. Start from shears_engine_default_options(). Callbacks run on the thread that
 * runs the script, and must return normally. During a callback the engine is busy, and the thread is in the
 * "C" locale, as it always is for scripts. */
typedef struct shears_engine_options {
  int sandbox;                /* nonzero, the default, for scripts that you do not trust */
  size_t memory_limit;        /* in bytes, for Lua and tensors; 1 GiB by default, 0 for none */
  double time_limit;          /* running time per run or job, in seconds; 60 by default, 0 for none */
  int blas_threads;           /* process-wide in OpenBLAS; 1 by default, 0 to leave it unchanged */
  shears_allocator allocator; /* for all memory that `memory_limit` counts */
  void (*log)(void *user, shears_log_level level, const char *line); /* `print` and `warn`; NULL drops them */
  void (*progress)(void *user, const shears_progress *progress);     /* may be NULL */
  void *user;                                                        /* passed to both callbacks */
} shears_engine_options;

/* Returns the options that NULL selects: the sandbox, 1 GiB, 60 seconds, malloc and no callbacks. */
SHEARS_API shears_engine_options shears_engine_default_options(void);

/* Creates an engine. `options` may be NULL. On failure `*engine` is NULL. */
SHEARS_API shears_status shears_engine_open(const shears_engine_options *options, shears_engine **engine,
                                            shears_error *error);

/* Frees an engine, and accepts NULL. Unfinished jobs are cancelled; each still needs shears_job_close. Do not
 * call it from a callback. */
SHEARS_API void shears_engine_close(shears_engine *engine);

/* Returns the bytes in use, and stores their peak in `*peak` unless `peak` is NULL. */
SHEARS_API size_t shears_engine_memory(const shears_engine *engine, size_t *peak);

/* The access that scripts have to a granted directory. */
typedef enum shears_access { SHEARS_READ = 1, SHEARS_READ_WRITE = 2 } shears_access;

/* Lets sandboxed scripts access the regular files in `directory` and its subdirectories, and `require` its
 * Lua files. Symbolic links that resolve outside it are rejected. */
SHEARS_API shears_status shears_engine_grant(shears_engine *engine, const char *directory,
                                             shears_access access, shears_error *error);

/* Sets a global. A tensor is not copied: scripts use the host's buffer, which must stay valid until
 * shears_engine_reclaim or shears_engine_close. The host may write to it whenever no script is executing. */
SHEARS_API shears_status shears_engine_set(shears_engine *engine, const char *name, shears_value value,
                                           shears_error *error);

/* Reclaims a buffer that was passed to shears_engine_set. Scripts that still reference it continue with a
 * copy. If that copy cannot be allocated, this fails and scripts keep using the buffer. */
SHEARS_API shears_status shears_engine_reclaim(shears_engine *engine, const void *data, shears_error *error);

/* Reads a global, or a field of a table as in "report.accuracy". The memory that `*value` points to is valid
 * until the next shears_engine_get. A dense tensor is not copied. */
SHEARS_API shears_status shears_engine_get(shears_engine *engine, const char *name, shears_value *value,
                                           shears_error *error);

/* A host function. The arguments are valid until it returns. `*result` starts as nil, and is copied. A
 * failure raises `error->message` in the script. */
typedef shears_status (*shears_function)(void *user, const shears_value arguments[], size_t count,
                                         shears_value *result, shears_error *error);

/* Sets the global `name` to a host function, which receives `user` as its first argument. */
SHEARS_API shears_status shears_engine_register(shears_engine *engine, const char *name,
                                                shears_function function, void *user, shears_error *error);

/* ---- Running ---- */

/* The code to run. Zero it, and set one of `file`, `source` and `function`. The request is copied at the
 * start, except for the elements of tensors, which are used in place until the run ends. A script that keeps
 * such a tensor then gets a copy, whose memory is allocated at the start. */
typedef struct shears_request {
  const char *file;              /* the path of a recipe, which needs no grant, or a bundled recipe's name */
  const char *source;            /* Lua source code */
  const char *function;          /* the name of a global function, dotted as for shears_engine_get */
  const char *name;              /* the name of `source` in messages; "script" by default */
  const char *const *options;    /* NULL-terminated, for sh.recipe, as in {"--epochs", "3", NULL} */
  const shears_value *arguments; /* the `...` of a recipe, or the arguments of the function */
  size_t argument_count;
} shears_request;

/* Runs to completion. Returns SHEARS_ERROR_SCRIPT for a Lua error, SHEARS_ERROR_TIME or _MEMORY for a limit,
 * SHEARS_ERROR_FILE for a missing recipe, and SHEARS_ERROR_ARGUMENT for an invalid request or option. */
SHEARS_API shears_status shears_engine_run(shears_engine *engine, const shears_request *request,
                                           shears_error *error);

/* Shorthands for shears_engine_run with only `file`, only `source`, or `function` and its arguments. */
SHEARS_API shears_status shears_engine_run_file(shears_engine *engine, const char *file, shears_error *error);
SHEARS_API shears_status shears_engine_run_string(shears_engine *engine, const char *source,
                                                  shears_error *error);
SHEARS_API shears_status shears_engine_call(shears_engine *engine, const char *function,
                                            const shears_value arguments[], size_t count,
                                            shears_error *error);

/* The results of the last run, valid until the next run has started. An `index` out of range returns NULL. */
SHEARS_API size_t shears_engine_result_count(const shears_engine *engine);
SHEARS_API const shears_value *shears_engine_result(const shears_engine *engine, size_t index);

/* Returns the traceback of the last run, one frame per line and innermost first; "" if it succeeded. */
SHEARS_API const char *shears_engine_traceback(const shears_engine *engine);

/* ---- Jobs ---- */

/* Creates a job without running it. A job has its own gradient mode, trace and copy of the random state, so
 * its results equal those of an uninterrupted run, regardless of what the engine runs between its time
 * slices. Globals are shared. On failure `*job` is NULL. */
SHEARS_API shears_status shears_job_start(shears_engine *engine, const shears_request *request,
                                          shears_job **job, shears_error *error);

/* Runs the job for about `microseconds`. Returns SHEARS_RUNNING, or the job's final status on every call once
 * it has ended. A slice overruns by at most one operator or one callback. */
SHEARS_API shears_status shears_job_resume(shears_job *job, uint64_t microseconds, shears_error *error);

/* Runs the rest of the job on a new thread. Until it ends, calls on the engine return SHEARS_ERROR_BUSY, and
 * shears_job_resume only returns the status, without waiting. */
SHEARS_API shears_status shears_job_spawn(shears_job *job, shears_error *error);

/* Runs the job to completion, or waits for its thread, and returns its final status. */
SHEARS_API shears_status shears_job_wait(shears_job *job, shears_error *error);

/* Makes the job end with SHEARS_ERROR_CANCELLED as soon as it runs. Scripts cannot catch that. Safe to call
 * from any thread, a callback or a signal handler. */
SHEARS_API void shears_job_cancel(shears_job *job);

/* The results of a job that has ended, valid until the job or its engine is closed. An `index` out of range
 * returns NULL. */
SHEARS_API size_t shears_job_result_count(const shears_job *job);
SHEARS_API const shears_value *shears_job_result(const shears_job *job, size_t index);

/* Returns the traceback of a failed job, in the form of shears_engine_traceback. */
SHEARS_API const char *shears_job_traceback(const shears_job *job);

/* Frees a job, after cancelling it if it has not ended, and accepts NULL. While the engine is busy with
 * another job, this one is cancelled and freed later. */
SHEARS_API void shears_job_close(shears_job *job);

/* ---- A host's own Lua ---- */

struct lua_State;

/* Opens the library in the host's Lua 5.4 state, as in luaL_requiref(L, "shears", luaopen_shears, 0). That
 * state has no jobs, limits or sandbox, and the host's locale applies. */
SHEARS_API int luaopen_shears(struct lua_State *L);

#ifdef __cplusplus
}
#endif

#endif
