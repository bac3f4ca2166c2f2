/* The functions of a shears_allocator that fails exactly once. */
#pragma once

#include <stdlib.h>

/* `user` points to the number of allocations that succeed first, as an int; -1 for no failure. */
static inline void *allocate_or_fail(void *user, size_t size) {
  int *remaining_count = user;
  return (*remaining_count)-- == 0 ? nullptr : malloc(size);
}

static inline void free_block([[maybe_unused]] void *user, void *block, [[maybe_unused]] size_t size) {
  free(block);
}
