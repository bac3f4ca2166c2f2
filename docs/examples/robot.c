/* A 1 kHz control loop on the recurrent policy of an ONNX file. Meanwhile a worker thread prunes the policy,
 * and the loop moves to the new plan between two steps, with its state.
 *
 *   robot POLICY.onnx [STEPS [RECIPE]]
 */
#include <libgen.h>
#include <math.h>
#include <shears/engine.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { PERIOD = 1000000, BILLION = 1000000000, MOST_VALUES = 4096, BUCKETS = 12 };

typedef struct controller {
  shears_plan *plan;
  void *memory;
  shears_session *session;
} controller;

static int64_t now(void) {
  struct timespec time;
  (void)clock_gettime(CLOCK_MONOTONIC, &time);
  return (int64_t)time.tv_sec * BILLION + time.tv_nsec;
}

static void sleep_until(int64_t moment) {
  (void)clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                        &(struct timespec){moment / BILLION, moment % BILLION}, NULL);
}

static void close_controller(controller *c) {
  shears_plan_close(c->plan);
  free(c->memory);
}

static bool fits_the_robot(const shears_plan *plan) {
  const shears_port *input = shears_plan_input(plan, 0), *output = shears_plan_output(plan, 0);
  return shears_plan_input_count(plan) == 1 && shears_plan_output_count(plan) == 1 &&
         input->dtype == SHEARS_FLOAT32 && output->dtype == SHEARS_FLOAT32 &&
         input->size <= MOST_VALUES * sizeof(float) && output->size <= MOST_VALUES * sizeof(float);
}

/* Moves to the plan of a job that has ended. On any failure, the old plan keeps running. */
static bool adopt(controller *c, shears_job *job) {
  controller next = {0};
  shears_error error;
  bool ready = !shears_job_wait(job, &error) &&
               !shears_plan_from_value(shears_job_result(job, 0), NULL, &next.plan, &error) &&
               (!c->plan || !shears_plan_check_swap(c->plan, next.plan, &error));
  if (ready) {
    size_t size = shears_session_size(next.plan);
    next.memory = malloc(size);
    error = (shears_error){.message =
                               "expected a policy with one input and one output of floats, apart from state"};
    ready = fits_the_robot(next.plan) && !shears_session_init(next.plan, next.memory, size, &next.session);
  }
  if (!ready) {
    (void)fprintf(stderr, "robot: %s\n", error.message);
    close_controller(&next);
    return false;
  }
  if (c->session)
    (void)printf("swapped to the pruned plan, with %zu states\n",
                 shears_session_transfer(next.session, c->session));
  close_controller(c);
  *c = next;
  return true;
}

static shears_job *start_pruning(shears_engine *engine, const char *recipe, const char *policy,
                                 double sparsity) {
  shears_value arguments[] = {shears_string_value(policy), shears_number_value(sparsity)};
  shears_request request = {.file = recipe, .arguments = arguments, .argument_count = 2};
  shears_job *job = NULL;
  shears_error error;
  if (shears_job_start(engine, &request, &job, &error) || shears_job_spawn(job, &error))
    (void)fprintf(stderr, "robot: %s\n", error.message);
  return job;
}

static void print_histogram(const long counts[], long steps, long late) {
  (void)printf("latency of %ld steps, of which %ld ended after their period:\n", steps, late);
  for (int i = 0; i < BUCKETS; i++) {
    bool last = i == BUCKETS - 1;
    (void)printf("%s %4d us %7ld  %.*s\n", last ? ">=" : " <", 1 << (i - last), counts[i],
                 (int)((40 * counts[i] + steps - 1) / steps), "########################################");
  }
}

static bool control(controller *c, shears_job *pruning, long steps) {
  static float observation[MOST_VALUES], action[MOST_VALUES];
  size_t sensors = shears_plan_input(c->plan, 0)->size / sizeof(float);
  long counts[BUCKETS] = {0}, late = 0;
  int64_t tick = now();
  for (long step = 0; step < steps; step++, tick += PERIOD) {
    sleep_until(tick);
    for (size_t i = 0; i < sensors; i++) /* instead of a robot */
      observation[i] = 0.5F * sinf(0.01F * (float)step + (float)i);

    int64_t start = now();
    if (shears_session_run(c->session, (const void *[]){observation}, (void *[]){action}, 1))
      return false;
    int bucket = 0;
    for (int64_t micros = (now() - start) / 1000; micros > 0 && bucket < BUCKETS - 1; micros /= 2)
      bucket++;
    counts[bucket]++;

    if (pruning && shears_job_resume(pruning, 0, NULL) != SHEARS_RUNNING) {
      adopt(c, pruning);
      pruning = NULL;
    }
    late += now() > tick + PERIOD;
  }
  print_histogram(counts, steps, late);
  return true;
}

int main(int argc, char *argv[]) {
  long steps = argc > 2 ? strtol(argv[2], NULL, 10) : 5000;
  if (argc < 2 || steps < 1) {
    (void)fprintf(stderr, "usage: robot POLICY.onnx [STEPS [RECIPE]]\n");
    return 2;
  }
  char directory[4096];
  (void)snprintf(directory, sizeof directory, "%s", argv[1]);
  shears_engine *engine = NULL;
  shears_error error;
  if (shears_engine_open(NULL, &engine, &error) ||
      shears_engine_grant(engine, dirname(directory), SHEARS_READ, &error)) {
    (void)fprintf(stderr, "robot: %s\n", error.message);
    shears_engine_close(engine);
    return 1;
  }
  controller c = {0};
  shears_job *dense = start_pruning(engine, RECIPE, argv[1], 0), *pruning = NULL;
  bool succeeded = adopt(&c, dense);
  if (succeeded) {
    pruning = start_pruning(engine, argc > 3 ? argv[3] : RECIPE, argv[1], 0.5);
    succeeded = control(&c, pruning, steps);
  }
  shears_job_close(dense);
  shears_job_close(pruning);
  shears_engine_close(engine);
  close_controller(&c);
  return !succeeded;
}
