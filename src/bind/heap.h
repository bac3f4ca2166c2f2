/* The memory of a Lua state that shears created: one allocator and one limit for Lua and tensors, and
 * reserves, which let an update complete after memory runs out. */
#pragma once

#include <lua.h>
#include <shears/common.h>

/* Allocates a zeroed block from the host, aligned for any type and not counted against any limit. */
void *host_allocate(const shears_allocator *allocator, size_t size);
void host_release(const shears_allocator *allocator, void *block, size_t size);

typedef struct reserve reserve;

/* The most severe cause for which an allocation was refused. */
typedef enum heap_failure { HEAP_NO_FAILURE, HEAP_ALLOCATOR_FAILED, HEAP_LIMIT_HIT } heap_failure;

/* A zeroed heap uses malloc with no limit. It must not move while its Lua state exists. */
typedef struct heap {
  shears_allocator allocator;
  size_t limit; /* in bytes; 0 for none */
  size_t used, peak;
  heap_failure failure; /* since its user last reset it */
  lua_State *lua;
  reserve *reserves;
  reserve *finalizer_reserve;
  const void *failed_block; /* the last block that could not be resized */
  int failed_resize_count;  /* its consecutive failures */

  /* Optional. Called before each large allocation, which fails if it returns false. */
  bool (*allows_large_block)(void *user);
  void *user;
} heap;

/* Creates the heap's Lua state, or returns nullptr. */
lua_State *heap_open_lua(heap *h);

/* Does nothing if the heap has no Lua state. */
void heap_close_lua(heap *h);

/* Returns an allocator on this heap, for a context. */
shears_allocator heap_get_allocator(heap *h);

/* Returns nullptr for a Lua state that the host created. */
heap *heap_find(lua_State *L);

/* Preallocates `size` bytes, or returns nullptr. An open reserve serves the allocations that fail because of
 * the limit or the allocator. */
reserve *heap_reserve(heap *h, size_t size);
void heap_open_reserve(reserve *r);
bool heap_has_open_reserve(const heap *h);

/* The reserve is freed when the last block allocated from it is released. */
void heap_close_reserve(heap *h, reserve *r);
