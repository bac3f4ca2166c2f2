/* The clocks for timings, time slices and timeouts. */
#pragma once

#include <stdint.h>

/* The time since an unspecified epoch. */
int64_t clock_get_nanoseconds();

/* The processor time of the calling thread. Reading it is a system call. */
int64_t clock_get_thread_nanoseconds();
