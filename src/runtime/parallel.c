/* Distributes the partitions of a large instruction over the host's threads. */
#include "kernel/denormals.h"
#include "runtime/instructions.h"

/* Below this, dispatching a partition to another thread costs more than it saves. */
constexpr int MIN_PARTITION_CYCLES = 25000;

typedef struct shared_work {
  const shears_session *session;
  partition_function work;
  const void *job;
  size_t count;
} shared_work;

static void run_partition(void *data, size_t index) {
  const shared_work *shared = data;
  const shears_session *session = shared->session;
  float_mode saved_mode = denormals_flush();
  shared->work(shared->job, (partition){index, shared->count},
               session->scratch + index * session->plan->scratch_size);
  denormals_restore(saved_mode);
}

void run_partitioned(const shears_session *session, double cycles, partition_function work, const void *job) {
  const size_t threads = session->runner ? session->plan->threads : 1;
  const double max_count = cycles / MIN_PARTITION_CYCLES;
  if (threads == 1 || max_count < 2) {
    work(job, (partition){0, 1}, session->scratch);
    return;
  }
  shared_work shared = {session, work, job, max_count < (double)threads ? (size_t)max_count : threads};
  session->runner(session->runner_user, run_partition, &shared, shared.count);
}
