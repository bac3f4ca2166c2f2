/* The internals of an open plan and of a session. */
#pragma once

#include <shears/runtime.h>

#include "runtime/program.h"

typedef struct plan_port {
  shears_port description;
  size_t offset; /* in the frame, in floats */
  size_t count;
} plan_port;

typedef struct port_list {
  plan_port *ports;
  size_t count;
} port_list;

constexpr int PLAN_MAX_THREADS = 256;

struct shears_plan {
  context ctx;      /* owns all of the plan's memory, this struct included */
  uint32_t version; /* of the file */
  size_t max_batch;
  size_t frame_size;   /* in floats */
  size_t frame_stride; /* frame_size and a backup of the states, padded to a cache line */
  size_t threads;
  bool is_compact;     /* see matrix_usage */
  size_t scratch_size; /* the floats that each thread may use during one instruction */
  port_list ports[PORT_ROLE_COUNT];
  float *constants;
  size_t constant_count;
  bool has_infinite_constant;
  struct plan_matrix *matrices;
  size_t matrix_count;
  struct plan_layer *layers;
  size_t layer_count;
  instruction *instructions;
  size_t instruction_count;
};

struct shears_session {
  const shears_plan *plan;
  float *frames;
  float *scratch;
  random_state random;
  shears_task_runner runner;
  void *runner_user;
  context *poll_context; /* polled between instructions, to interrupt a script; nullptr for a host */
  bool ignores_checks;   /* for timing on zeros, which need not be valid inputs */
};

#define FAIL_DAMAGED(plan, ...) FAIL(&(plan)->ctx, SHEARS_ERROR_FORMAT, "the plan is damaged: " __VA_ARGS__)
#define FAIL_LIMIT(plan, what, limit, count)                                                                 \
  FAIL(&(plan)->ctx, SHEARS_ERROR_UNSUPPORTED, "the plan exceeds the limit of %lu %s, with %llu",            \
       (unsigned long)(limit), what, (unsigned long long)(count))

/* Copies the inputs into the frames. Returns false for a nullptr buffer or an integer beyond +-2^24. */
bool session_copy_inputs(shears_session *session, const void *const inputs[], size_t batch);

/* Decodes a file into `plan`, of which only the context is initialized. Validates every index, so that
 * running checks none. After a failure the plan may only be closed. */
[[nodiscard]] shears_status plan_decode(shears_plan *plan, const uint8_t *bytes, size_t size);

/* Checks the magic and reads the declared file size, from the first `available` bytes. */
[[nodiscard]] shears_status plan_decode_size(context *ctx, const uint8_t *bytes, size_t available,
                                             uint64_t *size);
