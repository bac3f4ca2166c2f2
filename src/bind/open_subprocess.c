/* Child processes and temporary directories, as values for `<close>` variables. */
#include "bind/files.h"
#include "os/subprocess.h"

#define SUPERVISOR_TYPE "shears.Supervisor"

constexpr int WAIT_MILLISECONDS = 20;

static int close_supervisor(lua_State *L) {
  supervisor_close(luaL_checkudata(L, 1, SUPERVISOR_TYPE));
  return 0;
}

static supervisor *push_supervisor(lua_State *L) {
  if (bind_get_context(L)->sandboxed)
    bind_fail(L, "the sandbox starts no processes");
  return bind_new_userdata(L, SUPERVISOR_TYPE, sizeof(supervisor), 0);
}

/* core.create_temporary_directory() -> a guard that removes it with its content, and its path */
static int create_temporary_directory(lua_State *L) {
  char path[PATH_BUFFER_SIZE];
  bind_check(L, supervisor_create_directory(bind_get_context(L), path, push_supervisor(L)), nullptr);
  lua_pushstring(L, path);
  return 2;
}

/* core.start_command(program, arguments...) -> a guard that kills the command and its descendants */
static int start_command(lua_State *L) {
  int count = lua_gettop(L);
  luaL_checkstring(L, 1);
  char **argv = (char **)lua_newuserdatauv(L, ((size_t)count + 1) * sizeof *argv, 0);
  for (int i = 0; i < count; i++)
    argv[i] = (char *)luaL_checkstring(L, i + 1);
  argv[count] = nullptr;
  bind_check(L, supervisor_start_command(bind_get_context(L), argv, push_supervisor(L)), nullptr);
  return 1;
}

/* core.poll_command(guard) -> the exit status; nil if it is still running; or nil and the reason that it
 * cannot run. Blocks only briefly, so that an interrupt can be raised between calls. */
static int poll_command(lua_State *L) {
  const supervisor *owner = luaL_checkudata(L, 1, SUPERVISOR_TYPE);
  luaL_argexpected(L, owner->process_id != 0, 1, "running command");
  context *ctx = bind_get_context(L);
  int exit_status;
  bool is_failed = supervisor_wait(ctx, owner, WAIT_MILLISECONDS, &exit_status) != SHEARS_OK;
  if (is_failed || exit_status < 0)
    lua_pushnil(L);
  else
    lua_pushinteger(L, exit_status);
  lua_pushstring(L, is_failed ? ctx->error.message : nullptr);
  return 2;
}

/* core.is_executable(path) */
static int is_executable(lua_State *L) {
  lua_pushboolean(L, path_is_executable(bind_check_path(L, 1, false)));
  return 1;
}

void bind_open_subprocess(lua_State *L) {
  bind_define_closable(L, SUPERVISOR_TYPE, close_supervisor, nullptr);
  static const luaL_Reg functions[] = {
      {"create_temporary_directory", create_temporary_directory},
      {"start_command", start_command},
      {"poll_command", poll_command},
      {"is_executable", is_executable},
      {},
  };
  luaL_setfuncs(L, functions, 0);
}
