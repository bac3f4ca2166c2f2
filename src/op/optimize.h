/* Optimizer steps and gradient clipping. They record no history. */
#pragma once

#include "kernel/optimizer_step.h"
#include "tensor/tensor.h"

/* The tensors are borrowed, and may have any strides. */
typedef struct parameter_update {
  optimizer_rule rule;
  tensor *parameter;
  tensor *moments[OPTIMIZER_MAX_MOMENTS]; /* the count depends on `rule.kind` */
  bool is_rejected;                       /* set by optimize_step: the update is not finite */
} parameter_update;

/* Updates each parameter from its gradient, respecting its mask. On failure, or if any update is
 * rejected, nothing changes. */
[[nodiscard]] shears_status optimize_step(context *ctx, parameter_update updates[], size_t count);

/* The norm of all gradients as one vector. `order` is positive, and may be infinite. This function and the
 * next two skip parameters that have no gradient. */
double gradients_compute_norm(tensor *const parameters[], size_t count, double order);

void gradients_scale(context *ctx, tensor *const parameters[], size_t count, float factor);

/* Clamps to [-bound, bound]. NaN is preserved. */
void gradients_clamp(context *ctx, tensor *const parameters[], size_t count, float bound);
