/* Operators that copy, convert or select elements without computing new values. */
#include <string.h>

#include "op/compose.h"
#include "tensor/iterator.h"

static void identity_forward(op_call *call) {
  if (call->outputs[0]->storage != call->inputs[0]->storage)
    tensor_copy(call->outputs[0], call->inputs[0]);
}

static void identity_backward(op_gradient *g) {
  g->results[0] = g->grads[0];
}

static shears_status to_shape(op_call *call) {
  const tensor *x = call->inputs[0];
  shears_dtype dtype = (shears_dtype)call->attributes[0].integer;
  return dtype == x->dtype ? op_add_view(call, x) : op_add_output(call, dtype, x->shape);
}

static shears_status contiguous_shape(op_call *call) {
  return tensor_is_dense(call->inputs[0]) ? op_add_view(call, call->inputs[0]) : op_same_shape(call);
}

static shears_status detach_shape(op_call *call) {
  return op_add_view(call, call->inputs[0]);
}

static shears_status copy_shape(op_call *call) {
  shape target = call->inputs[0]->shape;
  if (!op_can_broadcast(call->inputs[1]->shape, target))
    return OP_FAIL(call, "expected a source that broadcasts to %s, got %s", shape_format(target).text,
                   shape_format(call->inputs[1]->shape).text);
  return op_same_shape(call);
}

static void copy_forward(op_call *call) {
  tensor_copy(call->outputs[0], call->inputs[1]);
}

static void copy_backward(op_gradient *g) {
  g->results[1] = g->grads[0];
  op_create_gradient(g, 0);
}

static shears_status where_shape(op_call *call) {
  if (call->inputs[0]->dtype != SHEARS_BOOL)
    return OP_FAIL(call, "condition: expected a bool tensor, got %s (compare it, or use :bool())",
                   dtype_get_name(call->inputs[0]->dtype));
  shape s;
  TRY(op_broadcast_shape(call, &s));
  return op_add_output(call, op_promote_dtypes(call, 1), s);
}

/* Operands: the result, the condition and the two alternatives. */
static void select_run(const tensor_iterator *it, int64_t size) {
  const uint8_t *condition = it->data[1];
  for (int64_t i = 0; i < it->length; i++) {
    int operand = condition[i * it->steps[1]] ? 2 : 3;
    memcpy((char *)it->data[0] + i * size, (const char *)it->data[operand] + i * it->steps[operand] * size,
           (size_t)size);
  }
}

/* Vectorizes when inlined with constant steps, since it reads both alternatives. */
static inline void blend_floats(const tensor_iterator *it, int64_t condition_step, int64_t true_step,
                                int64_t false_step) {
  float *restrict result = it->data[0];
  const uint8_t *condition = it->data[1];
  const float *if_true = it->data[2];
  const float *if_false = it->data[3];
  for (int64_t i = 0, length = it->length; i < length; i++) {
    float first = if_true[i * true_step];
    float second = if_false[i * false_step];
    result[i] = condition[i * condition_step] ? first : second;
  }
}

static void select_floats(const tensor_iterator *it) {
  const int64_t *steps = it->steps;
  if (steps[1] == 1 && steps[2] == 1 && steps[3] == 1)
    blend_floats(it, 1, 1, 1);
  else if (steps[1] == 1 && steps[2] == 1 && steps[3] == 0)
    blend_floats(it, 1, 1, 0);
  else if (steps[1] == 1 && steps[2] == 0 && steps[3] == 1)
    blend_floats(it, 1, 0, 1);
  else
    blend_floats(it, steps[1], steps[2], steps[3]);
}

static void where_forward(op_call *call) {
  tensor *y = call->outputs[0];
  const tensor *operands[] = {y, call->inputs[0], op_cast(call->scope, call->inputs[1], y->dtype),
                              op_cast(call->scope, call->inputs[2], y->dtype)};
  if (call->scope->status != SHEARS_OK)
    return;
  tensor_iterator it = iterator_create(y->shape, 4, operands);
  while (iterator_next(&it)) {
    if (y->dtype == SHEARS_FLOAT32)
      select_floats(&it);
    else
      select_run(&it, (int64_t)dtype_get_size(y->dtype));
  }
}

static void where_backward(op_gradient *g) {
  tensor *zero = op_number(g->scope, 0);
  if (g->needs_grad[1])
    g->results[1] = op_where(g->scope, g->call->inputs[0], g->grads[0], zero);
  if (g->needs_grad[2])
    g->results[2] = op_where(g->scope, g->call->inputs[0], zero, g->grads[0]);
}

static shears_status clamp_shape(op_call *call) {
  if (!call->inputs[1] && !call->inputs[2])
    return OP_FAIL(call, "expected min, max or both, got neither");
  shape s;
  TRY(op_broadcast_shape(call, &s));
  return op_add_output(call, op_promote_dtypes(call, 0), s);
}

static void clamp_forward(op_call *call) {
  tensor *y = call->inputs[0];
  if (call->inputs[1])
    y = op_binary(call->scope, "maximum", y, call->inputs[1]);
  if (call->inputs[2])
    y = op_binary(call->scope, "minimum", y, call->inputs[2]);
  op_copy(call->scope, call->outputs[0], y);
}

/* Unlike in maximum and minimum, an input that equals its bound receives the full gradient. */
static void clamp_backward(op_gradient *g) {
  op_scope *s = g->scope;
  tensor *x = g->call->inputs[0];
  tensor *low = g->call->inputs[1];
  tensor *high = g->call->inputs[2];
  tensor *zero = op_number(s, 0);
  tensor *grad = g->grads[0];
  if (high) {
    tensor *bounded = low ? op_binary(s, "maximum", x, low) : x;
    if (g->needs_grad[2])
      g->results[2] = op_where(s, op_binary(s, "gt", bounded, high), grad, zero);
    grad = op_where(s, op_binary(s, "le", bounded, high), grad, zero);
  }
  if (low) {
    if (g->needs_grad[1])
      g->results[1] = op_where(s, op_binary(s, "lt", x, low), grad, zero);
    grad = op_where(s, op_binary(s, "ge", x, low), grad, zero);
  }
  g->results[0] = grad;
}

/* An operator whose result has the values of its input. */
#define IDENTITY(shape_rule)                                                                                 \
  .shape = (shape_rule), .forward = identity_forward, .backward = identity_backward,                         \
  .channels = CHANNELS_ELEMENTWISE

const op_def copy_defs[] = {
    {.name = "clone",
     .summary = "A dense copy, through which gradients flow.",
     .parameters = {OP_REQUIRED("input", PARAMETER_TENSOR)},
     .flags = OP_PUBLIC,
     IDENTITY(op_same_shape),
     .lowering = "convert"},
    {.name = "to",
     .summary = "Converts to another type; a view if the type is the same.",
     .parameters = {OP_REQUIRED("input", PARAMETER_TENSOR), OP_REQUIRED("dtype", PARAMETER_DTYPE)},
     .flags = OP_METHOD,
     IDENTITY(to_shape),
     .lowering = "convert"},
    {.name = "contiguous",
     .summary = "A view if the tensor is dense and row-major, or else a copy that is.",
     .parameters = {OP_REQUIRED("input", PARAMETER_TENSOR)},
     .flags = OP_METHOD,
     IDENTITY(contiguous_shape),
     .lowering = "view"},
    {.name = "detach",
     .summary = "A view that is detached from the autograd graph.",
     .parameters = {OP_REQUIRED("input", PARAMETER_TENSOR)},
     .flags = OP_PUBLIC,
     .shape = detach_shape,
     .channels = CHANNELS_ELEMENTWISE,
     .lowering = "view"},
    {.name = "copy",
     .summary = "The elements of src, converted and broadcast to the type and shape of input.",
     .parameters = {OP_REQUIRED("input", PARAMETER_TENSOR), OP_REQUIRED("src", PARAMETER_OPERAND)},
     .flags = OP_IN_PLACE,
     .shape = copy_shape,
     .forward = copy_forward,
     .backward = copy_backward,
     .channels = CHANNELS_ELEMENTWISE,
     .lowering = "copy"},
    {.name = "where",
     .summary = "input where the condition holds, and other elsewhere.",
     .parameters = {OP_REQUIRED("condition", PARAMETER_TENSOR, .saved = true),
                    OP_REQUIRED("input", PARAMETER_OPERAND), OP_REQUIRED("other", PARAMETER_OPERAND)},
     .flags = OP_FUNCTION,
     .shape = where_shape,
     .forward = where_forward,
     .backward = where_backward,
     .channels = CHANNELS_ELEMENTWISE,
     .lowering = "where"},
    {.name = "clamp",
     .summary = "Limits each element to lie between min and max, which are numbers or tensors.",
     .parameters = {OP_REQUIRED("input", PARAMETER_TENSOR, .saved = true),
                    OP_OPTIONAL("min", PARAMETER_OPERAND, .saved = true),
                    OP_OPTIONAL("max", PARAMETER_OPERAND, .saved = true)},
     .flags = OP_PUBLIC | OP_IN_PLACE,
     .shape = clamp_shape,
     .forward = clamp_forward,
     .backward = clamp_backward,
     .channels = CHANNELS_ELEMENTWISE,
     .lowering = "clamp"},
    {},
};
