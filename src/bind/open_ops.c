/* Exposes each operator as a Lua function in core.ops, and its definition in core.operators. */
#include "bind/arguments.h"

enum { UPVALUE_OP = 1, UPVALUE_NAME, UPVALUE_INPLACE };

/* Pushes the operator's name, and a table of its arguments by name. */
static void push_call(lua_State *L, const op_def *op) {
  lua_pushvalue(L, lua_upvalueindex(UPVALUE_NAME));
  lua_newtable(L);
  for (int i = 0; op->parameters[i].name; i++) {
    lua_pushvalue(L, i + 1);
    lua_setfield(L, -2, op->parameters[i].name);
  }
}

/* Offers the call to the hook "intercept". Returns the number of its results, or 0 if it declines. */
static int intercept_call(lua_State *L, const op_def *op) {
  int top = lua_gettop(L);
  bind_reserve_stack(L, LUA_MINSTACK);
  push_call(L, op);
  bind_call_hook(L, "intercept", 2, LUA_MULTRET);
  if (lua_gettop(L) > top && lua_isnil(L, top + 1))
    lua_settop(L, top);
  return lua_gettop(L) - top;
}

/* Calls the tracer with the operator's name, its named arguments, and the results on top of the stack. */
static void report_to_tracer(lua_State *L, const op_def *op, int result_count) {
  int first_result = lua_gettop(L) - result_count + 1;
  bind_reserve_stack(L, result_count + LUA_MINSTACK);
  push_call(L, op);
  for (int i = 0; i < result_count; i++)
    lua_pushvalue(L, first_result + i);
  bind_call_hook(L, "trace", 2 + result_count, 0);
}

static int push_outputs(lua_State *L, op_call *call, const char *name) {
  int first = lua_gettop(L) + 1;
  for (int i = 0; i <= call->def->extra_output_count; i++)
    bind_reserve_tensor(L);
  BIND_RETRY(L, op_apply(call), name);
  for (int i = 0; i < call->output_count; i++) {
    if (i <= call->def->extra_output_count)
      *(tensor **)lua_touserdata(L, first + i) = call->outputs[i];
    else
      tensor_release(call->ctx, call->outputs[i]);
  }
  int count = call->output_count <= call->def->extra_output_count ? call->output_count
                                                                  : call->def->extra_output_count + 1;
  lua_settop(L, first + count - 1);
  for (int i = 0; i < count; i++)
    bind_register_tensor(L, first + i);
  return count;
}

static bool is_subclass(lua_State *L, int index) {
  if (!lua_istable(L, index) || luaL_getmetafield(L, index, "__tensor_subclass") == LUA_TNIL)
    return false;
  lua_pop(L, 1);
  return true;
}

/* Searches the value at `index`, and `depth` levels of its tables: options, and the arrays in them. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by `depth` */
static bool contains_subclass(lua_State *L, int index, int depth) {
  if (!lua_istable(L, index))
    return false;
  if (is_subclass(L, index))
    return true;
  int top = lua_gettop(L);
  bool is_found = false;
  for (lua_pushnil(L); depth > 0 && !is_found && lua_next(L, index); lua_pop(L, 1))
    is_found = contains_subclass(L, top + 2, depth - 1);
  lua_settop(L, top);
  return is_found;
}

static int call_with_subclasses(lua_State *L) {
  int count = lua_gettop(L);
  lua_pushvalue(L, lua_upvalueindex(UPVALUE_NAME));
  lua_insert(L, 1);
  bind_call_hook(L, "subclass_operator", count + 1, LUA_MULTRET);
  return lua_gettop(L);
}

static bool is_layer_operator(const op_def *op) {
  return op->channels == CHANNELS_WEIGHTED;
}

static int call_operator(lua_State *L) {
  for (int i = lua_gettop(L); i > 0; i--)
    if (contains_subclass(L, i, 2))
      return call_with_subclasses(L);

  binding *state = bind_get_state(L);
  const char *name = lua_tostring(L, lua_upvalueindex(UPVALUE_NAME));
  tensor *inputs[OP_MAX_PARAMETERS];
  op_call call = {
      .ctx = &state->ctx, .def = lua_touserdata(L, lua_upvalueindex(UPVALUE_OP)), .inputs = inputs};
  arguments_arrange(L, call.def, name);
  arguments_read(L, &call, name);

  int count = state->interceptor_count > 0 && is_layer_operator(call.def) ? intercept_call(L, call.def) : 0;
  if (count > 0)
    return count;
  count = 1;
  if (lua_toboolean(L, lua_upvalueindex(UPVALUE_INPLACE))) {
    bind_check_tensor(L, 1, name);
    BIND_RETRY(L, op_apply_in_place(&call), name);
    lua_pushvalue(L, 1);
  } else {
    count = push_outputs(L, &call, name);
  }
  if (state->is_tracing)
    report_to_tracer(L, call.def, count);
  return count;
}

static void add_function(lua_State *L, int ops_index, const op_def *op, bool is_inplace) {
  lua_pushfstring(L, "%s%s", op->name, is_inplace ? "_" : "");
  lua_pushlightuserdata(L, (void *)op);
  lua_pushvalue(L, -2);
  lua_pushboolean(L, is_inplace);
  lua_pushcclosure(L, call_operator, 3);
  lua_rawset(L, ops_index);
}

static void set_flag(lua_State *L, const char *key, bool value) {
  if (!value)
    return;
  lua_pushboolean(L, true);
  lua_setfield(L, -2, key);
}

static void push_default(lua_State *L, const op_parameter *parameter) {
  switch (parameter->kind) {
  case PARAMETER_NUMBER:
    lua_pushnumber(L, parameter->default_value);
    break;
  case PARAMETER_FLAG:
    lua_pushboolean(L, parameter->default_value != 0);
    break;
  case PARAMETER_CHOICE:
    lua_pushstring(L, parameter->choices[(int)parameter->default_value]);
    break;
  case PARAMETER_INTEGER:
    lua_pushinteger(L, (lua_Integer)parameter->default_value);
    break;
  default:
    if (parameter->default_value != 0 &&
        (parameter->kind == PARAMETER_DIM || parameter->kind == PARAMETER_POSITION))
      lua_pushinteger(L, (lua_Integer)parameter->default_value);
    else
      lua_pushnil(L);
  }
}

static void push_parameter(lua_State *L, const op_parameter *parameter) {
  static const char *const kinds[] = {"tensor",  "operand",  "floats",  "indices", "generator",
                                      "tensors", "number",   "integer", "flag",    "dtype",
                                      "choice",  "position", "dim",     "dims",    "integers"};
  lua_newtable(L);
  bind_set_text(L, "name", parameter->name);
  bind_set_text(L, "kind", kinds[parameter->kind]);
  set_flag(L, "optional", parameter->optional);
  set_flag(L, "spread", parameter->spread);
  if (parameter->optional && !parameter->no_default) {
    push_default(L, parameter);
    lua_setfield(L, -2, "default");
  }
  if (!parameter->choices)
    return;
  bind_push_strings(L, parameter->choices);
  lua_setfield(L, -2, "choices");
}

static void push_description(lua_State *L, const op_def *op) {
  static const char *const channels[] = {"opaque",  "elementwise", "rearranged", "along_dim",
                                         "spatial", "normalized",  "weighted"};
  lua_newtable(L);
  bind_set_text(L, "name", op->name);
  bind_set_text(L, "summary", op->summary);
  bind_set_text(L, "channels", channels[op->channels]);
  bind_set_text(L, "lowering", op->lowering);
  bind_set_integer(L, "code", op->code);
  set_flag(L, "is_function", op->flags & OP_FUNCTION);
  set_flag(L, "is_method", op->flags & OP_METHOD);
  set_flag(L, "is_functional", op->flags & OP_FUNCTIONAL);
  set_flag(L, "in_place", op->flags & OP_IN_PLACE);
  set_flag(L, "random", op->flags & OP_RANDOM);
  set_flag(L, "differentiable", op->backward != nullptr);
  lua_newtable(L);
  for (int i = 0; op->parameters[i].name; i++) {
    push_parameter(L, &op->parameters[i]);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, "parameters");
}

/* set_tracing(enabled) -> the previous setting */
static int set_tracing(lua_State *L) {
  binding *state = bind_get_state(L);
  bool was_tracing = state->is_tracing;
  state->is_tracing = lua_toboolean(L, 1);
  lua_pushboolean(L, was_tracing);
  return 1;
}

static int start_intercepting(lua_State *L) {
  bind_get_state(L)->interceptor_count++;
  return 0;
}

static int stop_intercepting(lua_State *L) {
  binding *state = bind_get_state(L);
  state->interceptor_count -= state->interceptor_count > 0;
  return 0;
}

void bind_open_ops(lua_State *L) {
  int core = lua_gettop(L);
  luaL_setfuncs(L,
                (const luaL_Reg[]){{"set_tracing", set_tracing},
                                   {"start_intercepting", start_intercepting},
                                   {"stop_intercepting", stop_intercepting},
                                   {}},
                0);
  lua_newtable(L);
  lua_newtable(L);
  const op_def *op = nullptr;
  for (size_t i = 0; (op = op_def_get(i)) != nullptr; i++) {
    add_function(L, core + 1, op, false);
    if (op->flags & OP_IN_PLACE)
      add_function(L, core + 1, op, true);
    push_description(L, op);
    lua_setfield(L, core + 2, op->name);
  }
  lua_setfield(L, core, "operators");
  lua_setfield(L, core, "ops");
}
