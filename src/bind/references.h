/* Reference tables make the pointers in a C struct visible to Lua's collector.
 *
 * A module or a slot lives inside its userdata, and points to structs inside other userdata. Its first user
 * value is a reference table, which maps each such address to that userdata. The table keeps the target
 * alive, lets cycles be collected, and converts a pointer back to its Lua value. It has no names and no
 * order, and Lua code never sees it. */
#pragma once

#include <lua.h>

constexpr int USER_VALUE_REFERENCES = 1;

/* Pops the userdata that `address` belongs to, and counts one more reference to it in the table at
 * `table_index`. It may raise, so call it before storing the pointer. */
void references_add(lua_State *L, int table_index, const void *address);

/* Undoes one references_add, and never raises. Does nothing for null. */
void references_remove(lua_State *L, int table_index, const void *address);

/* Pushes the userdata for a pointer of the userdata at `owner_index`, or nil for null. Never allocates. */
void references_push(lua_State *L, int owner_index, const void *address);
