/* A Lua state with shears loaded, under deterministic memory and step limits. See also harness.lua. */
#pragma once

#include <lauxlib.h>

/* Call from the project root. `line_hook`, if not nullptr, is called for each Lua line that an input runs.
 * The state is closed at exit, so that a leak checker reports only real leaks. */
lua_State *harness_open(const char *parser, lua_Hook line_hook);

/* Calls the function `name` of harness.lua with the arguments on top of the stack. Aborts on error. */
void harness_call(lua_State *L, const char *name, int argument_count, int result_count);
