/* Converts tensors to and from nested Lua arrays. */
#include <inttypes.h>

#include "bind/bind.h"

/* Infers the shape from the first entry at each depth. read_nested checks the other entries against it. */
static shape infer_shape(lua_State *L, int index) {
  shape s = SCALAR_SHAPE;
  lua_pushvalue(L, index);
  while (lua_istable(L, -1)) {
    if (s.rank == MAX_RANK)
      bind_fail(L, "tensor: expected at most %d levels of arrays, got more", MAX_RANK);
    s.sizes[s.rank++] = (int64_t)lua_rawlen(L, -1);
    lua_rawgeti(L, -1, 1);
    lua_remove(L, -2);
  }
  lua_pop(L, 1);
  return s;
}

static void read_element(lua_State *L, void *element, shears_dtype dtype) {
  if (lua_isinteger(L, -1) || lua_isboolean(L, -1)) {
    int64_t value = lua_isboolean(L, -1) ? lua_toboolean(L, -1) : lua_tointeger(L, -1);
    convert_elements(element, dtype, 1, &value, SHEARS_INT64, 1, 1);
    return;
  }
  if (lua_type(L, -1) != LUA_TNUMBER)
    bind_fail_expected(L, -1, "tensor",
                       bind_test_tensor(L, -1) ? "numbers (sh.stack joins tensors)" : "a number");
  double value = lua_tonumber(L, -1);
  convert_elements(element, dtype, 1, &value, SHEARS_FLOAT64, 1, 1);
}

static void check_no_named_keys(lua_State *L) {
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
    if (!lua_isinteger(L, -2))
      bind_fail_expected(L, -2, "tensor", "only the positions of an array as keys");
}

/* Reads the value on top of the stack as dimensions `dim` and up. Returns the next output address. */
static char *read_nested(lua_State *L, const tensor *t, int dim, char *next) {
  if (dim == t->shape.rank) {
    read_element(L, next, t->dtype);
    return next + dtype_get_size(t->dtype);
  }
  int64_t size = t->shape.sizes[dim];
  if (!lua_istable(L, -1))
    bind_fail_expected(L, -1, "tensor", "an array, like the other entries of its dimension");
  if ((int64_t)lua_rawlen(L, -1) != size)
    bind_fail(L, "tensor: expected %" PRId64 " entries in each array of dimension %d, got %zu", size, dim + 1,
              (size_t)lua_rawlen(L, -1));
  check_no_named_keys(L);
  for (int64_t i = 0; i < size; i++) {
    lua_rawgeti(L, -1, i + 1);
    next = read_nested(L, t, dim + 1, next);
    lua_pop(L, 1);
  }
  return next;
}

/* from_list(value, dtype) */
static int from_list(lua_State *L) {
  shears_dtype dtype = bind_check_dtype(L, 2, "tensor: dtype");
  bind_reserve_stack(L, MAX_RANK + LUA_MINSTACK);
  const tensor *t = bind_new_tensor(L, dtype, infer_shape(L, 1));
  lua_pushvalue(L, 1);
  read_nested(L, t, 0, tensor_data(t));
  lua_pop(L, 1);
  return 1;
}

static void push_element(lua_State *L, const void *element, shears_dtype dtype) {
  if (dtype_is_float(dtype)) {
    double value = 0;
    convert_elements(&value, SHEARS_FLOAT64, 1, element, dtype, 1, 1);
    lua_pushnumber(L, value);
    return;
  }
  int64_t value = 0;
  convert_elements(&value, SHEARS_INT64, 1, element, dtype, 1, 1);
  if (dtype == SHEARS_BOOL)
    lua_pushboolean(L, value != 0);
  else
    lua_pushinteger(L, value);
}

static void push_nested(lua_State *L, const tensor *t, int dim, const char *first) {
  if (dim == t->shape.rank) {
    push_element(L, first, t->dtype);
    return;
  }
  lua_createtable(L, (int)t->shape.sizes[dim], 0);
  for (int64_t i = 0; i < t->shape.sizes[dim]; i++) {
    push_nested(L, t, dim + 1, first + i * t->strides[dim] * (int64_t)dtype_get_size(t->dtype));
    lua_rawseti(L, -2, i + 1);
  }
}

static int to_list(lua_State *L) {
  constexpr int MAX_ENTRIES = 1 << 28;
  /* A private alias protects the storage and shape from finalizers that run during the conversion. */
  tensor **alias = bind_reserve_tensor(L);
  *alias = tensor_alias(bind_get_context(L), bind_check_tensor(L, 1, "tolist"));
  bind_check(L, *alias ? SHEARS_OK : SHEARS_ERROR_MEMORY, "tolist");
  shape s = (*alias)->shape;
  for (int dim = 1; dim <= s.rank; dim++)
    if (shape_multiply_sizes(s, 0, dim) > MAX_ENTRIES)
      bind_fail(L, "tolist: the shape %s is too large: the limit is 2^28 entries", shape_format(s).text);
  bind_reserve_stack(L, MAX_RANK + LUA_MINSTACK);
  push_nested(L, *alias, 0, tensor_data(*alias));
  tensor_assign(bind_get_context(L), alias, nullptr);
  return 1;
}

static int get_item(lua_State *L) {
  const tensor *t = bind_check_tensor(L, 1, "item");
  if (tensor_count(t) != 1)
    bind_fail_expected(L, 1, "item", "a tensor with one element");
  push_element(L, tensor_data(t), t->dtype);
  return 1;
}

void bind_open_nested_tables(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"from_list", from_list}, {"to_list", to_list}, {"item", get_item}, {}};
  luaL_setfuncs(L, functions, 0);
}
