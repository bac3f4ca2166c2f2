/* Softmax on dense arrays, shared by softmax, log_softmax and cross_entropy. */
#pragma once

#include "op/op.h"

/* Normalizes along `axis.size`. The arrays must not overlap. */
void softmax_compute(instruction_set isa, op_axis axis, bool logarithm, const float *input, float *output);

/* Computes the gradient of the logits from `grad`, that of the log-probabilities. No arrays may overlap. */
void log_softmax_backward(instruction_set isa, op_axis axis, const float *log_probabilities,
                          const float *grad, float *result);
