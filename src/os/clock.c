#include "os/clock.h"

#include <time.h>

static int64_t read_clock(clockid_t clock) {
  struct timespec now = {};
  (void)clock_gettime(clock, &now);
  return (int64_t)now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

int64_t clock_get_nanoseconds() {
  return read_clock(CLOCK_MONOTONIC);
}

int64_t clock_get_thread_nanoseconds() {
  return read_clock(CLOCK_THREAD_CPUTIME_ID);
}
