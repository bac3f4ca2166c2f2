/* The module userdata. Its user values are a reference table and a record, which holds the state that Lua
 * owns: the class, the plain fields and the hooks. */
#include "bind/modules.h"
#include "bind/references.h"

static const char type_name[] = "shears.Module";

constexpr int USER_VALUE_RECORD = USER_VALUE_REFERENCES + 1;

/* Every Lua function here but __gc has these upvalues, which save registry lookups on each member access. */
enum { UPVALUE_METATABLE = lua_upvalueindex(1), UPVALUE_STATE = lua_upvalueindex(2) };

module *bind_check_module(lua_State *L, int index) {
  module *m = luaL_testudata(L, index, type_name);
  if (!m)
    bind_fail_expected(L, index, "Module", "a module (methods are called with a colon)");
  return m;
}

/* Returns the first argument if it is a module, or else null. */
static module *test_self(lua_State *L) {
  if (!lua_getmetatable(L, 1))
    return nullptr;
  bool is_module = lua_rawequal(L, -1, UPVALUE_METATABLE);
  lua_pop(L, 1);
  return is_module ? lua_touserdata(L, 1) : nullptr;
}

static module *check_self(lua_State *L) {
  module *m = test_self(L);
  return m ? m : bind_check_module(L, 1);
}

/* new_module(record) */
static int new_module(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  module *m = bind_new_userdata(L, type_name, sizeof(module), USER_VALUE_RECORD);
  m->changed_at = context_tick(bind_get_context(L));
  lua_newtable(L);
  lua_setiuservalue(L, -2, USER_VALUE_REFERENCES);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, USER_VALUE_RECORD);
  return 1;
}

static int finalize_module(lua_State *L) {
  module_clear(bind_get_context(L), bind_check_module(L, 1));
  return 0;
}

static int get_record(lua_State *L) {
  check_self(L);
  lua_getiuservalue(L, 1, USER_VALUE_RECORD);
  return 1;
}

/* get_module_class(value) -> the class, or nothing if `value` is not a module */
static int get_module_class(lua_State *L) {
  if (!test_self(L))
    return 0;
  lua_getiuservalue(L, 1, USER_VALUE_RECORD);
  lua_getfield(L, -1, "class");
  return 1;
}

/* touch_module(module) invalidates the caches that depend on its record. */
static int touch_module(lua_State *L) {
  check_self(L)->changed_at = context_tick(bind_get_context(L));
  return 0;
}

/* ---- Members ---- */

static const void *get_address(member_value value) {
  return value.slot ? (const void *)value.slot : value.child;
}

/* Looks up the key at index 2, which may have any type, in the module at index 1. */
static member_value find_member(lua_State *L) {
  const module *m = check_self(L);
  if (lua_type(L, 2) != LUA_TSTRING)
    return (member_value){};
  member_name name;
  name.bytes = lua_tolstring(L, 2, &name.length);
  return module_get_member(m, name);
}

/* get_module_member(module, key) -> a slot, a child or nil */
static int get_member(lua_State *L) {
  references_push(L, 1, get_address(find_member(L)));
  return 1;
}

/* set_module_member(module, name, a slot, a child or nil) */
static int set_member(lua_State *L) {
  enum { MODULE = 1, NAME, VALUE, REFERENCES };
  module *m = check_self(L);
  member_name name;
  name.bytes = luaL_checklstring(L, NAME, &name.length);
  lua_settop(L, VALUE);
  lua_getiuservalue(L, MODULE, USER_VALUE_REFERENCES);
  member_value value = {.slot = bind_test_slot(L, VALUE)};
  if (!lua_isnil(L, VALUE)) {
    value.child = value.slot ? nullptr : bind_check_module(L, VALUE);
    lua_pushvalue(L, VALUE);
    references_add(L, REFERENCES, get_address(value));
  }

  member_value old_value;
  shears_status status;
  do {
    old_value = module_get_member(m, name);
    status = module_set_member(bind_get_context(L), m, name, value);
  } while (bind_should_retry(L, status));
  references_remove(L, REFERENCES, get_address(status == SHEARS_OK ? old_value : value));
  bind_check(L, status, "Module");
  return 0;
}

/* The list that the first two arguments select: a module, and "slots" or "children". */
static const member_list *check_member_list(lua_State *L) {
  static const char *const kinds[] = {[MEMBER_SLOT] = "slots", [MEMBER_CHILD] = "children", nullptr};
  const module *m = check_self(L);
  return &m->lists[luaL_checkoption(L, 2, nullptr, kinds)];
}

/* count_module_members(module, kind) */
static int count_members(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)check_member_list(L)->count);
  return 1;
}

/* Pushes the member, then its name. That allocation may run a finalizer, which may free `entry`. */
static void push_member(lua_State *L, const member *entry) {
  references_push(L, 1, get_address(entry->value));
  lua_pushlstring(L, entry->name.bytes, entry->name.length);
}

/* get_module_member_at(module, kind, index) -> member, name; nothing if `index` is out of range */
static int get_member_at(lua_State *L) {
  const member_list *list = check_member_list(L);
  lua_Unsigned index = (lua_Unsigned)luaL_checkinteger(L, 3) - 1;
  if (index >= list->count)
    return 0;
  push_member(L, list->members[index]);
  return 2;
}

/* list_module_members(module, kind) -> an array of names, an array of members */
static int list_members(lua_State *L) {
  enum { KIND = 2, NAMES, MEMBERS };
  const member_list *list = check_member_list(L);
  lua_settop(L, KIND);
  lua_createtable(L, (int)list->count, 0);
  lua_createtable(L, (int)list->count, 0);
  for (size_t i = 0; i < list->count; i++) {
    push_member(L, list->members[i]);
    lua_rawseti(L, NAMES, (lua_Integer)i + 1);
    lua_rawseti(L, MEMBERS, (lua_Integer)i + 1);
  }
  return 2;
}

/* Pushes `record[table_name][key]`, with the key at index 2 and the record at 3. False if it is nil. */
static bool push_record_entry(lua_State *L, const char *table_name) {
  lua_getfield(L, 3, table_name);
  lua_pushvalue(L, 2);
  return lua_gettable(L, -2) != LUA_TNIL;
}

/* module[key] is a member, a plain field or an attribute of the class, in that order. The hook "index_module"
 * handles the remaining slot reads, and the keys that are computed, such as positions and `weight_orig`. */
static int index_module(lua_State *L) {
  member_value value = find_member(L);
  if (value.child) {
    references_push(L, 1, value.child);
    return 1;
  }
  if (value.slot) {
    if (bind_try_push_weight(L, lua_touserdata(L, UPVALUE_STATE), 1, value.slot))
      return 1;
  } else {
    lua_settop(L, 2);
    lua_getiuservalue(L, 1, USER_VALUE_RECORD);
    if (push_record_entry(L, "fields") || push_record_entry(L, "class"))
      return 1;
  }
  lua_settop(L, 2);
  bind_call_hook(L, "index_module", 2, 1);
  return 1;
}

void bind_open_module(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"new_module", new_module},
      {"get_record", get_record},
      {"get_module_class", get_module_class},
      {"touch_module", touch_module},
      {"get_module_member", get_member},
      {"set_module_member", set_member},
      {"count_module_members", count_members},
      {"get_module_member_at", get_member_at},
      {"list_module_members", list_members},
      {},
  };
  static const luaL_Reg metamethods[] = {{"__index", index_module}, {}};
  bind_new_metatable(L, type_name, finalize_module);
  lua_pushvalue(L, -1);
  lua_pushlightuserdata(L, bind_get_state(L));
  luaL_setfuncs(L, metamethods, 2);
  lua_pushlightuserdata(L, bind_get_state(L));
  luaL_setfuncs(L, functions, 2);
}
