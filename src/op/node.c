/* Creates and destroys autograd nodes, and records operator calls as nodes. */
#include "op/node.h"

#include <string.h>

static void release_custom(node *n) {
  if (n->custom.release)
    n->custom.release(&n->custom);
  n->custom.release = nullptr;
}

/* Iterative, because a graph can be millions of nodes deep. */
static void destroy_node(context *ctx, history *self) {
  node *pending = (node *)self;
  while (pending) {
    node *n = pending;
    pending = n->next_pending;
    for (size_t i = 0; i < n->input_count; i++) {
      node *source = n->inputs[i].source;
      if (source && --source->history.reference_count == 0) {
        source->next_pending = pending;
        pending = source;
      }
      tensor_release(ctx, n->inputs[i].saved.value);
    }
    for (size_t i = 0; i < n->output_count; i++) {
      tensor_release(ctx, n->outputs[i].saved.value);
      tensor_release(ctx, n->outputs[i].grad);
    }
    release_custom(n);
    memory_release(ctx, n);
  }
}

static bool save_geometry(context *ctx, snapshot *saved, const tensor *t) {
  if (!t)
    return true;
  saved->value = tensor_alias(ctx, t);
  if (!saved->value)
    return false;
  tensor_drop_storage(ctx, saved->value);
  if (dtype_is_float(t->dtype))
    saved->value->dtype = SHEARS_FLOAT32; /* the type of its gradient */
  return true;
}

static void save_elements(context *ctx, snapshot *saved, const tensor *t) {
  tensor_share(ctx, saved->value, t);
  saved->version = t->storage->version;
}

node *node_new(context *ctx, tensor *const inputs[], size_t input_count, tensor *const outputs[],
               size_t output_count) {
  size_t size = sizeof(node) + input_count * sizeof(node_input) + output_count * sizeof(node_output);
  node *n = memory_allocate_zeros(ctx, 1, size);
  if (!n)
    return nullptr;
  n->history = (history){1, destroy_node};
  n->sequence = context_tick(ctx);
  n->is_persistent = ctx->mode.keep_graph;
  n->inputs = (node_input *)(n + 1);
  n->outputs = (node_output *)(n->inputs + input_count);
  n->input_count = input_count;
  n->output_count = output_count;

  bool ok = true;
  for (size_t i = 0; i < input_count && ok; i++) {
    ok = save_geometry(ctx, &n->inputs[i].saved, inputs[i]);
    if (inputs[i] && inputs[i]->requires_grad) {
      n->inputs[i].source = get_node(inputs[i]);
      n->inputs[i].output_index = inputs[i]->output_index;
      inputs[i]->history->reference_count++;
    }
  }
  for (size_t i = 0; i < output_count && ok; i++)
    ok = save_geometry(ctx, &n->outputs[i].saved, outputs[i]);
  if (ok)
    return n;
  history_release(ctx, &n->history);
  return nullptr;
}

void node_attach(context *ctx, node *n, tensor *t, int index) {
  node *old = get_node(t);
  if (old && !old->is_leaf && old->outputs[t->output_index].retains_grad)
    n->outputs[index].retains_grad = true;
  n->history.reference_count++;
  history_release(ctx, t->history);
  t->history = &n->history;
  t->output_index = index;
  t->requires_grad = true;
}

static void free_snapshot(context *ctx, node *n, snapshot *saved) {
  if (saved->value && saved->value->storage) {
    tensor_drop_storage(ctx, saved->value);
    n->is_freed = true;
  }
}

void node_free_saved(context *ctx, node *n) {
  for (size_t i = 0; i < n->input_count; i++)
    free_snapshot(ctx, n, &n->inputs[i].saved);
  for (size_t i = 0; i < n->output_count; i++)
    free_snapshot(ctx, n, &n->outputs[i].saved);
  if (n->custom.backward) {
    release_custom(n);
    n->is_freed = true;
  }
}

static shears_status check_needs_grad(context *ctx, tensor *const inputs[], size_t count, bool *needs_grad) {
  *needs_grad = false;
  for (size_t i = 0; i < count && !ctx->mode.no_grad; i++) {
    if (!inputs[i])
      continue;
    TRY(autograd_refresh_view(ctx, inputs[i]));
    *needs_grad = *needs_grad || inputs[i]->requires_grad;
  }
  return SHEARS_OK;
}

/* Attaches the float outputs, and releases the caller's reference to `n`. */
static void attach_outputs(context *ctx, node *n, tensor *const outputs[], size_t count) {
  for (size_t i = 0; i < count; i++)
    if (outputs[i] && dtype_is_float(outputs[i]->dtype))
      node_attach(ctx, n, outputs[i], (int)i);
  history_release(ctx, &n->history);
}

static void link_view_to_base(tensor *view, tensor *source) {
  tensor *base = get_view_base(source);
  view->base = tensor_retain(base);
  view->write_count = base->write_count;
}

static bool backward_reads_input(const node *n, size_t input) {
  if (!op_get_parameter(n->def, input)->saved)
    return false;
  for (size_t i = 0; i < n->input_count; i++)
    if (n->inputs[i].source && (i != input || !(n->def->flags & OP_BILINEAR)))
      return true;
  return false;
}

shears_status autograd_record(op_call *call, tensor *const sources[]) {
  context *ctx = call->ctx;
  const op_def *def = call->def;
  if (ctx->mode.no_grad || !def->backward)
    return SHEARS_OK;
  bool needs_grad = false;
  TRY(check_needs_grad(ctx, sources, call->input_count, &needs_grad));
  if (call->input_count > 0 && sources[0] && call->outputs[0]->storage == sources[0]->storage)
    link_view_to_base(call->outputs[0], sources[0]);
  if (!needs_grad)
    return SHEARS_OK;

  node *n = node_new(ctx, sources, call->input_count, call->outputs, (size_t)call->output_count);
  if (!n)
    return SHEARS_ERROR_MEMORY;
  n->def = def;
  memcpy(n->attributes, call->attributes, sizeof n->attributes);
  for (size_t i = 0; i < call->input_count; i++)
    if (sources[i] && backward_reads_input(n, i))
      save_elements(ctx, &n->inputs[i].saved, call->inputs[i]);
  int visible_count = call->output_count - def->hidden_output_count;
  for (int i = 0; i < call->output_count; i++)
    if (i >= visible_count || (def->flags & OP_SAVES_OUTPUT))
      save_elements(ctx, &n->outputs[i].saved, call->outputs[i]);
  attach_outputs(ctx, n, call->outputs, (size_t)visible_count);
  return SHEARS_OK;
}

shears_status autograd_record_custom(context *ctx, custom_gradient rule, tensor *const inputs[],
                                     size_t input_count, tensor *const outputs[], size_t output_count) {
  bool needs_grad = false;
  shears_status status = check_needs_grad(ctx, inputs, input_count, &needs_grad);
  needs_grad = needs_grad && status == SHEARS_OK;
  node *n = needs_grad ? node_new(ctx, inputs, input_count, outputs, output_count) : nullptr;
  if (!n) {
    rule.release(&rule);
    return needs_grad ? SHEARS_ERROR_MEMORY : status;
  }
  n->custom = rule;
  attach_outputs(ctx, n, outputs, output_count);
  return SHEARS_OK;
}
