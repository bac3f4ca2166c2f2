#include "op/optimize.h"

#include <math.h>

#include "kernel/elementwise.h"
#include "op/autograd.h"

/* ---- Optimizer steps ---- */

/* The parameter and its moments as dense tensors: aliases, or copies of strided ones. */
typedef struct dense_update {
  tensor *targets[1 + OPTIMIZER_MAX_MOMENTS];
} dense_update;

static tensor *get_target(const parameter_update *update, size_t index) {
  return index == 0 ? update->parameter : update->moments[index - 1];
}

static size_t count_targets(const parameter_update *update) {
  return 1 + (size_t)update->rule.kind;
}

static shears_status prepare_update(context *ctx, const parameter_update *update, dense_update *dense) {
  const tensor *grad = autograd_get_grad(update->parameter);
  if (!grad)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "expected a parameter that has a gradient");
  for (size_t i = 0; i < count_targets(update); i++) {
    const tensor *t = get_target(update, i);
    if (t->dtype != SHEARS_FLOAT32 || !shape_equal(t->shape, grad->shape))
      return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "expected float32 %s of shape %s, got %s of shape %s",
                  i == 0 ? "weights" : "state for a parameter", shape_format(grad->shape).text,
                  dtype_get_name(t->dtype), shape_format(t->shape).text);
    TRY(tensor_check_writable(ctx, t));
    dense->targets[i] = tensor_to_dense(ctx, t, SHEARS_FLOAT32);
    if (!dense->targets[i])
      return SHEARS_ERROR_MEMORY;
  }
  return SHEARS_OK;
}

static optimizer_arrays get_arrays(const parameter_update *update, const dense_update *dense) {
  optimizer_arrays arrays = {.weights = tensor_data(dense->targets[0]),
                             .gradients = tensor_data(autograd_get_grad(update->parameter)),
                             .count = (size_t)tensor_count(update->parameter)};
  for (size_t i = 1; i < count_targets(update); i++)
    arrays.moments[i - 1] = tensor_data(dense->targets[i]);
  return arrays;
}

static const uint8_t *get_mask(const parameter_update *update) {
  return update->parameter->slot_mask ? tensor_data(update->parameter->slot_mask) : nullptr;
}

static void apply_update(context *ctx, const parameter_update *update, const dense_update *dense) {
  kernel_optimizer_step(ctx->isa, &update->rule, get_arrays(update, dense), get_mask(update));
  for (size_t i = 0; i < count_targets(update); i++) {
    tensor *t = get_target(update, i);
    if (dense->targets[i]->storage != t->storage)
      tensor_copy(t, dense->targets[i]);
    tensor_mark_written(ctx, t);
  }
}

shears_status optimize_step(context *ctx, parameter_update updates[], size_t count) {
  dense_update *dense = memory_allocate_zeros(ctx, count, sizeof *dense);
  if (!dense)
    return SHEARS_ERROR_MEMORY;
  shears_status status = SHEARS_OK;
  for (size_t i = 0; i < count && status == SHEARS_OK; i++)
    status = prepare_update(ctx, &updates[i], &dense[i]);
  bool is_finite = true;
  for (size_t i = 0; i < count && status == SHEARS_OK; i++) {
    parameter_update *update = &updates[i];
    update->is_rejected =
        !kernel_optimizer_is_finite(ctx->isa, &update->rule, get_arrays(update, &dense[i]), get_mask(update));
    is_finite = is_finite && !update->is_rejected;
  }
  for (size_t i = 0; i < count; i++) {
    if (status == SHEARS_OK && is_finite)
      apply_update(ctx, &updates[i], &dense[i]);
    for (size_t j = 0; j < COUNT_OF(dense[i].targets); j++)
      tensor_release(ctx, dense[i].targets[j]);
  }
  memory_release(ctx, dense);
  return status;
}

/* ---- Clipping. Autograd keeps every gradient dense. ---- */

/* Uses double, in which no float's square overflows, and independent partial sums, which vectorize. */
static double sum_squares(const float *values, size_t count) {
  constexpr int LANE_COUNT = 8;
  double sums[LANE_COUNT] = {};
  size_t i = 0;
  for (; i + LANE_COUNT <= count; i += LANE_COUNT)
    for (size_t j = 0; j < LANE_COUNT; j++)
      sums[j] += (double)values[i + j] * values[i + j];
  double total = 0;
  for (; i < count; i++)
    total += (double)values[i] * values[i];
  for (size_t j = 0; j < LANE_COUNT; j++)
    total += sums[j];
  return total;
}

/* Adds `values` to a sum of powers or, for an infinite `order`, to a maximum. NaN propagates. */
static double accumulate_norm(double total, const float *values, size_t count, double order) {
  if (order == 2)
    return total + sum_squares(values, count);
  for (size_t i = 0; i < count; i++) {
    double magnitude = fabsf(values[i]);
    if (!isinf(order))
      total += order == 1 ? magnitude : pow(magnitude, order);
    else if (magnitude > total || isnan(magnitude))
      total = magnitude;
  }
  return total;
}

double gradients_compute_norm(tensor *const parameters[], size_t count, double order) {
  double total = 0;
  for (size_t i = 0; i < count; i++) {
    const tensor *grad = autograd_get_grad(parameters[i]);
    if (grad)
      total = accumulate_norm(total, tensor_data(grad), (size_t)tensor_count(grad), order);
  }
  return isinf(order) ? total : pow(total, 1 / order);
}

static void combine_gradients(context *ctx, tensor *const parameters[], size_t count, binary_kind kind,
                              float operand) {
  for (size_t i = 0; i < count; i++) {
    tensor *grad = autograd_get_grad(parameters[i]);
    if (!grad)
      continue;
    float *values = tensor_data(grad);
    kernel_binary(ctx->isa, kind, values, 1, &operand, 0, values, (size_t)tensor_count(grad));
    tensor_mark_written(ctx, grad);
  }
}

void gradients_scale(context *ctx, tensor *const parameters[], size_t count, float factor) {
  combine_gradients(ctx, parameters, count, BINARY_MUL, factor);
}

void gradients_clamp(context *ctx, tensor *const parameters[], size_t count, float bound) {
  combine_gradients(ctx, parameters, count, BINARY_MINIMUM, bound);
  combine_gradients(ctx, parameters, count, BINARY_MAXIMUM, -bound);
}
