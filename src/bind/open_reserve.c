/* Almost every Lua operation allocates, so an update could run out of memory while it commits its result. It
 * therefore preallocates a reserve:
 *
 *   local _ <close> = core.reserve_memory(#slots):open()  -- may raise; the code after it has enough memory
 *
 * An update that may be rolled back opens its reserve only when the rollback starts. In a Lua state that the
 * host created, a reserve is a block from the host's allocator, and opening it frees that block. */
#include "bind/bind.h"
#include "bind/heap.h"

static const char type_name[] = "shears.Reserve";

/* 1/HEAP_DIVISOR of Lua's heap is added for the library's weak tables, which may double in size. */
constexpr int MIN_BYTES = 32 << 10;
constexpr int BYTES_PER_SLOT = 2 << 10;
constexpr int HEAP_DIVISOR = 16;

typedef struct reserve_handle {
  reserve *heap_reserve;
  void *host_block;
  size_t size;
  bool is_open; /* only in a host's state */
} reserve_handle;

static void *resize_host_block(lua_State *L, void *block, size_t old_size, size_t new_size) {
  void *user = nullptr;
  lua_Alloc resize = lua_getallocf(L, &user);
  return resize(user, block, old_size, new_size);
}

static void release_host_block(lua_State *L, reserve_handle *handle) {
  if (handle->host_block)
    (void)resize_host_block(L, handle->host_block, handle->size, 0);
  handle->host_block = nullptr;
}

/* A nested update may use the outer update's reserve. In a host's state it always does, since its own block
 * would take the memory that the outer one has freed. */
static bool try_reserve(lua_State *L, reserve_handle *handle) {
  heap *h = heap_find(L);
  if (h) {
    handle->heap_reserve = heap_reserve(h, handle->size);
    return handle->heap_reserve || heap_has_open_reserve(h);
  }
  if (bind_get_state(L)->open_reserve_count != 0)
    return true;
  handle->host_block = resize_host_block(L, nullptr, 0, handle->size);
  return handle->host_block != nullptr;
}

/* core.reserve_memory(slot_count = 1, bytes = 0) -> a reserve for updating the slots, plus `bytes` for
 * tensors */
static int new_reserve(lua_State *L) {
  double slot_count = luaL_optnumber(L, 1, 1), bytes = luaL_optnumber(L, 2, 0);
  double size =
      MIN_BYTES + slot_count * BYTES_PER_SLOT + bytes + lua_gc(L, LUA_GCCOUNT) * 1024.0 / HEAP_DIVISOR;
  luaL_argcheck(L, slot_count >= 0 && bytes >= 0 && size < (double)PTRDIFF_MAX, 1, "not a size");
  reserve_handle *handle = bind_new_userdata(L, type_name, sizeof *handle, 0);
  handle->size = (size_t)size;
  if (try_reserve(L, handle))
    return 1;
  lua_gc(L, LUA_GCCOLLECT);
  if (!try_reserve(L, handle))
    bind_fail(L, "out of memory: cannot reserve %zu bytes for an update", handle->size);
  return 1;
}

/* reserve:open() -> reserve */
static int open_reserve(lua_State *L) {
  reserve_handle *handle = luaL_checkudata(L, 1, type_name);
  if (handle->heap_reserve)
    heap_open_reserve(handle->heap_reserve);
  if (handle->host_block) {
    release_host_block(L, handle);
    handle->is_open = true;
    bind_get_state(L)->open_reserve_count++;
  }
  lua_settop(L, 1);
  return 1;
}

static int close_reserve(lua_State *L) {
  reserve_handle *handle = luaL_checkudata(L, 1, type_name);
  if (handle->heap_reserve)
    heap_close_reserve(heap_find(L), handle->heap_reserve);
  release_host_block(L, handle);
  bind_get_state(L)->open_reserve_count -= handle->is_open;
  *handle = (reserve_handle){};
  return 0;
}

void bind_open_reserve(lua_State *L) {
  luaL_setfuncs(L, (const luaL_Reg[]){{"reserve_memory", new_reserve}, {}}, 0);
  bind_define_closable(L, type_name, close_reserve, (const luaL_Reg[]){{"open", open_reserve}, {}});
}
