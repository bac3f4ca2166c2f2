/* Settings of the whole process. The command calls these; the library must not. */
#pragma once

#include <stddef.h>

#define BLAS_THREADS_VARIABLE "OPENBLAS_NUM_THREADS"

/* Sets up the processor affinity, malloc, signals and the stack. Call it first in `main`. False if the limit
 * on address space is too low for the stack. */
[[nodiscard]] bool process_prepare();

/* Starts this program again with `argv` and one more environment variable. Returns only on failure. */
void process_restart_with_variable(char *const argv[], const char *name, const char *value);

/* Returns the physical memory, or the cgroup's limit if that is lower, in bytes; 0 if unknown. */
size_t process_get_memory_size();

/* Sets the handler of SIGINT, SIGTERM and SIGHUP, or their default action if `handler` is nullptr. It is
 * called once: a second SIGINT kills the process. SIGTERM and SIGHUP are often delivered twice, so repeats
 * are ignored, and the process is killed 30 s after the first. A signal that is ignored, as in a shell's
 * background job or under nohup, stays ignored. */
void process_set_interrupt_handler(void (*handler)(int signal_number));

typedef enum watchdog_clock { WATCHDOG_WALL_TIME, WATCHDOG_CPU_TIME } watchdog_clock;

/* After `microseconds` on `clock_type`, writes `message` to standard error and exits with a failure status,
 * regardless of the running code. 0 cancels the watchdog. `message` must stay valid until then. */
void process_set_watchdog(watchdog_clock clock_type, long long microseconds, const char *message);
