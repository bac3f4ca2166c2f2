/* Helpers of shape rules and forward functions. */
#include <inttypes.h>

#include "op/op.h"

shears_status op_add_output(op_call *call, shears_dtype dtype, shape s) {
  tensor *output = (call->is_shape_only ? tensor_new_shape_only : tensor_new)(call->ctx, dtype, s);
  if (!output)
    return call->ctx->error.status;
  call->outputs[call->output_count++] = output;
  return SHEARS_OK;
}

shears_status op_add_view(op_call *call, const tensor *view) {
  TRY(shape_check(call->ctx, view->shape));
  tensor *output = tensor_alias(call->ctx, view);
  if (!output)
    return SHEARS_ERROR_MEMORY;
  if (tensor_count(output) == 0) {
    /* An empty view is never read, so reset its geometry, which might lie outside the storage. */
    output->offset = 0;
    tensor_set_dense_shape(output, output->shape);
  }
  call->outputs[call->output_count++] = output;
  return SHEARS_OK;
}

shears_status op_same_shape(op_call *call) {
  return op_add_output(call, call->inputs[0]->dtype, call->inputs[0]->shape);
}

shears_status op_normalize_index(op_call *call, const char *label, int64_t count, int64_t *index) {
  if (*index >= -count && *index < count) {
    *index += *index < 0 ? count : 0;
    return SHEARS_OK;
  }
  int64_t lua_index = *index < 0 ? *index : *index + 1;
  if (count == 0)
    return OP_FAIL(call, "%s %" PRId64 " is out of range: the size is 0", label, lua_index);
  return OP_FAIL(call, "%s %" PRId64 " is out of range: expected 1 to %" PRId64 ", or -%" PRId64 " to -1",
                 label, lua_index, count, count);
}

shears_status op_check_float(op_call *call, const char *name, const tensor *t) {
  if (dtype_is_float(t->dtype))
    return SHEARS_OK;
  return OP_FAIL(call, "%s: expected a float tensor, got %s (convert it with :float())", name,
                 dtype_get_name(t->dtype));
}

shears_status op_check_shape(op_call *call, size_t input, shape expected) {
  const tensor *t = input < call->input_count ? call->inputs[input] : nullptr;
  if (t && !shape_equal(t->shape, expected))
    return OP_FAIL(call, "%s: expected the shape %s, got %s", op_get_input_name(call, input),
                   shape_format(expected).text, shape_format(t->shape).text);
  return SHEARS_OK;
}

bool op_can_broadcast(shape from, shape to) {
  shape common;
  return shape_broadcast(from, to, &common) && shape_equal(common, to);
}

shears_status op_broadcast_shape(op_call *call, shape *result) {
  *result = SCALAR_SHAPE;
  for (size_t i = 0; i < call->input_count; i++)
    if (call->inputs[i] && !shape_broadcast(*result, call->inputs[i]->shape, result))
      return OP_FAIL(call, "expected shapes that broadcast together, got %s and %s",
                     shape_format(*result).text, shape_format(call->inputs[i]->shape).text);
  return shape_check(call->ctx, *result);
}

static shears_dtype promote_integers(shears_dtype a, shears_dtype b) {
  if (a == b || b == SHEARS_BOOL)
    return a;
  if (a == SHEARS_BOOL)
    return b;
  return a == SHEARS_INT64 || b == SHEARS_INT64 ? SHEARS_INT64 : SHEARS_INT32;
}

shears_dtype op_promote_dtypes(const op_call *call, size_t first) {
  /* Arrays take priority over scalars, and scalars over numbers; bool has the lowest priority. */
  enum { ARRAYS, SCALARS, NUMBERS, TIER_COUNT };
  shears_dtype widest[TIER_COUNT] = {SHEARS_BOOL, SHEARS_BOOL, SHEARS_BOOL};
  for (size_t i = first; i < call->input_count; i++) {
    const tensor *t = call->inputs[i];
    if (!t)
      continue;
    if (dtype_is_float(t->dtype))
      return call->float_dtype;
    int tier = t->shape.rank > 0 ? ARRAYS : SCALARS;
    if (t->is_number)
      tier = NUMBERS;
    widest[tier] = promote_integers(widest[tier], t->dtype);
  }
  for (int tier = ARRAYS; tier < TIER_COUNT; tier++)
    if (widest[tier] != SHEARS_BOOL)
      return widest[tier];
  return SHEARS_BOOL;
}

random_state *op_get_random_state(op_call *call, tensor *generator) {
  if (!generator)
    return &call->ctx->random;
  tensor_mark_written(call->ctx, generator);
  return tensor_data(generator);
}

op_axis op_get_axis(shape s, int64_t dim) {
  return (op_axis){shape_multiply_sizes(s, 0, (int)dim), s.rank > 0 ? s.sizes[dim] : 1,
                   shape_multiply_sizes(s, (int)dim + 1, s.rank)};
}
