/* Updates in a Lua state of the host, whose allocator has a limit. */
#include <lauxlib.h>
#include <lualib.h>
#include <shears/engine.h>

#include "check.h"

static size_t used_bytes, limit = SIZE_MAX;

static void *resize([[maybe_unused]] void *user, void *block, size_t old_size, size_t new_size) {
  size_t new_used = used_bytes - (block ? old_size : 0) + new_size;
  if (new_used > used_bytes && new_used > limit)
    return nullptr;
  used_bytes = new_used;
  if (new_size != 0)
    return realloc(block, new_size);
  free(block);
  return nullptr;
}

static void run_script(lua_State *L, const char *source) {
  CHECK_THAT(luaL_dostring(L, source) == LUA_OK, "%s", lua_tostring(L, -1));
}

static void test_update_is_all_or_nothing_at_every_limit() {
  lua_State *L = lua_newstate(resize, nullptr);
  luaL_openlibs(L);
  luaL_requiref(L, "sh", luaopen_shears, 1);
  run_script(L, "function prepare() model = sh.nn.Sequential{} "
                "  for i = 1, 24 do model:append(sh.nn.Linear(2, 2)) end "
                "  pairs_to_prune = {} for i = 1, 24 do pairs_to_prune[i] = {model[i], 'weight'} end "
                "  collectgarbage() collectgarbage() end "
                "function update() sh.prune.global_unstructured(pairs_to_prune, "
                "  {pruning_method = sh.prune.L1Unstructured, amount = 0.5}) end "
                "prepare() update()");
  int status = LUA_ERRMEM, failure_count = 0;
  for (size_t headroom = 0; status != LUA_OK; headroom += 1000) {
    run_script(L, "prepare()");
    lua_getglobal(L, "update");
    limit = used_bytes + headroom;
    status = lua_pcall(L, 0, 0, 0);
    limit = SIZE_MAX;
    failure_count += status != LUA_OK;
    lua_settop(L, 0);
    run_script(L, status == LUA_OK ? "assert(sh.sparsity(model) == 0.5)" : "assert(sh.sparsity(model) == 0)");
  }
  CHECK(failure_count > 10);
  lua_close(L);
  CHECK_EQUAL(used_bytes, 0);
}

static void test_rollback_has_memory_after_exhaustion() {
  lua_State *L = lua_newstate(resize, nullptr);
  luaL_openlibs(L);
  luaL_requiref(L, "sh", luaopen_shears, 1);
  run_script(L, "scope_guard = require 'shears.base.scope_guard' collectgarbage()");
  limit = used_bytes + (1 << 20);
  run_script(L, "local list, text "
                "local function restore() text = ('x'):rep(8000) end "
                "assert(not pcall(function() "
                "  local _ <close> = scope_guard.new(restore) while true do list = {list} end end)) "
                "list = nil assert(text)");
  limit = SIZE_MAX;
  lua_close(L);
}

int main() {
  RUN(test_rollback_has_memory_after_exhaustion);
  RUN(test_update_is_all_or_nothing_at_every_limit);
  return 0;
}
