/* The flat weights of an RNN as a userdata. Its user value is the array of names that was last resolved. */
#include "bind/modules.h"
#include "module/flat_weights.h"

static const char type_name[] = "shears.FlatWeights";

static const char *const part_names[FLAT_PART_COUNT] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh",
                                                        "weight_hr"};

enum { INDEX_FLAT = 1, INDEX_MODULE, INDEX_NAMES };

static int new_flat_weights(lua_State *L) {
  bind_new_userdata(L, type_name, sizeof(flat_weights), 1);
  return 1;
}

static int finalize_flat_weights(lua_State *L) {
  flat_weights_clear(bind_get_context(L), luaL_checkudata(L, INDEX_FLAT, type_name));
  return 0;
}

/* resolve_flat_weights(flat, module, names) takes the module's key for each part of each unit, in the order
 * of `part_names`, with false for a part that is absent. */
static int resolve_flat_weights(lua_State *L) {
  flat_weights *flat = luaL_checkudata(L, INDEX_FLAT, type_name);
  const module *m = bind_check_module(L, INDEX_MODULE);
  luaL_checktype(L, INDEX_NAMES, LUA_TTABLE);
  size_t name_count = lua_rawlen(L, INDEX_NAMES);
  member_name *names = lua_newuserdatauv(L, name_count * sizeof *names, 0);
  for (size_t i = 0; i < name_count; i++) {
    names[i] = (member_name){.bytes = ""};
    if (lua_rawgeti(L, INDEX_NAMES, (lua_Integer)i + 1) == LUA_TSTRING)
      names[i].bytes = lua_tolstring(L, -1, &names[i].length);
    lua_pop(L, 1);
  }
  BIND_RETRY(L, flat_weights_resolve(bind_get_context(L), flat, m, names, name_count / FLAT_PART_COUNT),
             "flat weights");
  lua_settop(L, INDEX_NAMES);
  lua_setiuservalue(L, INDEX_FLAT, 1);
  return 0;
}

typedef struct unit_reader {
  lua_State *L;
  binding *state;
  flat_weights *flat;
  const module *module;
  int64_t gate_count;
  size_t unit_index;
} unit_reader;

/* Pushes the module's key for `part`, and returns false if the part is absent. */
static bool push_key(const unit_reader *reader, flat_part part) {
  size_t index = reader->unit_index * FLAT_PART_COUNT + part;
  return lua_rawgeti(reader->L, INDEX_NAMES, (lua_Integer)index + 1) == LUA_TSTRING;
}

/* Pushes and returns a text such as "GRU: weight_hh_l0". */
static const char *push_error_prefix(const unit_reader *reader, flat_part part) {
  lua_State *L = reader->L;
  lua_getfield(L, INDEX_MODULE, "class_name");
  push_key(reader, part);
  return lua_pushfstring(L, "%s: %s", lua_tostring(L, -2), lua_tostring(L, -1));
}

/* Pushes the dense value of `part`, or nil. The slot is revalidated, since a link may modify the module. */
static void push_part(const unit_reader *reader, flat_part part) {
  lua_State *L = reader->L;
  bool is_current =
      flat_weights_is_current(reader->flat, reader->module) && reader->unit_index < reader->flat->unit_count;
  slot *s = is_current ? reader->flat->units[reader->unit_index].slots[part] : nullptr;
  if (s && bind_try_push_weight(L, reader->state, INDEX_MODULE, s))
    return;
  lua_pushvalue(L, INDEX_MODULE);
  if (push_key(reader, part)) {
    bind_call_hook(L, "read_dense_weight", 2, 1);
  } else {
    lua_pop(L, 2);
    lua_pushnil(L);
  }
}

/* Pushes a part that every unit must have. */
static const tensor *push_required_part(const unit_reader *reader, flat_part part) {
  lua_State *L = reader->L;
  push_part(reader, part);
  int index = lua_gettop(L);
  const tensor *weight = bind_test_tensor(L, index);
  return weight ? weight : bind_check_tensor(L, index, push_error_prefix(reader, part));
}

static void push_panels(const unit_reader *reader, const tensor *weight_hh) {
  lua_State *L = reader->L;
  bind_reserve_tensor(L);
  flat_weights *flat = reader->flat;
  size_t index = reader->unit_index;
  BIND_RETRY(L, flat_weights_pack(&reader->state->ctx, flat, index, weight_hh, reader->gate_count),
             push_error_prefix(reader, FLAT_WEIGHT_HH));
  bind_assign_tensor(L, flat->units[index].panels);
}

static void push_unit(const unit_reader *reader) {
  lua_State *L = reader->L;
  lua_createtable(L, 0, 8);
  push_required_part(reader, FLAT_WEIGHT_IH);
  lua_setfield(L, -2, part_names[FLAT_WEIGHT_IH]);
  const tensor *weight_hh = push_required_part(reader, FLAT_WEIGHT_HH);
  lua_setfield(L, -2, part_names[FLAT_WEIGHT_HH]);
  for (flat_part part = FLAT_BIAS_IH; part < FLAT_PART_COUNT; part++) {
    push_part(reader, part);
    lua_setfield(L, -2, part_names[part]);
  }
  if (reader->state->is_tracing) /* a graph refers to slots only */
    return;
  push_panels(reader, weight_hh);
  lua_setfield(L, -2, "panels");
}

/* read_flat_weights(flat, module, gate_count) reads each slot once, and returns one table per unit with its
 * weights by part name and its `panels`, or nothing if `module` changed after resolve_flat_weights. */
static int read_flat_weights(lua_State *L) {
  unit_reader reader = {
      .L = L, .state = bind_get_state(L), .flat = luaL_checkudata(L, INDEX_FLAT, type_name)};
  reader.module = bind_check_module(L, INDEX_MODULE);
  reader.gate_count = bind_check_integer(L, 3, "gate_count");
  if (!flat_weights_is_current(reader.flat, reader.module))
    return 0;
  lua_settop(L, INDEX_MODULE);
  lua_getiuservalue(L, INDEX_FLAT, 1);
  lua_createtable(L, (int)reader.flat->unit_count, 0);
  for (; reader.unit_index < reader.flat->unit_count; reader.unit_index++) {
    push_unit(&reader);
    lua_rawseti(L, -2, (lua_Integer)reader.unit_index + 1);
  }
  return 1;
}

void bind_open_flat_weights(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"new_flat_weights", new_flat_weights},
      {"resolve_flat_weights", resolve_flat_weights},
      {"read_flat_weights", read_flat_weights},
      {},
  };
  luaL_setfuncs(L, functions, 0);
  bind_new_metatable(L, type_name, finalize_flat_weights);
}
