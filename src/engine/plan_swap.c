/* Opens a plan that a script returned, and checks that it can replace the running plan. */
#include <string.h>

#include "engine/internal.h"

shears_status shears_plan_from_value(const shears_value *value, const shears_plan_options *options,
                                     shears_plan **plan, shears_error *error) {
  static const char *const kinds[] = {"nil", "a boolean", "an integer", "a number", "a string", "a tensor"};
  if (value && value->kind == SHEARS_PLAN)
    return shears_plan_from_memory(value->bytes, value->size, options, plan, error);
  if (plan)
    *plan = nullptr;
  const char *actual = !value                                  ? "nothing"
                       : (size_t)value->kind < COUNT_OF(kinds) ? kinds[value->kind]
                                                               : "another value";
  return engine_fail(error, SHEARS_ERROR_ARGUMENT, "expected a plan from sh.compile, got %s", actual);
}

static shape get_port_shape(const shears_port *port) {
  shape s = {.rank = port->rank};
  memcpy(s.sizes, port->shape, (size_t)s.rank * sizeof(int64_t));
  return s;
}

static shears_status compare_ports(const shears_plan *current, const shears_plan *next, const char *role,
                                   const shears_port *(*get_port)(const shears_plan *, size_t),
                                   shears_error *error) {
  for (size_t i = 0;; i++) {
    const shears_port *old = get_port(current, i), *new = get_port(next, i);
    if (!old && !new)
      return SHEARS_OK;
    if (!old || !new)
      return engine_fail(error, SHEARS_ERROR_ARGUMENT, "the new plan has %s %ss than the running one",
                         old ? "fewer" : "more", role);
    /* A port may be renamed, but not moved: the host would pass it another port's buffer. */
    const shears_port *other;
    for (size_t j = 0; strcmp(old->name, new->name) != 0 && (other = get_port(current, j)); j++)
      if (strcmp(other->name, new->name) == 0)
        return engine_fail(error, SHEARS_ERROR_ARGUMENT,
                           "%s %s: expected it at index %zu, as in the running plan, got index %zu", role,
                           new->name, j, i);
    if (old->dtype != new->dtype || !shape_equal(get_port_shape(old), get_port_shape(new)))
      return engine_fail(error, SHEARS_ERROR_ARGUMENT,
                         "%s %s: expected %s %s, as in the running plan, got %s %s", role, new->name,
                         dtype_get_name(old->dtype), shape_format(get_port_shape(old)).text,
                         dtype_get_name(new->dtype), shape_format(get_port_shape(new)).text);
    if (old->batch_axis != new->batch_axis)
      return engine_fail(error, SHEARS_ERROR_ARGUMENT,
                         "%s %s: expected the batch on axis %d, as in the running plan, got %d", role,
                         new->name, old->batch_axis, new->batch_axis);
  }
}

shears_status shears_plan_check_swap(const shears_plan *current, const shears_plan *next,
                                     shears_error *error) {
  if (!current || !next)
    return engine_fail(error, SHEARS_ERROR_ARGUMENT, "expected two plans, got NULL");
  if (shears_plan_max_batch(next) < shears_plan_max_batch(current))
    return engine_fail(error, SHEARS_ERROR_ARGUMENT,
                       "expected a max_batch of at least %zu, as in the running plan, got %zu",
                       shears_plan_max_batch(current), shears_plan_max_batch(next));
  TRY(compare_ports(current, next, "input", shears_plan_input, error));
  return compare_ports(current, next, "output", shears_plan_output, error);
}
