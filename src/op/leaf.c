/* requires_grad and .grad. A tensor's gradient is stored on the matching output of its node. */
#include "kernel/finite.h"
#include "op/node.h"
#include "tensor/iterator.h"

bool autograd_is_leaf(const tensor *t) {
  return !t->history || get_node(t)->is_leaf;
}

const char *autograd_get_op_name(const tensor *t) {
  if (autograd_is_leaf(t))
    return nullptr;
  return get_node(t)->def ? get_node(t)->def->name : "custom";
}

/* Gives `t` a new leaf node with the geometry of `source`. */
static shears_status create_leaf_node(context *ctx, tensor *t, const tensor *source) {
  tensor geometry = *source;
  node *n = node_new(ctx, nullptr, 0, (tensor *[]){&geometry}, 1);
  if (!n)
    return SHEARS_ERROR_MEMORY;
  n->is_leaf = true;
  n->outputs[0].retains_grad = true;
  history_release(ctx, t->history);
  t->history = &n->history;
  t->output_index = 0;
  tensor_assign(ctx, &t->base, nullptr);
  return SHEARS_OK;
}

static shears_status check_differentiable(context *ctx, const tensor *t) {
  if (t->dtype != SHEARS_FLOAT32)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "only float32 tensors have gradients, got %s",
                dtype_get_name(t->dtype));
  if (t->is_gradient)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "a gradient has no gradient of its own: detach it first");
  return SHEARS_OK;
}

shears_status autograd_set_requires_grad(context *ctx, tensor *t, bool requires_grad) {
  if (t->requires_grad == requires_grad)
    return SHEARS_OK;
  if (!autograd_is_leaf(t))
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "expected a leaf, got the result of %s: detach it first",
                autograd_get_op_name(t));
  TRY(check_differentiable(ctx, t));
  if (!t->history)
    TRY(create_leaf_node(ctx, t, t));
  t->requires_grad = requires_grad;
  t->changed_at = context_tick(ctx);
  return SHEARS_OK;
}

shears_status autograd_retain_grad(context *ctx, tensor *t) {
  TRY(autograd_refresh_view(ctx, t));
  if (!t->requires_grad)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "expected a tensor that requires gradients");
  get_node(t)->outputs[t->output_index].retains_grad = true;
  return SHEARS_OK;
}

void autograd_disable_accumulation(tensor *leaf) {
  get_node(leaf)->replaces_grad = true;
}

tensor *autograd_get_grad(const tensor *t) {
  return t->history ? get_node(t)->outputs[t->output_index].grad : nullptr;
}

gradient_origin autograd_get_origin(const tensor *t) {
  return autograd_get_grad(t) ? get_node(t)->outputs[t->output_index].origin : (gradient_origin){};
}

bool autograd_is_finite(const context *ctx, const tensor *t) {
  tensor distinct = *t;
  for (int dim = 0; dim < t->shape.rank; dim++)
    if (t->strides[dim] == 0 && t->shape.sizes[dim] > 1)
      distinct.shape.sizes[dim] = 1;
  tensor_iterator it = iterator_create(distinct.shape, 1, (const tensor *[]){&distinct});
  while (iterator_next(&it)) {
    int64_t length = it.steps[0] == 1 ? it.length : 1, run_count = it.steps[0] == 1 ? 1 : it.length;
    for (int64_t i = 0; i < run_count; i++)
      if (!kernel_is_finite(ctx->isa, (const float *)it.data[0] + i * it.steps[0], (size_t)length))
        return false;
  }
  return true;
}

shears_status autograd_set_grad(context *ctx, tensor *t, const tensor *grad) {
  if (!grad) {
    if (t->history)
      tensor_assign(ctx, &get_node(t)->outputs[t->output_index].grad, nullptr);
    return SHEARS_OK;
  }
  TRY(check_differentiable(ctx, t));
  if (grad->dtype != SHEARS_FLOAT32 || !shape_equal(grad->shape, t->shape))
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "expected a float32 gradient of shape %s, got %s of shape %s",
                shape_format(t->shape).text, dtype_get_name(grad->dtype), shape_format(grad->shape).text);
  if (!t->history)
    TRY(create_leaf_node(ctx, t, t));
  tensor *dense =
      grad->read_only ? tensor_clone(ctx, grad, SHEARS_FLOAT32) : tensor_to_dense(ctx, grad, SHEARS_FLOAT32);
  if (!dense)
    return SHEARS_ERROR_MEMORY;
  dense->is_gradient = true;
  get_node(t)->outputs[t->output_index].origin = (gradient_origin){};
  tensor_assign(ctx, &get_node(t)->outputs[t->output_index].grad, dense);
  tensor_release(ctx, dense);
  return SHEARS_OK;
}

shears_status autograd_replace_data(context *ctx, tensor *t, const tensor *source) {
  if (!autograd_is_leaf(t) || t->is_gradient || t->read_only || source->read_only)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "replacing data requires a writable leaf and a writable source");
  if (t->slot_mask && !shape_equal(t->shape, source->shape))
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "expected the pruned tensor's shape %s, got %s",
                shape_format(t->shape).text, shape_format(source->shape).text);
  if (t->history) {
    TRY(check_differentiable(ctx, &(tensor){.dtype = source->dtype}));
    TRY(create_leaf_node(ctx, t, source));
  }
  tensor_share(ctx, t, source);
  tensor_assign(ctx, &t->base, nullptr);
  t->changed_at = context_tick(ctx);
  return SHEARS_OK;
}
