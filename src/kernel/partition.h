/* A large kernel runs as several partitions, which write disjoint outputs and may run concurrently. The
 * result is bit-identical for any number of partitions. */
#pragma once

#include "base/context.h"

/* Scratch arrays are padded to whole cache lines. */
constexpr int CACHE_LINE_FLOATS = MEMORY_ALIGNMENT / sizeof(float);

static inline size_t size_min(size_t a, size_t b) {
  return a < b ? a : b;
}

static inline size_t size_max(size_t a, size_t b) {
  return a > b ? a : b;
}

static inline size_t divide_up(size_t count, size_t divisor) {
  return (count + divisor - 1) / divisor;
}

static inline size_t round_up(size_t count, size_t granule) {
  return divide_up(count, granule) * granule;
}

/* Partition `index` of `count`. Zero-initialized, it covers all of the work. */
typedef struct partition {
  size_t index;
  size_t count;
} partition;

typedef struct index_range {
  size_t first;
  size_t end;
} index_range;

/* Returns the partition's range within `units` units of work. It may be empty. */
static inline index_range get_partition_range(partition part, size_t units) {
  if (part.count <= 1)
    return (index_range){0, units};
  return (index_range){(size_t)((uint64_t)units * part.index / part.count),
                       (size_t)((uint64_t)units * (part.index + 1) / part.count)};
}
