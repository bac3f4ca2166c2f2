/* The tensor userdata and its accessors. */
#include <string.h>

#include "bind/bind.h"

static const char type_name[] = "shears.Tensor";

/* Its address is the registry key of a weak table from each tensor to its userdata. */
static const char handles_key;

tensor *bind_test_tensor(lua_State *L, int index) {
  tensor **handle = luaL_testudata(L, index, type_name);
  if (!handle || !*handle)
    return nullptr;
  /* A userdata resurrected by a finalizer is no longer in the table, and may be finalized at any time. */
  lua_rawgetp(L, LUA_REGISTRYINDEX, &handles_key);
  lua_rawgetp(L, -1, *handle);
  bool is_alive = lua_touserdata(L, -1) == handle;
  lua_pop(L, 2);
  return is_alive ? *handle : nullptr;
}

tensor *bind_check_tensor(lua_State *L, int index, const char *error_prefix) {
  tensor *t = bind_test_tensor(L, index);
  if (t)
    return t;
  if (luaL_testudata(L, index, type_name))
    bind_fail(L, "%s: this tensor was already collected as garbage", error_prefix);
  bind_fail_expected(L, index, error_prefix, "a tensor");
}

tensor **bind_reserve_tensor(lua_State *L) {
  bind_reserve_stack(L, 4);
  return bind_new_userdata(L, type_name, sizeof(tensor *), 0);
}

void bind_register_tensor(lua_State *L, int index) {
  index = lua_absindex(L, index);
  lua_rawgetp(L, LUA_REGISTRYINDEX, &handles_key);
  lua_pushvalue(L, index);
  lua_rawsetp(L, -2, *(tensor **)lua_touserdata(L, index));
  lua_pop(L, 1);
  bind_pace_collector(L);
}

void bind_assign_tensor(lua_State *L, tensor *t) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &handles_key);
  if (lua_rawgetp(L, -1, t) != LUA_TNIL || !t) {
    lua_replace(L, -3);
    lua_pop(L, 1);
    return;
  }
  lua_pop(L, 2);
  *(tensor **)lua_touserdata(L, -1) = tensor_retain(t);
  bind_register_tensor(L, -1);
}

tensor *bind_new_tensor(lua_State *L, shears_dtype dtype, shape s) {
  context *ctx = bind_get_context(L);
  tensor **handle = bind_reserve_tensor(L);
  do
    *handle = tensor_new(ctx, dtype, s);
  while (!*handle && bind_should_retry(L, ctx->error.status));
  if (!*handle)
    bind_raise(L, ctx->error.status, nullptr);
  bind_register_tensor(L, -1);
  return *handle;
}

static int finalize_tensor(lua_State *L) {
  tensor_assign(bind_get_context(L), luaL_checkudata(L, 1, type_name), nullptr);
  return 0;
}

static int is_tensor(lua_State *L) {
  lua_pushboolean(L, luaL_testudata(L, 1, type_name) != nullptr);
  return 1;
}

/* core.get_size(tensor, dim) -> the size of a dimension that counts from 1 or from -1, or nil if there is
 * none. Unlike get_shape, it allocates nothing. */
static int get_size(lua_State *L) {
  const shape *s = &bind_check_tensor(L, 1, "size")->shape;
  int64_t dim = bind_check_integer(L, 2, "dim");
  if (dim == 0 || dim > s->rank || dim < -s->rank)
    lua_pushnil(L);
  else
    lua_pushinteger(L, s->sizes[dim > 0 ? dim - 1 : s->rank + dim]);
  return 1;
}

/* Returns the shape of the first argument. Calls the hook "size_read" if a script reads that of a shape-only
 * tensor. */
static shape read_shape(lua_State *L, const char *error_prefix) {
  const tensor *t = bind_check_tensor(L, 1, error_prefix);
  shape s = t->shape;
  lua_Debug frame;
  for (int level = 1; t->storage->is_shape_only && lua_getstack(L, level, &frame); level++) {
    lua_getinfo(L, "S", &frame);
    if (*frame.what == 'C' || strcmp(frame.source, "@[shears]/tensor/userdata.lua") == 0) /* the accessors */
      continue;
    if (bind_is_script_frame(&frame))
      bind_call_hook(L, "size_read", 0, 0);
    break;
  }
  return s;
}

static int get_shape(lua_State *L) {
  bind_push_shape(L, read_shape(L, "shape"));
  return 1;
}

static int get_rank(lua_State *L) {
  lua_pushinteger(L, bind_check_tensor(L, 1, "dim")->shape.rank);
  return 1;
}

static int count_elements(lua_State *L) {
  lua_pushinteger(L, shape_count_elements(read_shape(L, "numel")));
  return 1;
}

static int get_dtype(lua_State *L) {
  lua_pushstring(L, dtype_get_name(bind_check_tensor(L, 1, "dtype")->dtype));
  return 1;
}

static int get_element_size(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)dtype_get_size(bind_check_tensor(L, 1, "element_size")->dtype));
  return 1;
}

static int is_dense(lua_State *L) {
  lua_pushboolean(L, tensor_is_dense(bind_check_tensor(L, 1, "is_contiguous")));
  return 1;
}

/* get_layout(t) -> a key shared by all live views of the storage, the storage's size, the offset and the
 * strides, all in elements */
static int get_layout(lua_State *L) {
  const tensor *t = bind_check_tensor(L, 1, "stride");
  shape strides = {.rank = t->shape.rank};
  for (int i = 0; i < strides.rank; i++)
    strides.sizes[i] = t->strides[i];
  lua_pushlightuserdata(L, t->storage);
  lua_pushinteger(L, (lua_Integer)(t->storage->size / dtype_get_size(t->dtype)));
  lua_pushinteger(L, t->offset);
  bind_push_shape(L, strides);
  return 4;
}

/* get_version(t) -> a number that increases whenever the elements of `t` may have changed */
static int get_version(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)tensor_version(bind_check_tensor(L, 1, "version")));
  return 1;
}

/* is_widened(t) -> whether `t` was read from a file as a wider integer type than the file has */
static int is_widened(lua_State *L) {
  lua_pushboolean(L, bind_check_tensor(L, 1, "is_widened")->storage->is_widened);
  return 1;
}

static int is_read_only(lua_State *L) {
  lua_pushboolean(L, bind_check_tensor(L, 1, "is_read_only")->read_only);
  return 1;
}

static int is_parameter(lua_State *L) {
  const tensor *t = bind_test_tensor(L, 1);
  lua_pushboolean(L, t && t->is_parameter);
  return 1;
}

static int mark_parameter(lua_State *L) {
  bind_check_tensor(L, 1, "Parameter")->is_parameter = true;
  return 0;
}

/* create_shape_only(t) -> a tensor of the type and shape of `t`; see tensor_new_shape_only */
static int create_shape_only(lua_State *L) {
  context *ctx = bind_get_context(L);
  const tensor *t = bind_check_tensor(L, 1, "create_shape_only");
  tensor **handle = bind_reserve_tensor(L);
  do
    *handle = tensor_new_shape_only(ctx, t->dtype, t->shape);
  while (!*handle && bind_should_retry(L, ctx->error.status));
  if (!*handle)
    bind_raise(L, ctx->error.status, nullptr);
  bind_register_tensor(L, -1);
  return 1;
}

static int mark_read_only(lua_State *L) {
  bind_check_tensor(L, 1, "mark_read_only")->read_only = true;
  return 0;
}

void bind_open_tensor(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"is_tensor", is_tensor},
      {"get_shape", get_shape},
      {"get_size", get_size},
      {"get_rank", get_rank},
      {"count_elements", count_elements},
      {"get_dtype", get_dtype},
      {"get_element_size", get_element_size},
      {"is_dense", is_dense},
      {"get_layout", get_layout},
      {"get_version", get_version},
      {"is_read_only", is_read_only},
      {"is_widened", is_widened},
      {"is_parameter", is_parameter},
      {"mark_parameter", mark_parameter},
      {"mark_read_only", mark_read_only},
      {"create_shape_only", create_shape_only},
      {},
  };
  luaL_setfuncs(L, functions, 0);
  bind_set_integer(L, "MAX_RANK", MAX_RANK);
  bind_new_metatable(L, type_name, finalize_tensor);

  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &handles_key) != LUA_TNIL)
    return;
  lua_newtable(L);
  lua_createtable(L, 0, 1);
  bind_set_text(L, "__mode", "v");
  lua_setmetatable(L, -2);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &handles_key);
}
