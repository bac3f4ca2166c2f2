/* Shared declarations of the module, slot and flat weight bindings. Stack indices are absolute. */
#pragma once

#include "bind/bind.h"
#include "module/slot.h"

module *bind_check_module(lua_State *L, int index);

/* Returns null for any other value. */
slot *bind_test_slot(lua_State *L, int index);

/* Pushes the weight of `s`, a member of the module at `module_index`, and returns true. Pushes nothing and
 * returns false if the read needs Lua: a tracer records it, or a link may make it a tensor subclass. */
bool bind_try_push_weight(lua_State *L, const binding *state, int module_index, slot *s);
