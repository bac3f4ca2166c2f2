/* Converts between shears_value and Lua values. */
#include <string.h>

#include "bind/library.h"
#include "engine/internal.h"

shears_value shears_boolean_value(int value) {
  return (shears_value){.kind = SHEARS_BOOLEAN, .integer = value != 0};
}

shears_value shears_integer_value(int64_t integer) {
  return (shears_value){.kind = SHEARS_INTEGER, .integer = integer, .number = (double)integer};
}

shears_value shears_number_value(double number) {
  return (shears_value){.kind = SHEARS_NUMBER, .number = number};
}

shears_value shears_string_value(const char *text) {
  return (shears_value){
      .kind = text ? SHEARS_STRING : SHEARS_NIL, .bytes = text, .size = text ? strlen(text) : 0};
}

shears_value shears_tensor_value(void *data, shears_dtype dtype, int rank, const int64_t sizes[]) {
  shears_value value = {.kind = SHEARS_TENSOR, .tensor = {.data = data, .dtype = dtype, .rank = rank}};
  for (int axis = 0; sizes && axis < rank && axis < SHEARS_MAX_RANK; axis++)
    value.tensor.shape[axis] = sizes[axis];
  return value;
}

static shape check_tensor(lua_State *L, const shears_tensor *source) {
  if ((unsigned)source->dtype >= DTYPE_COUNT || source->rank < 0 || source->rank > MAX_RANK)
    bind_fail(L, "tensor: expected a shears_dtype and a rank of 0 to %d, got %d and %d", MAX_RANK,
              (int)source->dtype, source->rank);
  shape s = {.rank = source->rank};
  memcpy(s.sizes, source->shape, (size_t)s.rank * sizeof(int64_t));
  bind_check(L, shape_check(bind_get_context(L), s), "tensor");
  if (shape_count_elements(s) != 0 &&
      (!source->data || (uintptr_t)source->data % dtype_get_size(source->dtype) != 0))
    bind_fail(L, "tensor: expected data that is aligned to %zu bytes, got %p", dtype_get_size(source->dtype),
              source->data);
  return s;
}

/* Tensor methods are defined by the library, which the script may not have required. */
static void require_library(lua_State *L) {
  int top = lua_gettop(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  if (lua_getfield(L, -1, "shears") == LUA_TNIL)
    library_require(L, "shears");
  lua_settop(L, top);
}

static void push_tensor(lua_State *L, const shears_tensor *source, bool should_borrow,
                        const shears_job *job) {
  shape s = check_tensor(L, source);
  require_library(L);
  size_t size = (size_t)shape_count_elements(s) * dtype_get_size(source->dtype);
  if (!should_borrow || size == 0) {
    void *copy = tensor_data(bind_new_tensor(L, source->dtype, s));
    if (size != 0)
      memcpy(copy, source->data, size);
    return;
  }
  borrowed_tensors_push(L, source, s, job);
}

void values_push(lua_State *L, const shears_value *value, bool should_borrow, const shears_job *job) {
  if (value->kind == SHEARS_NIL)
    lua_pushnil(L);
  else if (value->kind == SHEARS_BOOLEAN)
    lua_pushboolean(L, value->integer != 0);
  else if (value->kind == SHEARS_INTEGER)
    lua_pushinteger(L, value->integer);
  else if (value->kind == SHEARS_NUMBER)
    lua_pushnumber(L, value->number);
  else if (value->kind == SHEARS_STRING && (value->bytes || value->size == 0))
    lua_pushlstring(L, value->bytes, value->size);
  else if (value->kind == SHEARS_TENSOR)
    push_tensor(L, &value->tensor, should_borrow, job);
  else
    bind_fail(L, "the host can pass nil, a boolean, a number, a string or a tensor, got kind %d",
              (int)value->kind);
}

/* Replaces the tensor at `index` with a dense one that no script references. */
static shears_tensor describe_tensor(lua_State *L, int index) {
  tensor **handle = bind_reserve_tensor(L);
  context *ctx = bind_get_context(L);
  const tensor *source = bind_check_tensor(L, index, "value");
  *handle = tensor_to_dense(ctx, source, source->dtype);
  if (!*handle)
    bind_fail(L, "%s", ctx->error.message);
  const tensor *t = *handle;
  t->storage->exposed_at = context_tick(ctx);
  bind_register_tensor(L, -1);
  lua_replace(L, index);
  shears_tensor result = shears_tensor_value(tensor_data(t), t->dtype, t->shape.rank, t->shape.sizes).tensor;
  result.read_only = t->read_only;
  return result;
}

static int get_raw(lua_State *L, int index, const char *key) {
  index = lua_absindex(L, index);
  lua_pushstring(L, key);
  return lua_rawget(L, index);
}

/* Replaces a plan at `index` with its serialized bytes. Runs no script code. */
static bool unwrap_plan(lua_State *L, int index) {
  int top = lua_gettop(L);
  bool is_plan = lua_istable(L, index) && lua_getmetatable(L, index) &&
                 get_raw(L, -1, "class_name") == LUA_TSTRING && strcmp(lua_tostring(L, -1), "Plan") == 0 &&
                 get_raw(L, index, "bytes") == LUA_TSTRING;
  if (is_plan)
    lua_replace(L, index);
  lua_settop(L, top);
  return is_plan;
}

static shears_value describe_value(lua_State *L, int index) {
  if (lua_isnil(L, index))
    return (shears_value){.kind = SHEARS_NIL};
  if (lua_isboolean(L, index))
    return shears_boolean_value(lua_toboolean(L, index));
  if (lua_isinteger(L, index))
    return shears_integer_value(lua_tointeger(L, index));
  if (lua_type(L, index) == LUA_TNUMBER)
    return shears_number_value(lua_tonumber(L, index));
  if (bind_test_tensor(L, index))
    return (shears_value){.kind = SHEARS_TENSOR, .tensor = describe_tensor(L, index)};

  shears_value value = {.kind = lua_isstring(L, index) ? SHEARS_STRING : SHEARS_OTHER};
  if (unwrap_plan(L, index)) {
    value.kind = SHEARS_PLAN;
  } else if (value.kind == SHEARS_OTHER) {
    lua_pushstring(L, luaL_typename(L, index));
    lua_replace(L, index);
  }
  value.bytes = lua_tolstring(L, index, &value.size);
  return value;
}

const shears_value *values_describe(lua_State *L, int count) {
  bind_reserve_stack(L, LUA_MINSTACK);
  int first = lua_gettop(L) - count + 1;
  shears_value *values = lua_newuserdatauv(L, (size_t)count * sizeof *values, 0);
  for (int i = 0; i < count; i++)
    values[i] = describe_value(L, first + i);
  lua_createtable(L, count + 1, 0);
  lua_insert(L, first);
  for (int i = count + 1; i > 0; i--)
    lua_rawseti(L, first, i);
  return values;
}
