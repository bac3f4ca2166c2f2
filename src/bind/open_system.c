/* The clock, the terminal, interrupts, checksums and build information. */
#include "base/checksum.h"
#include "bind/bind.h"
#include "bind/embedded.h"
#include "op/blas.h"
#include "os/clock.h"
#include "os/terminal.h"

constexpr int DEFAULT_COLUMNS = 80;

/* core.read_clock() -> seconds since an unspecified epoch */
static int read_clock(lua_State *L) {
  lua_pushnumber(L, (lua_Number)clock_get_nanoseconds() * 1e-9);
  return 1;
}

/* core.compute_checksum(bytes) -> their CRC-32 */
static int compute_checksum(lua_State *L) {
  size_t size = 0;
  const char *bytes = luaL_checklstring(L, 1, &size);
  lua_pushinteger(L, checksum_crc32(bytes, size));
  return 1;
}

/* core.get_terminal_width() -> the column count of standard error, or nil if it is not a terminal */
static int get_terminal_width(lua_State *L) {
  int column_count = terminal_get_column_count();
  if (terminal_is_stderr())
    lua_pushinteger(L, column_count != 0 ? column_count : DEFAULT_COLUMNS);
  else
    lua_pushnil(L);
  return 1;
}

/* core.defer_interrupts(enabled) -> the previous setting */
static int defer_interrupts(lua_State *L) {
  binding *state = bind_get_state(L);
  bool was_deferring = state->defers_interrupts;
  state->defers_interrupts = lua_toboolean(L, 1);
  lua_pushboolean(L, was_deferring);
  return 1;
}

/* core.consume_interrupt() -> whether a deferred interrupt has arrived since the last call */
static int consume_interrupt(lua_State *L) {
  binding *state = bind_get_state(L);
  bool interrupted = state->has_interrupt;
  if (interrupted)
    state->has_interrupt = 0;
  lua_pushboolean(L, interrupted);
  return 1;
}

/* core.get_bundled_recipes() -> a table from name to source text */
static int get_bundled_recipes(lua_State *L) {
  lua_newtable(L);
  for (const embedded_file *recipe = embedded_recipes; recipe->name; recipe++) {
    lua_pushlstring(L, recipe->text, recipe->size);
    lua_setfield(L, -2, recipe->name);
  }
  return 1;
}

/* core.get_versions() -> {shears, lua, instruction_set, blas, blas_core, blas_threads} */
static int get_versions(lua_State *L) {
  lua_newtable(L);
  bind_set_text(L, "shears", SHEARS_VERSION);
  bind_set_text(L, "lua", LUA_RELEASE);
  bind_set_text(L, "instruction_set", isa_get_name(bind_get_context(L)->isa));
  bind_set_text(L, "blas", blas_get_configuration());
  bind_set_text(L, "blas_core", blas_get_core_name());
  bind_set_integer(L, "blas_threads", blas_get_thread_count());
  return 1;
}

void bind_open_system(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"read_clock", read_clock},
      {"compute_checksum", compute_checksum},
      {"get_terminal_width", get_terminal_width},
      {"defer_interrupts", defer_interrupts},
      {"consume_interrupt", consume_interrupt},
      {"get_bundled_recipes", get_bundled_recipes},
      {"get_versions", get_versions},
      {},
  };
  luaL_setfuncs(L, functions, 0);
}
