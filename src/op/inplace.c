/* Autograd for in-place writes. A write through a view gives its base a new node, and every other view of
 * that base derives a new node from it when next used. Both gradients are computed by applying the tensors'
 * geometries to a scratch storage. */
#include "op/compose.h"
#include "op/node.h"

static int64_t get_last_offset(const tensor *t) {
  int64_t offset = t->offset;
  for (int i = 0; i < t->shape.rank; i++)
    offset += t->shape.sizes[i] > 0 ? (t->shape.sizes[i] - 1) * t->strides[i] : 0;
  return offset;
}

static tensor *create_scratch(op_scope *scope, const tensor *base) {
  return op_zeros(scope, SHEARS_FLOAT32, SHAPE(get_last_offset(base) + 1));
}

static tensor *create_view(op_scope *scope, const tensor *scratch, const tensor *geometry) {
  if (!scratch)
    return nullptr;
  tensor view = *geometry;
  view.storage = scratch->storage;
  view.read_only = false;
  return op_adopt(scope, tensor_alias(scope->ctx, &view));
}

/* Input: the base. Output: the view. */
static void view_backward(op_gradient *g) {
  tensor *scratch = create_scratch(g->scope, g->call->inputs[0]);
  tensor *view = create_view(g->scope, scratch, g->call->outputs[0]);
  g->results[0] = create_view(g->scope, scratch, g->call->inputs[0]);
  if (g->results[0])
    tensor_accumulate(view, g->grads[0]);
}

/* Inputs: the base before the write, and the value. Outputs: the base after it, and the written view. */
static void write_backward(op_gradient *g) {
  const tensor *geometry = g->call->inputs[0];
  /* Reusing the gradient as the scratch storage keeps a loop that fills a tensor row by row linear. */
  bool reuses_grad = g->owns_first_grad && geometry->offset == 0 && tensor_is_dense(geometry);
  const tensor *scratch = reuses_grad ? g->grads[0] : create_scratch(g->scope, geometry);
  tensor *base = create_view(g->scope, scratch, geometry);
  tensor *target = create_view(g->scope, scratch, g->call->outputs[1]);
  tensor *zero = op_number(g->scope, 0);
  if (!zero)
    return;
  if (!reuses_grad)
    tensor_copy(base, g->grads[0]);
  g->results[1] = op_unary(g->scope, "clone", target);
  op_copy(g->scope, target, zero);
  g->results[0] = base;
}

static const op_def view_def = {.name = "view", .backward = view_backward};
static const op_def write_def = {.name = "write", .backward = write_backward, .hidden_output_count = 1};

shears_status autograd_refresh_view(context *ctx, tensor *t) {
  tensor *base = get_view_base(t);
  if (t->write_count == base->write_count)
    return SHEARS_OK;
  node *n = node_new(ctx, &base, 1, &t, 1);
  if (!n)
    return SHEARS_ERROR_MEMORY;
  n->def = &view_def;
  node_attach(ctx, n, t, 0);
  history_release(ctx, &n->history);
  t->write_count = base->write_count;
  return SHEARS_OK;
}

shears_status autograd_record_write(context *ctx, tensor *target, tensor *value) {
  tensor *base = get_view_base(target);
  if (ctx->mode.no_grad || base->is_gradient || !dtype_is_float(base->dtype))
    return SHEARS_OK;
  if (!base->requires_grad && !value->requires_grad)
    return SHEARS_OK;
  if ((base->requires_grad && autograd_is_leaf(base)) || base->is_parameter)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT,
                "cannot change a parameter, or another leaf that requires gradients, outside sh.no_grad");
  TRY(tensor_check_writable(ctx, base));

  node *n = node_new(ctx, (tensor *[]){base, value}, 2, (tensor *[]){base, target}, 2);
  if (!n)
    return SHEARS_ERROR_MEMORY;
  n->def = &write_def;
  node_attach(ctx, n, base, 0);
  history_release(ctx, &n->history);
  base->write_count++;
  /* If this fails, the view stays stale until it is next used. */
  (void)autograd_refresh_view(ctx, target);
  return SHEARS_OK;
}
