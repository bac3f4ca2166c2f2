/* Gradient mode, the gradients of tensors, backward passes, and backward rules written in Lua. */
#include "bind/bind.h"
#include "op/autograd.h"

static const char pass_type_name[] = "shears.BackwardPass";

static int is_grad_enabled(lua_State *L) {
  lua_pushboolean(L, !bind_get_context(L)->mode.no_grad);
  return 1;
}

/* set_grad_enabled(enabled) -> the previous setting */
static int set_grad_enabled(lua_State *L) {
  bool enabled = lua_toboolean(L, 1);
  is_grad_enabled(L);
  bind_get_context(L)->mode.no_grad = !enabled;
  return 1;
}

static int requires_grad(lua_State *L) {
  const tensor *t = bind_check_tensor(L, 1, "requires_grad");
  lua_pushboolean(L, t->requires_grad || (t->base && t->base->write_count != t->write_count));
  return 1;
}

static int set_requires_grad(lua_State *L) {
  tensor *t = bind_check_tensor(L, 1, "requires_grad");
  if (!lua_isboolean(L, 2))
    bind_fail_expected(L, 2, "requires_grad", "true or false");
  bind_check(L, autograd_set_requires_grad(bind_get_context(L), t, lua_toboolean(L, 2)), "requires_grad");
  return 0;
}

/* get_grad_fn(t) -> the name of the operator that computed `t`; nil for a leaf */
static int get_grad_fn(lua_State *L) {
  lua_pushstring(L, autograd_get_op_name(bind_check_tensor(L, 1, "grad_fn")));
  return 1;
}

static int get_grad(lua_State *L) {
  const tensor *t = bind_check_tensor(L, 1, "grad");
  bind_reserve_tensor(L);
  bind_assign_tensor(L, autograd_get_grad(t));
  return 1;
}

static int set_grad(lua_State *L) {
  tensor *t = bind_check_tensor(L, 1, "grad");
  const tensor *grad = lua_isnoneornil(L, 2) ? nullptr : bind_check_tensor(L, 2, "grad");
  bind_check(L, autograd_set_grad(bind_get_context(L), t, grad), "grad");
  return 0;
}

static int retain_grad(lua_State *L) {
  bind_check(L, autograd_retain_grad(bind_get_context(L), bind_check_tensor(L, 1, "retain_grad")),
             "retain_grad");
  return 0;
}

static int replace_data(lua_State *L) {
  tensor *t = bind_check_tensor(L, 1, "data");
  bind_check(L, autograd_replace_data(bind_get_context(L), t, bind_check_tensor(L, 2, "data")), "data");
  return 0;
}

/* ---- Passes ---- */

typedef struct pass_handle {
  autograd_pass *pass;
  bool is_stepping; /* a Lua rule is running, and must not access the pass */
} pass_handle;

static pass_handle *check_pass(lua_State *L) {
  pass_handle *handle = luaL_checkudata(L, 1, pass_type_name);
  if (!handle->pass || handle->is_stepping)
    bind_fail(L, "backward: this pass is %s", handle->pass ? "in the middle of a step" : "closed");
  return handle;
}

static int close_pass(lua_State *L) {
  pass_handle *handle = luaL_checkudata(L, 1, pass_type_name);
  if (!handle->is_stepping) {
    autograd_end(handle->pass);
    handle->pass = nullptr;
  }
  return 0;
}

/* begin_backward(retain_graph) */
static int begin_backward(lua_State *L) {
  bool retain_graph = lua_toboolean(L, 1);
  pass_handle *handle = bind_new_userdata(L, pass_type_name, sizeof *handle, 0);
  handle->pass = autograd_begin(bind_get_context(L), retain_graph);
  bind_check(L, handle->pass ? SHEARS_OK : SHEARS_ERROR_MEMORY, "backward");
  return 1;
}

/* pass:seed(t, grad) */
static int seed_pass(lua_State *L) {
  tensor *t = bind_check_tensor(L, 2, "backward");
  const tensor *grad = lua_isnoneornil(L, 3) ? nullptr : bind_check_tensor(L, 3, "backward: gradient");
  bind_check(L, autograd_seed(check_pass(L)->pass, t, grad), "backward");
  return 0;
}

static int watch_input(lua_State *L) {
  bind_check(L, autograd_watch(check_pass(L)->pass, bind_check_tensor(L, 2, "grad: inputs")), "grad: inputs");
  return 0;
}

/* pass:step() -> whether more steps remain */
static int step_pass(lua_State *L) {
  bool is_done = false;
  shears_status status;
  do {
    pass_handle *handle = check_pass(L);
    handle->is_stepping = true;
    status = autograd_step(handle->pass, L, &is_done);
    handle->is_stepping = false;
  } while (bind_should_retry(L, status));
  bind_check(L, status, "backward");
  lua_pushboolean(L, !is_done);
  return 1;
}

static int finish_pass(lua_State *L) {
  BIND_RETRY(L, autograd_finish(check_pass(L)->pass), "backward");
  return 0;
}

static int get_input_grad(lua_State *L) {
  const tensor *t = bind_check_tensor(L, 2, "grad: inputs");
  tensor **handle = bind_reserve_tensor(L);
  bind_check(L, autograd_copy_grad(check_pass(L)->pass, t, handle), "grad");
  if (!*handle)
    return 0;
  bind_register_tensor(L, -1);
  return 1;
}

/* ---- Rules written in Lua. The rule is a function in the registry, from gradients to gradients. ---- */

typedef struct rule_call {
  int handle;
  tensor *const *grads;
  int grad_count;
  tensor **results;
  int result_count;
} rule_call;

static int call_rule(lua_State *L) {
  const rule_call *call = lua_touserdata(L, 1);
  context *ctx = bind_get_context(L);
  bind_reserve_stack(L, call->grad_count + call->result_count + LUA_MINSTACK);
  lua_rawgeti(L, LUA_REGISTRYINDEX, call->handle);
  for (int i = 0; i < call->grad_count; i++) {
    /* Pass copies, since the rule may write to them and other nodes may share the originals. */
    const tensor *grad = call->grads[i];
    if (grad)
      tensor_copy(bind_new_tensor(L, SHEARS_FLOAT32, grad->shape), grad);
    else
      lua_pushnil(L);
  }
  lua_call(L, call->grad_count, call->result_count);
  for (int i = 0; i < call->result_count; i++) {
    if (lua_isnil(L, 2 + i))
      continue;
    call->results[i] = tensor_alias(ctx, bind_check_tensor(L, 2 + i, "the result of a custom backward"));
    bind_check(L, call->results[i] ? SHEARS_OK : SHEARS_ERROR_MEMORY, "backward");
  }
  return 0;
}

/* If the rule raises, the error value stays on top of the stack, for bind_raise. */
static shears_status run_rule(const custom_gradient *self, void *caller, tensor *const grads[],
                              size_t grad_count, tensor *results[], size_t result_count) {
  rule_call call = {self->handle, grads, (int)grad_count, results, (int)result_count};
  lua_State *L = caller;
  context *ctx = bind_get_context(L);
  if (!lua_checkstack(L, LUA_MINSTACK))
    return FAIL(ctx, SHEARS_ERROR_MEMORY, "out of memory: the Lua stack is full");
  lua_pushcfunction(L, call_rule);
  lua_pushlightuserdata(L, &call);
  return lua_pcall(L, 1, 0, 0) == LUA_OK ? SHEARS_OK : FAIL(ctx, SHEARS_ERROR_SCRIPT, "a Lua rule failed");
}

/* This can run in a finalizer of any coroutine, so it uses the main thread, which outlives them all. */
static void release_rule(const custom_gradient *self) {
  if (lua_checkstack(self->owner, 2))
    luaL_unref(self->owner, LUA_REGISTRYINDEX, self->handle);
}

/* record_custom(rule, input_count, inputs..., outputs...) ignores values that are not tensors. */
static int record_custom(lua_State *L) {
  constexpr int FIRST_VALUE = 3;
  constexpr int MAX_VALUES = 1000;
  luaL_checktype(L, 1, LUA_TFUNCTION);
  int count = lua_gettop(L) - FIRST_VALUE + 1;
  int64_t input_count = bind_check_integer(L, 2, "apply");
  if (input_count < 0 || input_count > count || count > MAX_VALUES)
    bind_fail(L, "apply: expected at most %d arguments and results, got %d", MAX_VALUES, count);
  tensor **tensors = lua_newuserdatauv(L, (size_t)count * sizeof(tensor *), 0);
  for (int i = 0; i < count; i++) {
    tensors[i] = bind_test_tensor(L, FIRST_VALUE + i);
    if (i >= input_count && tensors[i] &&
        (tensors[i]->history || tensors[i]->base || tensors[i]->is_gradient))
      bind_fail(L, "apply: expected detached results");
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  custom_gradient rule = {run_rule, release_rule, lua_tothread(L, -1), LUA_NOREF};
  lua_pushvalue(L, 1);
  rule.handle = luaL_ref(L, LUA_REGISTRYINDEX);
  shears_status status = autograd_record_custom(bind_get_context(L), rule, tensors, (size_t)input_count,
                                                tensors + input_count, (size_t)(count - input_count));
  bind_check(L, status, "apply");
  return 0;
}

void bind_open_autograd(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"is_grad_enabled", is_grad_enabled},
      {"set_grad_enabled", set_grad_enabled},
      {"requires_grad", requires_grad},
      {"set_requires_grad", set_requires_grad},
      {"get_grad_fn", get_grad_fn},
      {"get_grad", get_grad},
      {"set_grad", set_grad},
      {"retain_grad", retain_grad},
      {"replace_data", replace_data},
      {"begin_backward", begin_backward},
      {"record_custom", record_custom},
      {},
  };
  static const luaL_Reg methods[] = {
      {"seed", seed_pass},     {"watch", watch_input},       {"step", step_pass},
      {"finish", finish_pass}, {"get_grad", get_input_grad}, {},
  };
  luaL_setfuncs(L, functions, 0);
  bind_define_closable(L, pass_type_name, close_pass, methods);
}
