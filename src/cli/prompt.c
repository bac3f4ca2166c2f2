/* Line input for `shears repl`, with editing and history if standard input is a terminal. */
#include <lauxlib.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/interpreter.h"
#include "cli/native.h"
#include "os/terminal.h"

static bool read_plain_line(lua_State *L) {
  luaL_Buffer line;
  luaL_buffinit(L, &line);
  int c = getchar();
  for (; c != EOF && c != '\n'; c = getchar())
    luaL_addchar(&line, (char)c);
  luaL_pushresult(&line);
  clearerr(stdin);
  return c != EOF || lua_rawlen(L, -1) != 0;
}

#ifdef SHEARS_HAVE_LIBEDIT
#include <editline/readline.h>

constexpr int MAX_HISTORY_LINES = 1000;

static bool read_from_terminal(lua_State *L, const char *prompt, const char *history_path) {
  static bool is_initialized;
  if (!is_initialized) {
    (void)setlocale(LC_CTYPE, "");
    using_history();
    stifle_history(MAX_HISTORY_LINES);
    if (history_path)
      (void)read_history(history_path);
    is_initialized = true;
  }
  char *line = readline(prompt);
  if (line && line[0]) {
    add_history(line);
    if (history_path)
      (void)write_history(history_path);
  }
  lua_pushstring(L, line);
  free(line);
  return !lua_isnil(L, -1);
}
#else
static bool read_from_terminal(lua_State *L, const char *prompt, [[maybe_unused]] const char *history_path) {
  (void)fputs(prompt, stdout);
  (void)fflush(stdout);
  return read_plain_line(L);
}
#endif

int native_read_line(lua_State *L) {
  const char *prompt = luaL_checkstring(L, 1), *history_path = luaL_optstring(L, 2, nullptr);
  (void)fflush(stdout);
  if (!terminal_is_stdin())
    return (interpreter_get_signal() == 0 || interpreter_clear_interrupt()) && read_plain_line(L);
  while (interpreter_clear_interrupt()) {
    bool has_line = read_from_terminal(L, prompt, history_path),
         is_interrupted = interpreter_get_signal() != 0;
    if (!interpreter_clear_interrupt())
      break;
    if (!has_line)
      (void)putchar('\n');
    if (has_line || !is_interrupted)
      return has_line;
  }
  return 0;
}
