/* The backward pass. Nodes run from newest to oldest, so a node's gradient is complete when it runs, and no
 * dependency counts are needed. */
#include "kernel/elementwise.h"
#include "op/compose.h"
#include "op/node.h"

/* A node that the pass has reached: a reference to it, and the accumulated gradient of each output. */
typedef struct visit {
  node *node;
  tensor **grads;
  gradient_origin origin;
  bool is_watched;
  bool is_queued;
} visit;

struct autograd_pass {
  context *ctx;
  uint64_t started_at;
  bool retain_graph;
  bool has_failed; /* a step failed after it had propagated some gradients */
  visit *visits;
  size_t visit_count;
  size_t *queue; /* a heap of indices into `visits`, the newest node first */
  size_t queue_count;
};

autograd_pass *autograd_begin(context *ctx, bool retain_graph) {
  autograd_pass *pass = memory_allocate(ctx, 1, sizeof *pass);
  if (pass)
    *pass = (autograd_pass){.ctx = ctx, .started_at = context_tick(ctx), .retain_graph = retain_graph};
  return pass;
}

void autograd_end(autograd_pass *pass) {
  if (!pass)
    return;
  for (size_t i = 0; i < pass->visit_count; i++) {
    visit *v = &pass->visits[i];
    for (size_t output = 0; output < v->node->output_count; output++)
      tensor_release(pass->ctx, v->grads[output]);
    memory_release(pass->ctx, v->grads);
    history_release(pass->ctx, &v->node->history);
  }
  memory_release(pass->ctx, pass->visits);
  memory_release(pass->ctx, pass->queue);
  memory_release(pass->ctx, pass);
}

static uint64_t get_sequence(const autograd_pass *pass, size_t position) {
  return pass->visits[pass->queue[position]].node->sequence;
}

static void swap_entries(autograd_pass *pass, size_t a, size_t b) {
  size_t entry = pass->queue[a];
  pass->queue[a] = pass->queue[b];
  pass->queue[b] = entry;
}

static void queue_push(autograd_pass *pass, size_t index) {
  size_t position = pass->queue_count++;
  pass->queue[position] = index;
  for (; position > 0 && get_sequence(pass, (position - 1) / 2) < get_sequence(pass, position);
       position = (position - 1) / 2)
    swap_entries(pass, position, (position - 1) / 2);
}

static void queue_pop(autograd_pass *pass) {
  pass->queue[0] = pass->queue[--pass->queue_count];
  for (size_t position = 0, child = 1; child < pass->queue_count; position = child, child = 2 * child + 1) {
    if (child + 1 < pass->queue_count && get_sequence(pass, child + 1) > get_sequence(pass, child))
      child++;
    if (get_sequence(pass, position) > get_sequence(pass, child))
      break;
    swap_entries(pass, position, child);
  }
}

/* `n->visit_index` is valid unless another pass, such as a nested one, has visited `n` since. */
static visit *find_visit(autograd_pass *pass, node *n) {
  if (n->visit_index < pass->visit_count && pass->visits[n->visit_index].node == n)
    return &pass->visits[n->visit_index];
  for (size_t i = 0; n->visited_at > pass->started_at && i < pass->visit_count; i++)
    if (pass->visits[i].node == n)
      return &pass->visits[i];
  return nullptr;
}

static visit *find_or_add_visit(autograd_pass *pass, node *n) {
  visit *existing = find_visit(pass, n);
  if (existing)
    return existing;
  size_t count = pass->visit_count + 1;
  visit *visits = memory_reserve(pass->ctx, pass->visits, count, sizeof *visits);
  if (!visits)
    return nullptr;
  pass->visits = visits;
  size_t *queue = memory_reserve(pass->ctx, pass->queue, count, sizeof *queue);
  if (!queue)
    return nullptr;
  pass->queue = queue;
  tensor **grads = memory_allocate_zeros(pass->ctx, n->output_count, sizeof(tensor *));
  if (!grads)
    return nullptr;
  n->history.reference_count++;
  n->visit_index = pass->visit_count++;
  n->visited_at = context_tick(pass->ctx);
  visits[n->visit_index] = (visit){.node = n, .grads = grads};
  return &visits[n->visit_index];
}

/* True if `t` is the only reference to its storage and covers all of it, so that it can be written. */
static bool is_exclusive(const tensor *t) {
  return t->reference_count == 1 && t->storage->reference_count == 1 && !t->read_only && tensor_is_dense(t) &&
         t->storage->size == (size_t)tensor_count(t) * sizeof(float);
}

static shears_status make_exclusive(context *ctx, tensor **grad) {
  if (is_exclusive(*grad))
    return SHEARS_OK;
  tensor *copy = tensor_clone(ctx, *grad, SHEARS_FLOAT32);
  if (!copy)
    return SHEARS_ERROR_MEMORY;
  tensor_release(ctx, *grad);
  *grad = copy;
  return SHEARS_OK;
}

static void add_dense(context *ctx, tensor *sum, const tensor *term) {
  kernel_binary(ctx->isa, BINARY_ADD, tensor_data(sum), 1, tensor_data(term), 1, tensor_data(sum),
                (size_t)tensor_count(sum));
  tensor_mark_written(ctx, sum);
}

static void merge_origin(visit *v, gradient_origin origin) {
  if (!v->origin.is_confirmed)
    v->origin = origin;
}

static shears_status add_gradient(autograd_pass *pass, node *n, int output, const tensor *grad,
                                  gradient_origin origin) {
  visit *v = find_or_add_visit(pass, n);
  if (!v)
    return SHEARS_ERROR_MEMORY;
  if (!v->is_queued)
    queue_push(pass, (size_t)(v - pass->visits));
  v->is_queued = true;
  merge_origin(v, origin);

  tensor **sum = &v->grads[output];
  if (!*sum) {
    *sum = tensor_alias(pass->ctx, grad);
    return *sum ? SHEARS_OK : SHEARS_ERROR_MEMORY;
  }
  TRY(make_exclusive(pass->ctx, sum));
  tensor *term = tensor_to_dense(pass->ctx, grad, SHEARS_FLOAT32);
  if (!term)
    return SHEARS_ERROR_MEMORY;
  add_dense(pass->ctx, *sum, term);
  tensor_release(pass->ctx, term);
  return SHEARS_OK;
}

static shears_status check_requires_grad(context *ctx, tensor *t) {
  TRY(autograd_refresh_view(ctx, t));
  if (!t->requires_grad)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT,
                "expected a tensor that requires gradients, got one that is detached, was computed under "
                "sh.no_grad, or depends on no parameter");
  return SHEARS_OK;
}

shears_status autograd_seed(autograd_pass *pass, tensor *t, const tensor *grad) {
  TRY(check_requires_grad(pass->ctx, t));
  if (!grad && tensor_count(t) != 1)
    return FAIL(pass->ctx, SHEARS_ERROR_ARGUMENT,
                "expected one element or a gradient, got shape %s and no gradient",
                shape_format(t->shape).text);
  if (grad && !shape_equal(grad->shape, t->shape))
    return FAIL(pass->ctx, SHEARS_ERROR_ARGUMENT, "expected a gradient of shape %s, got %s",
                shape_format(t->shape).text, shape_format(grad->shape).text);
  tensor *seed = tensor_new(pass->ctx, SHEARS_FLOAT32, t->shape);
  if (!seed)
    return SHEARS_ERROR_MEMORY;
  if (grad)
    tensor_copy(seed, grad);
  else
    *(float *)tensor_data(seed) = 1;
  shears_status status = add_gradient(pass, get_node(t), t->output_index, seed, (gradient_origin){});
  tensor_release(pass->ctx, seed);
  return status;
}

shears_status autograd_watch(autograd_pass *pass, tensor *t) {
  TRY(check_requires_grad(pass->ctx, t));
  visit *v = find_or_add_visit(pass, get_node(t));
  if (!v)
    return SHEARS_ERROR_MEMORY;
  v->is_watched = true;
  return SHEARS_OK;
}

static bool has_saved_floats(const node *n) {
  for (size_t i = 0; i < n->input_count + n->output_count; i++) {
    const tensor *t = (i < n->input_count ? n->inputs[i].saved : n->outputs[i - n->input_count].saved).value;
    if (t && t->storage && dtype_is_float(t->dtype))
      return true;
  }
  return false;
}

/* Returns the origin of `result`, which `n` computed from a gradient of origin `incoming`. Products and
 * pooling have no singular point and compute the largest gradients, so their results are not scanned. */
static gradient_origin find_origin(const context *ctx, const node *n, gradient_origin incoming,
                                   const tensor *result) {
  const op_def *def = n->def;
  const char *name = def ? def->name : "a custom Function";
  if (incoming.is_confirmed)
    return incoming;
  if (def && !has_saved_floats(n))
    return incoming.op_name ? incoming : (gradient_origin){.op_name = name};
  bool is_regular = def && (def->flags & OP_BILINEAR || def->channels == CHANNELS_WEIGHTED ||
                            def->channels == CHANNELS_SPATIAL || def->channels == CHANNELS_NORMALIZED);
  return (gradient_origin){name, !is_regular && !autograd_is_finite(ctx, result)};
}

static shears_status propagate_gradients(autograd_pass *pass, node *n, gradient_origin origin,
                                         tensor *const results[]) {
  for (size_t i = 0; i < n->input_count; i++)
    if (n->inputs[i].source && results[i])
      TRY(add_gradient(pass, n->inputs[i].source, n->inputs[i].output_index, results[i],
                       find_origin(pass->ctx, n, origin, results[i])));
  return SHEARS_OK;
}

/* Slicing a sequence in a loop would create a full-size gradient per step, making backward quadratic. So if
 * the input of a subview already has a gradient, accumulate into the matching subview of that. Returns
 * whether it handled the node. */
static bool accumulate_subview(autograd_pass *pass, op_scope *scope, const visit *v) {
  const node *n = v->node;
  if (!n->def || !(n->def->flags & OP_SUBVIEW))
    return false;
  visit *source = find_visit(pass, n->inputs[0].source);
  tensor **sum = source ? &source->grads[n->inputs[0].output_index] : nullptr;
  if (!sum || !*sum)
    return false;
  merge_origin(source, v->origin);
  op_check(scope, make_exclusive(pass->ctx, sum));
  const tensor *subview = op_run(scope, n->def->name, INPUTS(*sum), n->attributes);
  if (subview)
    tensor_accumulate(subview, v->grads[0]);
  return true;
}

static shears_status run_node(autograd_pass *pass, void *caller, size_t index, tensor *results[]) {
  visit *v = &pass->visits[index];
  node *n = v->node;
  bool owns_first_grad =
      !v->is_watched && !n->outputs[0].retains_grad && v->grads[0] && is_exclusive(v->grads[0]);
  op_scope scope = {.ctx = pass->ctx};
  job_mode mode = pass->ctx->mode;
  pass->ctx->mode.no_grad = true;
  if (!accumulate_subview(pass, &scope, v))
    node_differentiate(n, &scope, caller, v->grads, owns_first_grad, results);
  pass->ctx->mode = mode;
  if (scope.status == SHEARS_OK) {
    queue_pop(pass);
    pass->has_failed = !op_check(&scope, propagate_gradients(pass, n, pass->visits[index].origin, results));
    v = &pass->visits[index]; /* propagation may have reallocated `visits` */
    for (size_t i = 0; i < n->output_count; i++)
      if (!v->is_watched && !n->outputs[i].retains_grad)
        tensor_assign(pass->ctx, &v->grads[i], nullptr);
  }
  return op_scope_close(&scope);
}

shears_status autograd_step(autograd_pass *pass, void *caller, bool *done) {
  if (pass->has_failed)
    return FAIL(pass->ctx, SHEARS_ERROR_MEMORY, "out of memory");
  while (pass->queue_count > 0 && pass->visits[pass->queue[0]].node->is_leaf)
    queue_pop(pass);
  *done = pass->queue_count == 0;
  if (*done)
    return SHEARS_OK;

  size_t index = pass->queue[0];
  node *n = pass->visits[index].node;
  tensor **results = memory_allocate_zeros(pass->ctx, n->input_count, sizeof(tensor *));
  if (!results)
    return SHEARS_ERROR_MEMORY;
  shears_status status = run_node(pass, caller, index, results);
  memory_release(pass->ctx, results);
  if (status == SHEARS_OK && !pass->retain_graph && !n->is_persistent)
    node_free_saved(pass->ctx, n);
  return status;
}

shears_status autograd_finish(autograd_pass *pass) {
  /* Allocate first, so that either every gradient changes or none does. */
  for (size_t i = 0; i < pass->visit_count; i++)
    for (size_t output = 0; output < pass->visits[i].node->output_count; output++)
      if (pass->visits[i].grads[output] && !pass->visits[i].node->replaces_grad)
        TRY(make_exclusive(pass->ctx, &pass->visits[i].grads[output]));

  for (size_t i = 0; i < pass->visit_count; i++) {
    node *n = pass->visits[i].node;
    for (size_t output = 0; output < n->output_count; output++) {
      tensor *sum = pass->visits[i].grads[output];
      if (!sum || !n->outputs[output].retains_grad)
        continue;
      sum->is_gradient = true;
      bool accumulates = n->outputs[output].grad && !n->replaces_grad;
      if (!accumulates || !n->outputs[output].origin.is_confirmed ||
          autograd_is_finite(pass->ctx, n->outputs[output].grad))
        n->outputs[output].origin = pass->visits[i].origin;
      if (accumulates)
        add_dense(pass->ctx, n->outputs[output].grad, sum);
      else
        tensor_assign(pass->ctx, &n->outputs[output].grad, sum);
    }
  }
  return SHEARS_OK;
}

shears_status autograd_copy_grad(autograd_pass *pass, const tensor *t, tensor **grad) {
  const visit *v = t->history ? find_visit(pass, get_node(t)) : nullptr;
  const tensor *sum = v ? v->grads[t->output_index] : nullptr;
  *grad = sum ? tensor_clone(pass->ctx, sum, SHEARS_FLOAT32) : nullptr;
  return sum && !*grad ? SHEARS_ERROR_MEMORY : SHEARS_OK;
}
