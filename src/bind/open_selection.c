/* Selects the lowest scores, and counts the set bits of masks. */
#include "bind/bind.h"
#include "module/selection.h"

/* Checks that `bits` is a packed mask for `count` elements, and returns its bytes. */
static const uint8_t *check_bits(lua_State *L, const tensor *bits, size_t count, const char *error_prefix) {
  shape expected = SHAPE((int64_t)mask_count_bytes(count));
  if (bits->dtype != SHEARS_UINT8 || !shape_equal(bits->shape, expected) || !tensor_is_dense(bits))
    bind_fail(L, "%s: expected a packed mask for %zu elements, got %s of shape %s", error_prefix, count,
              dtype_get_name(bits->dtype), shape_format(bits->shape).text);
  return tensor_data(bits);
}

/* count_kept(bits, count) -> the number of set bits among the first `count` */
static int count_kept(lua_State *L) {
  const tensor *bits = bind_check_tensor(L, 1, "count_kept");
  int64_t count = bind_check_integer(L, 2, "count_kept");
  if (count < 0)
    bind_fail_expected(L, 2, "count_kept", "a count");
  const uint8_t *bytes = check_bits(L, bits, (size_t)count, "count_kept");
  lua_pushinteger(L, (lua_Integer)mask_count_kept(bind_get_context(L)->isa, bytes, (size_t)count));
  return 1;
}

/* These values of each part are anchored on the stack, so that no finalizer can release them. */
enum { NAME, SCORES, MASK, ABSOLUTE, SEED, RESULT, FIELD_COUNT };

static void push_fields(lua_State *L, lua_Integer position) {
  static const char *const keys[] = {
      [NAME] = "name", [SCORES] = "scores", [MASK] = "mask", [ABSOLUTE] = "absolute", [SEED] = "seed"};
  luaL_checkstack(L, FIELD_COUNT + LUA_MINSTACK, "too many tensors");
  if (lua_rawgeti(L, 1, position) != LUA_TTABLE)
    bind_fail_expected(L, -1, "drop_lowest", "a table for each part");
  int first = lua_gettop(L);
  for (size_t i = 0; i < COUNT_OF(keys); i++)
    lua_getfield(L, first, keys[i]);
  lua_remove(L, first);
  if (lua_type(L, first + NAME) != LUA_TSTRING)
    bind_fail_expected(L, first + NAME, "drop_lowest", "a name");
  size_t count = (size_t)tensor_count(bind_check_tensor(L, first + SCORES, "drop_lowest"));
  bind_new_tensor(L, SHEARS_UINT8, SHAPE((int64_t)mask_count_bytes(count)));
}

static selection_part read_part(lua_State *L, int first) {
  const char *name = lua_tostring(L, first + NAME);
  const tensor *scores = bind_check_tensor(L, first + SCORES, name);
  if (scores->dtype != SHEARS_FLOAT32 || !tensor_is_dense(scores))
    bind_fail_expected(L, first + SCORES, name, "dense float32 scores");
  selection_part part = {.name = name,
                         .scores = tensor_data(scores),
                         .count = (size_t)tensor_count(scores),
                         .absolute = lua_toboolean(L, first + ABSOLUTE),
                         .seed = (uint64_t)lua_tointeger(L, first + SEED)};
  if (!lua_isnil(L, first + MASK))
    part.mask = check_bits(L, bind_check_tensor(L, first + MASK, name), part.count, name);
  const tensor *result = bind_check_tensor(L, first + RESULT, name);
  check_bits(L, result, part.count, name);
  part.result = tensor_data(result);
  return part;
}

/* drop_lowest({{name =, scores =, mask =, absolute =, seed =}, ...}, count): an array of new masks. */
static int drop_lowest(lua_State *L) {
  if (!lua_istable(L, 1))
    bind_fail_expected(L, 1, "drop_lowest", "an array of parts");
  int64_t count = bind_check_integer(L, 2, "drop_lowest");
  if (count < 0)
    bind_fail_expected(L, 2, "drop_lowest", "a count");
  size_t part_count = lua_rawlen(L, 1);
  lua_settop(L, 2);
  const int first_field = 3;
  for (size_t i = 0; i < part_count; i++)
    push_fields(L, (lua_Integer)i + 1);
  selection_part *parts = lua_newuserdatauv(L, part_count * sizeof *parts, 0);

  shears_status status;
  do {
    /* A finalizer may have replaced a tensor's storage, so the pointers are read on each attempt. */
    for (size_t i = 0; i < part_count; i++)
      parts[i] = read_part(L, first_field + (int)i * FIELD_COUNT);
    status = selection_drop_lowest(bind_get_context(L), parts, part_count, (size_t)count);
  } while (bind_should_retry(L, status));
  bind_check(L, status, nullptr);

  lua_createtable(L, (int)part_count, 0);
  for (size_t i = 0; i < part_count; i++) {
    lua_pushvalue(L, first_field + (int)i * FIELD_COUNT + RESULT);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  return 1;
}

void bind_open_selection(lua_State *L) {
  static const luaL_Reg functions[] = {{"count_kept", count_kept}, {"drop_lowest", drop_lowest}, {}};
  luaL_setfuncs(L, functions, 0);
  bind_set_integer(L, "MAX_ORDERED_TIES", SELECTION_MAX_ORDERED_TIES);
}
