/* Runs plans: models that `sh.compile` has optimized and serialized. Link with shears-rt, which needs only
 * libc and libm.
 *
 * A plan never changes once it is open, so any number of threads may use it. A session holds one agent's
 * scratch memory and recurrent state, and belongs to one thread at a time. */
#ifndef SHEARS_RUNTIME_H
#define SHEARS_RUNTIME_H

#include <shears/common.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A compiled model, with its weights packed for this processor. */
typedef struct shears_plan shears_plan;

/* The state of one agent that runs a plan, stored in memory that the caller owns. */
typedef struct shears_session shears_session;

/* Options of shears_plan_open. Start from shears_plan_default_options(). */
typedef struct shears_plan_options {
  shears_allocator allocator; /* used only while a plan is opened or closed */
  size_t memory_limit;        /* in bytes, for all allocations of opening; 0, the default, for none */
  int portable;               /* nonzero to use the portable C kernels on any processor */
  size_t threads;             /* the maximum task count per layer; 1 by default, and at most 256 */
} shears_plan_options;

/* Returns the options that NULL selects: malloc, no limit, the fastest kernels and one thread. */
SHEARS_API shears_plan_options shears_plan_default_options(void);

/* An input, an output or a state. Its buffer is dense and row-major. */
typedef struct shears_port {
  const char *name;
  shears_dtype dtype;
  int rank;
  int64_t shape[SHEARS_MAX_RANK]; /* at a batch of 1 */
  int batch_axis;                 /* the index into `shape`, from 0, that grows with the batch; or -1 */
  size_t size;                    /* in bytes, at a batch of 1 */
} shears_port;

/* Reads and validates a plan, and packs its weights for this processor. `options` and `error` may be NULL. On
 * failure `*plan` is NULL. */
SHEARS_API shears_status shears_plan_open(const char *path, const shears_plan_options *options,
                                          shears_plan **plan, shears_error *error);

/* Like shears_plan_open, from the bytes of a plan file at any alignment. `data` is not used afterwards. */
SHEARS_API shears_status shears_plan_from_memory(const void *data, size_t size,
                                                 const shears_plan_options *options, shears_plan **plan,
                                                 shears_error *error);

/* Frees a plan, and accepts NULL. The plan's sessions must not be used afterwards. */
SHEARS_API void shears_plan_close(shears_plan *plan);

/* The numbers of input and output buffers of shears_session_run, excluding those compiled as `state`. */
SHEARS_API size_t shears_plan_input_count(const shears_plan *plan);
SHEARS_API size_t shears_plan_output_count(const shears_plan *plan);

/* Describe an input or an output. A port lives as long as its plan; an `index` out of range returns NULL. */
SHEARS_API const shears_port *shears_plan_input(const shears_plan *plan, size_t index);
SHEARS_API const shears_port *shears_plan_output(const shears_plan *plan, size_t index);

/* The inputs that were compiled as `state`, which a session keeps between runs. An `index` out of range
 * returns NULL. */
SHEARS_API size_t shears_plan_state_count(const shears_plan *plan);
SHEARS_API const shears_port *shears_plan_state(const shears_plan *plan, size_t index);

/* Returns the maximum batch size of one run. */
SHEARS_API size_t shears_plan_max_batch(const shears_plan *plan);

/* Returns the number of bytes that a session of this plan needs. */
SHEARS_API size_t shears_session_size(const shears_plan *plan);

/* Creates a session, with zero state and seed 0, inside `memory`, which may have any alignment and must not
 * move. It needs no closing: free or reuse the memory. Fails if `size` is less than shears_session_size(). */
SHEARS_API shears_status shears_session_init(const shears_plan *plan, void *memory, size_t size,
                                             shears_session **session);

/* Runs `batch` rows, from 1 to the plan's max_batch, and advances their state. It never allocates or locks.
 * The arrays hold one buffer per port, in the plan's order; an output may share its buffer with an input.
 *
 * A row whose new state has a NaN keeps all of its old state, and its outputs are as computed. So does a row
 * whose state gains an infinity, unless the plan has an infinite constant, such as an attention mask.
 *
 * Fails with SHEARS_ERROR_ARGUMENT, leaving outputs and state unchanged, for a batch out of range, a NULL
 * buffer, an integer input beyond 2^24 in magnitude, integer arithmetic that reaches 2^24, or an index
 * outside the table that it selects from. */
SHEARS_API shears_status shears_session_run(shears_session *session, const void *const inputs[],
                                            void *const outputs[], size_t batch);

/* Resets the state of every row to zero. */
SHEARS_API void shears_session_reset(shears_session *session);

/* Copy one row of a state out of the session, or into it. `buffer` has the size and the type of
 * shears_plan_state(plan, index), and `row` is less than the plan's max_batch. A state with a NaN is not
 * copied in, and gives SHEARS_ERROR_ARGUMENT. */
SHEARS_API shears_status shears_session_get_state(const shears_session *session, size_t index, size_t row,
                                                  void *buffer);
SHEARS_API shears_status shears_session_set_state(shears_session *session, size_t index, size_t row,
                                                  const void *buffer);

/* Moves an agent to another plan between two runs. Each state of `target` is copied from the state of
 * `source` with the same name, type and shape, in the rows that both have; the rest is zeroed. The random
 * state is copied too. Returns the number of states copied. */
SHEARS_API size_t shears_session_transfer(shears_session *target, const shears_session *source);

/* Computes part `index` of a layer. */
typedef void (*shears_task)(void *data, size_t index);

/* Runs tasks on the host's threads. A runner calls task(data, i) once for each i below `count`, in any order
 * and on any threads, and returns when all have finished. Tasks never wait for one another. */
typedef void (*shears_task_runner)(void *user, shears_task task, void *data, size_t count);

/* Runs the session's large layers through `runner`, in up to shears_plan_options.threads tasks each, with
 * identical results. NULL, the default, runs everything on the calling thread. */
SHEARS_API void shears_session_set_runner(shears_session *session, shears_task_runner runner, void *user);

/* Seeds the generator of the plan's random operators. */
SHEARS_API void shears_session_seed(shears_session *session, uint64_t seed);

#ifdef __cplusplus
}
#endif

#endif
