#include "os/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

/* Waking a thread takes longer than the microseconds between layers, so an idle worker spins first. */
constexpr int MAX_SPIN_COUNT = 2000;

struct thread_pool {
  void (*task)(void *data, size_t index);
  void *data;
  atomic_size_t unclaimed_count; /* tasks with an index below this are available */
  atomic_size_t unfinished_count;
  atomic_size_t sleeper_count;
  atomic_bool is_closing;
  pthread_mutex_t lock;
  pthread_cond_t wake;
  size_t worker_count;
  pthread_t workers[];
};

static void run_tasks(thread_pool *pool) {
  size_t count = atomic_load(&pool->unclaimed_count);
  while (count > 0) {
    if (atomic_compare_exchange_weak(&pool->unclaimed_count, &count, count - 1)) {
      pool->task(pool->data, --count);
      atomic_fetch_sub(&pool->unfinished_count, 1);
    }
  }
}

static bool is_idle(thread_pool *pool) {
  return atomic_load(&pool->unclaimed_count) == 0 && !atomic_load(&pool->is_closing);
}

static void wait_for_work(thread_pool *pool) {
  for (int i = 0; i < MAX_SPIN_COUNT; i++) {
    if (!is_idle(pool))
      return;
    (void)sched_yield();
  }
  (void)pthread_mutex_lock(&pool->lock);
  atomic_fetch_add(&pool->sleeper_count, 1);
  while (is_idle(pool))
    (void)pthread_cond_wait(&pool->wake, &pool->lock);
  atomic_fetch_sub(&pool->sleeper_count, 1);
  (void)pthread_mutex_unlock(&pool->lock);
}

static void wake_workers(thread_pool *pool) {
  if (atomic_load(&pool->sleeper_count) == 0)
    return;
  (void)pthread_mutex_lock(&pool->lock);
  (void)pthread_cond_broadcast(&pool->wake);
  (void)pthread_mutex_unlock(&pool->lock);
}

static void *run_worker(void *data) {
  thread_pool *pool = data;
  while (!atomic_load(&pool->is_closing)) {
    run_tasks(pool);
    wait_for_work(pool);
  }
  return nullptr;
}

void thread_pool_run(void *user, void (*task)(void *data, size_t index), void *data, size_t count) {
  thread_pool *pool = user;
  pool->task = task;
  pool->data = data;
  atomic_store(&pool->unfinished_count, count);
  atomic_store(&pool->unclaimed_count, count);
  wake_workers(pool);
  run_tasks(pool);
  while (atomic_load(&pool->unfinished_count) > 0)
    (void)sched_yield();
}

shears_status thread_pool_open(context *ctx, size_t thread_count, thread_pool **result) {
  thread_pool *pool = memory_allocate_zeros(ctx, 1, sizeof *pool + thread_count * sizeof(pthread_t));
  if (!pool)
    return SHEARS_ERROR_MEMORY;
  (void)pthread_mutex_init(&pool->lock, nullptr);
  (void)pthread_cond_init(&pool->wake, nullptr);
  for (; pool->worker_count + 1 < thread_count; pool->worker_count++) {
    int error = pthread_create(&pool->workers[pool->worker_count], nullptr, run_worker, pool);
    if (error != 0) {
      thread_pool_close(ctx, pool);
      return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "cannot start %zu threads: %s", thread_count,
                  strerror(error));
    }
  }
  *result = pool;
  return SHEARS_OK;
}

void thread_pool_close(context *ctx, thread_pool *pool) {
  if (!pool)
    return;
  atomic_store(&pool->is_closing, true);
  wake_workers(pool);
  for (size_t i = 0; i < pool->worker_count; i++)
    (void)pthread_join(pool->workers[i], nullptr);
  (void)pthread_cond_destroy(&pool->wake);
  (void)pthread_mutex_destroy(&pool->lock);
  memory_release(ctx, pool);
}
