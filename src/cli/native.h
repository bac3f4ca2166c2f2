/* The module `shears.cli.native`: C functions that only the command provides. */
#pragma once

#include <lua.h>

int native_open(lua_State *L);

/* read_line(prompt, history file or nil) -> a line, or nil at the end of the input */
int native_read_line(lua_State *L);
