/* The context replaces global state: the allocator, the last error and the random state. One thread uses a
 * context at a time, and two contexts share nothing. */
#pragma once

#include <shears/common.h>
#include <stdarg.h>
#include <stdint.h>

#include "base/isa.h"
#include "base/random.h"

#define PRINTF_LIKE(format_index, first_index) __attribute__((format(printf, format_index, first_index)))

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Returns the status of `expression` from the calling function, unless it is SHEARS_OK. */
#define TRY(expression)                                                                                      \
  do {                                                                                                       \
    shears_status try_status = (expression);                                                                 \
    if (try_status != SHEARS_OK)                                                                             \
      return try_status;                                                                                     \
  } while (0)

/* Records a printf-style message and evaluates to `status`: `return FAIL(ctx, SHEARS_ERROR_FILE, ...)`. */
#define FAIL(ctx, status, ...) (context_report((ctx), (status), __VA_ARGS__), (status))

constexpr int MEMORY_ALIGNMENT = 64;

/* Per-job settings, which a scope saves and restores together. */
typedef struct job_mode {
  bool no_grad;    /* operators record no history */
  bool keep_graph; /* the history recorded now outlives a backward pass */

  /* A second limit on `memory_used`, while loading a file that evaluates operators. Otherwise 0. */
  size_t loading_limit;
} job_mode;

typedef struct context {
  shears_allocator allocator;
  size_t memory_limit; /* 0 for none */
  size_t memory_used;
  size_t memory_peak;
  shears_error error;
  random_state random;
  instruction_set isa;
  job_mode mode;
  uint64_t clock;
  bool blas_ready;                            /* see blas_prepare */
  bool sandboxed;                             /* disallows threads, and views far larger than their storage */
  shears_status (*poll)(struct context *ctx); /* see context_poll; may be nullptr */
} context;

/* Long loops call this about every millisecond, at points where they can fail cleanly. It may suspend the
 * job, during which nothing else uses the context. Fails if the job must stop. */
[[nodiscard]] static inline shears_status context_poll(context *ctx) {
  return ctx->poll ? ctx->poll(ctx) : SHEARS_OK;
}

/* Sets no memory limit, seed 0 and the fastest available instruction set. `allocator` may be nullptr. */
void context_init(context *ctx, const shears_allocator *allocator);

/* Increments and returns the logical clock. Versions are clock values, so the maximum of several versions
 * changes whenever any of them does. */
static inline uint64_t context_tick(context *ctx) {
  return ++ctx->clock;
}

void context_report(context *ctx, shears_status status, const char *format, ...) PRINTF_LIKE(3, 4);
void context_vreport(context *ctx, shears_status status, const char *format, va_list arguments)
    PRINTF_LIKE(3, 0);

/* Prepends "`prefix`: " to the recorded error message. */
void context_prefix_error(context *ctx, const char *prefix);

/* Allocates `count` uninitialized items, aligned to MEMORY_ALIGNMENT; `count` may be 0. On failure or
 * overflow, records SHEARS_ERROR_MEMORY and returns nullptr. */
void *memory_allocate(context *ctx, size_t count, size_t item_size);
void *memory_allocate_zeros(context *ctx, size_t count, size_t item_size);

/* `block` may be nullptr. */
void memory_release(context *ctx, void *block);

/* Returns `block` (which may be nullptr) if its capacity is at least `count` items, or else reallocates it.
 * On failure returns nullptr and leaves `block` unchanged. */
void *memory_reserve(context *ctx, void *block, size_t count, size_t item_size);
