/* One optimizer step for one array of weights, in a single pass over the weights, gradients and moments. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernel/dispatch.h"

/* The value of a kind is its number of moments. */
typedef enum optimizer_kind {
  OPTIMIZER_SGD,
  OPTIMIZER_MOMENTUM,
  OPTIMIZER_ADAM,
  OPTIMIZER_AMSGRAD
} optimizer_kind;

constexpr int OPTIMIZER_MAX_MOMENTS = OPTIMIZER_AMSGRAD;

/* moment = decay * moment + gain * value */
typedef struct moving_average {
  float decay;
  float gain;
} moving_average;

/* With g = sign * gradient + weight_decay * weight, a weight becomes weight_scale * weight - rate *
 * direction:
 *
 *   OPTIMIZER_SGD       g
 *   OPTIMIZER_MOMENTUM  m, the first moment of g; or g + nesterov_factor * m, if that factor is nonzero
 *   OPTIMIZER_ADAM      m / (rms_scale * sqrt(v) + epsilon), with v the second moment
 *   OPTIMIZER_AMSGRAD   the same, with the running maximum of v, stored as the third moment */
typedef struct optimizer_rule {
  optimizer_kind kind;
  float rate;
  float sign;
  float weight_decay;
  float weight_scale;
  moving_average first;
  moving_average second;
  float nesterov_factor;
  float rms_scale;
  float epsilon;
} optimizer_rule;

typedef struct optimizer_arrays {
  float *weights;
  const float *gradients;
  float *moments[OPTIMIZER_MAX_MOMENTS];
  size_t count;
} optimizer_arrays;

/* `mask` is nullptr or a bit mask (mask.h). A pruned weight keeps its value, and its moments become 0.
 * Denormals are flushed to zero during the call. */
void kernel_optimizer_step(instruction_set isa, const optimizer_rule *rule, optimizer_arrays arrays,
                           const uint8_t *mask);

/* Whether kernel_optimizer_step would store only finite values. Changes nothing. */
bool kernel_optimizer_is_finite(instruction_set isa, const optimizer_rule *rule, optimizer_arrays arrays,
                                const uint8_t *mask);

typedef struct optimizer_kernels {
  void (*update)(const optimizer_rule *rule, optimizer_arrays arrays, const uint8_t *mask);
} optimizer_kernels;

KERNEL_DECLARE(optimizer_kernels, optimizer_kernels);
