/* Measures the duration of a job's time slices, and the latency of timeouts in infinite scripts. Run it on an
 * idle machine. The arguments are extra options for the quickstart recipe, as in `--epochs 2`. */
#include <time.h>
#include <unistd.h>

#include "../c/engine_fixture.h"
#include "../c/infinite_scripts.h"

constexpr int SLICE_MICROSECONDS = 2000;
constexpr int MAX_SLICES = 1 << 20;
constexpr int MAX_OPTIONS = 32;

static double read_clock_ms() {
  struct timespec now;
  (void)clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static int compare_doubles(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

static void measure_slices(int argc, char *argv[]) {
  char directory[] = "/tmp/shears-bench-XXXXXX", output[64];
  CHECK(mkdtemp(directory) && argc < MAX_OPTIONS - 5);
  (void)snprintf(output, sizeof output, "%s/quickstart.plan", directory);
  const char *options[MAX_OPTIONS] = {"--batch-size", "32", "--output", output};
  for (int i = 1; i < argc; i++)
    options[3 + i] = argv[i];
  shears_error error;
  shears_engine *engine = open_engine(1 << 30, 0);
  shears_job *job = nullptr;
  SUCCEEDS(shears_engine_grant(engine, "/usr/share/datasets/fashion-mnist", SHEARS_READ, &error));
  SUCCEEDS(shears_engine_grant(engine, directory, SHEARS_READ_WRITE, &error));
  SUCCEEDS(
      shears_job_start(engine, &(shears_request){.file = "quickstart", .options = options}, &job, &error));

  static double times[MAX_SLICES];
  size_t slice_count = 0, on_time_count = 0;
  for (shears_status status = SHEARS_RUNNING; status == SHEARS_RUNNING && slice_count < MAX_SLICES;
       slice_count++) {
    double start = read_clock_ms();
    status = shears_job_resume(job, SLICE_MICROSECONDS, nullptr);
    times[slice_count] = read_clock_ms() - start;
    on_time_count += times[slice_count] <= 4;
  }
  SUCCEEDS(shears_job_wait(job, &error));
  qsort(times, slice_count, sizeof *times, compare_doubles);
  (void)printf("%zu slices of 2 ms: %.2f%% within 4 ms; median %.2f, p99 %.2f, longest %.2f ms\n",
               slice_count, 100 * (double)on_time_count / (double)slice_count, times[slice_count / 2],
               times[slice_count * 99 / 100], times[slice_count - 1]);
  shears_job_close(job);
  shears_engine_close(engine);
  (void)remove(output);
  (void)rmdir(directory);
}

static void measure_timeouts() {
  constexpr int TIMEOUT_MS = 500;
  (void)printf("milliseconds from a limit of %d ms to the return:\n", TIMEOUT_MS);
  for (size_t i = 0; i < COUNT_OF(infinite_scripts); i++) {
    shears_engine *engine = open_engine(256 << 20, TIMEOUT_MS / 1e3);
    double start = read_clock_ms();
    CHECK_EQUAL(shears_engine_run_string(engine, infinite_scripts[i].source, nullptr), SHEARS_ERROR_TIME);
    (void)printf("%8.2f  %s\n", read_clock_ms() - start - TIMEOUT_MS, infinite_scripts[i].name);
    shears_engine_close(engine);
  }
}

int main(int argc, char *argv[]) {
  measure_timeouts();
  measure_slices(argc, argv);
  return 0;
}
