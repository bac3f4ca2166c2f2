/* The C part of shears.optim. No function creates a userdata for a gradient, which would retain its memory
 * until the next collection. Tables are accessed raw, so they keep the borrowed tensors alive. */
#include <stdckdint.h>

#include "bind/bind.h"
#include "op/autograd.h"
#include "op/optimize.h"

/* Pushes a buffer of one item per entry of the array at index 1. */
static void *push_buffer(lua_State *L, size_t item_size, size_t *count) {
  luaL_checktype(L, 1, LUA_TTABLE);
  *count = lua_rawlen(L, 1);
  ptrdiff_t size;
  if (ckd_mul(&size, *count, item_size))
    bind_fail(L, "too many parameters");
  return lua_newuserdatauv(L, (size_t)size, 0);
}

static tensor *get_tensor_entry(lua_State *L, int table, size_t index, const char *error_prefix) {
  lua_rawgeti(L, table, (lua_Integer)index + 1);
  tensor *t = bind_check_tensor(L, -1, error_prefix);
  lua_pop(L, 1);
  return t;
}

static float get_number(lua_State *L, int table, const char *name, float default_value) {
  lua_pushstring(L, name);
  float value = lua_rawget(L, table) == LUA_TNIL ? default_value : (float)bind_check_number(L, -1, name);
  lua_pop(L, 1);
  return value;
}

static parameter_update check_update(lua_State *L, int table) {
  luaL_checktype(L, table, LUA_TTABLE);
  parameter_update update = {.parameter = get_tensor_entry(L, table, 0, "parameter")};
  size_t moment_count = lua_rawlen(L, table) - 1;
  luaL_argcheck(L, moment_count <= OPTIMIZER_MAX_MOMENTS, 1, "too many moments");
  for (size_t i = 0; i < moment_count; i++)
    update.moments[i] = get_tensor_entry(L, table, i + 1, "optimizer state");
  update.rule = (optimizer_rule){
      .kind = (optimizer_kind)moment_count,
      .rate = get_number(L, table, "rate", 0),
      .sign = get_number(L, table, "sign", 1),
      .weight_decay = get_number(L, table, "weight_decay", 0),
      .weight_scale = get_number(L, table, "weight_scale", 1),
      .first = {get_number(L, table, "first_decay", 0), get_number(L, table, "first_gain", 1)},
      .second = {get_number(L, table, "second_decay", 0), get_number(L, table, "second_gain", 1)},
      .nesterov_factor = get_number(L, table, "nesterov_factor", 0),
      .rms_scale = get_number(L, table, "rms_scale", 1),
      .epsilon = get_number(L, table, "epsilon", 0),
  };
  return update;
}

/* apply_updates(updates) -> nothing, or the parameters whose updates are not finite; then none is applied.
 * Each update is {parameter, moment, ...} with the fields of an optimizer_rule. */
static int apply_updates(lua_State *L) {
  size_t count;
  parameter_update *updates = push_buffer(L, sizeof *updates, &count);
  shears_status status;
  do {
    for (size_t i = 0; i < count; i++) {
      lua_rawgeti(L, 1, (lua_Integer)i + 1);
      updates[i] = check_update(L, lua_gettop(L));
      lua_pop(L, 1);
    }
    status = optimize_step(bind_get_context(L), updates, count);
  } while (bind_should_retry(L, status));
  bind_check(L, status, "step");
  lua_Integer rejected_count = 0;
  for (size_t i = 0; i < count; i++) {
    if (!updates[i].is_rejected)
      continue;
    if (rejected_count == 0)
      lua_newtable(L);
    if (lua_rawgeti(L, 1, (lua_Integer)i + 1) == LUA_TTABLE) { /* a finalizer may have changed the array */
      lua_rawgeti(L, -1, 1);
      lua_remove(L, -2);
    }
    lua_rawseti(L, -2, ++rejected_count);
  }
  return rejected_count > 0;
}

/* get_gradient_origin(tensor) -> the fields of a gradient_origin */
static int get_gradient_origin(lua_State *L) {
  gradient_origin origin = autograd_get_origin(bind_check_tensor(L, 1, "parameter"));
  lua_pushstring(L, origin.op_name);
  lua_pushboolean(L, origin.is_confirmed);
  return 2;
}

/* is_finite(tensor) -> whether a float32 tensor has no NaN and no infinity */
static int is_finite(lua_State *L) {
  const tensor *t = bind_check_tensor(L, 1, "tensor");
  luaL_argcheck(L, t->dtype == SHEARS_FLOAT32, 1, "expected float32");
  lua_pushboolean(L, autograd_is_finite(bind_get_context(L), t));
  return 1;
}

static int has_gradient(lua_State *L) {
  lua_pushboolean(L, autograd_get_grad(bind_check_tensor(L, 1, "parameter")) != nullptr);
  return 1;
}

/* get_pruned_flags(tensor) -> a bool tensor, true where its direct mask prunes; nil without such a mask */
static int get_pruned_flags(lua_State *L) {
  const tensor *t = bind_check_tensor(L, 1, "parameter");
  if (!t->slot_mask)
    return 0;
  const tensor *result = bind_new_tensor(L, SHEARS_BOOL, t->shape);
  /* The allocation may have run a finalizer. */
  if (!t->slot_mask || !shape_equal(t->shape, result->shape))
    return 0;
  const uint8_t *bits = tensor_data(t->slot_mask);
  uint8_t *flags = tensor_data(result);
  for (int64_t i = 0, count = tensor_count(t); i < count; i++)
    flags[i] = !(bits[i / 8] >> i % 8 & 1);
  return 1;
}

static tensor **push_parameters(lua_State *L, size_t *count) {
  tensor **parameters = push_buffer(L, sizeof(tensor *), count);
  for (size_t i = 0; i < *count; i++)
    parameters[i] = get_tensor_entry(L, 1, i, "parameters");
  return parameters;
}

/* compute_gradient_norm(parameters, order) */
static int compute_gradient_norm(lua_State *L) {
  double order = bind_check_number(L, 2, "norm_type");
  size_t count;
  tensor **parameters = push_parameters(L, &count);
  lua_pushnumber(L, gradients_compute_norm(parameters, count, order));
  return 1;
}

/* scale_gradients(parameters, factor) */
static int scale_gradients(lua_State *L) {
  float factor = (float)bind_check_number(L, 2, "factor");
  size_t count;
  tensor **parameters = push_parameters(L, &count);
  gradients_scale(bind_get_context(L), parameters, count, factor);
  return 0;
}

/* clamp_gradients(parameters, bound) */
static int clamp_gradients(lua_State *L) {
  float bound = (float)bind_check_number(L, 2, "clip_value");
  size_t count;
  tensor **parameters = push_parameters(L, &count);
  gradients_clamp(bind_get_context(L), parameters, count, bound);
  return 0;
}

void bind_open_optim(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"apply_updates", apply_updates},
      {"get_gradient_origin", get_gradient_origin},
      {"is_finite", is_finite},
      {"has_gradient", has_gradient},
      {"get_pruned_flags", get_pruned_flags},
      {"compute_gradient_norm", compute_gradient_norm},
      {"scale_gradients", scale_gradients},
      {"clamp_gradients", clamp_gradients},
      {},
  };
  luaL_setfuncs(L, functions, 0);
}
