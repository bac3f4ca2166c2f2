/* Times plan files with no interpreter in the process, so that a profiler sees only the runtime. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "timing.h"

static const char USAGE[] =
    "usage: bench_plans [--isa NAME] [--seconds SECONDS] [--inputs FILE] PLAN...\n"
    "Prints the best and the median CPU time of a run. An option applies to the plans after it. FILE has\n"
    "the bytes of all inputs in order; by default, floats are noise and integers are 1.\n";

constexpr int SAMPLE_COUNT = 100;

static void fill_input(bench_buffer buffer) {
  memset(buffer.data, 0, buffer.size);
  uint32_t state = 1;
  for (size_t i = 0; buffer.dtype == SHEARS_FLOAT32 && i < buffer.size / sizeof(float); i++) {
    state = state * 1664525 + 1013904223;
    ((float *)buffer.data)[i] = (float)state * 0x1p-31F - 1;
  }
  for (size_t i = 0; buffer.dtype == SHEARS_INT64 && i < buffer.size / sizeof(int64_t); i++)
    ((int64_t *)buffer.data)[i] = 1;
}

static bool set_inputs(const bench_plan *plan, const char *path) {
  FILE *file = path ? fopen(path, "rb") : nullptr;
  bool is_complete = file || !path;
  for (size_t i = 0; is_complete && bench_get_input(plan, i).data; i++) {
    const bench_buffer buffer = bench_get_input(plan, i);
    if (file)
      is_complete = fread(buffer.data, 1, buffer.size, file) == buffer.size;
    else
      fill_input(buffer);
  }
  if (file)
    (void)fclose(file);
  if (!is_complete)
    (void)fprintf(stderr, "%s: cannot read the plan's inputs\n", path);
  return is_complete;
}

static int compare_doubles(const void *left, const void *right) {
  const double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

static bool time_plan(bench_plan *plan, const char *path, double seconds) {
  bench_sampling sampling = {.run_count = 1};
  double samples[SAMPLE_COUNT], total = 0;
  int sample_count = 0;
  while (sample_count < 3 || (sample_count < SAMPLE_COUNT && total < seconds)) {
    const double mean = bench_time_runs(bench_run_plan, plan, &sampling);
    if (mean < 0) {
      (void)fprintf(stderr, "%s: the plan rejects its inputs; use --inputs\n", path);
      return false;
    }
    samples[sample_count++] = mean;
    total += mean * (double)sampling.run_count;
    sampling.run_count = 1 + (size_t)(seconds / SAMPLE_COUNT / (mean + 1e-9));
  }
  qsort(samples, (size_t)sample_count, sizeof *samples, compare_doubles);
  printf("best %10.3f us  median %10.3f us  %s\n", samples[0] * 1e6, samples[sample_count / 2] * 1e6, path);
  return true;
}

int main(int argc, char *argv[]) {
  double seconds = 1;
  const char *inputs_path = nullptr;
  bool is_valid = argc > 1;
  for (int i = 1; is_valid && i < argc; i++) {
    const char *argument = argv[i];
    if (argument[0] != '-') {
      bench_plan *plan = bench_open_plan(argument, 1);
      if (!plan)
        return 1;
      const bool is_timed = set_inputs(plan, inputs_path) && time_plan(plan, argument, seconds);
      bench_close_plan(plan);
      if (!is_timed)
        return 1;
    } else if (++i == argc) {
      is_valid = false;
    } else if (strcmp(argument, "--seconds") == 0) {
      seconds = strtod(argv[i], nullptr);
      is_valid = seconds > 0 && seconds <= 3600;
    } else if (strcmp(argument, "--inputs") == 0) {
      inputs_path = argv[i];
    } else {
      is_valid = strcmp(argument, "--isa") == 0 && bench_select_isa(argv[i]);
    }
  }
  if (!is_valid)
    (void)fputs(USAGE, stderr);
  return is_valid ? 0 : 2;
}
