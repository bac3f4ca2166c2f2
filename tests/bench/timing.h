/* The timed loops of engines.py and plans.c. */
#pragma once

#include <shears/runtime.h>

typedef struct bench_plan bench_plan;

/* The buffer of an input or an output, at the plan's max_batch. */
typedef struct bench_buffer {
  void *data;
  size_t size; /* in bytes */
  shears_dtype dtype;
} bench_buffer;

/* ONNX Runtime's `Run`, and its arguments. */
typedef struct bench_ort_call {
  void *(*run)(void *session, const void *options, const char *const *input_names, void *const *inputs,
               size_t input_count, const char *const *output_names, size_t output_count, void **outputs);
  void *session;
  const char *const *input_names;
  void *const *inputs;
  size_t input_count;
  const char *const *output_names;
  size_t output_count;
  void **outputs;
} bench_ort_call;

typedef struct bench_sampling {
  size_t run_count;
  bool uses_wall_clock;                 /* otherwise the process's CPU clock */
  const unsigned char *eviction_buffer; /* if set, it is read before each run, untimed, to evict the caches */
  size_t eviction_size;
} bench_sampling;

/* Selects the kernels of the plans that are opened afterwards. Fails if the processor does not support them.
 */
SHEARS_API bool bench_select_isa(const char *name);

/* Prints the cause to stderr and returns nullptr on failure. */
SHEARS_API bench_plan *bench_open_plan(const char *path, size_t thread_count);
SHEARS_API void bench_close_plan(bench_plan *plan);

/* `data` is nullptr for an `index` out of range. */
SHEARS_API bench_buffer bench_get_input(const bench_plan *plan, size_t index);
SHEARS_API bench_buffer bench_get_output(const bench_plan *plan, size_t index);

/* Run a bench_plan and a bench_ort_call once, and return 0 on success. */
SHEARS_API int bench_run_plan(void *data);
SHEARS_API int bench_run_ort(void *data);

/* Returns the mean seconds of run(data), or -1 if a call returns nonzero. */
SHEARS_API double bench_time_runs(int (*run)(void *data), void *data, const bench_sampling *sampling);
