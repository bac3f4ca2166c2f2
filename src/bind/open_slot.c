/* The slot userdata. Each getter builds its result from the struct. Lua supplies three hooks:
 * "get_slot_label", "get_forward_ids" and "run_link". */
#include "bind/modules.h"
#include "bind/references.h"

static const char type_name[] = "shears.Slot";

constexpr int USER_VALUE_SLOTS_BY_WEIGHT = USER_VALUE_REFERENCES + 1;

slot *bind_test_slot(lua_State *L, int index) {
  return luaL_testudata(L, index, type_name);
}

static slot *check_slot(lua_State *L) {
  return luaL_checkudata(L, 1, type_name);
}

/* Pushes and returns the dotted name of the slot at `slot_index`, for use as an error prefix. */
static const char *push_label(lua_State *L, int slot_index) {
  lua_pushvalue(L, slot_index);
  bind_call_hook(L, "get_slot_label", 1, 1);
  return lua_tostring(L, -1);
}

/* Raises unless `status` is SHEARS_OK. An error from a link is raised again unchanged. */
static void check_status(lua_State *L, int slot_index, shears_status status) {
  if (status == SHEARS_OK)
    return;
  if (status == SHEARS_ERROR_SCRIPT)
    lua_error(L);
  shears_error error = bind_get_context(L)->error; /* the hook may overwrite it */
  bind_fail(L, "%s: %s", push_label(L, slot_index), error.message);
}

/* new_slot(slots_by_weight) -> an empty slot, which adds each weight that it returns to that table */
static int new_slot(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  bind_new_userdata(L, type_name, sizeof(slot), USER_VALUE_SLOTS_BY_WEIGHT);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, USER_VALUE_SLOTS_BY_WEIGHT);
  lua_newtable(L);
  lua_setiuservalue(L, -2, USER_VALUE_REFERENCES);
  return 1;
}

static int finalize_slot(lua_State *L) {
  slot_clear(bind_get_context(L), check_slot(L));
  return 0;
}

/* ---- Getters. Each takes the slot as its one argument. ---- */

static int get_originals(lua_State *L) {
  const slot_parts *parts = &check_slot(L)->parts;
  lua_createtable(L, (int)parts->original_count, 0);
  for (size_t i = 0; i < parts->original_count; i++) {
    references_push(L, 1, parts->originals[i]);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  return 1;
}

static int get_links(lua_State *L) {
  const slot_parts *parts = &check_slot(L)->parts;
  lua_createtable(L, (int)parts->link_count, 0);
  for (size_t i = 0; i < parts->link_count; i++) {
    references_push(L, 1, parts->links[i]);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  return 1;
}

static int has_links(lua_State *L) {
  lua_pushboolean(L, check_slot(L)->parts.link_count > 0);
  return 1;
}

static int get_mask(lua_State *L) {
  references_push(L, 1, check_slot(L)->parts.mask);
  return 1;
}

static int get_quantizer(lua_State *L) {
  references_push(L, 1, check_slot(L)->parts.quantizer);
  return 1;
}

static int count_parents(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)check_slot(L)->parent_count);
  return 1;
}

static int get_gradient(lua_State *L) {
  const slot *s = check_slot(L);
  bind_reserve_tensor(L);
  bind_assign_tensor(L, slot_get_gradient(s));
  return 1;
}

static void set_flag(lua_State *L, const char *key, bool value) {
  lua_pushboolean(L, value);
  lua_setfield(L, -2, key);
}

/* A new table in the form that set_parts takes. */
static int get_parts(lua_State *L) {
  static const luaL_Reg getters[] = {
      {"originals", get_originals}, {"links", get_links}, {"mask", get_mask}, {"quantizer", get_quantizer}};
  const slot_parts *parts = &check_slot(L)->parts;
  lua_createtable(L, 0, 8);
  for (size_t i = 0; i < COUNT_OF(getters); i++) {
    getters[i].func(L);
    lua_setfield(L, -2, getters[i].name);
  }
  if (parts->has_shape) {
    bind_push_shape(L, parts->shape);
    lua_setfield(L, -2, "shape");
  }
  set_flag(L, "watches_gradient", parts->watches_gradient);
  set_flag(L, "is_buffer", parts->is_buffer);
  set_flag(L, "is_transient", parts->is_transient);
  return 1;
}

/* ---- Setting the parts ---- */

/* The stack of set_parts. */
enum { INDEX_SLOT = 1, INDEX_PARTS, INDEX_LABEL, INDEX_REFERENCES };

/* Pushes the part `key`, and returns false if it is nil or false. */
static bool push_part(lua_State *L, const char *key) {
  lua_getfield(L, INDEX_PARTS, key);
  return lua_toboolean(L, -1);
}

/* Pushes the array `key`, and returns its length. */
static size_t push_array_part(lua_State *L, const char *key, size_t max_count, const char *description) {
  lua_getfield(L, INDEX_PARTS, key);
  luaL_argcheck(L, lua_istable(L, -1), INDEX_PARTS, "originals and links must be arrays");
  size_t count = lua_rawlen(L, -1);
  if (count > max_count)
    bind_fail(L, "%s: expected at most %zu %s, got %zu", lua_tostring(L, INDEX_LABEL), max_count, description,
              count);
  return count;
}

static tensor *pop_tensor(lua_State *L) {
  tensor *t = bind_check_tensor(L, -1, lua_tostring(L, INDEX_LABEL));
  references_add(L, INDEX_REFERENCES, t);
  return t;
}

static module *pop_module(lua_State *L) {
  module *m = bind_check_module(L, -1);
  references_add(L, INDEX_REFERENCES, m);
  return m;
}

/* The arrays of the result are userdata on the stack. */
static slot_parts check_parts(lua_State *L) {
  slot_parts parts = {.original_count = push_array_part(L, "originals", SLOT_MAX_ORIGINALS, "originals")};
  parts.originals = lua_newuserdatauv(L, parts.original_count * sizeof(tensor *), 0);
  for (size_t i = 0; i < parts.original_count; i++) {
    lua_rawgeti(L, -2, (lua_Integer)i + 1);
    parts.originals[i] = pop_tensor(L);
  }
  parts.link_count = push_array_part(L, "links", SLOT_MAX_LINKS, "links in a chain");
  parts.links = lua_newuserdatauv(L, parts.link_count * sizeof(module *), 0);
  for (size_t i = 0; i < parts.link_count; i++) {
    lua_rawgeti(L, -2, (lua_Integer)i + 1);
    parts.links[i] = pop_module(L);
  }
  parts.mask = push_part(L, "mask") ? pop_tensor(L) : nullptr;
  parts.quantizer = push_part(L, "quantizer") ? pop_module(L) : nullptr;
  parts.has_shape = push_part(L, "shape");
  if (parts.has_shape)
    parts.shape = bind_check_integers(L, -1, lua_tostring(L, INDEX_LABEL));
  parts.watches_gradient = push_part(L, "watches_gradient");
  parts.is_buffer = push_part(L, "is_buffer");
  parts.is_transient = push_part(L, "is_transient");
  return parts;
}

/* set_slot_parts(slot, parts) fills a new reference table, and installs it only on success. */
static int set_parts(lua_State *L) {
  slot *s = check_slot(L);
  luaL_checktype(L, INDEX_PARTS, LUA_TTABLE);
  lua_settop(L, INDEX_PARTS);
  bind_reserve_stack(L, 2 * LUA_MINSTACK);
  push_label(L, INDEX_SLOT);
  lua_newtable(L);
  slot_parts parts = check_parts(L);
  BIND_RETRY(L, slot_set_parts(bind_get_context(L), s, &parts), lua_tostring(L, INDEX_LABEL));
  lua_settop(L, INDEX_REFERENCES);
  lua_setiuservalue(L, INDEX_SLOT, USER_VALUE_REFERENCES);
  return 0;
}

/* ---- Reading ---- */

typedef struct link_caller {
  lua_State *L;
  int slot_index;
} link_caller;

typedef struct link_call {
  size_t link_index;
  tensor *const *inputs;
  size_t input_count;
  tensor *result;
} link_call;

/* Its arguments are the link_call and the slot. */
static int call_link_hook(lua_State *L) {
  link_call *call = lua_touserdata(L, 1);
  bind_reserve_stack(L, (int)call->input_count + LUA_MINSTACK);
  lua_pushinteger(L, (lua_Integer)call->link_index + 1);
  for (size_t i = 0; i < call->input_count; i++) {
    bind_reserve_tensor(L);
    bind_assign_tensor(L, call->inputs[i]);
  }
  bind_call_hook(L, "run_link", 2 + (int)call->input_count, 1);
  call->result = tensor_retain(bind_check_tensor(L, -1, "the result of a link"));
  return 0;
}

/* Implements slot_reader.run_link. On failure, the error value stays on top of the stack. */
static shears_status run_link(void *data, size_t index, tensor *const inputs[], size_t input_count,
                              tensor **result) {
  const link_caller *caller = data;
  lua_State *L = caller->L;
  link_call call = {.link_index = index, .inputs = inputs, .input_count = input_count};
  lua_pushcfunction(L, call_link_hook);
  lua_pushlightuserdata(L, &call);
  lua_pushvalue(L, caller->slot_index);
  if (lua_pcall(L, 2, 0, 0) != LUA_OK)
    return FAIL(bind_get_context(L), SHEARS_ERROR_SCRIPT, "a link raised an error");
  *result = call.result;
  return SHEARS_OK;
}

/* Pushes the result of `last_stage` for `s`, which is the slot at `slot_index`. */
static void push_stage(lua_State *L, int slot_index, slot *s, slot_stage last_stage) {
  if (slot_is_plain(s)) {
    references_push(L, slot_index, s->parts.originals[0]);
    return;
  }
  slot_reader reader = {.run_link = run_link, .caller = &(link_caller){L, slot_index}};
  if (s->parts.link_count > 0 || s->parts.quantizer) {
    lua_pushvalue(L, slot_index);
    bind_call_hook(L, "get_forward_ids", 1, 2);
    reader.forward_ids[SLOT_CHAINED] = (uint64_t)lua_tointeger(L, -2);
    reader.forward_ids[SLOT_QUANTIZED] = (uint64_t)lua_tointeger(L, -1);
    lua_pop(L, 2);
  }
  bind_reserve_tensor(L);
  tensor *value = nullptr;
  shears_status status;
  do
    status = slot_read(bind_get_context(L), s, last_stage, &reader, &value);
  while (bind_should_retry(L, status));
  check_status(L, slot_index, status);
  bind_assign_tensor(L, value);
}

/* Pushes the result of all stages, and enters it in `slots_by_weight` unless it has an entry. */
static void push_weight(lua_State *L, int slot_index, slot *s) {
  push_stage(L, slot_index, s, SLOT_QUANTIZED);
  lua_getiuservalue(L, slot_index, USER_VALUE_SLOTS_BY_WEIGHT);
  lua_pushvalue(L, -2);
  if (lua_rawget(L, -2) == LUA_TNIL) {
    lua_pushvalue(L, -3);
    lua_pushvalue(L, slot_index);
    lua_rawset(L, -4);
  }
  lua_pop(L, 2);
}

bool bind_try_push_weight(lua_State *L, const binding *state, int module_index, slot *s) {
  if (s->parts.link_count > 0 || state->is_tracing)
    return false;
  references_push(L, module_index, s);
  push_weight(L, lua_gettop(L), s);
  lua_replace(L, -2);
  return true;
}

static int read_weight(lua_State *L) {
  push_weight(L, 1, check_slot(L));
  return 1;
}

static int read_unmasked(lua_State *L) {
  push_stage(L, 1, check_slot(L), SLOT_CHAINED);
  return 1;
}

static int read_unquantized(lua_State *L) {
  push_stage(L, 1, check_slot(L), SLOT_MASKED);
  return 1;
}

/* The shape of the weight. If it is unknown, runs the links and stores it; they must then preserve it. */
static int get_shape(lua_State *L) {
  slot *s = check_slot(L);
  if (s->parts.link_count == 0 && s->parts.original_count > 0) {
    bind_push_shape(L, s->parts.originals[0]->shape);
    return 1;
  }
  if (!s->parts.has_shape) {
    push_stage(L, 1, s, SLOT_CHAINED);
    s->parts.shape = bind_check_tensor(L, -1, "shape")->shape;
    s->parts.has_shape = true;
  }
  bind_push_shape(L, s->parts.shape);
  return 1;
}

void bind_open_slot(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"new_slot", new_slot},
      {"get_slot_originals", get_originals},
      {"get_slot_links", get_links},
      {"slot_has_links", has_links},
      {"get_slot_mask", get_mask},
      {"get_slot_quantizer", get_quantizer},
      {"count_slot_parents", count_parents},
      {"get_slot_gradient", get_gradient},
      {"get_slot_shape", get_shape},
      {"get_slot_parts", get_parts},
      {"set_slot_parts", set_parts},
      {"read_slot", read_weight},
      {"read_slot_unmasked", read_unmasked},
      {"read_slot_unquantized", read_unquantized},
      {},
  };
  luaL_setfuncs(L, functions, 0);
  bind_new_metatable(L, type_name, finalize_slot);
}
