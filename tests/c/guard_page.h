/* Memory that ends at an inaccessible page, to detect overruns in vector code that sanitizers miss. */
#pragma once

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

constexpr int GUARDED_BYTES = 8 << 20;

/* Mapped on first use, and never unmapped. */
typedef struct guarded_region {
  char *end;
} guarded_region;

/* Returns the last `bytes` before the guard page, filled with NaNs. Invalidates the previous block. */
static inline void *guarded_allocate(guarded_region *region, size_t bytes) {
  if (!region->end) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    int descriptor = open("/dev/zero", O_RDWR);
    if (descriptor < 0)
      abort();
    char *start = mmap(nullptr, GUARDED_BYTES + page, PROT_READ | PROT_WRITE, MAP_PRIVATE, descriptor, 0);
    CHECK(close(descriptor) == 0 && start != MAP_FAILED);
    region->end = start + GUARDED_BYTES;
    CHECK(mprotect(region->end, page, PROT_NONE) == 0);
  }
  CHECK(bytes <= GUARDED_BYTES);
  return memset(region->end - bytes, 0xFF, bytes);
}

/* Returns `count` runs of `length` standard normal values, `stride` apart, with NaNs between them. */
static inline float *guarded_fill_normal(guarded_region *region, random_state *random, size_t count,
                                         size_t length, size_t stride) {
  float *values = guarded_allocate(region, ((count - 1) * stride + length) * sizeof(float));
  for (size_t run = 0; run < count; run++) {
    for (size_t i = 0; i < length; i++)
      values[run * stride + i] = random_normal(random);
  }
  return values;
}
