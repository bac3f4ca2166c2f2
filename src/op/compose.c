#include "op/compose.h"

#include <string.h>

shears_status op_scope_close(op_scope *scope) {
  for (size_t i = 0; i < scope->count; i++)
    tensor_release(scope->ctx, scope->tensors[i]);
  memory_release(scope->ctx, scope->tensors);
  scope->tensors = nullptr;
  scope->count = 0;
  return scope->status;
}

bool op_check(op_scope *scope, shears_status status) {
  if (scope->status == SHEARS_OK)
    scope->status = status;
  return scope->status == SHEARS_OK;
}

tensor *op_adopt(op_scope *scope, tensor *t) {
  tensor **tensors = nullptr;
  if (t && scope->status == SHEARS_OK)
    tensors =
        memory_reserve(scope->ctx, scope->tensors, scope->count < 8 ? 8 : scope->count + 1, sizeof(tensor *));
  if (!tensors) {
    op_check(scope, scope->ctx->error.status);
    tensor_release(scope->ctx, t);
    return nullptr;
  }
  scope->tensors = tensors;
  tensors[scope->count++] = t;
  return t;
}

tensor *op_empty(op_scope *scope, shears_dtype dtype, shape s) {
  return scope->status == SHEARS_OK ? op_adopt(scope, tensor_new(scope->ctx, dtype, s)) : nullptr;
}

tensor *op_zeros(op_scope *scope, shears_dtype dtype, shape s) {
  return scope->status == SHEARS_OK ? op_adopt(scope, tensor_new_zeros(scope->ctx, dtype, s)) : nullptr;
}

tensor *op_number(op_scope *scope, double value) {
  tensor *t = op_empty(scope, SHEARS_FLOAT32, SCALAR_SHAPE);
  if (t) {
    t->is_number = true;
    *(float *)tensor_data(t) = (float)value;
  }
  return t;
}

tensor *op_dense(op_scope *scope, const tensor *t, shears_dtype dtype) {
  return scope->status == SHEARS_OK ? op_adopt(scope, tensor_to_dense(scope->ctx, t, dtype)) : nullptr;
}

tensor *op_clone(op_scope *scope, const tensor *t) {
  return op_adopt(scope, tensor_clone(scope->ctx, t, SHEARS_FLOAT32));
}

void op_copy(op_scope *scope, tensor *destination, const tensor *source) {
  if (scope->status == SHEARS_OK)
    tensor_copy(destination, source);
}

float *op_create_gradient(op_gradient *g, size_t input) {
  if (input >= g->call->input_count || !g->needs_grad[input])
    return nullptr;
  g->results[input] = op_zeros(g->scope, SHEARS_FLOAT32, g->call->inputs[input]->shape);
  return op_get_floats(g->results[input]);
}

tensor *op_cast(op_scope *scope, tensor *t, shears_dtype dtype) {
  if (scope->status != SHEARS_OK)
    return nullptr;
  return t->dtype == dtype ? t : op_dense(scope, t, dtype);
}

tensor *op_run(op_scope *scope, const char *name, tensor *inputs[], size_t input_count,
               const op_attribute attributes[OP_MAX_ATTRIBUTES]) {
  if (scope->status != SHEARS_OK)
    return nullptr;
  op_call call = {.ctx = scope->ctx, .def = op_def_find(name), .inputs = inputs, .input_count = input_count};
  if (!call.def) {
    op_check(scope, OP_FAIL(&call, "there is no operator named %s", name));
    return nullptr;
  }
  if (attributes)
    memcpy(call.attributes, attributes, sizeof call.attributes);
  if (!op_check(scope, op_apply(&call)))
    return nullptr;
  for (int i = 1; i < call.output_count; i++)
    tensor_release(scope->ctx, call.outputs[i]);
  return op_adopt(scope, call.outputs[0]);
}

tensor *op_unary(op_scope *scope, const char *name, tensor *x) {
  return op_run(scope, name, INPUTS(x), nullptr);
}

tensor *op_binary(op_scope *scope, const char *name, tensor *a, tensor *b) {
  return op_run(scope, name, INPUTS(a, b), nullptr);
}

tensor *op_add(op_scope *scope, tensor *a, tensor *b) {
  return op_binary(scope, "add", a, b);
}

tensor *op_sub(op_scope *scope, tensor *a, tensor *b) {
  return op_binary(scope, "sub", a, b);
}

tensor *op_mul(op_scope *scope, tensor *a, tensor *b) {
  return op_binary(scope, "mul", a, b);
}

tensor *op_div(op_scope *scope, tensor *a, tensor *b) {
  return op_binary(scope, "div", a, b);
}

tensor *op_scale(op_scope *scope, tensor *x, double factor) {
  return factor == 1 ? x : op_mul(scope, x, op_number(scope, factor));
}

tensor *op_where(op_scope *scope, tensor *condition, tensor *a, tensor *b) {
  return op_run(scope, "where", INPUTS(condition, a, b), nullptr);
}

tensor *op_reshape(op_scope *scope, tensor *x, shape s) {
  return op_run(scope, "reshape", INPUTS(x), ATTRIBUTES(LIST(s)));
}

tensor *op_expand(op_scope *scope, tensor *x, shape s) {
  return op_run(scope, "expand", INPUTS(x), ATTRIBUTES(LIST(s)));
}

tensor *op_narrow(op_scope *scope, tensor *x, int64_t dim, int64_t start, int64_t length) {
  return op_run(scope, "narrow", INPUTS(x), ATTRIBUTES(INTEGER(dim), INTEGER(start), INTEGER(length)));
}

void op_self_adjoint_backward(op_gradient *g) {
  g->results[0] = op_run(g->scope, g->call->def->name, INPUTS(g->grads[0]), g->call->attributes);
}

tensor *op_sum_to(op_scope *scope, tensor *x, shape s) {
  if (scope->status != SHEARS_OK)
    return nullptr;
  if (shape_equal(x->shape, s))
    return x;
  shape dims = SCALAR_SHAPE;
  for (int dim = 0; dim < x->shape.rank; dim++) {
    int target_dim = dim - (x->shape.rank - s.rank);
    if (target_dim < 0 || s.sizes[target_dim] != x->shape.sizes[dim])
      dims.sizes[dims.rank++] = dim;
  }
  return op_reshape(scope, op_run(scope, "sum", INPUTS(x), ATTRIBUTES(LIST(dims))), s);
}

tensor *op_transpose(op_scope *scope, tensor *t) {
  return op_run(scope, "transpose", INPUTS(t), ATTRIBUTES(INTEGER(-2), INTEGER(-1)));
}

tensor *op_matmul(op_scope *scope, tensor *a, tensor *b) {
  return op_binary(scope, "matmul", a, b);
}
