#include "timing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/isa.h"
#include "os/thread_pool.h"

constexpr size_t CACHE_LINE_SIZE = 64;
constexpr size_t MAX_PORT_COUNT = 256;

struct bench_plan {
  context ctx;
  shears_plan *plan;
  size_t batch;
  void *memory;
  shears_session *session;
  thread_pool *pool;
  void *inputs[MAX_PORT_COUNT];
  void *outputs[MAX_PORT_COUNT];
};

static instruction_set selected_isa = ISA_COUNT;

/* The linker redirects the library's calls of isa_detect_best here. */
/* NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming) */
instruction_set __real_isa_detect_best();
instruction_set __wrap_isa_detect_best();
instruction_set __wrap_isa_detect_best() {
  return selected_isa == ISA_COUNT ? __real_isa_detect_best() : selected_isa;
}
/* NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming) */

bool bench_select_isa(const char *name) {
  for (instruction_set isa = ISA_PORTABLE; isa < ISA_COUNT; isa++) {
    if (isa_is_available(isa) && strcmp(isa_get_name(isa), name) == 0) {
      selected_isa = isa;
      return true;
    }
  }
  return false;
}

static bench_buffer describe_buffer(const bench_plan *plan, const shears_port *port, void *data) {
  return (bench_buffer){data, port->size * (port->batch_axis < 0 ? 1 : plan->batch), port->dtype};
}

bench_buffer bench_get_input(const bench_plan *plan, size_t index) {
  const shears_port *port = shears_plan_input(plan->plan, index);
  return port ? describe_buffer(plan, port, plan->inputs[index]) : (bench_buffer){};
}

bench_buffer bench_get_output(const bench_plan *plan, size_t index) {
  const shears_port *port = shears_plan_output(plan->plan, index);
  return port ? describe_buffer(plan, port, plan->outputs[index]) : (bench_buffer){};
}

void bench_close_plan(bench_plan *plan) {
  thread_pool_close(&plan->ctx, plan->pool);
  shears_plan_close(plan->plan);
  for (size_t i = 0; i < MAX_PORT_COUNT; i++) {
    free(plan->inputs[i]);
    free(plan->outputs[i]);
  }
  free(plan->memory);
  free(plan);
}

/* A failed allocation makes the session's first call fail. */
static void *allocate_aligned(size_t size) {
  return aligned_alloc(CACHE_LINE_SIZE, (size / CACHE_LINE_SIZE + 1) * CACHE_LINE_SIZE);
}

static shears_status open_session(bench_plan *plan, size_t thread_count) {
  const size_t input_count = shears_plan_input_count(plan->plan);
  const size_t output_count = shears_plan_output_count(plan->plan);
  if (input_count > MAX_PORT_COUNT || output_count > MAX_PORT_COUNT)
    return SHEARS_ERROR_ARGUMENT;
  plan->batch = shears_plan_max_batch(plan->plan);
  for (size_t i = 0; i < input_count; i++)
    plan->inputs[i] = allocate_aligned(bench_get_input(plan, i).size);
  for (size_t i = 0; i < output_count; i++)
    plan->outputs[i] = allocate_aligned(bench_get_output(plan, i).size);
  plan->memory = allocate_aligned(shears_session_size(plan->plan));
  TRY(shears_session_init(plan->plan, plan->memory, shears_session_size(plan->plan), &plan->session));
  if (thread_count > 1) {
    TRY(thread_pool_open(&plan->ctx, thread_count, &plan->pool));
    shears_session_set_runner(plan->session, thread_pool_run, plan->pool);
  }
  return SHEARS_OK;
}

bench_plan *bench_open_plan(const char *path, size_t thread_count) {
  bench_plan *plan = calloc(1, sizeof *plan);
  if (!plan)
    return nullptr;
  context_init(&plan->ctx, nullptr);
  shears_plan_options options = shears_plan_default_options();
  options.threads = thread_count;
  shears_error error = {};
  if (shears_plan_open(path, &options, &plan->plan, &error) != SHEARS_OK)
    (void)fprintf(stderr, "%s\n", error.message);
  else if (open_session(plan, thread_count) != SHEARS_OK)
    (void)fprintf(stderr, "%s: cannot create a session\n", path);
  else
    return plan;
  bench_close_plan(plan);
  return nullptr;
}

int bench_run_plan(void *data) {
  bench_plan *plan = data;
  return (int)shears_session_run(plan->session, (const void **)plan->inputs, plan->outputs, plan->batch);
}

int bench_run_ort(void *data) {
  bench_ort_call *call = data;
  return call->run(call->session, nullptr, call->input_names, call->inputs, call->input_count,
                   call->output_names, call->output_count, call->outputs) != nullptr;
}

static double read_clock(const bench_sampling *sampling) {
  struct timespec now = {};
  (void)clock_gettime(sampling->uses_wall_clock ? CLOCK_MONOTONIC : CLOCK_PROCESS_CPUTIME_ID, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double bench_time_runs(int (*run)(void *data), void *data, const bench_sampling *sampling) {
  const volatile unsigned char *eviction_buffer = sampling->eviction_buffer;
  const size_t runs_per_sample = eviction_buffer ? 1 : sampling->run_count;
  double total = 0;
  for (size_t completed_count = 0; completed_count < sampling->run_count;
       completed_count += runs_per_sample) {
    for (size_t offset = 0; eviction_buffer && offset < sampling->eviction_size; offset += CACHE_LINE_SIZE)
      (void)eviction_buffer[offset];
    const double start = read_clock(sampling);
    for (size_t i = 0; i < runs_per_sample; i++) {
      if (run(data) != 0)
        return -1;
    }
    total += read_clock(sampling) - start;
  }
  return total / (double)sampling->run_count;
}
