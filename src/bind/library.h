/* Makes shears available in a Lua state. */
#pragma once

#include <lua.h>
#include <shears/engine.h>

#if LUA_VERSION_NUM != 504
#error "shears needs Lua 5.4"
#endif

/* Opens "shears.core", and puts "shears" and its submodules in `package.preload`. Each is compiled when it is
 * first required, under a chunk name such as "@[shears]/nn/init.lua". May raise. */
void library_preload(lua_State *L);

/* Pushes the result of `require(name)`. May raise. */
void library_require(lua_State *L, const char *name);
