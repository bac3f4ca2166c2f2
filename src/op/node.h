/* The nodes of the autograd graph. Private to op/. */
#pragma once

#include "op/autograd.h"

typedef struct node node;

/* An alias of a tensor at recording time. It has a storage only if backward reads the elements. */
typedef struct snapshot {
  tensor *value;
  uint64_t version;
} snapshot;

typedef struct node_input {
  snapshot saved;
  node *source; /* nullptr if the input needs no gradient */
  int output_index;
} node_input;

typedef struct node_output {
  snapshot saved;
  tensor *grad;           /* the tensor's .grad */
  gradient_origin origin; /* of `grad` */
  bool retains_grad;      /* true for a leaf, and after autograd_retain_grad */
} node_output;

struct node {
  history history;
  uint64_t sequence; /* greater than that of each source */
  const op_def *def; /* nullptr for a leaf or a custom rule */
  custom_gradient custom;
  op_attribute attributes[OP_MAX_ATTRIBUTES];
  node_input *inputs;
  node_output *outputs;
  size_t input_count;
  size_t output_count;

  bool is_leaf;
  bool replaces_grad;
  bool is_persistent; /* part of a slot's subgraph, which backward does not free */
  bool is_freed;
  size_t visit_index;  /* its index in the last pass that visited it; find_visit verifies it */
  uint64_t visited_at; /* the tick of that visit */
  node *next_pending;  /* the list of nodes to destroy */
};

static inline node *get_node(const tensor *t) {
  return (node *)t->history;
}

static inline tensor *get_view_base(tensor *t) {
  return t->base && t->base->storage == t->storage ? t->base : t;
}

/* Creates a node with the sources of `inputs`, and storage-less snapshots of `inputs` and `outputs`. Skips
 * nullptr entries. */
node *node_new(context *ctx, tensor *const inputs[], size_t input_count, tensor *const outputs[],
               size_t output_count);

/* Makes `t` output `index` of `n`. */
void node_attach(context *ctx, node *n, tensor *t, int index);

/* Releases the saved tensors and the custom backward function. */
void node_free_saved(context *ctx, node *n);

/* Runs the node's backward function. `grads` may contain nullptr. Each result has its input's shape, or stays
 * nullptr. A failure is recorded in `scope`. See op_gradient for `owns_first_grad`. */
void node_differentiate(const node *n, op_scope *scope, void *caller, tensor *const grads[],
                        bool owns_first_grad, tensor *results[]);

/* Updates the history of the view `t` if its base has been written in place since it was recorded. */
[[nodiscard]] shears_status autograd_refresh_view(context *ctx, tensor *t);
