/* Concatenation along a dimension. */
#include "op/compose.h"

/* Unlike arithmetic, concatenation preserves a dtype that all inputs share. */
static shears_dtype get_result_dtype(const op_call *call) {
  for (size_t i = 1; i < call->input_count; i++)
    if (call->inputs[i]->dtype != call->inputs[0]->dtype)
      return op_promote_dtypes(call, 0);
  return call->inputs[0]->dtype;
}

static shears_status cat_shape(op_call *call) {
  if (call->input_count == 0)
    return OP_FAIL(call, "expected at least one tensor, got none");
  shape first = call->inputs[0]->shape;
  int64_t dim = call->attributes[0].integer;
  if (first.rank == 0)
    return OP_FAIL(call,
                   "expected tensors with at least one dimension, got a scalar (join those with stack)");
  shape result = first;
  for (size_t i = 1; i < call->input_count; i++) {
    shape part = call->inputs[i]->shape;
    shape expected = first;
    expected.sizes[dim] = part.sizes[dim];
    if (!shape_equal(part, expected))
      return OP_FAIL(call,
                     "expected shapes that differ in dimension %d only, got %s first and %s for tensor %zu",
                     (int)dim + 1, shape_format(first).text, shape_format(part).text, i + 1);
    result.sizes[dim] += part.sizes[dim];
    TRY(shape_check(call->ctx, result));
  }
  return op_add_output(call, get_result_dtype(call), result);
}

static void cat_forward(op_call *call) {
  int64_t dim = call->attributes[0].integer;
  tensor part = *call->outputs[0];
  for (size_t i = 0; i < call->input_count; i++) {
    part.shape = call->inputs[i]->shape;
    tensor_copy(&part, call->inputs[i]);
    part.offset += part.shape.sizes[dim] * part.strides[dim];
  }
}

static void cat_backward(op_gradient *g) {
  int64_t dim = g->call->attributes[0].integer;
  int64_t start = 0;
  for (size_t i = 0; i < g->call->input_count; i++) {
    int64_t length = g->call->inputs[i]->shape.sizes[dim];
    if (g->needs_grad[i])
      g->results[i] = op_narrow(g->scope, g->grads[0], dim, length > 0 ? start : 0, length);
    start += length;
  }
}

const op_def cat_defs[] = {
    {.name = "cat",
     .summary = "Concatenates tensors along an existing dimension.",
     .parameters = {OP_REQUIRED("tensors", PARAMETER_TENSORS), OP_DEFAULT("dim", PARAMETER_DIM, 1)},
     .flags = OP_FUNCTION,
     .shape = cat_shape,
     .forward = cat_forward,
     .backward = cat_backward,
     .channels = CHANNELS_REARRANGED,
     .lowering = "cat"},
    {},
};
