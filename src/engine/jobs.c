/* Jobs: runs that the host resumes in time slices or moves to a worker thread. */
#include "engine/internal.h"

static void free_job(shears_job *job) {
  shears_allocator allocator = job->allocator;
  fiber_free(job->fiber);
  host_release(&allocator, job, sizeof *job);
}

static shears_status add_job(shears_engine *engine, const shears_request *request, shears_job **result,
                             shears_error *error) {
  shears_job *job = host_allocate(&engine->options.allocator, sizeof *job);
  fiber *job_fiber = job ? fiber_new(run_body, job) : nullptr;
  shears_status status =
      job_fiber ? run_prepare(engine, request, job, error)
                : engine_fail(error, SHEARS_ERROR_MEMORY, "out of memory: cannot allocate a job");
  if (!job_fiber || status != SHEARS_OK) {
    fiber_free(job_fiber);
    host_release(&engine->options.allocator, job, sizeof *job);
    return status;
  }
  job->fiber = job_fiber;
  job->next = engine->jobs;
  engine->jobs = *result = job;
  return SHEARS_OK;
}

shears_status shears_job_start(shears_engine *engine, const shears_request *request, shears_job **job,
                               shears_error *error) {
  if (!job)
    return engine_fail(error, SHEARS_ERROR_ARGUMENT, "job: expected a pointer, got NULL");
  *job = nullptr;
  TRY(engine_acquire(engine, nullptr, error));
  shears_status status = add_job(engine, request, job, error);
  engine_release(engine);
  return status;
}

static void join_worker(shears_job *job) {
  if (job->has_worker)
    thread_join(job->worker);
  job->has_worker = false;
}

/* While this is true, only the worker thread may access the other fields of `job`. */
static bool is_on_worker(const shears_job *job) {
  return job->has_worker && !atomic_load(&job->is_worker_done);
}

static shears_status resume_job(shears_job *job, int64_t duration, shears_error *error) {
  if (!job)
    return engine_fail(error, SHEARS_ERROR_ARGUMENT, "expected a job, got NULL");
  if (is_on_worker(job))
    return engine_fail(error, SHEARS_RUNNING, "the job is still running");
  join_worker(job);
  if (!job->is_done) {
    TRY(engine_acquire(job->engine, job, error));
    run_slice(job, duration);
    engine_release(job->engine);
  }
  return run_get_status(job, error);
}

shears_status shears_job_resume(shears_job *job, uint64_t microseconds, shears_error *error) {
  return resume_job(job, microseconds < NO_DEADLINE / 1000 ? (int64_t)microseconds * 1000 : NO_DEADLINE,
                    error);
}

shears_status shears_job_wait(shears_job *job, shears_error *error) {
  if (job)
    join_worker(job);
  return resume_job(job, NO_DEADLINE, error);
}

static void *run_worker(void *data) {
  shears_job *job = data;
  run_slice(job, NO_DEADLINE);
  engine_release(job->engine);
  atomic_store(&job->is_worker_done, true);
  return nullptr;
}

shears_status shears_job_spawn(shears_job *job, shears_error *error) {
  if (!job)
    return engine_fail(error, SHEARS_ERROR_ARGUMENT, "expected a job, got NULL");
  if (job->has_worker || job->is_done)
    return SHEARS_OK;
  TRY(engine_acquire(job->engine, job, error));
  job->has_worker = true;
  if (thread_start(&job->worker, run_worker, job))
    return SHEARS_OK;
  job->has_worker = false;
  engine_release(job->engine);
  return engine_fail(error, SHEARS_ERROR_MEMORY, "out of memory or threads: cannot start a worker");
}

void shears_job_cancel(shears_job *job) {
  if (job)
    atomic_store(&job->is_cancelled, true);
}

size_t shears_job_result_count(const shears_job *job) {
  return job && !is_on_worker(job) && job->is_done ? job->result_count : 0;
}

const shears_value *shears_job_result(const shears_job *job, size_t index) {
  return index < shears_job_result_count(job) ? &job->results[index] : nullptr;
}

const char *shears_job_traceback(const shears_job *job) {
  return job && !is_on_worker(job) ? job->traceback : "";
}

/* A cancelled job must still be resumed, to unwind its stack. */
static void end_job(shears_job *job) {
  shears_job_cancel(job);
  if (!job->is_done)
    run_slice(job, NO_DEADLINE);
  run_discard(job);
}

void jobs_free_closed(shears_engine *engine) {
  for (shears_job **link = &engine->jobs; *link;) {
    shears_job *job = *link;
    if (!job->is_closed || (engine->blocking_job && engine->blocking_job != job)) {
      link = &job->next;
      continue;
    }
    *link = job->next;
    end_job(job);
    free_job(job);
  }
}

void shears_job_close(shears_job *job) {
  if (!job)
    return;
  shears_job_cancel(job);
  join_worker(job);
  shears_engine *engine = job->engine;
  if (!engine) {
    free_job(job);
    return;
  }
  job->is_closed = true;
  if (engine_acquire(engine, nullptr, nullptr) == SHEARS_OK)
    engine_release(engine);
}

void jobs_detach(shears_engine *engine) {
  for (shears_job *job = engine->jobs; job; job = job->next) {
    shears_job_cancel(job);
    join_worker(job);
  }
  atomic_store(&engine->is_busy, true);
  if (engine->blocking_job)
    end_job(engine->blocking_job);
  jobs_free_closed(engine);
  for (shears_job *job = engine->jobs; job; job = job->next) {
    end_job(job);
    job->engine = nullptr;
  }
}
