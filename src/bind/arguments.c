#include "bind/arguments.h"

#include <stdio.h>
#include <string.h>

static int count_parameters(const op_def *op) {
  int count = 0;
  while (op->parameters[count].name)
    count++;
  return count;
}

static bool takes_array(const op_parameter *parameter) {
  return parameter->kind == PARAMETER_TENSORS || parameter->kind == PARAMETER_DIMS ||
         parameter->kind == PARAMETER_INTEGERS;
}

/* A plain table is an options table if it has a string key, or is empty where no array is expected. */
static bool is_options_table(lua_State *L, int index, const op_def *op) {
  if (index < 1 || !lua_istable(L, index))
    return false;
  if (lua_getmetatable(L, index)) {
    lua_pop(L, 1);
    return false;
  }
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    if (lua_type(L, -2) == LUA_TSTRING) {
      lua_pop(L, 2);
      return true;
    }
  }
  return lua_rawlen(L, index) == 0 &&
         (index > count_parameters(op) || !takes_array(&op->parameters[index - 1]));
}

/* Packs `zeros(2, 3)` as `zeros({2, 3})`. Returns the new count of positional arguments. */
static int pack_varargs(lua_State *L, const op_def *op, int positional_count) {
  for (int first = 1; first < positional_count && op->parameters[first - 1].name; first++) {
    if (!op->parameters[first - 1].spread || lua_istable(L, first))
      continue;
    lua_createtable(L, positional_count - first + 1, 0);
    for (int i = first; i <= positional_count; i++) {
      if (lua_isnil(L, i))
        lua_pushboolean(L, false); /* nil would shorten the array instead of being rejected */
      else
        lua_pushvalue(L, i);
      lua_rawseti(L, -2, i - first + 1);
    }
    lua_replace(L, first);
    for (int i = first; i < positional_count; i++)
      lua_remove(L, first + 1);
    return first;
  }
  return positional_count;
}

static void reject_option(lua_State *L, const op_def *op, const char *name, int key) {
  lua_pushstring(L, name);
  lua_pushvalue(L, key);
  lua_newtable(L);
  for (int i = 0; op->parameters[i].name; i++) {
    lua_pushstring(L, op->parameters[i].name);
    lua_rawseti(L, -2, i + 1);
  }
  bind_call_hook(L, "unknown_option", 3, 0);
}

/* Moves each entry of the table on top of the stack to its parameter's index, and pops the table. */
static void unpack_options(lua_State *L, const op_def *op, const char *name) {
  int options = lua_gettop(L);
  for (lua_pushnil(L); lua_next(L, options); lua_settop(L, options + 1)) {
    const char *key = lua_type(L, -2) == LUA_TSTRING ? lua_tostring(L, -2) : "";
    int i = 0;
    while (op->parameters[i].name && strcmp(op->parameters[i].name, key) != 0)
      i++;
    if (!op->parameters[i].name)
      reject_option(L, op, name, options + 1);
    else if (!lua_isnil(L, i + 1))
      bind_fail(L, "%s: %s was given twice, by position and by name", name, key);
    else
      lua_replace(L, i + 1);
  }
  lua_pop(L, 1);
}

void arguments_arrange(lua_State *L, const op_def *op, const char *name) {
  bind_reserve_stack(L, 2 * OP_MAX_PARAMETERS + OP_MAX_OUTPUTS + LUA_MINSTACK);
  int count = count_parameters(op);
  while (lua_gettop(L) > 0 && lua_isnil(L, -1))
    lua_pop(L, 1);
  bool has_options = is_options_table(L, lua_gettop(L), op);
  int positional_count = pack_varargs(L, op, lua_gettop(L) - has_options);
  if (positional_count > count)
    bind_fail(L, "%s: expected at most %d argument%s, got %d", name, count, count == 1 ? "" : "s",
              positional_count);
  lua_settop(L, count + has_options);
  if (has_options) {
    lua_rotate(L, positional_count + 1, -1);
    unpack_options(L, op, name);
  }
}

typedef struct argument_reader {
  lua_State *L;
  const char *name;
  const op_parameter *parameter;
  int index;
  char error_prefix[80];
} argument_reader;

static const char *format_prefix(argument_reader *r) {
  (void)snprintf(r->error_prefix, sizeof r->error_prefix, "%s: %s", r->name, r->parameter->name);
  return r->error_prefix;
}

static tensor *read_number_as_tensor(lua_State *L, int index) {
  tensor *t = nullptr;
  if (lua_isboolean(L, index)) {
    t = bind_new_tensor(L, SHEARS_BOOL, SCALAR_SHAPE);
    *(uint8_t *)tensor_data(t) = (uint8_t)lua_toboolean(L, index);
  } else if (lua_isinteger(L, index)) {
    t = bind_new_tensor(L, SHEARS_INT64, SCALAR_SHAPE);
    *(int64_t *)tensor_data(t) = lua_tointeger(L, index);
  } else {
    t = bind_new_tensor(L, SHEARS_FLOAT64, SCALAR_SHAPE);
    *(double *)tensor_data(t) = lua_tonumber(L, index);
  }
  t->is_number = true;
  return t;
}

static tensor *read_tensor(argument_reader *r) {
  lua_State *L = r->L;
  tensor *t = bind_test_tensor(L, r->index);
  if (t || (lua_isnil(L, r->index) && r->parameter->optional))
    return t;
  if (r->parameter->kind == PARAMETER_OPERAND) {
    if (lua_type(L, r->index) != LUA_TNUMBER && !lua_isboolean(L, r->index))
      bind_fail_expected(L, r->index, format_prefix(r), "a tensor or a number");
    return read_number_as_tensor(L, r->index);
  }
  if (r->parameter->kind == PARAMETER_GENERATOR) {
    if (lua_istable(L, r->index) && lua_getfield(L, r->index, "state") == LUA_TUSERDATA)
      return bind_check_tensor(L, -1, format_prefix(r));
    bind_fail_expected(L, r->index, format_prefix(r), "an sh.Generator");
  }
  if (r->index == 1 && lua_isnil(L, 1))
    bind_fail(L, "%s: expected a tensor, got nil (methods are called with a colon)", format_prefix(r));
  return bind_check_tensor(L, r->index, format_prefix(r));
}

/* Replaces the argument with a private copy of the array, which keeps the tensors alive. */
static void read_tensors(argument_reader *r, op_call *call) {
  lua_State *L = r->L;
  if (!lua_istable(L, r->index) || lua_rawlen(L, r->index) == 0)
    bind_fail_expected(L, r->index, format_prefix(r), "an array of one or more tensors");
  size_t count = lua_rawlen(L, r->index);
  lua_newtable(L);
  for (size_t i = 1; i <= count; i++) {
    lua_rawgeti(L, r->index, (lua_Integer)i);
    if (!bind_test_tensor(L, -1))
      bind_fail(L, "%s: expected tensors, got %s at position %zu", format_prefix(r), bind_describe(L, -1), i);
    lua_rawseti(L, -2, (lua_Integer)i);
  }
  lua_replace(L, r->index);

  tensor **inputs = lua_newuserdatauv(L, (OP_MAX_PARAMETERS + count) * sizeof(tensor *), 0);
  memcpy(inputs, call->inputs, call->input_count * sizeof(tensor *));
  call->inputs = inputs;
  for (size_t i = 1; i <= count; i++) {
    lua_rawgeti(L, r->index, (lua_Integer)i);
    inputs[call->input_count++] = bind_check_tensor(L, -1, r->name);
    lua_pop(L, 1);
  }
}

static int64_t to_zero_based(argument_reader *r, int64_t position) {
  if (position == 0)
    bind_fail(r->L, "%s: positions count from 1, or from -1 at the end; got 0", format_prefix(r));
  return position > 0 ? position - 1 : position;
}

static int64_t read_integer(argument_reader *r) {
  if (lua_isinteger(r->L, r->index))
    return lua_tointeger(r->L, r->index);
  return bind_check_integer(r->L, r->index, format_prefix(r));
}

static int64_t read_choice(argument_reader *r) {
  lua_State *L = r->L;
  const char *const *choices = r->parameter->choices;
  for (int i = 0; choices[i] && lua_type(L, r->index) == LUA_TSTRING; i++)
    if (strcmp(choices[i], lua_tostring(L, r->index)) == 0)
      return i;
  lua_pushfstring(L, "\"%s\"", choices[0]);
  for (int i = 1; choices[i]; i++) {
    lua_pushfstring(L, "%s\"%s\"", choices[i + 1] ? ", " : " or ", choices[i]);
    lua_concat(L, 2);
  }
  bind_fail_expected(L, r->index, format_prefix(r), lua_tostring(L, -1));
}

static op_attribute read_attribute(argument_reader *r) {
  lua_State *L = r->L;
  op_attribute attribute = {.is_set = !(lua_isnil(L, r->index) && r->parameter->optional)};
  if (!attribute.is_set)
    return attribute;
  switch (r->parameter->kind) {
  case PARAMETER_NUMBER:
    if (lua_type(L, r->index) != LUA_TNUMBER)
      bind_fail_expected(L, r->index, format_prefix(r), "a number");
    attribute.number = lua_tonumber(L, r->index);
    break;
  case PARAMETER_INTEGER:
    attribute.integer = read_integer(r);
    break;
  case PARAMETER_FLAG:
    if (!lua_isboolean(L, r->index))
      bind_fail_expected(L, r->index, format_prefix(r), "true or false");
    attribute.integer = lua_toboolean(L, r->index);
    break;
  case PARAMETER_DTYPE:
    attribute.integer = bind_check_dtype(L, r->index, format_prefix(r));
    break;
  case PARAMETER_CHOICE:
    attribute.integer = read_choice(r);
    break;
  case PARAMETER_POSITION:
  case PARAMETER_DIM:
    attribute.integer = to_zero_based(r, read_integer(r));
    break;
  default:
    attribute.list = bind_check_integers(L, r->index, format_prefix(r));
    for (int i = 0; i < attribute.list.rank && r->parameter->kind == PARAMETER_DIMS; i++)
      attribute.list.sizes[i] = to_zero_based(r, attribute.list.sizes[i]);
  }
  return attribute;
}

void arguments_read(lua_State *L, op_call *call, const char *name) {
  argument_reader r = {.L = L, .name = name, .parameter = call->def->parameters, .index = 1};
  for (op_attribute *attribute = call->attributes; r.parameter->name; r.parameter++, r.index++) {
    if (r.parameter->kind == PARAMETER_TENSORS)
      read_tensors(&r, call);
    else if (parameter_is_input(r.parameter))
      call->inputs[call->input_count++] = read_tensor(&r);
    else
      *attribute++ = read_attribute(&r);
  }
}
