#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for sched_setaffinity */
#include "os/process.h"

#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "os/address_space.h"

static rlim_t get_resource_limit(int resource) {
  struct rlimit limit;
  return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

/* Whether `ulimit -v` or `ulimit -d` is in effect. */
static bool is_memory_limited() {
  return get_resource_limit(RLIMIT_AS) != RLIM_INFINITY || get_resource_limit(RLIMIT_DATA) != RLIM_INFINITY;
}

/* At load time, OpenBLAS starts a worker for each additional processor. Each spins for 0.1 s and maps 128
 * MiB; if that fails it retries forever, and the process cannot exit. So the process is pinned to one
 * processor until `main`, unless the user requests threads and memory is unlimited. setenv cannot be used
 * instead, because the C library is not initialized yet. */
#if defined(__GLIBC__) && defined(__linux__)
static cpu_set_t all_processors;
static bool is_pinned;

static void pin_process([[maybe_unused]] int argc, [[maybe_unused]] char *argv[], char *envp[]) {
  for (; *envp; envp++)
    if (strncmp(*envp, BLAS_THREADS_VARIABLE "=", sizeof BLAS_THREADS_VARIABLE) == 0 && !is_memory_limited())
      return;
  int current_cpu = sched_getcpu();
  if (current_cpu < 0 || sched_getaffinity(0, sizeof all_processors, &all_processors) != 0)
    return;
  cpu_set_t single_cpu;
  CPU_ZERO(&single_cpu);
  CPU_SET(current_cpu, &single_cpu);
  is_pinned = sched_setaffinity(0, sizeof single_cpu, &single_cpu) == 0;
}

/* Functions in .preinit_array run before the constructors of all libraries. */
[[gnu::section(".preinit_array"), gnu::used]] static void (*const preinit)(int, char **,
                                                                           char **) = pin_process;

static void unpin_process() {
  if (is_pinned)
    (void)sched_setaffinity(0, sizeof all_processors, &all_processors);
}
#else
static void unpin_process() {}
#endif

/* Each training step frees and reallocates its tensors. By default glibc returns that memory to the kernel in
 * between, and every page faults again. */
static void configure_malloc() {
#ifdef __GLIBC__
  (void)mallopt(M_MMAP_THRESHOLD, 32 << 20); /* glibc's maximum */
  (void)mallopt(M_TRIM_THRESHOLD, 1 << 30);
#endif
}

constexpr int STACK_RESERVE_SIZE = 2 << 20;
constexpr int STACK_PAGE_SIZE = 4096;

[[gnu::noinline]] static void touch_stack() {
  volatile char buffer[STACK_RESERVE_SIZE];
  for (size_t end = sizeof buffer; end > 0; end -= STACK_PAGE_SIZE)
    buffer[end - 1] = 0;
}

/* Failing to grow the stack is a crash, so its address space is reserved before the heap can exhaust it.
 * Lua's limit of 200 nested C calls needs less than STACK_RESERVE_SIZE. */
static bool reserve_stack() {
  if (get_resource_limit(RLIMIT_AS) == RLIM_INFINITY ||
      get_resource_limit(RLIMIT_STACK) / 2 < STACK_RESERVE_SIZE)
    return true;
  if (!address_space_can_map(STACK_RESERVE_SIZE))
    return false;
  touch_stack();
  return true;
}

bool process_prepare() {
  unpin_process();
  configure_malloc();
  /* A write beyond the file size limit then fails with an error instead of a signal. */
  (void)signal(SIGXFSZ, SIG_IGN);
  return reserve_stack();
}

void process_restart_with_variable(char *const argv[], const char *name, const char *value) {
  if (setenv(name, value, 1) == 0)
    (void)execv("/proc/self/exe", argv);
}

constexpr int TERMINATION_TIMEOUT_SECONDS = 30;

/* Global because a signal handler has no argument. */
static void (*volatile interrupt_handler)(int signal_number);
static volatile sig_atomic_t is_terminating;
static timer_t kill_timer;
static bool has_kill_timer;

static void on_termination_signal(int signal_number) {
  if (is_terminating)
    return;
  is_terminating = 1;
  if (has_kill_timer)
    (void)timer_settime(kill_timer, 0, &(struct itimerspec){.it_value.tv_sec = TERMINATION_TIMEOUT_SECONDS},
                        nullptr);
  interrupt_handler(signal_number);
}

static void set_signal_action(int signal_number, void (*handler)(int), int flags) {
  struct sigaction action = {.sa_flags = flags}, previous;
  action.sa_handler = handler;
  sigfillset(&action.sa_mask);
  if (sigaction(signal_number, nullptr, &previous) == 0 && previous.sa_handler != SIG_IGN)
    (void)sigaction(signal_number, &action, nullptr);
}

void process_set_interrupt_handler(void (*handler)(int signal_number)) {
  struct sigevent kill_event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
  has_kill_timer = has_kill_timer || timer_create(CLOCK_MONOTONIC, &kill_event, &kill_timer) == 0;
  if (handler)
    interrupt_handler = handler;
  set_signal_action(SIGINT, handler ? handler : SIG_DFL, (int)SA_RESETHAND);
  set_signal_action(SIGTERM, handler ? on_termination_signal : SIG_DFL, 0);
  set_signal_action(SIGHUP, handler ? on_termination_signal : SIG_DFL, 0);
}

/* Global because a signal handler has no argument. */
static const char *volatile watchdog_message;

static void on_watchdog_timeout([[maybe_unused]] int signal_number) {
  [[maybe_unused]] ssize_t written = write(STDERR_FILENO, watchdog_message, strlen(watchdog_message));
  _exit(EXIT_FAILURE);
}

void process_set_watchdog(watchdog_clock clock_type, long long microseconds, const char *message) {
  watchdog_message = message;
  (void)signal(clock_type == WATCHDOG_CPU_TIME ? SIGPROF : SIGALRM, on_watchdog_timeout);
  struct itimerval timer = {.it_value = {microseconds / 1'000'000, microseconds % 1'000'000}};
  (void)setitimer(clock_type == WATCHDOG_CPU_TIME ? ITIMER_PROF : ITIMER_REAL, &timer, nullptr);
}

/* Returns the number at the start of the file, or 0. */
static uint64_t read_number(const char *path) {
  char line[32] = "";
  FILE *file = fopen(path, "r");
  if (!file)
    return 0;
  uint64_t number = fgets(line, sizeof line, file) ? strtoull(line, nullptr, 10) : 0;
  (void)fclose(file);
  return number;
}

size_t process_get_memory_size() {
  long page_count = sysconf(_SC_PHYS_PAGES), page_size = sysconf(_SC_PAGESIZE);
  if (page_count <= 0 || page_size <= 0)
    return 0;
  uint64_t bytes = (uint64_t)page_count * (uint64_t)page_size;
  uint64_t cgroup_limit = read_number("/sys/fs/cgroup/memory.max");
  if (cgroup_limit != 0 && cgroup_limit < bytes)
    bytes = cgroup_limit;
  return bytes < SIZE_MAX ? (size_t)bytes : 0;
}
