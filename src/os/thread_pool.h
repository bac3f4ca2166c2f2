/* A shears_task_runner for the plans that the command runs. */
#pragma once

#include "base/context.h"

typedef struct thread_pool thread_pool;

/* `thread_count` includes the calling thread, which also runs tasks. */
[[nodiscard]] shears_status thread_pool_open(context *ctx, size_t thread_count, thread_pool **result);

/* Accepts nullptr. */
void thread_pool_close(context *ctx, thread_pool *pool);

/* `user` is the pool, which serves one caller at a time. */
void thread_pool_run(void *user, void (*task)(void *data, size_t index), void *data, size_t count);
