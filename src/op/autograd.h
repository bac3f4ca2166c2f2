/* Reverse-mode differentiation. Operators record nodes; a backward pass runs them, one node per step. */
#pragma once

#include "op/op.h"

/* ---- Recording ---- */

/* Records a node for the outputs of `call`, if an input requires gradients. `sources` are the inputs before
 * conversion. */
[[nodiscard]] shears_status autograd_record(op_call *call, tensor *const sources[]);

/* Records that `value` is about to be copied into `target`. Fails for a leaf that requires gradients. */
[[nodiscard]] shears_status autograd_record_write(context *ctx, tensor *target, tensor *value);

/* A backward function implemented outside the core. */
typedef struct custom_gradient {
  /* `grads` is nullptr for outputs that are not floats. Sets each result to a new reference or nullptr. */
  shears_status (*backward)(const struct custom_gradient *self, void *caller, tensor *const grads[],
                            size_t grad_count, tensor *results[], size_t result_count);
  void (*release)(const struct custom_gradient *self);
  void *owner;
  int handle;
} custom_gradient;

/* Records a node that connects `outputs`, which have no history yet, to `inputs` through `rule`. Both arrays
 * may contain nullptr. `rule` is released with the graph, or immediately if nothing is recorded. */
[[nodiscard]] shears_status autograd_record_custom(context *ctx, custom_gradient rule, tensor *const inputs[],
                                                   size_t input_count, tensor *const outputs[],
                                                   size_t output_count);

/* ---- Gradients of tensors ---- */

bool autograd_is_leaf(const tensor *t);

/* The name of the operator that computed `t`, or nullptr for a leaf. */
const char *autograd_get_op_name(const tensor *t);

[[nodiscard]] shears_status autograd_set_requires_grad(context *ctx, tensor *t, bool requires_grad);

/* Makes backward store the gradient of a non-leaf tensor. */
[[nodiscard]] shears_status autograd_retain_grad(context *ctx, tensor *t);

/* Makes each pass replace the gradient of this leaf instead of adding to it. */
void autograd_disable_accumulation(tensor *leaf);

/* Borrowed, or nullptr. */
tensor *autograd_get_grad(const tensor *t);

/* The operator that a NaN or an infinity in a gradient is attributed to. */
typedef struct gradient_origin {
  const char *op_name; /* nullptr if no backward pass computed the gradient */
  bool is_confirmed;   /* it was the first to return one; otherwise, it was the last to scale the gradient */
} gradient_origin;

gradient_origin autograd_get_origin(const tensor *t);

/* Whether a float32 tensor, with any strides, has no NaN and no infinity. */
bool autograd_is_finite(const context *ctx, const tensor *t);

/* Shares the elements of `grad`; nullptr clears it. */
[[nodiscard]] shears_status autograd_set_grad(context *ctx, tensor *t, const tensor *grad);

/* Makes the leaf `t` share the elements of `source`, whose shape may differ, and clears its gradient. */
[[nodiscard]] shears_status autograd_replace_data(context *ctx, tensor *t, const tensor *source);

/* ---- A backward pass. Only autograd_finish changes gradients, so a failed pass has no effect. ---- */

typedef struct autograd_pass autograd_pass;

autograd_pass *autograd_begin(context *ctx, bool retain_graph);

/* Adds a root. `grad` may be nullptr if `t` has one element. */
[[nodiscard]] shears_status autograd_seed(autograd_pass *pass, tensor *t, const tensor *grad);

/* Runs the next node, or sets `*done`. `caller` is passed to custom backward functions. A step that runs out
 * of memory before it has propagated a gradient can be retried. */
[[nodiscard]] shears_status autograd_step(autograd_pass *pass, void *caller, bool *done);

/* Accumulates the computed gradients into leaves and retained tensors. */
[[nodiscard]] shears_status autograd_finish(autograd_pass *pass);

/* Makes the pass keep the gradient of `t` for autograd_copy_grad. Call it before the first step. */
[[nodiscard]] shears_status autograd_watch(autograd_pass *pass, tensor *t);

/* Sets `*grad` to a copy of the watched tensor's gradient so far, or to nullptr if it has none. */
[[nodiscard]] shears_status autograd_copy_grad(autograd_pass *pass, const tensor *t, tensor **grad);

/* Accepts nullptr. */
void autograd_end(autograd_pass *pass);
