#include "cli/interpreter.h"

#include <lauxlib.h>
#include <lualib.h>
#include <stdlib.h>
#include <string.h>

#include "bind/bind.h"
#include "bind/heap.h"
#include "bind/library.h"
#include "cli/native.h"
#include "os/process.h"
#include "os/terminal.h"

/* ---- Ctrl-C and termination signals ---- */

/* Global because a signal handler has no argument. */
static lua_State *main_thread;
static binding *main_binding;
static volatile sig_atomic_t is_interrupted, termination_signal;

static void raise_interruption(lua_State *L, [[maybe_unused]] lua_Debug *event) {
  lua_sethook(L, nullptr, 0, 0);
  lua_pushliteral(L, "interrupted");
  lua_error(L);
}

/* The script raises the error at its next instruction outside a coroutine, or polls for it if it defers
 * interrupts. */
static void on_interrupt(int signal_number) {
  if (signal_number == SIGINT)
    is_interrupted = 1;
  else
    termination_signal = signal_number;
  if (main_binding->defers_interrupts)
    main_binding->has_interrupt = 1;
  else
    lua_sethook(main_thread, raise_interruption, LUA_MASKCOUNT, 1);
}

int interpreter_get_signal() {
  return termination_signal ? termination_signal : is_interrupted ? SIGINT : 0;
}

bool interpreter_clear_interrupt() {
  is_interrupted = 0;
  lua_sethook(main_thread, nullptr, 0, 0);
  process_set_interrupt_handler(on_interrupt);
  return termination_signal == 0;
}

/* ---- Running ---- */

typedef struct warning_state {
  bool is_muted;
  bool is_continuing;
} warning_state;

/* As in the standalone interpreter, warn("@off") and warn("@on") disable and enable warnings. */
static void print_warning(void *user, const char *fragment, int is_continued) {
  warning_state *state = user;
  bool is_first = !state->is_continuing;
  state->is_continuing = is_continued;
  if (is_first && !is_continued && fragment[0] == '@') {
    if (strcmp(fragment, "@off") == 0 || strcmp(fragment, "@on") == 0)
      state->is_muted = strcmp(fragment, "@off") == 0;
  } else if (!state->is_muted) {
    const char *erase_progress = is_first && terminal_is_stderr() ? "\r\033[K" : "";
    (void)fprintf(stderr, "%s%s%s%s", erase_progress, is_first ? "warning: " : "", fragment,
                  is_continued ? "" : "\n");
  }
}

/* Takes argc and argv, and returns the exit status. */
static int call_main(lua_State *L) {
  int argc = (int)lua_tointeger(L, 1);
  char **argv = (char **)lua_touserdata(L, 2);
  luaL_openlibs(L);
  library_preload(L);
  luaL_requiref(L, "shears.cli.native", native_open, 0);
  main_binding = bind_get_state(L);
  main_binding->ctx.allocator = heap_get_allocator(heap_find(L));
  main_binding->ctx.memory_limit = heap_find(L)->limit; /* so that error messages can state it */

  library_require(L, "shears.cli");
  lua_getfield(L, -1, "main");
  luaL_checkstack(L, argc, "too many arguments");
  for (int i = 0; i < argc; i++)
    lua_pushstring(L, argv[i]);
  process_set_interrupt_handler(on_interrupt);
  lua_call(L, argc, 1);
  return 1;
}

static int print_error(const char *message) {
  (void)fprintf(stderr, "shears: %s\n", message);
  return EXIT_FAILURE;
}

int interpreter_run(int argc, char *argv[], size_t memory_limit) {
  heap memory = {.limit = memory_limit};
  lua_State *L = main_thread = heap_open_lua(&memory);
  if (!L)
    return print_error("out of memory: cannot create the Lua state");
  warning_state warnings = {};
  lua_setwarnf(L, print_warning, &warnings);
  lua_pushcfunction(L, call_main);
  lua_pushinteger(L, argc);
  lua_pushlightuserdata(L, (void *)argv);
  int exit_status = lua_pcall(L, 2, 1, 0) == LUA_OK
                        ? (int)lua_tointeger(L, -1)
                        : print_error(lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "unknown error");
  process_set_interrupt_handler(nullptr);
  heap_close_lua(&memory);
  return exit_status;
}
