/* Reserves, under a limit that leaves no other memory. */
#include "bind/heap.h"
#include "check.h"

constexpr int RESERVE_SIZE = 1 << 16;
constexpr int BLOCK_COUNT = 40;
constexpr int MAX_BLOCK_SIZE = 500;

static void test_reserve_allocates_only_while_open_and_is_freed_with_last_block() {
  heap h = {};
  shears_allocator allocator = heap_get_allocator(&h);
  reserve *r = heap_reserve(&h, RESERVE_SIZE);
  h.limit = h.used;
  CHECK(r && !heap_reserve(&h, 1) && !allocator.allocate(&h, 1));
  heap_open_reserve(r);
  void *block = allocator.allocate(&h, 100);
  CHECK(block && !allocator.allocate(&h, RESERVE_SIZE));
  heap_close_reserve(&h, r);
  CHECK(h.used >= RESERVE_SIZE && !allocator.allocate(&h, 1));
  allocator.release(&h, block, 100);
  CHECK_EQUAL(h.used, 0);
}

static void test_reserve_blocks_do_not_overlap_and_are_reused() {
  heap h = {};
  shears_allocator allocator = heap_get_allocator(&h);
  reserve *r = heap_reserve(&h, RESERVE_SIZE);
  h.limit = h.used;
  heap_open_reserve(r);
  unsigned char *blocks[BLOCK_COUNT] = {};
  size_t sizes[BLOCK_COUNT] = {};
  random_state random;
  random_seed(&random, 1);
  for (int step = 0; step < 20000; step++) {
    size_t i = random_below(&random, BLOCK_COUNT);
    for (size_t byte = 0; byte < sizes[i]; byte++)
      CHECK_EQUAL(blocks[i][byte], i);
    if (blocks[i])
      allocator.release(&h, blocks[i], sizes[i]);
    sizes[i] = 1 + random_below(&random, MAX_BLOCK_SIZE);
    blocks[i] = allocator.allocate(&h, sizes[i]);
    CHECK(blocks[i] && (uintptr_t)blocks[i] % alignof(max_align_t) == 0);
    memset(blocks[i], (int)i, sizes[i]);
  }
  for (size_t i = 0; i < BLOCK_COUNT; i++)
    allocator.release(&h, blocks[i], sizes[i]);
  void *largest_block = allocator.allocate(&h, RESERVE_SIZE - 64);
  CHECK(largest_block != nullptr);
  allocator.release(&h, largest_block, RESERVE_SIZE - 64);
  heap_close_reserve(&h, r);
  CHECK_EQUAL(h.used, 0);
}

int main() {
  RUN(test_reserve_allocates_only_while_open_and_is_freed_with_last_block);
  RUN(test_reserve_blocks_do_not_overlap_and_are_reused);
  return 0;
}
