#include "bind/heap.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

constexpr int ALIGNMENT = alignof(max_align_t);
constexpr int LARGE_BLOCK_SIZE = 1 << 20;
constexpr int FINALIZER_RESERVE_SIZE = 64 << 10;
constexpr int MAX_FAILED_RESIZES = 32;

/* ---- The host's allocator ---- */

static bool is_custom(const shears_allocator *allocator) {
  return allocator->allocate && allocator->release;
}

/* The byte before the aligned block stores its offset from the allocation. */
static void *allocate_aligned(const shears_allocator *allocator, size_t size) {
  if (!is_custom(allocator))
    return malloc(size);
  unsigned char *start =
      size < PTRDIFF_MAX ? allocator->allocate(allocator->user, size + ALIGNMENT) : nullptr;
  if (!start)
    return nullptr;
  size_t offset = ALIGNMENT - (uintptr_t)start % ALIGNMENT;
  start[offset - 1] = (unsigned char)offset;
  return start + offset;
}

void *host_allocate(const shears_allocator *allocator, size_t size) {
  void *block = allocate_aligned(allocator, size);
  return block ? memset(block, 0, size) : nullptr;
}

void host_release(const shears_allocator *allocator, void *block, size_t size) {
  unsigned char *bytes = block;
  if (!is_custom(allocator))
    free(block);
  else if (block)
    allocator->release(allocator->user, bytes - bytes[-1], size + ALIGNMENT);
}

/* ---- The limit ---- */

static bool can_grow(heap *h, size_t growth) {
  if (h->limit != 0 && (growth > h->limit || h->used > h->limit - growth)) {
    h->failure = HEAP_LIMIT_HIT;
    return false;
  }
  return growth < LARGE_BLOCK_SIZE || !h->allows_large_block || h->allows_large_block(h->user);
}

static void *update_usage(heap *h, void *block, size_t old_size, size_t new_size) {
  if (block)
    h->used = h->used - old_size + new_size;
  else if (h->failure == HEAP_NO_FAILURE)
    h->failure = HEAP_ALLOCATOR_FAILED;
  if (h->used > h->peak)
    h->peak = h->used;
  return block;
}

static void *allocate_counted(heap *h, size_t size) {
  return can_grow(h, size) ? update_usage(h, allocate_aligned(&h->allocator, size), 0, size) : nullptr;
}

static void release_counted(heap *h, void *block, size_t size) {
  host_release(&h->allocator, block, size);
  h->used -= size;
}

/* ---- Reserves ---- */

/* The allocation unit of a reserve. The first cell of each run is its header, and the rest is the block. */
typedef struct cell {
  alignas(max_align_t) size_t length;
  bool is_allocated;
} cell;

struct reserve {
  reserve *next;
  enum { RESERVE_PENDING, RESERVE_OPEN, RESERVE_CLOSED } state;
  size_t size; /* of the struct and its cells, in bytes */
  size_t block_count;
  size_t cell_count;
  size_t search_start; /* the run after the most recently allocated one */
  cell cells[];
};

reserve *heap_reserve(heap *h, size_t size) {
  size_t cell_count = size / sizeof(cell) + 1, total_size = sizeof(reserve) + cell_count * sizeof(cell);
  reserve *r = size < PTRDIFF_MAX ? allocate_counted(h, total_size) : nullptr;
  if (!r)
    return nullptr;
  *r = (reserve){.next = h->reserves, .size = total_size, .cell_count = cell_count};
  r->cells[0] = (cell){.length = cell_count};
  h->reserves = r;
  return r;
}

void heap_open_reserve(reserve *r) {
  r->state = RESERVE_OPEN;
}

bool heap_has_open_reserve(const heap *h) {
  const reserve *r = h->reserves;
  while (r && r->state != RESERVE_OPEN)
    r = r->next;
  return r != nullptr;
}

static void release_if_unused(heap *h, reserve *r) {
  if (r->state != RESERVE_CLOSED || r->block_count != 0)
    return;
  reserve **link = &h->reserves;
  while (*link != r)
    link = &(*link)->next;
  *link = r->next;
  release_counted(h, r, r->size);
}

void heap_close_reserve(heap *h, reserve *r) {
  r->state = RESERVE_CLOSED;
  release_if_unused(h, r);
}

/* Allocates the first free run of `length` cells at or after `first`, coalescing adjacent free runs. */
static void *allocate_run(reserve *r, size_t first, size_t length) {
  for (size_t i = first; i < r->cell_count; i += r->cells[i].length) {
    cell *run = &r->cells[i];
    if (run->is_allocated)
      continue;
    while (i + run->length < r->cell_count && !run[run->length].is_allocated)
      run->length += run[run->length].length;
    if (run->length < length)
      continue;
    if (run->length > length)
      run[length] = (cell){.length = run->length - length};
    *run = (cell){.length = length, .is_allocated = true};
    r->block_count++;
    r->search_start = i + length;
    return run + 1;
  }
  r->search_start = 0;
  return nullptr;
}

/* To call a finalizer, Lua may allocate a frame and a larger stack. If that fails it never calls the
 * finalizer, and the object's resources leak. lua_gc returns -1 only inside such a call. */
static bool is_reserve_usable(const heap *h, const reserve *r) {
  return r == h->finalizer_reserve ? h->lua && lua_gc(h->lua, LUA_GCISRUNNING) < 0 : r->state == RESERVE_OPEN;
}

static void *allocate_from_reserves(heap *h, size_t size) {
  size_t length = 2 + (size - 1) / sizeof(cell);
  void *block = nullptr;
  for (reserve *r = h->reserves; r && !block; r = r->next) {
    if (!is_reserve_usable(h, r))
      continue;
    block = allocate_run(r, r->search_start, length);
    if (!block)
      block = allocate_run(r, 0, length);
  }
  return block;
}

static reserve *find_reserve(const heap *h, const void *block) {
  reserve *r = h->reserves;
  while (r && (uintptr_t)block - (uintptr_t)r >= r->size)
    r = r->next;
  return r;
}

/* ---- The allocator functions ---- */

static void *allocate(void *user, size_t size) {
  void *block = allocate_counted(user, size);
  return block ? block : allocate_from_reserves(user, size);
}

static void release(void *user, void *block, size_t size) {
  reserve *r = find_reserve(user, block);
  if (!r) {
    release_counted(user, block, size);
    return;
  }
  ((cell *)block - 1)->is_allocated = false;
  r->block_count--;
  release_if_unused(user, r);
}

/* Only blocks from malloc can be resized in place. */
static void *reallocate(heap *h, void *block, size_t old_size, size_t new_size) {
  if (is_custom(&h->allocator) || find_reserve(h, block))
    return nullptr;
  if (new_size > old_size && !can_grow(h, new_size - old_size))
    return nullptr;
  return update_usage(h, realloc(block, new_size), old_size, new_size);
}

/* If its string table cannot grow, Lua continues, but runs a full collection and retries for every new
 * string, so the script appears to hang. After MAX_FAILED_RESIZES, the string allocation fails too, both
 * before and after Lua's emergency collection, which raises a memory error. */
static bool should_fail_string(heap *h) {
  if (h->failed_resize_count < MAX_FAILED_RESIZES || heap_has_open_reserve(h))
    return false;
  bool is_retry = h->failed_resize_count > MAX_FAILED_RESIZES;
  h->failed_resize_count = is_retry ? 0 : h->failed_resize_count + 1;
  return true;
}

static void record_failed_resize(heap *h, const void *block) {
  if (block != h->failed_block)
    h->failed_resize_count = 0;
  h->failed_block = block;
  h->failed_resize_count += h->failed_resize_count < MAX_FAILED_RESIZES;
}

/* The lua_Alloc function. For a new object, `old_size` is its type. */
static void *resize(void *user, void *block, size_t old_size, size_t new_size) {
  if (!block)
    return new_size == 0 || (old_size == LUA_TSTRING && should_fail_string(user)) ? nullptr
                                                                                  : allocate(user, new_size);
  if (new_size == 0) {
    release(user, block, old_size);
    return nullptr;
  }
  void *new_block = reallocate(user, block, old_size, new_size);
  if (new_block)
    return new_block;
  new_block = allocate(user, new_size);
  if (!new_block) {
    record_failed_resize(user, block);
    return nullptr;
  }
  memcpy(new_block, block, old_size < new_size ? old_size : new_size);
  release(user, block, old_size);
  return new_block;
}

lua_State *heap_open_lua(heap *h) {
  h->finalizer_reserve = heap_reserve(h, FINALIZER_RESERVE_SIZE);
  h->lua = h->finalizer_reserve ? lua_newstate(resize, h) : nullptr;
  if (!h->lua)
    heap_close_lua(h);
  return h->lua;
}

void heap_close_lua(heap *h) {
  if (h->lua)
    lua_close(h->lua);
  if (h->finalizer_reserve)
    heap_close_reserve(h, h->finalizer_reserve);
  h->lua = nullptr;
  h->finalizer_reserve = nullptr;
}

shears_allocator heap_get_allocator(heap *h) {
  return (shears_allocator){allocate, release, h};
}

heap *heap_find(lua_State *L) {
  void *user = nullptr;
  return lua_getallocf(L, &user) == resize ? user : nullptr;
}
