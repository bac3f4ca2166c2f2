/* Calls the backward function of one node, and checks its saved tensors and its results. */
#include <string.h>

#include "op/compose.h"
#include "op/node.h"

static bool was_overwritten(const snapshot *saved) {
  return saved->value && saved->value->storage && saved->value->storage->version != saved->version;
}

static shears_status report_overwrite(context *ctx, const node *n, const char *name, const tensor *t) {
  return FAIL(
      ctx, SHEARS_ERROR_ARGUMENT,
      "%s needs its %s of shape %s, which was overwritten after it was used: clone it before changing it "
      "in place, and step the optimizer after backward",
      n->def->name, name, shape_format(t->shape).text);
}

static shears_status check_saved(context *ctx, const node *n) {
  if (n->is_freed)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT,
                "an earlier backward pass freed this graph: pass it {retain_graph = true}, or detach what is "
                "carried over from it");
  for (size_t i = 0; i < n->input_count; i++)
    if (was_overwritten(&n->inputs[i].saved))
      return report_overwrite(ctx, n, op_get_parameter(n->def, i)->name, n->inputs[i].saved.value);
  for (size_t i = 0; i < n->output_count; i++)
    if (was_overwritten(&n->outputs[i].saved))
      return report_overwrite(ctx, n, "result", n->outputs[i].saved.value);
  return SHEARS_OK;
}

/* Backward functions compute in float32, whatever float type the forward function had. */
static tensor *restore_saved(op_scope *scope, const snapshot *saved) {
  tensor *t = saved->value;
  bool needs_cast =
      t && t->storage && !t->is_number && dtype_is_float(t->dtype) && t->dtype != SHEARS_FLOAT32;
  return needs_cast ? op_dense(scope, t, SHEARS_FLOAT32) : t;
}

static void run_builtin(const node *n, op_scope *scope, tensor *const grads[], bool owns_first_grad,
                        tensor *results[]) {
  op_call call = {.ctx = scope->ctx, .scope = scope, .def = n->def, .input_count = n->input_count};
  call.inputs = memory_allocate(scope->ctx, n->input_count, sizeof(tensor *) + sizeof(bool));
  if (!call.inputs) {
    op_check(scope, SHEARS_ERROR_MEMORY);
    return;
  }
  bool *needs_grad = (bool *)(call.inputs + n->input_count);
  for (size_t i = 0; i < n->input_count; i++) {
    call.inputs[i] = restore_saved(scope, &n->inputs[i].saved);
    needs_grad[i] = n->inputs[i].source != nullptr;
  }
  for (size_t i = 0; i < n->output_count; i++) {
    bool is_hidden = i + (size_t)n->def->hidden_output_count >= n->output_count;
    call.outputs[call.output_count++] =
        is_hidden ? n->outputs[i].saved.value : restore_saved(scope, &n->outputs[i].saved);
  }
  memcpy(call.attributes, n->attributes, sizeof call.attributes);
  if (scope->status == SHEARS_OK)
    n->def->backward(&(op_gradient){scope, &call, grads, needs_grad, results, owns_first_grad});
  memory_release(scope->ctx, call.inputs);
}

static void run_custom(const node *n, op_scope *scope, void *caller, tensor *const grads[],
                       tensor *results[]) {
  op_check(scope, n->custom.backward(&n->custom, caller, grads, n->output_count, results, n->input_count));
  for (size_t i = 0; i < n->input_count; i++)
    if (results[i])
      results[i] = op_adopt(scope, results[i]);
}

static tensor *reduce_to_input(op_scope *scope, tensor *result, size_t index, shape expected) {
  if (!op_can_broadcast(expected, result->shape)) {
    op_check(scope, FAIL(scope->ctx, SHEARS_ERROR_ARGUMENT, "expected gradient %zu to have shape %s, got %s",
                         index + 1, shape_format(expected).text, shape_format(result->shape).text));
    return nullptr;
  }
  return op_sum_to(scope, op_cast(scope, result, SHEARS_FLOAT32), expected);
}

void node_differentiate(const node *n, op_scope *scope, void *caller, tensor *const grads[],
                        bool owns_first_grad, tensor *results[]) {
  if (!op_check(scope, check_saved(scope->ctx, n)))
    return;
  tensor **filled_grads = memory_allocate_zeros(scope->ctx, n->output_count, sizeof(tensor *));
  if (!filled_grads) {
    op_check(scope, SHEARS_ERROR_MEMORY);
    return;
  }
  size_t visible_count = n->output_count - (n->def ? (size_t)n->def->hidden_output_count : 0);
  for (size_t i = 0; i < visible_count; i++) {
    const tensor *output = n->outputs[i].saved.value;
    if (output && dtype_is_float(output->dtype))
      filled_grads[i] = grads[i] ? grads[i] : op_zeros(scope, SHEARS_FLOAT32, output->shape);
  }
  if (scope->status == SHEARS_OK && n->def)
    run_builtin(n, scope, filled_grads, owns_first_grad, results);
  else if (scope->status == SHEARS_OK)
    run_custom(n, scope, caller, filled_grads, results);
  memory_release(scope->ctx, filled_grads);

  for (size_t i = 0; i < n->input_count && scope->status == SHEARS_OK; i++)
    if (n->inputs[i].source && results[i])
      results[i] = reduce_to_input(scope, results[i], i, n->inputs[i].saved.value->shape);
}
